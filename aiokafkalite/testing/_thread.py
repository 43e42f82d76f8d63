"""The thread on which the brokers or a registry run, and the only way in from other threads."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from aiokafkalite.errors import ClientStateError, KafkaTimeoutError

_T = TypeVar("_T")
_DEADLINE = 30


class BrokerThread:
    """Runs a loop of its own, so that a client that blocks its loop cannot block the brokers."""

    def __init__(self, name: str = "EmbeddedKafka") -> None:
        self._name = name
        self.failure: BaseException | None = None  # the first exception that nothing caught
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        # Held for a whole call, so that the loop cannot stop in the middle of one.
        self._lock = threading.RLock()

    @property
    def is_running(self) -> bool:
        return self._loop is not None

    def start(self) -> None:
        with self._lock:
            if self._thread.ident is not None:
                raise ClientStateError(f"An {self._name} starts only once. Make a new one.")
            # A selector loop on every platform: the server needs `add_reader`.
            self._loop = asyncio.SelectorEventLoop()
            self._loop.set_exception_handler(self._note_failure)
            self._thread.start()

    def stop(self, last_act: Callable[[], None]) -> None:
        with self._lock:
            if self._loop is None:
                return
            try:
                self.call(last_act)
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join(_DEADLINE)
                self._loop = None

    def call(self, function: Callable[[], _T]) -> _T:
        """Run `function` where it cannot race with the brokers, and wait for its result."""
        if threading.current_thread() is self._thread:
            return function()

        async def run() -> _T:
            return function()

        with self._lock:
            if self._loop is None:
                return function()
            future = asyncio.run_coroutine_threadsafe(run(), self._loop)
            if not concurrent.futures.wait([future], _DEADLINE).done:
                raise KafkaTimeoutError(
                    f"The {self._name} has been stuck for {_DEADLINE} s. "
                    "A function given to a fault must not block."
                )
            return future.result()

    async def wait(self, make: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        """Run a coroutine on the brokers' loop, and await it from the caller's."""
        with self._lock:
            if self._loop is None:
                raise not_running(self._name)
            future = asyncio.run_coroutine_threadsafe(make(), self._loop)
        waiter = asyncio.wrap_future(future)
        try:
            await asyncio.wait([waiter])
        finally:
            waiter.cancel()
        if waiter.cancelled():
            raise not_running(self._name)
        return waiter.result()

    def _run(self) -> None:
        loop = self._loop
        assert loop is not None
        # Leaving the runner cancels the remaining tasks, awaits them and closes the loop.
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()

    def _note_failure(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self.failure = self.failure or context.get("exception") or RuntimeError(context["message"])
        loop.default_exception_handler(context)


def not_running(name: str = "EmbeddedKafka") -> ClientStateError:
    return ClientStateError(f"The {name} is not running. Use it inside `with`.")
