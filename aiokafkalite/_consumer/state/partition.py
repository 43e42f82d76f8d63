"""One assigned partition: the position in it, and how much of what was handed over is finished."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, TypeAlias

from ..._protocol.primitives import NO_UUID
from ..._records.loops import handover
from ..._records.public import ConsumerRecord
from ..._runtime.waiting import Backoff, now
from ...types import OffsetAndMetadata, TopicPartition
from .buffer import FetchBuffer

Record: TypeAlias = ConsumerRecord[Any, Any]


@dataclass(eq=False, slots=True)
class Tenure:
    """One period of owning a partition. Offsets from one that has ended are never sent."""

    topic_id: bytes = NO_UUID
    """Its offsets are of this topic, and mean nothing in another that takes the name."""
    has_ended: bool = False
    is_ending: bool = False
    """Its last commit is under way, and one made after that may come too late."""
    serial: int = field(default_factory=itertools.count().__next__)
    """Orders tenures. Two overlap when `assign` takes over from a membership that is ending."""

    def begin_ending(self) -> None:
        self.is_ending = True

    def end(self) -> None:
        self.has_ended = True


class Target(IntEnum):
    """A position to look up, other than a timestamp. ListOffsets knows the first two."""

    LATEST = -1
    EARLIEST = -2
    COMMITTED = -100


class Phase(Enum):
    ARRIVING = auto()
    """The assigned listener has yet to return."""
    OPEN = auto()
    LEAVING = auto()


@dataclass(slots=True)
class Retries:
    """When a partition may next be asked about. Fetches and look-ups hold each other back."""

    failures: int = 0
    due_at: float = 0.0

    def note_failure(self, backoff: Backoff | None) -> None:
        """Count a failure, and pause for it unless `backoff` is None."""
        self.failures += 1
        if backoff is not None:
            self.pause(backoff.delay(self.failures))

    def note_success(self) -> None:
        self.failures = 0

    def pause(self, seconds: float) -> None:
        self.due_at = now() + seconds if seconds else 0.0


class PartitionState(handover.Place):
    """One partition, while it is owned. A step of `async for` sets `last`, and nothing else."""

    def __init__(self, partition: TopicPartition, phase: Phase) -> None:
        self.partition = partition
        self.topic_id = NO_UUID
        self.tenure = Tenure()
        self.phase = phase
        self.was_opened = phase is Phase.OPEN
        self.is_paused = False
        self.is_delayed = False
        """A read's gate holds its next record back, as one in a retry topic until it is due."""
        self.is_unsubscribed = False
        self.seeks = 0
        """Counts seeks, so that nothing begun before one is applied after it."""
        self.target: int | None = Target.COMMITTED
        """What to look up while the position is unknown: a `Target` or a timestamp."""
        self.buffer = FetchBuffer(-1, -1)
        self.retries = Retries()
        self.high_watermark: int | None = None
        self.last_stable_offset: int | None = None
        self._offset = -1
        self._epoch: int | None = None
        self._held: OffsetAndMetadata | None = None
        """The first record of the last `poll`."""
        self._committed_by_hand: OffsetAndMetadata | None = None
        self._first_in_process: Callable[[], OffsetAndMetadata | None] | None = None

    @property
    def offset(self) -> int:
        """The next offset to hand over; meaningless while there is a `target`."""
        last = self.last  # It is read once, since `metrics()` may run in another thread.
        return self._offset if last is None else last.offset + 1

    @property
    def is_readable(self) -> bool:
        return self.phase is Phase.OPEN and not (
            self.is_paused or self.is_delayed or self.is_unsubscribed
        )

    @property
    def is_recreated(self) -> bool:
        """The position is still one in a deleted topic, whose name another has taken."""
        return self.topic_id not in (self.tenure.topic_id, NO_UUID)

    @property
    def is_in_process(self) -> bool:
        return self._first_in_process is not None

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        self.was_opened |= phase is Phase.OPEN

    def set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused

    def set_delayed(self, is_delayed: bool) -> None:
        self.is_delayed = is_delayed

    def set_subscribed(self, is_subscribed: bool) -> None:
        self.is_unsubscribed = not is_subscribed

    def set_topic_id(self, topic_id: bytes) -> None:
        self.topic_id = topic_id
        if self.tenure.topic_id == NO_UUID:
            self.tenure.topic_id = topic_id

    def note_ends(self, high_watermark: int, last_stable_offset: int) -> None:
        if high_watermark >= 0:
            self.high_watermark = high_watermark
        if last_stable_offset >= 0:
            self.last_stable_offset = last_stable_offset

    # The position.

    def advance(self, offset: int, epoch: int | None) -> None:
        self._offset, self._epoch, self.last = offset, epoch, None

    def move(self, offset: int, epoch: int | None) -> None:
        """Set the position, without counting the last hand-over as finished."""
        self._held, self._committed_by_hand = self._first_held(), None
        self.advance(offset, epoch)

    def seek(self, offset: int, epoch: int | None, target: int | None) -> None:
        """Go to `offset` or, with an offset of -1, to a `target` that has to be looked up."""
        if self.is_recreated and not self.tenure.has_ended:
            self.tenure.end()
            self.tenure = Tenure(self.topic_id, is_ending=self.tenure.is_ending)
        # A skip forward within what is fetched, as past a bad record, needs no new fetch.
        is_buffered = self.target is None and self.offset < offset <= self.buffer.next_offset
        self.move(offset, epoch)
        if not is_buffered or self.buffer.error is not None:
            self.discard_buffer()
        self.target = target
        self.seeks += 1
        self.is_delayed = False
        self.retries.pause(0)

    def retarget(self, target: Target) -> None:
        """Look up another target that means the same position. This is no seek."""
        self.target = target

    def discard_buffer(self) -> None:
        """Forget what was fetched, and fetch again from the position."""
        epoch = self._epoch if self.last is None else self.last.leader_epoch
        error = self.buffer.error
        self.buffer.clear()
        self.buffer = FetchBuffer(self.offset, -1 if epoch is None else epoch)
        if self.is_recreated:  # No fetch would bring this error again.
            self.buffer.set_error(error)

    # What is finished.

    def handed_over(self) -> OffsetAndMetadata | None:
        """Return what follows everything that the application was given."""
        if self.target is not None:
            return None
        epoch = self._epoch if self.last is None else self.last.leader_epoch
        in_process = self._first_in_process() if self._first_in_process else None
        return _earliest(OffsetAndMetadata(self.offset, "", epoch), in_process)

    def finished(self) -> OffsetAndMetadata | None:
        """Return what follows everything that the application is done with."""
        position = self.handed_over()
        return position and _earliest(position, self._first_held())

    def held_count(self) -> int:
        """Return over how many offsets the last `poll` reaches, while they are unfinished."""
        first = self._first_held() if self.last is None else None
        return 0 if first is None else max(0, self.offset - first.offset)

    def hold(self, first: OffsetAndMetadata) -> None:
        """Count the records from `first` on as unfinished, until `finish_held`."""
        self._held = self._held or first

    def finish_held(self) -> None:
        if (last := self.last) is not None:
            self.advance(last.offset + 1, last.leader_epoch)
        self._held = None

    def finish_before(self, committed: OffsetAndMetadata) -> None:
        """Count what the application commits as finished, so that no later commit falls behind."""
        position = self.handed_over()
        self._committed_by_hand = position and _earliest(position, committed._replace(metadata=""))

    def track(self, first_unfinished: Callable[[], OffsetAndMetadata | None] | None) -> None:
        """For as long as `process` runs, ask it which record is the first unfinished one."""
        self._first_in_process = first_unfinished

    def _first_held(self) -> OffsetAndMetadata | None:
        last, committed = self.last, self._committed_by_hand
        held = self._held if last is None else place_of(last)
        return committed if held and committed and committed.offset > held.offset else held


def place_of(record: Record) -> OffsetAndMetadata:
    return OffsetAndMetadata(record.offset, "", record.leader_epoch)


def _earliest(one: OffsetAndMetadata, other: OffsetAndMetadata | None) -> OffsetAndMetadata:
    return other if other is not None and other.offset < one.offset else one
