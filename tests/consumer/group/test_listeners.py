"""Rebalance listeners, and seeking in a group."""

import asyncio
from types import SimpleNamespace

import pytest

from aiokafkalite import RebalanceListener
from aiokafkalite.errors import ClientStateError, KafkaTimeoutError
from tests.consumer.group.scenes import Listener, offsets, take
from tests.support.waiting import eventually


def listening(**methods):
    return SimpleNamespace(**{f"on_partitions_{name}": each for name, each in methods.items()})


async def test_a_seek_needs_only_the_assignment(scene):
    (partition,) = await scene.create(1, records=10)
    consumer = await scene.subscribed()
    assert await consumer.wait_for_assignment() == {partition}
    consumer.seek(partition, 7)
    assert (await consumer.getone()).offset == 7
    await consumer.commit({partition: 4})
    await consumer.seek_to_committed()
    assert (await consumer.getone()).offset == 4


async def test_waiting_for_an_assignment_times_out_with_the_cause(scene):
    consumer = await scene.subscribed(topics="no-such-topic")
    with pytest.raises(KafkaTimeoutError, match="no-such-topic"):
        await consumer.wait_for_assignment(0.3)


async def test_a_plain_listener_seeks(scene):
    await scene.create(1, records=10)

    def assigned(partitions):
        for partition in partitions:
            consumer.seek(partition, 6)

    consumer = await scene.subscribed(listening(assigned=assigned))
    assert (await consumer.getone()).offset == 6


async def test_nothing_is_handed_over_until_an_async_listener_has_sought(scene):
    await scene.create(1, records=10)
    entered, may_return = asyncio.Event(), asyncio.Event()

    async def assigned(partitions):
        for partition in partitions:
            await consumer.seek_to_end(partition)
            consumer.seek(partition, await consumer.position(partition) - 2)
            entered.set()
            await may_return.wait()

    consumer = await scene.subscribed(listening(assigned=assigned))
    await eventually(entered.is_set)
    assert await consumer.poll(0.1) == []
    may_return.set()
    assert offsets(await take(consumer, 2)) == [8, 9]


async def test_a_revoked_listener_commits_while_nothing_is_handed_over(scene):
    partitions = await scene.create(2, records=3)
    entered, may_return = asyncio.Event(), asyncio.Event()

    async def revoked(_):
        entered.set()
        await may_return.wait()
        await first.consumer.commit()

    first = await scene.member(listening(revoked=revoked), enable_auto_commit=False)
    await eventually(lambda: len(first.records) == 6)
    second = await scene.member()
    await eventually(entered.is_set)
    await scene.fill(partitions, 1)
    await eventually(lambda: max(map(first.consumer.highwater, partitions)) == 4)
    assert len(first.records) == 6
    may_return.set()
    await eventually(lambda: len(first.records) == 7 and offsets(second.records) == [3])


async def test_a_listeners_commit_at_stop_covers_finished_records_only(scene):
    await scene.create(1, records=10)
    listener = listening(revoked=lambda _: consumer.commit())
    consumer = await scene.subscribed(listener, enable_auto_commit=False)
    await take(consumer, 4)
    await consumer.poll(max_records=4)
    await consumer.stop()
    assert await scene.committed() == {0: 4}


async def test_a_listeners_commit_does_not_fall_behind_the_applications(scene):
    await scene.create(1, records=10)
    listener = listening(revoked=lambda _: consumer.commit())
    consumer = await scene.subscribed(listener, enable_auto_commit=False)
    await take(consumer, 10)
    await consumer.commit()
    await consumer.stop()
    assert await scene.committed() == {0: 10}


async def test_an_assigned_listener_that_raises_fails_the_consumer(scene):
    await scene.create(1, records=1)

    def assigned(partitions):
        if partitions:
            raise LookupError("no state")

    consumer = await scene.subscribed(listening(assigned=assigned))
    for _ in range(2):
        with pytest.raises(LookupError, match="no state"):
            await consumer.poll(30)
    await consumer.stop()
    assert await scene.committed() == {}
    assert (await scene.description()).members == []


