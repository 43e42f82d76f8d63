"""Three workers share a queue of jobs, try a failed one again, and keep a hopeless one.

KAFKA_BOOTSTRAP_SERVERS=localhost:9092 python examples/work_queue.py

It needs Kafka 4.2 or later. In production, each worker is a process of its own.
"""

import asyncio
import contextlib
import os
import sys
import uuid

from aiokafkalite import Admin, Client, Consumer, ConsumerRecord, Producer, ShareConsumer
from aiokafkalite.errors import KafkaError
from aiokafkalite.serializers import String

JOBS = ["a.png", "flaky.png", "broken.png", "b.png"]


async def work(client: Client, producer: Producer, topic: str, dead: str) -> None:
    done: asyncio.Queue[str | None] = asyncio.Queue()

    async def resize(record: ConsumerRecord[bytes, str]) -> None:
        await asyncio.sleep(0.05)
        if record.value == "broken.png":
            raise ValueError("This is no image")
        if record.value == "flaky.png" and record.delivery_count == 1:
            raise ConnectionError("The image store is down")
        done.put_nowait(record.value)

    async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as workers:
        for _ in range(3):
            worker = ShareConsumer(
                topic, client=client, group_id=topic, value_deserializer=String()
            )
            await workers.enter_async_context(worker)
            await worker.wait_for_assignment()
            tasks.create_task(
                worker.process(
                    resize,
                    concurrency=1,
                    retry_on=ConnectionError,
                    retry_delays=[0.2, 5],
                    dead_letter_topic=dead,
                    producer=producer,
                )
            )
        await producer.send_many(topic, JOBS)
        resized = sorted([str(await done.get()) for _ in range(3)])
        async with Consumer(
            dead, client=client, auto_offset_reset="earliest", value_deserializer=String()
        ) as letters:
            print(f"Done: {resized}. Dead: {[(await letters.getone()).value]}")


async def main(servers: str) -> None:
    topic = f"thumbnails-{uuid.uuid4().hex[:8]}"
    dead = f"{topic}.dead"
    async with (
        Client(bootstrap_servers=servers) as client,
        Admin(client=client) as admin,
        Producer(client=client) as producer,
        contextlib.AsyncExitStack() as topics,
    ):
        for name in topic, dead:
            await admin.create_topic(name, partitions=1)
            topics.push_async_callback(admin.delete_topic, name)
        await work(client, producer, topic, dead)


if __name__ == "__main__":
    if not (address := os.environ.get("KAFKA_BOOTSTRAP_SERVERS")):
        sys.exit("To name a broker, set KAFKA_BOOTSTRAP_SERVERS, such as to localhost:9092")
    try:
        asyncio.run(main(address))
    except* KafkaError as errors:
        sys.exit(str(errors.exceptions[0]))
