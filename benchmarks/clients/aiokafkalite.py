import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from aiokafkalite import Consumer, Producer, ShareConsumer, TopicPartition
from aiokafkalite.serializers import Json, SerializationContext
from benchmarks import workloads
from benchmarks.orders import AVRO_SCHEMA, Order

_JSON_AROUND_NOTE = len('{"id":123456789,"note":""}')


class Note(msgspec.Struct):
    id: int
    note: str


def _connection(job):
    tls = {"security_protocol": "SSL", "ssl_cafile": job.cafile} if job.workload.tls else {}
    return {"bootstrap_servers": job.servers, **tls}


def _serializer(job):
    if job.workload.typed == "avro":
        from aiokafkalite.serializers import Avro, SchemaRegistry

        return Avro(AVRO_SCHEMA, type=Order, registry=SchemaRegistry(job.registry_url))
    if job.workload.typed:
        return Json(Order)
    return Json() if job.workload.json else None


def _producer(job, kind=Producer):
    return kind(
        **_connection(job),
        value_serializer=_serializer(job),
        acks="all",
        enable_idempotence=True,
        batch_size=workloads.BATCH_SIZE,
        buffer_memory=workloads.BUFFER_MEMORY,
        linger_ms=job.workload.linger_ms,
        compression_type=job.workload.codec or "none",
    )


async def produce(job, meter):
    topic, records = job.topic, workloads.records(job.workload)
    async with _producer(job) as producer:
        await producer.send_and_wait(topic, {} if job.workload.json else b"warm")
        meter.start()
        if job.workload.json:
            for key, value in records:
                await producer.send(topic, value, key, headers=workloads.HEADERS)
        else:
            for key, value in records:
                await producer.send(topic, value, key)
        await producer.flush()
        meter.stop()


async def produce_arrow(job, meter):
    """The table is made before the clock starts, as the other clients' keys and values are."""
    import pyarrow

    keys, values = zip(*workloads.records(job.workload), strict=True)
    table = pyarrow.table({"key": keys, "value": values})
    del keys, values
    async with _producer(job) as producer:
        await (await producer.send_arrow(job.topic, pyarrow.table({"value": [b"warm"]})))[0]
        meter.start()
        await producer.send_arrow(job.topic, table)
        await producer.flush()
        meter.stop()


async def produce_typed(job, meter, kind=Producer):
    topic, records, headers = job.topic, workloads.records(job.workload), workloads.HEADERS
    async with _producer(job, kind) as producer:
        await producer.send_and_wait(topic, next(workloads.records(job.workload))[1])
        meter.start()
        for key, value in records:
            await producer.send(topic, value, key, headers=headers)
        await producer.flush()
        meter.stop()


def _sample_one_in_a_hundred():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, sampling

    trace.set_tracer_provider(TracerProvider(sampling.ParentBasedTraceIdRatio(0.01)))
    return trace


async def produce_traced(job, meter):
    from aiokafkalite.integrations.opentelemetry import TracedProducer

    _sample_one_in_a_hundred()
    await produce_typed(job, meter, TracedProducer)


async def produce_with_spans(job, meter):
    from opentelemetry.propagate import inject

    trace = _sample_one_in_a_hundred()
    tracer, topic, records = trace.get_tracer("bench"), job.topic, workloads.records(job.workload)
    async with _producer(job) as producer:
        await producer.send_and_wait(topic, next(workloads.records(job.workload))[1])
        meter.start()
        for key, value in records:
            with tracer.start_as_current_span(f"send {topic}", kind=trace.SpanKind.PRODUCER):
                headers = dict(workloads.HEADERS)
                inject(headers)
                await producer.send(topic, value, key, headers=headers)
        await producer.flush()
        meter.stop()


async def acknowledge(job, meter):
    topic = job.topic
    async with _producer(job) as producer:
        await producer.send_and_wait(topic, b"warm")
        await meter.time_acknowledgements(
            lambda key, value: producer.send_and_wait(topic, value, key)
        )


