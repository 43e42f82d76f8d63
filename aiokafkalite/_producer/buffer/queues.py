"""What a partition has yet to settle, in order. No I/O and no clock."""

import operator
import random
from collections import deque
from collections.abc import Sequence
from itertools import chain, compress, count

import msgspec

from ..._records import checksum, writer
from ..._records.batch import HEADER
from ..._records.loops import pack, produce
from ...types import PartitionInfo, TopicPartition
from .delivery import Outcome, ProducerBatch
from .numbering import PartitionSequence, Stamp

# Java's default batch.size. Waiting for all of ours would keep a slow stream on one partition.
_LEAST_STICKY_BYTES = 16_384
_UNNUMBERED = Stamp(-1, -1, -1)
# Not the module's own generator, which the application may have seeded.
_random = random.Random()


class OutgoingBatch(msgspec.Struct, eq=False):
    """The bytes of `source` on their way or, after a split, `count` of its records from `start`."""

    source: ProducerBatch
    data: bytearray
    start: int
    count: int
    stamp: Stamp | None = None
    failures: int = 0
    """The attempts that count against `retries`."""
    maybe_written: bool = False
    """Once true, no later error can make it false."""
    is_alone: bool = False
    """It goes only when nothing else is in flight, as retries do to keep their order."""
    ready_at: float = 0.0
    is_in_flight: bool = False
    is_out_of_sequence: bool = False
    """Its last attempt was refused as such, so it is not the last that the broker has."""
    unanswered_by: tuple[int | None, ...] = ()
    """The brokers that were sent a copy and have not answered. It may yet reach them."""
    outcome: Outcome | None = None
    _was_sealed: bool = False
    _has_followed_hint: bool = False

    def __repr__(self) -> str:
        return f"<OutgoingBatch of {self.count} record(s)>"  # Not the records, which may be secret.

    @property
    def may_be_last(self) -> bool:
        """Whether an attempt of unknown fate may have made it the broker's last batch."""
        return self.maybe_written and self.stamp is not None and not self.is_out_of_sequence

    def replace_data(self, data: bytearray, ready_at: float = 0.0) -> None:
        self.data, self.ready_at = data, ready_at

    def seal(self, sequence: PartitionSequence | None, *, is_transactional: bool) -> None:
        """Complete the header for an attempt, taking numbers from `sequence` if it has none."""
        if self._was_sealed:
            # The connection of an earlier attempt may still be writing these very bytes.
            self.data = self.data.copy()
        self._was_sealed = True
        if sequence is not None and self.stamp is None:
            self.stamp = sequence.assign(self.count)
        produce.seal(self.data, self.stamp or _UNNUMBERED, is_transactional, checksum.load())

    def answered(self, *, maybe_written: bool = False, is_out_of_sequence: bool = False) -> None:
        self.maybe_written |= maybe_written
        self.is_out_of_sequence = is_out_of_sequence

    def send_again(self, ready_at: float = 0.0, *, is_failure: bool = False) -> None:
        self.is_alone, self.ready_at = True, ready_at
        self.failures += is_failure

    def follow_hint(self) -> None:
        """Skip the back-off, but only once: brokers may keep naming new leaders."""
        if not self._has_followed_hint:
            self._has_followed_hint, self.ready_at = True, 0.0


