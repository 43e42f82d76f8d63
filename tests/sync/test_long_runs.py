"""A blocking iteration takes the records of many batches at one crossing, and misses none."""

import asyncio
import random

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite.errors import CorruptRecordError
from aiokafkalite.sync import Consumer, Producer
from tests.consumer import helpers
from tests.consumer.read.test_batches import damaged, in_transaction
from tests.support import batches
from tests.support.batches import ABORT, COMMIT, Record, batch, marker, numbered

T0 = TopicPartition("t", 0)


@pytest.fixture
def reader_of(embedded_broker):
    def reader_of(log, **settings):
        embedded_broker.kafka.create_topic("t", 1)
        embedded_broker.kafka.append_raw("t", 0, b"".join(log))
        servers = embedded_broker.bootstrap_servers
        return Consumer("t", bootstrap_servers=servers, auto_offset_reset="earliest", **settings)

    return reader_of


def test_batches_of_one_record_do_not_cross_one_by_one(broker, servers, topic, crossings):
    asyncio.run(helpers.write(broker, topic, 300, batch_size=1, linger_ms=0))
    with Producer(transactional_id=topic, **servers) as producer:
        for _ in range(3):
            with producer.transaction():
                producer.send(topic, b"in a transaction", partition=0)
    with Consumer(topic, auto_offset_reset="earliest", **servers) as consumer:
        crossings.clear()
        records = iter(consumer)
        assert [next(records).offset for _ in range(303)] == [*range(301), 302, 304]
        assert len(crossings) < 10


@pytest.mark.parametrize("seed", range(6))
def test_any_log_is_read_whole_with_the_position_at_the_record_in_hand(reader_of, seed):
    choose, log, expected, start = random.Random(seed), [], [], 0
    for _ in range(40):
        span = choose.choice([1, 1, 5, 900])
        kept = [n for n in range(start, start + span) if choose.random() < 0.9]
        if kept and choose.random() < 0.2:
            end = choose.choice([COMMIT, ABORT]) if seed % 2 else COMMIT
            log += in_transaction(1, *kept), marker(start + span, 1, end)
            expected += kept if end == COMMIT else []
            start += 1
        else:
            ends = {"base_offset": start, "last_offset": start + span - 1}
            log.append(batch(numbered(kept), codec=choose.choice([0, batches.GZIP]), **ends))
            expected += kept
        start += span
    with reader_of(log, value_deserializer=bytes.decode if seed % 3 else None) as consumer:
        offsets = []
        for record in consumer.until_end():
            offsets.append(record.offset)
            if choose.random() < 0.002:
                assert consumer.position(T0) == record.offset + 1
                offsets += [each.offset for each in consumer.poll(0, 3)]
        assert offsets == expected


def test_a_damaged_batch_raises_after_the_records_before_it(reader_of):
    log = [batch(numbered([n])) for n in range(5)]
    log[3] = damaged(log[3])
    with reader_of(log) as consumer:
        records = iter(consumer)
        assert [next(records).offset for _ in range(3)] == [0, 1, 2]
        with pytest.raises(CorruptRecordError, match="offset 3"):
            next(records)
        consumer.seek(T0, 4)
        assert next(records).offset == 4


def test_only_the_record_that_cannot_be_deserialized_is_skipped(reader_of):
    log = [batch([Record(n, value)]) for n, value in enumerate([b"0", b"1", b"x", b"3", b"4"])]
    with reader_of(log, value_deserializer=int, on_deserialization_error="skip") as consumer:
        assert [record.value for record in consumer.until_end()] == [0, 1, 3, 4]
