"""`poll_arrow` gives what `poll` does, and moves positions and commits alike."""

import asyncio
import random
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from aiokafkalite import ArrowBatch, OffsetAndMetadata, TopicPartition
from aiokafkalite.errors import (
    ArgumentError,
    ClientStateError,
    CommitFailedError,
    CorruptRecordError,
)
from tests.arrow.helpers import fields_of, random_log, rows_of, take_rows
from tests.consumer.helpers import consumer_for, offsets, soon, take, to_end, waiting, write
from tests.support import batches
from tests.support.batches import Record, batch, numbered
from tests.support.extras import install_advice
from tests.support.programs import ROOT, run_python
from tests.support.real import unique_name
from tests.support.waiting import eventually

T0 = TopicPartition("t", 0)
COLUMNS = ["topic", "partition", "offset", "timestamp", "key", "value", "headers"]


@pytest.mark.parametrize("isolation", ["read_committed", "read_uncommitted"])
async def test_any_log_gives_the_records_of_poll_from_any_offset(embedded, twin, isolation):
    compared = 0
    for seed in range(12):
        rng, topic = random.Random(f"{isolation}{seed}"), f"log-{seed}"
        embedded.create_topic(topic, 2)
        ends = {}
        for partition in range(2):
            log, ends[TopicPartition(topic, partition)] = random_log(rng)
            embedded.append_raw(topic, partition, log)
        settings = {"isolation_level": isolation, "fetch_max_wait_ms": 1}
        settings["max_partition_fetch_bytes"] = rng.choice([2000, 2**20])
        async with consumer_for(embedded, **settings) as consumer, asyncio.timeout(30):
            consumer.assign(ends)
            for is_seeking in False, True:
                starts = {place: is_seeking * rng.randrange(end) for place, end in ends.items()}
                for place, start in starts.items():
                    consumer.seek(place, start)
                expected, rows = fields_of(await to_end(consumer)), []
                for place, start in starts.items():
                    consumer.seek(place, start)
                while {place: await consumer.position(place) for place in ends} != ends:
                    limit = rng.choice([1, 3, 17, None])
                    if is_seeking and rng.random() < 0.2:
                        rows += fields_of(await consumer.poll(0.005, 2))
                    rows += (new := rows_of(await consumer.poll_arrow(0.005, limit)))
                    assert len(new) <= (limit or len(new))
                for place in ends:
                    assert [r for r in rows if r[:2] == place] == [
                        r for r in expected if r[:2] == place
                    ], seed
                compared += len(rows)
    assert compared > 1000


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_large_batches_come_whole_in_every_codec(broker, codec):
    topic, rng = await broker.create_topic(2), random.Random(0)
    values = [rng.randbytes(500) for _ in range(600)]  # Enough to be opened in a thread.
    await write(broker, topic, values, (0, 1), compression_type=codec)
    async with consumer_for(broker, topic, value_deserializer=len) as consumer:
        rows = await take_rows(consumer, 1200)
        assert consumer.metrics().records_consumed == 1200
    for partition in 0, 1:
        assert [row[5] for row in rows if row[1] == partition] == values


@pytest.mark.parametrize("count", [0, 2])
async def test_every_library_reads_a_batch_any_number_of_times(embedded, count):
    records = [Record(0, b"v", None, -1, (("a", None), ("a", b"1"))), Record(1, None, b"", 5)]
    async with consumer_for(embedded, "t") as consumer:
        if count:
            embedded.append_raw("t", 0, batch(records))
        found = await consumer.poll_arrow(30 if count else 0.01)
    assert isinstance(found, ArrowBatch)
    assert (len(found), bool(found)) == (count, bool(count))
    assert pa.schema(found).names == pa.table(found).column_names == COLUMNS
    assert pa.table(found)["timestamp"].null_count == count // 2
    frame = pl.DataFrame(found)
    assert frame.columns == COLUMNS
    assert frame.schema["timestamp"] == pl.Datetime("ms", "UTC")
    headers = [{"key": "a", "value": None}, {"key": "a", "value": b"1"}]
    expected = [("t", 0, None, b"v", headers), ("t", 1, b"", None, [])][:count]
    assert frame.select("topic", "offset", "key", "value", "headers").rows() == expected
    with duckdb.connect() as database:
        query = 'select topic, "offset", key, value, headers from found'
        assert database.sql(query).fetchall() == database.sql(query).fetchall() == expected


async def test_rows_are_finished_only_by_asking_for_more(broker):
    topic, group = await broker.create_topic(), unique_name("group")
    await write(broker, topic, 10)
    settings = {"group_id": group, "auto_commit_interval_ms": 10}
    place = TopicPartition(topic, 0)
    async with consumer_for(broker, topic, **settings) as consumer:
        await take_rows(consumer, 4)
        assert len(await consumer.poll_arrow(30, 3)) == 3
        assert await consumer.position(place) == 7

        async def has_committed():
            return await consumer.committed(place) == 4

        await eventually(has_committed)
    async with consumer_for(broker, topic, **settings) as consumer:
        first = await consumer.poll_arrow(30, 2)
        assert [row[2] for row in rows_of(first)] == [4, 5]
        await consumer.commit()
        assert await consumer.committed(place) == 6


