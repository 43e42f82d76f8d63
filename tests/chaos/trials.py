"""Faults that need a topic and clients of their own, and run beside the scenarios.

Each trial notes which records were due within a bound and which came, for the checker to compare.
"""

import asyncio
import contextlib
import itertools
import time

from aiokafkalite import Consumer, Producer
from aiokafkalite.errors import DeliveryError
from tests.chaos import history
from tests.chaos.checker import RECOVERY_BOUND
from tests.chaos.scenario import PROTOCOLS, client_settings


def _value(record, size=0):
    return f"{record} ".encode().ljust(size)


async def _until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


class Trials:
    def __init__(self, target, writer, slack):
        self._cluster, self._pace, self._writer = target.cluster, target.pace, writer
        self._bound = RECOVERY_BOUND + slack
        self._direct = {"bootstrap_servers": target.cluster.bootstrap_servers}

    async def recreate_topic(self, gap):
        """Groups at `latest` read all of the new topic: both protocols, by name and by pattern."""
        topic = await self._cluster.create_topic(2)
        settings = self._direct | {"metadata_max_age_ms": 500, "allow_auto_create_topics": False}
        read = {}
        async with contextlib.AsyncExitStack() as stack:
            for protocol, way in itertools.product(PROTOCOLS, ("topics", "pattern")):
                name = f"{protocol}-{way}"
                own = {"group_id": f"{topic}-{name}", "group_protocol": protocol}
                if protocol == "classic":
                    own["heartbeat_interval_ms"] = 200
                consumer = Consumer(**settings, **own)
                consumer.subscribe(**{way: topic})
                read[name] = await stack.enter_async_context(_reading(consumer))
            async with asyncio.timeout(2 * self._bound):
                while not all(read.values()):
                    await self._write(topic, range(2))
                    await asyncio.sleep(0.2)
            await self._cluster.delete_topic(topic)
            await asyncio.sleep(gap)
            await self._cluster.create_topic(2, name=topic)
            await self._write(topic, due := range(100, 110))
            await _until(lambda: all({*due} <= {*each} for each in read.values()), self._bound)
        for name, came in read.items():
            self._writer.write(history.Trial("recreated topic", name, [*due], came))
        await self._cluster.delete_topic(topic)

    async def skew_key(self):
        """One slow key has a backlog far past the budget, and another partition must not wait."""
        topic = await self._cluster.create_topic(2)
        await self._write(topic, range(9000), partition=0, size=300)
        slow, quick, due = [], [], range(9000, 9100)

        async def handle(record):
            if record.partition == 0:
                await asyncio.sleep(0.1)
            (quick if record.partition else slow).append(history.record_id(record.value))

        settings = {"auto_offset_reset": "earliest", "fetch_buffer_bytes": 1024 * 1024}
        consumer = Consumer(topic, **self._direct, **settings)
        async with consumer, _running(consumer.process(handle)):
            await _until(lambda: len(slow) >= 5, self._bound)
            await self._write(topic, due, partition=1)
            await _until(lambda: len(quick) >= len(due), self._bound)
        self._writer.write(history.Trial("skewed key", "process", [*due], quick))
        await self._cluster.delete_topic(topic)

    async def carry_backlog(self, servers, bytes_per_second):
        """One fetch and one send each take the slow link to `servers` longer than a timeout."""
        settings = client_settings(self._pace) | {"bootstrap_servers": servers}
        seconds = 1.5 * settings["request_timeout_ms"] / 1000
        due, bound = range(100), 2 * seconds + self._bound
        size = round(seconds * bytes_per_second / len(due))
        topic = await self._cluster.create_topic(1)
        await self._write(topic, due, partition=0, size=size)
        acknowledged = []

        async def send():
            own = {"batch_size": 1_000_000, "delivery_timeout_ms": round(bound * 1000)}
            async with Producer(**settings, **own, linger_ms=100) as producer:
                sent = [await producer.send(topic, _value(100 + each, size)) for each in due]
                for record, delivery in zip(due, sent, strict=True):
                    with contextlib.suppress(DeliveryError):
                        await delivery
                        acknowledged.append(record)

        async with _reading(Consumer(topic, **settings, auto_offset_reset="earliest")) as read:
            await asyncio.gather(send(), _until(lambda: len(read) >= len(due), bound))
        self._writer.write(history.Trial("slow link", "consumer", [*due], read))
        self._writer.write(history.Trial("slow link", "producer", [*due], acknowledged))
        await self._cluster.delete_topic(topic)

    async def _write(self, topic, records, partition=None, size=0):
        async with Producer(**self._direct, batch_size=16_384) as producer:
            for record in records:
                place = record % 2 if partition is None else partition
                await producer.send(topic, _value(record, size), "key", place)


@contextlib.asynccontextmanager
async def _running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


@contextlib.asynccontextmanager
async def _reading(consumer):
    """Give a list that grows by the id of each record which `consumer` reads."""
    read = []

    async def follow():
        async for record in consumer:
            read.append(history.record_id(record.value))

    async with consumer, _running(follow()):
        yield read
