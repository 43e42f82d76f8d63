"""Every form of commit, and what auto-commit covers."""

import asyncio
import logging

import pytest

from aiokafkalite import Consumer, ConsumerRecord, OffsetAndMetadata, TopicPartition
from aiokafkalite.errors import (
    ArgumentError,
    ArgumentTypeError,
    ClientStateError,
    CommitFailedError,
    OffsetMetadataTooLargeError,
    UnknownMemberIdError,
    UnknownTopicOrPartitionError,
)
from tests.consumer.group.scenes import offsets, sent_offsets, take
from tests.support.waiting import eventually


async def test_each_form_of_commit(scene):
    zero, one = await scene.create(2, records=5)
    consumer = await scene.subscribed(enable_auto_commit=False)
    records = await take(consumer, 10)
    at = {(record.partition, record.offset): record for record in records}
    assert await consumer.committed(zero) is None

    await consumer.commit_sync(at[0, 0])
    assert await scene.committed() == {0: 1}
    await consumer.commit([at[0, 2], at[1, 1], at[0, 1]])
    assert await scene.committed() == {0: 3, 1: 2}
    await consumer.commit()
    assert await scene.committed() == {0: 5, 1: 5}
    noted = OffsetAndMetadata(4, "née")
    assert await consumer.commit_async({zero: 2, one: noted}) == {zero: (2, "", None), one: noted}
    assert (await consumer.committed_offsets())[one] == noted
    await consumer.commit(ConsumerRecord(topic=scene.topic, partition=0, offset=0))
    assert await consumer.committed(zero) == 1
    await consumer.commit({})
    assert consumer.metrics().commits == 5
    await consumer.stop()
    assert await scene.committed() == {0: 1, 1: 4}


async def test_a_restart_resumes_at_the_committed_offset(scene):
    (partition,) = await scene.create(1, records=10)
    first = await scene.subscribed()
    await take(first, 6)
    await first.commit()
    await first.stop()
    second = await scene.subscribed()
    await second.wait_for_assignment()
    assert await second.lag() == {partition: 4}
    assert offsets(await take(second, 4)) == [6, 7, 8, 9]


@pytest.mark.parametrize("ending", ["exception", "break"])
async def test_the_record_at_which_a_loop_ends_is_not_committed(scene, ending):
    await scene.create(1, records=10)

    async def read():
        async with Consumer(scene.topic, **scene.settings()) as consumer:
            async for record in consumer:
                if record.offset == 6 and ending == "break":
                    return
                if record.offset == 6:
                    raise LookupError

    (outcome,) = await asyncio.gather(read(), return_exceptions=True)
    assert isinstance(outcome, LookupError) == (ending == "exception")
    assert await scene.committed() == {0: 6}


async def test_the_timer_never_covers_the_last_hand_over(classic, proxy):
    await classic.create(1, records=10)
    consumer = await classic.subscribed(auto_commit_interval_ms=10)
    await take(consumer, 3)
    assert offsets(await consumer.poll(max_records=4)) == [3, 4, 5, 6]
    await classic.reaches({0: 3})
    await classic.heartbeats(proxy)
    assert sent_offsets(proxy)[-1] == {0: 3}
    assert sent_offsets(proxy).count({0: 3}) == 1
    await consumer.getone()
    await classic.reaches({0: 7})


async def test_auto_commit_does_not_fall_behind_a_commit_after_a_seek(classic):
    (partition,) = await classic.create(1, records=10)
    consumer = await classic.assigned([partition])
    await take(consumer, 5)
    await consumer.commit()
    consumer.seek(partition, 8)
    await consumer.stop()
    assert await classic.committed() == {0: 5}


async def test_records_read_again_after_a_seek_are_unfinished_again(classic):
    (partition,) = await classic.create(1, records=10)
    consumer = await classic.assigned([partition])
    await take(consumer, 8)
    await consumer.commit()
    consumer.seek(partition, 2)
    assert (await consumer.getone()).offset == 2
    await consumer.stop()
    assert await classic.committed() == {0: 2}


async def test_auto_commit_leaves_a_deliberate_rewind_alone(classic):
    (partition,) = await classic.create(1, records=10)
    consumer = await classic.assigned([partition], auto_commit_interval_ms=1)
    await take(consumer, 10)
    await consumer.poll(0)
    await consumer.commit({partition: 2})
    await consumer.poll(0.05)
    await consumer.stop()
    assert await classic.committed() == {0: 2}


