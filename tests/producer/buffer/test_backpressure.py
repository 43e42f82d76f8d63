"""The line of senders at a full buffer, and what a send costs at scale."""

import asyncio
import contextlib
import sys

import pytest

from aiokafkalite.errors import ClientStateError, DeliveryError, KafkaTimeoutError
from aiokafkalite.testing import EmbeddedKafka
from tests.producer.helpers import logged_values, numbered, producer_for, turns, warm_producer
from tests.support.waiting import eventually

FILLER = bytes(19_000)


@contextlib.asynccontextmanager
async def full_producer(proxy, topic, **settings):
    """A producer with no room until the fault that comes with it is released."""
    async with warm_producer(proxy, topic, buffer_memory=20_000, **settings) as producer:
        fault = proxy.hold_reply("Produce")
        await producer.send(topic, FILLER)
        await fault.reached()
        yield producer, fault
        fault.release()


async def count_calls(work):
    """The function calls that the loop's thread makes: a cost that no load on the machine sways."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call" and "/_producer/" in frame.f_code.co_filename

    sys.setprofile(count)
    try:
        await work
    finally:
        sys.setprofile(None)
    return calls


async def test_ten_thousand_waiters_are_served_in_order_at_a_constant_cost(broker, proxy):
    async def cost_for(count):
        topic, values = await broker.create_topic(), numbered(count)
        async with full_producer(proxy, topic) as (producer, fault):
            sends = asyncio.gather(*(producer.send(topic, value) for value in values))
            await eventually(lambda: producer.metrics().waiting_sends == count)
            fault.release()
            calls = await count_calls(sends)
        assert await logged_values(broker, topic) == [FILLER, *values]
        return calls / count

    assert await cost_for(10_000) < 1.5 * await cost_for(500)


async def test_a_send_costs_the_same_among_five_thousand_topics():
    names = [f"topic-{number}" for number in range(5000)]
    async with (
        EmbeddedKafka(topics=dict.fromkeys(names, 1)) as kafka,
        producer_for(kafka) as producer,
    ):

        async def send_some():
            for _ in range(50):
                await producer.send_and_wait(names[0], b"v")

        await send_some()
        alone = await count_calls(send_some())
        await asyncio.gather(*(producer.send_and_wait(name, b"v") for name in names))
        assert await count_calls(send_some()) < 1.5 * alone


async def test_a_small_record_does_not_overtake_a_large_one(broker, proxy, topic):
    async with warm_producer(proxy, topic, buffer_memory=20_000) as producer:
        fault = proxy.hold_reply("Produce")
        values = [bytes(10_000), bytes(15_000), b"small"]
        sends = asyncio.gather(*(producer.send(topic, value) for value in values))
        await fault.reached()
        assert producer.metrics().waiting_sends == 2
        fault.release()
        await sends
    assert await logged_values(broker, topic) == values


async def test_a_cancelled_waiter_queues_nothing_and_holds_up_nobody(broker, proxy, topic):
    async with warm_producer(proxy, topic, buffer_memory=20_000) as producer:
        fault = proxy.hold_reply("Produce")
        await producer.send(topic, bytes(10_000))
        large = asyncio.create_task(producer.send(topic, bytes(15_000)))
        small = asyncio.create_task(producer.send(topic, b"small"))
        await turns()
        large.cancel()
        await asyncio.wait_for(small, 10)
        fault.release()
    assert await logged_values(broker, topic) == [bytes(10_000), b"small"]


async def test_a_send_cancelled_at_any_point_has_queued_nothing(broker, topic):
    expected = []
    async with warm_producer(broker, topic) as producer:
        for delay in range(1, 8):
            # These use up the turn, so that the sends behind them wait in line for the next.
            ahead = asyncio.create_task(producer.send_many(topic, [b"warm"] * 21_000))
            send = asyncio.create_task(producer.send(topic, b"%d" % delay))
            await turns(delay)
            if not send.cancel():
                expected.append(b"%d" % delay)
            await ahead
            await producer.flush()
        assert producer.metrics().buffer_used_bytes == 0
    assert 0 < len(expected) < 7
    assert await logged_values(broker, topic) == expected


async def test_a_waiting_record_is_a_copy_of_the_callers_buffer(broker, proxy, topic):
    async with full_producer(proxy, topic) as (producer, fault):
        reused = bytearray(b"before")
        send = asyncio.create_task(producer.send(topic, reused))
        await turns()
        reused[:] = b"after"
        fault.release()
        await send
    assert await logged_values(broker, topic) == [FILLER, b"before"]


async def test_every_waiter_times_out_and_send_many_tells_how_far_it_got(proxy, topic):
    async with full_producer(proxy, topic, max_block_ms=300) as (producer, _):
        sends = [producer.send(topic, b"a"), producer.send_many(topic, [b"b", b"c"])]
        single, many = await asyncio.gather(*sends, return_exceptions=True)
    assert type(single) is type(many) is KafkaTimeoutError
    assert many.__notes__ == ["send_many had queued 0 of 2 records"]


async def test_stop_turns_the_waiters_away(proxy, topic):
    async with full_producer(proxy, topic) as (producer, _):
        waiters = [asyncio.create_task(producer.send(name, b"a")) for name in (topic, "missing")]
        await eventually(lambda: producer.metrics().waiting_sends == 2)
        with pytest.raises(DeliveryError):
            await producer.stop(timeout=0.1)
        for waiter in waiters:
            with pytest.raises(ClientStateError, match="stopped"):
                await waiter


@pytest.mark.parametrize("method", ["send", "send_many"])
async def test_a_send_whose_serializer_outlasts_the_producer_raises(broker, topic, method):
    async def slow(value):
        await producer.stop()
        return b"a"

    async with producer_for(broker, value_serializer=slow, partitioner=lambda *_: 0) as producer:
        with pytest.raises(ClientStateError, match="stopped"):
            await asyncio.wait_for(getattr(producer, method)(topic, [1]), 10)
