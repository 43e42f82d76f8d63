"""Writes the rows of Arrow columns into open batches. `compiled/from_columns.pyx` is its twin.

Like the packer, it knows only an open batch with room. The producer's general path takes any other
row, and owns all allocation and all waiting.
"""

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from ..arrow.layout import (
    BAD_PARTITION,
    BAD_TIME,
    DAMAGED,
    NULL_HEADER,
    Column,
    ColumnError,
    Layout,
)
from .pack import _sized, _varint, murmur2

T = TypeVar("T")
Headers: TypeAlias = tuple[tuple[str, bytes | None], ...]
Row: TypeAlias = tuple[bytes | None, bytes | None, int | None, int | None, Headers]
"""The value, key, partition, timestamp and headers, in the order in which `send` takes them."""

PLACE = struct.Struct("=iiq")
"""Where a row went: the number of its run, its index in that run's batch, and its timestamp."""
_VIEW = struct.Struct("=i4xii")
_INLINE_BYTES = 12


class _Fault(Exception):
    pass


def _check_sizes(name: str, column: Column) -> None:
    count = column.offset + column.length
    slots = count + (column.layout is Layout.RANGES) if column.length else 0
    if (
        min(column.offset, column.length, column.width) < 0
        or slots * column.width > len(column.slots)
        or 0 < 8 * len(column.validity) < count
    ):
        raise ColumnError(name, 0, DAMAGED)
    for child in column.children:
        _check_sizes(name, child)


def _has(column: Column, row: int) -> bool:
    if column.layout is Layout.NULL:
        return False
    if not 0 <= row < column.length:
        raise _Fault(DAMAGED)
    slot = column.offset + row
    return not column.validity or bool(column.validity[slot >> 3] >> (slot & 7) & 1)


def _slot(column: Column, row: int) -> bytes:
    start = (column.offset + row) * column.width
    return bytes(column.slots[start : start + column.width])


def _number(column: Column, row: int) -> int:
    is_signed = column.layout is not Layout.UNSIGNED or column.width == 8
    return int.from_bytes(_slot(column, row), sys.byteorder, signed=is_signed)


def _range(column: Column, row: int, limit: int) -> tuple[int, int]:
    start, end = _number(column, row), _number(column, row + 1)
    if not 0 <= start <= end <= limit:
        raise _Fault(DAMAGED)
    return start, end


def _bytes(column: Column, row: int) -> bytes | None:
    if not _has(column, row):
        return None
    if column.children:
        return _bytes(column.children[0], _number(column, row))
    if column.layout is Layout.FIXED:
        return _slot(column, row)
    if column.layout is Layout.RANGES:
        return bytes(column.data[0][slice(*_range(column, row, len(column.data[0])))])
    size, index, start = _VIEW.unpack(view := _slot(column, row))
    if 0 <= size <= _INLINE_BYTES:
        return view[4 : 4 + size]
    if not (0 <= index < len(column.data) and 0 <= start < start + size <= len(column.data[index])):
        raise _Fault(DAMAGED)
    return bytes(column.data[index][start : start + size])


