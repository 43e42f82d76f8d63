"""Turns batches' payloads into Arrow's buffers. `compiled/to_columns.pyx` is its twin."""

import struct
from collections.abc import Sequence

from ...errors import CorruptRecordError
from ...types import TimestampType
from .unpack import ConsumerRecord, RecordReader

BUFFERS = (
    *("topic_ends", "topics", "partitions", "offsets", "has_timestamp", "timestamps"),
    *("has_key", "key_ends", "keys", "has_value", "value_ends", "values", "header_ends"),
    *("name_ends", "names", "has_content", "content_ends", "contents"),
)
"""What `Columns.finish` returns. A header has a name and a content."""

_INT32 = struct.Struct("=i").pack
_INT64 = struct.Struct("=q").pack


class Columns:
    """The buffers of the rows read so far. `sizes` says how large each is likely to become."""

    def __init__(self, sizes: Sequence[int] = ()) -> None:
        self.rows = self.headers = 0
        self._buffers = {name: bytearray(8 * name.endswith("_ends")) for name in BUFFERS}

    @property
    def size(self) -> int:
        """The bytes in use."""
        return sum(map(len, self._buffers.values()))

    def finish(self) -> list[bytearray]:
        """Give the buffers away. No row may be added after that."""
        buffers, self._buffers = self._buffers, {}
        return list(buffers.values())

    def _add(self, record: ConsumerRecord[bytes, bytes]) -> None:
        buffers, row = self._buffers, self.rows
        self._add_bytes("topic", record.topic.encode())
        buffers["partitions"] += _INT32(record.partition)
        buffers["offsets"] += _INT64(record.offset)
        self._add_bit("has_timestamp", row, record.timestamp != -1)
        buffers["timestamps"] += _INT64(record.timestamp)
        self._add_nullable("key", row, record.key)
        self._add_nullable("value", row, record.value)
        for name, content in record.headers:
            self._add_bytes("name", name.encode())
            self._add_nullable("content", self.headers, content)
            self.headers += 1
        buffers["header_ends"] += _INT64(self.headers)
        self.rows += 1

    def _add_bit(self, name: str, index: int, is_set: bool) -> None:
        bits = self._buffers[name]
        if not index & 7:
            bits.append(0xFF)
        if not is_set:
            bits[-1] &= ~(1 << (index & 7))

    def _add_bytes(self, field: str, data: bytes) -> None:
        joined = self._buffers[f"{field}s"]
        joined += data
        self._buffers[f"{field}_ends"] += _INT64(len(joined))

    def _add_nullable(self, field: str, index: int, data: bytes | None) -> None:
        self._add_bit(f"has_{field}", index, data is not None)
        self._add_bytes(field, data or b"")


class ColumnReader:
    """Adds the v2 records in `payload` to `Columns`, as they are asked for.

    `timestamp` is the base of the records' deltas or, without `has_own_time`, the time of them all.
    """

    def __init__(
        self,
        payload: bytes | bytearray | memoryview,
        count: int,
        base_offset: int,
        last_offset: int,
        timestamp: int,
        has_own_time: bool,
        topic: str,
        partition: int,
        from_offset: int,
    ) -> None:
        kind = TimestampType.CREATE_TIME if has_own_time else TimestampType.LOG_APPEND_TIME
        layout = payload, count, base_offset, last_offset, timestamp, kind
        self._records = RecordReader(*layout, None, topic, partition, None, from_offset)
        self.first_offset = self.last_offset = -1
        """Those of the rows that `take` last added."""

    def take(self, columns: Columns, limit: int) -> int:
        """Add up to `limit` further rows, and return how many: none only at the end.

        It stops before bad bytes. If those come first, it raises CorruptRecordError.
        """
        added = 0
        try:
            while added < limit and (records := self._records.take(1)):
                columns._add(records[0])
                self.last_offset = records[0].offset
                if not added:
                    self.first_offset = self.last_offset
                added += 1
        except CorruptRecordError:
            if not added:
                raise
        return added
