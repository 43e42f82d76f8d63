"""Messages of schemas that a registry holds as `.proto` source. The bytes are protoc's."""

import json

import pytest

from aiokafkalite.errors import SchemaRegistryError
from aiokafkalite.serializers import Transcoded, Transcoder
from tests.serializers.samples import VALUE, marker

SOURCES = {
    "proto3": """syntax = "proto3"; package shop.v1; // A comment with a ;
        import "google/protobuf/timestamp.proto";
        option java_package = "com.example";
        message Order {
            reserved 20 to 30; reserved "old";
            enum State { option allow_alias = true;
                NEW = 0; LOST = -1; GONE = -1 [deprecated=true]; }
            optional int32 count = 1;
            oneof payment { string card = 2; Line voucher = 0x3; }
            map<string, Line> lines_by_name = 4;
            message Line { sint64 cents = 1; }
            repeated int32 packed = 5;
            repeated int32 loose = 6 [deprecated = true, packed = false];
            State state = 7 [json_name = "status"];
            .google.protobuf.Timestamp at = 010;
            v1.Order.Line map = 9;
        };
        service Till { rpc Pay (Order) returns (stream Order) { option deprecated = true; } }""",
    "proto2": """message Order {
            required int32 id = 1;
            repeated int32 loose = 2;
            optional string note = 3 [default = "a, b]"];
            optional group Line = 4 { optional bool paid = 1; }
            extensions 100 to max;
        }
        extend Order { optional int32 extra = 100; }""",
    "editions": """edition = "2023"; option features.field_presence = IMPLICIT;
        message Order {
            int32 implicit = 1;
            int32 explicit = 2 [features.field_presence = EXPLICIT];
            repeated int32 loose = 3 [features = { repeated_field_encoding: EXPANDED }];
        }""",
}
VALUES = {
    "proto3": {
        "count": 0,
        "voucher": {"cents": "-1"},
        "lines_by_name": {"a": {"cents": "2"}},
        "packed": [1, 2],
        "loose": [1, 2],
        "state": "LOST",
        "at": "1970-01-01T00:00:09Z",
        "map": {"cents": "0"},
    },
    "proto2": {"id": 0, "loose": [1, 2], "line": {"paid": True}},
    "editions": {"implicit": 0, "explicit": 0, "loose": [1, 2]},
}
PAYLOADS = {
    "proto3": "08001a02080122070a0161120208042a0201023001300238ffffffffffffffffff01420208094a00",
    "proto2": "08001001100223080124",
    "editions": "100018011802",
}


@pytest.mark.parametrize("name", SOURCES)
async def test_source_gives_the_bytes_that_protoc_does(server, registry, name):
    schema_id, transcoder = server.register("s", SOURCES[name], "PROTOBUF"), Transcoder(registry)
    data = marker(schema_id) + b"\0" + bytes.fromhex(PAYLOADS[name])
    found = await transcoder.to_json(data, VALUE)
    assert json.loads(found.json) == VALUES[name]
    assert await transcoder.from_json(found, VALUE) == data


async def test_confluents_own_files_need_no_reference(server, registry):
    source = """syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Sale { confluent.type.Decimal price = 1 [(confluent.field_meta) = {
            params: [{ key: "scale", value: "2" }, { key: "precision", value: "9" }] }]; }"""
    value = Transcoded(b'{"price": {"scale": 2}}', server.register("s", source, "PROTOBUF"))
    assert (await Transcoder(registry).from_json(value, VALUE))[5:] == b"\0\x0a\2\x18\2"


@pytest.mark.parametrize(
    "source",
    [
        "message M {",
        "message M { int32 a = 1 [",
        "message M { Absent a = 1; }",
        "hello",
        "option ]",
    ],
)
async def test_source_that_makes_no_sense_is_the_registrys_fault(server, registry, source):
    data = marker(server.register("s", source, "PROTOBUF")) + b"\0"
    with pytest.raises(SchemaRegistryError, match="Protobuf schema that cannot be used"):
        await Transcoder(registry).to_json(data, VALUE)
