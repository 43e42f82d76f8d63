import pytest

from aiokafkalite import OffsetAndMetadata, TopicPartition
from aiokafkalite.admin import ConfigSource, GroupListing
from aiokafkalite.errors import (
    ArgumentError,
    GroupIdNotFoundError,
    InvalidConfigError,
    NonEmptyGroupError,
)
from tests.share.queues import make_queue, read
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.2")
RESET = "share.auto.offset.reset"


async def test_a_group_has_settings_before_it_exists(admin, group):
    await admin.alter_configs(group=group, config={RESET: "earliest"})
    entry = (await admin.describe_configs(group=group))[RESET]
    assert (entry.value, entry.source) == ("earliest", ConfigSource.GROUP)
    with pytest.raises(InvalidConfigError, match=f"{RESET} of group '{group}'.*soon"):
        await admin.alter_configs(group=group, config={RESET: "soon"})
    await admin.alter_configs(group=group, config={RESET: None})
    entry = (await admin.describe_configs(group=group))[RESET]
    assert (entry.value, entry.source) == ("latest", ConfigSource.DEFAULT)
    with pytest.raises(ArgumentError, match="group="):
        await admin.describe_configs("orders", group=group)


async def test_the_life_of_a_share_group(admin, broker):
    queue = await make_queue(broker, 10)
    group, partition = queue.group, TopicPartition(queue.topic, 0)
    async with queue.member(client_id="worker") as consumer:
        records = await read(consumer, 6)
        for settled in records[:2], records[3:]:  # Kafka stores the start with the next change.
            consumer.accept(settled)
            await consumer.commit()
        assert GroupListing(group, "share", "share", "Stable") in await admin.list_groups()
        found = await admin.describe_group(group)
        (member,) = found.members
        assert (found.type, found.state, found.assignor) == ("share", "Stable", "simple")
        assert (member.client_id, member.assignment) == ("worker", (partition,))

        async def lag_is_stored():
            lag = (await admin.group_lag(group))[partition]
            return lag.lag == 5 and lag

        lag = await eventually(lag_is_stored)
        assert (lag.end_offset, lag.member, lag.error) == (10, member, None)
        assert lag.committed == 2
        assert await admin.group_offsets(group) == {partition: OffsetAndMetadata(2)}
        assert await admin.group_offsets(group, [(queue.topic, 1)]) == {}
        with pytest.raises(NonEmptyGroupError):
            await admin.alter_group_offsets(group, {partition: 0})
        with pytest.raises(NonEmptyGroupError):
            await admin.delete_group(group)

    await admin.alter_group_offsets(group, {partition: 4})
    assert (await admin.group_lag(group))[partition].lag == 6
    assert await queue.remaining() == [(b"%d" % number, 1) for number in range(4, 10)]
    await admin.delete_group(group)
    with pytest.raises(GroupIdNotFoundError):
        await admin.describe_group(group)


async def test_a_share_group_forgets_whole_topics(admin, broker):
    queue = await make_queue(broker, 1)
    group, partition = queue.group, TopicPartition(queue.topic, 0)
    async with queue.member() as consumer:
        consumer.accept(await read(consumer, 1))
        with pytest.raises(NonEmptyGroupError):
            await admin.delete_group_offsets(group, queue.topic)
    assert partition in await admin.group_offsets(group)
    await broker.add_partitions(queue.topic, 2)
    with pytest.raises(ArgumentError, match="whole topics"):
        await admin.delete_group_offsets(group, partition)
    for _ in range(2):
        await admin.delete_group_offsets(group, queue.topic)
        assert await admin.group_offsets(group) == {}
