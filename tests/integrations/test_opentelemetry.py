"""Spans, context in headers and metrics, seen through the SDK's in-memory exporters."""

import asyncio
import subprocess
import sys

import httpx
import pyarrow
import pytest
from fastapi import FastAPI
from opentelemetry import baggage, context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from aiokafkalite import Client, Producer
from aiokafkalite.errors import ArgumentTypeError, DeliveryError
from aiokafkalite.integrations import KafkaService
from aiokafkalite.integrations.opentelemetry import TracedConsumer, TracedProducer
from tests.support.extras import install_advice
from tests.support.waiting import eventually


class Telemetry:
    def __init__(self, broker):
        self._servers = {"bootstrap_servers": broker.bootstrap_servers}
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracing = TracerProvider(shutdown_on_exit=False)
        tracing.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._providers = tracing, MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = tracing.get_tracer("application")

    def producer(self, **settings):
        return TracedProducer(**settings or self._servers).with_providers(*self._providers)

    def consumer(self, topic, **settings):
        return TracedConsumer(
            topic, group_id=topic, auto_offset_reset="earliest", **settings or self._servers
        ).with_providers(*self._providers)

    def spans(self, name):
        return [span for span in self._exporter.get_finished_spans() if span.name == name]

    def points(self, name):
        (resource,) = self._reader.get_metrics_data().resource_metrics
        metrics = [metric for scope in resource.scope_metrics for metric in scope.metrics]
        return [point for each in metrics if each.name == name for point in each.data.data_points]

    def total(self, name):
        return sum(point.value for point in self.points(name))


@pytest.fixture
def telemetry(broker):
    return Telemetry(broker)


async def test_one_trace_runs_from_the_request_through_kafka_to_the_handler(broker, telemetry):
    topic, app, tracer = await broker.create_topic(), FastAPI(), telemetry.tracer
    service = KafkaService(
        lambda: Client(bootstrap_servers=broker.bootstrap_servers),
        lambda client: telemetry.producer(client=client),
    )

    @service.handler(lambda client: telemetry.consumer(topic, client=client))
    async def bill(record):
        with tracer.start_as_current_span("charge"):
            pass

    @app.middleware("http")
    async def trace_request(request, call_next):
        caller = TraceContextTextMapPropagator().extract(request.headers)
        with tracer.start_as_current_span("POST /orders", caller, SpanKind.SERVER):
            return await call_next(request)

    @app.post("/orders")
    async def post():
        await service.producer.send(topic, b"order")

    trace_id = 0x4BF92F3577B34DA6A3CE929D0E0E4736
    headers = {"traceparent": f"00-{trace_id:032x}-00f067aa0ba902b7-01"}
    transport = httpx.ASGITransport(app)
    async with service.running(), httpx.AsyncClient(transport=transport) as http:
        await http.post("http://app/orders", headers=headers)
        await eventually(lambda: telemetry.spans(f"process {topic}"))

    names = "POST /orders", f"send {topic}", f"process {topic}", "charge"
    (request,), (send,), (process,), (charge,) = map(telemetry.spans, names)
    assert {span.context.trace_id for span in (request, send, process, charge)} == {trace_id}
    assert [span.parent.span_id for span in (send, process, charge)] == [
        span.context.span_id for span in (request, send, process)
    ]
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    host, port = broker.bootstrap_servers.split(":")
    common = {
        "server.address": host,
        "server.port": int(port),
        "messaging.system": "kafka",
        "messaging.client.id": "aiokafkalite",
        "messaging.destination.name": topic,
        "messaging.destination.partition.id": "0",
        "messaging.kafka.offset": 0,
    }
    assert send.attributes == common | {
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
    }
    assert process.attributes == common | {
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": topic,
    }


async def test_headers_are_kept_stale_context_is_replaced_and_baggage_arrives(broker, telemetry):
    topic = await broker.create_topic()
    async with telemetry.producer() as producer, telemetry.consumer(topic) as consumer:
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        await producer.send(topic, b"v", headers={"traceparent": "stale", "mine": "kept"})
        context.detach(token)
        record = await consumer.getone()
        with consumer.span(record):
            assert baggage.get_baggage("tenant") == "acme"
        assert baggage.get_baggage("tenant") is None
    assert sorted(name for name, _ in record.headers) == ["baggage", "mine", "traceparent"]
    (send,), (process,) = telemetry.spans(f"send {topic}"), telemetry.spans(f"process {topic}")
    assert process.parent.span_id == process.links[0].context.span_id == send.context.span_id


