"""A record as one line, raw or JSON, in both directions."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias
from uuid import UUID

import msgspec

from aiokafkalite import ConsumerRecord, serializers

from ._terminal import escape, json_line

Record: TypeAlias = "ConsumerRecord[bytes, bytes]"
Decoded: TypeAlias = "serializers.Transcoded | None"
"""A key or value as JSON, if a registry has its schema."""


class BadLine(Exception):
    """A line of input is not a record."""


class Outgoing(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    partition: int | None = None
    timestamp: int | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class _Binary(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes


_Data: TypeAlias = str | _Binary | None


class SchemaName(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    id: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] | UUID | None = None
    message: str = ""


# Other JSON must not pass for a record: with no value, it would be a tombstone.
class _Line(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    timestamp: int | None = None
    key: _Data = None
    value: _Data
    headers: list[tuple[str, _Data]] = []


class DecodedLine(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A part that has a schema is any JSON. One whose schema is null is as in a `_Line`."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    timestamp: int | None = None
    key: msgspec.Raw = msgspec.Raw(b"null")
    value: msgspec.Raw
    headers: list[tuple[str, _Data]] = []
    key_schema: SchemaName | msgspec.UnsetType | None = msgspec.UNSET
    value_schema: SchemaName | msgspec.UnsetType | None = msgspec.UNSET


_decode = msgspec.json.Decoder(_Line).decode
_decode_decoded = msgspec.json.Decoder(DecodedLine).decode
_decode_data = msgspec.json.Decoder(_Data).decode


def split_key(separator: bytes, line: bytes) -> tuple[bytes, bytes]:
    key, found, value = line.partition(separator)
    if not found:
        raise BadLine(f"it lacks the key separator {separator.decode(errors='replace')!r}")
    return key, value


def parse_raw(separator: bytes | None, line: bytes) -> Outgoing:
    if separator is None:
        return Outgoing(line)
    key, value = split_key(separator, line)
    return Outgoing(value, key)


def parse_json(line: bytes, *, keep_partition: bool, keep_timestamp: bool) -> Outgoing:
    try:
        given = _decode(line)
    except msgspec.DecodeError as error:
        raise _not_a_record(error) from None
    key, value = _to_bytes(given.key), _to_bytes(given.value)
    return outgoing(given, key, value, keep_partition, keep_timestamp)


def read_decoded(line: bytes) -> DecodedLine:
    try:
        return _decode_decoded(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _not_a_record(error) from None


def as_data(raw: msgspec.Raw) -> bytes | None:
    """Return the bytes of a part that has no schema, or raise `msgspec.ValidationError`."""
    return _to_bytes(_decode_data(raw))


def outgoing(
    given: _Line | DecodedLine,
    key: bytes | None,
    value: bytes | None,
    keep_partition: bool,
    keep_timestamp: bool,
) -> Outgoing:
    return Outgoing(
        value,
        key,
        given.partition if keep_partition else None,
        # Records of the oldest format have no timestamp, which reads as -1.
        given.timestamp if keep_timestamp and given.timestamp != -1 else None,
        [(name, _to_bytes(data)) for name, data in given.headers],
    )


def _not_a_record(error: Exception) -> BadLine:
    return BadLine(
        f'{error}. --json takes one object a line, such as {{"key": "k", "value": "v"}}; '
        "without it, each line is sent as it is"
    )


def render_json(record: Record, *_: Decoded) -> bytes:
    return json_line(_line(record))


def render_decoded(record: Record, key: Decoded, value: Decoded) -> bytes:
    line: dict[str, Any] = msgspec.structs.asdict(_line(record))
    for part, decoded in ("key", key), ("value", value):
        if decoded is not None:
            line[part] = msgspec.Raw(decoded.json)
            line[f"{part}_schema"] = SchemaName(decoded.schema_id, decoded.message)
        elif line[part] is not None:
            line[f"{part}_schema"] = None
    return json_line(line)


def render_raw(separator: bytes | None, record: Record, key: Decoded, value: Decoded) -> bytes:
    end = (record.value or b"") + b"\n" if value is None else json_line(msgspec.Raw(value.json))
    if separator is None:
        return end
    start = record.key or b"" if key is None else json_line(msgspec.Raw(key.json))[:-1]
    return b"".join((start, separator, end))


def render_escaped(
    separator: bytes | None, encoding: str, record: Record, key: Decoded, value: Decoded
) -> bytes:
    text = render_raw(separator, record, key, value)[:-1].decode(errors="backslashreplace")
    return escape(text, keep_tabs=True).encode(encoding, "backslashreplace") + b"\n"


def _line(record: Record) -> _Line:
    return _Line(
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        timestamp=record.timestamp,
        key=_to_data(record.key),
        value=_to_data(record.value),
        headers=[(name, _to_data(value)) for name, value in record.headers],
    )


def _to_bytes(data: _Data) -> bytes | None:
    if isinstance(data, str):
        return data.encode()
    return None if data is None else data.base64


def _to_data(raw: bytes | None) -> _Data:
    if raw is None:
        return None
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return _Binary(raw)
