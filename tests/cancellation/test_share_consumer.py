import asyncio
from functools import partial

import pytest

from tests.cancellation.driver import covers, sweep
from tests.cancellation.test_consumer import slowly
from tests.consumer.helpers import numbers, soon, values
from tests.share.queues import make_queue
from tests.support.waiting import eventually


@pytest.fixture
def broker(embedded_broker):
    return embedded_broker


COUNT = 2


def covering(*methods):
    return covers(*(f"ShareConsumer.{method}" for method in methods))


async def by_poll(consumer, seen):
    while len(seen) < COUNT:
        seen += await consumer.poll(30, 1)


async def by_iteration(consumer, seen):
    while len(seen) < COUNT:
        seen.append(await anext(consumer))


@covering("poll", "__anext__")
@pytest.mark.parametrize(("read", "deserializer"), [(by_poll, None), (by_iteration, slowly)])
async def test_a_cancelled_read_takes_and_settles_nothing(broker, read, deserializer):
    queue, handed = await make_queue(broker), 0
    async with queue.member(value_deserializer=deserializer) as consumer:
        for cut in sweep():
            await queue.write(COUNT)
            await cut(partial(read, consumer, seen := []))
            await consumer.commit()
            metrics = consumer.metrics()
            assert metrics.records_accepted <= metrics.records_consumed == handed + len(seen), cut
            await soon(read(consumer, seen))
            assert values(seen) == numbers(COUNT), cut
            handed += COUNT


@covering("commit")
async def test_a_cancelled_commit_is_still_sent(broker):
    queue = await make_queue(broker, 200)
    async with queue.member() as consumer:
        for count, cut in enumerate(sweep(), 1):
            consumer.accept(await consumer.poll(30, 1))
            await cut(consumer.commit)
            await consumer.commit()
            assert consumer.metrics().records_accepted == count, cut


@covering("process")
async def test_a_cancelled_process_releases_what_it_has_not_finished(broker):
    queue, finished = await make_queue(broker), []

    async def handle(record):
        await asyncio.sleep(0.001)
        if record.value == b"last":
            consumer.accept(record)
            finished.append(record.offset)
            raise asyncio.CancelledError  # It ends the call, and leaves the consumer running.
        finished.append(record.offset)

    async def process():
        with pytest.raises(RuntimeError, match="was cancelled"):
            await consumer.process(handle, concurrency=1)

    async with queue.member() as consumer:
        for count, cut in enumerate(sweep(), 1):
            await queue.write([b"first", b"last"])
            await cut(process)
            while len(finished) < 2 * count:
                finished += [record.offset for record in await consumer.poll(0.05)]
            await consumer.poll(0)
            await consumer.commit()
            assert sorted(finished) == list(range(2 * count)), cut
            assert consumer.metrics().records_accepted == 2 * count, cut


@covering("start", "stop", "__aenter__", "__aexit__")
@covering("wait_for_assignment", "ping", "partitions_for")
async def test_a_cancelled_block_leaves_nothing_running_and_acquires_nothing(broker):
    queue = await make_queue(broker, 1)

    async def block(consumer):
        async with consumer:
            await consumer.wait_for_assignment()
            await consumer.ping()
            await consumer.partitions_for(queue.topic)

    for cut in sweep():
        await cut(partial(block, consumer := queue.member()))
        await eventually(lambda consumer=consumer: repr(consumer).endswith(("new>", "stopped>")))
    assert await queue.remaining() == [(b"0", 1)]
