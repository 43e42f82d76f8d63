import json
import zlib

import pytest

from aiokafkalite import Client, Consumer, PartitionInfo, Producer, partitioners, serializers
from aiokafkalite.assignors import RangeAssignor
from aiokafkalite.errors import ConfigError

BASE = {"bootstrap.servers": "a:1"}
SASL = {"security.protocol": "SASL_PLAINTEXT"}
TLS = {"security.protocol": "SSL"}
CLIENTS = "org.apache.kafka.clients"
SERIALIZATION = "org.apache.kafka.common.serialization"
MODULES = "org.apache.kafka.common.security"
PLAIN = f"{MODULES}.plain.PlainLoginModule required"
PARTITIONS = [PartitionInfo("t", number, 1, (1,), (1,)) for number in range(50)]


def settings_of(role, config, **overrides):
    client = role.from_config(BASE | config, **overrides)
    return client._settings | client._secrets


class Last:
    def __call__(self, topic, key, key_bytes, value, value_bytes, partitions):
        return len(partitions) - 1


@pytest.mark.parametrize(
    ("role", "config", "name", "value"),
    [
        (Producer, {"linger.ms": " 10 "}, "linger_ms", 10),
        (Producer, {"linger_ms": 10}, "linger_ms", 10),
        (Producer, {"acks": "ALL"}, "acks", "all"),
        (Producer, {"acks": "0"}, "acks", 0),
        (Producer, {"acks": "all", "request.required.acks": -1}, "acks", "all"),
        (Producer, {"enable.idempotence": "False"}, "enable_idempotence", False),
        (Producer, {"compression.codec": "LZ4"}, "compression_type", "lz4"),
        (Producer, {"compression.type": "none"}, "compression_type", "none"),
        (Producer, {"timeout.ms": "500"}, "request_timeout_ms", 500),
        (Producer, {"metadata.fetch.timeout.ms": "500"}, "max_block_ms", 500),
        (Producer, {"queue.buffering.max.kbytes": "2"}, "buffer_memory", 2048),
        (Producer, {"queue.buffering.max.ms": "0.5"}, "linger_ms", 1),
        (Producer, {"message.timeout.ms": "0"}, "delivery_timeout_ms", 2**31 - 1),
        (Producer, {"message.max.bytes": "5000"}, "max_request_size", 5000),
        (Consumer, {"queued.max.messages.kbytes": 4}, "fetch_buffer_bytes", 4096),
        (Consumer, {"auto.offset.reset": "error"}, "auto_offset_reset", "none"),
        (Consumer, {"isolation.level": "READ_UNCOMMITTED"}, "isolation_level", "read_uncommitted"),
        (Consumer, {"group.id": "007"}, "group_id", "007"),
        (Consumer, {"group.id": "null"}, "group_id", "null"),
        (
            Client,
            {"bootstrap.servers": ["a:1", "[::1]:2"]},
            "bootstrap_servers",
            ("a:1", "[::1]:2"),
        ),
        (Client, {"client.id": ""}, "client_id", "aiokafkalite"),
        (Client, {"socket.send.buffer.bytes": "0"}, "send_buffer_bytes", -1),
        (Client, {"connections.max.idle.ms": "0"}, "connections_max_idle_ms", -1),
        (Client, {"socket.timeout.ms": 1, "request.timeout.ms": 2}, "request_timeout_ms", 2),
        (Client, TLS | {"ssl.endpoint.identification.algorithm": ""}, "ssl_check_hostname", False),
        (
            Client,
            TLS | {"ssl.endpoint.identification.algorithm": "HTTPS"},
            "ssl_check_hostname",
            True,
        ),
        (Client, TLS | {"ssl.truststore.location": "ca.pem"}, "ssl_cafile", "ca.pem"),
        (Client, TLS | {"ssl.ca.location": "probe"}, "ssl_cafile", None),
    ],
)
def test_a_setting_is_translated(role, config, name, value):
    assert settings_of(role, config)[name] == value


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"lingr.ms": "1"}, "'lingr.ms': did you mean 'linger.ms'"),
        ({"Linger.MS": "1"}, "did you mean 'linger.ms'"),
        ({"max_batch_size": 1}, "here it is called 'batch_size'"),
        ({"my.own.thing": "1"}, "Unknown setting 'my.own.thing'"),
        ({"linger.ms": "soon"}, "linger.ms='soon': it must be int"),
        ({"linger.ms": "-1"}, "linger.ms=-1"),
        ({"batch.size": "1.5"}, "batch.size='1.5'"),
        ({"acks": "1", "request.required.acks": "0"}, "acks and request.required.acks give acks"),
        ({"sasl.username": "a", "sasl.password": "b"}, "cannot be set with security_protocol"),
        (SASL | {"sasl.mechanism": "DIGEST-MD5"}, "must be 'PLAIN' or"),
        (TLS | {"ssl.truststore.location": "a.jks"}, "keytool -list -rfc"),
        (TLS | {"ssl.keystore.location": "a", "ssl.keystore.type": "JKS"}, "-importkeystore"),
        (TLS | {"enable.ssl.certificate.verification": "false"}, "ssl.ca.location"),
        (TLS | {"ssl.key.pem": "hunter2"}, "without ssl_certfile or ssl_certdata"),
        ({"value.serializer": "io.confluent.kafka.serializers.KafkaAvroSerializer"}, "Java class"),
        ({"partitioner.class": "no_such_module.Thing"}, "cannot import 'no_such_module.Thing'"),
        ({"partitioner": "fnv1a"}, "'fnv1a' is not known"),
        ({"sasl.jaas.config": f'{PLAIN} password="hunter2;'}, "must be one entry"),
        ({"sasl.jaas.config": f'{PLAIN} password="hunter2"; {PLAIN};'}, "must be one entry"),
        ({"sasl.jaas.config": "com.sun.LdapLoginModule required;"}, "LdapLoginModule"),
        ({"sasl.jaas.config": "ScramLoginModule required password=hunter2;"}, "sasl.mechanism"),
        (
            {"sasl.jaas.config": f"{PLAIN} password=hunter2;", "sasl.password": "hunter3"},
            "sasl.password and sasl.jaas.config",
        ),
    ],
)
def test_a_mistake_is_named(config, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        Producer.from_config(BASE | config)
    assert "hunter" not in str(caught.value)


def test_a_path_is_not_taken_for_a_mapping():
    with pytest.raises(ConfigError, match="load_properties"):
        Producer.from_config("client.properties")


@pytest.mark.parametrize(
    ("options", "password"),
    [
        ('username="u" password="p w;\'x";', "p w;'x"),
        (r"password = 'a\'b\\c\101' username=u", "a'b\\cA"),
        ('\n/* key */ username="u" // secret\npassword="sb://a/*b*/=";', "sb://a/*b*/="),
    ],
)
def test_jaas_options_are_read_as_java_reads_them(options, password):
    settings = settings_of(Client, SASL | {"sasl.jaas.config": f"{PLAIN} {options}"})
    assert (settings["sasl_username"], settings["sasl_password"]) == ("u", password)


@pytest.mark.parametrize(
    "config",
    [
        {"sasl.jaas.config": "OAuthBearerLoginModule required extension_a='1' extension_b='x=y';"},
        {"sasl.mechanisms": "oauthbearer", "sasl.oauthbearer.extensions": "a=1, b=x=y"},
    ],
)
def test_oauth_takes_extensions_from_the_file_and_its_provider_from_the_code(config):
    settings = settings_of(Client, SASL | config, sasl_oauth_token_provider=str)
    assert settings["sasl_oauth_extensions"] == {"a": "1", "b": "x=y"}
    with pytest.raises(ConfigError, match="needs sasl_oauth_token_provider"):
        settings_of(Client, SASL | config)


def test_an_override_wins_even_over_what_would_be_refused():
    config = TLS | {"linger.ms": "soon", "ssl.truststore.location": "a.jks"}
    config["value.serializer"] = "io.confluent.kafka.serializers.KafkaAvroSerializer"
    settings = settings_of(Producer, config, linger_ms=3, ssl_cafile="b.pem", value_serializer=str)
    assert (settings["linger_ms"], settings["ssl_cafile"]) == (3, "b.pem")


def test_another_role_s_settings_are_passed_over_without_a_word(caplog):
    Producer.from_config(
        BASE | {"group.id": "g", "key.deserializer": "x.Y", "fetch.wait.max.ms": 1}
    )
    Consumer.from_config(BASE | {"acks": "1", "partitioner.class": "x.Y", "key.serializer": "x.Y"})
    assert not caplog.records


def test_beside_a_client_only_connection_settings_that_differ_are_refused():
    config = BASE | SASL | {"sasl.username": "u", "sasl.password": "p", "linger.ms": "3"}
    client = Client.from_config(config)
    assert settings_of(Producer, config, client=client)["linger_ms"] == 3
    with pytest.raises(ConfigError, match=r"^sasl_password cannot be set beside client="):
        Producer.from_config(config | {"sasl.password": "q"}, client=client)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (f"{CLIENTS}.producer.internals.DefaultPartitioner", partitioners.DefaultPartitioner),
        (f"{CLIENTS}.producer.RoundRobinPartitioner", partitioners.RoundRobinPartitioner),
        ("kafka.producer.DefaultPartitioner", partitioners.JavaHashPartitioner),
        ("consistent_random", partitioners.Crc32Partitioner),
        (f"{__name__}.Last", Last),
        (f"{__name__}:Last", Last),
        (Last, Last),
        (Last(), Last),
    ],
)
def test_a_partitioner_is_found_by_name(name, kind):
    assert type(settings_of(Producer, {"partitioner.class": name})["partitioner"]) is kind


