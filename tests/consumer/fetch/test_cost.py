"""An event costs in proportion to itself, and no reply makes fetches come faster than back-off."""

import asyncio
import itertools

import pytest

from aiokafkalite import Producer, TopicPartition
from aiokafkalite._consumer.state.partition import PartitionState
from aiokafkalite._protocol.messages.fetch import PartitionData
from aiokafkalite.testing import EmbeddedKafka
from tests.consumer.helpers import answers, consumer_for, soon, take, to_end, write
from tests.support.waiting import eventually

WIDTH = 400


@pytest.fixture
def looks(monkeypatch):
    """Grows by one each time that any part looks at any partition's target or pause."""
    looks = []

    def counted(name):
        return property(
            lambda state: looks.append(1) or vars(state)[name],
            lambda state, value: vars(state).update({name: value}),
        )

    for name in ("target", "is_paused"):
        monkeypatch.setattr(PartitionState, name, counted(name), raising=False)
    return looks


async def a_record(consumer, producer, partition):
    await producer.send_and_wait("wide", b"x", partition=partition.partition)
    await take(consumer, 1)


async def a_chosen_record(consumer, producer, partition):
    await producer.send_and_wait("wide", b"x", partition=partition.partition)
    await soon(consumer.getone(partition))


async def a_seek(consumer, producer, partition):
    consumer.seek(partition, 0)
    await consumer.ping()


async def a_pause(consumer, producer, partition):
    consumer.pause(partition)
    await consumer.ping()
    consumer.resume(partition)


@pytest.mark.parametrize("event", [a_record, a_chosen_record, a_seek, a_pause])
async def test_an_event_in_one_partition_looks_at_no_others(embedded, looks, event):
    embedded.create_topic("wide", WIDTH)
    async with (
        consumer_for(embedded, "wide") as consumer,
        Producer(bootstrap_servers=embedded.bootstrap_servers) as producer,
    ):
        await eventually(lambda: len(consumer.metrics().lag) == WIDTH)
        await embedded.wait_for_requests("Fetch", embedded.request_count("Fetch") + 2)
        looks.clear()
        for index in range(20):
            await event(consumer, producer, TopicPartition("wide", index))
        assert 0 < len(looks) < 4 * WIDTH


async def test_until_end_and_process_look_at_each_partition_a_few_times(embedded, looks):
    embedded.create_topic("wide", WIDTH)
    await write(embedded, "wide", 2, range(WIDTH))
    async with consumer_for(embedded, "wide") as consumer:
        assert len(await to_end(consumer)) == 2 * WIDTH
    assert len(looks) < 60 * WIDTH

    looks.clear()
    done = []

    async def handler(record):
        await asyncio.sleep(0)
        done.append(record)
        if len(done) == 2 * WIDTH:
            await consumer.stop()

    async with consumer_for(embedded, "wide") as consumer:
        await soon(consumer.process(handler, concurrency=1, max_ahead=1))
    assert len(looks) < 80 * WIDTH


def nothing(reply, turn):
    reply.responses = []


def no_records(reply, turn):
    for answer in answers(reply):
        answer.records = b""


def a_cut_batch_every_other_time(reply, turn):
    for answer in answers(reply):
        answer.records = answer.records[: 30 * (turn % 2)]


def another_partition(reply, turn):
    for topic in reply.responses:
        topic.partitions = [PartitionData(partition_index=9, records=topic.partitions[0].records)]


def a_lost_session_every_other_time(reply, turn):
    reply.responses, reply.error_code = [], 70 * (turn % 2)


def replicas_that_point_at_each_other(reply, turn):
    for answer in answers(reply):
        answer.records, answer.preferred_read_replica = b"", 1 + turn % 3


def ever_newer_leaders(reply, turn):
    for answer in answers(reply):
        answer.records, answer.error_code = b"", 6
        answer.current_leader.leader_id, answer.current_leader.leader_epoch = 1 + turn % 3, turn + 1


@pytest.mark.parametrize(
    "change",
    [
        nothing,
        no_records,
        a_cut_batch_every_other_time,
        another_partition,
        a_lost_session_every_other_time,
        replicas_that_point_at_each_other,
        ever_newer_leaders,
    ],
)
async def test_no_reply_makes_fetches_come_faster_than_the_back_off(change):
    turns = itertools.count()
    settings = {"retry_backoff_ms": 100, "retry_backoff_max_ms": 1000, "fetch_max_wait_ms": 500}
    async with EmbeddedKafka(brokers=3, topics=["t"]) as kafka:
        await write(kafka, "t", 1)  # The broker has a record, so it answers at once.
        kafka.rewrite("Fetch", lambda reply: change(reply, next(turns)), times=None)
        async with consumer_for(kafka, "t", **settings):
            await kafka.wait_for_requests("Fetch")
            began = asyncio.get_running_loop().time()
            await kafka.wait_for_requests("Fetch", 6)
            assert asyncio.get_running_loop().time() - began > 0.15
