import asyncio
import itertools
import logging
import socket

import confluent_kafka
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite._config.client import ClientSettings
from aiokafkalite._config.schema import resolve
from aiokafkalite._net.connection import NotSentError
from aiokafkalite._net.frames import FrameBuffer
from aiokafkalite._protocol.messages.api_versions import ApiVersion, ApiVersionsResponse
from aiokafkalite._protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from aiokafkalite.errors import IncompatibleBrokerError, KafkaConnectionError, KafkaTimeoutError
from tests.net.helpers import answering, connections, serving, start_error
from tests.support.real import unique_name
from tests.support.waiting import eventually


def about(name):
    topics = [MetadataRequestTopic(name=name)]
    return MetadataRequest(topics=topics, allow_auto_topic_creation=False)


@pytest.fixture
async def connection(proxy):
    async with Client(bootstrap_servers=proxy.bootstrap_servers) as client:
        yield connections(client)[0]


@given(
    st.lists(st.integers(4, 40) | st.integers(16_000, 40_000), max_size=8),
    st.lists(st.integers(1, 9) | st.integers(1000, 50_000), min_size=1),
)
def test_frames_survive_any_cut(sizes, cuts):
    frames = [(bytes(range(index, 251)) * 200)[:size] for index, size in enumerate(sizes)]
    rest = memoryview(b"".join(len(frame).to_bytes(4) + frame for frame in frames))
    buffer, found = FrameBuffer(10**6), []
    for cut in itertools.cycle([*cuts, 5000]):
        if not rest:
            break
        count = min(cut, len(rest), len(buffer.space()))
        buffer.space()[:count], rest = rest[:count], rest[count:]
        found += buffer.received(count)
    assert found == frames


@pytest.mark.parametrize(("offered", "retried"), [([2], 2), ([], 0), ([9], 0), ([-1], 0)])
async def test_a_refused_greeting_is_repeated_in_an_older_version(proxy, offered, retried):
    keys = [ApiVersion(api_key=18, min_version=0, max_version=each) for each in offered]
    proxy.answer("ApiVersions", lambda _: ApiVersionsResponse(error_code=35, api_keys=keys))
    async with Client(bootstrap_servers=proxy.bootstrap_servers):
        first, second = proxy.requests("ApiVersions")[:2]
    assert (second.connection, second.version) == (first.connection, retried)


async def test_the_mock_cluster_of_librdkafka_takes_and_gives_records():
    """It refuses our greeting with a body that fits no version."""
    owner = confluent_kafka.Producer({"test.mock.num.brokers": 3}, logger=logging.getLogger("peer"))
    try:
        brokers = (await asyncio.to_thread(owner.list_topics, timeout=30)).brokers.values()
        servers = [f"{each.host}:{each.port}" for each in brokers]
        async with Producer(bootstrap_servers=servers) as producer:
            await producer.send_many("orders", [b"a", b"b"], [b"1", b"2"])
        settings = {"bootstrap_servers": servers, "auto_offset_reset": "earliest"}
        async with asyncio.timeout(30), Consumer("orders", **settings) as consumer:
            assert {(await consumer.getone()).value for _ in range(2)} == {b"a", b"b"}
    finally:
        del owner


async def test_a_service_that_hangs_up_on_a_new_greeting_gets_an_older_one(proxy):
    fault = proxy.drop_request("ApiVersions", times=None, when=lambda each: each.version > 3)
    async with Client(bootstrap_servers=proxy.bootstrap_servers) as client:
        await client.ping()
    assert len(fault.exchanges) == 1


async def test_the_highest_common_version_is_spoken(proxy):
    proxy.limit_version("Metadata", 9)
    async with Client(bootstrap_servers=proxy.bootstrap_servers):
        assert {each.version for each in proxy.requests("Metadata")} == {9}


async def test_a_broker_without_a_needed_api_is_named_at_once(proxy):
    def withdraw(reply):
        reply.api_keys = [each for each in reply.api_keys if each.api_key != 3]

    proxy.edit_reply("ApiVersions", withdraw, times=None)
    message = await start_error(IncompatibleBrokerError, bootstrap_servers=proxy.bootstrap_servers)
    assert "Metadata" in message


