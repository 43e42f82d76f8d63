"""Converts between a registry's records, whatever their format, and JSON."""

import math
import time
from typing import NamedTuple
from uuid import UUID

from ..errors import ConfigError, KafkaError, SerializationError
from . import _wire
from ._interface import SerializationContext
from ._json_forms import JsonForm, ProtobufForm, load_form
from ._lookups import remember
from ._proto_pool import FORMAT
from ._registry import SchemaRegistry
from ._subjects import STRATEGIES

_ABSENCE = 10
"""Seconds for which an id that the registry lacks is not asked for again."""


class Transcoded(NamedTuple):
    """A key or value as one line of JSON, with its schema's id or GUID.

    `message` is the name of a Protobuf message. When writing, it defaults to the schema's first.
    """

    json: bytes
    schema_id: int | UUID
    message: str = ""


class Transcoder:
    """Turns Avro, Protobuf and JSON Schema records into JSON and back, for tools without types.

    It registers nothing. An id is looked up in the context of `subject`, which by default is named
    for the record's topic. Wrong data, or an id that the registry lacks, raises
    `SerializationError`. A registry that fails raises `SchemaRegistryError`.
    """

    def __init__(self, registry: SchemaRegistry, *, subject: str = "") -> None:
        if not isinstance(registry, SchemaRegistry):
            raise ConfigError(f"registry must be a SchemaRegistry, not {type(registry).__name__}")
        self._registry = registry
        self._subject = subject
        self._forms: dict[tuple[int | UUID, str, bool], JsonForm] = {}
        self._absent_since: dict[tuple[int | UUID, str, bool], float] = {}

    async def to_json(self, data: bytes, context: SerializationContext) -> Transcoded | None:
        """Return `data` as JSON, or None if neither it nor a header names a schema."""
        header = _wire.header_marker(context) if context.headers else None
        marked = data if header is None else header
        try:
            size = _wire.marker_size(marked, has_indexes=False)
            schema_id, indexes = _wire.read_marker(marked[:size])
        except ValueError:
            return None
        if schema_id == 0:  # No registry gives it out, and every small 64-bit number begins so.
            return None
        form = await self._form(schema_id, context)
        try:
            if isinstance(form, ProtobufForm):
                size = _wire.marker_size(marked, has_indexes=True)
                indexes = _wire.read_marker(marked[:size])[1]
            text, message = form.to_json(data[size:] if header is None else data, indexes)
        except Exception as error:
            raise _misfit(schema_id, error) from error
        return Transcoded(text, schema_id, message)

    async def from_json(self, value: Transcoded, context: SerializationContext) -> bytes:
        """Return the bytes of `value`, led by its schema's id unless a header has that already."""
        form = await self._form(value.schema_id, context)
        try:
            payload, indexes = form.from_json(value.json, value.message)
            marker = _wire.write_marker(value.schema_id, indexes)
            header = _wire.header_marker(context) if context.headers else None
            if header is None:
                return marker + payload
            named = header[: _wire.marker_size(header, has_indexes=indexes is not None)]
            if _wire.read_marker(named) != _wire.read_marker(marker):
                raise ValueError(f"the header {_wire.header_name(context)} names another schema")
        except (KafkaError, ModuleNotFoundError):
            raise
        except Exception as error:
            raise _misfit(value.schema_id, error) from error
        return payload

    async def _form(self, schema_id: int | UUID, context: SerializationContext) -> JsonForm:
        key = schema_id, context.topic, context.is_key
        if (form := self._forms.get(key)) is not None:
            return form
        registry, subject = self._registry, self._subject or STRATEGIES["topic"](context, "")
        if time.monotonic() - self._absent_since.get(key, -math.inf) > _ABSENCE:
            async with registry._lookups.here().series():
                schema = await registry._schema_if_held(schema_id, subject)
                if schema and schema.type == "PROTOBUF":
                    schema = await registry._schema_if_held(schema_id, subject, FORMAT)
                if schema:
                    form = await load_form(registry, schema)
                    return remember(self._forms, key, form, registry._cache_size)
            remember(self._absent_since, key, time.monotonic(), registry._cache_size)
        raise SerializationError(f"{registry} has no schema {schema_id}")


def _misfit(schema_id: int | UUID, error: Exception) -> SerializationError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    words = ". ".join([cause, *getattr(error, "__notes__", ())]).split()
    return SerializationError(f"it does not fit schema {schema_id}: {' '.join(words):.1000}")
