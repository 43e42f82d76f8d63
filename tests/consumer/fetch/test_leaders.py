"""Leaders that move, die or lose records, and followers that serve reads."""

import asyncio

import pytest

from aiokafkalite import Producer, TopicPartition
from aiokafkalite.errors import LogTruncationError
from tests.consumer.helpers import (
    answers,
    consumer_for,
    numbers,
    offsets,
    take,
    values,
    warnings,
    write,
)
from tests.support.batches import batch, numbered
from tests.support.waiting import eventually

T0 = TopicPartition("t", 0)


@pytest.fixture
def three(embedded_cluster):
    """Three embedded nodes, with a partition that node 1 leads."""
    kafka = embedded_cluster.kafka
    kafka.create_topic("t", 1)
    kafka.move_leader("t", 0, 1)
    return kafka


async def test_a_leader_killed_in_mid_stream_loses_repeats_and_reorders_nothing(cluster):
    topic = await cluster.create_topic(3, replication_factor=3)
    expected = numbers(2000, 100)

    async def produce(producer, part):
        for value in part:
            for partition in range(3):
                await producer.send(topic, value, partition=partition)
        await producer.flush()

    async with (
        Producer(bootstrap_servers=cluster.bootstrap_servers, batch_size=2048) as producer,
        consumer_for(cluster, topic, max_partition_fetch_bytes=4096) as consumer,
    ):
        await produce(producer, expected[:1000])
        records = await take(consumer, 900)
        producing = asyncio.ensure_future(produce(producer, expected[1000:]))
        await cluster.kill(await cluster.leader(topic, 0))
        records += await take(consumer, 5100)
        await producing
        assert await consumer.poll(0.1) == []
    for partition in range(3):
        assert [record.value for record in records if record.partition == partition] == expected
    assert len({record.leader_epoch for record in records if record.partition == 0}) > 1


async def test_a_moved_leader_is_followed_and_asked_where_the_old_epoch_ended(
    cluster, cluster_proxy, caplog
):
    topic = await cluster.create_topic(replication_factor=3)
    await write(cluster, topic, 3)
    async with consumer_for(cluster_proxy, topic) as consumer:
        await take(consumer, 3)
        successor = await cluster.leader(topic, 0) % 3 + 1
        await cluster.move_leader(topic, 0, successor)
        await write(cluster, topic, 2, enable_idempotence=True)
        assert offsets(await take(consumer, 2)) == [3, 4]
        await eventually(lambda: cluster_proxy.requests("Fetch")[-1].node == successor)
    check = cluster_proxy.requests("OffsetForLeaderEpoch")[-1]
    assert check.reply.topics[0].partitions[0].end_offset == 3
    assert not warnings(caplog, "truncated")


async def test_client_rack_reads_from_the_follower_in_that_rack(cluster, cluster_proxy):
    topic = await cluster.create_topic(replication_factor=3)
    follower = await cluster.leader(topic, 0) % 3 + 1

    async def is_served_by_follower():
        await write(cluster, topic, 1)
        read.extend(await take(consumer, 1))
        fetches = [each for each in cluster_proxy.requests("Fetch") if each.reply]
        return any(e.node == follower and a.records for e in fetches for a in answers(e.reply))

    read = []
    async with consumer_for(cluster_proxy, topic, client_rack=f"rack-{follower}") as consumer:
        await eventually(is_served_by_follower)
    assert offsets(read) == list(range(len(read)))


async def test_a_truncation_that_the_new_leader_reports_raises(cluster, cluster_proxy):
    def shorten(reply):
        reply.topics[0].partitions[0].end_offset = 80

    topic = await cluster.create_topic(replication_factor=3)
    await write(cluster, topic, 100)
    cluster_proxy.edit_reply("OffsetForLeaderEpoch", shorten, times=None)
    async with consumer_for(cluster_proxy, topic, auto_offset_reset="none") as consumer:
        await consumer.seek_to_beginning()
        await take(consumer, 100)
        await cluster.move_leader(topic, 0, await cluster.leader(topic, 0) % 3 + 1)
        with pytest.raises(LogTruncationError) as caught:
            await consumer.poll(30)
    assert (caught.value.offset, caught.value.divergent_offset) == (100, 80)


async def lose_the_last_twenty(kafka, consumer, read):
    """Of 100 records, a new leader has 80. It takes 40 more before the consumer hears of it."""
    for count in (80, 20):
        await write(kafka, "t", [b"old"] * count)
    await consumer.seek_to_beginning()
    await take(consumer, read)
    await eventually(lambda: consumer.highwater(T0) == 100)
    held = kafka.hold("Fetch", times=None, applied=False)
    await held.wait()
    assert kafka.truncate("t", 0, 80, leader=2) == 80
    await write(kafka, "t", [b"new"] * 40)
    held.release()


