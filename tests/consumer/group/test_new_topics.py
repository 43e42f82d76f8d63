"""Under "latest", what is new since the subscription is read whole, and nothing old is replayed."""

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite.errors import TopicAuthorizationFailedError
from tests.consumer.group.scenes import offsets, take
from tests.consumer.helpers import consumer_for, knows, to_end, values, write
from tests.support.waiting import eventually

LATEST = {"auto_offset_reset": "latest", "metadata_max_age_ms": 100}


@pytest.mark.min_kafka("3.1")
@pytest.mark.parametrize("how", ["topics", "pattern"])
@pytest.mark.parametrize("is_noticed", [False, True], ids=["unnoticed", "noticed"])
async def test_a_recreated_topic_is_read_from_its_first_record(proxied, proxy, how, is_noticed):
    (partition,) = await proxied.create()
    broker, topic = proxied.broker, proxied.topic
    member = await proxied.member(**{how: topic}, **LATEST)
    await proxied.balanced([member], 1)
    await member.consumer.position(partition)
    await write(broker, topic, [b"old"] * 3)
    await eventually(lambda: len(member.records) == 3)

    if is_noticed:
        await broker.delete_topic(topic)
        await eventually(lambda: not knows(member.consumer, topic))
    unaware = proxy.hold_request("Metadata", times=None)
    if not is_noticed:
        await broker.delete_topic(topic)
    await broker.create_topic(name=topic)
    await write(broker, topic, [b"new"] * 10)
    unaware.release()
    await eventually(lambda: set(offsets(member.records[3:])) == set(range(10)), timeout=15)
    assert set(values(member.records[3:])) == {b"new"}


async def test_a_topic_that_was_hidden_is_read_from_the_time_of_subscribing(broker, proxy, topic):
    def hide(reply):
        for entry in reply.topics:
            entry.error_code, entry.partitions = TopicAuthorizationFailedError.code, []

    await write(broker, topic, [b"old"] * 3)
    hidden = proxy.edit_reply("Metadata", hide, times=None)
    async with consumer_for(proxy, topic, **LATEST) as consumer:
        with pytest.raises(TopicAuthorizationFailedError):
            await consumer.poll(30)
        await write(broker, topic, [b"new"])
        hidden.release()
        await eventually(consumer.assignment)
        assert values(await take(consumer, 1)) == [b"new"]


async def test_partitions_added_while_another_topic_was_subscribed_are_not_replayed(broker, topic):
    other = await broker.create_topic()
    async with consumer_for(broker, topic, **LATEST) as consumer:
        await consumer.wait_for_assignment()
        consumer.subscribe(other)
        await consumer.wait_for_assignment()
        await broker.add_partitions(topic, 2)
        await write(broker, topic, 3, [1])
        consumer.subscribe(topic)
        await consumer.wait_for_assignment()
        assert await consumer.position(TopicPartition(topic, 1)) == 3


async def test_an_assigned_partition_that_is_added_later_is_read_whole(
    broker, proxy, topic, caplog
):
    async with consumer_for(proxy, **LATEST) as consumer:
        consumer.assign([TopicPartition(topic, 1)])
        await eventually(lambda: f"{topic}-1" in caplog.text)
        unaware = proxy.hold_request("Metadata", times=None)
        await broker.add_partitions(topic, 2)
        await write(broker, topic, 3, [1])
        unaware.release()
        assert offsets(await take(consumer, 3)) == [0, 1, 2]


@pytest.mark.min_kafka("3.1")
async def test_partitions_that_a_recreated_topic_lacks_are_given_up(broker):
    topic = await broker.create_topic(3)
    async with consumer_for(broker, topic, metadata_max_age_ms=100) as consumer:
        await consumer.wait_for_assignment()
        await broker.delete_topic(topic)
        await broker.create_topic(name=topic)
        await write(broker, topic, 2)
        await eventually(lambda: consumer.assignment() == {(topic, 0)})
        assert offsets(await to_end(consumer)) == [0, 1]
