"""Writes records out from a thread, and knows which of them have really left."""

import asyncio
import contextlib
import os
import stat
import sys
import threading
from collections.abc import Iterator
from functools import partial

from ._formats import Record
from ._running import race
from ._streams import in_thread, write_all

_MAX_BYTES = 2**20
_MAX_RECORDS = 10_000
_ATOMIC = 4096
"""Linux puts a write of up to this size into a pipe whole or not at all."""
_LAST_WRITE = 0.25
"""Seconds for a write that is under way to end. One that takes longer counts as not made."""


class Output:
    """A stalled reader holds up this queue, but neither heartbeats nor signals."""

    def __init__(self, descriptor: int) -> None:
        self.written: dict[int, Record] = {}
        """By partition, the last record whose whole line the system has accepted."""
        self._descriptor = descriptor
        self._queue: list[tuple[Record, bytes]] = []
        self._size = 0
        self._is_closed = False
        self._has_work = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._writing = threading.Lock()

    def put(self, record: Record, line: bytes) -> bool:
        """Queue a line, which is empty for a record that is passed over. After False, `drain`."""
        if not self._queue:
            self._has_work.set()
            self._is_idle.clear()
        self._queue.append((record, line))
        self._size += len(line or record.value or b"")
        return self._size < _MAX_BYTES and len(self._queue) < _MAX_RECORDS

    async def drain(self) -> None:
        """Wait until all that was queued is written, or never will be."""
        await self._is_idle.wait()

    async def run(self) -> None:
        """Write what is queued, until the reader goes away."""
        with contextlib.suppress(BrokenPipeError):
            await race(self._keep_writing(), self._wait_for_hangup())

    async def close(self) -> None:
        """Write no more, and bring `written` up to date."""
        self._is_closed = True
        await in_thread(lambda: self._writing.acquire(timeout=_LAST_WRITE))
        self._is_idle.set()

    async def _keep_writing(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            batch, self._queue, self._size = self._queue, [], 0
            await in_thread(partial(self._write, batch))
            if not self._queue:
                self._is_idle.set()

    def _write(self, batch: list[tuple[Record, bytes]]) -> None:
        for lines, last_records in _pieces(batch):
            with self._writing:
                if self._is_closed:
                    return
                write_all(self._descriptor, lines)
                self.written.update(last_records)

    async def _wait_for_hangup(self) -> None:
        """Notice the end of `| head` on a quiet topic, where no write would."""
        loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
        with contextlib.ExitStack() as stack:
            if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(self._descriptor).st_mode):
                # The writing end of a pipe turns readable when its last reader closes.
                loop.add_reader(self._descriptor, hung_up.set)
                stack.callback(loop.remove_reader, self._descriptor)
            await hung_up.wait()


def _pieces(batch: list[tuple[Record, bytes]]) -> Iterator[tuple[bytes, dict[int, Record]]]:
    """Join whole lines into writes that are atomic, unless a single line is too long for that."""
    piece = bytearray()
    last_records: dict[int, Record] = {}
    for record, line in batch:
        if piece and len(piece) + len(line) > _ATOMIC:
            yield bytes(piece), last_records
            piece, last_records = bytearray(), {}
        piece += line
        last_records[record.partition] = record
    yield bytes(piece), last_records
