"""What `metrics()` says of records that were read but are not finished."""

import asyncio
import dataclasses
import sys
import threading

from aiokafkalite.metrics import ConsumerMetrics
from tests.consumer.process.scenes import Gated, distinct
from tests.support.waiting import eventually


def lag(consumer):
    return sum(consumer.metrics().lag.values())


async def test_records_in_stuck_handlers_and_behind_them_are_lag(scene):
    await scene.fill([b"stuck", b"free"] * 10)
    handler = Gated(0)
    async with scene.processing(handler) as consumer:
        await eventually(lambda: len(handler.finished) == 10)
        assert (lag(consumer), consumer.metrics().handlers_running) == (10, 1)
        await eventually(lambda: consumer.metrics().oldest_unfinished_age_s > 0.05)
        handler.release()
        await eventually(lambda: len(handler.finished) == 20)
        metrics = consumer.metrics()
    assert set(metrics.lag.values()) == {0}
    assert (metrics.handlers_running, metrics.oldest_unfinished_age_s) == (0, 0)


async def test_a_batch_is_lag_while_it_is_gathered(scene):
    await scene.fill(distinct(10), partitions=2)
    async with scene.batching(len, max_wait=600) as consumer:
        await eventually(lambda: consumer.metrics().records_consumed == 10)
        assert lag(consumer) == 10
        assert consumer.metrics().oldest_unfinished_age_s > 0


async def test_polled_records_are_lag_until_the_next_read_or_their_commit(scene):
    await scene.fill(distinct(10))
    async with scene.consumer() as consumer:
        assert len(await consumer.poll(30, 4)) == 4
        assert lag(consumer) == 10
        assert consumer.metrics().oldest_unfinished_age_s > 0
        assert len(await consumer.poll(30, 1)) == 1
        assert lag(consumer) == 6
        await consumer.commit()
        assert lag(consumer) == 5


async def test_another_thread_may_ask_while_records_and_partitions_come_and_go(scene):
    await scene.fill(distinct(1000), partitions=8)
    handler, done = Gated(), threading.Event()

    def scrape():
        while not done.is_set():
            assert lag(consumer) >= 0

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    consumer = scene.consumer()
    scraping = asyncio.create_task(asyncio.to_thread(scrape))
    try:
        async with consumer:
            work = asyncio.create_task(consumer.process(handler))
            await eventually(lambda: len(handler.finished) == 1000)
        await work
    finally:
        done.set()
        sys.setswitchinterval(interval)
        await scraping


def test_the_figures_of_handlers_need_not_be_given():
    new = {
        "handlers_running",
        "records_retried",
        "records_dead_lettered",
        "oldest_unfinished_age_s",
    }
    given = {
        field.name: 0 for field in dataclasses.fields(ConsumerMetrics) if field.name not in new
    }
    assert [getattr(ConsumerMetrics(**given), name) for name in new] == [0] * 4