def test_partitioners_without_a_class_of_ours_place_keys_as_they_do_at_home():
    def places(config, keys):
        choose = settings_of(Producer, config)["partitioner"]
        return [choose("t", key, key, b"", b"", PARTITIONS) for key in keys]

    assert places({"partitioner": "consistent"}, [None, b"k"]) == [0, zlib.crc32(b"k") % 50]
    default = places({"partitioner": "murmur2_random"}, [b"", b"k"])
    assert places({"partitioner": "murmur2"}, [None, b"k"]) == default
    keys = [b"%d" % number for number in range(20)]
    assert len(set(places({"partitioner.ignore.keys": "TRUE"}, keys))) == 1


def test_assignors_are_found_by_name():
    names = f"{CLIENTS}.consumer.CooperativeStickyAssignor, RoundRobin,aiokafkalite.assignors:"
    config = {"group.id": "g", "partition.assignment.strategy": names + RangeAssignor.__name__}
    chosen = settings_of(Consumer, config)["partition_assignment_strategy"]
    assert [each.name for each in chosen] == ["cooperative-sticky", "roundrobin", "range"]


@pytest.mark.parametrize(
    ("serializer", "deserializer", "value", "stored"),
    [
        (
            f"{SERIALIZATION}.StringSerializer",
            f"{SERIALIZATION}.StringDeserializer",
            "é",
            b"\xc3\xa9",
        ),
        (f"{SERIALIZATION}.IntegerSerializer", serializers.Int32(), 1, b"\0\0\0\1"),
        (f"{SERIALIZATION}.ByteArraySerializer", f"{SERIALIZATION}.BytesDeserializer", b"x", b"x"),
        ("aiokafkalite.serializers.Int64", f"{SERIALIZATION}.LongDeserializer", 0, bytes(8)),
        ("json:dumps", json.loads, [1], b"[1]"),
        (str, "builtins.int", 12, b"12"),
    ],
)
async def test_serializers_are_found_by_name(
    embedded_broker, serializer, deserializer, value, stored
):
    class OwnProducer(Producer):
        def __init__(self, **settings):
            super().__init__(**settings)

    topic = await embedded_broker.create_topic()
    config = {
        "bootstrap.servers": embedded_broker.bootstrap_servers,
        "auto.offset.reset": "earliest",
        "value.serializer": serializer,
        "value.deserializer": deserializer,
    }
    async with (
        OwnProducer.from_config(config) as producer,
        Consumer.from_config(config) as consumer,
    ):
        await producer.send_and_wait(topic, value)
        consumer.subscribe([topic])
        assert (await consumer.getone()).value == value
    assert embedded_broker.kafka.records(topic)[0].value == stored
