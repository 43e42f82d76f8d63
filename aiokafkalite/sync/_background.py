"""The process's background event loop, and the two ways in which other threads reach it.

`call` runs a coroutine there and waits. For single records that would cost too much, so the loop
holds `lock` except while it waits for I/O. A thread that has the lock finds every client between
two steps, and may read its state, take a record from a run, or add one to a backlog.

Ctrl-C may strike the main thread anywhere, so under the lock it makes only changes of one step.
"""

import _thread
import asyncio
import contextlib
import contextvars
import logging
import math
import os
import selectors
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, Generic, TypeVar

from .._runtime import forks
from .._runtime.hooks import is_pending
from ..errors import ClientStateError
from ._threads import Latch, Threads, native, start_native_thread

logger = logging.getLogger("aiokafkalite")

T = TypeVar("T")

_WATCH_INTERVAL = 0.001
"""While backlogs keep filling, the loop looks this often, and their threads need not wake it."""
_LONGEST_STEP = 2.0
"""How long a fork, or a call that was interrupted, waits for the loop."""

lock: Any = _thread.RLock()
is_idle = bytearray(1)
"""Not 0 while the loop waits for I/O. Then a compiled step that keeps the GIL needs no `lock`."""


def give_way() -> None:
    """Pause before waiting for `lock`, when `lock.acquire(False)` has failed.

    A thread that waits on a lock gets it before it gets the GIL, so that the one that has the GIL
    must wait next. Without the pause, two busy threads would go on swapping at every record.
    """
    time.sleep(0.00005)


