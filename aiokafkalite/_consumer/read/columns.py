"""Reads into Arrow columns. Only `poll_arrow` imports this."""

from ..._records.arrow.batch import ArrowBatch, LastRow, assemble, schema
from ..._records.arrow.loops import to_columns
from ..._records.batch import Batch
from ..._records.compression import Buffer
from ...types import OffsetAndMetadata
from ..state.assignment import Assignment
from ..state.partition import PartitionState
from .cursor import SLICE, SLICE_BYTES, Cursor

_ROW_OVERHEAD = 48
"""What a row's fixed fields take, less what they took on the wire."""


class ColumnCursor(Cursor):
    """Opens and passes over batches as any cursor does, but unpacks them into columns."""

    _rows: "to_columns.ColumnReader | None" = None

    def fill(self, columns: "to_columns.Columns", limit: int) -> tuple[int, int, int | None] | None:
        """Add up to `limit` rows. Return their first and last offsets, and their leader epoch.

        The caller must move the position past them at once. None comes while `is_busy`, once
        `is_exhausted`, or after a batch that had nothing to add.
        """
        if self.is_busy:
            return None
        if self._error is not None:
            raise self._error
        if (rows := self._rows) is not None:
            assert self._batch is not None
            if count := self._guard(rows.take, columns, limit):
                self._served += count
                epoch = self._batch.leader_epoch
                return rows.first_offset, rows.last_offset, epoch if epoch >= 0 else None
            self._rows = None
            self._close_batch()
        elif self._served >= SLICE or self._served_bytes >= SLICE_BYTES or not self._open_next():
            self.is_exhausted = True
        return None

    def _read(self, batch: Batch, payload: Buffer) -> None:
        topic, partition = self.state.partition
        layout = batch.layout(payload)
        self._rows = to_columns.ColumnReader(*layout, topic, partition, self.state.offset)
        self._served_bytes += len(payload)
        wire_size = len(payload) // max(1, batch.record_count(payload))
        self.record_size = _ROW_OVERHEAD + len(topic) + wire_size


class ColumnSink:
    """Gathers the rows of one read at a time, and hands them over as they are added."""

    cursor_type = ColumnCursor

    def __init__(self, assignment: Assignment) -> None:
        schema()  # Without nanoarrow, fail before anything is consumed.
        self._assignment = assignment
        self._sizes: list[int] = []
        """Those of the last batch's buffers. The next are likely to be the same."""
        self._columns: to_columns.Columns | None = None
        self._last_rows: dict[PartitionState, LastRow] = {}

    def __len__(self) -> int:
        return 0 if self._columns is None else self._columns.rows

    def take_from(self, cursor: Cursor, limit: int) -> int:
        """Take the cursor's next step, and return how many rows that added."""
        assert isinstance(cursor, ColumnCursor)
        columns = self._columns = self._columns or to_columns.Columns(self._sizes)
        before, state = columns.rows, cursor.state
        if (added := cursor.fill(columns, limit)) is not None:
            first, last, epoch = added
            self._assignment.hand_over_rows(state, columns.rows - before, last, epoch)
            self._assignment.hold(state, OffsetAndMetadata(first, "", epoch))
            self._last_rows[state] = LastRow(*state.partition, last, epoch, state.tenure)
        return columns.rows - before

    def finish(self) -> ArrowBatch:
        columns, self._columns = self._columns or to_columns.Columns(), None
        last_rows, self._last_rows = self._last_rows, {}
        buffers = columns.finish()
        self._sizes = list(map(len, buffers))
        return ArrowBatch(assemble(buffers, columns.rows, columns.headers), last_rows.values())
