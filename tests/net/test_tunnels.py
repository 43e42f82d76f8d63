"""`address_map`, and the options of a socket."""

import socket

import pytest

from aiokafkalite import Client, Producer
from aiokafkalite._config.client import parse_address
from aiokafkalite.errors import AuthenticationError, ConfigError, KafkaConnectionError
from tests.net.helpers import connections, dead_address, start_error
from tests.support.nodes import HOST
from tests.support.programs import ROOT, run_python


@pytest.fixture
def hidden(embedded_broker):
    """The address that the broker advertises, at which nothing listens."""
    with dead_address() as address:
        embedded_broker.kafka.advertise(1, *parse_address(address))
        yield address


@pytest.mark.parametrize("form", ["mapping", "pairs", "text", "function", "coroutine function"])
async def test_an_advertised_address_is_dialled_elsewhere(embedded_broker, hidden, form):
    topic, real = await embedded_broker.create_topic(), embedded_broker.bootstrap_servers
    pairs = {tuple(parse_address(hidden)): tuple(parse_address(real))}

    async def look_up(host, port):
        return pairs.get((host, port))

    address_map = {
        "mapping": {hidden: real},
        "pairs": pairs,
        "text": f"other:1=other:2, {hidden} = {real}",
        "function": lambda *address: pairs.get(address, address),
        "coroutine function": look_up,
    }[form]
    async with Producer(bootstrap_servers=real, address_map=address_map) as producer:
        await producer.send_and_wait(topic, b"x")


async def test_errors_point_to_the_map(embedded_broker, hidden):
    settings = {"bootstrap_servers": embedded_broker.bootstrap_servers}
    brief = settings | {"bootstrap_timeout_ms": 1000}
    assert "address_map" in await start_error(KafkaConnectionError, **brief)
    with dead_address() as closed:
        message = await start_error(KafkaConnectionError, address_map={hidden: closed}, **brief)
    assert f"{hidden} (at {closed}, by address_map)" in message
    assert "must return" in await start_error(ConfigError, address_map=lambda *_: 1, **settings)
    assert "raised KeyError" in await start_error(
        ConfigError, address_map=lambda *address: {}[address], **settings
    )


async def test_tls_checks_the_advertised_name(secure):
    """The broker's certificate names 127.0.0.1, and not localhost."""
    real = secure.node.address("TLS")
    alias = real.replace(HOST, "localhost")
    async with Client(**secure.settings("TLS", address_map={real: alias})) as client:
        await client.ping()
    settings = secure.settings("TLS", bootstrap_servers=alias, address_map={alias.upper(): real})
    assert "not for the host name 'localhost'" in await start_error(AuthenticationError, **settings)


async def test_the_command_line_takes_a_map(embedded_broker, hidden):
    topic, real = await embedded_broker.create_topic(), embedded_broker.bootstrap_servers
    command = "-m", "aiokafkalite", "topics", "list", "-b", real, "--map", "other:1=other:2"
    assert topic in (await run_python(*command, "--map", f"{hidden}={real}", cwd=ROOT)).check()
    assert "ADVERTISED=LOCAL" in (await run_python(*command, "--map", real, cwd=ROOT)).output


@pytest.mark.parametrize("name", ["TCP_KEEPIDLE", "TCP_KEEPALIVE"])
async def test_keep_alive_is_set_under_linux_s_name_and_macos_s(embedded_broker, monkeypatch, name):
    option = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
    monkeypatch.delattr(socket, "TCP_KEEPIDLE", raising=False)
    monkeypatch.setattr(socket, name, option, raising=False)
    async with Client(bootstrap_servers=embedded_broker.bootstrap_servers) as client:
        sock = connections(client)[0].socket.get_extra_info("socket")
        assert sock.getsockopt(socket.IPPROTO_TCP, option) == 60
