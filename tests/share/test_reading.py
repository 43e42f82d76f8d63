import asyncio
import pickle
import random

import pytest

from aiokafkalite import ConsumerRecord, Producer, ShareConsumer, TopicPartition
from aiokafkalite.errors import (
    AcknowledgementError,
    ArgumentError,
    ArgumentTypeError,
    ClientStateError,
    ConfigError,
    DeserializationError,
    GroupIdNotFoundError,
    IncompatibleBrokerError,
    InvalidRecordStateError,
)
from tests.consumer.helpers import consumer_for, numbers, offsets, soon, values
from tests.share.queues import SHORT_LOCK, Queue, logged, make_queue, read
from tests.support.real import unique_name
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.2")


async def test_records_are_settled_as_told_or_else_by_asking_for_more(broker):
    queue = await make_queue(broker, 8)
    async with queue.member() as consumer:
        first = await read(consumer, 4)
        assert [record.delivery_count for record in first] == [1] * 4
        consumer.accept(first[0])
        consumer.release(first[1])
        consumer.reject([first[2]])
        await consumer.commit()
        metrics = consumer.metrics()
        assert (metrics.records_accepted, metrics.records_held) == (1, 1)
        assert (metrics.records_released, metrics.records_rejected) == (1, 1)
        (again,) = await read(consumer, 1)
        assert (again.offset, again.delivery_count) == (1, 2)
        with pytest.raises(ClientStateError, match=r"offset 3 .* settled already"):
            consumer.release(first[3])
        with pytest.raises(ArgumentError, match="pickled copy"):
            consumer.accept(pickle.loads(pickle.dumps(again)))
        with pytest.raises(ArgumentError, match="did not hand over"):
            consumer.accept(ConsumerRecord(queue.topic, 0, 1))
        with pytest.raises(ArgumentTypeError, match="not int"):
            consumer.accept(1)
    assert await queue.remaining() == [(b"1", 3), (b"4", 1), (b"5", 1), (b"6", 1), (b"7", 1)]


async def test_iteration_accepts_all_but_the_record_that_it_was_left_at(broker):
    queue = await make_queue(broker, [b"%03d" % number for number in range(300)])
    seen = []
    async with queue.member() as consumer:
        async for record in consumer:
            seen.append(record.offset)
            if record.offset == 200:
                break
        await consumer.commit()
        metrics = consumer.metrics()
        assert (metrics.records_consumed, metrics.records_accepted) == (201, 200)
    assert seen == list(range(201))
    assert [int(value) for value, _ in await queue.remaining()] == list(range(200, 300))


async def test_restarts_wear_out_no_record_that_was_not_handed_over(broker):
    queue = await make_queue(broker, 9, {"share.delivery.count.limit": 2})
    for _ in range(3):
        async with queue.member() as consumer:
            await consumer.wait_for_assignment()
        async with queue.member() as consumer:
            consumer.accept(await soon(anext(consumer)))
    assert await queue.remaining() == [(value, 1) for value in numbers(9)[3:]]


async def test_a_loop_that_gets_stuck_gives_back_what_it_fetched_ahead(real_broker):
    queue = await make_queue(real_broker, 60)
    async with queue.member() as stuck, queue.member() as idle:
        async for record in stuck:
            if record.offset >= 10 and stuck.metrics().records_held > 3:
                break
        rest = set(range(record.offset + 1, 60))
        async with asyncio.timeout(20):
            while rest:
                for offset in offsets(await idle.poll()):
                    rest.remove(offset)
        assert stuck.metrics().records_held == 1


async def test_a_new_group_starts_where_it_was_assigned(broker):
    queue = Queue(broker, await broker.create_topic(), unique_name("group"))
    await queue.write([b"old"])
    async with queue.member() as consumer:
        assert await consumer.wait_for_assignment() == {TopicPartition(queue.topic, 0)}
        await queue.write([b"new"])
        assert values(await read(consumer, 1)) == [b"new"]


async def test_an_expired_lock_is_reported_and_a_renewed_one_holds(real_broker, caplog):
    queue = await make_queue(real_broker, 2, SHORT_LOCK)
    async with queue.member() as slow, queue.member() as other:
        (lost,) = await read(slow, 1)
        (kept,) = await read(other, 1)
        while slow.metrics().oldest_unfinished_age_s < 1.6:
            other.renew(kept)
            await other.commit()
            await asyncio.sleep(0.1)
        slow.accept(lost)
        with pytest.raises(AcknowledgementError, match=f"offset 0 of {queue.topic}-0") as caught:
            await slow.commit()
        assert caught.value.offsets == {TopicPartition(queue.topic, 0): [range(1)]}
        assert isinstance(caught.value.__cause__, InvalidRecordStateError)
        assert slow.metrics().acknowledgements_failed == 1
        await slow.commit()
        other.accept(kept)
        await other.commit()
    assert len(logged(caplog, "The acknowledgement of offset 0")) == 1
    assert await queue.remaining() == [(b"0", 2)]


async def slowly(data):
    await asyncio.sleep(0)
    return int(data)


