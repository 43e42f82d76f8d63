"""What `process` holds stays near the budget, and no partition can take all of it."""

import asyncio
from collections import Counter

import pytest

from tests.consumer.helpers import numbers, write
from tests.support.waiting import eventually

KIB = 1024


class Stuck:
    """A handler that holds the records of the first `count` partitions until the gate opens."""

    def __init__(self, count):
        self.gate, self.begun, self.done, self._count = asyncio.Event(), set(), Counter(), count

    async def __call__(self, record):
        self.begun.add(record.partition)
        if record.partition < self._count:
            await self.gate.wait()
        self.done[record.partition] += 1


@pytest.mark.parametrize("hot", [1, 7])
async def test_stuck_partitions_leave_memory_for_a_quick_one(scene, hot):
    scene.topic = await scene.broker.create_topic(hot + 1)
    await write(scene.broker, scene.topic, numbers(300, 4 * KIB), range(hot), batch_size=16 * KIB)
    handler, settings = Stuck(hot), {"fetch_buffer_bytes": 512 * KIB}
    async with scene.processing(handler, settings, ordering="partition") as consumer:
        await eventually(lambda: len(handler.begun) == hot)
        await eventually(lambda: consumer.metrics().records_consumed >= 60)
        await write(scene.broker, scene.topic, numbers(100, 4 * KIB), [hot], batch_size=16 * KIB)
        await eventually(lambda: handler.done[hot] == 100)
        assert (consumer.metrics().records_consumed - 100) * 4 * KIB <= 512 * KIB
        handler.gate.set()
        await eventually(lambda: handler.done.total() == 300 * hot + 100)


@pytest.mark.parametrize("partitions", [1, 20])
async def test_compressed_records_count_at_their_full_size(scene, partitions):
    scene.topic = await scene.broker.create_topic(partitions)
    values = [bytes(100 * KIB)] * (60 // partitions)
    await write(scene.broker, scene.topic, values, range(partitions), compression_type="gzip")
    done, held = [], []

    async def handler(record):
        held.append(consumer.metrics().records_consumed - len(done))
        await asyncio.sleep(0.002)
        done.append(record.offset)

    async with scene.processing(handler, {"fetch_buffer_bytes": 1000 * KIB}) as consumer:
        await eventually(lambda: len(done) == 60)
    assert max(held) <= 11


async def test_records_stay_as_bytes_while_every_handler_has_plenty_queued(scene):
    scene.topic = await scene.broker.create_topic(1)
    await write(scene.broker, scene.topic, numbers(3000))
    done, ahead = [], []

    async def handler(record):
        ahead.append(consumer.metrics().records_consumed - len(done))
        await asyncio.sleep(0)
        done.append(record.offset)

    async with scene.processing(handler, ordering="none", concurrency=4) as consumer:
        await eventually(lambda: len(done) == 3000)
    assert max(ahead) < 1000
