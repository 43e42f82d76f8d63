"""confluent-kafka's serializers and registry client work against the embedded registry."""

import json

import pytest
from confluent_kafka import schema_registry as theirs
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from tests.serializers.samples import message
from tests.testing.registry.rest import field, record

# Their Avro deserializer wants six bytes even where the id is in a header.
ORDER = json.dumps(record(field("id", "string")), indent=2)
JSON_ORDER = json.dumps({"title": "Order", "properties": {"id": {"type": "integer"}}})
Invoice = message("Invoice")  # Its file imports two others, which become references.
FORMATS = {
    "avro": (ORDER, AvroDeserializer, {"id": "order-7"}),
    "json": (JSON_ORDER, lambda client: JSONDeserializer(None, None, client), {"id": 7}),
    "protobuf": (
        Invoice,
        lambda client: ProtobufDeserializer(Invoice, schema_registry_client=client),
        Invoice(id=7, line={"price": {"cents": 5}}),
    ),
}


@pytest.fixture
def connect(schema_registry):
    """Each client is new, so that it has nothing cached."""
    clients = []

    def connect():
        clients.append(theirs.SchemaRegistryClient({"url": schema_registry.url}))
        return clients[-1]

    yield connect
    for client in clients:
        client.__exit__()


def serializer(name, client, conf):
    schema = FORMATS[name][0]
    if name == "avro":
        return AvroSerializer(client, schema, conf=conf)
    return {"json": JSONSerializer, "protobuf": ProtobufSerializer}[name](schema, client, conf=conf)


@pytest.mark.parametrize("name", FORMATS)
def test_their_serializers_register_look_up_and_read(schema_registry, connect, name):
    _, deserializer, value = FORMATS[name]
    by_id, by_guid = (SerializationContext("orders", "value", []) for _ in range(2))
    data = serializer(name, connect(), {})(value, by_id)
    assert schema_registry.subjects()["orders-value"] == [int.from_bytes(data[1:5])]
    assert deserializer(connect())(data, by_id) == value

    for latest in (False, True):
        conf = {"auto.register.schemas": False, "use.latest.version": latest}
        assert serializer(name, connect(), conf)(value, by_id) == data

    conf = {"schema.id.serializer": theirs.header_schema_id_serializer}
    bare = serializer(name, connect(), conf)(value, by_guid)
    assert deserializer(connect())(bare, by_guid) == value


def test_their_client_manages_a_subject(connect):
    client = connect()
    order, breaking = theirs.Schema(ORDER), theirs.Schema(json.dumps(record(field("note"))))
    id = client.register_schema("orders", order)
    assert client.get_subjects() == client.get_subjects_by_schema_id(id) == ["orders"]
    assert client.get_contexts() == ["."]
    assert not client.test_compatibility("orders", breaking)
    with pytest.raises(theirs.SchemaRegistryError) as raised:
        client.register_schema("orders", breaking)
    assert (raised.value.http_status_code, raised.value.error_code) == (409, 40901)

    client.set_config("orders", theirs.ServerConfig(theirs.ConfigCompatibilityLevel.NONE))
    assert client.get_compatibility("orders") == "NONE"
    client.register_schema("orders", breaking)
    assert client.get_versions("orders") == [1, 2]
    assert client.delete_version("orders", 2) == 2
    assert client.delete_subject("orders") == [1]
    assert client.delete_subject("orders", permanent=True) == [1, 2]
