"""Shares the budget out among the partitions that have records, and makes room when it is full."""

from collections import Counter
from collections.abc import Iterable

from ..._config.consumer import ConsumerSettings
from ..._runtime.waiting import NEVER, Backoff, now
from ..state.assignment import Assignment
from ..state.buffer import Budget, FetchBuffer
from ..state.partition import PartitionState

_SMALLEST_PART = 128 * 1024
"""Below this, the work for each partition of a reply begins to outweigh that for its records."""
_SEARCH_INTERVAL = 0.05
_PATIENCE_MS = 250, 30_000


class BudgetShares:
    def __init__(self, budget: Budget, assignment: Assignment, settings: ConsumerSettings) -> None:
        self.retry_at = NEVER
        """When `grant` may do better than it last did, if nothing else happens."""
        self._budget = budget
        self._assignment = assignment
        self._settings = settings
        self._claimants: set[PartitionState] = set()
        """The partitions that hold fetched bytes, or for which a fetch may bring some."""
        self._next_search_at = 0.0
        self._patience = Backoff(*_PATIENCE_MS)
        self._drop_at = NEVER
        self._dropped_at = 0.0

    def count(self, state: PartitionState, *, is_claimant: bool) -> None:
        if is_claimant:
            self._claimants.add(state)
        else:
            self._claimants.discard(state)

    def buffer_limit(self) -> int:
        """Return how much a partition may have unread and still be fetched."""
        part = self._budget.limit // (2 * max(1, len(self._claimants)))
        return min(part, self._settings["max_partition_fetch_bytes"])

    def part(self, batch_size: int) -> int:
        """Return each partition's part of the budget, given how large batches have been.

        With `buffer_limit`, it lets all claimants together fill three quarters of the budget. Small
        parts cost CPU, and are needless where no partition's data is left lying.
        """
        limit, most = self._budget.limit, self._settings["max_partition_fetch_bytes"]
        part = max(limit // (4 * max(1, len(self._claimants))), min(_SMALLEST_PART, limit // 512))
        part = most if self._assignment.is_read_in_turn else min(part, most)
        if batch_size > part // 16:
            # A broker cuts the last batch at the limit, and that piece is fetched again.
            part = max(1, part // batch_size) * (batch_size + batch_size // 64)
        return max(1, part, self._settings["fetch_min_bytes"])

    def partition_limit(self, part: int, buffer: FetchBuffer) -> int:
        """Return how much to ask for: `part`, doubled until the next batch fits."""
        wanted = max(part, 2 * buffer.next_batch_exceeds)
        return min(wanted, self._settings["max_partition_fetch_bytes"])

    def grant(self, size: int, waiting: Iterable[PartitionState]) -> int:
        """Return how much of `size` a fetch for `waiting` may ask for, or 0 if it has to wait."""
        budget, least = self._budget, max(1, size // 4)
        self.retry_at = NEVER
        if budget.free >= least:
            self._drop_at = NEVER
        elif not self._assignment.has_wanted_bytes():
            self._make_room(least, waiting)
        return min(size, budget.free) if budget.free >= least else 0

    def _make_room(self, size: int, waiting: Iterable[PartitionState]) -> None:
        """What nobody is reading, such as a paused partition, must not starve the rest."""
        if now() < self._next_search_at:
            self.retry_at = self._next_search_at
            return
        if not all(state.buffer.size for state in waiting):
            holders = sorted(
                (state for state in self._claimants if state.buffer.size),
                key=lambda state: -state.buffer.size,
            )
            _compact(holders)
            # `process` comes back to its partitions by itself, and is given time for that.
            busy = [state for state in holders if state.is_readable and state.is_in_process]
            self._drop([s for s in holders if not (s.is_readable and s.is_in_process)], size)
            if self._budget.free < size and busy and self._is_out_of_patience():
                self._drop(busy, size)
            if self._budget.free < size:
                _compact(holders)
        if self._budget.free < size:
            self._next_search_at = now() + _SEARCH_INTERVAL

    def _drop(self, states: list[PartitionState], size: int) -> None:
        missing = size - self._budget.free
        for state in states:
            if missing <= 0:
                return
            missing -= state.buffer.size
            self._assignment.refetch(state)

    def _is_out_of_patience(self) -> bool:
        """Each drop that soon follows another is waited for twice as long."""
        if self._drop_at == NEVER:
            if now() - self._dropped_at > 2 * _PATIENCE_MS[1] / 1000:
                self._patience.reset()
            self._drop_at = now() + self._patience.delay(self._patience.failures + 1)
        if now() < self._drop_at:
            self.retry_at = self._drop_at
            return False
        self._patience.next()
        self._drop_at, self._dropped_at = NEVER, now()
        return True


def _compact(states: list[PartitionState]) -> None:
    """Copy what is unread out of the responses that are partly read, which frees those."""
    fetches = [fetch for state in states for fetch in state.buffer.fetches]
    needed: Counter[object] = Counter()
    for fetch in fetches:
        needed[fetch.lease] += fetch.size_alone
    for fetch in [each for each in fetches if needed[each.lease] < 0.9 * each.lease.size]:
        fetch.detach()
