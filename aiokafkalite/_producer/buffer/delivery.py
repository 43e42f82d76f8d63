"""What `send` returns, and the batch in which its outcome is kept."""

import asyncio
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias

from ..._records.loops import pack
from ..._runtime.owner import Owner
from ...errors import ClientStateError, DeliveryError
from ...types import RecordMetadata, TopicPartition
from .failures import Failure, logger

Callback: TypeAlias = Callable[[RecordMetadata | None, DeliveryError | None], object]
Watcher: TypeAlias = Callable[[TopicPartition, int | BaseException], None]

_new = tuple.__new__


class Outcome(NamedTuple):
    """How a batch's records from `start` on ended. Offset and time are -1 when not given."""

    start: int
    base_offset: int
    log_append_time: int
    failure: Failure | None


class _Wait(NamedTuple):
    """An `asyncio.wait` among a batch's waiters, which are otherwise futures."""

    delivery: "Delivery"
    wake: Callable[["Delivery"], object]

    def done(self) -> bool:
        return False

    def set_result(self, _: None) -> None:
        # With no iteration between, its task wakes ahead of a flush, as an awaiting one does.
        self.wake(self.delivery)


def _is_of_asyncio_wait(callback: object) -> bool:
    """Its callback only wakes a task, and shows the outcome to nobody."""
    return getattr(callback, "__module__", None) == asyncio.wait.__module__


class ProducerBatch(pack.BatchBuffer):
    """Records queued together for a partition, and all who wait for them.

    Its deliveries are views of it. They keep it alive, so it gives its bytes away to be sent.
    """

    __slots__ = (
        "base_offset", "created_at", "done_callbacks", "is_done", "is_urgent", "on_wait",
        "outcomes", "owner", "partition", "serial", "waiters", "watchers",
    )  # fmt: skip

    def __init__(
        self,
        partition: TopicPartition,
        serial: int,
        created_at: float,
        on_wait: Callable[["ProducerBatch"], None] | None,
        owner: Owner,
    ) -> None:
        pack.BatchBuffer.__init__(self)
        self.partition, self.serial, self.created_at = partition, serial, created_at
        self.on_wait, self.owner = on_wait, owner
        self.is_urgent = self.is_done = False
        self.base_offset = -1
        """Known once it is done, if it was written whole and with its own timestamps."""
        self.outcomes: list[Outcome] = []
        """One, unless the batch had to be split."""
        self.waiters: dict[asyncio.Future[None] | _Wait, int] = {}
        self.done_callbacks: dict[int, list[tuple[Delivery, Callable[..., object]]]] = {}
        """By the record's index."""
        self.watchers: list[tuple[int, Watcher]] = []

    def reserve(self, extra: int) -> None:
        self.grow(len(self.data) + extra)
        self.charge += extra

    def begin_in(self, data: bytearray, charge: int) -> None:
        self.data, self.charge = data, charge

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
        last = self.outcomes[-1]
        if not last.start and last.log_append_time < 0:
            self.base_offset = last.base_offset
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
        self.waiters.clear()
        if self.done_callbacks:
            for callbacks in self.done_callbacks.values():
                for delivery, callback in callbacks:
                    self.owner.loop.call_soon(callback, delivery)
            self.done_callbacks.clear()
        if self.watchers:
            self.owner.loop.call_soon(self.tell_watchers)

    def tell_watchers(self) -> None:
        watchers, self.watchers = self.watchers, []
        for index, watcher in watchers:
            start, offset, _, failure = self.outcome(index)
            offset = offset + index - start if offset >= 0 else -1
            try:
                watcher(self.partition, offset if failure is None else failure.cause)
            except Exception:
                logger.exception("A record's telemetry failed")


class _NotDoneError(ClientStateError, asyncio.InvalidStateError):
    """Also what a future raises, for code that was written against one."""


class Delivery(pack.Handle):
    """The outcome of one `send`. Await it for the record's `RecordMetadata`.

    It can be awaited any number of times, from any number of tasks. Cancelling a wait affects
    that waiter alone: the record is still sent. A failure raises `DeliveryError`.

    It works with asyncio's `wait`, `wait_for`, `gather`, `as_completed` and `shield`. Since
    `asyncio.wait` raises no failure, call `result()` or `exception()` afterwards. A failure that
    nobody reads is raised by the producer's next `flush()` or `stop()`. The tasks that `shield`,
    `as_completed` and `gather` start do read it, even if you have stopped waiting for them.
    """

    __module__ = "aiokafkalite"
    __slots__ = ()

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        batch: ProducerBatch = self._batch
        if not batch.is_done:
            batch.owner.check()
            waiter: asyncio.Future[None] = asyncio.Future(loop=batch.owner.loop)
            batch.waiters[waiter] = self._index
            try:
                if batch.on_wait is not None:
                    batch.on_wait(batch)
                yield from waiter
            except BaseException:
                batch.waiters.pop(waiter, None)
                raise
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
        if (offset := batch.base_offset) >= 0:
            return _new(RecordMetadata, batch.partition + (offset + self._index, self._timestamp))  # noqa: RUF005
        if not batch.is_done:
            raise _NotDoneError("The record is still on its way: await the delivery first")
        index = self._index
        start, offset, appended_at, failure = batch.outcome(index)
        if failure is not None:
            failure.mark_seen(index)
            raise failure.error(index)
        offset = offset + index - start if offset >= 0 else -1
        timestamp = self._timestamp if appended_at < 0 else appended_at
        return RecordMetadata(*batch.partition, offset, timestamp)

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
        is_wait = _is_of_asyncio_wait(callback)
        if batch.is_done:
            if not is_wait:
                self.exception()
            asyncio.get_running_loop().call_soon(callback, self)
            return
        batch.owner.check()
        if is_wait:
            batch.waiters[_Wait(self, callback)] = self._index
            if batch.on_wait is not None:
                batch.on_wait(batch)
        else:
            batch.done_callbacks.setdefault(self._index, []).append((self, callback))

    def remove_done_callback(self, callback: Callable[["Delivery"], object]) -> int:
        """Take back a callback of `add_done_callback`, and return how often it had been added.

        It then no longer makes a failure count as seen. Once the record is done, it is too late,
        and the result is 0.
        """
        batch: ProducerBatch = self._batch
        if _is_of_asyncio_wait(callback):
            return int(batch.waiters.pop(_Wait(self, callback), None) is not None)
        if batch.is_done:
            return 0
        batch.owner.check()
        added = batch.done_callbacks.pop(self._index, [])
        if kept := [each for each in added if each[1] != callback]:
            batch.done_callbacks[self._index] = kept
        return len(added) - len(kept)

    def cancel(self) -> bool:
        """Do nothing and return False, because a queued record cannot be taken back."""
        return False

    def cancelled(self) -> bool:
        """Return False, because a delivery is never cancelled."""
        return False

    def _watch(self, watcher: Watcher) -> None:
        """Give telemetry the offset or the cause of failure, which does not count as seen."""
        batch: ProducerBatch = self._batch
        batch.watchers.append((self._index, watcher))
        if batch.is_done:
            batch.tell_watchers()

    def __repr__(self) -> str:
        batch: ProducerBatch = self._batch
        state = "pending"
        if batch.is_done:
            failed = batch.outcome(self._index).failure
            state = "failed" if failed else f"at offset {self.result().offset}"
        return f"<Delivery to {batch.partition}, {state}>"
