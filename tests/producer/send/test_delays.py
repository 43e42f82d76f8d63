"""Records that cannot go at once: throttled, denied, retried, or one of very many."""

import asyncio
import contextlib
import itertools

import pytest

from aiokafkalite import Client, Producer, errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite._producer.buffer.queues import PartitionQueue
from tests.producer.buffer.test_pressure import holding_batches
from tests.producer.helpers import (
    committed_values,
    logged_values,
    numbered,
    producer_for,
    transactional,
    turns,
    warm_producer,
    written_values,
)
from tests.support.waiting import eventually

THROTTLE_MS = 1500


def deny(proxy, api, code):
    def edit(reply):
        for each in reply.coordinators or [reply]:
            each.error_code = code

    if api == "FindCoordinator":
        return proxy.edit_reply(api, edit, times=None)
    return proxy.reject(api, code, times=None)


async def once_allowed(call, denial):
    async def succeeds():
        with contextlib.suppress(denial):
            await call()
            return True

    await eventually(succeeds)


async def test_a_record_that_expires_while_throttled_is_never_sent(broker, proxy, topic):
    async with warm_producer(proxy, topic, delivery_timeout_ms=1000) as producer:
        proxy.throttle("Produce", THROTTLE_MS)
        await producer.send_and_wait(topic, b"a")
        with pytest.raises(errors.DeliveryError, match=r"not written.*throttl"):
            await producer.send_and_wait(topic, b"expired")
        await producer.send_and_wait(topic, b"b")
    assert await logged_values(broker, topic) == [b"a", b"b"]


async def test_what_stop_has_failed_is_not_sent_by_a_shared_client(broker, proxy, topic):
    client = Client(bootstrap_servers=proxy.bootstrap_servers)
    async with client, Producer(client=client) as first, Producer(client=client) as second:
        proxy.throttle("Produce", THROTTLE_MS)
        await first.send_and_wait(topic, b"a")
        delivery = await first.send(topic, b"stopped")
        with pytest.raises(errors.DeliveryError):
            await first.stop(0.05)
        await second.send_and_wait(topic, b"b")
    assert not delivery.exception().maybe_written
    assert await logged_values(broker, topic) == [b"a", b"b"]


async def test_what_an_abort_has_failed_is_not_sent(broker, proxy, topic, protocol):
    async with transactional(proxy) as producer:
        await producer.begin_transaction()
        proxy.throttle("Produce", THROTTLE_MS // 2)
        await producer.send_and_wait(topic, b"a")
        waiting = asyncio.ensure_future(await producer.send(topic, b"aborted"))
        await turns()
        await producer.abort_transaction()
        with pytest.raises(errors.DeliveryError, match="not written"):
            await waiting
        async with producer.transaction():
            await producer.send(topic, b"b")
    assert len(proxy.requests("Produce")) == 2
    assert await written_values(broker, topic) == [b"a", b"b"]


@pytest.mark.parametrize("does_sender_run", [True, False])
async def test_a_record_gets_half_of_its_timeout_at_least(does_sender_run):
    accumulator = holding_batches(2, None, delivery_timeout_ms=8000)
    topic, batches = accumulator.topics["t"], set()
    for tick in range(1, 200):
        time, fields = tick / 10, (b"v", None, 0, (), None)
        if does_sender_run:
            accumulator.close_old(time)
        else:
            accumulator.append(topic, 1, 10, fields, time)
        # The packer puts records into whatever batch is open, and reads no deadline.
        batch = topic.open[0] or accumulator.append(topic, 0, 10, fields, time)._batch
        assert batch.created_at + 8 - time >= 4
        batches.add(batch)
    assert len(batches) < 10


async def test_the_young_records_of_an_outage_outlive_it(broker, proxy, topic):
    async with warm_producer(proxy, topic, delivery_timeout_ms=2000) as producer:
        proxy.refuse()
        proxy.cut()
        await eventually(lambda: not producer.metrics().network.connections)
        old = await producer.send(topic, b"old")
        await asyncio.sleep(1.5)
        young = await producer.send(topic, b"young")
        with pytest.raises(errors.DeliveryError):
            await old
        proxy.restore()
        await young
    assert await logged_values(broker, topic) == [b"young"]


async def test_a_denied_producer_id_is_raised_until_it_is_granted(broker, proxy, topic, caplog):
    denied = errors.ClusterAuthorizationFailedError
    denial = proxy.reject("InitProducerId", denied.code, times=None)
    async with producer_for(proxy) as producer:
        await denial.reached(3)
        with pytest.raises(denied, match="enable_idempotence"):
            await producer.send(topic, b"denied")
        with pytest.raises(denied):
            await producer.send_many(topic, [b"denied"])
        denial.release()
        await once_allowed(lambda: producer.send_and_wait(topic, b"a"), denied)
    assert caplog.text.count("until an ACL allows it") == 1
    assert await logged_values(broker, topic) == [b"a"]


@pytest.mark.parametrize("api", ["FindCoordinator", "InitProducerId"])
async def test_a_denied_start_can_be_repeated(broker, proxy, topic, api):
    denied, producer = errors.TransactionalIdAuthorizationFailedError, transactional(proxy)
    denial = deny(proxy, api, denied.code)
    with pytest.raises(denied):
        await producer.start()
    denial.release()
    async with producer, producer.transaction():
        await producer.send(topic, b"a")
    assert await committed_values(broker, topic) == [b"a"]


@pytest.mark.parametrize("api", ["FindCoordinator", "InitProducerId", "EndTxn"])
async def test_transactions_go_on_after_a_denial(broker, proxy, topic, api):
    denied = errors.TransactionalIdAuthorizationFailedError
    # Under the older protocol, an abort that loses its reply takes all three requests.
    proxy.edit_reply("ApiVersions", lambda reply: reply.finalized_features.clear(), times=None)

    async def commit():
        async with producer.transaction():
            await producer.send(topic, b"b")

    async with transactional(proxy) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"a")
        denial = deny(proxy, api, denied.code)
        if api != "EndTxn":
            proxy.drop_reply("EndTxn")
        for call in producer.abort_transaction, commit:
            with pytest.raises(denied):
                await call()
        denial.release()
        await once_allowed(commit, denied)
    assert await committed_values(broker, topic) == [b"b"]


