"""No partition waits for another's long poll or bytes, and nothing is fetched twice for that."""

import asyncio
from collections import Counter

import pytest

from aiokafkalite import Producer, TopicPartition
from aiokafkalite._consumer.fetch import ends
from tests.consumer.helpers import consumer_for, numbers, offsets, soon, take, write
from tests.support.waiting import eventually

KIB = 1024
PATIENT = {"fetch_max_wait_ms": 60_000}
"""A long poll that outlasts every deadline of these tests."""


async def long_poll_waits(proxy):
    await eventually(lambda: any(not each.reply for each in proxy.requests("Fetch")))


async def process_until(consumer, handler, condition, **options):
    task = asyncio.create_task(consumer.process(handler, **options))
    try:
        await eventually(condition)
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_a_long_poll_holds_up_no_partition_that_is_resumed_sought_or_assigned(broker, proxy):
    topic = await broker.create_topic(3)
    empty, full, other = (TopicPartition(topic, index) for index in range(3))
    await write(broker, topic, 3, [1, 2])
    async with consumer_for(proxy, **PATIENT) as consumer:
        consumer.assign([empty, full])
        consumer.pause(full)
        await long_poll_waits(proxy)
        consumer.resume(full)
        consumer.assign([empty, full, other])
        records = await take(consumer, 6)
        assert offsets(records, 1) == offsets(records, 2) == [0, 1, 2]
        consumer.seek(full, 1)
        assert offsets(await take(consumer, 2), 1) == [1, 2]


async def test_a_late_partition_with_nothing_yet_gets_its_next_record(broker, proxy):
    topic = await broker.create_topic(2)
    late = TopicPartition(topic, 1)
    async with consumer_for(proxy, fetch_max_wait_ms=20_000) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        await long_poll_waits(proxy)
        consumer.assign([TopicPartition(topic, 0), late])
        await eventually(lambda: consumer.highwater(late) == 0)
        await write(broker, topic, 1, [1])
        assert offsets(await take(consumer, 1), 1) == [0]
        assert not proxy.requests("Fetch")[0].reply


async def test_process_on_a_full_partition_does_not_wait_for_an_empty_one(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, numbers(600, 200), batch_size=2 * KIB)
    seen = []

    async def handler(record):
        await asyncio.sleep(0.001)
        seen.append(record.offset)

    settings = PATIENT | {"max_partition_fetch_bytes": 8 * KIB}
    async with consumer_for(broker, topic, **settings) as consumer:
        await process_until(consumer, handler, lambda: len(seen) == 600, max_ahead=10)
    assert sorted(seen) == list(range(600))


async def by_process(consumer, partitions, count):
    done = Counter()

    async def handler(record):
        await asyncio.sleep(0.002)
        done[record.partition] += 1

    total = len(partitions) * count
    await process_until(consumer, handler, lambda: done.total() == total, max_ahead=5)


async def by_choosing(consumer, partitions, count):
    for offset in range(count):
        for partition in partitions:
            assert (await soon(consumer.getone(partition))).offset == offset


async def by_pausing(consumer, partitions, count):
    consumer.pause(*partitions)
    for first in range(0, count, 10):
        for partition in partitions:
            consumer.resume(partition)
            assert offsets(await take(consumer, 10)) == list(range(first, first + 10))
            consumer.pause(partition)


async def check_each_byte_is_fetched_about_once(kafka, read):
    topic = await kafka.create_topic(12)
    await write(kafka, topic, numbers(100, KIB), range(12), batch_size=5 * KIB)
    partitions = [TopicPartition(topic, index) for index in range(12)]
    async with consumer_for(kafka, fetch_buffer_bytes=400 * KIB, fetch_max_wait_ms=100) as consumer:
        consumer.assign(partitions)
        await read(consumer, partitions, 100)
        metrics = consumer.metrics()
    assert metrics.bytes_fetched < 1.25 * 1200 * KIB


@pytest.mark.parametrize("read", [by_process, by_choosing, by_pausing])
async def test_each_byte_is_fetched_about_once(broker, read):
    await check_each_byte_is_fetched_about_once(broker, read)


async def test_each_byte_is_fetched_about_once_from_three_brokers(cluster):
    await check_each_byte_is_fetched_about_once(cluster, by_process)


async def test_batches_larger_than_a_partitions_part_do_not_come_one_fetch_at_a_time(broker, proxy):
    topic = await broker.create_topic(40)
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        for partition in range(40):
            await producer.send(topic, bytes((30 + partition) * KIB), partition=partition)
    async with consumer_for(proxy, topic, fetch_buffer_bytes=4096 * KIB, **PATIENT) as consumer:
        await take(consumer, 40)
    assert len(proxy.requests("Fetch")) < 10


@pytest.mark.parametrize("how", ["in turn", "paused", "chosen", "process"])
async def test_only_a_reader_that_takes_all_partitions_in_turn_gets_whole_parts(broker, proxy, how):
    topic = await broker.create_topic(12)
    await write(broker, topic, numbers(100, KIB), range(12), batch_size=5 * KIB)
    partitions = [TopicPartition(topic, index) for index in range(12)]
    limits = {"fetch_buffer_bytes": 400 * KIB, "max_partition_fetch_bytes": 64 * KIB}
    async with consumer_for(proxy, **limits) as consumer:
        consumer.assign(partitions)
        if how == "paused":
            consumer.pause(partitions[0])
        if read := {"chosen": by_choosing, "process": by_process}.get(how):
            await read(consumer, partitions, 100)
        else:
            await take(consumer, 800)
    fetches = [each.message for each in proxy.requests("Fetch")]
    parts = [p for fetch in fetches for t in fetch.topics for p in t.partitions]
    largest = max(p.partition_max_bytes for p in parts if p.fetch_offset < 60)
    assert (largest > 32 * KIB) == (how == "in turn")


