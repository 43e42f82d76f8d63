"""No failure is silent, and none that was seen is raised again."""

import asyncio
import gc
import time

import anyio
import pytest

from aiokafkalite import errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite._producer.buffer.failures import Failure
from tests.producer.helpers import (
    logged_values,
    numbered,
    producer_for,
    turns,
    warm_producer,
    wire_batches,
)
from tests.support.waiting import eventually

REFUSED = ErrorCode.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("method", ["flush", "stop"])
async def test_ignored_failures_are_logged_at_once_and_raised_once(proxy, topic, caplog, method):
    proxy.reject("Produce", REFUSED, times=None)
    async with producer_for(proxy, batch_size=200) as producer:
        await producer.send_many(topic, numbered(100))
        await eventually(lambda: producer.metrics().records_failed == 100)
        assert (
            sum(record.args[0] for record in caplog.records if record.levelname == "ERROR") == 100
        )
        with pytest.raises(
            errors.DeliveryError, match=r"100 record.*TOPIC_AUTHORIZATION"
        ) as caught:
            await getattr(producer, method)()
    error = caught.value
    assert (error.count, error.value, error.maybe_written) == (100, b"0", False)
    assert isinstance(error.cause, errors.TopicAuthorizationFailedError)


@pytest.mark.parametrize("compression_type", [None, "zstd"])
async def test_the_error_holds_the_raw_record(proxy, topic, compression_type, caplog):
    proxy.reject("Produce", REFUSED)
    async with producer_for(proxy, compression_type=compression_type) as producer:
        deliveries = [
            await producer.send(topic),
            await producer.send(topic, "v", "k", headers={"h": "1"}),
        ]
        first, second = await asyncio.gather(*deliveries, return_exceptions=True)
    assert (first.key, first.value, first.headers) == (None, None, ())
    assert (second.topic, second.partition, second.count) == (topic, 0, 1)
    assert (second.key, second.value, second.headers) == (b"k", b"v", (("h", b"1"),))
    assert not caplog.records


async def test_only_unseen_records_are_counted(proxy, topic):
    proxy.reject("Produce", REFUSED, times=None)
    async with producer_for(proxy) as producer:
        awaited, watched, asked, printed, _ = await producer.send_many(topic, numbered(5))
        watched.add_done_callback(lambda _: None)
        for _ in range(2):
            with pytest.raises(errors.DeliveryError):
                await awaited
        assert asked.exception().value == b"2"
        assert "failed" in repr(printed)
        with pytest.raises(errors.DeliveryError) as caught:
            await producer.flush()
    assert (caught.value.count, caught.value.value) == (2, b"3")


