import asyncio
import itertools
import logging
import socket
import time

import pytest

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite._config.client import ClientSettings, parse_address
from aiokafkalite._config.schema import resolve
from aiokafkalite._net.dial import API_VERSIONS, Dialer
from aiokafkalite._net.pool import Lane
from aiokafkalite._net.search import any_of
from aiokafkalite._protocol.messages.metadata import MetadataRequest
from aiokafkalite._runtime.waiting import Backoff, Signal
from aiokafkalite.errors import KafkaConnectionError, KafkaTimeoutError
from tests.net.helpers import PATIENT, connections, dead_address, long_poll, start_error
from tests.support.waiting import eventually

NO_SETUP_DEADLINE = {"socket_connection_setup_timeout_ms": 600_000}


@pytest.fixture
async def resolver(monkeypatch):
    """Maps host names to the error of looking them up, so that no query leaves the process."""
    errors, loop = {}, asyncio.get_running_loop()
    connect, resolve_name = loop.create_connection, loop.getaddrinfo

    async def create_connection(factory, host=None, port=None, **options):
        if host in errors:
            raise socket.gaierror(errors[host], "the resolver's words")
        return await connect(factory, host, port, **options)

    async def getaddrinfo(host, *arguments, **options):
        if host in errors:
            raise socket.gaierror(errors[host], "the resolver's words")
        return await resolve_name(host, *arguments, **options)

    monkeypatch.setattr(loop, "create_connection", create_connection)
    monkeypatch.setattr(loop, "getaddrinfo", getaddrinfo)
    return errors


def test_back_off_doubles_with_jitter_up_to_its_limit():
    backoff = Backoff(100, 1000)
    for failures, middle in [(1, 0.1), (2, 0.2), (4, 0.8), (5, 1), (10**6, 1)]:
        pauses = {backoff.delay(failures) for _ in range(200)}
        assert len(pauses) > 20
        assert 0.79 * middle <= min(pauses) <= max(pauses) <= min(1.21 * middle, 1)


async def test_one_live_seed_among_dead_ones_is_enough(broker, resolver):
    resolver["gone.invalid"] = socket.EAI_NONAME
    with dead_address() as refusing, dead_address(silent=True) as silent:
        seeds = [refusing, silent, "gone.invalid:9092", broker.bootstrap_servers]
        for _ in range(4):  # The order of attempts is random.
            async with Client(bootstrap_servers=seeds, **NO_SETUP_DEADLINE) as client:
                await client.ping()


async def test_a_seed_that_hangs_does_not_hide_one_that_comes_up_late(proxy, caplog):
    proxy.refuse()
    with dead_address(silent=True) as silent:
        seeds = [silent, proxy.bootstrap_servers]
        client = Client(bootstrap_servers=seeds, **NO_SETUP_DEADLINE)
        starting = asyncio.create_task(client.start())
        await eventually(lambda: "refused" in caplog.text)
        proxy.restore()
        await starting
        await client.stop()


async def test_an_unreachable_cluster_gives_each_address_with_its_cause(resolver):
    resolver["gone.invalid"] = socket.EAI_NONAME
    with dead_address() as refusing, dead_address(silent=True) as silent:
        seeds = [refusing, silent, "gone.invalid:9092"]
        message = await start_error(
            KafkaConnectionError, bootstrap_servers=seeds, bootstrap_timeout_ms=1500
        )
    assert f"{refusing}: Connection refused" in message
    assert f"{silent} has not answered" in message
    assert "resolve the host name of gone.invalid:9092" in message


async def test_an_unknown_host_is_reported_at_once(resolver):
    resolver["gone.invalid"] = socket.EAI_NONAME
    message = await start_error(KafkaConnectionError, bootstrap_servers="gone.invalid:9092")
    assert "Cannot resolve the host name of gone.invalid:9092" in message


async def test_a_resolver_that_is_down_for_a_moment_is_asked_again(
    embedded_broker, resolver, caplog
):
    resolver["localhost"] = socket.EAI_AGAIN
    port = parse_address(embedded_broker.bootstrap_servers).port
    client = Client(bootstrap_servers=f"localhost:{port}", **PATIENT)
    starting = asyncio.create_task(client.start())
    await eventually(lambda: "Cannot resolve" in caplog.text)
    resolver.clear()
    await starting
    await client.stop()


@pytest.mark.parametrize("fault", ["refusing", "silent", "unknown"])
async def test_an_unreachable_advertised_address_is_named_with_its_cure(
    embedded_broker, resolver, fault
):
    resolver["kafka.invalid"] = socket.EAI_NONAME
    with dead_address(silent=fault == "silent") as dead:
        address = "kafka.invalid:9092" if fault == "unknown" else dead
        embedded_broker.kafka.advertise(1, *parse_address(address))
        message = await start_error(
            KafkaConnectionError,
            bootstrap_servers=embedded_broker.bootstrap_servers,
            bootstrap_timeout_ms=1000,
        )
    assert address in message
    assert "advertised.listeners" in message


