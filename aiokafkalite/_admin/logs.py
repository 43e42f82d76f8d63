"""Offsets in partitions' logs, and deleting the records before one."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from .._cluster.offsets import LATEST, by_topic, list_offsets
from .._cluster.snapshot import Snapshot
from .._codes import ErrorCode
from .._net.pool import Node
from .._protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from ..errors import ArgumentError, BrokerError, ProtocolError
from ..types import TopicPartition
from .call import Call, check, on_each, topic_in


async def require(call: Call, partitions: Collection[TopicPartition]) -> None:
    """Refuse a partition that does not exist, before anything is changed or waited for."""

    async def attempt() -> None:
        snapshot = await call.metadata({tp.topic for tp in partitions})
        for tp in partitions:
            count = len(topic_in(snapshot, tp.topic).partitions)
            if tp.partition >= count:
                subject = f"Partition {tp}, of a topic with partitions 0 to {count - 1}"
                raise BrokerError.from_code(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, subject)

    await call.retry("looking up partitions", attempt)


async def resolve(call: Call, wanted: str | list[TopicPartition]) -> list[TopicPartition]:
    """Return all the partitions of a topic, or else those given, if they exist."""
    if not isinstance(wanted, str):
        await require(call, wanted)
        return wanted

    async def count() -> int:
        return len(topic_in(await call.metadata([wanted]), wanted).partitions)

    total = await call.retry("looking up partitions", count)
    return [TopicPartition(wanted, index) for index in range(total)]


async def offsets_at(
    call: Call, partitions: Collection[TopicPartition], time: int
) -> dict[TopicPartition, int]:
    """Look up EARLIEST, LATEST or a timestamp, which gives the end if no record is that late."""

    async def look_up(time: int) -> dict[TopicPartition, int]:
        times = dict.fromkeys(partitions, time)
        found = await list_offsets(call.router, times, call.deadline, read_committed=False)
        if time < 0:
            return {tp: bound(tp, each.offset) for tp, each in found.items()}
        return {tp: each.offset for tp, each in found.items() if each.offset >= 0}

    # The ends come first, so that a record which arrives between the two is not passed over.
    ends = await look_up(LATEST) if time >= 0 else {}
    return ends | await look_up(time)


def bound(partition: TopicPartition, offset: int) -> int:
    """Check the start or end of a log, which even an empty one has."""
    if offset < 0:
        raise ProtocolError(f"The leader of {partition} gave a negative offset for its log")
    return offset


async def delete_records(
    call: Call, offsets: Mapping[TopicPartition, int]
) -> dict[TopicPartition, int]:
    await require(call, offsets)
    # A deletion cannot be undone, so one wrong offset stops all of them.
    for tp, end in (await offsets_at(call, offsets, LATEST)).items():
        if offsets[tp] > end:
            raise ArgumentError(
                f"Cannot delete up to offset {offsets[tp]} in {tp}, which ends at {end}; "
                "nothing was deleted"
            )
    starts: dict[TopicPartition, int] = {}

    async def attempt() -> None:
        left = {tp: offset for tp, offset in offsets.items() if tp not in starts}
        plans = _by_leader(await call.metadata({tp.topic for tp in left}), left)
        await on_each(plans, lambda node: _delete_at(call, node, plans[node], starts))

    await call.retry(f"deleting records of {', '.join(by_topic(offsets.items()))}", attempt)
    return {tp: starts[tp] for tp in offsets}


def _by_leader(
    snapshot: Snapshot, offsets: Mapping[TopicPartition, int]
) -> dict[Node, dict[TopicPartition, int]]:
    plans: dict[Node, dict[TopicPartition, int]] = defaultdict(dict)
    for tp, offset in offsets.items():
        topic_in(snapshot, tp.topic)
        leader = snapshot.leader(*tp)
        if leader is None:
            raise BrokerError.from_code(ErrorCode.LEADER_NOT_AVAILABLE, f"Partition {tp}")
        plans[leader.node][tp] = offset
    return plans


async def _delete_at(
    call: Call, node: Node, offsets: Mapping[TopicPartition, int], starts: dict[TopicPartition, int]
) -> None:
    topics = [
        DeleteRecordsTopic(
            name=name,
            partitions=[DeleteRecordsPartition(partition_index=i, offset=o) for i, o in entries],
        )
        for name, entries in by_topic(offsets.items()).items()
    ]
    request = DeleteRecordsRequest(topics=topics, timeout_ms=call.broker_timeout_ms)
    response = await call.change(node, request)
    results = {(t.name, p.partition_index): p for t in response.topics for p in t.partitions}
    for tp in offsets:
        if tp not in results:
            raise ProtocolError(f"{node.address} left {tp} out of its reply")
        subject = f"Partition {tp}"
        if results[tp].error_code == ErrorCode.POLICY_VIOLATION:
            subject += ", whose cleanup.policy must include 'delete'"
        check(results[tp].error_code, subject)
        starts[tp] = results[tp].low_watermark
