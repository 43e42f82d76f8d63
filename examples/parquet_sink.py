"""Load a topic into Parquet files, each record exactly once, however often it is stopped.

A file's name says which offsets it holds, and it gets that name only when it is complete. So the
folder itself says where to resume. It needs `pip install nanoarrow polars`. Run one copy at a time.

KAFKA_BOOTSTRAP_SERVERS=localhost:9092 python examples/parquet_sink.py --topic orders --folder lake
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import polars

from aiokafkalite import Consumer, TopicPartition
from aiokafkalite.errors import KafkaError


def stored_ends(folder: Path) -> dict[int, int]:
    """Return the offset after the last stored record of each partition."""
    folder.mkdir(parents=True, exist_ok=True)
    ends: dict[int, int] = {}
    for path in folder.glob("*.parquet"):
        partition, _first, last = map(int, path.stem.split("-"))
        ends[partition] = max(ends.get(partition, 0), last + 1)
    return ends


def store(folder: Path, frames: list[polars.DataFrame]) -> None:
    for (partition,), rows in polars.concat(frames).group_by("partition"):
        unfinished = folder / "unfinished.tmp"
        with unfinished.open("wb") as file:
            rows.write_parquet(file)
            file.flush()
            os.fsync(file.fileno())
        first, last = rows["offset"][0], rows["offset"][-1]
        unfinished.replace(folder / f"{partition}-{first:020}-{last:020}.parquet")
        if (
            os.name == "posix"
        ):  # After a power cut, a later file must not be there without this one.
            descriptor = os.open(folder, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        print(f"Stored {len(rows):,} rows of partition {partition}", flush=True)


async def main(servers: str, topic: str, folder: Path, megabytes: float) -> None:
    # With "none", records that Kafka deleted before they were stored are an error, not a gap.
    async with Consumer(bootstrap_servers=servers, auto_offset_reset="none") as consumer:
        described = await consumer.partitions_for(topic)
        partitions = [TopicPartition(topic, each.partition) for each in described]
        beginnings = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
        stored = await asyncio.to_thread(stored_ends, folder)
        consumer.assign(partitions)
        for partition in partitions:
            consumer.seek(partition, stored.get(partition.partition, beginnings[partition]))

        frames, size, total = [], 0.0, 0
        while partitions := [p for p in partitions if await consumer.position(p) < ends[p]]:
            if batch := await consumer.poll_arrow():
                frames.append(polars.DataFrame(batch))
                size, total = size + frames[-1].estimated_size("mb"), total + len(batch)
            if size >= megabytes:
                await asyncio.to_thread(store, folder, frames)
                frames, size = [], 0
        if frames:
            await asyncio.to_thread(store, folder, frames)
    print(f"Loaded {total:,} new records into {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topic", default="orders", help="an existing topic (default: orders)")
    parser.add_argument("--folder", type=Path, default="lake", help="gets a folder for the topic")
    parser.add_argument("--megabytes", type=float, default=128, help="to gather before writing")
    arguments = parser.parse_args()
    if not (servers := os.environ.get("KAFKA_BOOTSTRAP_SERVERS")):
        parser.error("set KAFKA_BOOTSTRAP_SERVERS to a broker's address, such as localhost:9092")
    if arguments.megabytes <= 0:
        parser.error("--megabytes must be positive")
    try:
        folder = arguments.folder / arguments.topic
        asyncio.run(main(servers, arguments.topic, folder, arguments.megabytes))
    except (KafkaError, OSError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