async def test_assigned_partitions_commit_without_joining(classic, proxy):
    zero, one = await classic.create(2, records=4)
    consumer = await classic.assigned([zero])
    await take(consumer, 3)
    await consumer.getone()
    consumer.assign([one])
    await classic.reaches({0: 3})
    with pytest.raises(CommitFailedError) as caught:
        await consumer.commit({zero: 4, one: 1})
    assert caught.value.partitions == [zero]
    assert await classic.committed() == {0: 3, 1: 1}
    assert not proxy.requests("JoinGroup")


async def test_a_consumer_that_reads_nothing_sets_offsets_of_an_empty_group_only(scene):
    (partition,) = await scene.create(1, records=5)
    outsider = await scene.idle()
    await outsider.commit({partition: 3})
    with pytest.raises(UnknownTopicOrPartitionError):
        await outsider.commit({TopicPartition(scene.topic, 9): 3}, timeout=5)
    assert offsets(await take(await scene.subscribed(), 2)) == [3, 4]
    with pytest.raises(UnknownMemberIdError, match="stop its members"):
        await outsider.commit({partition: 0})


async def test_a_refused_commit_is_logged_only_if_nobody_observes_it(classic, caplog):
    (partition,) = await classic.create()
    consumer = await classic.assigned([partition], enable_auto_commit=False)
    wordy = {partition: OffsetAndMetadata(1, "x" * 5000)}
    errors = []
    with pytest.raises(OffsetMetadataTooLargeError):
        await consumer.commit(wordy)
    consumer.commit_async(wordy, lambda _, error: errors.append(type(error)))
    await eventually(lambda: errors == [OffsetMetadataTooLargeError])
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]

    handle = consumer.commit_async(wordy)
    await eventually(handle.done)
    assert isinstance(handle.exception(), OffsetMetadataTooLargeError)
    assert "A commit failed" in caplog.text
    assert consumer.metrics().commits_failed == 3


async def test_bad_arguments_are_refused_before_anything_is_sent(classic, proxy):
    (partition,) = await classic.create()
    consumer = await classic.assigned([partition], enable_auto_commit=False)
    for wrong in (7, "orders", [partition], {partition: "7"}, {"orders": 7}, {partition: (7, b"")}):
        with pytest.raises(ArgumentTypeError):
            consumer.commit_async(wrong)
    with pytest.raises(ArgumentTypeError, match="callback"):
        consumer.commit_async(callback="print")
    with pytest.raises(ArgumentError, match="offset"):
        await consumer.commit({partition: -1})
    await consumer.stop()
    assert not proxy.requests("OffsetCommit")
    with pytest.raises(ClientStateError, match="stopped"):
        consumer.commit_async()


async def test_commits_need_a_group(broker):
    async with Consumer(bootstrap_servers=broker.bootstrap_servers) as consumer:
        with pytest.raises(ClientStateError, match="group_id"):
            await consumer.commit()


async def test_group_metadata_names_the_member_and_needs_manual_commits(scene):
    await scene.create()
    with pytest.raises(ClientStateError, match="enable_auto_commit=False"):
        (await scene.idle()).group_metadata()
    consumer = await scene.subscribed(enable_auto_commit=False)
    await consumer.wait_for_assignment()
    (member,) = (await scene.description()).members
    metadata = consumer.group_metadata()
    assert (metadata.group_id, metadata.member_id) == (scene.group, member.member_id)
    assert metadata.generation_id > 0


@pytest.mark.parametrize("how", ["subscribe", "assign"])
async def test_a_job_that_finds_nothing_new_commits_its_offset_again(proxied, proxy, how):
    (partition,) = await proxied.create(1, records=3)
    before = await proxied.idle()
    await before.commit({partition: OffsetAndMetadata(3, "mine")})
    job = await (proxied.subscribed() if how == "subscribe" else proxied.assigned([partition]))
    assert [record async for record in job.until_end()] == []
    await job.stop()
    assert sent_offsets(proxy)[-2:] == [{0: 3}, {0: 3}]
    assert [
        each.reply.topics[0].partitions[0].error_code for each in proxy.requests("OffsetCommit")
    ].count(0) == 2
    assert (await before.committed_offsets([partition]))[partition].metadata == "mine"


async def test_a_partition_that_assign_drops_during_a_commit_gets_its_last_one(classic, proxy):
    partitions = await classic.create(1, records=4)
    consumer = await classic.assigned(partitions)
    slow = proxy.hold_reply("OffsetCommit")
    await take(consumer, 1)
    consumer.commit_async()
    await slow.reached()
    await take(consumer, 2)
    await take(consumer, 1)
    consumer.assign([])
    slow.release()
    await consumer.stop()
    assert await classic.committed() == {0: 3}