class PartitionQueue:
    """It owns its outgoing batches. Each stays until it is settled; a retry marks it unsent."""

    def __init__(self, topic: "Topic", partition: int) -> None:
        self.topic = topic
        self.partition = TopicPartition(topic.name, partition)
        self.leader = topic.leader(partition)
        self.outgoing: list[OutgoingBatch] = []
        self.waiting: deque[ProducerBatch] = deque()
        """What follows the outgoing batches. Only the last can still take records."""
        self.sequence = PartitionSequence()
        self.in_flight = 0
        self.connection: object = None
        """Where the batches in flight went. Two connections keep no order between them."""
        self.last_size = 0
        self.last_error: BaseException | None = None
        self._sent_to: int | None = None
        self._probe: OutgoingBatch | None = None
        """It goes next, out of order, to show whether those ahead of it were written."""
        self._end_offset = 0
        """The least offset that the first outgoing batch can have."""
        self._has_append_time = False
        """The broker has been seen to replace timestamps with its own."""

    def follow(self, leader: int | None) -> None:
        self.leader = leader

    def open(self, batch: ProducerBatch) -> None:
        self.waiting.append(batch)
        self.topic.open_batch(batch)

    def close(self, batch: ProducerBatch) -> None:
        """Let `batch` take no more records."""
        if self.topic.close_batch(batch):
            self.last_size = batch.size

    def take(self) -> OutgoingBatch:
        """Close the first waiting batch and make it the last outgoing one."""
        source = self.waiting.popleft()
        self.close(source)
        self.outgoing.append(OutgoingBatch(source, writer.finish(source), 0, source.count))
        return self.outgoing[-1]

    def first_unsent(self) -> OutgoingBatch | None:
        if self._probe is not None and not self._probe.is_in_flight:
            return self._probe
        for batch in self.outgoing:
            if not batch.is_in_flight and batch.outcome is None:
                return batch
        return None

    def begin_attempt(self, batch: OutgoingBatch, connection: object, node_id: int) -> None:
        batch.is_in_flight = True
        self.in_flight += 1
        self.connection, self._sent_to = connection, node_id

    def end_attempt(self, batch: OutgoingBatch) -> None:
        """Note that no reply is expected for `batch` any more."""
        self._probe = None
        self.in_flight -= batch.is_in_flight
        batch.is_in_flight = False

    def abandon(self, batch: OutgoingBatch) -> None:
        """Give up on the reply to a request that the broker may have had, or may yet get."""
        self.end_attempt(batch)
        self.sequence.doubt()
        batch.maybe_written, batch.is_alone, batch.is_out_of_sequence = True, True, False
        if self._sent_to not in batch.unanswered_by:
            batch.unanswered_by += (self._sent_to,)

    def note_error(self, error: BaseException | None) -> None:
        self.last_error = error

    def settle(self, batch: OutgoingBatch, outcome: Outcome) -> list[ProducerBatch]:
        """Return the batches that this completes: from the front only, so callbacks keep order."""
        batch.outcome, completed = outcome, []
        while self.outgoing and (settled := self.outgoing[0].outcome) is not None:
            first = self.outgoing.pop(0)
            first.source.add_outcome(settled)
            if settled.base_offset >= 0:
                self._end_offset = settled.base_offset + first.count
            if first.start + first.count == first.source.count:
                completed.append(first.source)
        return completed

    def acknowledge(self, batch: OutgoingBatch, answered: int, now: float) -> int:
        """End a successful attempt. Return the time that the broker gave the records, or -1.

        A duplicate is answered with its latest timestamp, even where the topic replaces none.
        """
        self.end_attempt(batch)
        self.sequence.acknowledge(now)
        batch.is_out_of_sequence = False
        if not batch.maybe_written:
            self._has_append_time = answered >= 0
        elif not self._has_append_time:
            *_, latest, _producer_id, _epoch, _sequence, _count = HEADER.unpack_from(batch.data)
            return -1 if answered == latest else answered
        return answered

    def send_probe_next(self) -> None:
        self._probe = self.find_probe()

    def find_probe(self) -> OutgoingBatch | None:
        """Return an unsettled batch, behind the first, that may be the last the broker has."""
        unsettled = (each for each in self.outgoing[:0:-1] if each.outcome is None)
        return next((each for each in unsettled if each.may_be_last), None)

    def proven_offset(self) -> int | None:
        """If a probe shows that the first batch was written, return where, or -1.

        A broker that had lost all its state would accept the probe without those ahead, so the
        log must also have room for them.
        """
        least = self._end_offset
        for each in self.outgoing:
            if each.outcome and each.may_be_last and each.outcome.base_offset >= least:
                return self._end_offset if each.outcome.base_offset == least else -1
            least += each.count
        return None

    def split(self, batch: OutgoingBatch) -> list[OutgoingBatch]:
        """Replace `batch` by its halves, which keep its sequence numbers."""
        pieces = []
        start, stamp = batch.start, batch.stamp
        for data, records in writer.halves(batch.data):
            piece = OutgoingBatch(batch.source, data, start, records, stamp, batch.failures)
            piece.maybe_written, piece.is_alone = batch.maybe_written, True
            pieces.append(piece)
            start, stamp = start + records, stamp and stamp.after(records)
        position = self.outgoing.index(batch)
        self.outgoing[position : position + 1] = pieces
        return pieces

    def renumber(self) -> None:
        """Have every unsettled batch sent again under a new epoch."""
        self.sequence.break_off()
        for batch in self.outgoing:
            batch.stamp = None


