"""Logical types: the Python objects that numbers, strings and bytes stand for."""

import decimal
import math
import struct
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple
from uuid import UUID

from ..._optional import require

MAX_DECIMAL_BYTES = 2048

_EXACT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_MAX_DIGITS = math.floor(math.log10(2) * (8 * MAX_DECIMAL_BYTES - 1))
_DAY_MILLISECONDS = 86_400_000
_DURATION = struct.Struct("<III")

_CLASSES: dict[str, type] = {
    "int-date": date,
    "int-time-millis": time,
    "long-time-micros": time,
    "long-timestamp-millis": datetime,
    "long-timestamp-micros": datetime,
    "long-local-timestamp-millis": datetime,
    "long-local-timestamp-micros": datetime,
    "string-uuid": UUID,
}
_DAY_LENGTHS = {"time-millis": _DAY_MILLISECONDS, "time-micros": _DAY_MILLISECONDS * 1000}


class Logical(NamedTuple):
    """How to convert. Both functions return their argument if it has no counterpart."""

    name: str
    cls: type | None
    """The class of its objects, which is unknown for a type that the user added to fastavro."""
    load: Callable[[Any], Any]
    dump: Callable[[Any], Any]

    @property
    def meaning(self) -> str:
        """What is counted, whatever the unit or the scale."""
        is_timed = self.cls in (time, datetime)
        return self.name.rpartition("-")[0] if is_timed else self.name.removeprefix("big-")

    @property
    def is_exact(self) -> bool:
        """Whether `load` keeps all of a value. A datetime has no nanoseconds."""
        return not (self.cls is datetime and self.name.endswith("-nanos"))


def logical_type(schema: Mapping[str, Any]) -> Logical | None:
    """Return a schema's logical type. One that is unknown or invalid is ignored, as Avro says."""
    kind, name, size = schema["type"], schema.get("logicalType"), schema.get("size")
    match kind, name:
        case "bytes" | "fixed", "decimal":
            return _decimal(schema, size if kind == "fixed" else None)
        case "bytes", "big-decimal":
            return Logical(name, Decimal, _load_big_decimal, _dump_big_decimal)
        case "fixed", "uuid":
            return Logical(name, UUID, _load_uuid, _dump_uuid) if size == 16 else None
        case "fixed", "duration":
            return Logical(name, timedelta, _load_duration, _dump_duration) if size == 12 else None
        case "long", "timestamp-nanos" | "local-timestamp-nanos":
            return _nanoseconds(name)
        case _, str():
            return _from_fastavro(schema)
    return None


def _from_fastavro(schema: Mapping[str, Any]) -> Logical | None:
    fastavro, name = require("fastavro", "avro"), schema["logicalType"]
    key, schema = f"{schema['type']}-{name}", dict(schema)
    read = fastavro.read.LOGICAL_READERS.get(key)
    write = fastavro.write.LOGICAL_WRITERS.get(key)
    if read is None and write is None:
        return None
    day_length = _DAY_LENGTHS.get(name)

    def load(plain: Any) -> Any:
        if read is None or (day_length and not 0 <= plain < day_length):
            return plain
        try:
            return read(plain, schema, None)
        except (OverflowError, ValueError):
            return plain

    def dump(value: Any) -> Any:
        return value if write is None else write(value, schema)

    return Logical(name, _CLASSES.get(key), load, dump)


def _nanoseconds(name: str) -> Logical:
    micros = _from_fastavro({"type": "long", "logicalType": name.replace("nanos", "micros")})
    assert micros is not None
    return Logical(
        name,
        datetime,
        lambda plain: micros.load(plain // 1000),
        lambda value: micros.dump(value) * 1000 if isinstance(value, datetime) else value,
    )


def _load_uuid(plain: bytes) -> UUID:
    return UUID(bytes=plain)


def _dump_uuid(value: Any) -> Any:
    return value.bytes if isinstance(value, UUID) else value


def _load_duration(plain: bytes) -> timedelta | bytes:
    # fastavro writes each 30 days of a timedelta as a month.
    months, days, milliseconds = _DURATION.unpack(plain)
    try:
        return timedelta(days=30 * months + days, milliseconds=milliseconds)
    except OverflowError:
        return plain


def _dump_duration(value: Any) -> Any:
    if not isinstance(value, timedelta):
        return value
    if value.days < 0:
        raise ValueError("a duration cannot be negative")
    return _DURATION.pack(0, value.days, value.seconds * 1000 + value.microseconds // 1000)


def _decimal(schema: Mapping[str, Any], size: int | None) -> Logical | None:
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if type(precision) is not int or type(scale) is not int:
        return None
    most = 2**31 - 1 if size is None else math.floor(math.log10(2) * (8 * size - 1))
    if not (0 < precision <= most and 0 <= scale <= precision):
        return None
    dump = partial(_dump_decimal, min(precision, _MAX_DIGITS), scale, size)
    return Logical("decimal", Decimal, partial(_load_decimal, scale), dump)


def _load_decimal(scale: int, plain: bytes) -> Decimal:
    # Converting takes quadratic time.
    if len(plain) > MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal takes more than {MAX_DECIMAL_BYTES} bytes")
    return Decimal(int.from_bytes(plain, signed=True)).scaleb(-scale, _EXACT)


def _dump_decimal(precision: int, scale: int, size: int | None, value: Any) -> Any:
    if not isinstance(value, Decimal):
        return value
    if not value.is_finite():
        raise ValueError("a decimal must be finite")
    if value and value.adjusted() + scale >= precision:
        raise ValueError(f"it has more digits than the precision of {precision} allows")
    scaled = value.scaleb(scale, _EXACT)
    if (unscaled := int(scaled)) != scaled:
        raise ValueError(f"it has more decimal places than the scale of {scale} allows")
    shortest = (~unscaled if unscaled < 0 else unscaled).bit_length() // 8 + 1
    return unscaled.to_bytes(size or shortest, signed=True)


def _load_big_decimal(plain: bytes) -> Decimal:
    read, buffer = require("fastavro", "avro").schemaless_reader, BytesIO(plain)
    unscaled = read(buffer, "bytes")
    return _load_decimal(read(buffer, "int"), unscaled)


def _dump_big_decimal(value: Any) -> Any:
    if not isinstance(value, Decimal):
        return value
    write, buffer = require("fastavro", "avro").schemaless_writer, BytesIO()
    exponent = value.as_tuple().exponent
    if not isinstance(exponent, int) or abs(exponent) >= 2**31:
        raise ValueError("a decimal must be finite, with a scale that fits an int")
    write(buffer, "bytes", _dump_decimal(_MAX_DIGITS, -exponent, None, value))
    write(buffer, "int", -exponent)
    return buffer.getvalue()
