import asyncio
import contextvars
import gc
import itertools
import math
import warnings

import anyio
import pytest

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite.errors import ClientStateError, DeliveryError, KafkaConnectionError
from tests.cancellation.driver import cancelled_after
from tests.net.helpers import dead_address
from tests.support.waiting import eventually

TOPIC = "orders"
ROLES = {
    "client": Client,
    "producer": Producer,
    "consumer": lambda **settings: Consumer(TOPIC, group_id="group", **settings),
}


@pytest.fixture
def kafka(embedded_broker):
    embedded_broker.kafka.create_topic(TOPIC)
    return embedded_broker.kafka


@pytest.fixture(params=ROLES)
def make(request, kafka):
    role = ROLES[request.param]
    return lambda **changes: role(**{"bootstrap_servers": kafka.bootstrap_servers} | changes)


def is_alone():
    return asyncio.all_tasks() == {asyncio.current_task()}


def test_a_constructor_needs_no_loop_and_does_no_io():
    for role in ROLES.values():
        assert repr(role(bootstrap_servers="gone.invalid:1")).endswith(" gone.invalid:1 new>")


async def test_use_outside_the_running_state_is_refused(make):
    client = make()
    with pytest.raises(ClientStateError, match="not been started"):
        await client.ping()
    async with client:
        await client.ping()
    assert is_alone()
    for call in (client.ping, client.start):
        with pytest.raises(ClientStateError, match="has been stopped"):
            await call()


async def test_any_tasks_may_start_and_stop_it_any_number_of_times(make):
    client = make()
    await asyncio.gather(*(client.start() for _ in range(3)))
    await client.ping()
    await asyncio.gather(client.stop(math.inf), client.stop(math.inf))
    await client.stop()
    assert is_alone()


async def test_a_failed_start_may_be_tried_again(make, kafka):
    kafka.stop_broker(1)
    client = make(bootstrap_timeout_ms=1000)
    failures = await asyncio.gather(client.start(), client.start(), return_exceptions=True)
    assert [type(failure) for failure in failures] == [KafkaConnectionError] * 2
    assert is_alone()
    kafka.start_broker(1)
    async with client:
        await client.ping()


@pytest.mark.parametrize("way", ["asyncio", "anyio"])
async def test_a_start_cancelled_at_any_point_leaves_nothing_and_may_be_repeated(make, way):
    for turns in itertools.count():
        client = make()
        was_cancelled = await cancelled_after(turns + turns**3 // 5000, way, client.start)
        if was_cancelled and turns % 2:
            await eventually(is_alone)
        async with client:
            await client.ping()
        if not was_cancelled:
            break


async def test_a_start_cancelled_as_it_succeeds_is_undone(make):
    client = make()
    starting = asyncio.create_task(client.start())
    stop_listening = client._lifecycle.changed.listen(starting.cancel)
    await asyncio.wait([starting])
    stop_listening()
    assert starting.cancelled()
    await eventually(is_alone)
    async with client:
        await client.ping()


async def test_one_starter_s_cancellation_does_not_fail_another(make, kafka):
    client, held = make(), kafka.hold("Metadata")
    first, second = (asyncio.create_task(client.start()) for _ in range(2))
    await held.wait()
    first.cancel()
    held.release()
    await second
    await client.stop()


@pytest.mark.parametrize("way", ["asyncio", "anyio"])
async def test_a_stop_cancelled_at_any_point_still_finishes(make, way):
    for turns in itertools.count(1):
        client = await make().__aenter__()
        was_cancelled = await cancelled_after(turns + turns**3 // 100, way, client.stop)
        await eventually(lambda client=client: repr(client).endswith("stopped>"))
        assert is_alone()
        if not was_cancelled:
            break


async def test_a_cancelled_block_still_delivers_what_it_sent(kafka):
    with anyio.CancelScope() as scope:
        async with Producer(bootstrap_servers=kafka.bootstrap_servers) as producer:
            await producer.send(TOPIC, b"last words")
            scope.cancel()
            await asyncio.Event().wait()
    await producer.stop()
    assert len(kafka.records(TOPIC)) == 1


async def test_a_stop_ends_a_start_that_hangs(make):
    with dead_address(silent=True) as address:
        client = make(bootstrap_servers=address, bootstrap_timeout_ms=600_000)
        starting = asyncio.create_task(client.start())
        await eventually(lambda: "starting" in repr(client))
        await client.stop()
        with pytest.raises(ClientStateError, match="stopped"):
            await starting


async def test_a_stop_ends_calls_that_wait(make, kafka):
    async with make() as client:
        held = kafka.hold("Metadata", times=None)
        calls = asyncio.gather(
            client.ping(600), client.partitions_for("any", 600), return_exceptions=True
        )
        await held.wait()
        await client.stop(0.1)
    assert [type(error) for error in await calls] == [ClientStateError] * 2


async def test_the_earliest_of_two_deadlines_holds(kafka, caplog):
    producer = await Producer(bootstrap_servers=kafka.bootstrap_servers).__aenter__()
    held = kafka.hold("Produce")
    await producer.send(TOPIC, b"unanswered")
    patient = asyncio.create_task(producer.stop(600))
    await held.wait()
    outcomes = await asyncio.gather(patient, producer.stop(0), return_exceptions=True)
    assert any(isinstance(outcome, DeliveryError) for outcome in outcomes)
    assert is_alone()
    assert "ignores its cancellation" not in caplog.text


async def test_a_background_failure_fails_calls_but_neither_cancels_nor_wraps(make):
    async def fail():
        raise ZeroDivisionError

    async def use(client):
        async with client:
            client._lifecycle.host.spawn(fail)
            await eventually(is_alone)
            with pytest.raises(ZeroDivisionError):
                await client.ping()
            raise KeyError("the user's own")

    with pytest.raises(KeyError):
        await use(make())


async def test_a_failure_that_no_call_saw_is_raised_by_stop(make):
    client = await make().__aenter__()
    client._lifecycle.host.spawn(lambda: 1 / 0)
    await eventually(is_alone)
    with pytest.raises(ZeroDivisionError):
        await client.stop()
    await client.stop()


async def test_background_work_does_not_inherit_the_caller_s_variables(kafka):
    request, seen = contextvars.ContextVar("request", default=None), []
    request.set("the starter's")
    async with Producer(bootstrap_servers=kafka.bootstrap_servers) as producer:
        await producer.send(TOPIC, b"x", callback=lambda *_: seen.append(request.get()))
    assert seen == [None]


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("stops", [True, False])
def test_the_end_of_asyncio_run_closes_a_running_client(make, loop, stops):
    client, errors = make(), []

    async def serve(started):
        await client.start()
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            if stops:
                await client.stop(600)

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        task = asyncio.create_task(serve(started := asyncio.Event()))
        await started.wait()
        return task

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with asyncio.Runner(loop_factory=pytest.importorskip(loop).new_event_loop) as runner:
            task = runner.run(main())
        assert task.cancelled()
        assert repr(client).endswith("stopped>")
        client = task = None
        gc.collect()
    assert errors == []
    assert [str(warning.message) for warning in caught] == []


@pytest.mark.parametrize("role", ROLES)
async def test_300_starts_and_stops_leave_nothing(broker, role):
    topic = await broker.create_topic()
    make = ROLES[role] if role != "consumer" else lambda **settings: Consumer(topic, **settings)
    for _ in range(300):
        async with make(bootstrap_servers=broker.bootstrap_servers):
            pass
        assert is_alone()
