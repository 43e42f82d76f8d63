"""`ByTopic` and `ByType`."""

import asyncio
from dataclasses import dataclass

import pytest

from aiokafkalite import Consumer, Producer
from aiokafkalite.errors import ConfigError, DeserializationError, SerializationError
from aiokafkalite.serializers import (
    Avro,
    ByTopic,
    ByType,
    Json,
    Protobuf,
    SchemaRegistry,
    SerializationContext,
    String,
)
from tests.serializers.samples import (
    ADA,
    CUSTOMER,
    VALUE,
    Order,
    dump,
    load,
    marker,
    message,
    record,
)

Invoice, Refund = message("Invoice"), message("Refund")
PLACED, PAID = record("Placed", id="int"), record("Paid", id="int")


@dataclass
class Placed:
    id: int


@dataclass
class Paid:
    id: int


class Hooked:
    def __init__(self, fails=False):
        self.calls, self._fails = [], fails

    def serialize(self, value, context):
        return b""

    def configure(self, settings):
        self.calls.append(settings["client_id"])

    async def close(self):
        self.calls.append("close")
        if self._fails:
            raise OSError("cannot close")


def events(registry, default=None, **options):
    options |= {"registry": registry}
    return ByType(
        {Placed: Avro(PLACED, type=Placed, **options), Paid: Avro(PAID, type=Paid, **options)},
        default=default,
    )


def consumer_of(broker, topics, deserializer):
    return Consumer(
        *topics,
        bootstrap_servers=broker.bootstrap_servers,
        auto_offset_reset="earliest",
        value_deserializer=deserializer,
    )


async def test_one_producer_and_one_consumer_serve_topics_of_different_types(broker, registry):
    a, b, c, d, e = topics = [await broker.create_topic() for _ in range(5)]
    by_topic = ByTopic(
        {
            a: Json(Order),
            b: Avro(CUSTOMER, registry=registry),
            c: None,
            d: events(registry, subject_strategy="topic_record"),
        },
        default=String(),
    )
    sent = {a: [Order(1)], b: [ADA, None], c: [b"\xff"], d: [Placed(1), Paid(1)] * 2, e: ["é"]}
    async with Producer(bootstrap_servers=broker.bootstrap_servers, value_serializer=by_topic) as p:
        for topic, values in sent.items():
            await p.send_many(topic, values)
    read = {topic: [] for topic in topics}
    async with consumer_of(broker, topics, by_topic) as consumer:
        async for each in consumer.until_end():
            read[each.topic].append(each.value)
    assert read == sent


async def test_topic_that_is_not_listed_is_named(embedded_broker):
    topic, by_topic = await embedded_broker.create_topic(), ByTopic({"other": String()})
    servers = embedded_broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, value_serializer=by_topic) as producer:
        with pytest.raises(SerializationError, match=f"does not list the topic '{topic}'"):
            await producer.send(topic, "x")
    async with Producer(bootstrap_servers=servers) as producer:
        await producer.send(topic, b"x")
    async with consumer_of(embedded_broker, [topic], by_topic) as consumer:
        with pytest.raises(DeserializationError, match=f"does not list the topic '{topic}'"):
            await asyncio.wait_for(consumer.getone(), 30)


async def test_members_may_be_callables_or_work_in_one_direction():
    async def later(item):
        return item * 2

    by_topic = ByTopic({"orders": later, "hooked": Hooked()}, default=bytes.upper)
    assert await dump(by_topic, b"a") == await load(by_topic, b"a") == b"aa"
    assert by_topic.serialize(b"a", SerializationContext("other")) == b"A"
    with pytest.raises(ConfigError, match="Hooked for 'hooked' cannot deserialize"):
        by_topic.deserialize(b"", SerializationContext("hooked"))


async def test_each_member_is_configured_and_closed_once(embedded_broker, caplog):
    hooks = shared, failing, default = Hooked(), Hooked(fails=True), Hooked()
    by_type = ByType({int: failing, str: shared, bytes: shared})
    by_topic = ByTopic({"a": by_type, "b": by_type, "c": None}, default=default)
    servers = embedded_broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, client_id="till", value_serializer=by_topic):
        pass
    assert [each.calls for each in hooks] == [["till", "close"]] * 3
    assert "cannot close" in caplog.text


