"""Protocol Buffers, by Google's library."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from .._optional import require
from ..errors import ConfigError
from ._interface import check_instance
from ._registered import Registered, SubjectStrategy
from ._registry import SchemaRegistry
from ._schema import Schema, SchemaReference

T = TypeVar("T")

# A registry knows these files without being told.
_BUILT_IN = ("confluent/", "google/protobuf/", "google/type/")


class Protobuf(Registered[T]):
    """Protocol Buffers for `cls`, a message class that `protoc` generated.

    With a `registry`, the class's file is registered, and each file that it imports under its
    path as the subject. A record that holds a message of another name is refused.
    """

    _schema_type = "PROTOBUF"
    _schema_format = "serialized"

    def __init__(
        self,
        cls: type[T],
        *,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
    ) -> None:
        message = require("google.protobuf.message", "protobuf").Message
        self._file_class = require("google.protobuf.descriptor_pb2", "protobuf").FileDescriptorProto
        if not isinstance(cls, type) or message not in cls.__mro__:
            raise ConfigError(f"Protobuf takes a generated message class, not {cls!r:.200}")
        self._class = cast(Any, cls)
        descriptor = self._class.DESCRIPTOR
        super().__init__(descriptor.full_name, registry, subject_strategy, auto_register)
        self._file = descriptor.file
        self._local_name = descriptor.full_name.removeprefix(f"{self._file.package}.")
        self._indexes = _indexes(
            self._file_class.FromString(self._file.serialized_pb), self._local_name
        )

    def _encode(self, value: Any) -> bytes:
        check_instance(value, self._class)
        data: bytes = value.SerializeToString()
        return data

    def _decode(self, data: bytes) -> T:
        value: T = self._class.FromString(data)
        return value

    async def _describe(self, registry: SchemaRegistry) -> Schema:
        return await self._describe_file(registry, self._file, {})

    async def _describe_file(
        self, registry: SchemaRegistry, file: Any, known: dict[str, SchemaReference]
    ) -> Schema:
        imports = [each for each in file.dependencies if not each.name.startswith(_BUILT_IN)]
        for each in imports:
            if each.name not in known:
                schema = await self._describe_file(registry, each, known)
                if self._auto_register:
                    await registry.register(each.name, schema)
                version = (await registry.lookup(each.name, schema)).version
                known[each.name] = SchemaReference(each.name, each.name, version)
        text = base64.b64encode(file.serialized_pb).decode()
        return Schema(text, "PROTOBUF", tuple(known[each.name] for each in imports))

    async def _decoder(
        self, registry: SchemaRegistry, schema: Schema, indexes: Sequence[int]
    ) -> Callable[[bytes], T]:
        # Protobuf would parse most messages as most others, and silently give wrong values.
        try:
            file = self._file_class.FromString(base64.b64decode(schema.text, validate=True))
        except ValueError:
            return self._decode  # This registry gives only source text, which takes protoc to read.
        name = _local_name(file, indexes)
        if name != self._local_name:
            raise ValueError(f"the record holds the message {name}, not {self._local_name}")
        return self._decode


def _indexes(file: Any, local_name: str) -> list[int]:
    indexes, messages = [], file.message_type
    for name in local_name.split("."):
        indexes.append([each.name for each in messages].index(name))
        messages = messages[indexes[-1]].nested_type
    return indexes


def _local_name(file: Any, indexes: Sequence[int]) -> str:
    names, messages = [], file.message_type
    for index in indexes:
        if index >= len(messages):
            raise ValueError(f"the schema has no message at the indexes {list(indexes)}")
        names.append(messages[index].name)
        messages = messages[index].nested_type
    return ".".join(names)
