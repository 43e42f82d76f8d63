"""Patterns, topics and partitions that come and go, and changes of mind."""

import asyncio
from types import SimpleNamespace

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite.errors import ClientStateError, CommitFailedError
from tests.consumer.group.scenes import Listener, offsets, take
from tests.support.real import unique_name
from tests.support.waiting import eventually

ALERT = {"metadata_max_age_ms": 100}


async def test_a_pattern_matches_whole_names_and_follows_topics_that_come_and_go(scene):
    prefix = unique_name()
    first = await scene.broker.create_topic(name=f"{prefix}-1")
    await scene.broker.create_topic(name=f"{prefix}-1-not")
    member = await scene.member(pattern=rf"{prefix}-\d", auto_offset_reset="latest", **ALERT)
    await eventually(lambda: member.assignment() == {(first, 0)})

    second = await scene.broker.create_topic(name=f"{prefix}-2")
    await scene.fill([(second, 0)], 2)
    await eventually(lambda: offsets(member.records) == [0, 1])
    assert member.consumer.subscription() == {first, second}

    await scene.broker.delete_topic(second)
    await eventually(lambda: member.listener.kinds()[-1] == "revoked", timeout=10)
    await eventually(lambda: member.assignment() == {(first, 0)}, timeout=10)


async def test_a_topic_that_appears_later_is_read_from_its_beginning(scene, caplog):
    topic = unique_name()
    member = await scene.member(topics=topic, auto_offset_reset="latest")
    await eventually(lambda: topic in caplog.text)
    await scene.broker.create_topic(name=topic)
    await scene.fill([(topic, 0)], 2)
    await eventually(lambda: offsets(member.records) == [0, 1])


async def test_added_partitions_are_shared_and_read_from_their_beginning(scene):
    await scene.create(1)
    members = [await scene.member(auto_offset_reset="latest", **ALERT) for _ in range(2)]
    await scene.balanced(members, 0, 1)
    # A member that owns nothing may have yet to see the topic as it was.
    await eventually(lambda: all(each.consumer._subscription.is_ready for each in members))
    await scene.broker.add_partitions(scene.topic, 2)
    await scene.fill([(scene.topic, 1)], 2)
    await scene.balanced(members, 1, 1)
    await eventually(lambda: offsets(members[0].records + members[1].records) == [0, 1])


async def test_partitions_added_to_another_members_topic_are_assigned(scene):
    await scene.create()
    leader = await scene.member(**ALERT)
    await scene.balanced([leader], 1)
    topic = await scene.broker.create_topic()
    other = await scene.member(topics=topic)
    await scene.balanced([leader, other], 1, 1)
    await scene.broker.add_partitions(topic, 3)
    await scene.balanced([leader, other], 1, 3)


async def test_a_new_subscription_commits_the_old_topic_and_reads_no_more_of_it(scene):
    await scene.create(1, records=5)
    other = await scene.broker.create_topic(2)
    await scene.fill([(other, 1)], 2)
    listener = Listener(scene)
    consumer = await scene.subscribed(listener)
    await take(consumer, 3)
    consumer.subscribe(other, listener=listener)
    assert consumer.assignment() == set()
    assert {record.topic for record in await take(consumer, 2)} == {other}
    assert listener.events == [("assigned", [0]), ("revoked", [0]), ("assigned", [0, 1])]
    assert await consumer.committed(TopicPartition(scene.topic, 0)) == 3


async def test_unsubscribing_commits_what_is_finished_and_leaves(scene):
    await scene.create(1, records=5)
    listener = Listener(scene)
    consumer = await scene.subscribed(listener)
    await take(consumer, 2)
    await take(consumer, 1)
    consumer.unsubscribe()
    with pytest.raises(ClientStateError, match="subscribe"):
        await consumer.poll(0)

    async def is_empty():
        return not (await scene.description()).members

    await eventually(is_empty)
    assert listener.kinds() == ["assigned", "revoked"]
    assert await scene.committed() == {0: 2}
    consumer.subscribe(scene.topic)
    assert offsets(await take(consumer, 3)) == [2, 3, 4]


async def test_a_member_on_its_way_out_cannot_commit_for_others(scene):
    await scene.create()
    consumer = await scene.subscribed()
    await consumer.wait_for_assignment()
    foreign = TopicPartition(await scene.broker.create_topic(), 0)
    consumer.unsubscribe()
    with pytest.raises(CommitFailedError):
        await consumer.commit({foreign: 7})


async def test_assign_may_follow_unsubscribe_at_once(scene):
    (partition,) = await scene.create(1, records=4)
    consumer = await scene.subscribed()
    await take(consumer, 2)
    await consumer.commit()
    consumer.unsubscribe()
    consumer.assign([partition])
    assert offsets(await take(consumer, 2)) == [2, 3]
    await consumer.commit()
    await consumer.stop()
    assert await scene.committed() == {0: 4}


async def test_a_slow_revocation_does_not_undo_commits_made_after_assign(scene):
    (partition,) = await scene.create(1, records=9)
    gate = asyncio.Event()
    consumer = await scene.subscribed(SimpleNamespace(on_partitions_revoked=lambda _: gate.wait()))
    await take(consumer, 2)
    await take(consumer, 1)
    consumer.unsubscribe()
    consumer.assign([partition])
    await consumer.commit({partition: 9})
    gate.set()
    await consumer.stop()
    assert await scene.committed() == {0: 9}


async def test_subscribing_again_right_after_assign_reads_on(scene):
    partitions = await scene.create()
    consumer = await scene.subscribed()
    await consumer.wait_for_assignment()
    consumer.unsubscribe()
    consumer.assign(partitions)
    consumer.unsubscribe()
    consumer.subscribe(scene.topic)
    assert await consumer.wait_for_assignment(timeout=5) == set(partitions)


async def test_a_deleted_topic_does_not_hold_up_stopping(scene):
    await scene.create(1, records=2)
    consumer = await scene.subscribed()
    await take(consumer, 2)
    await consumer.poll(0)
    await scene.broker.delete_topic(scene.topic)
    async with asyncio.timeout(5):
        await consumer.stop(timeout=30)
    assert (await scene.description()).members == []
