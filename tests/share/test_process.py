import asyncio
import contextlib
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from aiokafkalite import Producer
from aiokafkalite.errors import CorruptRecordError, DeserializationError, SchemaRegistryError
from tests.consumer.helpers import consumer_for, numbers, soon, to_end, values
from tests.share.queues import SHORT_LOCK, logged, make_queue, processing, read
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.2")


async def dead_letters(broker, topic):
    async with consumer_for(broker, topic) as consumer:
        return {r.value: dict(r.headers) for r in await to_end(consumer)}


async def test_failures_come_again_after_their_delay_and_end_as_dead_letters(broker):
    kinds = [b"1", b"2", b"3", b"4", b"5", b"bad"]
    queue = await make_queue(broker, kinds, {"share.delivery.count.limit": 3})
    dead, calls = await broker.create_topic(), defaultdict(list)
    consumer = queue.member(value_deserializer=int)

    async def handle(record):
        calls[record.value].append(time.monotonic())
        if record.value == 2 or (record.value == 3 and record.delivery_count == 1):
            raise ConnectionError("down")
        if record.value == 4:
            raise KeyError("hopeless")
        if record.value == 5:
            consumer.reject(record)

    async with (
        Producer(bootstrap_servers=broker.bootstrap_servers) as producer,
        processing(
            consumer,
            handle,
            concurrency=1,
            retry_on=ConnectionError,
            retry_delays=[0.4, 0],
            dead_letter_topic=dead,
            producer=producer,
        ),
    ):
        await eventually(lambda: consumer.metrics().records_rejected == 4)
        await eventually(lambda: consumer.metrics().records_accepted == 2)
    assert {value: len(times) for value, times in calls.items()} == {1: 1, 2: 3, 3: 2, 4: 1, 5: 1}
    assert calls[2][1] - calls[2][0] >= 0.4
    letters = await dead_letters(broker, dead)
    attempts = {value: headers["dead_letter.attempts"] for value, headers in letters.items()}
    assert attempts == {b"2": b"3", b"4": b"1", b"bad": b"0"}
    assert await queue.remaining() == []


async def test_without_a_dead_letter_topic_the_last_failure_is_logged(broker, caplog):
    queue = await make_queue(broker, 1)
    async with processing(consumer := queue.member(), lambda record: 1 / 0, retries=1):
        await eventually(lambda: consumer.metrics().records_rejected)
    (line,) = logged(caplog, "Rejecting")
    assert f"offset 0 of {queue.topic}-0 after ZeroDivisionError" in line
    assert line.endswith("on delivery 2")


async def test_locks_are_renewed_until_the_timeout_and_no_longer(real_broker, caplog):
    queue = await make_queue(real_broker, [b"slow", b"stuck"], SHORT_LOCK)
    calls, freed = [], asyncio.Event()

    async def handle(record):
        calls.append((record.value, record.delivery_count))
        if record.value == b"slow":
            await asyncio.sleep(1.4)
        while record.value == b"stuck" and record.delivery_count == 1 and not freed.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await freed.wait()

    async with processing(consumer := queue.member(), handle, handler_timeout=2):
        try:
            await eventually(lambda: consumer.metrics().records_accepted == 2)
        finally:
            freed.set()
    assert calls == [(b"slow", 1), (b"stuck", 1), (b"stuck", 2)]
    assert logged(caplog, "whose handler is stuck")
    assert consumer.metrics().acknowledgements_failed == 0


async def test_a_slow_worker_takes_only_what_it_can_begin(broker):
    queue = await make_queue(broker, 40)
    freed, began, done = threading.Event(), [], []

    def block(record):
        began.append(record.offset)
        freed.wait(30)

    with ThreadPoolExecutor(2) as executor:
        async with processing(slow := queue.member(), block, executor=executor):
            try:
                await eventually(lambda: len(began) == 2)
                async with processing(queue.member(), done.append):
                    await eventually(lambda: len(done) == 38)
                assert slow.metrics().records_held == 2
            finally:
                freed.set()
    assert {record.delivery_count for record in done} == {1}
    assert await queue.remaining() == []


async def test_stopping_finishes_what_it_can_and_loses_nothing(broker):
    queue = await make_queue(broker, [b"quick", b"endless"], {"share.delivery.count.limit": 2})
    dead = await broker.create_topic()
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        for expected in 2, 1:
            consumer, began = queue.member(), []

            async def handle(record, consumer=consumer, began=began, expected=expected):
                began.append(record.value)
                await eventually(lambda: len(began) == expected)
                await consumer.stop()
                await asyncio.sleep(0.01 if record.value == b"quick" else 60)

            async with consumer:
                options = {"dead_letter_topic": dead, "producer": producer, "drain_timeout": 0.3}
                await soon(consumer.process(handle, **options))
    assert began == [b"endless"]
    assert list(await dead_letters(broker, dead)) == [b"endless"]


