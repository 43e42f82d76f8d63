"""Keep a table in memory from a compacted topic: load it whole, and then follow its changes.

KAFKA_BOOTSTRAP_SERVERS=localhost:9092 python examples/compacted_table.py
"""

import argparse
import asyncio
import os
import sys

from aiokafkalite import Admin, Client, Consumer, ConsumerRecord, Producer
from aiokafkalite.errors import KafkaError
from aiokafkalite.serializers import String


class Table:
    """The latest value of each key. Every process needs all of it, so there is no group."""

    def __init__(self, client: Client, topic: str) -> None:
        self.rows: dict[str, str] = {}
        self.changed = asyncio.Condition()
        self.consumer = Consumer(
            topic,
            client=client,
            auto_offset_reset="earliest",
            key_deserializer=String(),
            value_deserializer=String(),
        )

    async def load(self) -> None:
        async for record in self.consumer.until_end():
            self.apply(record)

    async def follow(self) -> None:
        async for record in self.consumer:  # It ends when the consumer stops.
            async with self.changed:
                self.apply(record)
                self.changed.notify_all()

    def apply(self, record: ConsumerRecord[str, str]) -> None:
        if record.key is None:
            return
        if record.value is None:  # A tombstone.
            self.rows.pop(record.key, None)
        else:
            self.rows[record.key] = record.value


async def main(servers: str, topic: str) -> None:
    async with (
        Client(bootstrap_servers=servers) as client,
        Admin(client=client) as admin,
        Producer(client=client) as producer,
    ):
        await admin.create_topic(topic, 3, config={"cleanup.policy": "compact"}, exist_ok=True)
        changes = [("coffee", "3.00"), ("tea", "2.50"), ("cake", "4.00"), ("coffee", "3.20")]
        for item, price in [*changes, ("cake", None)]:
            await producer.send(topic, price, key=item)
        await producer.flush()

        table = Table(client, topic)
        async with table.consumer:
            await table.load()  # A service would report that it is ready only after this.
            print("Loaded:", sorted(table.rows.items()))
            following = asyncio.create_task(table.follow())

            await producer.send_and_wait(topic, "2.75", key="tea")
            async with asyncio.timeout(30), table.changed:
                await table.changed.wait_for(lambda: table.rows["tea"] == "2.75")
            print("Then:", sorted(table.rows.items()))
        await following


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topic", default="prices", help="created if missing (default: prices)")
    arguments = parser.parse_args()
    if not (servers := os.environ.get("KAFKA_BOOTSTRAP_SERVERS")):
        parser.error("set KAFKA_BOOTSTRAP_SERVERS to a broker's address, such as localhost:9092")
    try:
        asyncio.run(main(servers, arguments.topic))
    except KafkaError as error:
        sys.exit(f"{type(error).__name__}: {error}")
