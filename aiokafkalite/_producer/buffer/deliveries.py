"""What `send_arrow` returns: a `Delivery` for each row, made only when it is asked for."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, overload

from ..._records.pure.from_columns import PLACE
from ...types import TopicPartition
from .delivery import Delivery, ProducerBatch

Run: TypeAlias = tuple[ProducerBatch, int, int]
"""Records that lie side by side in a batch: the index of the first, and their number."""


class Deliveries(Sequence[Delivery]):
    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._pages: list[bytearray] = []
        """A `PLACE` for each row. One array for them all would be copied as it grew."""
        self._starts: list[int] = []
        """The first row of each page."""
        self._length = 0

    def _extend(self, append: Callable[[list[Run], bytearray], int]) -> int:
        """Have `Rows.append` note the rows that it queues, and return its result."""
        page = bytearray()
        try:
            return append(self._runs, page)
        finally:
            self._add_page(page)

    def _add(self, delivery: Delivery) -> None:
        place = PLACE.pack(len(self._runs), delivery._index, delivery._timestamp)
        self._runs.append((delivery._batch, delivery._index, 1))
        self._add_page(bytearray(place))

    def _add_page(self, page: bytearray) -> None:
        if page:
            self._pages.append(page)
            self._starts.append(self._length)
            self._length += len(page) // PLACE.size

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Delivery: ...
    @overload
    def __getitem__(self, index: slice) -> list[Delivery]: ...
    def __getitem__(self, index: int | slice) -> Delivery | list[Delivery]:
        if isinstance(index, slice):
            return [self[row] for row in range(self._length)[index]]
        row = range(self._length)[index]
        page = bisect_right(self._starts, row) - 1
        at = (row - self._starts[page]) * PLACE.size
        run, place, timestamp = PLACE.unpack_from(self._pages[page], at)
        return _delivery(self._runs[run][0], place, timestamp)

    def __eq__(self, other: object) -> bool:
        """As with the list that `send_many` returns, none at all equals `[]`."""
        return self is other or (not self and isinstance(other, Sequence) and not other)

    def __repr__(self) -> str:
        return f"<{self._length} deliveries>"

    def _watch(self, watcher: Callable[[TopicPartition, BaseException | None, int], None]) -> None:
        """Give telemetry the cause of failure, or None, for so many records at a time."""

        def tell(batch: ProducerBatch, start: int, count: int, *_: object) -> None:
            end = start + count
            for outcome in reversed(batch.outcomes):
                if (first := max(outcome.start, start)) < end:
                    cause = None if outcome.failure is None else outcome.failure.cause
                    watcher(batch.partition, cause, end - first)
                    end = first

        for run in self._runs:
            _delivery(run[0], run[1], 0)._watch(partial(tell, *run))


def _delivery(batch: ProducerBatch, index: int, timestamp: int) -> Delivery:
    delivery = Delivery()
    delivery._point_to(batch, index, timestamp)
    return delivery
