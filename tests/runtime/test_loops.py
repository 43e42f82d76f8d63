"""Calls from another loop or thread are refused at once, and the client goes on."""

import asyncio
import inspect
import threading

import pytest
import uvloop

from aiokafkalite import Admin, Client, Consumer, Producer, TopicPartition
from aiokafkalite._records.loops import handover
from aiokafkalite.errors import ClientStateError
from aiokafkalite.integrations import KafkaService
from aiokafkalite.serializers import Json
from tests.producer.helpers import FOREVER_MS, numbered

TOPIC = "orders"


@pytest.fixture(params=[asyncio, uvloop], ids=["asyncio", "uvloop"])
def runner(request):
    with asyncio.Runner(loop_factory=request.param.new_event_loop) as runner:
        yield runner


@pytest.fixture
def kafka(embedded_broker):
    embedded_broker.kafka.create_topic(TOPIC)
    return {"bootstrap_servers": embedded_broker.bootstrap_servers}


async def refusals(calls):
    async def refusal(call):
        with pytest.raises(ClientStateError) as caught:  # noqa: PT012
            if inspect.isawaitable(result := call()):
                async with asyncio.timeout(10):
                    await result
        return str(caught.value)

    return [await refusal(call) for call in calls]


def in_a_thread(work):
    """The caller's loop stands still meanwhile, in the middle of its time slices."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), name="elsewhere")
    thread.start()
    thread.join()
    return results[0]


class Clients:
    async def start(self, kafka):
        self.client = await Client(**kafka).__aenter__()
        shared = {"client": self.client}
        self.admin = Admin(**shared)
        self.producer = Producer(**shared, linger_ms=FOREVER_MS)
        self.typed = Producer(**shared, value_serializer=Json())
        self.transactional = Producer(**shared, transactional_id="one")
        self.consumer = Consumer(TOPIC, group_id="group", auto_offset_reset="earliest", **shared)
        for each in (self.admin, self.producer, self.typed, self.transactional, self.consumer):
            await each.start()
        await self.producer.send_many(TOPIC, numbered(5))
        await self.producer.flush()
        await self.transactional.begin_transaction()
        self.records = aiter(self.consumer)
        await anext(self.records)
        self.commit = self.consumer.commit_async()
        self.delivery = await self.producer.send(TOPIC, b"lingering")

    def calls(self):
        return [
            lambda: self.producer.send(TOPIC, b"stray"),
            lambda: anext(self.records),
            lambda: anext(self.consumer),
            lambda: self.delivery,
            lambda: self.delivery.add_done_callback(print),
            lambda: self.producer.send_many(TOPIC, [b"stray"]),
            lambda: self.typed.send(TOPIC, "stray"),
            lambda: self.transactional.send(TOPIC, b"stray"),
            lambda: self.consumer.seek(TopicPartition(TOPIC, 0), 0),
            lambda: self.consumer.process(print),
            lambda: Producer(client=self.client).start(),
            self.transactional.commit_transaction,
            self.producer.flush,
            self.consumer.poll,
            self.consumer.commit_async,
            self.admin.list_topics,
            *(each.start for each in (self.client, self.admin, self.producer, self.consumer)),
            *(each.stop for each in (self.client, self.admin, self.producer, self.consumer)),
        ]

    async def finish(self):
        await self.transactional.commit_transaction()
        await self.producer.flush()
        rest = [(await anext(self.records)).value for _ in range(5)]
        await self.client.stop()
        assert rest == [*numbered(5)[1:], b"lingering"]


def test_another_thread_is_refused_even_within_a_time_slice(runner, kafka, monkeypatch):
    monkeypatch.setattr("aiokafkalite._consumer.read.reader._TIME_SLICE", 600)
    monkeypatch.setattr("aiokafkalite._producer.buffer.admission._SLICE_NANOSECONDS", 600 * 10**9)

    async def main():
        await (clients := Clients()).start(kafka)
        assert isinstance(clients.records, handover.Iteration)
        calls = [*clients.calls(), lambda: clients.commit]
        messages = in_a_thread(lambda: asyncio.run(refusals(calls)))
        assert all(
            "'elsewhere'" in each and "run_coroutine_threadsafe" in each for each in messages
        )
        assert in_a_thread(clients.consumer.metrics).assigned_partitions == 1
        await clients.finish()

    runner.run(main())


def test_another_loop_is_refused(runner, kafka, monkeypatch):
    monkeypatch.setattr("aiokafkalite._consumer.read.reader._TIME_SLICE", 0)
    monkeypatch.setattr("aiokafkalite._producer.buffer.admission._SLICE_NANOSECONDS", 600 * 10**9)
    runner.run((clients := Clients()).start(kafka))
    messages = asyncio.run(refusals(clients.calls()))
    assert all("another event loop, which is not running" in each for each in messages)
    # Between two runs of its own loop, nothing stands in the way of a plain call.
    clients.consumer.resume(TopicPartition(TOPIC, 0))
    runner.run(clients.finish())


@pytest.mark.parametrize("kind", [Producer, Consumer, Admin, Client])
def test_a_second_asyncio_run_is_told_of_the_first(kafka, kind):
    client = kind(**kafka)
    asyncio.run(client.start())
    for message in asyncio.run(refusals([client.ping, client.start])):
        assert "another event loop, which is closed" in message
    asyncio.run(client.stop())


def test_a_service_s_check_is_refused_on_another_loop(runner, kafka):
    service = KafkaService(lambda: Client(**kafka))

    async def main():
        async with service.running():
            [message] = in_a_thread(lambda: asyncio.run(refusals([service.check])))
            assert "'elsewhere'" in message
            await service.check()

    runner.run(main())
