"""What Confluent's registry does and Apicurio cannot confirm. The reference is its source."""

import json

import pytest

from tests.testing.registry.rest import body, field, fresh, record

ORDER, REFUND = record(field("id")), record(field("cents"), name="Refund")
MONEY = record(field("cents"), name="shop.Money")
SALE = record(field("price", "shop.Money"), name="Sale")
USES_MONEY = [("shop.Money", "money", 1)]


def test_spellings_of_one_avro_schema_share_an_id(embedded):
    compact = (
        '{"type":"record","name":"Order","namespace":"shop","doc":"See http://x /* y */",'
        '"fields":[{"name":"id","type":"int"}]}'
    )
    loose = """{  // An order.
        "fields": [{"type": {"type": "int"}, /* its number */ "name": "id"}],
        "doc": "See http://x /* y */", "name": "shop.Order", "type": "record"
    }"""
    id = embedded.register("orders", loose)
    assert embedded.register("orders", compact) == id
    assert embedded.ok("POST /subjects/orders", body(loose))["schema"] == compact


@pytest.mark.parametrize("kind", ["AVRO", "JSON"])
def test_the_order_of_properties_counts_unless_it_is_normalized(embedded, kind):
    one, other = (body({"type": "string", a: 1, b: 1}, kind) for a, b in ("xy", "yx"))

    def ids(path):
        return {embedded.ok(f"POST {path}", each)["id"] for each in (one, other)}

    assert len(ids("/subjects/plain/versions")) == 2
    assert len(ids("/subjects/asked/versions?normalize=true")) == 1
    embedded.ok("PUT /config/set", {"normalize": True})
    assert len(ids("/subjects/set/versions")) == 1


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        ("", "AVRO"),
        ("{", "AVRO"),
        ("7", "AVRO"),
        ('"int"', "THRIFT"),
        (["int", "int"], "AVRO"),
        (["int", ["long"]], "AVRO"),
        ([ORDER, record(field("x", ORDER), name="Other")], "AVRO"),
        (record(field("id"), field("id")), "AVRO"),
        (record("id"), "AVRO"),
        (record(field("id", order="up")), "AVRO"),
        (record(aliases=[1]), "AVRO"),
        ({"type": "array"}, "AVRO"),
        ({"type": {"type": "int"}}, "AVRO"),
        ({"type": "fixed", "name": "F", "size": -1}, "AVRO"),
        ({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}, "AVRO"),
        pytest.param('{"type":"array","items":' * 5000 + '"int"' + "}" * 5000, "AVRO", id="deep"),
        pytest.param('"\\' * 200_000, "AVRO", id="open strings"),
        pytest.param("/* " * 200_000, "AVRO", id="open comments"),
        ("[]", "JSON"),
        ('{"minimum": NaN}', "JSON"),
        ('{"minimum": 1e999}', "JSON"),
        (" ", "PROTOBUF"),
    ],
)
def test_an_invalid_schema_is_refused(embedded, schema, kind):
    assert embedded.refusal("POST /subjects/s/versions", body(schema, kind)) == (422, 42201)
    assert embedded.ok("GET /subjects") == []


def test_half_a_surrogate_pair_comes_back_escaped(embedded):
    id = embedded.register("s", {"title": "\ud800"}, "JSON")
    assert embedded.ok(f"GET /schemas/ids/{id}/schema") == {"title": "\ud800"}


def test_wrong_requests_have_their_own_codes(embedded):
    embedded.register("orders", ORDER)
    assert embedded.refusal("POST /subjects/orders", body(REFUND)) == (404, 40403)
    for version in ("0", "-2", "first", "2147483648"):
        assert embedded.refusal(f"GET /subjects/orders/versions/{version}") == (422, 42202)
    assert embedded.refusal("PUT /config", {"compatibility": "SIDEWAYS"}) == (422, 42203)
    assert embedded.refusal("POST /subjects/s/versions", body(ORDER) | {"id": 9}) == (422, 42205)
    assert embedded.refusal("POST /subjects/a%0Ab/versions", body(ORDER)) == (422, 42208)
    large = body(record(doc="x" * 2**20))
    assert embedded.refusal("POST /subjects/s/versions", large) == (422, 42209)
    assert embedded.refusal("POST /subjects/s/versions", {"schema": ORDER}) == (422, 422)
    assert embedded.refusal("POST /subjects/s/versions") == (422, 422)
    assert embedded.refusal("GET /schemas/ids/one") == (404, 404)
    assert embedded.refusal("PUT /subjects") == (405, 405)
    assert embedded.post("/subjects/s", content=b"{").status_code == 400
    assert embedded.post("/subjects/s", content=b'{"schema": "\xff"}').status_code == 400
    assert embedded.post("/subjects/s", data={"schema": '"int"'}).status_code == 415


