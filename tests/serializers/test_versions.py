"""Which version of a subject is written, on a real registry and the embedded one."""

import json

import msgspec
import pytest

from aiokafkalite.errors import ConfigError, SchemaRegistryError, SerializationError
from aiokafkalite.serializers import (
    Avro,
    ByType,
    Json,
    Protobuf,
    Schema,
    SchemaRegistry,
    SerializationContext,
)
from tests.serializers.samples import (
    ADA,
    CUSTOMER,
    CUSTOMER_2,
    Order,
    dump,
    load,
    marker,
    message,
)
from tests.support.real import unique_name

Invoice, Refund = message("Invoice"), message("Refund")
SOURCE = """
syntax = "proto3";
package shop;
// message Comment {}
message Refund { int32 id = 1; }
message Invoice { int32 id = 1; }
"""


class Subject:
    """A subject of the test's own, with the topic that it belongs to."""

    def __init__(self, registry):
        self.registry = registry
        self.context = SerializationContext(unique_name())
        self.name = f"{self.context.topic}-value"

    async def add(self, schema, kind="AVRO"):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return marker(await self.registry.register(self.name, Schema(text, kind)))

    async def version(self):
        return (await self.registry.get_version(self.name)).version


@pytest.fixture
async def subject(any_registry):
    async with SchemaRegistry(any_registry.url) as registry:
        yield Subject(registry)


@pytest.mark.parametrize("held", [{"indent": 2}, {"separators": ",:"}, {"sort_keys": True}])
@pytest.mark.parametrize("given", [CUSTOMER, json.dumps(CUSTOMER, indent=2)], ids=["dict", "text"])
async def test_avro_schema_is_found_however_it_is_spelled(subject, held, given):
    first = await subject.add(json.dumps(CUSTOMER, **held))
    await subject.add(CUSTOMER_2)
    avro = Avro(given, registry=subject.registry, auto_register=False)
    assert (await dump(avro, ADA, subject.context))[:5] == first


async def test_json_schema_is_found_however_it_is_spelled(subject):
    schema = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}
    first = await subject.add(json.dumps(schema, indent=4, sort_keys=True), "JSON")
    serializer = Json(Order, schema=schema, registry=subject.registry, auto_register=False)
    assert (await dump(serializer, Order(1), subject.context))[:5] == first


async def test_another_schema_is_not_taken_for_it(subject):
    await subject.add(CUSTOMER_2)
    avro = Avro(CUSTOMER, registry=subject.registry, auto_register=False)
    with pytest.raises(SchemaRegistryError, match=r"404.*use_latest_version"):
        await dump(avro, ADA, subject.context)
    assert await subject.version() == 1


@pytest.mark.parametrize("auto_register", [True, False])
async def test_subject_that_holds_the_open_json_schema_gets_no_new_version(subject, auto_register):
    made = msgspec.json.schema(Order)["$defs"]["Order"]
    text = msgspec.json.encode({"$schema": "https://json-schema.org/draft/2020-12/schema", **made})
    first = await subject.add(text.decode(), "JSON")
    serializer = Json(Order, registry=subject.registry, auto_register=auto_register)
    assert (await dump(serializer, Order(1), subject.context))[:5] == first
    assert await subject.version() == 1


@pytest.mark.parametrize("own", [CUSTOMER, None])
async def test_avro_is_written_as_the_latest_version(subject, own):
    await subject.add(CUSTOMER)
    latest = await subject.add(CUSTOMER_2)
    avro = Avro(own, registry=subject.registry, use_latest_version=True)
    assert await dump(avro, ADA, subject.context) == latest + b"\x0e\x08Zo\xc3\xab\0"
    assert await subject.version() == 2


async def test_avro_without_a_schema_is_read_as_the_latest_version(subject):
    data = await dump(Avro(CUSTOMER, registry=subject.registry), ADA, subject.context)
    await subject.add(CUSTOMER_2)
    for own, value in (None, {**ADA, "email": None}), (CUSTOMER, ADA):
        avro = Avro(own, registry=subject.registry, use_latest_version=True)
        assert await load(avro, data, subject.context) == value


