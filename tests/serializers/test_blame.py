"""Which failures count against a record, and what a bad record's error says."""

import asyncio
from email.utils import formatdate
from time import time

import pytest

from aiokafkalite import Consumer, Producer
from aiokafkalite.errors import DeserializationError, SchemaRegistryError, SerializationError
from aiokafkalite.serializers import (
    Avro,
    ByType,
    Json,
    Protobuf,
    SchemaRegistry,
    SerializationContext,
)
from aiokafkalite.testing import EmbeddedRegistry
from tests.serializers.samples import ADA, CUSTOMER, Order, dump, load, marker, message
from tests.support.nodes import HOST, free_port

ADA_BYTES = b"\x0e\x08Zo\xc3\xab"
RECORD = marker(1) + ADA_BYTES


def asks_for_an_id(request):
    return "/schemas/ids/" in request.path


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between retries, which are noted and not taken."""
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("aiokafkalite.serializers._http.sleep", sleep)
    return pauses


@pytest.mark.parametrize(("retries", "denials"), [(0, 1), (0, 2), (4, 5)])
async def test_replica_that_is_behind_is_waited_for(server, pauses, retries, denials):
    server.register("orders-value", CUSTOMER)
    server.fail(40403, denials, where=asks_for_an_id)
    async with SchemaRegistry(server.url, retries=retries) as registry:
        assert await load(Avro(registry=registry), RECORD) == ADA
    assert len(pauses) == max(retries, 1)


async def test_replica_that_is_behind_gives_way_to_one_that_is_not(server, pauses):
    server.register("orders-value", CUSTOMER)
    with EmbeddedRegistry() as behind:
        async with SchemaRegistry([behind.url, server.url]) as registry:
            assert await load(Avro(registry=registry), RECORD) == ADA
    assert pauses == []


async def test_record_is_not_blamed_while_a_replica_is_out_of_reach(server, pauses):
    server.register("orders-value", CUSTOMER)
    async with SchemaRegistry([f"http://{HOST}:{free_port()}", server.url]) as registry:
        with pytest.raises(SchemaRegistryError, match="could not be reached"):
            await load(Avro(registry=registry), marker(2))


@pytest.mark.parametrize("refusal", [40401, 40402, 404, 401, 403, 503])
async def test_record_is_not_blamed_if_its_subject_cannot_be_seen(server, registry, refusal):
    server.register("orders-value", CUSTOMER)
    faults = server.fail(40403, None, where=asks_for_an_id), server.fail(refusal, None)
    avro = Avro(registry=registry)
    with pytest.raises(SchemaRegistryError, match="orders-value"):
        await load(avro, RECORD)
    for fault in faults:
        fault.release()
    assert await load(avro, RECORD) == ADA


async def test_only_the_first_record_with_a_missing_id_waits(server, registry, pauses):
    server.register("orders-value", CUSTOMER)
    avro = Avro(registry=registry)
    for _ in range(3):
        with pytest.raises(SerializationError, match="has no schema id 2"):
            await load(avro, marker(2) + b"\2")
    assert len(pauses) == 1
    server.register("other", '"long"')
    assert await load(avro, marker(2) + b"\2") == 1


async def test_wait_for_a_replica_ends_in_an_answer_within_the_timeout(server):
    server.register("orders-value", CUSTOMER)
    async with SchemaRegistry(server.url, timeout=3, retries=10**6) as registry:
        with pytest.raises(SerializationError, match="has no schema id 2"):
            await load(Avro(registry=registry), marker(2))


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        (lambda: "3", 3, 3),
        (lambda: formatdate(time() + 20, usegmt=True), 10, 20),
        (lambda: formatdate(0, usegmt=True), 0.05, 0.2),
        (lambda: "-1", 0.05, 0.2),
        (lambda: "soon", 0.05, 0.2),
    ],
)
async def test_retry_after_is_obeyed(server, pauses, status, header, least, most):
    server.register("orders-value", CUSTOMER)
    server.fail(status, headers={"Retry-After": header()})
    async with SchemaRegistry(server.url) as registry:
        assert await load(Avro(registry=registry), RECORD) == ADA
    (pause,) = pauses
    assert least <= pause <= most


@pytest.mark.parametrize("seconds", ["3600", "9" * 400])
async def test_retry_after_does_not_outlast_the_timeout(server, seconds):
    server.fail(429, headers={"Retry-After": seconds})
    async with SchemaRegistry(server.url, timeout=2) as registry:
        with pytest.raises(SchemaRegistryError, match="asks for a pause") as raised:
            await registry.get_schema(1)
    error = raised.value
    assert (error.status, error.retry_after, error.retriable) == (429, float(seconds), True)
    assert len(server.requests()) == 1


async def read_first(broker, topic, data, deserializer, **settings):
    servers = broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers) as producer:
        await producer.send(topic, data)
    settings |= {"auto_offset_reset": "earliest", "value_deserializer": deserializer}
    async with Consumer(topic, bootstrap_servers=servers, **settings) as consumer:
        return await asyncio.wait_for(consumer.getone(), 30)


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("make", "good", "payload", "field"),
    [
        (lambda registry: Avro(CUSTOMER, registry=registry), ADA, b"\x0e\x08Zo", "name"),
        (lambda registry: Json(Order, registry=registry), Order(1), b'{"id":"x"}', r"\$\.id"),
        (
            lambda registry: ByType({Order: Json(Order, registry=registry)}),
            Order(1),
            b'{"id":1,"items":[2]}',
            r"\$\.items\[0\]",
        ),
        (
            lambda registry: Protobuf(message("Invoice"), registry=registry),
            message("Invoice")(),
            b"\0\x12\x03\x0a\x01\x08",
            r"line\.price\.cents",
        ),
    ],
    ids=["avro", "json", "by-type", "protobuf"],
)
async def test_bad_records_error_names_its_topic_offset_schema_and_field(
    embedded_broker, registry, make, good, payload, field, is_cached
):
    topic, serializer = await embedded_broker.create_topic(), make(registry)
    data = await dump(serializer, good, SerializationContext(topic))
    if is_cached:
        await load(serializer, data, SerializationContext(topic))
    pattern = rf"offset 0 of {topic}-0: .*{field}.* schema id {data[4]}\b"
    with pytest.raises(DeserializationError, match=pattern):
        await read_first(embedded_broker, topic, data[:5] + payload, serializer)


async def test_consumer_that_skips_does_not_skip_what_it_may_not_look_up(embedded_broker, registry):
    topic, avro = await embedded_broker.create_topic(), Avro(registry=registry)
    with pytest.raises(SchemaRegistryError, match="the record may be good"):
        await read_first(embedded_broker, topic, RECORD, avro, on_deserialization_error="skip")
