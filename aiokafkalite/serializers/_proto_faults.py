"""Finds the field at fault in damaged Protobuf data, which Google's library does not name."""

from collections.abc import Iterator
from typing import Any

from .._optional import require
from ._wire import read_varint

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_FIELDS = 10_000
_MAX_DEPTH = 10


def parse(cls: Any, data: bytes) -> Any:
    try:
        return cls.FromString(data)
    except Exception as error:
        if path := ".".join(_path(cls.DESCRIPTOR, data)):
            error.add_note(f"The fault is in the field {path}")
        raise


def _path(descriptor: Any, data: bytes) -> Iterator[str]:
    """Yield the names that lead to the first field that cannot be parsed on its own."""
    for _ in range(_MAX_DEPTH):
        number, content = _first_bad_field(descriptor, data)
        field = descriptor.fields_by_number.get(number)
        if field is None:
            return
        yield field.name
        if field.message_type is None:
            return
        descriptor, data = field.message_type, content


def _first_bad_field(descriptor: Any, data: bytes) -> tuple[int, bytes]:
    cls = require("google.protobuf.message_factory", "protobuf").GetMessageClass(descriptor)
    end = 0
    for _ in range(_MAX_FIELDS):
        tag, content, start = 0, b"", end
        try:
            tag, end = read_varint(data, start)
            if tag & 7 == _VARINT:
                end = read_varint(data, end)[1]
            elif tag & 7 == _DELIMITED:
                size, end = read_varint(data, end)
                content, end = data[end : end + size], end + size
            else:
                end += _FIXED_SIZES[tag & 7]
            cls.FromString(data[start:end])
        except Exception:
            return tag >> 3, content
    return 0, b""
