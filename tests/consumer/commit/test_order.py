"""Commits take effect in the order of the calls, whatever happens to their requests."""

import asyncio

import pytest

from aiokafkalite import TopicPartition
from aiokafkalite.errors import ClientStateError, CommitFailedError, KafkaTimeoutError
from tests.consumer.group.scenes import sent_offsets, take
from tests.support.waiting import eventually

REQUEST_TIMED_OUT, NOT_COORDINATOR, GROUP_AUTHORIZATION_FAILED = 7, 16, 30


class Reports(list):
    """A commit callback that keeps the offsets, and the type of any error."""

    def __call__(self, offsets, error):
        self.append((*(each.offset for each in offsets.values()), error and type(error).__name__))


async def committer(scene, **settings):
    (partition,) = await scene.create()
    consumer = await scene.subscribed(enable_auto_commit=False, **settings)
    await consumer.wait_for_assignment()
    return consumer, partition


FATES = {
    "refused": lambda proxy: proxy.reject("OffsetCommit", GROUP_AUTHORIZATION_FAILED),
    "misdirected": lambda proxy: proxy.reject("OffsetCommit", NOT_COORDINATOR),
    "dropped": lambda proxy: proxy.drop_request("OffsetCommit"),
    "unanswered": lambda proxy: proxy.drop_reply("OffsetCommit"),
    "timed out": lambda proxy: proxy.set_error("OffsetCommit", REQUEST_TIMED_OUT),
    "delayed": lambda proxy: proxy.delay_request("OffsetCommit", 0.05),
}


async def test_an_older_commit_never_overtakes_a_newer_one(proxied, proxy):
    consumer, partition = await committer(proxied)
    for turn, (fate, order) in enumerate(FATES.items()):
        older, newer = 10_000 * turn + 2000, 10_000 * turn + 3000
        reports, before = Reports(), len(sent_offsets(proxy))
        gate = proxy.hold_request("OffsetCommit")
        order(proxy)
        consumer.commit_async({partition: older}, reports)
        await gate.reached()
        last = consumer.commit_async({partition: newer}, reports)
        gate.release()
        await last

        error = "GroupAuthorizationFailedError" if fate == "refused" else None
        assert reports == [(older, error), (newer, None)], fate
        assert sent_offsets(proxy)[before:] == [{0: older}, {0: newer}], fate
        assert await proxied.committed() == {0: newer}, fate


@pytest.mark.parametrize("repair", ["stop", "next commit"])
async def test_a_commit_that_is_applied_late_is_overwritten_again(proxied, proxy, repair):
    zero, one = await proxied.create(2)
    consumer = await proxied.subscribed(enable_auto_commit=False, request_timeout_ms=400)
    await consumer.wait_for_assignment()
    reports, stray = Reports(), proxy.hold_request("OffsetCommit")
    consumer.commit_async({zero: 2000}, reports)
    await stray.reached()
    await consumer.commit_async({zero: 3000}, reports)
    assert reports == [(2000, None), (3000, None)]
    assert await proxied.committed() == {0: 3000}

    stray.release()
    await proxied.reaches({0: 2000})
    await (consumer.stop() if repair == "stop" else consumer.commit({one: 1}))
    assert (await proxied.committed())[0] == 3000


async def test_a_commit_from_before_subscribing_is_not_repeated_as_a_member(classic, proxy):
    (own,) = await classic.create()
    foreign = TopicPartition(await classic.broker.create_topic(), 0)
    consumer = await classic.idle(enable_auto_commit=False)
    proxy.drop_reply("OffsetCommit")
    await consumer.commit({foreign: 5})
    consumer.subscribe(own.topic)
    await consumer.wait_for_assignment()
    owner = await classic.subscribed(topics=foreign.topic, enable_auto_commit=False)
    await owner.wait_for_assignment()
    await owner.commit({foreign: 100})
    await consumer.commit({own: 1})
    assert await owner.committed(foreign) == 100


async def test_a_commit_from_before_subscribing_is_not_retried_as_a_member(proxied, proxy):
    (own,) = await proxied.create()
    foreign = TopicPartition(await proxied.broker.create_topic(), 0)
    owner = await proxied.subscribed(topics=foreign.topic, enable_auto_commit=False)
    await owner.wait_for_assignment()
    await owner.commit({foreign: 100})
    consumer = await proxied.assigned([foreign], enable_auto_commit=False)
    proxy.reject("OffsetCommit", NOT_COORDINATOR, times=8)
    late = consumer.commit_async({foreign: 5})
    consumer.unsubscribe()
    consumer.subscribe(own.topic)
    await consumer.wait_for_assignment()
    await eventually(late.done)
    assert await owner.committed(foreign) == 100
    assert "from outside the group" in str(late.exception())


async def test_waiting_commits_are_merged_and_a_sync_one_settles_them_first(classic, proxy):
    consumer, partition = await committer(classic)
    reports, held = Reports(), proxy.hold_reply("OffsetCommit")

    async def slowly(offsets, error):
        await asyncio.sleep(0.01)
        reports(offsets, error)

    first = consumer.commit_async({partition: 1}, slowly)
    await held.reached()
    for offset in (9, 5, 7):
        consumer.commit_async({partition: offset}, reports)
    with pytest.raises(ClientStateError, match="under way"):
        first.result()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(first, 0.01)
    held.release()
    await consumer.commit({partition: 3})
    assert reports == [(1, None), (9, None), (5, None), (7, None)]
    assert sent_offsets(proxy) == [{0: 1}, {0: 3}]
    assert await first == await first == first.result()


