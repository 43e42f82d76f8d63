"""Cuts a socket's bytes into size-prefixed frames, copying large ones not at all."""

import struct
from collections.abc import Iterable, Iterator
from typing import cast

from .._records.loops import unpack
from ..errors import ProtocolError

_SCRATCH_BYTES = 16 * 1024
_PREFIX = 4
_SIZE = struct.Struct(">i")
_REUSED_SIZES = range(128 * 1024, 16 * 2**20)
_REUSED_COUNT = 4


class ReplyMemory:
    """Gives a large frame the memory of an earlier one that nothing refers to any more.

    The system clears fresh pages first, which costs about as much as receiving into them. What is
    idle is let go whenever memory is asked for, so no more is kept than was once in use together.
    """

    def __init__(self) -> None:
        self._lent: list[bytearray] = []

    def allocate(self, size: int) -> memoryview:
        found = None
        for index in reversed(range(len(self._lent))):
            if _is_idle(self._lent[index]):
                if found is None and size <= len(self._lent[index]) <= size + size // 8:
                    found = self._lent[index]
                del self._lent[index]
        if size not in _REUSED_SIZES:
            return unpack.allocate(size)
        # The next reply of a series may be a little larger.
        view = unpack.allocate(size + size // 64) if found is None else memoryview(found)
        self._lent = [*self._lent[1 - _REUSED_COUNT :], cast(bytearray, view.obj)]
        return view[:size]

    def forget(self) -> None:
        self._lent = []


def _is_idle(memory: bytearray) -> bool:
    try:
        memory.append(memory.pop())  # It cannot be resized while there is a view of it.
    except BufferError:
        return False
    return True


class FrameBuffer:
    """Small frames share a scratch buffer. A large one is received straight into its own."""

    def __init__(self, limit: int, memory: ReplyMemory | None = None) -> None:
        self._limit = limit
        self._memory = memory or ReplyMemory()
        self._was_large = False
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
                if self._was_large:  # The backlog is over.
                    self._was_large = False
                    self._memory.forget()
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
                self._target, self._was_large = self._memory.allocate(size), True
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