@pytest.fixture
async def either_registry(any_registry):
    async with SchemaRegistry(any_registry.url) as registry:
        yield registry


@pytest.mark.parametrize("strategy", ["record", "topic_record"])
async def test_types_of_every_format_share_a_topic(either_registry, strategy):
    options = {"registry": either_registry, "subject_strategy": strategy}
    members = {cls: Protobuf(cls, **options) for cls in (Invoice, Refund)}
    members |= {Order: Json(Order, **options), Placed: Avro(type=Placed, **options)}
    members |= {Paid: Avro(PAID, type=Paid, **options)}
    for by_type in ByType(members), ByType(dict(reversed(members.items()))):
        for value in Placed(1), Paid(1), Order(1), Refund(id=1), Invoice(id=1):
            data = await dump(by_type, value)
            assert await load(by_type, data) == value
            assert by_type.deserialize(data, VALUE) == value  # With nothing more to await.


async def test_union_under_one_subject_is_read_by_its_branch(server, registry):
    references = [(f"shop.{each['name']}", each["name"], 1) for each in (PLACED, PAID)]
    server.register("Placed", PLACED)
    server.register("Paid", PAID)
    union = server.register("orders-value", ["shop.Placed", "shop.Paid"], "AVRO", references)
    by_type = events(registry, use_latest_version=True)
    for value, payload in (Paid(1), b"\2\2"), (Placed(1), b"\0\2"):
        assert await dump(by_type, value) == marker(union) + payload
        assert await load(by_type, marker(union) + payload) == value
    with pytest.raises(ValueError, match="has no branch 2"):
        await load(by_type, marker(union) + b"\4\2")


async def test_class_without_a_namespace_reads_a_schema_with_one(server, registry):
    data = marker(server.register("shop.Paid", PAID)) + b"\2"
    assert await load(ByType({Paid: Avro(type=Paid, registry=registry)}), data) == Paid(1)


async def test_subclass_is_written_as_its_base(registry):
    class Prepaid(Paid):
        pass

    by_type = events(registry, subject_strategy="record")
    assert await load(by_type, await dump(by_type, Prepaid(1))) == Paid(1)


async def test_type_that_is_not_listed_is_named_or_goes_to_the_default(server, registry):
    foreign = marker(server.register("a", {**PAID, "namespace": "bank"})) + b"\2"
    other_format = await dump(Json(Order, registry=registry), Order(1))
    strict, lenient = events(registry), events(registry, default=len)
    with pytest.raises(SerializationError, match="does not list the class Order"):
        await dump(strict, Order(1))
    for _ in range(2):
        with pytest.raises(SerializationError, match=r"bank\.Paid.* shop\.Placed, shop\.Paid"):
            await load(strict, foreign)
        with pytest.raises(SerializationError, match=r"(?s)another format.*schema id 2"):
            await load(strict, other_format)
        with pytest.raises(ValueError, match="magic byte"):
            await load(strict, b"plain")
        for data in foreign, other_format, b"plain":
            assert await load(lenient, data) == len(data)
    assert await dump(events(registry, default=String()), "x") == b"x"


async def test_without_a_registry_types_can_be_written_but_not_read():
    by_type = ByType({Order: Json(Order), str: String()})
    assert await dump(by_type, "x") == b"x"
    with pytest.raises(ConfigError, match="need registry="):
        await load(by_type, b"x")


@pytest.mark.parametrize(
    ("kind", "mapping", "cause"),
    [
        (ByTopic, [String()], "names of topics"),
        (ByTopic, {Order: String()}, "names of topics"),
        (ByTopic, {"orders": "json"}, "neither a serializer nor a callable"),
        (ByTopic, {"orders": String}, r"such as String\(\)"),
        (ByType, {"Order": String()}, "from classes"),
    ],
)
def test_wrong_mapping_is_refused(kind, mapping, cause):
    with pytest.raises(ConfigError, match=cause):
        kind(mapping)
