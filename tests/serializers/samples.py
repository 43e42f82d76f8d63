"""Schemas and types for the tests, and two calls that await a serializer only if it must be."""

import msgspec
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)
from thrift.protocol.TBase import TBase, TFrozenBase
from thrift.Thrift import TType

from aiokafkalite._runtime.hooks import call
from aiokafkalite.serializers import SerializationContext

VALUE = SerializationContext("orders")


async def dump(serializer, value, context=VALUE):
    return await call(serializer.serialize, value, context)


async def load(serializer, data, context=VALUE):
    return await call(serializer.deserialize, data, context)


def marker(schema_id):
    return b"\0" + schema_id.to_bytes(4)


class Order(msgspec.Struct):
    id: int
    items: list[str] = []


def record(name, /, **fields):
    """An Avro record; a field is a type, or a tuple of a type and a default."""
    return {
        "type": "record",
        "name": name,
        "namespace": "shop",
        "fields": [
            {"name": field, "type": kind[0], "default": kind[1]}
            if isinstance(kind, tuple)
            else {"name": field, "type": kind}
            for field, kind in fields.items()
        ],
    }


CUSTOMER = record("Customer", id="int", name="string")
CUSTOMER_2 = record("Customer", id="long", name="string", email=(["null", "string"], None))
ADA = {"id": 7, "name": "Zoë"}

_FILES = [
    """name: "shop/money.proto" package: "shop" syntax: "proto3"
    message_type { name: "Money" field { name: "cents" number: 1 type: TYPE_INT64 } }""",
    """name: "shop/line.proto" package: "shop" syntax: "proto3" dependency: "shop/money.proto"
    message_type { name: "Line" field { name: "price" number: 1 type_name: ".shop.Money" } }""",
    """name: "shop/invoice.proto" package: "shop" syntax: "proto3"
    dependency: ["shop/line.proto", "shop/money.proto", "google/protobuf/timestamp.proto"]
    message_type {
        name: "Invoice"
        field { name: "id" number: 1 type: TYPE_INT32 }
        field { name: "line" number: 2 type_name: ".shop.Line" }
        field { name: "at" number: 3 type_name: ".google.protobuf.Timestamp" }
        field { name: "next" number: 4 type_name: ".shop.Invoice" }
    }
    message_type {
        name: "Refund"
        field { name: "id" number: 1 type: TYPE_INT32 }
        nested_type { name: "Note" }
        nested_type { name: "Reason" field { name: "id" number: 1 type: TYPE_INT32 } }
    }"""
    # Enough messages that the last one's index takes two bytes.
    + "".join(
        f'message_type {{ name: "M{n}" field {{ name: "id" number: 1 type: TYPE_INT32 }} }}'
        for n in range(2, 71)
    ),
]
_POOL = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
for _text in _FILES:
    _file = text_format.Parse(_text, descriptor_pb2.FileDescriptorProto())
    _POOL.AddSerializedFile(_file.SerializeToString())


def message(name):
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"shop.{name}"))


class Account(TBase):
    """A Thrift struct in the compiler's `py:dynamic` style."""

    __slots__ = ("id", "name", "orders", "parent")

    def __init__(self, id=None, name=None, orders=None, parent=None):
        self.id, self.name, self.orders, self.parent = id, name, orders, parent

    def validate(self):
        if self.id is None:
            raise ValueError("id is required")


Account.thrift_spec = (
    None,
    (1, TType.I32, "id", None, None),
    (2, TType.STRING, "name", "UTF8", None),
    (3, TType.LIST, "orders", (TType.I64, None, False), None),
    (4, TType.STRUCT, "parent", _parent := [Account, None], None),
)
_parent[1] = Account.thrift_spec


class FrozenAccount(TFrozenBase):
    __slots__ = ("id",)
    thrift_spec = Account.thrift_spec[:2]

    def __init__(self, id=None):
        object.__setattr__(self, "id", id)