async def test_a_handler_that_is_stuck_on_the_last_delivery_leaves_a_dead_letter(broker):
    queue = await make_queue(broker, 1, {"share.delivery.count.limit": 2})
    dead, freed = await broker.create_topic(), asyncio.Event()

    async def handle(record):
        if record.delivery_count == 1:
            raise ConnectionError
        while not freed.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await freed.wait()

    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        options = {"dead_letter_topic": dead, "producer": producer, "handler_timeout": 0.05}
        async with processing(consumer := queue.member(), handle, **options):
            try:
                await eventually(lambda: consumer.metrics().records_rejected)
            finally:
                freed.set()
    assert (await dead_letters(broker, dead))[b"0"]["dead_letter.error.type"] == b"TimeoutError"


async def on_last_delivery(broker, contents):
    queue = await make_queue(broker, contents, {"share.delivery.count.limit": 2})
    async with queue.member() as consumer:
        await read(consumer, len(contents))
    return queue


async def test_a_stuck_handler_that_ends_during_its_dead_letter_adds_no_second(broker, proxy):
    queue = await on_last_delivery(broker, [b"stuck"])
    dead, freed, ended = await broker.create_topic(), asyncio.Event(), asyncio.Event()
    writing = proxy.hold_reply("Produce")

    async def handle(record):
        while not freed.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await freed.wait()
        ended.set()

    async with Producer(bootstrap_servers=proxy.bootstrap_servers) as producer:
        options = {"dead_letter_topic": dead, "producer": producer, "handler_timeout": 0.05}
        async with processing(queue.member(), handle, **options):
            try:
                await writing.reached()
                freed.set()
                await soon(ended.wait())
            finally:
                freed.set()
                writing.release()
    async with consumer_for(broker, dead) as consumer:
        assert values(await to_end(consumer)) == [b"stuck"]


@pytest.mark.parametrize("failing", [b"0", b"bad"])
async def test_stopping_during_a_dead_letter_adds_no_second(broker, proxy, failing):
    queue = await on_last_delivery(broker, [failing, b"1"])
    dead, began = await broker.create_topic(), asyncio.Event()
    writing = proxy.hold_reply("Produce")

    async def handle(record):
        if not record.value:
            raise ConnectionError
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            writing.release()

    async with Producer(bootstrap_servers=proxy.bootstrap_servers) as producer:
        options = {"dead_letter_topic": dead, "producer": producer, "drain_timeout": 0}
        async with processing(consumer := queue.member(value_deserializer=int), handle, **options):
            await writing.reached()
            await soon(began.wait())
    assert consumer.metrics().records_rejected == 2
    async with consumer_for(broker, dead) as consumer:
        assert values(await to_end(consumer)) == [failing, b"1"]


async def test_an_error_that_stopping_causes_in_a_handler_rejects_nothing(broker):
    queue = await make_queue(broker, 1)
    began = asyncio.Event()

    async def handle(record):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            raise RuntimeError("cannot roll back")

    async with processing(queue.member(), handle, retry_on=ConnectionError, drain_timeout=0):
        await soon(began.wait())
    assert await queue.remaining() == [(b"0", 2)]


async def test_damage_ends_a_call_that_has_nothing_else_to_do(broker, proxy):
    queue = await make_queue(broker, 2)

    def damage(reply):
        entry = reply.responses[0].partitions[0]
        entry.records = memoryview(bytes(entry.records[:-1]) + b"\xff")

    async with queue.member(proxy) as consumer:
        await read(consumer, 1)  # A new group's first fetches may bring nothing to damage.
        proxy.edit_reply("ShareFetch", damage, when=lambda each: each.message.max_records)
        with pytest.raises(CorruptRecordError, match="CRC"):
            await soon(consumer.process(print))


async def test_a_bad_record_with_nowhere_to_go_ends_the_call(broker):
    queue = await make_queue(broker, [b"bad"])
    async with queue.member(value_deserializer=int) as consumer:
        with pytest.raises(DeserializationError, match="is released"):
            await soon(consumer.process(print))
    assert await queue.remaining() == [(b"bad", 2)]


async def test_an_outage_of_the_registry_costs_no_delivery(broker):
    queue = await make_queue(broker, 1)
    outage, seen = [SchemaRegistryError("down", retriable=True)] * 2, []

    def look_up(data):
        if outage:
            raise outage.pop()
        return data

    async with processing(queue.member(value_deserializer=look_up), seen.append):
        await eventually(lambda: seen)
    assert [record.delivery_count for record in seen] == [1]


async def test_an_older_broker_gets_no_renewal_and_loses_no_record(broker, proxy):
    queue = await make_queue(broker, 20, SHORT_LOCK)
    for api in "ShareFetch", "ShareAcknowledge":
        proxy.limit_version(api, 1)
    seen = []

    async def handle(record):
        seen.append(record.value)
        if record.offset == 0 and record.delivery_count == 1:
            raise ConnectionError

    async with processing(consumer := queue.member(proxy), handle, concurrency=2, retry_delays=60):
        await eventually(lambda: consumer.metrics().records_accepted == 20)
    assert set(seen) == set(numbers(20))
    assert consumer.metrics().locks_renewed == 0
