"""Each of a registry's contexts counts its own ids."""

import pytest

from aiokafkalite.serializers import Avro, Protobuf, SchemaRegistry, SerializationContext
from tests.serializers.samples import dump, load, marker, message, record

ORDER, REFUND = record("Order", id="int"), record("Refund", cents="int")
ORDERS, REFUNDS = SerializationContext("orders"), SerializationContext("refunds")
SEVEN = marker(1) + b"\x0e"


def in_europe(context, name):
    return f":.eu:{context.topic}-value"


async def test_one_id_is_read_by_each_topics_own_schema(server, registry):
    assert server.register("orders-value", ORDER) == server.register(":.eu:refunds-value", REFUND)
    avro = Avro(registry=registry)
    for _ in range(2):
        assert await load(avro, SEVEN, ORDERS) == {"id": 7}
        assert await load(avro, SEVEN, REFUNDS) == {"cents": 7}
    assert len(server.requests()) == 2
    assert "Refund" in (await registry.get_schema(1, subject="refunds-value")).text


async def test_key_and_value_may_be_in_different_contexts(server, registry):
    server.register("orders-value", ORDER)
    server.register(":.eu:orders-key", REFUND)
    avro = Avro(registry=registry)
    assert await load(avro, SEVEN, ORDERS) == {"id": 7}
    assert await load(avro, SEVEN, ORDERS._replace(is_key=True)) == {"cents": 7}


async def test_strategy_chooses_the_context_for_each_record(server, registry):
    def by_region(context, name):
        return f":.{dict(context.headers)['region'].decode()}:orders-value"

    server.register(":.us:orders-value", ORDER)
    server.register(":.eu:orders-value", REFUND)
    avro = Avro(registry=registry, subject_strategy=by_region)
    for region, value in (b"us", {"id": 7}), (b"eu", {"cents": 7}):
        assert await load(avro, SEVEN, ORDERS._replace(headers=[("region", region)])) == value


async def test_strategy_that_knows_only_what_it_writes_can_still_read(server, registry):
    server.register("orders-value", ORDER)
    avro = Avro(registry=registry, subject_strategy=lambda context, name: {}[context.topic])
    assert await load(avro, SEVEN) == {"id": 7}


@pytest.mark.parametrize("strategy", ["record", "topic_record", in_europe])
async def test_other_strategies_find_their_context(server, registry, strategy):
    server.register("orders-value", ORDER)
    for subject in "shop.Refund", "refunds-shop.Refund", "refunds-value":
        server.register(f":.eu:{subject}", REFUND)
    for schema in REFUND, None:
        avro = Avro(schema, registry=registry, subject_strategy=strategy)
        assert await load(avro, SEVEN, REFUNDS) == {"cents": 7}


async def test_schema_of_another_record_name_is_not_sought_in_the_readers_subject(server, registry):
    server.register("shop.Refund", REFUND)
    reader = {**REFUND, "name": "Repayment", "aliases": ["Refund"]}
    avro = Avro(reader, registry=registry, subject_strategy="record")
    assert await load(avro, SEVEN, REFUNDS) == {"cents": 7}


@pytest.mark.parametrize("strategy", ["topic", in_europe])
async def test_references_stay_in_their_schemas_context(server, registry, strategy):
    for context, field in ("", "wrong"), (":.eu:", "cents"):
        server.register(f"{context}money", record("Money", **{field: "int"}))
        server.register(
            f"{context}line", record("Line", price="Money"), "AVRO", [("m", "money", 1)]
        )
    refund = record("Refund", line="Line")
    schema_id = server.register(":.eu:refunds-value", refund, "AVRO", [("l", "line", 1)])
    avro = Avro(registry=registry, subject_strategy=strategy, use_latest_version=True)
    value = {"line": {"price": {"cents": 7}}}
    assert await load(avro, marker(schema_id) + b"\x0e", REFUNDS) == value
    assert await dump(avro, value, REFUNDS) == marker(schema_id) + b"\x0e"


async def test_imports_are_registered_in_their_importers_context(server, registry):
    invoice = message("Invoice")
    data = await dump(
        Protobuf(invoice, registry=registry, subject_strategy=in_europe), invoice(id=1)
    )
    assert list(server.subjects()) == [
        ":.eu:shop/money.proto",
        ":.eu:shop/line.proto",
        ":.eu:orders-value",
    ]
    assert (await load(Protobuf(registry=registry), data)).id == 1


async def test_url_may_name_the_context(server):
    server.register("refunds-value", ORDER)
    async with SchemaRegistry(f"{server.url}/contexts/.eu") as registry:
        data = await dump(Avro(REFUND, registry=registry), {"cents": 7}, REFUNDS)
        assert await load(Avro(registry=registry), data, REFUNDS) == {"cents": 7}
    assert server.subjects() == {"refunds-value": [1], ":.eu:refunds-value": [1]}
