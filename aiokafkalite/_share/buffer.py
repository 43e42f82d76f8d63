"""Acquired records that have yet to be handed over. They stay bytes until they are next."""

import logging
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import anyio.to_thread

from .._config.consumer import ReadingSettings
from .._consumer.read.cursor import THREAD_BYTES, offset_of
from .._consumer.state.partition import Record
from .._records.batch import Batch, read_batches
from .._records.compression import Buffer
from .._records.elements import TooManyElementsError
from .._runtime.host import Host
from .._runtime.waiting import Signal, now
from ..errors import CorruptRecordError, KafkaError, RecordTooLargeError
from .ledger import Acquisition
from .limits import GroupLimits
from .outcomes import Kind, describe

logger = logging.getLogger("aiokafkalite")

_SLICE = 1000
"""Two slices fit the unpacker's list of freed records, which it then reuses."""
_MOST_PADDING = 2000
PATIENCE = 1.0
"""A record that was fetched ahead and has waited this long is given back for other members."""


@dataclass(eq=False, slots=True)
class Chunk:
    """Offsets that one acquisition has in one batch."""

    acquisition: Acquisition
    batch: Batch
    first: int
    stop: int
    take: Callable[[int], list[Record]] | None = None
    """Goes on unpacking where the chunk before it ended."""
    records: list[Record] | None = None
    """None until they are unpacked."""
    decoded: list[Record] = field(default_factory=list)
    """The first of `records`, deserialized."""
    position: int = 0
    """The index of the next record to hand over."""

    def rest(self) -> range:
        if self.records is None:
            return range(self.first, self.stop)
        is_done = self.position >= len(self.records)
        return range(self.stop if is_done else self.records[self.position].offset, self.stop)


