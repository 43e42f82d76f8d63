"""Listing, describing and deleting groups, and their offsets."""

import logging
from collections.abc import Collection, Iterable, Mapping

from .._cluster.coordinator import Coordinator, CoordinatorType
from .._cluster.offsets import (
    EARLIEST,
    LAST_VERSION_WITH_NAMES,
    LATEST,
    by_topic,
    fetch_committed,
    list_available_offsets,
    numbers_by_topic,
)
from .._codes import ErrorCode
from .._net.pool import LOOKUPS, Node
from .._protocol.consumer_protocol import decode_assignment
from .._protocol.messages import consumer_group_describe, describe_groups, share_group_describe
from .._protocol.messages.delete_groups import DeleteGroupsRequest
from .._protocol.messages.list_groups import ListedGroup, ListGroupsRequest
from .._protocol.messages.offset_commit import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from .._protocol.messages.offset_delete import (
    OffsetDeleteRequest,
    OffsetDeleteRequestPartition,
    OffsetDeleteRequestTopic,
)
from .._runtime.waiting import now
from ..admin import GroupDescription, GroupListing, GroupMember, PartitionLag
from ..errors import BrokerError, GroupIdNotFoundError, KafkaError, ProtocolError
from ..types import OffsetAndMetadata, TopicPartition
from . import logs, share_groups
from .call import Call, check, on_each, only, topic_in
from .share_groups import Progress

logger = logging.getLogger("aiokafkalite")

_ELECTION_TIMEOUT = 2.0
"""How long the lag of the other partitions waits for one to get a leader."""
_HAS_MEMBERS = (
    ErrorCode.UNKNOWN_MEMBER_ID,
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.REBALANCE_IN_PROGRESS,
    ErrorCode.STALE_MEMBER_EPOCH,
)
"""How a group that is not empty refuses a commit from outside, by its type and state."""
_OF_THE_COORDINATOR = (
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.GROUP_AUTHORIZATION_FAILED,
)


async def list_all(call: Call) -> list[GroupListing]:
    async def ask(node: Node) -> list[ListedGroup]:
        response = await call.router.ask(node, ListGroupsRequest())
        check(response.error_code, f"The groups of broker {node.id}")
        return response.groups

    async def attempt() -> list[list[ListedGroup]]:
        # All are asked again when one fails, since its groups move to the others.
        return await on_each((await call.metadata()).brokers.values(), ask)

    found = {g.group_id: g for each in await call.retry("listing groups", attempt) for g in each}
    return [
        GroupListing(
            name, g.group_type.lower() or "classic", g.protocol_type, g.group_state or None
        )
        for name, g in sorted(found.items())
    ]


