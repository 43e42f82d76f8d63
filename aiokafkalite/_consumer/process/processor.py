"""Feeds the scheduler from the reader, and keeps commits behind the first unfinished record."""

import logging
import math
from collections.abc import Awaitable, Collection, Hashable, Iterator
from functools import partial
from typing import Literal, TypeAlias, get_args

import anyio

from ..._arguments import whole_number
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import ArgumentError
from ...types import TopicPartition
from ..read.cursor import SLICE
from ..read.reader import Mode, Reader
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Record
from .handling import Handling
from .memory import MemoryShares
from .scheduler import Scheduler
from .window import Window, Work

logger = logging.getLogger("aiokafkalite")

Ordering: TypeAlias = Literal["key", "partition", "none"]


class Processor:
    def __init__(
        self,
        reader: Reader,
        assignment: Assignment,
        handling: Handling,
        memory_limit: int,
        *,
        concurrency: int,
        ordering: Ordering,
        max_ahead: int,
        drain_timeout: float,
    ) -> None:
        if ordering not in get_args(Ordering):
            raise ArgumentError(f"ordering must be 'key', 'partition' or 'none', not {ordering!r}")
        self._reader = reader
        self._assignment = assignment
        self._handling = handling
        self._memory = MemoryShares(memory_limit, assignment, assignment.notify)
        self._ordering = ordering
        self._tasks = anyio.create_task_group()
        self._scheduler = Scheduler(self, self._tasks, whole_number(concurrency, "concurrency", 1))
        self._max_ahead = whole_number(max_ahead, "max_ahead", 1)
        self._drain_timeout = drain_timeout
        self._windows: dict[PartitionState, Window] = {}
        self._has_ended = False
        self._settled = Signal()
        self._error: BaseException | None = None

    def is_caller(self) -> bool:
        return self._scheduler.is_caller()

    async def run(self) -> None:
        try:
            async with self._tasks:
                await self._take_until_done()
                # `stop()` drains too, and its deadline applies if it is the nearer.
                await self.drain(list(self._windows), NEVER)
                self._tasks.cancel_scope.cancel()
        finally:
            self._has_ended = True
            self._rewind()
        if self._error is not None:
            raise self._error

    async def drain(self, states: Collection[PartitionState], deadline: float) -> None:
        """Let the work of `states` end, cancelling what is left of it at the deadline."""
        windows = {self._windows[state] for state in states if state in self._windows}
        for window in windows:
            # Dropping what lies before a record that was begun would have that one read again.
            window.cut_off(window.highest_begun)
        self._scheduler.drop_unwanted()

        def is_drained() -> bool:
            return self._has_ended or not any(window.outstanding for window in windows)

        if not await self._settled.until(is_drained, min(deadline, now() + self._drain_timeout)):
            logger.warning("Cancelling handlers that did not end in time; their records come again")
            for window in windows:
                window.cut_off(-1)
            self._scheduler.drop_unwanted()
            self._scheduler.cancel(lambda work: work.window in windows)

    # What the scheduler calls.

    def is_wanted(self, work: Work) -> bool:
        window = work.window
        return work.offset <= window.cutoff and not window.state.tenure.has_ended

    def perform(self, work: Work) -> Awaitable[bool]:
        return self._handling.handle(work.window.begin(work), partial(self.is_wanted, work))

    def finish(self, work: Work) -> None:
        if work.window.finish(work):
            self._assignment.notify((work.window.state,))

    def fail(self, work: Work, error: BaseException) -> None:
        if not isinstance(error, Exception):
            cause, error = error, RuntimeError(f"The handler was cancelled at offset {work.offset}")
            error.__cause__ = cause
        if work.window.state.tenure.has_ended:
            logger.warning("A handler failed after its partition was given up: %r", error)
            return
        # Nothing with the record's key may overtake it, and nothing after it can be committed.
        work.window.cut_off(work.offset - 1)
        if self._error is None:
            self._error = error
            self._assignment.readable.notify()
        else:
            logger.warning("A further handler failed: %r", error)

    def release(self, work: Work) -> None:
        if work.window.release():
            self._settled.notify()
        self._memory.release(work.window.state, work.size)

    # Taking records.

    async def _take_until_done(self) -> None:
        bound, limit = self._bound, min(SLICE, self._max_ahead)
        try:
            while records := await self._reader.read(
                Mode.RAW, limit, NEVER, bound, self._has_failed, self._memory.room
            ):
                self._scheduler.add(self._take(records))
        except Exception as error:
            self._error = self._error or error

    def _has_failed(self) -> bool:
        return self._error is not None

    def _bound(self, state: PartitionState) -> float:
        if self._error is not None:
            return -math.inf
        window = self._windows.get(state)
        if window is None:
            window = self._windows[state] = Window(state, self._max_ahead)
            state.track(window.first_unfinished)
        return window.bound() if self._memory.admits(state) else -math.inf

    def _take(self, records: list[Record]) -> Iterator[Work]:
        states = self._assignment.states
        if len(self._windows) > len(states):
            self._windows = {
                state: window
                for state, window in self._windows.items()
                if window.outstanding or self._assignment.has(state)
            }
        tenure = window = None
        for record in records:
            if window is None or record._tenure is not tenure:
                tenure = record._tenure
                window = self._windows[states[TopicPartition(record.topic, record.partition)]]
            work = window.add(record, self._ordering_key(window, record))
            self._memory.charge(window.state, work.size)
            yield work

    def _ordering_key(self, window: Window, record: Record) -> Hashable | None:
        if self._ordering == "partition":
            return window.state.partition
        if self._ordering == "none" or record.key is None:
            return None
        return window.state.partition, record.key

    def _rewind(self) -> None:
        """Put each position back to its first unfinished record, for commits and later reads."""
        for state, window in self._windows.items():
            state.track(None)
            if (first := window.first_unfinished()) is None:
                continue
            if window.seeks == state.seeks and self._assignment.has(state):
                state.advance(first.offset, first.leader_epoch)
                state.discard_buffer()
            else:
                self._assignment.hold(state, first)
        self._assignment.set_bound(None)
        self._assignment.notify()
        self._settled.notify()
