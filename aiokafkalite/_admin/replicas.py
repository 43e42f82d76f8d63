"""Moving partitions to other brokers (KIP-455), and electing their leaders (KIP-460)."""

import contextlib
import logging
from collections.abc import Callable, Collection, Mapping
from enum import IntEnum
from typing import TypeAlias

from .._cluster.offsets import by_topic, numbers_by_topic
from .._cluster.snapshot import Snapshot
from .._codes import ErrorCode
from .._net.pool import Node
from .._protocol.messages import alter_partition_reassignments as alter
from .._protocol.messages import elect_leaders
from .._protocol.messages import list_partition_reassignments as listing
from ..admin import PartitionReassignment
from ..errors import (
    BrokerError,
    KafkaError,
    NoReassignmentInProgressError,
    ProtocolError,
    TopicAuthorizationFailedError,
)
from ..types import PartitionInfo, TopicPartition
from . import logs
from .call import Call, check

logger = logging.getLogger("aiokafkalite")

Targets: TypeAlias = Mapping[TopicPartition, tuple[int, ...] | None]

_OF_THE_CONTROLLER = (ErrorCode.NOT_CONTROLLER, ErrorCode.REQUEST_TIMED_OUT)
"""What a partition's entry may say that is no verdict on the partition, and calls for a retry."""
_MOST_NAMED = 10


class ElectionType(IntEnum):
    PREFERRED = 0
    UNCLEAN = 1


async def list_reassignments(
    call: Call, partitions: Collection[TopicPartition] | None
) -> dict[TopicPartition, PartitionReassignment]:
    topics = None
    if partitions is not None:
        topics = [
            listing.ListPartitionReassignmentsTopics(name=name, partition_indexes=indexes)
            for name, indexes in numbers_by_topic(partitions).items()
        ]

    async def attempt(node: Node) -> dict[TopicPartition, PartitionReassignment]:
        request = listing.ListPartitionReassignmentsRequest(
            topics=topics, timeout_ms=call.broker_timeout_ms
        )
        response = await call.router.ask(node, request)
        check(response.error_code, "Listing reassignments", response.error_message)
        return {
            TopicPartition(t.name, p.partition_index): PartitionReassignment(
                tuple(p.replicas), tuple(p.adding_replicas), tuple(p.removing_replicas)
            )
            for t in response.topics
            for p in t.partitions
        }

    if topics == []:
        return {}
    return dict(sorted((await call.at_controller("listing reassignments", attempt)).items()))


async def reassign(call: Call, targets: Targets) -> None:
    # The right to move a partition does not include the right to see it.
    with contextlib.suppress(TopicAuthorizationFailedError):
        await logs.require(call, targets)
    cancelled = await list_reassignments(call, [tp for tp in targets if targets[tp] is None])

    def is_shown(tp: TopicPartition, info: PartitionInfo) -> bool:
        if target := targets[tp]:
            return info.replicas[: len(target)] == target  # Those that will go come last.
        move = cancelled.get(tp)
        return not move or set(info.replicas) == set(move.replicas) - set(move.adding_replicas)

    doing = f"reassigning partitions of {', '.join(numbers_by_topic(targets))}"
    refused = await call.at_controller(doing, lambda node: _alter(call, node, targets))
    # A cancellation that is repeated after a lost reply finds no move. Nor does one that came
    # too late, and only the replicas tell the two apart.
    repeats = {
        tp
        for tp in cancelled
        if call.in_doubt and isinstance(refused.get(tp), NoReassignmentInProgressError)
    }
    await _until_shown(call, (targets.keys() - refused.keys()) | repeats, is_shown)
    if repeats:
        snapshot = await call.retry(doing, lambda: call.metadata(numbers_by_topic(repeats)))
        for tp in repeats:
            if (info := _info(snapshot, tp)) and is_shown(tp, info):
                del refused[tp]
    if refused:
        raise _summary(refused, len(targets))


