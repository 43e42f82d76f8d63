import asyncio

import pytest

from aiokafkalite.errors import (
    AcknowledgementError,
    CorruptRecordError,
    KafkaConnectionError,
    KafkaTimeoutError,
    TopicAuthorizationFailedError,
)
from tests.consumer.helpers import offsets
from tests.share.queues import logged, make_queue, processing, read
from tests.support.batches import Record, batch
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.2")
UNKNOWN_SERVER_ERROR, CORRUPT_MESSAGE, KAFKA_STORAGE_ERROR, UNKNOWN_TOPIC_ID = -1, 2, 56, 100
UNKNOWN_MEMBER_ID, TOPIC_AUTHORIZATION_FAILED, SHARE_SESSION_NOT_FOUND = 25, 29, 122


async def test_a_cut_connection_fails_its_acknowledgements_and_frees_its_records(broker, proxy):
    queue = await make_queue(broker, 2)
    async with queue.member(proxy) as consumer:
        sent, held = await read(consumer, 2)
        proxy.drop_request("ShareAcknowledge")
        consumer.accept(sent)
        with pytest.raises(AcknowledgementError, match="offset 0 ") as caught:
            await consumer.commit()
        assert isinstance(caught.value.__cause__, KafkaConnectionError)
        consumer.accept(held)
        with pytest.raises(AcknowledgementError, match="offset 1 "):
            await consumer.commit()
        again = await read(consumer, 1) + await read(consumer, 1)
        assert [(record.offset, record.delivery_count) for record in again] == [(0, 2), (1, 2)]


async def test_a_lost_session_and_an_eviction_lose_no_acknowledgement(broker, proxy):
    queue = await make_queue(broker, 3)
    async with queue.member(proxy, connections_max_idle_ms=100) as consumer:
        first, second = await read(consumer, 2)
        proxy.reject("ShareAcknowledge", SHARE_SESSION_NOT_FOUND)
        consumer.accept(first)
        await consumer.commit()
        await proxy.reject("ShareGroupHeartbeat", UNKNOWN_MEMBER_ID).reached()
        beats = len(proxy.requests("ShareGroupHeartbeat"))
        await eventually(lambda: len(proxy.requests("ShareGroupHeartbeat")) > beats + 3)
        consumer.accept(second)
        await consumer.commit()
        assert offsets(await read(consumer, 1)) == [2]
    assert len({each.connection for each in proxy.requests("ShareFetch")}) == 1
    assert await queue.remaining() == [(b"2", 2)]


async def test_a_silent_broker_times_out_a_commit_and_a_stop(broker, proxy, caplog):
    queue = await make_queue(broker, 1)
    async with queue.member(proxy) as consumer:
        records = await read(consumer, 1)
        fault = proxy.hold_request("ShareAcknowledge")
        consumer.accept(records)
        with pytest.raises(KafkaTimeoutError, match="still being sent"):
            await consumer.commit(0.05)
        await consumer.stop(0.2)
    fault.release()
    assert logged(caplog, "The acknowledgement of offset 0")


async def test_a_refusal_or_damage_fails_one_read_and_loses_nothing(broker, proxy):
    queue = await make_queue(broker, 1)

    def damage(reply):
        entry = reply.responses[0].partitions[0]
        entry.records = memoryview(bytes(entry.records[:-1]) + b"\xff")

    async with queue.member(proxy) as consumer:
        await consumer.wait_for_assignment()
        passing = proxy.reject("ShareFetch", UNKNOWN_SERVER_ERROR)
        assert await consumer.poll(0) == []
        await passing.reached()
        proxy.reject("ShareFetch", TOPIC_AUTHORIZATION_FAILED)
        with pytest.raises(TopicAuthorizationFailedError):
            await consumer.poll(30)
        proxy.edit_reply("ShareFetch", damage, when=lambda each: each.message.max_records)
        with pytest.raises(CorruptRecordError, match="CRC") as caught:
            await consumer.poll(30)
        assert (caught.value.topic, caught.value.offset) == (queue.topic, 0)
        assert [record.delivery_count for record in await read(consumer, 1)] == [2]


async def test_damage_that_the_broker_finds_fails_a_read(broker, proxy):
    queue = await make_queue(broker, 2)
    async with queue.member(proxy) as consumer:
        await read(consumer, 1)
        proxy.set_error("ShareFetch", CORRUPT_MESSAGE, times=None)
        with pytest.raises(CorruptRecordError, match="log damaged") as caught:
            await consumer.poll(5)
        assert (caught.value.topic, caught.value.partition) == (queue.topic, 0)