async def test_stop_settles_commits_and_runs_their_callbacks(classic, proxy):
    consumer, partition = await committer(classic)
    reports = Reports()
    proxy.reject("OffsetCommit", NOT_COORDINATOR, times=2)
    consumer.commit_async({partition: 4}, reports)
    await consumer.stop()
    assert reports == [(4, None)]
    assert await classic.committed() == {0: 4}


async def test_a_commit_that_outlasts_stop_is_reported_as_failed(classic, proxy):
    consumer, partition = await committer(classic)
    reports = Reports()
    proxy.hold_request("OffsetCommit")
    handle = consumer.commit_async({partition: 4}, reports)
    await consumer.stop(timeout=0.1)
    assert reports == [(4, "ClientStateError")]
    with pytest.raises(ClientStateError, match="stopped before"):
        await handle


async def test_a_sync_commit_retries_until_its_timeout_and_not_after(classic, proxy):
    consumer, partition = await committer(classic)
    refusals = proxy.reject("OffsetCommit", NOT_COORDINATOR, times=None)
    with pytest.raises(KafkaTimeoutError, match="NOT_COORDINATOR"):
        await consumer.commit({partition: 4}, timeout=0.3)
    assert len(refusals.exchanges) > 1
    await classic.heartbeats(proxy, 2)
    refusals.release()
    await classic.heartbeats(proxy)
    await consumer.stop()
    assert await classic.committed() == {}


async def test_a_cancelled_commit_goes_on(classic, proxy):
    consumer, partition = await committer(classic)
    held = proxy.hold_request("OffsetCommit")
    waiter = asyncio.create_task(consumer.commit({partition: 4}))
    await held.reached()
    waiter.cancel()
    held.release()
    assert await consumer.committed(partition) == 4


async def test_callbacks_that_raise_harm_no_other(classic, caplog):
    consumer, partition = await committer(classic)
    reports = Reports()

    async def cancelled(offsets, error):
        raise asyncio.CancelledError

    consumer.commit_async({partition: 1}, lambda offsets, error: 1 / 0)
    consumer.commit_async({partition: 2}, cancelled)
    await consumer.commit_async({partition: 3}, reports)
    assert reports == [(3, None)]
    assert caplog.text.count("A commit callback failed") == 2


async def test_a_callback_may_commit_and_stop(classic):
    consumer, partition = await committer(classic)

    async def go_on(offsets, error):
        await consumer.commit({partition: 2})
        await consumer.commit_async({partition: 3})
        await consumer.stop()

    consumer.commit_async({partition: 1}, go_on)
    async with asyncio.timeout(5):
        assert [record async for record in consumer] == []
        await consumer.stop()
    assert await classic.committed() == {0: 3}


async def test_a_commit_that_races_a_revocation_keeps_what_it_can(scene):
    partitions = await scene.create(2, records=3)
    first = await scene.member(enable_auto_commit=False)
    await eventually(lambda: len(first.records) == 6)
    records = list(first.records)
    second = await scene.member(enable_auto_commit=False)
    await scene.balanced([first, second], 1, 1)
    (kept,), (moved,) = first.assignment(), second.assignment()

    for both in (records, dict.fromkeys(partitions, 3)):
        with pytest.raises(CommitFailedError, match=str(moved)) as caught:
            await first.consumer.commit(both)
        assert caught.value.partitions == [moved]
        assert await scene.committed() == {kept.partition: 3}
    await scene.fill([kept], 1)
    await eventually(lambda: len(first.records) == 7)

    # Records of an earlier period of ownership stay stale when the partition comes back.
    await second.consumer.commit({moved: 100})
    await second.leave(commit=False)
    await scene.balanced([first], 2)
    with pytest.raises(CommitFailedError):
        await first.consumer.commit(records)
    assert await first.consumer.committed(moved) == 100


async def test_a_commit_during_a_graceful_revocation_does_not_fail(proxied, proxy):
    await proxied.create(2, records=3)
    first = await proxied.member()
    await eventually(lambda: len(first.records) == 6)
    last_commit = proxy.hold_reply("OffsetCommit")
    await proxied.member()
    await last_commit.reached()
    proxy.reject("OffsetCommit", NOT_COORDINATOR)
    handle = first.consumer.commit_async()
    last_commit.release()
    assert len(await handle) == 1
    assert await proxied.committed() == {0: 3, 1: 3}


async def test_a_commit_says_so_when_the_records_in_hand_were_lost_and_regained(scene):
    await scene.create(1, records=3)
    consumer = await scene.subscribed()
    await take(consumer, 3)
    rebalances = consumer.metrics().rebalances
    await scene.evict()
    await eventually(lambda: consumer.metrics().rebalances > rebalances and consumer.assignment())
    await consumer.seek_to_committed()
    with pytest.raises(CommitFailedError):
        await consumer.commit()
