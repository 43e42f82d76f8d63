"""Runs the callbacks given to `send`, one at a time, in the order that batches were settled."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable
from contextvars import ContextVar

from ..._records.loops import pack
from ..._runtime.hooks import is_cancelled
from ..._runtime.waiting import Signal
from ...errors import ClientStateError, DeliveryError
from .delivery import Callback, Delivery, ProducerBatch
from .failures import logger
from .memory import BufferMemory

SLICE_SECONDS = 0.002
"""How long a loop over users' code runs before it lets other tasks run."""

# Inherited by the tasks that a callback starts, as `wait_for` and `gather` do.
_invocation: ContextVar[object] = ContextVar("aiokafkalite_callback", default=None)


class Callbacks:
    """A callback holds memory until it has run, so slow ones slow `send` and do not pile up."""

    def __init__(self, memory: BufferMemory) -> None:
        self._memory = memory
        self._queue: deque[ProducerBatch | asyncio.Future[None]] = deque()
        self._position = 0
        self._enqueued = Signal()
        self._awaited: object = None

    @property
    def is_caller(self) -> bool:
        """Whether the running code is a callback, or a task that the running callback started."""
        return self._awaited is not None and _invocation.get() is self._awaited

    @property
    def is_idle(self) -> bool:
        return not self._queue

    @property
    def is_at_end_of_batch(self) -> bool:
        """Whether the running callback is the last of its batch."""
        head = self._queue[0]
        return isinstance(head, ProducerBatch) and self._position >= len(head.callbacks)

    def refuse_caller(self, method: str) -> None:
        if self.is_caller:
            raise ClientStateError(
                f"A delivery callback cannot await {method}(), which waits for the callback"
            )

    def enqueue(self, batch: ProducerBatch) -> None:
        self._memory.hold_for_callbacks(_cost(batch))
        self._queue.append(batch)
        self._enqueued.notify()

    async def catch_up(self) -> None:
        """Wait for the callbacks that are due now."""
        if self._queue:
            reached: asyncio.Future[None] = asyncio.Future()
            self._queue.append(reached)
            await reached

    async def run(self) -> None:
        while True:
            await self._enqueued.until(lambda: self._queue)
            slice_end = time.monotonic() + SLICE_SECONDS
            while (due := self._next()) is not None:
                result = _call(*due)
                if result is not None and inspect.isawaitable(result):
                    await self._await(result)
                if time.monotonic() > slice_end:
                    await asyncio.sleep(0)
                    slice_end = time.monotonic() + SLICE_SECONDS

    def run_without_task(self) -> None:
        """Run what is left, at the very end. Failures that no callback gets stay unseen."""
        skipped = 0
        while (due := self._next()) is not None:
            if inspect.iscoroutinefunction(due[1]):
                skipped += 1
            elif inspect.iscoroutine(result := _call(*due)):
                result.close()
                skipped += 1
        if skipped:
            logger.error("The producer stopped before %d async callback(s) could run", skipped)

    def _next(self) -> tuple[Delivery, Callback] | None:
        """Return the next callback; the one before it has ended."""
        while self._queue:
            head = self._queue[0]
            if isinstance(head, ProducerBatch):
                position = self._position
                if position < len(head.callbacks):
                    self._position += 2
                    return head.callbacks[position], head.callbacks[position + 1]
                self._position, cost = 0, _cost(head)
                head.drop_callbacks()
                self._memory.release_from_callbacks(cost)
            elif not head.done():
                head.set_result(None)
            self._queue.popleft()
        return None

    async def _await(self, result: Awaitable[object]) -> None:
        self._awaited = object()
        token = _invocation.set(self._awaited)
        try:
            await result
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_cancelled():
                raise  # Otherwise it awaited something cancelled, which must not end the others.
            logger.exception("A delivery callback failed")
        finally:
            self._awaited = None
            _invocation.reset(token)


def _cost(batch: ProducerBatch) -> int:
    return len(batch.callbacks) // 2 * pack.CALLBACK_COST


def _call(delivery: Delivery, callback: Callback) -> object:
    metadata = error = None
    try:
        metadata = delivery.result()
    except DeliveryError as failed:
        error = failed.with_traceback(None)
    try:
        return callback(metadata, error)
    except (Exception, asyncio.CancelledError):  # No task is cancelled in a plain call.
        logger.exception("A delivery callback failed")
        return None
