"""Builds the descriptors of a registry's Protobuf schema, and of all that it imports."""

import importlib
import re
from typing import Any

from .._optional import require
from ._proto_outline import file_descriptor
from ._proto_source import parse_source

FORMAT = "serialized"
"""Asks a registry for a descriptor. One that does not know the word gives the source."""

_ROOT = "aiokafkalite/root.proto"
_GOOGLE_FILE = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto")
# Confluent's registry knows these without being told. The first defines only options.
_CONFLUENT_FILES = {
    "confluent/meta.proto": 'syntax = "proto3";',
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
}


def build_file(text: str, imports: dict[str, str]) -> Any:
    """Return the `FileDescriptor` of `text`, in a pool of its own."""
    pool = require("google.protobuf.descriptor_pool", "protobuf").DescriptorPool()
    texts, added = {**_CONFLUENT_FILES, **imports, _ROOT: text}, set()

    def add(name: str) -> None:
        added.add(name)
        if name in texts:
            file = file_descriptor(texts[name]) or parse_source(texts[name])
        else:
            file = _google_file(name)
        file.name = name  # The registry's own name for it need not be the one that is imported.
        for dependency in file.dependency:
            if dependency not in added:
                add(dependency)
        pool.AddSerializedFile(file.SerializeToString())

    add(_ROOT)
    return pool.FindFileByName(_ROOT)


def message_class(file: Any, full_name: str) -> Any:
    factory = require("google.protobuf.message_factory", "protobuf")
    return factory.GetMessageClass(file.pool.FindMessageTypeByName(full_name))


def _google_file(name: str) -> Any:
    google = _GOOGLE_FILE.fullmatch(name)
    if google is None:
        raise ValueError(f"it imports {name}, and has no reference of that name")
    try:
        module = importlib.import_module(google[1].replace("/", ".") + "_pb2")
    except ModuleNotFoundError:
        raise ValueError(f"it imports {name}: pip install googleapis-common-protos") from None
    file_class = require("google.protobuf.descriptor_pb2", "protobuf").FileDescriptorProto
    return file_class.FromString(module.DESCRIPTOR.serialized_pb)
