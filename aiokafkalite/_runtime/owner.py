"""Which process and event loop something belongs to."""

import asyncio
import os
import threading
from asyncio import _get_running_loop
from collections.abc import Callable
from typing import Generic, TypeVar

from ..errors import ClientStateError
from . import forks

T = TypeVar("T")


class Owner:
    """The process and the running loop in which it was made. `kind` names what they own."""

    __slots__ = ("_generation", "_kind", "_pid", "_thread", "loop")

    def __init__(self, kind: str) -> None:
        self.loop = asyncio.get_running_loop()
        self._kind = kind
        self._generation, self._pid = forks.generation, os.getpid()
        self._thread = threading.current_thread().name

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the owner. Any thread may ask."""
        return self._generation != forks.generation

    def check(self) -> None:
        """Raise `ClientStateError` in another process, loop or thread.

        Code that runs while the loop stands still, as between two `run_until_complete`, may pass.
        """
        running = _get_running_loop()
        if self._generation != forks.generation:
            raise ClientStateError(
                f"This {self._kind} was started before a fork, and belongs to process {self._pid}. "
                "Start one in each child, as in a server's lifespan or post-fork hook"
            )
        if running is not self.loop and (running is not None or self.loop.is_running()):
            raise ClientStateError(self._explain())

    def _explain(self) -> str:
        kind = self._kind
        if self.loop.is_running():
            return (
                f"This {kind} belongs to the event loop that it was started on, in the thread "
                f"{self._thread!r}, and was called from the thread "
                f"{threading.current_thread().name!r}. Pass the call to that loop with "
                "asyncio.run_coroutine_threadsafe, or start one on each loop"
            )
        fate = "is closed" if self.loop.is_closed() else "is not running"
        return (
            f"This {kind} was started on another event loop, which {fate}. Start a new one on "
            "this loop: inside each asyncio.run, or in a fixture with the test's own loop scope"
        )


class PerLoop(Generic[T]):
    """A value for each process and loop, for what is shared more widely than a client may be."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[asyncio.AbstractEventLoop, T] = {}
        forks.on_fork(self)

    def here(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._values:
            for ended in [each for each in list(self._values) if each.is_closed()]:
                self._values.pop(ended, None)
            self._values[loop] = self._make()
        return self._values[loop]

    def pop(self) -> T | None:
        return self._values.pop(asyncio.get_running_loop(), None)

    def leave_to_parent(self) -> None:
        inherited, self._values = self._values, {}
        for loop, value in inherited.items():
            forks.abandon(value, loop)
