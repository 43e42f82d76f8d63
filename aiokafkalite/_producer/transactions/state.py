"""Every transition of a transactional producer, and what is to be asked of Kafka next.

No I/O and no clock.

    INITIALIZING -> READY -> OPEN -> FLUSHING -> COMMITTING -> READY or INITIALIZING
                              |         |            |
                              +---------+-> DISCARDING -> ABORTING -> READY or INITIALIZING

Any phase can end in CLOSED. Two invariants keep a transaction whole:

- A commit is sent only when every record and offset has been acknowledged.
- The epoch changes only between transactions, and does change whenever a request of the last one
  may still be on its way, or has left a gap in a partition's sequence.
"""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

from ..._codes import ErrorCode
from ..._runtime.waiting import Signal
from ...errors import (
    BrokerError,
    CommitOutcomeUnknownError,
    KafkaTimeoutError,
    ProducerFencedError,
    TransactionAbortedError,
)
from ...types import TopicPartition
from ..buffer.failures import Failure, logger
from ..buffer.numbering import ProducerIdAndEpoch
from ..send.sequences import Sequences
from .offsets import GroupOffsets

_LONGEST_MARGIN = 1.0
_STALE = (
    "The consumer has lost partitions of these records since it read them, or their topic was "
    "created again."
)


class Phase(Enum):
    INITIALIZING = auto()
    READY = auto()
    OPEN = auto()
    FLUSHING = auto()
    COMMITTING = auto()
    DISCARDING = auto()
    ABORTING = auto()
    CLOSED = auto()


class Step(Enum):
    INIT_PRODUCER_ID = auto()
    ADD_PARTITIONS = auto()
    ADD_GROUP = auto()
    COMMIT_OFFSETS = auto()
    COMMIT = auto()
    DISCARD = auto()
    ABORT = auto()


_STEP_OF_PHASE = {
    Phase.INITIALIZING: Step.INIT_PRODUCER_ID,
    Phase.COMMITTING: Step.COMMIT,
    Phase.DISCARDING: Step.DISCARD,
    Phase.ABORTING: Step.ABORT,
}

