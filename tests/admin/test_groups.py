import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from aiokafkalite import Admin, Consumer, OffsetAndMetadata, TopicPartition, errors
from aiokafkalite._config.client import parse_address
from aiokafkalite._protocol.messages.metadata import MetadataResponseBroker
from tests.admin.conftest import fill, witness
from tests.net.helpers import dead_address
from tests.support.waiting import eventually

protocols = pytest.mark.parametrize(
    "protocol", ["classic", pytest.param("consumer", marks=pytest.mark.min_kafka("4.0"))]
)


def member(broker, topic, group, protocol, **settings):
    if protocol == "classic":
        settings["heartbeat_interval_ms"] = 100
    return Consumer(
        topic,
        bootstrap_servers=broker.bootstrap_servers,
        group_id=group,
        group_protocol=protocol,
        enable_auto_commit=False,
        **settings,
    )


@protocols
async def test_a_live_group_is_listed_and_described(broker, admin, group, protocol):
    topic = await broker.create_topic(4)

    async def settled():
        await one.poll(0.02)
        await two.poll(0.02)
        if len(one.assignment()) == len(two.assignment()) == 2:
            found = await admin.describe_group(group)
            return found.state == "Stable" and found
        return None

    async with (
        member(broker, topic, group, protocol, client_id="one") as one,
        member(broker, topic, group, protocol, client_id="two", group_instance_id="fixed") as two,
    ):
        found = await eventually(settled)
        seen = await witness(broker.admin.describe_consumer_groups([group]))
        (listed,) = [each for each in await admin.list_groups() if each.group_id == group]
        assert {m.client_id: (m.group_instance_id, set(m.assignment)) for m in found.members} == {
            "one": (None, set(one.assignment())),
            "two": ("fixed", set(two.assignment())),
        }
    assert (found.type, found.protocol_type) == (protocol, "consumer")
    assert (listed.type, listed.protocol_type) == (protocol, "consumer")
    assert listed.state in ("Stable", None)
    assert found.assignor == seen.partition_assignor
    assert found.coordinator == f"{seen.coordinator.host}:{seen.coordinator.port}"
    assert [(m.member_id, f"/{m.host}") for m in found.members] == sorted(
        (m.member_id, m.host) for m in seen.members
    )


@protocols
async def test_a_group_is_changed_only_once_its_members_stop(broker, admin, group, protocol):
    tp = TopicPartition(await broker.create_topic(), 0)
    await fill(broker, tp.topic, [5])
    async with member(broker, tp.topic, group, protocol) as consumer:
        await consumer.wait_for_assignment()
        with pytest.raises(errors.NonEmptyGroupError, match=f"{group}.*stop them"):
            await admin.alter_group_offsets(group, {tp: 3})
        with pytest.raises(errors.NonEmptyGroupError, match=f"{group}.*stop them"):
            await admin.delete_group(group)
        assert await admin.group_offsets(group) == {}

    await admin.alter_group_offsets(group, {tp: 3})
    async with member(broker, tp.topic, group, protocol) as consumer:
        assert (await consumer.getone()).offset == 3
    found = await admin.describe_group(group)
    assert (found.state, found.members) == ("Empty", ())

    await admin.delete_group(group)
    assert group not in [each.group_id for each in await admin.list_groups()]


async def test_offsets_are_set_and_read(broker, admin, group):
    topic = await broker.create_topic(3)
    a, b, c = (TopicPartition(topic, index) for index in range(3))
    await admin.alter_group_offsets(group, {a: 7, b: OffsetAndMetadata(2, "née", 0)})
    assert await admin.group_offsets(group) == {a: (7, "", None), b: (2, "née", 0)}
    assert await admin.group_offsets(group, [a, c]) == {a: (7, "", None)}
    assert await admin.group_offsets(group, []) == {}
    asked = [ConsumerGroupTopicPartitions(group)]
    seen = await witness(broker.admin.list_consumer_group_offsets(asked))
    assert {each.partition: each.offset for each in seen.topic_partitions} == {0: 7, 1: 2}

    with pytest.raises(errors.UnknownTopicOrPartitionError, match=f"{topic}-3.*0 to 2"):
        await admin.alter_group_offsets(group, {a: 0, TopicPartition(topic, 3): 0})
    assert (await admin.group_offsets(group, a))[a].offset == 7
    with pytest.raises(errors.OffsetMetadataTooLargeError, match=f"{group}.*{a}"):
        await admin.alter_group_offsets(group, {a: OffsetAndMetadata(1, "x" * 5000)})


@pytest.mark.parametrize("version", [4, 6])
async def test_a_missing_group_is_one_error_at_any_version(proxy, group, version):
    proxy.limit_version("DescribeGroups", version)
    async with Admin(bootstrap_servers=proxy.bootstrap_servers) as admin:
        for call in (admin.describe_group, admin.group_lag, admin.delete_group):
            with pytest.raises(errors.GroupIdNotFoundError, match=group):
                await call(group)
        assert await admin.group_offsets(group) == {}


