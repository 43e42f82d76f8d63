"""Records of all three formats as JSON, and the same bytes from that JSON."""

import json
import sys

import pytest
from confluent_kafka import schema_registry as theirs
from confluent_kafka.serialization import SerializationContext as TheirContext

from aiokafkalite.errors import SchemaRegistryError, SerializationError
from aiokafkalite.serializers import (
    Avro,
    Protobuf,
    Schema,
    SchemaReference,
    SchemaRegistry,
    SerializationContext,
    Transcoded,
    Transcoder,
)
from tests.serializers.samples import ADA, CUSTOMER, VALUE, dump, marker, message, record
from tests.serializers.test_confluent import NAMED, PAIRS, THEIR_VALUE
from tests.support.extras import install_advice
from tests.support.real import unique_name


@pytest.fixture
def transcoder(registry):
    return Transcoder(registry)


@pytest.fixture
def client(server):
    with theirs.SchemaRegistryClient({"url": server.url}) as client:
        yield client


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def fixed(size, name=None):
    return {"type": "fixed", "name": "F", "size": size, "logicalType": name}


MONEY = logical("bytes", "decimal", precision=30, scale=2)
INSTANT = logical("long", "timestamp-millis")
SUIT = {"type": "enum", "name": "Suit", "symbols": ["HEARTS", "CLUBS"]}
TWINS = [record("A", id="int"), record("B", id="int")]
COUNTS = {"type": "map", "values": "int"}


@pytest.mark.parametrize(
    ("schema", "plain", "shown"),
    [
        ("long", 2**63 - 1, "9223372036854775807"),
        ("float", 0.1, "0.1"),
        ("float", 3.4028234663852886e38, "3.4028235e38"),
        ("double", -0.0, "-0.0"),
        ("double", float("nan"), '"NaN"'),
        ("float", float("-inf"), '"-Infinity"'),
        ("bytes", "é".encode(), '"é"'),
        (record("R", data="bytes"), {"data": b"\xff\0"}, '{"data":{"base64":"/wA="}}'),
        (SUIT, "CLUBS", '"CLUBS"'),
        (MONEY, (10**29 + 1).to_bytes(13), '"1000000000000000000000000000.01"'),
        (MONEY, b"\x7f\xff" + bytes(13), '{"base64":"f/8AAAAAAAAAAAAAAAAA"}'),
        (logical("bytes", "decimal", precision=2), b"12", '{"base64":"MTI="}'),
        (logical("bytes", "big-decimal"), b"\2\x0c\3", '"1.2E+3"'),
        (logical("int", "date"), -1, '"1969-12-31"'),
        (logical("int", "date"), 2**31 - 1, "2147483647"),
        (logical("int", "time-millis"), 45_296_007, '"12:34:56.007"'),
        (logical("long", "time-micros"), -1, "-1"),
        (INSTANT, -1, '"1969-12-31T23:59:59.999Z"'),
        (INSTANT, 2**63 - 1, "9223372036854775807"),
        (logical("long", "timestamp-nanos"), 1, '"1970-01-01T00:00:00.000000001Z"'),
        (logical("long", "local-timestamp-micros"), 1, '"1970-01-01T00:00:00.000001"'),
        (fixed(16, "uuid"), bytes(15) + b"\1", '"00000000-0000-0000-0000-000000000001"'),
        (fixed(12, "duration"), b"\1" + bytes(11), '{"months":1,"days":0,"milliseconds":0}'),
        (["null", "string"], None, "null"),
        ([INSTANT, "null"], 0, '"1970-01-01T00:00:00.000Z"'),
        (["int", "long"], ("long", 1), '{"long":1}'),
        (["string", "double"], float("inf"), '{"double":"Infinity"}'),
        (TWINS, ("shop.B", {"id": 1}), '{"shop.B":{"id":1}}'),
        (["null", COUNTS], {"map": 1}, '{"map":1}'),
        (["null", {"type": "map", "values": COUNTS}], {"map": {}}, '{"map":{}}'),
        (record("N", next=["null", "N"]), {"next": {"next": None}}, '{"next":{"next":null}}'),
    ],
)
async def test_avro_is_shown_and_written_again(registry, transcoder, schema, plain, shown):
    data = await dump(Avro(schema, registry=registry), plain)
    found = await transcoder.to_json(data, VALUE)
    assert found == (shown.encode(), 1, "")
    assert await transcoder.from_json(found, VALUE) == data


