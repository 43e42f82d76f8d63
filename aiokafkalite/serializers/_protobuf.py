"""Protocol Buffers, by Google's library."""

import base64
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._optional import require
from ..errors import ConfigError, SchemaRegistryError
from ._interface import check_instance
from ._proto_faults import parse
from ._proto_outline import Outline
from ._proto_pool import FORMAT, build_file, message_class
from ._registered import Registered
from ._registry import SchemaRegistry
from ._schema import Schema, SchemaReference
from ._subjects import SubjectStrategy, context_of

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

logger = logging.getLogger("aiokafkalite")

# A registry knows these files without being told.
_BUILT_IN = ("confluent/", "google/protobuf/", "google/type/")


class Protobuf(Registered[T]):
    """Protocol Buffers for `cls`, a message class that `protoc` generated.

    With a `registry`, the class's file is registered, and each file that it imports under its
    path as the subject. A record that holds a message of another name is refused. A deserializer
    with no `cls` makes a class from each writer's schema.
    """

    _schema_type = "PROTOBUF"
    _schema_format = FORMAT

    def __init__(
        self,
        cls: type[T] | None = None,
        *,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None:
        message = require("google.protobuf.message", "protobuf").Message
        self._class = cast(Any, cls)
        self._indexes = [0]
        full_name = None
        if cls is not None or registry is None:
            if not isinstance(cls, type) or message not in cls.__mro__:
                raise ConfigError(f"Protobuf takes a generated message class, not {cls!r:.200}")
            full_name, self._file = self._class.DESCRIPTOR.full_name, self._class.DESCRIPTOR.file
            self._local_name = full_name.removeprefix(f"{self._file.package}.")
            self._indexes = Outline.of(_text(self._file)).indexes(self._local_name)
        super().__init__(
            full_name,
            registry,
            subject_strategy,
            auto_register,
            use_latest_version=use_latest_version,
            normalize=normalize,
        )

    def _encode(self, value: Any) -> bytes:
        check_instance(value, self._class)
        data: bytes = value.SerializeToString()
        return data

    def _decode(self, data: bytes) -> T:
        value: T = parse(self._class, data)
        return value

    async def _prepare(self, registry: SchemaRegistry) -> None:
        if self._class is None:
            raise ConfigError("Protobuf needs a message class to serialize")

    async def _describe(self, registry: SchemaRegistry) -> Schema:
        return Schema(_text(self._file), "PROTOBUF")

    async def _own_references(
        self, registry: SchemaRegistry, subject: str, schema: Schema
    ) -> Sequence[SchemaReference]:
        return await self._imports(registry, context_of(subject), self._file, {})

    async def _imports(
        self, registry: SchemaRegistry, context: str, file: Any, known: dict[str, SchemaReference]
    ) -> Sequence[SchemaReference]:
        imports = [each for each in file.dependencies if not each.name.startswith(_BUILT_IN)]
        for each in imports:
            if each.name not in known:
                references = await self._imports(registry, context, each, known)
                subject, schema = context + each.name, Schema(_text(each), "PROTOBUF", references)
                if self._auto_register:
                    await registry.register(subject, schema, normalize=self._normalize)
                found = await registry.lookup(subject, schema, normalize=self._normalize)
                known[each.name] = SchemaReference(each.name, each.name, found.version)
        return tuple(known[each.name] for each in imports)

    def _latest_indexes(self, latest: Schema) -> Sequence[int]:
        indexes = Outline.of(latest.text).indexes(self._local_name)
        if indexes is None:
            raise SchemaRegistryError(
                f"The subject's latest schema in {self._registry} has no message "
                f"{self._local_name}. Register one that has, or check the subject_strategy"
            )
        return indexes

    def _record_names(self, schema: Schema, indexes: Sequence[int]) -> Sequence[str]:
        outline = Outline.of(schema.text)
        return [outline.full_name(indexes) if outline.messages else ""]

    async def _decoder(
        self, registry: SchemaRegistry, schema: Schema, indexes: Sequence[int]
    ) -> Callable[[bytes], T]:
        outline = Outline.of(schema.text)
        if self._class is None:
            name = self._record_names(schema, indexes)[0]
            return partial(parse, await _make_class(registry, schema, name))
        # Protobuf would parse most messages as most others, and silently give wrong values.
        if not outline.messages:
            logger.warning(
                "%s gave a Protobuf schema in which no message can be found, so records are read "
                "as %s with their names unchecked",
                registry,
                self._record_name,
            )
        elif (name := outline.local_name(indexes)) != self._local_name:
            raise ValueError(f"the record holds the message {name}, not {self._local_name}")
        return self._decode


def _text(file: Any) -> str:
    return base64.b64encode(file.serialized_pb).decode()


async def _make_class(registry: SchemaRegistry, schema: Schema, full_name: str) -> Any:
    """Build the class of a message from the files that the registry holds."""
    imports = await registry._referenced_texts(schema, FORMAT)
    try:
        return message_class(build_file(schema.text, imports), full_name)
    except Exception as error:
        # The record may be perfectly good, so it must not be skipped.
        raise SchemaRegistryError(
            f"No class for {full_name} can be made from what {registry} holds ({error!s:.500}). "
            "Give Protobuf the class that protoc generates"
        ) from error
