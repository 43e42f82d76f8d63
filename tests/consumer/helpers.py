"""Filling topics, reading them with a deadline, and looking at fetches on the wire."""

import asyncio

from aiokafkalite import Consumer, Producer

DEADLINE = 30
QUICK = {
    "auto_offset_reset": "earliest",
    "fetch_max_wait_ms": 20,
    "retry_backoff_ms": 5,
    "retry_backoff_max_ms": 50,
    "reconnect_backoff_ms": 5,
}


def consumer_for(kafka, *topics, **settings):
    return Consumer(*topics, bootstrap_servers=kafka.bootstrap_servers, **QUICK | settings)


async def write(kafka, topic, values, partitions=(0,), **settings):
    """Write `values`, or that many numbers, to each of `partitions`."""
    values = numbers(values) if isinstance(values, int) else values
    settings = {"linger_ms": 1000, "enable_idempotence": False} | settings
    async with Producer(bootstrap_servers=kafka.bootstrap_servers, **settings) as producer:
        for partition in partitions:
            for value in values:
                await producer.send(topic, value, partition=partition)


async def recreate(kafka, topic, values):
    await kafka.delete_topic(topic)
    await kafka.create_topic(name=topic)
    await write(kafka, topic, values)


def knows(consumer, topic):
    return topic in consumer._lifecycle.core.router.metadata.snapshot.topics


def numbers(count, size=0):
    return [(b"%d" % number).ljust(size, b".") for number in range(count)]


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, DEADLINE)


async def take(consumer, count):
    """Poll until exactly `count` records have come."""
    records = []
    async with asyncio.timeout(DEADLINE):
        while len(records) < count:
            records += await consumer.poll(DEADLINE, count - len(records))
    return records


async def to_end(consumer):
    async with asyncio.timeout(DEADLINE):
        return [record async for record in consumer.until_end()]


async def waiting(awaitable):
    """Start a task, and let it run up to its first real wait."""
    task = asyncio.ensure_future(awaitable)
    for _ in range(5):
        await asyncio.sleep(0)
    assert not task.done()
    return task


def offsets(records, partition=None):
    return [record.offset for record in records if partition in (None, record.partition)]


def values(records):
    return [record.value for record in records]


def asked(request):
    """The offset that a Fetch request gives for each partition that it lists."""
    return {p.partition: p.fetch_offset for topic in request.topics for p in topic.partitions}


def answers(reply):
    """The partitions of a Fetch reply."""
    return [partition for topic in reply.responses for partition in topic.partitions]


def warnings(caplog, text):
    return [r for r in caplog.records if r.levelname == "WARNING" and text in r.getMessage()]
