"""Starting, stopping and failing: the same for every kind of client."""

import asyncio
import atexit
import contextlib
import logging
import warnings
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import TracebackType
from typing import Generic, TypeVar

from ..errors import ClientStateError
from . import forks
from .host import Host
from .owner import Owner
from .tasks import OwnTask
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

    # These two may come at any time, with no running loop.

    def report_unfinished(self, advice: str) -> None:
        """Log, once, what is lost because nobody has called `stop()`."""

    def leave_to_parent(self) -> None:
        """Called in a forked child: shut the paths that skip `running`, and stay quiet."""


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
        self.host = Host(f"aiokafkalite {kind}", self.fail, self._end_with_program)
        self.owner: Owner | None = None
        """The process and loop that it belongs to, from a start until the end of its `stop()`."""
        self._is_in_block = False
        self._is_forgotten = False
        """Whether its loop has ended without a call of `stop()`."""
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
        self.check_owner()
        await self.changed.until(lambda: not self._abandoned)
        if self.state is State.NEW:
            core = self.core = make_core()
            self.state, self.failure = State.STARTING, None
            self.owner = Owner(self.kind)
            _started.add(self)
            forks.on_fork(self)
            self.host.start(self.owner, partial(self._run, core), self._on_host_exit)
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

    def expect_stop(self) -> None:
        """Note that an `async with` block is open, whose end will call `stop()`."""
        self._is_in_block = True

    async def stop(self, timeout: float) -> None:
        """Stop within `timeout`, and raise any failure that no other call has raised."""
        if self.is_inherited:
            return
        if self.state is State.STOPPED:
            self.owner = None
        self.check_owner()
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

    @property
    def is_inherited(self) -> bool:
        """Whether it was started before this process was forked. Any thread may ask."""
        return self.owner is not None and self.owner.is_inherited

    def check_owner(self) -> None:
        if self.owner is not None:
            self.owner.check()

    def raise_failure(self) -> None:
        """Raise if the caller is in the wrong place, or an error has ended the client."""
        if self.owner is not None:
            self.owner.check()
        if self.failure is not None:
            self._failure_was_raised = True
            raise self.failure.with_traceback(self._failure_traceback)

    def fail(self, error: Exception) -> None:
        """Fail current and later calls with `error`, and wind down."""
        if self.is_inherited:
            return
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
        self.host.reschedule(self._draining, deadline - now())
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
        if self.failure is None and self._is_forgotten:
            return ClientStateError(self._advice())
        return self.failure or ClientStateError(
            f"This {self.kind} was stopped before the work was done; give stop() a longer timeout"
        )

    def on_dropped(self, client: object) -> None:
        """The application has let go of the client. Its deliveries and iterations may live on."""
        if self.owner is None or self.state is not State.RUNNING or self.is_inherited:
            return
        if not self.owner.loop.is_running():
            self._give_up_on_loop(is_final=self.owner.loop.is_closed())
        message = f"This {self.kind} was dropped while it ran: use `async with`, or `await stop()`"
        warnings.warn(message, ResourceWarning, stacklevel=3, source=client)

    def leave_to_parent(self) -> None:
        if self in _started and self.owner is not None and self.core is not None:
            _started.remove(self)
            forks.abandon(self, self.owner.loop)
            self.core.leave_to_parent()

    def _advice(self) -> str:
        return (
            f"The event loop ended while this {self.kind} ran: use `async with`, "
            "or `await stop()` before it ends"
        )

    async def _end_with_program(self) -> None:
        """Every task has been cancelled, and whoever did that may be waiting for the host.

        The others get time to call `stop()`. Once they are gone, there is no more to wait for.
        """
        if ending := [task for task in _applications_tasks() if task.cancelling()]:
            _, slow = await asyncio.wait(ending, timeout=STOP_TIMEOUT)
            if slow and self.state is not State.RUNNING:
                await asyncio.wait(slow)  # One of them may be in a `stop()` with a longer timeout.
        if self.state is not State.RUNNING or self._is_in_block or _applications_tasks():
            self.request_stop(now() + STOP_TIMEOUT)
        elif self.core is not None:
            self._is_forgotten = True
            self.core.report_unfinished(self._advice())
            self.request_stop(now())
            self.core.abort(self.stop_cause())

    def _give_up_on_loop(self, *, is_final: bool) -> None:
        if self.core is not None:
            self.core.report_unfinished(self._advice())
        if is_final:
            _started.discard(self)
            self.host.discard()

    def _enter(self, state: State) -> None:
        self.state = state
        self.changed.notify()

    def _give_up_starting(self) -> None:
        if self.state is State.STARTING:
            self._abandoned = True
            self.host.reschedule(self._opening, 0)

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
        _started.discard(self)
        if not self._is_forgotten:
            self.owner = None
        self._enter(State.NEW if may_retry else State.STOPPED)


_started: set[Lifecycle[Core]] = set()


def _applications_tasks() -> list[asyncio.Task[object]]:
    return [task for task in asyncio.all_tasks() if not isinstance(task, OwnTask)]


@atexit.register
def _report_at_exit() -> None:
    for lifecycle in list(_started):
        assert lifecycle.owner is not None
        lifecycle._give_up_on_loop(is_final=not lifecycle.owner.loop.is_running())
