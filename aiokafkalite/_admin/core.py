"""A started admin client: its connections, and the calls under way."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from .._client import ClientCore
from .._cluster.routing import Router
from .._net.pool import Lane
from .._runtime.lifecycle import Core, Lifecycle
from .._runtime.waiting import Signal
from .call import Call


class AdminCore(ClientCore):
    def __init__(self, lifecycle: Lifecycle[Core], router: Router) -> None:
        self.router = router
        self._lifecycle = lifecycle
        self._lane = Lane("admin")
        self._calls: set[asyncio.Timeout] = set()
        self._call_ended = Signal()

    @contextlib.asynccontextmanager
    async def call(self, deadline: float) -> AsyncIterator[Call]:
        """Run a call in a scope that `abort` can end, even on connections that stay open."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._calls.add(scope)
                yield Call(self.router, self._lane, deadline)
        except TimeoutError:
            if not scope.expired():
                raise
            raise self._lifecycle.stop_cause() from None
        finally:
            self._calls.discard(scope)
            self._call_ended.notify()

    async def open(self) -> None:
        await self.router.open()

    async def drain(self, deadline: float) -> None:
        await self._call_ended.until(lambda: not self._calls, deadline)

    def abort(self, error: Exception) -> None:
        while self._calls:
            self._calls.pop().reschedule(0)

    def release(self) -> None:
        self.router.pool.release(self._lane)
        self.router.close()
