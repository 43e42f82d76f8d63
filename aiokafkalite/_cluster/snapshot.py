"""What is known of the cluster at one moment. A snapshot never changes; news makes another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from .._codes import ErrorCode
from .._config.client import Address
from .._net.pool import Node
from .._protocol.messages.metadata import MetadataResponse, MetadataResponseTopic
from .._protocol.primitives import NO_UUID
from ..errors import ProtocolError
from ..types import PartitionInfo


class Endpoint(Protocol):
    """A broker as Metadata, Produce and Fetch responses describe it."""

    node_id: int
    host: str
    port: int
    rack: str | None


class Leader(NamedTuple):
    node: Node
    epoch: int
    """-1 when the broker's epochs cannot be trusted."""


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    id: bytes
    """NO_UUID before Metadata v10. Requests must then stay below the versions that use ids."""
    partitions: tuple[PartitionInfo, ...]
    leader_epochs: tuple[int, ...]
    is_internal: bool


@dataclass(frozen=True, slots=True)
class Snapshot:
    brokers: Mapping[int, Node] = field(default_factory=dict)
    topics: Mapping[str, Topic] = field(default_factory=dict)
    """A topic that has not changed stays the same object from one snapshot to the next."""
    error_codes: Mapping[str, int] = field(default_factory=dict)
    """Why a topic that was asked for is not in `topics`."""
    cluster_id: str | None = None
    controller_id: int = -1

    def leader(self, topic: str, partition: int) -> Leader | None:
        known = self.topics.get(topic)
        if known is None or not 0 <= partition < len(known.partitions):
            return None
        node_id = known.partitions[partition].leader
        node = None if node_id is None else self.brokers.get(node_id)
        return None if node is None else Leader(node, known.leader_epochs[partition])

    def updated(
        self, response: MetadataResponse, version: int, asked: Iterable[str] = ()
    ) -> "Snapshot":
        """Merge a response to a request for the topics in `asked`. Others stay as they were."""
        same_cluster = response.cluster_id == self.cluster_id
        topics = dict(self.topics) if same_cluster else {}
        error_codes = dict(self.error_codes)
        for entry in response.topics:
            if entry.name is None:
                continue
            if entry.error_code or not entry.partitions:
                topics.pop(entry.name, None)
                error_codes[entry.name] = entry.error_code or ErrorCode.LEADER_NOT_AVAILABLE
            else:
                # Before v9, a broker could report stale epochs during a reassignment.
                fresh = _topic(entry.name, entry, trust_epochs=version >= 9)
                topics[entry.name] = _newer(topics.get(entry.name), fresh)
                error_codes.pop(entry.name, None)
        for name in asked:
            if name not in topics:  # A broker that leaves one out must not leave it unexplained.
                error_codes.setdefault(name, ErrorCode.LEADER_NOT_AVAILABLE)
        brokers = {each.node_id: node_of(each) for each in response.brokers}
        return Snapshot(brokers, topics, error_codes, response.cluster_id, response.controller_id)

    def restricted_to(self, names: set[str]) -> "Snapshot":
        return replace(
            self,
            topics={name: topic for name, topic in self.topics.items() if name in names},
            error_codes={name: code for name, code in self.error_codes.items() if name in names},
        )

    def is_retracted_by(self, response: MetadataResponse, *, lists_all: bool) -> bool:
        """Tell whether a response has a known topic as deleted, or as created again."""
        known = [
            (self.topics[t.name], t) for t in response.topics if t.name and t.name in self.topics
        ]
        return (lists_all and len(known) < len(self.topics)) or any(
            entry.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            or (not entry.error_code and entry.topic_id != topic.id)
            for topic, entry in known
        )

    def with_leaders(self, leaders: Mapping[str, Mapping[int, Leader]]) -> "Snapshot":
        """Replace the leaders of known partitions, given by topic and number."""
        brokers, topics = dict(self.brokers), dict(self.topics)
        for name, moves in leaders.items():
            known = topics[name]
            partitions, epochs = list(known.partitions), list(known.leader_epochs)
            for index, (node, epoch) in moves.items():
                partitions[index] = partitions[index]._replace(leader=node.id)
                epochs[index], brokers[node.id] = epoch, node
            topics[name] = replace(known, partitions=tuple(partitions), leader_epochs=tuple(epochs))
        return replace(self, brokers=brokers, topics=topics)


def node_of(endpoint: Endpoint) -> Node:
    return Node(endpoint.node_id, Address(endpoint.host, endpoint.port), endpoint.rack)


def _topic(name: str, entry: MetadataResponseTopic, *, trust_epochs: bool) -> Topic:
    ordered = sorted(entry.partitions, key=lambda partition: partition.partition_index)
    if any(partition.partition_index != index for index, partition in enumerate(ordered)):
        raise ProtocolError(f"The broker's list of the partitions of {name!r} has gaps")
    partitions = tuple(
        PartitionInfo(
            name,
            partition.partition_index,
            partition.leader_id if partition.leader_id >= 0 else None,
            tuple(partition.replica_nodes),
            tuple(partition.isr_nodes),
        )
        for partition in ordered
    )
    epochs = tuple(partition.leader_epoch if trust_epochs else -1 for partition in ordered)
    return Topic(name, entry.topic_id, partitions, epochs, entry.is_internal)


def _newer(old: Topic | None, new: Topic) -> Topic:
    """Keep what we knew wherever the broker that answered lags behind it.

    Without topic ids, a lower epoch may as well mean that the topic was created again.
    """
    if old is not None and old.id == new.id != NO_UUID:
        partitions, epochs = list(new.partitions), list(new.leader_epochs)
        for index, epoch in enumerate(old.leader_epochs):
            if index >= len(epochs) or epoch > epochs[index]:
                partitions[index : index + 1] = [old.partitions[index]]
                epochs[index : index + 1] = [epoch]
        new = replace(new, partitions=tuple(partitions), leader_epochs=tuple(epochs))
    return old if old is not None and old == new else new
