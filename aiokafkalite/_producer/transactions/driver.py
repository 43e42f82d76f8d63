"""Carries out the steps that `TransactionState` calls for, one at a time, in the background.

It retries for as long as the producer runs. Callers have deadlines of their own, and one who gives
up or is cancelled abandons only the wait.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from ..._cluster.coordinator import Coordinator, CoordinatorType
from ..._cluster.routing import Router, is_retriable
from ..._codes import ErrorCode
from ..._config.producer import ProducerSettings
from ..._net.connection import Connection, NotSentError
from ..._net.pool import Lane
from ..._protocol.api import Request
from ..._protocol.messages import add_offsets_to_txn, end_txn, init_producer_id, txn_offset_commit
from ..._protocol.messages import add_partitions_to_txn as add_partitions
from ..._protocol.messages.describe_transactions import DescribeTransactionsRequest
from ..._runtime.host import Host
from ..._runtime.waiting import NEVER, now
from ...errors import BrokerError, KafkaError, ProtocolError, UnknownTopicOrPartitionError
from ...types import GroupMetadata, TopicPartition
from ..buffer.accumulator import RecordAccumulator
from ..buffer.failures import logger
from ..buffer.numbering import ProducerIdAndEpoch
from ..send.error_codes import backoff_after
from .offsets import LAST_VERSION_WITH_NAMES
from .state import ABOUT_THE_PRODUCER, Phase, Step, Transaction, TransactionState

R = TypeVar("R")

# These requests wait for replication, which heartbeats and metadata should not.
_LANE = Lane("transactions")

# A broker tells the two protocols apart by the version of each request (KIP-890).
_LAST_OLDER_VERSION = 4
_FIRST_WITH_IDENTITY = 3  # Of InitProducerId (KIP-360).
_FIRST_WITH_MEMBER = 3  # Of TxnOffsetCommit (KIP-447).
_GROUPS_KEPT = 64
_NO_FENCING = (
    "Brokers before Kafka 2.5 do not check a consumer's membership when a transaction "
    "commits its offsets. Use one transactional_id for each input partition."
)


class TransactionDriver:
    def __init__(
        self,
        state: TransactionState,
        accumulator: RecordAccumulator,
        router: Router,
        host: Host,
        settings: ProducerSettings,
    ) -> None:
        self.state, self._accumulator, self._settings = state, accumulator, settings
        self._router, self._host = router, host
        self._was_sent = False
        """Whether a broker may have acted on the last attempt."""
        self._coordinator = Coordinator(router, CoordinatorType.TRANSACTION, state.name)
        self._group_coordinator = functools.lru_cache(_GROUPS_KEPT)(
            functools.partial(Coordinator, router, CoordinatorType.GROUP)
        )
        self._has_warned = False

    async def start(self, deadline: float) -> None:
        doing = f"taking over the transactional id {self.state.name!r}"
        await self._router.retry(doing, deadline, self._init_producer_id)
        self._host.spawn(self._run)

    def commit(self) -> None:
        if self.state.phase is Phase.OPEN:
            self.state.commit()
            self._host.spawn(functools.partial(self._flush, self.state.current))

    async def _flush(self, transaction: Transaction) -> None:
        state, accumulator = self.state, self._accumulator
        while transaction.error is None:
            if accumulator.pending or not accumulator.callbacks.is_idle:
                await accumulator.flush()  # Callbacks may send more.
            elif transaction.offsets:
                await state.changed.wait()
            else:
                state.flushed()
                return

    async def _run(self) -> None:
        state = self.state
        failures, last = 0, None
        while state.phase is not Phase.CLOSED:
            step = state.next_step(now())
            if step is None:
                expires_at = state.current.expires_at if state.is_writing else None
                await state.changed.wait(expires_at or NEVER)
                continue
            if failures and step is last:
                await asyncio.sleep(backoff_after(state.last_error, failures, self._settings))
                if state.next_step(now()) is not step:
                    continue
            before = failures if step is last else 0
            failures = 0 if await self._attempt(step) else before + 1
            last = step

    async def _attempt(self, step: Step) -> bool:
        self._was_sent = False
        steps: dict[Step, Callable[[], Awaitable[None]]] = {
            Step.INIT_PRODUCER_ID: self._init_producer_id,
            Step.ADD_PARTITIONS: self._add_partitions,
            Step.ADD_GROUP: self._add_group,
            Step.COMMIT_OFFSETS: self._commit_offsets,
            Step.COMMIT: lambda: self._end(commit=True),
            Step.DISCARD: self._discard,
            Step.ABORT: lambda: self._end(commit=False),
        }
        try:
            await steps[step]()
        except KafkaError as error:
            logger.debug("%s for %r failed: %s", step.name, self.state.name, error)
            retriable, sent = is_retriable(error), self._was_sent
            if fatal := self.state.failed(step, error, is_retriable=retriable, was_sent=sent):
                raise fatal from None
            return False
        self.state.succeeded()
        return True

    async def _discard(self) -> None:
        state, queues = self.state, self._accumulator.pending.values()
        transaction = state.current
        assert transaction.error is not None
        if not state.is_version_2 and transaction.expires_at is not None:
            # Before Kafka 3.6, a write that lands behind the abort's marker opens a transaction
            # that nobody ends, and that stalls the partition's readers for good (KIP-890).
            await state.changed.until(lambda: not any(each.in_flight for each in queues))
        self._accumulator.fail_all(transaction.error)
        state.discarded()

    async def _init_producer_id(self) -> None:
        """Get a new epoch. The first also fences, and ends the transaction of, a predecessor."""
        state, held = self.state, self.state.sequences.identity
        connection = await self._coordinator.connect(_LANE)
        request = init_producer_id.InitProducerIdRequest(
            transactional_id=state.name, transaction_timeout_ms=state.timeout_ms
        )
        is_checked = connection.version(request.api) >= _FIRST_WITH_IDENTITY
        if held is not None and is_checked:
            request.producer_id, request.producer_epoch = held
        response = await self._send(self._coordinator, connection, request)
        self._check(response.error_code)
        identity = ProducerIdAndEpoch(response.producer_id, response.producer_epoch)
        # Kafka 2.4 hands an epoch to anybody. Only the very next shows that nobody came between.
        if held is not None and not is_checked and identity != (held.producer_id, held.epoch + 1):
            raise state.fenced()
        state.initialized(identity, is_version_2=_speaks_version_2(connection))

    async def _add_partitions(self) -> None:
        wanted = set(self.state.current.wanted)
        producer_id, epoch = self._identity
        request = add_partitions.AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self.state.name,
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
        self.state.partitions_added(wanted)

    async def _add_group(self) -> None:
        group_id = self.state.current.offsets[0].group.group_id
        producer_id, epoch = self._identity
        request = add_offsets_to_txn.AddOffsetsToTxnRequest(
            transactional_id=self.state.name,
            producer_id=producer_id,
            producer_epoch=epoch,
            group_id=group_id,
        )
        code = (await self._ask(self._coordinator, request)).error_code
        if code == ErrorCode.GROUP_AUTHORIZATION_FAILED:
            raise self._group_coordinator(group_id).error(code)
        self._check(code)
        self.state.group_added(group_id)

    async def _commit_offsets(self) -> None:
        wanted = self.state.current.offsets[0]
        coordinator = self._group_coordinator(wanted.group.group_id)
        connection = await coordinator.connect(_LANE)
        if wanted.is_stale:
            return  # The next step aborts.
        limit = self._max_version or (None if wanted.has_topic_ids else LAST_VERSION_WITH_NAMES)
        version = connection.version(txn_offset_commit.API, limit)
        if version < _FIRST_WITH_MEMBER:
            if not self._has_warned:
                self._has_warned = True
                logger.warning(_NO_FENCING)
            wanted = replace(wanted, group=GroupMetadata(wanted.group.group_id))
        request = wanted.request(self.state.name, self._identity)
        codes = wanted.codes(await self._send(coordinator, connection, request, version))
        try:
            self._check_each(coordinator, wanted.offsets, codes)
        except UnknownTopicOrPartitionError as error:
            # Records were read from it, so a retry by name could find a new topic in its place.
            if wanted.tenures and version <= LAST_VERSION_WITH_NAMES:
                error.retriable = False
            raise
        self.state.offsets_committed()

    async def _end(self, *, commit: bool) -> None:
        producer_id, epoch = self._identity
        request = end_txn.EndTxnRequest(
            transactional_id=self.state.name,
            producer_id=producer_id,
            producer_epoch=epoch,
            committed=commit,
        )
        response = await self._ask(self._coordinator, request, self._max_version)
        if response.error_code == ErrorCode.PRODUCER_FENCED and self.state.is_version_2:
            await self._check_fencing()
        self._check(response.error_code)
        if not commit:
            self.state.abort_accepted()
        identity = ProducerIdAndEpoch(response.producer_id, response.producer_epoch)
        self.state.ended(identity if identity.producer_id >= 0 else None)

    async def _check_fencing(self) -> None:
        """Raise a retriable error if the epoch is still ours.

        A coordinator that could not finish the last transaction, as when it has just been
        replaced, answers EndTxn for the next with PRODUCER_FENCED. InitProducerId would tell too,
        but would abort the transaction of a real successor.
        """
        self._was_sent = False  # EndTxn was refused, whatever becomes of this request.
        request = DescribeTransactionsRequest(transactional_ids=[self.state.name])
        for found in (await self._coordinator.ask(request, lane=_LANE)).transaction_states:
            if found.error_code and (error := self._coordinator.error(found.error_code)).retriable:
                raise error
            if not found.error_code and (found.producer_id, found.producer_epoch) == self._identity:
                self._coordinator.forget()
                raise self._coordinator.error(ErrorCode.CONCURRENT_TRANSACTIONS)

    @property
    def _identity(self) -> ProducerIdAndEpoch:
        assert self.state.sequences.identity is not None
        return self.state.sequences.identity

    @property
    def _max_version(self) -> int | None:
        return None if self.state.is_version_2 else _LAST_OLDER_VERSION

    async def _ask(self, to: Coordinator, request: Request[R], max_version: int | None = None) -> R:
        return await self._send(to, await to.connect(_LANE), request, max_version)

    async def _send(
        self, to: Coordinator, over: Connection, request: Request[R], max_version: int | None = None
    ) -> R:
        self._was_sent = True
        try:
            return await to.send(over, request, max_version=max_version)
        except NotSentError:
            self._was_sent = False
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
            elif code in ABOUT_THE_PRODUCER:
                errors.append(self._coordinator.error(code))
            elif code:
                errors.append(asked.error(code))
        if errors:
            raise min(
                errors, key=lambda e: (e.code == ErrorCode.OPERATION_NOT_ATTEMPTED, e.retriable)
            )


def _speaks_version_2(connection: Connection) -> bool:
    is_finalized = connection.features.get("transaction.version", 0) >= 2
    return is_finalized and connection.version(end_txn.API) > _LAST_OLDER_VERSION


def _by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for name, index in partitions:
        topics.setdefault(name, []).append(index)
    return topics
