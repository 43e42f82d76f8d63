"""One read stays near the budget, and lets other tasks run, however its records grow."""

import time

import pytest

from tests.consumer.helpers import consumer_for, write
from tests.support import batches

KIB = 1024


async def poll_sizes(consumer, total):
    sizes = []
    while sum(sizes) < total:
        sizes.append(len(await consumer.poll(30)))
        assert sizes[-1]
    return sizes


@pytest.mark.parametrize("settings", [{}, {"value_deserializer": bytearray}])
async def test_a_poll_of_compressed_records_stays_near_the_budget(broker, topic, settings):
    await write(broker, topic, [bytes(100 * KIB)] * 60, compression_type="gzip")
    async with consumer_for(broker, topic, fetch_buffer_bytes=500 * KIB, **settings) as consumer:
        assert max(await poll_sizes(consumer, 60)) <= 6


async def test_one_huge_batch_is_handed_over_in_parts(embedded):
    records = [batches.Record(n, bytes(100 * KIB)) for n in range(60)]
    embedded.append_raw("t", 0, batches.batch(records, codec=1))
    async with consumer_for(embedded, "t", fetch_buffer_bytes=500 * KIB) as consumer:
        assert await poll_sizes(consumer, 60) == [5] * 12


async def test_a_slow_deserializer_does_not_hold_the_loop_for_a_whole_poll(embedded):
    await write(embedded, "t", 60)
    async with consumer_for(embedded, "t", value_deserializer=lambda _: time.sleep(0.002)) as c:
        assert max(await poll_sizes(c, 60)) <= 10