async def test_a_record_with_junk_for_a_context_starts_its_own_trace(broker, telemetry):
    topic = await broker.create_topic()
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        await producer.send(topic, b"v", headers=[("traceparent", b"\xff\xfe"), ("baggage", None)])
    async with telemetry.consumer(topic) as consumer:
        with telemetry.tracer.start_as_current_span("start-up"), pytest.raises(LookupError):
            await consumer.process(lambda record: {}[record.value])
    (process,) = telemetry.spans(f"process {topic}")
    assert process.parent is None
    assert (process.status.status_code, process.attributes["error.type"]) == (
        StatusCode.ERROR,
        "KeyError",
    )


async def test_a_traced_failure_marks_its_span_and_is_still_raised_by_flush(broker, telemetry):
    topic = await broker.create_topic(config={"max.message.bytes": "300"})
    async with telemetry.producer() as producer:
        with pytest.raises(ArgumentTypeError):
            await producer.send(topic, 5)
        await producer.send(topic, bytes(400))
        await eventually(lambda: len(telemetry.spans(f"send {topic}")) == 2)
        with pytest.raises(DeliveryError):
            await producer.flush()
    kinds = [span.attributes["error.type"] for span in telemetry.spans(f"send {topic}")]
    assert kinds == ["ArgumentTypeError", "MessageTooLargeError"]
    assert telemetry.total("aiokafkalite.producer.failed") == 1


async def test_send_many_poll_and_commit_have_one_span_each(broker, telemetry):
    topic = await broker.create_topic()
    async with telemetry.producer(
        bootstrap_servers=broker.bootstrap_servers, linger_ms=9000
    ) as producer:
        await producer.send_many(topic, [b"1", b"2", b"3"])
    async with telemetry.consumer(topic) as consumer:
        assert len(await consumer.poll(30)) == 3
        assert await consumer.poll(0) == []
        await consumer.commit()
    (send,), (poll,), (commit,) = map(telemetry.spans, [f"send {topic}", f"poll {topic}", "commit"])
    assert [span.attributes["messaging.batch.message_count"] for span in (send, poll)] == [3, 3]
    assert {link.context.span_id for link in poll.links} == {send.context.span_id}
    assert commit.attributes["messaging.operation.type"] == "settle"


async def test_send_many_adds_its_context_to_each_records_own_headers(broker, telemetry):
    topic = await broker.create_topic()
    async with telemetry.producer() as producer:
        headers = [{"traceparent": b"stale", "a": b"b"}, None]
        await producer.send_many(topic, [b"1", b"2"], headers=headers, timestamps_ms=[None, 5])
    async with telemetry.consumer(topic) as consumer:
        first, second = await consumer.getone(), await consumer.getone()
    (context,) = second.headers
    assert (context[0], second.timestamp) == ("traceparent", 5)
    assert first.headers == (("a", b"b"), context)


async def test_metrics_add_up_over_clients_and_levels_end_at_zero(broker, telemetry):
    topic = await broker.create_topic()
    for _ in range(2):
        async with telemetry.producer() as producer:
            await producer.send_many(topic, [b"v"] * 5)
    async with telemetry.consumer(topic) as consumer:
        for _ in range(3):
            with consumer.span(await consumer.getone()):
                pass
        await eventually(lambda: telemetry.total("aiokafkalite.consumer.lag") == 7)
    assert telemetry.total("messaging.client.sent.messages") == 10
    assert telemetry.total("messaging.client.consumed.messages") == 3
    assert telemetry.total("aiokafkalite.consumer.rebalances") == 1
    assert telemetry.total("aiokafkalite.consumer.lag") == 0
    assert telemetry.total("aiokafkalite.buffer.usage") == 0
    assert [point.count for point in telemetry.points("messaging.process.duration")] == [3]


