"""A transaction stays all or nothing, and is reported truly, when requests and brokers fail."""

import asyncio
import random
from contextlib import closing

import pytest

from aiokafkalite import errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite.testing import EmbeddedKafka
from tests.chaos.targets import RealTarget
from tests.producer.helpers import committed_values, numbered, transactional, wire_batches
from tests.producer.transactions.test_transactions import commit, write_then
from tests.support import jars
from tests.support.embedded import Embedded
from tests.support.proxy import FaultProxy
from tests.support.real import RealKafka, unique_name
from tests.support.waiting import eventually


async def test_a_late_commit_cannot_end_the_next_transaction(broker, proxy, topic, protocol):
    async with transactional(proxy, request_timeout_ms=1000) as producer:
        held = proxy.hold_request("EndTxn")
        await commit(producer, topic, b"T1")
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"T2")
        held.release()
        late = await eventually(lambda: held.exchanges[0].reply)
        await producer.send_and_wait(topic, b"T2")
        await producer.abort_transaction()
    assert late.error_code in (ErrorCode.PRODUCER_FENCED, ErrorCode.INVALID_PRODUCER_EPOCH)
    assert await committed_values(broker, topic) == [b"T1"]


@pytest.mark.min_kafka("4.0")
@pytest.mark.parametrize("has_resigned", [False, True])
async def test_a_coordinator_that_fences_the_present_epoch_is_asked_again(
    broker, proxy, topic, has_resigned
):
    """So answers one that wakes from a pause, and cannot finish the last commit."""
    async with transactional(proxy) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"T1")
        proxy.reject("EndTxn", ErrorCode.PRODUCER_FENCED)
        if has_resigned:
            proxy.set_error("DescribeTransactions", ErrorCode.NOT_COORDINATOR)
        await producer.abort_transaction()
        await commit(producer, topic, b"T2")
    assert await committed_values(broker, topic) == [b"T2"]


@pytest.mark.min_kafka("4.0")
async def test_a_fenced_commit_is_not_in_doubt_because_its_check_was_cut_off(broker, proxy, topic):
    async with transactional(proxy) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"T1")
        proxy.reject("EndTxn", ErrorCode.PRODUCER_FENCED, times=None)
        proxy.drop_reply("DescribeTransactions")
        proxy.set_error("DescribeTransactions", ErrorCode.TRANSACTIONAL_ID_NOT_FOUND, times=None)
        with pytest.raises(errors.ProducerFencedError):
            await producer.commit_transaction()


@pytest.fixture
def older_coordinator(broker):
    """Hiding the feature is not enough: the coordinator itself must lack transaction.version 2."""
    if isinstance(broker, RealKafka):
        if not (2, 5) <= jars.parse_version(jars.KAFKA_VERSION) < (4,):
            pytest.skip("needs Kafka 2.5 to 3.9")
        yield broker
        return
    with EmbeddedKafka(config={"transaction.version": 1}) as kafka, closing(Embedded(kafka)) as it:
        yield it


async def test_a_late_add_that_fences_the_producer_is_named(older_coordinator):
    topic = await older_coordinator.create_topic()
    async with (
        FaultProxy(older_coordinator.bootstrap_servers) as proxy,
        transactional(proxy, request_timeout_ms=1000) as producer,
    ):
        add, init = proxy.hold_request("AddPartitionsToTxn"), proxy.hold_request("InitProducerId")
        await commit(producer, topic, b"T1")
        await init.reached()
        assert await committed_values(older_coordinator, topic) == [b"T1"]
        add.release()
        await eventually(lambda: add.exchanges[0].reply)
        init.release()
        with pytest.raises(errors.ProducerFencedError, match="may have reopened"):
            await producer.begin_transaction()


@pytest.mark.min_kafka("2.5")
async def test_an_epoch_that_was_not_received_is_lost_only_with_its_coordinator(real_cluster):
    topic, name, lost = await real_cluster.create_topic(), unique_name(), []

    def lose_epoch(reply):
        if not reply.error_code:
            lost.append(reply.producer_epoch)
            reply.error_code = ErrorCode.COORDINATOR_NOT_AVAILABLE

    async with FaultProxy(real_cluster.bootstrap_servers) as proxy:
        proxy.edit_reply("ApiVersions", lambda reply: reply.finalized_features.clear(), times=None)
        async with transactional(proxy, transactional_id=name) as producer:
            proxy.drop_reply("EndTxn")
            proxy.edit_reply("InitProducerId", lose_epoch, times=None)
            await commit(producer, topic, b"T1")
            await eventually(lambda: len(lost) >= 2)
            await RealTarget(real_cluster).move_coordinator("__transaction_state", name, 1)
            with pytest.raises(errors.ProducerFencedError, match="whose answer was lost"):
                await producer.begin_transaction()
    assert len(set(lost)) == 1
    assert await committed_values(real_cluster, topic) == [b"T1"]


