"""Messages in formats v0 and v1, which old log segments still hold.

They are rewritten as v2 records, so that one reader serves every format.
"""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ..errors import CorruptRecordError
from ..types import TimestampType
from .compression import Buffer, Codec, check_size, decompress, repair_lz4_header
from .elements import UNLIMITED, check_count
from .loops import unpack

# Offset, length, CRC, magic, attributes. The CRC covers everything from the magic on.
_HEADER = struct.Struct(">qiIbb")
_LOG_OVERHEAD = 12
_MAGIC_OFFSET = 16
_INT32 = struct.Struct(">i")
_INT64 = struct.Struct(">q")

_CODEC_MASK = 0x07
_LOG_APPEND_TIME_FLAG = 0x08

# A payload starts with what only decompression reveals: the first offset and the record count.
_SUMMARY = struct.Struct(">qq")


class _Message(NamedTuple):
    offset: int
    codec: int
    timestamp: int
    key: memoryview | None
    value: memoryview | None


class LegacyMessage:
    """A `Batch` that is one message, or a wrapper whose value is a compressed set of them."""

    def __init__(self, data: memoryview) -> None:
        offset, _length, _crc, self._magic, attributes = _HEADER.unpack_from(data)
        self._data = data
        self.base_offset = self.last_offset = offset
        self.leader_epoch = self.producer_id = -1
        self.is_transactional = self.is_control = False
        self.is_compressed = attributes & _CODEC_MASK != 0
        self.size = len(data)
        if self._magic == 0:
            self._timestamp_type = TimestampType.NO_TIMESTAMP
        elif attributes & _LOG_APPEND_TIME_FLAG:
            self._timestamp_type = TimestampType.LOG_APPEND_TIME
        else:
            self._timestamp_type = TimestampType.CREATE_TIME

    def payload(self, check_crc: bool, limit: int, max_elements: int = UNLIMITED) -> Buffer:
        outer = _parse(self._data, check_crc)
        if not self.is_compressed:
            check_size(self.size - _HEADER.size, limit)
            return self._rewrite(outer, iter([outer]))
        if outer.value is None or outer.codec == Codec.ZSTD:
            raise CorruptRecordError("the compressed message has no value or an impossible codec")
        compressed: Buffer = outer.value
        if outer.codec == Codec.LZ4 and self._magic == 0:
            compressed = repair_lz4_header(compressed)
        inner = memoryview(decompress(outer.codec, compressed, limit))
        if len(inner) > max_elements * _LOG_OVERHEAD:
            check_count(sum(1 for _ in islice(_split(inner), max_elements + 1)), max_elements)
        return self._rewrite(outer, _inner_messages(inner, check_crc))

    def record_count(self, payload: Buffer) -> int:
        return int(_SUMMARY.unpack_from(payload)[1])

    def is_abort_marker(self, payload: Buffer) -> bool:
        return False

    def layout(self, payload: Buffer) -> tuple[Buffer, int, int, int, int, bool]:
        first_offset, count = _SUMMARY.unpack_from(payload)
        has_own_time = self._timestamp_type is not TimestampType.LOG_APPEND_TIME
        timestamp = 0 if has_own_time else _INT64.unpack_from(self._data, _HEADER.size)[0]
        records = memoryview(payload)[_SUMMARY.size :]
        return records, count, first_offset, self.last_offset, timestamp, has_own_time

    def reader(
        self, payload: Buffer, topic: str, partition: int, tenure: object, from_offset: int
    ) -> unpack.RecordReader:
        records, count, first_offset, _, timestamp, _ = self.layout(payload)
        return unpack.RecordReader(
            records,
            count,
            first_offset,
            self.last_offset,
            timestamp,
            self._timestamp_type,
            None,
            topic,
            partition,
            tenure,
            from_offset,
        )

    def _rewrite(self, outer: _Message, messages: Iterator[_Message]) -> bytearray:
        payload = bytearray(_SUMMARY.size)
        first = last = count = 0
        for message in messages:
            if count == 0:
                first = message.offset
            last = message.offset
            count += 1
            payload += _as_record(message, last - first)
        if count == 0:
            raise CorruptRecordError("the compressed message holds no messages")
        # Inner offsets are absolute in v0. In v1 they are relative, and the wrapper has the
        # absolute offset of the last (KIP-31).
        first_offset = first if self._magic == 0 else first + outer.offset - last
        if not 0 <= first_offset <= outer.offset:
            raise CorruptRecordError("the compressed message holds impossible offsets")
        _SUMMARY.pack_into(payload, 0, first_offset, count)
        return payload


def _split(data: memoryview) -> Iterator[memoryview]:
    while data:
        end = _LOG_OVERHEAD + int.from_bytes(data[8:_LOG_OVERHEAD])
        if end > len(data):
            raise CorruptRecordError("the compressed message ends inside an inner message")
        yield data[:end]
        data = data[end:]


def _inner_messages(data: memoryview, check_crc: bool) -> Iterator[_Message]:
    previous = None
    for each in _split(data):
        message = _parse(each, check_crc)
        if message.codec:
            raise CorruptRecordError("the compressed message holds another compressed message")
        # The reader would notice too, but only once millions of copies had been rewritten.
        if previous is not None and message.offset <= previous:
            raise CorruptRecordError("the compressed message holds impossible offsets")
        previous = message.offset
        yield message


def _parse(data: memoryview, check_crc: bool) -> _Message:
    try:
        offset, _length, crc, magic, attributes = _HEADER.unpack_from(data)
        if check_crc and (actual := zlib.crc32(data[_MAGIC_OFFSET:])) != crc:
            raise CorruptRecordError(
                f"the message fails its CRC check (stored {crc:08x}, computed {actual:08x})"
            )
        if magic not in (0, 1):
            raise CorruptRecordError(f"the message has an unknown format version, {magic}")
        timestamp = _INT64.unpack_from(data, _HEADER.size)[0] if magic else -1
        key, position = _nullable_bytes(data, _HEADER.size + _INT64.size * magic)
        value, position = _nullable_bytes(data, position)
    except struct.error as error:
        raise CorruptRecordError("the message is shorter than its fields") from error
    if position != len(data):
        raise CorruptRecordError("the message's length disagrees with its fields")
    return _Message(offset, attributes & _CODEC_MASK, timestamp, key, value)


def _nullable_bytes(data: memoryview, position: int) -> tuple[memoryview | None, int]:
    (size,) = _INT32.unpack_from(data, position)
    position += _INT32.size
    if size < 0:
        return None, position
    return data[position : position + size], position + size


def _as_record(message: _Message, offset_delta: int) -> bytearray:
    body = bytearray(1)  # Attributes.
    body += _varint(message.timestamp) + _varint(offset_delta)
    for field in (message.key, message.value):
        body += _varint(-1) if field is None else _varint(len(field)) + field
    body += _varint(0)  # Header count.
    return _varint(len(body)) + body


def _varint(number: int) -> bytearray:
    rest = (number << 1 ^ number >> 63) & (2**64 - 1)
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return encoded
