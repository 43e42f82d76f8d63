"""What one share group has acquired and settled in one partition (KIP-932)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages.share_fetch import AcquiredRecords
from aiokafkalite._runtime.waiting import NEVER, now
from aiokafkalite.testing._batches import Batch
from aiokafkalite.testing._cluster import Partition
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._settings import GroupConfig

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)


class Acknowledgement(Protocol):
    first_offset: int
    last_offset: int
    acknowledge_types: list[int]


class Limits(NamedTuple):
    records: int
    is_exact: bool
    size: int  # in bytes, which the first batch may exceed


@dataclass
class Acquisition:
    batches: list[Batch] = field(default_factory=list)
    ranges: list[AcquiredRecords] = field(default_factory=list)
    count: int = 0
    size: int = 0

    def add(self, batch: Batch, offset: int, delivery_count: int) -> None:
        self.count += 1
        self.carry(batch)
        last = self.ranges[-1] if self.ranges else None
        if last and (last.last_offset + 1, last.delivery_count) == (offset, delivery_count):
            last.last_offset = offset
        else:
            self.ranges.append(
                AcquiredRecords(
                    first_offset=offset, last_offset=offset, delivery_count=delivery_count
                )
            )

    def carry(self, batch: Batch) -> None:
        if not self.batches or self.batches[-1] is not batch:
            self.batches.append(batch)
            self.size += len(batch.data)


@dataclass(slots=True)
class _Record:
    delivery_count: int = 0
    member_id: str | None = None
    lock_deadline: float = NEVER


class SharePartition:
    """There are no timers: each use first catches up with the clock, the leader and the log."""

    def __init__(self, partition: Partition, config: GroupConfig, start: int | None = None) -> None:
        self._partition = partition
        self._config = config
        self._has_started = start is not None
        self._next_offset = start or 0  # the first that was never acquired
        self._unsettled: dict[int, _Record] = {}  # by offset, in order
        self._leader_epoch = partition.leader_epoch

    @property
    def next_expiry(self) -> float:
        return min((each.lock_deadline for each in self._unsettled.values()), default=NEVER)

    def progress(self) -> tuple[int, int]:
        """Return the start offset and the lag, which are -1 until the first fetch."""
        if not self._has_started:
            return -1, -1
        self._catch_up()
        unread = self._partition.log.end_offset - self._next_offset
        return self._start_offset, unread + len(self._unsettled)

    def acquire(self, member_id: str, limits: Limits) -> Acquisition:
        if not self._has_started:
            self._has_started, self._next_offset = True, self._first_offset()
        self._catch_up()
        config, found = self._config, Acquisition()
        deadline = now() + config.lock_duration_ms / 1000
        limit = config.number("share.delivery.count.limit")
        window = config.number("share.partition.max.record.locks")
        for batch, offset in self._on_offer(found):
            is_new_batch = not found.batches or found.batches[-1] is not batch
            if is_new_batch and found.count and found.size + len(batch.data) > limits.size:
                break
            window_end = next(iter(self._unsettled), offset) + window
            is_past_window = batch.base_offset >= max(window_end, self._next_offset)
            is_full = found.count >= limits.records or is_past_window
            if is_full and (is_new_batch or limits.is_exact):
                break
            record = self._unsettled.get(offset) or _Record()
            # On its last delivery a record comes alone, so that it takes no other down with it.
            is_last = limit > 2 and record.delivery_count + 1 >= limit
            if is_last and found.count:
                break
            record.delivery_count += 1
            record.member_id, record.lock_deadline = member_id, deadline
            self._unsettled[offset] = record
            self._next_offset = max(self._next_offset, offset + 1)
            found.add(batch, offset, record.delivery_count)
            if is_last:
                break
        return found

    def acknowledge(self, member_id: str, ranges: Sequence[Acknowledgement]) -> None:
        """Apply all of them, or refuse them all."""
        self._catch_up()
        changes = [change for each in ranges for change in self._checked(member_id, each)]
        for offset, kind in changes:
            if kind == RENEW:
                self._unsettled[offset].lock_deadline = now() + self._config.lock_duration_ms / 1000
            elif kind == RELEASE:
                self._release(offset)
            else:
                del self._unsettled[offset]

    def release_all(self, member_id: str) -> None:
        self._catch_up()
        for offset, record in list(self._unsettled.items()):
            if record.member_id == member_id:
                self._release(offset)

    @property
    def _start_offset(self) -> int:
        return next(iter(self._unsettled), self._next_offset)

    def _first_offset(self) -> int:
        log, policy = self._partition.log, self._config.text("share.auto.offset.reset")
        return log.start_offset if policy == "earliest" else log.end_offset

    def _on_offer(self, found: Acquisition) -> Iterator[tuple[Batch, int]]:
        """Yield the offsets that are available. Aborted ones are not, but travel with the rest."""
        log, unsettled = self._partition.log, self._unsettled
        read_committed = self._config.text("share.isolation.level") == "read_committed"
        available = (offset for offset, each in unsettled.items() if each.member_id is None)
        first = next(available, self._next_offset)
        for batch in log.batches(first, log.readable_end(read_committed)):
            if read_committed and not batch.is_control and log.is_aborted(batch):
                self._next_offset = max(self._next_offset, batch.last_offset + 1)
                if found.count:
                    found.carry(batch)
                continue
            for offset in range(max(first, batch.base_offset), batch.last_offset + 1):
                record = unsettled.get(offset)
                if offset >= self._next_offset or (record and record.member_id is None):
                    yield batch, offset

    def _checked(self, member_id: str, given: Acknowledgement) -> Iterator[tuple[int, int]]:
        first, last, kinds = given.first_offset, given.last_offset, given.acknowledge_types
        start = self._start_offset
        if last < start:
            return
        require(self._unsettled, ErrorCode.INVALID_RECORD_STATE, "No record is acquired")
        message = f"Offset {last} is past the acquired records"
        require(last < self._next_offset, ErrorCode.INVALID_REQUEST, message)
        may_renew = self._config.text("share.renew.acknowledge.enable") == "true"
        message = "The group does not allow locks to be renewed"
        require(may_renew or RENEW not in kinds, ErrorCode.INVALID_RECORD_STATE, message)
        for offset in range(max(first, start), last + 1):
            record = self._unsettled.get(offset)
            if record is None or record.member_id != member_id:
                message = f"Offset {offset} is not acquired by this member"
                raise Refusal(ErrorCode.INVALID_RECORD_STATE, message)
            yield offset, kinds[offset - first if len(kinds) > 1 else 0]

    def _release(self, offset: int) -> None:
        record = self._unsettled[offset]
        record.member_id, record.lock_deadline = None, NEVER
        if record.delivery_count >= self._config.number("share.delivery.count.limit"):
            del self._unsettled[offset]

    def _catch_up(self) -> None:
        log, time = self._partition.log, now()
        has_moved = self._leader_epoch != self._partition.leader_epoch
        self._leader_epoch = self._partition.leader_epoch
        for offset, record in list(self._unsettled.items()):
            is_deleted = offset < log.start_offset and (has_moved or record.member_id is None)
            if is_deleted or offset >= log.end_offset:
                del self._unsettled[offset]
            elif record.lock_deadline <= time:
                self._release(offset)
            elif has_moved and record.member_id is not None:
                # An acquisition is not stored, so a new leader knows nothing of it.
                self._unsettled[offset] = _Record(record.delivery_count - 1)
        self._next_offset = min(max(self._next_offset, log.start_offset), log.end_offset)
