"""One attempt in an executor: a call of a plain function in another thread or process."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import logging
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass

from ..._clock import monotonic
from ..._runtime.hooks import is_pending
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import ArgumentTypeError
from .calls import Attempt, Counters, Handler, is_async, name_of, timeout_error

logger = logging.getLogger("aiokafkalite")

_QUICK_CALL = 0.25
_PROCESS_GRACE = 10.0
"""A process enforces its own timeout. This much later it counts as stuck in native code."""

_calling: contextvars.ContextVar[object] = contextvars.ContextVar("calling", default=None)


class ExecutorError(Exception):
    """Carries an error that is no fault of the record past the code that would retry it."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class ExecutorCalls:
    """An attempt is made between `reserve` and `release`, so that few queue in the executor.

    What queues there counts as begun, and a hand-over has to wait for it.
    """

    holds_loop = False

    def __init__(
        self, handler: Handler, executor: Executor, timeout: float | None, counters: Counters
    ) -> None:
        if not isinstance(executor, Executor):
            raise ArgumentTypeError(
                "executor must be a ThreadPoolExecutor, a ProcessPoolExecutor or another "
                f"concurrent.futures.Executor, not {type(executor).__name__}"
            )
        if is_async(handler):
            raise _not_plain(handler)
        # These are looked up only now, since importing `multiprocessing` is slow.
        interpreters = getattr(concurrent.futures, "InterpreterPoolExecutor", ())
        is_threads = isinstance(executor, concurrent.futures.ThreadPoolExecutor)
        self._shares_context = is_threads and not isinstance(executor, interpreters)
        if not is_threads and isinstance(executor, concurrent.futures.ProcessPoolExecutor):
            _check_picklable(handler)
        self.attempt: Attempt = self._attempt
        self._counters = counters
        self._handler = handler
        self._executor = executor
        self._timeout = timeout
        # Executors have no public size. Without one, attempts queue inside the executor instead.
        self._workers: int = getattr(executor, "_max_workers", None) or 0
        self._free = asyncio.Semaphore(self._workers or 2**31)
        self._queues_ahead = False
        self._kept = 0
        """How many of the next releases are void, as when an overdue handler keeps its worker."""

    def is_caller(self) -> bool:
        return _calling.get() is self

    async def reserve(self) -> None:
        await self._free.acquire()

    def release(self) -> None:
        if self._kept:
            self._kept -= 1
        else:
            self._free.release()

    async def _attempt(self, argument: object) -> None:
        call = _Call(self._handler, argument, self._timeout, os.getpid())
        future, ended, loop = self._submit(call), Signal(), asyncio.get_running_loop()

        def on_done(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The handler has outlived the loop.
                loop.call_soon_threadsafe(ended.notify)

        future.add_done_callback(on_done)
        try:
            await self._wait(call, future, ended)
        finally:
            if not future.done() and not future.cancel():
                self._leave_running(ended)
            if call.began_at is not None:
                self._set_queues_ahead(monotonic() - call.began_at < _QUICK_CALL)
        try:
            error = future.result()
        except BaseException as failure:
            raise ExecutorError(_explained(failure, self._handler)) from None
        if error is not None:
            raise error

    def _set_queues_ahead(self, queues_ahead: bool) -> None:
        """While calls are quick, each thread has its next ready, and never waits for the loop."""
        if queues_ahead and not self._queues_ahead:
            for _ in range(self._workers):
                self.release()
        elif self._queues_ahead and not queues_ahead:
            self._kept += self._workers
        self._queues_ahead = queues_ahead

    def _submit(self, call: "_Call") -> Future[Exception | None]:
        try:
            if not self._shares_context:
                return self._executor.submit(call.run)
            context = contextvars.copy_context()
            context.run(_calling.set, self)
            return self._executor.submit(context.run, call.run)
        except Exception as error:
            raise ExecutorError(_explained(error, self._handler)) from None

    async def _wait(self, call: "_Call", future: Future[Exception | None], ended: Signal) -> None:
        timeout, stuck_at = self._timeout, NEVER
        if timeout is None:
            await ended.until(future.done)
            return
        while not future.done():
            if call.began_at is None and stuck_at == NEVER and future.running():
                stuck_at = monotonic() + timeout + _PROCESS_GRACE
            deadline = stuck_at if call.began_at is None else call.began_at + timeout
            if monotonic() >= deadline:
                raise timeout_error(timeout)
            # A call that has not begun yet cannot be overdue sooner than one timeout from now.
            await ended.wait(now() + min(deadline - monotonic(), timeout))

    def _leave_running(self, ended: Signal) -> None:
        def on_end() -> None:
            self._counters.running -= 1
            self.release()

        self._counters.running += 1
        self._kept += 1
        ended.listen(on_end)
        logger.warning(
            "The handler %s cannot be interrupted, and keeps its place in the executor until it "
            "returns. Give what it waits for a timeout of its own",
            name_of(self._handler),
        )


@dataclass(slots=True)
class _Call:
    """What the executor runs. Another process gets a copy, so `began_at` stays None here."""

    handler: Handler
    argument: object
    timeout: float | None
    consumer_pid: int
    began_at: float | None = None
    """By the system's clock, since the executor has no event loop to ask."""

    def run(self) -> Exception | None:
        """Return the handler's error, so that whatever the future raises is the executor's."""
        is_remote = os.getpid() != self.consumer_pid
        self.began_at = monotonic()
        try:
            with _alarm(self.timeout) if is_remote else contextlib.nullcontext():
                outcome = self.handler(self.argument)
        except _Interrupted as interruption:
            assert self.timeout is not None
            return _portable(timeout_error(self.timeout).with_traceback(interruption.__traceback__))
        except Exception as error:
            return _portable(error) if is_remote else error
        if is_pending(outcome):
            if inspect.iscoroutine(outcome):
                outcome.close()
            raise _not_plain(self.handler)
        if self.timeout is not None and monotonic() - self.began_at > self.timeout:
            return timeout_error(self.timeout)
        return None


class _Interrupted(BaseException):
    """Passes a handler's `except Exception`, as a cancellation does."""


@contextlib.contextmanager
def _alarm(timeout: float | None) -> Iterator[None]:
    """Interrupt the block after `timeout`, where signals can do that."""
    is_main = threading.current_thread() is threading.main_thread()
    if timeout is None or not is_main or not hasattr(signal, "setitimer"):
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Interrupted

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _portable(error: Exception) -> Exception:
    """Prepare `error` for pickling. One that failed to unpickle would break the whole pool."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    error.add_note(f"In the executor's process:\n{trace}")
    message = str(error)
    with contextlib.suppress(Exception):
        if str(_copied(error)) == message:
            return error
    attributes = {}
    for name, value in vars(error).items():
        with contextlib.suppress(Exception):
            attributes[name] = _copied(value)
    # The nearest class that can travel keeps `retry_on` working.
    for kind in type(error).__mro__:
        with contextlib.suppress(Exception):
            str(_copied(rebuilt := _Rebuilt(kind, message, attributes)))
            return rebuilt
    return RuntimeError(trace)


def _copied(value: object) -> object:
    return pickle.loads(pickle.dumps(value))


class _Rebuilt(Exception):
    """Unpickles as an error of another class, without calling that one's constructor."""

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, self.args


def _rebuild(kind: type[Exception], message: str, attributes: dict[str, object]) -> Exception:
    error = kind.__new__(kind)
    error.args = (message,)
    vars(error).update(attributes)
    return error


def _check_picklable(handler: Handler) -> None:
    try:
        pickle.dumps(handler)
    except Exception as error:
        raise ArgumentTypeError(
            f"The handler {name_of(handler)} cannot be pickled, so it cannot reach a "
            f"ProcessPoolExecutor ({error}). Define it at the top level of a module, or use threads"
        ) from error


def _not_plain(handler: Handler) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"An executor runs plain functions, but the handler {name_of(handler)} is async. "
        "Leave out executor, or pass a function that does its work without await"
    )


def _explained(failure: BaseException, handler: Handler) -> Exception:
    if isinstance(failure, ArgumentTypeError):
        return failure
    if isinstance(failure, Exception):
        error = failure
    else:
        error = RuntimeError(f"The handler {name_of(handler)} ended with {failure!r}")
        error.__cause__ = failure
    advice = (
        "Call again with a new executor"
        if isinstance(error, BrokenExecutor)
        else "It must stay open, and for a process pool the deserialized records must be picklable"
    )
    note = f"The executor failed, so no record is blamed and the unfinished come again. {advice}"
    if note not in getattr(error, "__notes__", ()):  # A broken pool gives all calls one error.
        error.add_note(note)
    return error
