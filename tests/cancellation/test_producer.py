import asyncio
import contextlib
from functools import partial

import pyarrow
import pytest

from aiokafkalite import Admin, GroupMetadata, Producer, TopicPartition
from aiokafkalite.errors import DeliveryError
from tests.cancellation.driver import covers, sweep
from tests.consumer.helpers import consumer_for, to_end, values
from tests.support.real import unique_name
from tests.support.waiting import eventually

SIZE = 1500
TIGHT = {"buffer_memory": 4096, "batch_size": 2048, "max_request_size": 4096}


def producer_for(broker, **settings):
    return Producer(bootstrap_servers=broker.bootstrap_servers, retry_backoff_ms=5, **settings)


def label(cut, number=0):
    return f"{cut}/{number}".encode()


async def slowly(value):
    await asyncio.sleep(0)
    return value.ljust(SIZE)


async def log_of(broker, topic):
    async with consumer_for(broker, topic) as consumer:
        return [value.strip() for value in values(await to_end(consumer))]


@covers("Producer.send")
async def test_a_cancelled_send_has_queued_nothing(broker):
    """A new producer with little room waits for its serializer, for metadata and for memory."""
    topic, queued, called_back = await broker.create_topic(), [], []

    async def send(producer, cut):
        for number in range(4):
            value = label(cut, number)
            await producer.send(topic, value, callback=lambda *_, v=value: called_back.append(v))
            queued.append(value)

    for cut in sweep():
        async with producer_for(broker, value_serializer=slowly, linger_ms=0, **TIGHT) as producer:
            await cut(partial(send, producer, cut))
            await send(producer, f"after {cut}")
    assert await log_of(broker, topic) == queued == called_back


@covers("Producer.send_many", "Producer.send_and_wait")
@pytest.mark.parametrize("method", ["send_many", "send_and_wait"])
async def test_a_cancelled_call_sends_a_prefix_of_its_records_once(broker, method):
    topic, rounds = await broker.create_topic(), []
    for cut in sweep():
        given = [label(cut, number) for number in range(4 if method == "send_many" else 1)]
        argument = given if method == "send_many" else given[0]
        async with producer_for(broker, value_serializer=slowly, linger_ms=0, **TIGHT) as producer:
            await cut(partial(getattr(producer, method), topic, argument))
            await producer.send_many(topic, [b"filler"] * 3 + [b"end"])
        rounds.append((cut, given))
    log = await log_of(broker, topic)
    for cut, given in rounds:
        end = log.index(b"end")
        written, log = log[: end - 3], log[end + 1 :]
        assert written == (given[: len(written)] if cut.was_cancelled else given), cut
    assert log == []


