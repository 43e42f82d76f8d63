"""One attempt at each of the requests that a transaction needs, under either protocol."""

import functools
from collections.abc import Iterable, Mapping
from typing import TypeVar

from .._cluster.coordinator import Coordinator, CoordinatorType
from .._cluster.routing import Router
from .._codes import ErrorCode
from .._net.connection import Connection, NotSentError
from .._net.pool import Lane
from .._protocol.api import Request
from .._protocol.messages import add_offsets_to_txn, end_txn, init_producer_id, txn_offset_commit
from .._protocol.messages import add_partitions_to_txn as add_partitions
from ..errors import BrokerError, ProtocolError
from ..types import GroupMetadata, TopicPartition
from .failures import logger
from .sequences import Identity
from .transaction_state import Offsets, TransactionState

R = TypeVar("R")

# These requests wait for replication, which heartbeats and metadata should not.
_LANE = Lane("transactions")

# A broker tells the two protocols apart by the version of each request (KIP-890).
_LAST_OLDER_VERSION = 4
_FIRST_WITH_IDENTITY = 3  # Of InitProducerId (KIP-360).
_FIRST_WITH_MEMBER = 3  # Of TxnOffsetCommit (KIP-447).
_GROUPS_KEPT = 64


class TransactionRequests:
    def __init__(self, state: TransactionState, router: Router) -> None:
        self.was_sent = False
        """Whether a broker may have seen the last attempt. The caller resets it."""
        self._state = state
        self._coordinator = Coordinator(router, CoordinatorType.TRANSACTION, state.name)
        self._group_coordinator = functools.lru_cache(_GROUPS_KEPT)(
            functools.partial(Coordinator, router, CoordinatorType.GROUP)
        )
        self._has_warned = False

    async def renew(self) -> None:
        """Get a new epoch. The first also fences, and ends the transaction of, a predecessor."""
        state, held = self._state, self._state.sequences.identity
        connection = await self._coordinator.connect(_LANE)
        request = init_producer_id.InitProducerIdRequest(
            transactional_id=state.name, transaction_timeout_ms=state.timeout_ms
        )
        is_checked = connection.version(request.api) >= _FIRST_WITH_IDENTITY
        if held is not None and is_checked:
            request.producer_id, request.producer_epoch = held
        response = await self._send(self._coordinator, connection, request)
        self._check(response.error_code)
        identity = Identity(response.producer_id, response.producer_epoch)
        # Kafka 2.4 hands an epoch to anybody. Only the very next shows that nobody came between.
        if held is not None and not is_checked and identity != (held.producer_id, held.epoch + 1):
            raise state.fenced()
        state.renewed(identity, is_version_2=_speaks_version_2(connection))

    async def add_partitions(self) -> None:
        wanted = set(self._state.current.wanted)
        producer_id, epoch = self._identity
        request = add_partitions.AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self._state.name,
            v3_and_below_producer_id=producer_id,
            v3_and_below_producer_epoch=epoch,
            v3_and_below_topics=[
                add_partitions.AddPartitionsToTxnTopic(name=name, partitions=indexes)
                for name, indexes in _by_topic(wanted).items()
            ],
        )
        response = await self._ask(self._coordinator, request)
        codes = {
            TopicPartition(topic.name, each.partition_index): each.partition_error_code
            for topic in response.results_by_topic_v3_and_below
            for each in topic.results_by_partition
        }
        self._check_each(self._coordinator, wanted, codes)
        self._state.partitions_added(wanted)

    async def add_group(self) -> None:
        group_id = self._state.current.offsets[0][0].group_id
        producer_id, epoch = self._identity
        request = add_offsets_to_txn.AddOffsetsToTxnRequest(
            transactional_id=self._state.name,
            producer_id=producer_id,
            producer_epoch=epoch,
            group_id=group_id,
        )
        code = (await self._ask(self._coordinator, request)).error_code
        if code == ErrorCode.GROUP_AUTHORIZATION_FAILED:
            raise self._group_coordinator(group_id).error(code)
        self._check(code)
        self._state.group_added(group_id)

    async def commit_offsets(self) -> None:
        group, offsets = self._state.current.offsets[0]
        coordinator = self._group_coordinator(group.group_id)
        connection = await coordinator.connect(_LANE)
        if connection.version(txn_offset_commit.API) < _FIRST_WITH_MEMBER:
            self._warn_of_no_fencing()
            group = GroupMetadata(group.group_id)
        request = _offsets_request(self._state.name, self._identity, group, offsets)
        response = await self._send(coordinator, connection, request, self._max_version)
        codes = {
            TopicPartition(topic.name, each.partition_index): each.error_code
            for topic in response.topics
            for each in topic.partitions
        }
        self._check_each(coordinator, offsets, codes)
        self._state.offsets_committed()

    async def end(self, *, commit: bool) -> None:
        producer_id, epoch = self._identity
        request = end_txn.EndTxnRequest(
            transactional_id=self._state.name,
            producer_id=producer_id,
            producer_epoch=epoch,
            committed=commit,
        )
        response = await self._ask(self._coordinator, request, self._max_version)
        self._check(response.error_code)
        if not commit:
            self._state.abort_accepted()
        identity = Identity(response.producer_id, response.producer_epoch)
        self._state.ended(identity if identity.producer_id >= 0 else None)

    @property
    def _identity(self) -> Identity:
        assert self._state.sequences.identity is not None
        return self._state.sequences.identity

    @property
    def _max_version(self) -> int | None:
        return None if self._state.is_version_2 else _LAST_OLDER_VERSION

    async def _ask(self, to: Coordinator, request: Request[R], max_version: int | None = None) -> R:
        return await self._send(to, await to.connect(_LANE), request, max_version)

    async def _send(
        self,
        to: Coordinator,
        connection: Connection,
        request: Request[R],
        max_version: int | None = None,
    ) -> R:
        self.was_sent = True
        try:
            return await to.send(connection, request, max_version=max_version)
        except NotSentError:
            self.was_sent = False
            raise

    def _check(self, code: int) -> None:
        if code:
            raise self._coordinator.error(code)

    def _check_each(
        self,
        asked: Coordinator,
        wanted: Iterable[TopicPartition],
        codes: Mapping[TopicPartition, int],
    ) -> None:
        """Raise the error that matters most: one that retrying cannot cure."""
        errors = []
        for partition in wanted:
            if (code := codes.get(partition)) is None:
                raise ProtocolError(f"The coordinator's reply says nothing of {partition}")
            if code in (ErrorCode.TOPIC_AUTHORIZATION_FAILED, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION):
                errors.append(BrokerError.from_code(code, str(partition)))
            elif code in (
                ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                ErrorCode.PRODUCER_FENCED,
            ):
                errors.append(self._coordinator.error(code))
            elif code:
                errors.append(asked.error(code))
        if errors:
            raise min(
                errors, key=lambda e: (e.code == ErrorCode.OPERATION_NOT_ATTEMPTED, e.retriable)
            )

    def _warn_of_no_fencing(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Brokers before Kafka 2.5 do not check a consumer's membership when a transaction "
                "commits its offsets. Use one transactional_id for each input partition."
            )


