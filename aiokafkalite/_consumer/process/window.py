"""The records of one partition that `process` has taken, from the first unfinished one on."""

import asyncio
import math
from collections import deque
from collections.abc import Hashable, Iterable
from itertools import repeat
from operator import attrgetter

import msgspec

from ..._runtime.waiting import NEVER, Signal, now
from ...types import OffsetAndMetadata
from ..read.cursor import RECORD_OVERHEAD, offset_of
from ..state.partition import PartitionState, Record, place_of
from ..state.poll_state import Unfinished

_size_of = attrgetter("_size")


class Work(msgspec.Struct, eq=False):
    window: "Window"
    record: Record | None
    """None once it is finished."""
    offset: int
    size: int
    ordering_key: Hashable | None
    taken_at: float

    def is_wanted(self) -> bool:
        window = self.window
        return self.offset <= window.cutoff and not window.state.tenure.has_ended

    def begin(self) -> bool:
        window, offset = self.window, self.offset
        if offset > window.cutoff or window.state.tenure.has_ended:
            return False
        if offset > window.highest_begun:
            window.highest_begun = offset
        return True

    async def pause(self, seconds: float) -> bool:
        return await self.window.pause(self, seconds)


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
        self._unfinished = 0
        self._is_full = False
        self._drain_deadline = NEVER
        self._cut = Signal()

    def add(
        self, records: list[Record], ordering_keys: Iterable[Hashable | None]
    ) -> tuple[list[Work], int]:
        """Return the work for `records`, and the memory that it takes."""
        sizes = [RECORD_OVERHEAD + size for size in map(_size_of, records)]
        offsets = map(offset_of, records)
        works = list(map(Work, repeat(self), records, offsets, sizes, ordering_keys, repeat(now())))
        self._work += works
        self.outstanding += len(works)
        self._unfinished += len(works)
        return works, sum(sizes)

    async def pause(self, work: Work, seconds: float) -> bool:
        """Wait before a retry, unless that would only hold up a hand-over and then be cancelled."""
        due = now() + seconds
        if await self._cut.until(lambda: self._drain_deadline <= due or not work.is_wanted(), due):
            self.cut_off(work.offset - 1)  # Nothing with the record's key may overtake it.
            return False
        await asyncio.sleep(0)  # The delay may be zero, and the handler may never suspend.
        return True

    def cut_off(self, offset: int) -> None:
        self.cutoff = min(self.cutoff, offset)
        self._cut.notify()

    def drain_by(self, deadline: float) -> None:
        self._drain_deadline = min(self._drain_deadline, deadline)
        # Dropping what lies before a record that was begun would have that one read again.
        self.cut_off(self.highest_begun)

    def unfinished(self) -> Unfinished | None:
        try:
            return Unfinished(self._unfinished, self._work[0].taken_at)
        except IndexError:  # Another thread could not rely on a check made beforehand.
            return None

    def release(self) -> bool:
        """Count one piece of work as no longer queued or running; tell whether it was the last."""
        self.outstanding -= 1
        return not self.outstanding

    def finish(self, work: Work) -> bool:
        """Return whether that has made room for more."""
        work.record = None
        self._unfinished -= 1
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
