"""Schemas as people and registries spell them, and what the registry is asked about them."""

import json
from decimal import Decimal

import fastavro
import pytest

from aiokafkalite.errors import ConfigError
from aiokafkalite.serializers import Avro, Schema, SchemaReference
from tests.serializers.avro.schemas import MONEY, enum, order
from tests.serializers.samples import ADA, CUSTOMER, CUSTOMER_2, dump, load, record

COMMENTED = """\ufeff// An order, as in "the shop
{"type": "record", /* a "name" */ "name": "shop.Order",\r
 "doc": "See http://example.com/* and \\"// Zoë\\\\", // */
 "fields": [{"name": "id", "type": "int"}]} /* The
 end */"""


@pytest.fixture
def server(schema_registry):
    return schema_registry


def bare(name, **fields):
    return {key: value for key, value in record(name, **fields).items() if key != "namespace"}


async def written_with(registry, schema, payload):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    return b"\0" + (await registry.register("orders-value", Schema(text))).to_bytes(4) + payload


def test_no_namespace_is_invented():
    avro = Avro([bare("A", id="int"), bare("B", id="int")])
    assert avro.serialize(("B", {"id": 1})) == b"\2\2"
    with pytest.raises(ValueError, match=r"^value\(B\)\.id is 'one'"):
        avro.serialize(("B", {"id": "one"}))


async def test_references_need_no_namespace(registry):
    await registry.register(
        "address", Schema(f"// Shared\n{json.dumps(bare('Address', zip='int'))}")
    )
    references = [SchemaReference("Address", "address", 1)]
    for person in bare("Person", home="Address"), record("Person", home="Address"):
        avro = Avro(person, registry=registry, references=references)
        data = await dump(avro, {"home": {"zip": 1}})
        for reader in avro, Avro(registry=registry):
            assert await load(reader, data) == {"home": {"zip": 1}}


@pytest.mark.parametrize(
    ("writer", "payload", "value"),
    [
        (order(a=("string", None)), b"\2x", {"a": "x"}),
        (order(a=(["null", "int"], "null")), b"\2\2", {"a": 1}),
        (enum("ROT GRÜN"), b"\2", "GRÜN"),
        (order(id=["null", {"type": "shop.Order"}]), b"\2\0", {"id": {"id": None}}),
        (COMMENTED[1:], b"\x0e", {"id": 7}),
    ],
)
async def test_schema_that_java_writes_with_is_read(registry, writer, payload, value):
    assert (
        await load(Avro(registry=registry), await written_with(registry, writer, payload)) == value
    )


@pytest.mark.parametrize("is_file", [False, True])
async def test_comments_and_a_byte_order_mark_are_accepted(registry, tmp_path, is_file):
    (path := tmp_path / "order.avsc").write_bytes(COMMENTED.encode())
    avro = Avro(*[path if is_file else COMMENTED] * 2, registry=registry, subject_strategy="record")
    assert await load(avro, await dump(avro, {"id": 7})) == {"id": 7}
    held = json.loads((await registry.get_version("shop.Order")).schema.text)
    assert held["doc"] == 'See http://example.com/* and "// Zoë\\'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the Avro schema in .*order.avsc: No such file"),
        (json.dumps(CUSTOMER).encode("utf-16"), "order.avsc is not UTF-8"),
        (b"/* One\ntwo */\n{]", "order.avsc is not JSON: .* line 3 column 2"),
        (b"", "order.avsc is not JSON"),
    ],
)
def test_file_that_cannot_be_used_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "order.avsc").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        Avro(tmp_path / "order.avsc")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("order.avsc", "give a pathlib.Path"),
        ("schemas/order.avsc", "give a pathlib.Path"),
        (dict, "Give it as type=dict"),
        (5, "5 has no valid 'type'"),
        (order(a="Line"), "'Line' is not defined"),
        (["int", ["null"]], "holds another union"),
        ({"type": "array"}, "no valid 'items'"),
        ({"type": "fixed", "name": "F", "size": -1}, "impossible size"),
        (enum("RED RED"), "same name twice"),
        (order(a=enum("RED"), b=enum("BLUE")), "shop.Color has two different definitions"),
    ],
)
def test_invalid_schema_says_why(schema, message):
    with pytest.raises(ConfigError, match=message):
        Avro(schema)


async def test_union_that_fastavro_parsed_is_registered(registry):
    avro = Avro(fastavro.parse_schema(["null", CUSTOMER]), registry=registry)
    assert await load(Avro(registry=registry), await dump(avro, ADA)) == ADA


@pytest.mark.parametrize(
    ("schema", "value"),
    [({"type": "bytes", "connect.name": "blob"}, b"\4ab"), (MONEY, Decimal("2870.74"))],
)
async def test_any_schema_of_bytes_is_framed_without_a_length(registry, schema, value):
    data = await written_with(registry, schema, b"\4ab")
    assert await load(Avro(registry=registry), data) == value
    assert await dump(Avro(schema, registry=registry), value) == data
    assert Avro(schema).serialize(value) == b"\6\4ab"


async def test_latest_version_is_written(registry):
    await dump(Avro(CUSTOMER, registry=registry), ADA)
    expected = await dump(Avro(CUSTOMER_2, registry=registry), ADA)
    for schema in CUSTOMER, None:
        avro = Avro(schema, registry=registry, use_latest_version=True)
        assert await dump(avro, ADA) == expected
        with pytest.raises(ValueError, match=r"shop\.Customer\.name is missing"):
            await dump(avro, {"id": 1})


async def test_latest_version_is_read_into_by_one_without_a_schema(registry):
    data = await dump(Avro(CUSTOMER, registry=registry), ADA)
    await dump(Avro(CUSTOMER_2, registry=registry), ADA)
    options = {"registry": registry, "use_latest_version": True}
    assert await load(Avro(**options), data) == {**ADA, "email": None}
    assert await load(Avro(CUSTOMER, **options), data) == ADA