async def test_a_late_write_cannot_join_the_next_transaction(broker, proxy, topic, protocol):
    async with transactional(proxy, request_timeout_ms=1000) as producer:
        held = proxy.hold_request("Produce")
        await producer.begin_transaction()
        await producer.send(topic, b"T1")
        exchange = await held.reached()
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send_and_wait(topic, b"T2")
            held.release()
            await eventually(lambda: exchange.reply)
    first, *_, last = wire_batches(proxy)
    assert last.epoch > first.epoch
    assert await committed_values(broker, topic) == [b"T2"]


@pytest.mark.parametrize("fault", ["set_error", "reject"])
async def test_an_unknown_server_error_is_not_a_commit(broker, proxy, topic, protocol, fault):
    async with transactional(proxy) as producer:
        getattr(proxy, fault)("EndTxn", ErrorCode.UNKNOWN_SERVER_ERROR)
        with pytest.raises(errors.CommitOutcomeUnknownError, match="UNKNOWN_SERVER_ERROR"):
            await commit(producer, topic, b"a")
        await commit(producer, topic, b"b")
    assert await committed_values(broker, topic) == [b"a", b"b"][fault == "reject" :]


async def test_a_commit_that_timed_out_can_be_waited_for_again(broker, proxy, topic, protocol):
    async with transactional(proxy, max_block_ms=1500) as producer:
        fault = proxy.drop_reply("EndTxn", times=None)
        with pytest.raises(errors.CommitOutcomeUnknownError, match="connection"):
            await commit(producer, topic, b"a")
        fault.release()
        await producer.commit_transaction()
        await commit(producer, topic, b"b")
    assert await committed_values(broker, topic) == [b"a", b"b"]


async def test_waiting_again_does_not_give_another_tasks_outcome(broker, proxy, topic):
    async with transactional(proxy, max_block_ms=1500) as producer:
        held = proxy.hold_request("EndTxn")
        proxy.reject("EndTxn", ErrorCode.TRANSACTION_ABORTABLE)
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await commit(producer, topic, b"mine")
        others = proxy.hold_reply("EndTxn", when=lambda each: each.message.committed)
        other = asyncio.create_task(commit(producer, topic, b"other"))
        held.release()
        await others.reached()
        others.release()
        with pytest.raises(errors.TransactionAbortedError, match="TRANSACTION_ABORTABLE"):
            await producer.commit_transaction()
        await other
    assert await committed_values(broker, topic) == [b"other"]


async def test_an_abort_is_not_hidden_by_another_tasks_block(broker, proxy, topic):
    async def other_task():
        with pytest.raises(errors.TransactionAbortedError):
            await commit(producer, topic, b"never")
        await commit(producer, topic, b"other")

    async with transactional(proxy) as producer:
        proxy.reject("Produce", ErrorCode.INVALID_RECORD)
        others = proxy.hold_reply("EndTxn", when=lambda each: each.message.committed)
        await producer.begin_transaction()
        await eventually((await producer.send(topic, b"mine")).done)
        other = asyncio.create_task(other_task())
        await others.reached()
        others.release()
        with pytest.raises(errors.TransactionAbortedError, match="INVALID_RECORD"):
            await producer.commit_transaction()
        await other
    assert await committed_values(broker, topic) == [b"other"]


async def test_being_fenced_after_a_lost_reply_is_not_called_an_abort(broker, proxy, topic):
    name = unique_name()
    first = transactional(proxy, transactional_id=name)
    await first.start()
    held = proxy.hold_reply("EndTxn")
    committing = asyncio.create_task(commit(first, topic, b"a"))
    await held.reached()
    async with transactional(broker, transactional_id=name):
        proxy.cut()
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await committing
    with pytest.raises(errors.ProducerFencedError):
        await first.stop()
    assert await committed_values(broker, topic) == [b"a"]


