"""The ways to send, and what arrives."""

import array
import asyncio
import enum
import time

import pytest

from aiokafkalite import Client, Delivery, Producer, RecordMetadata
from aiokafkalite.errors import ClientStateError, SerializationError
from aiokafkalite.serializers import Int32, String
from tests.producer.helpers import (
    FOREVER_MS,
    logged,
    logged_values,
    numbered,
    producer_for,
    warm_producer,
    wire_batches,
)
from tests.support.peers import PeerRecord
from tests.support.waiting import eventually


async def test_fire_and_forget_is_flushed_by_leaving_the_block(broker, topic):
    async with producer_for(broker, linger_ms=FOREVER_MS) as producer:
        for value in numbered(30_000):
            await producer.send(topic, value)
    assert await logged_values(broker, topic) == numbered(30_000)


async def test_waiting_tells_where_the_record_went(producer, topic):
    before = time.time() * 1000
    first = await producer.send_and_wait(topic, b"a")
    assert first[:3] == (topic, 0, 0)
    assert before - 1 <= first.timestamp <= time.time() * 1000
    second = await producer.send_and_wait(topic, b"b", timestamp_ms=int(before) - 5)
    assert second == RecordMetadata(topic, 0, 1, int(before) - 5)


async def test_the_brokers_timestamp_wins_on_a_log_append_time_topic(broker, producer):
    topic = await broker.create_topic(config={"message.timestamp.type": "LogAppendTime"})
    metadata = await producer.send_and_wait(topic, b"a", timestamp_ms=5)
    assert metadata.timestamp == (await logged(broker, topic))[0].timestamp != 5


async def test_a_delivery_behaves_like_a_future(producer, topic):
    deliveries = [await producer.send(topic, value) for value in numbered(3)]
    last, called = deliveries[-1], []
    assert isinstance(last, Delivery)
    assert not last.done()
    assert "pending" in repr(last)
    with pytest.raises(asyncio.InvalidStateError):
        last.result()
    with pytest.raises(ClientStateError):
        last.exception()
    last.add_done_callback(called.append)

    assert [each.offset for each in await asyncio.gather(*deliveries, last)] == [0, 1, 2, 2]
    assert await asyncio.wait_for(last, 5) == await last == last.result()
    assert (last.done(), last.exception(), called) == (True, None, [last])
    assert "offset 2" in repr(last)
    last.add_done_callback(called.append)
    await eventually(lambda: called == [last, last])


async def test_keys_values_and_headers_take_every_form(broker, producer, topic):
    class Name(enum.StrEnum):
        TOPIC = topic
        TEXT = "text"

    when = int(time.time() * 1000)
    forms = [
        (None, None, None),
        (b"", b"", {}),
        ("é", "ü", {"a": "é", "b": None}),
        (bytearray(b"k"), memoryview(b"v-v")[::2], [("a", b"1"), ["a", bytearray(b"2")]]),
        (Name.TEXT, array.array("B", b"v"), iter([(Name.TEXT, b"")])),
    ]
    for offset, (key, value, headers) in enumerate(forms):
        await producer.send(
            Name.TOPIC if offset == 4 else topic, value, key, 0, when - offset, headers
        )
    await producer.flush()
    assert await logged(broker, topic) == [
        PeerRecord(None, None, (), when, 0, 0),
        PeerRecord(b"", b"", (), when - 1, 0, 1),
        PeerRecord("é".encode(), "ü".encode(), (("a", "é".encode()), ("b", None)), when - 2, 0, 2),
        PeerRecord(b"k", b"vv", (("a", b"1"), ("a", b"2")), when - 3, 0, 3),
        PeerRecord(b"text", b"v", (("text", b""),), when - 4, 0, 4),
    ]


async def test_concurrent_sends_are_queued_in_the_order_of_the_calls(broker, producer, topic):
    # The first half waits for metadata; the second is long enough to have to yield.
    values = numbered(10_000)
    for half in values[:5000], values[5000:]:
        await asyncio.gather(*(producer.send(topic, value) for value in half))
    await producer.flush()
    assert await logged_values(broker, topic) == values


@pytest.mark.parametrize("pause", [0, 0.003], ids=["by count", "by time"])
async def test_a_loop_of_sends_lets_other_tasks_run(broker, topic, pause):
    async with warm_producer(broker, topic) as producer:
        ran = []
        asyncio.get_running_loop().call_soon(ran.append, True)
        for _ in range(5 if pause else 45_000):
            await producer.send(topic, b"")
            if pause:
                time.sleep(pause)  # noqa: ASYNC251 (the application's own work)
        assert ran


async def test_an_awaited_record_reaches_the_socket_in_the_next_iteration(broker, topic):
    async with warm_producer(broker, topic) as producer:
        before, seen = producer.metrics().network.requests, []
        delivery = await producer.send(topic, b"a")

        def look():
            seen.append(producer.metrics().network.requests)

        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, look)
        await delivery
        assert seen == [before + 1]


