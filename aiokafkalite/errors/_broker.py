"""One exception class for each error code that brokers send to clients."""

from typing import ClassVar

from .._codes import ErrorCode
from ._client import KafkaError


class BrokerError(KafkaError):
    """An error code from a broker.

    `code` is its number, and `retriable` tells whether the same request may succeed later.
    """

    code: int
    retriable: bool = False
    _by_code: ClassVar[dict[int, type["BrokerError"]]] = {}

    def __init_subclass__(cls, code: ErrorCode | None = None, retriable: bool = False) -> None:
        if code is not None:
            cls.code = code.value
            cls.retriable = retriable
            cls._by_code[code] = cls

    @classmethod
    def from_code(cls, code: int, context: str = "", detail: str | None = None) -> "BrokerError":
        """Build the error for `code`, from what it concerns and the broker's own words."""
        known = cls._by_code.get(code)
        kind = known or UnknownCodeError
        parts = [f"{context}:"] if context else []
        parts.append(f"{kind.__doc__} [{ErrorCode(code).name if known else 'code'} {code}]")
        if detail:
            parts.append(f"The broker says: {detail!r}")
        error = kind(" ".join(parts))
        error.code = int(code)
        return error


class UnknownCodeError(BrokerError):
    """The broker sent a code that this client does not know; see Kafka's protocol guide."""


class UnknownServerError(BrokerError, code=ErrorCode.UNKNOWN_SERVER_ERROR):
    """The broker failed unexpectedly; its log has the cause."""


class OffsetOutOfRangeError(BrokerError, code=ErrorCode.OFFSET_OUT_OF_RANGE):
    """The offset is outside the log; seek, or set auto_offset_reset."""

    # A consumer fills in where it stood.
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None


class CorruptMessageError(BrokerError, code=ErrorCode.CORRUPT_MESSAGE, retriable=True):
    """The broker could not verify the batch."""


class UnknownTopicOrPartitionError(
    BrokerError, code=ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, retriable=True
):
    """The topic or partition does not exist; check the name, or create it."""


class LeaderNotAvailableError(BrokerError, code=ErrorCode.LEADER_NOT_AVAILABLE, retriable=True):
    """The partition has no leader at the moment."""


class NotLeaderOrFollowerError(BrokerError, code=ErrorCode.NOT_LEADER_OR_FOLLOWER, retriable=True):
    """The partition has moved to another broker."""


class RequestTimedOutError(BrokerError, code=ErrorCode.REQUEST_TIMED_OUT, retriable=True):
    """The broker ran out of time; the request may still take effect."""


class BrokerNotAvailableError(BrokerError, code=ErrorCode.BROKER_NOT_AVAILABLE):
    """A broker that the request needs is down."""


class ReplicaNotAvailableError(BrokerError, code=ErrorCode.REPLICA_NOT_AVAILABLE, retriable=True):
    """The replica is not on this broker at the moment."""


class MessageTooLargeError(BrokerError, code=ErrorCode.MESSAGE_TOO_LARGE):
    """The record exceeds the topic's max.message.bytes; shrink it or raise that limit."""


class OffsetMetadataTooLargeError(BrokerError, code=ErrorCode.OFFSET_METADATA_TOO_LARGE):
    """The commit's metadata exceeds the broker's offset.metadata.max.bytes."""


class BrokerNetworkError(BrokerError, code=ErrorCode.NETWORK_EXCEPTION, retriable=True):
    """The broker lost a connection while serving the request."""


class CoordinatorLoadInProgressError(
    BrokerError, code=ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, retriable=True
):
    """The coordinator is still loading its state."""


class CoordinatorNotAvailableError(
    BrokerError, code=ErrorCode.COORDINATOR_NOT_AVAILABLE, retriable=True
):
    """No coordinator is available; if this lasts, check the internal topics' replication."""


class NotCoordinatorError(BrokerError, code=ErrorCode.NOT_COORDINATOR, retriable=True):
    """The coordinator has moved to another broker."""


class InvalidTopicError(BrokerError, code=ErrorCode.INVALID_TOPIC_EXCEPTION):
    """Topic names are 1 to 249 ASCII letters, digits, '.', '_' or '-', and not internal ones."""


class RecordListTooLargeError(BrokerError, code=ErrorCode.RECORD_LIST_TOO_LARGE):
    """The batch exceeds the topic's segment size; lower batch_size."""


class NotEnoughReplicasError(BrokerError, code=ErrorCode.NOT_ENOUGH_REPLICAS, retriable=True):
    """Fewer replicas are in sync than min.insync.replicas; nothing was written."""


