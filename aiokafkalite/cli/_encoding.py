"""What `produce` makes of a line whose key or value is JSON, to be written by a schema."""

import functools
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple
from uuid import UUID

import click
import msgspec

from aiokafkalite import serializers
from aiokafkalite.errors import SchemaRegistryError, SerializationError

from ._formats import (
    BadLine,
    DecodedLine,
    Outgoing,
    SchemaName,
    as_data,
    outgoing,
    parse_json,
    parse_raw,
    read_decoded,
    split_key,
)
from ._registry import RegistryChoice
from ._terminal import tell

_PARTS = ("key", "value")
_scan = json.JSONDecoder().raw_decode

Headers = list[tuple[str, bytes | None]]


class SchemaChoice(NamedTuple):
    subject: str | None
    version: int | None
    message: str | None


def with_schemas(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the options that choose schemas, and their outcome as `schemas`."""

    @functools.wraps(command)
    def with_choices(*arguments: object, **options: Any) -> None:
        schemas = {
            part: SchemaChoice(*(options.pop(f"{part}_{name}") for name in SchemaChoice._fields))
            for part in _PARTS
        }
        command(*arguments, schemas=schemas, **options)

    for part in _PARTS:
        for name, kind, metavar, text in (
            ("message", str, "NAME", "Protobuf message. The default is the schema's first"),
            ("version", click.IntRange(1), "N", "schema version. The default is the latest"),
            ("subject", str, "NAME", f"subject. The default is TOPIC-{part}"),
        ):
            help = f"The {part}s' {text}."
            click.option(f"--{part}-{name}", type=kind, metavar=metavar, help=help)(with_choices)
    return with_choices


class Encoder:
    """Unless an option asks for the registry, whatever needs no schema is sent as it is."""

    def __init__(
        self, registry: RegistryChoice, topic: str, schemas: Mapping[str, SchemaChoice]
    ) -> None:
        chosen = [part for part in _PARTS if schemas[part] != (None, None, None)]
        if chosen and registry.config is None:
            raise click.UsageError(f"A schema for the {chosen[0]}s needs a --registry")
        if clash := [part for part in chosen if part in registry.plain]:
            raise click.UsageError(f"--plain {clash[0]} cannot be used with a schema for them")
        self._is_asked_for = registry.is_asked_for or bool(chosen)
        self._choice = registry
        self._topic = topic
        self._schemas = schemas
        self._registry = registry.connect() if self._is_asked_for else None
        self._transcoders: dict[str, serializers.Transcoder] = {}
        self._ids: dict[str, int | None] = dict.fromkeys(registry.plain)
        """The id that each part is written with unless its line has one. None means as it is."""
        if registry.config is None:
            self._ids = dict.fromkeys(_PARTS)

    async def check_subject(self) -> None:
        """Fail before a person has typed a line, if there is no schema for it."""
        await self._subjects_id("value")

    async def close(self) -> None:
        if self._registry is not None:
            await self._registry.close()

    async def parse_raw(self, separator: bytes | None, line: bytes) -> Outgoing:
        if not self._is_asked_for and await self._subjects_id("value") is None:
            return parse_raw(separator, line)
        key = None
        if separator is not None and await self._subjects_id("key") is not None:
            key, line = _split_after_json(separator, line)
            key = await self._encode("key", key, SchemaName(), [])
        elif separator is not None:
            key, line = split_key(separator, line)
        if await self._subjects_id("value") is None:
            return Outgoing(line, key)
        # `consume` prints nothing for a tombstone, and nothing is not JSON.
        value = await self._encode("value", line, SchemaName(), []) if line.strip() else None
        return Outgoing(value, key)

    def parse_json(self, line: bytes, **keep: bool) -> Outgoing | Awaitable[Outgoing]:
        if self._is_asked_for:
            return self._parse_decoded(read_decoded(line), **keep)
        try:
            return parse_json(line, **keep)
        except BadLine as refusal:
            given = read_decoded(line)
            names_none = given.key_schema is given.value_schema is msgspec.UNSET
            if names_none and self._choice.config is None:
                raise refusal from None
        return self._parse_decoded(given, **keep)

    async def _parse_decoded(self, given: DecodedLine, **keep: bool) -> Outgoing:
        record = outgoing(given, None, None, **keep)
        headers = list(record.headers)
        value = await self._part("value", given.value, given.value_schema, headers)
        key = await self._part("key", given.key, given.key_schema, headers)
        return record._replace(key=key, value=value, headers=headers)

    async def _part(
        self,
        part: str,
        raw: msgspec.Raw,
        named: SchemaName | msgspec.UnsetType | None,
        headers: Headers,
    ) -> bytes | None:
        if isinstance(named, SchemaName):
            return await self._encode(part, bytes(raw), named, headers)
        try:
            data = as_data(raw)
        except msgspec.ValidationError:
            if named is None or await self._subjects_id(part) is None:
                raise BadLine(
                    f'the {part} has no schema, so it must be a string, null or {{"base64": ...}}'
                ) from None
        else:
            is_text = bytes(raw).startswith(b'"')
            if named is None or not is_text or await self._subjects_id(part) is None:
                return data
        return await self._encode(part, bytes(raw), SchemaName(), headers)

    async def _encode(self, part: str, text: bytes, named: SchemaName, headers: Headers) -> bytes:
        choice = self._schemas[part]
        schema_id: int | UUID | None = named.id
        if schema_id is None or choice.subject is not None or choice.version is not None:
            schema_id = await self._subjects_id(part)
            # This header would go on naming the schema that the record had before.
            headers[:] = [each for each in headers if each[0] != f"__{part}_schema_id"]
        if schema_id is None:
            raise BadLine(f"the {part} has no schema: give its id, or --{part}-subject")
        if part not in self._transcoders:
            transcoder = serializers.Transcoder(self._connected(), subject=choice.subject or "")
            self._transcoders[part] = transcoder
        value = serializers.Transcoded(text, schema_id, choice.message or named.message)
        context = serializers.SerializationContext(self._topic, headers, part == "key")
        try:
            return await self._transcoders[part].from_json(value, context)
        except SerializationError as error:
            raise BadLine(f"the {part} cannot be written: {error}") from None

    def _connected(self) -> "serializers.SchemaRegistry":
        if self._choice.config is None:
            raise BadLine("it names a schema, so it needs a --registry")
        self._registry = self._registry or self._choice.connect()
        return self._registry

    async def _subjects_id(self, part: str) -> int | None:
        if part not in self._ids:
            self._ids[part] = await self._look_up(part)
        return self._ids[part]

    async def _look_up(self, part: str) -> int | None:
        choice = self._schemas[part]
        subject = f"{self._topic}-{part}" if choice.subject is None else choice.subject
        try:
            return (await self._connected().get_version(subject, choice.version or "latest")).id
        except ModuleNotFoundError as error:
            if self._is_asked_for:
                raise
            tell(f"warning: {part}s are sent without the file's schema registry: {error}")
            return None
        except SchemaRegistryError as error:
            if error.status not in (403, 404):
                raise click.ClickException(
                    f"{str(error).rstrip('.')}. To send lines as they are, use --no-registry"
                ) from error
            is_optional = part == "key" or not self._is_asked_for  # Most topics have plain keys.
            if error.status == 404 and is_optional and choice == (None, None, None):
                return None
            raise click.ClickException(
                f"There is no schema for the {part}s: {str(error).rstrip('.')}. Choose one with "
                f"--{part}-subject and --{part}-version, or send them as they are with "
                f"--plain {part}"
            ) from error


def _split_after_json(separator: bytes, line: bytes) -> tuple[bytes, bytes]:
    """The separator may be within the key too, as a colon is."""
    text = line.decode().lstrip()
    try:
        end = _scan(text)[1]
    except (ValueError, RecursionError):
        raise BadLine(
            'the keys have a schema, so it must begin with JSON, such as "ann" in quotes. '
            "--plain key sends keys as they are"
        ) from None
    padding, value = split_key(separator, text[end:].encode())
    return text[:end].encode() + padding, value