class Topic(pack.Route):
    """A topic that the producer has sent to, as the latest metadata describes it."""

    __slots__ = ("name", "partitions", "queues", "topic_id", "used_at")

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.topic_id = b""
        self.used_at = 0.0
        self.partitions: Sequence[PartitionInfo] = ()
        self.queues: dict[int, PartitionQueue] = {}

    def leader(self, partition: int) -> int | None:
        return self.partitions[partition].leader if partition < len(self.partitions) else None

    def queue(self, partition: int) -> PartitionQueue:
        queue = self.queues.get(partition)
        if queue is None:
            queue = self.queues[partition] = PartitionQueue(self, partition)
        return queue

    def describe(
        self, topic_id: bytes, partitions: Sequence[PartitionInfo], now: float
    ) -> list[PartitionQueue]:
        """Take in new metadata, and return the queues that have yet to follow their leaders."""
        # A leader hint leaves the other partitions the same objects, which are passed over in C.
        changed = compress(count(), map(operator.is_not, self.partitions, partitions))
        added_or_gone = range(*sorted((len(self.partitions), len(partitions))))
        if not self.partitions:
            self.used_at = now
        if self.topic_id != topic_id:  # Created again, so its leaders know none of our numbers.
            for queue in self.queues.values():
                queue.sequence.doubt()
        self.topic_id = topic_id
        self.partitions = partitions
        del self.open[len(partitions) :]
        self.open.extend([None] * (len(partitions) - len(self.open)))
        if self.sticky >= 0 and self.leader(self.sticky) is None:
            self.sticky_bytes = 0
        queues = filter(None, map(self.queues.get, chain(changed, added_or_gone)))
        return [each for each in queues if each.leader != self.leader(each.partition.partition)]

    def open_batch(self, batch: ProducerBatch) -> None:
        self.open[batch.partition.partition], self.used_at = batch, batch.created_at

    def close_batch(self, batch: ProducerBatch) -> bool:
        index = batch.partition.partition
        if was_open := index < len(self.open) and self.open[index] is batch:
            self.open[index] = None
        return was_open

    def default_partition(self, key: bytes | None, size: int, quota: int) -> int:
        """Choose as the packer does. Keyless records stay on a partition for `quota` bytes."""
        if key is not None:
            return (pack.murmur2(key) & 0x7FFFFFFF) % len(self.partitions)
        if self.sticky_bytes <= 0 or (
            self.open[self.sticky] is None and quota - self.sticky_bytes >= _LEAST_STICKY_BYTES
        ):
            self._move_sticky(quota)
        self.sticky_bytes -= size
        return self.sticky

    def _move_sticky(self, quota: int) -> None:
        """Pick a led partition at random, favouring short queues and so fast brokers (KIP-794)."""
        candidates = _random.choices(self.partitions, k=2)
        if any(info.leader is None for info in candidates):
            led = [info for info in self.partitions if info.leader is not None]
            candidates = _random.choices(led or self.partitions, k=2)
        self.sticky = min((info.partition for info in candidates), key=self._backlog)
        self.sticky_bytes = quota

    def _backlog(self, partition: int) -> int:
        queue = self.queues.get(partition)
        return 0 if queue is None else len(queue.waiting) + len(queue.outgoing)