async def test_a_revoked_listener_that_raises_prevents_the_commit(scene):
    await scene.create(1, records=2)

    async def revoked(_):
        raise OSError("could not flush")

    consumer = await scene.subscribed(listening(revoked=revoked))
    await take(consumer, 2)
    await consumer.poll(0)
    with pytest.raises(OSError, match="could not flush"):
        await consumer.stop()
    assert await scene.committed() == {}
    assert (await scene.description()).members == []


async def test_a_listener_that_awaits_a_cancelled_task_fails_the_consumer(scene):
    await scene.create()

    async def assigned(_):
        worker = asyncio.create_task(asyncio.Event().wait())
        worker.cancel()
        await worker

    consumer = await scene.subscribed(listening(assigned=assigned))
    with pytest.raises(ClientStateError, match="on_partitions_assigned raised CancelledError"):
        await consumer.poll(5)


async def test_a_listener_that_hangs_is_cancelled_and_the_member_joins_again(scene, caplog):
    await scene.create(1, records=1)
    calls = []

    async def assigned(partitions):
        calls.extend(partitions)
        if partitions and len(calls) == 1:
            await asyncio.Event().wait()

    consumer = await scene.subscribed(listening(assigned=assigned), max_poll_interval_ms=400)
    assert offsets(await consumer.poll(10)) == [0]
    assert len(calls) == 2
    assert "ran out during a rebalance listener" in caplog.text


async def test_a_lost_listener_that_hangs_does_not_keep_the_member_out(scene, caplog):
    await scene.create(1, records=1)
    has_begun = asyncio.Event()

    async def lost(_):
        has_begun.set()
        await asyncio.Event().wait()

    consumer = await scene.subscribed(listening(lost=lost), max_poll_interval_ms=250)
    await take(consumer, 1)
    await eventually(has_begun.is_set)
    assert offsets(await consumer.poll(5)) == [0]
    assert "ran out during a rebalance listener" in caplog.text


async def test_a_listener_that_hangs_does_not_keep_an_unsubscribed_member_in(scene):
    await scene.create()
    lost = []
    listener = listening(revoked=lambda _: asyncio.Event().wait(), lost=lost.extend)
    consumer = await scene.subscribed(listener, max_poll_interval_ms=300)
    await consumer.wait_for_assignment()
    consumer.unsubscribe()
    await eventually(lambda: lost, timeout=5)
    assert (await scene.description()).members == []


async def test_stop_from_a_listener_ends_the_iteration(scene):
    await scene.create()
    consumer = await scene.subscribed(listening(assigned=lambda _: consumer.stop()))
    async with asyncio.timeout(5):
        assert [record async for record in consumer] == []
        await consumer.stop()
    assert (await scene.description()).members == []


async def test_a_loss_goes_to_the_revoked_method_of_a_listener_without_its_own(scene):
    (partition,) = await scene.create(1, records=2)
    heard = []

    class Committing(RebalanceListener):
        async def on_partitions_revoked(self, partitions):
            heard.append(partitions)
            await consumer.commit({partition: 2})

    consumer = await scene.subscribed(Committing(), enable_auto_commit=False)
    await take(consumer, 2)
    await scene.evict()
    await eventually(lambda: heard == [{partition}])
    assert offsets(await take(consumer, 2)) == [0, 1]


@pytest.mark.parametrize("is_same_topic", [True, False])
async def test_each_subscription_s_listener_hears_its_own_events(scene, is_same_topic):
    await scene.create()
    topic = scene.topic if is_same_topic else await scene.broker.create_topic()
    old, new = Listener(scene), Listener(scene)
    consumer = await scene.subscribed(old)
    await consumer.wait_for_assignment()
    consumer.unsubscribe()
    consumer.subscribe(topic, listener=new)
    assert await consumer.wait_for_assignment() == {(topic, 0)}
    assert (old.kinds(), new.kinds()) == (["assigned", "revoked"], ["assigned"])
