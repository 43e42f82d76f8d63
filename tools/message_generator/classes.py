"""Writes the class of one struct."""

from collections.abc import Iterable

from message_generator.specs import Field, Struct

FIXED_FORMATS = {"bool": "?", "int8": "b", "int16": "h", "int32": "i", "int64": "q", "uuid": "16s"}

_TYPES = {"bool": "bool", "string": "str", "uuid": "bytes", "bytes": "bytes"}
_EMPTY_VALUES = {"uuid": "NO_UUID", "bytes": 'b""', "records": "None"}
# These can hold passwords or tokens, which must stay out of logs and tracebacks.
_SECRET_STRUCTS = {"SaslAuthenticateRequest", "SaslAuthenticateResponse", "AlterableConfig"}


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def class_definition(struct: Struct, base: str, is_request: bool) -> list[str]:
    body = []
    for field in struct.fields:
        default = default_value(field)
        if default == "[]" or default.endswith("()"):
            factory = "list" if default == "[]" else field.type
            default = f"msgspec.field(default_factory={factory})"
        body.append(f"{field.name}: {_annotation(field, is_request)} = {default}")
    if struct.name in _SECRET_STRUCTS:
        body += ["", "def __repr__(self) -> str:", f'    return "{struct.name}(...)"']
    # A message is a tree, so its thousands of parts need not set off garbage collections.
    options = "kw_only=True, gc=False" if base == "msgspec.Struct" else "kw_only=True"
    return [f"class {struct.name}({base}, {options}):", *indent(body)]


def default_value(field: Field) -> str:
    """Return the default as an expression. As in Java, only `records` is null unless stated."""
    if field.default == "null":
        return "None"
    if field.is_array:
        return "[]"
    if field.type == "bool":
        return str((field.default or "").lower() == "true")
    if field.type == "string":
        return repr(field.default or "")
    if field.type.startswith("int"):
        return str(int(field.default or "0", 0))
    return _EMPTY_VALUES.get(field.type, f"{field.type}()")


def _annotation(field: Field, is_request: bool) -> str:
    if field.type == "records":
        return "bytes | bytearray | memoryview | None" if is_request else "memoryview | None"
    annotation = "int" if field.type.startswith("int") else _TYPES.get(field.type, field.type)
    if field.is_array:
        annotation = f"list[{annotation}]"
    return f"{annotation} | None" if field.nullable_versions else annotation
