"""The transaction coordinator. Markers are written at once, so nothing is ever half ended."""

import itertools
import time
from dataclasses import dataclass, field
from enum import Enum

from aiokafkalite._codes import ErrorCode
from aiokafkalite.testing._batches import Marker, marker_batch
from aiokafkalite.testing._cluster import Cluster, Partition
from aiokafkalite.testing._groups import Group
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._timer import Timer

# The highest int16 is kept back, so that the last epoch can still be fenced.
_LAST_EPOCH = 32766


class _Status(Enum):
    EMPTY = "Empty"
    ONGOING = "Ongoing"
    COMMITTED = "CompleteCommit"
    ABORTED = "CompleteAbort"


@dataclass(eq=False)
class Transaction:
    """The state of one transactional id."""

    producer_id: int
    epoch: int = -1
    previous: tuple[int, int] | None = None  # the id and epoch that a retry would still carry
    timeout_ms: int = 0
    start_time_ms: int = -1
    status: _Status = _Status.EMPTY
    partitions: set[Partition] = field(default_factory=set)
    group_ids: set[str] = field(default_factory=set)
    timer: Timer = field(default_factory=Timer)

    @property
    def identity(self) -> tuple[int, int]:
        return self.producer_id, self.epoch


class Transactions:
    def __init__(self, cluster: Cluster, groups: dict[str, Group]) -> None:
        self._cluster = cluster
        self._groups = groups
        self.by_id: dict[str, Transaction] = {}
        self.producer_ids = itertools.count()

    def initialize(self, name: str, timeout_ms: int, held: tuple[int, int] | None) -> Transaction:
        """Start a new epoch, which fences earlier ones. `held` is what the caller had (KIP-360)."""
        if name not in self.by_id:
            self.by_id[name] = Transaction(next(self.producer_ids))
            held = None
        transaction = self.by_id[name]
        is_retry = held is not None and held == transaction.previous
        is_same_producer = held is None or is_retry or held[0] == transaction.producer_id
        require(is_same_producer, ErrorCode.PRODUCER_FENCED)
        if transaction.status is _Status.ONGOING:
            self._fence(transaction)
            raise Refusal(ErrorCode.CONCURRENT_TRANSACTIONS)
        if not is_retry:
            require(held in (None, transaction.identity), ErrorCode.PRODUCER_FENCED)
            transaction.epoch += 1
            transaction.previous = held
        self._renew_exhausted_id(transaction)
        transaction.status, transaction.timeout_ms = _Status.EMPTY, timeout_ms
        transaction.start_time_ms = -1
        return transaction

    def current(self, name: str | None, producer_id: int, epoch: int) -> Transaction:
        """Return a producer's transaction, unless the producer has been fenced."""
        transaction = self._named(name)
        require(transaction.producer_id == producer_id, ErrorCode.INVALID_PRODUCER_ID_MAPPING)
        require(transaction.epoch == epoch, ErrorCode.PRODUCER_FENCED)
        return transaction

    def add(self, transaction: Transaction, target: Partition | str) -> None:
        """Add a partition, or the offsets of a group. The first addition starts the clock."""
        if transaction.status is not _Status.ONGOING:
            transaction.status = _Status.ONGOING
            transaction.start_time_ms = time.time_ns() // 1_000_000
            transaction.timer.start(transaction.timeout_ms, lambda: self._fence(transaction))
        if isinstance(target, str):
            transaction.group_ids.add(target)
        else:
            transaction.partitions.add(target)

    def admit_write(
        self,
        name: str | None,
        identity: tuple[int, int],
        target: Partition | str,
        *,
        adds: bool,
        knows_abortable: bool,
    ) -> None:
        """Let a write into a transaction: add its target, or verify that it was added (KIP-890)."""
        try:
            transaction = self.current(name, *identity)
        except Refusal as refusal:
            require(refusal.code != ErrorCode.PRODUCER_FENCED, ErrorCode.INVALID_PRODUCER_EPOCH)
            raise
        if adds:
            self.add(transaction, target)
        require(
            target in transaction.partitions or target in transaction.group_ids,
            ErrorCode.TRANSACTION_ABORTABLE if knows_abortable else ErrorCode.INVALID_TXN_STATE,
            "The partition was not added to the transaction",
        )

    def end(self, name: str, identity: tuple[int, int], commit: bool) -> None:
        """End a transaction under the older protocol, which keeps the epoch."""
        transaction = self.current(name, *identity)
        if transaction.status is _Status.ONGOING:
            self._complete(transaction, commit)
        require(transaction.status is _outcome(commit), ErrorCode.INVALID_TXN_STATE)

    def end_and_bump(self, name: str, identity: tuple[int, int], commit: bool) -> Transaction:
        """End a transaction under KIP-890, where the markers already carry the next epoch."""
        transaction = self._named(name)
        has_ended = transaction.status in (_Status.COMMITTED, _Status.ABORTED)
        bumped = (identity[0], identity[1] + 1)
        if has_ended and (identity == transaction.previous or bumped == transaction.identity):
            require(transaction.status is _outcome(commit), ErrorCode.INVALID_TXN_STATE)
            return transaction
        self.current(name, *identity)
        # An abort is always in order: the client cannot know whether a failed write got here.
        require(transaction.status is _Status.ONGOING or not commit, ErrorCode.INVALID_TXN_STATE)
        transaction.previous = identity
        transaction.epoch += 1
        self._complete(transaction, commit)
        self._renew_exhausted_id(transaction)
        return transaction

    def _named(self, name: str | None) -> Transaction:
        if name is None or name not in self.by_id:
            raise Refusal(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
        return self.by_id[name]

    def _fence(self, transaction: Transaction) -> None:
        """Abort on the coordinator's own initiative: a timeout, or a successor."""
        may_recover = self._cluster.settings.transaction_version >= 2
        transaction.previous = transaction.identity if may_recover else None
        transaction.epoch += 1
        self._complete(transaction, commit=False)

    def _complete(self, transaction: Transaction, commit: bool) -> None:
        marker = Marker.COMMIT if commit else Marker.ABORT
        for partition in transaction.partitions:
            batch = marker_batch(marker, *transaction.identity)
            batch = batch.placed(partition.log.end_offset, partition.leader_epoch)
            self._cluster.append(partition, batch)
        for group_id in transaction.group_ids & self._groups.keys():
            self._groups[group_id].end_transaction(transaction.producer_id, commit)
        transaction.partitions, transaction.group_ids = set(), set()
        transaction.status = _outcome(commit)
        transaction.timer.cancel()

    def _renew_exhausted_id(self, transaction: Transaction) -> None:
        if transaction.epoch > _LAST_EPOCH:
            transaction.producer_id, transaction.epoch = next(self.producer_ids), 0


def _outcome(commit: bool) -> _Status:
    return _Status.COMMITTED if commit else _Status.ABORTED
