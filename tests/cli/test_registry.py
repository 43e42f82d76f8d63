"""`consume` and `produce` with a schema registry."""

import json

import pytest
from confluent_kafka import schema_registry as theirs
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext as TheirContext

from aiokafkalite import Producer
from tests.cli.helpers import fill, values
from tests.serializers.samples import ADA, CUSTOMER, marker, message, record
from tests.share.queues import make_queue

SHOWN = '{"id":7,"name":"Zoë"}'.encode()
ADA_BYTES = b"\x0e\x08Zo\xc3\xab"


@pytest.fixture
def url(schema_registry):
    return schema_registry.url


@pytest.fixture
def ada(schema_registry):
    """A framed value, whose schema is that of the topic `t`."""
    return marker(schema_registry.register("t-value", CUSTOMER)) + ADA_BYTES


@pytest.fixture
def config(url, tmp_path):
    (file := tmp_path / "c.properties").write_text(
        f"schema.registry.url={url}\nschema.registry.max.retries=0"
    )
    return file


def contents(kafka, topic):
    return [(each.key, each.value, list(each.headers)) for each in kafka.records(topic)]


async def test_json_lines_copy_a_topic_of_everything(cli, embedded, schema_registry, url, ada):
    reason, headers = message("Refund.Reason"), []
    with theirs.SchemaRegistryClient({"url": url}) as client:
        proto = ProtobufSerializer(reason, client)(reason(id=3), TheirContext("p", "value"))
        conf = {"schema.id.serializer": theirs.header_schema_id_serializer}
        bare = AvroSerializer(client, json.dumps(CUSTOMER), conf=conf)(
            ADA, TheirContext("t", "value", headers)
        )
    key = marker(schema_registry.register("t-key", '"string"')) + b"\2k"
    null = marker(schema_registry.register("n", '["null", "int"]')) + b"\0"
    document = marker(schema_registry.register("j", "{}", "JSON")) + b'{"base64": "AA=="}'
    async with Producer(bootstrap_servers=embedded.bootstrap_servers) as producer:
        for value in ada, proto, document, null, None, b"text", b"\xff", ada[:-1], marker(99):
            await producer.send("t", value, key)
        await producer.send("t", bare, b"plain", headers=headers)
    outcome = cli("consume", "t", "--until-end", "--json", "--registry", url)
    lines = [json.loads(line) for line in outcome.out.splitlines()]
    assert [line["key"] for line in lines] == ["k"] * 9 + ["plain"]
    assert [line["value"] for line in lines[:6]] == [
        *(ADA, {"id": 3}, {"base64": "AA=="}, None, None, "text")
    ]
    assert lines[-1]["value"] == ADA
    assert lines[1]["value_schema"]["message"] == "shop.Refund.Reason"
    damaged, unknown = outcome.err.splitlines()
    assert "value at offset 7 of partition 0" in damaged
    assert "shop.Customer.name" in damaged
    assert "has no schema 99" in unknown
    embedded.create_topic("copy", 1)
    cli("produce", "copy", "--json", "--registry", url, input=outcome.out).check()
    assert contents(embedded, "copy") == contents(embedded, "t")
    assert "needs a --registry" in cli("produce", "copy", "--json", input=outcome.out).error()


async def test_keys_and_values_are_written_by_their_subjects(cli, broker, schema_registry, url):
    topic = await broker.create_topic()
    schema_registry.register(f"{topic}-key", record("Key", id="int"))
    schema_registry.register(f"{topic}-value", CUSTOMER)
    lines = b'{"id":1}:%b\n{"id":2}:\n' % SHOWN
    cli.on(broker)("produce", topic, "-K", ":", "--registry", url, input=lines).check()
    read = "consume", topic, "--registry", url, "-K", ":"
    assert cli(*read, "--until-end").check() == lines
    found = cli(*read, "--tail", 1, "--key", '{"id": 1}', "--grep", '"name":"Z').check()
    assert found == lines.splitlines(keepends=True)[0]


def test_a_subject_version_and_message_may_be_chosen(cli, embedded, schema_registry, url):
    first = schema_registry.register(
        "s", "message A {} message B {optional int32 n=1;}", "PROTOBUF"
    )
    schema_registry.register("s", "message A {}", "PROTOBUF")
    choice = "--value-subject", "s", "--value-version", 1, "--value-message", "B"
    lines = b'{"key": "k", "value": {"n": 7}}\n{"value": {"n": 7}, "value_schema": {"id": 50}}'
    cli("produce", "t", "--json", "--registry", url, *choice, input=lines).check()
    value = marker(first) + b"\2\2\x08\7"
    assert contents(embedded, "t") == [(b"k", value, []), (None, value, [])]
    assert "--value-subject" in cli("produce", "t", "--registry", url).error()
    assert "needs a --registry" in cli("produce", "t", *choice).error(2)


