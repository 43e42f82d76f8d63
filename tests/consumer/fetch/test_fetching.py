"""Fetches as the broker sees them: sessions, sizes, the budget, fairness and pace."""

import asyncio
import tracemalloc
from collections import Counter

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite._consumer.fetch.fetcher import Fetcher
from aiokafkalite._consumer.fetch.resolver import Resolver
from aiokafkalite.errors import TopicAuthorizationFailedError
from aiokafkalite.testing import EmbeddedKafka
from tests.consumer.helpers import (
    answers,
    asked,
    consumer_for,
    numbers,
    offsets,
    soon,
    take,
    to_end,
    values,
    write,
)
from tests.support import batches
from tests.support.waiting import eventually

KIB = 1024


async def next_fetch(proxy, condition):
    """Wait for a Fetch, sent from now on, that meets the condition."""
    seen = len(proxy.requests("Fetch"))
    return await eventually(
        lambda: next((e.message for e in proxy.requests("Fetch")[seen:] if condition(e.message)), 0)
    )


def forgotten(request):
    return [index for topic in request.forgotten_topics_data for index in topic.partitions]


@pytest.mark.min_kafka("2.7")
async def test_a_session_lists_only_what_changed_and_is_closed(broker, proxy):
    topic = await broker.create_topic(3)
    async with consumer_for(proxy, topic) as consumer:
        idle = await next_fetch(proxy, lambda request: request.session_epoch > 1)
        assert idle.session_id
        assert not idle.topics
        opening = proxy.requests("Fetch")[0].message
        assert (opening.session_id, opening.session_epoch) == (0, 0)
        assert asked(opening) == {0: 0, 1: 0, 2: 0}

        moved = asyncio.ensure_future(next_fetch(proxy, asked))
        await write(broker, topic, 2, [1])
        assert asked(await moved) == {1: 2}
        consumer.pause(TopicPartition(topic, 2))
        assert forgotten(await next_fetch(proxy, forgotten)) == [2]
        consumer.resume(TopicPartition(topic, 2))
        assert asked(await next_fetch(proxy, asked)) == {2: 0}
    *fetches, closing = sorted(
        (e.message for e in proxy.requests("Fetch")), key=lambda r: r.session_epoch < 0
    )
    assert [request.session_epoch for request in fetches] == list(range(len(fetches)))
    assert (closing.session_id, closing.session_epoch) == (idle.session_id, -1)


FAULTS = {
    "session evicted": lambda proxy: proxy.reject("Fetch", 70),
    "wrong session epoch": lambda proxy: proxy.reject("Fetch", 71),
    "reply lost": lambda proxy: proxy.drop_reply("Fetch"),
}


@pytest.mark.min_kafka("2.7")
async def test_a_full_fetch_follows_a_broken_session(broker, proxy, topic):
    async with consumer_for(proxy, topic) as consumer:
        for offset, fault in enumerate(FAULTS.values()):
            await next_fetch(proxy, lambda request: request.session_epoch > 0)
            fault(proxy)
            full = await next_fetch(proxy, lambda request: request.session_epoch == 0)
            assert asked(full) == {0: offset}
            await write(broker, topic, 1)
            assert offsets(await take(consumer, 1)) == [offset]


async def test_a_broker_with_no_room_for_sessions_gets_full_fetches():
    config = {"max.incremental.fetch.session.cache.slots": 0}
    async with EmbeddedKafka(topics=["t"], config=config) as kafka:
        await write(kafka, "t", 3, batch_size=1)
        async with consumer_for(kafka, "t", max_partition_fetch_bytes=1) as consumer:
            assert offsets(await take(consumer, 3)) == [0, 1, 2]
        assert all(r.body.session_epoch == 0 and r.body.topics for r in kafka.requests("Fetch"))


@pytest.mark.parametrize(("api", "version"), [("Fetch", 11), ("Metadata", 9)])
async def test_topics_go_by_name_where_ids_are_lacking(broker, proxy, topic, api, version):
    await write(broker, topic, 3)
    proxy.limit_version(api, version)
    async with consumer_for(proxy, topic) as consumer:
        assert offsets(await take(consumer, 3)) == [0, 1, 2]
    assert proxy.requests("Fetch")[0].message.topics[0].topic == topic


async def test_an_old_broker_is_told_the_leader_epoch_in_every_fetch(proxy, topic):
    proxy.limit_version("Fetch", 11)
    async with consumer_for(proxy, topic):
        await eventually(lambda: len(proxy.requests("Fetch")) > 2)
    for request in (each.message for each in proxy.requests("Fetch")):
        assert (request.session_id, request.session_epoch) == (0, -1)
        assert request.topics[0].partitions[0].current_leader_epoch == 0