@pytest.mark.parametrize("policy", ["earliest", "latest"])
async def test_truncation_is_logged_and_reading_goes_on_where_the_logs_part(three, policy, caplog):
    async with consumer_for(three, "t", auto_offset_reset=policy) as consumer:
        await lose_the_last_twenty(three, consumer, read=100)
        records = await take(consumer, 40)
    assert (offsets(records), set(values(records))) == (list(range(80, 120)), {b"new"})
    assert warnings(caplog, "from offset 80 up to 100")


async def test_truncation_raises_until_a_seek_without_a_policy(three):
    async with consumer_for(three, "t", auto_offset_reset="none") as consumer:
        await lose_the_last_twenty(three, consumer, read=100)
        for _ in range(2):
            with pytest.raises(LogTruncationError) as caught:
                await consumer.poll(30)
        error = caught.value
        assert (error.topic, error.partition, error.offset) == ("t", 0, 100)
        consumer.seek(T0, error.divergent_offset)
        assert values(await take(consumer, 40)) == [b"new"] * 40


async def test_lost_records_that_were_fetched_but_not_read_are_dropped(three):
    async with consumer_for(three, "t", auto_offset_reset="none") as consumer:
        await lose_the_last_twenty(three, consumer, read=70)
        await eventually(lambda: consumer.highwater(T0) == 120)
        assert values(await take(consumer, 50)) == [b"old"] * 10 + [b"new"] * 40


async def test_the_check_for_truncation_is_retried(three):
    three.fail("OffsetForLeaderEpoch", "UNKNOWN_LEADER_EPOCH")
    three.drop_reply("OffsetForLeaderEpoch", 2)
    async with consumer_for(three, "t") as consumer:
        await lose_the_last_twenty(three, consumer, read=100)
        assert offsets(await take(consumer, 1)) == [80]


async def test_a_leader_hint_is_followed_without_metadata(three):
    await write(three, "t", 1)
    async with consumer_for(three, "t") as consumer:
        await take(consumer, 1)
        three.hold("Metadata", None, where=lambda request: request.client_id != "writer")
        three.move_leader("t", 0, 2)
        await write(three, "t", 1, client_id="writer")
        assert offsets(await take(consumer, 1)) == [1]


async def test_reading_goes_on_after_a_time_without_any_broker(embedded):
    await write(embedded, "t", 1)
    async with consumer_for(embedded, "t") as consumer:
        await take(consumer, 1)
        embedded.stop_broker(1)
        assert await consumer.poll(0.1) == []
        embedded.start_broker(1)
        await write(embedded, "t", 1)
        assert offsets(await take(consumer, 1)) == [1]


async def test_a_frozen_leader_holds_up_no_other_and_is_left_at_the_timeout(three):
    three.create_topic("other", 1)
    three.move_leader("other", 0, 2)
    async with consumer_for(three, "t", "other", request_timeout_ms=500) as consumer:
        await consumer.seek_to_end()
        await eventually(lambda: any(map(on(1), three.requests("Fetch"))))
        three.pause_broker(1)
        for topic in ("other", "t"):
            three.append_raw(topic, 0, batch(numbered([0]), leader_epoch=-1))
            assert [record.topic for record in await take(consumer, 1)] == [topic]


def on(node):
    return lambda request: request.node == node


async def test_out_of_range_from_a_follower_resets_nothing(three):
    await write(three, "t", 5)
    fault = three.fail("Fetch", "OFFSET_OUT_OF_RANGE", 2, where=on(2))
    async with consumer_for(three, auto_offset_reset="latest", client_rack="rack-2") as consumer:
        consumer.assign([T0])
        consumer.seek(T0, 1)
        assert offsets(await take(consumer, 4)) == [1, 2, 3, 4]
    assert fault.hits == 2


async def test_a_dead_follower_sends_reading_back_to_the_leader(three):
    await write(three, "t", 1)
    async with consumer_for(three, "t", client_rack="rack-2") as consumer:
        await take(consumer, 1)
        assert any(map(on(2), three.requests("Fetch")))
        three.stop_broker(2)
        await write(three, "t", 1)
        assert offsets(await take(consumer, 1)) == [1]


async def test_the_leader_is_asked_for_a_follower_again_after_metadata_max_age_ms(three):
    async with consumer_for(three, "t", client_rack="rack-2", metadata_max_age_ms=50):
        await eventually(lambda: sum(map(on(1), three.requests("Fetch"))) >= 3)
        assert any(map(on(2), three.requests("Fetch")))
