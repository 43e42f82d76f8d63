"""Takes the rows of an Arrow table into batches. Only `send_arrow` imports this.

A compiled loop appends rows for as long as their batches are open and have room. The row at which
it stops goes through `RecordAppender.send`, which waits and allocates as for any other record.
"""

import asyncio
from array import array
from collections.abc import Awaitable, Callable, Iterator, Sequence, Sized
from functools import partial
from time import time_ns
from typing import TYPE_CHECKING, NamedTuple

from .._arguments import check_topic
from .._clock import monotonic
from .._records.arrow.layout import ColumnError
from .._records.arrow.tables import Chunk, Table
from ..partitioners import Partitioner
from .arguments import invalid_partition
from .buffer.accumulator import RecordAccumulator
from .buffer.callbacks import SLICE_SECONDS
from .buffer.deliveries import Deliveries
from .buffer.delivery import Delivery
from .buffer.metadata import ProducerMetadata
from .buffer.queues import Topic
from .hooks import choose_partition
from .transactions.manager import TransactionManager

if TYPE_CHECKING:
    from .._records.arrow.loops import from_columns

_STEP_ROWS = 4096
"""The most rows in one call of a loop, between which other tasks may run."""


class GeneralPath(NamedTuple):
    """What `RecordAppender` does for any record."""

    check_may_send: Callable[[], None]
    checked_size: Callable[[str, int], int]
    send: Callable[..., Awaitable[Delivery]]


class _Checked(NamedTuple):
    chunk: Chunk
    rows: "from_columns.Rows"
    size: int


class TableAppender:
    """One call of `send_arrow`."""

    def __init__(
        self,
        appender: GeneralPath,
        topics: ProducerMetadata,
        accumulator: RecordAccumulator,
        transactions: TransactionManager | None,
        partitioner: Partitioner | None,
        topic: str,
        table: object,
    ) -> None:
        appender.check_may_send()
        self._appender, self._topics, self._accumulator = appender, topics, accumulator
        self._transactions, self._partitioner = transactions, partitioner
        self._scope = transactions.writable() if transactions else None
        self._topic = check_topic(topic)
        self._table = Table(table)
        # A stream may be larger than memory, so it is checked only so far ahead.
        self._ahead = float("inf") if isinstance(table, Sized) else accumulator.memory.total
        self._slice_end = monotonic() + SLICE_SECONDS
        self.deliveries = Deliveries()

    async def send(
        self, dropped: Sequence[bytes] = (), added: Sequence[tuple[bytes, bytes]] = ()
    ) -> Deliveries:
        """Queue every row, without its headers named in `dropped` and with those in `added`."""
        chunks = self._table.chunks(dropped, added)
        try:
            while ahead := await self._check_ahead(chunks):
                ahead.reverse()
                while ahead:
                    await self._queue(ahead.pop())
        except Exception as error:
            error.add_note(f"send_arrow had queued the first {len(self.deliveries)} rows")
            raise
        return self.deliveries

    async def _check_ahead(self, chunks: Iterator[Chunk]) -> list[_Checked]:
        ahead, size = [], 0
        for chunk in chunks:
            try:
                ahead.append(await self._check(chunk))
            except ColumnError as error:
                raise chunk.explain(error) from None
            if (size := size + ahead[-1].size) >= self._ahead:
                break
        return ahead

    async def _check(self, chunk: Chunk) -> _Checked:
        rows, size, highest = chunk.rows(), 0, -1
        for start in range(0, chunk.length, _STEP_ROWS):
            total, largest, partition = rows.measure(start, min(start + _STEP_ROWS, chunk.length))
            self._appender.checked_size(self._topic, largest)
            size, highest = size + total, max(highest, partition)
            if monotonic() > self._slice_end:
                await self._let_others_run()
        if highest >= 0 and highest >= len((await self._known()).partitions):
            await self._topics.refresh()
            if highest >= (count := len((await self._known()).partitions)):
                raise invalid_partition(f"Column 'partition' has {highest}", self._topic, count)
        if self._partitioner is not None:
            rows = chunk.rows(await self._choose(self._partitioner, rows, chunk.length))
        return _Checked(chunk, rows, size)

    async def _choose(self, choose: Partitioner, rows: "from_columns.Rows", n: int) -> memoryview:
        """A partitioner gets what `send` would give it: a string column's value is a str."""
        known, chosen = await self._known(), array("i")
        is_key_text, is_value_text = self._table.is_text("key"), self._table.is_text("value")
        for row in range(n):
            raw_value, raw_key, partition, _, _ = rows.row(row)
            if partition is None:
                key = raw_key.decode() if is_key_text and raw_key is not None else raw_key
                value = raw_value.decode() if is_value_text and raw_value is not None else raw_value
                partition = choose_partition(choose, known, key, raw_key, value, raw_value)
            chosen.append(partition)
            if monotonic() > self._slice_end:
                await self._let_others_run()
                known = await self._known()
        return memoryview(chosen)

    async def _queue(self, checked: _Checked) -> None:
        chunk, rows, _ = checked
        row, packer, deliveries = 0, self._accumulator.packer, self.deliveries
        try:
            while row < chunk.length:
                if self._transactions:
                    self._transactions.writable(self._scope)
                # Whatever must hold a record back, such as a line of waiters, ends the time slice.
                if packer.has_slice() and (known := self._topics.get(self._topic)) is not None:
                    stop = min(row + _STEP_ROWS, chunk.length)
                    now = time_ns() // 1_000_000
                    row = deliveries._extend(partial(rows.append, row, stop, known, now))
                    if row == stop:
                        continue
                record = rows.row(row)
                deliveries._add(await self._appender.send(self._topic, *record, None))
                row += 1
        except ColumnError as error:  # Its owner has changed the buffer since the check.
            raise chunk.explain(error) from None

    async def _known(self) -> Topic:
        self._appender.check_may_send()
        return self._topics.get(self._topic) or await self._topics.admit(self._topic, 0)

    async def _let_others_run(self) -> None:
        await asyncio.sleep(0)
        self._slice_end = monotonic() + SLICE_SECONDS
