"""The differences from aiokafka that docs/moving.md lists, each shown in both libraries."""

import asyncio
from functools import partial

import aiokafka
import pytest

from aiokafkalite import Consumer, Producer, TopicPartition, errors
from tests.consumer.helpers import soon, waiting, write
from tests.support.real import unique_name
from tests.support.waiting import eventually

READING = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}


@pytest.fixture
async def topic(real_broker):
    return await real_broker.create_topic()


@pytest.fixture
def servers(real_broker):
    return {"bootstrap_servers": real_broker.bootstrap_servers}


@pytest.fixture
def consumers(servers):
    """Make aiokafka's consumer, and ours."""
    return [partial(kind, **servers, **READING) for kind in (aiokafka.AIOKafkaConsumer, Consumer)]


async def test_start_does_not_wait_to_join(real_proxy, consumers, topic):
    async with consumers[0](topic, group_id=unique_name()) as theirs:
        assert theirs.assignment() == {(topic, 0)}
    held = real_proxy.hold_request("JoinGroup")
    proxied = {"bootstrap_servers": real_proxy.bootstrap_servers}
    async with consumers[1](topic, group_id=unique_name(), **proxied) as ours:
        assert not ours.assignment()
        held.release()
        assert set(await ours.wait_for_assignment()) == {(topic, 0)}


async def test_auto_commit_without_a_group_is_refused(consumers, topic):
    async with consumers[0](topic, enable_auto_commit=True) as theirs:
        assert theirs.subscription() == {topic}
    with pytest.raises(errors.ConfigError, match="group_id"):
        consumers[1](topic, enable_auto_commit=True)


async def test_text_is_accepted_and_acks_0_gives_metadata(servers, consumers, topic):
    async with Producer(**servers, acks=0) as ours:
        assert (await ours.send_and_wait(topic, "é", key="k"))[:3] == (topic, 0, -1)
    async with consumers[1](topic) as consumer:
        record = await soon(consumer.getone())
    assert (record.key, record.value) == (b"k", "é".encode())
    async with aiokafka.AIOKafkaProducer(**servers, acks=0) as theirs:
        assert await theirs.send_and_wait(topic, b"a") is None
        with pytest.raises(TypeError):
            await theirs.send(topic, "é")


async def test_a_failed_send_wraps_the_brokers_error(real_broker, servers):
    topic = await real_broker.create_topic(config={"max.message.bytes": 100})
    async with aiokafka.AIOKafkaProducer(**servers) as theirs, Producer(**servers) as ours:
        with pytest.raises(aiokafka.errors.MessageSizeTooLargeError):
            await theirs.send_and_wait(topic, bytes(200))
        with pytest.raises(errors.DeliveryError) as caught:
            await ours.send_and_wait(topic, bytes(200))
    assert isinstance(caught.value.cause, errors.MessageTooLargeError)


async def test_one_task_reads_at_a_time(real_broker, consumers, topic):
    async with consumers[0](topic) as theirs, consumers[1](topic) as ours:
        reads = [await waiting(each.getone()) for each in (theirs, theirs, ours)]
        with pytest.raises(errors.ClientStateError):
            await ours.getone()
        await write(real_broker, topic, 2)
        assert sorted(each.offset for each in await soon(asyncio.gather(*reads))) == [0, 0, 1]


async def test_an_offset_found_by_time_has_a_third_field(real_broker, consumers, topic):
    await write(real_broker, topic, 1)
    async with consumers[0](topic) as theirs, consumers[1](topic) as ours:
        (two,) = (await theirs.offsets_for_times({aiokafka.TopicPartition(topic, 0): 0})).values()
        (three,) = (await ours.offsets_for_times({TopicPartition(topic, 0): 0})).values()
    assert three == (*two, three.leader_epoch)


class Listener(aiokafka.ConsumerRebalanceListener):
    def __init__(self):
        self.assignments = 0

    def on_partitions_revoked(self, revoked):
        pass

    def on_partitions_assigned(self, assigned):
        self.assignments += 1


async def test_subscribing_to_the_same_topics_does_not_rebalance(real_broker, consumers, topic):
    group = {"heartbeat_interval_ms": 50, "enable_auto_commit": False}
    async with (
        consumers[0](topic, group_id=unique_name(), **group) as theirs,
        consumers[1](topic, group_id=unique_name(), **group) as ours,
    ):
        await ours.wait_for_assignment()
        before, listeners = ours.group_metadata(), (Listener(), Listener())
        theirs.subscribe([topic], listener=listeners[0])
        ours.subscribe([topic], listener=listeners[1])
        await eventually(lambda: listeners[0].assignments)
        await write(real_broker, topic, 1)
        await soon(ours.getone())
        assert (ours.group_metadata(), listeners[1].assignments) == (before, 0)
