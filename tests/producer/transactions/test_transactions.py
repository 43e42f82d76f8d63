"""Transactions as an application uses them, with librdkafka or Java judging what was committed."""

import asyncio

import anyio
import pytest

from aiokafkalite import Consumer, Producer, errors
from tests.producer.helpers import (
    FOREVER_MS,
    committed_values,
    numbered,
    transactional,
    turns,
    written_values,
)
from tests.support.real import unique_name
from tests.support.waiting import eventually


class Mistake(Exception):
    pass


async def commit(producer, topic, *values):
    async with producer.transaction():
        await producer.send_many(topic, values)


async def write_then(producer, topic, ending):
    async with producer.transaction():
        await producer.send_and_wait(topic, b"written")
        await ending()


async def fail():
    raise Mistake


async def test_commits_and_aborts_alternate(broker, proxy, topic, protocol):
    other = await broker.create_topic(3)
    async with transactional(proxy, compression_type="lz4") as producer:
        for number, value in enumerate(numbered(6)):
            await producer.begin_transaction()
            await producer.send(topic, value)
            await producer.send(other, value, partition=number // 2)
            await producer.flush()
            await (producer.abort_transaction if number % 2 else producer.commit_transaction)()
    assert await written_values(broker, topic) == numbered(6)
    for each in topic, other:
        assert await committed_values(broker, each) == [b"0", b"2", b"4"]
    is_older = protocol == 1
    assert bool(proxy.requests("AddPartitionsToTxn")) == is_older
    assert {each.version < 12 for each in proxy.requests("Produce")} == {is_older}
    assert {each.version < 5 for each in proxy.requests("EndTxn")} == {is_older}


async def test_java_reads_only_what_was_committed(real_broker, java_peer):
    topic = await real_broker.create_topic()
    async with transactional(real_broker) as producer:
        await commit(producer, topic, b"a")
        with pytest.raises(Mistake):
            await write_then(producer, topic, fail)
        await commit(producer, topic, b"b")
    await committed_values(real_broker, topic)
    settings = {"isolation.level": "read_committed"}
    records = await java_peer.consume(real_broker.bootstrap_servers, topic, settings)
    assert [record.value for record in records] == [b"a", b"b"]


async def test_an_abort_fails_unsent_records_and_leaves_nothing_to_report(broker, proxy, topic):
    async with transactional(proxy, linger_ms=FOREVER_MS) as producer:
        await producer.begin_transaction()
        await producer.send(topic, b"unseen")
        delivery = await producer.send(topic, b"seen")
        await producer.abort_transaction()
        assert isinstance(delivery.exception().cause, errors.TransactionAbortedError)
        assert not delivery.exception().maybe_written
        await producer.flush()
        await commit(producer, topic)
        assert not proxy.requests("EndTxn")
        await commit(producer, topic, b"next")
    assert await written_values(broker, topic) == [b"next"]


async def test_an_exception_or_a_cancellation_aborts(broker, proxy, topic, protocol):
    async def cancel():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def cancel_scope():
        scope.cancel()
        await asyncio.Event().wait()

    async with transactional(proxy) as producer:
        with pytest.raises(Mistake):
            await write_then(producer, topic, fail)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(write_then(producer, topic, cancel))
        with anyio.CancelScope() as scope:
            await write_then(producer, topic, cancel_scope)
        await commit(producer, topic, b"kept")
    assert await written_values(broker, topic) == [b"written"] * 3 + [b"kept"]
    assert await committed_values(broker, topic) == [b"kept"]


async def test_a_commit_outlives_its_cancelled_caller(broker, proxy, topic):
    async with transactional(proxy) as producer:
        held = proxy.hold_reply("Produce")
        task = asyncio.create_task(commit(producer, topic, b"a"))
        await held.reached()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        held.release()
    assert await committed_values(broker, topic) == [b"a"]


async def test_cancelling_at_any_moment_leaves_all_or_nothing(broker, proxy, topic, protocol):
    async def pair(value):
        async with producer.transaction():
            await producer.send_and_wait(topic, value)
            await producer.send(topic, value)

    async with transactional(proxy) as producer:
        for number, value in enumerate(numbered(25)):
            task = asyncio.create_task(pair(value))
            await (turns(number) if number < 8 else asyncio.sleep((number - 8) / 500))
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or task.exception() is None
        await pair(b"last")
    values = await committed_values(broker, topic)
    assert values[::2] == values[1::2]
    assert values[-1] == b"last"


async def test_blocks_take_turns_in_order(broker, proxy, topic):
    async def pair(value):
        async with producer.transaction():
            await producer.send_and_wait(topic, value)
            await asyncio.gather(producer.send(topic, value))  # A task that the block started.
            if value == b"2":
                raise Mistake

    async with transactional(proxy) as producer:
        outcomes = await asyncio.gather(*map(pair, numbered(5)), return_exceptions=True)
    assert [type(each) for each in outcomes if each] == [Mistake]
    assert b"".join(await committed_values(broker, topic)) == b"00113344"


@pytest.mark.parametrize("settings", [{}, {"value_serializer": bytes}], ids=["plain", "serializer"])
async def test_a_send_from_outside_the_block_raises(broker, topic, settings):
    async def outsider():
        await is_open.wait()
        for call in producer.send(topic, b"x"), producer.send_many(topic, [b"x"]):
            with pytest.raises(errors.ClientStateError, match="outside"):
                await call

    is_open = asyncio.Event()
    async with transactional(broker, linger_ms=FOREVER_MS, **settings) as producer:
        with pytest.raises(errors.ClientStateError, match="No transaction is open"):
            await producer.send(topic, b"early")
        task = asyncio.create_task(outsider())
        async with producer.transaction():
            await producer.send(topic, b"a")
            is_open.set()
            await task
        with pytest.raises(errors.ClientStateError, match="No transaction is open"):
            await producer.send(topic, b"late")
    assert await written_values(broker, topic) == [b"a"]


async def test_a_slow_send_cannot_slip_into_the_next_transaction(broker, topic):
    async def serialize(value):
        await may_go_on.wait()
        return value

    may_go_on = asyncio.Event()
    async with transactional(broker, value_serializer=serialize) as producer:
        await producer.begin_transaction()
        calls = producer.send(topic, b"x"), producer.send_many(topic, [b"x"])
        stragglers = asyncio.gather(*calls, return_exceptions=True)
        await turns()
        await producer.abort_transaction()
        await producer.begin_transaction()
        may_go_on.set()
        assert ["transaction ended" in str(each) for each in await stragglers] == [True, True]
        await producer.commit_transaction()
    assert await written_values(broker, topic) == []


async def test_what_a_callback_sends_is_part_of_the_transaction(broker, topic):
    async def follow_up(_metadata, _error):
        with pytest.raises(errors.ClientStateError, match="callback"):
            await producer.begin_transaction()
        await producer.send(topic, b"b")

    async with transactional(broker) as producer, producer.transaction():
        await producer.send(topic, b"a", callback=follow_up)
    assert await committed_values(broker, topic) == [b"a", b"b"]


async def test_dead_letters_get_a_transaction_of_their_own(broker, topic):
    dead = await broker.create_topic()
    settings = {"bootstrap_servers": broker.bootstrap_servers, "auto_offset_reset": "earliest"}
    async with transactional(broker) as producer, Consumer(topic, **settings) as consumer:
        await commit(producer, topic, b"a", b"b")
        processing = asyncio.create_task(
            consumer.process(lambda _: fail(), dead_letter_topic=dead, producer=producer)
        )
        await eventually(lambda: producer.metrics().records_sent == 4 or processing.done())
        await consumer.stop()
        await processing
    assert sorted(await committed_values(broker, dead)) == [b"a", b"b"]


async def test_a_dead_letter_is_not_lost_with_a_transaction_that_was_open(broker, topic):
    async def refuse(_record):
        has_failed.set()
        raise Mistake

    dead, has_failed = await broker.create_topic(), asyncio.Event()
    settings = {"bootstrap_servers": broker.bootstrap_servers, "auto_offset_reset": "earliest"}
    async with transactional(broker) as producer, Consumer(topic, **settings) as consumer:
        await commit(producer, topic, b"a")
        await producer.begin_transaction()
        await producer.send_and_wait(dead, b"unrelated")
        processing = asyncio.create_task(
            consumer.process(refuse, dead_letter_topic=dead, producer=producer)
        )
        await has_failed.wait()
        await turns()
        await producer.flush()
        await producer.abort_transaction()
        await eventually(lambda: producer.metrics().records_sent == 3 or processing.done())
        await consumer.stop()
        await processing
    assert await committed_values(broker, dead) == [b"a"]


async def test_stop_aborts_and_sends_away_those_in_line(broker, proxy, topic):
    async def wait():
        has_written.set()
        await has_stopped.wait()

    has_written, has_stopped = asyncio.Event(), asyncio.Event()
    async with transactional(proxy) as producer:
        holder = asyncio.create_task(write_then(producer, topic, wait))
        waiter = asyncio.create_task(commit(producer, topic, b"never"))
        await has_written.wait()
    with pytest.raises(errors.ClientStateError, match="stop"):
        await waiter
    has_stopped.set()
    with pytest.raises(errors.TransactionAbortedError, match="stopped"):
        await holder
    assert proxy.requests("EndTxn")[-1].reply.error_code == 0
    assert await committed_values(broker, topic) == []


async def test_a_transaction_that_lasts_too_long_is_aborted(broker, proxy, topic, protocol):
    async with transactional(proxy, transaction_timeout_ms=1500) as producer:
        with pytest.raises(errors.TransactionAbortedError, match="transaction_timeout_ms=1500"):
            await write_then(producer, topic, lambda: eventually(lambda: proxy.requests("EndTxn")))
        await commit(producer, topic, b"next")
    assert await committed_values(broker, topic) == [b"next"]


@pytest.mark.parametrize("how", ["wait", "commit", "abort"])
async def test_a_second_producer_fences_the_first(broker, proxy, topic, protocol, how):
    async def go_on():
        await second.start()
        await second.begin_transaction()
        await second.send_and_wait(topic, b"second")
        if how == "wait":
            await first.send_and_wait(topic, b"zombie")
        elif how == "abort":
            raise Mistake

    name = unique_name()
    first, second = (transactional(proxy, transactional_id=name) for _ in range(2))
    async with first:
        with pytest.raises(Mistake if how == "abort" else errors.ProducerFencedError, match=name):
            await write_then(first, topic, go_on)
        with pytest.raises(errors.ProducerFencedError):
            await first.begin_transaction()
    async with second:
        await second.commit_transaction()
    assert await committed_values(broker, topic) == [b"second"]


async def test_calls_out_of_order_say_what_to_do(broker, producer):
    with pytest.raises(errors.ClientStateError, match="needs a producer with a transactional_id"):
        await producer.begin_transaction()
    unstarted = transactional(broker)
    with pytest.raises(errors.ClientStateError, match="not been started"):
        await unstarted.begin_transaction()
    async with unstarted as producer:
        for end in producer.commit_transaction, producer.abort_transaction:
            with pytest.raises(errors.ClientStateError, match="no transaction to end"):
                await end()
        async with producer.transaction():
            with pytest.raises(errors.ClientStateError, match="inside a transaction"):
                await commit(producer, "nested")
            with pytest.raises(errors.ClientStateError, match="leave it to commit"):
                await producer.commit_transaction()
        await producer.begin_transaction()
        with pytest.raises(errors.ClientStateError, match="commit or abort it first"):
            await producer.begin_transaction()
        await producer.commit_transaction()
        with pytest.raises(errors.ClientStateError, match="no transaction to end"):
            await producer.commit_transaction()
        with pytest.raises(errors.ClientStateError, match="was committed"):
            await producer.abort_transaction()


async def test_a_timeout_over_the_brokers_limit_fails_start(broker):
    with pytest.raises(errors.InvalidTransactionTimeoutError, match="transaction_timeout_ms"):
        await transactional(broker, transaction_timeout_ms=2**31 - 1).start()


@pytest.mark.parametrize(
    "settings",
    [{"acks": 1}, {"retries": 0}, {"enable_idempotence": False}, {"transactional_id": ""}],
    ids=str,
)
def test_settings_that_rule_out_transactions_are_refused(settings):
    with pytest.raises(errors.ConfigError, match="transactional_id"):
        Producer(bootstrap_servers="127.0.0.1:1", **{"transactional_id": "a"} | settings)
