"""A position meets brokers that are behind it, or that fail for a moment."""

import pytest

from aiokafkalite import Admin, OffsetAndMetadata, TopicPartition
from aiokafkalite._cluster import leaders
from aiokafkalite._codes import ErrorCode
from tests.consumer.helpers import consumer_for, offsets, take, waiting, warnings, write


async def commit(kafka, topic, offset, epoch):
    async with Admin(bootstrap_servers=kafka.bootstrap_servers) as admin:
        position = OffsetAndMetadata(offset, leader_epoch=epoch)
        await admin.alter_group_offsets(topic, {TopicPartition(topic, 0): position})


@pytest.fixture
async def moved(cluster):
    """A topic with 10 records from each of two leaders; its first leader; and the two epochs."""
    topic = await cluster.create_topic()
    first = await cluster.leader(topic, 0)
    await write(cluster, topic, 10)
    await cluster.move_leader(topic, 0, first % 3 + 1)
    await write(cluster, topic, 11)
    async with consumer_for(cluster, topic) as consumer:
        records = await take(consumer, 21)
    return topic, first, records[0].leader_epoch, records[-1].leader_epoch


async def test_the_committed_epoch_outranks_older_metadata(cluster, cluster_proxy, moved):
    proxy, (topic, old_leader, old_epoch, epoch) = cluster_proxy, moved
    await commit(cluster, topic, 20, epoch)

    def lag(reply):
        for partition in (p for each in reply.topics for p in each.partitions):
            partition.leader_id, partition.leader_epoch = old_leader, old_epoch

    stale = proxy.edit_reply("Metadata", lag, times=None)
    async with consumer_for(proxy, group_id=topic) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        reading = await waiting(take(consumer, 1))
        await stale.reached(10)
        # The old leader, whose log may end at 10, has had no say.
        assert not proxy.requests("OffsetForLeaderEpoch") + proxy.requests("Fetch")
        stale.release()
        assert offsets(await reading) == [20]


async def test_an_epoch_that_no_broker_reaches_is_given_up(broker, monkeypatch, caplog):
    monkeypatch.setattr(leaders, "_CATCH_UP_TIMEOUT", 0.2)
    topic = await broker.create_topic()
    await write(broker, topic, 3)
    await commit(broker, topic, 2, 50)
    async with consumer_for(broker, group_id=topic) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        assert offsets(await take(consumer, 1)) == [2]
    assert len(warnings(caplog, "leader epoch 50, but the brokers have had")) == 1


async def test_unknown_server_errors_do_not_reach_the_reader(cluster, cluster_proxy, moved):
    topic, _, old_epoch, _ = moved
    await commit(cluster, topic, 5, old_epoch)
    for api, group, first in [("ListOffsets", "none", 0), ("OffsetForLeaderEpoch", "", 5)]:
        fault = cluster_proxy.set_error(api, ErrorCode.UNKNOWN_SERVER_ERROR, times=2)
        async with consumer_for(cluster_proxy, group_id=topic + group) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            assert offsets(await take(consumer, 1)) == [first]
        assert len(fault.exchanges) == 2
