"""The one task that owns a client's background work, and the tasks of that work.

Users' tasks are never among them. That would wrap their exceptions, let a background failure
cancel their code, and tie the client to the task that started it.

A program that ends cancels every task, as `asyncio.run` does. These outlast that, since the
application's `async with` blocks still need them in order to flush, commit and leave.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias

import anyio

from .owner import Owner
from .tasks import OwnTask

Work: TypeAlias = Callable[[], Awaitable[object]]

_current: contextvars.ContextVar["Host"] = contextvars.ContextVar("aiokafkalite_host")


class Host:
    """`on_interrupt` is spawned when the program seems to end. It must bring `main` to its end."""

    def __init__(
        self, name: str, on_error: Callable[[Exception], None], on_interrupt: Work
    ) -> None:
        self._name = name
        self._on_error, self._on_interrupt = on_error, on_interrupt
        self._owner: Owner | None = None
        """There for as long as work may be spawned."""
        self._main: OwnTask[None] | None = None
        self._tasks: dict[OwnTask[None], anyio.CancelScope | None] = {}
        """What was spawned, with its scope once it has begun."""
        self._is_interrupted = False
        # Background work must not inherit the request-scoped variables of whoever set it off.
        self._context = contextvars.Context()
        self._context.run(_current.set, self)

    def start(self, owner: Owner, main: Work, on_exit: Callable[[], None]) -> None:
        """Run `main`; when it ends, cancel what was spawned, wait for that, and call `on_exit`."""
        self._owner, self._is_interrupted = owner, False
        self._main = self._make_task(owner, self._run(main))
        self._main.add_done_callback(lambda _: None if owner.is_inherited else on_exit())

    def spawn(self, work: Work) -> None:
        """Run `work` in the background, unless the host is ending. Errors go to `on_error`."""
        if self._owner is not None and not self._owner.is_inherited:
            task = self._make_task(self._owner, self._run_spawned(work))
            self._tasks[task] = None
            task.add_done_callback(self._forget)

    def is_current(self) -> bool:
        """Tell whether the caller runs in this host, as listeners and callbacks do."""
        return _current.get(None) is self

    def reschedule(self, timeout: asyncio.Timeout | None, delay: float) -> None:
        """Move a timeout of `main`. Set off from outside, it would count as the program's end."""
        if timeout is not None and not timeout.expired():
            when = asyncio.get_running_loop().time() + delay
            self._context.copy().run(timeout.reschedule, when)

    def discard(self) -> None:
        """End all tasks without their loop, which will never run again."""
        self._owner, self._on_error = None, lambda error: None
        for task in [*self._tasks, self._main]:
            if task is not None:
                task.discard()

    def _make_task(self, owner: Owner, coroutine: Coroutine[Any, Any, None]) -> OwnTask[None]:
        context = self._context.copy()
        task: OwnTask[None] = OwnTask(coroutine, owner.loop, self._name, context, self._may_cancel)
        return task

    def _forget(self, task: Any) -> None:
        scope = self._tasks.pop(task)
        was_cut_short = task.cancelled() or task.exception() is not None
        if was_cut_short and scope is not None and not scope.cancel_called:
            # As by a signal handler's SystemExit. The client cannot go on without that part.
            self._interrupt()

    def _cancel_all(self) -> None:
        for task, scope in self._tasks.items():
            if scope is not None:
                # Unlike a task's own cancellation, a scope's outlasts a hook that swallows it.
                scope.cancel()
            else:
                task.force_cancel()

    def _may_cancel(self, task: OwnTask[Any]) -> bool:
        """Timeouts and scopes inside a task cancel it from the host's own context."""
        if self.is_current() or self._owner is None or self._owner.is_inherited:
            return True
        if task is self._main:
            self._interrupt()
        else:
            # Only whoever cancels every task cancels the main one too, and within this turn.
            self._owner.loop.call_soon(self._cancel_if_singled_out, task)
        return False

    def _cancel_if_singled_out(self, task: OwnTask[Any]) -> None:
        if not self._is_interrupted:
            task.force_cancel()

    def _interrupt(self) -> None:
        if not self._is_interrupted:
            self._is_interrupted = True
            self.spawn(self._on_interrupt)

    async def _run(self, main: Work) -> None:
        try:
            await self._guarded(main)
        finally:
            self._owner = None
            self._cancel_all()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _run_spawned(self, work: Work) -> None:
        task: Any = asyncio.current_task()
        with anyio.CancelScope() as self._tasks[task]:
            await self._guarded(work)

    async def _guarded(self, work: Work) -> None:
        try:
            await work()
        except Exception as error:
            self._on_error(error)
