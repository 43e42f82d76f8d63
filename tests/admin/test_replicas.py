"""Reassignments and elections."""

import pytest

from aiokafkalite import Admin, Producer, TopicPartition, errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import list_partition_reassignments as listing
from aiokafkalite.admin import PartitionReassignment
from tests.admin.conftest import QUICK, fill, witnessed_topics
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

RATE = "follower.replication.throttled.rate"


def admin_of(kafka):
    return Admin(bootstrap_servers=kafka.bootstrap_servers, **QUICK)


async def info(admin, tp):
    return (await admin.describe_topic(tp.topic)).partitions[tp.partition]


async def place(admin, targets):
    """Move partitions, and wait until the moves have ended."""

    async def have_ended():
        found = {tp: await info(admin, tp) for tp in targets}
        return not await admin.list_partition_reassignments(targets) and all(
            list(found[tp].replicas) == ids and set(found[tp].isr) == set(ids)
            for tp, ids in targets.items()
        )

    await admin.alter_partition_reassignments(targets)
    await eventually(have_ended)


@pytest.fixture
async def slow(real_cluster):
    """A partition on node 1 alone, which node 2 cannot copy in less than half a minute."""
    config = {"follower.replication.throttled.replicas": "0:2", "min.insync.replicas": 1}
    tp = TopicPartition(await real_cluster.create_topic(1, config, 1), 0)
    async with admin_of(real_cluster) as admin:
        await place(admin, {tp: [1]})
        async with Producer(bootstrap_servers=real_cluster.bootstrap_servers) as producer:
            await producer.send_many(tp.topic, [bytes(600_000)] * 6)
        await admin.alter_configs(broker=2, config={RATE: 10})
        yield tp
        await admin.alter_configs(broker=2, config={RATE: None})


async def test_partitions_move_with_their_records_and_get_their_preferred_leaders(cluster):
    topic = await cluster.create_topic(2, {"min.insync.replicas": 1}, 1)
    a, b = TopicPartition(topic, 0), TopicPartition(topic, 1)
    await fill(cluster, topic, [3, 4])
    async with admin_of(cluster) as admin:
        await place(admin, {a: [1], b: [2]})
        await place(admin, {a: [3, 1], b: [2, 3]})
        seen = (await witnessed_topics(cluster))[topic].partitions
        assert [(seen[i].leader, seen[i].replicas) for i in (0, 1)] == [(1, [3, 1]), (2, [2, 3])]

        assert await admin.elect_leaders("unclean", topic) == {}
        assert await admin.elect_leaders("preferred", []) == {}
        assert await admin.elect_leaders("preferred", topic) == {a: None}
        assert (await info(admin, a)).leader == 3
        assert await admin.elect_leaders("preferred", [a, b]) == {}

        await admin.alter_partition_reassignments({b: [3, 2]})
        assert (await info(admin, b)).replicas == (3, 2)
        everywhere = await admin.elect_leaders()
        assert {tp: each for tp, each in everywhere.items() if tp.topic == topic} == {b: None}
        assert await admin.list_offsets([a, b], "latest") == {a: 3, b: 4}


async def test_a_refusal_tells_what_became_of_the_other_partitions(cluster):
    topic = await cluster.create_topic(3)
    a, b, c, missing = (TopicPartition(topic, index) for index in range(4))
    async with admin_of(cluster) as admin:
        before = (await info(admin, a)).replicas
        with pytest.raises(errors.UnknownTopicOrPartitionError, match="partitions 0 to 2"):
            await admin.alter_partition_reassignments({a: before[::-1], missing: [1]})
        with pytest.raises(errors.UnknownTopicOrPartitionError, match="partitions 0 to 2"):
            await admin.elect_leaders("preferred", [a, missing])
        assert (await info(admin, a)).replicas == before

        words = rf"{b}.*Refused 2 of 3 \({b}, {c}\); the others were accepted"
        with pytest.raises(errors.InvalidReplicaAssignmentError, match=words):
            await admin.alter_partition_reassignments({a: before[::-1], b: [9], c: None})
        assert (await info(admin, a)).replicas == before[::-1]
        with pytest.raises(errors.NoReassignmentInProgressError, match=str(c)):
            await admin.alter_partition_reassignments({c: None})


