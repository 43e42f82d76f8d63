"""What `consume` makes of a record: its line, with a registry's data as JSON, or nothing."""

import sys
from collections.abc import Callable
from functools import partial

import click

from aiokafkalite import serializers
from aiokafkalite.errors import ConfigError, SchemaRegistryError, SerializationError

from ._filter import Filter
from ._formats import Decoded, Record, render_decoded, render_escaped, render_json, render_raw
from ._registry import RegistryChoice
from ._terminal import tell

_MAX_WARNINGS = 10


class View:
    def __init__(
        self, registry: RegistryChoice, wanted: Filter, as_json: bool, separator: bytes | None
    ) -> None:
        self._choice = registry
        self._filter = wanted
        self._registry: serializers.SchemaRegistry | None = None
        self._transcoder: serializers.Transcoder | None = None
        self._warned: set[tuple[int, int, bool]] = set()
        if registry.config is not None:
            self._connect()
        self._render: Callable[[Record, Decoded, Decoded], bytes] = partial(render_raw, separator)
        if as_json:
            self._render = render_json if self._transcoder is None else render_decoded
        elif sys.stdout.isatty():
            self._render = partial(render_escaped, separator, sys.stdout.encoding)
        self._needs_key = as_json or separator is not None or not wanted.is_empty

    async def line(self, record: Record) -> bytes:
        """Return the record's line, or nothing if it is filtered out."""
        if self._transcoder is None and self._filter.is_empty:
            return self._render(record, None, None)
        if not self._filter.passes_headers(record):
            return b""
        key = await self._decode(record, is_key=True) if self._needs_key else None
        if not self._filter.passes_key(record, key):
            return b""
        value = await self._decode(record, is_key=False)
        if not self._filter.passes_text(record, key, value):
            return b""
        return self._render(record, key, value)

    async def passes(self, record: Record) -> bool:
        return self._filter.is_empty or bool(await self.line(record))

    async def close(self) -> None:
        if self._registry is not None:
            await self._registry.close()

    def _connect(self) -> None:
        try:
            self._registry = self._choice.connect()
        except (ConfigError, ModuleNotFoundError) as error:
            if self._choice.is_asked_for:
                raise
            self._go_without(error)
        else:
            self._transcoder = serializers.Transcoder(self._registry)

    def _go_without(self, error: Exception) -> None:
        """A registry that nobody asked for must not stop the command."""
        self._transcoder = None
        tell(f"warning: records are shown without the file's schema registry: {error}")

    async def _decode(self, record: Record, *, is_key: bool) -> Decoded:
        part, data = ("key", record.key) if is_key else ("value", record.value)
        if data is None or self._transcoder is None or part in self._choice.plain:
            return None
        context = serializers.SerializationContext(record.topic, record.headers, is_key)
        try:
            return await self._transcoder.to_json(data, context)
        except SerializationError as error:
            self._warn(record, is_key, f"the {part} {_place(record)} is left as it is: {error}")
        except (SchemaRegistryError, ModuleNotFoundError) as error:
            if self._choice.is_asked_for:
                message = f"Cannot decode the {part} {_place(record)}: {error}"
                raise click.ClickException(message) from error
            self._go_without(error)
        return None

    def _warn(self, record: Record, is_key: bool, message: str) -> None:
        """`--tail` may meet a record twice."""
        place = record.partition, record.offset, is_key
        if len(self._warned) < _MAX_WARNINGS and place not in self._warned:
            self._warned.add(place)
            is_last = len(self._warned) == _MAX_WARNINGS
            tell(f"warning: {message}{'. No more of these are reported' if is_last else ''}")


def _place(record: Record) -> str:
    return f"at offset {record.offset} of partition {record.partition}"
