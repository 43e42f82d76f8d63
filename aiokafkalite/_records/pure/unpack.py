"""Turns a batch's payload into records. Must behave exactly as compiled/unpack.pyx does."""

import mmap
from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any, Generic, TypeAlias, TypeVar, final

from ...errors import CorruptRecordError
from ...types import TimestampType
from .decode import RecordDecoder as RecordDecoder

K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)
K = TypeVar("K")
V = TypeVar("V")

_Headers: TypeAlias = tuple[tuple[str, bytes | None], ...]
# What a batch's records share: topic, partition, timestamp type, leader epoch and tenure.
_Origin: TypeAlias = tuple[str, int, TimestampType, int | None, object]

_FIELDS = (
    "topic",
    "partition",
    "offset",
    "key",
    "value",
    "timestamp",
    "timestamp_type",
    "headers",
    "leader_epoch",
)
_LOG_APPEND_TIME = TimestampType.LOG_APPEND_TIME
_INT64_MIN = -(2**63)
_INT64_MAX = 2**63 - 1
# The value of each varint that is one byte long; None where more bytes follow.
_SHORT_VARINTS = tuple(byte >> 1 ^ -(byte & 1) if byte < 0x80 else None for byte in range(256))

_MAPPED_BYTES = 32 * 2**20
"""Below this, glibc can reuse freed memory, which is quicker than fresh pages."""

_new = object.__new__


def allocate(size: int) -> memoryview:
    """Return room that must be filled before it is read. If large, it takes memory only then."""
    if size <= _MAPPED_BYTES:
        return memoryview(bytearray(size))
    return memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))


@final
class ConsumerRecord(Generic[K_co, V_co]):
    """A record read from Kafka. It is immutable, and can be compared, hashed and pickled."""

    __module__ = "aiokafkalite"
    __slots__ = ("_headers", "_key", "_offset", "_origin", "_timestamp", "_value")

    def __init__(
        self,
        topic: str,
        partition: int,
        offset: int,
        key: K_co | None = None,
        value: V_co | None = None,
        *,
        timestamp: int = -1,
        timestamp_type: TimestampType = TimestampType.CREATE_TIME,
        headers: Iterable[tuple[str, bytes | None]] = (),
        leader_epoch: int | None = None,
        delivery_count: int | None = None,
    ) -> None:
        tenure = None if delivery_count is None else SimpleNamespace(delivery_count=delivery_count)
        self._origin: _Origin = (topic, partition, timestamp_type, leader_epoch, tenure)
        self._offset = offset
        self._timestamp = timestamp
        self._key = key
        self._value = value
        self._headers = tuple((name, content) for name, content in headers)

    @property
    def topic(self) -> str:
        """The topic's name."""
        return self._origin[0]

    @property
    def partition(self) -> int:
        """The partition's number."""
        return self._origin[1]

    @property
    def offset(self) -> int:
        """The record's place in its partition."""
        return self._offset

    @property
    def key(self) -> K_co | None:
        """The key, or None if the record has none."""
        return self._key

    @property
    def value(self) -> V_co | None:
        """The value, or None for a tombstone."""
        return self._value

    @property
    def timestamp(self) -> int:
        """Milliseconds since the epoch, or -1 if the record has no timestamp."""
        return self._timestamp

    @property
    def timestamp_type(self) -> TimestampType:
        """Whether the producer or the broker set the timestamp."""
        return self._origin[2]

    @property
    def headers(self) -> _Headers:
        """Pairs of name and value, in the order written. A name may repeat."""
        return self._headers

    @property
    def leader_epoch(self) -> int | None:
        """The epoch of the leader that appended the record, or None if it is unknown."""
        return self._origin[3]

    @property
    def delivery_count(self) -> int | None:
        """How often a share group has delivered it, from 1; None outside a share group."""
        return getattr(self._origin[4], "delivery_count", None)

    @property
    def _tenure(self) -> object:
        return self._origin[4]

    @property
    def _size(self: "ConsumerRecord[Any, Any]") -> int:
        """The length of the key, the value and the headers, before any is deserialized."""
        size = len(self._key or b"") + len(self._value or b"")
        for name, content in self._headers:
            size += len(name) + len(content or b"")
        return size

    def _with(self, key: K | None, value: V | None) -> "ConsumerRecord[K, V]":
        copy: ConsumerRecord[Any, Any] = _new(ConsumerRecord)
        copy._origin = self._origin
        copy._offset = self._offset
        copy._timestamp = self._timestamp
        copy._key = key
        copy._value = value
        copy._headers = self._headers
        return copy

    def _fields(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in _FIELDS}
        if self.delivery_count is not None:
            fields["delivery_count"] = self.delivery_count
        return fields

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConsumerRecord):
            return NotImplemented
        return self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash((self.topic, self.partition, self._offset))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._fields().items())
        return f"ConsumerRecord({fields})"

    def __reduce__(self) -> tuple[object, ...]:
        return partial(ConsumerRecord, **self._fields()), ()

    def __deepcopy__(self, memo: dict[int, object]) -> "ConsumerRecord[K_co, V_co]":
        return self._with(deepcopy(self._key, memo), deepcopy(self._value, memo))


