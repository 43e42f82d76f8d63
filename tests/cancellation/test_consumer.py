import asyncio
import contextlib
from functools import partial
from types import SimpleNamespace

import pyarrow
import pytest

from aiokafkalite import TopicPartition
from tests.cancellation.driver import covers, sweep
from tests.consumer.helpers import consumer_for, offsets, soon, take, to_end, write
from tests.support.real import unique_name

COUNT = 3
EVERY_OFFSET = list(range(COUNT))


@pytest.fixture
async def place(broker):
    topic = await broker.create_topic()
    await write(broker, topic, COUNT)
    return TopicPartition(topic, 0)


def member(broker, *topics, **settings):
    settings = {"group_id": unique_name("group"), "enable_auto_commit": False} | settings
    return consumer_for(broker, *topics, fetch_max_wait_ms=1, **settings)


def assigned(broker, place, **settings):
    consumer = member(broker, **settings)
    consumer.assign([place])
    return consumer


async def slowly(data):
    await asyncio.sleep(0)
    return data


async def by_poll(consumer, seen):
    while len(seen) < COUNT:
        seen += await consumer.poll(30, 2)


async def by_poll_arrow(consumer, seen):
    while len(seen) < COUNT:
        rows = pyarrow.record_batch(await consumer.poll_arrow(30, 2))
        seen += [SimpleNamespace(**row) for row in rows.to_pylist()]


async def by_getmany(consumer, seen):
    while len(seen) < COUNT:
        for records in (await consumer.getmany(timeout_ms=30_000, max_records=2)).values():
            seen += records


async def by_getone(consumer, seen):
    while len(seen) < COUNT:
        seen.append(await consumer.getone())


async def by_iteration(consumer, seen):
    while len(seen) < COUNT:
        seen.append(await anext(consumer))


async def until_end(consumer, seen):
    async for record in consumer.until_end():
        seen.append(record)


@covers("Consumer.poll_arrow")
@covers(*(f"Consumer.{name}" for name in ("poll", "getmany", "getone", "__anext__", "until_end")))
@pytest.mark.parametrize("deserializer", [None, slowly], ids=["raw", "async"])
@pytest.mark.parametrize(
    "read", [by_poll, by_poll_arrow, by_getmany, by_getone, by_iteration, until_end]
)
async def test_a_cancelled_read_consumes_nothing(broker, place, read, deserializer):
    async with assigned(broker, place, value_deserializer=deserializer) as consumer:
        for cut in sweep():
            await consumer.seek_to_beginning()
            await cut(partial(read, consumer, seen := []))
            assert await consumer.position(place) == len(seen), cut
            await soon(read(consumer, seen))
            assert offsets(seen) == EVERY_OFFSET, cut


@covers("Consumer.wait_for_assignment")
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
async def test_a_member_cancelled_as_it_joins_reads_everything(embedded_broker, protocol):
    topic = await embedded_broker.create_topic()
    await write(embedded_broker, topic, COUNT)

    async def join_and_read(consumer, seen):
        await consumer.wait_for_assignment()
        await by_poll(consumer, seen)

    for cut in sweep():
        async with member(embedded_broker, topic, group_protocol=protocol) as consumer:
            await cut(partial(join_and_read, consumer, seen := []))
            await soon(join_and_read(consumer, seen))
            assert offsets(seen) == EVERY_OFFSET, cut


class Enough(Exception):
    pass


@covers("Consumer.process")
async def test_a_cancelled_process_commits_and_skips_no_unfinished_record(broker, place):
    async def process(consumer, finished):
        async def handle(record):
            await asyncio.sleep(0)
            if record.offset == COUNT - 1:
                raise Enough
            finished.append(record.offset)

        with contextlib.suppress(Enough):
            await consumer.process(handle, ordering="partition")

    async with assigned(broker, place) as consumer:
        for cut in sweep():
            await consumer.seek_to_beginning()
            await consumer.commit({place: 0})
            await cut(partial(process, consumer, finished := []))
            await consumer.commit()
            assert await consumer.committed(place) == len(finished), cut
            await soon(process(consumer, finished))
            assert finished + offsets(await to_end(consumer)) == EVERY_OFFSET, cut


@covers("Consumer.process_batches")
async def test_cancelled_batches_commit_and_skip_no_unfinished_record(broker, place):
    async def process(consumer, finished):
        async def handle(records):
            await asyncio.sleep(0)
            if records[-1].offset == COUNT - 1:
                raise Enough
            finished.extend(offsets(records))

        with contextlib.suppress(Enough):
            await consumer.process_batches(handle, max_records=2, max_wait=0)

    async with assigned(broker, place) as consumer:
        for cut in sweep():
            await consumer.seek_to_beginning()
            await consumer.commit({place: 0})
            await cut(partial(process, consumer, finished := []))
            await consumer.commit()
            assert await consumer.committed(place) == len(finished), cut
            await soon(process(consumer, finished))
            assert finished + offsets(await to_end(consumer)) == EVERY_OFFSET, cut


