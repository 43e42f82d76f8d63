"""The cursor of a blocking consumer, for which each run of records costs two thread switches."""

import contextlib
from collections.abc import Callable

from ..._records.loops import compiled
from ...errors import CorruptRecordError, RecordTooLargeError
from ..state.partition import Record
from .cursor import SLICE, Cursor, needs_thread

_AHEAD_BYTES = 2**20


class LongCursor(Cursor):
    """Also unpacks the batches behind the open one, so that small batches still make long runs.

    That changes nothing in the buffer. Those batches are opened in their turn, and passed over if
    the position is beyond them. So whatever is unusual just ends the run, and is dealt with then.
    """

    run_length = 8000 if compiled else SLICE
    """Enough for the megabyte of typical records that a fetch brings from one partition.

    The Python loops would hold up the event loop with so many, and gain little by it.
    """

    def _unpack(self, take: Callable[[int], list[Record]]) -> None:
        super()._unpack(take)
        records = self._raw or self._ready
        if records and self._batch is not None and records[-1].offset == self._batch.last_offset:
            before = len(records)
            with contextlib.suppress(CorruptRecordError, RecordTooLargeError):
                self._unpack_ahead(records)
            self._served += len(records) - before

    def _unpack_ahead(self, records: list[Record]) -> None:
        state, fetch, size = self.state, self._buffer.fetches[0], self._served_bytes
        if fetch.aborts is not None:
            return
        for batch in fetch.after_head():
            if needs_thread(batch) or size >= _AHEAD_BYTES or len(records) >= self.run_length:
                return
            payload = self._payload(batch)
            size += len(payload)
            if len(payload) > _AHEAD_BYTES:
                return
            if not batch.is_control:
                start = records[-1].offset + 1
                reader = batch.reader(payload, *state.partition, state.tenure, start)
                records += reader.take(self.run_length - len(records))
                if records[-1].offset != batch.last_offset:
                    return
