"""What the blocking `send` returns, and the thread in which its callbacks run."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from .._arguments import seconds
from .._producer.buffer import delivery
from .._producer.buffer.callbacks import Callbacks
from ..errors import ClientStateError, DeliveryError, KafkaTimeoutError
from ..types import RecordMetadata, Timeout
from ._background import call, call_plain, lock, run_hook
from ._threads import Threads

logger = logging.getLogger("aiokafkalite.producer")

T = TypeVar("T")


class CallbackThread:
    """Runs one producer's callbacks in order, a batch's worth at each crossing.

    Its methods run on the loop.
    """

    def __init__(self) -> None:
        self._thread = Threads(1, "aiokafkalite-callbacks")
        self._due: list[tuple[Any, ...]] = []
        self._is_used = False
        # These may call `flush()`, which waits for the others, so they cannot share their thread.
        self._done_thread = Threads(1, "aiokafkalite-callbacks")
        self._last_done: Future[None] | None = None

    def relay(self, callbacks: Callbacks, *call: object) -> object:
        """Stand in for a callback. The producer awaits a batch's last, and so all of them."""
        self._is_used = True
        self._due.append(call)
        if not callbacks.is_at_end_of_batch:
            return None
        asyncio.get_running_loop().call_soon(self._hand_over_unawaited)  # As at the very end.
        return self

    def add(self, *call: object) -> None:
        """Run a callback of `add_done_callback`."""
        self._last_done = self._done_thread.submit(_run_all, [call])

    def __await__(self) -> Generator[Any, None, None]:
        ended = asyncio.wrap_future(self._hand_over())
        return asyncio.shield(ended).__await__()  # A cancellation must not take callbacks back.

    async def close(self, timeout: float) -> None:
        """Wait for those that are due."""
        await asyncio.sleep(0)  # Those of `add_done_callback` come an iteration late.
        last = self._hand_over() if self._is_used else None, self._last_done
        if ends := [asyncio.wrap_future(each) for each in last if each is not None]:
            await asyncio.wait(ends, timeout=timeout)
        self._thread.shutdown()
        self._done_thread.shutdown()

    def _hand_over(self) -> Future[None]:
        due, self._due = self._due, []
        return self._thread.submit(contextvars.copy_context().run, _run_all, due)

    def _hand_over_unawaited(self) -> None:
        if self._due:
            self._hand_over()


def _run_all(due: list[tuple[Any, ...]]) -> None:
    for each in due:
        try:
            run_hook(*each)
        except BaseException:
            logger.exception("A delivery callback failed")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Page:
    """The asyncio deliveries of records that were queued together."""

    sender: Any
    """The producer, which stops once it is dropped."""
    deliveries: Sequence[delivery.Delivery]
    """Empty until the loop has taken the records from the backlog."""


@dataclass(slots=True)
class _Relay:
    """Passes a done callback to its thread. Those of one callback are equal, for its removal."""

    callback: Callable[["Delivery"], object]
    delivery: "Delivery" = field(compare=False)
    thread: CallbackThread | None = field(default=None, compare=False)

    def __call__(self, _: object) -> None:
        if self.thread is not None:
            self.thread.add(self.callback, self.delivery)


class Delivery:
    """The outcome of one `send`. Any number of threads may ask for it, any number of times."""

    __module__ = "aiokafkalite.sync"
    __slots__ = ("_index", "_page")

    _page: Page
    _index: int

    def done(self) -> bool:
        """Say whether the record has succeeded or failed."""
        return bool(self._page.deliveries) and self._queued().done()

    def result(self, timeout: Timeout | None = None) -> RecordMetadata:
        """Wait for the broker, and return where the record was written.

        Raises its `DeliveryError`, or `KafkaTimeoutError` after `timeout`. Neither that nor
        Ctrl-C takes the record back. Without a timeout, `delivery_timeout_ms` bounds the wait.
        """
        limit = None if timeout is None else seconds(timeout)
        if not self.done():
            return call(partial(within, limit, self._queued, "The record is still on its way"))
        with lock:  # Reading a failure marks it as seen.
            return self._queued().result()

    def exception(self, timeout: Timeout | None = None) -> DeliveryError | None:
        """Wait as `result` does, and return the record's `DeliveryError` or None."""
        try:
            self.result(timeout)
        except DeliveryError as error:
            return error.with_traceback(None)
        return None

    def add_done_callback(self, callback: Callable[["Delivery"], object]) -> None:
        """Call `callback(delivery)` in a thread of the producer's own, once the record is done.

        A failure then counts as seen, so `flush()` does not raise it.
        """
        relay = _Relay(callback, self, self._page.sender._callback_thread())
        call_plain(lambda: self._queued().add_done_callback(relay))

    def remove_done_callback(self, callback: Callable[["Delivery"], object]) -> int:
        """Take back a callback of `add_done_callback`, and return how often it had been added.

        It then no longer makes a failure count as seen. Once the record is done, it is too late,
        and the result is 0.
        """
        if self.done():
            return 0
        return call_plain(lambda: self._queued().remove_done_callback(_Relay(callback, self)))

    def cancel(self) -> bool:
        """Do nothing and return False, because a queued record cannot be taken back."""
        return False

    def cancelled(self) -> bool:
        """Return False, because a delivery is never cancelled."""
        return False

    def __repr__(self) -> str:
        return repr(self._queued()) if self._page.deliveries else "<Delivery, pending>"

    def _queued(self) -> delivery.Delivery:
        if not self._page.deliveries:
            raise ClientStateError(
                "This record is in no batch of this process: it was sent before a fork, or the "
                "producer failed before it could take it"
            )
        return self._page.deliveries[self._index]


class Deliveries(Sequence[Delivery]):
    """Makes each blocking delivery only when it is asked for."""

    def __init__(self, inner: Sequence[delivery.Delivery], sender: object) -> None:
        self._page = Page(sender, inner)

    def __len__(self) -> int:
        return len(self._page.deliveries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Deliveries(self._page.deliveries[index], self._page.sender)
        result = Delivery()
        result._page, result._index = self._page, range(len(self))[index]
        return result


async def within(timeout: float | None, outcome: Callable[[], Awaitable[T]], state: str) -> T:
    """Await `outcome()`, which goes on if the wait does not."""
    try:
        async with asyncio.timeout(timeout):
            return await outcome()
    except TimeoutError:
        raise KafkaTimeoutError(f"{state} after {timeout:g} s. Ask again to wait on") from None
