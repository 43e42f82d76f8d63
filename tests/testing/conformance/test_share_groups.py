import asyncio

import pytest

from aiokafkalite import Producer
from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import (
    alter_share_group_offsets,
    delete_groups,
    describe_share_group_offsets,
    join_group,
    share_acknowledge,
    share_fetch,
    share_group_describe,
)
from aiokafkalite._protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from aiokafkalite._protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.share.queues import configure
from tests.support.real import unique_name
from tests.support.waiting import eventually
from tests.testing.wire import TIMELESS, batch_of, spans

pytestmark = pytest.mark.min_kafka("4.4.0")
GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)


class Member:
    """A member that reads partition 0. An acknowledgement is a first and last offset, and types."""

    def __init__(self, wire, group, topic):
        self.wire, self.group, self.topic = wire, group, topic
        self.id, self.epoch, self.session, self.partitions = unique_name(), 0, 0, []

    async def beat(self, **fields):
        identity = {"group_id": self.group, "member_id": self.id, "member_epoch": self.epoch}
        response = await self.wire.settled(ShareGroupHeartbeatRequest(**identity | fields))
        if not response.error_code:
            self.epoch = response.member_epoch
        if response.assignment:
            topics = response.assignment.topic_partitions
            self.partitions = sorted(index for each in topics for index in each.partitions)
        return response

    async def join(self):
        self.topic_id = await self.wire.topic_id(self.topic)
        await self.beat(member_epoch=0, subscribed_topic_names=[self.topic])
        await self.until(lambda: self.partitions)
        return self

    async def until(self, condition):
        async def holds():
            assert (await self.beat()).error_code == 0
            return condition()

        await eventually(holds)

    async def send(self, request, acks, epoch, version=None):
        batches = [
            share_fetch.AcknowledgementBatch(first_offset=a, last_offset=b, acknowledge_types=types)
            for a, b, *types in acks
        ]
        partitions = [share_fetch.FetchPartition(acknowledgement_batches=batches)]
        request.topics = [share_fetch.FetchTopic(topic_id=self.topic_id, partitions=partitions)]
        request.group_id, request.member_id = self.group, self.id
        request.share_session_epoch = self.session if epoch is None else epoch
        self.response = await self.wire.send(request, version)
        if self.response.error_code:
            return self.response
        self.session = request.share_session_epoch + 1
        return self.response.responses[0].partitions[0] if self.response.responses else None

    async def fetch(self, count=100, *acks, exact=True, wait=10_000, epoch=None, version=None):
        request = share_fetch.ShareFetchRequest(
            max_wait_ms=wait,
            min_bytes=1,
            max_records=count,
            batch_size=count,
            share_acquire_mode=exact,
        )
        self.result = await self.send(request, acks, epoch, version)
        return self.result

    async def take(self, count=100, *acks, **options):
        """Return the offsets that one fetch acquires, with their delivery counts."""
        result = await self.fetch(count, *acks, **options)
        assert result is None or not (result.error_code or result.acknowledge_error_code), result
        return {
            offset: each.delivery_count
            for each in (result.acquired_records if result else ())
            for offset in range(each.first_offset, each.last_offset + 1)
        }

    async def ack(self, *acks, epoch=None, renew=False):
        request = share_acknowledge.ShareAcknowledgeRequest(is_renew_ack=renew)
        result = await self.send(request, acks, epoch)
        return result.error_code if result else 0


@pytest.fixture
async def queue(broker, connect, wire, group):
    """`await queue(3, 2)` writes batches of these sizes, and returns two members."""

    async def make(*sizes, config=None):
        topic = await broker.create_topic(1, TIMELESS)
        await configure(broker, group, {"share.auto.offset.reset": "earliest", **(config or {})})
        for size in sizes:
            assert (await wire.produce(topic, batch_of(size))).error_code == 0
        return [await Member(await connect(broker), group, topic).join() for _ in range(2)]

    return make


def times(count, *offsets):
    return dict.fromkeys(range(*offsets), count)


async def progress(wire, group):
    messages = describe_share_group_offsets
    wanted = messages.DescribeShareGroupOffsetsRequestGroup(group_id=group, topics=None)
    response = await wire.send(messages.DescribeShareGroupOffsetsRequest(groups=[wanted]))
    (each,) = response.groups[0].topics[0].partitions
    return each.start_offset, each.lag


async def test_members_share_partitions_once_they_outnumber_them(wire, group, topic):
    first = await Member(wire, group, topic).join()
    assert first.partitions == [0, 1]
    assert (await first.beat()).assignment is None
    second = await Member(wire, group, topic).join()
    await first.until(lambda: len(first.partitions) == 1)
    assert sorted(first.partitions + second.partitions) == [0, 1]
    members = [first, second] + [await Member(wire, group, topic).join() for _ in range(2)]
    request = share_group_describe.ShareGroupDescribeRequest(group_ids=[group, unique_name()])
    for member in members:
        await member.beat()
    assert sorted(index for each in members for index in each.partitions) == [0, 0, 1, 1]
    found, missing = (await wire.send(request)).groups
    assert (found.group_state, found.assignor_name) == ("Stable", "simple")
    assert {each.member_id for each in found.members} == {each.id for each in members}
    assert missing.error_code == ErrorCode.GROUP_ID_NOT_FOUND

    assert (await first.beat(member_epoch=99)).error_code == ErrorCode.FENCED_MEMBER_EPOCH
    assert (await first.beat(member_epoch=0)).error_code == ErrorCode.INVALID_REQUEST
    assert (await first.beat(member_epoch=-1)).member_epoch == -1
    assert (await first.beat(member_epoch=1)).error_code == ErrorCode.UNKNOWN_MEMBER_ID


