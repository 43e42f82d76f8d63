"""Three ways to send, a group that consumes, commits and seeks, and a typed record.

It runs on the embedded broker, or on the cluster in KAFKA_BOOTSTRAP_SERVERS, where it creates a
topic of its own and deletes it afterwards. The typed record's schema always goes to an embedded
schema registry, and that step needs the extra `registry`.
"""

import asyncio
import os
import uuid
from dataclasses import dataclass

from aiokafkalite import Admin, Consumer, Producer, RecordMetadata, TopicPartition
from aiokafkalite.errors import DeliveryError, KafkaError
from aiokafkalite.serializers import Json, SchemaRegistry, String
from aiokafkalite.testing import EmbeddedKafka, EmbeddedRegistry

NAME = f"quickstart-{uuid.uuid4().hex[:8]}"


@dataclass
class Order:
    item: str
    count: int


def on_delivery(metadata: RecordMetadata | None, error: DeliveryError | None) -> None:
    print("callback:", error or metadata)


async def produce(servers: str) -> None:
    async with Producer(bootstrap_servers=servers) as producer:
        # If this one failed, leaving the block would raise: no failure is silent.
        await producer.send(NAME, "fire and forget", key="a")
        print("waited:  ", await producer.send_and_wait(NAME, "wait for the broker", key="b"))
        await producer.send(NAME, "call me back", key="c", callback=on_delivery)


async def consume(servers: str) -> None:
    async with Consumer(
        NAME,
        bootstrap_servers=servers,
        group_id=NAME,
        auto_offset_reset="earliest",
        value_deserializer=String(),
    ) as consumer:
        async for record in consumer.until_end():
            print(f"read:     offset {record.offset}, {record.value!r}")
        await consumer.commit()

        (partition,) = consumer.assignment()
        print("committed:", await consumer.committed(partition))

        consumer.seek(partition, 1)
        record = await consumer.getone()
        print(f"sought:   offset {record.offset}, {record.value!r}")


async def typed(servers: str, registry: EmbeddedRegistry) -> None:
    try:
        orders = Json(Order, registry=SchemaRegistry(registry.url))
    except ModuleNotFoundError as error:
        print(f"skipped:  the typed record, because {error}")
        return

    # The first record registers Order's schema, and each record carries that schema's id.
    async with Producer(bootstrap_servers=servers, value_serializer=orders) as producer:
        sent = await producer.send_and_wait(NAME, Order("coffee", 2))

    async with Consumer(bootstrap_servers=servers, value_deserializer=orders) as consumer:
        partition = TopicPartition(sent.topic, sent.partition)
        consumer.assign([partition])
        consumer.seek(partition, sent.offset)
        record = await consumer.getone()
        print(f"typed:    offset {record.offset}, {record.value!r}")
    print("registry:", registry.subjects())


async def tour(servers: str) -> None:
    async with Admin(bootstrap_servers=servers) as admin:
        await admin.create_topic(NAME, partitions=1)
        try:
            await produce(servers)
            await consume(servers)
            async with EmbeddedRegistry() as registry:
                await typed(servers, registry)
        finally:
            await admin.delete_topic(NAME)


async def main() -> None:
    if servers := os.environ.get("KAFKA_BOOTSTRAP_SERVERS"):
        await tour(servers)
    else:
        async with EmbeddedKafka() as kafka:
            await tour(kafka.bootstrap_servers)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except KafkaError as error:
        raise SystemExit(f"{type(error).__name__}: {error}") from None
