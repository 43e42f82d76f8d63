"""Applies the fate of a Produce request to its batches: settles them, or queues them again."""

import logging
from collections.abc import Sequence

from ..._cluster.routing import Router
from ..._config.producer import ProducerSettings
from ..._net.connection import NotSentError
from ..._protocol.messages.produce import NodeEndpoint, PartitionProduceResponse
from ..._runtime.waiting import now
from ...errors import BrokerError, ProtocolError
from ..buffer.accumulator import RecordAccumulator
from ..buffer.failures import logger
from ..buffer.queues import OutgoingBatch, PartitionQueue, Topic
from .codec import ProduceReply, TopicKey
from .compressor import Compressor
from .error_codes import Action, Meaning, action_for, backoff_after, meaning_of
from .requests import RequestBatches


class ReplyHandler:
    def __init__(
        self,
        accumulator: RecordAccumulator,
        router: Router,
        settings: ProducerSettings,
        compressor: Compressor,
    ) -> None:
        self._accumulator, self._compressor = accumulator, compressor
        self._metadata, self._settings = router.metadata, settings

    def written(self, batches: RequestBatches) -> None:
        """The system has taken a request that gets no reply."""
        for queue, batch in batches:
            if batch.outcome is None:
                queue.end_attempt(batch)
                self._accumulator.succeed(queue, batch, -1, -1)

    def lost(self, batches: RequestBatches, error: BaseException) -> None:
        """The connection ended before the reply came."""
        self._metadata.request_update()
        for queue, batch in batches:
            if batch.outcome is None:
                if isinstance(error, NotSentError):
                    queue.end_attempt(batch)
                    batch.send_again()
                else:
                    queue.abandon(batch)
                    self._retry(queue, batch, error)
                self._accumulator.offer(queue)

    def answered(
        self, batches: RequestBatches, keys: dict[Topic, TopicKey], reply: ProduceReply, time: float
    ) -> None:
        """Raises the broker's error if it is one that the producer cannot outlive."""
        fatal = None
        for queue, batch in batches:
            if batch.outcome is not None:
                continue
            key, index = keys[queue.topic], queue.partition[1]
            if reply.refused and (answer := reply.refused.get((key, index))) is not None:
                queue.end_attempt(batch)
                fatal = self._refused(queue, batch, answer, reply.node_endpoints) or fatal
                self._accumulator.offer(queue)
            elif key in reply.written and (written := reply.written[key].get(index)) is not None:
                appended_at = queue.acknowledge(batch, written[1], time)
                self._accumulator.succeed(queue, batch, written[0], appended_at)
            else:
                error = ProtocolError(f"The broker's reply says nothing of {queue.partition}")
                self.lost([(queue, batch)], error)
        if reply.refused:
            self._metadata.publish_hints()  # Before the retries are sent.
        if fatal is not None:
            raise fatal

    def _refused(
        self,
        queue: PartitionQueue,
        batch: OutgoingBatch,
        answer: PartitionProduceResponse,
        endpoints: Sequence[NodeEndpoint],
    ) -> BrokerError | None:
        subject, meaning = str(queue.partition), meaning_of(answer.error_code)
        if (transactional_id := self._settings["transactional_id"]) is not None:
            subject += f", with the transactional id {transactional_id!r}"
        error = BrokerError.from_code(answer.error_code, subject, _detail(answer))
        batch.answered(
            maybe_written=Meaning.NOT_WRITTEN not in meaning,
            is_out_of_sequence=Meaning.OUT_OF_SEQUENCE in meaning,
        )
        action = action_for(error, answer.log_start_offset, queue, batch)
        if action is Action.RENUMBER and transactional_id is not None:
            action = Action.FAIL  # A new epoch would drop the transaction's earlier writes.
        match action:
            case Action.SUCCEED:
                self._accumulator.succeed(queue, batch, -1, -1)
            case Action.RETRY:
                self._retry(queue, batch, error)
                is_stale = Meaning.STALE_METADATA in meaning
                if is_stale and self._follow_leader(queue, answer, endpoints):
                    batch.follow_hint()
            case Action.PROVEN:
                offset = queue.proven_offset()
                assert offset is not None
                self._accumulator.succeed(queue, batch, offset, -1)
            case Action.RESEND:
                self._accumulator.retry(batch)
            case Action.PROBE:
                queue.send_probe_next()
                self._accumulator.retry(batch)
            case Action.RENUMBER:
                self._renumber(queue, batch, error)
            case Action.SPLIT:
                self._split(queue, batch)
            case Action.FAIL | Action.FAIL_PRODUCER:
                self._accumulator.fail(queue, batch, error)
        return error if action is Action.FAIL_PRODUCER else None

    def _retry(self, queue: PartitionQueue, batch: OutgoingBatch, error: BaseException) -> None:
        queue.sequence.doubt()
        if batch.failures >= self._settings["retries"]:
            self._accumulator.fail(queue, batch, error)
            return
        level = logging.INFO if queue.last_error is None else logging.DEBUG
        logger.log(level, "A batch for %s will be sent again: %s", queue.partition, error)
        queue.note_error(error)
        ready_at = now() + backoff_after(error, batch.failures + 1, self._settings)
        self._accumulator.retry(batch, ready_at, is_failure=True)

    def _follow_leader(
        self,
        queue: PartitionQueue,
        answer: PartitionProduceResponse,
        endpoints: Sequence[NodeEndpoint],
    ) -> bool:
        """Tell whether the broker has named a new leader, which needs no back-off (KIP-951)."""
        self._metadata.request_update()
        hint = answer.current_leader
        return hint.leader_id >= 0 and self._metadata.hint_leader(
            *queue.partition, hint.leader_id, hint.leader_epoch, endpoints
        )

    def _renumber(self, queue: PartitionQueue, batch: OutgoingBatch, error: BrokerError) -> None:
        is_own_gap = queue.sequence.is_broken
        queue.renumber()
        if is_own_gap:
            self._accumulator.retry(batch)
            return
        logger.warning(
            "The broker has lost track of this producer, through retention or a truncated log; "
            "going on under a new epoch. %s",
            error,
        )
        self._retry(queue, batch, error)

    def _split(self, queue: PartitionQueue, batch: OutgoingBatch) -> None:
        logger.log(
            logging.DEBUG if self._accumulator.totals.splits else logging.WARNING,
            "A batch of %d bytes is too large for %s and was split. To avoid the extra requests, "
            "set batch_size below the topic's max.message.bytes.",
            len(batch.data),
            queue.partition,
        )
        for piece in self._accumulator.split(queue, batch):
            self._compressor.compress(queue, piece)


def _detail(answer: PartitionProduceResponse) -> str | None:
    blamed = (each.batch_index_error_message for each in answer.record_errors)
    return next(filter(None, blamed), answer.error_message)
