"""A share group (KIP-932): its members, and its state in each partition."""

from dataclasses import dataclass, field

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages.share_group_heartbeat import (
    Assignment,
    ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
    TopicPartitions,
)
from aiokafkalite.testing._assignors import simple
from aiokafkalite.testing._cluster import Cluster, Partition
from aiokafkalite.testing._consumer_group import JOIN_EPOCH, by_topic
from aiokafkalite.testing._refusal import require
from aiokafkalite.testing._settings import GroupConfig
from aiokafkalite.testing._share_partition import SharePartition
from aiokafkalite.testing._timer import Timer

LEAVE_EPOCH = -1


@dataclass(eq=False)
class ShareMember:
    id: str
    client_id: str = ""
    rack_id: str | None = None
    epoch: int = JOIN_EPOCH
    previous_epoch: int = -1
    topic_names: list[str] = field(default_factory=list)
    assigned: set[Partition] = field(default_factory=set)
    session: Timer = field(default_factory=Timer)


class ShareGroup:
    """A member need not give up a partition, and its locks outlast its membership."""

    type = "share"
    protocol_type = "share"
    assignor = "simple"

    def __init__(self, cluster: Cluster, config: GroupConfig) -> None:
        self.members: dict[str, ShareMember] = {}
        self.partitions: dict[Partition, SharePartition] = {}
        self.epoch = 1
        self._cluster = cluster
        self._config = config
        self._target: dict[str, set[Partition]] = {}

    @property
    def state(self) -> str:
        return "Stable" if self.members else "Empty"

    def heartbeat(
        self, request: ShareGroupHeartbeatRequest, client_id: str
    ) -> ShareGroupHeartbeatResponse:
        member_id, epoch = request.member_id, request.member_epoch
        if epoch == JOIN_EPOCH and member_id not in self.members:
            max_size = self._cluster.settings.group_share_max_size
            require(len(self.members) < max_size, ErrorCode.GROUP_MAX_SIZE_REACHED)
            self.members[member_id] = ShareMember(member_id)
        require(member_id in self.members, ErrorCode.UNKNOWN_MEMBER_ID)
        if epoch == LEAVE_EPOCH:
            self.evict(member_id)
            return ShareGroupHeartbeatResponse(member_id=member_id, member_epoch=LEAVE_EPOCH)
        member = self.members[member_id]
        known = JOIN_EPOCH, member.epoch, member.previous_epoch
        require(epoch in known, ErrorCode.FENCED_MEMBER_EPOCH)
        member.client_id, member.rack_id = client_id, request.rack_id or member.rack_id
        if request.subscribed_topic_names is not None:
            member.topic_names = request.subscribed_topic_names
        self._renew(member)
        self._update_target()
        if member.epoch != self.epoch:
            member.previous_epoch, member.epoch = member.epoch, self.epoch
        before, member.assigned = member.assigned, self._target[member_id]
        response = ShareGroupHeartbeatResponse(
            member_id=member_id,
            member_epoch=member.epoch,
            heartbeat_interval_ms=self._config.number("share.heartbeat.interval.ms"),
        )
        if request.subscribed_topic_names is not None or member.assigned != before:
            response.assignment = Assignment(
                topic_partitions=[
                    TopicPartitions(topic_id=topic.id, partitions=indexes)
                    for topic, indexes in by_topic(member.assigned).items()
                ]
            )
        return response

    def state_in(self, partition: Partition) -> SharePartition:
        if partition not in self.partitions:
            self.partitions[partition] = SharePartition(partition, self._config)
        return self.partitions[partition]

    def restart(self, partition: Partition, offset: int) -> None:
        start = None if offset < 0 else offset
        self.partitions[partition] = SharePartition(partition, self._config, start)

    def forget(self, partition: Partition) -> None:
        self.partitions.pop(partition, None)

    def evict(self, member_id: str) -> None:
        self.members.pop(member_id).session.cancel()
        self._update_target()

    def hand_over(self) -> None:
        """Move to another coordinator, which keeps the members and gives each a new session."""
        for member in self.members.values():
            self._renew(member)

    def suspend(self) -> None:
        """Stop the clocks until the next `hand_over`."""
        for member in self.members.values():
            member.session.cancel()

    def _renew(self, member: ShareMember) -> None:
        timeout_ms = self._config.number("share.session.timeout.ms")
        member.session.start(timeout_ms, lambda: self.evict(member.id))

    def _update_target(self) -> None:
        topics = self._cluster.topics
        target = simple(
            {
                member.id: [topics[name] for name in set(member.topic_names) if name in topics]
                for member in self.members.values()
            }
        )
        if target != self._target:
            self._target, self.epoch = target, self.epoch + 1
            for partition in set[Partition]().union(*target.values()):
                self.state_in(partition)
