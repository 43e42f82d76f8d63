"""Turns a field's default from JSON into a value to write. It is checked only when it is needed."""

import contextlib
import reprlib
from typing import Any

from .faults import Fault
from .schema import Field, Type


class Branch:
    """A value for the branch of a union at `position`."""

    def __init__(self, position: int, value: Any) -> None:
        self.position, self.value = position, value


def default_value(field: Field) -> Any:
    """Return the value for a field that has a default, or raise a `Fault` if it is invalid."""
    try:
        return _value(field.type, field.default)
    except (ValueError, OverflowError, RecursionError):
        raise Fault(
            f"is missing, and its default {reprlib.repr(field.default)} is no valid {field.type}"
        ) from None


def _value(type: Type, json: Any) -> Any:
    match type.kind, json:
        case "union", _:
            has_text = any(branch.kind in ("string", "bytes") for branch in type.parts)
            for position, branch in enumerate(type.parts):
                if isinstance(json, str) and branch.kind in ("float", "double") and has_text:
                    continue
                with contextlib.suppress(ValueError):
                    return Branch(position, _value(branch, json))
        case ("null", None) | ("boolean", bool()) | ("string", str()):
            return json
        case _, bool():
            pass
        case "int" | "long", int() | float():
            limit = 2**31 if type.kind == "int" else 2**63
            if -limit <= json < limit and json == int(json):
                return int(json)
        case "float" | "double", int() | float() | str():  # JSON has no number for "NaN".
            return float(json)
        case "enum", str() if json in type.symbols:
            return json
        case "bytes", str():
            return json.encode("latin-1")
        case "fixed", str():
            return json.encode("latin-1")[: type.size].ljust(type.size, b"\0")
        case "array", list():
            return [_value(type.parts[0], item) for item in json]
        case "map", dict():
            return {key: _value(type.parts[0], value) for key, value in json.items()}
        case "record", dict():
            return {
                each.name: _value(each.type, json.get(each.name, each.default))
                for each in type.fields
            }
    raise ValueError
