"""A group's offsets as part of a transaction, and the fencing of members that are gone."""

import asyncio

import pytest

from aiokafkalite import Consumer, OffsetAndMetadata, TopicPartition, errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite.types import GroupMetadata
from tests.producer.helpers import committed_values, numbered, producer_for, transactional
from tests.support.real import unique_name
from tests.support.waiting import eventually


@pytest.fixture
async def member(broker, topic):
    """Makes consumers of one group, on a topic that holds 0 to 4."""
    async with producer_for(broker) as producer:
        await producer.send_many(topic, numbered(5))
    group = {"group_id": unique_name(), "enable_auto_commit": False}
    return lambda kafka=broker, **settings: Consumer(
        topic,
        bootstrap_servers=kafka.bootstrap_servers,
        auto_offset_reset="earliest",
        **group | settings,
    )


async def copy(producer, output, offsets, group):
    async with producer.transaction():
        await producer.send(output, b"copy")
        await producer.send_offsets_to_transaction(offsets, group())


async def test_offsets_count_only_if_the_transaction_commits(proxy, topic, protocol, member):
    async def send(offsets, end):
        await producer.begin_transaction()
        await producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
        await end()

    async def arrives_at(offset):
        async def is_there():  # Brokers before 2.5 answer without waiting for the marker.
            found = (await consumer.committed_offsets())[place] if await committed() else ()
            return found[:2] == offset

        await eventually(is_there, 5)

    def committed():
        return consumer.committed(place)

    place = TopicPartition(topic, 0)
    async with transactional(proxy) as producer, member() as consumer:
        records = await consumer.poll(30)
        proxy.reject("TxnOffsetCommit", ErrorCode.NOT_COORDINATOR)
        await send({place: 1}, producer.commit_transaction)
        await arrives_at((1, ""))
        await send({place: OffsetAndMetadata(2, "note")}, producer.commit_transaction)
        await arrives_at((2, "note"))
        await send(records[2], producer.commit_transaction)
        await arrives_at((3, ""))
        await send(records[::-1], producer.commit_transaction)
        await arrives_at((5, ""))
        # Last, since older brokers can apply one transaction's outcome to the next (KAFKA-17507).
        await send({place: 4}, producer.abort_transaction)
        assert await committed() == 5
    assert bool(proxy.requests("AddOffsetsToTxn")) == (protocol == 1)
    assert {each.version < 5 for each in proxy.requests("TxnOffsetCommit")} == {protocol == 1}


@pytest.mark.min_kafka("4.0")  # for the fix of KAFKA-17507
async def test_a_commit_right_after_an_abort_stores_only_its_own_offsets(
    broker, proxy, topic, protocol, member
):
    aborted, kept = TopicPartition(await broker.create_topic(), 0), TopicPartition(topic, 0)
    async with transactional(proxy) as producer, member() as consumer:
        await consumer.poll(30)
        ends = {aborted: producer.abort_transaction, kept: producer.commit_transaction}
        for place, end in ends.items():
            await producer.begin_transaction()
            await producer.send_offsets_to_transaction({place: 2}, consumer.group_metadata())
            await end()
        assert await consumer.committed(kept) == 2
        assert await consumer.committed(aborted) is None


async def test_a_commit_waits_for_offsets_whose_caller_was_cancelled(proxy, topic, member):
    place = TopicPartition(topic, 0)
    async with transactional(proxy) as producer, member() as consumer:
        await consumer.poll(30)
        fault = proxy.reject("TxnOffsetCommit", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, times=5)
        async with producer.transaction():
            call = producer.send_offsets_to_transaction({place: 3}, consumer.group_metadata())
            sending = asyncio.create_task(call)
            await fault.reached()
            sending.cancel()
        assert await eventually(lambda: consumer.committed(place), 5) == 3


