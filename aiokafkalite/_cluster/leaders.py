"""What is learned of partitions' leaders from elsewhere than metadata."""

import logging
from collections.abc import Iterable

from .._runtime.waiting import NEVER, now
from ..types import TopicPartition
from .snapshot import Endpoint, Leader, Snapshot, node_of

logger = logging.getLogger("aiokafkalite")

_CATCH_UP_TIMEOUT = 30.0
"""Metadata that stays behind for longer is right, and the epoch is of another topic or cluster."""


class LeaderHints:
    """Gathers the new leaders that replies name (KIP-951), so that many make one new snapshot."""

    def __init__(self, longest_backoff: float) -> None:
        self._pending: dict[str, dict[int, Leader]] = {}
        self._quiet_period = 2 * longest_backoff
        self._hinted_at: dict[tuple[str, int], float] = {}

    def add(
        self,
        snapshot: Snapshot,
        topic: str,
        partition: int,
        leader_id: int,
        epoch: int,
        endpoints: Iterable[Endpoint],
    ) -> bool:
        """Keep a hint if it is news, and tell whether it is."""
        known = snapshot.topics.get(topic)
        if known is None or not 0 <= partition < len(known.partitions):
            return False
        pending = self._pending.get(topic, {}).get(partition)
        if epoch <= (pending.epoch if pending else known.leader_epochs[partition]):
            return False
        named = (node_of(each) for each in endpoints if each.node_id == leader_id)
        if (node := next(named, snapshot.brokers.get(leader_id))) is None:
            return False
        self._pending.setdefault(topic, {})[partition] = Leader(node, epoch)
        return True

    def is_first_lately(self, topic: str, partition: int) -> bool:
        """Note a hint's time, and tell whether the partition has had no other of late."""
        before = self._hinted_at.get((topic, partition), -NEVER)
        self._hinted_at[topic, partition] = time = now()
        return time >= before + self._quiet_period

    def apply(self, snapshot: Snapshot) -> Snapshot:
        if not self._pending:
            return snapshot
        pending, self._pending = self._pending, {}
        return snapshot.with_leaders(pending)

    def forget_old(self) -> None:
        since = now() - self._quiet_period
        self._hinted_at = {key: time for key, time in self._hinted_at.items() if time > since}


class SeenEpochs:
    """Leader epochs from records and commits, which outrank older metadata (KIP-320)."""

    def __init__(self) -> None:
        self._awaited: dict[TopicPartition, tuple[int, float | None]] = {}
        """An epoch that metadata lacks, and since when; None once we have stopped waiting."""

    def outranks(self, partition: TopicPartition, seen: int, known: int) -> bool:
        if not 0 <= known < seen:
            return False
        epoch, since = self._awaited.get(partition, (None, None))
        if epoch != seen:
            self._awaited[partition] = seen, now()
            return True
        if since is not None and now() >= since + _CATCH_UP_TIMEOUT:
            logger.warning(
                "The position in %s is of leader epoch %d, but the brokers have had epoch %d for "
                "%g s. Going on with theirs: was the offset taken from another topic or cluster?",
                partition,
                seen,
                known,
                _CATCH_UP_TIMEOUT,
            )
            self._awaited[partition] = seen, (since := None)
        return since is not None

    def forget_reached(self, snapshot: Snapshot) -> None:
        self._awaited = {
            partition: entry
            for partition, entry in self._awaited.items()
            if partition.topic in snapshot.topics
            and ((leader := snapshot.leader(*partition)) is None or leader.epoch < entry[0])
        }
