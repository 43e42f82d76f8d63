"""Records that wait for their next attempt in a topic of their own."""

import asyncio
import itertools
import re
import time
from collections import defaultdict

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite.errors import ArgumentError, ClientStateError
from tests.consumer.process.scenes import Scene, distinct
from tests.support.waiting import eventually


class Flaky:
    """Fails the record whose value is 0, the first `times` that it comes."""

    def __init__(self, times=1):
        self.seen, self.times, self.finished = [], defaultdict(list), []
        self._failures = times

    async def __call__(self, record):
        self.seen.append(record)
        times = self.times[int(record.value)]
        times.append(time.time())
        if int(record.value) == 0 and len(times) <= self._failures:
            raise ConnectionError("the database is down")
        self.finished.append(int(record.value))


@pytest.fixture
async def producer(scene):
    async with scene.producer() as producer:
        yield producer


@pytest.fixture
async def retry(broker):
    return await broker.create_topic()


async def test_a_record_goes_through_each_topic_and_then_to_the_dead_letters(
    scene, producer, retry
):
    await scene.fill([b"same"] * 3)
    later, dead = await scene.broker.create_topic(), await scene.broker.create_topic()
    handler = Flaky(times=99)
    options = {"retry_topics": {retry: 0.2, later: 0.4}, "dead_letter_topic": dead}
    async with scene.processing(handler, retries=1, producer=producer, **options) as consumer:
        await eventually(lambda: consumer.metrics().records_dead_lettered)
        assert consumer.metrics().records_retried == 3
    assert handler.finished == [1, 2]
    _, first, second = (after - before for before, after in itertools.pairwise(handler.times[0]))
    assert (first >= 0.2, second >= 0.4) == (True, True)
    (letter,) = await scene.contents(dead)
    notes = dict(letter.headers)
    assert all(name.startswith("dead_letter.") for name in notes)
    assert (notes["dead_letter.topic"], notes["dead_letter.attempts"]) == (
        scene.topic.encode(),
        b"4",
    )
    assert [await scene.committed(0, topic) for topic in (scene.topic, retry, later)] == [3, 1, 1]


@pytest.mark.parametrize(
    "protocol", ["classic", pytest.param("consumer", marks=pytest.mark.min_kafka("4.0"))]
)
async def test_the_handler_and_deserializer_get_what_they_got_at_first(
    scene, producer, retry, protocol
):
    scene.topic, handler, contexts = await scene.broker.create_topic(2), Flaky(), []
    headers = [("h", b"1"), ("h", None)]
    await producer.send(scene.topic, b"0", b"k", partition=1, headers=headers)

    class Deserializer:
        def deserialize(self, data, context):
            contexts.append((context.topic, list(context.headers)))
            return int(data)

    settings = {"value_deserializer": Deserializer(), "group_protocol": protocol}
    async with scene.processing(handler, settings, retry_topics={retry: 0}, producer=producer):
        await eventually(lambda: handler.finished)
    first, again = handler.seen
    assert first == again
    assert contexts == [(scene.topic, headers)] * 2


async def test_a_waiting_record_holds_nothing_up_and_survives_a_restart(scene, producer, retry):
    await scene.fill([b"same"] * 3)
    handler = Flaky()
    options = {"concurrency": 1, "producer": producer}
    async with scene.processing(handler, retry_topics={retry: 600}, **options) as consumer:
        await eventually(lambda: consumer.metrics().lag == {(scene.topic, 0): 0, (retry, 0): 1})
        assert (handler.finished, consumer.metrics().records_consumed) == ([1, 2], 3)
    assert (await scene.committed(), await scene.committed(0, retry)) == (3, 0)
    async with scene.processing(handler, retry_topics={retry: 0.1}, **options):
        await eventually(lambda: handler.finished == [1, 2, 0])


async def test_a_retry_topic_is_read_from_its_start_whatever_the_reset_policy(
    scene, producer, retry
):
    await scene.fill(distinct(1))
    handler, options = Flaky(), {"producer": producer}
    manual = {"enable_auto_commit": False}
    async with scene.processing(handler, manual, retry_topics={retry: 600}, **options) as consumer:
        await eventually(lambda: consumer.metrics().records_retried)
    latest = {"auto_offset_reset": "latest"}
    async with scene.processing(handler, latest, retry_topics={retry: 0}, **options):
        await eventually(lambda: handler.finished)


async def test_groups_that_share_a_retry_topic_get_only_their_own_records(scene, producer, retry):
    await scene.fill(distinct(1))
    other, theirs, ours = Scene(scene.broker), Flaky(), Flaky()
    other.topic = scene.topic
    async with other.processing(theirs, retry_topics={retry: 600}, producer=producer) as consumer:
        await eventually(lambda: consumer.metrics().records_retried)
        async with scene.processing(ours, retry_topics={retry: 0.1}, producer=producer):
            await eventually(lambda: ours.finished)
    assert (len(theirs.seen), len(ours.seen)) == (1, 2)
    assert (await other.committed(0, retry), await scene.committed(0, retry)) == (0, 2)


