"""`send_arrow` writes what `send` would for each row."""

import asyncio
import itertools
import random
import struct
import time

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from aiokafkalite import Delivery, TopicPartition
from aiokafkalite.errors import (
    ArgumentError,
    ArgumentTypeError,
    ClientStateError,
    DeliveryError,
    InvalidPartitionError,
    KafkaTimeoutError,
    RecordTooLargeError,
)
from aiokafkalite.partitioners import JavaHashPartitioner, murmur2
from tests.arrow.helpers import fields_of, random_table, rows_of
from tests.consumer.helpers import consumer_for, take, to_end, values, write
from tests.producer.helpers import (
    committed_values,
    logged,
    numbered,
    producer_for,
    transactional,
    warm_producer,
)
from tests.support.real import unique_name
from tests.support.waiting import eventually

TIGHT = {"buffer_memory": 20_000, "batch_size": 4000, "max_request_size": 20_000}
HEADERS = pa.list_(pa.struct({"key": pa.string(), "value": pa.binary()}))


@pytest.mark.parametrize("batch_size", [700, 2**18])
async def test_any_table_is_read_back_as_its_rows(broker, twin, batch_size):
    topic, rng, sent = await broker.create_topic(5), random.Random(batch_size), {}
    began_at = time.time() * 1000 - 1
    async with producer_for(broker, batch_size=batch_size) as producer:
        calls = []
        for _ in range(60):
            table, rows = random_table(rng, 5)
            calls.append((rows, await producer.send_arrow(topic, table)))
        await producer.flush()
    for rows, deliveries in calls:
        for row, delivery in zip(rows, deliveries, strict=True):
            _, partition, offset, timestamp = delivery.result()
            if row.get("partition") is not None:
                assert partition == row["partition"]
            elif row.get("key") is not None:
                assert partition == (murmur2(row["key"]) & 0x7FFFFFFF) % 5
            assert timestamp == row.get("timestamp", max(timestamp, began_at))
            fields = timestamp, row.get("key"), row["value"], row.get("headers", ())
            sent.setdefault(partition, []).append((topic, partition, offset, *fields))
    expected = [row for partition in sorted(sent) for row in sent[partition]]
    assert len(expected) > 500
    async with consumer_for(broker, topic) as consumer:
        assert sorted(fields_of(await to_end(consumer)), key=lambda row: row[:3]) == expected


async def test_keys_go_where_librdkafka_reads_them_beside_those_of_send(broker):
    topic, keys = await broker.create_topic(7), [b"k" * (n % 9) + b"%d" % n for n in range(300)]
    async with producer_for(broker, compression_type="zstd") as producer:
        await producer.send_many(topic, keys, keys)
        await producer.send_arrow(topic, pa.table({"key": keys, "value": keys}))
    places = [(record.key, record.partition) for record in await logged(broker, topic)]
    assert (len(places), len(set(places))) == (600, 300)


async def test_keyless_rows_fill_one_partition_at_a_time(embedded, twin):
    embedded.create_topic("wide", 8)
    async with producer_for(embedded, batch_size=20_000) as producer:
        deliveries = await producer.send_arrow("wide", pa.table({"value": numbered(4000, 100)}))
    partitions = [delivery.result().partition for delivery in deliveries]
    assert len(set(partitions)) > 2
    assert sum(a != b for a, b in itertools.pairwise(partitions)) < 30


async def test_what_was_read_can_be_sent_through_any_library(embedded):
    async with producer_for(embedded) as producer:
        await producer.send("t", b"v" * 20, None, None, 5, [("a", None), ("a", b"1")])
        await producer.send("t", None, b"")
    async with consumer_for(embedded, "t") as consumer:
        found = await consumer.poll_arrow(30)
    with duckdb.connect() as database:
        forms = found, pa.table(found), pl.DataFrame(found), database.sql("select * from found")
        for number, form in enumerate(forms):
            embedded.create_topic(copy := f"copy-{number}", 1)
            async with producer_for(embedded, value_serializer=repr, key_serializer=repr) as sender:
                await sender.send_arrow(copy, form)
            copied = fields_of(embedded.records(copy))
            assert [row[1:] for row in copied] == [row[1:] for row in rows_of(found)]
    assert len(found) == 2


