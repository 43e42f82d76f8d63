"""Each fault does to an independent client what the proxy's docstring says."""

import asyncio
import gc
import logging
import socket
import struct
import time

import confluent_kafka
import pytest

from aiokafkalite._protocol.framing import decode_response, encode_request
from aiokafkalite._protocol.messages.metadata import MetadataRequest
from tests.net.helpers import serving
from tests.support.proxy import FaultProxy
from tests.support.streams import abort
from tests.support.waiting import eventually


@pytest.fixture
async def topic(real_broker):
    return await real_broker.create_topic()


async def produce(kafka, topic):
    """Send one record once, and return its offset or the name of its error."""
    settings = {"bootstrap.servers": kafka.bootstrap_servers, "retries": 0, "client.id": "peer"}
    outcomes = []

    def send():
        producer = confluent_kafka.Producer(settings, logger=logging.getLogger("peer"))
        producer.produce(topic, b"x", on_delivery=lambda *outcome: outcomes.append(outcome))
        producer.flush(30)

    await asyncio.to_thread(send)
    [(error, message)] = outcomes
    return error.name() if error else message.offset()


async def ask_metadata(proxy):
    reader, writer = await asyncio.open_connection(*proxy.bootstrap_servers.split(":"))
    try:
        writer.writelines(encode_request(MetadataRequest(), 9, 1, None))
        frame = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        return decode_response(MetadataRequest.api, 9, memoryview(frame))
    finally:
        await abort(writer)


async def test_a_connection_that_is_reset_leaves_no_error_for_the_collector(
    monkeypatch, loop_errors
):
    # It hides the error only if it runs before the finalizer of the future that holds it.
    monkeypatch.delattr(asyncio.StreamReaderProtocol, "__del__")
    async with serving(lambda reader, _: reader.read()) as address, FaultProxy(address) as proxy:
        with socket.create_connection(proxy.bootstrap_servers.split(":")) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            await eventually(lambda: proxy.open_connections == 1)
        await eventually(lambda: proxy.open_connections == 0)
    gc.collect()
    assert loop_errors == []


async def test_all_traffic_passes_through_and_is_recorded(real_proxy, topic):
    real_proxy.limit_version("Produce", 5)
    assert await produce(real_proxy, topic) == 0
    [sent] = real_proxy.requests("Produce")
    assert (sent.client_id, sent.version, sent.message.topic_data[0].name) == ("peer", 5, topic)
    await eventually(lambda: real_proxy.open_connections == 0)


@pytest.mark.parametrize(
    ("order", "arguments", "error", "written"),
    [
        ("reject", [19], "NOT_ENOUGH_REPLICAS", 0),
        ("set_error", [7], "REQUEST_TIMED_OUT", 1),
        ("drop_request", [], "_TRANSPORT", 0),
        ("drop_reply", [], "_TRANSPORT", 1),
    ],
)
async def test_a_fault_hits_one_request(real_proxy, topic, order, arguments, error, written):
    getattr(real_proxy, order)("Produce", *arguments)
    assert await produce(real_proxy, topic) == error
    assert await produce(real_proxy, topic) == written


@pytest.mark.parametrize(("order", "offsets"), [("hold_request", (0, 1)), ("hold_reply", (1, 0))])
async def test_a_held_request_is_overtaken_but_a_held_reply_is_not(
    real_broker, real_proxy, topic, order, offsets
):
    fault = getattr(real_proxy, order)("Produce")
    held = asyncio.create_task(produce(real_proxy, topic))
    await fault.reached()
    direct = await produce(real_broker, topic)
    assert not held.done()
    fault.release()
    assert (direct, await held) == offsets


async def test_a_held_request_outlives_its_client(real_proxy):
    fault = real_proxy.hold_request("Metadata")
    asking = asyncio.create_task(ask_metadata(real_proxy))
    exchange = await fault.reached()
    asking.cancel()
    await asyncio.wait([asking])
    await ask_metadata(real_proxy)
    assert exchange.reply is None
    fault.release()
    await eventually(lambda: exchange.reply)


async def test_network_faults_last_until_restored(real_proxy):
    real_proxy.refuse()
    with pytest.raises(ConnectionRefusedError):
        await ask_metadata(real_proxy)
    real_proxy.restore()

    real_proxy.black_hole()
    swallowed = asyncio.create_task(ask_metadata(real_proxy))
    await eventually(real_proxy.requests)
    real_proxy.restore()
    real_proxy.throttle("Metadata", 300)
    assert (await ask_metadata(real_proxy)).throttle_time_ms == 300
    assert not swallowed.done()

    real_proxy.cut()
    with pytest.raises((asyncio.IncompleteReadError, ConnectionResetError)):
        await swallowed


@pytest.mark.parametrize(
    "speed",
    [{"round_trip": 0.2}, {"bytes_per_second": 300}, {"bytes_per_second": 300, "buffered": True}],
)
async def test_a_slow_link_takes_its_time(real_proxy, speed):
    real_proxy.slow_down(**speed)
    began = time.monotonic()
    assert (await ask_metadata(real_proxy)).brokers
    assert time.monotonic() - began >= 0.19