async def test_a_process_cancelled_inside_any_handler_resumes_at_that_record(broker, place):
    async def process(consumer, finished, stuck_at, is_stuck):
        async def handle(record):
            if record.offset == stuck_at:
                is_stuck.set()
                await asyncio.Event().wait()
            finished.append(record.offset)

        await consumer.process(handle, ordering="partition")

    async with assigned(broker, place) as consumer:
        for offset in EVERY_OFFSET:
            await consumer.seek_to_beginning()
            finished, is_stuck = [], asyncio.Event()
            task = asyncio.create_task(process(consumer, finished, offset, is_stuck))
            await soon(is_stuck.wait())
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
            assert finished + offsets(await to_end(consumer)) == EVERY_OFFSET


@covers("Consumer.commit", "Consumer.commit_sync")
@pytest.mark.parametrize("method", ["commit", "commit_sync"])
async def test_a_cancelled_commit_never_overtakes_a_later_one(broker, place, method):
    async with assigned(broker, place) as consumer:
        for number, cut in enumerate(sweep()):
            earlier = consumer.commit_async({place: 3 * number})
            await cut(partial(getattr(consumer, method), {place: 3 * number + 1}))
            await consumer.commit({place: 3 * number + 2})
            assert earlier.exception() is None
            assert await consumer.committed(place) == 3 * number + 2, cut


@covers("CommitHandle.__await__")
async def test_a_cancelled_wait_leaves_its_commit_alone(broker, place):
    async with assigned(broker, place) as consumer:
        for number, cut in enumerate(sweep()):
            calls = []
            handle = consumer.commit_async({place: number}, lambda _, e, c=calls: c.append(e))
            await cut(lambda handle=handle: handle)
            assert (await handle)[place].offset == await consumer.committed(place) == number
            assert calls == [None]


async def test_a_cancelled_stop_still_commits(broker, place):
    group = unique_name("group")
    for number, cut in enumerate(sweep()):
        async with assigned(broker, place, group_id=group) as consumer:
            consumer.commit_async({place: number})
            await cut(consumer.stop)
        async with assigned(broker, place, group_id=group) as consumer:
            assert await consumer.committed(place) == number, cut


QUESTIONS = {
    "beginning_offsets": lambda place: [[place]],
    "committed": lambda place: [place],
    "committed_offsets": lambda place: [],
    "end_offsets": lambda place: [[place]],
    "lag": lambda place: [],
    "offsets_for_times": lambda place: [{place: 0}],
    "position": lambda place: [place],
}


@covers(*(f"Consumer.{name}" for name in QUESTIONS))
@pytest.mark.parametrize("name", QUESTIONS)
async def test_a_cancelled_question_changes_neither_answer_nor_position(broker, place, name):
    group, arguments = unique_name("group"), QUESTIONS[name](place)
    async with assigned(broker, place, group_id=group) as consumer:
        await consumer.commit({place: 1})
    async with assigned(broker, place, group_id=group) as consumer:
        answer = await getattr(consumer, name)(*arguments)
    for cut in sweep():
        async with assigned(broker, place, group_id=group) as consumer:
            ask = partial(getattr(consumer, name), *arguments)
            assert await cut(ask) == (None if cut.was_cancelled else answer)
            assert await ask() == answer
            assert offsets(await take(consumer, COUNT - 1)) == EVERY_OFFSET[1:]


SEEKS = {
    "seek_to_beginning": ([], 0),
    "seek_to_committed": ([], 1),
    "seek_to_end": ([], COUNT),
    "seek_to_timestamp": ([0], 0),
}


@covers(*(f"Consumer.{name}" for name in SEEKS))
@pytest.mark.parametrize("name", SEEKS)
async def test_a_cancelled_seek_happens_wholly_or_not_at_all(broker, place, name):
    arguments, target = SEEKS[name]
    async with assigned(broker, place) as consumer:
        await consumer.commit({place: 1})
        for cut in sweep():
            consumer.seek(place, 2)
            await cut(partial(getattr(consumer, name), *arguments))
            position = await consumer.position(place)
            assert position == target or (cut.was_cancelled and position == 2), cut
            assert offsets(await to_end(consumer)) == EVERY_OFFSET[position:], cut
