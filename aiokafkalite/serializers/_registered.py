"""What the serializers that can use a schema registry have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from ..errors import ConfigError, SchemaRegistryError
from . import _wire
from ._interface import Gives, SerializationContext
from ._lookups import remember
from ._registry import SchemaRegistry, advised
from ._schema import Schema, SchemaReference, SchemaType
from ._subjects import STRATEGIES, with_context_of
from ._subjects import SubjectStrategy as SubjectStrategy

T = TypeVar("T")

_NO_CONTEXT = SerializationContext("")


class Registered(ABC, Gives[T]):
    """Frames a format's payloads when it has a registry, and passes them through when not.

    A format supplies the methods from `_encode` on. `record_name` is empty for a schema that has
    no name, and None if there is no schema but the registry's. With `use_latest_version` nothing
    is registered, whatever `auto_register` says.
    """

    _schema_type: ClassVar[SchemaType]
    _schema_format: ClassVar[str] = ""
    """The `format` in which the registry is asked to give schemas."""
    _indexes: Sequence[int] | None = None

    def __init__(
        self,
        record_name: str | None,
        registry: SchemaRegistry | None,
        subject_strategy: SubjectStrategy,
        auto_register: bool,
        references: Sequence[SchemaReference] = (),
        *,
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None:
        if registry is None:
            if subject_strategy != "topic" or not auto_register or references:
                raise ConfigError("subject_strategy, auto_register and references need registry=")
            if use_latest_version or normalize:
                raise ConfigError("use_latest_version and normalize need registry=")
        elif not isinstance(registry, SchemaRegistry):
            raise ConfigError(f"registry must be a SchemaRegistry, not {type(registry).__name__}")
        if not callable(subject_strategy):
            if subject_strategy not in STRATEGIES:
                raise ConfigError(
                    f"subject_strategy must be a callable or one of {', '.join(STRATEGIES)}, "
                    f"not {subject_strategy!r}"
                )
            if subject_strategy != "topic" and record_name == "":
                raise ConfigError(f"subject_strategy={subject_strategy!r} needs a named schema")
        if not all(isinstance(each, SchemaReference) for each in references):
            raise ConfigError("references must be a sequence of SchemaReference")
        self._record_name = record_name or ""
        self._registry = registry
        self._strategy = subject_strategy
        self._subject = (
            subject_strategy if callable(subject_strategy) else STRATEGIES[subject_strategy]
        )
        self._has_own_strategy = callable(subject_strategy)
        self._auto_register = auto_register
        self._use_latest_version = use_latest_version
        self._normalize = normalize
        self._references = tuple(references)
        self._shortest_marker = len(_wire.write_marker(0, None if self._indexes is None else [0]))
        self._writers: dict[str, tuple[bytes, Callable[[T], bytes]]] = {}
        """The marker and the encoder of each subject."""
        self._latest_write: tuple[object, bytes, Callable[[T], bytes]] = (
            object(),
            b"",
            self._encode,
        )
        self._decoders: dict[_wire.Origin, Callable[[bytes], T]] = {}

    def serialize(
        self, value: T, context: SerializationContext | None = None
    ) -> bytes | Awaitable[bytes]:
        """Encode `value`. The result is awaitable only when the registry must be asked."""
        if self._registry is None:
            return self._encode(value)
        latest, marker, encode = self._latest_write
        if context is latest:  # A producer keeps its context while topic and headers stay the same.
            return marker + encode(value)
        if context is None:
            raise TypeError("With a registry, serialize needs a SerializationContext")
        if context.headers and _wire.header_marker(context) is not None:
            raise ValueError(
                f"the header {_wire.header_name(context)} would make readers use another "
                "record's schema: leave it out when passing headers on"
            )
        subject = self._subject(context, self._record_name)
        writer = self._writers.get(subject)
        if writer is None:
            return self._serialize_first(self._registry, subject, value)
        if not self._has_own_strategy and type(context.headers) is tuple:
            self._latest_write = context, *writer
        return writer[0] + writer[1](value)

    def deserialize(
        self, data: bytes, context: SerializationContext | None = None
    ) -> T | Awaitable[T]:
        """Decode `data`. The result is awaitable only when the registry must be asked."""
        if self._registry is None:
            return self._decode(data)
        if context is None:
            context = _NO_CONTEXT
        # Most records begin with the shortest marker, and one that is known needs no checking.
        origin = data[: self._shortest_marker], context.topic, context.is_key
        decode = self._decoders.get(origin)
        is_overruled = self._has_own_strategy or (
            context.headers and _wire.header_marker(context) is not None
        )
        if decode is None or is_overruled:
            origin, data = self._split(data, context)
            decode = self._decoders.get(origin)
            if decode is None:
                return self._deserialize_first(self._registry, origin, data, context)
        else:
            data = data[self._shortest_marker :]
        try:
            return decode(data)
        except Exception as error:
            error.add_note(_wire.describe(origin[0]))
            raise

    async def close(self) -> None:
        """Close the registry's connections, harming no other user of it. Clients call this."""
        if self._registry is not None:
            await self._registry.close()

    async def _serialize_first(self, registry: SchemaRegistry, subject: str, value: T) -> bytes:
        if self._strategy in ("record", "topic_record") and not self._record_name:
            raise ConfigError(f"subject_strategy={self._strategy!r} needs a named schema to write")
        async with registry._lookups.here().series():
            await self._prepare(registry)
            if self._use_latest_version:
                marker, encode = await self._latest_writer(registry, subject)
                payload = encode(value)
            else:
                encode = self._encode
                payload = encode(value)  # First, so that a wrong value registers nothing.
                marker = _wire.write_marker(await self._own_id(registry, subject), self._indexes)
        remember(self._writers, subject, (marker, encode), registry._cache_size)
        return marker + payload

    async def _latest_writer(
        self, registry: SchemaRegistry, subject: str
    ) -> tuple[bytes, Callable[[T], bytes]]:
        schema_id, latest = await self._latest(registry, subject)
        marker = _wire.write_marker(schema_id, self._latest_indexes(latest))
        return marker, await self._latest_encoder(registry, latest)

    async def _latest(self, registry: SchemaRegistry, subject: str) -> tuple[int, Schema]:
        try:
            latest = await registry._get_version(subject, "latest", self._schema_format)
        except SchemaRegistryError as error:
            if error.status != 404:
                raise
            advice = (
                "The subject has no latest version to use. Register a schema there, or pass a "
                "serializer that has its own, such as Avro(schema, registry=registry)"
            )
            raise advised(error, advice) from None
        if latest.schema.type != self._schema_type:
            raise SchemaRegistryError(
                f"The latest version of the subject {subject!r} in {registry} is "
                f"{latest.schema.type}, not {self._schema_type}. Use that format's serializer"
            )
        return latest.id, with_context_of(latest.subject, latest.schema)

    async def _own_id(self, registry: SchemaRegistry, subject: str) -> int:
        schema = await self._describe(registry)
        schema = schema._replace(references=await self._own_references(registry, subject, schema))
        others = [schema._replace(text=text) for text in self._other_spellings()]
        if not self._auto_register:
            spellings = [schema, *others]
            return (await registry._find(subject, spellings, self._normalize, self._content)).id
        for other in others:
            if found := await registry._lookup_if_held(subject, other, self._normalize):
                return found.id
        return await registry.register(subject, schema, normalize=self._normalize)

    def _split(
        self, data: bytes, context: SerializationContext, with_indexes: bool = True
    ) -> tuple[_wire.Origin, bytes]:
        """Return all that decides which schema a record has, and its payload."""
        has_indexes = with_indexes and self._indexes is not None
        header = _wire.header_marker(context) if context.headers else None
        if header is None:
            size = _wire.marker_size(data, has_indexes)
            marker, data = data[:size], data[size:]
        else:
            marker = header[: _wire.marker_size(header, has_indexes)]
        place = self._read_subject(context) if self._has_own_strategy else context.topic
        return (marker, place, context.is_key), data

    def _read_subject(self, context: SerializationContext, name: str = "") -> str:
        """Return the subject that a record's schema should be in, or nothing if none is known."""
        if context is _NO_CONTEXT:
            return ""
        name = name or self._record_name
        if not self._has_own_strategy:
            return self._subject(context, name) if name else STRATEGIES["topic"](context, "")
        try:
            return self._subject(context, name)
        except Exception:
            return ""  # A strategy may know only the topics and names that its program writes.

    async def _writer_schema(
        self, marker: bytes, context: SerializationContext, *, by_name: bool = True
    ) -> tuple[str, Schema]:
        """Return a record's subject and schema. An id is unique only in its subject's context."""
        registry = self._registry
        assert registry is not None
        schema_id, indexes = _wire.read_marker(marker)
        subject = self._read_subject(context)
        schema = await registry._writer_schema(schema_id, subject, self._schema_format)
        if by_name and self._strategy != "topic" and schema.type == self._schema_type:
            names = self._record_names(schema, indexes)
            if len(names) == 1 and (named := self._read_subject(context, names[0])) != subject:
                return named, await registry._writer_schema(schema_id, named, self._schema_format)
        return subject, schema

    async def _deserialize_first(
        self,
        registry: SchemaRegistry,
        origin: _wire.Origin,
        data: bytes,
        context: SerializationContext,
    ) -> T:
        schema_id, indexes = _wire.read_marker(origin[0])
        with _wire.naming_schema(origin[0]):
            async with registry._lookups.here().series():
                subject, schema = await self._writer_schema(origin[0], context)
                if schema.type != self._schema_type:
                    raise ValueError(
                        f"schema {schema_id} is {schema.type}, not {self._schema_type}"
                    )
                decode = self._decoders.get(origin)
                if decode is None and self._use_latest_version and subject:
                    latest = partial(self._latest_schema, registry, subject)
                    decode = await self._latest_decoder(registry, schema, indexes, latest)
                decode = decode or await self._decoder(registry, schema, indexes)
            return remember(self._decoders, origin, decode, registry._cache_size)(data)

    async def _latest_schema(self, registry: SchemaRegistry, subject: str) -> Schema:
        return (await self._latest(registry, subject))[1]

    @abstractmethod
    def _encode(self, value: T) -> bytes: ...

    @abstractmethod
    def _decode(self, data: bytes) -> T: ...

    @abstractmethod
    async def _describe(self, registry: SchemaRegistry) -> Schema:
        """Return the schema that `_encode` writes, in the user's own text if there is one."""

    async def _own_references(
        self, registry: SchemaRegistry, subject: str, schema: Schema
    ) -> Sequence[SchemaReference]:
        """Return the references with which `schema` is registered in `subject`."""
        return schema.references

    async def _prepare(self, registry: SchemaRegistry) -> None:
        """Fetch whatever `_encode` needs."""

    async def _decoder(
        self, registry: SchemaRegistry, schema: Schema, indexes: Sequence[int]
    ) -> Callable[[bytes], T]:
        """Return what reads payloads that were written with `schema`.

        The errors of what is returned should name the field at fault. The schema's id is added
        to them, as a note.
        """
        return self._decode

    async def _latest_encoder(
        self, registry: SchemaRegistry, latest: Schema
    ) -> Callable[[T], bytes]:
        """Return what writes values as a subject's `latest` schema, for `use_latest_version`.

        It is asked once for each subject, after `_prepare`. The records carry the id of `latest`,
        so the default is right only where the bytes do not depend on the schema, unlike Avro's.
        """
        return self._encode

    def _latest_indexes(self, latest: Schema) -> Sequence[int] | None:
        """Return the path to the message within `latest`, in a format whose markers have one."""
        return self._indexes

    async def _latest_decoder(
        self,
        registry: SchemaRegistry,
        schema: Schema,
        indexes: Sequence[int],
        latest: Callable[[], Awaitable[Schema]],
    ) -> Callable[[bytes], T]:
        """Stand in for `_decoder` under `use_latest_version`.

        As in Confluent's deserializers, one that has no schema or type of its own to read into
        reads into `await latest()`, the latest schema of the record's subject.
        """
        return await self._decoder(registry, schema, indexes)

    def _other_spellings(self) -> Sequence[str]:
        """Return other texts that stand for the schema, such as what an earlier release made.

        Each is looked up before the schema is registered, which costs a request, and a subject
        that holds one gets no new version. Texts with equal `_content` need no entry.
        """
        return ()

    def _content(self, text: str) -> Any:
        """Parse a schema's text, or raise ValueError. Equal results mean the same schema.

        Without `auto_register`, this finds the schema in a registry that matches only exact text.
        """
        return json.loads(text)

    def _record_names(self, schema: Schema, indexes: Sequence[int]) -> Sequence[str]:
        """Return the name of the record that a writer's `schema` describes, empty if it has none.

        It is spelled as `record_name` is. An Avro union gives one name for each branch, in order.
        The default reads Avro's full names and JSON Schema's title from `_content`.
        """
        try:
            content = self._content(schema.text)
        except ValueError as error:
            raise SchemaRegistryError(
                f"{self._registry} holds a schema that cannot be parsed: {error!s:.500}"
            ) from error
        if schema.type == "JSON":
            return [str(content.get("title", "")) if isinstance(content, dict) else ""]
        return [_full_name(each) for each in (content if isinstance(content, list) else [content])]


def _full_name(avro_schema: object) -> str:
    if not isinstance(avro_schema, dict):
        return str(avro_schema)
    name = str(avro_schema.get("name", avro_schema.get("type")))
    namespace = avro_schema.get("namespace")
    return f"{namespace}.{name}" if namespace and "." not in name else name
