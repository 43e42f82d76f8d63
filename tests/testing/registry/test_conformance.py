"""The same requests get the same answers from Apicurio and from the embedded registry.

Where Apicurio departs from Confluent, the tests are in `test_confluent_api.py`.
"""

import json

import pytest

from tests.testing.registry.rest import body, field, fresh, record

NOTE = field("note", "string", default="")
TEXTS = {
    "AVRO": '{"type":"record","name":"Order","doc":"%s","fields":[]}',
    # Apicurio refuses a JSON Schema that has no "$schema".
    "JSON": '{"$schema":"http://json-schema.org/draft-07/schema#","title":"%s","type":"object"}',
    "PROTOBUF": 'syntax = "proto3";\n// %s\nmessage Order { int32 id = 1; }\n',
}


@pytest.mark.parametrize("kind", TEXTS)
def test_a_schema_is_found_by_id_by_version_and_by_its_text(rest, subject, kind):
    text = TEXTS[kind] % subject
    id = rest.register(subject, text, kind)

    by_id = rest.ok(f"GET /schemas/ids/{id}")
    assert (by_id["schema"], by_id.get("schemaType", "AVRO")) == (text, kind)
    for found in (
        rest.ok(f"GET /subjects/{subject}/versions/1"),
        rest.ok(f"GET /subjects/{subject}/versions/latest"),
        rest.ok(f"POST /subjects/{subject}", body(text, kind)),
    ):
        assert (found["subject"], found["version"], found["id"]) == (subject, 1, id)
        assert found["schema"] == text
    assert rest.get(f"/subjects/{subject}/versions/1/schema").text == text
    assert subject in rest.ok("GET /subjects")


def test_the_three_formats_are_listed(rest):
    assert set(rest.ok("GET /schemas/types")) >= {"AVRO", "JSON", "PROTOBUF"}


def test_registering_again_adds_no_version(rest, subject):
    first, second = fresh(), fresh(NOTE)
    ids = [rest.register(subject, each) for each in (first, second, first, second)]
    assert ids[:2] == ids[2:]
    assert ids[0] != ids[1]
    assert rest.ok(f"GET /subjects/{subject}/versions") == [1, 2]
    assert rest.ok(f"GET /subjects/{subject}/versions/latest")["id"] == ids[1]


def test_a_schema_has_one_id_in_all_its_subjects(rest, subject):
    schema = fresh()
    id = rest.register(subject, schema)
    assert rest.register(f"{subject}-2", schema) == id
    holders = rest.ok(f"GET /schemas/ids/{id}/versions")
    assert sorted((each["subject"], each["version"]) for each in holders) == [
        (subject, 1),
        (f"{subject}-2", 1),
    ]


def test_a_subject_may_hold_a_slash_and_other_letters(rest, subject):
    rest.register(f"{subject}%2Fgr%C3%BCn.proto", fresh())
    found = rest.ok(f"GET /subjects/{subject}%2Fgr%C3%BCn.proto/versions/1")
    assert found["subject"] == f"{subject}/grün.proto"


def test_what_is_missing_has_its_own_code(rest, subject):
    assert rest.refusal(f"GET /subjects/{subject}/versions") == (404, 40401)
    assert rest.refusal(f"GET /subjects/{subject}/versions/latest") == (404, 40401)
    assert rest.refusal(f"POST /subjects/{subject}", body(fresh())) == (404, 40401)
    assert rest.refusal(f"DELETE /subjects/{subject}") == (404, 40401)
    rest.register(subject, fresh())
    assert rest.refusal(f"GET /subjects/{subject}/versions/2") == (404, 40402)
    assert rest.refusal(f"DELETE /subjects/{subject}/versions/2") == (404, 40402)
    assert rest.refusal(f"POST /subjects/{subject}", body(fresh()))[0] == 404
    assert rest.refusal("GET /schemas/ids/987654") == (404, 40403)
    assert rest.refusal("GET /no/such/path")[0] == 404


def test_a_schema_that_is_not_avro_is_refused(rest, subject):
    rest.register(subject, fresh())
    bad = body(record(field("id", "Unknown")))
    assert rest.refusal(f"POST /subjects/{subject}/versions", bad) == (422, 42201)
    assert rest.ok(f"GET /subjects/{subject}/versions") == [1]


