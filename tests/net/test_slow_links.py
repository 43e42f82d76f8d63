"""A request's timeout measures silence. The timeouts here are a small part of each transfer."""

import asyncio
import contextlib
import ssl
import sys

import pytest
import trustme

from aiokafkalite import Client, Producer
from aiokafkalite._config.client import Address
from aiokafkalite._net.deadlines import SLOWEST_RATE, Deadline, SlowLinks
from aiokafkalite._net.dial import API_VERSIONS
from aiokafkalite._protocol.messages.metadata import MetadataRequest
from aiokafkalite.errors import KafkaTimeoutError
from tests.consumer.helpers import consumer_for, numbers, take, values, warnings, write
from tests.net.helpers import connections
from tests.support.nodes import HOST
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

MEGABIT = 125_000
HASTY = {"request_timeout_ms": 1000}


@contextlib.asynccontextmanager
async def link(broker, tls):
    """A proxy, and the settings that lead a client to it."""
    server, settings = None, {}
    if tls:
        authority, client = trustme.CA(), ssl.create_default_context()
        server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(HOST).configure_cert(server)
        authority.configure_trust(client)
        settings = {"security_protocol": "SSL", "ssl_context": client}
    async with FaultProxy(broker.bootstrap_servers, tls=server) as proxy:
        yield proxy, settings | HASTY


@pytest.mark.parametrize(("tls", "rate"), [(False, MEGABIT // 8), (True, MEGABIT)])
async def test_a_fetch_that_is_still_arriving_does_not_time_out(real_broker, caplog, tls, rate):
    topic, sent = await real_broker.create_topic(), numbers(20, rate // 10)
    await write(real_broker, topic, sent)
    async with link(real_broker, tls) as (proxy, settings):
        proxy.slow_down(round_trip=0.04, bytes_per_second=rate)
        async with consumer_for(proxy, topic, **settings) as consumer:
            assert values(await take(consumer, 20)) == sent
            assert len({each.connection for each in proxy.requests("Fetch")}) == 1
    (warning,) = warnings(caplog, "is slow")
    assert "compression_type" in warning.getMessage()


async def test_fetches_shrink_to_what_the_link_carries_and_grow_again(real_broker, real_proxy):
    topic = await real_broker.create_topic()
    real_proxy.slow_down(bytes_per_second=MEGABIT)
    await write(real_broker, topic, [bytes(100_000)])
    async with consumer_for(real_proxy, topic, max_partition_fetch_bytes=2**23) as consumer:
        await take(consumer, 1)
        await eventually(lambda: real_proxy.requests("Fetch")[-1].message.max_bytes < 2**20)
        real_proxy.slow_down()
        await write(real_broker, topic, [bytes(900_000)])
        await eventually(lambda: real_proxy.requests("Fetch")[-1].message.max_bytes > 2**20)


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on the sizes of Linux's buffers")
@pytest.mark.parametrize("tls", [False, True])
async def test_a_send_that_is_still_leaving_does_not_time_out(real_broker, caplog, tls):
    """The kernel takes all of it at once, and a small request is queued behind it."""
    topic = await real_broker.create_topic()
    async with link(real_broker, tls) as (proxy, settings):
        proxy.slow_down(bytes_per_second=3 * MEGABIT)
        async with Producer(bootstrap_servers=proxy.bootstrap_servers, **settings) as producer:
            await producer.send_and_wait(topic, b"first")
            await asyncio.gather(
                producer.send_and_wait(topic, bytes(900_000)),
                producer.send_and_wait(topic, bytes(1000)),
            )
        assert len(proxy.requests("Produce")) == 3
    assert len(warnings(caplog, "is slow")) == 1


async def test_a_send_gets_through_a_tunnel_that_hides_its_progress(real_broker, real_proxy):
    topic, servers = await real_broker.create_topic(), real_proxy.bootstrap_servers
    async with Producer(bootstrap_servers=servers, delivery_timeout_ms=20_000, **HASTY) as producer:
        real_proxy.slow_down(bytes_per_second=MEGABIT, buffered=True)
        assert (await producer.send_and_wait(topic, bytes(170_000))).offset == 0


async def test_each_reply_restarts_the_wait_of_the_requests_behind_it(real_proxy):
    async with Client(bootstrap_servers=real_proxy.bootstrap_servers) as client:
        (connection,) = connections(client)
        real_proxy.delay_reply("ApiVersions", 0.3, times=5)
        replies = [connection.send(API_VERSIONS, timeout=1) for _ in range(5)]
        assert all(reply.api_keys for reply in await asyncio.gather(*replies))


async def test_a_peer_that_trickles_meets_a_deadline(real_proxy):
    async with Client(bootstrap_servers=real_proxy.bootstrap_servers) as client:
        (connection,) = connections(client)
        real_proxy.edit_reply("Metadata", lambda reply: setattr(reply, "cluster_id", "x" * 30_000))
        real_proxy.slow_down(bytes_per_second=200)
        with pytest.raises(KafkaTimeoutError, match="did not answer Metadata"):
            await asyncio.wait_for(connection.send(MetadataRequest(topics=[]), timeout=0.5), 20)


def ends_at(deadline, progress):
    """Check as a connection would, with `progress(time)` as the bytes delivered and received."""
    while (time := deadline.next_check) < 10_000:
        deadline.check(time, *progress(time), answered_at=-1)
        if deadline.at <= time:
            break
    return time


def begun(size=10**6, extra=0.0):
    deadline = Deadline(30)
    deadline.begin(0, size, size, extra)
    return deadline


@pytest.mark.parametrize(
    ("progress", "earliest", "latest"),
    [
        (lambda _: (0, 0), 30, 30),
        (lambda _: (10**6, 0), 30, 30),  # It arrived at once.
        (lambda time: (10**6 + int(time) * 10**6, 0), 30, 30),  # Only later requests move.
        (lambda time: (int(min(time, 100)) * 2000, 0), 130, 134),
        (lambda time: (10**6, int(min(time, 500)) * 2000), 530, 534),
        (lambda time: (10**6, int(time) * SLOWEST_RATE // 2), 50, 60),
        (lambda time: (int(time), 0), 30, 31),
    ],
)
def test_a_deadline_follows_progress_and_nothing_else(progress, earliest, latest):
    assert earliest <= ends_at(begun(), progress) <= latest


def test_only_large_requests_get_more_time_and_only_until_the_link_is_quick_again():
    links, address = SlowLinks(), Address(HOST, 1)
    links.timed_out(address, begun(size=100))
    assert links.extra_time(address, 10**6, 30) == 0
    for extra in (30, 90):
        links.timed_out(address, begun())
        assert links.extra_time(address, 10**6, 30) == extra
    assert links.extra_time(address, 100, 30) < 0.1
    assert links.extra_time(Address(HOST, 2), 10**6, 30) == 0
    links.answered(address, begun(size=100), time=1)
    links.answered(address, begun(), time=80)
    assert links.extra_time(address, 10**6, 30) == 90
    links.answered(address, begun(), time=1)
    assert links.extra_time(address, 10**6, 30) == 0