async def test_the_bytes_of_another_kind_of_group_are_not_read(broker, proxy, proxied, group):
    def as_connect(reply):
        reply.groups[0].protocol_type = "connect"
        reply.groups[0].members[0].member_assignment = b"\xff"

    async with member(broker, await broker.create_topic(), group, "classic") as consumer:
        await consumer.wait_for_assignment()
        proxy.edit_reply("DescribeGroups", as_connect)
        found = await proxied.describe_group(group)
    assert (found.protocol_type, found.members[0].assignment) == ("connect", ())


async def test_lag_counts_what_is_left_to_read(broker, admin, group):
    topic = await broker.create_topic(4)
    behind, trimmed, ahead, fresh = (TopicPartition(topic, index) for index in range(4))
    await fill(broker, topic, [5, 5, 5, 5])
    await admin.alter_group_offsets(group, {behind: 2, trimmed: 1, ahead: 9})
    await admin.delete_records({trimmed: 4})

    idle = await admin.group_lag(group)
    assert {tp: (x.committed, x.start_offset, x.end_offset, x.lag) for tp, x in idle.items()} == {
        behind: (2, 0, 5, 3),
        trimmed: (1, 4, 5, 1),
        ahead: (9, 0, 5, 0),
    }
    assert {each.member for each in idle.values()} == {None}

    async with member(broker, topic, group, "classic", client_id="reader") as consumer:
        await consumer.wait_for_assignment()
        live = await admin.group_lag(group)
    assert (live[fresh].committed, live[fresh].lag) == (None, 5)
    assert {each.member.client_id for each in live.values()} == {"reader"}


async def test_lag_leaves_out_a_deleted_topic(broker, proxy, proxied, group):
    def add_stale_commit(reply):
        topics = (reply.groups[0] if reply.groups else reply).topics
        topics.append(type(topics[0])(name=f"{tp.topic}-gone", partitions=topics[0].partitions))

    tp = TopicPartition(await broker.create_topic(), 0)
    await proxied.alter_group_offsets(group, {tp: 0})
    proxy.edit_reply("OffsetFetch", add_stale_commit)
    assert list(await proxied.group_lag(group)) == [tp]


@pytest.mark.parametrize("fault", ["leaderless", "silent"])
async def test_lag_marks_a_partition_that_cannot_be_asked(
    broker, proxy, proxied, group, caplog, fault
):
    topic = await broker.create_topic(2)
    good, bad = TopicPartition(topic, 0), TopicPartition(topic, 1)
    await fill(broker, topic, [5, 5])
    await proxied.alter_group_offsets(group, {good: 2, bad: 1})
    with dead_address(silent=True) as silent:

        def edit(reply):
            if fault == "silent":
                host, port = parse_address(silent)
                reply.brokers.append(MetadataResponseBroker(node_id=99, host=host, port=port))
            for partition in (p for each in reply.topics for p in each.partitions):
                if partition.partition_index == 1:
                    partition.leader_id = 99 if fault == "silent" else -1

        proxy.edit_reply("Metadata", edit, times=None)
        lags = await proxied.group_lag(group, timeout=3)
    assert (lags[good].lag, lags[good].error) == (3, None)
    assert (lags[bad].committed, lags[bad].end_offset, lags[bad].lag) == (1, -1, 0)
    kind = errors.KafkaTimeoutError if fault == "silent" else errors.LeaderNotAvailableError
    assert isinstance(lags[bad].error, kind)
    assert "unknown in 1 of its 2 partitions" in caplog.text


@protocols
async def test_offsets_are_deleted_in_topics_that_no_member_reads(broker, admin, group, protocol):
    old, read = await broker.create_topic(3), TopicPartition(await broker.create_topic(), 0)
    a, b, c = (TopicPartition(old, index) for index in range(3))
    with pytest.raises(errors.GroupIdNotFoundError, match=group):
        await admin.delete_group_offsets(group, old)
    await admin.alter_group_offsets(group, dict.fromkeys([a, b, read], 0))
    async with member(broker, read.topic, group, protocol) as consumer:
        await consumer.wait_for_assignment()
        with pytest.raises(errors.GroupSubscribedToTopicError, match=f"{group}.*{read}"):
            await admin.delete_group_offsets(group, read.topic)
        with pytest.raises(errors.UnknownTopicOrPartitionError):
            await admin.delete_group_offsets(group, [a, (old, 3)])
        await admin.delete_group_offsets(group, [])
        await admin.delete_group_offsets(group, [b, c])
        assert (await admin.group_offsets(group)).keys() == {a, read}
        await admin.delete_group_offsets(group, old)
        seen = broker.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        assert [each.topic for each in (await witness(seen)).topic_partitions] == [read.topic]


async def test_offsets_are_deleted_through_a_lost_reply(broker, proxy, proxied, group):
    tp = TopicPartition(await broker.create_topic(), 0)
    await proxied.alter_group_offsets(group, {tp: 0})
    proxy.drop_reply("OffsetDelete")
    await proxied.delete_group_offsets(group, tp)
    assert len(proxy.requests("OffsetDelete")) == 2
    assert await proxied.group_offsets(group) == {}