class ShareBuffer:
    def __init__(self, host: Host, limits: GroupLimits, settings: ReadingSettings) -> None:
        self.changed = Signal()
        """Records arrived, or slow work on the first of them ended."""
        self._host = host
        self._limits = limits
        self._checks = (
            settings["check_crcs"],
            settings["max_decompressed_bytes"],
            settings["max_batch_elements"],
        )
        self._chunks: deque[Chunk] = deque()
        self._opened: tuple[Batch, Buffer | KafkaError] | None = None
        """The batch that was decompressed last, which the next chunk may be of too."""
        self._is_opening = False
        self._gaps_in_a_row = 0

    @property
    def padding(self) -> int:
        """What a fetch should ask for on top, to cross a hole that compaction has left.

        A broker counts offsets, whether or not they have a record.
        """
        return min(max(0, self._gaps_in_a_row - 1), _MOST_PADDING)

    @property
    def is_empty(self) -> bool:
        return not self._chunks

    def add(self, acquisitions: Sequence[tuple[Acquisition, int, int]], data: memoryview) -> None:
        """Take a partition's bytes, with its ascending acquisitions and their ranges.

        Raises `CorruptRecordError` if the bytes cannot be split into batches.
        """
        batches: list[Batch] = []
        try:
            batches.extend(read_batches(data))
        finally:
            self._chunks.extend(self._cut(acquisitions, batches))
            self.changed.notify()

    def peek(self) -> Chunk | None:
        """Return the first chunk that has a record to hand over, unpacked.

        None comes also while that is being decompressed. A damaged chunk is given back, and its
        error raised.
        """
        chunks = self._chunks
        while chunks and not self._is_opening:
            chunk = chunks[0]
            if not self.is_worth_handling(chunk.acquisition):
                self._give_back(chunks.popleft())
            elif chunk.records is None:
                self._unpack(chunk)
            elif chunk.position < len(chunk.records):
                return chunk
            else:
                chunks.popleft()
        if not chunks:
            self._opened = None
        return None

    def is_last(self, acquisition: Acquisition) -> bool:
        return acquisition.delivery_count >= self._limits.delivery_limit

    def is_worth_handling(self, acquisition: Acquisition) -> bool:
        """Once its lock is gone a record comes again, unless this was its last delivery."""
        return acquisition.is_locked(now()) or self.is_last(acquisition)

    def is_stale(self, acquisition: Acquisition) -> bool:
        """Giving back uses up a delivery, so only a record's first is spent that way."""
        is_first = acquisition.delivery_count == 1
        return is_first and now() >= acquisition.acquired_at + PATIENCE

    def give_back_stale(self) -> None:
        chunks, self._chunks = self._chunks, deque()
        for chunk in chunks:
            if self.is_stale(chunk.acquisition):
                self._give_back(chunk)
            else:
                self._chunks.append(chunk)

    def give_back_all(self) -> None:
        self._opened = None
        while self._chunks:
            self._give_back(self._chunks.popleft())

    def release(
        self, acquisition: Acquisition, first: int, stop: int, kind: Kind = Kind.GIVE_BACK
    ) -> bool:
        """Release whichever of these offsets are held, with a word if Kafka will drop them."""
        if self.is_last(acquisition):
            held = [range(max(a, first), min(b, stop)) for a, b in acquisition.held.pairs()]
            if unfinished := list(filter(None, held)):
                logger.error(
                    "Kafka drops %s, released unfinished on delivery %d, which is the last",
                    describe(acquisition.key.partition, unfinished),
                    acquisition.delivery_count,
                )
        return acquisition.settle(first, stop, kind)

    def _give_back(self, chunk: Chunk) -> None:
        rest = chunk.rest()
        self.release(chunk.acquisition, rest.start, rest.stop)

    def _open(self, batch: Batch) -> tuple[Batch, Buffer | KafkaError]:
        try:
            return batch, batch.payload(*self._checks)
        except (CorruptRecordError, RecordTooLargeError) as error:
            return batch, error

    async def _open_in_thread(self, batch: Batch) -> None:
        self._opened = await anyio.to_thread.run_sync(self._open, batch)
        self._is_opening = False
        self.changed.notify()

    def _unpack(self, chunk: Chunk) -> None:
        """Unpack a slice of the first chunk. What is left becomes a chunk of its own."""
        batch, acquisition, take = chunk.batch, chunk.acquisition, chunk.take
        if take is None and (self._opened is None or self._opened[0] is not batch):
            if batch.is_compressed and batch.size >= THREAD_BYTES:
                self._is_opening = True
                self._host.spawn(partial(self._open_in_thread, batch))
                return
            self._opened = self._open(batch)
        count = min(chunk.stop - chunk.first, _SLICE)
        try:
            if take is None:
                assert self._opened is not None
                # A marker's batch is checked too, since damage could make any look like one.
                if isinstance(payload := self._opened[1], KafkaError):
                    raise payload
                place = *acquisition.key.partition, acquisition, chunk.first
                take = batch.reader(payload, *place).take
            records = [] if batch.is_control else take(count)
        except (CorruptRecordError, RecordTooLargeError) as error:
            self._give_back(self._chunks.popleft())
            raise _placed(error, chunk) from None
        if records and records[-1].offset >= chunk.stop:
            del records[bisect_left(records, chunk.stop, key=offset_of) :]
        elif len(records) == count and (end := records[-1].offset + 1) < chunk.stop:
            self._chunks.insert(1, Chunk(acquisition, batch, end, chunk.stop, take))
            chunk.stop = end
        chunk.records = records
        # Compaction and markers leave offsets that have no record.
        if len(records) < chunk.stop - chunk.first:
            for before, after in pairwise([chunk.first - 1, *map(offset_of, records), chunk.stop]):
                self._pass_over(acquisition, before + 1, after)
        if records:
            self._gaps_in_a_row = 0

    def _cut(
        self, acquisitions: Sequence[tuple[Acquisition, int, int]], batches: list[Batch]
    ) -> Iterator[Chunk]:
        index = 0
        for acquisition, first, stop in acquisitions:
            while first < stop and index < len(batches):
                batch = batches[index]
                if batch.last_offset < first:
                    index += 1
                    continue
                if batch.base_offset > first:
                    self._pass_over(acquisition, first, min(batch.base_offset, stop))
                    first = batch.base_offset
                if first < (end := min(batch.last_offset + 1, stop)):
                    yield Chunk(acquisition, batch, first, end)
                    first = end
            if first < stop:  # Nothing shows that these have no record, so they must come again.
                acquisition.settle(first, stop, Kind.GIVE_BACK)

    def _pass_over(self, acquisition: Acquisition, first: int, stop: int) -> None:
        acquisition.settle(first, stop, Kind.GAP)
        self._gaps_in_a_row += stop - first


def _placed(error: KafkaError, chunk: Chunk) -> KafkaError:
    partition = chunk.acquisition.key.partition
    text = f"Cannot read {describe(partition, [chunk.rest()])}, which is released: {error}"
    if isinstance(error, CorruptRecordError):
        topic, number = partition
        return CorruptRecordError(text, topic=topic, partition=number, offset=chunk.first)
    is_count = isinstance(error, TooManyElementsError)
    setting = "max_batch_elements" if is_count else "max_decompressed_bytes"
    return RecordTooLargeError(f"{text}. Raise {setting}")