async def test_being_fenced_after_a_coordinator_reloaded_is_not_called_an_abort(
    broker, proxy, topic
):
    name = unique_name()
    async with transactional(proxy, transactional_id=name) as first:
        # A coordinator also says this when it begins to reload just after logging the commit.
        reloading = proxy.set_error("EndTxn", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        retry = proxy.hold_request("EndTxn", when=lambda _: reloading.exchanges)
        committing = asyncio.create_task(commit(first, topic, b"a"))
        await retry.reached()
        async with transactional(broker, transactional_id=name):
            retry.release()
        assert await committed_values(broker, topic) == [b"a"]
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await committing
        with pytest.raises(errors.ProducerFencedError):
            await first.stop()


async def test_a_cancelled_commit_that_stop_cuts_short_is_logged(proxy, topic, caplog):
    async with transactional(proxy) as producer:
        held = proxy.hold_reply("EndTxn")
        committing = asyncio.create_task(commit(producer, topic, b"a"))
        await held.reached()
        committing.cancel()
        await asyncio.wait([committing])
        await producer.stop(0)
    assert "may or may not have been committed" in caplog.text


async def test_stop_is_bounded_while_the_coordinator_is_silent(proxy, topic):
    async with transactional(proxy) as producer:
        held = proxy.hold_reply("EndTxn")
        committing = asyncio.create_task(commit(producer, topic, b"a"))
        await held.reached()
        await producer.stop(0.1)
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await committing


async def test_a_failed_record_dooms_its_transaction_even_if_caught(broker, proxy, protocol):
    async def send_too_much():
        with pytest.raises(errors.DeliveryError, match="MESSAGE_TOO_LARGE"):
            await producer.send_and_wait(topic, bytes(5000))
        for call in producer.send(topic, b"more"), producer.flush():
            with pytest.raises(errors.TransactionAbortedError):
                await call

    topic = await broker.create_topic(config={"max.message.bytes": "3000"})
    async with transactional(proxy) as producer:
        with pytest.raises(errors.TransactionAbortedError) as caught:
            await write_then(producer, topic, send_too_much)
        await commit(producer, topic, *numbered(20, 500))  # These have to be split.
    assert caught.value.__cause__.value == bytes(5000)
    assert await committed_values(broker, topic) == numbered(20, 500)


@pytest.mark.parametrize(
    ("api", "code"),
    [
        ("Produce", ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER),
        ("Produce", ErrorCode.INVALID_PRODUCER_EPOCH),
        ("EndTxn", ErrorCode.TRANSACTION_ABORTABLE),
    ],
)
async def test_the_producer_goes_on_after(broker, proxy, topic, protocol, api, code):
    async with transactional(proxy) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"a")
        proxy.reject(api, code)
        await producer.send(topic, b"b")
        with pytest.raises(errors.TransactionAbortedError, match=code.name):
            await producer.commit_transaction()
        await producer.abort_transaction()  # Java's habit does no harm.
        await commit(producer, topic, b"c")
    assert await committed_values(broker, topic) == [b"c"]


async def test_an_abort_nobody_has_heard_of_is_raised_by_the_next_begin(proxy, topic):
    async with transactional(proxy) as producer:
        proxy.reject("Produce", ErrorCode.INVALID_RECORD)
        await producer.begin_transaction()
        await eventually((await producer.send(topic, b"a")).done)
        with pytest.raises(errors.TransactionAbortedError, match="INVALID_RECORD"):
            await producer.begin_transaction()
        await commit(producer, topic, b"b")


async def test_expiry_at_the_coordinator_never_commits(broker, proxy, topic, protocol):
    async with transactional(proxy, transaction_timeout_ms=1500) as producer:
        held = proxy.hold_request("EndTxn")
        committing = asyncio.create_task(commit(producer, topic, b"late"))
        await held.reached()
        assert await committed_values(broker, topic) == []
        held.release()
        # The older protocol has no way to tell an expiry from a successor.
        expected = errors.ProducerFencedError if protocol == 1 else errors.TransactionAbortedError
        with pytest.raises(expected):
            await committing
        if protocol == 2:
            await commit(producer, topic, b"next")
    assert await committed_values(broker, topic) == [b"next"][: protocol - 1]


async def test_without_kip_360_a_renewal_notices_a_producer_in_between(broker, proxy, topic):
    name = unique_name()
    proxy.edit_reply("ApiVersions", lambda reply: reply.finalized_features.clear(), times=None)
    proxy.limit_version("InitProducerId", 2)
    async with transactional(proxy, transactional_id=name) as producer:
        proxy.drop_reply("EndTxn")
        await commit(producer, topic, b"a")
        await commit(producer, topic, b"b")
        proxy.drop_reply("EndTxn")
        held = proxy.hold_request("InitProducerId")
        await commit(producer, topic, b"c")
        await held.reached()
        async with transactional(broker, transactional_id=name):
            held.release()
        with pytest.raises(errors.ProducerFencedError):
            await commit(producer, topic, b"zombie")
    assert await committed_values(broker, topic) == [b"a", b"b", b"c"]


