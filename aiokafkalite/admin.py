"""What the calls of `Admin` return, and the types that describe access control lists (ACLs)."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from uuid import UUID

from .errors import KafkaError
from .types import PartitionInfo, TopicPartition

__all__ = [
    "Acl",
    "AclFilter",
    "AclOperation",
    "AclPermission",
    "BrokerDescription",
    "BrokerInfo",
    "ClusterDescription",
    "ConfigEntry",
    "ConfigSource",
    "GroupDescription",
    "GroupListing",
    "GroupMember",
    "LogDirDescription",
    "PartitionLag",
    "PartitionReassignment",
    "PatternType",
    "ReplicaInfo",
    "ResourceType",
    "TopicDescription",
    "TransactionDescription",
    "TransactionListing",
]


@dataclass(frozen=True, slots=True)
class BrokerInfo:
    """A live broker, at the address that it advertises."""

    id: int
    host: str
    port: int
    rack: str | None


@dataclass(frozen=True, slots=True)
class BrokerDescription:
    """What a broker says of itself when it is connected to."""

    version: str | None
    """The newest Kafka release, such as "3.9", that its APIs show; brokers do not name theirs."""
    api_versions: Mapping[int, tuple[int, int]]
    """The lowest and highest version of each API, by its key in the protocol."""
    features: Mapping[str, int]
    """The levels that the cluster has turned on, such as that of `share.version`."""


@dataclass(frozen=True, slots=True)
class ClusterDescription:
    """A cluster's live brokers, in order of id.

    `controller` is the broker that takes changes to topics. Without ZooKeeper, each broker
    forwards them to the real controller, and the cluster names one at random.
    """

    cluster_id: str | None
    controller: int | None
    brokers: tuple[BrokerInfo, ...]


@dataclass(frozen=True, slots=True)
class TopicDescription:
    """A topic and its partitions, in order. `id` is None before Kafka 2.8."""

    name: str
    id: UUID | None
    is_internal: bool
    partitions: tuple[PartitionInfo, ...]

    @property
    def replication_factor(self) -> int:
        """The fewest replicas that any partition has; one has more while it is being moved."""
        return min(len(partition.replicas) for partition in self.partitions)


@dataclass(frozen=True, slots=True)
class PartitionReassignment:
    """A partition's move to other brokers, while it is under way. The numbers are broker ids."""

    replicas: tuple[int, ...]
    """All the brokers that have the partition meanwhile, both old and new."""
    adding_replicas: tuple[int, ...]
    """The new brokers, which copy the log."""
    removing_replicas: tuple[int, ...]
    """The brokers that drop the partition once the new ones have caught up."""


@dataclass(frozen=True, slots=True)
class ReplicaInfo:
    """One broker's copy of a partition's log."""

    partition: TopicPartition
    size: int
    """The bytes of the log's segments on this disk, without indexes and tiered storage."""
    offset_lag: int
    """How many offsets it is behind the high watermark or, if `is_future`, the current copy."""
    is_future: bool
    """Whether it is being copied here from another directory of the same broker."""


@dataclass(frozen=True, slots=True)
class LogDirDescription:
    """One of a broker's log directories, and the replicas in it, in order of partition."""

    broker: int
    path: str
    replicas: tuple[ReplicaInfo, ...]
    total_bytes: int | None
    """The size of the volume that holds the directory. It is None before Kafka 3.3."""
    usable_bytes: int | None
    """The free space on that volume. It is None before Kafka 3.3."""
    error: KafkaError | None = None
    """Why the broker cannot use the directory, as after a disk's failure. It has no `replicas`."""

    @property
    def size(self) -> int:
        """The bytes of all `replicas` together."""
        return sum(replica.size for replica in self.replicas)


class _WireEnum(IntEnum):
    """Numbered as in the protocol. What a newer broker adds reads as UNKNOWN."""

    @classmethod
    def _missing_(cls, value: object) -> "_WireEnum | None":
        return cls(0) if isinstance(value, int) else None


class ConfigSource(_WireEnum):
    """Where a setting's value comes from. Of those that have one, the first listed wins."""

    UNKNOWN = 0
    TOPIC = 1
    GROUP = 8
    BROKER = 2
    """Set at run time for this broker."""
    CLUSTER = 3
    """Set at run time for every broker."""
    STATIC = 4
    """The broker's properties file."""
    DEFAULT = 5


