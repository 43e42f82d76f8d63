"""`process_batches`: when a batch is handed over, what is committed, and how one is split."""

import asyncio
import contextlib
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite.errors import DeserializationError, SchemaRegistryError
from tests.consumer.process.scenes import Scene, distinct
from tests.support.waiting import eventually


class Store:
    """Keeps the values of each batch that has none of `bad`, once `open` is set."""

    def __init__(self, *bad):
        self.calls, self.batches, self._bad = 0, [], set(bad)
        self.open = asyncio.Event()
        self.open.set()

    @property
    def values(self):
        return [value for batch in self.batches for value in batch]

    async def __call__(self, records):
        self.calls += 1
        values = [int(record.value) for record in records]
        records.clear()
        await self.open.wait()
        if self._bad.intersection(values):
            raise LookupError("no such customer")
        self.batches.append(values)


async def test_full_batches_go_at_once_and_stop_hands_over_the_rest(scene):
    await scene.fill(distinct(25))
    store = Store()
    async with scene.batching(store, max_records=10, max_wait=600) as consumer:
        await eventually(lambda: consumer.metrics().records_consumed == 25)
        await consumer.commit()
        assert await scene.committed() == 20
    assert store.batches == [list(range(10)), list(range(10, 20)), list(range(20, 25))]
    assert await scene.committed() == 25


async def test_a_batch_goes_after_max_wait_and_is_committed_once_the_call_returns(scene):
    await scene.fill(distinct(5))
    store = Store()
    store.open.clear()
    settings = {"auto_commit_interval_ms": 600_000}
    async with scene.batching(store, settings, max_wait=0.05) as consumer:
        await eventually(lambda: store.calls)
        assert (consumer.metrics().handlers_running, consumer.metrics().commits) == (1, 0)
        store.open.set()

        async def is_committed():
            return await scene.committed() == 5

        await eventually(is_committed)


async def test_partitions_share_batches_in_a_thread_and_keep_their_order(scene):
    await scene.fill(distinct(3000), partitions=4)
    seen = []
    with ThreadPoolExecutor(4) as threads:
        settings = {"value_deserializer": int}
        async with scene.batching(seen.extend, settings, max_wait=0.05, executor=threads):
            await eventually(lambda: len(seen) == 3000)
    assert sorted(record.value for record in seen) == list(range(3000))
    places = [(record.partition, record.offset) for record in seen]
    assert sorted(places, key=lambda place: place[0]) == sorted(places)


async def test_a_batch_is_handed_over_early_rather_than_outgrow_the_buffer(scene):
    scene.topic, sizes = await scene.broker.create_topic(), []
    async with scene.producer() as producer:
        await producer.send_many(scene.topic, [b"v" * 100_000] * 40)
    settings = {"fetch_buffer_bytes": 2**20}
    async with scene.batching(lambda rows: sizes.append(len(rows)), settings, max_wait=600) as c:
        await eventually(lambda: c.metrics().records_consumed == 40)
    assert sum(sizes) == 40
    assert max(sizes) <= 12


async def test_no_function_of_ours_is_called_for_each_record(scene):
    await scene.fill([None] * 20_000)
    calls = seen = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += (
            "/process/" in frame.f_code.co_filename and "tests/" not in frame.f_code.co_filename
        )

    async def handler(records):
        nonlocal seen
        seen += len(records)

    sys.setprofile(count)
    try:
        async with scene.batching(handler, max_records=5000, max_wait=600):
            await eventually(lambda: seen == 20_000)
    finally:
        sys.setprofile(None)
    assert 0 < calls < 10_000


async def test_a_slow_handler_is_not_limited_by_the_poll_interval(scene):
    await scene.fill(distinct(3))
    store = Store()
    store.open.clear()
    settings = {"max_poll_interval_ms": 600, "session_timeout_ms": 600}
    async with scene.batching(store, settings, max_records=3) as consumer:
        await eventually(lambda: consumer.metrics().oldest_unfinished_age_s > 0.9)
        store.open.set()
    assert store.calls == 1
    assert await scene.committed() == 3


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
async def test_graceful_rebalances_hand_over_partial_batches_and_repeat_nothing(scene, strategy):
    await scene.fill(distinct(100), partitions=4)
    store, settings = Store(), {"partition_assignment_strategy": strategy}
    async with scene.producer() as producer, scene.batching(store, settings, max_wait=600) as first:
        await eventually(lambda: first.metrics().records_consumed == 100)
        async with scene.batching(store, settings, max_wait=600) as second:
            await eventually(lambda: len(second.assignment()) == len(first.assignment()) == 2)
            assert len(store.values) == 100
            values = [b"%d" % number for number in range(100, 200)]
            await producer.send_many(scene.topic, values, distinct(100))
            await eventually(lambda: second.metrics().records_consumed)
        await eventually(
            lambda: first.metrics().records_consumed + second.metrics().records_consumed >= 200
        )
    assert sorted(store.values) == list(range(200))


async def test_a_rebalance_hands_over_a_partial_batch_that_may_take_for_ever(scene):
    await scene.fill(distinct(5))
    store, settings = Store(), {"partition_assignment_strategy": "range"}
    async with scene.batching(store, settings, max_wait=600, drain_timeout=math.inf) as first:
        await eventually(lambda: first.metrics().records_consumed == 5)
        async with scene.batching(store, settings):
            await eventually(lambda: store.batches)
    assert store.batches == [[0, 1, 2, 3, 4]]