async def test_a_storm_of_faults_never_makes_an_outcome_untrue(broker, proxy, protocol):
    def sometimes(_exchange):
        return chance.random() < 0.08

    chance, expected = random.Random(protocol), []
    topic = await broker.create_topic(3)
    async with transactional(proxy, batch_size=0) as producer:
        which = {"times": None, "when": sometimes}
        for api in "Produce", "AddPartitionsToTxn", "EndTxn":
            proxy.drop_reply(api, **which)
            proxy.drop_request(api, **which)
        proxy.set_error("EndTxn", ErrorCode.NOT_COORDINATOR, **which)
        proxy.reject("Produce", ErrorCode.INVALID_RECORD, **which)
        for value in numbered(40):
            try:
                async with producer.transaction():
                    for partition in 0, 1, 2, 0:
                        await producer.send(topic, value, partition=partition)
                expected += [value] * 4
            except errors.TransactionAbortedError:
                pass
    assert 40 < len(expected) < 160
    assert sorted(await committed_values(broker, topic)) == sorted(expected)


async def test_a_coordinator_that_dies_without_a_word_is_found_again(cluster, cluster_proxy):
    topic = await cluster.create_topic(3, replication_factor=3)
    async with transactional(cluster_proxy) as producer:
        async with producer.transaction():
            for partition in range(3):
                await producer.send_and_wait(topic, b"a", partition=partition)
            coordinator = cluster_proxy.requests("InitProducerId")[-1].node
            await cluster.kill(coordinator)
        await commit(producer, topic, b"b")
    assert cluster_proxy.requests("EndTxn")[-1].node != coordinator
    assert sorted(await committed_values(cluster, topic)) == [b"a", b"a", b"a", b"b"]


async def test_asking_again_learns_what_an_unknown_server_error_hid(broker, proxy, topic, protocol):
    async with transactional(proxy) as producer:
        proxy.set_error("EndTxn", ErrorCode.UNKNOWN_SERVER_ERROR)
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await commit(producer, topic, b"a")
        await producer.commit_transaction()

        proxy.reject("EndTxn", ErrorCode.UNKNOWN_SERVER_ERROR)
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await commit(producer, topic, b"b")
        with pytest.raises(errors.TransactionAbortedError, match="UNKNOWN_SERVER_ERROR"):
            await producer.commit_transaction()

        proxy.reject("EndTxn", ErrorCode.UNKNOWN_SERVER_ERROR)
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await commit(producer, topic, b"c")
        await producer.abort_transaction()
        await commit(producer, topic, b"d")
    assert await committed_values(broker, topic) == [b"a", b"d"]


async def test_asking_again_ends_if_the_outcome_can_never_be_known(proxy, topic):
    async with transactional(proxy) as producer:
        proxy.set_error("EndTxn", ErrorCode.UNKNOWN_SERVER_ERROR)
        proxy.reject(
            "EndTxn", ErrorCode.INVALID_PRODUCER_ID_MAPPING, when=lambda e: not e.message.committed
        )
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await commit(producer, topic, b"a")
        with pytest.raises(errors.CommitOutcomeUnknownError):
            await producer.commit_transaction()
        with pytest.raises(errors.ClientStateError, match="no transaction to end"):
            await producer.commit_transaction()
        await commit(producer, topic, b"b")


@pytest.mark.parametrize("is_answered", [True, False])
async def test_fencing_does_not_hide_a_cancelled_commit(broker, proxy, topic, caplog, is_answered):
    name = unique_name()
    proxy.edit_reply("ApiVersions", lambda reply: reply.finalized_features.clear(), times=None)
    async with transactional(proxy, transactional_id=name) as producer:
        lost = proxy.drop_reply("EndTxn")
        api = "InitProducerId" if is_answered else "EndTxn"
        held = proxy.hold_request(api, when=lambda _: lost.exchanges)
        committing = asyncio.create_task(commit(producer, topic, b"a"))
        await lost.reached()
        committing.cancel()
        await held.reached()
        async with transactional(broker, transactional_id=name):
            held.release()
        await eventually(lambda: "PRODUCER_FENCED" in caplog.text)
        if is_answered:
            await producer.commit_transaction()
        else:
            with pytest.raises(errors.CommitOutcomeUnknownError):
                await producer.commit_transaction()
        with pytest.raises(errors.ProducerFencedError):
            await producer.commit_transaction()
    assert await committed_values(broker, topic) == [b"a"]