async def test_a_long_outage_is_waited_out_quietly(broker, proxy, monkeypatch, caplog):
    """Time runs at ten times its speed: pauses are a tenth of the defaults, for 3 s of outage."""
    caplog.set_level(logging.INFO, "aiokafkalite")
    topic = await broker.create_topic()
    settings = {
        "bootstrap_servers": proxy.bootstrap_servers,
        "reconnect_backoff_ms": 5,
        "reconnect_backoff_max_ms": 100,
        "retry_backoff_ms": 10,
        "retry_backoff_max_ms": 100,
    }
    dials, waits = [], itertools.count()
    dial, wait = Dialer.dial, Signal.wait

    def counting_dial(*arguments, **options):
        dials.append(time.monotonic())
        return dial(*arguments, **options)

    def counting_wait(*arguments):
        next(waits)
        return wait(*arguments)

    async with (
        Client(**settings) as client,
        Producer(client=client) as producer,
        Consumer(topic, client=client, auto_offset_reset="earliest") as consumer,
    ):
        await producer.send(topic, b"before")
        await consumer.getone()
        await producer.flush()
        monkeypatch.setattr(Dialer, "dial", counting_dial)
        monkeypatch.setattr(Signal, "wait", counting_wait)
        caplog.clear()
        proxy.refuse()
        proxy.cut()
        delivery = await producer.send(topic, b"during")
        with pytest.raises(KafkaTimeoutError, match="refused"):
            await client.ping(timeout=3)
        lanes = 3
        assert 5 <= len(dials) <= lanes * (3 / 0.08 + 10)
        assert next(waits) <= 20 * len(dials)
        assert 1 <= len(caplog.records) <= 6
        proxy.restore()
        await delivery
        assert (await consumer.getone()).value == b"during"


async def test_a_broker_that_greets_and_then_hangs_up_is_dialled_ever_more_slowly(proxy):
    async with Client(bootstrap_servers=proxy.bootstrap_servers, reconnect_backoff_ms=10) as client:
        pool, (node,) = (
            client._lifecycle.core.router.pool,
            client._lifecycle.core.router.metadata.candidates(),
        )
        fault, lane = proxy.drop_request("Metadata", times=None), Lane("test")
        for _ in range(7):
            with pytest.raises(KafkaConnectionError):
                await (await pool.connect(node, lane)).send(MetadataRequest(topics=[]), timeout=30)
    assert fault.exchanges[-1].time - fault.exchanges[-2].time > 0.25


async def test_a_search_ends_although_others_keep_dialling(embedded_cluster):
    async with Client(bootstrap_servers=embedded_cluster.bootstrap_servers) as client:
        pool, nodes = (
            client._lifecycle.core.router.pool,
            client._lifecycle.core.router.metadata.candidates(),
        )
        for node in nodes:
            await embedded_cluster.kill(node.id)
        await eventually(lambda: not connections(client))
        others = [asyncio.create_task(client.ping(timeout=600)) for _ in range(20)]
        async with asyncio.timeout(30):
            with pytest.raises(KafkaConnectionError, match="No broker can be reached"):
                await any_of(pool, nodes)
        await embedded_cluster.restart(2)
        await asyncio.gather(*others)


async def test_idle_connections_are_retired_and_busy_ones_are_not(proxy, caplog):
    assert resolve(ClientSettings, {})["connections_max_idle_ms"] < 240_000
    servers = proxy.bootstrap_servers
    async with Client(bootstrap_servers=servers, connections_max_idle_ms=100) as client:
        await eventually(lambda: proxy.open_connections == 0)
        proxy.delay_reply("Metadata", 0.4)
        await client.ping()
        assert proxy.connection_count == 2
    assert not caplog.records


async def test_a_connection_that_is_swallowed_is_replaced(broker, proxy):
    topic = await broker.create_topic()
    servers = proxy.bootstrap_servers
    async with Producer(bootstrap_servers=servers, request_timeout_ms=1000) as producer:
        await producer.send_and_wait(topic, b"before")
        proxy.black_hole()
        proxy.restore()
        after, _ = await asyncio.gather(producer.send_and_wait(topic, b"after"), producer.ping(30))
    assert after.offset == 1
    assert len({each.connection for each in proxy.requests("Produce")}) >= 2


async def open_lanes(client, count):
    """Open `count` connections to each broker."""
    pool, nodes = (
        client._lifecycle.core.router.pool,
        client._lifecycle.core.router.metadata.candidates(),
    )
    return [await pool.connect(node, Lane("test")) for node in nodes for _ in range(count)]


async def test_one_timeout_finds_out_every_swallowed_connection(cluster_proxy):
    async with Client(bootstrap_servers=cluster_proxy.bootstrap_servers) as client:
        first, *_ = await open_lanes(client, 2)
        cluster_proxy.black_hole()
        cluster_proxy.restore()
        with pytest.raises(KafkaTimeoutError):
            await first.send(API_VERSIONS, timeout=0.2)
        assert connections(client) == []
        await client.ping()


async def test_a_timeout_spares_connections_that_are_busy_or_have_just_answered(broker, proxy):
    topic = await broker.create_topic()
    async with Client(bootstrap_servers=proxy.bootstrap_servers) as client:
        failing, parked, unconfirmed, lively, idle = await open_lanes(client, 5)
        parked.send(long_poll(topic, 20_000), timeout=600, max_version=12)
        await unconfirmed.send(API_VERSIONS, timeout=600, expect_reply=False)
        proxy.hold_reply("Metadata")
        reply = failing.send(MetadataRequest(topics=[]), timeout=2)
        while not reply.done():
            await lively.send(API_VERSIONS, timeout=600)
        assert isinstance(reply.exception(), KafkaTimeoutError)
        assert idle.error
        assert (parked.error, unconfirmed.error, lively.error) == (None, None, None)
