"""Timeouts, which errors are tried again and when, and what waiting does to a hand-over."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from datetime import timedelta

import pytest

from aiokafkalite._consumer import core
from aiokafkalite._consumer.process.retries import RetryPolicy
from aiokafkalite.errors import ArgumentError, ArgumentTypeError
from tests.consumer.process.scenes import Gated, Scene, distinct
from tests.support.waiting import eventually


async def hang(record):
    await asyncio.Event().wait()


async def swallow(record):
    with contextlib.suppress(asyncio.CancelledError):
        await hang(record)


def block(record):
    time.sleep(0.03)


async def test_an_attempt_that_takes_too_long_has_failed(scene):
    await scene.fill(distinct(1))
    async with scene.consumer() as consumer:
        for handler in (hang, swallow, block):
            with pytest.raises(TimeoutError, match=r"handler_timeout of 0\.02 s"):
                await consumer.process(handler, handler_timeout=0.02, retries=1)
        assert consumer.metrics().records_retried == 3
    assert await scene.committed() == 0


@pytest.mark.parametrize(
    "retry_on",
    [OSError, (ConnectionError, TimeoutError), lambda error: "again" in str(error)],
    ids=["class", "tuple", "predicate"],
)
async def test_only_the_errors_of_retry_on_get_further_attempts(scene, retry_on):
    await scene.fill(distinct(2))
    dead, attempts = await scene.broker.create_topic(), Counter()

    async def handler(record):
        attempts[record.offset] += 1
        raise ValueError("never") if record.offset else ConnectionError("again")

    options = {"retries": 2, "retry_on": retry_on, "dead_letter_topic": dead}
    async with (
        scene.producer() as producer,
        scene.processing(handler, producer=producer, **options) as consumer,
    ):
        await eventually(lambda: consumer.metrics().records_dead_lettered == 2)
    assert attempts == {0: 3, 1: 1}


def test_the_last_delay_repeats_and_delays_alone_give_the_number_of_retries():
    policy = RetryPolicy(None, [0.5, timedelta(seconds=5)], None, None)
    assert policy.retries == 2
    assert [policy.delay(failures) for failures in (1, 2, 3)] == [0.5, 5, 5]


async def test_retries_wait_for_their_delays(scene):
    await scene.fill(distinct(1))
    times = []

    async def handler(record):
        times.append(time.monotonic())
        raise LookupError

    async with scene.consumer() as consumer:
        with pytest.raises(LookupError):
            await consumer.process(handler, retries=3, retry_delays=[0, 0.1])
    _, second, third = (later - earlier for earlier, later in itertools.pairwise(times))
    assert min(second, third) >= 0.099


@pytest.mark.parametrize("method", ["process", "process_batches"])
async def test_stop_does_not_wait_for_a_retry_that_is_due_after_the_drain(scene, method, caplog):
    await scene.fill([b"same"] * 3)
    seen = []

    async def handler(given):
        record = given[0] if isinstance(given, list) else given
        seen.append(record.offset)
        if record.offset == 1:
            raise LookupError

    options = {"max_records": 1} if method == "process_batches" else {}
    async with scene.processing(handler, None, method, retry_delays=[600], **options):
        await eventually(lambda: 1 in seen)
    assert seen == [0, 1]
    assert "did not end in time" not in caplog.text
    assert await scene.committed() == 1


async def test_stop_waits_for_a_retry_that_is_due_within_the_drain(scene):
    await scene.fill(distinct(3))
    attempts = Counter()

    async def handler(record):
        attempts[record.offset] += 1
        if record.offset == 0 and attempts[0] == 1:
            raise LookupError

    async with scene.processing(handler, retry_delays=[0.3]):
        await eventually(lambda: len(attempts) == 3)
    assert await scene.committed() == 3


@pytest.mark.parametrize("how", ["leaving the block", "stop"])
async def test_stopping_allows_handlers_their_drain_timeout(scene, how, monkeypatch):
    monkeypatch.setattr(core, "STOP_TIMEOUT", 1.0)
    await scene.fill(distinct(1))
    handler = Gated(0)
    async with scene.processing(handler) as consumer:
        await eventually(lambda: handler.begun)
        assert consumer._stop_timeout() == 31
        asyncio.get_running_loop().call_later(1.1, handler.release)
        if how == "stop":
            await consumer.stop()
    assert handler.finished == [0]
    assert await scene.committed() == 1


@pytest.mark.parametrize("method", ["process", "process_batches"])
async def test_bad_arguments_are_refused_by_name(scene, method):
    await scene.fill(distinct(1))
    async with scene.consumer() as consumer:
        for name, value in [
            ("handler_timeout", 0),
            ("handler_timeout", "30"),
            ("retry_delays", []),
            ("retry_delays", [1, -1]),
            ("retry_delays", [float("nan")]),
            ("retry_delays", "5"),
            ("retry_delays", itertools.count()),
            ("retry_on", "ConnectionError"),
            ("retry_on", (OSError, int)),
            ("retry_on", OSError()),
            ("retry_on", hang),
            ("retry_topics", ["retry"]),
            ("retry_topics", {"retry": "1m"}),
            ("retry_topics", {"needs-a-producer": 60}),
        ]:
            with pytest.raises((ArgumentError, ArgumentTypeError), match=name):
                await getattr(consumer, method)(Gated(), **{name: value})


async def test_a_retry_for_a_lost_partition_does_not_keep_its_key_from_the_next_tenure(
    broker, proxy
):
    scene, seen = Scene(broker), []
    await scene.fill([b"same"])

    async def handler(record):
        seen.append(record.offset)
        if len(seen) == 1:
            raise LookupError

    direct, scene.servers = scene.servers, proxy.bootstrap_servers
    async with scene.processing(handler, {"session_timeout_ms": 600}, retry_delays=[600]):
        await eventually(lambda: seen)
        proxy.refuse()
        proxy.cut()
        scene.servers = direct
        async with scene.consumer(enable_auto_commit=False) as other:
            await other.wait_for_assignment()
        proxy.restore()
        await eventually(lambda: seen == [0, 0])
    assert await scene.committed() == 1
