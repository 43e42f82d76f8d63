"""Where `auto_offset_reset` leads, beyond the two ends of the log."""

import asyncio
import time

import pytest

from aiokafkalite import Consumer, Producer, TopicPartition
from aiokafkalite.errors import ConfigError, LeaderNotAvailableError
from tests.consumer.helpers import consumer_for, offsets, take, to_end, values, warnings, write
from tests.support.real import unique_name
from tests.support.waiting import eventually

HOUR_MS = 3_600_000


async def write_aged(kafka, topic, hours):
    async with Producer(bootstrap_servers=kafka.bootstrap_servers) as producer:
        for age in hours:
            await producer.send(topic, b"v", timestamp_ms=int(time.time() * 1000) - age * HOUR_MS)


@pytest.mark.parametrize(
    ("duration", "expected"),
    [("PT150M", [1, 2]), ("P1D", [0, 1, 2]), ("P36500D", [0, 1, 2]), ("PT0S", [])],
)
async def test_by_duration_starts_at_the_first_record_that_young(broker, topic, duration, expected):
    await write_aged(broker, topic, [3, 2, 1])
    async with consumer_for(broker, topic, auto_offset_reset=f"by_duration:{duration}") as consumer:
        assert offsets(await to_end(consumer)) == expected


async def test_by_duration_also_follows_an_offset_outside_the_log(broker, topic, tp):
    await write_aged(broker, topic, [3, 1])
    config = {
        "bootstrap.servers": broker.bootstrap_servers,
        "auto.offset.reset": "by_duration:PT2H",
    }
    async with Consumer.from_config(config) as consumer:
        consumer.assign([tp])
        consumer.seek(tp, 99)
        assert offsets(await take(consumer, 1)) == [1]


@pytest.mark.parametrize("policy", ["by_duration", "by_duration:1h", "by_duration:-PT1H", 5, "x"])
def test_a_policy_that_is_misspelt_is_refused_with_an_example(policy):
    with pytest.raises(ConfigError, match=r"auto_offset_reset.*PT"):
        Consumer(bootstrap_servers="localhost:9092", auto_offset_reset=policy)


async def test_a_second_truncation_is_noticed_before_anything_is_fetched(embedded, caplog):
    partition = TopicPartition("t", 0)
    await write(embedded, "t", 10, batch_size=1)
    async with consumer_for(embedded, "t", metadata_max_age_ms=50) as consumer:
        await take(consumer, 10)
        consumer.pause(partition)
        for count, end in enumerate([8, 5], 1):
            embedded.truncate("t", 0, end)
            await eventually(lambda count=count: len(warnings(caplog, "truncated")) == count)
        await write(embedded, "t", [b"new"] * 6)
        consumer.resume(partition)
        assert offsets(await take(consumer, 6)) == [5, 6, 7, 8, 9, 10]


async def test_a_topic_that_is_being_created_is_read_whole_however_old_its_records(embedded):
    def still_creating(reply):
        for topic in reply.topics:
            topic.error_code, topic.partitions = LeaderNotAvailableError.code, []

    await write_aged(embedded, "t", [1])
    creating = embedded.rewrite("Metadata", still_creating, times=None)
    settings = {"auto_offset_reset": "latest", "allow_auto_create_topics": True}
    async with consumer_for(embedded, "t", **settings) as consumer:
        await eventually(lambda: consumer._subscription.is_ready)
        creating.release()
        assert offsets(await take(consumer, 1)) == [0]


async def test_an_assigned_retry_topic_is_read_whole_although_its_end_was_found(broker, topic):
    retry, group, handled = await broker.create_topic(), unique_name("group"), []
    partitions = [TopicPartition(topic, 0), TopicPartition(retry, 0)]
    await write(broker, topic, [b"order"])
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        options = {"retry_topics": {retry: 0}, "producer": producer}
        async with consumer_for(broker, group_id=group, enable_auto_commit=False) as first:
            first.assign(partitions)
            first.pause(partitions[1])
            failing = asyncio.create_task(first.process(lambda record: 1 / 0, **options))
            await eventually(lambda: producer.metrics().records_sent)
        await failing
        async with consumer_for(broker, group_id=group, auto_offset_reset="latest") as second:
            second.assign(partitions)
            assert await second.position(partitions[1]) == 1
            handling = asyncio.create_task(second.process(handled.append, **options))
            await eventually(lambda: values(handled) == [b"order"])
        await handling
