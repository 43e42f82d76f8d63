"""Deadlines, back-off, and a way to wait that loses nothing when it is cancelled.

A deadline is a reading of `now()`.
"""

import asyncio
import math
import random
from asyncio import BaseEventLoop, _get_running_loop
from collections.abc import Callable

from .._clock import monotonic

NEVER = math.inf
"""The deadline of a background task's wait for work, which ends when its client stops."""


def now() -> float:
    """Read the running loop's clock, by which its timers go off, whatever a test has done to time.

    uvloop's is the system's, rounded to milliseconds, so there the system's own is read. A loop
    over records measures its time slice by `monotonic`, which is cheaper and always moves.
    """
    loop = _get_running_loop()
    return loop.time() if isinstance(loop, BaseEventLoop) else monotonic()


def clock() -> Callable[[], float]:
    """Return `now` for the running loop, at a third of its cost, for the path of each request."""
    loop = _get_running_loop()
    return loop.time if isinstance(loop, BaseEventLoop) else monotonic


class Backoff:
    """Pauses that double up to a limit, each off by up to 20% so that clients spread (KIP-580)."""

    def __init__(self, first_ms: int, longest_ms: int) -> None:
        self._first = first_ms / 1000
        self._longest = longest_ms / 1000
        self.failures = 0

    def delay(self, failures: int) -> float:
        """Return the seconds to pause after `failures` failures in a row."""
        pause = min(self._first * 2.0 ** min(failures - 1, 32), self._longest)
        return min(pause * random.uniform(0.8, 1.2), self._longest)

    def next(self) -> float:
        self.failures += 1
        return self.delay(self.failures)

    def reset(self) -> None:
        self.failures = 0


class Signal:
    """Tells whoever waits that some state has changed. It keeps no state of its own.

    Each waiter has its own future, so cancelling one affects no other.
    """

    __slots__ = ("_listeners", "_waiters")

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._listeners: dict[Callable[[], object], None] = {}

    def notify(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, {}
            for waiter in waiters:
                _wake(waiter)
        if self._listeners:
            for listener in list(self._listeners):
                listener()

    def listen(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Call `listener` at each `notify()`, until the returned function is called."""
        self._listeners[listener] = None
        return lambda: self._listeners.pop(listener, None)

    async def wait(self, deadline: float = NEVER) -> None:
        """Wait for the next `notify()`, or for the deadline. Always yields to the loop."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        timer = None if deadline == NEVER else loop.call_later(deadline - now(), _wake, waiter)
        self._waiters[waiter] = None
        try:
            await waiter
        finally:
            self._waiters.pop(waiter, None)
            if timer is not None:
                timer.cancel()

    async def until(self, condition: Callable[[], object], deadline: float = NEVER) -> bool:
        """Wait for `condition()` to be true; return False if the deadline comes first."""
        while not condition():
            if now() >= deadline:
                return False
            await self.wait(deadline)
        return True


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