async def test_a_name_serves_one_kind_of_group(wire, group, topic):
    await Member(wire, group, topic).join()
    assert await wire.commit(group, topic, 1) == ErrorCode.GROUP_ID_NOT_FOUND
    protocols = [join_group.JoinGroupRequestProtocol(name="range")]
    classic = join_group.JoinGroupRequest(
        group_id=group, session_timeout_ms=10_000, protocol_type="consumer", protocols=protocols
    )
    assert (await wire.send(classic)).error_code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    modern = ConsumerGroupHeartbeatRequest(
        group_id=group,
        member_id="m",
        rebalance_timeout_ms=1,
        subscribed_topic_names=[topic],
        topic_partitions=[],
    )
    assert (await wire.send(modern)).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    outsider = Member(wire, unique_name(), topic)
    assert await wire.commit(outsider.group, topic, 1) == 0
    refusal = await outsider.beat(subscribed_topic_names=[topic])
    assert refusal.error_code == ErrorCode.GROUP_ID_NOT_FOUND


async def test_a_session_counts_fetches_and_acknowledgements_together(queue):
    member, _ = await queue(3)
    assert (await member.fetch(epoch=1)).error_code == ErrorCode.SHARE_SESSION_NOT_FOUND
    assert (await member.fetch(1, (0, 0, ACCEPT))).error_code == ErrorCode.INVALID_REQUEST
    assert await member.take() == times(1, 3)
    assert member.response.acquisition_lock_timeout_ms == 30_000
    for epoch in 0, 2:
        assert (
            await member.ack((0, 0, ACCEPT), epoch=epoch) == ErrorCode.INVALID_SHARE_SESSION_EPOCH
        )
    assert await member.ack((0, 0, ACCEPT)) == 0
    assert (await member.fetch(epoch=1)).error_code == ErrorCode.INVALID_SHARE_SESSION_EPOCH
    assert await member.take(epoch=0, wait=0) == {}  # Opening again keeps the locks.
    assert await member.ack((1, 1, ACCEPT), epoch=-1) == 0
    assert await member.ack((2, 2, ACCEPT), epoch=1) == ErrorCode.SHARE_SESSION_NOT_FOUND
    assert await member.take(epoch=0) == {2: 2}


async def test_only_the_second_acquire_mode_cuts_a_batch(queue):
    first, second = await queue(5, 5, 5, 5)
    assert await first.take(0, wait=0) == {}
    assert await first.take(2) == times(1, 2)
    assert await second.take(4) == times(1, 2, 6)
    assert spans(second.result) == [(0, 4), (5, 9)]
    assert await first.take(4) == times(1, 6, 10)
    assert await first.take(2, exact=False) == times(1, 10, 15)
    assert await second.take(2, exact=False, version=1) == times(1, 15, 20)


async def test_acknowledgements_of_a_partition_stand_or_fall_together(queue, wire, group):
    first, second = await queue(6)
    await first.take(5)
    await second.take(1)
    assert await first.ack((0, 0, RELEASE), (5, 5, ACCEPT)) == ErrorCode.INVALID_RECORD_STATE
    for bad in (
        [(2, 2, ACCEPT), (0, 0, ACCEPT)],
        [(0, 2, 1, 1)],
        [(0, 0, 9)],
        [(0, 0, RENEW)],
        [(0, 9, 1)],
    ):
        assert await first.ack(*bad) == ErrorCode.INVALID_REQUEST, bad
    assert await first.take(9, (0, 3, ACCEPT, RELEASE, REJECT, GAP)) == {1: 2}
    assert await first.ack((0, 0, ACCEPT)) == 0  # What lies before the start offset is passed over.
    result = await first.fetch(9, (2, 2, ACCEPT), wait=0)
    assert (result.error_code, result.acknowledge_error_code) == (0, ErrorCode.INVALID_RECORD_STATE)
    assert await first.ack((4, 4, ACCEPT)) == 0
    assert await progress(wire, group) == (1, 2)


async def test_a_lost_connection_frees_records_and_leaving_does_not(queue):
    first, second = await queue(2)
    await first.take()
    await first.beat(member_epoch=-1)
    assert await second.take(wait=0) == {}
    assert await first.ack((0, 0, ACCEPT)) == 0
    first.wire.writer.transport.abort()
    assert await second.take() == {1: 2}


