"""What is committed while handlers finish out of order, partitions move and the consumer stops."""

import asyncio
import contextlib

import anyio
import pytest

from aiokafkalite import RebalanceListener, TopicPartition
from tests.consumer.process.scenes import Gated, Scene, distinct
from tests.support.waiting import eventually


async def test_with_all_but_offset_3_finished_the_commit_is_3(scene):
    await scene.fill(distinct(10))
    handler = Gated(3)
    async with scene.processing(handler, {"auto_commit_interval_ms": 10}) as consumer:
        await eventually(lambda: len(handler.finished) == 9)
        await eventually(lambda: consumer.metrics().commits)
        await consumer.commit()
        assert await scene.committed() == 3
        handler.release()

        async def is_at_the_end():
            return await scene.committed() == 10

        await eventually(is_at_the_end)


async def test_a_handler_from_an_earlier_ownership_cannot_move_the_commit(proxy, broker):
    scene = Scene(broker)
    await scene.fill(distinct(100))
    old, lost = Gated(10), asyncio.Event()

    class Listener(RebalanceListener):
        def on_partitions_lost(self, partitions):
            lost.set()

    direct, scene.servers = scene.servers, proxy.bootstrap_servers
    settings = {"session_timeout_ms": 600, "auto_commit_interval_ms": 10}
    async with scene.processing(old, settings, max_ahead=11) as first:
        first.subscribe([scene.topic], listener=Listener())
        await eventually(lambda: 10 in old.begun)
        proxy.refuse()
        proxy.cut()
        scene.servers, new = direct, Gated()
        async with scene.processing(new):
            await eventually(lambda: 99 in new.finished)
        assert await scene.committed() == 100

        proxy.restore()
        await asyncio.wait_for(lost.wait(), 30)
        (partition,) = await first.wait_for_assignment()
        assert await first.position(partition) == 100
        old.release()
        await eventually(lambda: 10 in old.finished)
        await first.commit()
    assert await scene.committed() == 100


async def test_stop_waits_for_handlers_and_commits_them(scene):
    await scene.fill(distinct(10))
    handler = Gated(3)
    async with scene.processing(handler) as consumer:
        await eventually(lambda: len(handler.finished) == 9)
        stopping = asyncio.create_task(consumer.stop())
        assert await scene.committed() is None
        assert not stopping.done()
        handler.release()
        await stopping
    assert await scene.committed() == 10


async def test_stop_cancels_a_handler_at_the_deadline_and_commits_what_precedes_it(scene):
    await scene.fill(distinct(10))
    handler = Gated(3)
    async with scene.processing(handler, drain_timeout=0.05):
        await eventually(lambda: len(handler.finished) == 9)
    assert handler.cancelled == [3]
    assert await scene.committed() == 3


async def test_stop_keeps_part_of_its_timeout_for_the_commit(scene):
    await scene.fill(distinct(10))
    handler = Gated(3)
    async with scene.processing(handler) as consumer:
        await eventually(lambda: len(handler.finished) == 9)
        await consumer.stop(timeout=2)
    assert handler.cancelled == [3]
    assert await scene.committed() == 3


async def test_stop_finishes_queued_records_that_precede_a_finished_one(scene):
    await scene.fill([b"a", b"a", b"b", b"a"])
    handler = Gated(0)
    async with scene.processing(handler) as consumer:
        await eventually(lambda: handler.finished == [2])
        stopping = asyncio.create_task(consumer.stop())
        await scene.committed()
        handler.release()
        await stopping
    assert handler.finished == [2, 0, 1]
    assert await scene.committed() == 3


async def test_a_handler_may_stop_the_consumer(scene):
    await scene.fill([b"same"] * 10)
    async with scene.consumer() as consumer:

        async def handler(record):
            if record.offset == 4:
                await consumer.stop()
                await asyncio.sleep(0.01)

        await consumer.process(handler)
    assert await scene.committed() == 5


async def test_without_auto_commit_only_explicit_commits_are_made(scene):
    await scene.fill(distinct(10))
    handler = Gated()
    async with scene.processing(handler, {"enable_auto_commit": False}):
        await eventually(lambda: len(handler.finished) == 10)
    assert await scene.committed() is None


@pytest.mark.parametrize("how", ["asyncio", "anyio"])
async def test_cancelling_puts_the_position_back_to_the_first_unfinished_record(scene, how):
    await scene.fill(distinct(10))
    handler, scope = Gated(3), anyio.CancelScope()
    async with scene.consumer() as consumer:

        async def run():
            with scope:
                await consumer.process(handler)

        task = asyncio.create_task(run())
        await eventually(lambda: len(handler.finished) == 9)
        (task if how == "asyncio" else scope).cancel()
        await asyncio.wait([task])
        assert task.cancelled() == (how == "asyncio")
        assert handler.cancelled == [3]
        assert await consumer.position(TopicPartition(scene.topic, 0)) == 3
        assert (await consumer.getone()).offset == 3
    assert await scene.committed() == 3


@pytest.mark.parametrize("how", ["asyncio", "anyio", "drain_timeout"])
async def test_a_handler_that_swallows_its_cancellation_has_not_finished(scene, how):
    await scene.fill([b"same"] * 10)
    begun, scope = [], anyio.CancelScope()

    async def handler(record):
        begun.append(record.offset)
        if record.offset >= 3:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    async with scene.consumer() as consumer:

        async def run():
            with scope:
                await consumer.process(handler, drain_timeout=0.05)

        task = asyncio.create_task(run())
        await eventually(lambda: 3 in begun)
        if how == "drain_timeout":
            await consumer.stop()
        else:
            (task if how == "asyncio" else scope).cancel()
        await asyncio.wait([task])
    assert await scene.committed() == 3
    assert begun == [0, 1, 2, 3]


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
async def test_graceful_rebalances_lose_and_repeat_nothing(scene, strategy):
    await scene.fill(distinct(50) * 200, partitions=4)
    seen, pace = [], 0.005

    async def handler(record):
        await asyncio.sleep(pace * (1 + record.offset % 3))
        seen.append(int(record.value))

    settings = {"partition_assignment_strategy": strategy}
    async with scene.processing(handler, settings, concurrency=4):
        for _ in range(3):
            async with scene.processing(handler, settings, concurrency=4) as visitor:
                await eventually(lambda visitor=visitor: visitor.metrics().records_consumed)
        assert len(seen) < 10_000
        pace = 0
        await eventually(lambda: len(seen) >= 10_000)
    assert sorted(seen) == list(range(10_000))


@pytest.mark.parametrize("method", ["process", "process_batches"])
async def test_what_a_handler_raises_as_it_is_cancelled_blames_no_record(scene, method):
    await scene.fill([b"key"])
    dead, begun = await scene.broker.create_topic(), asyncio.Event()

    async def handler(_):
        begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionError("The rollback failed")

    async with scene.producer() as producer:
        await producer.send_and_wait(dead, b"now that the topic is known, a send does not wait")
        options = {"dead_letter_topic": dead, "producer": producer, "drain_timeout": 0.05}
        async with scene.processing(handler, method=method, **options):
            await asyncio.wait_for(begun.wait(), 30)
    assert len(await scene.contents(dead)) == 1
    assert await scene.committed() == 0