class RecordReader:
    """Unpacks the v2 records in `payload` as they are asked for.

    `timestamp` is the base of the records' deltas or, with LOG_APPEND_TIME, the time of them all.
    """

    __slots__ = (
        "_base_offset",
        "_count",
        "_data",
        "_from_offset",
        "_index",
        "_last_offset",
        "_origin",
        "_position",
        "_previous_offset",
        "_timestamp",
    )

    def __init__(
        self,
        payload: bytes | bytearray | memoryview,
        count: int,
        base_offset: int,
        last_offset: int,
        timestamp: int,
        timestamp_type: TimestampType,
        leader_epoch: int | None,
        topic: str,
        partition: int,
        tenure: object,
        from_offset: int,
    ) -> None:
        self._data = bytes(payload)
        self._count = count
        self._base_offset = base_offset
        self._last_offset = last_offset
        self._timestamp = timestamp
        self._origin: _Origin = (topic, partition, timestamp_type, leader_epoch, tenure)
        self._from_offset = from_offset
        self._index = 0
        self._position = 0
        self._previous_offset = base_offset - 1

    def take(self, limit: int) -> list[ConsumerRecord[bytes, bytes]]:
        """Return up to `limit` further records: fewer only at the end, and then none.

        A call that meets bad bytes raises CorruptRecordError and consumes nothing.
        """
        # One long loop with its common cases written out: a call per field would double its cost.
        data, origin, count, short = self._data, self._origin, self._count, _SHORT_VARINTS
        base_offset, last_offset = self._base_offset, self._last_offset
        base_timestamp, from_offset = self._timestamp, self._from_offset
        index, position, previous = self._index, self._position, self._previous_offset
        has_own_time = origin[2] is not _LOG_APPEND_TIME
        size = len(data)
        records: list[ConsumerRecord[bytes, bytes]] = []
        try:
            while index < count and limit > 0:
                length, position = _varint(data, position)
                end = position + length

                # The record's attributes, one unused byte, come before the timestamp.
                if (time_delta := short[data[position + 1]]) is None:
                    time_delta, position = _varint(data, position + 1)
                else:
                    position += 2
                offset, position = _varint(data, position)
                offset += base_offset
                if not (position <= end <= size and previous < offset <= last_offset):
                    raise IndexError
                previous = offset
                if offset < from_offset:
                    position = end
                    index += 1
                    continue

                record: ConsumerRecord[bytes, bytes] = _new(ConsumerRecord)
                record._origin = origin
                record._offset = offset
                timestamp = base_timestamp + time_delta if has_own_time else base_timestamp
                if not _INT64_MIN <= timestamp <= _INT64_MAX:  # Wraps, as a Java long does.
                    timestamp = (timestamp - _INT64_MIN) % 2**64 + _INT64_MIN
                record._timestamp = timestamp

                if (key_size := short[data[position]]) is None:
                    key_size, position = _varint(data, position)
                else:
                    position += 1
                if key_size < 0:
                    record._key = None
                else:
                    record._key = data[position : (position := position + key_size)]

                value_size, position = _varint(data, position)
                if value_size < 0:
                    record._value = None
                else:
                    record._value = data[position : (position := position + value_size)]

                if data[position]:
                    record._headers, position = _headers(data, position, end)
                else:
                    record._headers = ()
                    position += 1

                # Positions only grow, so a field that overran its record shows here.
                if position != end:
                    raise IndexError
                records.append(record)
                index += 1
                limit -= 1
        except IndexError:
            raise CorruptRecordError(
                f"record {index + 1} of the batch's {count} is malformed or missing"
            ) from None
        if index >= count and (position != size or count < 0):
            raise CorruptRecordError(f"the batch's size disagrees with its count of {count}")
        self._index, self._position, self._previous_offset = index, position, previous
        return records


def _varint(data: bytes | bytearray | memoryview, position: int) -> tuple[int, int]:
    """Return a zigzag varint and the position after it. IndexError means bad bytes."""
    number = data[position]
    if number < 0x80:
        return number >> 1 ^ -(number & 1), position + 1
    byte = data[position + 1]
    number = number & 0x7F | (byte & 0x7F) << 7
    position += 2
    shift = 14
    while byte >= 0x80:
        if shift > 63:
            raise IndexError
        byte = data[position]
        number = (number | (byte & 0x7F) << shift) & 0xFFFF_FFFF_FFFF_FFFF
        position += 1
        shift += 7
    return number >> 1 ^ -(number & 1), position


def _headers(data: bytes, position: int, end: int) -> tuple[_Headers, int]:
    count, position = _varint(data, position)
    if not 0 <= count <= (end - position) // 2:
        raise IndexError
    headers = []
    for _ in range(count):
        size, position = _varint(data, position)
        if size < 0:
            raise IndexError
        # Java also replaces bytes that are not UTF-8, so such a name never blocks a partition.
        name = data[position : position + size].decode(errors="replace")
        size, position = _varint(data, position + size)
        value = None if size < 0 else data[position : (position := position + size)]
        headers.append((name, value))
    return tuple(headers), position
