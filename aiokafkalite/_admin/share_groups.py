"""The requests that only share groups answer (KIP-932). Each function makes one attempt."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from .._cluster.coordinator import Coordinator
from .._cluster.offsets import by_topic, numbers_by_topic
from .._codes import ErrorCode
from .._protocol.messages import alter_share_group_offsets as alter
from .._protocol.messages import delete_share_group_offsets as delete
from .._protocol.messages import share_group_describe
from .._protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
)
from ..errors import ArgumentError, BrokerError, ProtocolError
from ..types import OffsetAndMetadata, TopicPartition
from .call import Call, check, only, topic_in

_OF_THE_STATE = (
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
)
"""How a partition's entry says that the broker which stores its state cannot answer yet."""


class Progress(NamedTuple):
    """How far a group is in one partition. What is not known is None."""

    offset: int | None = None
    lag: int | None = None
    """A share group's own count, which leaves out what is settled beyond `offset`."""
    error: BrokerError | None = None


async def describe(
    coordinator: Coordinator, group_id: str
) -> share_group_describe.DescribedGroup | None:
    """Return None if this is not a share group."""
    connection = await coordinator.connect()
    if share_group_describe.API.key not in connection.versions:
        return None
    request = share_group_describe.ShareGroupDescribeRequest(group_ids=[group_id])
    group = only((await coordinator.send(connection, request)).groups)
    if group.error_code in (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.UNSUPPORTED_VERSION):
        return None
    if group.error_code:
        raise coordinator.error(group.error_code, group.error_message)
    return group


async def progress(coordinator: Coordinator, group_id: str) -> dict[TopicPartition, Progress]:
    wanted = DescribeShareGroupOffsetsRequestGroup(group_id=group_id, topics=None)
    group = only((await coordinator.ask(DescribeShareGroupOffsetsRequest(groups=[wanted]))).groups)
    if group.error_code:
        raise coordinator.error(group.error_code, group.error_message)
    found = {}
    for topic in group.topics:
        for each in topic.partitions:
            tp, code = TopicPartition(topic.topic_name, each.partition_index), each.error_code
            if not code:
                found[tp] = Progress(_known(each.start_offset), _known(each.lag))
            elif code != ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
                subject = f"{coordinator.subject}, {tp}"
                error = BrokerError.from_code(code, subject, each.error_message)
                if code in _OF_THE_STATE:
                    raise error
                found[tp] = Progress(error=error)
    return found


async def alter_offsets(
    call: Call,
    coordinator: Coordinator,
    group_id: str,
    offsets: Mapping[TopicPartition, OffsetAndMetadata],
) -> None:
    topics = [
        alter.AlterShareGroupOffsetsRequestTopic(
            topic_name=name,
            partitions=[
                alter.AlterShareGroupOffsetsRequestPartition(
                    partition_index=index, start_offset=each.offset
                )
                for index, each in entries
            ],
        )
        for name, entries in by_topic(offsets.items()).items()
    ]
    connection = await coordinator.connect()
    with call.changing():
        request = alter.AlterShareGroupOffsetsRequest(group_id=group_id, topics=topics)
        response = await coordinator.send(connection, request)
    if response.error_code:
        raise coordinator.error(response.error_code, response.error_message)
    results = {
        (t.topic_name, p.partition_index): p for t in response.responses for p in t.partitions
    }
    for tp in offsets:
        if tp not in results:
            raise ProtocolError(f"The coordinator of {group_id!r} left {tp} out of its reply")
        check(results[tp].error_code, f"{coordinator.subject}, {tp}", results[tp].error_message)


async def delete_offsets(
    call: Call, coordinator: Coordinator, group_id: str, partitions: Collection[TopicPartition]
) -> None:
    wanted = numbers_by_topic(partitions)
    snapshot = await call.metadata(wanted)
    for name, indexes in wanted.items():
        if len(indexes) < len(topic_in(snapshot, name).partitions):
            raise ArgumentError(
                f"{group_id!r} is a share group, which forgets only whole topics: "
                f"pass {name!r} in place of some of its partitions"
            )
    topics = [delete.DeleteShareGroupOffsetsRequestTopic(topic_name=name) for name in wanted]
    connection = await coordinator.connect()
    with call.changing():
        request = delete.DeleteShareGroupOffsetsRequest(group_id=group_id, topics=topics)
        response = await coordinator.send(connection, request)
    if response.error_code:
        raise coordinator.error(response.error_code, response.error_message)
    results = {each.topic_name: each for each in response.responses}
    for name in wanted:
        if name not in results:
            raise ProtocolError(f"The coordinator of {group_id!r} left {name!r} out of its reply")
        # The topic exists, so this is how the group says that it has no offsets there.
        if (code := results[name].error_code) != ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
            check(code, f"{coordinator.subject}, topic {name!r}", results[name].error_message)


def _known(number: int) -> int | None:
    return None if number < 0 else number
