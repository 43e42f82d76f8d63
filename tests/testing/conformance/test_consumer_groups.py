import pytest

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import consumer_group_describe, offset_fetch
from aiokafkalite._protocol.messages.consumer_group_heartbeat import (
    ConsumerGroupHeartbeatRequest,
    TopicPartitions,
)
from tests.support.real import unique_name
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.4.0")


class Member:
    def __init__(self, wire, group, instance=None):
        self.wire, self.group, self.instance = wire, group, instance
        self.id, self.epoch, self.assigned = unique_name(), 0, []

    @property
    def partitions(self):
        return sorted(index for topic in self.assigned for index in topic.partitions)

    async def beat(self, **fields):
        identity = {"group_id": self.group, "member_id": self.id, "instance_id": self.instance}
        request = ConsumerGroupHeartbeatRequest(
            **{"member_epoch": self.epoch, **identity, **fields}
        )
        response = await self.wire.send(request)
        if not response.error_code:
            self.epoch = response.member_epoch
        if response.assignment:
            self.assigned = response.assignment.topic_partitions
        return response

    async def join(self, *topics, **fields):
        joining = {"member_epoch": 0, "rebalance_timeout_ms": 20_000, "topic_partitions": []}
        return await self.beat(**{**joining, "subscribed_topic_names": list(topics), **fields})

    async def acknowledge(self):
        return await self.beat(topic_partitions=self.assigned)

    async def until_assigned(self, count):
        """Send heartbeats that acknowledge nothing, until it is given this many partitions."""

        async def has_them():
            assert (await self.beat()).error_code == 0
            return len(self.partitions) == count

        await eventually(has_them)


async def owner(wire, group, topic, instance=None, **fields):
    member = Member(wire, group, instance)
    await member.join(topic, **fields)
    await member.until_assigned(2)
    await member.acknowledge()
    return member


async def describe(wire, group):
    request = consumer_group_describe.ConsumerGroupDescribeRequest(group_ids=[group])
    return (await wire.send(request)).groups[0]


@pytest.mark.parametrize("assignor", ["uniform", "range"])
async def test_a_partition_moves_only_once_its_owner_has_let_go(wire, group, topic, assignor):
    first = await owner(wire, group, topic, server_assignor=assignor)
    assert (await first.beat()).assignment is None
    epoch = first.epoch
    second = Member(wire, group)
    await second.join(topic)
    await first.until_assigned(1)
    await second.beat()
    assert (first.epoch, second.partitions) == (epoch, [])
    assert (await describe(wire, group)).group_state == "Reconciling"

    await first.acknowledge()
    await second.until_assigned(1)
    assert first.epoch == second.epoch > epoch
    assert sorted(first.partitions + second.partitions) == [0, 1]
    described = await describe(wire, group)
    assert (described.group_state, described.assignor_name) == ("Stable", assignor)

    # An old epoch may commit what it has held throughout, and nothing else (KIP-1251).
    codes = [
        await wire.commit(group, topic, 1, first.id, epoch, partition_index=index)
        for index in first.partitions + second.partitions
    ]
    assert codes == [0, ErrorCode.STALE_MEMBER_EPOCH]
    # The previous epoch passes only as the retry of a heartbeat whose reply was lost.
    assert (await first.beat(member_epoch=epoch)).error_code == ErrorCode.FENCED_MEMBER_EPOCH
    assert (await first.beat(member_epoch=epoch, topic_partitions=first.assigned)).error_code == 0

    assert (await first.beat(member_epoch=-1)).member_epoch == -1
    await second.until_assigned(2)


async def test_a_member_that_does_not_let_go_in_time_is_removed(wire, group, topic):
    slow = await owner(wire, group, topic, rebalance_timeout_ms=300)
    heir = Member(wire, group)
    await heir.join(topic)
    await slow.until_assigned(1)
    await heir.until_assigned(2)
    assert (await slow.beat()).error_code == ErrorCode.UNKNOWN_MEMBER_ID


async def test_wrong_epochs_and_strangers_are_refused(wire, group, topic):
    member = await owner(wire, group, topic)
    ahead = member.epoch + 1
    assert (await member.beat(member_epoch=ahead)).error_code == ErrorCode.FENCED_MEMBER_EPOCH
    assert await wire.commit(group, topic, 1, member.id, ahead) == ErrorCode.STALE_MEMBER_EPOCH
    assert await wire.commit(group, topic, 1, "x", member.epoch) == ErrorCode.UNKNOWN_MEMBER_ID
    assert await wire.commit(group, topic, 1) == ErrorCode.UNKNOWN_MEMBER_ID
    too_old = await wire.commit(group, topic, 1, member.id, member.epoch, version=8)
    assert too_old == ErrorCode.UNSUPPORTED_VERSION
    wanted = offset_fetch.OffsetFetchRequestGroup(
        group_id=group, member_id=member.id, member_epoch=ahead
    )
    response = await wire.send(offset_fetch.OffsetFetchRequest(groups=[wanted]), 9)
    assert response.groups[0].error_code == ErrorCode.STALE_MEMBER_EPOCH
    await member.join(topic)  # A fenced member starts again from epoch 0.
    await member.until_assigned(2)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"topic_partitions": None}, ErrorCode.INVALID_REQUEST),
        ({"topic_partitions": [TopicPartitions()]}, ErrorCode.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, ErrorCode.INVALID_REQUEST),
        ({"subscribed_topic_names": None}, ErrorCode.INVALID_REQUEST),
        ({"member_id": ""}, ErrorCode.INVALID_REQUEST),
        ({"rack_id": ""}, ErrorCode.INVALID_REQUEST),
        ({"member_epoch": -2}, ErrorCode.INVALID_REQUEST),
        ({"member_epoch": 3}, ErrorCode.GROUP_ID_NOT_FOUND),
        ({"server_assignor": "sticky"}, ErrorCode.UNSUPPORTED_ASSIGNOR),
        ({"subscribed_topic_regex": "("}, ErrorCode.INVALID_REGULAR_EXPRESSION),
        ({"subscribed_topic_regex": "(?!a).*"}, ErrorCode.INVALID_REGULAR_EXPRESSION),
    ],
    ids=str,
)
async def test_a_bad_join_is_refused(wire, group, fields, code):
    assert (await Member(wire, group).join("any", **fields)).error_code == code


async def test_a_regex_matches_whole_names_and_follows_new_partitions(broker, wire, group, topic):
    await broker.create_topic(name=topic + "-longer")
    member = Member(wire, group)
    await member.join(subscribed_topic_regex=topic[:-1] + ".")
    await member.until_assigned(2)
    assert [each.topic_id for each in member.assigned] == [await wire.topic_id(topic)]
    await broker.add_partitions(topic, 3)
    await member.until_assigned(3)


async def test_a_static_member_hands_its_partitions_to_its_successor(wire, group, topic):
    old = await owner(wire, group, topic, "one")
    epoch, new = old.epoch, Member(wire, group, "one")
    assert (await new.join(topic)).error_code == ErrorCode.UNRELEASED_INSTANCE_ID
    assert (await old.join(topic)).error_code == ErrorCode.UNRELEASED_INSTANCE_ID
    assert (await old.beat(member_epoch=-2)).member_epoch == -2
    await new.join(topic)
    assert (new.epoch, new.partitions) == (epoch, [0, 1])
    assert (await old.beat(member_epoch=epoch)).error_code == ErrorCode.FENCED_INSTANCE_ID
