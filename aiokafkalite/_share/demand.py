"""How many records to acquire, with no I/O.

Each acquisition uses up one of a record's deliveries, and keeps the record from other members. So
nothing is fetched until the application asks, and little more than it asks for.
"""

import math

from .._runtime.waiting import NEVER, Signal

SHORT_WAIT_MS = 20
"""The time that a fetch gives a broker to find records that are already there."""
_HORIZON = 0.1
"""The seconds of work that are fetched ahead, which hides the time that a fetch takes."""
_AHEAD_OF_REDELIVERIES = 100
_MEMORY = 0.3
"""The seconds over which finished records count."""
_BULK = 2000
"""Whoever gets through this many within the horizon can take whole batches, as they come."""
_MOST_AHEAD = 20_000


class Demand:
    """The number of records that the reader wants now, and is not getting from the buffer."""

    def __init__(self) -> None:
        self.records = 0
        self.is_exact = True
        """If not, a broker rounds up to whole batches, which costs it and us far less."""
        self.deadline = NEVER
        """When the reader stops waiting. A fetch that outlasted it would lock records in vain."""
        self.grew = Signal()

    def set(self, records: int, ahead: int = 0, deadline: float = NEVER) -> None:
        """Ask for `records`, given how many `ReadAhead` allows."""
        self.deadline = deadline
        before, self.records, self.is_exact = self.records, records, not is_bulk(ahead)
        if records > before:
            self.grew.notify()


class ReadAhead:
    """Judges from the application's speed how many records may wait for it."""

    def __init__(self) -> None:
        self._finished = 0.0
        self._finished_at = 0.0
        self._seconds_each = 0.0
        self._delivery_count = 1

    def note_work(self, records: int, seconds: float, time: float) -> None:
        self._finished, self._finished_at = self._lately(time) + records, time
        each = seconds / records
        weight = 0.5 if each > self._seconds_each else 0.1  # Slowness is believed sooner.
        self._seconds_each += weight * (each - self._seconds_each) if self._seconds_each else each

    def note_fetch(self, highest_delivery_count: int) -> None:
        """Records that were delivered before come first, so more of them may follow."""
        self._delivery_count = highest_delivery_count

    def records(self, workers: int, time: float) -> int:
        """Return how many to fetch beyond one for each worker.

        It is never more than were finished of late, so a consumer that is stopped soon after its
        start has fetched little in vain.
        """
        if self._delivery_count > 2:
            return 0
        most = _MOST_AHEAD if self._delivery_count == 1 else _AHEAD_OF_REDELIVERIES
        within_horizon = int(workers * _HORIZON / max(self._seconds_each, 1e-9))
        return min(most, round(self._lately(time)), within_horizon)

    def _lately(self, time: float) -> float:
        return self._finished * math.exp(min(0.0, self._finished_at - time) / _MEMORY)


def is_bulk(ahead: int) -> bool:
    return ahead >= _BULK


def share_out(records: int, takers: int) -> list[int]:
    """Split `records` evenly, with the odd ones for the first takers."""
    each, odd = divmod(max(records, 0), max(takers, 1))
    return [each + (index < odd) for index in range(takers)]
