"""The tasks in which the library's own work runs."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, Self, TypeVar

import anyio

from . import forks

T = TypeVar("T")


class OwnTask(asyncio.Task[T]):
    """A task that takes no step in a forked child, even if that runs the inherited loop.

    `may_cancel` is asked at each `cancel()`, which does nothing unless it agrees.
    """

    def __init__(
        self,
        coroutine: Coroutine[Any, Any, T],
        loop: asyncio.AbstractEventLoop,
        name: str,
        context: Context | None = None,
        may_cancel: Callable[["OwnTask[Any]"], bool] | None = None,
    ) -> None:
        self._steps = _Steps(coroutine)
        self._may_cancel = may_cancel
        self._children: set[OwnTask[Any]] = set()
        super().__init__(self._steps, loop=loop, name=name, context=context)

    def cancel(self, msg: Any | None = None) -> bool:
        if self.done() or (self._may_cancel is not None and not self._may_cancel(self)):
            return False
        return super().cancel(msg)

    def make_child(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        """A task factory."""
        child = OwnTask(coroutine, loop, self.get_name(), options.get("context"), self._may_cancel)
        self._children.add(child)
        child.add_done_callback(self._children.discard)
        return child

    def force_cancel(self) -> None:
        super().cancel()

    def discard(self) -> None:
        """End it without its loop, which will never run again."""
        self._log_destroy_pending = False
        for child in self._children:
            child.discard()
        with contextlib.suppress(Exception):  # Its `finally` blocks miss the loop.
            self._steps.close()


class TaskGroup:
    """anyio's task group, whose tasks are `OwnTask`s if the one that enters it is."""

    async def __aenter__(self) -> Self:
        self._parent = asyncio.current_task()
        self._group = await anyio.create_task_group().__aenter__()  # noqa: TID251
        self.cancel_scope = self._group.cancel_scope
        return self

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._group.__aexit__(*error)

    def start_soon(self, work: Callable[..., Any], *args: object) -> None:
        loop = asyncio.get_running_loop()
        factory = loop.get_task_factory()
        if isinstance(self._parent, OwnTask):
            loop.set_task_factory(self._parent.make_child)
        try:
            self._group.start_soon(work, *args)
        finally:
            loop.set_task_factory(factory)


class _Steps(Coroutine[Any, Any, T]):
    """Stands in for a coroutine. In a child it ends instead, and runs no `finally` block."""

    __slots__ = ("_coroutine", "_generation")

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine
        self._generation = forks.generation

    def send(self, value: Any) -> Any:
        if self._generation != forks.generation:
            self._end()
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        if self._generation != forks.generation:
            self._end()
        return self._coroutine.throw(*error)

    def _end(self) -> None:
        forks.keep_forever(self._coroutine)
        raise StopIteration

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        # The name and the `cr_` attributes, by which tasks are shown and inspected.
        return getattr(self._coroutine, name)