async def test_a_throttled_fetch_loses_nothing(embedded):
    await write(embedded, "t", 3, batch_size=1)
    embedded.throttle("Fetch", 0.02)
    embedded.throttle("Fetch", 0.02, where=lambda request: request.body.session_epoch == 1)
    async with consumer_for(embedded, "t", max_partition_fetch_bytes=1) as consumer:
        assert offsets(await take(consumer, 3)) == [0, 1, 2]
        assert consumer.metrics().network.throttle_time_ms == pytest.approx(40)


async def test_fetch_min_bytes_holds_records_back_for_up_to_fetch_max_wait_ms(broker, topic):
    await write(broker, topic, [b"small"])
    patient = {"fetch_min_bytes": 5000, "fetch_max_wait_ms": 60_000}
    async with consumer_for(broker, topic, **patient) as consumer:
        async with consumer_for(broker, topic, **patient | {"fetch_max_wait_ms": 100}) as hasty:
            assert values(await take(hasty, 1)) == [b"small"]
        assert await consumer.poll(0.05) == []
        await write(broker, topic, [bytes(5000)])
        assert offsets(await take(consumer, 2)) == [0, 1]


async def test_a_long_poll_may_outlast_request_timeout_ms(embedded):
    async with consumer_for(embedded, "t", fetch_max_wait_ms=400, request_timeout_ms=300) as c:
        await embedded.wait_for_requests("Fetch", 2)
        assert c.metrics().retries == 0


async def test_replies_keep_to_the_size_limits(broker, proxy):
    topic = await broker.create_topic(4)
    await write(broker, topic, numbers(20, 900), range(4), batch_size=1)

    async def sizes(**settings):
        seen = len(proxy.requests("Fetch"))
        async with consumer_for(proxy, topic, **settings) as consumer:
            assert len(await to_end(consumer)) == 80
        replies = [each.reply for each in proxy.requests("Fetch")[seen:] if each.reply]
        return [[len(answer.records or b"") for answer in answers(reply)] for reply in replies]

    assert 2000 < max(map(sum, await sizes(fetch_max_bytes=3000))) <= 3000
    each = await sizes(max_partition_fetch_bytes=3000)
    assert max(size for reply in each for size in reply) <= 3000 < max(map(sum, each))
    assert max(map(sum, await sizes(max_response_bytes=20_000))) < 20_000


async def test_a_batch_larger_than_every_limit_is_read_beside_a_busy_partition(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, numbers(200, 200), [0], batch_size=1024)
    await write(broker, topic, [bytes(100 * KIB)], [1])
    limits = {"fetch_buffer_bytes": 4 * KIB, "max_partition_fetch_bytes": KIB}
    async with consumer_for(broker, topic, **limits) as consumer:
        partitions = [record.partition for record in await take(consumer, 201)]
    assert partitions.index(1) < 100


async def test_a_compressible_backlog_stays_within_the_budget_and_none_starves(embedded):
    embedded.create_topic("wide", 90)
    log = b"".join(
        batches.batch([batches.Record(at + n, bytes(50 * KIB)) for n in range(10)], codec=1)
        for at in range(0, 200, 10)
    )
    for partition in range(90):
        embedded.append_raw("wide", partition, log)  # 900 MB in all, once decompressed.
    budget, served = 256 * KIB, Counter()
    limits = {"fetch_buffer_bytes": budget, "max_partition_fetch_bytes": KIB}
    async with consumer_for(embedded, "wide", **limits) as consumer, asyncio.timeout(30):
        tracemalloc.start()
        try:
            while len(served) < 90:
                served.update(record.partition for record in await consumer.poll(30, 5))
                assert consumer.metrics().buffer_used_bytes <= budget
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert max(served.values()) <= 100
    assert peak < 8 * 2**20


async def test_partitions_take_turns_when_the_budget_fits_few(broker):
    topic = await broker.create_topic(12)
    await write(broker, topic, numbers(100, 400), range(12), batch_size=2 * KIB)
    limits = {"fetch_buffer_bytes": 16 * KIB, "max_partition_fetch_bytes": 4 * KIB}
    async with consumer_for(broker, topic, **limits) as consumer:
        records = []
        while len(records) < 1200:
            records += await take(consumer, 10)
            assert consumer.metrics().buffer_used_bytes <= 16 * KIB
    assert len({record.partition for record in records[:300]}) == 12
    assert all(offsets(records, partition) == list(range(100)) for partition in range(12))


async def test_many_tiny_fetches_count_for_the_memory_that_they_take(embedded):
    embedded.append_raw("t", 0, b"".join(batches.batch([batches.Record(n)]) for n in range(400)))

    def one_batch(reply):
        for answer in answers(reply):
            answer.records = answer.records[:68]

    embedded.rewrite("Fetch", one_batch, times=None)
    async with consumer_for(embedded, "t", fetch_buffer_bytes=64 * KIB) as consumer:
        await eventually(lambda: embedded.request_count("Fetch") > 5 and is_at_rest(consumer))
        assert embedded.request_count("Fetch") < 64
        assert len(await take(consumer, 400)) == 400