def _speaks_version_2(connection: Connection) -> bool:
    is_finalized = connection.features.get("transaction.version", 0) >= 2
    return is_finalized and connection.version(end_txn.API) > _LAST_OLDER_VERSION


def _by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for name, index in partitions:
        topics.setdefault(name, []).append(index)
    return topics


def _offsets_request(
    name: str, identity: Identity, group: GroupMetadata, offsets: Offsets
) -> txn_offset_commit.TxnOffsetCommitRequest:
    def entry(topic: str, index: int) -> txn_offset_commit.TxnOffsetCommitRequestPartition:
        offset, metadata, leader_epoch = offsets[TopicPartition(topic, index)]
        return txn_offset_commit.TxnOffsetCommitRequestPartition(
            partition_index=index,
            committed_offset=offset,
            committed_leader_epoch=-1 if leader_epoch is None else leader_epoch,
            committed_metadata=metadata,
        )

    return txn_offset_commit.TxnOffsetCommitRequest(
        transactional_id=name,
        group_id=group.group_id,
        producer_id=identity.producer_id,
        producer_epoch=identity.epoch,
        generation_id_or_member_epoch=group.generation_id,
        member_id=group.member_id,
        group_instance_id=group.group_instance_id,
        topics=[
            txn_offset_commit.TxnOffsetCommitRequestTopic(
                name=topic, partitions=[entry(topic, index) for index in indexes]
            )
            for topic, indexes in _by_topic(offsets).items()
        ],
    )
