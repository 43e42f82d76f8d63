"""Nothing is lost, duplicated or reordered when requests, brokers and leaders fail."""

import asyncio
import random

import pytest

from aiokafkalite import errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite._producer.buffer.numbering import ProducerIdAndEpoch
from tests.producer.helpers import (
    FOREVER_MS,
    batches_in,
    logged,
    logged_values,
    numbered,
    producer_for,
    warm_producer,
    wire_batches,
)
from tests.support.proxy.messages import rejection
from tests.support.waiting import eventually


async def test_the_numbers_of_an_expired_batch_are_never_used_again(broker, proxy, topic):
    async with warm_producer(proxy, topic, delivery_timeout_ms=700) as producer:
        fault = proxy.set_error("Produce", ErrorCode.REQUEST_TIMED_OUT, times=None)
        with pytest.raises(errors.DeliveryError) as caught:
            await producer.send_and_wait(topic, b"A")
        fault.release()
        assert (await producer.send_and_wait(topic, b"B")).offset == 2
    assert caught.value.maybe_written
    assert await logged_values(broker, topic) == [b"A", b"B"]


async def test_a_later_refusal_does_not_hide_an_earlier_doubt(broker, proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        dropped = proxy.drop_reply("Produce")
        proxy.reject("Produce", ErrorCode.INVALID_RECORD, when=lambda _: dropped.exchanges)
        with pytest.raises(errors.DeliveryError, match="INVALID_RECORD") as caught:
            await producer.send_and_wait(topic, b"A")
    assert caught.value.maybe_written
    assert await logged_values(broker, topic) == [b"A"]


@pytest.mark.parametrize(
    "inject",
    [
        lambda proxy: proxy.drop_reply("Produce"),
        lambda proxy: proxy.drop_request("Produce"),
        lambda proxy: proxy.reject("Produce", ErrorCode.NOT_LEADER_OR_FOLLOWER),
        lambda proxy: proxy.reject("Produce", ErrorCode.CORRUPT_MESSAGE, times=3),
        lambda proxy: proxy.set_error("Produce", ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND),
        lambda proxy: proxy.edit_reply("Produce", lambda reply: reply.responses.clear()),
        lambda proxy: proxy.throttle("Produce", 100),
    ],
    ids=["no reply", "no request", "not leader", "corrupt", "after append", "empty", "throttled"],
)
async def test_a_full_pipeline_survives_its_first_batch(broker, proxy, topic, inject):
    async with warm_producer(proxy, topic, batch_size=0) as producer:
        fault = inject(proxy)
        deliveries = await producer.send_many(topic, numbered(12))
        assert [(await each).offset for each in deliveries] == list(range(1, 13))
    assert fault.exchanges
    assert {each.epoch for each in wire_batches(proxy)} == {0}
    assert await logged_values(broker, topic) == numbered(12)


async def test_a_batch_refused_for_good_fails_alone(broker, proxy, topic):
    async with warm_producer(proxy, topic, batch_size=0, retries=1) as producer:
        proxy.reject(
            "Produce", ErrorCode.INVALID_RECORD, when=lambda e: batches_in(e)[0].sequence == 2
        )
        deliveries = await producer.send_many(topic, numbered(8))
        with pytest.raises(errors.DeliveryError):
            await deliveries[1]
    assert await logged_values(broker, topic) == [b"0", *numbered(8)[2:]]


async def test_a_real_refusal_passes_on_the_brokers_words(real_broker):
    topic = await real_broker.create_topic(config={"cleanup.policy": "compact"})
    async with producer_for(real_broker) as producer:
        with pytest.raises(errors.DeliveryError, match=r"not written.*without key"):
            await producer.send_and_wait(topic, b"keyless")
        assert (await producer.send_and_wait(topic, b"v", b"k")).offset == 0


async def test_a_second_batch_cannot_overtake_the_first_on_a_new_partition(broker, proxy, topic):
    proxy.reject("Produce", ErrorCode.NOT_LEADER_OR_FOLLOWER)
    async with producer_for(proxy, batch_size=0) as producer:
        await producer.send_many(topic, [b"A", b"B"])
    assert [each.sequence for each in wire_batches(proxy)] == [0, 0, 1]
    assert await logged_values(broker, topic) == [b"A", b"B"]


async def test_a_leaderless_spell_fails_only_the_records_that_expire(broker, proxy):
    def depose(reply):
        for each in reply.topics:
            next(p for p in each.partitions if p.partition_index == 0).leader_id = -1

    topic = await broker.create_topic(2)
    async with warm_producer(proxy, topic, delivery_timeout_ms=1000) as producer:
        fault = proxy.edit_reply("Metadata", depose, times=None)
        assert (await producer.partitions_for(topic))[0].leader is None
        doomed = await producer.send(topic, b"doomed", b"21")  # This key belongs to partition 0.
        assert (await producer.send_and_wait(topic, b"keyless")).partition == 1
        with pytest.raises(errors.DeliveryError, match="no leader") as caught:
            await doomed
        fault.release()
        assert (await producer.send_and_wait(topic, b"later", b"21")).partition == 0
    assert not caught.value.maybe_written
    assert await logged_values(broker, topic) == [b"later", b"keyless"]


@pytest.mark.parametrize(
    ("code", "log_start_offset", "epoch"),
    [
        (ErrorCode.UNKNOWN_PRODUCER_ID, 1, 1),
        (ErrorCode.UNKNOWN_PRODUCER_ID, -1, 0),
        (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, 0, 1),
    ],
)
async def test_it_goes_on_when_the_broker_forgets_it(
    broker, proxy, topic, code, log_start_offset, epoch
):
    def forget(request):
        reply = rejection(request, code)
        reply.responses[0].partition_responses[0].log_start_offset = log_start_offset
        return reply

    async with warm_producer(proxy, topic, batch_size=0) as producer:
        proxy.answer("Produce", forget)
        await producer.send_many(topic, numbered(8))
    assert wire_batches(proxy)[-1].epoch == epoch
    assert await logged_values(broker, topic) == numbered(8)


async def test_a_duplicate_sequence_is_a_success_at_an_unknown_offset(proxy, topic):
    proxy.set_error("Produce", ErrorCode.DUPLICATE_SEQUENCE_NUMBER)
    async with producer_for(proxy) as producer:
        assert [(await d).offset for d in await producer.send_many(topic, numbered(2))] == [-1, -1]


async def test_it_goes_on_when_the_topic_is_created_again(broker, topic):
    async with warm_producer(broker, topic) as producer:
        await broker.delete_topic(topic)
        await broker.create_topic(name=topic)
        await producer.send(topic, b"a")
    assert await logged_values(broker, topic) == [b"a"]


async def test_the_producer_id_is_asked_for_until_it_comes(proxy, topic):
    proxy.reject("InitProducerId", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, times=3)
    async with producer_for(proxy) as producer:
        await producer.send_and_wait(topic, b"a")
    assert (
        wire_batches(proxy)[0].producer_id == proxy.requests("InitProducerId")[-1].reply.producer_id
    )


@pytest.mark.min_kafka("2.5")  # Older brokers take only 0 as a first sequence.
async def test_sequences_wrap_to_zero(broker, proxy):
    topic = await broker.create_topic(2)
    async with warm_producer(proxy, topic) as producer:
        sequence = producer._core().accumulator.topics[topic].queue(1).sequence
        sequence.restart(producer._core()._sender._sequences.identity)
        sequence.next = 2**31 - 3
        for value in numbered(3):
            await producer.send(topic, value, partition=1)
            await producer.send_and_wait(topic, value, partition=1)
    assert [(each.epoch, each.sequence) for each in wire_batches(proxy)[1:]] == [
        (0, 2**31 - 3),
        (0, 2**31 - 1),
        (0, 1),
    ]
    assert await logged_values(broker, topic) == sorted(numbered(3) * 2)


async def test_a_new_producer_id_follows_the_last_epoch(broker, proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        sequences = producer._core()._sender._sequences
        sequences.identity = ProducerIdAndEpoch(sequences.identity.producer_id, 32767)
        await producer.send_and_wait(topic, b"A")
        proxy.reject("Produce", ErrorCode.INVALID_RECORD)
        with pytest.raises(errors.DeliveryError):
            await producer.send_and_wait(topic, b"refused")
        await producer.send_and_wait(topic, b"B")
    _, last_of_old, _, first_of_new = wire_batches(proxy)
    assert (last_of_old.epoch, first_of_new.epoch, first_of_new.sequence) == (32767, 0, 0)
    assert first_of_new.producer_id != last_of_old.producer_id
    assert await logged_values(broker, topic) == [b"A", b"B"]


async def test_cancelling_one_waiter_spares_its_batch(broker, proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        fault = proxy.reject("Produce", ErrorCode.NOT_LEADER_OR_FOLLOWER, times=None)
        a, b = map(asyncio.ensure_future, await producer.send_many(topic, [b"A", b"B"]))
        await fault.reached(2)
        a.cancel()
        c = await producer.send(topic, b"C")
        fault.release()
        assert [(await b).offset, (await c).offset] == [2, 3]
    assert await logged_values(broker, topic) == [b"A", b"B", b"C"]


@pytest.mark.parametrize(
    "settings",
    [
        {"retries": 1},
        {"compression_type": "lz4"},
        {"acks": 1, "max_in_flight_requests_per_connection": 1},
    ],
)
async def test_a_batch_over_the_topics_limit_is_split_in_order(broker, settings):
    topic = await broker.create_topic(config={"max.message.bytes": "3000"})
    values = [random.Random(number).randbytes(500) for number in range(200)]
    async with warm_producer(broker, topic, batch_size=40_000, **settings) as producer:
        deliveries = await producer.send_many(topic, values)
        await producer.flush()
        assert [each.result().offset for each in deliveries] == list(range(1, 201))
    assert producer.metrics().splits > 10
    assert await logged_values(broker, topic) == values


@pytest.mark.parametrize("position", [0, 3, 7])
async def test_a_record_over_the_topics_limit_fails_alone(broker, position):
    topic = await broker.create_topic(config={"max.message.bytes": "3000"})
    values = numbered(7)
    async with producer_for(broker, linger_ms=FOREVER_MS) as producer:
        await producer.send_many(topic, [*values[:position], bytes(5000), *values[position:]])
        with pytest.raises(errors.DeliveryError, match=r"max\.message\.bytes") as caught:
            await producer.flush()
    assert (caught.value.count, caught.value.value) == (1, bytes(5000))
    assert not caught.value.maybe_written
    assert await logged_values(broker, topic) == values


async def test_splitting_never_duplicates_a_batch_that_was_written_whole(broker, proxy, topic):
    async with warm_producer(proxy, topic) as producer:
        dropped = proxy.drop_reply("Produce")
        proxy.reject("Produce", ErrorCode.MESSAGE_TOO_LARGE, when=lambda _: dropped.exchanges)
        await producer.send_many(topic, numbered(4))
        with pytest.raises(errors.DeliveryError, match="may have been written"):
            await producer.flush()
        await producer.send(topic, b"4")
    assert await logged_values(broker, topic) == numbered(5)


@pytest.mark.parametrize("seed", range(3))
async def test_a_storm_of_faults_never_makes_a_report_untrue(broker, proxy, seed):
    def sometimes(_exchange):
        return chance.random() < 0.04

    chance = random.Random(seed)
    topic = await broker.create_topic(3)
    async with producer_for(proxy, batch_size=150, max_request_size=350, retries=2) as producer:
        which = {"times": None, "when": sometimes}
        proxy.drop_reply("Produce", **which)
        proxy.drop_request("Produce", **which)
        proxy.set_error("Produce", ErrorCode.REQUEST_TIMED_OUT, **which)
        for code in ErrorCode.NOT_ENOUGH_REPLICAS, ErrorCode.INVALID_RECORD:
            proxy.reject("Produce", code, **which)
        deliveries = await producer.send_many(topic, numbered(2000), numbered(2000))
        outcomes = await asyncio.gather(*deliveries, return_exceptions=True)
    records = await logged(broker, topic)
    places = {int(record.value): (record.partition, record.offset) for record in records}
    assert list(places) == [int(record.value) for record in records], "a duplicate"
    assert list(places) == sorted(places, key=lambda n: (places[n][0], n)), "out of order"
    for number, outcome in enumerate(outcomes):
        if isinstance(outcome, errors.DeliveryError):
            assert outcome.maybe_written or number not in places
        else:
            assert places[number] == (outcome.partition, outcome.offset)
    assert 1000 < producer.metrics().records_sent < 2000


async def test_order_holds_when_the_leader_moves_behind_a_held_reply(cluster, cluster_proxy):
    topic = await cluster.create_topic(replication_factor=3)
    old = await cluster.leader(topic, 0)
    async with warm_producer(cluster_proxy, topic) as producer:
        held = cluster_proxy.hold_reply("Produce")
        await producer.send(topic, b"A")
        await held.reached()
        await cluster.move_leader(topic, 0, old % 3 + 1)
        assert (await producer.partitions_for(topic))[0].leader != old
        await producer.send(topic, b"B")
        cluster_proxy.cut(node=old)
        await producer.flush()
        held.release()
    assert await logged_values(cluster, topic) == [b"A", b"B"]


async def test_a_silent_leader_that_was_replaced_is_not_waited_for(cluster, cluster_proxy):
    topic = await cluster.create_topic(replication_factor=3)
    old = await cluster.leader(topic, 0)
    async with warm_producer(cluster_proxy, topic, request_timeout_ms=FOREVER_MS) as producer:
        held = cluster_proxy.hold_reply("Produce")
        await producer.send(topic, b"A")
        await held.reached()
        cluster_proxy.black_hole(node=old)
        await producer.send(topic, b"B")
        await cluster.move_leader(topic, 0, old % 3 + 1)
        await producer.send(topic, b"C")
        await asyncio.wait_for(producer.flush(), 20)
    assert await logged_values(cluster, topic) == [b"A", b"B", b"C"]


async def test_a_batch_whose_old_copy_may_still_land_is_not_renumbered(broker, proxy, topic):
    async with warm_producer(proxy, topic, batch_size=0, request_timeout_ms=1000) as producer:
        # A and B go into a connection that delivers late, and A's retry is refused.
        late = proxy.hold_request("Produce")
        a, b = await producer.send_many(topic, [b"A", b"B"])
        await late.reached()
        proxy.reject(
            "Produce",
            ErrorCode.INVALID_RECORD,
            when=lambda each: each.connection != late.exchanges[0].connection,
        )
        new_epoch = proxy.hold_request("Produce", when=lambda each: batches_in(each)[0].epoch)
        await eventually(lambda: b.done() or new_epoch.exchanges)
        late.release()
        await eventually(lambda: proxy.requests("Produce")[2].reply)
        new_epoch.release()
        outcomes = await asyncio.gather(a, b, return_exceptions=True)
    assert await logged_values(broker, topic) == [b"A", b"B"]
    assert [each.maybe_written for each in outcomes] == [True, True]


async def test_a_leader_killed_in_mid_stream_costs_nothing(cluster):
    topic = await cluster.create_topic(3, {"min.insync.replicas": "2"}, replication_factor=3)
    victim = await cluster.leader(topic, 0)
    deliveries = []
    async with producer_for(cluster, batch_size=500, linger_ms=0) as producer:

        async def stream():
            while True:
                for _ in range(30):
                    number = len(deliveries)
                    deliveries.append(await producer.send(topic, b"%d" % number, None, number % 3))
                await asyncio.sleep(0.002)

        streaming = asyncio.create_task(stream())
        await eventually(lambda: producer.metrics().records_sent > 3000)
        await cluster.kill(victim)
        enough = len(deliveries) + 3000
        await eventually(
            lambda: len(deliveries) > enough + 3 and deliveries[enough // 3 * 3].done(), 60
        )
        streaming.cancel()
        await producer.flush()
        assert (await producer.partitions_for(topic))[0].leader != victim
    count = len(deliveries)
    assert [each.result().offset for each in deliveries] == [n // 3 for n in range(count)]
    expected = [b"%d" % n for partition in range(3) for n in range(partition, count, 3)]
    assert await logged_values(cluster, topic) == expected


@pytest.mark.parametrize("kind", ["CreateTime", "LogAppendTime"])
async def test_a_batch_that_was_sent_twice_reports_the_logs_timestamps(broker, proxy, kind):
    topic = await broker.create_topic(config={"message.timestamp.type": kind})
    async with producer_for(proxy, linger_ms=FOREVER_MS) as producer:
        proxy.drop_reply("Produce")
        deliveries = [await producer.send(topic, b"", timestamp_ms=ms) for ms in (1000, 3000, 2000)]
    in_log = [record.timestamp for record in await logged(broker, topic)]
    assert [each.result().timestamp for each in deliveries] == in_log
