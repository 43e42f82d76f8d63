"""Confluent's wire format, which names a record's schema.

A marker is a zero byte and a 4-byte id, or a one and a 16-byte GUID. For Protobuf, the path to
the message within its file follows. The marker precedes the payload, or is a header's value.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias
from uuid import UUID

from ..errors import KafkaError
from ._interface import SerializationContext

Origin: TypeAlias = tuple[bytes, str, bool]
"""A record's marker, its topic or subject, and whether this is its key."""

_MARKER_SIZES = {b"\0": 5, b"\1": 17}
_MAX_NESTING = 100


def header_name(context: SerializationContext) -> str:
    return "__key_schema_id" if context.is_key else "__value_schema_id"


def header_marker(context: SerializationContext) -> bytes | None:
    return dict(context.headers).get(header_name(context))


def write_marker(schema_id: int | UUID, indexes: Sequence[int] | None) -> bytes:
    marker = bytearray(
        b"\1" + schema_id.bytes if isinstance(schema_id, UUID) else b"\0" + schema_id.to_bytes(4)
    )
    if indexes is not None:
        # The commonest path, to the file's first message, is written as an empty one.
        for number in [0] if list(indexes) == [0] else [len(indexes), *indexes]:
            number <<= 1
            while number > 0x7F:
                marker.append(number & 0x7F | 0x80)
                number >>= 7
            marker.append(number)
    return bytes(marker)


def marker_size(data: bytes, has_indexes: bool) -> int:
    size = _MARKER_SIZES.get(data[:1])
    if size is None:
        raise ValueError(
            f"the magic byte is {data[:1]!r}, not 0 or 1: this was written without a registry"
        )
    if len(data) < size:
        raise ValueError("the data ends within its schema id")
    if not has_indexes:
        return size
    return size + 1 if data[size : size + 1] == b"\0" else _read_indexes(data, size)[1]


def read_marker(marker: bytes) -> tuple[int | UUID, list[int]]:
    """Return the id or GUID, and any message indexes, of a marker that `marker_size` measured."""
    size = _MARKER_SIZES[marker[:1]]
    indexes = _read_indexes(marker, size)[0] if len(marker) > size else []
    if marker[0]:
        return UUID(bytes=marker[1:size]), indexes
    schema_id = int.from_bytes(marker[1:size], signed=True)
    if schema_id < 0:
        raise ValueError(f"{schema_id} is not a schema id")
    return schema_id, indexes


def describe(marker: bytes) -> str:
    return f"It was written with schema id {read_marker(marker)[0]}"


@contextlib.contextmanager
def naming_schema(marker: bytes) -> Iterator[None]:
    """Note the schema's id on a record's error, whose class stays what its library made it."""
    try:
        yield
    except KafkaError:
        raise  # These come from look-ups, which several callers share.
    except Exception as error:
        error.add_note(describe(marker))
        raise


def read_zigzag(data: bytes, position: int) -> tuple[int, int]:
    """Return a signed 64-bit varint, as Avro has too, and the position after it."""
    number, position = read_varint(data, position)
    return (number >> 1) ^ -(number & 1), position


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80 and number < 2**64:
            return number, position + count + 1
        if byte < 0x80:
            break
    raise ValueError(f"the number at byte {position} is cut short or too long")


def _read_indexes(data: bytes, position: int) -> tuple[list[int], int]:
    count, position = read_zigzag(data, position)
    if not 0 <= count <= _MAX_NESTING:
        raise ValueError(f"{count} is not a valid count of message indexes")
    indexes = []
    for _ in range(count):
        index, position = read_zigzag(data, position)
        if index < 0:
            raise ValueError(f"{index} is not a valid message index")
        indexes.append(index)
    return indexes or [0], position
