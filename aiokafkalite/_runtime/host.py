"""The one task that owns a client's background work.

Users' tasks never enter its task group. That would wrap their exceptions, let a background
failure cancel their code, and tie the client to the task that started it.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial

import anyio
import anyio.abc

_current: contextvars.ContextVar["Host"] = contextvars.ContextVar("aiokafkalite_host")


class Host:
    def __init__(self, name: str, on_error: Callable[[Exception], None]) -> None:
        self._name = name
        self._on_error = on_error
        self._group: anyio.abc.TaskGroup | None = None
        self._task: asyncio.Task[None] | None = None
        self._unstarted: dict[object, Coroutine[None, None, None]] = {}
        # Background work must not inherit the request-scoped variables of whoever set it off.
        self._context = contextvars.Context()
        self._context.run(_current.set, self)

    def start(self, main: Callable[[], Awaitable[None]], on_exit: Callable[[], None]) -> None:
        """Run `main`; when it ends, cancel what was spawned, and then call `on_exit`.

        `on_exit` is called even if the host is cancelled, as `asyncio.run` does on its way out.
        """
        self._task = asyncio.create_task(
            self._run(main), name=self._name, context=self._context.copy()
        )
        self._task.add_done_callback(lambda _: self._end(on_exit))

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` in the background, unless the host is ending. Errors go to `on_error`."""
        if self._group is not None:
            key = object()
            self._unstarted[key] = coroutine = self._guarded(work, key)
            start = partial(self._group.start_soon, lambda: coroutine, name=self._name)
            self._context.copy().run(start)

    def is_current(self) -> bool:
        """Tell whether the caller runs in this host, as listeners and callbacks do."""
        return _current.get(None) is self

    async def _run(self, main: Callable[[], Awaitable[None]]) -> None:
        async with anyio.create_task_group() as self._group:
            scope = self._group.cancel_scope
            try:
                await self._guarded(main)
            finally:
                self._group = None
                scope.cancel()

    def _end(self, on_exit: Callable[[], None]) -> None:
        # If a task is cancelled before its first step, anyio leaves its coroutine never awaited.
        while self._unstarted:
            self._unstarted.popitem()[1].close()
        on_exit()

    async def _guarded(self, work: Callable[[], Awaitable[object]], key: object = None) -> None:
        self._unstarted.pop(key, None)
        try:
            await work()
        except Exception as error:
            self._on_error(error)
