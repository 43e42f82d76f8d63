"""The embedded registry's verdicts are those of Apicurio and of Java's Avro."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from aiokafkalite.testing._registry import compatibility, schemas
from tests.support.jars import QUICK_START, run_tool
from tests.support.registries import apicurio_jars
from tests.testing.registry import generated
from tests.testing.registry.rest import Rest, body, field, fresh, record


def enum(*symbols, name="Color", **more):
    return {"type": "enum", "name": name, "symbols": symbols, **more}


def fixed(size):
    return {"type": "fixed", "name": "Hash", "size": size}


def array(items):
    return {"type": "array", "items": items}


def chain(type):
    return record(field("value", type), field("next", ["null", "Link"]), name="Link")


MILLISECONDS = {"type": "long", "logicalType": "timestamp-millis"}
# The writer's type, the reader's, and whether that reads it.
RULES = {
    "int to long": ("int", "long", True),
    "long to float": ("long", "float", True),
    "long to int": ("long", "int", False),
    "double to float": ("double", "float", False),
    "string to bytes": ("string", "bytes", True),
    "a logical type is ignored": (MILLISECONDS, "long", True),
    "into a union": ("int", ["null", "long"], True),
    "out of a union": (["null", "int"], "int", False),
    "out of a union whose branches all fit": (["int", "long"], "double", True),
    "a union loses a branch": (["null", "int", "string"], ["null", "int"], False),
    "items are promoted": (array("int"), array("long"), True),
    "items are narrowed": (array("long"), array("int"), False),
    "an array becomes a map": (array("int"), {"type": "map", "values": "int"}, False),
    "a symbol is added": (enum("A"), enum("B", "A"), True),
    "a symbol is removed": (enum("A", "B"), enum("A"), False),
    "a symbol is removed, with a default": (enum("A", "B"), enum("A", default="A"), True),
    "a size changes": (fixed(1), fixed(2), False),
    "a name changes": (enum("A"), enum("A", name="Hue"), False),
    "a name changes, with an alias": (enum("A"), enum("A", name="Hue", aliases=["Color"]), True),
    "a record's name changes": (record(name="A"), record(name="B"), False),
    "a namespace changes": (enum("A"), enum("A", name="paint.Color"), True),
    "a field is renamed": (record(field("a"), name="R"), record(field("b"), name="R"), False),
    "a field is renamed, with an alias": (
        record(field("a"), name="R"),
        record(field("b", aliases=["a"]), name="R"),
        True,
    ),
    "a field is added with the default null": (
        record(name="R"),
        record(field("a", ["null", "int"], default=None), name="R"),
        True,
    ),
    "a recursive type is promoted": (chain("int"), chain("long"), True),
    "a recursive type is narrowed": (chain("long"), chain("int"), False),
}
# Java's Avro refuses these, and so does Confluent's registry, which asks it.
APICURIO_OVERLOOKS = ["a symbol is removed", "a record's name changes"]
OVERLOOKED = re.compile(r"enum \S+ has no default|(be read as|no branch for) record")


def verdict(rest, subject, old, new, level="BACKWARD"):
    rest.register(subject, old)
    rest.set_level(subject, level)
    check = f"POST /compatibility/subjects/{subject}/versions/latest"
    return rest.ok(check, body(new))["is_compatible"]


def test_each_rule_of_resolution(rest, subject, request):
    verdicts = {
        rule: verdict(rest, f"{subject}-{number}", fresh(field("x", old)), fresh(field("x", new)))
        for number, (rule, (old, new, _)) in enumerate(RULES.items())
    }
    expected = {rule: reads for rule, (_, _, reads) in RULES.items()}
    if request.node.callspec.params["any_registry"] == "real":
        expected |= dict.fromkeys(APICURIO_OVERLOOKS, True)
    assert verdicts == expected


def test_generated_changes_get_the_verdicts_of_apicurio(real_registry, embedded, subject):
    seen = Counter()
    with Rest(real_registry.url) as real:
        for number, pair in enumerate(generated.pairs(30)):
            case = f"{subject}-{number}", *pair, ("BACKWARD", "FORWARD", "FULL")[number % 3]
            expected = verdict(real, *case)
            if verdict(embedded, *case) != expected:
                refusal = embedded.post(f"/subjects/{case[0]}/versions", json=body(pair[1]))
                assert expected, case
                assert OVERLOOKED.search(refusal.json()["message"]), case
                expected = "overlooked"
            seen[expected] += 1
    assert min(seen[True], seen[False]) >= 5
    assert seen["overlooked"] <= 1


@pytest.mark.usefixtures("java")
def test_generated_changes_get_the_verdicts_and_spellings_of_java(tmp_path):
    pairs = [[json.dumps(schema) for schema in pair] for pair in generated.pairs(1000, seed=2)]
    given, answers = tmp_path / "pairs", tmp_path / "answers"
    given.write_text("".join("\t".join(pair) + "\n" for pair in pairs))
    wanted = ("avro.avro-", "jackson.core.", "slf4j-api")
    jars = [jar for jar in apicurio_jars().glob("lib/*") if any(w in jar.name for w in wanted)]
    program = Path(__file__).with_name("Verdicts.java")
    run_tool("java", *QUICK_START, "-cp", ":".join(map(str, jars)), program, given, answers)

    seen = Counter()
    for pair, line in zip(pairs, answers.read_text("utf-8").splitlines(), strict=True):
        old, new = (schemas.parse("AVRO", text, [], normalize=False) for text in pair)
        ours = [not compatibility.problems(way, new, {1: old}) for way in ("BACKWARD", "FORWARD")]
        assert [*map(json.dumps, ours), new.text] == line.split("\t"), pair
        seen[tuple(ours)] += 1
    assert len(seen) == 4
    assert min(seen.values()) >= 50


def test_a_refusal_names_the_level_the_version_and_the_field(embedded):
    embedded.register("orders", record(field("line", record(field("cents"), name="Line"))))
    changed = record(field("line", ["null", record(field("cents", "string"), name="Line")]))
    refusal = embedded.post("/subjects/orders/versions", json=body(changed)).json()
    assert refusal["error_code"] == 40901
    assert (
        "under BACKWARD. The new schema cannot read data of version 1: in the field line, "
        "in the field cents, int cannot be read as string."
    ) in refusal["message"]


def test_referenced_types_are_compared_too(embedded):
    embedded.set_level("money", "NONE")
    for type in ("int", "long", "string"):
        embedded.register("money", record(field("cents", type), name="shop.Money"))
    order = record(field("price", "shop.Money"))
    for version in (1, 2):
        embedded.register("orders", order, "AVRO", [("shop.Money", "money", version)])
    narrowed = body(order, "AVRO", [("shop.Money", "money", 3)])
    assert embedded.refusal("POST /subjects/orders/versions", narrowed) == (409, 40901)


def test_a_deleted_version_no_longer_counts(embedded):
    embedded.register("orders", record(field("id")))
    embedded.ok("DELETE /subjects/orders/versions/1")
    embedded.register("orders", record(field("id", "string")))
    assert embedded.ok("GET /subjects/orders/versions") == [2]


def test_other_formats_are_not_compared_but_may_not_be_mixed(embedded):
    embedded.register("json", {"type": "string"}, "JSON")
    embedded.register("json", {"type": "integer"}, "JSON")
    embedded.register("proto", "message A { int32 id = 1; }", "PROTOBUF")
    embedded.register("proto", "message A { string id = 1; }", "PROTOBUF")
    assert embedded.refusal("POST /subjects/json/versions", body('"int"')) == (409, 40901)
    embedded.set_level("json", "NONE")
    embedded.register("json", '"int"')
