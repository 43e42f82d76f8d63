import asyncio
import functools

import pytest

from aiokafkalite._codes import ErrorCode
from aiokafkalite.errors import ClientStateError, DeliveryError
from tests.producer.helpers import logged_values, numbered, producer_for, warm_producer
from tests.support.waiting import eventually


async def test_each_runs_once_in_partition_order_before_flush_returns(broker):
    topic = await broker.create_topic(3)
    seen = []

    def plain(metadata, error):
        seen.append((metadata.partition, metadata.offset))

    async def slow(metadata, error):
        await asyncio.sleep(0)
        plain(metadata, error)

    async with producer_for(broker, batch_size=500) as producer:
        for number in range(900):
            await producer.send(topic, b"v", None, number % 3, callback=(plain, slow)[number % 2])
        await producer.flush()
        assert sorted(seen, key=lambda each: each[0]) == [
            (p, o) for p in range(3) for o in range(300)
        ]
        assert producer.metrics().buffer_used_bytes == 0


async def test_order_holds_when_a_later_batch_is_answered_first(proxy, topic):
    seen = []
    async with warm_producer(proxy, topic, acks=1, batch_size=0) as producer:
        proxy.reject("Produce", ErrorCode.NOT_ENOUGH_REPLICAS)
        for name in "ab":
            await producer.send(
                topic, name, callback=lambda at, _, name=name: seen.append((name, at.offset))
            )
    assert seen == [("a", 2), ("b", 1)]


async def test_a_failure_that_a_callback_gets_is_not_raised_again(proxy, topic, caplog):
    proxy.reject("Produce", ErrorCode.INVALID_RECORD)
    seen = []
    async with producer_for(proxy) as producer:
        await producer.send(topic, b"a", callback=lambda *outcome: seen.append(outcome))
        await producer.flush()
    [(metadata, error)] = seen
    assert (metadata, error.value) == (None, b"a")
    assert not caplog.records


async def test_one_that_raises_is_logged_and_harms_no_other(producer, topic, caplog):
    async def raises_later(*_):
        raise KeyError

    async def awaits_something_cancelled(*_):
        future = asyncio.Future()
        future.cancel()
        await future

    seen = []
    for callback in lambda *_: 1 / 0, raises_later, awaits_something_cancelled:
        await producer.send(topic, b"a", callback=callback)
    await producer.send(topic, b"b", callback=lambda metadata, _: seen.append(metadata.offset))
    await producer.flush()
    assert seen == [3]
    kinds = [record.exc_info[0] for record in caplog.records]
    assert kinds == [ZeroDivisionError, KeyError, asyncio.CancelledError]


async def test_one_may_send_even_into_a_full_buffer_and_during_stop(broker, topic):
    copies = await broker.create_topic()

    async def copy(metadata, error):
        await producer.send(copies, b"%d" % metadata.offset)

    async with producer_for(broker, buffer_memory=10_000, max_block_ms=20_000) as producer:
        for _ in range(1000):
            await producer.send(topic, b"", callback=copy)
    assert await logged_values(broker, copies) == numbered(1000)


@pytest.mark.parametrize("method", ["flush", "stop"])
async def test_one_may_not_wait_for_itself(producer, topic, method):
    refusals = []

    async def misuse(*_):
        call = getattr(producer, method)
        for attempt in call, lambda: asyncio.create_task(call()):
            with pytest.raises(ClientStateError, match=method) as caught:
                await attempt()
            refusals.append(caught.value)

    await producer.send(topic, b"a", callback=misuse)
    await producer.flush()
    assert len(refusals) == 2
    assert (await producer.send_and_wait(topic, b"b")).offset == 1


async def test_slow_callbacks_slow_the_sender_down(broker, topic):
    gate = asyncio.Event()
    async with producer_for(broker, buffer_memory=20_000) as producer:

        async def send_all():
            for _ in range(2000):
                await producer.send(topic, b"", callback=lambda *_: gate.wait())

        def is_stuck():
            metrics = producer.metrics()
            return (
                metrics.waiting_sends and metrics.records_sent > 150 and not metrics.records_pending
            )

        sending = asyncio.create_task(send_all())
        await eventually(is_stuck)
        assert producer.metrics().records_sent < 250
        gate.set()
        await sending


async def test_a_stop_that_times_out_still_tells_the_callbacks(proxy, topic):
    seen = []

    async def later(metadata, error):
        await asyncio.sleep(0)
        seen.append(error.value)

    async with warm_producer(proxy, topic) as producer:
        proxy.black_hole()
        await producer.send(topic, b"a", callback=later)
        await producer.send(topic, b"b", callback=lambda _, error: seen.append(error.value))
        await producer.stop(timeout=0.1)
    assert seen == [b"a", b"b"]


async def test_a_stuck_callback_neither_holds_up_stop_nor_hides_a_failure(proxy, topic):
    async def stuck(gate, metadata, error):
        await gate.wait()

    seen = []
    async with warm_producer(proxy, topic) as producer:
        proxy.reject("Produce", ErrorCode.INVALID_RECORD, times=None)
        for value in b"a", b"b":
            await producer.send(topic, value, callback=functools.partial(stuck, asyncio.Event()))
        await producer.send(topic, b"c", callback=lambda _, error: seen.append(error.value))
        with pytest.raises(DeliveryError) as caught:
            await producer.stop(timeout=0.3)
    assert (caught.value.count, caught.value.value, seen) == (1, b"b", [b"c"])
