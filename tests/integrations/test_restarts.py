"""Which failures a `KafkaService` outlasts, and what its readiness says meanwhile."""

import asyncio

import pytest

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite.errors import ClientStateError
from aiokafkalite.integrations import KafkaService
from aiokafkalite.serializers import Avro, SchemaRegistry
from aiokafkalite.testing import EmbeddedRegistry
from tests.integrations.test_service import reading, service_for
from tests.support.waiting import eventually

ORDER = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "int"}]}


async def trouble(service):
    try:
        await service.check(30)
    except ClientStateError as error:
        return str(error)
    return ""


async def becomes(service, words):
    async def has_become():
        found = await trouble(service)
        return words in found if words else not found

    await eventually(has_become)


async def test_a_registry_outage_is_outlasted_and_no_record_is_blamed(broker):
    topic, dead, handled = await broker.create_topic(), await broker.create_topic(), []
    service = service_for(broker)
    async with EmbeddedRegistry() as registry:

        def avro(**options):
            return Avro(ORDER, registry=SchemaRegistry(registry.url, **options))

        def orders(client):
            settings = {"group_id": topic, "auto_offset_reset": "earliest"}
            return Consumer(topic, client=client, value_deserializer=avro(timeout=1), **settings)

        service.handler(orders, dead_letter_topic=dead)(handled.append)
        servers = broker.bootstrap_servers
        async with Producer(bootstrap_servers=servers, value_serializer=avro()) as producer:
            await producer.send(topic, {"id": 1})
        outage = registry.fail(503, times=None)
        async with service.running():
            await becomes(service, "is restarting after SchemaRegistryError")
            outage.release()
            await becomes(service, "")
            assert [record.value for record in handled] == [{"id": 1}]
            assert service.producer.metrics().records_sent == 0


async def test_a_handler_s_send_that_meets_an_outage_is_tried_again(broker, proxy):
    source, sink = await broker.create_topic(), await broker.create_topic()
    service = KafkaService(
        lambda: Client(bootstrap_servers=proxy.bootstrap_servers),
        lambda client: Producer(client=client, request_timeout_ms=1000, delivery_timeout_ms=1100),
    )

    @service.handler(reading(source))
    async def forward(record):
        await service.producer.send_and_wait(sink, record.value)

    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        await producer.send(source, b"order")
    outage = proxy.reject("Produce", 19, times=None)  # NOT_ENOUGH_REPLICAS
    async with service.running():
        await becomes(service, "is restarting after DeliveryError")
        outage.release()
        await becomes(service, "")
        assert service.producer.metrics().records_sent == 1


@pytest.mark.parametrize("has_group", [True, False])
async def test_restart_outlasts_any_error_and_skips_nothing_under_latest(broker, has_group):
    topic, service = await broker.create_topic(), service_for(broker)
    made, attempts, repaired = [], [], asyncio.Event()

    def latest(client):
        made.append(Consumer(topic, client=client, group_id=topic if has_group else None))
        return made[-1]

    @service.handler(latest, restart=True)
    async def flaky(record):
        attempts.append(record.offset)
        if len(attempts) < 3:
            raise LookupError
        await repaired.wait()

    async with service.running():
        await made[0].seek_to_end()
        await service.producer.send(topic, b"order")
        await eventually(lambda: attempts == [0, 0, 0])
        # Running again is not enough, while the record that failed is still unfinished.
        assert "is restarting after LookupError" in await trouble(service)
        repaired.set()
        await becomes(service, "")
    assert len(made) == (3 if has_group else 1)


async def test_shutdown_does_not_wait_out_a_back_off(embedded_broker, monkeypatch):
    monkeypatch.setattr("aiokafkalite.integrations._supervision._FIRST_PAUSE_MS", 30_000)
    topic, service = (
        await embedded_broker.create_topic(),
        service_for(embedded_broker, restart=True),
    )
    service.handler(reading(topic))(lambda record: 1 / 0)
    async with asyncio.timeout(20), service.running():
        await service.producer.send(topic, b"order")
        await becomes(service, "is restarting after ZeroDivisionError")