@covers("Producer.send_arrow")
async def test_a_cancelled_table_sends_a_prefix_of_its_rows_once(broker):
    topic, rounds = await broker.create_topic(), []
    for cut in sweep():
        given = [label(cut, number).ljust(SIZE // 2) for number in range(7)]
        async with producer_for(broker, linger_ms=0, **TIGHT) as producer:
            await cut(partial(producer.send_arrow, topic, pyarrow.table({"value": given})))
            await producer.send(topic, b"end")
        rounds.append((cut, [each.strip() for each in given]))
    log = await log_of(broker, topic)
    for cut, given in rounds:
        end = log.index(b"end")
        written, log = log[:end], log[end + 1 :]
        assert written == (given[: len(written)] if cut.was_cancelled else given), cut
    assert log == []


@covers("Delivery.__await__", "Producer.flush")
@pytest.mark.parametrize("wait", ["delivery", "flush"])
async def test_a_cancelled_wait_affects_that_waiter_alone(broker, wait):
    topic, sent = await broker.create_topic(), []
    async with producer_for(broker) as producer:
        for offset, cut in enumerate(sweep()):
            sent.append(label(cut))
            delivery = await producer.send(topic, sent[-1], callback=lambda *_: asyncio.sleep(0))
            other = asyncio.ensure_future(delivery)
            await cut(producer.flush if wait == "flush" else lambda d=delivery: d)
            assert (await other).offset == (await delivery).offset == offset
    assert await log_of(broker, topic) == sent


@pytest.mark.parametrize("wait", ["delivery", "flush", "stop"])
async def test_a_failure_is_not_lost_with_a_cancelled_waiter(embedded_broker, wait):
    topic = await embedded_broker.create_topic()
    embedded_broker.kafka.fail("Produce", "INVALID_RECORD", times=None)
    for cut in sweep():
        producer, errors = await producer_for(embedded_broker).__aenter__(), []
        delivery = await producer.send(topic, b"refused")
        try:
            await cut(
                partial(lambda d: d, delivery) if wait == "delivery" else getattr(producer, wait)
            )
        except DeliveryError as error:
            errors.append(error)
        try:
            await producer.stop()
        except DeliveryError as error:
            errors.append(error)
        assert len(errors) == 1, cut


async def test_a_cancelled_stop_still_delivers(broker):
    topic, sent = await broker.create_topic(), []
    for cut in sweep():
        async with producer_for(broker, linger_ms=10_000) as producer:
            sent.append(label(cut))
            delivery = await producer.send(topic, sent[-1])
            await cut(producer.stop)
            await eventually(delivery.done)
    assert await log_of(broker, topic) == sent


class Ledger:
    """Each transaction writes two records and commits its own number as a group's offset."""

    def __init__(self, producer, admin, topic):
        self.producer, self.admin, self.topic = producer, admin, topic
        self.place, self.group = TopicPartition(topic, 0), unique_name("group")
        self.number = 0
        self.committed = []

    async def write(self):
        self.number += 1
        await self.producer.send_many(self.topic, [b"%d" % self.number] * 2)
        offsets = {self.place: self.number}
        await self.producer.send_offsets_to_transaction(offsets, GroupMetadata(self.group))

    def expect(self):
        self.committed.append(self.number)

    async def check(self, broker):
        async def is_complete():
            return (await log_of(broker, self.topic))[-1:] == [b"end"]

        async def offset_agrees():
            found = await self.admin.group_offsets(self.group)
            return [each.offset for each in found.values()] == self.committed[-1:]

        async with self.producer.transaction():
            await self.producer.send(self.topic, b"end")
        await eventually(is_complete)
        expected = [b"%d" % number for number in self.committed for _ in range(2)]
        assert await log_of(broker, self.topic) == [*expected, b"end"]
        await eventually(offset_agrees)


@pytest.fixture
async def ledger(broker):
    async with (
        producer_for(broker, transactional_id=unique_name("payments")) as producer,
        Admin(bootstrap_servers=broker.bootstrap_servers) as admin,
    ):
        yield Ledger(producer, admin, await broker.create_topic())


@covers("Producer.transaction")
async def test_a_cancelled_block_commits_only_if_its_body_ended(broker, ledger):
    async def block():
        async with ledger.producer.transaction():
            await ledger.write()
            ledger.expect()

    for cut in sweep():
        await cut(block)
    await ledger.check(broker)


async def test_a_block_cancelled_as_it_aborts_commits_nothing(broker, ledger):
    async def block():
        with contextlib.suppress(KeyError):
            async with ledger.producer.transaction():
                await ledger.write()
                raise KeyError

    for cut in sweep():
        await cut(block)
    await ledger.check(broker)


@covers("Producer.begin_transaction", "Producer.commit_transaction")
async def test_a_cancelled_commit_ends_and_a_cancelled_begin_opens_nothing(broker, ledger):
    producer = ledger.producer

    async def commit_and_begin(steps):
        await producer.commit_transaction()
        steps.append("committed")
        await producer.begin_transaction()

    await producer.begin_transaction()
    for cut in sweep():
        await ledger.write()
        ledger.expect()
        await cut(partial(commit_and_begin, steps := []))
        if not steps and cut.way == "asyncio":
            await producer.commit_transaction()  # It may be waited for again, but need not be.
        if cut.was_cancelled:
            await producer.begin_transaction()
    await producer.abort_transaction()
    await ledger.check(broker)


@covers("Producer.abort_transaction")
async def test_a_cancelled_abort_still_aborts(broker, ledger):
    producer = ledger.producer

    async def abort_and_begin():
        await producer.abort_transaction()
        await producer.begin_transaction()

    await producer.begin_transaction()
    for cut in sweep():
        await ledger.write()
        await cut(abort_and_begin)
        if cut.was_cancelled:
            await producer.begin_transaction()
    await producer.abort_transaction()
    await ledger.check(broker)


async def test_a_begin_cancelled_while_it_waits_its_turn_opens_nothing(broker, ledger):
    async def block(opened):
        async with ledger.producer.transaction():
            opened.set()
            await ledger.write()
            ledger.expect()

    for cut in sweep():
        earlier = asyncio.create_task(block(opened := asyncio.Event()))
        await opened.wait()
        await cut(ledger.producer.begin_transaction)
        await earlier
        if not cut.was_cancelled:
            await ledger.producer.abort_transaction()
    await ledger.check(broker)


@covers("Producer.send_offsets_to_transaction")
async def test_offsets_stay_in_the_transaction_when_their_call_is_cancelled(broker, ledger):
    producer, group = ledger.producer, GroupMetadata(ledger.group)
    for offset, cut in enumerate(sweep()):
        await producer.begin_transaction()
        await cut(partial(producer.send_offsets_to_transaction, {ledger.place: offset}, group))
        await producer.commit_transaction()

        async def is_committed(offset=offset):
            found = await ledger.admin.group_offsets(ledger.group)
            return [each.offset for each in found.values()] == [offset]

        await eventually(is_committed)