def test_what_is_left_out_is_refused_and_not_ignored(embedded):
    with_rules = body(ORDER) | {"ruleSet": {"domainRules": [{"name": "encrypt"}]}}
    for reply in (
        embedded.post("/subjects/s/versions", json=with_rules),
        embedded.put("/config", json={"compatibilityGroup": "major"}),
    ):
        assert reply.status_code == 422
        assert "leaves out" in reply.json()["message"]


def test_a_version_is_deleted_in_two_steps(embedded):
    first, second = (embedded.register("orders", fresh()) for _ in range(2))
    delete = "DELETE /subjects/orders/versions"
    assert embedded.refusal(f"{delete}/2?permanent=true") == (404, 40407)
    assert embedded.ok(f"{delete}/latest") == 2
    assert embedded.refusal(f"{delete}/2") == (404, 40406)

    assert embedded.ok("GET /subjects/orders/versions/latest")["id"] == first
    assert embedded.ok("GET /subjects/orders/versions?deleted=true") == [1, 2]
    assert embedded.ok("GET /subjects/orders/versions?deletedOnly=true") == [2]
    assert embedded.ok("GET /subjects?deletedOnly=true") == []
    assert embedded.ok("GET /subjects/orders/versions/2?deleted=true")["id"] == second
    text = embedded.ok(f"GET /schemas/ids/{second}")["schema"]
    assert embedded.refusal("POST /subjects/orders", body(text)) == (404, 40403)
    assert embedded.ok("POST /subjects/orders?deleted=true", body(text))["version"] == 2

    assert embedded.ok(f"{delete}/2?permanent=true") == 2
    assert embedded.refusal(f"GET /schemas/ids/{second}") == (404, 40403)
    assert embedded.register("orders", text) == second + 1


def test_a_subject_is_deleted_in_two_steps(embedded):
    id = embedded.register("orders", ORDER)
    embedded.set_level("orders", "NONE")
    assert embedded.refusal("DELETE /subjects/orders?permanent=true") == (404, 40405)
    assert embedded.ok("DELETE /subjects/orders") == [1]
    assert embedded.refusal("DELETE /subjects/orders") == (404, 40404)
    assert embedded.ok("GET /subjects?deleted=true") == ["orders"]
    assert embedded.ok("GET /subjects?deletedOnly=true") == ["orders"]
    assert json.loads(embedded.ok(f"GET /schemas/ids/{id}")["schema"]) == ORDER

    assert embedded.ok("DELETE /subjects/orders?permanent=true") == [1]
    assert embedded.ok("GET /subjects?deleted=true") == []
    assert embedded.refusal(f"GET /schemas/ids/{id}") == (404, 40403)
    assert embedded.refusal("GET /config/orders") == (404, 40408)


def test_a_soft_deleted_schema_returns_with_its_id_as_a_new_version(embedded):
    id = embedded.register("orders", ORDER)
    embedded.ok("DELETE /subjects/orders")
    assert embedded.register("orders", ORDER) == id
    assert embedded.ok("GET /subjects/orders/versions?deleted=true") == [2]


def test_a_reference_must_exist_and_keeps_its_target(embedded):
    sale = body(SALE, "AVRO", USES_MONEY)
    assert embedded.refusal("POST /subjects/sales/versions", sale) == (422, 42201)
    embedded.register("money", MONEY)
    id = embedded.register("sales", SALE, "AVRO", [("shop.Money", "money", -1)])
    assert embedded.ok("POST /subjects/sales", sale)["id"] == id

    assert embedded.refusal("DELETE /subjects/money") == (422, 42206)
    assert embedded.refusal("DELETE /subjects/money/versions/1") == (422, 42206)
    embedded.ok("DELETE /subjects/sales")
    embedded.ok("DELETE /subjects/money")
    assert embedded.refusal("DELETE /subjects/money?permanent=true") == (422, 42206)
    assert embedded.refusal("POST /subjects/other/versions", sale) == (422, 42201)


def test_types_come_through_a_chain_of_references(embedded):
    embedded.register("money", MONEY)
    embedded.register("sales", SALE, "AVRO", USES_MONEY)
    day = record(field("best", "Sale"), field("total", "shop.Money"), name="Day")
    assert embedded.register("days", day, "AVRO", [("Sale", "sales", 1)]) == 3