def test_a_line_that_does_not_fit_is_named_with_its_field(cli, embedded, url, ada):
    lines = b'\xef\xbb\xbfann=%b\r\n\r\nbob={"id": "8", "name": ""}\r\ncy=%b' % (SHOWN, SHOWN)
    error = cli("produce", "t", "-K", "=", "--registry", url, input=lines).error()
    assert "line 3: the value " in error
    assert 'shop.Customer.id is "8", but expected int. 1 record sent' in error
    (sent,) = embedded.records("t")
    with theirs.SchemaRegistryClient({"url": url}) as client:
        assert AvroDeserializer(client)(sent.value, TheirContext("t", "value")) == ADA
    assert sent.key == b"ann"


async def test_a_files_registry_is_used_with_no_option(cli, embedded, config, ada):
    await fill(embedded, "t", [ada])
    read = "consume", "t", "-n", 1, "--offset", 0, "--config", config
    write = "produce", "t", "--config", config
    assert cli(*read).check() == SHOWN + b"\n"
    cli(*write, input=SHOWN).check()
    cli(*write, "--json", input=cli(*read, "--json").check()).check()
    cli(*write, "--json", input=b'{"value": %b}' % SHOWN).check()
    assert values(embedded) == [ada] * 4


async def test_what_needs_no_schema_passes_a_files_registry(cli, embedded, config, ada):
    await fill(embedded, "t", [ada])
    saved = cli("consume", "t", "-n", 1, "--offset", 0, "--json").check()
    assert json.loads(saved)["value"] == ada.decode()
    cli("produce", "t", "--config", config, "--json", input=saved).check()
    cli("produce", "t", "--config", config, "--no-registry", input=SHOWN).check()
    assert values(embedded) == [ada, ada, SHOWN]
    embedded.create_topic("plain", 1)
    cli("produce", "plain", "--config", config, "-K", "=", input=b"k=text").check()
    assert contents(embedded, "plain") == [(b"k", b"text", [])]


def test_other_commands_pass_over_a_files_registry_in_silence(cli, embedded, config):
    embedded.create_topic("copy", 1)
    assert b"copy" in cli("topics", "list", "--config", config).check()
    outcome = cli("copy", "t", "copy", "-g", "g", "--until-end", "--config", config)
    assert (outcome.status, outcome.err) == (0, "0 records copied\n")


def test_no_line_goes_without_its_schema_in_an_outage(cli, embedded, schema_registry, config, ada):
    schema_registry.fail(503, times=None)
    assert "--no-registry" in cli("produce", "t", "--config", config, input=SHOWN).error()
    assert values(embedded) == []


async def test_a_terminal_uses_the_files_registry_while_it_can(
    cli, embedded, schema_registry, config, ada
):
    await fill(embedded, "t", [ada[:6] + b"\x06\x1b\xc2\x9b"])
    read = "consume", "t", "--until-end", "--config", config
    assert cli.terminal(*read).screen() == '{"id":7,"name":"\\u001b\\u009b"}\n'
    raw = cli.terminal(*read, "--no-registry").screen()
    assert raw.startswith(r"\x00\x00")
    schema_registry.fail(503, times=None)
    warning, line = cli.terminal(*read).screen().splitlines(keepends=True)
    assert ("without the file's schema registry" in warning, line) == (True, raw)


async def test_an_outage_stops_a_group_before_the_record(
    cli, embedded, schema_registry, config, ada
):
    await fill(embedded, "t", [b"plain", ada], key=ada)
    schema_registry.fail(503, times=None)
    read = "consume", "t", "-g", "g", "--until-end", "--config", config, "--use-registry"
    outcome = cli(*read, "-K", "=", "--plain", "key")
    assert "value at offset 1 of partition 0" in outcome.error()
    assert outcome.out == ada + b"=plain\n"
    assert embedded.committed("g") == {("t", 0): 1}


async def test_a_share_group_accepts_what_it_decoded_or_filtered_out(
    cli, embedded_broker, schema_registry, config, ada
):
    queue = await make_queue(embedded_broker, [b"other", ada, marker(2), ada])
    schema_registry.fail(503, times=None, where=lambda request: request.path.endswith("/2"))
    read = "consume", queue.topic, "--share", "-g", queue.group, "--config", config
    outcome = cli.on(embedded_broker)(*read, "--use-registry", "--grep", "Zoë")
    assert "offset 2" in outcome.error()
    assert outcome.out == SHOWN + b"\n"
    assert [value for value, _ in await queue.remaining()] == [ada, marker(2)]
