"""An offset in a deleted topic never becomes a position in the topic that takes its name."""

import contextlib

import pytest

from aiokafkalite.errors import (
    CommitFailedError,
    LogTruncationError,
    UnknownTopicIdError,
    UnknownTopicOrPartitionError,
)
from tests.consumer.group.scenes import offsets, take
from tests.consumer.helpers import consumer_for, knows, recreate, soon
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("3.1")
MANUAL = {"enable_auto_commit": False, "metadata_max_age_ms": 100}


@contextlib.asynccontextmanager
async def assigned(scene, proxy, **settings):
    """Give a consumer that has read the three records of a topic, and the last of them."""
    (partition,) = await scene.create(records=3)
    async with consumer_for(proxy, group_id=scene.group, **settings) as consumer:
        consumer.assign([partition])
        await consumer.seek_to_beginning()
        yield consumer, (await take(consumer, 3))[-1]


@pytest.mark.min_kafka("4.2")
async def test_a_commit_that_is_on_its_way_misses_the_new_topic(proxied, proxy):
    await proxied.create(records=3)
    consumer = await proxied.subscribed(**MANUAL)
    await take(consumer, 3)
    delayed = proxy.hold_request("OffsetCommit")
    commit = consumer.commit_async()
    await delayed.reached()
    await recreate(proxied.broker, proxied.topic, 10)
    delayed.release()
    with pytest.raises((CommitFailedError, UnknownTopicOrPartitionError)):
        await soon(commit)
    assert await proxied.committed() == {}


async def test_a_retry_misses_the_new_topic_even_if_commits_name_it(classic, proxy):
    proxy.limit_version("OffsetCommit", 9)
    async with assigned(classic, proxy, **MANUAL) as (consumer, _):
        refusal = proxy.reject("OffsetCommit", UnknownTopicOrPartitionError.code, times=None)
        unaware = proxy.hold_request("Metadata", times=None)
        await unaware.reached()
        commit = consumer.commit_async()
        await recreate(classic.broker, classic.topic, 10)
        unaware.release()
        assert offsets(await take(consumer, 10)) == [*range(10)]
        refusal.release()
        with pytest.raises(CommitFailedError):
            await soon(commit)
    assert await classic.committed() == {}


async def test_the_last_commit_is_left_out_for_a_topic_that_is_known_to_be_gone(classic, proxy):
    proxy.limit_version("OffsetCommit", 9)
    settings = {"metadata_max_age_ms": 100, "auto_commit_interval_ms": 600_000}
    async with assigned(classic, proxy, **settings) as (consumer, _):
        await consumer.poll(0)
        assert await consumer.committed_offsets() == {}  # It now knows its coordinator.
        await classic.broker.delete_topic(classic.topic)
        await eventually(lambda: not knows(consumer, classic.topic))
        proxy.hold_request("Metadata", times=None)
        await classic.broker.create_topic(name=classic.topic)
    assert await classic.committed() == {}


async def test_a_record_of_the_old_topic_cannot_be_committed(classic, proxy):
    async with assigned(classic, proxy, **MANUAL) as (consumer, old):
        await recreate(classic.broker, classic.topic, 10)
        new = await take(consumer, 10)
        with pytest.raises(CommitFailedError, match="created again"):
            await consumer.commit_sync(old)
        assert await classic.committed() == {}
        await consumer.commit_sync(new)
        assert await classic.committed() == {0: 10}


async def test_without_a_policy_the_old_position_is_not_committed(classic, proxy):
    settings = {"auto_offset_reset": "none", "auto_commit_interval_ms": 600_000}
    async with assigned(classic, proxy, **settings) as (consumer, _):
        await recreate(classic.broker, classic.topic, 10)
        with pytest.raises(LogTruncationError):
            await consumer.poll(30)
    assert await classic.committed() == {}


async def test_an_offset_that_was_being_loaded_is_not_used_in_the_new_topic(classic, proxy):
    async with assigned(classic, proxy, **MANUAL) as (consumer, old):
        await consumer.commit_sync(old)
        consumer.assign([])
        delayed = proxy.hold_reply("OffsetFetch")
        consumer.assign([(classic.topic, 0)])
        await delayed.reached()
        (state,) = consumer._lifecycle.core._assignment.states.values()
        old_id = await eventually(lambda: any(state.topic_id) and state.topic_id)
        await recreate(classic.broker, classic.topic, 10)
        await eventually(lambda: state.topic_id != old_id)
        delayed.release()
        assert offsets(await take(consumer, 7))[0] == 0


@pytest.mark.min_kafka("4.2")
@pytest.mark.parametrize("how", ["subscribe", "assign", "assign with a missing topic"])
async def test_a_coordinator_that_still_has_the_old_topic_is_waited_for(classic, proxy, how):
    def give_old_offset(reply):
        for topic in reply.groups[0].topics:
            if topic.name == classic.topic:
                topic.partitions[0].committed_offset = 3

    (partition,) = await classic.create(records=10)
    proxy.edit_reply("OffsetFetch", give_old_offset, times=None)
    proxy.set_error("OffsetFetch", UnknownTopicIdError.code, when=lambda each: each.version >= 10)
    consumer = await classic.idle(**MANUAL, allow_auto_create_topics=False)
    if how == "subscribe":
        consumer.subscribe(classic.topic)
    else:
        consumer.assign([partition] if how == "assign" else [partition, ("missing", 0)])
    assert offsets(await take(consumer, 7))[0] == 0


async def test_records_that_are_put_back_do_not_clear_the_error(classic, proxy):
    (partition,) = await classic.create(records=6)
    consumer = await classic.idle(auto_offset_reset="none", metadata_max_age_ms=100)
    consumer.assign([partition])
    await consumer.seek_to_beginning()
    (state,) = consumer._assignment.states.values()

    async def handle(records):
        if records[0].offset == 3:
            await recreate(classic.broker, classic.topic, 10)
            await eventually(lambda: state.buffer.error)
            raise ValueError("the database is down")

    with pytest.raises(ValueError, match="database"):
        await soon(consumer.process_batches(handle, max_records=3))
    with pytest.raises(LogTruncationError):
        await consumer.poll(30)


@pytest.mark.min_kafka("4.2")
async def test_a_commit_by_id_does_not_depend_on_metadata(classic, proxy):
    def deny(reply):
        for topic in reply.topics:
            topic.error_code, topic.partitions = UnknownTopicOrPartitionError.code, []

    async with assigned(classic, proxy, **MANUAL) as (consumer, last):
        proxy.edit_reply("Metadata", deny, times=None)
        await eventually(lambda: not knows(consumer, classic.topic))
        await consumer.commit_sync(last)
    assert await classic.committed() == {0: 3}


async def test_a_topic_that_a_new_pattern_has_yet_to_list_is_not_deleted(classic, proxy):
    proxy.limit_version("OffsetCommit", 9)
    await classic.create(records=3)
    consumer = await classic.subscribed(**MANUAL)
    records = await take(consumer, 3)
    earlier = proxy.hold_reply("Metadata")
    await earlier.reached()
    consumer.subscribe(pattern=classic.topic)
    later = proxy.hold_request("Metadata", times=None)
    earlier.release()
    await eventually(lambda: not knows(consumer, classic.topic))
    await consumer.commit_sync(records)
    later.release()
    assert await classic.committed() == {0: 3}
