"""Starting, stopping and failing: the same for every kind of client."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import TracebackType
from typing import Generic, TypeVar

from ..errors import ClientStateError
from .host import Host
from .waiting import NEVER, Signal, now

logger = logging.getLogger("aiokafkalite")

STOP_TIMEOUT = 10.0
_LONGEST_STOP = 1e9
"""Stands in for an infinite timeout, since a deadline of NEVER means that nobody has asked."""
_GRACE = 1.0
"""What cancelled tasks get, beyond the deadline of `stop()`, to end."""


class State(Enum):
    NEW = "has not been started: use `async with`, or `await start()` first"
    STARTING = "is still starting: wait for `start()` to return"
    RUNNING = "is running"
    STOPPING = "is stopping"
    STOPPED = "has been stopped: make a new one"


class Core:
    """The parts of a client that need the network. Each attempt to start makes a new one.

    Its lifecycle calls these methods in this order. Each kind of client fills in those it needs.
    """

    async def open(self) -> None:
        """Connect, and spawn background work. It runs in the host."""

    def on_stopping(self) -> None:
        """Called at the moment when `stop()` or a failure ends the running state."""

    async def drain(self, deadline: float) -> None:
        """Finish gracefully. It runs in the host after a good start, until the deadline."""

    def abort(self, error: Exception) -> None:
        """Settle everything that is waited for.

        Called on failure, and at the end of every start or run, however far `open` got.
        """

    async def close(self) -> None:
        """Close the application's hooks. It runs in the host, even after a failed start."""

    def release(self) -> None:
        """Close sockets. This last step happens even if the host was cancelled."""


C = TypeVar("C", bound=Core, covariant=True)


class Lifecycle(Generic[C]):
    """Takes a client's core through its states.

    All the work of starting and stopping runs in the host, so that a caller who is cancelled
    abandons only its own wait.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        """The name of the client's class, for messages."""
        self.state = State.NEW
        self.changed = Signal()
        """The state changed."""
        self.failure: Exception | None = None
        self.core: C | None = None
        """That of the latest start. Calls that need it use `running`."""
        self.host = Host(f"aiokafkalite {kind}", self.fail)
        self._failure_traceback: TracebackType | None = None
        self._failure_was_raised = False
        self._stop_deadline = NEVER
        self._starters = 0
        self._abandoned = False
        """Whether a start that failed or was cancelled is still being undone."""
        self._is_claimed = False
        """Whether a `start()` has returned, so that somebody knows to call `stop()`."""
        self._opening: asyncio.Timeout | None = None
        self._draining: asyncio.Timeout | None = None

    async def start(self, make_core: Callable[[], C]) -> None:
        await self.changed.until(lambda: not self._abandoned)
        if self.state is State.NEW:
            core = self.core = make_core()
            self.state, self.failure = State.STARTING, None
            self.host.start(partial(self._run, core), self._on_host_exit)
        self._starters += 1
        try:
            await self.changed.until(lambda: self.state is not State.STARTING)
        except asyncio.CancelledError:
            if self._starters == 1 and not self._is_claimed:
                if self.state is State.RUNNING:
                    self._enter(State.STARTING)  # The cancellation overtook the good news.
                self._give_up_starting()
            raise
        finally:
            self._starters -= 1
        self.running()
        self._is_claimed = True

    async def stop(self, timeout: float) -> None:
        """Stop within `timeout`, and raise any failure that no other call has raised."""
        deadline = now() + min(timeout, _LONGEST_STOP)
        self.request_stop(deadline)
        if not await self.wait_until_stopped(deadline + _GRACE):
            logger.warning(
                "the %s stopped, but a callback or listener ignores its cancellation", self.kind
            )
            self._on_host_exit()
        if not self._failure_was_raised:
            self.raise_failure()

    def running(self, *, allow_stopping: bool = False) -> C:
        """Return the core, or raise why the client cannot be used now."""
        self.raise_failure()
        state = self.state
        is_usable = state is State.RUNNING or (allow_stopping and state is State.STOPPING)
        if not is_usable or self.core is None:
            raise ClientStateError(f"This {self.kind} {state.value}")
        return self.core

    def raise_failure(self) -> None:
        """Raise the error that has ended the client, if one has."""
        if self.failure is not None:
            self._failure_was_raised = True
            raise self.failure.with_traceback(self._failure_traceback)

    def fail(self, error: Exception) -> None:
        """Fail current and later calls with `error`, and wind down."""
        if self.failure is not None:
            logger.debug("A further failure of the %s", self.kind, exc_info=error)
            return
        self.failure, self._failure_traceback = error, error.__traceback__
        self._failure_was_raised = False
        if self.state is State.STARTING:
            self._give_up_starting()
            return
        logger.error("the %s has failed: %s", self.kind, error, exc_info=error)
        self.request_stop(now() + STOP_TIMEOUT)
        if self.core is not None:
            self.core.abort(error)

    def request_stop(self, deadline: float) -> None:
        """Begin to stop. Of several deadlines, the earliest holds."""
        if deadline >= self._stop_deadline:
            return
        self._stop_deadline = deadline
        if self._draining is not None and not self._draining.expired():
            self._draining.reschedule(asyncio.get_running_loop().time() + deadline - now())
        if self.state is State.NEW or self.core is None:
            self._enter(State.STOPPED)
        elif self.state is State.STARTING:
            self._give_up_starting()
        elif self.state is State.RUNNING:
            self._enter(State.STOPPING)
            self.core.on_stopping()

    async def wait_until_stopped(self, deadline: float) -> bool:
        return await self.changed.until(lambda: self.state is State.STOPPED, deadline)

    def stop_cause(self) -> Exception:
        """Return the error for work that the end of the client cuts short."""
        return self.failure or ClientStateError(
            f"This {self.kind} was stopped before the work was done; give stop() a longer timeout"
        )

    def _enter(self, state: State) -> None:
        self.state = state
        self.changed.notify()

    def _give_up_starting(self) -> None:
        if self.state is State.STARTING:
            self._abandoned = True
            if self._opening is not None and not self._opening.expired():
                self._opening.reschedule(0)

    async def _run(self, core: Core) -> None:
        try:
            if await self._open_unless_abandoned(core):
                self._enter(State.RUNNING)
                await self.changed.until(lambda: self.state is not State.RUNNING)
                if not self._abandoned:
                    await self._drain_in_time(core)
        except Exception as error:
            self.fail(error)
        core.abort(self.stop_cause())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE / 2):
                await core.close()

    async def _drain_in_time(self, core: Core) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._stop_deadline - now()) as self._draining:
                    await core.drain(self._stop_deadline)
        finally:
            self._draining = None

    async def _open_unless_abandoned(self, core: Core) -> bool:
        if self._abandoned:
            return False
        try:
            async with asyncio.timeout(None) as self._opening:
                await core.open()
        except TimeoutError:
            if not self._abandoned:
                raise
        finally:
            self._opening = None
        return not self._abandoned

    def _on_host_exit(self) -> None:
        if self.state is State.STOPPED or self.core is None:
            return
        may_retry = self.state is State.STARTING and self._stop_deadline == NEVER
        if self.state is State.RUNNING:
            self.request_stop(now())
        self.core.abort(self.stop_cause())
        self.core.release()
        self._abandoned = False
        self._enter(State.NEW if may_retry else State.STOPPED)
