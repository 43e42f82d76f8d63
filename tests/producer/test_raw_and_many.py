"""Bytes that pass the serializers, and what `send_many` takes beside keys and values."""

import time

import pytest

from aiokafkalite import Consumer
from aiokafkalite.errors import (
    ArgumentError,
    InvalidPartitionError,
    RecordTooLargeError,
    SerializationError,
)
from aiokafkalite.serializers import Int64, Json, Raw
from tests.producer.helpers import producer_for

ONE = bytes(7) + b"\1"


async def stored(broker, topic):
    servers = broker.bootstrap_servers
    async with Consumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest") as consumer:
        return [record async for record in consumer.until_end()]


async def test_raw_passes_the_serializers(broker, topic):
    async with producer_for(broker, key_serializer=Int64(), value_serializer=Json()) as producer:
        await producer.send(topic, Raw(b"{ }"), key=1)
        await producer.send_and_wait(topic, [1], key=Raw(bytearray(b"k")))
        await producer.send_many(topic, [Raw(b""), 2, Raw(None)], [Raw(None), 1, Raw(b"k")])
        with pytest.raises(SerializationError, match="Raw"):
            await producer.send(topic, b"{}")
    assert [(each.key, each.value) for each in await stored(broker, topic)] == [
        (ONE, b"{ }"),
        (b"k", b"[1]"),
        (None, b""),
        (ONE, b"2"),
        (b"k", None),
    ]


@pytest.mark.parametrize("hooks", [{}, {"key_serializer": Int64()}])
async def test_raw_key_goes_where_its_bytes_go(embedded_broker, hooks):
    topic, keys = await embedded_broker.create_topic(7), [b"%d" % number for number in range(20)]
    async with producer_for(embedded_broker) as plain:
        expected = [(await plain.send_and_wait(topic, b"v", key)).partition for key in keys]
    async with producer_for(embedded_broker, **hooks) as producer:
        deliveries = [await producer.send(topic, Raw(b"v"), Raw(key)) for key in keys]
        deliveries += await producer.send_many(topic, [Raw(b"v")] * 20, map(Raw, keys))
    assert [each.result().partition for each in deliveries] == expected * 2


@pytest.mark.parametrize("data", ["text", 5, [1]])
def test_raw_takes_only_bytes(data):
    with pytest.raises(TypeError, match="Raw takes bytes"):
        Raw(data)


async def test_send_many_takes_headers_timestamps_and_a_partition(broker):
    class Tagged:
        def serialize(self, value, context):
            return b"%d:%d" % (value, len(context.headers))

    topic, start = await broker.create_topic(3), int(time.time() * 1000)
    headers = [{"a": "é"}, None, [("a", None), ("a", b"2")]]
    settings = {"value_serializer": Tagged(), "partitioner": lambda *record: 0}
    async with producer_for(broker, **settings) as producer:
        timestamps = iter([start - 5, start - 9, None])
        await producer.send_many(
            topic, range(3), headers=iter(headers), timestamps_ms=timestamps, partition=2
        )
    records = await stored(broker, topic)
    assert [(each.partition, each.value, each.headers) for each in records] == [
        (2, b"0:1", (("a", "é".encode()),)),
        (2, b"1:0", ()),
        (2, b"2:2", (("a", None), ("a", b"2"))),
    ]
    assert [each.timestamp for each in records[:2]] == [start - 5, start - 9]
    assert records[2].timestamp >= start


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"headers": [None]}, ArgumentError, "1 headers for 2 values"),
        ({"headers": {"a": b"1", "b": b"2"}}, TypeError, "one for each record"),
        ({"headers": [("a", b"1"), ("b", b"2")]}, TypeError, "pair"),
        ({"headers": [None, {"a": 1}]}, TypeError, "Header 'a'"),
        ({"headers": [None, {"a": bytes(2**21)}]}, RecordTooLargeError, "shrink"),
        ({"timestamps_ms": 5}, TypeError, "one for each record"),
        ({"timestamps_ms": [1, 2, 3]}, ArgumentError, "3 timestamps_ms for 2 values"),
        ({"timestamps_ms": [1, -1]}, ArgumentError, "from 0"),
        ({"timestamps_ms": [1, 2.5]}, TypeError, "must be an int"),
        ({"partition": [0, 0]}, TypeError, "must be an int"),
        ({"partition": 1}, InvalidPartitionError, "partitions 0 to 0"),
        ({"partition": -1}, InvalidPartitionError, "partitions 0 to 0"),
    ],
)
async def test_send_many_queues_nothing_if_one_is_wrong(embedded_broker, arguments, error, cause):
    topic = await embedded_broker.create_topic()
    async with producer_for(embedded_broker) as producer:
        await producer.send(topic, b"first")
        with pytest.raises(error, match=cause):
            await producer.send_many(topic, [b"a", b"b"], **arguments)
    assert [each.value for each in embedded_broker.kafka.records(topic)] == [b"first"]