class NotEnoughReplicasAfterAppendError(
    BrokerError, code=ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND, retriable=True
):
    """The batch was written, but to fewer replicas than min.insync.replicas."""


class InvalidRequiredAcksError(BrokerError, code=ErrorCode.INVALID_REQUIRED_ACKS):
    """The broker accepts only acks of 0, 1 or all."""


class IllegalGenerationError(BrokerError, code=ErrorCode.ILLEGAL_GENERATION):
    """The group has rebalanced since this member last joined."""


class InconsistentGroupProtocolError(BrokerError, code=ErrorCode.INCONSISTENT_GROUP_PROTOCOL):
    """This member shares no protocol with the rest of the group."""


class InvalidGroupIdError(BrokerError, code=ErrorCode.INVALID_GROUP_ID):
    """The broker refuses this group_id."""


class UnknownMemberIdError(BrokerError, code=ErrorCode.UNKNOWN_MEMBER_ID):
    """The coordinator does not count this consumer as a member of the group."""


class InvalidSessionTimeoutError(BrokerError, code=ErrorCode.INVALID_SESSION_TIMEOUT):
    """Set session_timeout_ms within the broker's group.min/max.session.timeout.ms."""


class RebalanceInProgressError(BrokerError, code=ErrorCode.REBALANCE_IN_PROGRESS):
    """The group is rebalancing."""


class InvalidCommitOffsetSizeError(BrokerError, code=ErrorCode.INVALID_COMMIT_OFFSET_SIZE):
    """The commit is too large; commit fewer partitions or less metadata at once."""


class TopicAuthorizationFailedError(BrokerError, code=ErrorCode.TOPIC_AUTHORIZATION_FAILED):
    """Access to the topic was refused; grant this principal an ACL for it."""


class GroupAuthorizationFailedError(BrokerError, code=ErrorCode.GROUP_AUTHORIZATION_FAILED):
    """Access to the group was refused; grant this principal an ACL for it."""


class ClusterAuthorizationFailedError(BrokerError, code=ErrorCode.CLUSTER_AUTHORIZATION_FAILED):
    """The operation was refused; grant this principal an ACL on the cluster."""


class InvalidTimestampError(BrokerError, code=ErrorCode.INVALID_TIMESTAMP):
    """The timestamp is outside the range that the topic allows; it counts milliseconds."""


class UnsupportedSaslMechanismError(BrokerError, code=ErrorCode.UNSUPPORTED_SASL_MECHANISM):
    """The listener does not offer this sasl_mechanism."""


class IllegalSaslStateError(BrokerError, code=ErrorCode.ILLEGAL_SASL_STATE):
    """The listener did not expect SASL here; check security_protocol."""


class UnsupportedVersionError(BrokerError, code=ErrorCode.UNSUPPORTED_VERSION):
    """The broker does not support this request, or has the feature turned off."""


class TopicAlreadyExistsError(BrokerError, code=ErrorCode.TOPIC_ALREADY_EXISTS):
    """A topic of this name exists."""


class InvalidPartitionsError(BrokerError, code=ErrorCode.INVALID_PARTITIONS):
    """The partition count must be positive, and can only grow."""


class InvalidReplicationFactorError(BrokerError, code=ErrorCode.INVALID_REPLICATION_FACTOR):
    """The replication factor must be between 1 and the number of brokers."""


class InvalidReplicaAssignmentError(BrokerError, code=ErrorCode.INVALID_REPLICA_ASSIGNMENT):
    """The broker refuses this placement of replicas."""


class InvalidConfigError(BrokerError, code=ErrorCode.INVALID_CONFIG):
    """The broker refuses a configuration name or value."""


class NotControllerError(BrokerError, code=ErrorCode.NOT_CONTROLLER, retriable=True):
    """The controller has moved to another broker."""


class InvalidRequestError(BrokerError, code=ErrorCode.INVALID_REQUEST):
    """The broker refuses the request as malformed; its log has the cause."""


class UnsupportedForMessageFormatError(BrokerError, code=ErrorCode.UNSUPPORTED_FOR_MESSAGE_FORMAT):
    """The topic's message.format.version is too old for this request."""


class PolicyViolationError(BrokerError, code=ErrorCode.POLICY_VIOLATION):
    """A policy on the cluster forbids the request."""


class OutOfOrderSequenceNumberError(BrokerError, code=ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER):
    """The batch does not follow the last one written by this producer."""


