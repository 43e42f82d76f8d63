"""A broker that has restarted knows only a producer's last batch, not its last five."""

import asyncio
import contextlib

import pytest

from aiokafkalite import errors
from aiokafkalite._codes import ErrorCode
from tests.producer.helpers import (
    batches_in,
    committed_values,
    logged_values,
    numbered,
    producer_for,
    transactional,
    warm_producer,
    wire_batches,
)
from tests.support.nodes import KafkaNodes
from tests.support.proxy import FaultProxy
from tests.support.real import RealKafka
from tests.support.waiting import eventually

SETTINGS = {"batch_size": 0, "request_timeout_ms": 1000}


@pytest.fixture
def node(java):
    with KafkaNodes() as nodes:
        yield nodes


async def lose_replies(proxy, producer, topic, *, sent, written):
    """Send a batch for each record, and let the first few land once the producer has hung up.

    The proxy is left refusing connections.
    """
    retries = producer.metrics().retries
    held = proxy.hold_request("Produce")
    if written < sent:  # The broker then refuses those behind it.
        proxy.reject(
            "Produce",
            ErrorCode.NOT_ENOUGH_REPLICAS,
            when=lambda each: batches_in(each)[0].sequence == written + 1,
        )
    proxy.refuse()
    deliveries = await producer.send_many(topic, numbered(sent))
    await eventually(lambda: producer.metrics().retries >= retries + sent)
    held.release()
    await eventually(lambda: all(each.reply for each in proxy.requests("Produce")))
    return deliveries


def forget(proxy, *sequences, code=ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
    def is_forgotten(exchange):
        batch = batches_in(exchange)[0]
        return batch.epoch == epoch and batch.sequence in sequences

    epoch = wire_batches(proxy)[-1].epoch
    proxy.reject("Produce", code, times=None, when=is_forgotten)


async def test_a_restart_behind_lost_replies_duplicates_nothing(node):
    with contextlib.closing(RealKafka(node.bootstrap_servers)) as broker:
        topic = await broker.create_topic()
        async with (
            FaultProxy(node.bootstrap_servers) as proxy,
            warm_producer(proxy, topic, **SETTINGS) as producer,
        ):
            deliveries = await lose_replies(proxy, producer, topic, sent=4, written=3)
            node.kill(1)
            await asyncio.to_thread(node.start, 1)
            proxy.restore()
            await producer.flush()
        assert await logged_values(broker, topic) == numbered(4)
        assert [each.result().offset for each in deliveries] == [1, 2, 3, 4]


@pytest.mark.parametrize("written", [2, 3, 5])
async def test_a_later_batch_vouches_for_those_forgotten(broker, proxy, topic, written):
    async with warm_producer(proxy, topic, **SETTINGS) as producer:
        deliveries = await lose_replies(proxy, producer, topic, sent=5, written=written)
        forget(proxy, *range(1, written))
        proxy.restore()
        await producer.send(topic, b"5")
    assert await logged_values(broker, topic) == numbered(6)
    assert [each.result().offset for each in deliveries] == [1, 2, 3, 4, 5]


async def test_a_transaction_outlasts_forgotten_batches(broker, proxy, topic, protocol):
    async with transactional(proxy, **SETTINGS) as producer, producer.transaction():
        await producer.send_and_wait(topic, b"warm")
        await lose_replies(proxy, producer, topic, sent=3, written=3)
        forget(proxy, 1, 2)
        proxy.restore()
    assert await committed_values(broker, topic) == numbered(3)


async def test_among_other_writers_a_forgotten_batch_has_no_offset(broker, proxy, topic):
    async with warm_producer(proxy, topic, **SETTINGS) as producer, producer_for(broker) as other:
        await other.send_and_wait(topic, b"other")
        deliveries = await lose_replies(proxy, producer, topic, sent=2, written=2)
        forget(proxy, 1)
        proxy.restore()
    assert await logged_values(broker, topic) == [b"other", *numbered(2)]
    assert [each.result().offset for each in deliveries] == [-1, 3]


async def test_batches_that_no_probe_proves_are_renumbered(broker, proxy, topic):
    async with warm_producer(proxy, topic, **SETTINGS) as producer:
        await lose_replies(proxy, producer, topic, sent=3, written=0)
        forget(proxy, 1, 2, 3)
        proxy.restore()
    assert wire_batches(proxy)[-1].epoch == 1
    assert await logged_values(broker, topic) == numbered(3)


async def test_a_forgotten_batch_fails_if_its_probe_does(broker, proxy, topic):
    async with warm_producer(proxy, topic, **SETTINGS) as producer:
        deliveries = await lose_replies(proxy, producer, topic, sent=2, written=2)
        forget(proxy, 1)
        forget(proxy, 2, code=ErrorCode.INVALID_RECORD)
        proxy.restore()
        outcomes = await asyncio.gather(*deliveries, return_exceptions=True)
    assert await logged_values(broker, topic) == numbered(2)
    assert [each.maybe_written for each in outcomes] == [True, True]


async def test_a_batch_that_the_log_has_no_room_for_is_not_called_written(proxy, topic):
    def as_if_next(reply):  # What a broker that has no state for the producer would do.
        answer = reply.responses[0].partition_responses[0]
        answer.error_code, answer.base_offset = 0, 1

    async with warm_producer(proxy, topic, **SETTINGS) as producer:
        first, second = await lose_replies(proxy, producer, topic, sent=2, written=0)
        forget(proxy, 1)
        proxy.edit_reply("Produce", as_if_next, when=lambda e: batches_in(e)[0].sequence == 2)
        proxy.restore()
        with pytest.raises(errors.DeliveryError, match="OUT_OF_ORDER"):
            await first
        assert (await second).offset == 1