class Rows:
    """One chunk of a table. A row that cannot be read raises ColumnError.

    A timestamp is multiplied by `scale[0]` and divided by `scale[1]` to give milliseconds. Headers
    with a name in `dropped` are left out, and those in `added` follow the rest.
    """

    def __init__(
        self,
        value: Column,
        key: Column,
        partition: Column,
        timestamp: Column,
        headers: Column,
        scale: tuple[int, int] = (1, 1),
        dropped: Sequence[bytes] = (),
        added: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        columns = value, key, partition, timestamp, headers
        names = "value", "key", "partition", "timestamp", "headers"
        self._columns = dict(zip(names, columns, strict=True))
        for name, column in self._columns.items():
            _check_sizes(name, column)
        self._scale, self._dropped, self._added = scale, dropped, added

    def row(self, row: int) -> Row:
        """Return one row as Python objects."""
        value, key, partition, timestamp, headers = self._fields(row)
        named = tuple((name.decode(errors="replace"), content) for name, content in headers)
        return value, key, partition, timestamp, named

    def measure(self, start: int, stop: int) -> tuple[int, int, int]:
        """Check these rows. Return their total size, the largest, and the highest partition."""
        total, largest, highest = 0, 0, -1
        for row in range(start, stop):
            value, key, partition, _, headers = self._fields(row)
            size = len(_record(0, 0, key, value, headers))
            total, largest = total + size, max(largest, size)
            highest = max(highest, -1 if partition is None else partition)
        return total, largest, highest

    def append(
        self, start: int, stop: int, route: Any, now: int, runs: list[Any], places: bytearray
    ) -> int:
        """Append rows to the open batches of `route`, and return the first that found no room.

        Each batch that takes some adds itself, its first new index and their number to `runs`.
        Each row adds a `PLACE` to `places`. A row without a timestamp gets `now`.
        """
        numbers: dict[int, int] = {}
        for row in range(start, stop):
            value, key, partition, timestamp, headers = self._fields(row)
            is_sticky = partition is None and key is None
            if partition is None and key is not None and route.open:
                partition = (murmur2(key) & 0x7FFFFFFF) % len(route.open)
            elif partition is None:
                partition = route.sticky if route.sticky_bytes > 0 else -1
            if not 0 <= partition < len(route.open) or (batch := route.open[partition]) is None:
                return row
            timestamp = now if timestamp is None else timestamp
            index, before = batch.count, batch.size
            base = batch.base_timestamp if index else timestamp
            record = _record(timestamp - base, index, key, value, headers)
            if (end := before + len(record)) > len(batch.data):
                return row
            batch.data[before:end] = record
            batch.note_appended(end, index + 1, base, max(timestamp, batch.max_timestamp))
            if is_sticky:
                route.sticky_bytes -= len(record)
            if (number := numbers.setdefault(partition, len(runs))) == len(runs):
                runs.append((batch, index, 0))
            runs[number] = (*runs[number][:2], runs[number][2] + 1)
            places += PLACE.pack(number, index, timestamp)
        return stop

    def _fields(self, row: int) -> tuple[Any, Any, Any, Any, list[tuple[bytes, bytes | None]]]:
        return (
            self._read("value", row, _bytes),
            self._read("key", row, _bytes),
            self._read("partition", row, _partition),
            self._read("timestamp", row, self._timestamp),
            self._read("headers", row, self._headers),
        )

    def _read(self, name: str, row: int, read: Callable[[Column, int], T]) -> T:
        try:
            return read(self._columns[name], row)
        except _Fault as fault:
            raise ColumnError(name, row, *fault.args) from None

    def _timestamp(self, column: Column, row: int) -> int | None:
        if not _has(column, row):
            return None
        if not 0 <= (scaled := _number(column, row) * self._scale[0]) < 2**63:
            raise _Fault(BAD_TIME)
        return scaled // self._scale[1]

    def _headers(self, column: Column, row: int) -> list[tuple[bytes, bytes | None]]:
        headers: list[tuple[bytes, bytes | None]] = []
        if _has(column, row):
            (entries,) = column.children
            for entry in range(*_range(column, row, entries.length)):
                if not _has(entries, entry) or (name := _bytes(entries.children[0], entry)) is None:
                    raise _Fault(NULL_HEADER)
                content = _bytes(entries.children[1], entry)
                if name not in self._dropped:
                    headers.append((name, content))
        return [*headers, *self._added]


def _partition(column: Column, row: int) -> int | None:
    if not _has(column, row):
        return None
    if not 0 <= (partition := _number(column, row)) < 2**31:
        raise _Fault(BAD_PARTITION)
    return partition


def _record(time_delta: int, index: int, key: Any, value: Any, headers: Sequence[Any]) -> bytes:
    parts = [b"\0", _varint(time_delta), _varint(index), _sized(key), _sized(value)]
    parts += _varint(len(headers)), *(_sized(name) + _sized(each) for name, each in headers)
    return _sized(b"".join(parts))
