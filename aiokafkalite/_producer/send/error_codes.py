"""What each error code in a Produce response leads to. No I/O and no clock.

A code with no row in `MEANINGS` may have followed a write. Unless its row says otherwise, a batch
is sent again if Kafka calls the code retriable (`BrokerError.retriable`), and fails if not.
"""

from enum import Enum, Flag, auto

from ..._codes import ErrorCode
from ..._config.producer import ProducerSettings
from ..._runtime.waiting import Backoff
from ...errors import BrokerError, ConcurrentTransactionsError
from ..buffer.queues import OutgoingBatch, PartitionQueue

# The transaction before is being completed, which takes the coordinator a few milliseconds.
_FIRST_BRIEF_BACKOFF_MS = 2


class Meaning(Flag):
    NOT_WRITTEN = auto()
    STALE_METADATA = auto()
    """Look for the partition's new leader before the retry."""
    OUT_OF_SEQUENCE = auto()
    TOO_LARGE = auto()
    DUPLICATE = auto()
    FATAL = auto()


# NOT_LEADER_OR_FOLLOWER and KAFKA_STORAGE_ERROR follow an append when the leader loses the
# partition or its disk while it waits for its followers (DelayedProduce). So does
# UNKNOWN_TOPIC_OR_PARTITION, but only once the topic is deleted, and the record with it.
MEANINGS: dict[int, Meaning] = {
    ErrorCode.CLUSTER_AUTHORIZATION_FAILED: Meaning.NOT_WRITTEN | Meaning.FATAL,
    ErrorCode.CONCURRENT_TRANSACTIONS: Meaning.NOT_WRITTEN,
    ErrorCode.CORRUPT_MESSAGE: Meaning.NOT_WRITTEN,
    ErrorCode.DUPLICATE_SEQUENCE_NUMBER: Meaning.DUPLICATE,
    ErrorCode.FENCED_LEADER_EPOCH: Meaning.STALE_METADATA,
    ErrorCode.INCONSISTENT_TOPIC_ID: Meaning.STALE_METADATA,
    ErrorCode.INVALID_PRODUCER_EPOCH: Meaning.NOT_WRITTEN,
    ErrorCode.INVALID_PRODUCER_ID_MAPPING: Meaning.NOT_WRITTEN,
    ErrorCode.INVALID_RECORD: Meaning.NOT_WRITTEN,
    ErrorCode.INVALID_REQUIRED_ACKS: Meaning.NOT_WRITTEN,
    ErrorCode.INVALID_TIMESTAMP: Meaning.NOT_WRITTEN,
    ErrorCode.INVALID_TOPIC_EXCEPTION: Meaning.NOT_WRITTEN,
    ErrorCode.INVALID_TXN_STATE: Meaning.NOT_WRITTEN,
    ErrorCode.KAFKA_STORAGE_ERROR: Meaning.STALE_METADATA,
    ErrorCode.LEADER_NOT_AVAILABLE: Meaning.NOT_WRITTEN | Meaning.STALE_METADATA,
    ErrorCode.MESSAGE_TOO_LARGE: Meaning.NOT_WRITTEN | Meaning.TOO_LARGE,
    ErrorCode.NETWORK_EXCEPTION: Meaning.STALE_METADATA,
    ErrorCode.NOT_ENOUGH_REPLICAS: Meaning.NOT_WRITTEN,
    ErrorCode.NOT_LEADER_OR_FOLLOWER: Meaning.STALE_METADATA,
    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER: Meaning.NOT_WRITTEN | Meaning.OUT_OF_SEQUENCE,
    ErrorCode.PRODUCER_FENCED: Meaning.NOT_WRITTEN | Meaning.FATAL,
    ErrorCode.RECORD_LIST_TOO_LARGE: Meaning.NOT_WRITTEN | Meaning.TOO_LARGE,
    ErrorCode.REPLICA_NOT_AVAILABLE: Meaning.STALE_METADATA,
    ErrorCode.TOPIC_AUTHORIZATION_FAILED: Meaning.NOT_WRITTEN,
    ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: Meaning.NOT_WRITTEN,
    ErrorCode.TRANSACTION_ABORTABLE: Meaning.NOT_WRITTEN,
    ErrorCode.UNKNOWN_PRODUCER_ID: Meaning.NOT_WRITTEN | Meaning.OUT_OF_SEQUENCE,
    ErrorCode.UNKNOWN_TOPIC_ID: Meaning.NOT_WRITTEN | Meaning.STALE_METADATA,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: Meaning.NOT_WRITTEN | Meaning.STALE_METADATA,
    ErrorCode.UNSUPPORTED_COMPRESSION_TYPE: Meaning.NOT_WRITTEN,
    ErrorCode.UNSUPPORTED_FOR_MESSAGE_FORMAT: Meaning.NOT_WRITTEN,
}


