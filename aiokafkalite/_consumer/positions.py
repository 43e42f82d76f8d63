"""Where the consumer stands in each partition. The group, fetcher and reader meet only here."""

from collections.abc import Callable, Iterable
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, TypeAlias

from .._cluster import offsets
from .._protocol.primitives import NO_UUID
from .._records.loops import handover
from .._records.public import ConsumerRecord
from .._runtime.waiting import Signal
from ..errors import ClientStateError
from ..types import OffsetAndMetadata, TopicPartition
from .buffer import PartitionBuffer
from .commit_queue import Tenure

Record: TypeAlias = ConsumerRecord[Any, Any]


class Target(IntEnum):
    """A position to look up, other than a timestamp. ListOffsets knows the first two."""

    LATEST = offsets.LATEST
    EARLIEST = offsets.EARLIEST
    COMMITTED = -100


class Phase(Enum):
    ARRIVING = auto()
    """The assigned listener has yet to return."""
    OPEN = auto()
    LEAVING = auto()


class Replica(NamedTuple):
    """The follower that a leader told us to read from (KIP-392)."""

    node_id: int
    leader_epoch: int
    expires_at: float


class PartitionState(handover.Place):
    """One partition, for one period of ownership."""

    def __init__(self, partition: TopicPartition, phase: Phase) -> None:
        self.partition = partition
        self.tenure = Tenure()
        self.phase = phase
        self.was_opened = phase is Phase.OPEN
        self.is_paused = False
        self.is_unsubscribed = False
        self.seeks = 0
        """Counts seeks, so that nothing begun before one is applied after it."""
        self.target: int | None = Target.COMMITTED
        """What to look up while the position is unknown: a `Target` or a timestamp."""
        self.is_resolving = False
        self.is_leaderless = False
        self.buffer = PartitionBuffer(-1, -1)
        self.unfinished: OffsetAndMetadata | None = None
        """The first record of the last `poll`."""
        self.in_progress: Callable[[], OffsetAndMetadata | None] | None = None
        """Gives the first record that `process` has yet to finish."""
        self.commit_floor = -1
        """Auto-commit has nothing to say at or below this offset."""
        self.committed_at = 0.0
        self.topic_id = NO_UUID
        self.high_watermark: int | None = None
        self.last_stable_offset: int | None = None
        self.replica: Replica | None = None
        self.retry_at = 0.0
        self.failures = 0
        self.fetched_at = 0.0
        self.starved_since: float | None = None
        self._offset = -1
        self._epoch: int | None = None
        self._vouched: OffsetAndMetadata | None = None

    @property
    def offset(self) -> int:
        """The next offset to hand over; meaningless while there is a `target`."""
        return self._offset if self.last is None else self.last.offset + 1

    @property
    def is_flowing(self) -> bool:
        return self.phase is Phase.OPEN and not (self.is_paused or self.is_unsubscribed)

    def open(self) -> None:
        self.phase, self.was_opened = Phase.OPEN, True

    def advance(self, offset: int, epoch: int | None) -> None:
        self._offset, self._epoch, self.last = offset, epoch, None

    def handed_over(self) -> OffsetAndMetadata | None:
        """Return what follows everything that the application was given."""
        if self.target is not None:
            return None
        epoch = self._epoch if self.last is None else self.last.leader_epoch
        return _earliest(OffsetAndMetadata(self.offset, "", epoch), self._first_in_progress())

    def finished(self) -> OffsetAndMetadata | None:
        """Return what follows everything that the application is done with."""
        position = self.handed_over()
        return position and _earliest(position, self._first_held())

    def vouch_for(self, committed: OffsetAndMetadata) -> None:
        """Count what the application commits as finished, so that no later commit falls behind."""
        position = self.handed_over()
        self._vouched = position and _earliest(position, committed._replace(metadata=""))

    def move(self, offset: int, epoch: int | None) -> None:
        """Set the position, without counting the last hand-over as finished."""
        self.unfinished, self._vouched = self._first_held(), None
        self.advance(offset, epoch)

    def discard_buffer(self) -> None:
        """Forget what was fetched, and fetch again from the position."""
        epoch = self._epoch if self.last is None else self.last.leader_epoch
        self.buffer.clear()
        self.buffer = PartitionBuffer(self.offset, -1 if epoch is None else epoch)
        self.starved_since = None

    def _first_held(self) -> OffsetAndMetadata | None:
        last, vouched = self.last, self._vouched
        held = self.unfinished if last is None else place_of(last)
        return vouched if held and vouched and vouched.offset > held.offset else held

    def _first_in_progress(self) -> OffsetAndMetadata | None:
        return self.in_progress() if self.in_progress else None


