"""A delivery under asyncio's ways to wait, each of which differs between Python's versions."""

import asyncio
import pickle

import pytest

from aiokafkalite import RecordMetadata, TopicPartition, errors
from tests.producer.helpers import turns, warm_producer

TOPIC, REFUSED = "orders", "TOPIC_AUTHORIZATION_FAILED"


@pytest.fixture
def kafka(embedded_broker):
    embedded_broker.kafka.create_topic(TOPIC)
    return embedded_broker.kafka


@pytest.fixture
async def producer(kafka):
    async with warm_producer(kafka, TOPIC) as producer:
        yield producer


async def by_wait(delivery, timeout=None):
    done, pending = await asyncio.wait([delivery], timeout=timeout)
    if pending:
        assert (pending, delivery.cancel(), delivery.cancelled()) == ({delivery}, False, False)
        raise TimeoutError
    return done.pop().result()


async def by_gather(delivery):
    return (await asyncio.gather(delivery))[0]


async def directly(delivery):
    return await delivery


WAYS = {
    "await": directly,
    "wait": by_wait,
    "wait_for": lambda delivery: asyncio.wait_for(delivery, 30),
    "gather": by_gather,
    "as_completed": lambda delivery: next(iter(asyncio.as_completed([delivery]))),
    "shield": asyncio.shield,
}


@pytest.mark.parametrize("way", WAYS)
async def test_each_way_gives_the_outcome_and_sees_a_failure(kafka, producer, way, caplog):
    delivery = await producer.send(TOPIC, b"a")
    assert (await WAYS[way](delivery)).offset == (await WAYS[way](delivery)).offset == 1
    kafka.fail("Produce", REFUSED)
    with pytest.raises(errors.DeliveryError):
        await WAYS[way](await producer.send(TOPIC, b"b"))
    await producer.flush()
    assert not caplog.records


@pytest.mark.parametrize("way", ["await", "wait", "wait_for", "gather"])
async def test_a_wait_that_is_cancelled_has_seen_nothing(kafka, producer, way):
    held = kafka.hold("Produce")
    kafka.fail("Produce", REFUSED)
    delivery = await producer.send(TOPIC, b"a")
    waiting = asyncio.create_task(WAYS[way](delivery))
    await held.wait()
    waiting.cancel()
    await asyncio.wait([waiting])
    held.release()
    with pytest.raises(errors.DeliveryError, match="nobody awaiting"):
        await producer.flush()


async def test_the_tasks_that_gather_leaves_behind_see_their_failures(kafka, producer):
    kafka.fail("Produce", REFUSED)
    with pytest.raises(errors.DeliveryError):
        await asyncio.gather(*await producer.send_many(TOPIC, [b"a", b"b"]))
    assert await producer.flush() is None


async def test_a_wait_that_times_out_leaves_the_record_on_its_way(kafka, producer):
    held = kafka.hold("Produce")
    delivery = await producer.send(TOPIC, b"a")
    with pytest.raises(TimeoutError):
        await by_wait(delivery, timeout=0.01)
    held.release()
    assert (await by_wait(delivery)).offset == 1


async def test_failures_that_are_not_read_after_a_wait_are_raised(kafka, producer):
    kafka.fail("Produce", REFUSED)
    deliveries = await producer.send_many(TOPIC, [b"read", b"a", b"b"])
    for _ in "before they are done", "afterwards":
        assert await asyncio.wait(deliveries) == (set(deliveries), set())
    assert deliveries[0].exception().value == b"read"
    with pytest.raises(errors.DeliveryError) as caught:
        await producer.flush()
    assert (caught.value.count, caught.value.value) == (2, b"a")


@pytest.mark.parametrize("way", ["await", "wait"])
async def test_a_waiter_reads_its_failure_ahead_of_a_flush(kafka, producer, way):
    held = kafka.hold("Produce")
    kafka.fail("Produce", REFUSED)
    waiting = asyncio.create_task(WAYS[way](await producer.send(TOPIC, b"a")))
    await held.wait()
    held.release()
    await producer.flush()
    with pytest.raises(errors.DeliveryError):
        await waiting


@pytest.mark.parametrize("when", [asyncio.FIRST_COMPLETED, asyncio.FIRST_EXCEPTION])
async def test_a_wait_may_end_early_and_take_futures_too(kafka, producer, when):
    kafka.fail("Produce", REFUSED)
    never, delivery = asyncio.Future(), await producer.send(TOPIC, b"a")
    assert await asyncio.wait([never, delivery], return_when=when) == ({delivery}, {never})
    assert delivery.exception().value == b"a"


@pytest.mark.parametrize("way", ["await", "wait"])
async def test_a_record_that_is_waited_for_does_not_linger(producer, way):
    delivery = await producer.send(TOPIC, b"a")
    assert not delivery._batch.is_urgent
    await WAYS[way](delivery)
    assert delivery._batch.is_urgent


async def test_a_removed_callback_is_not_called_and_sees_no_failure(kafka, producer):
    kafka.fail("Produce", REFUSED)
    removed, kept = [], []
    dropped, watched = await producer.send_many(TOPIC, [b"dropped", b"watched"])
    for delivery in dropped, dropped, watched:
        delivery.add_done_callback(removed.append)
    watched.add_done_callback(kept.append)
    counts = [each.remove_done_callback(removed.append) for each in (dropped, dropped, watched)]
    assert counts == [2, 0, 1]
    with pytest.raises(errors.DeliveryError) as caught:
        await producer.flush()
    await turns()
    assert (caught.value.count, caught.value.value) == (1, b"dropped")
    assert (removed, kept, watched.remove_done_callback(kept.append)) == ([], [watched], 0)


async def test_metadata_names_its_partition_and_stays_four_fields(producer):
    metadata = await producer.send_and_wait(TOPIC, b"a", timestamp_ms=5)
    assert repr(metadata.topic_partition) == repr(TopicPartition(TOPIC, 0))
    assert pickle.loads(pickle.dumps(metadata)) == metadata == (TOPIC, 0, 1, 5)
    assert RecordMetadata._fields == ("topic", "partition", "offset", "timestamp")