@pytest.mark.parametrize("linger_ms", [None, 0])
async def test_a_crowds_first_records_go_while_the_rest_take_their_turn(broker, topic, linger_ms):
    async with warm_producer(broker, topic, linger_ms=linger_ms) as producer:
        requests = []

        async def send(value):
            requests.append(producer.metrics().network.requests)
            return await producer.send_and_wait(topic, value)

        results = await asyncio.gather(*map(send, numbered(250)))
    assert [count - requests[0] for count in requests] == [0] * 100 + [1] * 100 + [2] * 50
    assert [each.offset - results[0].offset for each in results] == list(range(250))


async def test_send_many_keeps_order_and_gives_a_delivery_for_each(broker, producer, topic):
    deliveries = await producer.send_many(topic, iter(numbered(5000)), map(str, range(5000)))
    assert [(await each).offset for each in deliveries] == list(range(5000))
    assert [(r.key, r.value) for r in await logged(broker, topic)] == [
        (v, v) for v in numbered(5000)
    ]
    assert await producer.send_many(topic, []) == []


async def test_send_many_takes_more_than_fits_in_the_buffer(broker, topic):
    async with producer_for(broker, buffer_memory=20_000) as producer:
        await producer.send_many(topic, numbered(500, 200))
    assert await logged_values(broker, topic) == numbered(500, 200)


async def test_serializers_turn_keys_and_values_into_bytes(broker, topic):
    async with producer_for(broker, key_serializer=String(), value_serializer=Int32()) as producer:
        await producer.send(topic, -2, "é")
        await producer.send(topic, None, None)
        await producer.send_many(topic, [1], ["k"])
    assert [(record.key, record.value) for record in await logged(broker, topic)] == [
        ("é".encode(), b"\xff\xff\xff\xfe"),
        (None, None),
        (b"k", b"\0\0\0\1"),
    ]


async def test_an_async_serializer_object_gets_its_context_and_hooks(broker, topic):
    events = []

    class Shouting:
        def configure(self, settings):
            events.append(settings["client_id"])

        async def serialize(self, value, context):
            await asyncio.sleep(0)
            events.append(tuple(context))
            return value.upper().encode()

        async def close(self):
            events.append("closed")

    hook = Shouting()
    settings = {"key_serializer": hook, "value_serializer": hook, "client_id": "shop"}
    async with producer_for(broker, **settings) as producer:
        await producer.send(topic, "v", "k", headers={"h": "1"})
    headers = (("h", b"1"),)
    assert events == ["shop", (topic, headers, True), (topic, headers, False), "closed"]
    assert await logged_values(broker, topic) == [b"V"]


async def test_a_serializer_that_fails_loses_no_other_record(broker, topic):
    async with producer_for(broker, value_serializer=lambda n: b"%d" % (1 // n)) as producer:
        await producer.send(topic, 1)
        with pytest.raises(SerializationError, match="value_serializer failed") as caught:
            await producer.send(topic, 0)
        with pytest.raises(SerializationError):
            await producer.send_many(topic, [1, 0])
        await producer.send(topic, -1)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert await logged_values(broker, topic) == [b"1", b"-1"]


async def test_producers_on_a_shared_client_keep_their_own_sequences(broker, topic):
    async with (
        Client(bootstrap_servers=broker.bootstrap_servers) as client,
        Producer(client=client) as first,
        Producer(client=client) as second,
    ):
        for value, producer in zip(numbered(6), [first, second] * 3, strict=True):
            await producer.send_and_wait(topic, value)
    assert await logged_values(broker, topic) == numbered(6)


async def test_metrics_count_records_bytes_and_memory(proxy, topic):
    async with producer_for(proxy, linger_ms=FOREVER_MS, buffer_memory=100_000) as producer:
        await producer.send_many(topic, numbered(10, 100))
        queued = producer.metrics()
        await producer.flush()
    sent = producer.metrics()
    assert (queued.records_pending, queued.records_sent) == (10, 0)
    assert 1000 < queued.buffer_used_bytes < queued.buffer_total_bytes == 100_000
    assert (sent.records_pending, sent.records_sent, sent.batches_sent) == (0, 10, 1)
    assert (sent.records_failed, sent.retries, sent.buffer_used_bytes) == (0, 0, 0)
    assert sent.network.bytes_sent > sent.bytes_sent == wire_batches(proxy)[0].size


async def test_it_sends_by_topic_name_where_metadata_has_no_ids(broker, proxy, topic):
    proxy.limit_version("Metadata", 9)
    async with producer_for(proxy) as producer:
        await producer.send(topic, b"a")
    assert proxy.requests("Produce")[0].version <= 12
    assert await logged_values(broker, topic) == [b"a"]
