"""Holds every record from `send` until it is settled."""

import asyncio
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..._config.producer import ProducerSettings
from ..._records.loops import pack
from ..._runtime.owner import Owner
from ..._runtime.waiting import NEVER, clock
from ..._serialization import Headers
from ...types import PartitionInfo
from .callbacks import Callbacks
from .delivery import Callback, Delivery, Outcome, ProducerBatch
from .failures import Failure, UnseenFailures
from .memory import BufferMemory
from .queues import OutgoingBatch, PartitionQueue, Topic
from .ready import LeaderQueues

Fields: TypeAlias = tuple[bytes | None, bytes | None, int | None, Headers, Callback | None]
"""A record's value, key, timestamp, headers and callback."""

_DEFAULT_LINGER = 0.005
# A batch costs as much as some fifty records. Spread over many partitions, a sender at full speed
# would have no time left to fill batches, so they linger for longer the more there are.
_PRESSED_LINGER_PER_BATCH = 0.0002
_LONGEST_PRESSED_LINGER = 0.25
_PRESSED_SHARE_OF_DELIVERY_TIMEOUT = 0.1
# Later in a batch, a record's two deltas and its length can take this much more than at its start.
_DELTA_BYTES = 14
_LEAST_CAPACITY = 256
_LONE_STREAK = 4
# A record expires with its batch, so a batch is closed before half of delivery_timeout_ms is gone.
_OLD_SHARE_OF_DELIVERY_TIMEOUT = 3 / 8
_SWEEP_SHARE_OF_DELIVERY_TIMEOUT = 1 / 16


@dataclass
class Totals:
    """Counted by the batch, so that a record pays nothing."""

    records_sent: int = 0
    records_failed: int = 0
    batches_sent: int = 0
    bytes_sent: int = 0
    retries: int = 0
    splits: int = 0


