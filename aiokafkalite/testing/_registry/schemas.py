"""A schema as the registry keeps it. Two that compare equal get the same id."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from aiokafkalite.testing._registry import avro
from aiokafkalite.testing._registry.refusal import Code, RegistryRefusal

SCHEMA_TYPES = ("JSON", "PROTOBUF", "AVRO")
# Confluent stores each schema as one Kafka record, which has about this limit by default.
_MAX_SCHEMA_BYTES = 1024 * 1024


class Reference(msgspec.Struct, frozen=True, order=True):
    name: str
    subject: str
    version: int


@dataclass(frozen=True)
class Schema:
    type: str
    text: str
    references: tuple[Reference, ...]
    root: avro.Type | None = field(default=None, compare=False)
    """The parsed form of an Avro schema."""
    names: Mapping[str, avro.Type] = field(default_factory=dict, compare=False)
    """The named Avro types that it and its references define."""

    @property
    def guid(self) -> str:
        return str(uuid.uuid3(uuid.NAMESPACE_OID, ascii((self.type, self.text, self.references))))


def parse(
    type: str, text: str, references: Sequence[tuple[Reference, Schema]], normalize: bool
) -> Schema:
    """Check `text`, and bring it to the spelling under which it is stored."""
    if type not in SCHEMA_TYPES:
        raise invalid(f"the type {type!r} is not one of {', '.join(SCHEMA_TYPES)}")
    if not text.strip():
        raise invalid("it is empty")
    if len(text.encode(errors="replace")) > _MAX_SCHEMA_BYTES:
        raise RegistryRefusal(
            Code.SCHEMA_TOO_LARGE, f"The schema is larger than {_MAX_SCHEMA_BYTES} bytes"
        )
    listed = [reference for reference, _ in references]
    kept = tuple(sorted(set(listed)) if normalize else listed)
    if type == "PROTOBUF":
        return Schema(type, text, kept)
    try:
        if type == "JSON":
            document = json.loads(text)
            if not isinstance(document, dict | bool):
                raise ValueError("a JSON Schema is an object or a boolean")
            return Schema(type, _compact(document, sort_keys=normalize), kept)
        known = {name: each for _, schema in references for name, each in schema.names.items()}
        parser = avro.Parser(known, normalize)
        document = json.loads(avro.without_comments(text))
        root, spelling = parser.parse(document)
        return Schema(type, _compact(spelling), kept, root, parser.names)
    except (ValueError, RecursionError) as error:
        raise invalid(str(error)) from None


def invalid(reason: str) -> RegistryRefusal:
    return RegistryRefusal(Code.INVALID_SCHEMA, f"Invalid schema: {reason}")


def _compact(document: object, sort_keys: bool = False) -> str:
    return json.dumps(
        document, separators=(",", ":"), ensure_ascii=False, allow_nan=False, sort_keys=sort_keys
    )