async def test_instruments_name_the_topic_the_partition_the_error_and_the_server(broker, telemetry):
    topic = await broker.create_topic(2, config={"max.message.bytes": "300"})

    def by_place(name):
        points = telemetry.points(name)
        assert all(point.attributes["messaging.destination.name"] == topic for point in points)
        assert all(
            point.attributes["server.address"] in broker.bootstrap_servers for point in points
        )
        keys = "messaging.destination.partition.id", "error.type"
        return {
            tuple(map(point.attributes.get, keys)): getattr(point, "count", None) or point.value
            for point in points
        }

    async with telemetry.producer() as producer:
        for partition in (0, 1, 1):
            await producer.send_and_wait(topic, b"v", partition=partition)
        with pytest.raises(DeliveryError):
            await producer.send_and_wait(topic, bytes(400), partition=0)
    written = {("0", None): 1, ("1", None): 2}
    sent = written | {("0", "MessageTooLargeError"): 1}
    assert by_place("messaging.client.sent.messages") == sent
    assert by_place("messaging.client.operation.duration") == sent

    async with telemetry.consumer(topic) as consumer:
        stuck = asyncio.create_task(consumer.process(lambda _: asyncio.Event().wait()))
        await eventually(lambda: by_place("aiokafkalite.consumer.lag") == written)
        await eventually(lambda: by_place("messaging.client.consumed.messages") == written)
        await consumer.stop(0.1)
        await stuck


async def test_a_batch_has_one_span_that_links_to_its_records(broker, telemetry):
    topic = await broker.create_topic()
    async with telemetry.producer() as producer:
        for _ in range(3):
            await producer.send(topic, b"v")
    async with telemetry.consumer(topic) as consumer:
        await consumer.process_batches(lambda _: consumer.stop(), max_records=3, max_wait=30)
    (process,) = telemetry.spans(f"process {topic}")
    assert process.attributes["messaging.batch.message_count"] == 3
    sends = {span.context.span_id for span in telemetry.spans(f"send {topic}")}
    assert {link.context.span_id for link in process.links} == sends


def test_the_plain_clients_load_no_integration():
    program = (
        "import sys; from aiokafkalite import Consumer, Producer;"
        "print([name for name in sys.modules if 'opentelemetry' in name or 'integrations' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("extra", ["aiohttp", "fastapi", "opentelemetry"])
def test_a_missing_library_names_its_extra(extra):
    program = f"import sys; sys.modules[{extra!r}] = None; import aiokafkalite.integrations.{extra}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert install_advice(extra) in result.stderr


async def test_a_table_has_one_span_that_its_rows_carry_to_poll_arrow(broker, telemetry):
    topic, stale = await broker.create_topic(2), [("traceparent", b"stale"), ("kept", b"1")]
    headers = pyarrow.array([stale, None] * 100, pyarrow.map_(pyarrow.string(), pyarrow.binary()))
    table = pyarrow.table({"value": ["v"] * 200, "partition": [0, 1] * 100, "headers": headers})
    async with telemetry.producer() as producer:
        await producer.send_arrow(topic, table)
        with pytest.raises(ArgumentTypeError):
            await producer.send_arrow("other", [])
    (sent,) = telemetry.spans(f"send {topic}")
    assert sent.attributes["messaging.batch.message_count"] == 200
    assert telemetry.total("messaging.client.sent.messages") == 200
    assert telemetry.spans("send other")[0].status.status_code is StatusCode.ERROR
    rows = []
    async with telemetry.consumer(topic) as consumer, asyncio.timeout(30):
        while len(rows) < 200:
            rows += pyarrow.record_batch(await consumer.poll_arrow(30))["headers"].to_pylist()
    names = {tuple(header["key"] for header in row) for row in rows}
    assert names == {("kept", "traceparent"), ("traceparent",)}
    polls = telemetry.spans(f"poll {topic}")
    assert sum(span.attributes["messaging.batch.message_count"] for span in polls) == 200
    assert {link.context.span_id for span in polls for link in span.links} == {sent.context.span_id}
    assert telemetry.total("messaging.client.consumed.messages") == 200
