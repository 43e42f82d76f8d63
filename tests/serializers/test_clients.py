"""Serializers in a producer and a consumer, through a broker."""

import asyncio

import pytest
from confluent_kafka import schema_registry as theirs
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext as TheirContext

from aiokafkalite import Consumer, Producer, TopicPartition
from aiokafkalite.errors import DeserializationError, SchemaRegistryError, SerializationError
from aiokafkalite.serializers import (
    Avro,
    Int64,
    Json,
    MsgPack,
    Protobuf,
    SchemaRegistry,
    SerializationContext,
    Thrift,
)
from tests.serializers.samples import ADA, CUSTOMER, CUSTOMER_2, Account, Order, dump, message
from tests.support.peers import PeerRecord
from tests.support.peers.confluent import ConfluentPeer
from tests.support.waiting import eventually

Invoice = message("Invoice")
FORMATS = {
    "avro": lambda registry: (Avro(CUSTOMER, registry=registry), ADA),
    "json": lambda registry: (Json(Order, registry=registry), Order(1)),
    "msgpack": lambda registry: (MsgPack(Order), Order(1)),
    "protobuf": lambda registry: (Protobuf(Invoice, registry=registry), Invoice(id=1)),
    "thrift": lambda registry: (Thrift(Account), Account(1)),
}


def consumer_of(broker, topic, **settings):
    servers = broker.bootstrap_servers
    return Consumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest", **settings)


async def take(consumer, count):
    async with asyncio.timeout(30):
        return [await consumer.getone() for _ in range(count)]


async def topic_of(broker, values):
    topic = await broker.create_topic()
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        await producer.send_many(topic, values)
    return topic


@pytest.mark.parametrize("name", FORMATS)
async def test_values_and_tombstones_arrive_and_the_clients_close_the_registry(
    broker, server, name
):
    serializer, value = FORMATS[name](SchemaRegistry(server.url))
    topic = await broker.create_topic()
    hooks = {"key_deserializer": Int64(), "value_deserializer": serializer}
    async with consumer_of(broker, topic, **hooks) as consumer:
        hooks = {"key_serializer": Int64(), "value_serializer": serializer}
        async with Producer(bootstrap_servers=broker.bootstrap_servers, **hooks) as producer:
            await asyncio.gather(*(producer.send(topic, value, key) for key in range(20)))
            await producer.send(topic, None, 20)
        records = await take(consumer, 21)
    assert [(each.key, each.value) for each in records] == list(enumerate([value] * 20 + [None]))
    requests = [(each.method, each.path) for each in server.requests()]
    assert len(set(requests)) == len(requests)
    await eventually(lambda: not server.connection_count())


async def test_confluent_and_we_read_each_other(real_broker, server, registry):
    servers, topic = real_broker.bootstrap_servers, await real_broker.create_topic()
    newer, headers = {**ADA, "email": "z@example.com"}, []
    avro = Avro(CUSTOMER_2, registry=registry)
    async with Producer(bootstrap_servers=servers, value_serializer=avro) as producer:
        await producer.send(topic, newer)
    with theirs.SchemaRegistryClient({"url": server.url}) as client:
        (ours,) = await ConfluentPeer().consume(servers, topic)
        context = TheirContext(topic, "value", headers)
        assert AvroDeserializer(client)(ours.value, context) == newer
        text = (await registry.get_schema(1)).text
        conf = {"schema.id.serializer": theirs.header_schema_id_serializer}
        prefixed = PeerRecord(None, AvroSerializer(client, text)(ADA, context))
        bare = AvroSerializer(client, text, conf=conf)(ADA, context)
    await ConfluentPeer().produce(
        servers, topic, [prefixed, PeerRecord(None, bare, tuple(headers))]
    )
    async with consumer_of(real_broker, topic, value_deserializer=avro) as consumer:
        values = [each.value for each in await take(consumer, 3)]
    assert values == [newer, {**ADA, "email": None}, {**ADA, "email": None}]


@pytest.mark.parametrize("bad", [b"plain", b"\0\0\0\0\x09\0", b"\0\0\0\0\1\x0e"])
async def test_wrong_magic_id_or_payload_is_a_bad_record(broker, registry, bad):
    avro = Avro(CUSTOMER, registry=registry)
    topic = await topic_of(broker, [bad, await dump(avro, ADA)])
    await dump(avro, ADA, SerializationContext(topic))
    async with consumer_of(broker, topic, value_deserializer=avro) as consumer:
        with pytest.raises(DeserializationError) as raised:
            await take(consumer, 1)
        assert (raised.value.offset, raised.value.value) == (0, bad)
        consumer.seek(TopicPartition(topic, 0), 1)
        assert (await take(consumer, 1))[0].value == ADA


async def test_no_record_is_skipped_while_the_registry_fails(broker, server, registry):
    avro = Avro(CUSTOMER, registry=registry)
    topic = await topic_of(broker, [await dump(avro, ADA)])
    settings = {"value_deserializer": avro, "on_deserialization_error": "skip"}
    async with consumer_of(broker, topic, **settings) as consumer:
        for status in 503, 401, 404:
            server.fail(status, body=b"")
            with pytest.raises(SchemaRegistryError, match=f"HTTP {status}"):
                await take(consumer, 1)
        (record,) = await take(consumer, 1)
    assert (record.offset, record.value) == (0, ADA)


async def test_stopping_a_consumer_ends_its_look_up(broker, server):
    topic = await topic_of(broker, [b"\0\0\0\0\1\0"])
    server.hold(None)
    avro, before = Avro(registry=SchemaRegistry(server.url)), asyncio.all_tasks()
    async with consumer_of(broker, topic, value_deserializer=avro) as consumer:
        poll = asyncio.create_task(consumer.poll(timeout=60))
        await eventually(server.requests)
    assert await asyncio.wait_for(poll, 5) == []
    assert not [task for task in asyncio.all_tasks() - before if "registry" in task.get_name()]


async def test_producer_names_the_registrys_failure_and_goes_on(broker, server, registry):
    topic, avro = await broker.create_topic(), Avro(CUSTOMER, registry=registry)
    server.fail(503, body=b"")
    async with Producer(bootstrap_servers=broker.bootstrap_servers, value_serializer=avro) as p:
        with pytest.raises(SchemaRegistryError, match=f"{server.url} .* HTTP 503") as raised:
            await p.send(topic, ADA)
        assert raised.value.retriable
        with pytest.raises(SerializationError, match="value_serializer failed"):
            await p.send(topic, "no customer")
        assert (await p.send_and_wait(topic, ADA)).offset == 0


async def test_a_subclass_of_json_keeps_its_overrides(broker):
    class Tagged(Json):
        def serialize(self, value, context=None):
            return super().serialize([context.topic, value])

        def deserialize(self, data, context=None):
            return super().deserialize(data), context.headers

    topic, servers = await broker.create_topic(), broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, value_serializer=Tagged()) as producer:
        await producer.send(topic, 1, headers={"a": b"b"})
    async with consumer_of(broker, topic, value_deserializer=Tagged()) as consumer:
        [record] = await take(consumer, 1)
    assert record.value == ([topic, 1], (("a", b"b"),))