def _consumer(job, kind=Consumer, **changes):
    protocol = job.workload.group_protocol
    group = {"group_id": job.group, "group_protocol": protocol, "enable_auto_commit": True}
    settings = {
        "value_deserializer": Json(Note) if job.workload.json else None,
        "auto_offset_reset": "earliest",
        "check_crcs": True,
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": workloads.FETCH_WAIT_MS,
    }
    return kind(**_connection(job), **settings | changes, **(group if protocol else {}))


class _StartOnAssignment:
    """Leaves the join out. Fetching begins only after this, as it does after `assign`."""

    def __init__(self, meter):
        self._meter = meter

    def on_partitions_assigned(self, partitions):
        if partitions:
            self._meter.start()

    def on_partitions_revoked(self, partitions):
        pass

    on_partitions_lost = on_partitions_revoked


async def _begin(consumer, job, meter):
    await consumer.partitions_for(job.topic)
    if job.workload.group_protocol:
        consumer.subscribe([job.topic], listener=_StartOnAssignment(meter))
    else:
        meter.start()
        consumer.assign(
            [TopicPartition(job.topic, each) for each in range(job.workload.partitions)]
        )


async def poll(job, meter):
    count = size = 0
    async with _consumer(job) as consumer:
        await _begin(consumer, job, meter)
        while count < job.workload.count:
            records = await consumer.poll(1.0, max_records=workloads.POLL_RECORDS)
            count += len(records)
            if job.workload.json:
                for record in records:
                    size += len(record.value.note) + _JSON_AROUND_NOTE
            else:
                for record in records:
                    size += len(record.value)
        meter.stop_reading(count, size)


async def poll_arrow(job, meter):
    import nanoarrow  # noqa: F401 (the first call would import it on the clock)
    import pyarrow.compute

    count = size = 0
    async with _consumer(job) as consumer:
        await _begin(consumer, job, meter)
        while count < job.workload.count:
            if batch := pyarrow.record_batch(await consumer.poll_arrow()):
                count += len(batch)
                size += pyarrow.compute.sum(pyarrow.compute.binary_length(batch["value"])).as_py()
        meter.stop_reading(count, size)


async def iterate(job, meter):
    count, size, wanted = 0, 0, job.workload.count
    async with _consumer(job) as consumer:
        await _begin(consumer, job, meter)
        async for record in consumer:
            size += len(record.value)
            count += 1
            if count == wanted:
                break
        meter.stop_reading(count, size)


async def iterate_typed(job, meter):
    count, size, wanted, serializer = 0, 0, job.workload.count, _serializer(job)
    if job.workload.typed == "avro":  # This fetches the schema.
        order, context = next(workloads.records(job.workload))[1], SerializationContext(job.topic)
        await serializer.deserialize(await serializer.serialize(order, context), context)
    async with _consumer(job, value_deserializer=serializer) as consumer:
        await _begin(consumer, job, meter)
        async for record in consumer:
            size += len(record.value.product)
            count += 1
            if count == wanted:
                break
        meter.stop_reading(count, size)


async def process_typed(job, meter):
    count, size, wanted = 0, 0, job.workload.count

    async def handler(record):
        nonlocal count, size
        await asyncio.sleep(0)
        count, size = count + 1, size + len(record.value.product)
        if count == wanted:
            meter.stop_reading(count, size)
            await consumer.stop()

    async with _consumer(job, value_deserializer=_serializer(job)) as consumer:
        await _begin(consumer, job, meter)
        await consumer.process(handler, concurrency=job.workload.tasks)


async def follow(job, meter):
    consumer = _consumer(job, auto_offset_reset="latest", fetch_max_wait_ms=workloads.LONG_POLL_MS)
    async with consumer:
        await _begin(consumer, job, meter)
        async for record in consumer:
            if meter.note_delay(record.value):
                break


