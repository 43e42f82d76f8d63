"""What the tests of `process` share."""

import asyncio
import contextlib

from aiokafkalite import Consumer, Producer, TopicPartition
from tests.support.real import unique_name


class Scene:
    """A topic, a group, and consumers that `process` it in the background."""

    def __init__(self, broker):
        self.broker = broker
        self.servers = broker.bootstrap_servers
        self.group = unique_name("group")
        self.topic = None

    async def fill(self, keys, partitions=1):
        """Write one record for each key, whose value is its number in the whole sequence."""
        self.topic = await self.broker.create_topic(partitions)
        async with self.producer() as producer:
            await producer.send_many(self.topic, [b"%d" % n for n in range(len(keys))], keys)

    def producer(self, **settings):
        return Producer(bootstrap_servers=self.servers, **settings)

    def consumer(self, **settings):
        defaults = {
            "group_id": self.group,
            "auto_offset_reset": "earliest",
            "heartbeat_interval_ms": 50,
            "fetch_max_wait_ms": 50,
            "retry_backoff_ms": 5,
        }
        if settings.get("group_protocol") == "consumer":
            del defaults["heartbeat_interval_ms"]
        return Consumer(self.topic, bootstrap_servers=self.servers, **defaults | settings)

    @contextlib.asynccontextmanager
    async def processing(self, handler, settings=None, method="process", **options):
        async with self.consumer(**settings or {}) as consumer:
            task = asyncio.create_task(getattr(consumer, method)(handler, **options))
            try:
                yield consumer
            except BaseException:
                task.cancel()
                await asyncio.wait([task])
                raise
        await task

    def batching(self, handler, settings=None, **options):
        return self.processing(handler, settings, "process_batches", **options)

    async def contents(self, topic):
        settings = {"bootstrap_servers": self.servers, "auto_offset_reset": "earliest"}
        async with Consumer(topic, **settings, fetch_max_wait_ms=50) as consumer:
            return [record async for record in consumer.until_end()]

    async def committed(self, partition=0, topic=None):
        async with Consumer(bootstrap_servers=self.servers, group_id=self.group) as witness:
            return await witness.committed(TopicPartition(topic or self.topic, partition))


class Gated:
    """A handler that holds the records at some offsets until `release`."""

    def __init__(self, *held):
        self.begun, self.finished, self.cancelled = [], [], []
        self._held = held
        self._gate = asyncio.Event()

    async def __call__(self, record):
        self.begun.append(record.offset)
        if record.offset in self._held:
            try:
                await self._gate.wait()
            except asyncio.CancelledError:
                self.cancelled.append(record.offset)
                raise
        self.finished.append(record.offset)

    def release(self):
        self._gate.set()


def distinct(count):
    return [b"key-%d" % number for number in range(count)]