async def _alter(call: Call, node: Node, targets: Targets) -> dict[TopicPartition, BrokerError]:
    """Make one attempt, and return the refusals."""
    topics = [
        alter.ReassignableTopic(
            name=name,
            partitions=[
                alter.ReassignablePartition(
                    partition_index=index, replicas=None if ids is None else list(ids)
                )
                for index, ids in entries
            ],
        )
        for name, entries in by_topic(targets.items()).items()
    ]
    request = alter.AlterPartitionReassignmentsRequest(
        topics=topics, timeout_ms=call.broker_timeout_ms
    )
    response = await call.change(node, request)
    check(response.error_code, "Reassigning partitions", response.error_message)
    results = {(t.name, p.partition_index): p for t in response.responses for p in t.partitions}
    refused = {}
    for tp in targets:
        if tp not in results:
            raise ProtocolError(f"{node.address} left {tp} out of its reply")
        if code := results[tp].error_code:
            refused[tp] = BrokerError.from_code(code, f"Partition {tp}", results[tp].error_message)
            if code in _OF_THE_CONTROLLER:
                raise refused[tp]
    return refused


def _summary(refused: Mapping[TopicPartition, BrokerError], total: int) -> BrokerError:
    """Return the first refusal, which also tells what became of the other partitions."""
    error = next(iter(refused.values()))
    if total > 1:
        names = ", ".join(map(str, list(refused)[:_MOST_NAMED]))
        more = ", ..." if len(refused) > _MOST_NAMED else ""
        rest = "; the others were accepted" if len(refused) < total else ""
        error.args = (f"{error} Refused {len(refused)} of {total} ({names}{more}){rest}.",)
    return error


async def elect(
    call: Call, kind: ElectionType, wanted: str | list[TopicPartition] | None
) -> dict[TopicPartition, KafkaError | None]:
    partitions = await logs.resolve(call, wanted) if isinstance(wanted, str) else wanted
    if partitions == []:
        return {}
    topics = None
    if partitions is not None:
        with contextlib.suppress(TopicAuthorizationFailedError):
            await logs.require(call, partitions)
        topics = [
            elect_leaders.TopicPartitions(topic=name, partitions=indexes)
            for name, indexes in numbers_by_topic(partitions).items()
        ]
    elected: set[TopicPartition] = set()

    async def attempt(node: Node) -> dict[TopicPartition, BrokerError]:
        request = elect_leaders.ElectLeadersRequest(
            election_type=kind, topic_partitions=topics, timeout_ms=call.broker_timeout_ms
        )
        response = await call.change(node, request)
        check(response.error_code, "Electing leaders")
        results = {
            TopicPartition(t.topic, p.partition_id): p
            for t in response.replica_election_results
            for p in t.partition_result
        }
        if missing := set(partitions or ()) - results.keys():
            raise ProtocolError(f"{node.address} left {min(missing)} out of its reply")
        elected.update(tp for tp, each in results.items() if not each.error_code)
        failed = {
            tp: BrokerError.from_code(each.error_code, f"Partition {tp}", each.error_message)
            for tp, each in results.items()
            if each.error_code not in (0, ErrorCode.ELECTION_NOT_NEEDED)
        }
        for error in failed.values():
            if error.code in _OF_THE_CONTROLLER:
                raise error
        return failed

    def is_shown(_: TopicPartition, info: PartitionInfo) -> bool:
        if kind is ElectionType.PREFERRED:
            return (info.leader,) == info.replicas[:1]
        return info.leader is not None

    failed = await call.at_controller("electing leaders", attempt)
    await _until_shown(call, elected, is_shown)
    if failed:
        first = failed[min(failed)]
        logger.warning("The election failed in %d partition(s). %s", len(failed), first)
    return {tp: failed.get(tp) for tp in sorted(elected | failed.keys())}


async def _until_shown(
    call: Call,
    partitions: Collection[TopicPartition],
    is_shown: Callable[[TopicPartition, PartitionInfo], bool],
) -> None:
    async def shows(node: Node) -> bool:
        snapshot = await call.metadata({tp.topic for tp in partitions}, node)
        return all(is_shown(tp, info) for tp in partitions if (info := _info(snapshot, tp)))

    if partitions:
        await call.until_everywhere(shows)
        call.router.metadata.request_update()  # For the other users of a shared Client.


def _info(snapshot: Snapshot, partition: TopicPartition) -> PartitionInfo | None:
    topic = snapshot.topics.get(partition.topic)
    if topic is None or not 0 <= partition.partition < len(topic.partitions):
        return None
    return topic.partitions[partition.partition]
