"""Runs work in a bounded number of tasks, one after another where it shares an ordering key.

It knows nothing of offsets. Its source says whether work is still wanted, and hears how it ended.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

import anyio
import anyio.abc
from anyio.lowlevel import checkpoint_if_cancelled

from ..._clock import monotonic
from ..._runtime.waiting import Signal

_TIME_SLICE = 0.002
_LONG_CALL = 0.05
_LEAST_BACKLOG = 250


class Ordered(Protocol):
    @property
    def ordering_key(self) -> Hashable | None:
        """Work that shares one is done in order. None imposes no order."""


W = TypeVar("W", bound=Ordered)
W_contra = TypeVar("W_contra", contravariant=True)


class Source(Protocol[W_contra]):
    def holds_loop(self) -> bool:
        """Tell whether the work is done by a plain function on the event loop."""

    def is_wanted(self, work: W_contra) -> bool: ...

    def perform(self, work: W_contra) -> Awaitable[bool]:
        """Do the work, and tell whether it is finished."""

    def finish(self, work: W_contra) -> None: ...

    def fail(self, work: W_contra, error: BaseException) -> None:
        """Hear of an error, or of a cancellation that the work itself ran into."""

    def release(self, work: W_contra) -> None:
        """Called exactly once for all work, whether it was finished, failed or dropped."""


class Scheduler(Generic[W]):
    """Workers are children of the task that enters `tasks`, and see its context."""

    def __init__(self, source: Source[W], tasks: anyio.abc.TaskGroup, concurrency: int) -> None:
        self._source = source
        self._tasks = tasks
        self._concurrency = concurrency
        self._runnable: deque[W] = deque()
        self._waiting: dict[Hashable, deque[W] | None] = {}
        """For each ordering key with work that is runnable or running, what waits behind that."""
        self._workers: dict[asyncio.Task[Any], tuple[W, anyio.CancelScope]] = {}
        self._worker_count = 0
        self._yield_at = 0.0
        self._is_renewing = False
        self._latest: object = None
        """The worker that began work last. If that is another, this one has let the loop run."""
        self._turn = asyncio.Lock()
        self._backlog = max(_LEAST_BACKLOG, 2 * concurrency)
        self.wants_more = Signal()
        """`is_saturated` has become false."""

    def is_saturated(self) -> bool:
        """Tell whether so much is runnable that more would only take memory."""
        return len(self._runnable) > self._backlog

    def is_caller(self) -> bool:
        return asyncio.current_task() in self._workers

    def add(self, works: Iterable[W]) -> None:
        runnable, keys = self._runnable, self._waiting
        for work in works:
            if (key := work.ordering_key) is None:
                runnable.append(work)
            elif key not in keys:
                keys[key] = None
                runnable.append(work)
            elif (waiting := keys[key]) is None:
                keys[key] = deque((work,))
            else:
                waiting.append(work)
        self._start_workers()

    def drop_unwanted(self) -> None:
        """Drop queued work that will not be begun, so that nobody has to wait for it."""
        is_wanted = self._source.is_wanted
        for key, waiting in self._waiting.items():
            if waiting:
                for work in waiting:
                    if not is_wanted(work):
                        self._source.release(work)
                self._waiting[key] = deque(filter(is_wanted, waiting))
        runnable = list(self._runnable)
        self._runnable.clear()
        for work in runnable:
            if is_wanted(work):
                self._runnable.append(work)
            else:
                self._release(work)
        self.wants_more.notify()

    def cancel(self, is_chosen: Callable[[W], bool]) -> None:
        for work, scope in self._workers.values():
            if is_chosen(work):
                scope.cancel()

    def _start_workers(self) -> None:
        starting = self._worker_count - len(self._workers)
        for _ in range(min(self._concurrency - self._worker_count, len(self._runnable) - starting)):
            self._worker_count += 1
            self._tasks.start_soon(self._work)

    async def _work(self) -> None:
        """Take work until none is runnable, or until it is cancelled."""
        task = asyncio.current_task()
        assert task is not None
        source, runnable = self._source, self._runnable
        try:
            with anyio.CancelScope() as scope:
                if source.holds_loop() and monotonic() >= self._yield_at:
                    await self._give_way()
                # This runs for each record, so a coroutine of its own would cost a tenth more.
                while runnable and not scope.cancel_called:
                    work = runnable.popleft()
                    self._workers[task] = work, scope
                    self._latest = task
                    if len(runnable) == self._backlog:
                        self.wants_more.notify()
                    try:
                        if source.is_wanted(work) and await source.perform(work):
                            # A handler that swallowed its cancellation has not finished.
                            if task.cancelling():
                                await checkpoint_if_cancelled()
                            source.finish(work)
                    except asyncio.CancelledError as error:
                        if anyio.current_effective_deadline() != -math.inf:
                            source.fail(work, error)
                        raise
                    except Exception as error:
                        source.fail(work, error)
                    finally:
                        self._release(work)
                    # Handlers may never suspend.
                    if self._latest is task and monotonic() >= self._yield_at:
                        await self._give_way()
        finally:
            self._workers.pop(task, None)
            self._worker_count -= 1
        self._start_workers()

    def _renew_slice(self) -> None:
        self._is_renewing, self._yield_at = False, monotonic() + _TIME_SLICE

    async def _give_way(self) -> None:
        if not self._source.holds_loop():
            if not self._is_renewing:  # All workers share the one slice of an iteration.
                self._is_renewing = True
                asyncio.get_running_loop().call_soon(self._renew_slice)
            await asyncio.sleep(0)
            return
        # One worker goes on at a time, or the loop would wait for a call from each of them.
        async with self._turn:
            if self._runnable:
                # A request takes several iterations of the loop, so a long call earns it a pause.
                is_long = monotonic() - self._yield_at > _LONG_CALL
                await asyncio.sleep(_TIME_SLICE if is_long else 0)
                self._yield_at = monotonic() + _TIME_SLICE

    def _release(self, work: W) -> None:
        self._source.release(work)
        if (key := work.ordering_key) is not None and (waiting := self._waiting.pop(key)):
            self._waiting[key] = waiting
            self._runnable.append(waiting.popleft())