@pytest.mark.parametrize(
    ("order", "code"), [("set_error", KAFKA_STORAGE_ERROR), ("reject", UNKNOWN_TOPIC_ID)]
)
async def test_a_leader_that_cannot_serve_is_looked_up_again(broker, proxy, order, code):
    queue = await make_queue(broker, 2)
    async with queue.member(proxy) as consumer:
        await read(consumer, 1)
        before = len(proxy.requests("Metadata"))
        getattr(proxy, order)("ShareFetch", code, times=None)

        async def has_looked_again():
            assert await consumer.poll(0.05) == []
            return len(proxy.requests("Metadata")) > before + 1

        await eventually(has_looked_again, 5)


async def test_a_poll_that_timed_out_leaves_no_fetch_to_acquire_later_records(broker, proxy):
    queue = await make_queue(broker)
    async with queue.member(proxy, fetch_max_wait_ms=5000) as consumer:
        await consumer.wait_for_assignment()
        assert await consumer.poll(0.1) == []
        fetches = proxy.requests("ShareFetch")
        assert 0 < max(each.message.max_wait_ms for each in fetches) <= 100
        # The proxy may have yet to see a fetch that is under way.
        await eventually(lambda: not consumer._lifecycle.core.fetcher.is_asking)
        await queue.write([b"late"])
        assert await queue.remaining() == [(b"late", 1)]


async def test_the_last_fetch_of_a_poll_waits_no_longer_than_the_poll(broker, proxy):
    queue = await make_queue(broker, 1)
    async with queue.member(proxy, fetch_max_wait_ms=290) as consumer:
        await read(consumer, 1)
        await consumer.commit()
        await eventually(lambda: not consumer._lifecycle.core.fetcher.is_asking)
        before = len(proxy.requests("ShareFetch"))
        assert await consumer.poll(0.3) == []
        await eventually(lambda: not consumer._lifecycle.core.fetcher.is_asking)
        waits = [each.message.max_wait_ms for each in proxy.requests("ShareFetch")[before:]]
    assert 0 < sum(waits) <= 302  # A broker's timer may end a wait up to a millisecond early.


async def test_a_renewal_takes_up_a_lock_time_that_has_changed(broker, proxy):
    queue = await make_queue(broker, 1)
    freed = asyncio.Event()

    def shorten(reply):
        reply.acquisition_lock_timeout_ms = 200

    async def handle(record):
        consumer.renew(record)
        await freed.wait()

    proxy.edit_reply("ShareAcknowledge", shorten)
    async with processing(consumer := queue.member(proxy), handle):
        try:
            await eventually(lambda: consumer.metrics().locks_renewed == 2, 8)
        finally:
            freed.set()


async def test_records_held_at_a_leader_that_moves_are_reported_and_come_again(cluster):
    queue = await make_queue(cluster, 20, partitions=3)
    seen, go_on = [], asyncio.Event()

    async def handle(record):
        seen.append((record.partition, record.offset))
        await go_on.wait()

    async with processing(consumer := queue.member(), handle, concurrency=4):
        try:
            await eventually(lambda: len(seen) == 4, 60)
            moved = seen[0][0]
            leader = await cluster.leader(queue.topic, moved)
            await cluster.move_leader(queue.topic, moved, leader % 3 + 1)
        finally:
            go_on.set()
        await eventually(lambda: consumer.metrics().records_accepted >= 60, 60)
    assert set(seen) == {(partition, offset) for partition in range(3) for offset in range(20)}
    assert 0 < len(seen) - 60 <= consumer.metrics().acknowledgements_failed <= 4
    assert await queue.remaining(range(3)) == []


async def test_a_hole_that_compaction_left_is_crossed_in_few_fetches(broker, proxy):
    queue = await make_queue(broker, 500)

    def compact(reply):
        """Kafka counts and acquires the offsets of a batch that have lost their records."""
        for entry in (entry for topic in reply.responses for entry in topic.partitions):
            entry.records = memoryview(batch([Record(499, b"kept")], base_offset=0))

    proxy.edit_reply("ShareFetch", compact, times=None)
    async with queue.member(proxy) as consumer:
        assert offsets(await read(consumer, 1)) == [499]
        assert sum(bool(each.message.max_records) for each in proxy.requests("ShareFetch")) < 15


async def test_a_backlog_on_several_brokers_is_acquired_no_faster_than_it_is_read(embedded_cluster):
    queue = await make_queue(embedded_cluster, 5, partitions=3)
    for partition in range(3):
        await embedded_cluster.move_leader(queue.topic, partition, partition + 1)
    async with queue.member() as consumer:
        await consumer.wait_for_assignment()
        records = [each for _ in range(6) for each in await read(consumer, 1)]
        consumer.accept(records[-1])
    assert {record.partition for record in records} == {0, 1, 2}
    assert [count for _, count in await queue.remaining(range(3))] == [1] * 9
