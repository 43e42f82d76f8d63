"""A transaction's offsets in a deleted topic never become positions in the next of that name."""

import asyncio
import contextlib

import pytest

from aiokafkalite import errors
from aiokafkalite._codes import ErrorCode
from tests.consumer.helpers import consumer_for, recreate, soon, take, write
from tests.producer.helpers import transactional
from tests.support.real import unique_name
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("3.1")


@contextlib.asynccontextmanager
async def copying(broker, proxy, topic):
    """Give a consumer that has read three records, and a function that commits them."""

    async def commit():
        async with producer.transaction():
            await producer.send_offsets_to_transaction(records, consumer.group_metadata())

    await write(broker, topic, 3)
    settings = {"group_id": unique_name(), "enable_auto_commit": False}
    async with transactional(proxy) as producer, consumer_for(proxy, **settings) as consumer:
        consumer.assign([(topic, 0)])
        records = await take(consumer, 3)
        yield consumer, commit


async def committed(consumer, topic):
    return await consumer.committed((topic, 0))


@pytest.mark.min_kafka("4.4")
async def test_offsets_that_are_on_their_way_miss_the_new_topic(broker, proxy, topic):
    async with copying(broker, proxy, topic) as (consumer, commit):
        delayed = proxy.hold_request("TxnOffsetCommit")
        committing = asyncio.create_task(commit())
        await delayed.reached()
        await recreate(broker, topic, 10)
        delayed.release()
        with pytest.raises(errors.TransactionAbortedError, match="created again"):
            await soon(committing)
        assert await committed(consumer, topic) is None


async def test_a_retry_by_name_ends_once_the_consumer_has_seen_the_new_topic(broker, proxy, topic):
    proxy.limit_version("TxnOffsetCommit", 5)
    async with copying(broker, proxy, topic) as (consumer, commit):
        busy = proxy.reject("TxnOffsetCommit", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, times=None)
        committing = asyncio.create_task(commit())
        await busy.reached()
        await recreate(broker, topic, 10)
        await take(consumer, 10)
        with pytest.raises(errors.TransactionAbortedError, match="created again"):
            await soon(committing)
        assert await committed(consumer, topic) is None


async def test_offsets_by_name_do_not_wait_for_a_deleted_topic_to_return(broker, proxy, topic):
    proxy.limit_version("TxnOffsetCommit", 5)
    async with copying(broker, proxy, topic) as (_, commit):
        await broker.delete_topic(topic)
        with pytest.raises(errors.TransactionAbortedError, match=topic) as caught:
            await soon(commit())
    assert isinstance(caught.value.__cause__, errors.UnknownTopicOrPartitionError)


@pytest.mark.min_kafka("4.4")
async def test_offsets_by_id_wait_for_a_coordinator_that_is_behind(broker, proxy, topic):
    async with copying(broker, proxy, topic) as (consumer, commit):
        behind = proxy.reject("TxnOffsetCommit", ErrorCode.UNKNOWN_TOPIC_ID, times=2)
        await commit()
        assert [each.version for each in behind.exchanges] == [6, 6]
        assert await eventually(lambda: committed(consumer, topic), 5) == 3
