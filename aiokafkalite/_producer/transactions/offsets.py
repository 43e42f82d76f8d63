"""What one `send_offsets_to_transaction` asks for, and how TxnOffsetCommit says it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from ..._arguments import offset_to_commit, one_partition
from ..._codes import ErrorCode
from ..._protocol.messages import txn_offset_commit as messages
from ..._protocol.primitives import NO_UUID
from ..._records.arguments import records_to_commit
from ..._records.public import ConsumerRecord
from ...types import GroupMetadata, OffsetAndMetadata, TopicPartition
from ..buffer.numbering import ProducerIdAndEpoch

LAST_VERSION_WITH_NAMES = 5
"""The next one, which came with Kafka 4.4, takes topic ids (KIP-1319)."""

_AS_SAID_BY_NAME: Mapping[int, int] = {
    ErrorCode.UNKNOWN_TOPIC_ID: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.GROUP_ID_NOT_FOUND: ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.STALE_MEMBER_EPOCH: ErrorCode.ILLEGAL_GENERATION,
}
"""A program gets the same error, whichever version the broker speaks."""


class Tenure(Protocol):
    """The period of owning a partition in which a consumer has read a record."""

    topic_id: bytes
    has_ended: bool


@dataclass(frozen=True)
class GroupOffsets:
    group: GroupMetadata
    offsets: Mapping[TopicPartition, OffsetAndMetadata]
    tenures: Mapping[TopicPartition, Tenure] = field(default_factory=dict)
    """Of the offsets that were given as a consumer's records."""

    @property
    def is_stale(self) -> bool:
        return any(tenure.has_ended for tenure in self.tenures.values())

    @property
    def has_topic_ids(self) -> bool:
        return all(self._topic_id(partition) != NO_UUID for partition in self.offsets)

    def request(
        self, transactional_id: str, identity: ProducerIdAndEpoch
    ) -> messages.TxnOffsetCommitRequest:
        topics: dict[tuple[str, bytes], list[messages.TxnOffsetCommitRequestPartition]] = {}
        for partition, (offset, metadata, leader_epoch) in self.offsets.items():
            entry = messages.TxnOffsetCommitRequestPartition(
                partition_index=partition.partition,
                committed_offset=offset,
                committed_leader_epoch=-1 if leader_epoch is None else leader_epoch,
                committed_metadata=metadata,
            )
            topics.setdefault((partition.topic, self._topic_id(partition)), []).append(entry)
        return messages.TxnOffsetCommitRequest(
            transactional_id=transactional_id,
            group_id=self.group.group_id,
            producer_id=identity.producer_id,
            producer_epoch=identity.epoch,
            generation_id_or_member_epoch=self.group.generation_id,
            member_id=self.group.member_id,
            group_instance_id=self.group.group_instance_id,
            topics=[
                messages.TxnOffsetCommitRequestTopic(name=name, topic_id=id_, partitions=entries)
                for (name, id_), entries in topics.items()
            ],
        )

    def codes(self, response: messages.TxnOffsetCommitResponse) -> dict[TopicPartition, int]:
        names = {tenure.topic_id: tp.topic for tp, tenure in self.tenures.items()}
        codes = {}
        for topic in response.topics:
            name = topic.name or names.get(topic.topic_id, "")
            for each in topic.partitions:
                code = each.error_code
                code = code if topic.name else _AS_SAID_BY_NAME.get(code, code)
                codes[TopicPartition(name, each.partition_index)] = code
        return codes

    def _topic_id(self, partition: TopicPartition) -> bytes:
        return self.tenures[partition].topic_id if partition in self.tenures else NO_UUID


def group_offsets(group: GroupMetadata, given: object) -> GroupOffsets:
    """Check a mapping of offsets, or find the offsets that follow records."""
    if isinstance(given, Mapping):
        return GroupOffsets(group, _checked(given))
    latest: dict[tuple[str, int], ConsumerRecord[Any, Any]] = {}
    tenures: dict[tuple[str, int], Tenure] = {}
    for record in records_to_commit(given):
        place, tenure = (record.topic, record.partition), record._tenure
        if place not in latest or record.offset > latest[place].offset:
            latest[place] = record
        # A copy has no tenure, nor has a share group's record. One that has ended counts most.
        has_ended = getattr(tenure, "has_ended", None)
        if has_ended or (has_ended is not None and place not in tenures):
            tenures[place] = cast("Tenure", tenure)
    following = {place: (r.offset + 1, "", r.leader_epoch) for place, r in latest.items()}
    return GroupOffsets(
        group, _checked(following), {TopicPartition(*place): t for place, t in tenures.items()}
    )


def _checked(offsets: Mapping[Any, Any]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {one_partition(tp): offset_to_commit(each) for tp, each in offsets.items()}
