"""Bytes on their way to a socket."""

import asyncio
import contextlib
import os
import socket
import sys
from collections import deque
from itertools import groupby, islice

from .._protocol.primitives import Piece

if sys.platform == "linux":
    import fcntl
    import termios

_SO_NWRITE = 0x1024
"""From macOS's sys/socket.h."""
_MOST_PIECES = 1024
"""IOV_MAX, on Linux and macOS."""
_WAITING_BYTES = 4096
"""What a transport is given to wait with, for a socket that is full."""
_WORTH_A_WRITE = 96 * 1024
"""Below this, joining pieces costs less than a transport's write for each."""


class Outbox:
    """Writes bytes from where they are, since a transport would copy all that it cannot send.

    A plain socket gets many pieces in one system call, and its transport only the little with
    which to wait for room, or to meet an error. TLS is fed for as long as it takes bytes at once.
    """

    __slots__ = ("_descriptor", "_is_paused", "_pieces", "_socket", "_transport")

    def __init__(self, transport: asyncio.Transport, socket: asyncio.Transport) -> None:
        """`transport` is `socket` itself, or TLS on top of it."""
        self._transport = transport
        self._socket = socket
        self._pieces: deque[Piece] = deque()
        self._is_paused = False
        raw = socket.get_extra_info("socket") if transport is socket else None
        self._descriptor: int | None = raw.fileno() if raw and hasattr(os, "writev") else None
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

    def write(self, pieces: list[Piece], size: int) -> None:
        """Write `pieces`, which have `size` bytes in all, to a transport that is not closing."""
        if self._descriptor is None:
            self._pieces.extend(_joined(pieces))
        elif self._pieces or len(pieces) > _MOST_PIECES:
            self._pieces.extend(pieces)
        elif (written := self._write_directly(pieces)) == size:
            return
        else:
            self._pieces.extend(pieces)
            self._drop(written)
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
        pieces = self._pieces
        while pieces and not self._is_paused and not self._transport.is_closing():
            if self._descriptor is None:
                self._transport.write(memoryview(pieces.popleft()))
            elif written := self._write_directly(list(islice(pieces, _MOST_PIECES))):
                self._drop(written)
            else:
                little = bytes(memoryview(pieces[0])[:_WAITING_BYTES])
                self._drop(len(little))
                self._transport.write(little)

    def _write_directly(self, pieces: list[Piece]) -> int:
        if self._descriptor is None or self._transport.get_write_buffer_size():
            return 0
        try:
            return os.writev(self._descriptor, pieces)
        except OSError:
            return 0

    def _drop(self, count: int) -> None:
        pieces = self._pieces
        while pieces and len(pieces[0]) <= count:
            count -= len(pieces.popleft())
        if count:
            pieces[0] = memoryview(pieces[0])[count:]


def _joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for is_small, group in groupby(pieces, lambda piece: len(piece) < _WORTH_A_WRITE):
        run = list(group)
        joined += [b"".join(run)] if is_small else run
    return joined


def _in_send_buffer(sock: socket.socket) -> int:
    if sys.platform == "linux":
        # For a socket, this is SIOCOUTQ; see tcp(7).
        return int.from_bytes(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    if sys.platform == "darwin":
        return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
    return 0