@pytest.mark.parametrize(
    "codes",
    [
        [ErrorCode.NOT_LEADER_OR_FOLLOWER],
        [ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER],
        [ErrorCode.UNKNOWN_PRODUCER_ID, ErrorCode.NOT_LEADER_OR_FOLLOWER],
        [ErrorCode.REQUEST_TIMED_OUT, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER],
    ],
    ids=lambda codes: ",".join(code.name for code in codes),
)
async def test_no_run_of_refusals_outpaces_the_backoff(proxy, topic, codes):
    settings = {"retry_backoff_ms": 50, "retry_backoff_max_ms": 50}
    codes, epochs = itertools.cycle(codes), itertools.count(100)

    def refuse(reply):
        answer = reply.responses[0].partition_responses[0]
        answer.error_code, answer.log_start_offset = next(codes), 0
        answer.current_leader.leader_id, answer.current_leader.leader_epoch = leader, next(epochs)

    async with warm_producer(proxy, topic, **settings) as producer:
        leader = producer._lifecycle.core.accumulator.topics[topic].leader(0)
        fault = proxy.edit_reply("Produce", refuse, times=None)
        sending = asyncio.ensure_future(await producer.send(topic, b"a"))
        await fault.reached(9)
        fault.release()
        await sending
    times = [each.time for each in fault.exchanges[2:9]]  # A first hint is followed at once.
    assert times[-1] - times[0] >= 6 * 0.04


async def test_splitting_ends_after_two_requests_for_each_record(proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        fault = proxy.reject("Produce", ErrorCode.MESSAGE_TOO_LARGE, times=None)
        await producer.send_many(topic, numbered(16))
        with pytest.raises(errors.DeliveryError, match="16 record"):
            await producer.flush()
    assert len(fault.exchanges) < 2 * 16


async def test_a_reply_costs_no_look_at_the_queues_that_wait(broker, proxy, monkeypatch):
    waiting, busy = await broker.create_topic(partitions=30), await broker.create_topic()
    settings = {"retry_backoff_ms": 60_000, "retry_backoff_max_ms": 60_000}
    async with warm_producer(proxy, busy, **settings) as producer:
        fault = proxy.reject("Produce", ErrorCode.NOT_ENOUGH_REPLICAS, times=None)
        for partition in range(30):
            await producer.send(waiting, b"a", partition=partition)
        await eventually(lambda: producer.metrics().retries == 30)
        fault.release()
        await turns()
        looks, look = [], PartitionQueue.first_unsent
        monkeypatch.setattr(PartitionQueue, "first_unsent", lambda q: looks.append(q) or look(q))
        for _ in range(5):
            await producer.send_and_wait(busy, b"b")
        assert not [queue for queue in looks if queue.topic.name == waiting]
        with pytest.raises(errors.DeliveryError):
            await producer.stop(0)
