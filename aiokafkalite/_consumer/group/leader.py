"""What classic members say to each other through the coordinator, and the leader's work."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import cast

import anyio.to_thread

from ..._cluster.offsets import numbers_by_topic
from ..._cluster.routing import Router
from ..._config.consumer import ConsumerSettings
from ..._protocol.consumer_protocol import (
    decode_assignment,
    decode_subscription,
    encode_assignment,
    encode_subscription,
)
from ..._protocol.messages import consumer_protocol as wire
from ..._protocol.messages.join_group import (
    JoinGroupRequestProtocol,
    JoinGroupResponse,
    JoinGroupResponseMember,
)
from ..._protocol.messages.sync_group import SyncGroupRequestAssignment
from ..._runtime.waiting import now
from ...assignors import Assignor, Member
from ...assignors._leader import run_assignor
from ...errors import ProtocolError
from ...types import TopicPartition
from ..state.metadata import ConsumerMetadata

logger = logging.getLogger("aiokafkalite")

PROTOCOL_TYPE = "consumer"
_VERSION = 3


class GroupLeader:
    def __init__(
        self, router: Router, metadata: ConsumerMetadata, settings: ConsumerSettings
    ) -> None:
        self._router = router
        self._metadata = metadata
        self._rack = settings["client_rack"] or None
        assignors = cast("Sequence[Assignor]", settings["partition_assignment_strategy"])
        self._assignors = {assignor.name: assignor for assignor in assignors}
        self.names = list(self._assignors)
        self.is_cooperative = all(assignor.cooperative for assignor in assignors)
        self._counts: dict[str, int] = {}
        """While we lead: how many partitions each topic had when it was assigned."""

    def protocols(
        self,
        topics: Collection[str],
        owned: Collection[TopicPartition],
        generation: int,
        last_assignment: Collection[TopicPartition],
        last_generation: int,
    ) -> list[JoinGroupRequestProtocol]:
        protocols = []
        for name, assignor in self._assignors.items():
            subscription = wire.ConsumerProtocolSubscription(
                topics=sorted(topics),
                user_data=assignor.user_data(last_assignment, last_generation),
                owned_partitions=_nested(owned),
                generation_id=generation,
                rack_id=self._rack,
            )
            metadata = encode_subscription(subscription, _VERSION)
            protocols.append(JoinGroupRequestProtocol(name=name, metadata=metadata))
        return protocols

    def is_outdated(self) -> bool:
        """Tell whether we lead, and partitions have appeared. Other members cannot know."""
        topics = self._router.metadata.snapshot.topics
        return any(
            name in topics and len(topics[name].partitions) != count
            for name, count in self._counts.items()
        )

    async def assignments(self, joined: JoinGroupResponse) -> list[SyncGroupRequestAssignment]:
        """Return every member's assignment if we lead, and otherwise nothing."""
        router = self._router
        members = [_member(entry) for entry in joined.members]
        names = set().union(*(member.topics for member in members))
        self._counts = {}
        self._metadata.set_group_topics(names)
        if joined.leader != joined.member_id:
            return []
        assignor = self._assignors.get(joined.protocol_name or "")
        if assignor is None:
            raise ProtocolError(f"The coordinator chose {joined.protocol_name!r}, which we lack")
        snapshot = await router.metadata.refresh(now() + router.request_timeout)
        topics = {name: snapshot.topics[name].partitions for name in names & snapshot.topics.keys()}
        self._counts = {name: len(topics.get(name, ())) for name in names}
        if joined.skip_assignment:  # A static leader is back, and the old assignment stands.
            return []
        # For a large group this takes long enough to hold up the application.
        assigned = await anyio.to_thread.run_sync(
            run_assignor, assignor, members, topics, abandon_on_cancel=True
        )
        return [
            SyncGroupRequestAssignment(
                member_id=member_id,
                assignment=encode_assignment(
                    wire.ConsumerProtocolAssignment(assigned_partitions=_nested(partitions)),
                    _VERSION,
                ),
            )
            for member_id, partitions in assigned.items()
        ]


def read_assignment(data: bytes) -> set[TopicPartition]:
    """Some leaders send no bytes at all to a member that gets nothing."""
    return _flat(decode_assignment(data).assigned_partitions) if data else set()


def _member(entry: JoinGroupResponseMember) -> Member:
    try:
        subscription = decode_subscription(entry.metadata)
    except ProtocolError as error:
        logger.warning("The member %r gets nothing; it is unreadable: %s", entry.member_id, error)
        return Member(entry.member_id, entry.group_instance_id)
    return Member(
        member_id=entry.member_id,
        group_instance_id=entry.group_instance_id,
        topics=frozenset(subscription.topics),
        owned=frozenset(_flat(subscription.owned_partitions)),
        generation=subscription.generation_id,
        rack=subscription.rack_id,
        user_data=subscription.user_data,
    )


def _nested(partitions: Iterable[TopicPartition]) -> list[wire.TopicPartition]:
    grouped = numbers_by_topic(partitions).items()
    return [wire.TopicPartition(topic=topic, partitions=numbers) for topic, numbers in grouped]


def _flat(nested: Iterable[wire.TopicPartition]) -> set[TopicPartition]:
    return {TopicPartition(entry.topic, index) for entry in nested for index in entry.partitions}
