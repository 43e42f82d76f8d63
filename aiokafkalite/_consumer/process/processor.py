"""Feeds the scheduler from the reader, and keeps commits behind the first unfinished record."""

import logging
import math
from collections.abc import Awaitable, Collection, Hashable, Iterable
from itertools import groupby, repeat
from operator import attrgetter
from typing import get_args

import anyio

from ..._arguments import whole_number
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import ArgumentError
from ...types import TopicPartition
from ..arguments import Ordering
from ..read.cursor import SLICE
from ..read.reader import Mode, Reader
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Record
from ..state.poll_state import Unfinished
from .handling import Handling
from .memory import MemoryShares
from .retry_topics import RetryGate
from .scheduler import Scheduler
from .window import Window, Work

logger = logging.getLogger("aiokafkalite")

_tenure_of = attrgetter("_tenure")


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
        self.drain_timeout = drain_timeout
        self._gate = RetryGate(handling.retry_topics, assignment)
        self._windows: dict[PartitionState, Window] = {}
        self._has_ended = False
        self._settled = Signal()
        self._error: BaseException | None = None

    def is_caller(self) -> bool:
        return self._scheduler.is_caller() or self._handling.calls.is_caller()

    def unfinished(self) -> dict[PartitionState, Unfinished]:
        windows = self._windows.copy().items()
        return {state: found for state, window in windows if (found := window.unfinished())}

    async def run(self) -> None:
        stop_listening = self._assignment.resized.listen(self._notice_losses)
        try:
            async with self._tasks:
                await self._take_until_done()
                # `stop()` drains too, and its deadline applies if it is the nearer.
                await self.drain(list(self._windows), NEVER)
                self._tasks.cancel_scope.cancel()
        finally:
            self._has_ended = True
            stop_listening()
            self._gate.close()
            self._rewind()
        if self._error is not None:
            raise self._error

    async def drain(self, states: Collection[PartitionState], deadline: float) -> None:
        """Let the work of `states` end, cancelling what is left of it at the deadline."""
        windows = {self._windows[state] for state in states if state in self._windows}
        deadline = min(deadline, now() + self.drain_timeout)
        for window in windows:
            window.drain_by(deadline)
        self._scheduler.drop_unwanted()

        def is_drained() -> bool:
            return self._has_ended or not any(window.outstanding for window in windows)

        if not await self._settled.until(is_drained, deadline):
            logger.warning("Cancelling handlers that did not end in time; their records come again")
            for window in windows:
                window.cut_off(-1)
            self._scheduler.drop_unwanted()
            self._scheduler.cancel(lambda work: work.window in windows)

    def _notice_losses(self) -> None:
        """A retry that waits for a lost partition must not keep its key from the next tenure."""
        for state, window in self._windows.items():
            if state.tenure.has_ended:
                window.cut_off(-1)

    # What the scheduler calls.

    def holds_loop(self) -> bool:
        return self._handling.calls.holds_loop

    is_wanted = staticmethod(Work.is_wanted)

    def perform(self, work: Work) -> Awaitable[bool]:
        assert work.record is not None
        return self._handling.handle(work.record, work)

    def finish(self, work: Work) -> None:
        if work.window.finish(work):
            self._assignment.notify((work.window.state,))

    def fail(self, work: Work, error: BaseException) -> None:
        if was_cancelled := not isinstance(error, Exception):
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
        elif not was_cancelled:  # A program that ends cancels all its handlers.
            logger.warning("A further handler failed: %r", error)

    def release(self, work: Work) -> None:
        if work.window.release():
            self._settled.notify()
        self._memory.release(work.window.state, work.size)

    # Taking records.

    async def _take_until_done(self) -> None:
        bound, limit = self._bound, min(SLICE, self._max_ahead)
        gate = self._gate.admit if self._handling.retry_topics.delays else None
        room, is_full = self._memory.room, self._scheduler.is_saturated
        stop_listening = self._scheduler.wants_more.listen(self._assignment.readable.notify)
        try:
            while records := await self._reader.read(
                Mode.RAW, limit, NEVER, bound, self._has_failed, room, gate, is_full=is_full
            ):
                self._take(records)
        except Exception as error:
            self._error = self._error or error
        finally:
            stop_listening()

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

    def _take(self, records: list[Record]) -> None:
        states = self._assignment.states
        if len(self._windows) > len(states):
            self._windows = {
                state: window
                for state, window in self._windows.items()
                if window.outstanding or self._assignment.has(state)
            }
        for _, group in groupby(records, _tenure_of):
            run = list(group)
            window = self._windows[states[TopicPartition(run[0].topic, run[0].partition)]]
            works, size = window.add(run, self._ordering_keys(window.state.partition, run))
            self._memory.charge(window.state, size)
            self._scheduler.add(works)

    def _ordering_keys(
        self, partition: TopicPartition, records: list[Record]
    ) -> Iterable[Hashable | None]:
        if self._ordering != "key":
            return repeat(partition if self._ordering == "partition" else None)
        # A string keeps its hash, where a tuple's is worked out for each look-up.
        place = f"{partition.partition} {partition.topic}"
        return [None if (key := record.key) is None else (place, key) for record in records]

    def _rewind(self) -> None:
        """Put each position back to its first unfinished record, for commits and later reads."""
        for state, window in self._windows.items():
            state.track(None)
            if (first := window.first_unfinished()) is not None:
                self._assignment.put_back(state, first, window.seeks)
        self._assignment.set_bound(None)
        self._assignment.notify()
        self._settled.notify()
