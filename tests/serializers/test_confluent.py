"""confluent-kafka's serializers and ours, with one registry between them."""

import json
from typing import Any, NamedTuple

import pytest
from confluent_kafka import schema_registry as theirs
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext as TheirContext

from aiokafkalite.serializers import (
    Avro,
    Json,
    Protobuf,
    Schema,
    SchemaReference,
    SerializationContext,
)
from tests.serializers.samples import ADA, CUSTOMER, Order, dump, load, message, record

ORDER = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}
THEIR_VALUE = TheirContext("orders", "value")


class Pair(NamedTuple):
    ours: Any
    their_serializer: Any
    their_deserializer: Any
    value: Any


def avro(schema, value):
    return lambda registry, client, conf, **options: Pair(
        Avro(schema, registry=registry, **options),
        AvroSerializer(client, json.dumps(schema), conf=conf),
        AvroDeserializer(client),
        value,
    )


def protobuf(name, **fields):
    cls = message(name)
    return lambda registry, client, conf, **options: Pair(
        Protobuf(cls, registry=registry, **options),
        ProtobufSerializer(cls, client, conf),
        ProtobufDeserializer(cls, schema_registry_client=client),
        cls(**fields),
    )


def json_pair(registry, client, conf, **options):
    return Pair(
        Json(dict, registry=registry, schema=ORDER, **options),
        JSONSerializer(json.dumps(ORDER), client, conf=conf),
        JSONDeserializer(None, schema_registry_client=client),
        {"id": 7},
    )


NAMED = {
    "avro": avro(CUSTOMER, ADA),
    "json": json_pair,
    "protobuf": protobuf("Invoice", id=1, line={"price": {"cents": 5}}, at={"seconds": 9}),
}
PAIRS = {
    **NAMED,
    "avro-union": avro(["null", CUSTOMER], ADA),
    "avro-string": avro({"type": "string"}, "é"),
    "avro-bytes": avro({"type": "bytes"}, b"\0raw"),
    "protobuf-second": protobuf("Refund", id=2),
    "protobuf-nested": protobuf("Refund.Reason", id=3),
    "protobuf-far": protobuf("M70", id=4),
}


@pytest.fixture
def client(server):
    with theirs.SchemaRegistryClient({"url": server.url}) as client:
        yield client


@pytest.mark.parametrize("name", PAIRS)
async def test_we_write_first(registry, client, name):
    pair = PAIRS[name](registry, client, {"auto.register.schemas": False})
    data = await dump(pair.ours, pair.value)
    assert pair.their_deserializer(data, THEIR_VALUE) == pair.value
    assert pair.their_serializer(pair.value, THEIR_VALUE) == data


@pytest.mark.parametrize("name", PAIRS)
async def test_they_write_first(registry, client, name):
    pair = PAIRS[name](registry, client, {}, auto_register=False)
    data = pair.their_serializer(pair.value, THEIR_VALUE)
    assert await load(pair.ours, data) == pair.value
    assert await dump(pair.ours, pair.value) == data


@pytest.mark.parametrize("field", ["key", "value"])
@pytest.mark.parametrize("name", [*NAMED, "protobuf-nested"])
async def test_we_read_a_guid_from_the_headers(server, registry, client, name, field):
    conf = {"schema.id.serializer": theirs.header_schema_id_serializer}
    pair, headers = PAIRS[name](registry, client, conf), [("trace", b"1")]
    data = pair.their_serializer(pair.value, TheirContext("orders", field, headers))
    context = SerializationContext("orders", headers, is_key=field == "key")
    assert await load(pair.ours, data, context) == pair.value
    assert "/schemas/guids/" in server.requests()[-1].path


@pytest.mark.parametrize("strategy", ["record", "topic_record"])
@pytest.mark.parametrize("name", NAMED)
async def test_subjects_are_the_same(registry, client, name, strategy):
    conf = {"subject.name.strategy": getattr(theirs, f"{strategy}_subject_name_strategy")}
    pair = NAMED[name](registry, client, conf, subject_strategy=strategy, auto_register=False)
    data = pair.their_serializer(pair.value, THEIR_VALUE)
    assert await dump(pair.ours, pair.value) == data


async def test_they_validate_against_the_schema_made_from_a_type(registry, client):
    data = await dump(Json(Order, registry=registry), Order(1, ["é"]))
    deserializer = JSONDeserializer(None, schema_registry_client=client)
    assert deserializer(data, THEIR_VALUE) == {"id": 1, "items": ["é"]}
    with pytest.raises(Exception, match="not of type 'integer'"):
        deserializer(data[:5] + b'{"id": "one"}', THEIR_VALUE)


async def test_avro_references_work_both_ways(registry, client):
    await registry.register("customer", Schema(json.dumps(CUSTOMER)))
    sale, value = json.dumps(record("Sale", buyer="shop.Customer")), {"buyer": ADA}
    reference = SchemaReference("shop.Customer", "customer", 1)
    data = await dump(Avro(sale, registry=registry, references=[reference]), value)
    assert AvroDeserializer(client)(data, THEIR_VALUE) == value
    schema = theirs.Schema(sale, "AVRO", [theirs.SchemaReference(*reference)])
    assert AvroSerializer(client, schema)(value, THEIR_VALUE) == data
    assert await load(Avro(registry=registry), data) == value