@dataclass(frozen=True, slots=True)
class ConfigEntry:
    """One setting of a topic, group or broker. The `value` of a sensitive one is always None."""

    name: str
    value: str | None
    source: ConfigSource
    is_read_only: bool
    is_sensitive: bool


@dataclass(frozen=True, slots=True)
class GroupListing:
    """A group, with `type`, `protocol_type` and `state` as in `GroupDescription`.

    Types also include "streams". `state` is None before Kafka 2.6.
    """

    group_id: str
    type: str
    protocol_type: str
    state: str | None


@dataclass(frozen=True, slots=True)
class GroupMember:
    """A member and the partitions that it owns. A classic group names none while it rebalances."""

    member_id: str
    group_instance_id: str | None
    client_id: str
    host: str
    assignment: tuple[TopicPartition, ...]


@dataclass(frozen=True, slots=True)
class GroupDescription:
    """A group and its members, in order of member id."""

    group_id: str
    type: str
    """One of "classic", "consumer" (KIP-848) and "share"."""
    protocol_type: str
    """Such as "consumer" or "connect"; empty for a group that has only ever stored offsets."""
    state: str
    """Kafka's word: "Empty", "Stable", or a stage of a rebalance such as "Reconciling"."""
    assignor: str | None
    coordinator: str
    """The coordinator's address, as host:port."""
    members: tuple[GroupMember, ...]


@dataclass(frozen=True, slots=True)
class PartitionLag:
    """How far a group is behind in one partition, and the member that owns it, if any does.

    In a share group, all before `committed` is settled, `lag` leaves out what is settled after
    it, and `member` is the first of the members that have the partition.
    """

    committed: int | None
    start_offset: int
    end_offset: int
    lag: int
    """The offsets in the log from `committed` on: the whole log if nothing is committed."""
    member: GroupMember | None
    error: KafkaError | None = None
    """Why the partition's leader could not be asked. The offsets are then -1, and `lag` is 0."""


@dataclass(frozen=True, slots=True)
class TransactionListing:
    """A transactional id, with `state` as in `TransactionDescription`."""

    transactional_id: str
    producer_id: int
    state: str


@dataclass(frozen=True, slots=True)
class TransactionDescription:
    """A transactional id and its current or latest transaction."""

    transactional_id: str
    state: str
    """Kafka's word. An open transaction is "Ongoing". One that is ending is "PrepareCommit",
    "PrepareAbort" or "PrepareEpochFence", and one that has ended is "CompleteCommit" or
    "CompleteAbort". The state is "Empty" until a producer begins its first."""
    producer_id: int
    producer_epoch: int
    timeout_ms: int
    """How long a transaction may stay open before the coordinator aborts it."""
    start_time_ms: int | None
    """When the transaction began, in milliseconds since the epoch, or None if none has."""
    partitions: tuple[TopicPartition, ...]
    """The partitions that it holds open, in order. Offsets show as one of `__consumer_offsets`."""
    coordinator: str
    """The coordinator's address, as host:port."""


class ResourceType(_WireEnum):
    """What an ACL protects. The one resource of type CLUSTER is named "kafka-cluster"."""

    UNKNOWN = 0
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class PatternType(_WireEnum):
    """How an ACL's resource name is read."""

    UNKNOWN = 0
    MATCH = 2
    """For filters alone: every ACL that applies to the name, by prefix and wildcard too."""
    LITERAL = 3
    """The exact name, or "*" for every name."""
    PREFIXED = 4


class AclOperation(_WireEnum):
    """What an ACL allows or denies."""

    UNKNOWN = 0
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class AclPermission(_WireEnum):
    """Whether an ACL allows or denies. Where both apply, DENY wins."""

    UNKNOWN = 0
    DENY = 2
    ALLOW = 3


@dataclass(frozen=True, slots=True, order=True)
class Acl:
    """Allows or denies a principal, such as "User:alice", an operation on some resources."""

    principal: str
    operation: AclOperation
    resource_type: ResourceType
    resource_name: str
    pattern_type: PatternType = PatternType.LITERAL
    permission: AclPermission = AclPermission.ALLOW
    host: str = "*"


@dataclass(frozen=True, slots=True, kw_only=True)
class AclFilter:
    """Selects the ACLs that equal it in each field that is not None."""

    principal: str | None = None
    operation: AclOperation | None = None
    resource_type: ResourceType | None = None
    resource_name: str | None = None
    pattern_type: PatternType | None = None
    permission: AclPermission | None = None
    host: str | None = None