# With these a coordinator turns a request down before it writes anything to its log.
# COORDINATOR_LOAD_IN_PROGRESS is not one: it also follows a write that a reload has overtaken.
_NOT_APPLIED = frozenset(
    {
        ErrorCode.CONCURRENT_TRANSACTIONS,
        ErrorCode.INVALID_PRODUCER_EPOCH,
        ErrorCode.INVALID_PRODUCER_ID_MAPPING,
        ErrorCode.INVALID_TXN_STATE,
        ErrorCode.PRODUCER_FENCED,
        ErrorCode.TRANSACTION_ABORTABLE,
        ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
)
_DENIED = frozenset(
    {ErrorCode.CLUSTER_AUTHORIZATION_FAILED, ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED}
)
ABOUT_THE_PRODUCER = _DENIED | {ErrorCode.PRODUCER_FENCED}
_FENCED = frozenset({ErrorCode.INVALID_PRODUCER_EPOCH, ErrorCode.PRODUCER_FENCED})
# A coordinator fences whoever asks for an epoch while a transaction is open, even its owner.
_REOPENED = (
    " (a late copy of a request may have reopened the last transaction, which "
    "transaction.version 2 rules out)"
)
# A coordinator does not log the previous epoch, so the next one takes a retry for a zombie's. The
# same state follows from a real successor, so it would not be safe to go on.
_EPOCH_LOST = " (the coordinator may have moved after a request for an epoch whose answer was lost)"
# The coordinator has no open transaction of ours, or has forgotten the transactional id.
_NOTHING_TO_ABORT = frozenset({ErrorCode.INVALID_TXN_STATE, ErrorCode.INVALID_PRODUCER_ID_MAPPING})


@dataclass(eq=False)
class Transaction:
    partitions: set[TopicPartition] = field(default_factory=set)
    """Those that may be written to."""
    wanted: set[TopicPartition] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    offsets: deque[GroupOffsets] = field(default_factory=deque)
    """Those yet to be acknowledged."""
    stray_offsets: dict[tuple[str, TopicPartition], int] = field(default_factory=dict)
    """By group and partition, those in a request that got no answer and may yet arrive."""
    has_stray_add: bool = False
    """A request to add a partition or a group got no answer, and may yet arrive."""
    expires_at: float | None = None
    """Set once a broker may know of the transaction."""
    may_have_committed: bool = False
    error: Exception | None = None
    """Why it cannot be reported as committed."""
    is_settled: bool = False
    """The outcome can be reported: committed, unless there is an `error`."""
    is_in_doubt: bool = False
    """It is settled as unknown, but the answer to the abort that follows may show the outcome."""

    @property
    def is_final(self) -> bool:
        return self.is_settled and not self.is_in_doubt


class TransactionState:
    def __init__(self, name: str, timeout_ms: int) -> None:
        self.name = name
        self.timeout_ms = timeout_ms
        self.sequences = Sequences(may_bump=False)
        self.phase = Phase.INITIALIZING
        self.is_version_2 = False
        """KIP-890: writes add their own partitions, and each end brings a new epoch."""
        self.current = Transaction(is_settled=True)
        self.last_error: Exception | None = None
        """What the last step ran into."""
        self.denial: Exception | None = None
        """The refusal, for want of an ACL, that keeps the next transaction from beginning."""
        self._needs_epoch = False
        self._may_have_next_epoch = False
        self.changed = Signal()
        """The state has changed, or a Produce request has ended."""

    @property
    def is_writing(self) -> bool:
        return self.phase is Phase.OPEN or self.phase is Phase.FLUSHING

    # What the application does.

    def begin(self) -> Transaction:
        assert self.phase is Phase.READY
        self.current = Transaction()
        self._enter(Phase.OPEN)
        return self.current

    def add_offsets(self, added: GroupOffsets, now: float) -> None:
        assert self.is_writing
        if added.is_stale:
            self.abort(_STALE)
        elif added.offsets:
            self._start_clock(now)
            self.current.offsets.append(added)
            self.changed.notify()

    def commit(self) -> None:
        if self.phase is Phase.OPEN:
            self._enter(Phase.FLUSHING)

    def abort(self, reason: str, cause: BaseException | None = None) -> None:
        """Doom the transaction, unless it is too late for that."""
        if self.is_writing:
            self.current.error = self._aborted(reason, cause)
            self._enter(Phase.DISCARDING)

    def close(self, error: Exception) -> None:
        transaction = self.current
        transaction.is_in_doubt = False
        if not transaction.is_settled:
            is_unknown = transaction.may_have_committed or self.phase is Phase.COMMITTING
            transaction.error = self.unknown(error) if is_unknown else error
            transaction.is_settled = True
        self._enter(Phase.CLOSED)

    # What the sender does.

    def admits(self, partition: TopicPartition, now: float) -> bool:
        """Say whether a batch may go to `partition`, and else see to it that it can."""
        if not self.is_writing:
            return False
        transaction = self.current
        if partition not in transaction.partitions and partition not in transaction.wanted:
            self._start_clock(now)
            (transaction.partitions if self.is_version_2 else transaction.wanted).add(partition)
            self.changed.notify()
        return partition in transaction.partitions

    def records_failed(self, failure: Failure, was_numbered: bool) -> None:
        """Numbered records leave a gap, or a request that could arrive in a later transaction."""
        self._needs_epoch |= was_numbered
        if self.is_writing:
            error = failure.error(failure.indexes.start)
            logger.error("The transaction of %r cannot be committed. %s", self.name, error)
            self.abort(str(error), error)

    def flushed(self) -> None:
        """Every record and offset has been acknowledged."""
        if self.phase is Phase.FLUSHING:
            if self.current.expires_at is None:
                self.ended(None)
            else:
                self._enter(Phase.COMMITTING)

    # What the driver does.

    def next_step(self, now: float) -> Step | None:
        transaction = self.current
        if self.is_writing and transaction.expires_at is not None and now >= transaction.expires_at:
            cause = f" The last error: {self.last_error}" if self.last_error else ""
            error = KafkaTimeoutError(
                f"It was about to outlast transaction_timeout_ms={self.timeout_ms}; do less in "
                f"one transaction, or raise that setting.{cause}"
            )
            self.abort(str(error), error)
        if not self.is_writing:
            return _STEP_OF_PHASE.get(self.phase)
        if transaction.wanted:
            return Step.ADD_PARTITIONS
        if not transaction.offsets:
            return None
        first, strays = transaction.offsets[0], transaction.stray_offsets
        if first.is_stale:
            self.abort(_STALE)
            return Step.DISCARD
        for partition, (offset, *_) in first.offsets.items() if strays else ():
            # Offsets have no sequence numbers: of two in one transaction, the last to arrive wins.
            if strays.get((first.group.group_id, partition), offset) != offset:
                self.abort(
                    f"An earlier offset for {partition} was sent twice after a lost connection, "
                    "and its first copy could still replace the later offset."
                )
                return Step.DISCARD
        is_added = self.is_version_2 or first.group.group_id in transaction.groups
        return Step.COMMIT_OFFSETS if is_added else Step.ADD_GROUP

    def initialized(self, identity: ProducerIdAndEpoch, *, is_version_2: bool) -> None:
        self.sequences.adopt(identity)
        self.is_version_2 = is_version_2
        self._needs_epoch = self._may_have_next_epoch = False
        self.current.is_settled = True
        self._enter(Phase.READY)

    def partitions_added(self, partitions: set[TopicPartition]) -> None:
        self.current.wanted -= partitions
        self.current.partitions |= partitions
        self.changed.notify()

    def group_added(self, group_id: str) -> None:
        self.current.groups.add(group_id)

    def offsets_committed(self) -> None:
        self.current.offsets.popleft()
        self.changed.notify()

    def discarded(self) -> None:
        """Every record of the doomed transaction has been settled."""
        if self.current.expires_at is None:
            self.ended(None)
        else:
            self._enter(Phase.ABORTING)

    def abort_accepted(self) -> None:
        """The coordinator has aborted, which it never does once it has logged a commit."""
        transaction = self.current
        if transaction.is_in_doubt and transaction.error is not None:
            cause = transaction.error.__cause__
            transaction.error = self._aborted(str(cause), cause)

    def ended(self, identity: ProducerIdAndEpoch | None) -> None:
        """The transaction is over. Under KIP-890 the coordinator has given the next `identity`."""
        self.current.is_in_doubt = False
        if identity is not None:
            self.sequences.adopt(identity)
            self._needs_epoch = False
        # An abort is reported after InitProducerId, which may yet show that we have been fenced.
        if self.current.error is None or not self._needs_epoch:
            self.current.is_settled = True
        self._enter(Phase.INITIALIZING if self._needs_epoch else Phase.READY)

    def succeeded(self) -> None:
        self.last_error = self.denial = None

    def failed(
        self, step: Step, error: Exception, *, is_retriable: bool, was_sent: bool
    ) -> Exception | None:
        """Take in the error of a step, and return an error if the producer cannot go on."""
        self.last_error = error
        code = error.code if isinstance(error, BrokerError) else None
        if was_sent and code not in _NOT_APPLIED:
            self._needs_epoch |= code is None or step in (Step.COMMIT, Step.ABORT)
            self._may_have_next_epoch |= step is Step.INIT_PRODUCER_ID
            self.current.may_have_committed |= step is Step.COMMIT
            if step in (Step.ADD_PARTITIONS, Step.ADD_GROUP) and code is None:
                self.current.has_stray_add = True
            if step is Step.COMMIT_OFFSETS and code is None:
                first = self.current.offsets[0]
                for partition, (offset, *_) in first.offsets.items():
                    self.current.stray_offsets[first.group.group_id, partition] = offset
        if is_retriable:
            return None
        if code in _DENIED and step in (Step.ABORT, Step.INIT_PRODUCER_ID):
            self._denied(error)
            return None
        if fatal := self._fatal(step, error, code):
            if step is Step.COMMIT and not self.current.may_have_committed:
                self._enter(Phase.ABORTING)  # So that closing does not call the outcome unknown.
            return fatal
        if step is Step.COMMIT:
            self._commit_refused(error)
        elif step is not Step.ABORT:
            self.abort(str(error), error)
        elif code in _NOTHING_TO_ABORT:
            if self.current.is_in_doubt and code == ErrorCode.INVALID_TXN_STATE:
                self.current.error = None  # It was open in this epoch, so only a commit bars this.
            self._needs_epoch = True
            self.ended(None)
        return None

    def unknown(self, cause: BaseException | None) -> CommitOutcomeUnknownError:
        error = CommitOutcomeUnknownError(
            f"The transaction of {self.name!r} may or may not have been committed: "
            f"{cause or 'the coordinator has not answered within max_block_ms'}"
        )
        error.__cause__ = cause
        return error

    def _fatal(self, step: Step, error: Exception, code: int | None) -> Exception | None:
        if step is Step.INIT_PRODUCER_ID and code in _FENCED and self.current.has_stray_add:
            return self.fenced(_REOPENED)
        if code in _FENCED and self._may_have_next_epoch:
            return self.fenced(_EPOCH_LOST)
        # From the coordinator, this is how brokers before 2.7 say that we are fenced (KIP-588).
        if code == ErrorCode.INVALID_PRODUCER_EPOCH and step is not Step.COMMIT_OFFSETS:
            return self.fenced()
        is_fatal = code == ErrorCode.PRODUCER_FENCED or step is Step.INIT_PRODUCER_ID
        return error if is_fatal else None

    def _denied(self, error: Exception) -> None:
        """The step is tried until an ACL allows it, and nobody is kept waiting for that."""
        if self.denial is None:
            logger.error("No transaction can begin until an ACL allows it. %s", error)
        self.denial = error
        if not self.current.is_settled:
            self.current.error, self.current.is_settled = error, True
        self.changed.notify()

    def fenced(self, note: str = "") -> BrokerError:
        context = f"Transactional id {self.name!r}{note}"
        return BrokerError.from_code(ProducerFencedError.code, context)

    def _commit_refused(self, error: Exception) -> None:
        """Either way an abort follows, which the coordinator refuses if it has committed."""
        transaction = self.current
        if transaction.may_have_committed:
            transaction.error = self.unknown(error)
            transaction.is_settled = transaction.is_in_doubt = True
        else:
            transaction.error = self._aborted(str(error), error)
        self._enter(Phase.ABORTING)

    def _aborted(self, reason: str, cause: BaseException | None) -> TransactionAbortedError:
        error = TransactionAbortedError(f"The transaction of {self.name!r} was aborted. {reason}")
        error.__cause__ = cause
        return error

    def _start_clock(self, now: float) -> None:
        """Stay ahead of the coordinator, whose own abort fences us under the older protocol."""
        if self.current.expires_at is None:
            timeout = self.timeout_ms / 1000
            self.current.expires_at = now + timeout - min(timeout / 10, _LONGEST_MARGIN)

    def _enter(self, phase: Phase) -> None:
        if self.phase is not Phase.CLOSED:
            self.phase = phase
        self.changed.notify()