def place_of(record: Record) -> OffsetAndMetadata:
    return OffsetAndMetadata(record.offset, "", record.leader_epoch)


def _earliest(one: OffsetAndMetadata, other: OffsetAndMetadata | None) -> OffsetAndMetadata:
    return other if other is not None and other.offset < one.offset else one


Bound: TypeAlias = Callable[[PartitionState], float]
"""Gives the offset before which a read stops in a partition."""


class Positions:
    def __init__(self) -> None:
        self.states: dict[TopicPartition, PartitionState] = {}
        self.changed = Signal()
        """The assignment changed, or a partition's position, phase or pause did."""
        self.readable = Signal()
        """A waiting read may be able to go on."""
        self.ran_dry = Signal()
        """A read begins to wait: nothing that is still buffered is of use to it."""
        self.stocked: dict[PartitionState, None] = {}
        """The partitions that may have something to read, in the order of their turns."""
        self.run = handover.Run()
        """Whatever could make it wrong to hand these over calls `interrupt`."""
        self.handed_count = 0
        """Records handed over so far, counting those still in `run`."""
        self.bound: Bound | None = None
        """That of the latest read."""
        self.error: Exception | None = None
        """A problem of the subscription as a whole, for the next read to raise."""

    def __getitem__(self, partition: TopicPartition) -> PartitionState:
        state = self.states.get(partition)
        if state is None:
            raise ClientStateError(
                f"{partition} is not assigned to this consumer. Call assign() first or, in a "
                "group, await wait_for_assignment() and use the partitions that it returns"
            )
        return state

    def add(self, partitions: Iterable[TopicPartition], phase: Phase) -> list[PartitionState]:
        added = [PartitionState(tp, phase) for tp in sorted(partitions)]
        self.states.update((state.partition, state) for state in added)
        self.notify()
        return added

    def remove(self, states: Iterable[PartitionState]) -> None:
        for state in states:
            if self.states.get(state.partition) is state:
                del self.states[state.partition]
            state.phase = Phase.LEAVING
            state.seeks += 1
            state.discard_buffer()
            self.stocked.pop(state, None)
        self.notify()

    def seek(self, state: PartitionState, offset: int, epoch: int | None = None) -> None:
        buffer = state.buffer
        # A skip forward within what is fetched, as past a bad record, needs no new fetch.
        is_buffered = state.target is None and state.offset < offset <= buffer.next_offset
        state.move(offset, epoch)
        if not is_buffered or buffer.error is not None:
            state.discard_buffer()
        self._note_seek(state, None)

    def look_up(self, state: PartitionState, target: int) -> None:
        state.move(-1, None)
        state.discard_buffer()
        self._note_seek(state, target)

    def refetch(self, state: PartitionState) -> None:
        state.discard_buffer()
        self.notify()

    def fail(self, state: PartitionState, error: Exception) -> None:
        state.buffer.error = error
        self.stock(state)
        self.changed.notify()

    def stock(self, state: PartitionState) -> None:
        self.stocked[state] = None
        self.readable.notify()

    def is_wanted(self, state: PartitionState) -> bool:
        return state.is_flowing and (self.bound is None or state.offset < self.bound(state))

    def interrupt(self) -> None:
        self.handed_count -= len(self.run.records)
        self.run.records.clear()

    def notify(self) -> None:
        self.interrupt()
        self.changed.notify()
        self.readable.notify()

    def _note_seek(self, state: PartitionState, target: int | None) -> None:
        state.target = target
        state.seeks += 1
        state.is_resolving = False
        state.commit_floor = -1
        state.retry_at = 0.0
        self.notify()
