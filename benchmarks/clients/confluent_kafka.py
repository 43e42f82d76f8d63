"""confluent-kafka through its blocking API, its fastest, except where a send must be awaited."""

import asyncio
import contextlib
import functools
import threading

import msgspec
from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaException,
    Producer,
    ShareConsumer,
    TopicPartition,
)

from benchmarks import workloads
from benchmarks.orders import AVRO_SCHEMA, Order


def _producer(job, extra_settings):
    producer = Producer(
        {
            "bootstrap.servers": job.servers,
            "acks": "all",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "batch.size": workloads.BATCH_SIZE,
            "queue.buffering.max.kbytes": workloads.BUFFER_MEMORY // 1024,
            "queue.buffering.max.messages": 0,  # bounded by bytes alone
            "linger.ms": job.workload.linger_ms,
            "compression.type": job.workload.codec or "none",
            "socket.nagle.disable": True,
            **extra_settings,
        }
    )
    producer.list_topics(job.topic, 30)
    if job.workload.action != "fill":
        producer.produce(job.topic, b"warm")
        producer.flush()
    return producer


def _raise(error, _message):
    raise KafkaException(error)


def produce(job, meter):
    topic, records = job.topic, workloads.records(job.workload)
    # No Python call for a success, and a failure is still not silent.
    producer = _producer(job, {"delivery.report.only.error": True, "on_delivery": _raise})
    meter.start()
    for key, value in records:
        while True:
            try:
                producer.produce(topic, value, key)
                break
            except BufferError:
                producer.poll(0.005)
    producer.flush()
    meter.stop()


def _encoder(job):
    """Return what turns an `Order` into bytes."""
    if job.workload.typed != "avro":
        return msgspec.json.Encoder().encode
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroSerializer
    from confluent_kafka.serialization import MessageField, SerializationContext

    serializer = AvroSerializer(
        SchemaRegistryClient({"url": job.registry_url}),
        AVRO_SCHEMA,
        lambda order, _context: msgspec.structs.asdict(order),
    )
    return functools.partial(serializer, ctx=SerializationContext(job.topic, MessageField.VALUE))


def produce_typed(job, meter):
    topic, records, headers = job.topic, workloads.records(job.workload), list(workloads.HEADERS)
    producer = _producer(job, {"delivery.report.only.error": True, "on_delivery": _raise})
    encode = _encoder(job)
    encode(next(workloads.records(job.workload))[1])  # It registers the schema.
    meter.start()
    for key, value in records:
        data = encode(value)
        while True:
            try:
                producer.produce(topic, data, key, headers=headers)
                break
            except BufferError:
                producer.poll(0.005)
    producer.flush()
    meter.stop()


def fill(job, meter):
    """Prepare a topic for consumers to read."""
    producer = _producer(job, {"delivery.report.only.error": True})
    is_object = job.workload.json or job.workload.typed
    encode = _encoder(job) if is_object else bytes
    headers = list(workloads.HEADERS) if is_object else None
    meter.start()
    for key, value in workloads.records(job.workload):
        data = encode(value)
        while True:
            try:
                producer.produce(job.topic, data, key, headers=headers)
                break
            except BufferError:
                producer.poll(0.005)
    producer.flush()
    meter.stop()


async def acknowledge(job, meter):
    topic, producer, loop = job.topic, _producer(job, {}), asyncio.get_running_loop()
    reports, finished = [], threading.Event()

    def send_and_wait(key, value):
        future = loop.create_future()
        producer.produce(
            topic, value, key, on_delivery=lambda error, _: reports.append((future, error))
        )
        return future

    def settle(batch):
        for future, error in batch:
            if error:
                future.set_exception(KafkaException(error))
            else:
                future.set_result(None)

    def serve_reports():
        # The loop is woken once for all the reports of a poll, not once for each.
        while not finished.is_set():
            if producer.poll(0.1):
                loop.call_soon_threadsafe(settle, reports.copy())
                reports.clear()

    server = asyncio.create_task(asyncio.to_thread(serve_reports))
    try:
        await meter.time_acknowledgements(send_and_wait)
    finally:
        finished.set()
        await server


@contextlib.contextmanager
def _assigned_consumer(job, meter, offset=OFFSET_BEGINNING, wait_ms=workloads.FETCH_WAIT_MS):
    settings = {
        "bootstrap.servers": job.servers,
        "group.id": job.group,  # required, though it joins no group
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "check.crcs": True,
        "isolation.level": "read_committed",
        "fetch.wait.max.ms": wait_ms,
        "fetch.queue.backoff.ms": 5,  # by default it idles for a second once its queue is full
    }
    partitions = range(job.workload.partitions)
    with contextlib.closing(Consumer(settings)) as consumer:
        consumer.list_topics(job.topic, 30)
        meter.start()
        consumer.assign([TopicPartition(job.topic, each, offset) for each in partitions])
        yield consumer


def poll(job, meter):
    count = size = 0
    with _assigned_consumer(job, meter) as consumer:
        while remaining := job.workload.count - count:
            # It waits for as many as it is asked for.
            messages = consumer.consume(min(remaining, workloads.POLL_RECORDS), 1.0)
            count += len(messages)
            for message in messages:
                size += len(message.value())
        meter.stop_reading(count, size)


def iterate(job, meter):
    count, size, wanted = 0, 0, job.workload.count
    with _assigned_consumer(job, meter) as consumer:
        while count < wanted:
            if (message := consumer.poll(1.0)) is not None:
                size += len(message.value())
                count += 1
        meter.stop_reading(count, size)


def share_poll(job, meter):
    count = size = 0
    settings = {
        "bootstrap.servers": job.servers,
        "group.id": job.group,
        "check.crcs": True,
        "max.poll.records": workloads.POLL_RECORDS,
        "fetch.wait.max.ms": workloads.FETCH_WAIT_MS,
    }
    with ShareConsumer(settings) as consumer:
        consumer.subscribe([job.topic])
        while count < job.workload.count:
            messages = consumer.poll(1.0)
            if not count:
                meter.start()
            count += len(messages)
            for message in messages:
                size += len(message.value())
        meter.stop_reading(count, size)


def _decoder(job):
    """Return what turns bytes into an `Order`."""
    if job.workload.typed == "json":
        return msgspec.json.Decoder(Order).decode
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from confluent_kafka.serialization import MessageField, SerializationContext

    deserializer = AvroDeserializer(
        SchemaRegistryClient({"url": job.registry_url}),
        from_dict=lambda fields, _context: Order(**fields),
    )
    return functools.partial(deserializer, ctx=SerializationContext(job.topic, MessageField.VALUE))


def iterate_typed(job, meter):
    count, size, wanted, decode = 0, 0, job.workload.count, _decoder(job)
    if job.workload.typed == "avro":
        decode(_encoder(job)(next(workloads.records(job.workload))[1]))  # It fetches the schema.
    with _assigned_consumer(job, meter) as consumer:
        while count < wanted:
            if (message := consumer.poll(1.0)) is not None:
                size += len(decode(message.value()).product)
                count += 1
        meter.stop_reading(count, size)


def follow(job, meter):
    with _assigned_consumer(job, meter, OFFSET_END, workloads.LONG_POLL_MS) as consumer:
        while (message := consumer.poll(1.0)) is None or not meter.note_delay(message.value()):
            pass


# It has no Arrow, and is charged nothing for converting to or from it.
produce_arrow, poll_arrow = produce, poll