async def test_a_move_is_listed_and_cancelled_even_through_a_lost_reply(real_cluster, slow):
    async with FaultProxy(real_cluster.bootstrap_servers) as proxy, admin_of(proxy) as admin:
        for replies_lost in 0, 1:
            await admin.alter_partition_reassignments({slow: [2]})
            moving = {slow: PartitionReassignment((2, 1), (2,), (1,))}
            assert await admin.list_partition_reassignments() == moving
            assert await admin.list_partition_reassignments(slow) == moving
            assert await admin.list_partition_reassignments([(slow.topic, 1)]) == {}
            assert await admin.list_partition_reassignments([]) == {}
            if replies_lost:
                proxy.drop_reply("AlterPartitionReassignments")
            await admin.alter_partition_reassignments({slow: None})
            assert await admin.list_partition_reassignments() == {}
            assert (await info(admin, slow)).replicas == (1,)
        assert len(proxy.requests("AlterPartitionReassignments")) >= 5


async def test_an_unclean_election_gives_up_records_for_a_leader(real_cluster, slow, caplog):
    shared = TopicPartition(await real_cluster.create_topic(), 0)
    async with admin_of(real_cluster) as admin:
        await place(admin, {shared: [1, 3]})
        await admin.alter_partition_reassignments({slow: [1, 2]})
        await real_cluster.kill(1)

        async def is_missed():
            return (await info(admin, slow)).leader is None

        await eventually(is_missed)
        failed = (await admin.elect_leaders("preferred", shared))[shared]
        assert isinstance(failed, errors.PreferredLeaderNotAvailableError)
        assert f"failed in 1 partition(s). Partition {shared}" in caplog.text

        assert await admin.elect_leaders("unclean", [slow, shared]) == {slow: None}
        assert (await info(admin, slow)).leader == 2
        assert (await admin.list_offsets(slow, "latest"))[slow] < 6


async def test_a_cancellation_that_came_too_late_is_no_success(embedded_cluster):
    kafka, tp = embedded_cluster.kafka, TopicPartition(await embedded_cluster.create_topic(), 0)

    def show_a_move(reply):
        move = listing.OngoingPartitionReassignment(
            replicas=[2, 1], adding_replicas=[2], removing_replicas=[1]
        )
        reply.topics = [listing.OngoingTopicReassignment(name=tp.topic, partitions=[move])]

    async with admin_of(embedded_cluster) as admin:
        await place(admin, {tp: [2]})
        kafka.rewrite("ListPartitionReassignments", show_a_move)
        kafka.drop_reply("AlterPartitionReassignments")
        with pytest.raises(errors.NoReassignmentInProgressError):
            await admin.alter_partition_reassignments({tp: None})


@pytest.mark.parametrize("code", [ErrorCode.NOT_CONTROLLER, ErrorCode.REQUEST_TIMED_OUT])
async def test_the_controller_is_asked_again_wherever_its_reply_says_so(embedded_cluster, code):
    kafka, tp = embedded_cluster.kafka, TopicPartition(await embedded_cluster.create_topic(), 0)
    apis = "AlterPartitionReassignments", "ElectLeaders"
    async with FaultProxy(kafka.bootstrap_servers) as proxy, admin_of(proxy) as admin:
        for api in apis:  # For the whole request, and then for its partition.
            kafka.fail(api, code)
            proxy.set_error(api, code, times=2)
        kafka.fail("ListPartitionReassignments", code)
        target = (await info(admin, tp)).replicas[::-1]
        await admin.alter_partition_reassignments({tp: target})
        assert await admin.list_partition_reassignments() == {}
        await admin.elect_leaders("preferred", tp)
    assert kafka.leader(*tp) == target[0]
    assert [kafka.request_count(api) for api in apis] == [3, 3]


async def test_the_embedded_broker_elects_and_refuses_with_a_node_down(embedded_cluster):
    topic, kafka = await embedded_cluster.create_topic(2), embedded_cluster.kafka
    alone, shared = TopicPartition(topic, 0), TopicPartition(topic, 1)
    async with admin_of(embedded_cluster) as admin:
        await place(admin, {alone: [1], shared: [2, 3]})
        kafka.stop_broker(1)
        with pytest.raises(errors.InvalidReplicaAssignmentError, match="Broker 1 is stopped"):
            await admin.alter_partition_reassignments({shared: [1, 2]})
        failed = (await admin.elect_leaders("preferred", alone))[alone]
        assert isinstance(failed, errors.PreferredLeaderNotAvailableError)
        kafka.move_leader(*shared, None)
        found = await admin.elect_leaders("unclean", topic)
        assert isinstance(found.pop(alone), errors.EligibleLeadersNotAvailableError)
        assert (found, kafka.leader(*shared)) == ({shared: None}, 2)