class Group:
    """One group, for the length of one call."""

    def __init__(self, call: Call, group_id: str) -> None:
        self._call = call
        self._id = group_id
        self._coordinator = Coordinator(call.router, CoordinatorType.GROUP, group_id, LOOKUPS)

    async def describe(self) -> GroupDescription:
        return await self._call.retry(f"describing the group {self._id!r}", self._describe)

    async def delete(self) -> None:
        call, doing = self._call, f"deleting the group {self._id!r}"

        async def attempt() -> None:
            connection = await self._coordinator.connect()
            with call.changing():
                request = DeleteGroupsRequest(groups_names=[self._id])
                result = only((await self._coordinator.send(connection, request)).results)
            is_repeat = existed and call.in_doubt
            if not (is_repeat and result.error_code == ErrorCode.GROUP_ID_NOT_FOUND):
                self._check(result.error_code, result.error_message)

        # After a lost reply, only this tells a group that we deleted from one that never was.
        existed = await call.retry(doing, self._exists)
        await call.retry(doing, attempt)

    async def offsets(
        self, partitions: Collection[TopicPartition] | None
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        async def attempt() -> dict[TopicPartition, OffsetAndMetadata]:
            # A share group answers as a group does that has committed nothing.
            found = await fetch_committed(
                self._coordinator, self._id, partitions, require_stable=False
            )
            if found or not await share_groups.describe(self._coordinator, self._id):
                return found
            for tp, each in (await share_groups.progress(self._coordinator, self._id)).items():
                if partitions is None or tp in partitions:
                    if each.error:
                        raise each.error
                    if each.offset is not None:
                        found[tp] = OffsetAndMetadata(each.offset)
            return found

        found = await self._call.retry(f"fetching the offsets of the group {self._id!r}", attempt)
        return dict(sorted(found.items()))

    async def alter_offsets(self, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        topics = [
            OffsetCommitRequestTopic(name=name, partitions=[_commit(*each) for each in entries])
            for name, entries in by_topic(offsets.items()).items()
        ]

        async def attempt() -> None:
            connection = await self._coordinator.connect()
            with self._call.changing():
                request = OffsetCommitRequest(group_id=self._id, topics=topics)
                response = await self._coordinator.send(
                    connection, request, max_version=LAST_VERSION_WITH_NAMES
                )
            codes = {
                (t.name, p.partition_index): p.error_code
                for t in response.topics
                for p in t.partitions
            }
            is_of_another_kind = ErrorCode.GROUP_ID_NOT_FOUND in codes.values()
            if is_of_another_kind and await share_groups.describe(self._coordinator, self._id):
                await share_groups.alter_offsets(self._call, self._coordinator, self._id, offsets)
                return
            for tp in offsets:
                self._check_partition(tp, codes.get(tp))

        await logs.require(self._call, offsets)
        await self._call.retry(f"changing the offsets of the group {self._id!r}", attempt)

    async def delete_offsets(self, partitions: Collection[TopicPartition]) -> None:
        call, coordinator = self._call, self._coordinator
        topics = [
            OffsetDeleteRequestTopic(
                name=name,
                partitions=[OffsetDeleteRequestPartition(partition_index=i) for i in indexes],
            )
            for name, indexes in numbers_by_topic(partitions).items()
        ]

        async def attempt() -> None:
            connection = await coordinator.connect()
            with call.changing():
                request = OffsetDeleteRequest(group_id=self._id, topics=topics)
                response = await coordinator.send(connection, request)
            if response.error_code == ErrorCode.GROUP_ID_NOT_FOUND:
                if await share_groups.describe(coordinator, self._id):
                    await share_groups.delete_offsets(call, coordinator, self._id, partitions)
                    return
                if existed and call.in_doubt:
                    return  # A group without members expires once its last offset has gone.
            self._check(response.error_code)
            codes = {
                (t.name, p.partition_index): p.error_code
                for t in response.topics
                for p in t.partitions
            }
            for tp in partitions:
                self._check_partition(tp, codes.get(tp))

        doing = f"deleting offsets of the group {self._id!r}"
        existed = await call.retry(doing, self._exists)
        await call.retry(doing, attempt)

    async def lag(self) -> dict[TopicPartition, PartitionLag]:
        group = await self.describe()
        owners = {tp: member for member in reversed(group.members) for tp in member.assignment}
        # Commits are read before the ends, so that a busy group never seems to be past them.
        progress = await self._progress(group)
        partitions = await self._existing(progress.keys() | owners.keys())
        starts = await self._available_offsets(partitions, EARLIEST, share=0.5)
        available = [tp for tp in partitions if isinstance(starts[tp], int)]
        ends = starts | await self._available_offsets(available, LATEST, share=0.9)
        lags = {
            tp: _lag(progress.get(tp, Progress()), starts[tp], ends[tp], owners.get(tp))
            for tp in partitions
        }
        if errors := [each.error for each in lags.values() if each.error]:
            logger.warning(
                "The lag of the group %r is unknown in %d of its %d partitions. %s",
                self._id,
                len(errors),
                len(lags),
                errors[0],
            )
        return lags

    async def _progress(self, group: GroupDescription) -> dict[TopicPartition, Progress]:
        if group.type != "share":
            return {tp: Progress(each.offset) for tp, each in (await self.offsets(None)).items()}
        return await self._call.retry(
            f"fetching the offsets of the group {self._id!r}",
            lambda: share_groups.progress(self._coordinator, self._id),
        )

    async def _available_offsets(
        self, partitions: Collection[TopicPartition], time: int, share: float
    ) -> dict[TopicPartition, int | KafkaError]:
        """Take at most `share` of the time that is left, even if a leader is silent."""
        allowed = share * (self._call.deadline - now())
        found = await list_available_offsets(
            self._call.router,
            dict.fromkeys(partitions, time),
            now() + allowed,
            retry_until=now() + min(_ELECTION_TIMEOUT, allowed / 2),
        )
        return {
            tp: each if isinstance(each, KafkaError) else logs.bound(tp, each.offset)
            for tp, each in found.items()
        }

    async def _existing(self, partitions: Collection[TopicPartition]) -> list[TopicPartition]:
        """Commits and assignments outlast their topic for a while."""

        async def attempt() -> list[TopicPartition]:
            snapshot = await self._call.metadata({tp.topic for tp in partitions})
            return sorted(
                tp
                for tp in partitions
                if snapshot.error_codes.get(tp.topic) != ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                and 0 <= tp.partition < len(topic_in(snapshot, tp.topic).partitions)
            )

        return await self._call.retry(f"looking up the topics of the group {self._id!r}", attempt)

    async def _exists(self) -> bool:
        try:
            return bool(await self._describe())
        except BrokerError as error:
            if error.retriable:
                raise
            return False  # The deletion decides: it also knows streams groups.

    async def _describe(self) -> GroupDescription:
        try:
            return await self._describe_consumer() or await self._describe_classic()
        except GroupIdNotFoundError:
            address = (await self._coordinator.connect()).address
            if (group := await share_groups.describe(self._coordinator, self._id)) is None:
                raise
        return GroupDescription(
            group_id=self._id,
            type="share",
            protocol_type="share",
            state=group.group_state,
            assignor=group.assignor_name or None,
            coordinator=str(address),
            members=_in_order(_assigned_member(member, None) for member in group.members),
        )

    async def _describe_consumer(self) -> GroupDescription | None:
        """Describe a KIP-848 group, or return None if this is not one."""
        connection = await self._coordinator.connect()
        if consumer_group_describe.API.key not in connection.versions:
            return None
        request = consumer_group_describe.ConsumerGroupDescribeRequest(group_ids=[self._id])
        group = only((await self._coordinator.send(connection, request)).groups)
        if group.error_code in (ErrorCode.GROUP_ID_NOT_FOUND, ErrorCode.UNSUPPORTED_VERSION):
            return None
        self._check(group.error_code, group.error_message)
        return GroupDescription(
            group_id=self._id,
            type="consumer",
            protocol_type="consumer",
            state=group.group_state,
            assignor=group.assignor_name or None,
            coordinator=str(connection.address),
            members=_in_order(_assigned_member(m, m.instance_id) for m in group.members),
        )

    async def _describe_classic(self) -> GroupDescription:
        connection = await self._coordinator.connect()
        request = describe_groups.DescribeGroupsRequest(groups=[self._id])
        group = only((await self._coordinator.send(connection, request)).groups)
        self._check(group.error_code, group.error_message)
        if group.group_state == "Dead":  # How a missing group is reported before version 6.
            self._check(ErrorCode.GROUP_ID_NOT_FOUND)
        return GroupDescription(
            group_id=self._id,
            type="classic",
            protocol_type=group.protocol_type,
            state=group.group_state,
            assignor=group.protocol_data or None,
            coordinator=str(connection.address),
            members=_in_order(_classic_member(m, group.protocol_type) for m in group.members),
        )

    def _check(self, code: int, detail: str | None = None) -> None:
        if code:
            raise self._coordinator.error(code, detail)

    def _check_partition(self, tp: TopicPartition, code: int | None) -> None:
        if code is None:
            raise ProtocolError(f"The coordinator of {self._id!r} left {tp} out of its reply")
        if code in _HAS_MEMBERS:
            self._check(ErrorCode.NON_EMPTY_GROUP)
        if code in _OF_THE_COORDINATOR:
            self._check(code)
        check(code, f"{self._coordinator.subject}, {tp}")


def _lag(
    progress: Progress,
    start: int | KafkaError,
    end: int | KafkaError,
    member: GroupMember | None,
) -> PartitionLag:
    committed = progress.offset
    if progress.error:
        return PartitionLag(committed, -1, -1, 0, member, progress.error)
    if isinstance(start, KafkaError):
        return PartitionLag(committed, -1, -1, 0, member, start)
    if isinstance(end, KafkaError):
        return PartitionLag(committed, -1, -1, 0, member, end)
    lag = max(0, end - max(committed or 0, start))
    if progress.lag is not None:
        lag = min(lag, progress.lag)  # The group's count includes records that were deleted since.
    return PartitionLag(committed, start, end, lag, member)


def _commit(index: int, offset: OffsetAndMetadata) -> OffsetCommitRequestPartition:
    return OffsetCommitRequestPartition(
        partition_index=index,
        committed_offset=offset.offset,
        committed_leader_epoch=-1 if offset.leader_epoch is None else offset.leader_epoch,
        committed_metadata=offset.metadata,
    )


def _assigned_member(
    member: consumer_group_describe.Member | share_group_describe.Member, instance_id: str | None
) -> GroupMember:
    topics = member.assignment.topic_partitions
    owned = sorted(TopicPartition(t.topic_name, index) for t in topics for index in t.partitions)
    host = _host(member.client_host)
    return GroupMember(member.member_id, instance_id, member.client_id, host, tuple(owned))


def _classic_member(member: describe_groups.DescribedGroupMember, protocol: str) -> GroupMember:
    owned = []
    # Other kinds of group, such as Connect's, put bytes of their own here.
    if protocol == "consumer" and member.member_assignment:
        topics = decode_assignment(member.member_assignment).assigned_partitions
        owned = sorted(TopicPartition(t.topic, index) for t in topics for index in t.partitions)
    host = _host(member.client_host)
    return GroupMember(
        member.member_id, member.group_instance_id, member.client_id, host, tuple(owned)
    )


def _host(text: str) -> str:
    """Brokers print an address as Java does, after a host name that is empty and a slash."""
    return text.removeprefix("/")


def _in_order(members: Iterable[GroupMember]) -> tuple[GroupMember, ...]:
    return tuple(sorted(members, key=lambda member: member.member_id))