class RecordAccumulator:
    """Opens, closes and settles batches. The sender takes them from `by_leader`.

    `on_due` is told when there will be something to send. `on_failure`, if any, gets each failure
    and whether it was numbered, in place of `unseen`: a transaction's records are reported as one.
    `on_lone` is asked to send at once a record that is due, and that no other is likely to join.
    `on_waiter` hears of each task that begins to wait for a record.
    """

    def __init__(
        self,
        settings: ProducerSettings,
        unseen: UnseenFailures,
        on_due: Callable[[float], None],
        on_failure: Callable[[Failure, bool], None] | None = None,
        on_lone: Callable[[PartitionQueue], None] = lambda queue: None,
        on_waiter: Callable[[], None] = lambda: None,
    ) -> None:
        buffer_memory, linger_ms = settings["buffer_memory"], settings["linger_ms"]
        self.topics: dict[str, Topic] = {}
        self.size_limit = min(settings["max_request_size"], buffer_memory)
        # The packer checks no limit but a batch's room, so no batch may exceed one.
        self._batch_size = min(settings["batch_size"], self.size_limit)
        self.packer = pack.Packer(
            Delivery, self.topics, buffer_memory, self._batch_size, self._make_room
        )
        self.memory = BufferMemory(buffer_memory, self.packer, self._batch_size)
        self.callbacks = Callbacks(self.memory)
        self.totals = Totals()
        self.pending: OrderedDict[ProducerBatch, PartitionQueue] = OrderedDict()
        """Every unsettled batch, oldest first."""
        self.by_leader: defaultdict[int | None, LeaderQueues] = defaultdict(LeaderQueues)
        self.serial = 0
        """That of the newest batch."""
        self._unseen, self._on_due, self._on_failure = unseen, on_due, on_failure
        self._linger = _DEFAULT_LINGER if linger_ms is None else linger_ms / 1000
        self._delivery_timeout = settings["delivery_timeout_ms"] / 1000
        self._next_sweep = 0.0
        share = self._delivery_timeout * _PRESSED_SHARE_OF_DELIVERY_TIMEOUT
        self._longest_linger = min(_LONGEST_PRESSED_LINGER, share)
        self._owner, self._now = Owner("Producer"), clock()
        self._is_pressed = False
        self._hurries_awaited, self._on_waiter = linger_ms is None, on_waiter
        self._on_lone, self._lone_streak = on_lone, 0
        """How many batches in a row have had one record, and no other batch beside them."""
        self._hurried_serial = 0
        self._flushes: deque[tuple[int, asyncio.Future[None]]] = deque()

    def describe(
        self, name: str, topic_id: bytes, partitions: Sequence[PartitionInfo], now: float
    ) -> None:
        """Take in a topic's metadata."""
        if (topic := self.topics.get(name)) is None:
            topic = self.topics[name] = Topic(name)
        for queue in topic.describe(topic_id, partitions, now):
            self.by_leader[queue.leader].remove(queue)
            queue.follow(topic.leader(queue.partition.partition))
            self.offer(queue)

    def offer(self, queue: PartitionQueue) -> None:
        """List `queue` for the sender. Call it after whatever may have let a batch of it go."""
        queues, waiting = self.by_leader[queue.leader], queue.waiting
        if queue.outgoing and queue.first_unsent() is not None:
            queues.add_due(queue)
        elif not waiting:
            queues.remove(queue)
        elif len(waiting) > 1 or waiting[0].is_urgent or waiting[0].serial <= self._hurried_serial:
            queues.add_due(queue)
        else:
            queues.add_lingering(queue, waiting[0].created_at)

    def close_old(self, now: float) -> float:
        """Let no old batch take further records, and return when to call this again."""
        if not self.pending:
            return NEVER
        if now >= self._next_sweep:
            age = self._delivery_timeout * _OLD_SHARE_OF_DELIVERY_TIMEOUT
            for batch, queue in self.pending.items():
                if batch.created_at + age > now:
                    break
                queue.close(batch)
            self._next_sweep = now + self._delivery_timeout * _SWEEP_SHARE_OF_DELIVERY_TIMEOUT
        return self._next_sweep

    def append(
        self,
        topic: Topic,
        partition: int | None,
        size: int,
        fields: Fields,
        now: float,
    ) -> Delivery:
        """Queue a checked record of `size` bytes, for which memory has been admitted."""
        if now >= self._next_sweep:  # The application may have kept the sender from running.
            self.close_old(now)
        if partition is None:
            partition = topic.default_partition(fields[1], size, max(self._batch_size, 1))
        queue = topic.queue(partition)
        if topic.open[partition] is not None:
            batch = queue.waiting[-1]
            delivery = self.packer.put(batch, *fields)
            if delivery is None and batch.size + size + _DELTA_BYTES <= self._batch_size:
                self.memory.grow(batch, batch.size + size + _DELTA_BYTES, 2 * len(batch.data))
                delivery = self.packer.put(batch, *fields)
            if delivery is not None:
                return delivery
            queue.close(batch)
            self._hurry(batch)
        batch = self._open(queue, size, now)
        delivery = self.packer.put(batch, *fields)
        assert delivery is not None
        if not self._linger and self._lone_streak >= _LONE_STREAK:
            self._on_lone(queue)
        if batch.size >= self._batch_size:
            queue.close(batch)
            batch.hurry()
        self.offer(queue)
        may_linger = self._linger and len(queue.waiting) == 1 and not batch.is_urgent
        self._on_due(now + self._linger if may_linger else 0.0)
        return delivery

    def _make_room(self, topic: Topic, partition: int | None, fields: Fields) -> Delivery | None:
        """Append for the packer, whose time slice shows that nobody waits ahead of the record."""
        try:
            size = pack.record_size(fields[0], fields[1], fields[3])
        except TypeError:
            return None
        memory = self.memory
        if pack.HEADER_SIZE + size > self.size_limit or memory.need(size) > memory.free:
            return None
        return self.append(topic, partition, size, fields, self._now())

    def _open(self, queue: PartitionQueue, size: int, now: float) -> ProducerBatch:
        self.serial += 1
        batch = ProducerBatch(queue.partition, self.serial, now, self._note_awaited, self._owner)
        wished = _LEAST_CAPACITY + queue.last_size * 5 // 4
        self.memory.allocate(batch, pack.HEADER_SIZE + size, wished)
        if self.pending:
            self._lone_streak = 0
        queue.open(batch)
        self.pending[batch] = queue
        return batch

    def _note_awaited(self, batch: ProducerBatch) -> None:
        """Others that are awaited in this iteration of the loop may share its request."""
        if self._hurries_awaited and not batch.is_urgent:
            batch.hurry()
            queue = self.pending[batch]
            if self._lone_streak >= _LONE_STREAK and batch.count == 1:
                self._on_lone(queue)
            if queue.waiting or not queue.in_flight:
                self.offer(queue)
                self._on_due(0.0)
        self._on_waiter()

    def _hurry(self, batch: ProducerBatch) -> None:
        batch.hurry()
        self.offer(self.pending[batch])
        self._on_due(0.0)

    def hurry_all(self) -> None:
        """End the lingering of every batch that exists now."""
        if self._hurried_serial != self.serial:
            self._hurried_serial = self.serial
            for queues in self.by_leader.values():
                queues.end_lingering()
            self._on_due(0.0)

    @property
    def linger(self) -> float:
        """The seconds for which a batch waits for more records, as things stand."""
        if not self._is_pressed:
            return self._linger
        stretched = min(len(self.pending) * _PRESSED_LINGER_PER_BATCH, self._longest_linger)
        return max(stretched, self._linger)

    def press(self, is_pressed: bool) -> None:
        """Note whether records come faster than one iteration of the event loop can take them."""
        if self._is_pressed and not is_pressed:
            self._on_due(0.0)
        self._is_pressed = is_pressed and self._linger > 0

    def retry(self, batch: OutgoingBatch, at: float = 0.0, *, is_failure: bool = False) -> None:
        self.totals.retries += 1
        batch.send_again(at, is_failure=is_failure)

    def split(self, queue: PartitionQueue, batch: OutgoingBatch) -> list[OutgoingBatch]:
        self.totals.splits += 1
        return queue.split(batch)

    def succeed(
        self, queue: PartitionQueue, batch: OutgoingBatch, base_offset: int, log_append_time: int
    ) -> None:
        totals = self.totals
        totals.records_sent += batch.count
        totals.bytes_sent += len(batch.data)
        totals.batches_sent += 1
        queue.note_error(None)
        outcome = tuple.__new__(Outcome, (batch.start, base_offset, log_append_time, None))
        self._settle(queue, batch, outcome)
        if batch.count > 1:
            self.memory.recycle(batch.data)

    def fail(self, queue: PartitionQueue, batch: OutgoingBatch, cause: BaseException) -> None:
        indexes = range(batch.start, batch.start + batch.count)
        maybe_written = batch.maybe_written or batch.is_in_flight
        failure = Failure(queue.partition, batch.data, indexes, cause, maybe_written)
        if batch.stamp is not None:
            queue.sequence.break_off(may_heal=batch.is_in_flight or bool(batch.unanswered_by))
        if self._on_failure is not None:
            self._on_failure(failure, batch.stamp is not None)
        self.totals.records_failed += batch.count
        queue.end_attempt(batch)
        self._settle(queue, batch, Outcome(batch.start, -1, -1, failure))

    def fail_oldest(self, cause: BaseException) -> None:
        """Fail what is left of the oldest batch, which is the first in its queue."""
        batch, queue = next(iter(self.pending.items()))
        while not batch.is_done:
            self.fail(queue, queue.outgoing[0] if queue.outgoing else queue.take(), cause)

    def leave_to_parent(self) -> None:
        """With no open batch the packer declines every record, and so `send` makes its checks."""
        for topic in self.topics.values():
            topic.open.clear()

    def fail_all(self, cause: BaseException) -> None:
        while self.pending:
            self.fail_oldest(cause)

    def _settle(self, queue: PartitionQueue, batch: OutgoingBatch, outcome: Outcome) -> None:
        for completed in queue.settle(batch, outcome):
            self._finish(completed)
        self.offer(queue)

    def _finish(self, batch: ProducerBatch) -> None:
        del self.pending[batch]
        self._lone_streak = self._lone_streak + 1 if batch.count == 1 and not self.pending else 0
        for outcome in batch.outcomes:
            if outcome.failure is not None and self._on_failure is None:
                self._report(batch, outcome.failure)
        batch.finish()
        if batch.callbacks:
            self.callbacks.enqueue(batch)
        self.memory.release(batch.charge)
        while self._flushes and self._is_flushed(self._flushes[0][0]):
            _, flushed = self._flushes.popleft()
            if not flushed.done():
                flushed.set_result(None)

    def _report(self, batch: ProducerBatch, failure: Failure) -> None:
        for index in batch.done_callbacks:
            if index in failure.indexes:
                failure.mark_seen(index)
        watched = {index for waiter, index in batch.waiters.items() if not waiter.done()}
        watched.update(delivery._index for delivery in batch.callbacks[::2])
        self._unseen.record(failure, batch.serial, sum(i in failure.indexes for i in watched))

    def _is_flushed(self, serial: int) -> bool:
        return not self.pending or next(iter(self.pending)).serial > serial

    async def flush(self) -> None:
        """Send all that is queued now, and wait until it is settled and its callbacks have run."""
        self.hurry_all()
        if self._is_flushed(self.serial):
            await asyncio.sleep(0)  # Waiters that are already woken get to read their outcome.
        else:
            flushed: asyncio.Future[None] = asyncio.Future()
            self._flushes.append((self.serial, flushed))
            await flushed
        await self.callbacks.catch_up()
