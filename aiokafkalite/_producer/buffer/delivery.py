"""What `send` returns, and the batch in which its outcome is kept."""

import asyncio
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ..._records.loops import pack
from ..._runtime.owner import Owner
from ...errors import ClientStateError, DeliveryError
from ...types import RecordMetadata, TopicPartition
from .failures import Failure

Callback: TypeAlias = Callable[[RecordMetadata | None, DeliveryError | None], object]


class Outcome(NamedTuple):
    """How a batch's records from `start` on ended. Offset and time are -1 when not given."""

    start: int
    base_offset: int
    log_append_time: int
    failure: Failure | None


@dataclass(eq=False, repr=False, slots=True)
class ProducerBatch(pack.BatchBuffer):
    """Records queued together for a partition, and all who wait for them.

    Its deliveries are views of it. They keep it alive, so it gives its bytes away to be sent.
    """

    partition: TopicPartition
    serial: int
    created_at: float
    on_wait: Callable[["ProducerBatch"], None] | None
    charge: int
    """The bytes of `buffer_memory` that it holds."""
    owner: Owner
    is_urgent: bool = False
    is_done: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    """One, unless the batch had to be split."""
    waiters: dict[asyncio.Future[None], int] = field(default_factory=dict)
    done_callbacks: list[tuple["Delivery", Callable[..., object]]] = field(default_factory=list)
    watchers: list[Callable[[], None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        pack.BatchBuffer.__init__(self)

    def reserve(self, extra: int) -> None:
        self.grow(len(self.data) + extra)
        self.charge += extra

    def hurry(self) -> None:
        self.is_urgent = True

    def add_outcome(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)

    def drop_callbacks(self) -> None:
        self.callbacks.clear()

    def outcome(self, index: int) -> Outcome:
        for outcome in reversed(self.outcomes):
            if outcome.start <= index:
                break
        return outcome

    def finish(self) -> None:
        """Publish the outcomes."""
        self.is_done = True
        self.on_wait = None
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
        for delivery, callback in self.done_callbacks:
            asyncio.get_running_loop().call_soon(callback, delivery)
        self.done_callbacks.clear()
        for watcher in self.watchers:
            asyncio.get_running_loop().call_soon(watcher)
        self.watchers.clear()


class _NotDoneError(ClientStateError, asyncio.InvalidStateError):
    """Also what a future raises, for code that was written against one."""


class Delivery(pack.Handle):
    """The outcome of one `send`. Await it for the record's `RecordMetadata`.

    It can be awaited any number of times, from any number of tasks. Cancelling a wait affects
    that waiter alone: the record is still sent. A failure raises `DeliveryError`.
    """

    __module__ = "aiokafkalite"
    __slots__ = ()

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        batch: ProducerBatch = self._batch
        if not batch.is_done:
            batch.owner.check()
            waiter: asyncio.Future[None] = asyncio.Future(loop=batch.owner.loop)
            batch.waiters[waiter] = self._index
            if batch.on_wait is not None and not batch.is_urgent:
                batch.on_wait(batch)
            try:
                yield from waiter
            finally:
                del batch.waiters[waiter]
        return self.result()

    def done(self) -> bool:
        """Say whether the record has succeeded or failed."""
        batch: ProducerBatch = self._batch
        return batch.is_done

    def result(self) -> RecordMetadata:
        """Return where the record was written, or raise its `DeliveryError`.

        Raises `ClientStateError` until `done()`.
        """
        batch: ProducerBatch = self._batch
        if not batch.is_done:
            raise _NotDoneError("The record is still on its way: await the delivery first")
        index = self._index
        last = batch.outcomes[-1]
        start, offset, appended_at, failure = last if last[0] <= index else batch.outcome(index)
        if failure is not None:
            failure.mark_seen(index)
            raise failure.error(index)
        offset = offset + index - start if offset >= 0 else -1
        timestamp = self._timestamp if appended_at < 0 else appended_at
        return tuple.__new__(RecordMetadata, batch.partition + (offset, timestamp))  # noqa: RUF005

    def exception(self) -> DeliveryError | None:
        """Return the record's `DeliveryError` or None; `ClientStateError` until `done()`."""
        try:
            self.result()
        except DeliveryError as error:
            return error.with_traceback(None)
        return None

    def add_done_callback(self, callback: Callable[["Delivery"], object]) -> None:
        """Have the loop call `callback(delivery)` once the record has succeeded or failed.

        A failure then counts as seen, so `flush()` does not raise it.
        """
        batch: ProducerBatch = self._batch
        if batch.is_done:
            self.exception()
            asyncio.get_running_loop().call_soon(callback, self)
        else:
            batch.owner.check()
            batch.done_callbacks.append((self, callback))

    def _watch(self, watcher: Callable[[TopicPartition, int | BaseException], None]) -> None:
        """Give telemetry the offset or the cause of failure, which does not count as seen."""
        batch: ProducerBatch = self._batch

        def tell() -> None:
            failure = batch.outcome(self._index).failure
            watcher(batch.partition, self.result().offset if failure is None else failure.cause)

        if batch.is_done:
            tell()
        else:
            batch.watchers.append(tell)

    def __repr__(self) -> str:
        batch: ProducerBatch = self._batch
        state = "pending"
        if batch.is_done:
            failed = batch.outcome(self._index).failure
            state = "failed" if failed else f"at offset {self.result().offset}"
        return f"<Delivery to {batch.partition}, {state}>"