async def test_polars_columns_of_no_type_or_of_categories_are_sent(embedded):
    frame = pl.DataFrame({"value": ["a", None], "key": None, "headers": [[], []], "note": None})
    async with producer_for(embedded) as producer:
        await producer.send_arrow("t", frame.cast({"value": pl.Categorical}))
    found = [(record.key, record.value, record.headers) for record in embedded.records("t")]
    assert found == [(None, b"a", ()), (None, None, ())]


def after_a_good_chunk(name, good, bad, kind=None):
    columns = {"value": [b"v", b"v"]} | {name: pa.chunked_array([[good], [bad]], kind)}
    return pa.table(columns)


def with_offsets(*ends):
    """pyarrow would not build this, so the buffer is changed afterwards."""
    offsets = bytearray(struct.pack("=3i", 0, 1, 2))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"ab")]
    table = pa.table({"value": pa.Array.from_buffers(pa.binary(), 2, buffers)})
    offsets[:] = struct.pack("=3i", *ends)
    return table


WRONG = {
    "must be an Arrow table": (ArgumentTypeError, [b"v"]),
    "single column of binary": (ArgumentTypeError, pa.array([b"v"])),
    "needs a column named 'value'.*'payload'": (ArgumentError, pa.table({"payload": [b"v"]})),
    "more than one.*'value'": (ArgumentError, pa.table([[b"v"]] * 2, names=["value"] * 2)),
    "'Keys'.*'key'": (ArgumentError, pa.table({"value": [b"v"], "Keys": [b"k"]})),
    "'value' must be.*int64": (ArgumentTypeError, pa.table({"value": [1]})),
    "'key' must be.*double": (ArgumentTypeError, after_a_good_chunk("key", 1.0, 2.0)),
    "'partition' must be": (ArgumentTypeError, after_a_good_chunk("partition", "0", "0")),
    "'timestamp' must be": (ArgumentTypeError, after_a_good_chunk("timestamp", 1, 1, pa.date32())),
    "'headers' must be": (ArgumentTypeError, after_a_good_chunk("headers", ["a"], ["b"])),
    "'partition' is negative.*row 1": (ArgumentError, after_a_good_chunk("partition", 0, -1)),
    "'partition' has 1.*0 to 0": (InvalidPartitionError, after_a_good_chunk("partition", 0, 1)),
    "'timestamp' is before.*row 1": (ArgumentError, after_a_good_chunk("timestamp", 0, -1)),
    "'timestamp'.*too large": (
        ArgumentError,
        after_a_good_chunk("timestamp", 0, 2**62, pa.timestamp("s")),
    ),
    "'headers' has a null.*row 1": (
        ArgumentError,
        after_a_good_chunk("headers", [], [{"value": b"v"}], HEADERS),
    ),
    "null rows": (ArgumentError, pa.array([{"value": b"v"}, None])),
    "max_request_size": (RecordTooLargeError, after_a_good_chunk("value", b"v", bytes(2**21))),
    "'value' points outside.*row 0": (ArgumentError, with_offsets(0, 9, 2)),
}


async def test_a_wrong_table_is_refused_by_name_before_anything_is_queued(embedded, twin):
    async with warm_producer(embedded, "t") as producer:
        for message, (kind, table) in WRONG.items():
            with pytest.raises(kind, match=message):
                await producer.send_arrow("t", table)
        assert await producer.send_arrow("t", pa.table({"value": pa.array([], pa.binary())})) == []
    assert values(embedded.records("t")) == [b"warm"]
    with pytest.raises(ClientStateError):
        await producer.send_arrow("t", pa.table({"value": [b"late"]}))


async def test_a_stream_is_read_only_as_memory_frees(embedded):
    given, pulled = numbered(3000, 100), []

    def chunks():
        for start in range(0, len(given), 50):
            pulled.append(start)
            yield pa.record_batch({"value": given[start : start + 50]})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"value": pa.binary()}), chunks())
    async with warm_producer(embedded, "t", **TIGHT) as producer:
        hold = embedded.hold("Produce")
        sending = asyncio.create_task(producer.send_arrow("t", stream))
        await hold.wait()
        await eventually(lambda: producer.metrics().waiting_sends)
        assert len(pulled) <= 8
        assert producer.metrics().buffer_used_bytes <= TIGHT["buffer_memory"]
        hold.release()
        assert len(await sending) == len(given)
    assert values(embedded.records("t"))[1:] == given


