"""Finds where the last records of each partition begin.

Offsets cannot be counted back, since compaction, transaction markers and aborted records leave
gaps, and a filter leaves more. So ever longer stretches are read, each before the last.
"""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from aiokafkalite import Consumer, TopicPartition

from ._formats import Record

_GROWTH = 4
_SHORTEST_STRETCH = 100
_QUIET = 0.05
"""Seconds without a record, after which the positions are checked for gaps that end a stretch."""


async def find_tails(
    consumer: Consumer,
    ends: Mapping[TopicPartition, int],
    count: int,
    passes: Callable[[Record], Awaitable[bool]],
) -> dict[TopicPartition, int]:
    """Return the offsets from which `count` records pass before `ends`, or else all that do.

    It leaves the consumer with no partitions.
    """
    beginnings = await consumer.beginning_offsets(ends)
    starts, missing = dict(ends), {at: min(count, end) for at, end in ends.items()}
    unread, length = dict(ends), max(2 * count, _SHORTEST_STRETCH)
    while stretches := {
        partition: range(max(beginnings[partition], end - length), end)
        for partition, end in unread.items()
        if missing[partition] and end > beginnings[partition]
    }:
        found = {partition: deque[int](maxlen=missing[partition]) for partition in stretches}
        async for partition, record in _read(consumer, stretches):
            if await passes(record):
                found[partition].append(record.offset)
        for partition, offsets in found.items():
            starts[partition] = offsets[0] if offsets else starts[partition]
            missing[partition] -= len(offsets)
            unread[partition] = stretches[partition].start
        length *= _GROWTH
    return starts


async def _read(
    consumer: Consumer, stretches: Mapping[TopicPartition, range]
) -> AsyncIterator[tuple[TopicPartition, Record]]:
    consumer.assign(stretches)
    for partition, stretch in stretches.items():
        consumer.seek(partition, stretch.start)
    unfinished = {partition.partition: partition for partition in stretches}
    while unfinished:
        records = await consumer.poll(_QUIET)
        for record in records:
            if (at := unfinished.get(record.partition)) is None:
                continue
            if record.offset in stretches[at]:
                yield at, record
            if record.offset + 1 >= stretches[at].stop:
                consumer.pause(unfinished.pop(record.partition))
        for at in [] if records else list(unfinished.values()):
            if await consumer.position(at) >= stretches[at].stop:
                consumer.pause(unfinished.pop(at.partition))
    consumer.assign(())
