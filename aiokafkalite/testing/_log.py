"""The log of one partition. All replicas share it, so its end is also the high watermark."""

from bisect import bisect_left
from collections.abc import Iterator

from aiokafkalite.testing._batches import Batch
from aiokafkalite.testing._producers import AbortedRange, Producers


class Log:
    def __init__(self) -> None:
        self.start_offset = 0
        self.end_offset = 0
        self.producers = Producers()
        self._batches: list[Batch] = []
        self._epoch_starts = {0: 0}  # in rising order; the last is the current leader's

    @property
    def last_stable_offset(self) -> int:
        first_open = min(self.producers.open_transactions.values(), default=self.end_offset)
        return max(first_open, self.start_offset)

    @property
    def size(self) -> int:
        return sum(len(batch.data) for batch in self._batches)

    def readable_end(self, read_committed: bool) -> int:
        return self.last_stable_offset if read_committed else self.end_offset

    def append(self, batch: Batch) -> None:
        self._batches.append(batch)
        self.end_offset = batch.last_offset + 1
        self.producers.observe(batch)

    def batches(self, start: int, end: int) -> Iterator[Batch]:
        """Yield the batches from the one that holds `start` to the last one before `end`."""
        for index in range(self._index(start), self._index(end)):
            yield self._batches[index]

    def aborted(self, start: int, end: int) -> list[AbortedRange]:
        """Return the aborted transactions that overlap a range of offsets."""
        aborted = self.producers.aborted
        first = bisect_left(aborted, start, key=lambda each: each.marker_offset)
        return [each for each in aborted[first:] if each.first_offset < end]

    def is_aborted(self, batch: Batch) -> bool:
        return batch.is_transactional and any(
            each.producer_id == batch.producer_id
            for each in self.aborted(batch.base_offset, batch.last_offset + 1)
        )

    def begin_epoch(self, epoch: int) -> None:
        # An epoch that wrote nothing leaves no trace.
        kept = {old: start for old, start in self._epoch_starts.items() if start < self.end_offset}
        self._epoch_starts = {**kept, epoch: self.end_offset}

    def epoch_at(self, offset: int) -> int:
        started = (epoch for epoch, start in self._epoch_starts.items() if start <= offset)
        return max(started, default=-1)

    def end_of_epoch(self, epoch: int) -> tuple[int, int]:
        """Return the latest epoch up to `epoch` and where it ends, or -1 twice (KIP-279)."""
        if epoch == max(self._epoch_starts):
            return epoch, self.end_offset
        later = [each for each in self._epoch_starts if each > epoch]
        if epoch < 0 or not later:
            return -1, -1
        known = max((each for each in self._epoch_starts if each <= epoch), default=epoch)
        return known, self._epoch_starts[later[0]]

    def delete_before(self, offset: int) -> None:
        if offset <= self.start_offset:
            return
        self.start_offset = offset
        del self._batches[: self._index(offset)]
        first = self.epoch_at(offset)
        starts = self._epoch_starts.items()
        self._epoch_starts = {
            epoch: max(start, offset) for epoch, start in starts if epoch >= first
        }

    def truncate(self, offset: int) -> None:
        """Drop the batch that holds `offset` and all after it. A new epoch must begin next."""
        kept = self._batches[: self._index(offset)]
        self._batches, self.producers, self.end_offset = [], Producers(), self.start_offset
        for batch in kept:
            self.append(batch)

    def _index(self, offset: int) -> int:
        return bisect_left(self._batches, offset, key=lambda batch: batch.last_offset)
