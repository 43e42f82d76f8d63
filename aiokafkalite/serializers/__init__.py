"""Serializers for keys and values. Each works in both directions."""

import importlib
from typing import TYPE_CHECKING

from ._interface import Deserializer, SerializationContext, Serializer
from ._primitives import Float64, Int32, Int64, String, Uuid
from ._raw import Raw
from ._schema import RegisteredSchema, Schema, SchemaReference

if TYPE_CHECKING:
    from ._avro import Avro
    from ._protobuf import Protobuf
    from ._registry import SchemaRegistry
    from ._routing import ByTopic, ByType
    from ._thrift import Thrift
    from ._transcoder import Transcoded, Transcoder
    from ._typed import Json, MsgPack

__all__ = [
    "Avro",
    "ByTopic",
    "ByType",
    "Deserializer",
    "Float64",
    "Int32",
    "Int64",
    "Json",
    "MsgPack",
    "Protobuf",
    "Raw",
    "RegisteredSchema",
    "Schema",
    "SchemaReference",
    "SchemaRegistry",
    "SerializationContext",
    "Serializer",
    "String",
    "Thrift",
    "Transcoded",
    "Transcoder",
    "Uuid",
]

# Every client imports this package, so these load on first use, and their libraries only when
# one is constructed.
_HOMES = {
    "Avro": "._avro",
    "ByTopic": "._routing",
    "ByType": "._routing",
    "Json": "._typed",
    "MsgPack": "._typed",
    "Protobuf": "._protobuf",
    "SchemaRegistry": "._registry",
    "Thrift": "._thrift",
    "Transcoded": "._transcoder",
    "Transcoder": "._transcoder",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
