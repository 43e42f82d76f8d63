"""The blocking clients, with the settings of the asyncio ones."""

from aiokafkalite import TopicPartition
from aiokafkalite.sync import Consumer, Producer
from benchmarks import workloads
from benchmarks.clients.aiokafkalite import _consumer, _producer, _serializer


def produce_typed(job, meter):
    topic, records, headers = job.topic, workloads.records(job.workload), workloads.HEADERS
    with _producer(job, Producer) as producer:
        producer.send_and_wait(topic, next(workloads.records(job.workload))[1])
        meter.start()
        for key, value in records:
            producer.send(topic, value, key, headers=headers)
        producer.flush()
        meter.stop()


def iterate_typed(job, meter):
    count, size, wanted = 0, 0, job.workload.count
    with _consumer(job, Consumer, value_deserializer=_serializer(job)) as consumer:
        consumer.partitions_for(job.topic)
        meter.start()
        consumer.assign(TopicPartition(job.topic, each) for each in range(job.workload.partitions))
        for record in consumer:
            size += len(record.value.product)
            count += 1
            if count == wanted:
                break
        meter.stop_reading(count, size)
