"""Calls the application's hooks: serializers, listeners, callbacks and handlers."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from ..errors import ClientStateError

logger = logging.getLogger("aiokafkalite")


def is_pending(result: object) -> bool:
    """Tell whether a hook's result must be awaited; cheaper than `inspect.isawaitable`."""
    return hasattr(result, "__await__")


async def call(hook: Callable[..., Any], *args: object) -> Any:
    """Call a hook that may be a plain or a coroutine function."""
    result = hook(*args)
    return await result if inspect.isawaitable(result) else result


async def call_guarded(name: str, hook: Callable[..., Any], *args: object) -> Any:
    """Do as `call` does, in a task that only the client may cancel.

    A hook that awaits something cancelled raises `CancelledError`, though nobody has cancelled
    its task. Passed on, that would silently end the client's background work, so it becomes a
    `ClientStateError` that names the hook.
    """
    try:
        return await call(hook, *args)
    except asyncio.CancelledError as error:
        if is_cancelled():
            raise
        raise ClientStateError(
            f"{name} raised CancelledError; catch it when awaiting a task that was cancelled"
        ) from error


def is_cancelled() -> bool:
    """Tell whether the current task itself has been asked to end."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


async def configure_hooks(hooks: Iterable[object], settings: Mapping[str, object]) -> None:
    for configure in _methods(hooks, "configure"):
        await call(configure, MappingProxyType(settings))


async def close_hooks(hooks: Iterable[object]) -> None:
    for close in _methods(hooks, "close"):
        try:
            await call(close)
        except Exception:
            logger.exception("%r failed", close)


def _methods(hooks: Iterable[object], name: str) -> list[Callable[..., Any]]:
    """One object may serve both key and value: it is called once."""
    distinct = {id(hook): hook for hook in hooks}.values()
    return [getattr(hook, name) for hook in distinct if callable(getattr(hook, name, None))]
