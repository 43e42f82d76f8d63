"""Choosing partitions, and topics that come and go."""

import re

import pytest

from aiokafkalite import Consumer, TopicPartition
from aiokafkalite.errors import (
    ClientStateError,
    KafkaTimeoutError,
    LogTruncationError,
    TopicAuthorizationFailedError,
)
from aiokafkalite.testing import EmbeddedKafka
from tests.consumer.helpers import (
    consumer_for,
    offsets,
    recreate,
    soon,
    take,
    to_end,
    values,
    waiting,
    warnings,
    write,
)
from tests.support.real import unique_name
from tests.support.waiting import eventually

T0 = TopicPartition("t", 0)


async def test_assign_keeps_the_positions_of_the_partitions_that_stay(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, 6, range(2))
    first, second = TopicPartition(topic, 0), TopicPartition(topic, 1)
    async with consumer_for(broker) as consumer:
        consumer.assign([first])
        assert offsets([await soon(anext(consumer))], 0) == [0]
        consumer.assign([first, second])
        assert (await soon(consumer.getone(first))).offset == 1
        consumer.assign([second])
        assert (consumer.assignment(), consumer.subscription()) == ({second}, set())
        assert offsets(await to_end(consumer), 1) == list(range(6))
        consumer.assign([first])
        assert offsets(await to_end(consumer), 0) == list(range(6))


async def test_a_new_subscription_applies_to_the_very_next_record(broker, topic):
    other = await broker.create_topic()
    await write(broker, topic, 5)
    await write(broker, other, 2)
    async with consumer_for(broker, topic) as consumer:
        await soon(anext(consumer))
        consumer.subscribe([other])
        assert [record.topic for record in await take(consumer, 2)] == [other, other]
        assert consumer.assignment() == {(other, 0)}
        consumer.unsubscribe()
        assert consumer.assignment() == consumer.subscription() == set()
        with pytest.raises(ClientStateError, match="nothing to read"):
            await consumer.poll(0)
        consumer.assign([TopicPartition(other, 0)])
        assert offsets(await to_end(consumer)) == [0, 1]
        consumer.unsubscribe()
        consumer.subscribe(topic)
        assert len(await to_end(consumer)) == 5


async def test_a_listener_may_seek_before_anything_is_handed_over(embedded):
    class Listener:
        def on_partitions_assigned(self, partitions):
            consumer.seek(*partitions, 3)

    await write(embedded, "t", 5)
    async with consumer_for(embedded) as consumer:
        consumer.subscribe("t", listener=Listener())
        assert offsets(await to_end(consumer)) == [3, 4]


async def test_pause_applies_to_the_very_next_record_and_resume_wakes_a_read(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, 5, range(2))
    async with consumer_for(broker, topic) as consumer:
        paused = TopicPartition(topic, (await soon(anext(consumer))).partition)
        consumer.pause(paused)
        assert consumer.paused() == {paused}
        others = [await soon(anext(consumer)) for _ in range(5)]
        assert offsets(others, 1 - paused.partition) == [0, 1, 2, 3, 4]
        poll = await waiting(consumer.poll(30))
        consumer.resume(paused)
        assert offsets(await poll, paused.partition) == [1, 2, 3, 4]
        assert consumer.paused() == set()


@pytest.mark.parametrize("how", ["subscribe", "pattern", "assign"])
async def test_a_topic_that_appears_later_is_read_from_its_beginning(broker, proxy, how):
    name = unique_name()
    settings = {"auto_offset_reset": "latest", "metadata_max_age_ms": 50}
    async with consumer_for(proxy, **settings) as consumer:
        if how == "assign":
            consumer.assign([TopicPartition(name, 0)])
        elif how == "pattern":
            consumer.subscribe(pattern=name)
        else:
            consumer.subscribe(name)
        await eventually(lambda: len(proxy.requests("Metadata")) > 4)
        unnoticed = proxy.hold_request("Metadata", times=None)
        await unnoticed.reached()
        await broker.create_topic(name=name)
        await write(broker, name, 3)
        unnoticed.release()
        assert offsets(await take(consumer, 3)) == [0, 1, 2]


async def test_a_partition_that_is_added_is_read_from_its_beginning(broker, proxy, topic):
    await write(broker, topic, [b"old"])
    settings = {"auto_offset_reset": "latest", "metadata_max_age_ms": 50}
    async with consumer_for(proxy, topic, **settings) as consumer:
        await consumer.position(*await consumer.wait_for_assignment())
        unnoticed = proxy.hold_request("Metadata", times=None)
        await unnoticed.reached()
        await broker.add_partitions(topic, 2)
        await write(broker, topic, [b"new"], [1])
        unnoticed.release()
        assert values(await take(consumer, 1)) == [b"new"]


async def recreate_unseen(broker, proxy, topic, values):
    """The consumer notices only when the new topic has its records."""
    proxy.refuse()
    proxy.cut()
    await recreate(broker, topic, values)
    proxy.restore()


