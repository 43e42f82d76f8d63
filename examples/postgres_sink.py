"""Copy a topic into PostgreSQL, each record exactly once, however often it crashes.

The offsets are stored in the same transaction as the rows. It needs `pip install asyncpg`.

KAFKA_BOOTSTRAP_SERVERS=localhost:9092 DATABASE_URL=postgresql://localhost/shop \\
    python examples/postgres_sink.py --topic orders
"""

import argparse
import asyncio
import os
import sys

import asyncpg

from aiokafkalite import Consumer, ConsumerRecord, RebalanceListener, TopicPartition
from aiokafkalite.errors import KafkaError

TABLES = """
CREATE TABLE IF NOT EXISTS records (
    topic text, partition int, record_offset bigint, key bytea, value bytea
);
CREATE TABLE IF NOT EXISTS positions (
    topic text, partition int, next_offset bigint NOT NULL, PRIMARY KEY (topic, partition)
)
"""
# It locks the row, so a member that has yet to hear of its replacement stores nothing twice.
LOCK_POSITION = """
INSERT INTO positions VALUES ($1, $2, 0) ON CONFLICT (topic, partition)
DO UPDATE SET next_offset = positions.next_offset RETURNING next_offset
"""
ADVANCE = "UPDATE positions SET next_offset = $3 WHERE topic = $1 AND partition = $2"


class Sink(RebalanceListener):
    def __init__(self, consumer: Consumer, database: asyncpg.Pool) -> None:
        self.consumer, self.database = consumer, database

    async def on_partitions_assigned(self, partitions: set[TopicPartition]) -> None:
        # The database says what is done. Kafka's own commits only serve to show the lag.
        for partition in partitions:
            if offset := await self.database.fetchval(LOCK_POSITION, *partition):
                self.consumer.seek(partition, offset)
            else:
                await self.consumer.seek_to_beginning(partition)

    async def store(self, records: list[ConsumerRecord[bytes, bytes]]) -> None:
        rows = []
        async with self.database.acquire() as connection, connection.transaction():
            for place in sorted({(record.topic, record.partition) for record in records}):
                position = await connection.fetchval(LOCK_POSITION, *place)
                new = [
                    r for r in records if (r.topic, r.partition) == place and r.offset >= position
                ]
                if new:
                    rows += [(*place, record.offset, record.key, record.value) for record in new]
                    await connection.execute(ADVANCE, *place, new[-1].offset + 1)
            await connection.copy_records_to_table("records", records=rows)
        print(f"Stored {len(rows)} rows", flush=True)


async def stop_when_caught_up(consumer: Consumer) -> None:
    await consumer.wait_for_assignment()
    while any((await consumer.lag()).values()):  # noqa: ASYNC110 (only the brokers know)
        await asyncio.sleep(0.2)
    await consumer.stop()  # This stores the last, partial batch.


async def main(servers: str, url: str, options: argparse.Namespace) -> None:
    consumer = Consumer(
        bootstrap_servers=servers,
        group_id=options.group,
        # A restart takes over at once, without waiting for a session to time out.
        group_instance_id=f"{options.group}-{options.instance}",
        auto_offset_reset="earliest",
    )
    async with asyncpg.create_pool(url, min_size=1, max_size=2) as database, consumer:
        await database.execute(TABLES)
        await consumer.partitions_for(options.topic)  # Raises if there is no such topic.
        sink = Sink(consumer, database)
        consumer.subscribe(options.topic, listener=sink)
        storing = consumer.process_batches(sink.store, max_records=options.batch, max_wait=0.5)
        await asyncio.gather(storing, *([] if options.follow else [stop_when_caught_up(consumer)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topic", default="orders", help="an existing topic (default: orders)")
    parser.add_argument("--group", default="postgres-sink", help="the consumer group")
    parser.add_argument("--instance", default="1", help="tells apart copies that run side by side")
    parser.add_argument("--batch", type=int, default=1000, help="the most rows in a transaction")
    parser.add_argument("--follow", action="store_true", help="wait for more at the topic's end")
    arguments = parser.parse_args()
    if not (servers := os.environ.get("KAFKA_BOOTSTRAP_SERVERS")):
        parser.error("set KAFKA_BOOTSTRAP_SERVERS to a broker's address, such as localhost:9092")
    if not (url := os.environ.get("DATABASE_URL")):
        parser.error("set DATABASE_URL to a database, such as postgresql://localhost/shop")
    try:
        asyncio.run(main(servers, url, arguments))
    except (KafkaError, asyncpg.PostgresError, OSError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
