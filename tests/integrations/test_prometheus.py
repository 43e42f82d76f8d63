"""`KafkaCollector`, scraped as Prometheus does it: from another thread."""

import asyncio
import subprocess
import sys

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from aiokafkalite import Admin, Client, Consumer, Producer
from aiokafkalite.errors import ArgumentTypeError
from aiokafkalite.integrations.prometheus import KafkaCollector
from tests.integrations.test_service import reading, service_for
from tests.support.extras import install_advice
from tests.support.waiting import eventually

CLIENT = {"client_id": "aiokafkalite"}


def registry_for(*sources):
    registry = CollectorRegistry()
    registry.register(KafkaCollector(*sources))
    return registry


async def test_a_service_s_lag_counts_records_in_stuck_handlers(broker):
    topic, service, gate = await broker.create_topic(2), service_for(broker), asyncio.Event()
    service.handler(reading(topic))(lambda record: gate.wait())
    registry = registry_for(service)

    def lag():
        labels = {"group": topic, "topic": topic, "partition": "1"}
        return registry.get_sample_value("aiokafkalite_consumer_lag", labels)

    assert lag() is None
    async with service.running():
        for _ in range(3):
            await service.producer.send(topic, b"order", partition=1)
        running = "aiokafkalite_consumer_handlers_running", {"group": topic, **CLIENT}
        await eventually(lambda: registry.get_sample_value(*running) == 3)
        assert await asyncio.to_thread(lag) == 3
        gate.set()
        await eventually(lambda: lag() == 0)
    assert lag() is None


async def test_clients_with_the_same_labels_add_up_and_a_shared_pool_counts_once(broker):
    topic = await broker.create_topic()
    async with (
        Client(bootstrap_servers=broker.bootstrap_servers) as client,
        Producer(client=client) as first,
        Producer(client=client) as second,
        Admin(client=client) as admin,
    ):
        for producer in (first, second):
            await producer.send_and_wait(topic, b"order")
        value = registry_for(client, first, second, second, admin).get_sample_value
        assert value("aiokafkalite_producer_records_sent_total", CLIENT) == 2
        assert value("aiokafkalite_network_connections", CLIENT) == client.metrics().connections


async def test_scrapes_succeed_while_the_loop_changes_everything(embedded_broker):
    topic = await embedded_broker.create_topic(50)
    servers, interval = embedded_broker.bootstrap_servers, sys.getswitchinterval()
    async with (
        Producer(bootstrap_servers=servers, linger_ms=0) as producer,
        Consumer(bootstrap_servers=servers, auto_offset_reset="earliest") as consumer,
    ):
        registry = registry_for(producer, consumer)
        sys.setswitchinterval(1e-5)
        try:
            scraping = asyncio.get_running_loop().run_in_executor(
                None, lambda: [generate_latest(registry) for _ in range(150)]
            )
            count = 0
            while not scraping.done():
                count = count % 50 + 1
                consumer.assign([(topic, index) for index in range(count)])
                for index in range(count):
                    await producer.send(topic, b"order", partition=index)
                await consumer.poll(0)
        finally:
            sys.setswitchinterval(interval)
        assert b"aiokafkalite_producer_records_pending{" in scraping.result()[-1]


def test_a_list_of_clients_is_refused():
    with pytest.raises(ArgumentTypeError, match="argument of its own"):
        KafkaCollector([Client(bootstrap_servers="localhost:9092")])


def test_a_missing_library_names_its_extra():
    program = (
        "import sys; sys.modules['prometheus_client'] = None;"
        "import aiokafkalite.integrations.prometheus"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert install_advice("prometheus") in result.stderr
