"""For one schema of each format, the conversion of its payloads to JSON and back."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol
from urllib.parse import urljoin

import msgspec

from .._optional import require
from ..errors import SchemaRegistryError
from . import _proto_pool
from ._avro.as_json import AvroAsJson
from ._avro.schema import Type
from ._avro.serializer import parse_registered
from ._proto_faults import parse
from ._registry import SchemaRegistry
from ._schema import Schema
from ._schema_text import parse_schema_text

_STEP = re.compile(r"Failed to parse (\w+) field: ")
"""How Google's library spells each step on the way to a wrong field."""
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class JsonForm(Protocol):
    """A wrong value raises an error that names the field at fault."""

    def to_json(self, payload: bytes, indexes: Sequence[int], /) -> tuple[bytes, str]:
        """Return the JSON, and in Protobuf the name of the message at `indexes`."""
        ...

    def from_json(self, text: bytes, message: str, /) -> tuple[bytes, Sequence[int] | None]:
        """Return the payload, and in Protobuf the indexes of `message`."""
        ...


async def load_form(registry: SchemaRegistry, schema: Schema) -> JsonForm:
    if schema.type == "AVRO":
        require("fastavro", "avro")
        return _AvroForm(await parse_registered(registry, schema))
    if schema.type == "JSON":
        return _JsonSchemaForm(registry, schema.text, await registry._referenced_texts(schema))
    require("google.protobuf.message", "protobuf")
    imports = await registry._referenced_texts(schema, _proto_pool.FORMAT)
    try:
        return ProtobufForm(_proto_pool.build_file(schema.text, imports))
    except Exception as error:
        raise _unusable(registry, "Protobuf schema", error) from error


def _unusable(registry: SchemaRegistry, what: str, error: Exception) -> SchemaRegistryError:
    return SchemaRegistryError(f"{registry} holds a {what} that cannot be used: {error!s:.500}")


def _check_no_message(message: str) -> None:
    if message:
        raise ValueError(f"the message {message!r:.100} is named, but the schema is not Protobuf")


class _AvroForm:
    def __init__(self, root: Type) -> None:
        self._converter = AvroAsJson(root)

    def to_json(self, payload: bytes, _: Sequence[int]) -> tuple[bytes, str]:
        return self._converter.to_json(payload), ""

    def from_json(self, text: bytes, message: str) -> tuple[bytes, None]:
        _check_no_message(message)
        return self._converter.from_json(text), None


class ProtobufForm:
    """Protobuf's own JSON mapping, with the schema's spelling of the fields' names."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._format = require("google.protobuf.json_format", "protobuf")
        descriptor = require("google.protobuf.descriptor_pb2", "protobuf").FileDescriptorProto
        messages = descriptor.FromString(file.serialized_pb).message_type
        self._indexes = dict(_messages(messages, file.package, ()))
        self._names = {indexes: name for name, indexes in self._indexes.items()}
        self._classes = {name: _proto_pool.message_class(file, name) for name in self._indexes}

    def to_json(self, payload: bytes, indexes: Sequence[int]) -> tuple[bytes, str]:
        if (name := self._names.get(tuple(indexes))) is None:
            raise ValueError(f"the schema has no message at the indexes {list(indexes)}")
        message = parse(self._classes[name], payload)
        size = len(message.SerializePartialToString())
        message.DiscardUnknownFields()
        if len(message.SerializePartialToString()) != size:
            raise ValueError(f"it has fields that the schema's {name} lacks")
        content = self._format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=self._file.pool,
        )
        return msgspec.json.encode(content), name

    def from_json(self, text: bytes, message: str) -> tuple[bytes, Sequence[int]]:
        name = self._full_name(message)
        if not bytes(_check_json(text)).startswith(b"{") and not name.startswith("google."):
            raise ValueError(f"a {name} must be a JSON object")
        try:
            value = self._format.Parse(text, self._classes[name](), descriptor_pool=self._file.pool)
        except self._format.ParseError as error:
            path = ".".join([name, *_STEP.findall(str(error))])
            raise ValueError(f"{path}: {_STEP.sub('', str(error)).rstrip('.')}") from None
        return value.SerializeToString(deterministic=True), self._indexes[name]

    def _full_name(self, message: str) -> str:
        for name in message or self._names.get((0,)), f"{self._file.package}.{message}":
            if name in self._indexes:
                return name
        known = ", ".join(self._indexes) or "none"
        raise ValueError(f"the schema has no message {message!r:.100}; it has {known:.500}")


def _messages(
    messages: Sequence[Any], scope: str, path: tuple[int, ...]
) -> Iterator[tuple[str, tuple[int, ...]]]:
    for index, message in enumerate(messages):
        name = f"{scope}.{message.name}".removeprefix(".")
        if not message.options.map_entry:
            yield name, (*path, index)
            yield from _messages(message.nested_type, name, (*path, index))


class _JsonSchemaForm:
    """The payload is the JSON. Only writing checks it against the schema."""

    def __init__(self, registry: SchemaRegistry, text: str, referenced: dict[str, str]) -> None:
        self._registry = registry
        self._text = text
        self._referenced = referenced
        self._validator: Any = None

    def to_json(self, payload: bytes, _: Sequence[int]) -> tuple[bytes, str]:
        payload.decode()
        text = bytes(_check_json(payload))
        is_one_line = b"\n" not in text and b"\r" not in text
        return text if is_one_line else msgspec.json.format(text, indent=-1), ""

    def from_json(self, text: bytes, message: str) -> tuple[bytes, None]:
        _check_no_message(message)
        value = msgspec.json.decode(text)
        jsonschema = require("jsonschema", "jsonschema")
        try:
            self._validator = self._validator or self._make_validator(jsonschema)
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        except RecursionError:
            raise
        except Exception as failure:
            raise _unusable(self._registry, "JSON Schema", failure) from failure
        if error is not None:
            raise ValueError(f"value{error.json_path[1:]:.200}: {error.message:.500}")
        return text.strip(), None

    def _make_validator(self, jsonschema: Any) -> Any:
        referencing = require("referencing", "jsonschema")
        draft_7 = require("referencing.jsonschema", "jsonschema").DRAFT7
        schema = parse_schema_text(self._text)
        base = schema.get("$id", "") if isinstance(schema, dict) else ""
        # With no way to retrieve, a `$ref` is never fetched from the address that it spells.
        known = referencing.Registry().with_resources(
            (uri, referencing.Resource.from_contents(parse_schema_text(text), draft_7))
            for name, text in self._referenced.items()
            for uri in (name, urljoin(base, name))
        )
        cls = jsonschema.validators.validator_for(schema, jsonschema.Draft7Validator)
        return cls(schema, registry=known)
