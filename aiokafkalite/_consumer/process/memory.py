"""Shares out the memory for records that were taken and are not yet done with."""

from collections.abc import Callable, Iterable

from ..state.assignment import Assignment
from ..state.partition import PartitionState


class MemoryShares:
    """Half of the limit goes to whichever partition asks first, and a quarter is kept in equal
    parts for all of them. The rest is for the records that reach over the end of a part.

    A partition that runs out waits for some room rather than for any, which keeps reads from
    shrinking to one record.
    """

    def __init__(
        self, limit: int, assignment: Assignment, wake: Callable[[Iterable[PartitionState]], None]
    ) -> None:
        self._limit = limit
        self._states = assignment.states
        self._wake = wake
        self._total = 0
        self._used: dict[PartitionState, int] = {}
        self._waiting: dict[PartitionState, None] = {}
        self._is_exhausted = False
        self._freed = 0
        """Bytes given back since all that wait were last woken."""

    def room(self, state: PartitionState) -> float:
        """Return how many more bytes `state` may take."""
        part = self._limit / (4 * max(1, len(self._states)))
        own = part - self._used.get(state, 0)
        common = self._limit / 2 + 2 * part - self._total
        return min(self._limit - self._total, max(own, common))

    def admits(self, state: PartitionState) -> bool:
        """Tell whether `state` may take more. If not, it is woken once it may."""
        if self._is_exhausted or self.room(state) <= 0:
            self._waiting[state] = None
        return state not in self._waiting

    def charge(self, state: PartitionState, size: int) -> None:
        self._used[state] = self._used.get(state, 0) + size
        self._total += size
        self._is_exhausted = self._total >= self._limit

    def release(self, state: PartitionState, size: int) -> None:
        self._total -= size
        if used := self._used[state] - size:
            self._used[state] = used
        else:
            del self._used[state]
        if not self._waiting and not self._is_exhausted:
            return
        self._freed += size
        if self._total <= 0.9 * self._limit and (
            self._is_exhausted or self._freed >= 0.1 * self._limit
        ):
            waiting, self._waiting = self._waiting, {}
            self._is_exhausted, self._freed = False, 0
            self._wake(waiting)
        elif state in self._waiting and not self._is_exhausted and self.room(state) > 0.1 * used:
            del self._waiting[state]
            self._wake((state,))
