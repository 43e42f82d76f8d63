"""Tells which batches of one fetch belong to aborted transactions. Brokers leave that to us."""

from collections.abc import Iterable

from ..._protocol.messages.fetch import AbortedTransaction
from ..._records.batch import Batch


class AbortFilter:
    def __init__(self, aborted: Iterable[AbortedTransaction]) -> None:
        # Not every broker sorts the list.
        self._upcoming = sorted(((a.first_offset, a.producer_id) for a in aborted), reverse=True)
        self._aborting: set[int] = set()

    def is_aborted(self, batch: Batch) -> bool:
        """Must be asked of every batch, in order."""
        while self._upcoming and self._upcoming[-1][0] <= batch.last_offset:
            self._aborting.add(self._upcoming.pop()[1])
        return batch.is_transactional and batch.producer_id in self._aborting

    def on_abort_marker(self, batch: Batch) -> None:
        self._aborting.discard(batch.producer_id)