async def test_stuck_partitions_whose_batches_fill_the_budget_give_way(broker):
    topic = await broker.create_topic(7)
    await write(broker, topic, numbers(90, KIB), range(6), batch_size=32 * KIB)
    begun, done = set(), []

    async def handler(record):
        begun.add(record.partition)
        if record.partition < 6:
            await asyncio.Event().wait()
        done.append(record.offset)

    async with consumer_for(broker, topic, fetch_buffer_bytes=128 * KIB) as consumer:
        task = asyncio.create_task(process_until(consumer, handler, lambda: done, max_ahead=2))
        await eventually(lambda: len(begun) == 6)
        await write(broker, topic, 1, [6])
        await task


@pytest.mark.parametrize("isolation_level", ["read_committed", "read_uncommitted"])
async def test_the_lag_of_partitions_that_are_not_fetched_stays_current(
    broker, proxy, monkeypatch, isolation_level
):
    monkeypatch.setattr(ends, "INTERVAL", 0.05)
    topic = await broker.create_topic(3)
    paused, backlogged, idle = (TopicPartition(topic, index) for index in range(3))
    await write(broker, topic, numbers(10, KIB), [1], batch_size=1)
    settings = {"max_partition_fetch_bytes": KIB, "isolation_level": isolation_level}
    async with consumer_for(proxy, **settings) as consumer:
        consumer.assign([paused, backlogged, idle])
        consumer.pause(paused)
        await eventually(lambda: consumer.metrics().lag == {paused: 0, backlogged: 10, idle: 0})
        await write(broker, topic, 5, [0, 1])
        await eventually(lambda: consumer.metrics().lag == {paused: 5, backlogged: 15, idle: 0})
        assert consumer.highwater(paused) == 5
    (asked,) = proxy.requests("ListOffsets")[-1].message.topics
    assert [entry.partition_index for entry in asked.partitions] == [0, 1]


async def test_no_end_is_asked_for_between_a_partitions_fetches_or_after_the_last(
    broker, proxy, monkeypatch
):
    monkeypatch.setattr(ends, "INTERVAL", 0.001)
    topic = await broker.create_topic(2)
    paused, idle = TopicPartition(topic, 0), TopicPartition(topic, 1)
    async with consumer_for(proxy, fetch_max_wait_ms=1) as consumer:
        consumer.assign([paused, idle])
        consumer.pause(paused)
        await write(broker, topic, 1, [0, 1])
        await take(consumer, 1)
        await eventually(lambda: consumer.highwater(paused) == 1)
        before = len(proxy.requests("ListOffsets"))
        await eventually(lambda: len(proxy.requests("ListOffsets")) > before + 50)
    asked = [each.message.topics[0].partitions for each in proxy.requests("ListOffsets")[before:]]
    assert {entry.partition_index for entries in asked for entry in entries} == {0}


async def test_the_lag_of_a_partition_that_waits_for_the_budget_stays_current(broker, monkeypatch):
    monkeypatch.setattr(ends, "INTERVAL", 0.05)
    topic = await broker.create_topic(2)
    large, waiting = TopicPartition(topic, 0), TopicPartition(topic, 1)
    await write(broker, topic, numbers(1, 256 * KIB), [0])
    async with consumer_for(broker, fetch_buffer_bytes=128 * KIB) as consumer:
        consumer.assign([large])
        await eventually(lambda: consumer.metrics().bytes_fetched)
        fetched = consumer.metrics().bytes_fetched
        consumer.assign([large, waiting])
        await eventually(lambda: consumer.metrics().lag == {large: 1, waiting: 0})
        await write(broker, topic, 5, [1])
        await eventually(lambda: consumer.metrics().lag == {large: 1, waiting: 5})
        assert consumer.metrics().bytes_fetched == fetched


async def test_the_ends_of_many_partitions_are_refreshed_in_turns(broker, proxy, monkeypatch):
    monkeypatch.setattr(ends, "INTERVAL", 0.05)
    monkeypatch.setattr(ends, "PER_ROUND", 2)
    topic = await broker.create_topic(5)
    partitions = [TopicPartition(topic, index) for index in range(5)]
    async with consumer_for(proxy) as consumer:
        consumer.assign(partitions)
        consumer.pause(*partitions)
        await eventually(lambda: consumer.metrics().lag == dict.fromkeys(partitions, 0))
        before = len(proxy.requests("ListOffsets"))
        await write(broker, topic, 3, range(5))
        await eventually(lambda: consumer.metrics().lag == dict.fromkeys(partitions, 3))
    asked = [each.message.topics[0].partitions for each in proxy.requests("ListOffsets")[before:]]
    assert max(map(len, asked)) == 2


async def test_many_partitions_that_cannot_be_read_give_one_warning(embedded_broker, caplog):
    topic = await embedded_broker.create_topic(20)
    # Enough for ten failures of each, even if they come to be asked about one by one.
    embedded_broker.kafka.fail("ListOffsets", "LEADER_NOT_AVAILABLE", times=220)
    backoff = {"retry_backoff_ms": 1, "retry_backoff_max_ms": 1}
    await write(embedded_broker, topic, 1, range(20))
    async with consumer_for(embedded_broker, topic, **backoff) as consumer:
        await take(consumer, 20)
    assert caplog.text.count("still trying") == 1
