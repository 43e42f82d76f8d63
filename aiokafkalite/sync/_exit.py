"""Stops the clients that the application has forgotten: when it drops one, and when it exits."""

import asyncio
import atexit
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import NamedTuple

from .._clock import monotonic
from .._runtime.lifecycle import STOP_TIMEOUT
from ._background import call

logger = logging.getLogger("aiokafkalite")


class Order(IntEnum):
    """Consumers may still need producers, and both may need a shared `Client`."""

    CONSUMER = 1
    OTHER = 2
    SHARED = 3


class Started(NamedTuple):
    order: Order
    flush: Callable[[], Awaitable[None]]
    stop: Callable[[float], Awaitable[None]]


started: dict[object, Started] = {}
"""By asyncio client. Only the loop changes it."""
_time_left = STOP_TIMEOUT


async def stop_forgotten(client: object, timeout: float) -> None:
    if (entry := started.pop(client, None)) is not None:
        try:
            await entry.stop(timeout)
        except Exception as error:
            logger.error("Nobody stopped %r, and stopping it has failed: %s", client, error)


async def _flush_all() -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_time_left):
            await asyncio.gather(*(entry.flush() for entry in started.values()))


async def _stop_all() -> None:
    deadline = monotonic() + _time_left
    for order in Order:
        due = [client for client, entry in started.items() if entry.order is order]
        left = max(deadline - monotonic(), 0)
        await asyncio.gather(*(stop_forgotten(client, left) for client in due))


def _after_main_thread() -> None:
    """Flush while threads can still be started. Other threads may go on using the clients."""
    global _time_left
    processes = sys.modules.get("multiprocessing")
    if processes is not None and processes.parent_process() is not None:
        # Such a child may end with `os._exit`, but only once its threads have.
        threading.Thread(target=_after_other_threads, name="aiokafkalite-exit").start()
    elif started:
        began_at = monotonic()
        try:
            call(_flush_all)
        except BaseException:
            _time_left = 0  # Whoever presses Ctrl-C now wants to wait no longer.
            raise
        _time_left = max(_time_left - (monotonic() - began_at), 0)


def _after_other_threads() -> None:
    own = threading.current_thread()
    for thread in threading.enumerate():
        if thread is not own and not thread.daemon and thread.is_alive():
            thread.join()
    _at_exit()


@atexit.register
def _at_exit() -> None:
    if started:
        call(_stop_all)


with contextlib.suppress(RuntimeError):  # The main thread has ended already.
    threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=started.clear)
