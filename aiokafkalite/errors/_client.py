"""Errors that the client itself detects."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..types import ConnectionFailure


class KafkaError(Exception):
    """The base of every error in this library."""

    connection_failures: Sequence[ConnectionFailure] = ()
    """If `start()` or `Admin.describe_broker` could not connect, how far each address got."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Exception's own way calls __init__ with `args`, which loses keyword arguments.
        return _rebuild, (type(self), self.args), self.__dict__


def _rebuild(kind: type[KafkaError], args: tuple[object, ...]) -> KafkaError:
    return kind.__new__(kind, *args)


class ConfigError(KafkaError, ValueError):
    """A setting is unknown, out of range or contradicts another."""


class ArgumentError(KafkaError, ValueError):
    """A call was given a value that it cannot use."""


class ArgumentTypeError(KafkaError, TypeError):
    """A call was given a value of the wrong type."""


class InvalidPartitionError(ArgumentError):
    """A partition number is outside its topic."""


class ClientStateError(KafkaError, RuntimeError):
    """The call is not allowed now: before `start()` or after `stop()`, for example."""


class KafkaConnectionError(KafkaError):
    """A broker could not be reached, or its connection broke."""


class AuthenticationError(KafkaError):
    """The TLS or SASL handshake was refused. Trying again will not help."""


class KafkaTimeoutError(KafkaError):
    """A deadline passed. `__cause__` holds the last error, when one is known."""


class ProtocolError(KafkaError):
    """The peer sent bytes that are not valid in Kafka's protocol."""


class IncompatibleBrokerError(KafkaError):
    """The broker is too old for a request that the client needs."""


class RecordTooLargeError(KafkaError):
    """A record or batch is over one of the client's own limits, which the message names."""


class SerializationError(KafkaError):
    """A serializer rejected a key or value; `__cause__` holds what it raised."""


class SchemaRegistryError(KafkaError):
    """A schema registry could not be reached, or refused. It is no fault of the record.

    `status` is the HTTP status, `error_code` the registry's own and `retry_after` the seconds that
    it asks for, where it gave them. `retriable` says whether the same call may succeed later with
    nothing changed.
    """

    status: int | None = None
    error_code: int | None = None
    retry_after: float | None = None

    def __init__(self, message: str, *, retriable: bool = False) -> None:
        super().__init__(message)
        self.retriable = retriable


class DeliveryError(KafkaError):
    """A record was not acknowledged.

    It carries the record as it was serialized, so that it can be sent again or stored.
    `maybe_written` is false only when the record is certainly not in the log. When `flush()` or
    `stop()` reports failures that nobody saw, this is the first of them, and `count` says how
    many there were.
    """

    def __init__(
        self,
        message: str,
        *,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes | None]],
        cause: BaseException,
        maybe_written: bool,
        count: int = 1,
    ) -> None:
        super().__init__(message)
        self.topic = topic
        self.partition = partition
        self.key = key
        self.value = value
        self.headers = headers
        self.cause = self.__cause__ = cause
        self.maybe_written = maybe_written
        self.count = count


class DeserializationError(KafkaError):
    """A deserializer rejected a record; `__cause__` holds what it raised.

    `key`, `value` and `headers` are the record's raw bytes. Seek to `offset + 1` to pass it.
    """

    def __init__(
        self,
        message: str,
        *,
        topic: str,
        partition: int,
        offset: int,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes | None]] = (),
    ) -> None:
        super().__init__(message)
        self.topic = topic
        self.partition = partition
        self.offset = offset
        self.key = key
        self.value = value
        self.headers = headers


class CorruptRecordError(KafkaError):
    """A batch is damaged. From a consumer, `topic`, `partition` and `offset` give its place."""

    def __init__(
        self,
        message: str,
        *,
        topic: str | None = None,
        partition: int | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(message)
        self.topic = topic
        self.partition = partition
        self.offset = offset


class LogTruncationError(KafkaError):
    """A new leader's log lacks records that the consumer has read (KIP-320).

    The consumer was at `offset`; the logs agree below `divergent_offset`. Seek to go on.
    """

    def __init__(
        self, message: str, *, topic: str, partition: int, offset: int, divergent_offset: int
    ) -> None:
        super().__init__(message)
        self.topic = topic
        self.partition = partition
        self.offset = offset
        self.divergent_offset = divergent_offset


class NoOffsetError(KafkaError):
    """A partition has no position or committed offset, and `auto_offset_reset` is "none"."""

    def __init__(self, message: str, *, topic: str, partition: int) -> None:
        super().__init__(message)
        self.topic = topic
        self.partition = partition


class TransactionAbortedError(KafkaError):
    """Nothing of the transaction is, or ever will be, committed. `__cause__` holds why, if known.

    The producer can go on: go back to the committed offsets, and do the work in a new transaction.
    """


class CommitOutcomeUnknownError(KafkaError):
    """A transaction may have been committed, whole, or not at all. Repeating it may duplicate it.

    Offsets that were sent with it tell which: read on from the group's committed ones.
    """


class CommitFailedError(KafkaError):
    """Offsets were not committed for `partitions`, which this consumer no longer owns.

    The commit's other partitions were committed. The new owner reads the records again.
    """

    def __init__(self, message: str, *, partitions: Sequence[tuple[str, int]]) -> None:
        super().__init__(message)
        self.partitions = partitions


class AcknowledgementError(CommitFailedError):
    """A share consumer's acknowledgements were refused or lost, so those records may come again.

    `offsets` has their ranges in each partition, the first 10,000 if there were more, and
    `__cause__` the first reason. All other acknowledgements were confirmed.
    """

    def __init__(self, message: str, *, offsets: Mapping[Any, Sequence[range]]) -> None:
        super().__init__(message, partitions=list(offsets))
        self.offsets = offsets