@pytest.mark.parametrize(
    ("schema", "given", "shown"),
    [
        (MONEY, "1234567890123456789012.5", '"1234567890123456789012.50"'),
        (MONEY, "3", '"3.00"'),
        (INSTANT, '"1970-01-01T02:00:00.5+02:00"', '"1970-01-01T00:00:00.500Z"'),
        (INSTANT, "1000", '"1970-01-01T00:00:01.000Z"'),
        ("double", "1", "1.0"),
        (["null", "string"], '{"string": "as in Java"}', '"as in Java"'),
        (["null", CUSTOMER], '{"shop.Customer": {"id": 1, "name": ""}}', '{"id":1,"name":""}'),
        (["int", "long", "string"], "4294967296", '{"long":4294967296}'),
        (["string", TWINS[0]], '{"id": 1}', '{"shop.A":{"id":1}}'),
        (record("R", a=("int", 5), b=["null", "int"]), "{}", '{"a":5,"b":null}'),
    ],
)
async def test_avro_takes_other_spellings(server, transcoder, schema, given, shown):
    schema_id = server.register("orders-value", json.dumps(schema))
    data = await transcoder.from_json(Transcoded(given.encode(), schema_id), VALUE)
    assert (await transcoder.to_json(data, VALUE)).json == shown.encode()


@pytest.mark.parametrize(
    ("schema", "given", "problem"),
    [
        ("int", "1.5", "R.x is 1.5, but expected int"),
        ("int", "true", "R.x is true"),
        ("int", "2147483648", "R.x is 2147483648"),
        ("float", "1e39", "expected float"),
        ("double", "1e999", "expected double"),
        ("string", "null", "R.x is null, but expected string"),
        ("bytes", '{"base64": "!"}', "R.x is an object, but expected bytes"),
        (SUIT, '"SPADES"', "one of HEARTS, CLUBS"),
        (MONEY, "0.001", "more decimal places"),
        (MONEY, '"lots"', r"expected bytes \(decimal\)"),
        (MONEY, '"1e999999999"', "more digits"),
        (INSTANT, '"2025-06-01T12:00"', "add a zone"),
        (INSTANT, '"2025-06-01T12:00:00.0001Z"', "3 decimal places"),
        (INSTANT, '"noon"', "write it like 1970-01-01T12:34:56.000Z"),
        (CUSTOMER, '{"id": 1}', "R.x.name is missing"),
        (CUSTOMER, '{"id": 1, "nmae": ""}', "R.x.nmae is not in the schema, whose fields are id, "),
        (["null", {"type": "array", "items": "int"}], '[1, "2"]', r'R.x\[1\] is "2"'),
        (TWINS, '{"id": 1}', "must name its type.* shop.A, shop.B"),
        (["int", "string"], "null", "expected int or string"),
        ("int", "[" * 100_000, "nested too deeply"),
        ("int", "one", "JSON is malformed"),
    ],
    ids=lambda each: str(each)[:20],
)
async def test_avro_refuses_what_does_not_fit(server, transcoder, schema, given, problem):
    schema_id = server.register("orders-value", record("R", x=schema))
    with pytest.raises(SerializationError, match=problem):
        await transcoder.from_json(Transcoded(b'{"x": %b}' % given.encode(), schema_id), VALUE)


@pytest.mark.parametrize("name", PAIRS)
async def test_confluents_records_are_shown_and_written_again(registry, client, transcoder, name):
    pair = PAIRS[name](registry, client, {})
    data = pair.their_serializer(pair.value, THEIR_VALUE)
    again = await transcoder.from_json(await transcoder.to_json(data, VALUE), VALUE)
    assert again == data
    assert pair.their_deserializer(again, THEIR_VALUE) == pair.value


@pytest.mark.parametrize("name", [*NAMED, "protobuf-nested"])
async def test_a_schema_named_in_a_header_stays_there(registry, client, transcoder, name):
    conf = {"schema.id.serializer": theirs.header_schema_id_serializer}
    pair, headers = PAIRS[name](registry, client, conf), [("trace", b"1")]
    data = pair.their_serializer(pair.value, TheirContext("orders", "value", headers))
    context = SerializationContext("orders", headers)
    found = await transcoder.to_json(data, context)
    assert await transcoder.from_json(found, context) == data
    assert await transcoder.to_json(await transcoder.from_json(found, VALUE), VALUE) == found
    other = found._replace(schema_id=(await registry.get_version("orders-value")).id)
    with pytest.raises(SerializationError, match="__value_schema_id names another schema"):
        await transcoder.from_json(other, context)


async def test_protobuf_has_its_own_json_and_names_the_message(registry, transcoder):
    invoice = message("Invoice")(line={"price": {"cents": 5}}, at={"seconds": 9})
    data = await dump(Protobuf(type(invoice), registry=registry), invoice)
    text, schema_id, name = await transcoder.to_json(data, VALUE)
    shown = {"id": 0, "line": {"price": {"cents": "5"}}, "at": "1970-01-01T00:00:09Z"}
    assert (json.loads(text), name) == (shown, "shop.Invoice")
    assert await transcoder.from_json(Transcoded(text, schema_id), VALUE) == data
    reason = await transcoder.from_json(Transcoded(b'{"id":3}', schema_id, "Refund.Reason"), VALUE)
    assert reason == marker(schema_id) + b"\4\2\2\x08\3"
    for text, name, problem in [
        (b'{"line": {"price": {"cents": "x"}}}', "", "Invoice.line.price.cents"),
        (b'{"typo": 1}', "", 'no field named "typo"'),
        (b"[]", "", "must be a JSON object"),
        (b"{}", "Bill", "no message 'Bill'; it has shop.Invoice, shop.Refund, "),
    ]:
        with pytest.raises(SerializationError, match=problem):
            await transcoder.from_json(Transcoded(text, schema_id, name), VALUE)
    with pytest.raises(SerializationError, match="has fields that the schema's"):
        await transcoder.to_json(data + b"\x78\1", VALUE)


DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
REFERRING = {
    "AVRO": ("shop.Customer", CUSTOMER, record("Sale", buyer="shop.Customer")),
    "JSON": (
        "customer.json",
        {**DRAFT, "properties": {"id": {"type": "integer"}}},
        {**DRAFT, "properties": {"buyer": {"$ref": "customer.json"}}},
    ),
    "PROTOBUF": (
        "customer.proto",
        'syntax = "proto3"; package shop; message Customer { int32 id = 1; string name = 2; }',
        'syntax = "proto3"; package shop; import "customer.proto";'
        "message Sale { Customer buyer = 1; }",
    ),
}


@pytest.mark.parametrize("format", REFERRING)
async def test_references_are_followed(any_registry, format):
    name, *texts = (each if type(each) is str else json.dumps(each) for each in REFERRING[format])
    context, subject = SerializationContext(unique_name()), unique_name()
    async with SchemaRegistry(any_registry.url) as registry:
        await registry.register(subject, Schema(texts[0], format))
        sale = Schema(texts[1], format, [SchemaReference(name, subject, 1)])
        schema_id = await registry.register(f"{context.topic}-value", sale)
        transcoder, text = Transcoder(registry), json.dumps({"buyer": ADA}).encode()
        data = await transcoder.from_json(Transcoded(text, schema_id), context)
        assert json.loads((await transcoder.to_json(data, context)).json) == {"buyer": ADA}
        with pytest.raises(SerializationError, match=r"\.buyer\.id"):
            await transcoder.from_json(Transcoded(text.replace(b"7", b'"x"'), schema_id), context)
        for unknown in marker(2**31 - 1), b"\1" * 17:
            with pytest.raises(SerializationError, match="has no schema"):
                await transcoder.to_json(unknown + b"{}", context)


async def test_json_is_kept_as_it_is_but_on_one_line(server, transcoder):
    start = marker(server.register("orders-value", DRAFT, "JSON"))
    assert (await transcoder.to_json(start + b'{"a": 1.10}', VALUE)).json == b'{"a": 1.10}'
    assert (await transcoder.to_json(start + b'{\r\n "a": 1.10}\n', VALUE)).json == b'{"a":1.10}'
    for damaged in b"{", b'"\xff"':
        with pytest.raises(SerializationError):
            await transcoder.to_json(start + damaged, VALUE)


async def test_a_json_reference_is_not_fetched_from_its_address(server, transcoder):
    schema_id = server.register("orders-value", {"$ref": f"{server.url}/elsewhere"}, "JSON")
    with pytest.raises(SchemaRegistryError, match="cannot be used"):
        await transcoder.from_json(Transcoded(b"1", schema_id), VALUE)
    assert "/elsewhere" not in [each.path for each in server.requests()]


@pytest.mark.parametrize("data", [b"", b"text", b"\0\0\0\7", (7).to_bytes(8), b"\0\xff" * 3])
async def test_data_that_names_no_schema_costs_no_request(server, transcoder, data):
    assert await transcoder.to_json(data, VALUE) is None
    assert server.requests() == []


async def test_a_missing_id_is_asked_for_once_and_an_outage_is_not_one(server, transcoder):
    for _ in range(3):
        with pytest.raises(SerializationError, match="has no schema 9"):
            await transcoder.to_json(marker(9), VALUE)
    assert len(server.requests()) == 1
    data = marker(server.register("orders-value", '"int"')) + b"\2"
    for status in 503, 404, 401:
        server.fail(status)
        with pytest.raises(SchemaRegistryError):
            await transcoder.to_json(data, VALUE)
    assert (await transcoder.to_json(data, VALUE)).json == b"1"


@pytest.mark.parametrize(
    ("format", "schema", "module", "extra"),
    [
        ("AVRO", '"int"', "fastavro", "avro"),
        ("JSON", "{}", "jsonschema", "jsonschema"),
        ("PROTOBUF", "message M {}", "google.protobuf.message", "protobuf"),
    ],
)
async def test_a_missing_library_is_named(
    server, transcoder, monkeypatch, format, schema, module, extra
):
    value = Transcoded(b"{}", server.register("orders-value", schema, format))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError) as caught:
        await transcoder.from_json(value, VALUE)
    assert install_advice(extra) in str(caught.value)
