"""The ways to read, and how they take cancellation, overlap and stopping."""

import asyncio
import contextlib
import itertools
import time
from datetime import timedelta

import anyio
import pytest

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite.errors import ClientStateError
from tests.consumer.helpers import (
    consumer_for,
    numbers,
    offsets,
    soon,
    take,
    to_end,
    values,
    waiting,
    write,
)
from tests.support.waiting import eventually

READS = {
    "poll": lambda consumer: consumer.poll(60),
    "getmany": lambda consumer: consumer.getmany(timeout_ms=60_000),
    "getone": lambda consumer: consumer.getone(),
    "iteration": anext,
}


async def test_a_subscription_without_a_group_reads_every_partition_in_order(broker):
    topic = await broker.create_topic(3)
    await write(broker, topic, 1200, range(3), batch_size=4096)
    async with consumer_for(broker, topic) as consumer:
        records = await take(consumer, 3600)
        assert await consumer.poll(0.05) == []
        assert consumer.subscription() == {topic}
        assert consumer.assignment() == {(topic, 0), (topic, 1), (topic, 2)}
        metrics = consumer.metrics()
    for partition in range(3):
        assert [r.value for r in records if r.partition == partition] == numbers(1200)
    assert (metrics.records_consumed, metrics.assigned_partitions) == (3600, 3)
    assert metrics.bytes_fetched > 3600
    assert set(metrics.lag.values()) == {0}


async def test_a_record_has_all_that_was_sent(broker, topic):
    headers = [("a", b"1"), ("a", None), ("b", b"")]
    async with Client(bootstrap_servers=broker.bootstrap_servers) as client:
        async with Producer(client=client) as producer:
            await producer.send(topic, None, key=b"k", timestamp_ms=1234, headers=headers)
        async with Consumer(topic, client=client, auto_offset_reset="earliest") as consumer:
            record = await soon(consumer.getone())
    assert (record.topic, record.partition, record.offset) == (topic, 0, 0)
    assert (record.key, record.value, list(record.headers)) == (b"k", None, headers)
    assert (record.timestamp, record.timestamp_type, record.leader_epoch) == (1234, 0, 0)


async def test_the_ways_to_read_can_be_mixed(broker, topic, tp):
    await write(broker, topic, 30)
    async with consumer_for(broker, topic, max_poll_records=4) as consumer:
        records = [await soon(consumer.getone()), await anext(consumer)]
        records += await consumer.poll(timedelta(seconds=5))
        assert len(records) == 6
        records += await consumer.poll(5, max_records=7)
        records += (await consumer.getmany(timeout_ms=5000))[tp]
        assert len(records) == await consumer.position(tp) == 17
        async for record in consumer:
            records.append(record)
            break
        assert consumer.metrics().records_consumed == 18
        records += await to_end(consumer)
    assert offsets(records) == list(range(30))


async def test_getone_and_getmany_keep_to_the_partitions_given(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, 4, range(2))
    async with consumer_for(broker, topic) as consumer:
        first, second = sorted(await consumer.wait_for_assignment())
        chosen = [await soon(consumer.getone(tp)) for tp in (second, first, second)]
        assert [(r.partition, r.offset) for r in chosen] == [(1, 0), (0, 0), (1, 1)]
        found = await consumer.getmany(second, timeout_ms=5000)
        assert {tp: offsets(records) for tp, records in found.items()} == {second: [2, 3]}
        assert await consumer.getmany(second) == {}
        assert offsets(await take(consumer, 3), 0) == [1, 2, 3]


async def test_until_end_stops_at_the_ends_seen_when_it_began(broker):
    topic = await broker.create_topic(3)
    await write(broker, topic, 5, range(2))
    async with consumer_for(broker, topic) as consumer:
        iteration = consumer.until_end()
        records = [await soon(anext(iteration))]
        await write(broker, topic, 5, range(3))
        async with asyncio.timeout(30):
            records += [record async for record in iteration]
        assert [offsets(records, p) for p in range(3)] == [[0, 1, 2, 3, 4]] * 2 + [[]]
        assert len(await to_end(consumer)) == 15
        assert await to_end(consumer) == []


async def by_wait_for(read, delay):
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(read, delay)


async def by_cancel(read, delay):
    task = asyncio.ensure_future(read)
    await asyncio.sleep(delay)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        return await task


async def by_scope(read, delay):
    with anyio.move_on_after(delay):
        return await read


async def decode_slowly(data):
    await asyncio.sleep(0)
    return data


