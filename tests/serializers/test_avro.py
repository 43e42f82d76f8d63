import datetime
import decimal
import json

import fastavro
import pytest

from aiokafkalite.errors import ConfigError, SchemaRegistryError
from aiokafkalite.serializers import Avro, Schema, SchemaReference
from tests.serializers.samples import ADA, CUSTOMER, CUSTOMER_2, dump, load, record


@pytest.mark.parametrize(
    "schema", [CUSTOMER, json.dumps(CUSTOMER, indent=2), fastavro.parse_schema(CUSTOMER)]
)
def test_schema_may_be_text_or_parsed(schema):
    assert Avro(schema).serialize(ADA) == b"\x0e\x08Zo\xc3\xab"
    assert Avro(schema).deserialize(b"\x0e\x08Zo\xc3\xab") == ADA


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ("string", "é"),
        ('"long"', -5),
        ("bytes", b"\0\1"),
        (["null", CUSTOMER], ADA),
        ({"type": "array", "items": CUSTOMER}, [ADA, ADA]),
        ({"type": "int", "logicalType": "date"}, datetime.date(2025, 1, 2)),
        ({"type": "bytes", "logicalType": "decimal", "precision": 4}, decimal.Decimal(12)),
    ],
)
async def test_any_kind_of_schema_works(registry, schema, value):
    for avro in Avro(schema), Avro(schema, registry=registry):
        assert await load(avro, await dump(avro, value)) == value


@pytest.mark.parametrize(("kind", "value"), [("int", 2**31), ("long", 1.5), ("boolean", "no")])
def test_value_is_not_bent_to_fit(kind, value):
    with pytest.raises(ValueError, match=rf"shop\.Thing\.size .*expected {kind}"):
        Avro(record("Thing", size=kind)).serialize({"size": value})


def test_reader_schema_fills_in_a_new_field():
    data = Avro(CUSTOMER).serialize(ADA)
    assert Avro(CUSTOMER, CUSTOMER_2).deserialize(data) == {**ADA, "email": None}


def test_data_of_another_schema_is_refused():
    with pytest.raises(ValueError, match="1 bytes follow"):
        Avro(CUSTOMER).deserialize(Avro(CUSTOMER_2).serialize(ADA))
    with pytest.raises(ValueError, match="cut short"):
        Avro(CUSTOMER_2).deserialize(Avro(CUSTOMER).serialize(ADA))


async def test_each_record_is_resolved_from_its_writers_schema(registry):
    newer = {**ADA, "email": "z@example.com"}
    data = [
        await dump(Avro(CUSTOMER, registry=registry), ADA),
        await dump(Avro(CUSTOMER_2, registry=registry), newer),
    ]

    async def read(*schemas):
        avro = Avro(*schemas, registry=registry)
        return [await load(avro, each) for each in data]

    assert await read() == [ADA, newer]
    assert await read(CUSTOMER_2) == [{**ADA, "email": None}, newer]
    assert await read(None, record("Customer", name="string")) == [{"name": "Zoë"}] * 2
    with pytest.raises(fastavro.read.SchemaResolutionError):
        await read(record("Customer", age="int"))


async def test_bare_bytes_are_resolved_too(registry):
    data = await dump(Avro("bytes", registry=registry), b"abc")
    assert await load(Avro("string", registry=registry), data) == "abc"


@pytest.fixture
async def references(registry):
    """Address refers to Country in turn."""
    country = {"type": "enum", "name": "shop.Country", "symbols": ["FR", "JP"]}
    await registry.register("country", Schema(json.dumps(country)))
    inner = SchemaReference("shop.Country", "country", 1)
    address = json.dumps(record("Address", country="shop.Country"))
    await registry.register("address", Schema(address, references=[inner]))
    return [SchemaReference("shop.Address", "address", 1), inner]


async def test_references_are_followed(server, registry, references):
    fields = {"home": "shop.Address", "work": ["null", "shop.Address"], "born": "Country"}
    value = {"home": {"country": "FR"}, "work": {"country": "JP"}, "born": "JP"}
    # A registry shows a version that is soft-deleted only to those who ask for such.
    server.fail(
        40402,
        None,
        where=lambda r: r.method == "GET" and "/country/" in r.path and not r.query.get("deleted"),
    )
    avro = Avro(record("Person", **fields), registry=registry, references=references)
    data = await dump(avro, value)
    assert await load(avro, data) == value
    assert await load(Avro(registry=registry), data) == value

    newer = record("Person", **fields, age=("int", 0))
    by_reference = Avro(newer, registry=registry, references=references)
    assert await load(by_reference, data) == {**value, "age": 0}
    country = {"type": "enum", "name": "Country", "symbols": ["DE", "FR", "JP"]}
    address = record("Address", country=country, city=("string", ""))
    inline = Avro(record("Person", **{**fields, "home": address}), registry=registry)
    assert (await load(inline, data))["work"] == {"country": "JP", "city": ""}


async def test_union_of_references_works(registry, references):
    avro = Avro(["shop.Address", "shop.Country"], registry=registry, references=references)
    for value in {"country": "FR"}, "JP":
        assert await load(avro, await dump(avro, value)) == value


async def test_missing_reference_is_not_blamed_on_the_record(server, registry, references):
    person = record("Person", home="shop.Address")
    avro = Avro(person, registry=registry, references=references[:1])
    await registry.register("person", Schema(json.dumps(person), references=references[:1]))
    message = "Subject 'country' not found"
    server.fail(40401, None, message=message, where=lambda request: "/country/" in request.path)
    with pytest.raises(SchemaRegistryError, match="'country' not found"):
        await load(avro, b"\0\0\0\0\3\0")


async def test_schema_that_cannot_be_parsed_is_not_blamed_on_the_record(server, registry):
    server.fail(200, body=json.dumps({"schema": '{"type": "novelty"}'}).encode())
    with pytest.raises(SchemaRegistryError, match="cannot parse"):
        await load(Avro(registry=registry), b"\0\0\0\0\1\0")


async def test_wrong_value_registers_nothing(server, registry):
    with pytest.raises(ValueError, match="name"):
        await dump(Avro(CUSTOMER, registry=registry), {"id": 1})
    assert server.requests() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a schema"),
        (["{"], "schema is not JSON"),
        (["customer.avsc"], "Invalid Avro schema.*customer.avsc"),
        ([CUSTOMER, {"type": "record"}], "Invalid Avro reader_schema"),
    ],
)
def test_invalid_schema_is_refused_at_once(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Avro(*arguments)
