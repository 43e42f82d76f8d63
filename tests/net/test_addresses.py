"""A host name with several addresses, all of them on loopback."""

import asyncio
import contextlib
import socket
import sys

import pytest

from aiokafkalite import Client
from aiokafkalite._config.client import parse_address
from aiokafkalite.errors import KafkaConnectionError
from tests.net.helpers import start_error
from tests.support.nodes import HOST

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs all of 127.0.0.0/8")

NAME = "localhost"
OTHERS = ["127.0.0.2", "127.0.0.3"]


@pytest.fixture
async def addresses(monkeypatch):
    """The addresses of `NAME`. As in the event loop, a connection tries them one after another."""
    hosts, loop = [], asyncio.get_running_loop()
    connect = loop.create_connection

    async def getaddrinfo(host, port, **_):
        found = hosts if host == NAME else [host]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port)) for each in found]

    async def create_connection(factory, host=None, port=None, **options):
        *earlier, last = hosts if host == NAME else [host]
        for each in earlier:
            with contextlib.suppress(OSError):
                return await connect(factory, each, port, **options)
        return await connect(factory, last, port, **options)

    monkeypatch.setattr(loop, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(loop, "create_connection", create_connection)
    return hosts


@contextlib.contextmanager
def broken(host, port, fault):
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        backlog = 0 if fault == "drops SYNs" else 16
        listener = stack.enter_context(socket.create_server((host, port), backlog=backlog))
        if fault == "drops SYNs":  # As Linux does once the backlog is full.
            stack.enter_context(socket.create_connection((host, port)))
        elif fault == "hangs up":
            loop.add_reader(listener.fileno(), lambda: listener.accept()[0].close())
            stack.callback(loop.remove_reader, listener.fileno())
        yield


@pytest.mark.parametrize("fault", ["hangs", "drops SYNs", "hangs up"])
async def test_bad_addresses_do_not_hide_a_good_one(real_proxy, addresses, caplog, fault):
    port = parse_address(real_proxy.bootstrap_servers).port
    addresses += [*OTHERS, HOST]
    with broken(OTHERS[0], port, fault), broken(OTHERS[1], port, fault):
        async with Client(bootstrap_servers=f"{NAME}:{port}") as client:
            await client.ping()
    assert not caplog.records


async def test_a_name_whose_addresses_all_fail_gives_the_cause(embedded_broker, addresses):
    port = parse_address(embedded_broker.bootstrap_servers).port
    addresses += OTHERS
    with broken(OTHERS[0], port, "hangs up"):
        message = await start_error(
            KafkaConnectionError, bootstrap_servers=f"{NAME}:{port}", bootstrap_timeout_ms=1000
        )
    assert f"{NAME}:{port} hung up" in message
