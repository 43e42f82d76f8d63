"""Confluent's class names in `from_config`, with the lines that go with them."""

import pytest

from aiokafkalite import Admin, Consumer, Producer
from aiokafkalite.errors import ConfigError, SchemaRegistryError, SerializationError
from aiokafkalite.serializers import Avro, ByTopic, SchemaRegistry
from tests.serializers.samples import ADA, CUSTOMER, CUSTOMER_2, Order, message

JAVA = "io.confluent.kafka.serializers"
AVRO, JSON = f"{JAVA}.KafkaAvro", f"{JAVA}.json.KafkaJsonSchema"
PROTOBUF = f"{JAVA}.protobuf.KafkaProtobuf"
ORDER = "tests.serializers.samples:Order"
Invoice = message("Invoice")


def named(stem, part="value"):
    return {
        f"{part}.serializer": f"{stem}Serializer",
        f"{part}.deserializer": f"{stem}Deserializer",
    }


@pytest.fixture
def base(embedded_broker, schema_registry):
    return {
        "bootstrap.servers": embedded_broker.bootstrap_servers,
        "auto.offset.reset": "earliest",
        "schema.registry.url": schema_registry.url,
        "basic.auth.credentials.source": "USER_INFO",
        "basic.auth.user.info": "KEY:secret",
    }


@pytest.fixture
async def topic(embedded_broker):
    return await embedded_broker.create_topic()


async def round_trip(config, topic, value, key=None):
    async with Producer.from_config(config) as producer:
        await producer.send(topic, value, key)
    async with Consumer.from_config(config) as consumer:
        consumer.subscribe([topic])
        return await consumer.getone()


@pytest.mark.parametrize(
    ("lines", "value", "read"),
    [
        (named(AVRO), Order(1), {"id": 1, "items": []}),
        (named(AVRO), "é", "é"),
        (named(AVRO), 7, 7),
        (named(AVRO), b"\xff", b"\xff"),
        (named(AVRO) | {"specific.avro.value.type": ORDER}, Order(1), Order(1)),
        (named("confluent_kafka.schema_registry.avro.Avro"), 1.5, 1.5),
        (named(JSON), Order(1), {"id": 1, "items": []}),
        (named(JSON) | {"json.value.type": Order}, Order(1), Order(1)),
        (named(PROTOBUF) | {"specific.protobuf.value.type": Invoice}, Invoice(id=1), Invoice(id=1)),
    ],
)
async def test_schema_comes_from_the_value(
    base, topic, schema_registry, caplog, lines, value, read
):
    assert (await round_trip(base | lines, topic, value)).value == read
    assert f"{topic}-value" in schema_registry.subjects()
    assert all("authorization" in each.headers for each in schema_registry.requests())
    assert "no effect" not in caplog.text


async def test_protobuf_is_read_without_its_class(base, topic):
    sent = Invoice(id=1, line={"price": {"cents": 5}}, at={"seconds": 9})
    read = (await round_trip(base | named(PROTOBUF), topic, sent)).value
    assert (read.DESCRIPTOR.full_name, read.line.price.cents) == ("shop.Invoice", 5)
    assert read.SerializeToString() == sent.SerializeToString()


@pytest.mark.parametrize(
    "lines", [{}, {"auto.register.schemas": "false", "use.latest.version": "TRUE"}]
)
async def test_dict_is_written_as_the_latest_version(base, topic, schema_registry, lines):
    config = base | named(AVRO) | named(AVRO, "key") | lines
    with pytest.raises(SchemaRegistryError, match=r"no latest version.*Avro\(schema, registry"):
        await round_trip(config, topic, ADA)
    schema_registry.register(f"{topic}-key", '"string"')
    schema_registry.register(f"{topic}-value", CUSTOMER_2)
    record = await round_trip(config, topic, ADA, "k")
    assert (record.key, record.value) == ("k", {**ADA, "email": None})


@pytest.mark.parametrize(
    "lines",
    [
        {"use.latest.version": False},
        {"value.subject.name.strategy": f"{JAVA}.subject.RecordNameStrategy"},
    ],
)
async def test_dict_that_can_have_no_schema_is_refused_with_what_to_pass(base, topic, lines):
    with pytest.raises(SerializationError, match=r"pass value_serializer=Avro\("):
        await round_trip(base | named(AVRO) | lines, topic, ADA)


def in_europe(context, name):
    return f":.eu:{name}"


@pytest.mark.parametrize("stem", [AVRO, JSON])
@pytest.mark.parametrize(
    ("strategy", "subject"),
    [
        (f"{JAVA}.subject.TopicNameStrategy", "{}-value"),
        (f"{JAVA}.subject.RecordNameStrategy", "Order"),
        (f"{JAVA}.subject.TopicRecordNameStrategy", "{}-Order"),
        (f"{__name__}:in_europe", ":.eu:Order"),
    ],
)
async def test_strategy_names_the_subject(base, topic, schema_registry, stem, strategy, subject):
    lines = {"value.subject.name.strategy": strategy, "normalize.schemas": "true"}
    assert (await round_trip(base | named(stem) | lines, topic, Order(1))).value["id"] == 1
    assert list(schema_registry.subjects()) == [subject.format(topic)]
    assert schema_registry.requests()[0].query == {"normalize": "true"}


async def test_auto_registration_can_be_forbidden(base, topic, schema_registry):
    with pytest.raises(SchemaRegistryError, match="Register the schema"):
        await round_trip(base | named(AVRO) | {"auto.register.schemas": "false"}, topic, Order(1))
    assert schema_registry.subjects() == {}


async def test_json_without_a_schema_needs_no_registry(embedded_broker, topic):
    config = {"bootstrap.servers": embedded_broker.bootstrap_servers, **named(f"{JAVA}.KafkaJson")}
    assert (await round_trip(config | {"auto.offset.reset": "earliest"}, topic, [1])).value == [1]


def test_only_lines_that_serve_nobody_draw_the_warning(base, caplog):
    avro = Avro(CUSTOMER, registry=SchemaRegistry.from_config(base))
    Producer.from_config(base, value_serializer=ByTopic({"orders": avro}))
    Admin.from_config(base | named(AVRO))
    assert caplog.messages == []
    lines = {"specific.avro.reader": "true", "specific.avro.value.type": "com.shop.Order"}
    Consumer.from_config(base | named(AVRO) | lines)
    assert caplog.messages == [f"These settings have no effect in aiokafkalite: {list(lines)}"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ({"schema.registry.url": ""}, "needs schema.registry.url"),
        ({"value.serializer": f"{AVRO}Deserializer"}, "is a deserializer"),
        ({"use.latest.version": "perhaps"}, "true or false"),
        ({"use.schema.id": "7"}, "use.schema.id is not supported"),
        ({"rule.executors": "encrypt"}, "field encryption"),
        ({"value.schema.id.serializer": "com.shop.InHeaders"}, "before the payload"),
        ({"value.subject.name.strategy": "com.shop.Strategy"}, "RecordNameStrategy"),
        ({"specific.avro.value.type": "no_such_module:Order"}, "cannot import"),
    ],
)
def test_mistake_is_named(base, lines, cause):
    with pytest.raises(ConfigError, match=cause):
        Producer.from_config(base | named(AVRO) | lines)
