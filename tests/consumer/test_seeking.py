"""Positions: where reading starts, seeks, offset look-ups and offsets outside the log."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from aiokafkalite import Consumer, Producer, TopicPartition
from aiokafkalite.errors import (
    ClientStateError,
    KafkaTimeoutError,
    NoOffsetError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
)
from tests.consumer.helpers import (
    asked,
    consumer_for,
    offsets,
    soon,
    take,
    values,
    waiting,
    warnings,
    write,
)
from tests.support import batches
from tests.support.waiting import eventually

T0 = TopicPartition("t", 0)


async def test_latest_is_the_default_and_reads_only_what_comes_later(broker, topic, tp):
    await write(broker, topic, 3)
    consumer = Consumer(bootstrap_servers=broker.bootstrap_servers)
    consumer.assign([tp])
    async with consumer:
        assert await consumer.position(tp) == 3
        await write(broker, topic, [b"new"])
        assert values(await take(consumer, 1)) == [b"new"]


async def test_without_a_policy_reads_raise_until_a_seek(broker, topic, tp):
    await write(broker, topic, 3)
    async with consumer_for(broker, topic, auto_offset_reset="none") as consumer:
        for call in (consumer.getone, consumer.getone, lambda: consumer.position(tp)):
            with pytest.raises(NoOffsetError, match=str(tp)) as caught:
                await soon(call())
        assert (caught.value.topic, caught.value.partition) == tp
        consumer.seek(tp, 1)
        assert offsets(await take(consumer, 2)) == [1, 2]


async def test_a_seek_takes_effect_on_the_very_next_record(broker, topic, tp):
    await write(broker, topic, 2000, batch_size=8192)
    consumer = consumer_for(broker)
    consumer.assign([tp])
    consumer.seek(tp, 5)
    async with consumer:
        assert (await soon(anext(consumer))).offset == 5
        for offset in (7, 7, 9, 1500, 0, 1998, 3):
            consumer.seek(tp, offset)
            assert await consumer.position(tp) == offset
            assert [(await soon(anext(consumer))).offset for _ in "12"] == [offset, offset + 1]


async def test_seeks_to_either_end_take_one_partition_several_or_all(broker):
    topic = await broker.create_topic(3)
    await write(broker, topic, 4, range(3))
    tps = [TopicPartition(topic, index) for index in range(3)]
    async with consumer_for(broker, topic) as consumer:

        async def positions():
            return [await consumer.position(tp) for tp in tps]

        await consumer.seek_to_end()
        assert await positions() == [4, 4, 4]
        await consumer.seek_to_beginning([])
        assert await positions() == [4, 4, 4]
        await consumer.seek_to_beginning(tps[1])
        assert await positions() == [4, 0, 4]
        assert await consumer.lag() == dict(zip(tps, [0, 4, 0], strict=True))
        await consumer.seek_to_beginning((tps[0], tps[2]))
        await consumer.seek_to_end({tps[1]})
        assert await positions() == [0, 4, 0]
        assert {record.partition for record in await take(consumer, 8)} == {0, 2}
        assert consumer.highwater(tps[0]) == 4


async def test_offsets_are_found_by_time(broker, topic, tp):
    base = int(time.time()) * 1000
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        for step in (0, 1000, 2000):
            await producer.send(topic, b"", timestamp_ms=base + step)
    async with consumer_for(broker) as consumer:
        assert await consumer.beginning_offsets([tp]) == {tp: 0}
        assert await consumer.end_offsets(tp) == {tp: 3}
        assert await consumer.end_offsets([]) == {}
        assert (await consumer.offsets_for_times({tp: base + 1}))[tp][:2] == (1, base + 1000)
        assert await consumer.offsets_for_times({tp: base + 2001}) == {tp: None}
        consumer.assign([tp])
        assert consumer.highwater(tp) is None
        last = datetime.fromtimestamp(base / 1000 + 2, UTC)
        for when, offset in [(base + 2001, 3), (0, 0), (last, 2), (base + 1000, 1)]:
            await consumer.seek_to_timestamp(when)
            assert await consumer.position(tp) == offset
        assert offsets(await take(consumer, 2)) == [1, 2]


@pytest.mark.parametrize("level", ["read_committed", "read_uncommitted"])
async def test_the_last_stable_offset_stops_at_an_open_transaction(broker, topic, tp, level):
    def ends():
        return consumer.last_stable_offset(tp), consumer.highwater(tp)

    await write(broker, topic, 2)
    async with (
        consumer_for(broker, isolation_level=level) as consumer,
        Producer(bootstrap_servers=broker.bootstrap_servers, transactional_id=topic) as producer,
    ):
        async with producer.transaction():
            await producer.send_and_wait(topic, b"open")
            consumer.assign([tp])
            assert ends() == (None, None)
            await take(consumer, 2)
            assert ends() == (2, 3)
        await take(consumer, 1)
        await eventually(lambda: ends() == (4, 4))


async def test_a_seek_wins_over_a_late_offset_look_up(broker, proxy, topic, tp):
    await write(broker, topic, 10)
    held = proxy.hold_reply("ListOffsets")
    async with consumer_for(proxy, topic, auto_offset_reset="latest") as consumer:
        await held.reached()
        consumer.seek(tp, 3)
        held.release()
        await consumer.ping()  # Its reply follows the look-up's.
        assert offsets(await take(consumer, 7)) == list(range(3, 10))


@pytest.mark.parametrize("first", [0, 99], ids=["records", "out of range"])
async def test_a_seek_wins_over_a_late_fetch(broker, proxy, topic, tp, first):
    await write(broker, topic, 10, batch_size=1)
    held = proxy.hold_reply("Fetch")
    async with consumer_for(proxy, auto_offset_reset="latest") as consumer:
        consumer.assign([tp])
        consumer.seek(tp, first)
        await held.reached()
        consumer.seek(tp, 6)
        held.release()
        assert offsets(await take(consumer, 4)) == [6, 7, 8, 9]


@pytest.mark.parametrize(("policy", "position"), [("earliest", 0), ("latest", 5)])
async def test_an_offset_past_the_end_is_reset_with_a_warning(
    broker, topic, tp, policy, position, caplog
):
    await write(broker, topic, 5)
    async with consumer_for(broker, auto_offset_reset=policy) as consumer:
        consumer.assign([tp])
        consumer.seek(tp, 99)
        await eventually(lambda: warnings(caplog, f"Offset 99 of {tp}"))
        assert await consumer.position(tp) == position


async def test_an_offset_out_of_range_raises_until_a_seek_without_a_policy(broker, topic, tp):
    await write(broker, topic, 5)
    async with consumer_for(broker, auto_offset_reset="none") as consumer:
        consumer.assign([tp])
        consumer.seek(tp, 99)
        for _ in range(2):
            with pytest.raises(OffsetOutOfRangeError, match=f"{tp} at 99") as caught:
                await consumer.poll(30)
        assert (caught.value.topic, caught.value.partition, caught.value.offset) == (*tp, 99)
        await consumer.seek_to_beginning(tp)
        assert len(await take(consumer, 5)) == 5


def is_past_the_start(request):
    return asked(request.body) != {0: 0}


async def test_what_was_fetched_is_read_before_retention_resets_the_position(embedded, caplog):
    embedded.append_raw("t", 0, batches.batch(batches.numbered(range(3))))
    fault = embedded.fail("Fetch", OffsetOutOfRangeError, None, where=is_past_the_start)
    async with consumer_for(embedded, auto_offset_reset="latest") as consumer:
        consumer.assign([T0])
        consumer.seek(T0, 0)
        await fault.wait(3)
        assert not warnings(caplog, "not in the log")
        assert offsets(await take(consumer, 3)) == [0, 1, 2]
        assert await consumer.poll(0) == []
        await eventually(lambda: warnings(caplog, "Offset 3 of t-0 is not in the log"))


async def test_look_ups_are_retried_and_name_their_cause_at_the_timeout(embedded):
    await write(embedded, "t", 2)
    fault = embedded.fail("ListOffsets", "OFFSET_NOT_AVAILABLE", times=None)
    async with consumer_for(embedded, default_api_timeout_ms=100) as consumer:
        consumer.assign([T0])
        await fault.wait(2)
        for call in (consumer.position, consumer.end_offsets, consumer.seek_to_end):
            with pytest.raises(KafkaTimeoutError, match="OFFSET_NOT_AVAILABLE"):
                await soon(call(T0))
        fault.release()
        assert await consumer.position(T0, timeout=30) == 2


async def test_a_refused_look_up_raises_at_once_and_harms_nothing(embedded):
    fault = embedded.fail("ListOffsets", TopicAuthorizationFailedError, times=None)
    async with consumer_for(embedded) as consumer:
        consumer.assign([T0])
        for call in (consumer.position, consumer.end_offsets, consumer.getone):
            with pytest.raises(TopicAuthorizationFailedError):
                await soon(call(T0))
        fault.release()
        await write(embedded, "t", 1)
        await consumer.seek_to_beginning(T0)
        assert offsets(await take(consumer, 1)) == [0]


async def test_a_look_up_of_a_missing_topic_or_partition_says_so(broker, topic):
    async with consumer_for(broker) as consumer:
        await consumer.end_offsets(TopicPartition(topic, 0))
        for tp in (TopicPartition(topic, 7), TopicPartition(f"{topic}-missing", 0)):
            with pytest.raises(KafkaTimeoutError, match="does not exist"):
                await consumer.end_offsets([tp], timeout=0.3)


@pytest.mark.parametrize("call", ["position", "end_offsets", "seek_to_end"])
async def test_stop_ends_a_wait_for_a_leader(embedded, call):
    embedded.move_leader("t", 0, None)
    async with consumer_for(embedded) as consumer:
        consumer.assign([T0])
        await consumer.partitions_for("t")
        task = await waiting(getattr(consumer, call)(T0))
    with pytest.raises(ClientStateError, match="stop"):
        await asyncio.wait_for(task, 5)
