"""Small values that the public API takes and returns."""

from datetime import timedelta
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

__all__ = [
    "ConnectionFailure",
    "GroupMetadata",
    "OffsetAndMetadata",
    "OffsetAndTimestamp",
    "PartitionInfo",
    "RecordMetadata",
    "Timeout",
    "TimestampType",
    "TopicPartition",
]

Timeout: TypeAlias = float | timedelta
"""Seconds, or a `timedelta`."""


class TopicPartition(NamedTuple):
    """One partition of a topic."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"


class PartitionInfo(NamedTuple):
    """Where a partition lives, by broker id. `leader` is None while it has none."""

    topic: str
    partition: int
    leader: int | None
    replicas: tuple[int, ...]
    """The brokers that hold a copy of the partition."""
    isr: tuple[int, ...]
    """The replicas that are in sync with the leader."""


class TimestampType(IntEnum):
    """Who set a record's timestamp: nobody (the oldest format), the producer or the broker."""

    NO_TIMESTAMP = -1
    CREATE_TIME = 0
    LOG_APPEND_TIME = 1


class RecordMetadata(NamedTuple):
    """Where a record was written. `offset` is -1 when the broker did not say, as with `acks=0`."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    """Milliseconds since the epoch."""

    @property
    def topic_partition(self) -> TopicPartition:
        """The topic and the partition as one value."""
        return TopicPartition(self.topic, self.partition)


class OffsetAndMetadata(NamedTuple):
    """An offset to commit, which is that of the next record to read, and a note to keep with it.

    `leader_epoch` is that of the last record read; it lets the next reader detect truncation.
    """

    offset: int
    metadata: str = ""
    leader_epoch: int | None = None


class OffsetAndTimestamp(NamedTuple):
    """The first record at or after a given time."""

    offset: int
    timestamp: int
    """The record's own time, in milliseconds since the epoch."""
    leader_epoch: int | None = None
    """The epoch of the leader that wrote the record, if the broker gave it."""


class GroupMetadata(NamedTuple):
    """A consumer's standing in its group, by which a transaction's offsets are fenced (KIP-447)."""

    group_id: str
    generation_id: int = -1
    """The group's generation or, under KIP-848, the member's epoch. It is -1 outside a group."""
    member_id: str = ""
    group_instance_id: str | None = None


class ConnectionFailure(NamedTuple):
    """Why one address could not be connected to. See `KafkaError.connection_failures`."""

    address: str
    broker: int | None
    """The broker that advertises the address, or None if it is one of `bootstrap_servers`."""
    step: Literal["name", "tcp", "tls", "kafka", "sign-in"]
    """The step that failed or hung, of these in order. "kafka" is the broker's first answer."""
    reason: str
