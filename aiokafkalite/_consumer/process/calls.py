"""One attempt: a call of the handler on the event loop, within `handler_timeout`."""

import asyncio
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, cast

from ..._clock import monotonic
from ..._runtime.hooks import is_pending
from ..._runtime.waiting import now

logger = logging.getLogger("aiokafkalite")

Handler: TypeAlias = Callable[[Any], object]
Attempt: TypeAlias = Callable[[Any], Awaitable[object]]
"""Calls the handler once with a record or a batch, wherever it runs, and raises what it raised."""

_SLOW_CALL = 0.01
_LONG_HOLD = 0.1
"""Slow calls in a row that add up to this earn a plain function its warning."""


@dataclass(slots=True)
class Counters:
    """The figures of a consumer's handlers, over all its calls of `process`."""

    running: int = 0
    retried: int = 0
    dead_lettered: int = 0


class Calls(Protocol):
    """A way to run the handler."""

    attempt: Attempt

    @property
    def holds_loop(self) -> bool:
        """Whether nothing else can run on the event loop during an attempt."""

    def is_caller(self) -> bool:
        """Tell whether the caller acts for a handler that runs outside the attempt's task."""


class LoopCalls:
    def __init__(self, handler: Handler, timeout: float | None) -> None:
        self._handler = handler
        self._timeout = timeout
        self._held_for = 0.0
        self._has_warned = False
        self.holds_loop = not is_async(handler)
        self._untimed = self._call_plain if self.holds_loop else cast(Attempt, handler)
        self.attempt: Attempt = self._untimed if timeout is None else self._call_in_time

    def is_caller(self) -> bool:
        return False

    async def _call_in_time(self, argument: object) -> None:
        assert self._timeout is not None
        began_at = now()
        try:
            async with asyncio.timeout(self._timeout) as limit:
                await self._untimed(argument)
        except TimeoutError as error:
            if limit.expired():
                # The cancellation's traceback shows where the handler was waiting.
                raise timeout_error(self._timeout) from error.__cause__
            raise
        # A handler may swallow its cancellation, or never give the loop the chance to cancel it.
        if limit.expired() or now() - began_at > self._timeout:
            raise timeout_error(self._timeout)

    async def _call_plain(self, argument: object) -> None:
        began_at = monotonic()
        try:
            outcome: Any = self._handler(argument)
        finally:
            self._note_hold(monotonic() - began_at)
        if is_pending(outcome):
            self.holds_loop = False  # It only leads to an async function, as a lambda may.
            await outcome

    def _note_hold(self, seconds: float) -> None:
        self._held_for = self._held_for + seconds if seconds >= _SLOW_CALL else 0.0
        if self._held_for >= _LONG_HOLD and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The handler %s is a plain function, and held the event loop for %d ms in one "
                "call. Nothing else runs meanwhile, not even heartbeats: pass "
                "executor=ThreadPoolExecutor(...), or make it async",
                name_of(self._handler),
                seconds * 1000,
            )


def timeout_error(timeout: float) -> TimeoutError:
    return TimeoutError(f"The handler took longer than its handler_timeout of {timeout:g} s")


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def name_of(handler: object) -> str:
    """Unlike a repr, this shows none of the arguments bound to a handler, which may be secret."""
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__qualname__", type(handler).__qualname__)
