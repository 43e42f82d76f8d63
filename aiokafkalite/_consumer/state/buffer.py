"""Fetched bytes that wait to be read, and the one budget that bounds them all."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..._protocol.messages.fetch import AbortedTransaction
from ..._records.batch import Batch, read_batches
from ..._runtime.waiting import Signal, now
from ...errors import CorruptRecordError
from ...types import TopicPartition
from .isolation import AbortFilter

_FETCH_OVERHEAD = 1024
"""About what the objects around fetched bytes take. On a trickle, it dwarfs the data."""


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.freed = Signal()

    @property
    def free(self) -> int:
        return self.limit - self.used

    def charge(self, size: int) -> None:
        self.used += size


@dataclass(slots=True, eq=False)
class Lease:
    """The memory of one fetch response.

    Its partitions are views of one allocation, so all of it counts until the last is done with.
    """

    budget: Budget
    size: int = 0
    holders: int = 1

    def resize(self, size: int) -> None:
        self.budget.charge(size - self.size)
        self.size = size

    def settle(self, received: int) -> None:
        """Go from what was set aside for the response to what it takes."""
        overhead = _FETCH_OVERHEAD * (self.holders - 1)
        self.resize(max(received, min(received + overhead, self.size)))

    def share(self) -> None:
        self.holders += 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self.resize(0)
            self.budget.freed.notify()


class CompletedFetch:
    """One partition's part of a fetch response."""

    __slots__ = ("_batches", "_data", "_head", "_read", "aborts", "lease", "size")

    def __init__(
        self, data: memoryview, aborted: Iterable[AbortedTransaction] | None, lease: Lease
    ) -> None:
        self.size = len(data)
        self.aborts = AbortFilter(aborted) if aborted else None
        self.lease = lease
        self._data = data
        self._read = 0
        self._batches = read_batches(data)
        self._head: Batch | None = None
        lease.share()

    @property
    def size_alone(self) -> int:
        """What it would take of the budget after `detach`."""
        return len(self._data) - self._read + _FETCH_OVERHEAD

    def detach(self) -> None:
        """Copy what is unread out of the response, and give up the share in that."""
        shared, self.lease = self.lease, Lease(self.lease.budget)
        self.lease.resize(self.size_alone)
        self._data, self._read = memoryview(bytes(self._data[self._read :])), 0
        self._batches = read_batches(self._data)
        self._head = next(self._batches, None)
        shared.release()

    def peek(self) -> Batch | None:
        if self._head is None:
            self._head = next(self._batches, None)
        return self._head

    def after_head(self) -> Iterator[Batch]:
        """Yield the batches that follow the one which `peek` has returned."""
        assert self._head is not None
        return read_batches(self._data[self._read + self._head.size :])

    def skip(self) -> None:
        assert self._head is not None
        self._read += self._head.size
        self._head = None


class FetchBuffer:
    """What has been fetched beyond a position, and where fetching goes on.

    A seek or a revocation replaces the whole object, which is how late responses are told apart.
    """

    def __init__(self, next_offset: int, next_epoch: int) -> None:
        self.fetches: deque[CompletedFetch] = deque()
        self.size = 0
        self.next_offset = next_offset
        self.next_epoch = next_epoch
        """The leader epoch of the batch before `next_offset`, or -1."""
        self.validated_epoch = -1
        """The epoch of the last leader whose log is known to reach `next_offset` (KIP-320)."""
        self.error: Exception | None = None
        """Raised to the reader after the records. Nothing is fetched meanwhile."""
        self.filled_at = 0.0
        self.starved_since: float | None = None
        """Since when every reply has been cut before its first batch ended."""
        self.next_batch_exceeds = 0
        """A limit under which a broker had records, and room for them, and sent none."""
        self._when_smaller: Callable[[], None] | None = None

    def append(self, fetch: CompletedFetch, last: Batch) -> None:
        self.fetches.append(fetch)
        self.size += fetch.size
        self.next_offset, self.next_epoch = last.last_offset + 1, last.leader_epoch
        self.filled_at, self.starved_since, self.next_batch_exceeds = now(), None, 0

    def note_too_small(self, limit: int) -> None:
        self.next_batch_exceeds = limit

    def set_starved_since(self, moment: float | None) -> None:
        self.starved_since = moment

    def set_error(self, error: Exception | None) -> None:
        self.error = error

    def mark_validated(self, leader_epoch: int) -> None:
        self.validated_epoch = leader_epoch

    def drop_first(self) -> None:
        fetch = self.fetches.popleft()
        self.size -= fetch.size
        fetch.lease.release()
        if (callback := self._when_smaller) is not None:
            self._when_smaller = None
            callback()

    def call_when_smaller(self, callback: Callable[[], None]) -> None:
        self._when_smaller = callback

    def clear(self) -> None:
        while self.fetches:
            self.drop_first()

    def needs_validation(self, leader_epoch: int) -> bool:
        return (
            min(self.next_epoch, leader_epoch) >= 0
            and leader_epoch != self.next_epoch
            and leader_epoch != self.validated_epoch
        )


def corruption(
    partition: TopicPartition, offset: int, cause: object, next_batch: int | None = None
) -> CorruptRecordError:
    way_on = "past it" if next_batch is None else f"to {next_batch}"
    return CorruptRecordError(
        f"Cannot read {partition} at offset {offset}: {cause}. Seek {way_on} to go on",
        topic=partition.topic,
        partition=partition.partition,
        offset=offset,
    )