def test_each_context_has_its_own_ids(embedded):
    assert embedded.register("orders", ORDER) == embedded.register(":.eu:refunds", REFUND) == 1
    assert embedded.ok("GET /contexts") == [".", ".eu"]
    assert embedded.ok("GET /subjects") == [":.eu:refunds", "orders"]
    assert embedded.ok("GET /subjects?subjectPrefix=:.eu:") == [":.eu:refunds"]
    assert embedded.ok("GET /subjects?subjectPrefix=") == ["orders"]

    def found(query):
        return json.loads(embedded.ok(f"GET /schemas/ids/1{query}")["schema"])

    assert found("") == found("?subject=orders") == found("?subject=unknown") == ORDER
    assert found("?subject=:.eu:refunds") == found("?subject=:.eu:") == REFUND
    assert embedded.refusal("GET /schemas/ids/1?subject=:.eu:orders") == (404, 40403)


def test_a_bare_subject_is_sought_in_other_contexts(embedded):
    embedded.register("orders", ORDER)
    embedded.register(":.eu:refunds", REFUND)
    for line, given in (
        ("GET /schemas/ids/1?subject=refunds", None),
        ("GET /subjects/refunds/versions/latest", None),
        ("POST /subjects/refunds", body(REFUND)),
    ):
        assert embedded.ok(line, given)["subject"] == ":.eu:refunds"
    assert embedded.refusal("GET /subjects/:.us:refunds/versions/1") == (404, 40401)


def test_a_context_may_be_part_of_the_url(embedded):
    embedded.register("orders", ORDER)
    embedded.ok("POST /contexts/.eu/subjects/money/versions", body(MONEY))
    embedded.ok("POST /contexts/.eu/subjects/sales/versions", body(SALE, "AVRO", USES_MONEY))
    assert embedded.ok("GET /contexts/.eu/subjects") == [":.eu:money", ":.eu:sales"]
    assert "Money" in embedded.ok("GET /contexts/.eu/schemas/ids/1")["schema"]


def test_the_nearest_level_applies(embedded):
    def level(subject):
        return embedded.ok(f"GET /config/{subject}?defaultToGlobal=true")["compatibilityLevel"]

    assert embedded.ok("GET /config") == {"compatibilityLevel": "BACKWARD"}
    embedded.ok("PUT /config", {"compatibility": "full"})
    embedded.set_level("orders", "NONE")
    embedded.set_level(":.eu:", "FORWARD")
    subjects = ("orders", "refunds", ":.eu:orders", ":.us:orders")
    assert [level(each) for each in subjects] == ["NONE", "FULL", "FORWARD", "BACKWARD"]
    assert embedded.refusal("GET /config/refunds") == (404, 40408)

    assert embedded.ok("DELETE /config/orders") == {"compatibilityLevel": "NONE"}
    assert embedded.refusal("DELETE /config/orders") == (404, 40401)
    assert level("orders") == "FULL"
    embedded.ok("DELETE /config")
    assert level("orders") == "BACKWARD"


def test_a_check_takes_one_version_or_those_of_the_level(embedded):
    embedded.register("orders", record())
    embedded.register("orders", record(field("id", default=0)))
    check = "POST /compatibility/subjects/orders/versions"
    assert embedded.ok(check, body(ORDER)) == {"is_compatible": True}
    assert embedded.ok(f"{check}/1", body(ORDER)) == {"is_compatible": False}
    assert embedded.refusal(f"{check}/3", body(ORDER)) == (404, 40402)
    embedded.set_level("orders", "BACKWARD_TRANSITIVE")
    assert embedded.ok(f"{check}/latest", body(ORDER)) == {"is_compatible": True}
    [message] = embedded.ok(f"{check}?verbose=true", body(ORDER))["messages"]
    assert "version 1: the field id has no default" in message

    assert embedded.refusal(check, body("{")) == (422, 42201)
    assert embedded.ok(f"{check}?verbose=true", body("{"))["is_compatible"] is False
    first = embedded.ok("POST /compatibility/subjects/new/versions/latest", body(ORDER))
    assert first == {"is_compatible": True}


def test_schemas_are_listed_in_pages_and_found_by_guid(embedded):
    for subject in ("a", "b", "b", "c"):
        embedded.register(subject, fresh())
    assert embedded.ok("GET /subjects?offset=1&limit=1") == ["b"]
    assert [each["id"] for each in embedded.ok("GET /schemas?latestOnly=true")] == [1, 3, 4]
    listed = embedded.ok("GET /schemas?subjectPrefix=b")
    assert [each["version"] for each in listed] == [1, 2]
    assert embedded.ok(f"GET /schemas/guids/{listed[1]['guid']}")["schema"] == listed[1]["schema"]
    assert embedded.refusal("GET /schemas/guids/unknown") == (404, 40403)
    assert embedded.ok("GET /schemas/ids/3/subjects") == ["b"]
    assert embedded.get("/schemas/ids/3/schema").text == listed[1]["schema"]
