"""HTTP, by the standard library's server.

Connections are accepted on the registry's loop. Each has a thread that only reads and writes, and
hands its requests to that loop.
"""

import asyncio
import contextlib
import logging
import re
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from aiokafkalite.testing._cluster import HOST
from aiokafkalite.testing._registry.messages import RegistryRequest, Reply
from aiokafkalite.testing._registry.refusal import Code, RegistryRefusal

_MAX_BODY_BYTES = 8 * 1024 * 1024
_MAX_CONNECTIONS = 512
_IDLE_SECONDS = 300
_CLOSING_SECONDS = 30
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"

Exchange: TypeAlias = Callable[[RegistryRequest], Coroutine[Any, Any, Reply | None]]
"""Gives the reply to a request, or None to close the connection without one."""

log = logging.getLogger("aiokafkalite.testing")


class Server(socketserver.TCPServer):
    """Make it, and call `stop_accepting`, on the loop that is to run `exchange`."""

    allow_reuse_address = (
        sys.platform != "win32"
    )  # There it would let two listeners share the port.
    request_queue_size = _MAX_CONNECTIONS
    timeout = 0

    def __init__(self, port: int, exchange: Exchange) -> None:
        super().__init__((HOST, port), _Handler)
        self.url = f"http://{HOST}:{self.server_address[1]}"
        self._exchange = exchange
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._loop = asyncio.get_running_loop()
        self.socket.setblocking(False)
        self._loop.add_reader(self.socket, self.handle_request)

    @property
    def connection_count(self) -> int:
        return len(self._connections)

    def exchange(self, request: RegistryRequest) -> Reply | None:
        return asyncio.run_coroutine_threadsafe(self._exchange(request), self._loop).result()

    def stop_accepting(self) -> None:
        self._loop.remove_reader(self.socket)
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):  # The client may have gone first.
                connection.shutdown(socket.SHUT_RDWR)

    def join(self) -> None:
        """Wait for the connections' threads, which need the loop until they end."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._connections.copy().values():
            thread.join(max(deadline - time.monotonic(), 0))

    def process_request(self, request: Any, client_address: Any) -> None:
        if len(self._connections) >= _MAX_CONNECTIONS:
            log.warning("The registry is closing a connection: %d are open", _MAX_CONNECTIONS)
            self.shutdown_request(request)
            return
        thread = self._connections[request] = threading.Thread(
            target=self._serve, args=(request, client_address), name="EmbeddedRegistry", daemon=True
        )
        thread.start()

    def _serve(self, connection: socket.socket, address: Any) -> None:
        try:
            self.finish_request(connection, address)
        except OSError:
            pass  # The client has gone.
        except Exception as error:
            context = {"message": "The embedded registry failed on a request", "exception": error}
            self._loop.call_soon_threadsafe(self._loop.call_exception_handler, context)
        finally:
            self.shutdown_request(connection)
            del self._connections[connection]


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _IDLE_SECONDS

    def do_GET(self) -> None:
        reply: Reply | None
        try:
            request = self._read()
        except RegistryRefusal as refusal:
            self._write(Reply.of(refusal), close=True)
            self._discard_the_rest()
            return
        if reply := self.server.exchange(request):
            self._write(reply)
        else:
            self.close_connection = True

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are kept in the registry's journal instead."""

    def _read(self) -> RegistryRequest:
        length = self.headers.get("Content-Length", "0").strip()
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,18}", length):
            raise RegistryRefusal(Code.LENGTH_REQUIRED, "Send a valid Content-Length.")
        if int(length) > _MAX_BODY_BYTES:
            raise RegistryRefusal(
                Code.CONTENT_TOO_LARGE, f"The body is larger than {_MAX_BODY_BYTES} bytes."
            )
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionAbortedError
        path, _, query = self.path.partition("?")
        return RegistryRequest(
            method=self.command,
            path=path,
            query=dict(parse_qsl(query, keep_blank_values=True)),
            headers={name.lower(): value for name, value in self.headers.items()},
            body=body,
            time=time.monotonic(),
        )

    def _write(self, reply: Reply, close: bool = False) -> None:
        headers = {"Content-Type": _MEDIA_TYPE, "Content-Length": str(len(reply.body))}
        if close:
            headers["Connection"] = "close"
        self.send_response(reply.status)
        for name, value in (headers | {k.title(): v for k, v in reply.headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def _discard_the_rest(self) -> None:
        """Closing on unread bytes would reset the connection before the client sees the reply."""
        self.connection.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _CLOSING_SECONDS
        self.connection.settimeout(_CLOSING_SECONDS)
        while time.monotonic() < deadline and self.connection.recv(65536):
            pass