@pytest.mark.min_kafka("3.1")
async def test_a_recreated_topic_is_read_from_its_beginning(broker, proxy, topic, caplog):
    await write(broker, topic, 3)
    async with consumer_for(proxy, topic, auto_offset_reset="latest") as consumer:
        await consumer.seek_to_beginning()
        await take(consumer, 3)
        await recreate_unseen(broker, proxy, topic, [b"new"] * 5)
        assert offsets(await take(consumer, 5)) == [0, 1, 2, 3, 4]
    assert warnings(caplog, "deleted and created again")


@pytest.mark.min_kafka("3.1")
async def test_a_recreated_topic_raises_without_a_policy(broker, proxy, topic, tp):
    await write(broker, topic, 3)
    async with consumer_for(proxy, topic, auto_offset_reset="none") as consumer:
        await consumer.seek_to_beginning()
        await take(consumer, 3)
        await recreate_unseen(broker, proxy, topic, [b"new"] * 5)
        with pytest.raises(LogTruncationError, match="created again") as caught:
            await consumer.poll(30)
        consumer.seek(tp, caught.value.divergent_offset)
        assert values(await take(consumer, 5)) == [b"new"] * 5


@pytest.mark.min_kafka("2.8")
async def test_a_recreated_topic_is_read_whole_even_if_fetches_name_it(broker, proxy, topic):
    await write(broker, topic, 3)
    async with consumer_for(proxy, topic) as consumer:
        await take(consumer, 3)
        await recreate_unseen(broker, proxy, topic, [b"new"] * 5)
        seen = []
        while seen[-5:] != [0, 1, 2, 3, 4]:
            seen += offsets(await take(consumer, 1))
    assert seen[:-5] in ([], [3], [3, 4])


async def test_a_deleted_topic_is_logged_and_holds_up_no_other(broker, topic, caplog):
    doomed = await broker.create_topic()
    await write(broker, doomed, 1)
    async with consumer_for(broker, topic, doomed) as consumer:
        await take(consumer, 1)
        await broker.delete_topic(doomed)
        await eventually(lambda: warnings(caplog, doomed))
        await write(broker, topic, [b"still read"])
        assert values(await take(consumer, 1)) == [b"still read"]


async def test_waiting_for_a_missing_topic_times_out_with_its_name(embedded, caplog):
    async with consumer_for(embedded, "tpyo") as consumer:
        await eventually(lambda: warnings(caplog, "tpyo"))
        with pytest.raises(KafkaTimeoutError, match=r"'tpyo'.*does not exist"):
            await consumer.wait_for_assignment(0.01)


async def test_an_assigned_partition_that_does_not_exist_is_logged(embedded, caplog):
    async with consumer_for(embedded) as consumer:
        consumer.assign([TopicPartition("t", 9)])
        await eventually(lambda: warnings(caplog, "t-9"))


@pytest.mark.parametrize("how", ["subscribe", "assign"])
async def test_a_forbidden_topic_raises_from_a_read(embedded, how):
    def forbid(reply):
        for topic in reply.topics:
            topic.error_code, topic.partitions = TopicAuthorizationFailedError.code, []

    embedded.rewrite("Metadata", forbid, times=None)
    async with consumer_for(embedded) as consumer:
        consumer.subscribe("t") if how == "subscribe" else consumer.assign([T0])
        with pytest.raises(TopicAuthorizationFailedError, match="'t'"):
            await consumer.poll(30)


async def test_a_known_leader_is_asked_without_waiting_out_a_back_off(embedded):
    await write(embedded, "t", 1)
    slow = {"retry_backoff_ms": 60_000, "retry_backoff_max_ms": 60_000}
    async with consumer_for(embedded, **slow) as consumer:
        consumer.assign([T0])
        assert offsets(await consumer.poll(5)) == [0]


@pytest.mark.parametrize("allowed", [True, False])
async def test_allow_auto_create_topics(allowed):
    async with EmbeddedKafka() as kafka:
        async with consumer_for(kafka, "fresh", allow_auto_create_topics=allowed):
            await kafka.wait_for_requests("Metadata", 3 - allowed)
            await eventually(lambda: any(r.body.topics for r in kafka.requests("Metadata")))
        asked = [r.body for r in kafka.requests("Metadata") if r.body.topics]
    assert {request.allow_auto_topic_creation for request in asked} == {allowed}


@pytest.mark.parametrize(("excluded", "topics"), [(True, {"t"}), (False, {"t", "t.own"})])
async def test_a_pattern_matches_whole_names_and_internal_ones_on_request(
    embedded, excluded, topics
):
    def mark(reply):
        for topic in reply.topics:
            topic.is_internal = topic.name == "t.own"

    for name in ("t.own", "not", "two"):
        embedded.create_topic(name)
    embedded.rewrite("Metadata", mark, times=None)
    consumer = Consumer.from_config(
        {"bootstrap.servers": embedded.bootstrap_servers, "exclude.internal.topics": str(excluded)}
    )
    consumer.subscribe(pattern=re.compile(r"t(\..*)?"))
    async with consumer:
        assert {tp.topic for tp in await consumer.wait_for_assignment()} == topics
        assert consumer.subscription() == topics
