"""A topic with a share group, and members of it."""

import asyncio
import contextlib
from dataclasses import dataclass

from aiokafkalite import Admin, ShareConsumer
from tests.consumer.helpers import QUICK, soon, write
from tests.support.real import unique_name

SHORT_LOCK = {"share.record.lock.duration.ms": 1000}
_SETTINGS = {name: value for name, value in QUICK.items() if name != "auto_offset_reset"}


@dataclass
class Queue:
    kafka: object
    topic: str
    group: str

    def member(self, via=None, **settings):
        servers = (via or self.kafka).bootstrap_servers
        return ShareConsumer(
            self.topic, group_id=self.group, bootstrap_servers=servers, **_SETTINGS | settings
        )

    async def write(self, values, partitions=(0,), **settings):
        await write(self.kafka, self.topic, values, partitions, **settings)

    async def remaining(self, partitions=(0,)):
        """Accept all that is on offer, and return each one's value and delivery count."""
        await self.write([b"end"], partitions)
        found, ends = [], set()
        async with self.member() as consumer, asyncio.timeout(30):
            while len(ends) < len(partitions):
                for record in await consumer.poll(30):
                    if record.value == b"end":
                        ends.add(record.partition)
                    else:
                        found.append((record.value, record.delivery_count))
                    consumer.accept(record)
            await consumer.commit()
        return sorted(found)


async def make_queue(kafka, values=0, config=None, partitions=1):
    queue = Queue(kafka, await kafka.create_topic(partitions), unique_name("group"))
    await configure(kafka, queue.group, {"share.auto.offset.reset": "earliest", **(config or {})})
    if values:
        await queue.write(values, range(partitions))
    return queue


async def configure(kafka, group, config):
    async with Admin(bootstrap_servers=kafka.bootstrap_servers) as admin:
        await admin.alter_configs(group=group, config=config)


@contextlib.asynccontextmanager
async def processing(consumer, handler, **options):
    """Run `process` on a consumer that is started for the block."""
    async with consumer:
        task = asyncio.create_task(consumer.process(handler, **options))
        try:
            yield task
        finally:
            await consumer.stop()
            await soon(task)


async def read(consumer, count):
    """Return the records of one poll, which must be `count`."""
    records = await consumer.poll(30, count)
    assert len(records) == count
    return records


def logged(caplog, text):
    return [each.getMessage() for each in caplog.records if text in each.getMessage()]
