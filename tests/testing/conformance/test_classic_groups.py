import asyncio

import pytest

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import (
    delete_groups,
    describe_groups,
    heartbeat,
    join_group,
    leave_group,
    list_groups,
    offset_commit,
    offset_fetch,
    sync_group,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.4.0")


class Member:
    def __init__(self, wire, group, protocols=("a",), instance=None, **timeouts):
        self.wire, self.group, self.protocols, self.instance = wire, group, protocols, instance
        self.timeouts = {"session_timeout_ms": 20_000, "rebalance_timeout_ms": 20_000, **timeouts}
        self.id, self.generation = "", -1

    @property
    def identity(self):
        return {"group_id": self.group, "member_id": self.id, "group_instance_id": self.instance}

    async def join_once(self, version=None):
        protocols = [
            join_group.JoinGroupRequestProtocol(name=name, metadata=name.encode())
            for name in self.protocols
        ]
        request = join_group.JoinGroupRequest(
            protocol_type="test", protocols=protocols, **self.identity, **self.timeouts
        )
        response = await self.wire.send(request, version)
        self.id, self.generation = response.member_id, response.generation_id
        return response

    async def join(self, version=None):
        response = await self.join_once(version)
        is_invited = response.error_code == ErrorCode.MEMBER_ID_REQUIRED
        return await self.join_once(version) if is_invited else response

    async def sync(self, *members):
        assignments = [
            sync_group.SyncGroupRequestAssignment(member_id=each.id, assignment=each.id.encode())
            for each in members
        ]
        request = sync_group.SyncGroupRequest(
            generation_id=self.generation,
            protocol_type="test",
            protocol_name="a",
            assignments=assignments,
            **self.identity,
        )
        return await self.wire.send(request)

    async def heartbeat(self):
        request = heartbeat.HeartbeatRequest(generation_id=self.generation, **self.identity)
        return (await self.wire.send(request)).error_code

    async def hears_of_rebalance(self):
        return await self.heartbeat() == ErrorCode.REBALANCE_IN_PROGRESS

    async def leave(self):
        members = [leave_group.MemberIdentity(member_id=self.id, group_instance_id=self.instance)]
        request = leave_group.LeaveGroupRequest(group_id=self.group, members=members)
        return (await self.wire.send(request)).members[0].error_code

    async def commit(self, topic):
        return await self.wire.commit(self.group, topic, 1, self.id, self.generation)


@pytest.fixture
def member(broker, connect, group):
    async def make(**options):
        return Member(await connect(broker), group, **options)

    return make


async def alone(member):
    await member.join()
    assert (await member.sync(member)).assignment == member.id.encode()
    return member


async def admit(leader, newcomer):
    """Take both through the join phase, and return their responses."""
    joining = asyncio.create_task(newcomer.join())
    await eventually(leader.hears_of_rebalance)
    return await leader.join(), await joining


async def describe(wire, group, version=None):
    request = describe_groups.DescribeGroupsRequest(groups=[group])
    return (await wire.send(request, version)).groups[0]


async def test_a_new_member_is_first_given_its_id(member):
    first = await member()
    invited = await first.join_once()
    assert (invited.error_code, invited.generation_id) == (ErrorCode.MEMBER_ID_REQUIRED, -1)
    assert first.id.startswith("wire-")
    joined = await first.join_once()
    assert (joined.generation_id, joined.leader, joined.protocol_name) == (1, first.id, "a")


async def test_before_version_four_a_member_joins_at_once(member):
    assert (await (await member()).join_once(version=3)).generation_id == 1


async def test_a_rebalance_from_start_to_end(member, wire, group, topic):
    leader = await alone(await member(protocols=("a", "b")))
    follower = await member(protocols=("c", "a"))
    joining = asyncio.create_task(follower.join())
    await eventually(leader.hears_of_rebalance)
    assert await leader.commit(topic) == 0
    assert (await leader.sync()).error_code == ErrorCode.REBALANCE_IN_PROGRESS
    assert (await describe(wire, group)).group_state == "PreparingRebalance"

    led, followed = await leader.join(), await joining
    assert (followed.generation_id, followed.leader, followed.members) == (2, leader.id, [])
    assert {each.member_id: each.metadata for each in led.members} == {
        leader.id: b"a",
        follower.id: b"a",
    }
    assert await leader.commit(topic) == ErrorCode.REBALANCE_IN_PROGRESS
    assert await leader.heartbeat() == 0

    syncing = asyncio.create_task(follower.sync())
    assert (await leader.sync(follower)).assignment == b""
    assert (await syncing).assignment == follower.id.encode()
    described = await describe(wire, group)
    assert (described.group_state, described.protocol_data) == ("Stable", "a")
    assert {each.member_assignment for each in described.members} == {b"", follower.id.encode()}

    assert (await follower.join()).generation_id == 2  # unchanged, so no rebalance
    assert await follower.leave() == 0
    assert await leader.hears_of_rebalance()


async def test_strangers_and_old_generations_are_refused(member, wire, group, topic):
    insider = await alone(await member())
    assert await wire.commit(group, topic, 1) == ErrorCode.UNKNOWN_MEMBER_ID
    misfit = await member(protocols=("z",))
    assert (await misfit.join()).error_code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    hasty = await member(session_timeout_ms=10)
    assert (await hasty.join()).error_code == ErrorCode.INVALID_SESSION_TIMEOUT
    insider.generation = 0
    assert await insider.heartbeat() == await insider.commit(topic) == ErrorCode.ILLEGAL_GENERATION
    insider.id = "stranger"
    codes = await insider.heartbeat(), await insider.commit(topic), await insider.leave()
    assert {*codes, (await insider.join()).error_code} == {ErrorCode.UNKNOWN_MEMBER_ID}


async def test_a_silent_member_expires(member, wire, group):
    silent = await alone(await member(session_timeout_ms=1000))

    async def is_empty():
        return (await describe(wire, group)).group_state == "Empty"

    await eventually(is_empty)
    assert await silent.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID
    assert (await (await member()).join()).generation_id == 3


async def test_a_member_that_does_not_rejoin_in_time_is_dropped(member):
    slow = await alone(await member(rebalance_timeout_ms=500))
    quick = await member(rebalance_timeout_ms=500)
    assert [each.member_id for each in (await quick.join()).members] == [quick.id]
    assert await slow.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID


async def test_a_leader_that_never_syncs_is_dropped(member):
    leader = await alone(await member(rebalance_timeout_ms=1000))
    follower = await member(rebalance_timeout_ms=1000)
    await admit(leader, follower)
    assert (await follower.sync()).error_code == ErrorCode.REBALANCE_IN_PROGRESS
    assert await leader.heartbeat() == ErrorCode.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("version", [5, 9])
async def test_a_static_member_is_replaced_without_a_rebalance(member, version):
    old = await alone(await member(instance="one"))
    new = await member(instance="one")
    joined = await new.join_once(version)
    assert (joined.error_code, joined.generation_id) == (0, 1)
    expected = (new.id, True, 1) if version == 9 else (old.id, False, 0)
    assert (joined.leader, joined.skip_assignment, len(joined.members)) == expected
    assert (await new.sync()).assignment == old.id.encode()
    assert await old.heartbeat() == await old.leave() == ErrorCode.FENCED_INSTANCE_ID
    new.id = ""
    assert await new.leave() == 0


async def test_offsets_without_members(wire, group, topic):
    assert await wire.commit(group, topic, 5, "member", 1) == ErrorCode.GROUP_ID_NOT_FOUND
    assert (
        await wire.commit(group, topic, 5, "member", 1, version=8) == ErrorCode.ILLEGAL_GENERATION
    )
    nothing = await wire.committed(group, topic)
    assert (nothing.committed_offset, nothing.metadata, nothing.error_code) == (-1, "", 0)
    assert await wire.commit(group, topic, 5, committed_metadata="m", committed_leader_epoch=3) == 0
    for fields, code in [
        ({"partition_index": 2}, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION),
        ({"committed_metadata": "m" * 4097}, ErrorCode.OFFSET_METADATA_TOO_LARGE),
    ]:
        assert await wire.commit(group, topic, 6, **fields) == code
    found = await wire.committed(group, topic)
    assert (found.committed_offset, found.metadata, found.committed_leader_epoch) == (5, "m", 3)
    (listed,) = (
        await wire.send(offset_fetch.OffsetFetchRequest(group_id=group, topics=None), 6)
    ).topics
    assert (listed.name, [each.committed_offset for each in listed.partitions]) == (topic, [5])


async def test_offsets_are_committed_and_fetched_by_topic_id(wire, group, topic):
    known, unknown = await wire.topic_id(topic), b"?" * 16
    offset = [offset_commit.OffsetCommitRequestPartition(committed_offset=5)]
    topics = [
        offset_commit.OffsetCommitRequestTopic(topic_id=each, partitions=offset)
        for each in (known, unknown)
    ]
    response = await wire.settled(
        offset_commit.OffsetCommitRequest(group_id=group, topics=topics),
        code=lambda reply: min(each.partitions[0].error_code for each in reply.topics),
    )
    codes = {each.topic_id: each.partitions[0].error_code for each in response.topics}
    assert codes == {known: 0, unknown: ErrorCode.UNKNOWN_TOPIC_ID}

    async def fetch(topics):
        wanted = offset_fetch.OffsetFetchRequestGroup(group_id=group, topics=topics)
        (answer,) = (await wire.send(offset_fetch.OffsetFetchRequest(groups=[wanted]))).groups
        found = ((each.topic_id, each.partitions[0]) for each in answer.topics)
        return {topic_id: (each.committed_offset, each.error_code) for topic_id, each in found}

    both = [offset_fetch.OffsetFetchRequestTopics(topic_id=t, partition_indexes=[0]) for t in codes]
    assert await fetch(both) == {known: (5, 0), unknown: (-1, ErrorCode.UNKNOWN_TOPIC_ID)}
    assert await fetch(None) == {known: (5, 0)}


async def test_only_an_empty_group_is_deleted(member, wire, group, topic):
    async def delete():
        request = delete_groups.DeleteGroupsRequest(groups_names=[group])
        return (await wire.send(request)).results[0].error_code

    async def listed(*states):
        response = await wire.send(list_groups.ListGroupsRequest(states_filter=list(states)))
        ours = (each for each in response.groups if each.group_id == group)
        return [(each.protocol_type, each.group_state, each.group_type) for each in ours]

    only = await alone(await member())
    await only.commit(topic)
    assert await listed() == await listed("stable") == [("test", "Stable", "classic")]
    assert await listed("Empty") == []
    assert await delete() == ErrorCode.NON_EMPTY_GROUP
    await only.leave()
    assert [await delete(), await delete()] == [0, ErrorCode.GROUP_ID_NOT_FOUND]
    assert (await wire.committed(group, topic)).committed_offset == -1
    assert (await describe(wire, group)).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    old_style = await describe(wire, group, version=5)
    assert (old_style.error_code, old_style.group_state) == (0, "Dead")
