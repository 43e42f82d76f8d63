"""Waiting for another thread, and the threads in which the application's hooks run.

Under gevent's monkey-patching both use greenlets of the application's own hub.
"""

import _thread
import importlib
import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

from .._clock import monotonic

P = ParamSpec("P")
T = TypeVar("T")

_NAP = 0.1
"""The main thread looks for signals this often, since not every one wakes it everywhere."""
_LONGEST_WAIT = 3600.0
_IDLE_TIME = 60.0


def _gevent() -> Any:
    """Return gevent if it has replaced threads with greenlets, or else None."""
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_module_patched("threading") else None


def native(name: str) -> Any:
    """Return something of `_thread` as it is without gevent."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


def start_native_thread(name: str, work: Callable[[], object]) -> None:
    if _gevent():
        native("start_new_thread")(work, ())
    else:
        threading.Thread(target=work, name=name, daemon=True).start()


class Latch:
    """The thread or greenlet that makes it waits, until any thread has opened it."""

    __slots__ = ("_nap", "_wait", "_wake", "is_open")

    def __init__(self) -> None:
        self.is_open = False
        self._wake: Callable[[], object]
        self._wait: Callable[..., object]
        if gevent := _gevent():
            event = importlib.import_module("gevent.event").Event()
            self._wake = partial(gevent.get_hub().loop.run_callback_threadsafe, event.set)
            self._wait, self._nap = event.wait, _LONGEST_WAIT
        else:
            lock = _thread.allocate_lock()
            lock.acquire()
            self._wake, self._wait = lock.release, lock.acquire
            is_main = _thread.get_ident() == threading.main_thread().ident
            self._nap = _NAP if is_main else _LONGEST_WAIT

    def open(self) -> None:
        """Only one thread may call this."""
        if not self.is_open:
            self.is_open = True
            self._wake()

    def wait(self, timeout: float = math.inf) -> bool:
        deadline = monotonic() + timeout
        while not self.is_open and (left := deadline - monotonic()) > 0:
            self._wait(timeout=min(left, self._nap))
        return self.is_open


class Threads(ThreadPoolExecutor):
    """A pool whose threads begin on demand, end when idle, and never hold up the interpreter.

    Unlike its base class, it goes on working after the main thread has ended.
    """

    def __init__(self, size: int, name: str) -> None:
        super().__init__(size)
        self._name = name
        self._guard = _thread.RLock()
        self._jobs: deque[Callable[[], None]] = deque()
        self._idle: dict[Latch, None] = {}
        self._running = 0
        self._idle_time = _IDLE_TIME
        self._start: Callable[[], object] = self._start_thread
        if gevent := _gevent():
            in_hub = gevent.get_hub().loop.run_callback_threadsafe
            self._start = partial(in_hub, gevent.spawn, self._work)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        with self._guard:
            self._jobs.append(partial(_run, future, partial(fn, *args, **kwargs)))
            if self._idle:
                self._idle.popitem()[0].open()
                return future
            if self._running >= self._max_workers:
                return future
            self._running += 1
        self._start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Have each thread end as soon as it has nothing to do. This never waits."""
        with self._guard:
            self._idle_time = 0
            while self._idle:
                self._idle.popitem()[0].open()

    def _start_thread(self) -> None:
        try:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no thread while it exits.
            self._idle_time = 0
            self._work()

    def _work(self) -> None:
        while (job := self._next()) is not None:
            job()
            del job

    def _next(self) -> Callable[[], None] | None:
        may_wait = True
        while True:
            with self._guard:
                if self._jobs:
                    return self._jobs.popleft()
                if not (may_wait and self._idle_time):
                    self._running -= 1
                    return None
                latch = Latch()
                self._idle[latch] = None
            may_wait = latch.wait(self._idle_time)
            with self._guard:
                self._idle.pop(latch, None)


def _run(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
