"""Applies the fate of a Produce request to its shipments: settles them, or queues them again."""

import logging
from typing import TypeAlias

from .._cluster.routing import Router
from .._config.producer import ProducerSettings
from .._net.connection import NotSentError
from .._protocol.messages.produce import NodeEndpoint, PartitionProduceResponse, ProduceResponse
from .._records.batch import HEADER
from .._runtime.waiting import now
from ..errors import BrokerError, ProtocolError
from .accumulator import Accumulator
from .compressor import Compressor
from .failures import logger
from .pauses import Pauses
from .queues import PartitionQueue, Shipment
from .replies import NOT_WRITTEN, OUT_OF_SEQUENCE, STALE_METADATA, Action, action_for

Load: TypeAlias = list[tuple[PartitionQueue, Shipment]]
"""A request's shipments. One that has an outcome by the time of the reply has expired."""


class Settler:
    def __init__(
        self,
        accumulator: Accumulator,
        router: Router,
        settings: ProducerSettings,
        compressor: Compressor | None,
    ) -> None:
        self._accumulator = accumulator
        self._metadata = router.metadata
        self._pause = Pauses(settings).after
        self._retries = settings["retries"]
        self._transactional_id = settings["transactional_id"]
        self._compressor = compressor

    def written(self, load: Load) -> None:
        """The system has taken a request that gets no reply."""
        for queue, shipment in load:
            if shipment.outcome is None:
                queue.land(shipment)
                self._accumulator.succeed(queue, shipment, -1, -1)

    def lost(self, load: Load, error: BaseException) -> None:
        """The connection ended before the reply came."""
        self._metadata.request_update()
        for queue, shipment in load:
            if shipment.outcome is None:
                queue.land(shipment)
                if isinstance(error, NotSentError):
                    shipment.is_alone = True
                else:
                    queue.abandon(shipment)
                    self._retry(queue, shipment, error)

    def answered(self, load: Load, names: dict[bytes, str], response: ProduceResponse) -> None:
        """Raises the broker's error if it is one that the producer cannot outlive."""
        answers = {
            (topic.name or names.get(topic.topic_id), answer.index): answer
            for topic in response.responses
            for answer in topic.partition_responses
        }
        time, fatal = now(), None
        for queue, shipment in load:
            if shipment.outcome is not None:
                continue
            answer = answers.get(queue.partition)
            if answer is None:
                error = ProtocolError(f"The broker's reply says nothing of {queue.partition}")
                self.lost([(queue, shipment)], error)
                continue
            queue.land(shipment)
            if answer.error_code:
                fatal = self._refused(queue, shipment, answer, response.node_endpoints) or fatal
            else:
                shipment.is_out_of_sequence = False
                queue.sequence.acknowledge(time)
                appended_at = _append_time(queue, shipment, answer.log_append_time_ms)
                self._accumulator.succeed(queue, shipment, answer.base_offset, appended_at)
        if fatal is not None:
            raise fatal

    def _refused(
        self,
        queue: PartitionQueue,
        shipment: Shipment,
        answer: PartitionProduceResponse,
        endpoints: list[NodeEndpoint],
    ) -> BrokerError | None:
        code = answer.error_code
        subject = str(queue.partition)
        if self._transactional_id is not None:
            subject += f", with the transactional id {self._transactional_id!r}"
        error = BrokerError.from_code(code, subject, _detail(answer))
        if code not in NOT_WRITTEN:
            shipment.maybe_written = True
        shipment.is_out_of_sequence = code in OUT_OF_SEQUENCE
        action = action_for(code, error.retriable, answer.log_start_offset, queue, shipment)
        if action is Action.RENUMBER and self._transactional_id is not None:
            action = Action.FAIL  # A new epoch would drop the transaction's earlier writes.
        match action:
            case Action.SUCCEED:
                self._accumulator.succeed(queue, shipment, -1, -1)
            case Action.RETRY:
                self._retry(queue, shipment, error)
                if code in STALE_METADATA and self._follow_leader(queue, answer, endpoints):
                    shipment.ready_at = 0.0
            case Action.VOUCHED:
                offset = queue.vouched_offset()
                assert offset is not None
                self._accumulator.succeed(queue, shipment, offset, -1)
            case Action.RESEND | Action.CONSULT:
                if action is Action.CONSULT:
                    queue.witness = queue.find_witness()
                shipment.is_alone = True
                self._accumulator.totals.retries += 1
            case Action.RENUMBER:
                self._renumber(queue, shipment, error)
            case Action.SPLIT:
                self._split(queue, shipment)
            case Action.FAIL | Action.FAIL_PRODUCER:
                self._accumulator.fail(queue, shipment, error)
        return error if action is Action.FAIL_PRODUCER else None

    def _retry(self, queue: PartitionQueue, shipment: Shipment, error: BaseException) -> None:
        queue.sequence.doubt()
        shipment.failures += 1
        if shipment.failures > self._retries:
            self._accumulator.fail(queue, shipment, error)
            return
        level = logging.INFO if queue.last_error is None else logging.DEBUG
        logger.log(level, "A batch for %s will be sent again: %s", queue.partition, error)
        queue.last_error = error
        shipment.is_alone = True
        shipment.ready_at = now() + self._pause(error, shipment.failures)
        self._accumulator.totals.retries += 1

    def _follow_leader(
        self, queue: PartitionQueue, answer: PartitionProduceResponse, endpoints: list[NodeEndpoint]
    ) -> bool:
        """Tell whether the broker has named a new leader, which needs no back-off (KIP-951)."""
        self._metadata.request_update()
        hint = answer.current_leader
        return hint.leader_id >= 0 and self._metadata.hint_leader(
            *queue.partition, hint.leader_id, hint.leader_epoch, endpoints
        )

    def _renumber(self, queue: PartitionQueue, shipment: Shipment, error: BrokerError) -> None:
        is_own_gap = queue.sequence.is_broken
        queue.renumber()
        if is_own_gap:
            shipment.is_alone = True
            self._accumulator.totals.retries += 1
            return
        logger.warning(
            "The broker has lost track of this producer, through retention or a truncated log; "
            "going on under a new epoch. %s",
            error,
        )
        self._retry(queue, shipment, error)

    def _split(self, queue: PartitionQueue, shipment: Shipment) -> None:
        totals = self._accumulator.totals
        logger.log(
            logging.DEBUG if totals.splits else logging.WARNING,
            "A batch of %d bytes is too large for %s and was split. To avoid the extra requests, "
            "set batch_size below the topic's max.message.bytes.",
            len(shipment.data),
            queue.partition,
        )
        totals.splits += 1
        for piece in queue.split(shipment):
            if self._compressor is not None:
                self._compressor.compress(piece)


def _append_time(queue: PartitionQueue, shipment: Shipment, answered: int) -> int:
    """Return the time that the broker gave the records, or -1 if they kept their own.

    A duplicate is answered with its latest timestamp, even where the topic replaces none.
    """
    if not shipment.maybe_written:
        queue.has_append_time = answered >= 0
    elif not queue.has_append_time:
        *_, latest, _producer_id, _epoch, _sequence, _count = HEADER.unpack_from(shipment.data)
        return -1 if answered == latest else answered
    return answered


def _detail(answer: PartitionProduceResponse) -> str | None:
    blamed = (each.batch_index_error_message for each in answer.record_errors)
    return next(filter(None, blamed), answer.error_message)