def test_references_come_back_and_are_tracked(rest, subject):
    address = record(field("zip"), name="Address", namespace="geo", doc=subject)
    rest.register(f"{subject}-address", address)
    reference = ("geo.Address", f"{subject}-address", 1)
    id = rest.register(subject, fresh(field("home", "geo.Address")), "AVRO", [reference])

    expected = [{"name": "geo.Address", "subject": f"{subject}-address", "version": 1}]
    assert rest.ok(f"GET /schemas/ids/{id}")["references"] == expected
    assert rest.ok(f"GET /subjects/{subject}/versions/1")["references"] == expected
    assert rest.ok(f"GET /subjects/{subject}-address/versions/1/referencedby") == [id]


def test_a_deleted_version_is_gone_and_its_number_is_not_reused(rest, subject):
    first = rest.register(subject, fresh())
    rest.register(subject, fresh())
    third = rest.register(subject, fresh())
    assert rest.ok(f"DELETE /subjects/{subject}/versions/2") == 2
    assert rest.refusal(f"GET /subjects/{subject}/versions/2") == (404, 40402)
    rest.register(subject, fresh())
    assert rest.ok(f"GET /subjects/{subject}/versions") == [1, 3, 4]
    assert [rest.ok(f"GET /subjects/{subject}/versions/{n}")["id"] for n in (1, 3)] == [
        first,
        third,
    ]


def test_a_deleted_subject_is_gone(rest, subject):
    rest.register(subject, fresh())
    rest.register(subject, fresh())
    assert rest.ok(f"DELETE /subjects/{subject}") == [1, 2]
    assert subject not in rest.ok("GET /subjects")
    assert rest.refusal(f"GET /subjects/{subject}/versions") == (404, 40401)


def test_an_incompatible_schema_is_refused_until_the_level_allows_it(rest, subject):
    rest.register(subject, fresh())
    rest.set_level(subject, "BACKWARD")
    breaking = fresh(field("id"))
    check = f"POST /compatibility/subjects/{subject}/versions/latest"
    assert rest.ok(check, body(breaking))["is_compatible"] is False
    assert rest.refusal(f"POST /subjects/{subject}/versions", body(breaking))[0] == 409
    assert rest.ok(f"GET /subjects/{subject}/versions") == [1]

    level = {"compatibility": "FORWARD"}
    assert rest.ok(f"PUT /config/{subject}", level) == level
    assert rest.ok(f"GET /config/{subject}")["compatibilityLevel"] == "FORWARD"
    assert rest.ok(check, body(breaking))["is_compatible"] is True
    id = rest.register(subject, breaking)
    assert json.loads(rest.ok(f"GET /schemas/ids/{id}")["schema"]) == breaking


WITH_DEFAULT = field("id", default=0)
# Each history is fully compatible step by step, so only its last schema can be refused.
HISTORIES = {
    "adds a field with a default": ([[], [NOTE]], "all"),
    "adds a field without one": ([[], [field("id")]], "FORWARD FORWARD_TRANSITIVE"),
    "removes a field without one": ([[field("id")], []], "BACKWARD BACKWARD_TRANSITIVE"),
    "changes a type": ([[field("id")], [field("id", "string")]], ""),
    "cannot read the first version": (
        [[], [WITH_DEFAULT], [field("id")]],
        "BACKWARD FORWARD FORWARD_TRANSITIVE FULL",
    ),
    "cannot be read by the first version": (
        [[field("id")], [WITH_DEFAULT], []],
        "BACKWARD BACKWARD_TRANSITIVE FORWARD FULL",
    ),
}
LEVELS = [f"{way}{end}" for way in ("BACKWARD", "FORWARD", "FULL") for end in ("", "_TRANSITIVE")]


@pytest.mark.parametrize("change", HISTORIES)
def test_each_level_accepts_its_own_changes(rest, subject, change):
    (*earlier, last), expected = HISTORIES[change]
    accepted = []
    for level in ("NONE", *LEVELS):
        for fields in earlier:
            rest.register(f"{subject}-{level}", fresh(*fields))
        rest.set_level(f"{subject}-{level}", "FULL")  # Apicurio cannot begin with NONE.
        rest.set_level(f"{subject}-{level}", level)
        reply = rest.post(f"/subjects/{subject}-{level}/versions", json=body(fresh(*last)))
        assert reply.status_code in (200, 409)
        accepted += [level] * reply.is_success
    assert accepted == ["NONE", *(LEVELS if expected == "all" else expected.split())]