async def test_json_is_written_as_the_latest_version(subject):
    latest = await subject.add({"title": "Order", "type": "object", "properties": {}}, "JSON")
    serializer = Json(Order, registry=subject.registry, use_latest_version=True)
    data = await dump(serializer, Order(1), subject.context)
    assert data == latest + b'{"id":1,"items":[]}'
    assert await load(serializer, data, subject.context) == Order(1)


async def test_protobuf_is_written_with_its_place_in_the_latest_version(subject):
    latest = await subject.add(SOURCE, "PROTOBUF")
    options = {"registry": subject.registry, "use_latest_version": True}
    data = await dump(Protobuf(Invoice, **options), Invoice(id=7), subject.context)
    assert data == latest + b"\2\2\x08\7"
    with pytest.raises(SchemaRegistryError, match="has no message M2"):
        await dump(Protobuf(message("M2"), **options), message("M2")(), subject.context)


async def test_message_of_another_name_in_source_text_is_refused(subject):
    data = await subject.add(SOURCE, "PROTOBUF") + b"\2\2\x08\7"
    invoices, refunds = (Protobuf(cls, registry=subject.registry) for cls in (Invoice, Refund))
    assert await load(invoices, data, subject.context) == Invoice(id=7)
    with pytest.raises(ValueError, match="holds the message Invoice, not Refund"):
        await load(refunds, data, subject.context)
    either = ByType({Refund: refunds, Invoice: invoices})
    assert await load(either, data, subject.context) == Invoice(id=7)


async def test_protobuf_with_imports_is_registered_and_read(subject):
    protobuf = Protobuf(Invoice, registry=subject.registry)
    data = await dump(protobuf, Invoice(id=7), subject.context)
    assert await load(protobuf, data, subject.context) == Invoice(id=7)


async def test_latest_version_must_exist_and_be_of_the_format(subject):
    avro = Avro(CUSTOMER, registry=subject.registry, use_latest_version=True)
    with pytest.raises(SchemaRegistryError, match="no latest version") as raised:
        await dump(avro, ADA, subject.context)
    assert raised.value.status == 404
    await subject.add({"type": "object", "properties": {}}, "JSON")
    with pytest.raises(SchemaRegistryError, match="is JSON, not AVRO"):
        await dump(avro, ADA, subject.context)


async def test_missing_id_is_the_records_fault_only_in_a_subject_that_is_seen(any_registry):
    async with SchemaRegistry(any_registry.url, retries=0) as registry:
        subject, avro = Subject(registry), Avro(registry=registry)
        with pytest.raises(SchemaRegistryError, match="the record may be good"):
            await load(avro, marker(10**6), subject.context)
        await subject.add(CUSTOMER)
        with pytest.raises(SerializationError, match="has no schema id 1000000"):
            await load(avro, marker(10**6), subject.context)


async def test_latest_version_is_asked_for_once(server, registry):
    server.register("orders-value", CUSTOMER)
    avro = Avro(registry=registry, use_latest_version=True)
    data = await dump(avro, ADA)
    server.register("orders-value", CUSTOMER_2)
    assert avro.serialize(ADA, SerializationContext("orders")) == data


@pytest.mark.parametrize("auto_register", [True, False])
@pytest.mark.parametrize(
    ("kind", "schema", "value"),
    [(Avro, CUSTOMER, ADA), (Json, Order, Order(1)), (Protobuf, Invoice, Invoice())],
    ids=["avro", "json", "protobuf"],
)
async def test_normalize_goes_with_every_schema(server, kind, schema, value, auto_register):
    for each in True, auto_register:
        async with SchemaRegistry(server.url) as registry:
            await dump(kind(schema, registry=registry, normalize=True, auto_register=each), value)
    assert {each.query.get("normalize") for each in server.requests()} == {"true"}


@pytest.mark.parametrize("option", ["use_latest_version", "normalize"])
@pytest.mark.parametrize(("kind", "schema"), [(Avro, CUSTOMER), (Json, Order), (Protobuf, Invoice)])
def test_options_need_a_registry(kind, schema, option):
    with pytest.raises(ConfigError, match=f"{option}.* need registry="):
        kind(schema, **{option: True})
