"""An error from connecting tells which step failed, for which address."""

import asyncio
import socket

import pytest

from aiokafkalite import Admin, Client
from aiokafkalite._config.client import parse_address
from aiokafkalite.errors import ArgumentError, KafkaError, KafkaTimeoutError
from aiokafkalite.testing import EmbeddedKafka
from tests.net.helpers import PATIENT, answering, dead_address, serving
from tests.support.nodes import HOST

BRIEF = {"bootstrap_timeout_ms": 500, "socket_connection_setup_timeout_ms": 800}


async def failures(**settings):
    with pytest.raises(KafkaError) as caught:
        await Client(**settings).start()
    return [each[:3] for each in caught.value.connection_failures]


@pytest.fixture
async def resolver(monkeypatch):
    """No name reaches the system: `slow.test` hangs, and any other does not exist."""
    loop = asyncio.get_running_loop()
    connect = loop.create_connection

    async def getaddrinfo(host, port, **_):
        if host == HOST:
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port))]
        if host == "slow.test":
            await asyncio.Event().wait()
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    async def create_connection(factory, host, port):
        await getaddrinfo(host, port)
        if port == 1:  # As behind a firewall that drops packets.
            await asyncio.Event().wait()
        return await connect(factory, host, port)

    monkeypatch.setattr(loop, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(loop, "create_connection", create_connection)


@pytest.mark.parametrize("setup_ms", [200, 3000], ids=["timed out", "still hanging"])
async def test_each_bootstrap_address_has_its_own_step(resolver, setup_ms):
    with dead_address() as closed, dead_address(silent=True) as silent:
        expected = {"slow.test:9092": "name", f"{HOST}:1": "tcp", silent: "kafka"}
        expected |= {"missing.test:9092": "name", closed: "tcp"}
        found = await failures(
            bootstrap_servers=list(expected),
            bootstrap_timeout_ms=1800,
            socket_connection_setup_timeout_ms=setup_ms,
        )
    assert found == [(address, None, step) for address, step in expected.items()]


async def test_a_listener_that_is_not_kafka_or_is_silent_in_tls():
    async with serving(answering(b"HTTP/1.1 400 Bad Request\r\n\r\n")) as web:
        assert await failures(bootstrap_servers=web, **PATIENT) == [(web, None, "kafka")]
    with dead_address(silent=True) as silent:
        found = await failures(bootstrap_servers=silent, security_protocol="SSL", **BRIEF)
    assert found == [(silent, None, "tls")]


async def test_an_advertised_address_names_its_broker(resolver):
    async with EmbeddedKafka() as kafka:
        kafka.advertise(1, "inside.test", 9092)
        found = await failures(bootstrap_servers=kafka.bootstrap_servers, **PATIENT)
    assert found == [("inside.test:9092", 1, "name")]


@pytest.mark.parametrize(
    ("listener", "mechanism", "changes", "step"),
    [
        ("TLS", None, {"ssl_cafile": None}, "tls"),
        ("TLS", None, {"ssl_cafile": "no-such-file"}, "tls"),
        ("MUTUAL", None, {}, "tls"),
        ("SASL", None, {"security_protocol": "SSL"}, "tls"),
        ("TLS", None, {"security_protocol": "PLAINTEXT", "ssl_cafile": None}, "kafka"),
        ("SASLTLS", "PLAIN", {"sasl_password": "wrong"}, "sign-in"),
        ("SASL", None, {"security_protocol": "PLAINTEXT"}, "sign-in"),
    ],
)
async def test_the_handshakes_of_real_kafka(secure, listener, mechanism, changes, step):
    found = await failures(**secure.settings(listener, mechanism, **changes), **PATIENT)
    assert found == [(secure.node.address(listener), None, step)]


async def test_describing_a_broker_gives_its_versions_or_the_step():
    async with EmbeddedKafka(2, max_versions={"Produce": 8}) as kafka:
        with dead_address(silent=True) as silent:
            kafka.advertise(2, *parse_address(silent))
            async with Admin(bootstrap_servers=kafka.bootstrap_servers) as admin:
                assert (await admin.describe_broker(1)).api_versions[0][1] == 8
                with pytest.raises(ArgumentError, match=r"live ones are \[1, 2\]"):
                    await admin.describe_broker(3)
                with pytest.raises(KafkaTimeoutError) as caught:
                    await admin.describe_broker(2, timeout=0.5)
    assert [each[:3] for each in caught.value.connection_failures] == [(silent, 2, "kafka")]
