"""Parses schemas as Confluent's Java client does, which checks neither names nor defaults."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .logical import Logical, logical_type

PLAIN_CLASSES: dict[str, type] = {
    "null": type(None),
    "boolean": bool,
    "int": int,
    "long": int,
    "float": float,
    "double": float,
    "bytes": bytes,
    "string": str,
    "enum": str,
    "fixed": bytes,
    "array": list,
    "map": dict,
    "record": dict,
}
NO_DEFAULT: Any = object()

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")
_CONTENTS = {"array": "items", "map": "values"}


class Binding(NamedTuple):
    """Ties a type to a user's class. A missing function leaves values as they are."""

    cls: type | None
    """None if the user's type has no place for these values."""
    build: Callable[[Any], Any] | None
    """Makes the user's value out of the one that a schema alone would give."""
    reduce: Callable[[Any], Any] | None
    """Does the opposite."""
    attributes: Sequence[str] = ()
    """The attribute that holds each of a record's fields, if the class has them all."""


class Field(NamedTuple):
    name: str
    type: "Type"
    aliases: Sequence[str]
    default: Any
    """As it is in the schema's JSON, or `NO_DEFAULT`."""


@dataclass(eq=False, repr=False)
class Type:
    """A schema or a part of one. A named type is one object wherever it is used."""

    kind: str
    name: str = ""
    """The full name of a record, an enum or a fixed."""
    aliases: Sequence[str] = ()
    fields: list[Field] = field(default_factory=list)
    parts: Sequence["Type"] = ()
    """A union's branches, or the one type of an array's items or a map's values."""
    symbols: Sequence[str] = ()
    default_symbol: str | None = None
    size: int = 0
    logical: Logical | None = None
    binding: Binding | None = None

    def __str__(self) -> str:
        if self.kind == "union":
            return " or ".join(map(str, self.parts)) or "an empty union"
        text = f"fixed({self.size})" if self.kind == "fixed" else self.kind
        text = f"{text} {self.name}".rstrip()
        return f"{text} ({self.logical.name})" if self.logical else text

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def records(self) -> list["Type"]:
        """The branches of a union that are records."""
        return [branch for branch in self.parts if branch.kind == "record"]


def parse(schema: Any, referenced: Sequence[Any] = ()) -> Type:
    """Parse a schema's JSON content, which may use the types of others, or raise ValueError."""
    return _Parser([*referenced, schema]).parse(schema, "")


def full_name(definition: dict[str, Any], namespace: str = "") -> str:
    """Return the name that a definition has within `namespace`."""
    if isinstance(definition.get("namespace"), str):
        namespace = definition["namespace"]
    return _qualified(_member(definition, "name", str), namespace)


def _qualified(name: str, namespace: str) -> str:
    return (name if "." in name else f"{namespace}.{name}").removeprefix(".")


def _member(schema: Any, key: str, cls: Any = object, default: Any = NO_DEFAULT) -> Any:
    value = schema.get(key, default) if isinstance(schema, dict) else NO_DEFAULT
    if value is NO_DEFAULT or not isinstance(value, cls):
        raise ValueError(f"{reprlib.repr(schema)} has no valid {key!r}")
    return value


def _texts(schema: Any, key: str, default: Any = NO_DEFAULT) -> list[str]:
    texts = list(_member(schema, key, list | tuple, default))
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"the {key} {reprlib.repr(texts)} are not all strings")
    return texts


def _check_distinct(names: Sequence[str], owner: Type) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"{owner} has the same name twice in {reprlib.repr(names)}")


class _Parser:
    def __init__(self, schemas: Sequence[Any]) -> None:
        # A name may be used before its definition, so the definitions are collected first.
        self._definitions: dict[str, dict[str, Any]] = {}
        self._types: dict[str, Type] = {}
        for schema in schemas:
            found: dict[str, dict[str, Any]] = {}
            self._collect(schema, "", found)
            self._definitions.update(found)

    def _collect(self, schema: Any, namespace: str, found: dict[str, dict[str, Any]]) -> None:
        inner = schema if isinstance(schema, list) else []
        kind = _member(schema, "type", str) if isinstance(schema, dict) else ""
        if kind in _CONTENTS:
            inner = [_member(schema, _CONTENTS[kind])]
        elif kind in _NAMED:
            name = full_name(schema, namespace)
            if found.setdefault(name, schema) != schema:
                raise ValueError(f"{name} has two different definitions")
            namespace = name.rpartition(".")[0]
            inner = [_member(each, "type") for each in _member(schema, "fields", list | tuple, ())]
        for each in inner:
            self._collect(each, namespace, found)

    def parse(self, schema: Any, namespace: str) -> Type:
        if isinstance(schema, list):
            if any(isinstance(each, list) for each in schema):
                raise ValueError(f"the union {reprlib.repr(schema)} holds another union")
            return Type("union", parts=[self.parse(each, namespace) for each in schema])
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind = _member(schema, "type", str)
        if kind in _PRIMITIVES:
            return Type(kind, logical=logical_type(schema))
        if kind in _CONTENTS:
            parts = [self.parse(_member(schema, _CONTENTS[kind]), namespace)]
            return Type(kind, parts=parts, logical=logical_type(schema))
        names = [full_name(schema, namespace)] if kind in _NAMED else []
        for name in names or [_qualified(kind, namespace), kind]:
            if name in self._definitions:
                return self._types.get(name) or self._define(name)
        raise ValueError(f"the type {kind!r} is not defined")

    def _define(self, name: str) -> Type:
        schema, namespace = self._definitions[name], name.rpartition(".")[0]
        kind = "record" if schema["type"] == "error" else schema["type"]
        aliases = [_qualified(alias, namespace) for alias in _texts(schema, "aliases", ())]
        defined = self._types[name] = Type(kind, name, aliases)
        if kind == "fixed":
            defined.size = _member(schema, "size", int)
            if not 0 <= defined.size < 2**31:
                raise ValueError(f"{defined} has an impossible size")
        elif kind == "enum":
            defined.symbols = _texts(schema, "symbols")
            _check_distinct(defined.symbols, defined)
            if schema.get("default") in defined.symbols:
                defined.default_symbol = schema["default"]
        else:
            defined.fields.extend(self._field(each, namespace) for each in schema.get("fields", ()))
            _check_distinct([each.name for each in defined.fields], defined)
        defined.logical = logical_type(schema)
        return defined

    def _field(self, schema: dict[str, Any], namespace: str) -> Field:
        return Field(
            _member(schema, "name", str),
            self.parse(schema["type"], namespace),
            _texts(schema, "aliases", ()),
            schema.get("default", NO_DEFAULT),
        )
