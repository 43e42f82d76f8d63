"""Subjects, and the marker that names a record's schema."""

import pytest

from aiokafkalite.errors import ConfigError, SchemaRegistryError, SerializationError
from aiokafkalite.serializers import Avro, Json, SchemaRegistry, SerializationContext
from tests.serializers.samples import ADA, CUSTOMER, CUSTOMER_2, VALUE, Order, dump, load


async def test_only_a_miss_must_be_awaited(server, registry):
    avro = Avro(CUSTOMER, registry=registry)
    data = await avro.serialize(ADA, VALUE)
    assert await avro.deserialize(data, VALUE) == ADA
    assert avro.serialize(ADA, VALUE) == data == b"\0\0\0\0\1\x0e\x08Zo\xc3\xab"
    assert avro.deserialize(data, VALUE) == ADA
    assert len(server.requests()) == 2


@pytest.mark.parametrize(
    ("strategy", "subjects"),
    [
        ("topic", ["a-key", "a-value", "b-value"]),
        ("record", ["shop.Customer"]),
        ("topic_record", ["a-shop.Customer", "b-shop.Customer"]),
        (lambda context, name: f"{name}/{context.topic}", ["shop.Customer/a", "shop.Customer/b"]),
    ],
)
async def test_strategy_names_the_subject(server, registry, strategy, subjects):
    avro = Avro(CUSTOMER, registry=registry, subject_strategy=strategy)
    for topic, is_key in ("a", True), ("a", False), ("b", False):
        await dump(avro, ADA, SerializationContext(topic, is_key=is_key))
    assert list(server.subjects()) == subjects


async def test_without_auto_register_the_schema_must_be_there(server, registry):
    careful = Avro(CUSTOMER, registry=registry, auto_register=False)
    with pytest.raises(SchemaRegistryError, match="'orders-value' not found"):
        await dump(careful, ADA)
    await dump(Avro(CUSTOMER_2, registry=registry), ADA)
    with pytest.raises(SchemaRegistryError, match="Schema not found"):
        await dump(careful, ADA)
    data = await dump(Avro(CUSTOMER, registry=registry), ADA)
    assert await dump(careful, ADA) == data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "magic byte"),
        (b'{"id": 1}', "magic byte is b'{'"),
        (b"\0\0\0", "ends within"),
        (b"\1\0\0\0\0\0", "ends within"),
        (b"\0\xff\xff\xff\xff", "not a schema id"),
    ],
)
async def test_wrong_marker_is_refused_without_a_request(server, registry, data, message):
    with pytest.raises(ValueError, match=message):
        await load(Avro(registry=registry), data)
    assert server.requests() == []


@pytest.mark.parametrize("data", [b"\0\0\0\0\x09", b"\1" + bytes(16)])
async def test_unknown_schema_is_the_records_fault(registry, data):
    await dump(Avro(CUSTOMER, registry=registry), ADA)
    with pytest.raises(SerializationError, match="has no schema"):
        await load(Avro(registry=registry), data)


async def test_wrong_url_is_not_the_records_fault(server):
    async with SchemaRegistry(f"{server.url}/elsewhere") as registry:
        with pytest.raises(SchemaRegistryError, match=r"HTTP 404.*Check the url"):
            await load(Avro(registry=registry), b"\0\0\0\0\1")


async def test_record_in_another_format_is_refused(registry):
    data = await dump(Json(Order, registry=registry), Order(1))
    with pytest.raises(ValueError, match="schema 1 is JSON, not AVRO"):
        await load(Avro(registry=registry), data)


async def test_header_overrules_a_payload_that_begins_like_a_known_marker(server, registry):
    first = await dump(Avro("int", registry=registry), 1)
    header = b"\0" + server.register("other", '"bytes"').to_bytes(4)
    avro = Avro(registry=registry)
    assert await load(avro, first) == 1
    assert await load(avro, first, VALUE._replace(headers=[("__value_schema_id", header)])) == first


async def test_another_records_schema_header_is_not_passed_on(registry):
    context = SerializationContext("orders", [("__value_schema_id", b"\1" + bytes(16))])
    avro = Avro(CUSTOMER, registry=registry)
    with pytest.raises(ValueError, match="__value_schema_id"):
        await dump(avro, ADA, context)
    assert await dump(avro, ADA, context._replace(is_key=True))


async def test_serializers_caches_are_bounded_too(server):
    async with SchemaRegistry(server.url, cache_size=2) as registry:
        avro = Avro(registry=registry)
        for size in range(1, 5):
            fixed = Avro({"type": "fixed", "name": "F", "size": size}, registry=registry)
            assert await load(avro, await dump(fixed, bytes(size))) == bytes(size)
        assert await avro.deserialize(b"\0\0\0\0\1x", VALUE) == b"x"
    assert [each.path for each in server.requests()].count("/schemas/ids/1") == 2


def test_settings_that_cannot_work_are_refused():
    registry = SchemaRegistry("http://127.0.0.1")
    for options, message in [
        ({"auto_register": False}, "need registry="),
        ({"registry": "http://127.0.0.1"}, "must be a SchemaRegistry"),
        ({"registry": registry, "subject_strategy": "TopicName"}, "one of topic, record"),
        ({"registry": registry, "subject_strategy": "record"}, "needs a named schema"),
        ({"registry": registry, "references": ["address"]}, "SchemaReference"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Avro("long", **options)
