"""Asks partitions' leaders for offsets, and groups' coordinators for committed ones."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from .._codes import ErrorCode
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
from .._protocol.primitives import NO_UUID
from .._runtime.tasks import TaskGroup
from .._runtime.waiting import NEVER, now
from ..errors import (
    BrokerError,
    KafkaError,
    KafkaTimeoutError,
    LeaderNotAvailableError,
    ProtocolError,
    UnknownTopicOrPartitionError,
)
from ..types import OffsetAndMetadata, OffsetAndTimestamp, TopicPartition
from .coordinator import Coordinator
from .routing import Router, is_retriable
from .snapshot import Leader, Topic

T = TypeVar("T")

LATEST = -1
EARLIEST = -2
LAST_VERSION_WITH_NAMES = 9
"""From the next one, which came with Kafka 4.2, OffsetCommit and OffsetFetch take topic ids."""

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


def lookup_error(code: int, partition: TopicPartition) -> BrokerError:
    """Build the error of a ListOffsets or OffsetForLeaderEpoch reply."""
    error = BrokerError.from_code(code, f"Partition {partition}")
    if code == ErrorCode.UNKNOWN_SERVER_ERROR:
        error.retriable = True  # Brokers give it for passing trouble, and asking again is harmless.
    return error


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
                found[tp] = lookup_error(entry.error_code, tp)
            else:
                found[tp] = OffsetAndTimestamp(
                    entry.offset, entry.timestamp, _epoch(entry.leader_epoch)
                )
    return found


async def list_offsets(
    router: Router, times: Mapping[TopicPartition, int], deadline: float, *, read_committed: bool
) -> dict[TopicPartition, OffsetAndTimestamp]:
    """Look up a timestamp, EARLIEST or LATEST in each partition. No such record is offset -1."""
    lookup = _Lookup(router, times, read_committed=read_committed)
    await lookup.run(deadline)
    return {tp: lookup.results[tp] for tp in times}


async def list_available_offsets(
    router: Router, times: Mapping[TopicPartition, int], deadline: float, *, retry_until: float
) -> Found:
    """Like `list_offsets`, but a partition that cannot be asked now gives its error."""
    lookup = _Lookup(router, times, read_committed=False)
    with contextlib.suppress(KafkaTimeoutError):
        await lookup.run(deadline, retry_until)
    return {tp: lookup.results.get(tp) or lookup.error(tp) for tp in times}


class _Lookup:
    """Each partition is asked for until it has an answer, and not after."""

    def __init__(
        self, router: Router, times: Mapping[TopicPartition, int], *, read_committed: bool
    ) -> None:
        self.results: dict[TopicPartition, OffsetAndTimestamp] = {}
        self._errors: dict[TopicPartition, KafkaError] = {}
        self._router = router
        self._times = times
        self._read_committed = read_committed

    async def run(self, deadline: float, retry_until: float = NEVER) -> None:
        names = {tp.topic for tp in self._times}
        with self._router.metadata.watching(names) as interest:
            for name in names:
                await self._router.metadata.topic(interest, name, deadline)
            await self._router.retry(
                "looking up offsets", deadline, lambda: self._attempt(retry_until)
            )

    def error(self, partition: TopicPartition) -> KafkaError:
        return self._errors.get(partition) or KafkaTimeoutError(
            f"The leader of {partition} has not answered"
        )

    async def _attempt(self, retry_until: float) -> None:
        self._router.pool.check_open()
        plans: dict[Node, dict[TopicPartition, tuple[int, int]]] = defaultdict(dict)
        for tp in self._times.keys() - self.results.keys():
            leader = leader_of(self._router, tp)
            if isinstance(leader, Leader):
                plans[leader.node][tp] = self._times[tp], leader.epoch
            else:
                self._errors[tp] = leader
        async with TaskGroup() as group:
            for node, wanted in plans.items():
                group.start_soon(self._ask, node, wanted)
        if self._errors:
            gravest = min(self._errors.values(), key=is_retriable)
            if not is_retriable(gravest) or now() < retry_until:
                raise gravest

    async def _ask(self, node: Node, wanted: Mapping[TopicPartition, tuple[int, int]]) -> None:
        found = await ask_leader(self._router, node, wanted, read_committed=self._read_committed)
        for tp, result in found.items():
            if isinstance(result, KafkaError):
                self._errors[tp] = result
            else:
                self.results[tp] = result
                self._errors.pop(tp, None)


async def fetch_committed(
    coordinator: Coordinator,
    group_id: str,
    partitions: Collection[TopicPartition] | None,
    *,
    require_stable: bool = True,
    known: Mapping[str, Topic] | None = None,
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Ask once for the offsets of `partitions`, or of all. Those with none are left out.

    With `require_stable`, an offset that an open transaction holds is a retriable error (KIP-447).
    If all topics are `known`, it asks by id, so as to get no offset of a deleted topic.
    """
    group = OffsetFetchRequestGroup(group_id=group_id, topics=None)
    request = OffsetFetchRequest(
        group_id=group_id, topics=None, groups=[group], require_stable=require_stable
    )
    names: dict[bytes, str] = {}
    if partitions is not None:
        group.topics, request.topics = [], []
        for name, numbers in numbers_by_topic(partitions).items():
            topic_id = known[name].id if known and name in known else NO_UUID
            names[topic_id] = name
            group.topics.append(
                OffsetFetchRequestTopics(name=name, topic_id=topic_id, partition_indexes=numbers)
            )
            request.topics.append(OffsetFetchRequestTopic(name=name, partition_indexes=numbers))
    has_ids = bool(names) and NO_UUID not in names
    response = await coordinator.ask(
        request, max_version=None if has_ids else LAST_VERSION_WITH_NAMES
    )
    answer = response.groups[0] if response.groups else response
    if answer.error_code:
        raise coordinator.error(answer.error_code)
    committed = {}
    for topic in answer.topics:
        name = topic.name or names.get(getattr(topic, "topic_id", NO_UUID), "")
        for entry in topic.partitions:
            tp = TopicPartition(name, entry.partition_index)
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