class DuplicateSequenceNumberError(BrokerError, code=ErrorCode.DUPLICATE_SEQUENCE_NUMBER):
    """The batch had been written already."""


class InvalidProducerEpochError(BrokerError, code=ErrorCode.INVALID_PRODUCER_EPOCH):
    """The broker knows a newer epoch of this producer."""


class InvalidTxnStateError(BrokerError, code=ErrorCode.INVALID_TXN_STATE):
    """The transaction is not in a state that allows the request."""


class InvalidProducerIdMappingError(BrokerError, code=ErrorCode.INVALID_PRODUCER_ID_MAPPING):
    """The transactional id has expired or belongs to another producer id."""


class InvalidTransactionTimeoutError(BrokerError, code=ErrorCode.INVALID_TRANSACTION_TIMEOUT):
    """Set transaction_timeout_ms within the broker's transaction.max.timeout.ms."""


class ConcurrentTransactionsError(
    BrokerError, code=ErrorCode.CONCURRENT_TRANSACTIONS, retriable=True
):
    """The previous transaction is still being completed."""


class TransactionCoordinatorFencedError(BrokerError, code=ErrorCode.TRANSACTION_COORDINATOR_FENCED):
    """A newer transaction coordinator has taken over."""


class TransactionalIdAuthorizationFailedError(
    BrokerError, code=ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
):
    """Use of the transactional id was refused; grant this principal an ACL for it."""


class SecurityDisabledError(BrokerError, code=ErrorCode.SECURITY_DISABLED):
    """The cluster has no authorizer, so it keeps no ACLs."""


class OperationNotAttemptedError(BrokerError, code=ErrorCode.OPERATION_NOT_ATTEMPTED):
    """This part was skipped because another part of the request failed."""


class KafkaStorageError(BrokerError, code=ErrorCode.KAFKA_STORAGE_ERROR, retriable=True):
    """The broker could not use the disk that holds the partition."""


class SaslAuthenticationFailedError(BrokerError, code=ErrorCode.SASL_AUTHENTICATION_FAILED):
    """The broker refused the credentials."""


class UnknownProducerIdError(BrokerError, code=ErrorCode.UNKNOWN_PRODUCER_ID):
    """The broker no longer has this producer's state."""


class ReassignmentInProgressError(BrokerError, code=ErrorCode.REASSIGNMENT_IN_PROGRESS):
    """The topic's replicas are being moved; try again afterwards."""


class NonEmptyGroupError(BrokerError, code=ErrorCode.NON_EMPTY_GROUP):
    """The group has members; stop them first."""


class GroupIdNotFoundError(BrokerError, code=ErrorCode.GROUP_ID_NOT_FOUND):
    """No such group exists, or it is of another type."""


class FetchSessionIdNotFoundError(
    BrokerError, code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND, retriable=True
):
    """The broker has dropped the fetch session."""


class InvalidFetchSessionEpochError(
    BrokerError, code=ErrorCode.INVALID_FETCH_SESSION_EPOCH, retriable=True
):
    """The fetch session is out of step."""


class ListenerNotFoundError(BrokerError, code=ErrorCode.LISTENER_NOT_FOUND, retriable=True):
    """The leader lacks the listener that this client uses."""


class TopicDeletionDisabledError(BrokerError, code=ErrorCode.TOPIC_DELETION_DISABLED):
    """The cluster runs with delete.topic.enable=false."""


class FencedLeaderEpochError(BrokerError, code=ErrorCode.FENCED_LEADER_EPOCH, retriable=True):
    """The partition has a newer leader than the client knew."""


class UnknownLeaderEpochError(BrokerError, code=ErrorCode.UNKNOWN_LEADER_EPOCH, retriable=True):
    """The broker has yet to learn of the partition's newest leader."""


class UnsupportedCompressionTypeError(BrokerError, code=ErrorCode.UNSUPPORTED_COMPRESSION_TYPE):
    """The topic or broker cannot use this compression_type."""


class OffsetNotAvailableError(BrokerError, code=ErrorCode.OFFSET_NOT_AVAILABLE, retriable=True):
    """The new leader has yet to establish the end of the log."""


class MemberIdRequiredError(BrokerError, code=ErrorCode.MEMBER_ID_REQUIRED):
    """The member must join again with the id that it was given."""


class PreferredLeaderNotAvailableError(
    BrokerError, code=ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE, retriable=True
):
    """The partition's first replica is down or out of sync; elect it once it has caught up."""