async def test_a_wait_that_was_given_up_has_not_seen_the_failure(proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        held = proxy.hold_request("Produce")
        proxy.set_error("Produce", ErrorCode.UNKNOWN_SERVER_ERROR)
        with anyio.move_on_after(0.05):
            await producer.send_and_wait(topic, b"a")
        held.release()
        with pytest.raises(errors.DeliveryError) as caught:
            await producer.flush()
    assert caught.value.maybe_written


async def test_overlapping_flushes_each_report_what_they_waited_for(proxy, topic):
    async with warm_producer(proxy, topic, batch_size=0) as producer:
        held = proxy.hold_request("Produce")
        proxy.reject("Produce", REFUSED, times=None)
        flushes = []
        for value, method in (b"a", producer.flush), (b"b", producer.flush), (b"c", producer.stop):
            await producer.send(topic, value)
            flushes.append(asyncio.create_task(method()))
            await turns()
        held.release()
        raised = await asyncio.gather(*flushes, return_exceptions=True)
    assert [error.count for error in raised] == [1, 2, 3]


async def test_a_cancelled_flush_leaves_its_failures_to_the_next(proxy, topic):
    async with warm_producer(proxy, topic, batch_size=0) as producer:
        proxy.reject("Produce", REFUSED)
        held = proxy.hold_request("Produce", when=lambda _: len(wire_batches(proxy)) > 2)
        failing, _ = await producer.send_many(topic, [b"a", b"b"])
        flush = asyncio.create_task(producer.flush())
        await eventually(failing.done)
        assert flush.cancel()
        held.release()
        with pytest.raises(errors.DeliveryError) as caught:
            await producer.flush()
    assert (caught.value.count, caught.value.value) == (1, b"a")


async def test_flush_does_not_wait_for_later_records(broker, proxy):
    topic = await broker.create_topic(2)
    async with warm_producer(proxy, topic, linger_ms=60_000) as producer:
        held = proxy.hold_reply("Produce")
        await producer.send(topic, b"a", partition=0)
        flush = asyncio.create_task(producer.flush())
        await held.reached()
        later = await producer.send(topic, b"b", partition=1)
        held.release()
        await flush
        assert not later.done()


async def test_leaving_the_block_keeps_the_users_own_exception(proxy, topic):
    async def program():
        async with producer_for(proxy) as producer:
            await producer.send(topic, b"a")
            raise KeyError

    proxy.reject("Produce", REFUSED)
    with pytest.raises(KeyError) as caught:
        await program()
    assert "1 record(s) failed" in caught.value.__notes__[0]


async def test_failures_do_not_pile_up_in_a_producer_that_never_flushes(proxy, topic):
    proxy.reject("Produce", REFUSED, times=None)
    async with producer_for(proxy, batch_size=0) as producer:
        await producer.send_many(topic, numbered(100))
        await eventually(lambda: producer.metrics().records_failed == 100)
        assert 0 < sum(isinstance(each, Failure) for each in gc.get_objects()) < 10
        with pytest.raises(errors.DeliveryError, match="100 record"):
            await producer.flush()


@pytest.mark.parametrize("outage", ["down", "silent"])
async def test_stop_in_an_outage_ends_in_time_and_reports_each_record(proxy, topic, outage):
    async with warm_producer(proxy, topic) as producer:
        if outage == "down":
            proxy.refuse()
            proxy.cut()
            await eventually(lambda: not producer.metrics().network.connections)
        else:
            proxy.black_hole()
        deliveries = await producer.send_many(topic, numbered(10))
        began = time.monotonic()
        with pytest.raises(errors.DeliveryError, match="stopped before") as caught:
            await producer.stop(timeout=0.3)
        assert time.monotonic() - began < 5
    assert caught.value.count == 10
    assert (proxy.bootstrap_servers in str(caught.value)) == (outage == "down")
    assert [each.exception().value for each in deliveries] == numbered(10)
    assert {each.exception().maybe_written for each in deliveries} == {outage == "silent"}


async def test_a_record_that_vanishes_on_the_network_fails_as_maybe_written(proxy, topic):
    settings = {"delivery_timeout_ms": 800, "request_timeout_ms": 800}
    async with warm_producer(proxy, topic, **settings) as producer:
        proxy.black_hole()
        with pytest.raises(errors.DeliveryError, match="may have been written"):
            await producer.send_and_wait(topic, b"a")


@pytest.mark.parametrize("api", ["InitProducerId", "Produce"])
async def test_a_fatal_error_fails_current_and_later_calls(proxy, topic, api):
    held = proxy.hold_request(api)
    proxy.reject(api, ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
    async with producer_for(proxy, batch_size=0) as producer:
        sending = asyncio.gather(
            *(producer.send_and_wait(topic, value) for value in numbered(3)), return_exceptions=True
        )
        await held.reached()
        held.release()
        for error in await sending:
            assert isinstance(
                getattr(error, "cause", error), errors.ClusterAuthorizationFailedError
            )
        for call in producer.send(topic, b"a"), producer.flush():
            with pytest.raises(errors.ClusterAuthorizationFailedError):
                await call


def test_the_end_of_asyncio_run_settles_what_was_never_flushed(broker, caplog):
    async def program():
        topic = await broker.create_topic()
        producer = producer_for(broker, linger_ms=60_000)
        await producer.start()
        return await producer.send(topic, b"a")

    delivery = asyncio.run(program())
    assert "1 record(s)" in caplog.text
    assert not delivery.exception().maybe_written


async def test_a_cancelled_stop_still_flushes(broker, proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        held = proxy.hold_request("Produce")
        await producer.send(topic, b"a")
        stop = asyncio.create_task(producer.stop())
        await held.reached()
        assert stop.cancel()
        held.release()
    assert await logged_values(broker, topic) == [b"a"]
