"""Starting, stopping and failing: the same for every kind of client."""

import asyncio
import contextlib
import logging
from enum import Enum
from types import TracebackType
from typing import Self

from ._arguments import seconds
from ._runtime.host import Host
from ._runtime.waiting import NEVER, Signal, now
from .errors import ClientStateError
from .types import Timeout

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


class Lifecycle:
    """All the work of starting and stopping runs in the host, so that a caller who is cancelled
    abandons only its own wait. Subclasses fill in `_open`, `_drain`, `_abort` and `_close`.
    """

    def __init__(self) -> None:
        self._state = State.NEW
        self._state_changed = Signal()
        self._failure: Exception | None = None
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
        self._host = Host(f"aiokafkalite {type(self).__name__}", self._fail)

    async def start(self) -> None:
        """Connect to the cluster. Calling it again, from any task, does nothing more.

        Raises `KafkaConnectionError` within `bootstrap_timeout_ms` if no broker can be reached.
        A start that fails or is cancelled leaves nothing open, and may be tried again.
        """
        await self._state_changed.until(lambda: not self._abandoned)
        if self._state is State.NEW:
            self._state, self._failure = State.STARTING, None
            self._host.start(self._run, self._on_host_exit)
        self._starters += 1
        try:
            await self._state_changed.until(lambda: self._state is not State.STARTING)
        except asyncio.CancelledError:
            if self._starters == 1 and not self._is_claimed:
                if self._state is State.RUNNING:
                    self._enter(State.STARTING)  # The cancellation overtook the good news.
                self._give_up_starting()
            raise
        finally:
            self._starters -= 1
        self._check_running()
        self._is_claimed = True

    async def stop(self, timeout: Timeout = STOP_TIMEOUT) -> None:
        """Finish what is under way, for up to `timeout`, then close all tasks and sockets.

        It raises any failure that no other call has raised. Calling it again does nothing more.
        """
        deadline = now() + min(seconds(timeout), _LONGEST_STOP)
        self._check_may_stop()
        self._request_stop(deadline)
        if not await self._wait_until_stopped(deadline + _GRACE):
            logger.warning(
                "%s stopped, but a callback or listener ignores its cancellation", self._name
            )
            self._on_host_exit()
        self._raise_unseen()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._stop_after(error, STOP_TIMEOUT)

    async def _stop_after(self, error: BaseException | None, timeout: float) -> None:
        """Stop at the end of a block, never replacing the `error` that ended it."""
        try:
            await self.stop(timeout)
        except Exception as failure:
            if error is None:
                raise
            if failure is not error:
                error.add_note(f"While stopping, {self._name} also reported: {failure}")

    # For subclasses to fill in.

    async def _open(self) -> None:
        """Connect and spawn background work. Runs in the host, and again after a failed start."""

    async def _drain(self, deadline: float) -> None:
        """Finish gracefully. Runs in the host after a good start; cancelled at the deadline."""

    def _on_stopping(self) -> None:
        """Called at the moment when `stop()` or a failure ends the running state."""

    def _abort(self, error: Exception) -> None:
        """Settle everything that is waited for.

        Called on failure, and at the end of every start or run, however far `_open` got.
        """

    async def _close(self) -> None:
        """Release users' hooks. Runs in the host after `_abort`, even after a failed start."""

    def _release(self) -> None:
        """Close sockets. The last step, which happens even if the host was cancelled."""

    def _check_may_stop(self) -> None:
        """Refuse a `stop()` that would wait for its own caller."""

    def _raise_unseen(self) -> None:
        """Raise from `stop()` what would otherwise pass unnoticed."""
        if self._failure is not None and not self._failure_was_raised:
            self._check_running()

    # For subclasses to use.

    @property
    def _name(self) -> str:
        return f"the {type(self).__name__}"

    def _check_running(self, *, allow_stopping: bool = False) -> None:
        if self._failure is not None:
            self._failure_was_raised = True
            raise self._failure.with_traceback(self._failure_traceback)
        state = self._state
        if state is not State.RUNNING and not (allow_stopping and state is State.STOPPING):
            raise ClientStateError(f"This {type(self).__name__} {state.value}")

    def _fail(self, error: Exception) -> None:
        """Fail current and later calls with `error`, and wind down."""
        if self._failure is not None:
            logger.debug("A further failure of %s", self._name, exc_info=error)
            return
        self._failure, self._failure_traceback = error, error.__traceback__
        self._failure_was_raised = False
        if self._state is State.STARTING:
            self._give_up_starting()
            return
        logger.error("%s has failed: %s", self._name, error, exc_info=error)
        self._request_stop(now() + STOP_TIMEOUT)
        self._abort(error)

    def _request_stop(self, deadline: float) -> None:
        """Begin to stop. Of several deadlines, the earliest holds."""
        if deadline >= self._stop_deadline:
            return
        self._stop_deadline = deadline
        if self._draining is not None and not self._draining.expired():
            self._draining.reschedule(asyncio.get_running_loop().time() + deadline - now())
        if self._state is State.NEW:
            self._enter(State.STOPPED)
        elif self._state is State.STARTING:
            self._give_up_starting()
        elif self._state is State.RUNNING:
            self._enter(State.STOPPING)
            self._on_stopping()

    async def _wait_until_stopped(self, deadline: float) -> bool:
        return await self._state_changed.until(lambda: self._state is State.STOPPED, deadline)

    def _enter(self, state: State) -> None:
        self._state = state
        self._state_changed.notify()

    def _give_up_starting(self) -> None:
        if self._state is State.STARTING:
            self._abandoned = True
            if self._opening is not None and not self._opening.expired():
                self._opening.reschedule(0)

    async def _run(self) -> None:
        try:
            if await self._open_unless_abandoned():
                self._enter(State.RUNNING)
                await self._state_changed.until(lambda: self._state is not State.RUNNING)
                if not self._abandoned:
                    await self._drain_in_time()
        except Exception as error:
            self._fail(error)
        self._abort(self._stop_cause())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE / 2):
                await self._close()

    async def _drain_in_time(self) -> None:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._stop_deadline - now()) as self._draining:
                    await self._drain(self._stop_deadline)
        finally:
            self._draining = None

    async def _open_unless_abandoned(self) -> bool:
        if self._abandoned:
            return False
        try:
            async with asyncio.timeout(None) as self._opening:
                await self._open()
        except TimeoutError:
            if not self._abandoned:
                raise
        finally:
            self._opening = None
        return not self._abandoned

    def _stop_cause(self) -> Exception:
        return self._failure or ClientStateError(
            f"This {type(self).__name__} was stopped before the work was done; "
            "give stop() a longer timeout"
        )

    def _on_host_exit(self) -> None:
        if self._state is State.STOPPED:
            return
        may_retry = self._state is State.STARTING and self._stop_deadline == NEVER
        if self._state is State.RUNNING:
            self._request_stop(now())
        self._abort(self._stop_cause())
        self._release()
        self._abandoned = False
        self._enter(State.NEW if may_retry else State.STOPPED)