async def test_a_timeout_says_how_many_rows_are_still_sent(embedded, twin):
    embedded.create_topic("wide", 3)
    given = numbered(1000, 100)
    async with producer_for(embedded, max_block_ms=1000, **TIGHT) as producer:
        hold = embedded.hold("Produce")
        with pytest.raises(KafkaTimeoutError, match="buffer_memory") as raised:
            await producer.send_arrow("wide", pa.table({"key": given, "value": given}))
        hold.release()
    written = values(embedded.records("wide"))
    assert raised.value.__notes__ == [f"send_arrow had queued the first {len(written)} rows"]
    assert written
    assert sorted(written) == sorted(given[: len(written)])


async def test_deliveries_are_a_sequence_and_failures_reach_flush(embedded):
    table = pa.table({"value": numbered(100)})
    async with producer_for(embedded) as producer:
        deliveries = await producer.send_arrow("t", table)
        assert isinstance(deliveries[0], Delivery)
        assert [each.offset for each in await asyncio.gather(*deliveries)] == list(range(100))
        assert [each.result().offset for each in (deliveries[-1], *deliveries[3:5])] == [99, 3, 4]
        with pytest.raises(IndexError):
            deliveries[100]
        embedded.fail("Produce", "INVALID_RECORD", times=None)
        failed = await producer.send_arrow("t", table)
        with pytest.raises(DeliveryError) as raised:
            await producer.flush()
        assert raised.value.count == 100
        assert failed[7].exception().value == b"7"


async def test_a_partitioner_sees_what_send_would_show_it(embedded, twin):
    embedded.create_topic("wide", 5)
    keys = [f"é{number}" for number in range(50)]
    table = pa.table({"key": keys, "value": keys, "partition": [None] * 49 + [4]})
    async with producer_for(embedded, partitioner=JavaHashPartitioner()) as producer:
        usual, rows = (
            await producer.send_many("wide", keys, keys),
            await producer.send_arrow("wide", table),
        )
    expected = [each.result().partition for each in usual[:49]] + [4]
    assert [each.result().partition for each in rows] == expected
    async with producer_for(embedded, partitioner=lambda _, key, *rest: len(key) - 2) as producer:
        with pytest.raises(InvalidPartitionError, match="partitioner chose 1"):
            await producer.send_arrow("t", table.drop_columns("partition"))
    assert embedded.records("t") == []


async def test_a_transaction_copies_a_batch_with_its_offsets_or_not_at_all(broker):
    source, copy = await broker.create_topic(), await broker.create_topic()
    await write(broker, source, 50)
    settings = {"group_id": unique_name("group"), "enable_auto_commit": False}
    async with (
        transactional(broker) as producer,
        consumer_for(broker, source, **settings) as reader,
    ):
        await take(reader, 1)
        found = await reader.poll_arrow(30)
        await producer.begin_transaction()
        await producer.send_arrow(copy, found)
        await producer.flush()
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send_arrow(copy, found)
            await producer.send_offsets_to_transaction(found, reader.group_metadata())
        with pytest.raises(ClientStateError, match="No transaction is open"):
            await producer.send_arrow(copy, found)
        # Kafka 2.4 does not make the look-up wait for the transaction's marker.
        assert await eventually(lambda: reader.committed(TopicPartition(source, 0))) == 50
    assert await committed_values(broker, copy) == numbered(50)[1:]


async def test_rows_never_spill_into_the_next_transaction(embedded):
    async with transactional(embedded) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait("t", b"warm")
        table = pa.table({"value": pa.repeat(pa.scalar(b""), 200_000)})
        sending = asyncio.create_task(producer.send_arrow("t", table))
        await asyncio.sleep(0)
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send("t", b"next")
            with pytest.raises(Exception, match="ransaction"):
                await sending
    assert values(embedded.records("t")) == [b"next"]
