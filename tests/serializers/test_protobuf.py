import json

import pytest

from aiokafkalite.errors import ConfigError, SchemaRegistryError
from aiokafkalite.serializers import Protobuf
from tests.serializers.samples import dump, load, marker, message

Invoice, Refund = message("Invoice"), message("Refund")


def test_without_a_registry_the_bytes_are_the_messages():
    assert Protobuf(Invoice).serialize(Invoice(id=150)) == b"\x08\x96\x01"
    assert Protobuf(Invoice).deserialize(b"\x08\x96\x01") == Invoice(id=150)


def test_other_classes_are_refused():
    with pytest.raises(TypeError, match="expected Invoice, not Refund"):
        Protobuf(Invoice).serialize(Refund())
    with pytest.raises(ConfigError, match="generated message class"):
        Protobuf(Invoice())


async def test_imports_are_registered_under_their_paths(server, registry):
    await dump(Protobuf(Invoice, registry=registry), Invoice())
    assert list(server.subjects()) == ["shop/money.proto", "shop/line.proto", "orders-value"]


async def test_record_of_another_message_is_refused(registry):
    data = await dump(Protobuf(Refund, registry=registry), Refund(id=1))
    with pytest.raises(ValueError, match="holds the message Refund, not Invoice"):
        await load(Protobuf(Invoice, registry=registry), data)
    with pytest.raises(ValueError, match=r"no message at the indexes \[0, 0\]"):
        await load(Protobuf(Invoice, registry=registry), data[:5] + b"\4\0\0")


async def test_first_message_may_be_named_in_full(registry):
    protobuf = Protobuf(Invoice, registry=registry)
    data = await dump(protobuf, Invoice(id=1))
    assert await load(protobuf, data[:5] + b"\2\0" + data[6:]) == Invoice(id=1)


async def test_registry_that_gives_only_source_text_is_enough(server, registry, caplog):
    source = {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";\n// Source text.\n'}
    server.fail(200, body=json.dumps(source).encode(), where=lambda each: each.method == "GET")
    protobuf = Protobuf(Refund, registry=registry)
    assert await load(protobuf, await dump(protobuf, Refund(id=1))) == Refund(id=1)
    assert "names unchecked" in caplog.text
    assert server.requests()[-1].query["format"] == "serialized"


SOURCE = """\ufeffsyntax = 'proto3'; package shop;
option (note) = "message A { \\" }"; /* message B { */ // message C {
option (shape) = { message { id: 1 } };
enum message { NONE = 0; }
message Invoice { string message = 1; oneof kind { int32 a = 2 [(x) = { y: 1 }]; } };
message
  Refund{ enum E { X = 0; } message Note {} int32 id = 1; message Reason { int32 id = 1; } }
service Till { rpc Pay (Invoice) returns (Refund) {} }
"""


@pytest.mark.parametrize(
    ("indexes", "name"), [(b"\0", "Invoice"), (b"\2\2", "Refund"), (b"\4\2\2", "Refund.Reason")]
)
async def test_names_are_found_in_source_text(server, registry, indexes, name):
    data = marker(server.register("orders-value", SOURCE, "PROTOBUF")) + indexes + b"\x08\7"
    assert (await load(Protobuf(message(name), registry=registry), data)).id == 7
    with pytest.raises(ValueError, match=f"holds the message {name}, not M2"):
        await load(Protobuf(message("M2"), registry=registry), data)


async def test_without_a_class_one_is_made_from_source_text(server, registry):
    data = marker(server.register("orders-value", SOURCE, "PROTOBUF")) + b"\4\2\2\x08\7"
    found = await load(Protobuf(registry=registry), data)
    assert (found.DESCRIPTOR.full_name, found.id) == ("shop.Refund.Reason", 7)


async def test_without_a_class_unusable_source_is_not_the_records_fault(server, registry):
    source = 'import "absent.proto"; message Invoice {}'
    data = marker(server.register("orders-value", source, "PROTOBUF")) + b"\0"
    with pytest.raises(SchemaRegistryError, match="the class that protoc generates"):
        await load(Protobuf(registry=registry), data)
    with pytest.raises(ConfigError, match="needs a message class to serialize"):
        await dump(Protobuf(registry=registry), Invoice())


@pytest.mark.parametrize("indexes", [b"", b"\1", b"\2", b"\2\1", b"\xfe\xff\x7f", b"\xff" * 9999])
async def test_wrong_indexes_are_refused_without_a_request(server, registry, indexes):
    with pytest.raises(ValueError, match=r"message index|cut short"):
        await load(Protobuf(Invoice, registry=registry), b"\0\0\0\0\1" + indexes)
    assert server.requests() == []
