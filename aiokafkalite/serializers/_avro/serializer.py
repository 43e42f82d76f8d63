"""The public class, which ties the Avro package to a registry."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

from ..._optional import require
from ...errors import ConfigError, SchemaRegistryError
from .._interface import check_instance
from .._registered import Registered, SubjectStrategy
from .._registry import SchemaRegistry
from .._schema import Schema, SchemaReference
from .._schema_text import SCHEMA_SUFFIXES, load_schema, parse_schema_text, without_comments
from .binding import bind
from .deriving import derive
from .hints import hints
from .reading import Reader
from .schema import Type, full_name, parse
from .writing import Writer

if TYPE_CHECKING:
    # Type checkers have this module built in; `typing` has neither name in Python 3.11.
    import typing_extensions
    from typing_extensions import TypeForm

    # Given a plain Any here, mypy could not choose among a consumer's overloads, and would lose
    # the type of its keys too.
    Untyped: TypeAlias = Any
    T = typing_extensions.TypeVar("T", default=Untyped)
else:
    T = TypeVar("T")

AvroSchema: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | list[Any]

_TYPE_NAME = re.compile(r"[\w.]+")


class Avro(Registered[T]):
    """Avro's binary encoding, for dicts or for the Structs, dataclasses or models of `type`.

    A schema is JSON text, the `Path` of a file of it, or what that parses to. Values are written
    with `schema`, and read as `reader_schema`, or else `schema`, describes them. With a `type` and
    no schema, one is made from the type.

    Without a `registry`, data is taken to have been written with `schema`. With one, each record
    names its writer's schema, and a deserializer with no schema at all gives values as they were
    written. `references` name the registered schemas that define types which these use.
    """

    _schema_type = "AVRO"

    # TypeForm takes unions too, but only newer checkers know it.
    @overload
    def __init__(
        self,
        schema: AvroSchema | None = None,
        reader_schema: AvroSchema | None = None,
        *,
        type: "type[T]",
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        references: Sequence[SchemaReference] = (),
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        schema: AvroSchema | None = None,
        reader_schema: AvroSchema | None = None,
        *,
        type: "TypeForm[T]" = ...,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        references: Sequence[SchemaReference] = (),
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None: ...
    def __init__(
        self,
        schema: AvroSchema | None = None,
        reader_schema: AvroSchema | None = None,
        *,
        type: Any = Any,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        references: Sequence[SchemaReference] = (),
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None:
        require("fastavro", "avro")
        self._type = type
        self._schema, self._text = _load(schema, "schema")
        self._reader_schema, _ = _load(reader_schema, "reader_schema")
        if schema is None and reader_schema is None and type is not Any:
            self._schema = _derive(type)
        if self._schema is None and registry is None:
            raise ConfigError("Avro needs a schema or a type, or a registry to look schemas up in")
        super().__init__(
            None if self._schema is None else _record_name(self._schema),
            registry,
            subject_strategy,
            auto_register,
            references,
            use_latest_version=use_latest_version,
            normalize=normalize,
        )
        self._written: Type | None = None
        self._wanted: Type | None = None
        self._write: Callable[[T], bytes] | None = None
        self._read: Callable[[bytes], T] | None = None
        self._is_parsed = False
        if not references:
            self._parse([])

    def _parse(self, referenced: Sequence[Any]) -> None:
        self._written = _parse_own(self._schema, referenced, "schema")
        wanted = _parse_own(self._reader_schema, referenced, "reader_schema") or self._written
        self._wanted = wanted and self._bind(wanted, is_for_reading=True)
        self._is_parsed = True

    def _bind(self, root: Type, *, is_for_reading: bool) -> Type:
        if self._type is Any:
            return root
        try:
            return bind(root, self._type, is_for_reading=is_for_reading)
        except (NameError, TypeError) as error:
            raise ConfigError(f"The Avro schema does not suit the type: {error}") from error

    def _writer(self, root: Type) -> Callable[[T], bytes]:
        bound = self._bind(root, is_for_reading=False)
        write = Writer(bound, is_framed=self._registry is not None).write
        options = hints(self._type)
        if len(options) > 1 or options[0].shape != "record" or root.kind == "union":
            return write
        cls = options[0].cls

        def write_instance(value: T) -> bytes:
            if type(value) is not cls:
                check_instance(value, cls)
            return write(value)

        return write_instance

    def _encode(self, value: T) -> bytes:
        if self._write is None:
            if self._written is None:
                raise ConfigError("Avro needs a schema to serialize, or use_latest_version=True")
            # Not sooner, since an old writer's schema need not suit the type that is read.
            self._write = self._writer(self._written)
        return self._write(value)

    def _decode(self, data: bytes) -> T:
        if self._read is None:
            assert self._written is not None  # There is no registry, so there is a schema.
            self._read = Reader(self._written, self._wanted or self._written).read
        return self._read(data)

    async def _prepare(self, registry: SchemaRegistry) -> None:
        if not self._is_parsed:
            referenced = await registry._referenced(Schema("", "AVRO", self._references))
            with _blaming(registry):
                contents = [parse_schema_text(each.text) for each in referenced]
            if not self._is_parsed:
                self._parse(contents)

    async def _describe(self, registry: SchemaRegistry) -> Schema:
        # Comments are left out, since not every client that fetches the schema can parse them.
        text = without_comments(self._text) if self._text else json.dumps(self._schema)
        return Schema(text, "AVRO", self._references)

    def _other_spellings(self) -> Sequence[str]:
        if self._text is None:
            return []
        # Some registries match only the exact text. The second is how version 0.1 spelled it.
        spellings = self._text, json.dumps(self._schema)
        return [each for each in spellings if each != without_comments(self._text)]

    def _content(self, text: str) -> Any:
        return parse_schema_text(text)

    async def _decoder(
        self, registry: SchemaRegistry, schema: Schema, indexes: Sequence[int]
    ) -> Callable[[bytes], T]:
        await self._prepare(registry)
        written = await parse_registered(registry, schema)
        with _blaming(registry):
            return Reader(written, self._wanted or written, is_framed=True).read

    async def _latest_decoder(
        self,
        registry: SchemaRegistry,
        schema: Schema,
        indexes: Sequence[int],
        latest: Callable[[], Awaitable[Schema]],
    ) -> Callable[[bytes], T]:
        if self._schema is not None or self._reader_schema is not None:
            return await self._decoder(registry, schema, indexes)
        written = await parse_registered(registry, schema)
        wanted = await parse_registered(registry, await latest())
        with _blaming(registry):
            return Reader(written, wanted, is_framed=True).read

    async def _latest_encoder(
        self, registry: SchemaRegistry, latest: Schema
    ) -> Callable[[T], bytes]:
        return self._writer(await parse_registered(registry, latest))


@contextmanager
def _blaming(registry: SchemaRegistry) -> Iterator[None]:
    """A record may be perfectly good though its schema cannot be used, so it is not skipped."""
    try:
        yield
    except Exception as error:
        raise SchemaRegistryError(
            f"{registry} holds an Avro schema that this client cannot parse: {error!s:.500}"
        ) from error


async def parse_registered(registry: SchemaRegistry, schema: Schema) -> Type:
    referenced = await registry._referenced(schema)
    with _blaming(registry):
        own, *others = (parse_schema_text(each.text) for each in (schema, *referenced))
        return parse(own, others)


def _parse_own(schema: Any, referenced: Sequence[Any], setting: str) -> Type | None:
    try:
        return None if schema is None else parse(schema, referenced)
    except (ValueError, RecursionError) as error:
        is_file = isinstance(schema, str) and schema.endswith(SCHEMA_SUFFIXES)
        advice = ". To name a file, give a pathlib.Path" if is_file else ""
        raise ConfigError(f"Invalid Avro {setting}: {error!s:.500}{advice}") from error


def _derive(annotation: Any) -> Any:
    try:
        return derive(annotation)
    except (NameError, RecursionError, TypeError) as error:
        raise ConfigError(f"Cannot make an Avro schema for {annotation!r}: {error}") from error


def _load(schema: object, setting: str) -> tuple[Any, str | None]:
    """Return a schema's content, and its text if that is how it was given."""
    if isinstance(schema, str) and _TYPE_NAME.fullmatch(schema):
        return schema, None
    if isinstance(schema, type):
        raise ConfigError(f"The Avro {setting} is a class. Give it as type={schema.__name__}")
    content, text = load_schema(schema, f"Avro {setting}")
    if content is None and text is not None:
        raise ConfigError(f'The Avro {setting} is null. The type of that name is spelled "null"')
    return (content if text else _unparsed(content)), text


def _unparsed(schema: Any) -> Any:
    """Take away what `fastavro.parse_schema` adds, if the schema has been there."""
    if isinstance(schema, list):
        return list(map(_unparsed, schema))
    if isinstance(schema, dict):
        return {key: value for key, value in schema.items() if not key.startswith("__")}
    return schema


def _record_name(schema: Any) -> str:
    is_named = isinstance(schema, dict) and isinstance(schema.get("name"), str)
    return full_name(schema) if is_named else ""
