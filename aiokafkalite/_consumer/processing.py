"""Runs `process`: many handlers at once, in order where that is asked for."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Collection, Hashable
from functools import partial
from typing import Any, get_args

import anyio
import anyio.abc
from anyio.lowlevel import checkpoint_if_cancelled

from .._runtime.waiting import NEVER, Signal, now
from ..errors import ArgumentError
from ..types import TopicPartition
from . import arguments
from .cursor import SLICE
from .handling import Handling, Ordering
from .positions import PartitionState, Positions, Record
from .reader import Mode, Reader
from .window import Window, Work

logger = logging.getLogger("aiokafkalite")

_TIME_SLICE = 0.002


class Processor:
    """Handlers run in children of the calling task, so they see its context and end with it."""

    def __init__(
        self,
        reader: Reader,
        positions: Positions,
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
        self._positions = positions
        self._handling = handling
        self._memory_limit = memory_limit
        self._concurrency = arguments.whole_number(concurrency, "concurrency", 1)
        self._ordering = ordering
        self._max_ahead = arguments.whole_number(max_ahead, "max_ahead", 1)
        self._drain_timeout = drain_timeout
        self._windows: dict[PartitionState, Window] = {}
        self._runnable: deque[Work] = deque()
        self._lanes: dict[Hashable, deque[Work]] = {}
        """For each lane with work that is runnable or running, what waits behind that."""
        self._workers: dict[asyncio.Task[Any], tuple[Window, anyio.CancelScope]] = {}
        self._worker_count = 0
        self._tasks: anyio.abc.TaskGroup | None = None
        self._memory = 0
        self._is_out_of_memory = False
        self._yield_at = 0.0
        self._settled = Signal()
        self._error: Exception | None = None

    def is_caller(self) -> bool:
        return asyncio.current_task() in self._workers

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as self._tasks:
                await self._take_until_done()
                # `stop()` drains too, and its deadline applies if it is the nearer.
                await self.drain(list(self._windows), NEVER)
                self._tasks.cancel_scope.cancel()
        finally:
            self._tasks = None
            self._rewind()
        if self._error is not None:
            raise self._error

    async def drain(self, states: Collection[PartitionState], deadline: float) -> None:
        """Let the work of `states` end, cancelling what is left of it at the deadline."""
        windows = {self._windows[state] for state in states if state in self._windows}
        for window in windows:
            # Dropping what lies before a record that was begun would have that one read again.
            window.cutoff = min(window.cutoff, window.highest_begun)
        self._purge()

        def is_drained() -> bool:
            return self._tasks is None or not any(window.outstanding for window in windows)

        if not await self._settled.until(is_drained, min(deadline, now() + self._drain_timeout)):
            logger.warning("Cancelling handlers that did not end in time; their records come again")
            for window in windows:
                window.cutoff = -1
            self._purge()
            for window, scope in self._workers.values():
                if window in windows:
                    scope.cancel()

    async def _take_until_done(self) -> None:
        bound, limit = self._bound, min(SLICE, self._max_ahead)
        try:
            while records := await self._reader.read(
                Mode.RAW, limit, NEVER, bound, self._has_failed
            ):
                self._take(records)
        except Exception as error:
            self._error = self._error or error

    def _has_failed(self) -> bool:
        return self._error is not None

    def _bound(self, state: PartitionState) -> float:
        if self._is_out_of_memory or self._error is not None:
            return -math.inf
        window = self._windows.get(state)
        if window is None:
            window = self._windows[state] = Window(state, self._max_ahead)
            state.in_progress = window.first_unfinished
        return window.bound()

    def _take(self, records: list[Record]) -> None:
        states = self._positions.states
        if len(self._windows) > len(states):
            self._windows = {
                state: window
                for state, window in self._windows.items()
                if window.outstanding or states.get(state.partition) is state
            }
        tenure = window = None
        for record in records:
            if window is None or record._tenure is not tenure:
                tenure = record._tenure
                window = self._windows[states[TopicPartition(record.topic, record.partition)]]
            work = window.add(record, self._lane_of(window, record))
            self._memory += work.size
            if work.lane in self._lanes:
                self._lanes[work.lane].append(work)
                continue
            if work.lane is not None:
                self._lanes[work.lane] = deque()
            self._runnable.append(work)
        self._is_out_of_memory = self._memory >= self._memory_limit
        self._hire()

    def _lane_of(self, window: Window, record: Record) -> Hashable | None:
        if self._ordering == "partition":
            return window.state.partition
        if self._ordering == "none" or record.key is None:
            return None
        return window.state.partition, record.key

    def _hire(self) -> None:
        if self._tasks is None:
            return
        starting = self._worker_count - len(self._workers)
        for _ in range(min(self._concurrency - self._worker_count, len(self._runnable) - starting)):
            self._worker_count += 1
            self._tasks.start_soon(self._work)

    async def _work(self) -> None:
        """Handle records until none is runnable, or until one of them is cancelled."""
        task = asyncio.current_task()
        assert task is not None
        try:
            with anyio.CancelScope() as scope:
                while self._runnable and not scope.cancel_called:
                    work = self._runnable.popleft()
                    self._workers[task] = work.window, scope
                    await self._perform(work, task)
                    if now() >= self._yield_at:  # Handlers may never suspend.
                        await asyncio.sleep(0)
                        self._yield_at = now() + _TIME_SLICE
        finally:
            self._workers.pop(task, None)
            self._worker_count -= 1
        self._hire()

    async def _perform(self, work: Work, task: asyncio.Task[Any]) -> None:
        window, record = work.window, work.record
        try:
            if record is None or not _is_wanted(work):
                return
            window.highest_begun = max(window.highest_begun, work.offset)
            if not await self._handling.handle(record, partial(_is_wanted, work)):
                return
            if task.cancelling():  # A handler that swallowed its cancellation has not finished.
                await checkpoint_if_cancelled()
            if window.finish(work):
                self._wake_reader()
        except asyncio.CancelledError as error:
            if anyio.current_effective_deadline() != -math.inf:
                # Not ours: the handler awaited something that was cancelled.
                failure = RuntimeError(f"The handler was cancelled at offset {work.offset}")
                failure.__cause__ = error
                self._fail(failure, work)
            raise
        except Exception as error:
            self._fail(error, work)
        finally:
            self._let_go(work)
            self._advance_lane(work.lane)

    def _fail(self, error: Exception, work: Work) -> None:
        window = work.window
        if window.state.tenure.has_ended:
            logger.warning("A handler failed after its partition was given up: %r", error)
            return
        # Nothing may overtake the record in its lane, and nothing after it can be committed.
        window.cutoff = min(window.cutoff, work.offset - 1)
        if self._error is None:
            self._error = error
            self._positions.readable.notify()
        else:
            logger.warning("A further handler failed: %r", error)

    def _advance_lane(self, lane: Hashable | None) -> None:
        if lane is None:
            return
        if waiting := self._lanes[lane]:
            self._runnable.append(waiting.popleft())
        else:
            del self._lanes[lane]

    def _let_go(self, work: Work) -> None:
        work.window.outstanding -= 1
        if not work.window.outstanding:
            self._settled.notify()
        self._memory -= work.size
        if self._is_out_of_memory and self._memory <= 0.9 * self._memory_limit:
            self._is_out_of_memory = False
            self._wake_reader()

    def _purge(self) -> None:
        """Drop queued work that will not be begun, so that no drain waits for its turn."""
        for lane, waiting in self._lanes.items():
            self._lanes[lane] = self._keep_wanted(waiting)
        runnable, self._runnable = self._runnable, deque()
        for work in runnable:
            if _is_wanted(work):
                self._runnable.append(work)
            else:
                self._let_go(work)
                self._advance_lane(work.lane)

    def _keep_wanted(self, queue: deque[Work]) -> deque[Work]:
        for work in queue:
            if not _is_wanted(work):
                self._let_go(work)
        return deque(filter(_is_wanted, queue))

    def _wake_reader(self) -> None:
        self._positions.readable.notify()
        self._positions.changed.notify()

    def _rewind(self) -> None:
        """Put each position back to its first unfinished record, for commits and later reads."""
        for state, window in self._windows.items():
            first, state.in_progress = window.first_unfinished(), None
            if first is None:
                continue
            if window.seeks == state.seeks:
                state.advance(first.offset, first.leader_epoch)
                state.discard_buffer()
            else:
                state.unfinished = first
                self._reader.held.append(state)
        self._positions.bound = None
        self._positions.notify()
        self._settled.notify()


def _is_wanted(work: Work) -> bool:
    window = work.window
    return work.offset <= window.cutoff and not window.state.tenure.has_ended
