"""Parses an Avro schema into its types, and spells it as Java's Avro does.

The spelling decides which texts Confluent takes for one schema. No record is read or written
here, so the registry starts without fastavro.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

_T = TypeVar("_T")

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")
_CONTAINERS = {"array": "items", "map": "values"}
_RESERVED = {"type", "name", "namespace", "doc", "aliases", "fields", "symbols", "size"}
_RESERVED |= set(_CONTAINERS.values())
_RESERVED_IN_FIELDS = {"name", "type", "doc", "default", "order", "aliases"}
# The closing marks are optional, so that text which lacks one is still scanned only once.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


@dataclass(eq=False)
class Field:
    name: str
    type: "Type"
    aliases: list[str]
    has_default: bool


@dataclass(eq=False)
class Type:
    """What compatibility depends on. Logical types play no part in it."""

    kind: str
    name: str = ""
    """The full name of a record, an enum or a fixed."""
    aliases: list[str] = field(default_factory=list)
    children: list["Type"] = field(default_factory=list)
    """A union's branches, or the one type inside an array or a map."""
    fields: list[Field] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    has_default: bool = False
    size: int = 0

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" if self.name else self.kind


def without_comments(text: str) -> str:
    """Java's parser allows both kinds of comment."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text)


class Parser:
    """Parses one schema, which may use the `known` named types. A bad one is a `ValueError`."""

    def __init__(self, known: Mapping[str, Type], normalize: bool) -> None:
        self.names = dict(known)
        self._defined: set[str] = set()
        self._normalize = normalize

    def parse(self, node: Any, namespace: str = "") -> tuple[Type, Any]:
        """Return the type, and the JSON that Java would write for it."""
        if isinstance(node, list):
            return self._union(node, namespace)
        if isinstance(node, str):
            node = {"type": node}
        kind = _get(node, "type", str)
        if kind in _NAMED:
            return self._named(kind, node, namespace)
        properties = self._properties(node, _RESERVED)
        if kind in _PRIMITIVES:
            return Type(kind), {"type": kind, **properties} if properties else kind
        if key := _CONTAINERS.get(kind):
            child, spelling = self.parse(_get(node, key, object), namespace)
            return Type(kind, children=[child]), {"type": kind, key: spelling, **properties}
        found = self.names.get(_full_name(kind, namespace)) or self.names.get(kind)
        if found is None:
            raise ValueError(f"the type {kind!r} is neither defined nor in a reference")
        return found, _relative_name(found.name, namespace)

    def _union(self, nodes: list[Any], namespace: str) -> tuple[Type, Any]:
        parsed = [self.parse(node, namespace) for node in nodes]
        branches = [branch for branch, _ in parsed]
        if any(branch.kind == "union" for branch in branches):
            raise ValueError("a union holds another union")
        _require_distinct([branch.name or branch.kind for branch in branches], "a union")
        return Type("union", children=branches), [spelling for _, spelling in parsed]

    def _named(self, kind: str, node: dict[str, Any], outer: str) -> tuple[Type, Any]:
        declared = _get(node, "namespace", str) if node.get("namespace") is not None else outer
        name = _full_name(_get(node, "name", str), declared)
        namespace, _, short = name.rpartition(".")
        if name in self._defined or name in _PRIMITIVES:
            raise ValueError(f"the type {name} is defined twice")
        if not short:
            raise ValueError(f"a {kind} has an empty name")
        aliases = [_full_name(alias, namespace) for alias in self._aliases(node)]
        named = self.names[name] = Type("record" if kind == "error" else kind, name, aliases)
        self._defined.add(name)

        spelling: dict[str, Any] = {"type": kind, "name": short}
        if namespace != outer:
            spelling["namespace"] = namespace
        if isinstance(node.get("doc"), str):
            spelling["doc"] = node["doc"]
        if kind == "fixed":
            named.size = spelling["size"] = _get(node, "size", int)
            if named.size < 0 or isinstance(named.size, bool):
                raise ValueError(f"the size of {name} is not a number of bytes")
        elif kind == "enum":
            named.symbols = spelling["symbols"] = _strings(node, "symbols")
            _require_distinct(named.symbols, name)
            if node.get("default") is not None:
                if node["default"] not in named.symbols:
                    raise ValueError(f"the default of {name} is not one of its symbols")
                named.has_default, spelling["default"] = True, node["default"]
        else:
            parsed = [self._field(each, namespace) for each in _get(node, "fields", list)]
            named.fields = [each for each, _ in parsed]
            spelling["fields"] = [each for _, each in parsed]
            _require_distinct([each.name for each in named.fields], name)
        spelling |= self._properties(node, _RESERVED | {"default"} if kind == "enum" else _RESERVED)
        if aliases:
            spelling["aliases"] = [_relative_name(alias, namespace) for alias in aliases]
        return named, spelling

    def _field(self, node: Any, namespace: str) -> tuple[Field, Any]:
        name = _get(node, "name", str)
        type, type_spelling = self.parse(_get(node, "type", object), namespace)
        spelling = {"name": name, "type": type_spelling}
        if isinstance(node.get("doc"), str):
            spelling["doc"] = node["doc"]
        if "default" in node:
            spelling["default"] = node["default"]
        order = _get(node, "order", str).lower() if "order" in node else "ascending"
        if order not in ("ascending", "descending", "ignore"):
            raise ValueError(f"the field {name} has the unknown order {order!r}")
        if order != "ascending":
            spelling["order"] = order
        if aliases := self._aliases(node):
            spelling["aliases"] = aliases
        spelling |= self._properties(node, _RESERVED_IN_FIELDS)
        return Field(name, type, aliases, "default" in node), spelling

    def _aliases(self, node: dict[str, Any]) -> list[str]:
        aliases = dict.fromkeys(_strings(node, "aliases") if "aliases" in node else ())
        return sorted(aliases) if self._normalize else list(aliases)

    def _properties(self, node: dict[str, Any], reserved: set[str]) -> dict[str, Any]:
        keys = sorted(node) if self._normalize else node
        return {key: node[key] for key in keys if key not in reserved}


def _get(node: Any, key: str, kind: type[_T]) -> _T:
    if not isinstance(node, dict) or key not in node or not isinstance(value := node[key], kind):
        raise ValueError(f'there is no valid "{key}" in {json.dumps(node):.200}')
    return value


def _strings(node: dict[str, Any], key: str) -> list[str]:
    values = _get(node, key, list)
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f'"{key}" must hold only strings, not {json.dumps(values):.200}')
    return values


def _require_distinct(names: list[str], holder: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{holder} has {name} twice")
        seen.add(name)


def _full_name(name: str, namespace: str) -> str:
    return (name if "." in name else f"{namespace}.{name}").removeprefix(".")


def _relative_name(name: str, namespace: str) -> str:
    own, _, short = name.rpartition(".")
    return short if own == namespace else f"{own}.{short}"
