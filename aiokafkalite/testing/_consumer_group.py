"""The coordinator's side of the KIP-848 group protocol."""

import re
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages.consumer_group_heartbeat import (
    Assignment,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    TopicPartitions,
)
from aiokafkalite.testing._assignors import ASSIGNORS, Target
from aiokafkalite.testing._cluster import Cluster, Partition, Topic
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._timer import Timer

JOIN_EPOCH = 0
STATIC_LEAVE_EPOCH = -2


@dataclass(eq=False)
class Member:
    id: str
    instance_id: str | None
    client_id: str = ""
    rack_id: str | None = None
    epoch: int = JOIN_EPOCH
    previous_epoch: int = -1
    rebalance_timeout_ms: int = 0
    topic_names: list[str] = field(default_factory=list)
    regex: str = ""
    assignor: str | None = None
    # Each partition maps to the epoch in which the member got it (KIP-1251).
    assigned: dict[Partition, int] = field(default_factory=dict)
    revoking: dict[Partition, int] = field(default_factory=dict)
    session: Timer = field(default_factory=Timer)
    revocation: Timer = field(default_factory=Timer)


class ConsumerGroup:
    type = "consumer"
    protocol_type = "consumer"

    def __init__(self, cluster: Cluster) -> None:
        self.members: dict[str, Member] = {}
        self.epoch = 1
        self.target: Target = {}
        self._cluster = cluster
        self._target_inputs: object = None

    @property
    def assignor(self) -> str:
        votes = Counter(member.assignor for member in self.members.values() if member.assignor)
        return votes.most_common(1)[0][0] if votes else "uniform"

    @property
    def state(self) -> str:
        if not self.members:
            return "Empty"
        settled = all(
            member.epoch == self.epoch and member.assigned.keys() == self.target[member.id]
            for member in self.members.values()
        )
        return "Stable" if settled else "Reconciling"

    def heartbeat(
        self, request: ConsumerGroupHeartbeatRequest, client_id: str
    ) -> ConsumerGroupHeartbeatResponse:
        if request.member_epoch < JOIN_EPOCH:
            return self._leave(request)
        is_joining = request.member_epoch == JOIN_EPOCH
        member = self._admit(request) if is_joining else self._current_member(request)
        member.client_id = client_id
        _update(member, request)
        self._renew(member)
        self._update_target()
        before = set(member.assigned)
        self._reconcile(member, request.topic_partitions)
        response = ConsumerGroupHeartbeatResponse(
            member_id=member.id,
            member_epoch=member.epoch,
            heartbeat_interval_ms=self._cluster.settings.group_consumer_heartbeat_interval_ms,
        )
        if is_joining or _is_full(request) or member.assigned.keys() != before:
            response.assignment = Assignment(
                topic_partitions=[
                    TopicPartitions(topic_id=topic.id, partitions=indexes)
                    for topic, indexes in by_topic(member.assigned).items()
                ]
            )
        return response

    def evict(self, member_id: str) -> None:
        member = self.members.pop(member_id)
        member.session.cancel()
        member.revocation.cancel()
        self._update_target()

    def is_subscribed_to(self, topic: str) -> bool:
        return any(each.name == topic for m in self.members.values() for each in self._topics(m))

    def hand_over(self) -> None:
        """Move to another coordinator, which keeps the members and gives each a new session."""
        for member in self.members.values():
            self._renew(member)
            self._await_revocation(member)

    def suspend(self) -> None:
        """Stop the clocks until the next `hand_over`."""
        for member in self.members.values():
            member.session.cancel()
            member.revocation.cancel()

    def member(self, member_id: str) -> Member:
        require(member_id in self.members, ErrorCode.UNKNOWN_MEMBER_ID)
        return self.members[member_id]

    def may_commit(self, member_id: str, epoch: int, partitions: Iterable[Partition]) -> bool:
        """An older epoch will do for partitions that the member has held since (KIP-1251)."""
        member = self.member(member_id)
        held = member.assigned | member.revoking
        return epoch == member.epoch or (
            epoch < member.epoch
            and all(each in held and held[each] <= epoch for each in partitions)
        )

    def _static_member(self, instance_id: str | None) -> Member | None:
        static = (each for each in self.members.values() if each.instance_id is not None)
        return next((each for each in static if each.instance_id == instance_id), None)

    def _admit(self, request: ConsumerGroupHeartbeatRequest) -> Member:
        member_id = request.member_id or str(uuid.uuid4())
        if member := self._static_member(request.instance_id):
            require(
                member.epoch == STATIC_LEAVE_EPOCH,
                ErrorCode.UNRELEASED_INSTANCE_ID,
                f"Another member still holds the instance id {request.instance_id!r}",
            )
            self.members[member_id] = self.members.pop(member.id)
            self.target[member_id] = self.target.pop(member.id)
            member.id = member_id
        elif member_id not in self.members:
            max_size = self._cluster.settings.group_consumer_max_size
            require(len(self.members) < max_size, ErrorCode.GROUP_MAX_SIZE_REACHED)
            self.members[member_id] = Member(member_id, request.instance_id)
        return self.members[member_id]

    def _known_member(self, request: ConsumerGroupHeartbeatRequest) -> Member:
        if request.instance_id is None:
            return self.member(request.member_id)
        member = self._static_member(request.instance_id)
        if member is None:
            raise Refusal(ErrorCode.UNKNOWN_MEMBER_ID)
        require(member.id == request.member_id, ErrorCode.FENCED_INSTANCE_ID)
        return member

    def _current_member(self, request: ConsumerGroupHeartbeatRequest) -> Member:
        member = self._known_member(request)
        # The previous epoch is fine if the reply that carried the new one may have been lost.
        missed_reply = (
            request.member_epoch == member.previous_epoch < member.epoch
            and request.topic_partitions is not None
            and _reported(request.topic_partitions) <= _keys(member.assigned)
        )
        require(request.member_epoch == member.epoch or missed_reply, ErrorCode.FENCED_MEMBER_EPOCH)
        return member

    def _leave(self, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse:
        member = self._known_member(request)
        if request.member_epoch == STATIC_LEAVE_EPOCH:
            # Its partitions wait for its successor until the session ends.
            member.epoch, member.revoking = STATIC_LEAVE_EPOCH, {}
            member.assigned = dict.fromkeys(member.assigned, JOIN_EPOCH)
            member.revocation.cancel()
        else:
            self.evict(member.id)
        return ConsumerGroupHeartbeatResponse(
            member_id=member.id, member_epoch=request.member_epoch
        )

    def _renew(self, member: Member) -> None:
        timeout = self._cluster.settings.group_consumer_session_timeout_ms
        member.session.start(timeout, lambda: self.evict(member.id))

    def _await_revocation(self, member: Member) -> None:
        if member.revoking:
            member.revocation.start(member.rebalance_timeout_ms, lambda: self.evict(member.id))

    def _topics(self, member: Member) -> list[Topic]:
        topics = self._cluster.topics
        names = {name for name in member.topic_names if name in topics}
        if member.regex:
            names.update(name for name in topics if re.fullmatch(member.regex, name))
        return [topics[name] for name in sorted(names)]

    def _update_target(self) -> None:
        """Start a new group epoch if members, subscriptions or partition counts have changed."""
        topics = {member: self._topics(member) for member in self.members.values()}
        inputs = {
            member: (member.topic_names, member.regex, [(t, len(t.partitions)) for t in subscribed])
            for member, subscribed in topics.items()
        }
        if (self.assignor, inputs) != self._target_inputs:
            self._target_inputs = self.assignor, inputs
            self.epoch += 1
            subscriptions = {member.id: subscribed for member, subscribed in topics.items()}
            self.target = ASSIGNORS[self.assignor](subscriptions, self.target)

    def _reconcile(self, member: Member, owned: list[TopicPartitions] | None) -> None:
        """Move a member towards its target. It gains nothing until it has given up the rest."""
        if _may_own(owned, member.revoking):
            return
        member.revocation.cancel()
        target = self.target[member.id]
        surplus = {each: epoch for each, epoch in member.assigned.items() if each not in target}
        member.assigned = {each: epoch for each, epoch in member.assigned.items() if each in target}
        member.revoking = surplus if _may_own(owned, surplus) else {}
        if member.revoking:
            self._await_revocation(member)
            return
        if member.epoch != self.epoch:
            member.previous_epoch, member.epoch = member.epoch, self.epoch
        taken = {
            each for other in self.members.values() for each in other.assigned | other.revoking
        }
        member.assigned.update(dict.fromkeys(target - taken, self.epoch))


def by_topic(partitions: Iterable[Partition]) -> dict[Topic, list[int]]:
    grouped: dict[Topic, list[int]] = {}
    for partition in sorted(partitions, key=lambda each: (each.topic.name, each.index)):
        grouped.setdefault(partition.topic, []).append(partition.index)
    return grouped


def _update(member: Member, request: ConsumerGroupHeartbeatRequest) -> None:
    """Take over the fields that the request has. A null means that one is unchanged."""
    if request.rack_id is not None:
        member.rack_id = request.rack_id
    if request.rebalance_timeout_ms != -1:
        member.rebalance_timeout_ms = request.rebalance_timeout_ms
    if request.subscribed_topic_names is not None:
        member.topic_names = sorted(request.subscribed_topic_names)
    if request.subscribed_topic_regex is not None:
        member.regex = request.subscribed_topic_regex
    if request.server_assignor is not None:
        member.assignor = request.server_assignor


def _is_full(request: ConsumerGroupHeartbeatRequest) -> bool:
    """Whether the member resent everything, as it does when it has lost a reply."""
    subscription = (request.subscribed_topic_names, request.subscribed_topic_regex)
    return (
        request.rebalance_timeout_ms != -1
        and subscription != (None, None)
        and request.topic_partitions is not None
    )


def _may_own(owned: list[TopicPartitions] | None, partitions: dict[Partition, int]) -> bool:
    return bool(partitions if owned is None else _reported(owned) & _keys(partitions))


def _reported(owned: list[TopicPartitions]) -> set[tuple[bytes, int]]:
    return {(topic.topic_id, index) for topic in owned for index in topic.partitions}


def _keys(partitions: Iterable[Partition]) -> set[tuple[bytes, int]]:
    return {(partition.topic.id, partition.index) for partition in partitions}
