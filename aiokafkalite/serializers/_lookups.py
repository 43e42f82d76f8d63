"""A bounded cache whose misses are fetched once, however many callers wait for them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, TypeVar

from .._runtime.tasks import OwnTask

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V, capacity: int) -> V:
    """Store `value`, dropping the oldest entry if need be. Hits stay plain dict reads."""
    if key not in cache and len(cache) >= capacity:
        with contextlib.suppress(KeyError, RuntimeError):  # Another thread has changed it.
            del cache[next(iter(cache))]
    cache[key] = value
    return value


class Lookups:
    """Runs each fetch in a task of its own, so that cancelling a caller harms no other.

    A fetch outlives its callers: one who polls with a short timeout would otherwise start it
    anew for ever. Failures are not cached. It serves one loop, but `results` may be shared.
    """

    def __init__(
        self, results: dict[Hashable, Any], capacity: int, release: Callable[[], Awaitable[None]]
    ) -> None:
        self._capacity = capacity
        self._release = release
        self._results = results
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._callers: Counter[asyncio.Task[Any]] = Counter()
        self._series = 0
        self._is_closing = False
        """`close` found work that somebody waits for; the last to end calls `release`."""

    async def get(self, key: Hashable, fetch: Callable[[], Awaitable[V]], *, keep: bool) -> V:
        while key not in self._results:
            task = self._running.get(key) or self._start(key, fetch, keep)
            self._callers[task] += 1
            try:
                await asyncio.wait([task])
            finally:
                self._leave(task)
            # `close` may have cancelled it just before this caller joined.
            if not task.cancelled():
                fetched: V = task.result()
                return fetched
        cached: V = self._results[key]
        return cached

    @contextlib.asynccontextmanager
    async def series(self) -> AsyncIterator[None]:
        """Put off any release until the block ends, or its next fetch would undo it."""
        self._series += 1
        try:
            yield
        finally:
            self._series -= 1
            await self._release_if_idle()

    async def close(self) -> None:
        """End the fetches that nobody waits for, and release as soon as the others are over."""
        self._is_closing = True
        if abandoned := [task for task in self._running.values() if task not in self._callers]:
            for task in abandoned:
                task.cancel()
            await asyncio.wait(abandoned)
        await self._release_if_idle()

    def _start(self, key: Hashable, fetch: Callable[[], Awaitable[V]], keep: bool) -> Any:
        def forget(task: asyncio.Task[Any] | None) -> None:
            if self._running.get(key) is task:
                del self._running[key]

        async def run() -> V:
            try:
                result = await fetch()
                return remember(self._results, key, result, self._capacity) if keep else result
            finally:
                forget(task)
                await self._release_if_idle()

        task = self._running[key] = OwnTask(
            run(), asyncio.get_running_loop(), "aiokafkalite-registry"
        )
        task.add_done_callback(forget)  # If cancelled before its first step, it runs no `finally`.
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    def _leave(self, task: asyncio.Task[Any]) -> None:
        self._callers[task] -= 1
        if not self._callers[task]:
            del self._callers[task]
            if self._is_closing:
                task.cancel()

    async def _release_if_idle(self) -> None:
        if self._is_closing and not self._running and not self._series:
            self._is_closing = False
            await self._release()