def is_at_rest(consumer):
    """The budget has no room for one more fetch, which takes half of it."""
    metrics = consumer.metrics()
    is_full = metrics.buffer_used_bytes > metrics.buffer_total_bytes / 2
    return is_full and not metrics.network.requests_in_flight


async def test_a_paused_partition_gives_up_its_share_of_the_budget(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, numbers(100, 900), [0], batch_size=2 * KIB)
    async with consumer_for(broker, topic, fetch_buffer_bytes=32 * KIB) as consumer:
        await take(consumer, 1)
        await eventually(lambda: is_at_rest(consumer))
        consumer.pause(TopicPartition(topic, 0))
        await write(broker, topic, 3, [1])
        assert offsets(await take(consumer, 3), 1) == [0, 1, 2]
        consumer.resume(TopicPartition(topic, 0))
        assert offsets(await take(consumer, 99), 0) == list(range(1, 100))


async def test_records_past_the_end_of_until_end_starve_no_other_partition(embedded):
    embedded.create_topic("two", 2)
    await write(embedded, "two", 2, [0, 1])
    first, second = TopicPartition("two", 0), TopicPartition("two", 1)
    async with consumer_for(embedded, fetch_buffer_bytes=32 * KIB) as consumer:
        consumer.assign([first, second])
        consumer.pause(second)
        iteration = consumer.until_end()
        await soon(anext(iteration))
        await write(embedded, "two", [bytes(40 * KIB)], [0])
        await eventually(lambda: is_at_rest(consumer))
        consumer.resume(second)
        await consumer.ping()  # The fetcher has now seen that there is no room.
        async with asyncio.timeout(5):
            rest = [(record.partition, record.offset) async for record in iteration]
    assert rest == [(0, 1), (1, 0), (1, 1)]


async def test_a_backlog_does_not_wait_behind_a_quiet_partition(broker):
    topic = await broker.create_topic(2)
    await write(broker, topic, numbers(100, 900), [0], batch_size=2 * KIB)
    settings = {"fetch_max_wait_ms": 60_000, "max_partition_fetch_bytes": 4 * KIB}
    async with consumer_for(broker, topic, **settings) as consumer:
        for offset in range(100):
            assert (await soon(consumer.getone())).offset == offset
            await asyncio.sleep(0.001)  # A handler that is slower than the broker.


async def idle(kafka, consumer):
    pass


async def paused(kafka, consumer):
    consumer.pause(*consumer.assignment())


async def backlogged(kafka, consumer):
    await write(kafka, "two", numbers(50, 900), [0], batch_size=1)


async def brokers_down(kafka, consumer):
    kafka.stop_broker(1)


async def leaderless(kafka, consumer):
    kafka.move_leader("two", 0, None)


async def deleted(kafka, consumer):
    kafka.delete_topic("two")


def failing(error):
    async def fail(kafka, consumer):
        kafka.fail("Fetch", error, times=None)

    fail.__name__ = error
    return fail


SITUATIONS = [idle, paused, backlogged, brokers_down, leaderless, deleted]
SITUATIONS += map(failing, ["FETCH_SESSION_ID_NOT_FOUND", "NOT_LEADER_OR_FOLLOWER"])
SITUATIONS += map(failing, ["OFFSET_OUT_OF_RANGE", "UNKNOWN_SERVER_ERROR"])


@pytest.mark.parametrize("situation", SITUATIONS)
async def test_nothing_spins_or_floods_the_broker(embedded, situation, monkeypatch):
    passes = []
    for kind, name in ((Fetcher, "_send_fetches"), (Resolver, "_dispatch")):
        original = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda self, run=original: passes.append(1) or run(self))
    embedded.create_topic("two", 2)
    settings = {"retry_backoff_ms": 100, "retry_backoff_max_ms": 1000, "reconnect_backoff_ms": 50}
    settings |= {"fetch_max_wait_ms": 100, "max_partition_fetch_bytes": 4 * KIB}
    async with consumer_for(embedded, "two", **settings) as consumer:
        await embedded.wait_for_requests("Fetch")
        await situation(embedded, consumer)
        passes.clear()
        before = consumer.metrics().network.requests
        await asyncio.sleep(0.4)  # The span that is observed.
        assert consumer.metrics().network.requests - before < 30
        assert len(passes) < 150


async def test_a_refused_fetch_raises_once_and_is_tried_again(embedded):
    await write(embedded, "t", 2)
    embedded.fail("Fetch", TopicAuthorizationFailedError)
    async with consumer_for(embedded, "t") as consumer:
        with pytest.raises(TopicAuthorizationFailedError, match="t-0"):
            await consumer.poll(30)
        assert offsets(await take(consumer, 2)) == [0, 1]
