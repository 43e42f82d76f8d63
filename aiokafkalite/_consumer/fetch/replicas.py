"""Which partitions are read from a follower, because their leader said so (KIP-392)."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..._cluster.snapshot import Leader, Snapshot
from ..._net.pool import Node
from ..._runtime.waiting import now
from ..state.partition import PartitionState


class _Replica(NamedTuple):
    node_id: int
    leader_epoch: int
    expires_at: float


class ReadReplicas:
    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._preferred: WeakKeyDictionary[PartitionState, _Replica] = WeakKeyDictionary()

    def prefer(self, state: PartitionState, node_id: int, leader_epoch: int) -> None:
        self._preferred[state] = _Replica(node_id, leader_epoch, now() + self._lifetime)

    def expires_at(self, state: PartitionState) -> float:
        return self._preferred[state].expires_at

    def forget(self, state: PartitionState) -> None:
        self._preferred.pop(state, None)

    def source(self, state: PartitionState, leader: Leader, snapshot: Snapshot) -> Node:
        """Return the broker to fetch from."""
        if (replica := self._preferred.get(state)) is not None:
            node = snapshot.brokers.get(replica.node_id)
            if node and replica.leader_epoch == leader.epoch and now() < replica.expires_at:
                return node
            self.forget(state)
        return leader.node