async def test_a_writers_clock_that_is_ahead_delays_records_once_only(scene, producer, retry):
    scene.topic, handler = await scene.broker.create_topic(), Flaky(times=0)
    tomorrow = [("retry_topic.failed_at", b"%d" % (time.time() * 1000 + 86_400_000))]
    for number in range(200):
        await producer.send(retry, b"%d" % number, headers=tomorrow)
    await producer.flush()
    began = time.time()
    async with scene.processing(handler, retry_topics={retry: 0.5}, producer=producer):
        await eventually(lambda: len(handler.finished) == 200)
    assert handler.times[0][0] - began >= 0.5


async def test_an_error_outside_retry_on_passes_the_retry_topics_by(scene, producer, retry):
    await scene.fill(distinct(1))
    async with scene.consumer() as consumer:
        with pytest.raises(ConnectionError):
            await consumer.process(
                Flaky(), retry_on=TimeoutError, retry_topics={retry: 0}, producer=producer
            )
    assert await scene.contents(retry) == []


async def test_with_no_dead_letter_topic_the_last_failure_is_raised(scene, producer, retry):
    await scene.fill(distinct(1))
    async with scene.consumer() as consumer:
        with pytest.raises(ConnectionError, match=f"offset 0 of {retry}-0"):
            await consumer.process(Flaky(times=2), retry_topics={retry: 0}, producer=producer)
        # Another way of reading must not get the records that wait.
        assert await consumer.poll(0.1) == []
        assert consumer.subscription() == {scene.topic}
    assert (await scene.committed(), await scene.committed(0, retry)) == (1, 0)


async def test_a_record_too_large_for_its_retry_topic_is_dead_lettered(scene, producer):
    await scene.fill(distinct(1))
    small = await scene.broker.create_topic(config={"max.message.bytes": "100"})
    options = {"retry_topics": {small: 0}, "dead_letter_topic": await scene.broker.create_topic()}
    async with scene.processing(Flaky(), producer=producer, **options) as consumer:
        await eventually(lambda: consumer.metrics().records_dead_lettered)


@pytest.mark.parametrize("source", ["pattern", "matching pattern", "assign"])
async def test_it_works_however_the_partitions_are_chosen(scene, producer, retry, source):
    await scene.fill(distinct(2))
    handler, options = Flaky(), {"retry_topics": {retry: 0.1}, "producer": producer}
    async with scene.consumer() as consumer:
        if source == "assign":
            consumer.unsubscribe()
            consumer.assign([TopicPartition(scene.topic, 0)])
            with pytest.raises(ClientStateError, match=f"partitions of {retry} too"):
                await consumer.process(handler, **options)
            consumer.assign([TopicPartition(scene.topic, 0), TopicPartition(retry, 0)])
        else:
            names = [scene.topic] if source == "pattern" else [scene.topic, retry]
            consumer.subscribe(pattern="|".join(map(re.escape, names)))
            await consumer.wait_for_assignment()
        work = asyncio.create_task(consumer.process(handler, **options))
        await eventually(lambda: len(handler.finished) == 2)
    await work
    assert [record.topic for record in handler.seen] == [scene.topic] * 3


async def test_of_a_batch_only_the_record_at_fault_waits(scene, producer, retry):
    await scene.fill(distinct(4))
    stored, failed_at = [], []

    async def store(records):
        if records[0].offset == 0 and len(failed_at) < 3:
            failed_at.append(time.time())
            raise ConnectionError
        stored.append(([(record.topic, record.offset) for record in records], time.time()))

    options = {"max_wait": 0.05, "retry_topics": {retry: 0.3}, "producer": producer}
    async with scene.batching(store, **options):
        await eventually(lambda: len(stored) == 3)
    places = [[(scene.topic, offset) for offset in each] for each in ([1], [2, 3], [0])]
    assert [batch for batch, _ in stored] == places
    assert stored[-1][1] - failed_at[-1] >= 0.3
    assert (await scene.committed(), await scene.committed(0, retry)) == (4, 1)


async def test_committing_a_retried_record_does_not_move_a_commit_back(scene, producer, retry):
    await scene.fill([b"same"] * 3)
    flaky, committed = Flaky(), []

    async def handler(record):
        await flaky(record)
        await consumer.commit(record)
        committed.append(await consumer.committed(TopicPartition(scene.topic, 0)))

    options = {"retry_topics": {retry: 0.2}, "producer": producer}
    async with scene.processing(handler, {"enable_auto_commit": False}, **options) as consumer:
        await eventually(lambda: len(committed) == 3)
    assert max(committed) == committed[-1] == 3


async def test_they_need_a_group_and_a_different_dead_letter_topic(scene, producer, retry):
    await scene.fill(distinct(1))
    options = {"retry_topics": {retry: 1}, "producer": producer}
    async with scene.consumer(group_id=None) as consumer:
        with pytest.raises(ArgumentError, match="group_id"):
            await consumer.process(Flaky(), **options)
    async with scene.consumer() as consumer:
        with pytest.raises(ArgumentError, match="must not be one of retry_topics"):
            await consumer.process(Flaky(), dead_letter_topic=retry, **options)
