"""The records of one partition that `process` has taken, from the first unfinished one on."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

from ...types import OffsetAndMetadata
from ..read.cursor import RECORD_OVERHEAD
from ..state.partition import PartitionState, Record, place_of


@dataclass(slots=True, eq=False)
class Work:
    window: "Window"
    record: Record | None
    """None once it is finished."""
    offset: int
    size: int
    ordering_key: Hashable | None


class Window:
    def __init__(self, state: PartitionState, max_ahead: int) -> None:
        self.state = state
        self.seeks = state.seeks
        self.outstanding = 0
        """Work that is queued or running."""
        self.highest_begun = -1
        self.cutoff: float = math.inf
        """No work beyond this offset is begun."""
        self._max_ahead = max_ahead
        self._work: deque[Work] = deque()
        self._is_full = False

    def add(self, record: Record, ordering_key: Hashable | None) -> Work:
        size = RECORD_OVERHEAD + len(record.key or b"") + len(record.value or b"")
        for name, content in record.headers:
            size += len(name) + len(content or b"")
        work = Work(self, record, record.offset, size, ordering_key)
        self._work.append(work)
        self.outstanding += 1
        return work

    def begin(self, work: Work) -> Record:
        assert work.record is not None
        self.highest_begun = max(self.highest_begun, work.offset)
        return work.record

    def cut_off(self, offset: int) -> None:
        self.cutoff = min(self.cutoff, offset)

    def release(self) -> bool:
        """Count one piece of work as no longer queued or running; tell whether it was the last."""
        self.outstanding -= 1
        return not self.outstanding

    def finish(self, work: Work) -> bool:
        """Return whether that has made room for more."""
        work.record = None
        while self._work and self._work[0].record is None:
            self._work.popleft()
        # Waiting for some room, rather than for any, keeps reads from shrinking to one record.
        if self._is_full and (not self._work or self._span() <= 0.9 * self._max_ahead):
            self._is_full = False
            return True
        return False

    def first_unfinished(self) -> OffsetAndMetadata | None:
        record = self._work[0].record if self._work else None
        return None if record is None else place_of(record)

    def bound(self) -> float:
        """Return the offset before which records may be taken."""
        if not self._work:
            self.seeks = self.state.seeks
            return self.state.offset + self._max_ahead if self.state.target is None else math.inf
        self._is_full |= self._span() >= self._max_ahead
        return -math.inf if self._is_full else self._work[0].offset + self._max_ahead

    def _span(self) -> float:
        # Offsets stay in order only if what was taken before a seek is done first.
        is_sought = self.seeks != self.state.seeks
        return math.inf if is_sought else self.state.offset - self._work[0].offset
