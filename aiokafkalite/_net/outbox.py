"""Bytes on their way to a socket."""

import asyncio
import contextlib
import socket
import sys
from collections import deque
from collections.abc import Iterable

from .._protocol.primitives import Piece

if sys.platform == "linux":
    import fcntl
    import termios

_SO_NWRITE = 0x1024
"""From macOS's sys/socket.h."""


class Outbox:
    """Feeds a transport only while it takes bytes at once, since it would copy the rest."""

    __slots__ = ("_is_paused", "_pieces", "_socket", "_transport")

    def __init__(self, transport: asyncio.Transport, socket: asyncio.Transport) -> None:
        """`transport` is `socket` itself, or TLS on top of it."""
        self._transport = transport
        self._socket = socket
        self._pieces: deque[Piece] = deque()
        self._is_paused = False
        transport.set_write_buffer_limits(high=1, low=0)

    @property
    def is_congested(self) -> bool:
        return self._is_paused or bool(self._pieces)

    def undelivered(self) -> int:
        """Count the bytes that the peer has not acknowledged, in every buffer on their way."""
        count = sum(map(len, self._pieces))
        if not self._socket.is_closing():
            count += sum(each.get_write_buffer_size() for each in {self._transport, self._socket})
            with contextlib.suppress(OSError):
                count += _in_send_buffer(self._socket.get_extra_info("socket"))
        return count

    def write(self, pieces: Iterable[Piece]) -> None:
        self._pieces.extend(pieces)
        self._feed()

    def pause(self) -> None:
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._feed()

    def abort(self) -> None:
        self._pieces.clear()
        self._transport.abort()

    def _feed(self) -> None:
        while self._pieces and not self._is_paused and not self._transport.is_closing():
            self._transport.write(memoryview(self._pieces.popleft()))


def _in_send_buffer(sock: socket.socket) -> int:
    if sys.platform == "linux":
        # For a socket, this is SIOCOUTQ; see tcp(7).
        return int.from_bytes(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    if sys.platform == "darwin":
        return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
    return 0