async def test_a_batch_can_be_committed_while_its_partitions_are_owned(embedded):
    await write(embedded, "t", 5)
    async with consumer_for(embedded, group_id="g", enable_auto_commit=False) as consumer:
        consumer.assign([T0])
        first, second = await consumer.poll_arrow(30, 2), await consumer.poll_arrow(30, 2)
        assert first.next_offsets() == {T0: OffsetAndMetadata(2, "", 0)}
        await consumer.commit(first)
        consumer.assign([])
        consumer.assign([T0])
        await consumer.position(T0)
        with pytest.raises(CommitFailedError):
            await consumer.commit(second)
        assert await consumer.committed(T0) == 2


@pytest.mark.parametrize("damage", ["checksum", "record"])
async def test_damage_is_raised_after_the_rows_before_it(embedded, twin, damage):
    bad = batch(numbered([2, 3]))[:-1] + b"\1"
    if damage == "record":
        bad = batch(numbered([2, 3]), payload=batches.encode_records(numbered([2]), 2) + b"\x7f")
    embedded.append_raw("t", 0, batch(numbered([0, 1])) + bad + batch(numbered([4])))
    good = 2 + (damage == "record")
    async with consumer_for(embedded, "t") as consumer:
        assert len(await consumer.poll_arrow(30)) == good
        for _ in range(2):
            with pytest.raises(CorruptRecordError, match=f"offset {good}"):
                await consumer.poll_arrow(30)
        consumer.seek(T0, 4)
        assert [row[2] for row in await take_rows(consumer, 1)] == [4]


async def test_a_batch_is_bounded_by_records_and_by_bytes(embedded):
    embedded.append_raw("t", 0, batch(numbered(range(20_000)), codec=batches.ZSTD))
    for settings, expected in ({}, 16_384), ({"max_poll_records": 7}, 7):
        async with consumer_for(embedded, "t", **settings) as consumer:
            assert len(await consumer.poll_arrow(30)) == expected
            with pytest.raises(ArgumentError, match="max_records"):
                await consumer.poll_arrow(max_records=0)
    large = [Record(20_000 + n, bytes(100_000)) for n in range(100)]
    embedded.append_raw("t", 0, batch(large, codec=batches.ZSTD))
    async with consumer_for(embedded, fetch_buffer_bytes=2**20) as consumer:
        consumer.assign([T0])
        consumer.seek(T0, 20_000)
        assert len(await consumer.poll_arrow(30)) == 11


async def test_pausing_and_stopping_act_as_on_poll(embedded):
    await write(embedded, "t", 4)
    async with consumer_for(embedded, "t") as consumer:
        await take_rows(consumer, 1)
        consumer.pause(T0)
        assert len(await consumer.poll_arrow(0.02)) == 0
        consumer.resume(T0)
        assert (await anext(consumer)).offset == 1
        assert [row[2] for row in await take_rows(consumer, 1)] == [2]
        assert offsets(await take(consumer, 1)) == [3]
        reading = await waiting(consumer.poll_arrow(30))
        with pytest.raises(ClientStateError, match="Another task"):
            await consumer.poll_arrow()
    assert len(await soon(reading)) == 0


async def test_no_object_is_made_for_a_record(embedded):
    embedded.append_raw("t", 0, batch([Record(n, headers=[("a", b"b")]) for n in range(10_001)]))
    async with consumer_for(embedded, "t") as consumer:
        await consumer.poll_arrow(30, 1)
        before = sys.getallocatedblocks()
        found = await consumer.poll_arrow(30)
        assert sys.getallocatedblocks() - before < 1000 < len(found)


PROGRAM = """
import asyncio, sys
sys.modules[sys.argv[1]] = None
from aiokafkalite import Consumer, Producer
from aiokafkalite.testing import EmbeddedKafka

async def main(kafka):
    servers = {"bootstrap_servers": kafka.bootstrap_servers}
    c = Consumer("t", auto_offset_reset="earliest", **servers)
    async with Producer(**servers) as p, c:
        await p.send_and_wait("t", b"v")
        assert "nanoarrow" not in sys.modules or sys.argv[1] == "nanoarrow"
        try:
            await p.send_arrow("t", await c.poll_arrow(30))
        except ImportError as error:
            print(error)
        print([record.offset for record in await c.poll(30)])

with EmbeddedKafka() as kafka:
    kafka.create_topic("t", 1)
    asyncio.run(main(kafka))
"""


async def test_pyarrow_is_not_needed_and_a_missing_extra_consumes_nothing():
    assert (await run_python("-c", PROGRAM, "pyarrow", cwd=ROOT)).check().strip() == "[1]"
    output = (await run_python("-c", PROGRAM, "nanoarrow", cwd=ROOT)).check()
    assert install_advice("arrow") in output
    assert output.strip().endswith("[0]")
