import inspect
import ssl
from pathlib import Path

import aiokafka
import pytest

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite._config.schema import fields
from aiokafkalite.errors import ConfigError
from tests.support import jars
from tests.support.programs import ROOT, run_python

TLS = {"security_protocol": "SSL"}
SASL = {"security_protocol": "SASL_PLAINTEXT"}
LOGIN = {"sasl_username": "alice", "sasl_password": "hunter2"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("a:1, b:2,,a:1", ("a:1", "b:2")),
        (["PLAINTEXT://a:1", "b"], ("a:1", "b:9092")),
        ("[::1]:9092", ("[::1]:9092",)),
    ],
)
def test_bootstrap_servers_are_read(given, expected):
    assert Client(bootstrap_servers=given)._settings["bootstrap_servers"] == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bootstrap_servers": None}, "Set bootstrap_servers"),
        ({"bootstrap_servers": ""}, "at least one broker"),
        ({"bootstrap_servers": "a:70000"}, "host:port"),
        ({"bootstrap_servers": "::1:9092"}, r"IPv6 as \[::1\]"),
        ({"bootstrap_servers": [("a", 1)]}, "list of such strings"),
        ({"bootstrap_servers": "kafka://alice:hunter2@a:1"}, "bootstrap_servers: each address"),
        ({"request_timeout": 1}, "did you mean 'request_timeout_ms'"),
        ({"client.id": "x"}, "write 'client_id', or use from_config"),
        ({"request_timeout_ms": 0}, "request_timeout_ms=0: it must be from 1 to"),
        ({"request_timeout_ms": "5"}, "request_timeout_ms='5': it must be int"),
        ({"request_timeout_ms": True}, "it must be int"),
        ({"send_buffer_bytes": -2}, "from -1 to"),
        ({"security_protocol": "TLS"}, "'PLAINTEXT' or 'SSL' or"),
        (LOGIN, "sasl_password and sasl_username cannot be set with security_protocol='PLAINTEXT'"),
        (TLS | LOGIN, "use 'SASL_SSL' or 'SASL_PLAINTEXT'"),
        (SASL | LOGIN | {"ssl_cafile": "ca.pem"}, "ssl_cafile cannot be set with"),
        (SASL, "needs sasl_username and sasl_password"),
        (SASL | LOGIN | {"sasl_password": b"hunter2"}, "sasl_password: it must be a str"),
        (SASL | LOGIN | {"sasl_password": "hunter2\ud800"}, "valid Unicode"),
        (SASL | LOGIN | {"sasl_username": "a\0b"}, "no NUL"),
        (SASL | LOGIN | {"sasl_mechanism": "OAUTHBEARER"}, "needs sasl_oauth_token_provider"),
        (SASL | LOGIN | {"sasl_oauth_token_provider": str}, "with sasl_mechanism='OAUTHBEARER'"),
        (SASL | {"sasl_oauth_token_provider": "hunter2"}, "must be a callable"),
        (TLS | {"ssl_keyfile": "key.pem"}, "without ssl_certfile"),
        (TLS | {"ssl_keyfile": "-----BEGIN PRIVATE KEY-----hunter2"}, "path of a PEM file"),
        (
            TLS | {"ssl_context": ssl.create_default_context, "ssl_cafile": "a"},
            "beside ssl_context",
        ),
        (TLS | {"ssl_context": True}, "ssl.SSLContext"),
    ],
)
def test_a_mistake_is_named_at_construction(settings, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        Client(**{"bootstrap_servers": "a:1"} | settings)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(Producer, aiokafka.AIOKafkaProducer), (Consumer, aiokafka.AIOKafkaConsumer)],
)
def test_each_of_aiokafka_s_arguments_is_taken_or_explained(ours, theirs):
    taken = {*fields(ours._schema), *inspect.signature(ours).parameters}
    lacking = inspect.signature(theirs).parameters.keys() - taken
    assert lacking
    for name in lacking:
        with pytest.raises(ConfigError, match=f"{name}': (here it is called|remove it)"):
            ours(bootstrap_servers="a:1", **{name: 1})


def test_each_of_java_s_settings_is_known(java):
    source = Path(__file__).with_name("KnownNames.java")
    classpath = jars.classpath(jars.NEWEST_VERSION)
    names = set(jars.run_tool("java", *jars.QUICK_START, "-cp", classpath, source).split())
    assert len(names) > 100
    unknown = []
    for name in names:
        try:
            Client.from_config({"bootstrap.servers": "a:1", name: "1"})
        except ConfigError as error:
            unknown += [name] if "Unknown" in str(error) else []
    assert unknown == []


async def test_the_manual_s_list_of_settings_is_current():
    (await run_python("tools/generate_configuration.py", "--check", cwd=ROOT)).check()