class GroupMaxSizeReachedError(BrokerError, code=ErrorCode.GROUP_MAX_SIZE_REACHED):
    """The group is full; raise the broker's limit or run fewer members."""


class FencedInstanceIdError(BrokerError, code=ErrorCode.FENCED_INSTANCE_ID):
    """Another consumer took over this group_instance_id; give each its own."""


class EligibleLeadersNotAvailableError(
    BrokerError, code=ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE, retriable=True
):
    """No replica of the partition is running; start a broker that has one."""


class ElectionNotNeededError(BrokerError, code=ErrorCode.ELECTION_NOT_NEEDED, retriable=True):
    """The partition already has the leader that the election would give it."""


class NoReassignmentInProgressError(BrokerError, code=ErrorCode.NO_REASSIGNMENT_IN_PROGRESS):
    """The partition is not being moved; to undo a finished move, assign its old replicas."""


class GroupSubscribedToTopicError(BrokerError, code=ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC):
    """The group is reading this topic; stop its members first."""


class InvalidRecordError(BrokerError, code=ErrorCode.INVALID_RECORD):
    """The broker refuses a record, such as one without a key in a compacted topic."""


class UnstableOffsetCommitError(BrokerError, code=ErrorCode.UNSTABLE_OFFSET_COMMIT, retriable=True):
    """An open transaction holds offsets of this partition."""


class ThrottlingQuotaExceededError(
    BrokerError, code=ErrorCode.THROTTLING_QUOTA_EXCEEDED, retriable=True
):
    """The client is over its quota."""


class ProducerFencedError(BrokerError, code=ErrorCode.PRODUCER_FENCED):
    """A newer producer took the transactional_id, or a transaction expired; stop this producer."""


class UnknownTopicIdError(BrokerError, code=ErrorCode.UNKNOWN_TOPIC_ID, retriable=True):
    """The broker knows no topic with this id; it may have been deleted."""


class InconsistentTopicIdError(BrokerError, code=ErrorCode.INCONSISTENT_TOPIC_ID, retriable=True):
    """The topic was deleted and created again."""


class TransactionalIdNotFoundError(BrokerError, code=ErrorCode.TRANSACTIONAL_ID_NOT_FOUND):
    """No producer has used this transactional id, or it has expired; check the name."""


class FetchSessionTopicIdError(
    BrokerError, code=ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR, retriable=True
):
    """The fetch session mixes topic names and ids."""


class FencedMemberEpochError(BrokerError, code=ErrorCode.FENCED_MEMBER_EPOCH):
    """The coordinator has fenced this member, which must join again."""


class UnreleasedInstanceIdError(BrokerError, code=ErrorCode.UNRELEASED_INSTANCE_ID):
    """A live member still holds this group_instance_id; give each its own."""


class UnsupportedAssignorError(BrokerError, code=ErrorCode.UNSUPPORTED_ASSIGNOR):
    """The broker does not offer this group_remote_assignor."""


class StaleMemberEpochError(BrokerError, code=ErrorCode.STALE_MEMBER_EPOCH):
    """The member's epoch has advanced since the request was made."""


class TransactionAbortableError(BrokerError, code=ErrorCode.TRANSACTION_ABORTABLE):
    """The transaction cannot go on; abort it and try again."""


class InvalidRecordStateError(BrokerError, code=ErrorCode.INVALID_RECORD_STATE):
    """This member no longer holds the record's lock, or its group does not allow renewals."""


class ShareSessionNotFoundError(
    BrokerError, code=ErrorCode.SHARE_SESSION_NOT_FOUND, retriable=True
):
    """The broker has no share session for this member."""


class InvalidShareSessionEpochError(
    BrokerError, code=ErrorCode.INVALID_SHARE_SESSION_EPOCH, retriable=True
):
    """The request is out of step with its share session."""


class FencedStateEpochError(BrokerError, code=ErrorCode.FENCED_STATE_EPOCH):
    """The share group's state for this partition was reset since the broker read it."""


class InvalidRegularExpressionError(BrokerError, code=ErrorCode.INVALID_REGULAR_EXPRESSION):
    """The broker cannot compile the pattern; it takes RE2 syntax."""


class RebootstrapRequiredError(BrokerError, code=ErrorCode.REBOOTSTRAP_REQUIRED):
    """The client must find the cluster again from bootstrap_servers."""


class ShareSessionLimitReachedError(
    BrokerError, code=ErrorCode.SHARE_SESSION_LIMIT_REACHED, retriable=True
):
    """The broker has no room for another share session; see its group.share.max.share.sessions."""