class Action(Enum):
    SUCCEED = auto()
    RETRY = auto()
    """Send it again after a pause, if `retries` allows."""
    RESEND = auto()
    """Send it again at no cost: it was refused for the sake of one before it."""
    PROBE = auto()
    """Send a later one first, whose answer will show whether this one was written."""
    PROVEN = auto()
    """A later one has shown that it was written."""
    RENUMBER = auto()
    """Send it and all behind it again, under a new epoch. In a transaction, fail it."""
    SPLIT = auto()
    FAIL = auto()
    FAIL_PRODUCER = auto()


def action_for(
    error: BrokerError, log_start_offset: int, queue: PartitionQueue, batch: OutgoingBatch
) -> Action:
    meaning = meaning_of(error.code)
    if Meaning.DUPLICATE in meaning:
        return Action.SUCCEED
    if Meaning.FATAL in meaning:
        return Action.FAIL_PRODUCER
    if Meaning.TOO_LARGE in meaning:
        return Action.SPLIT if batch.count > 1 else Action.FAIL
    if error.code == ErrorCode.UNKNOWN_PRODUCER_ID and log_start_offset < 0:
        return Action.RETRY  # The partition moved while the broker was answering.
    if Meaning.OUT_OF_SEQUENCE in meaning:
        return _out_of_sequence(queue, batch)
    return Action.RETRY if error.retriable else Action.FAIL


def meaning_of(code: int) -> Meaning:
    return MEANINGS.get(code, Meaning(0))


def backoff_after(error: BaseException | None, failures: int, settings: ProducerSettings) -> float:
    """Return the seconds to wait before a request is repeated."""
    is_brief = isinstance(error, ConcurrentTransactionsError)
    first = _FIRST_BRIEF_BACKOFF_MS if is_brief else settings["retry_backoff_ms"]
    return Backoff(first, settings["retry_backoff_max_ms"]).delay(failures)


def _out_of_sequence(queue: PartitionQueue, batch: OutgoingBatch) -> Action:
    if queue.sequence.identity is None and not queue.sequence.is_broken:
        return Action.FAIL  # Nothing was numbered.
    if batch is not queue.outgoing[0] or batch.stamp is None:
        return Action.RESEND
    if batch.maybe_written and (action := _maybe_forgotten(queue)):
        return action
    if queue.sequence.may_heal and queue.leader in batch.unanswered_by:
        return Action.FAIL  # Its old copy could still land, just ahead of the renumbered one.
    # A broker that had any unsettled batch would have recognised the last, so new numbers cannot
    # duplicate one. That does not hold for a piece of a batch that may have been written whole.
    is_piece = batch.count < batch.source.count
    return Action.FAIL if is_piece and batch.maybe_written else Action.RENUMBER


def _maybe_forgotten(queue: PartitionQueue) -> Action | None:
    """Deal with a first batch that may have been written with others behind it.

    A broker recognises five batches, but its snapshot keeps only the last. After a restart it
    therefore refuses the others, although it has them.
    """
    if queue.proven_offset() is not None:
        return Action.PROVEN
    if queue.find_probe() is not None:
        return Action.PROBE
    for each in queue.outgoing:
        if each.outcome is not None and (each.outcome.failure is None or each.may_be_last):
            return Action.FAIL
    return None
