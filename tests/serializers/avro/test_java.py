"""Values go both ways between this client and Java's Avro, and are resolved alike."""

import json
import random

import pytest
from fastavro.read import SchemaResolutionError
from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite.serializers import Avro
from tests.serializers.avro.generated import (
    LOGICAL,
    PRIMITIVES,
    Generator,
    definitions,
    exactly,
    expanded,
    python_value,
)
from tests.serializers.avro.java import JavaRefusal
from tests.serializers.avro.schemas import DATE, MILLIS, MONEY, PAIR, enum, logical, order
from tests.serializers.samples import record

SEEDS = st.integers(0, 2**32)


def both_ways(java, schema, tree):
    avro, expected = Avro(schema), exactly(python_value(schema, tree))
    ours = avro.serialize(python_value(schema, tree, pairs=True))
    assert ours == java.write(schema, tree)
    assert exactly(python_value(schema, java.read(schema, schema, ours))) == expected
    assert exactly(avro.deserialize(ours)) == expected
    assert exactly(avro.deserialize(java.write(schema, tree, blocks=True))) == expected


@pytest.mark.parametrize("schema", PRIMITIVES + LOGICAL, ids=str)
def test_each_primitive_and_logical_type(java_avro, schema):
    schema = {**schema, "name": "shop.Fixed"} if "size" in schema else schema
    generator = Generator(random.Random(0))
    for _ in range(25):
        both_ways(java_avro, schema, generator.tree(schema))


@given(SEEDS)
def test_generated_schemas(java_avro, seed):
    generator = Generator(random.Random(seed))
    for _ in range(4):
        both_ways(java_avro, schema := generator.schema(), generator.tree(schema))


def record_branches(schema, tree, value, named):
    """Check that each record among several says which of them Java read."""
    schema = expanded(schema, named)
    if isinstance(schema, list):
        branch = expanded(schema[tree[0]], named)
        records = [each for each in schema if expanded(each, named)["type"] == "record"]
        if branch["type"] == "record" and len(records) > 1:
            assert value.record_name == branch["name"]
        record_branches(branch, tree[1], value, named)
    elif schema["type"] == "record":
        for field in schema["fields"]:
            record_branches(field["type"], tree[field["name"]], value[field["name"]], named)


@given(SEEDS)
def test_generated_evolution(java_avro, seed):
    generator = Generator(random.Random(seed))
    for _ in range(10):
        writer = generator.schema()
        reader, data = generator.evolved(writer), java_avro.write(writer, generator.tree(writer))
        avro = Avro(writer, reader)
        try:
            tree = java_avro.read(writer, reader, data)
        except JavaRefusal as refusal:
            assert "AvroTypeException" in str(refusal)  # noqa: PT017
            with pytest.raises(SchemaResolutionError):
                avro.deserialize(data)
        else:
            value = avro.deserialize(data)
            assert exactly(value) == exactly(python_value(reader, tree))
            record_branches(reader, tree, value, definitions(reader))


def renamed_field(schema, alias):
    return {
        **schema,
        "fields": [{**schema["fields"][0], "aliases": [alias]}, *schema["fields"][1:]],
    }


