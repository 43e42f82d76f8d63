"""Cuts a socket's bytes into size-prefixed frames, copying large ones not at all."""

import struct
from collections.abc import Iterable, Iterator

from .._records.loops import unpack
from ..errors import ProtocolError

_SCRATCH_BYTES = 16 * 1024
_PREFIX = 4
_SIZE = struct.Struct(">i")


class FrameBuffer:
    """Small frames share a scratch buffer. A large one is received straight into its own."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._scratch = self._target = memoryview(bytearray(_SCRATCH_BYTES))
        self._filled = 0

    @property
    def partial(self) -> int:
        """How many bytes have come of a frame that is not yet whole."""
        return self._filled

    def space(self) -> memoryview:
        """Return where the next bytes should be put."""
        return self._target[self._filled :]

    def received(self, count: int) -> Iterable[memoryview]:
        """Take note of `count` bytes put in `space()`, and give the frames they complete."""
        filled = self._filled = self._filled + count
        scratch = self._scratch
        if self._target is scratch:
            size = filled - _PREFIX
            if _PREFIX <= size <= self._limit and size == _SIZE.unpack_from(scratch)[0]:
                self._filled = 0  # Most often, the bytes are one whole reply.
                return (memoryview(scratch[_PREFIX:filled].tobytes()),)
            return self._split_scratch()
        if filled < len(self._target):
            return ()
        frame, self._target, self._filled = self._target, scratch, 0
        return (frame,)

    def _split_scratch(self) -> Iterator[memoryview]:
        rest = self._scratch[: self._filled]
        while len(rest) >= _PREFIX:
            size = self._size(bytes(rest[:_PREFIX]))
            body = rest[_PREFIX : _PREFIX + size]
            if len(body) < size:
                self._target = unpack.allocate(size)
                rest = body
                break
            rest = rest[_PREFIX + size :]
            yield memoryview(bytes(body))
        self._target[: len(rest)] = rest
        self._filled = len(rest)

    def _size(self, prefix: bytes) -> int:
        size = int.from_bytes(prefix, signed=True)
        if _PREFIX <= size <= self._limit:
            return size
        if prefix == b"HTTP":
            raise ProtocolError("an HTTP server answered, not a Kafka broker; check the port")
        if prefix[:2] == b"\x15\x03":
            raise ProtocolError("the listener expects TLS; set security_protocol accordingly")
        raise ProtocolError(
            f"a reply declares {size} bytes, and max_response_bytes is {self._limit}; raise that "
            "setting, or check that this is a Kafka broker"
        )
