"""Makes a schema from a user's type. The same type always gives the same schema."""

import json
import math
import types
from collections.abc import Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from .binding import enum_symbols, standard_class
from .hints import Attribute, Hint, attributes, hints, record_name
from .logical import logical_type
from .schema import NO_DEFAULT

_PRECISION, _SCALE = 38, 9
_SCALARS: dict[type, Any] = {
    types.NoneType: "null",
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "bytes",
    # Avro's duration has neither a sign nor microseconds, unlike ISO 8601's.
    timedelta: "string",
    datetime: {"type": "long", "logicalType": "timestamp-micros"},
    date: {"type": "int", "logicalType": "date"},
    time: {"type": "long", "logicalType": "time-micros"},
    UUID: {"type": "string", "logicalType": "uuid"},
}


def derive(annotation: Any) -> Any:
    """Return a schema's JSON content, or raise TypeError."""
    return _Deriver().schema(_ordered(annotation), "the type", "")


class _Deriver:
    def __init__(self) -> None:
        self._named: dict[str, Any] = {}

    def schema(self, options: list[Hint], place: str, namespace: str) -> Any:
        branches: dict[str, Any] = {}
        for hint in options:
            schema = self._one(hint, place, namespace)
            key = schema if isinstance(schema, str) else schema.get("name", schema["type"])
            if key in branches:
                raise TypeError(f"{place} has two alternatives that are both an Avro {key}")
            branches[key] = schema
        schemas = list(branches.values())
        return schemas if len(schemas) > 1 else schemas[0]

    def _one(self, hint: Hint, place: str, namespace: str) -> Any:
        if (given := _given_schema(hint)) is not None:
            return given
        if hint.shape in ("array", "map"):
            if hint.content is Any:
                raise TypeError(
                    f"{place} is {hint}, which does not give one type for what it holds. "
                    "Use a Struct, a dataclass or a model, or give a schema"
                )
            content = self.schema(_ordered(hint.content), place, namespace)
            return {"type": hint.shape, "items" if hint.shape == "array" else "values": content}
        if hint.shape == "scalar":
            return _scalar(hint, place)
        name = record_name(hint)
        name = name if "." in name or not namespace else f"{namespace}.{name}"
        owner = hint.cls if hint.shape == "enum" else hint.annotation
        if name in self._named:
            if self._named[name] != owner:
                raise TypeError(f"two classes are called {name}: give one an __avro_name__")
            return name
        self._named[name] = owner
        if hint.shape == "enum":
            return {"type": "enum", "name": name, "symbols": list(enum_symbols(hint.cls).values())}
        fields = [self._field(each, name) for each in attributes(hint)]
        return {"type": "record", "name": name, "fields": fields}

    def _field(self, attribute: Attribute, owner: str) -> dict[str, Any]:
        name, default = _field_name(attribute), attribute.default
        place, options = f"{owner}.{attribute.name}", _ordered(attribute.annotation, default)
        field = {"name": name, "type": self.schema(options, place, owner.rpartition(".")[0])}
        if default is not NO_DEFAULT:
            try:
                field["default"] = _default(options[0], default)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise TypeError(f"the default of {place} is no valid {options[0]}") from error
        return field


def _given_schema(hint: Hint) -> Any:
    return (hint.constraint("extra") or {}).get("avro")


def _ordered(annotation: Any, default: Any = NO_DEFAULT) -> list[Hint]:
    """Put the default's branch first, as Avro needed before 1.12, and otherwise null."""
    return sorted(
        hints(annotation),
        key=lambda hint: (
            type(default) is not hint.cls,
            not isinstance(default, hint.cls),
            (hint.cls is types.NoneType) is not (default is NO_DEFAULT),
        ),
    )


def _scalar(hint: Hint, place: str) -> Any:
    cls = standard_class(hint)
    if cls is Decimal:
        scale, precision = hint.constraint("decimal_places"), hint.constraint("max_digits")
        if scale is None:
            scale, precision = _SCALE, _PRECISION
        precision = precision or max(scale, _PRECISION)
        return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
    if cls is datetime and (hint.constraint("tz") is False or str(hint) == "NaiveDatetime"):
        return {"type": "long", "logicalType": "local-timestamp-micros"}
    if cls not in _SCALARS:
        raise TypeError(f"{place} is {hint}, for which Avro has no type. Give a schema")
    return _SCALARS[cls]


def _default(hint: Hint, value: Any) -> Any:
    """Return a default as a schema's JSON spells it."""

    def nested(annotation: Any, value: Any) -> Any:
        return _default(_ordered(annotation, value)[0], value)

    if hint.shape == "record":
        return {
            _field_name(each): nested(each.annotation, getattr(value, each.name))
            for each in attributes(hint)
        }
    if hint.shape == "array":
        items = [nested(hint.content, each) for each in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    if hint.shape == "map":
        return {key: nested(hint.content, each) for key, each in value.items()}
    if (schema := _given_schema(hint)) is None and hint.shape == "enum":
        return enum_symbols(hint.cls)[hint.cls(value)]
    schema = schema or _scalar(hint, "")
    if not isinstance(value, hint.cls):
        value = msgspec.convert(value, standard_class(hint))  # As in `price: Decimal = 0`.
    if isinstance(schema, dict) and (logical := logical_type(schema)):
        value = logical.dump(value)
    if isinstance(value, bytes | bytearray):
        return value.decode("latin-1")
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return msgspec.to_builtins(value, enc_hook=str)


def _field_name(attribute: Attribute) -> str:
    """An alias such as `order-id` suits JSON, but is no name in Avro."""
    name = attribute.encoded_name
    return name if name.isascii() and name.isidentifier() else attribute.name