LINE = record("Line", count=("int", 1), note="string")
READ = {
    **{
        f"{writer} as {reader}": (writer, reader, data)
        for writer, readers, data in [
            ("int", "long float double", "82 80 80 10"),
            ("long", "float double", "82 80 80 80 80 80 80 20"),
            ("float", "double", "cd cc cc 3d"),
            ("string", "bytes", "04 c3 a9"),
            ("bytes", "string", "04 c3 a9"),
        ]
        for reader in readers.split()
    },
    "the same kind before a promotion": ("int", ["double", "int"], "0a"),
    "the first promotion": ("int", ["null", "double", "long"], "0a"),
    "string before bytes": ("string", ["bytes", "string"], "02 61"),
    "a union as one of its branches": (["null", "int"], "long", "02 0a"),
    "a branch that was dropped but is not used": (["string", "int"], ["int"], "02 0a"),
    "the full name before the short one": (
        record("A", id="int"),
        [{**record("A", other=("int", 1)), "namespace": "else"}, record("A", id="long")],
        "0a",
    ),
    "another namespace": (order(id="int"), {**order(id="int"), "namespace": "else"}, "0a"),
    "a record's alias": (order(id="int"), {**record("Sale", id="int"), "aliases": ["Order"]}, "0a"),
    "a renamed record within": (
        order(a=record("A", id="int")),
        order(a=record("B", id="int")),
        "0a",
    ),
    "a renamed optional record within": (
        order(a=["null", record("A", id="int")]),
        order(a=["null", record("B", id="int")]),
        "02 0a",
    ),
    "a field's alias": (order(id="int"), renamed_field(order(key="int"), "id"), "0a"),
    "an alias that is a new field too": (
        order(id="int"),
        renamed_field(order(key="int", id=("int", 1)), "id"),
        "0a",
    ),
    "symbols in another order": (enum("RED BLUE"), enum("BLUE GREEN RED"), "02"),
    "an enum's default": (enum("RED BLUE"), enum("RED OTHER", default="OTHER"), "02"),
    "a logical type that the reader drops": (MILLIS, "long", "0a"),
    "a logical type that the reader adds": ("long", MILLIS, "0a"),
    "a logical type after a promotion": ("int", MILLIS, "0a"),
    "a date as a double": (DATE, "double", "0a"),
    "a timestamp as a local one": (MILLIS, logical("long", "local-timestamp-millis"), "0a"),
    "defaults of logical types": (order(), order(price=(MONEY, "\4\xd2"), day=(DATE, 1)), ""),
    "defaults of bytes": (order(), order(a=("bytes", "\xff"), b=(PAIR, "\xfe")), ""),
    "a record's default": (order(), order(line=(LINE, {"note": "a"})), ""),
    "a default in a later branch": (order(), order(a=(["null", "int", "string"], "x")), ""),
    "a default that is no number": (order(), order(a=("double", "NaN")), ""),
    "a writer's null default": (order(a=("string", None)), order(a="string"), "02 61"),
    "a writer's text default": (order(a=(["null", "int"], "null")), order(a="int"), "02 0a"),
    "a symbol beyond ASCII": (enum("ROT GRÜN"), enum("ROT GRÜN"), "02"),
    "more digits than the precision": (
        tiny := {**MONEY, "precision": 2, "scale": 1},
        tiny,
        "04 30 39",
    ),
}
REFUSED = {
    "long as int": ("long", "int", "0a"),
    "double as float": ("double", "float", "00" * 8),
    "null as int": (["null", "int"], "int", "00"),
    "a branch that was dropped": (["string", "int"], ["null", "int"], "00 00"),
    "a symbol that was dropped": (enum("RED BLUE"), enum("RED"), "02"),
    "another enum": (enum("RED"), enum("RED", "Wine"), "00"),
    "another size": (PAIR, {**PAIR, "size": 3}, "61 62"),
    "another fixed": (PAIR, {**PAIR, "name": "shop.Couple"}, "61 62"),
    "a field without a default": (order(), order(id=["null", "int"]), ""),
    "an enum as a string": (enum("RED"), "string", "00"),
    "an array as a map": (
        {"type": "array", "items": "int"},
        {"type": "map", "values": "int"},
        "00",
    ),
}


@pytest.mark.parametrize("name", READ)
def test_rule_of_resolution(java_avro, name):
    writer, reader, data = *READ[name][:2], bytes.fromhex(READ[name][2])
    expected = python_value(reader, java_avro.read(writer, reader, data))
    assert exactly(Avro(writer, reader).deserialize(data)) == exactly(expected)


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_of_resolution(java_avro, name):
    writer, reader, data = *REFUSED[name][:2], bytes.fromhex(REFUSED[name][2])
    with pytest.raises(JavaRefusal, match="AvroTypeException"):
        java_avro.read(writer, reader, data)
    with pytest.raises(SchemaResolutionError):
        Avro(writer, reader).deserialize(data)


BARE = {
    "type": "record",
    "name": "Bare",
    "namespace": "",
    "fields": [{"name": "id", "type": "int"}],
}
SPELLINGS = {
    "a name as an object": order(a=record("A", id="int"), b={"type": "shop.A"}),
    "a name before its definition": order(a="A", b=record("A", id="int")),
    "a name without a namespace, from within one": order(a=BARE, b="Bare"),
    "a null namespace": order(a={**BARE, "namespace": None}, b="shop.Bare"),
    "an error": order(a={**record("A", id="int"), "type": "error"}, b="A"),
    "names that Avro forbids": order(a=record("1-ü", id="int"), b="1-ü"),
    "a definition twice": order(a=record("A", id="int"), b=record("A", id="int")),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_of_a_schema(java_avro, name):
    text, value = f"// Orders\n{json.dumps(SPELLINGS[name])}", {"a": {"id": 1}, "b": {"id": 2}}
    assert Avro(text).serialize(value) == java_avro.write(text, value) == b"\2\4"
    assert Avro(text).deserialize(b"\2\4") == value


@pytest.mark.parametrize(
    "schema",
    [
        logical("bytes", "decimal"),
        logical("bytes", "decimal", precision=0),
        logical("bytes", "decimal", precision="4"),
        logical("bytes", "decimal", precision=2, scale=3),
        logical("bytes", "decimal", precision=2, scale=-1),
        logical("bytes", "decimal", precision=2, scale="1"),
        logical("bytes", "date"),
        logical("bytes", "novelty"),
        logical("bytes", 5),
        {**PAIR, "logicalType": "decimal", "precision": 5},
        {**PAIR, "logicalType": "uuid"},
        {**PAIR, "logicalType": "duration"},
    ],
    ids=str,
)
def test_invalid_logical_type_is_ignored(java_avro, schema):
    expected = bytes.fromhex(java_avro.read(schema, schema, b"\2\1"))
    assert Avro(schema).deserialize(b"\2\1") == expected
    assert Avro(schema).serialize(expected) == b"\2\1"
