"""Deserializers, plain and async, and what becomes of the records that they reject."""

import asyncio

import pytest

from aiokafkalite import Producer, TopicPartition
from aiokafkalite.errors import DeserializationError, SchemaRegistryError
from tests.consumer.helpers import consumer_for, offsets, soon, take, values, warnings, write

T0 = TopicPartition("t", 0)
MIXED = [b"1", b"bad", None, b"4"]


def plain(function):
    return function


def awaited(function):
    async def later(*arguments):
        await asyncio.sleep(0)
        return function(*arguments)

    return later


either = pytest.mark.parametrize("kind", [plain, awaited])


@either
async def test_a_bad_record_raises_after_its_neighbours_until_a_seek(broker, topic, tp, kind):
    await write(broker, topic, MIXED)
    async with consumer_for(broker, topic, value_deserializer=kind(int)) as consumer:
        assert values(await consumer.poll(30)) == [1]
        for read in (lambda: consumer.poll(30), consumer.getone, lambda: anext(consumer)):
            with pytest.raises(DeserializationError, match="invalid literal") as caught:
                await soon(read())
            assert await consumer.position(tp) == 1
        error = caught.value
        assert (error.topic, error.partition, error.offset) == (topic, 0, 1)
        assert (error.key, error.value, type(error.__cause__)) == (None, b"bad", ValueError)
        consumer.seek(tp, error.offset + 1)
        assert values(await take(consumer, 2)) == [None, 4]
        assert consumer.metrics().errors == 3


@either
async def test_skip_logs_a_few_of_many_bad_records(embedded, kind, caplog):
    await write(embedded, "t", MIXED * 100 + [b"last and bad"])
    settings = {"value_deserializer": kind(int), "on_deserialization_error": "skip"}
    async with consumer_for(embedded, "t", **settings) as consumer, asyncio.timeout(30):
        assert [record.value async for record in consumer.until_end()] == [1, None, 4] * 100
        assert await consumer.position(T0) == 401
        assert consumer.metrics().records_skipped == 101
    assert 0 < len(warnings(caplog, "Skipping")) < 10
    assert not warnings(caplog, "Seek past it")


@either
@pytest.mark.parametrize("policy_kind", [plain, awaited])
async def test_a_policy_gets_each_error_once(embedded, kind, policy_kind):
    await write(embedded, "t", MIXED * 3)
    errors = []
    settings = {
        "value_deserializer": kind(int),
        "on_deserialization_error": policy_kind(errors.append),
    }
    async with consumer_for(embedded, "t", **settings) as consumer:
        assert values(await take(consumer, 9)) == [1, None, 4] * 3
    assert offsets(errors) == [1, 5, 9]


@either
@pytest.mark.parametrize("same_error", [True, False])
async def test_a_policy_that_raises_skips_nothing(embedded, kind, same_error):
    await write(embedded, "t", MIXED)
    is_working = False

    def store(error):
        if not is_working:
            raise error if same_error else OSError("the disk is full")

    settings = {"value_deserializer": int, "on_deserialization_error": kind(store)}
    async with consumer_for(embedded, "t", **settings) as consumer:
        assert values(await consumer.poll(30)) == [1]
        for _ in range(2):
            with pytest.raises(DeserializationError if same_error else OSError):
                await consumer.poll(30)
        assert consumer.metrics().records_skipped == 0
        is_working = True
        assert values(await take(consumer, 2)) == [None, 4]
        assert consumer.metrics().records_skipped == 1


@either
async def test_a_registry_that_is_down_makes_no_record_skipped(embedded, kind):
    await write(embedded, "t", 3)
    outages = [SchemaRegistryError("down", retriable=True)]

    def decode(data):
        if data == b"1" and outages:
            raise outages.pop()
        return int(data)

    settings = {"value_deserializer": kind(decode), "on_deserialization_error": "skip"}
    async with consumer_for(embedded, "t", **settings) as consumer:
        assert values(await consumer.poll(30)) == [0]
        with pytest.raises(SchemaRegistryError):
            await consumer.poll(30)
        assert values(await take(consumer, 2)) == [1, 2]


async def test_a_bad_record_loses_nothing_of_other_partitions(embedded):
    embedded.create_topic("three", 3)
    await write(embedded, "three", 4, [0, 2])
    await write(embedded, "three", [b"bad"], [1])
    records = []
    async with consumer_for(embedded, "three", value_deserializer=int) as consumer:
        while len(records) < 8 or not consumer.paused():
            try:
                records += await take(consumer, 1) if records else await consumer.poll(30)
            except DeserializationError as error:
                consumer.pause(TopicPartition(error.topic, error.partition))
    assert offsets(records, 0) == offsets(records, 2) == [0, 1, 2, 3]


@either
@pytest.mark.parametrize("key_kind", [plain, awaited])
async def test_objects_get_the_context_and_are_configured_and_closed(embedded, kind, key_kind):
    events = []

    class Describe:
        def __init__(self, kind):
            self.deserialize = kind(lambda data, c: (data, c.topic, list(c.headers), c.is_key))
            self.configure = kind(lambda settings: events.append(settings["client_id"]))
            self.close = kind(lambda: events.append("closed"))

    async with Producer(bootstrap_servers=embedded.bootstrap_servers) as producer:
        await producer.send("t", b"v", key=b"k", headers={"h": b"1"})
        await producer.send("t", None, key=b"")
        await producer.send("t", b"")
    hooks = {"key_deserializer": Describe(key_kind), "value_deserializer": Describe(kind)}
    async with consumer_for(embedded, "t", client_id="me", **hooks) as consumer:
        assert events == ["me", "me"]
        assert [(record.key, record.value) for record in await take(consumer, 3)] == [
            ((b"k", "t", [("h", b"1")], True), (b"v", "t", [("h", b"1")], False)),
            ((b"", "t", [], True), None),
            (None, (b"", "t", [], False)),
        ]
    assert events == ["me", "me", "closed", "closed"]


async def test_a_slow_deserializer_outlives_cancelled_reads_and_yields_to_a_seek(embedded):
    await write(embedded, "t", 3)
    calls, go_on = asyncio.Queue(), asyncio.Semaphore(0)

    async def decode(data):
        calls.put_nowait(data)
        if data != b"2":
            await go_on.acquire()
        return int(data)

    async with consumer_for(embedded, "t", value_deserializer=decode) as consumer:
        read = asyncio.ensure_future(consumer.getone())
        assert await soon(calls.get()) == b"0"
        read.cancel()
        await asyncio.wait([read])
        assert await consumer.poll(0.01) == []
        go_on.release()
        assert (await soon(consumer.getone())).value == 0
        assert await consumer.poll(0.01) == []
        assert await soon(calls.get()) == b"1"
        consumer.seek(T0, 2)
        assert values(await take(consumer, 1)) == [2]


async def test_a_deserializer_that_awaits_something_cancelled_fails_only_that_read(embedded):
    await write(embedded, "t", 1)
    lookups = [asyncio.get_running_loop().create_future()]
    lookups[0].cancel()

    async def decode(data):
        if lookups:
            await lookups.pop()
        return int(data)

    settings = {"value_deserializer": decode, "on_deserialization_error": "skip"}
    async with consumer_for(embedded, "t", **settings) as consumer:
        with pytest.raises(RuntimeError, match="awaited something that was cancelled"):
            await consumer.poll(5)
        assert values(await take(consumer, 1)) == [0]
