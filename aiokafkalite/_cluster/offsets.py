"""Asks partitions' leaders for offsets, and groups' coordinators for committed ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

import anyio

from .._net.pool import Node
from .._protocol.messages.list_offsets import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)
from .._protocol.messages.offset_fetch import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchRequestTopic,
    OffsetFetchRequestTopics,
)
from ..errors import (
    BrokerError,
    KafkaError,
    LeaderNotAvailableError,
    ProtocolError,
    UnknownTopicOrPartitionError,
)
from ..types import OffsetAndMetadata, OffsetAndTimestamp, TopicPartition
from .coordinator import Coordinator
from .routing import Router, is_retriable
from .snapshot import Leader

T = TypeVar("T")

LATEST = -1
EARLIEST = -2

Found = dict[TopicPartition, OffsetAndTimestamp | KafkaError]


def by_topic(items: Iterable[tuple[TopicPartition, T]]) -> dict[str, list[tuple[int, T]]]:
    """Group values the way that requests nest them."""
    grouped = defaultdict(list)
    for (topic, partition), value in items:
        grouped[topic].append((partition, value))
    return grouped


def numbers_by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[int]]:
    grouped = defaultdict(list)
    for topic, partition in sorted(partitions):
        grouped[topic].append(partition)
    return grouped


def leader_of(router: Router, partition: TopicPartition) -> Leader | KafkaError:
    """Return the leader or, having asked for fresh metadata, why there is none."""
    snapshot = router.metadata.snapshot
    if leader := snapshot.leader(*partition):
        return leader
    router.metadata.request_update()
    topic = snapshot.topics.get(partition.topic)
    is_beyond = topic is not None and partition.partition >= len(topic.partitions)
    kind = UnknownTopicOrPartitionError if is_beyond else LeaderNotAvailableError
    return (
        router.metadata.error
        or router.metadata.topic_error(partition.topic)
        or BrokerError.from_code(kind.code, f"Partition {partition}")
    )


async def ask_leader(
    router: Router,
    node: Node,
    wanted: Mapping[TopicPartition, tuple[int, int]],
    *,
    read_committed: bool,
) -> Found:
    """Ask `node` once. `wanted` holds each partition's timestamp and leader epoch."""
    topics = [
        ListOffsetsTopic(
            name=name,
            partitions=[
                ListOffsetsPartition(partition_index=i, timestamp=time, current_leader_epoch=epoch)
                for i, (time, epoch) in entries
            ],
        )
        for name, entries in by_topic(wanted.items()).items()
    ]
    request = ListOffsetsRequest(replica_id=-1, isolation_level=int(read_committed), topics=topics)
    try:
        response = await router.ask(node, request)
    except KafkaError as error:
        return dict.fromkeys(wanted, error)
    found: Found = dict.fromkeys(wanted, ProtocolError(f"{node.address} left out a partition"))
    for topic in response.topics:
        for entry in topic.partitions:
            tp = TopicPartition(topic.name, entry.partition_index)
            if tp not in wanted:
                continue
            if entry.error_code:
                router.metadata.request_update()
                found[tp] = BrokerError.from_code(entry.error_code, f"Partition {tp}")
            else:
                found[tp] = OffsetAndTimestamp(
                    entry.offset, entry.timestamp, _epoch(entry.leader_epoch)
                )
    return found


async def list_offsets(
    router: Router, times: Mapping[TopicPartition, int], deadline: float, *, read_committed: bool
) -> dict[TopicPartition, OffsetAndTimestamp]:
    """Look up a timestamp, EARLIEST or LATEST in each partition. No such record is offset -1."""
    results: dict[TopicPartition, OffsetAndTimestamp] = {}

    async def attempt() -> None:
        router.pool.check_open()
        found: Found = {}
        plans: dict[Node, dict[TopicPartition, tuple[int, int]]] = defaultdict(dict)
        for tp in times.keys() - results.keys():
            leader = leader_of(router, tp)
            if isinstance(leader, Leader):
                plans[leader.node][tp] = times[tp], leader.epoch
            else:
                found[tp] = leader

        async def ask(node: Node) -> None:
            found.update(await ask_leader(router, node, plans[node], read_committed=read_committed))

        async with anyio.create_task_group() as group:
            for node in plans:
                group.start_soon(ask, node)
        results.update((tp, r) for tp, r in found.items() if isinstance(r, OffsetAndTimestamp))
        if errors := [result for result in found.values() if isinstance(result, KafkaError)]:
            raise min(errors, key=is_retriable)

    names = {tp.topic for tp in times}
    with router.metadata.watching(names) as interest:
        for name in names:
            await router.metadata.topic(interest, name, deadline)
        await router.retry("looking up offsets", deadline, attempt)
    return {tp: results[tp] for tp in times}


async def fetch_committed(
    coordinator: Coordinator,
    group_id: str,
    partitions: Collection[TopicPartition] | None,
    *,
    require_stable: bool = True,
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Ask once for the offsets of `partitions`, or of all. Those with none are left out.

    With `require_stable`, an offset that an open transaction holds is a retriable error (KIP-447).
    """
    group = OffsetFetchRequestGroup(group_id=group_id, topics=None)
    request = OffsetFetchRequest(
        group_id=group_id, topics=None, groups=[group], require_stable=require_stable
    )
    if partitions is not None:
        grouped = numbers_by_topic(partitions).items()
        group.topics = [OffsetFetchRequestTopics(name=t, partition_indexes=p) for t, p in grouped]
        request.topics = [OffsetFetchRequestTopic(name=t, partition_indexes=p) for t, p in grouped]
    response = await coordinator.ask(request)
    answer = response.groups[0] if response.groups else response
    if answer.error_code:
        raise coordinator.error(answer.error_code)
    committed = {}
    for topic in answer.topics:
        for entry in topic.partitions:
            tp = TopicPartition(topic.name, entry.partition_index)
            if entry.error_code:
                raise BrokerError.from_code(entry.error_code, f"{coordinator.subject}, {tp}")
            if entry.committed_offset >= 0:
                committed[tp] = OffsetAndMetadata(
                    entry.committed_offset,
                    entry.metadata or "",
                    _epoch(entry.committed_leader_epoch),
                )
    return committed


def _epoch(number: int) -> int | None:
    return number if number >= 0 else None