@pytest.mark.parametrize(("deserializer", "policy"), [(int, "raise"), (slowly, "skip")])
async def test_a_bad_record_does_not_hold_up_its_neighbours(broker, caplog, deserializer, policy):
    queue = await make_queue(broker, [b"1", b"bad", b"3"], {"share.delivery.count.limit": 2})
    seen, errors = [], []
    settings = {"value_deserializer": deserializer, "on_deserialization_error": policy}
    async with queue.member(**settings) as consumer, asyncio.timeout(30):
        while len(seen) < 2 or len(errors) < 2 * (policy == "raise"):
            try:
                seen += values(records := await consumer.poll())
                consumer.accept(records)
            except DeserializationError as error:
                errors.append(error.offset)
        await consumer.commit()
        assert consumer.metrics().records_rejected == (policy == "skip")
    assert (seen, errors) == ([1, 3], [1, 1] if policy == "raise" else [])
    assert len(logged(caplog, "Kafka drops offset 1")) == (policy == "raise")
    assert await queue.remaining() == []


async def test_markers_and_aborted_records_are_passed_over_for_good(broker):
    queue = await make_queue(broker, config={"share.isolation.level": "read_committed"})
    servers = broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, transactional_id=unique_name()) as producer:
        for value in b"first", b"aborted", b"last":
            await producer.begin_transaction()
            await producer.send_and_wait(queue.topic, value)
            is_good = value != b"aborted"
            await (producer.commit_transaction() if is_good else producer.abort_transaction())
    assert await queue.remaining() == [(b"first", 1), (b"last", 1)]
    async with queue.member() as consumer:
        await queue.write([b"next"])
        await read(consumer, 1)
        assert consumer.metrics().bytes_fetched < 100


async def test_a_large_compressed_batch_is_read_in_parts(broker):
    queue = await make_queue(broker)
    noisy = [random.Random(number).randbytes(20_000) for number in range(10)]
    await queue.write(noisy, compression_type="lz4", batch_size=10**6)
    async with queue.member() as consumer:
        assert values(await read(consumer, 3)) == noisy[:3]
        assert values(await read(consumer, 4)) == noisy[3:7]


async def test_a_large_batch_is_handed_over_and_accepted_whole(broker):
    queue, seen = await make_queue(broker), []
    await queue.write(3500, batch_size=10**6)
    async with queue.member() as consumer, asyncio.timeout(30):
        while len(seen) < 3500:
            seen += await consumer.poll(30, 1700)
        consumer.accept(seen[-1])
        await consumer.poll(0)
        await consumer.commit()
        assert consumer.metrics().records_accepted == 3500
    assert values(seen) == numbers(3500)


async def test_records_of_a_topic_that_was_given_up_can_still_be_settled(broker):
    queue = await make_queue(broker, 2)
    other = Queue(broker, await broker.create_topic(), queue.group)
    await other.write([b"other"])
    async with queue.member() as consumer:
        done, _ = await read(consumer, 2)
        consumer.subscribe(other.topic)
        assert await consumer.wait_for_assignment() == {TopicPartition(other.topic, 0)}
        consumer.accept(done)
        await consumer.commit()
        consumer.unsubscribe()
        assert consumer.assignment() == set()
        with pytest.raises(ClientStateError, match="no topics"):
            await consumer.poll()
    assert await queue.remaining() == [(b"1", 2)]


async def test_a_member_that_stops_reading_leaves_until_it_reads_again(broker):
    queue = await make_queue(broker, 2)
    async with queue.member(max_poll_interval_ms=300) as consumer:
        await read(consumer, 1)
        await eventually(lambda: not consumer.assignment())
        assert offsets(await read(consumer, 1)) == [1]
        await consumer.commit()


async def test_the_name_of_a_consumer_group_is_refused_at_the_start(broker):
    queue = Queue(broker, await broker.create_topic(), unique_name("group"))
    async with consumer_for(broker, queue.topic, group_id=queue.group) as ordinary:
        await ordinary.wait_for_assignment()
        with pytest.raises(GroupIdNotFoundError, match="group_id of its own"):
            await queue.member().start()


@pytest.mark.parametrize("lack", ["messages", "feature"])
async def test_a_broker_without_share_groups_is_refused_at_the_start(proxy, lack):
    def hide(reply):
        reply.api_keys = [each for each in reply.api_keys if not 76 <= each.api_key <= 79]

    if lack == "messages":
        proxy.edit_reply("ApiVersions", hide, times=None)
    else:
        proxy.reject("ShareGroupHeartbeat", 35)
    consumer = ShareConsumer("jobs", group_id="g", bootstrap_servers=proxy.bootstrap_servers)
    with pytest.raises(IncompatibleBrokerError, match=r"Kafka 4\.2 .* share\.version=1"):
        await consumer.start()


def test_settings_of_the_group_are_refused_with_the_call_that_sets_them():
    given = {"bootstrap_servers": "localhost:1", "group_id": "g"}
    with pytest.raises(ConfigError, match=r"alter_configs.*'share.auto.offset.reset': 'earliest'"):
        ShareConsumer("jobs", auto_offset_reset="earliest", **given)
    with pytest.raises(ConfigError, match=r"share\.isolation\.level"):
        ShareConsumer.from_config({"isolation.level": "read_committed"}, **given)
    with pytest.raises(ConfigError, match="needs a group_id"):
        ShareConsumer("jobs", bootstrap_servers="localhost:1")
    made = ShareConsumer.from_config({"bootstrap.servers": "localhost:1", "group.id": "g"})
    assert made.metrics().records_consumed == 0
