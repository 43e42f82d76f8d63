"""One request as a handler sees it: who got it, at which version, and the usual checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.api import Api
from aiokafkalite._protocol.primitives import NO_UUID
from aiokafkalite.testing._cluster import Cluster, Partition
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._state import State


class _Result(Protocol):
    error_code: int


@contextmanager
def reporting(result: _Result) -> Iterator[None]:
    """Turn a refusal inside the block into the error of a response, or of one part of it."""
    try:
        yield
    except Refusal as refusal:
        result.error_code = refusal.code
        if hasattr(result, "error_message"):
            result.error_message = refusal.message


@dataclass(frozen=True)
class Call:
    """A handler must come to `check`, itself or by a look-up here, before it changes anything.

    That is how a test's error takes the same place in the response as a real one.
    """

    state: State
    node: int
    version: int
    client_id: str
    connection: int
    ordered_error: int = 0
    is_applied: bool = False  # The request has taken effect, and only its error is to be made.
    is_throttled: bool = False

    @property
    def cluster(self) -> Cluster:
        return self.state.cluster

    def check(self) -> None:
        if self.ordered_error:
            raise Refusal(self.ordered_error)

    def partition(self, topic: str, index: int, topic_id: bytes = NO_UUID) -> Partition:
        self.check()
        return self.cluster.topic(topic, topic_id).partition(index)

    def check_replica(self, partition: Partition, leader_epoch: int = -1) -> None:
        """Refuse unless this node has the partition and the client knows its epoch (KIP-320)."""
        require(self.node in partition.replicas, ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if leader_epoch >= 0:
            require(leader_epoch >= partition.leader_epoch, ErrorCode.FENCED_LEADER_EPOCH)
            require(leader_epoch <= partition.leader_epoch, ErrorCode.UNKNOWN_LEADER_EPOCH)

    def check_leader(self, partition: Partition, leader_epoch: int = -1) -> None:
        self.check_replica(partition, leader_epoch)
        require(partition.leader == self.node, ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def check_coordinator(self, key: str) -> None:
        self.check()
        require(self.cluster.coordinator(key) == self.node, ErrorCode.NOT_COORDINATOR)

    def leader_hint(self, code: int, topic: str, index: int, topic_id: bytes) -> Partition | None:
        """Return the partition whose leader should be named along with this error (KIP-951)."""
        if code not in (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH):
            return None
        try:
            return self.cluster.topic(topic, topic_id).partition(index)
        except Refusal:
            return None


Handlers: TypeAlias = dict[Api, Callable[[Call, Any], Any]]