async def test_records_of_a_lost_partition_are_left_to_its_new_owner(broker, proxy):
    scene, store = Scene(broker), Store()
    await scene.fill(distinct(5))
    direct, scene.servers = scene.servers, proxy.bootstrap_servers
    async with scene.batching(store, {"session_timeout_ms": 600}, max_wait=600) as consumer:
        await eventually(lambda: consumer.metrics().records_consumed == 5)
        proxy.refuse()
        proxy.cut()
        scene.servers = direct
        async with scene.batching(store, max_records=5):
            await eventually(lambda: store.batches)
        proxy.restore()
        await eventually(lambda: consumer.metrics().rebalances > 1)
    assert store.batches == [[0, 1, 2, 3, 4]]
    assert await scene.committed() == 5


async def test_without_a_topic_to_go_to_a_failed_batch_is_raised_whole_and_comes_again(scene):
    await scene.fill(distinct(10))
    store = Store(7)
    async with scene.consumer() as consumer:
        with pytest.raises(LookupError, match="batch of 5, from the record at offset 5"):
            await consumer.process_batches(store, 5, retries=1)
        assert (store.calls, consumer.metrics().records_retried) == (3, 5)
        assert (await consumer.getone()).offset == 5
    assert await scene.committed() == 5


async def test_a_failed_batch_is_split_until_the_records_at_fault_stand_alone(scene):
    await scene.fill(distinct(64))
    store, dead = Store(5, 40), await scene.broker.create_topic()
    async with (
        scene.producer() as producer,
        scene.batching(store, max_records=64, retries=1, dead_letter_topic=dead, producer=producer),
    ):
        await eventually(lambda: len(store.values) == 62)
    assert store.values == [value for value in range(64) if value not in (5, 40)]
    assert store.calls == 2 + 2 + 5 * 4 + 2
    letters = await scene.contents(dead)
    attempts = [(each.value, dict(each.headers)["dead_letter.attempts"]) for each in letters]
    assert attempts == [(b"5", b"9"), (b"40", b"9")]
    assert await scene.committed() == 64


async def test_the_finished_parts_of_a_split_batch_are_committed_when_the_rest_is_cut_off(scene):
    await scene.fill(distinct(8))
    dead, stuck = await scene.broker.create_topic(), asyncio.Event()

    async def handler(records):
        if len(records) == 8:
            raise LookupError
        if records[0].offset == 4:
            stuck.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    options = {"max_records": 8, "drain_timeout": 0.05, "dead_letter_topic": dead}
    async with scene.producer() as producer, scene.batching(handler, producer=producer, **options):
        await eventually(stuck.is_set)
    assert await scene.committed() == 4


@pytest.mark.parametrize("error", [ValueError("bad"), SchemaRegistryError("down", retriable=True)])
async def test_only_a_record_that_the_deserializer_rejects_is_blamed(scene, error):
    await scene.fill(distinct(5))
    store, dead = Store(), await scene.broker.create_topic()

    async def decode(data):
        if data == b"2":
            raise error
        return data

    is_outage = isinstance(error, SchemaRegistryError)
    async with scene.producer() as producer, scene.consumer(value_deserializer=decode) as consumer:
        with pytest.raises(SchemaRegistryError if is_outage else DeserializationError):
            await consumer.process_batches(store, 5)
        assert store.batches == [[0, 1]]
        options = {"dead_letter_topic": dead, "producer": producer}
        work = asyncio.create_task(consumer.process_batches(store, 3, **options))
        await eventually(lambda: work.done() or len(store.values) == 4)
        await consumer.stop()
    with pytest.raises(SchemaRegistryError) if is_outage else contextlib.nullcontext():
        await work
    assert [each.value for each in await scene.contents(dead)] == ([] if is_outage else [b"2"])
    assert await scene.committed() == (2 if is_outage else 5)


async def test_what_follows_a_seek_goes_into_the_next_batch(scene):
    await scene.fill(distinct(3))
    store = Store()
    async with scene.batching(store, max_wait=0.5) as consumer:
        await eventually(lambda: consumer.metrics().records_consumed == 3)
        consumer.seek(TopicPartition(scene.topic, 0), 1)
        await eventually(lambda: consumer.metrics().records_consumed == 5)
    assert store.batches == [[0, 1, 2], [1, 2]]


async def test_a_handler_may_seek_and_stop(scene):
    await scene.fill(distinct(6))
    firsts = []

    async def handler(records):
        firsts.append(records[0].offset)
        if firsts == [0, 2]:
            consumer.seek(TopicPartition(scene.topic, 0), 1)
        elif len(firsts) == 3:
            await consumer.stop()

    async with scene.consumer() as consumer:
        await consumer.process_batches(handler, 2)
    assert firsts == [0, 2, 1]
    assert await scene.committed() == 3


async def test_a_handler_that_is_cancelled_from_within_is_a_failure(scene):
    await scene.fill(distinct(2))

    async def handler(records):
        raise asyncio.CancelledError

    async with scene.consumer() as consumer:
        with pytest.raises(RuntimeError, match="cancelled"):
            await consumer.process_batches(handler, 2)
    assert await scene.committed() == 0
