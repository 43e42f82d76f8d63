"""The v2 record batch layout, and the splitting of fetched bytes into batches."""

import struct
from collections.abc import Iterator
from typing import Protocol

from ..errors import CorruptRecordError
from ..types import TimestampType
from .checksum import crc32c
from .compression import Buffer, decompress
from .elements import LEAST_HEADER_BYTES, UNLIMITED, check_elements
from .legacy import LegacyMessage
from .loops import unpack

MAGIC = 2

# Base offset, length, leader epoch, magic, CRC, attributes, last offset delta, base timestamp,
# max timestamp, producer id, producer epoch, base sequence, record count.
HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_SIZE = HEADER.size
# The length field counts what follows these first bytes: the base offset and itself.
LOG_OVERHEAD = 12
CRC_OFFSET = 17
# The CRC covers everything from here to the end of the batch.
ATTRIBUTES_OFFSET = 21

CODEC_MASK = 0x07
LOG_APPEND_TIME_FLAG = 0x08
TRANSACTIONAL_FLAG = 0x10
CONTROL_FLAG = 0x20

# Offset, length and magic lie at the same places in all three formats.
_PREFIX = struct.Struct(">qi4xb")
_LEAST_LENGTH = {0: 14, 1: 22, MAGIC: HEADER_SIZE - LOG_OVERHEAD}
# The position after the last record must be an int64 too.
_MAX_OFFSET = 2**63 - 2

_CONTROL_KEY = struct.Struct(">hh")
_ABORT = 0

# Looking up an enum's member is slow enough to show on batches of one record.
_CREATE_TIME = TimestampType.CREATE_TIME
_LOG_APPEND_TIME = TimestampType.LOG_APPEND_TIME


class Batch(Protocol):
    """A v2 batch or a legacy message. Its header is unverified until `payload` has checked it."""

    base_offset: int
    """No record lies below this, except in a compressed legacy message: there it is the last."""
    last_offset: int
    """Reading goes on after this offset, even if compaction has removed its record."""
    leader_epoch: int
    producer_id: int
    is_transactional: bool
    is_control: bool
    is_compressed: bool
    size: int
    """Bytes on the wire, header included."""

    def payload(self, check_crc: bool, limit: int, max_elements: int = UNLIMITED) -> Buffer:
        """Verify and decompress the records, for `reader` or `is_abort_marker`, on any thread.

        Raises CorruptRecordError, or RecordTooLargeError if they exceed `limit` bytes or, with
        their headers, number more than `max_elements`.
        """

    def record_count(self, payload: Buffer) -> int:
        """Return how many records the batch claims to hold."""

    def is_abort_marker(self, payload: Buffer) -> bool:
        """Tell whether this is a control batch that ends a transaction by aborting it."""

    def layout(self, payload: Buffer) -> tuple[Buffer, int, int, int, int, bool]:
        """Return the first six arguments of a `ColumnReader`, which reads what `reader` does."""

    def reader(
        self, payload: Buffer, topic: str, partition: int, tenure: object, from_offset: int
    ) -> unpack.RecordReader:
        """Return a reader of the records at or after `from_offset`.

        Each record refers to `tenure`, which must not lead back to a record: raw records are
        hidden from the cycle collector.
        """


def read_batches(data: memoryview) -> Iterator[Batch]:
    """Yield the whole batches in one partition's fetched bytes, reading their headers only.

    A broker cuts its reply at a byte limit, so an incomplete last batch is dropped. An impossible
    header raises CorruptRecordError once the batches before it have been yielded.
    """
    start = 0
    size = len(data)
    while size - start >= _PREFIX.size:
        offset, length, magic = _PREFIX.unpack_from(data, start)
        least_length = _LEAST_LENGTH.get(magic)
        if least_length is None:
            raise CorruptRecordError(f"the batch has an unknown format version, {magic}")
        if length < least_length:
            raise CorruptRecordError(f"the batch has an impossible length, {length}")
        end = start + LOG_OVERHEAD + length
        if end > size:
            return
        batch = RecordBatch(data[start:end]) if magic == MAGIC else LegacyMessage(data[start:end])
        if not 0 <= offset <= batch.last_offset <= _MAX_OFFSET:
            raise CorruptRecordError(
                f"the batch has impossible offsets, {offset} to {batch.last_offset}"
            )
        yield batch
        start = end


class RecordBatch:
    """A `Batch` in format v2."""

    __slots__ = (
        "_attributes",
        "_base_timestamp",
        "_count",
        "_crc",
        "_data",
        "_max_timestamp",
        "base_offset",
        "is_compressed",
        "is_control",
        "is_transactional",
        "last_offset",
        "leader_epoch",
        "producer_id",
        "size",
    )

    def __init__(self, data: memoryview) -> None:
        (
            self.base_offset,
            _length,
            self.leader_epoch,
            _magic,
            self._crc,
            attributes,
            last_offset_delta,
            self._base_timestamp,
            self._max_timestamp,
            self.producer_id,
            _producer_epoch,
            _base_sequence,
            self._count,
        ) = HEADER.unpack_from(data)
        self._data = data
        self._attributes = attributes
        self.last_offset = self.base_offset + last_offset_delta
        self.is_compressed = attributes & CODEC_MASK != 0
        self.is_transactional = attributes & TRANSACTIONAL_FLAG != 0
        self.is_control = attributes & CONTROL_FLAG != 0
        self.size = len(data)

    def payload(self, check_crc: bool, limit: int, max_elements: int = UNLIMITED) -> Buffer:
        if check_crc and (actual := crc32c(self._data[ATTRIBUTES_OFFSET:])) != self._crc:
            raise CorruptRecordError(
                f"the batch fails its CRC check (stored {self._crc:08x}, computed {actual:08x})"
            )
        records = self._data[HEADER_SIZE:]
        if not records:  # A batch that compaction has emptied has nothing to decompress.
            return records
        payload = decompress(self._attributes & CODEC_MASK, records, limit)
        if len(payload) > max_elements * LEAST_HEADER_BYTES or self._count > max_elements:
            check_elements(payload, self._count, max_elements)
        return payload

    def record_count(self, payload: Buffer) -> int:
        return int(self._count)

    def is_abort_marker(self, payload: Buffer) -> bool:
        if not self.is_control:
            return False
        markers = self.reader(payload, "", 0, None, 0).take(1)
        if not markers:
            return False
        key = markers[0].key or b""
        if len(key) < _CONTROL_KEY.size:
            raise CorruptRecordError("the control record's key is too short to hold its type")
        version, marker_type = _CONTROL_KEY.unpack_from(key)
        if version < 0:
            raise CorruptRecordError(f"the control record has an impossible version, {version}")
        return bool(marker_type == _ABORT)

    def layout(self, payload: Buffer) -> tuple[Buffer, int, int, int, int, bool]:
        has_own_time = not self._attributes & LOG_APPEND_TIME_FLAG
        timestamp = self._base_timestamp if has_own_time else self._max_timestamp
        return payload, self._count, self.base_offset, self.last_offset, timestamp, has_own_time

    def reader(
        self, payload: Buffer, topic: str, partition: int, tenure: object, from_offset: int
    ) -> unpack.RecordReader:
        log_append_time = self._attributes & LOG_APPEND_TIME_FLAG
        return unpack.RecordReader(
            payload,
            self._count,
            self.base_offset,
            self.last_offset,
            self._max_timestamp if log_append_time else self._base_timestamp,
            _LOG_APPEND_TIME if log_append_time else _CREATE_TIME,
            self.leader_epoch if self.leader_epoch >= 0 else None,
            topic,
            partition,
            tenure,
            from_offset,
        )