@pytest.mark.parametrize("cancelled", [by_wait_for, by_cancel, by_scope])
async def test_cancelled_reads_consume_nothing(broker, topic, cancelled):
    async def produce():
        async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
            for number in range(150):
                delivery = await producer.send(topic, b"%d" % number)
                if number % 5 == 0:
                    await delivery

    async def consume(read, **settings):
        records, cancellations = [], 0
        async with consumer_for(broker, topic, **settings) as consumer:
            for delay in itertools.cycle([0, 0.0001, 0.001, 0.003]):
                result = await cancelled(read(consumer), delay)
                cancellations += result is None
                records += result if isinstance(result, list) else filter(None, [result])
                if len(records) >= 150:
                    break
            assert await consumer.poll(0.03) == []
        assert cancellations > 0
        assert values(records) == numbers(150)

    async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
        tasks.create_task(produce())
        for read in (READS["poll"], anext):
            tasks.create_task(consume(read))
            tasks.create_task(consume(read, value_deserializer=decode_slowly))


@pytest.mark.parametrize("read", READS.values(), ids=READS)
async def test_an_overlapping_read_raises_and_leaves_the_first_alone(embedded, read):
    async with consumer_for(embedded, "t") as consumer:
        first = await waiting(consumer.getone())
        with pytest.raises(ClientStateError, match="Another task is reading"):
            await soon(read(consumer))
        await write(embedded, "t", [b"one"])
        assert (await soon(first)).value == b"one"


async def test_stop_ends_waiting_reads(broker, topic):
    async def iterate(consumer):
        return [record async for record in consumer]

    async def stopped(read):
        async with consumer_for(broker, topic, fetch_max_wait_ms=60_000) as consumer:
            await consumer.seek_to_end()
            task = await waiting(read(consumer))
        return await soon(task)

    assert await stopped(iterate) == []
    assert await stopped(READS["poll"]) == []
    assert await stopped(READS["getmany"]) == {}
    with pytest.raises(ClientStateError, match="stopped"):
        await stopped(READS["getone"])


async def test_stop_in_the_body_of_a_loop_ends_it_at_once(embedded):
    await write(embedded, "t", 10)
    seen = []
    async with consumer_for(embedded, "t") as consumer, asyncio.timeout(30):
        async for record in consumer:
            seen.append(record.offset)
            await consumer.stop()
    assert seen == [0]


@pytest.mark.parametrize("topic_name", ["t", "missing"])
async def test_stop_ends_an_until_end_that_is_still_finding_its_ends(embedded, topic_name):
    held = embedded.hold("ListOffsets", times=None)
    async with consumer_for(embedded, topic_name) as consumer:
        task = await waiting(to_end(consumer))
        if topic_name == "t":
            await held.wait()
    assert await task == []


async def test_an_empty_poll_always_yields(embedded):
    async with consumer_for(embedded, "t") as consumer:
        for _ in range(100):
            turned = []
            asyncio.get_running_loop().call_soon(turned.append, True)
            assert await consumer.poll(0) == []
            assert turned


@contextlib.contextmanager
def counting_turns():
    """Gives a function that tells how often the loop has come round."""
    loop, count, handle = asyncio.get_running_loop(), 0, None

    def turn():
        nonlocal count, handle
        count += 1
        handle = loop.call_soon(turn)

    turn()
    try:
        yield lambda: count
    finally:
        handle.cancel()


def block():
    time.sleep(0.003)


@pytest.mark.parametrize("read", [anext, lambda c: c.poll(5, 1)], ids=["iteration", "poll"])
async def test_a_loop_that_always_finds_records_lets_other_tasks_run(embedded, read):
    await write(embedded, "t", 21)
    async with consumer_for(embedded, "t") as consumer:
        await soon(consumer.getone())
        with counting_turns() as turns:
            for _ in range(20):
                block()
                assert await read(consumer)
            assert turns() >= 20


async def test_a_long_run_of_skipped_records_lets_other_tasks_run(embedded):
    await write(embedded, "t", [b"bad"] * 20 + [b"7"])
    seen_at = set()

    def on_error(_error):
        seen_at.add(turns())
        block()

    settings = {"value_deserializer": int, "on_deserialization_error": on_error}
    async with consumer_for(embedded, "t", **settings) as consumer:
        with counting_turns() as turns:
            assert (await soon(consumer.getone())).value == 7
    assert len(seen_at) == 20


async def test_stop_is_bounded_with_every_broker_down(proxy, topic):
    async with consumer_for(proxy, topic) as consumer:
        await eventually(lambda: len(proxy.requests("Fetch")) > 1)
        proxy.black_hole()
        poll = await waiting(consumer.poll(60))
        await asyncio.wait_for(consumer.stop(timeout=0.1), 5)
        assert await poll == []


async def test_three_hundred_starts_and_stops_leave_nothing_behind(embedded):
    await write(embedded, "t", 1)
    for number in range(300):
        async with consumer_for(embedded, "t") as consumer:
            if number % 10 == 0:
                assert (await soon(consumer.getone())).offset == 0
            for _ in range(number % 10):
                await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}