class Background:
    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop
        self._drains: list[Callable[[], None]] = []
        self._is_watching = False
        self._thread_id = 0
        self._get_thread_id = native("get_ident")
        self._failure: Exception | None = None
        is_ready = native("allocate_lock")()
        is_ready.acquire()
        start_native_thread("aiokafkalite", partial(self._run, is_ready.release))
        is_ready.acquire()
        if self._failure is not None:
            raise self._failure

    def refuse_own_thread(self) -> None:
        if self._get_thread_id() == self._thread_id:
            raise ClientStateError(
                "A blocking client cannot be called from a deserializer or an async hook, which "
                "run on the thread that it would wait for. Make the call from your own code"
            )

    def drain_next(self, drain: Callable[[], None]) -> None:
        """Have the loop call `drain` before it does anything else. The caller holds `lock`."""
        if not self._is_watching:
            self.loop.call_soon_threadsafe(int)
        self._drains.append(drain)

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work`, which must not raise, without waiting for it. It takes no lock."""
        self.loop.call_soon_threadsafe(_Call(work, None).begin, contextvars.Context())

    def _run(self, on_ready: Callable[[], None]) -> None:
        try:
            self._thread_id = self._get_thread_id()
            selector: Any = selectors.DefaultSelector()
            selector.select = partial(self._select, selector.select)
            self.loop = asyncio.SelectorEventLoop(selector)
            self.loop.set_default_executor(Threads(8, "aiokafkalite-lookup"))
        except Exception as error:
            self._failure = error
            return
        finally:
            on_ready()
        lock.acquire()
        self._drain()
        while True:
            try:
                self.loop.run_forever()
            except (KeyboardInterrupt, SystemExit):
                logger.exception("A hook on the background thread tried to end the program")

    def _select(self, select: Callable[[float | None], T], timeout: float | None) -> T:
        if self._is_watching and (timeout is None or timeout > _WATCH_INTERVAL):
            timeout = _WATCH_INTERVAL
        is_idle[0] = True
        lock.release()
        try:
            return select(timeout)
        finally:
            lock.acquire()
            is_idle[0] = False
            self._drain()

    def _drain(self) -> None:
        self._is_watching = bool(self._drains)
        while self._drains:
            self._drains.pop()()


_background: Background | None = None


def background() -> Background:
    """Return this process's, which the first call starts."""
    global _background
    if _background is None:
        with lock:
            _background = _background or Background()
    return _background


_tasks: set[asyncio.Task[None]] = set()


class _Call(Generic[T]):
    """Its methods run on the loop."""

    __slots__ = ("_ended", "_task", "_work", "error", "result")

    def __init__(self, work: Callable[[], Awaitable[T]], ended: Latch | None) -> None:
        self._work, self._ended = work, ended
        self._task: asyncio.Task[None] | None = None
        self.error: BaseException | None = None
        self.result: T

    def begin(self, context: contextvars.Context) -> None:
        self._task = asyncio.get_running_loop().create_task(self._run(), context=context)
        _tasks.add(self._task)

    def abandon(self, undo: Callable[[], object] | None, ended: Latch) -> None:
        self._ended = ended
        if self._task is not None and not self._task.done():
            # By then it has taken its first step, and so will catch the cancellation.
            asyncio.get_running_loop().call_soon(self._task.cancel)
            self._task.add_done_callback(lambda _: self.abandon(undo, ended))
            self._ended = None
            return
        if undo is not None and hasattr(self, "result"):
            undo()
        ended.open()

    async def _run(self) -> None:
        try:
            self.result = await self._work()
        except BaseException as error:
            self.error = error
        _tasks.discard(self._task)
        if self._ended is not None:
            self._ended.open()


def call(
    work: Callable[[], Awaitable[T]],
    undo: Callable[[], object] | None = None,
    context: contextvars.Context | None = None,
) -> T:
    """Run `work` on the loop, in `context` or a copy of the caller's, and return its result.

    Whatever interrupts the wait cancels the work. If that has succeeded already, `undo` runs.
    """
    if sys.is_finalizing():
        raise ClientStateError("The interpreter has shut down, and the background thread with it")
    (running := background()).refuse_own_thread()
    ended = Latch()
    crossing = _Call(work, ended)
    context = contextvars.copy_context() if context is None else context
    try:
        running.loop.call_soon_threadsafe(crossing.begin, context)
        _wait(ended, math.inf, running)
        if crossing.error is None:
            return crossing.result
    except BaseException:
        if running is _background:
            ended = Latch()
            running.loop.call_soon_threadsafe(crossing.abandon, undo, ended)
            _wait(ended, _LONGEST_STEP, running)
        raise
    try:
        raise crossing.error
    finally:
        crossing.error = None  # Its traceback leads back to it.


def call_plain(work: Callable[[], T]) -> T:
    """Do as `call` does, for a function that does not wait."""

    async def run() -> T:
        return work()

    return call(run)


def _wait(latch: Latch, timeout: float, running: Background) -> None:
    # A signal handler may have interrupted this very thread while it had the lock.
    held = lock._release_save() if lock._is_owned() else None
    try:
        while not latch.wait(min(timeout, 1.0)) and timeout > 1.0:
            timeout -= 1.0
            if running is not _background:
                raise ClientStateError("This call began before a fork, and belongs to the parent")
    finally:
        if held is not None:
            lock._acquire_restore(held)


def run_hook(hook: Callable[..., Any], *args: object) -> Any:
    """Call a hook in this thread. What an async one returns is awaited on the loop."""
    result = hook(*args)
    return call(lambda: result) if is_pending(result) else result


async def run_in(threads: Executor, hook: Callable[..., Any], *args: object) -> Any:
    """Run a hook in `threads`. By its context, the clients that it calls know it for a hook."""
    context = contextvars.copy_context()
    return await asyncio.wrap_future(threads.submit(context.run, run_hook, hook, *args))


def _before_fork() -> None:
    """Let the loop end its step, in which it may hold other locks, such as that of an import."""
    lock.acquire(timeout=_LONGEST_STEP)


def _after_fork() -> None:
    with contextlib.suppress(RuntimeError):  # The wait for it timed out.
        lock.release()


def _enter_child() -> None:
    global _background, _tasks
    lock._at_fork_reinit()
    is_idle[0] = False
    if _background is not None:
        forks.keep_forever((_background, _tasks))
    _background, _tasks = None, set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_enter_child
    )