async def test_a_lock_ends_unless_it_is_renewed(queue):
    first, second = await queue(1, 1, config={"share.record.lock.duration.ms": 2000})
    await first.take()
    waiting = asyncio.create_task(second.take())
    while not (await asyncio.wait([waiting], timeout=0.1))[0]:
        assert await first.ack((0, 0, RENEW), renew=True) == 0
    assert waiting.result() == {1: 2}
    assert await first.ack((1, 1, ACCEPT)) == ErrorCode.INVALID_RECORD_STATE
    assert await first.ack((0, 0, ACCEPT)) == 0


async def test_a_group_may_forbid_renewal(queue):
    member, _ = await queue(1, config={"share.renew.acknowledge.enable": False})
    await member.take()
    assert await member.ack((0, 0, RENEW), renew=True) == ErrorCode.INVALID_RECORD_STATE


async def test_a_record_comes_alone_on_its_last_delivery_and_then_no_more(queue):
    member, _ = await queue(2, config={"share.delivery.count.limit": 3})
    assert await member.take() == times(1, 2)
    assert await member.take(9, (0, 1, RELEASE)) == times(2, 2)
    assert await member.take(9, (0, 1, RELEASE)) == {0: 3}
    assert await member.take(9, (0, 0, RELEASE)) == {1: 3}
    assert await member.take(9, (1, 1, RELEASE), wait=0) == {}


async def test_one_held_record_stops_its_partition_a_window_later(queue):
    first, second = await queue(1, 59, 60, 20, config={"share.partition.max.record.locks": 100})
    await first.take(1)
    taken = await second.take(500) | await second.take(500, wait=200)
    assert taken == times(1, 1, 120)  # The batch in which the window ends is on offer to its end.
    assert await second.take(500, (1, 119, ACCEPT), wait=200) == {}
    assert await first.take(500, (0, 0, ACCEPT)) == times(1, 120, 140)


async def test_markers_are_acquired_and_aborted_records_are_not(queue, broker):
    member, _ = await queue(config={"share.isolation.level": "read_committed"})
    servers = broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, transactional_id=unique_name()) as producer:
        for end in producer.abort_transaction, producer.commit_transaction:
            await producer.begin_transaction()
            await producer.send_and_wait(member.topic, b"x")
            await end()
    taken = {}
    while 3 not in taken:
        taken |= await member.take()
    assert taken == times(1, 1, 4)


async def test_a_group_starts_at_its_first_fetch_and_moves_only_when_empty(queue, wire, group):
    first, second = await queue(2, config={"share.auto.offset.reset": "latest"})
    assert await progress(wire, group) == (-1, -1)
    await wire.produce(first.topic, batch_of(2))
    assert await first.take(wait=1000) == {}
    await wire.produce(first.topic, batch_of(2))
    assert await first.take() == times(1, 4, 6)
    assert await first.ack((4, 5, ACCEPT), epoch=-1) == 0
    # Kafka's leader goes by its cached state for as long as a session's connection is open.
    first.wire.writer.transport.abort()
    first.wire = wire

    alter = alter_share_group_offsets
    partitions = [alter.AlterShareGroupOffsetsRequestPartition(start_offset=3)]
    topic = alter.AlterShareGroupOffsetsRequestTopic(topic_name=first.topic, partitions=partitions)
    move = alter.AlterShareGroupOffsetsRequest(group_id=group, topics=[topic])
    delete = delete_groups.DeleteGroupsRequest(groups_names=[group])
    assert (await wire.send(move)).error_code == ErrorCode.NON_EMPTY_GROUP
    assert (await wire.send(delete)).results[0].error_code == ErrorCode.NON_EMPTY_GROUP
    for member in first, second:
        await member.beat(member_epoch=-1)
    assert (await wire.send(move)).error_code == 0
    assert await progress(wire, group) == (3, 3)
    await second.join()
    assert await eventually(second.take) == times(1, 3, 6)
    await second.beat(member_epoch=-1)
    assert (await wire.send(delete)).results[0].error_code == 0


async def test_a_new_leader_knows_what_was_settled_and_no_locks(cluster, connect):
    topic, group = await cluster.create_topic(1, TIMELESS), unique_name()
    await configure(cluster, group, {"share.auto.offset.reset": "earliest"})
    old = await cluster.leader(topic, 0)
    new, at_old = old % 3 + 1, await connect(cluster, old)
    member = await Member(
        await connect(cluster, await at_old.coordinator(group)), group, topic
    ).join()
    member.wire = at_old
    await at_old.produce(topic, batch_of(2))
    assert await eventually(member.take) == times(1, 2)
    assert await member.ack((0, 0, ACCEPT)) == 0
    await cluster.move_leader(topic, 0, new)

    async def is_redirected():
        result = await member.fetch(wait=0)
        return result and result.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER

    await eventually(is_redirected)
    assert member.result.current_leader.leader_id == new
    assert [each.node_id for each in member.response.node_endpoints] == [new]
    assert await member.ack((1, 1, ACCEPT)) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    member.wire, member.session = await connect(cluster, new), 0

    async def acquired():
        result = await member.fetch()
        return result and result.acquired_records

    (again,) = await eventually(acquired)
    assert (again.first_offset, again.last_offset, again.delivery_count) == (1, 1, 1)