async def test_requests_are_pipelined_and_a_cancelled_one_keeps_its_slot(proxy, connection):
    held, names = proxy.hold_reply("Metadata"), [unique_name() for _ in range(5)]
    before = len(proxy.requests("Metadata"))
    replies = [connection.send(about(name), timeout=30) for name in names]
    await eventually(lambda: len(proxy.requests("Metadata")) == before + 5)
    replies.pop(1).cancel()
    del names[1]
    held.release()
    assert [reply.topics[0].name for reply in await asyncio.gather(*replies)] == names


async def test_the_earliest_deadline_fails_every_request_on_the_connection(proxy, connection):
    proxy.hold_reply("Metadata")
    replies = [connection.send(about("a"), timeout=timeout) for timeout in (600, 0.05)]
    for reply in replies:
        with pytest.raises(KafkaTimeoutError, match=r"did not answer Metadata within 0\.05 s"):
            await reply
    with pytest.raises(NotSentError):
        await connection.send(about("a"), timeout=600)


async def test_a_throttled_connection_holds_its_requests_and_their_deadlines(proxy, connection):
    proxy.throttle("Metadata", 1500)
    proxy.delay_reply("Metadata", 1.2, when=lambda each: each.message == about("behind"))
    first = connection.send(about("first"), timeout=30)
    behind = connection.send(about("behind"), timeout=1)
    await first
    assert connection.throttled
    await asyncio.gather(behind, connection.send(about("held"), timeout=1))
    throttled, _, held = proxy.requests("Metadata")[-3:]
    assert held.time - throttled.time >= 1.49


async def test_a_request_held_when_the_connection_breaks_is_known_to_be_unsent(proxy, connection):
    proxy.throttle("Metadata", 600_000)
    await connection.send(about("first"), timeout=30)
    held = connection.send(about("held"), timeout=30)
    proxy.cut()
    with pytest.raises(NotSentError):
        await held


async def test_each_kind_of_traffic_has_its_own_connection_and_the_client_id(broker, proxy):
    topic = await broker.create_topic()
    async with (
        Client(bootstrap_servers=proxy.bootstrap_servers, client_id="till-7") as client,
        Producer(client=client) as producer,
        Consumer(topic, client=client, group_id=topic, auto_offset_reset="earliest") as consumer,
    ):
        await producer.send(topic, b"x")
        await consumer.getone()
        kinds = [
            {each.connection for each in proxy.requests(api)}
            for api in ("Produce", "Fetch", "JoinGroup", "Metadata")
        ]
    assert [len(kind) for kind in kinds] == [1, 1, 1, 1]
    assert len(set().union(*kinds)) == 4
    assert {each.client_id for each in proxy.requests()} == {"till-7"}


async def test_sockets_get_their_buffers_and_keep_alive(embedded_broker):
    async def options(**settings):
        async with Client(
            bootstrap_servers=embedded_broker.bootstrap_servers, **settings
        ) as client:
            sock = connections(client)[0]._socket.get_extra_info("socket")
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            names = socket.SO_SNDBUF, socket.SO_RCVBUF
            return [sock.getsockopt(socket.SOL_SOCKET, name) for name in names]

    # Linux doubles what it is asked for.
    chosen = await options(send_buffer_bytes=10_000, receive_buffer_bytes=12_000)
    assert chosen in ([10_000, 12_000], [20_000, 24_000])
    left_to_the_system = await options(send_buffer_bytes=-1, receive_buffer_bytes=-1)
    assert min(left_to_the_system) > 24_000
    defaults = resolve(ClientSettings, {})
    assert (defaults["send_buffer_bytes"], defaults["receive_buffer_bytes"]) == (-1, -1)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "an HTTP server answered"),
        (b"SSH-2.0-OpenSSH\r\n", "max_response_bytes"),
        (b"\xff\xff\xff\xff", "declares -1 bytes"),
        (b"\0\0\0\4\0\0\0\x63", "unexpected correlation id 99"),
        (b"\0\0\0\5\0\0\0\1\0", "Bad reply"),
    ],
)
async def test_what_is_not_kafka_is_refused_at_once(reply, cause):
    async with serving(answering(reply)) as address:
        message = await start_error(KafkaConnectionError, bootstrap_servers=address)
    assert cause in message
    assert address in message
