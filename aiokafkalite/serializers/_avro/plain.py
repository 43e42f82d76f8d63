"""The plain form of a type: a schema for fastavro with the same encoding, and nothing to interpret.

An enum is the int of its symbol's position, and a logical type is its underlying type. fastavro
does not say which branch of a union it read, so where there is a choice beyond null, each branch is
the only field of a record, named by its position. A record adds no bytes.
"""

from io import BytesIO
from typing import Any

from ..._optional import require
from .faults import Fault
from .limits import is_unbounded, walk
from .schema import Type


def is_tagged(union: Type) -> bool:
    """Tell whether the plain value of a branch other than null is `{position: value}`."""
    return sum(branch.kind != "null" for branch in union.parts) > 1


class Plain:
    """Encodes and decodes the plain values of a type."""

    def __init__(self, root: Type) -> None:
        fastavro = require("fastavro", "avro")
        self._write, self._read = fastavro.schemaless_writer, fastavro.schemaless_reader
        self._root = root
        self._names: dict[object, str] = {}
        # fastavro parses any schema but a record's again for each value.
        self._is_held = root.kind != "record"
        schema = self._schema(root)
        held = self._record("holder", {"value": schema}) if self._is_held else schema
        self._parsed = fastavro.parse_schema(held)
        self._is_unbounded = is_unbounded(root)

    def branch_name(self, union: Type, position: int) -> str:
        """Return the name by which a `(name, value)` pair tells fastavro the branch to write."""
        branch = union.parts[position]
        if branch.kind != "null" and is_tagged(union):
            return self._name((union, position))
        if branch.kind in ("record", "fixed"):
            return self._name(branch)
        return "int" if branch.kind == "enum" else branch.kind

    def encode(self, value: Any) -> bytes:
        buffer = BytesIO()
        self._write(buffer, self._parsed, {"value": value} if self._is_held else value)
        return buffer.getvalue()

    def decode(self, data: bytes) -> Any:
        """Return the value that `data` holds, or raise a `Fault`."""
        if self._is_unbounded:
            walk(self._root, data)
        buffer = BytesIO(data)
        try:
            value = self._read(buffer, self._parsed)
        except (EOFError, IndexError, OverflowError, ValueError) as error:
            failure = repr(error)
        else:
            if extra := len(data) - buffer.tell():
                raise Fault(f"ends, but {extra} bytes follow: it was written with another schema")
            return value["value"] if self._is_held else value
        walk(self._root, data)  # fastavro does not say in which field it failed.
        raise Fault(f"is cut short, or has another schema ({failure})")

    def _name(self, key: object) -> str:
        return self._names.setdefault(key, f"T{len(self._names)}")

    def _record(self, key: object, fields: dict[str, Any]) -> dict[str, Any]:
        listed = [{"name": name, "type": schema} for name, schema in fields.items()]
        return {"type": "record", "name": self._name(key), "fields": listed}

    def _schema(self, type: Type) -> Any:
        if type in self._names:
            return self._names[type]
        match type.kind:
            case "record":
                self._name(type)
                fields = {each.name: self._schema(each.type) for each in type.fields}
                return self._record(type, fields)
            case "fixed":
                return {"type": "fixed", "name": self._name(type), "size": type.size}
            case "array":
                return {"type": "array", "items": self._schema(type.parts[0])}
            case "map":
                return {"type": "map", "values": self._schema(type.parts[0])}
            case "union":
                return [self._branch(type, position) for position in range(len(type.parts))]
        return "int" if type.kind == "enum" else type.kind

    def _branch(self, union: Type, position: int) -> Any:
        branch, key = union.parts[position], (union, position)
        if branch.kind == "null" or not is_tagged(union):
            return self._schema(branch)
        if key in self._names:
            return self._names[key]
        self._name(key)
        return self._record(key, {str(position): self._schema(branch)})
