"""The sockets: a listener for each broker, and a task for each connection."""

import asyncio
import contextlib
import itertools
import logging
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass

from aiokafkalite._runtime.waiting import Signal
from aiokafkalite.errors import ProtocolError
from aiokafkalite.testing._cluster import HOST
from aiokafkalite.testing._exchange import Exchanges
from aiokafkalite.testing._state import State

_MAX_REQUEST_BYTES = 100 * 1024 * 1024  # the default of socket.request.max.bytes
_BACKLOG = 1024

log = logging.getLogger("aiokafkalite.testing")


@dataclass(frozen=True)
class _Connection:
    id: int
    node: int
    socket: socket.socket


class Server:
    def __init__(self, state: State, exchanges: Exchanges, first_port: int) -> None:
        self.ports = dict.fromkeys(state.cluster.nodes, 0)
        if first_port:
            for port, (node, advertised) in enumerate(state.cluster.nodes.items(), first_port):
                self.ports[node] = port
                advertised.host, advertised.port = HOST, port
        self._state = state
        self._exchanges = exchanges
        self._listeners: dict[int, socket.socket] = {}
        self._reservations: dict[int, socket.socket] = {}
        self._load_balancer: socket.socket | None = None
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._connection_ids = itertools.count(1)
        self._paused: set[int] = set()
        self._resumed = Signal()

    def start_node(self, node: int, new_port: bool = False) -> None:
        if node not in self._listeners:
            # A reservation is kept until now, so that the new port cannot be the old one.
            listener = self._listen(0 if new_port else self.ports[node], lambda: node)
            if reservation := self._reservations.pop(node, None):
                reservation.close()
            self._listeners[node] = listener
            if (port := listener.getsockname()[1]) != self.ports[node]:
                advertised = self._state.cluster.nodes[node]
                self.ports[node] = port
                advertised.host, advertised.port = HOST, port
        self._paused.discard(node)
        self._resumed.notify()
        self._state.set_live(node, True)

    def pause_node(self, node: int) -> None:
        self._paused.add(node)
        self._state.set_live(node, False)

    def stop_node(self, node: int) -> None:
        if listener := self._listeners.pop(node, None):
            _stop_listening(listener)
            # On Linux a bound socket keeps others off the port while connections are refused.
            if sys.platform == "linux":
                self._reservations[node] = _bind(self.ports[node])
        self.disconnect(node)
        self._state.fetch_sessions[node].clear()
        self._state.set_live(node, False)

    def disconnect(self, node: int | None) -> None:
        for task, connection in self._connections.items():
            if node in (None, connection.node):
                with contextlib.suppress(OSError):  # The client may have gone first.
                    connection.socket.shutdown(socket.SHUT_RDWR)
                task.cancel()

    def load_balancer_port(self) -> int:
        if self._load_balancer is None:
            turns = itertools.count()

            def next_node() -> int | None:
                live = self._state.cluster.live_nodes
                return live[next(turns) % len(live)] if live else None

            self._load_balancer = self._listen(0, next_node)
        port: int = self._load_balancer.getsockname()[1]
        return port

    def close(self) -> None:
        for listener in filter(None, [*self._listeners.values(), self._load_balancer]):
            _stop_listening(listener)
        for reservation in self._reservations.values():
            reservation.close()
        self.disconnect(None)

    def _listen(self, port: int, route: Callable[[], int | None]) -> socket.socket:
        listener = _bind(port)
        listener.listen(_BACKLOG)
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, self._accept, listener, route)
        return listener

    def _accept(self, listener: socket.socket, route: Callable[[], int | None]) -> None:
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        node = route()
        if node is None:
            client.close()
            return
        connection = _Connection(next(self._connection_ids), node, client)
        task = asyncio.create_task(self._serve(connection))
        self._connections[task] = connection
        # Not a `finally` in the task, which may be cancelled before its first step.
        task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[None]) -> None:
        connection = self._connections.pop(task)
        connection.socket.close()
        self._state.disconnect(connection.id)
        if not task.cancelled() and (error := task.exception()):
            context = {"message": "The embedded broker failed on a request", "exception": error}
            task.get_loop().call_exception_handler(context)

    async def _serve(self, connection: _Connection) -> None:
        """Like Kafka, read no further request on a connection until this one is answered."""
        client, node = connection.socket, connection.node

        async def send(frame: bytearray) -> None:
            await self._unpaused(node)
            await asyncio.get_running_loop().sock_sendall(client, frame)

        try:
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                frame = await _read_frame(client)
                await self._unpaused(node)
                await self._exchanges.serve(frame, node, connection.id, send)
                await asyncio.sleep(0)  # A busy client must not starve the others.
        except ProtocolError as error:
            log.warning("Broker %d is closing a connection: %s", node, error)
        except (OSError, EOFError):
            pass

    async def _unpaused(self, node: int) -> None:
        if node in self._paused:
            await self._resumed.until(lambda: node not in self._paused)


def _bind(port: int) -> socket.socket:
    bound = socket.socket()
    try:
        if sys.platform != "win32":  # There it would let two listeners share the port.
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((HOST, port))
    except OSError:
        bound.close()
        raise
    return bound


def _stop_listening(listener: socket.socket) -> None:
    asyncio.get_running_loop().remove_reader(listener)
    listener.close()


async def _read_frame(client: socket.socket) -> bytearray:
    size = int.from_bytes(await _read(client, 4))
    if size > _MAX_REQUEST_BYTES:
        raise ProtocolError(f"A request claims {size} bytes. Is the client speaking TLS or HTTP?")
    return await _read(client, size)


async def _read(client: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    missing = memoryview(data)
    while missing:
        received = await asyncio.get_running_loop().sock_recv_into(client, missing)
        if not received:
            raise EOFError
        missing = missing[received:]
    return data