async def handle(job, meter):
    count, size, newest = 0, 0, {}

    async def handler(record):
        nonlocal count, size
        await asyncio.sleep(0.01)
        if record.offset <= newest.get(record.key, -1):
            raise RuntimeError(f"{record.key} was handled out of order")
        newest[record.key] = record.offset
        count, size = count + 1, size + len(record.value)
        if count == job.workload.count:
            meter.stop_reading(count, size)
            await consumer.stop()

    async with _consumer(job) as consumer:
        await _begin(consumer, job, meter)
        if job.workload.tasks > 1:
            await consumer.process(handler, concurrency=job.workload.tasks)
        else:
            async for record in consumer:
                await handler(record)


async def handle_in_threads(job, meter):
    sizes, newest = [], {}

    def handler(record):
        time.sleep(0.02)
        if record.offset <= newest.get(record.key, -1):
            raise RuntimeError(f"{record.key} was handled out of order")
        newest[record.key] = record.offset
        sizes.append(len(record.value))
        if len(sizes) == job.workload.count:
            loop.call_soon_threadsafe(done.set)

    async def stop_when_done():
        await done.wait()
        meter.stop_reading(len(sizes), sum(sizes))
        await consumer.stop()

    loop, done = asyncio.get_running_loop(), asyncio.Event()
    with ThreadPoolExecutor(job.workload.tasks) as threads:
        async with _consumer(job) as consumer:
            await _begin(consumer, job, meter)
            await asyncio.gather(consumer.process(handler, executor=threads), stop_when_done())


async def count_polls(job, meter):
    """The baseline of `count_batches`. Neither looks at more than one record of each list."""
    count = size = 0
    async with _consumer(job) as consumer:
        await _begin(consumer, job, meter)
        while count < job.workload.count:
            if records := await consumer.poll(1.0, max_records=workloads.POLL_RECORDS):
                count, size = count + len(records), size + len(records) * len(records[0].value)
        meter.stop_reading(count, size)


async def count_batches(job, meter):
    count = size = 0

    async def handler(records):
        nonlocal count, size
        count, size = count + len(records), size + len(records) * len(records[0].value)
        if count >= job.workload.count:
            meter.stop_reading(count, size)
            await consumer.stop()

    async with _consumer(job) as consumer:
        await _begin(consumer, job, meter)
        await consumer.process_batches(handler, max_records=workloads.POLL_RECORDS)


def _share_consumer(job):
    return ShareConsumer(
        job.topic,
        **_connection(job),
        group_id=job.group,
        check_crcs=True,
        max_poll_records=workloads.POLL_RECORDS,
        fetch_max_wait_ms=workloads.FETCH_WAIT_MS,
    )


async def share_poll(job, meter):
    """The clock starts with the first records in hand, which leaves the join out."""
    count = size = 0
    async with _share_consumer(job) as consumer:
        while count < job.workload.count:
            records = await consumer.poll(1.0)
            if not count:
                meter.start()
            count += len(records)
            for record in records:
                size += len(record.value)
        meter.stop_reading(count, size)


async def share_handle(job, meter):
    """Each of `tasks` members has its own connections, and handles one record at a time."""
    sizes, done = {}, asyncio.Event()

    async def handler(record):
        await asyncio.sleep(0.01)
        if record.offset in sizes:
            raise SystemExit(f"Offset {record.offset} was handled twice")
        sizes[record.offset] = len(record.value)
        if len(sizes) == job.workload.count:
            meter.stop_reading(len(sizes), sum(sizes.values()))
            done.set()

    async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as stack:
        members = [_share_consumer(job) for _ in range(job.workload.tasks)]
        for member in members:
            await stack.enter_async_context(member)
        for member in members:
            await member.wait_for_assignment()
        meter.start()
        for member in members:
            tasks.create_task(member.process(handler, concurrency=1))
        await done.wait()