async def test_a_late_copy_of_earlier_offsets_cannot_undo_later_ones(
    proxy, topic, protocol, member
):
    async def advance(*offsets):
        late = proxy.hold_request("TxnOffsetCommit")
        async with producer.transaction():
            sending = asyncio.create_task(send(offsets[0]))
            exchange = await late.reached()
            await sending
            # Behind the marker, an older broker would let the copy open a transaction (KIP-890).
            ending, ends = proxy.hold_request("EndTxn"), len(proxy.requests("EndTxn"))
            sending = asyncio.create_task(send(offsets[1]))
            await eventually(lambda: sending.done() or len(proxy.requests("EndTxn")) > ends)
            late.release()
            await eventually(lambda: exchange.reply)
            ending.release()
            await sending

    def send(offset):
        return producer.send_offsets_to_transaction({place: offset}, consumer.group_metadata())

    place = TopicPartition(topic, 0)
    async with transactional(proxy, request_timeout_ms=1000) as producer, member() as consumer:
        await consumer.poll(30)
        await advance(1, 1)
        with pytest.raises(errors.TransactionAbortedError, match="could still replace"):
            await advance(2, 4)
        assert await eventually(lambda: consumer.committed(place), 5) == 1


@pytest.mark.min_kafka("2.5")
async def test_the_next_owner_waits_for_the_offsets_of_an_open_transaction(proxy, protocol, member):
    async with transactional(proxy) as producer, member(proxy) as second:
        second.unsubscribe()
        async with producer.transaction():
            async with member() as first:
                records = await first.poll(30, 3)
                await producer.send_offsets_to_transaction(records, first.group_metadata())
            second.subscribe([records[0].topic])
            reading = asyncio.create_task(second.poll(30))
            await eventually(lambda: len(proxy.requests("OffsetFetch")) > 1 or reading.done())
            assert not reading.done()
        assert [record.value for record in await reading] == [b"3", b"4"]


@pytest.mark.min_kafka("2.5")
@pytest.mark.parametrize("given", ["records", "old membership", "present membership"])
async def test_an_evicted_member_is_fenced(broker, proxy, topic, member, given):
    output, place = await broker.create_topic(), TopicPartition(topic, 0)
    async with transactional(proxy) as producer, member(max_poll_interval_ms=500) as evicted:
        records = await evicted.poll(30)
        before = evicted.group_metadata()
        await eventually(lambda: not evicted.assignment())
        async with member() as successor:
            assert (await successor.poll(30))[0].offset == 0
            offsets = records if given == "records" else {place: 5}
            group = (lambda: before) if given == "old membership" else evicted.group_metadata
            with pytest.raises(errors.TransactionAbortedError):
                await copy(producer, output, offsets, group)
            assert await successor.committed(place) is None
            await copy(producer, output, {place: 5}, successor.group_metadata)
    assert await committed_values(broker, output) == [b"copy"]


@pytest.mark.min_kafka("4.0")
async def test_a_kip_848_member_can_commit(broker, proxy, topic, protocol, member):
    output = await broker.create_topic()
    async with transactional(proxy) as producer, member(group_protocol="consumer") as consumer:
        await copy(producer, output, await consumer.poll(30), consumer.group_metadata)
        assert await consumer.committed(TopicPartition(topic, 0)) == 5


@pytest.mark.min_kafka("4.0")
@pytest.mark.parametrize("wrong", [{"generation_id": 99}, {"group_id": "no such group"}])
@pytest.mark.parametrize("version", [5, 6])
async def test_a_stale_member_gets_one_error_from_every_version(proxy, member, wrong, version):
    proxy.limit_version("TxnOffsetCommit", version)
    async with transactional(proxy) as producer, member(group_protocol="consumer") as consumer:
        records, stale = await consumer.poll(30), consumer.group_metadata()._replace(**wrong)
        with pytest.raises(errors.TransactionAbortedError) as caught:
            async with producer.transaction():
                await producer.send_offsets_to_transaction(records, stale)
    assert caught.value.__cause__.code == ErrorCode.ILLEGAL_GENERATION


async def test_bad_arguments_leave_the_transaction_open(broker, topic):
    group, place = GroupMetadata("group"), TopicPartition(topic, 0)
    async with transactional(broker) as producer, producer.transaction():
        for offsets, metadata, problem in [
            ({place: 1}, "group", r"consumer\.group_metadata"),
            ({place: 1}, GroupMetadata(""), "no consumer group"),
            ({place: -1}, group, "An offset"),
            ({topic: 1}, group, "TopicPartition"),
            ([1], group, "list of records"),
            (None, group, "list of records"),
        ]:
            with pytest.raises((errors.ArgumentError, errors.ArgumentTypeError), match=problem):
                await producer.send_offsets_to_transaction(offsets, metadata)
        await producer.send_offsets_to_transaction([], group)
        await producer.send(topic, b"a")
    assert await committed_values(broker, topic) == [b"a"]
