"""Share consumers in a service, with Prometheus and OpenTelemetry."""

import pytest
from prometheus_client import CollectorRegistry

from aiokafkalite import Client, ShareConsumer
from aiokafkalite.errors import ArgumentTypeError, ClientStateError
from aiokafkalite.integrations import KafkaService
from aiokafkalite.integrations.opentelemetry import TracedShareConsumer
from aiokafkalite.integrations.prometheus import KafkaCollector
from tests.integrations.test_opentelemetry import Telemetry
from tests.share.queues import make_queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.min_kafka("4.2")


def service_on(broker):
    return KafkaService(lambda: Client(bootstrap_servers=broker.bootstrap_servers))


async def test_a_service_runs_a_share_consumer_which_reports_its_work(broker):
    queue, dead = await make_queue(broker), await broker.create_topic()
    service, telemetry, registry = service_on(broker), Telemetry(broker), CollectorRegistry()
    registry.register(KafkaCollector(service))

    def worker(client):
        made = TracedShareConsumer(queue.topic, client=client, group_id=queue.group)
        return made.with_providers(*telemetry._providers)

    @service.handler(worker, retries=1, retry_delays=0, dead_letter_topic=dead)
    async def work(record):
        int(record.value)

    def total(name):
        labels = {"group": queue.group, "client_id": "aiokafkalite"}
        return registry.get_sample_value(f"aiokafkalite_share_consumer_{name}_total", labels)

    async with service.running(), telemetry.producer() as producer:
        await producer.send_many(queue.topic, [b"1", b"bad"])
        await eventually(lambda: total("records_accepted") == total("records_rejected") == 1)
        assert (total("records_released"), total("records_dead_lettered")) == (1, 1)
        await service.check()
    (sent,), handled = (telemetry.spans(f"{name} {queue.topic}") for name in ("send", "process"))
    assert {span.context.trace_id for span in handled} == {sent.context.trace_id}
    assert [span.attributes["aiokafkalite.delivery_count"] for span in handled] == [1, 1, 2]
    assert telemetry.total("messaging.client.consumed.messages") == 3
    assert telemetry.total("aiokafkalite.share.accepted") == 1


async def test_a_share_consumer_is_started_again_and_becomes_ready(broker):
    queue, service = await make_queue(broker, 1), service_on(broker)
    faults, seen = [ValueError("only once")], []

    def decode(data):
        if faults:
            raise faults.pop()
        return data

    def worker(client):
        settings = {"group_id": queue.group, "value_deserializer": decode, "fetch_max_wait_ms": 20}
        return ShareConsumer(queue.topic, client=client, **settings)

    async def is_ready():
        try:
            await service.check()
        except ClientStateError:
            return False
        return True

    service.handler(worker, restart=True)(seen.append)
    async with service.running():
        await eventually(lambda: seen)
        await eventually(is_ready)
    assert [record.delivery_count for record in seen] == [2]


async def test_options_of_a_consumer_group_fail_the_start(broker):
    queue, service = await make_queue(broker), service_on(broker)
    service.handler(
        lambda client: ShareConsumer(queue.topic, client=client, group_id=queue.group),
        ordering="key",
    )(print)
    with pytest.raises(ArgumentTypeError, match="leave out ordering"):
        async with service.running():
            pass
