"""Plain functions: on the event loop, in threads and in processes."""

import asyncio
import contextvars
import multiprocessing
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from aiokafkalite.errors import ArgumentTypeError
from tests.consumer.process import pooled
from tests.consumer.process.scenes import Gated, distinct
from tests.support.waiting import eventually


@pytest.fixture
def gate():
    return threading.Event()


@pytest.fixture
def threads(gate):
    with ThreadPoolExecutor(2) as executor:
        yield executor
        gate.set()


@pytest.fixture
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def errors_of(letters):
    return {each.value: dict(each.headers)["dead_letter.error.type"] for each in letters}


async def test_the_loop_has_a_turn_between_calls_and_a_slow_function_is_named_once(scene, caplog):
    await scene.fill(distinct(12))
    turns, seen = 0, []

    def store_order(record):
        seen.append((record.offset, turns))
        time.sleep(0.02)

    async with scene.processing(store_order):
        async with asyncio.timeout(30):
            while len(seen) < 12:
                turns += 1
                await asyncio.sleep(0 if seen else 0.001)
    assert [offset for offset, _ in seen] == list(range(12))
    assert len({turn for _, turn in seen[1:]}) == 11
    (warning,) = [each.message for each in caplog.records if "executor" in each.message]
    assert "store_order" in warning
    assert await scene.committed() == 12


async def test_a_lambda_that_leads_to_an_async_function_runs_concurrently(scene):
    await scene.fill(distinct(20))
    handler = Gated(*range(20))
    async with scene.processing(lambda record: handler(record)):
        await eventually(lambda: len(handler.begun) == 20)
        handler.release()


async def test_threads_keep_each_keys_order_and_see_the_context(scene, threads):
    await scene.fill(distinct(5) * 40)
    tenant, seen = contextvars.ContextVar("tenant"), []
    tenant.set("acme")

    def handler(record):
        assert threading.current_thread() is not threading.main_thread()
        assert tenant.get() == "acme"
        seen.append((record.key, record.offset))

    async with scene.processing(handler, executor=threads):
        await eventually(lambda: len(seen) == 200)
    assert sorted(seen, key=lambda each: each[0]) == sorted(seen)
    assert await scene.committed() == 200


async def test_stop_waits_for_threads_but_begins_nothing_that_waits_for_one(scene, threads, gate):
    await scene.fill(distinct(50))
    begun = []

    def handler(record):
        begun.append(record.offset)
        gate.wait()

    async with scene.processing(handler, executor=threads) as consumer:
        await eventually(lambda: len(begun) == 2)
        assert consumer.metrics().handlers_running == 2
        stopping = asyncio.create_task(consumer.stop())
        assert await scene.committed() is None
        gate.set()
        await stopping
    assert sorted(begun) == [0, 1]
    assert await scene.committed() == 2


async def test_waiting_for_a_thread_does_not_count_towards_the_timeout(scene, threads, gate):
    await scene.fill(distinct(4))
    seen = []
    for _ in range(2):
        threads.submit(gate.wait)
    async with scene.processing(seen.append, executor=threads, handler_timeout=0.2) as consumer:
        await eventually(lambda: consumer.metrics().oldest_unfinished_age_s > 0.5)
        gate.set()
        await eventually(lambda: len(seen) == 4)
    assert await scene.committed() == 4


async def test_a_thread_that_outlives_its_timeout_has_failed_and_runs_on(scene, threads, gate):
    await scene.fill([b"same"] * 3)
    dead, seen = await scene.broker.create_topic(), []

    def handler(record):
        if record.offset == 0:
            gate.wait()
        seen.append(record.offset)

    options = {"executor": threads, "handler_timeout": 0.3, "dead_letter_topic": dead}
    async with (
        scene.producer() as producer,
        scene.processing(handler, producer=producer, **options) as consumer,
    ):
        await eventually(lambda: seen == [1, 2] and consumer.metrics().handlers_running == 1)
        gate.set()
        await eventually(lambda: consumer.metrics().handlers_running == 0)
    assert errors_of(await scene.contents(dead)) == {b"0": b"TimeoutError"}
    assert await scene.committed() == 3


async def test_a_thread_that_outlives_the_drain_commits_nothing(scene, threads, gate):
    await scene.fill([b"same"] * 3)

    def handler(record):
        if record.offset == 1:
            gate.wait()

    async with scene.processing(handler, executor=threads, drain_timeout=0.05) as consumer:
        await eventually(lambda: sum(consumer.metrics().lag.values()) == 2)
    assert await scene.committed() == 1


async def test_a_handler_in_a_thread_may_stop_the_consumer(scene, threads):
    await scene.fill([b"same"] * 5)
    loop = asyncio.get_running_loop()

    def handler(record):
        if record.offset == 2:
            asyncio.run_coroutine_threadsafe(consumer.stop(), loop).result(20)
            time.sleep(0.05)

    async with scene.consumer() as consumer:
        await consumer.process(handler, executor=threads)
    assert await scene.committed() == 3


async def test_errors_and_timeouts_in_a_process_leave_its_pool_working(scene, processes):
    await scene.fill(distinct(5))
    dead = await scene.broker.create_topic()
    options = {
        "handler_timeout": 0.3,
        "retries": 1,
        "retry_on": lambda error: vars(error).get("port"),
    }
    async with (
        scene.producer() as producer,
        scene.processing(
            pooled.by_value,
            executor=processes,
            dead_letter_topic=dead,
            producer=producer,
            **options,
        ) as consumer,
    ):
        await eventually(lambda: consumer.metrics().records_dead_lettered == 3)
        await eventually(lambda: not sum(consumer.metrics().lag.values()))
        assert consumer.metrics().records_retried == 1
    expected = {b"1": b"Refused", b"2": b"LookupError", b"3": b"TimeoutError"}
    assert errors_of(await scene.contents(dead)) == expected
    assert await scene.committed() == 5


async def test_a_failure_of_the_executor_blames_no_record(scene, processes, threads):
    await scene.fill([b"same"] * 5)
    dead, handler = await scene.broker.create_topic(), Gated()
    async with scene.producer() as producer:
        options = {"retries": 3, "dead_letter_topic": dead, "producer": producer}
        async with scene.consumer(value_deserializer=lambda _: threading.Lock()) as consumer:
            with pytest.raises(TypeError, match="must be picklable"):
                await consumer.process(pooled.die_at_two, executor=processes, **options)
        async with scene.consumer() as consumer:
            with pytest.raises(BrokenExecutor, match="new executor"):
                await consumer.process(pooled.die_at_two, executor=processes, **options)
            with pytest.raises(BrokenExecutor):
                await consumer.process_batches(len, max_wait=0, executor=processes, **options)
            with pytest.raises(ArgumentTypeError, match="is async"):
                await consumer.process(lambda record: handler(record), executor=threads, **options)
            threads.shutdown()
            with pytest.raises(RuntimeError, match="must stay open"):
                await consumer.process(id, executor=threads, **options)
    assert await scene.contents(dead) == []
    assert await scene.committed() == 2


async def test_a_handler_that_cannot_run_in_the_executor_is_refused(scene, processes, threads):
    await scene.fill(distinct(1))
    async with scene.consumer() as consumer:
        for handler, executor, message in [
            (lambda record: None, processes, "top level of a module"),
            (Gated(), threads, "is async"),
            (id, 16, "executor must be"),
        ]:
            with pytest.raises(ArgumentTypeError, match=message):
                await consumer.process(handler, executor=executor)
