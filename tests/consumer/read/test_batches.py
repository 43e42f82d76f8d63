"""Logs as compaction, transactions, old clients and damage leave them."""

import asyncio
import os

import pytest
from confluent_kafka import Producer as ConfluentProducer

from aiokafkalite import TopicPartition
from aiokafkalite.errors import CorruptRecordError, RecordTooLargeError
from tests.consumer.helpers import (
    answers,
    consumer_for,
    numbers,
    offsets,
    soon,
    take,
    to_end,
    values,
    write,
)
from tests.support import batches
from tests.support.batches import ABORT, COMMIT, Record, batch, marker, numbered
from tests.support.peers.confluent import LOGGER
from tests.support.real import unique_name

T0 = TopicPartition("t", 0)


def in_transaction(producer_id, *at):
    return batch(numbered(at), producer_id=producer_id, transactional=True)


def damaged(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def transactional(servers):
    settings = {"bootstrap.servers": servers, "transactional.id": unique_name()}
    producer = ConfluentProducer(settings | {"retry.backoff.ms": 10}, logger=LOGGER)
    producer.list_topics(timeout=30)
    producer.init_transactions(30)
    return producer


def transact(producer, topic, value, end=None):
    producer.list_topics(topic, 30)
    producer.begin_transaction()
    producer.produce(topic, value)
    assert producer.flush(30) == 0
    if end:
        end(30)


async def test_read_committed_hides_aborted_and_open_transactions(broker, topic, tp):
    def prepare():
        one, two = (transactional(broker.bootstrap_servers) for _ in range(2))
        transact(two, topic, b"aborted late")
        transact(one, topic, b"first", one.commit_transaction)
        transact(one, topic, b"aborted", one.abort_transaction)
        two.abort_transaction(30)
        transact(one, topic, b"second", one.commit_transaction)
        transact(two, topic, b"open")
        return two

    still_open = await asyncio.to_thread(prepare)
    await write(broker, topic, [b"plain"])
    async with consumer_for(broker, topic, isolation_level="read_uncommitted") as consumer:
        everything = await to_end(consumer)
    expected = [b"aborted late", b"first", b"aborted", b"second", b"open", b"plain"]
    assert values(everything) == expected
    async with consumer_for(broker, topic) as consumer:
        assert values(await take(consumer, 2)) == [b"first", b"second"]
        assert await to_end(consumer) == []
        assert await consumer.end_offsets(tp) == {tp: everything[4].offset}
        assert await consumer.poll(0.05) == []
        await asyncio.to_thread(still_open.commit_transaction, 30)
        assert values(await take(consumer, 2)) == [b"open", b"plain"]
        assert await to_end(consumer) == []
    async with consumer_for(broker, topic, max_partition_fetch_bytes=1) as consumer:
        assert values(await to_end(consumer)) == [b"first", b"second", b"open", b"plain"]


@pytest.mark.parametrize("fetch_bytes", [1, 2**20], ids=["a batch a reply", "one reply"])
async def test_lone_abort_markers_and_an_unsorted_list_stall_nothing(embedded, fetch_bytes):
    def unsort(reply):
        for answer in answers(reply):
            (answer.aborted_transactions or []).sort(key=lambda each: -each.first_offset)

    log = [in_transaction(1, 0, 1), in_transaction(2, 2), in_transaction(3, 3)]
    log += [marker(4, 1, ABORT), in_transaction(1, 5), marker(6, 3, ABORT)]
    log += [marker(7, 2, COMMIT), marker(8, 1, COMMIT), in_transaction(1, 9), marker(10, 1, ABORT)]
    embedded.append_raw("t", 0, b"".join(log))
    embedded.rewrite("Fetch", unsort, times=None)
    async with consumer_for(embedded, max_partition_fetch_bytes=fetch_bytes) as consumer:
        consumer.assign([T0])
        for start in range(11):
            consumer.seek(T0, start)
            assert offsets(await to_end(consumer)) == [at for at in (2, 5) if at >= start]
            assert await consumer.position(T0) == 11


async def test_a_seek_within_what_is_fetched_still_hides_aborted_records(embedded):
    log = [batch(numbered([0])), in_transaction(1, 1), in_transaction(1, 2), marker(3, 1, ABORT)]
    embedded.append_raw("t", 0, b"".join([*log, in_transaction(1, 4), marker(5, 1, COMMIT)]))
    for offset in (2, 3, 4):
        async with consumer_for(embedded, "t") as consumer:
            await take(consumer, 1)
            consumer.seek(T0, offset)
            assert offsets(await to_end(consumer)) == [4]


@pytest.mark.parametrize(("start", "expected"), [(0, [0, 3]), (2, [3]), (4, [])])
async def test_gaps_and_empty_batches_are_passed(embedded, start, expected):
    compacted = batch(numbered([0, 3]), last_offset=9) + batch(base_offset=10, last_offset=14)
    embedded.append_raw("t", 0, compacted)
    async with consumer_for(embedded, max_partition_fetch_bytes=1) as consumer:
        consumer.assign([T0])
        consumer.seek(T0, start)
        assert offsets(await to_end(consumer)) == expected
        assert await consumer.position(T0) == 15
        embedded.append_raw("t", 0, batch(numbered([15])))
        assert offsets(await take(consumer, 1)) == [15]


async def test_a_reply_may_be_cut_at_any_byte(broker, proxy, topic, tp):
    await write(broker, topic, 3, batch_size=1)
    cuts = []

    def cut(reply):
        for answer in answers(reply):
            if cuts and answer.records:
                answer.records = answer.records[: cuts.pop()]

    proxy.edit_reply("Fetch", cut, times=None)
    async with consumer_for(proxy, fetch_max_wait_ms=1) as consumer:
        consumer.assign([tp])
        await take(consumer, 3)
        whole = consumer.metrics().bytes_fetched
        assert whole > 3 * 61
        for size in range(whole):
            cuts.append(size)
            consumer.seek(tp, 0)
            assert values(await take(consumer, 3)) == numbers(3)
            assert not cuts


async def test_a_batch_that_never_comes_whole_raises_in_the_end(embedded):
    def cut(reply):
        for answer in answers(reply):
            answer.records = answer.records[:30]

    embedded.append_raw("t", 0, batch(numbered([0])))
    embedded.rewrite("Fetch", cut, times=None)
    async with consumer_for(embedded, "t", request_timeout_ms=300) as consumer:
        with pytest.raises(CorruptRecordError, match="only a part of the batch"):
            await consumer.poll(30)
    assert embedded.request_count("Fetch") < 150


async def test_a_bad_checksum_raises_with_its_place_until_a_seek(embedded):
    log = batch(numbered([0])) + damaged(batch(numbered([1, 2, 3]))) + batch(numbered([4]))
    embedded.append_raw("t", 0, log)
    async with consumer_for(embedded, "t") as consumer:
        assert offsets(await consumer.poll(30)) == [0]
        for _ in range(2):
            with pytest.raises(CorruptRecordError, match=r"CRC.*Seek to 4 ") as caught:
                await consumer.poll(30)
        assert (caught.value.topic, caught.value.partition, caught.value.offset) == ("t", 0, 1)
        consumer.seek(T0, 4)
        assert offsets(await take(consumer, 1)) == [4]


async def test_a_seek_passes_a_damaged_marker(embedded):
    embedded.append_raw("t", 0, damaged(marker(0, 1, COMMIT)) + batch(numbered([1])))
    async with consumer_for(embedded, "t") as consumer:
        with pytest.raises(CorruptRecordError, match="offset 0"):
            await consumer.poll(30)
        consumer.seek(T0, 1)
        assert offsets(await take(consumer, 1)) == [1]


async def test_check_crcs_can_be_turned_off(embedded):
    embedded.append_raw("t", 0, batch([Record(0, b"abc")]).replace(b"abc", b"abd"))
    async with consumer_for(embedded, "t", check_crcs=False) as consumer:
        assert values(await take(consumer, 1)) == [b"abd"]


async def test_an_impossible_header_raises_after_the_batches_before_it(embedded):
    def add_junk(reply):
        answer = answers(reply)[0]
        answer.records = bytes(answer.records) + b"\xff" * 70

    embedded.append_raw("t", 0, batch(numbered([0, 1])))
    embedded.rewrite("Fetch", add_junk)
    async with consumer_for(embedded, "t") as consumer:
        assert offsets(await consumer.poll(30)) == [0, 1]
        with pytest.raises(CorruptRecordError, match="t-0 at offset 2"):
            await consumer.poll(30)


async def test_damage_that_the_broker_finds_raises(embedded):
    embedded.fail("Fetch", "CORRUPT_MESSAGE")
    async with consumer_for(embedded, "t") as consumer:
        with pytest.raises(CorruptRecordError, match="t-0 at offset 0"):
            await consumer.poll(30)


async def test_every_framing_and_format_is_read(embedded):
    noise, zeros = os.urandom(200_000), bytes(5 * 2**20)
    in_xerial = batches.xerial(batches.encode_records([Record(1, noise)], 1))
    log = [
        batch([Record(0, b"raw")], codec=batches.SNAPPY),
        batch([Record(1)], codec=batches.SNAPPY, payload=in_xerial),
        batch([Record(2, zeros)], codec=batches.LZ4),
        batch([Record(3, zeros)], codec=batches.ZSTD),
        batch([Record(4, noise)], codec=batches.GZIP),
        batches.legacy(numbered([5, 6]), 0),
        batches.legacy(numbered([7, 8, 9]), 1, codec=batches.GZIP),
    ]
    embedded.append_raw("t", 0, b"".join(log))
    async with consumer_for(embedded, "t") as consumer:
        expected = [b"raw", noise, zeros, zeros, noise, *numbers(10)[5:]]
        assert values(await to_end(consumer)) == expected
        consumer.seek(T0, 8)
        assert offsets(await to_end(consumer)) == [8, 9]


@pytest.mark.parametrize("value", [bytes(300_000), os.urandom(300_000)], ids=["small", "large"])
async def test_a_batch_past_max_decompressed_bytes_is_refused(embedded, value):
    embedded.append_raw("t", 0, batch([Record(0, value)], codec=batches.ZSTD))
    embedded.append_raw("t", 0, batch(numbered([1])))
    async with consumer_for(embedded, "t", max_decompressed_bytes=200_000) as consumer:
        with pytest.raises(RecordTooLargeError, match="max_decompressed_bytes, or seek to 1"):
            await soon(consumer.getone())
        consumer.seek(T0, 1)
        assert offsets(await take(consumer, 1)) == [1]
