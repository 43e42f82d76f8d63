"""Decides what to send to whom and when, and sends it.

It runs in the event loop's callbacks, with no task of its own: an awaited record reaches the socket
in the loop's next iteration, together with all that other tasks have queued by then.
"""

import asyncio
from functools import partial
from typing import Protocol

from ..._cluster.routing import Router
from ..._config.producer import ProducerSettings
from ..._net.connection import Connection
from ..._net.pool import PRODUCE
from ..._protocol.messages import produce
from ..._protocol.primitives import NO_UUID
from ..._runtime.lifecycle import Core, Lifecycle
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import BrokerError, KafkaTimeoutError, LeaderNotAvailableError
from ...types import TopicPartition
from ..buffer.accumulator import RecordAccumulator
from ..buffer.queues import PartitionQueue
from .alarm import Alarm
from .compressor import Compressor
from .replies import ReplyHandler
from .requests import InFlightRequests, RequestBatches
from .sequences import ProducerIdFetcher, Sequences

_LAST_VERSION_WITH_NAMES = 12
# From version 12, a write adds its partition to the transaction (KIP-890).
_LAST_VERSION_OF_OLDER_TRANSACTIONS = 11


class Transactions(Protocol):
    """What the sender needs of a transactional producer's state."""

    sequences: Sequences
    changed: Signal
    is_version_2: bool

    def admits(self, partition: TopicPartition, now: float) -> bool: ...


class Sender:
    def __init__(
        self,
        accumulator: RecordAccumulator,
        alarm: Alarm,
        router: Router,
        lifecycle: Lifecycle[Core],
        settings: ProducerSettings,
        transactions: Transactions | None,
    ) -> None:
        self._sequences = transactions.sequences if transactions else Sequences()
        self._is_idempotent = settings["enable_idempotence"] or transactions is not None
        self._transactions = transactions
        self._transactional_id = settings["transactional_id"]
        self._accumulator, self._alarm, self._router = accumulator, alarm, router
        self._on_error = lifecycle.fail
        self._acks = -1 if settings["acks"] == "all" else int(settings["acks"])
        self._max_in_flight = settings["max_in_flight_requests_per_connection"]
        self._max_request_size = settings["max_request_size"]
        self._request_timeout_ms = settings["request_timeout_ms"]
        self._delivery_timeout = settings["delivery_timeout_ms"] / 1000
        self._is_closed = False
        self._in_flight = InFlightRequests(router, lifecycle.host)
        self._compressor = Compressor(settings, self._wake, lifecycle.fail)
        self._replies = ReplyHandler(accumulator, router, settings, self._compressor)
        self._producer_id = ProducerIdFetcher(self._sequences, router, lifecycle.host, self._wake)
        signals = [router.pool.changed, router.metadata.changed]
        signals += [transactions.changed] if transactions else []
        self._stop_listening = [each.listen(self._wake) for each in signals]
        self._stop_listening.append(alarm.rang.listen(self._round))

    def fetch_producer_id(self) -> None:
        """Ask for an id if one is needed, unless it comes from the transaction's coordinator."""
        if self._is_idempotent and self._sequences.identity is None and not self._transactions:
            self._producer_id.request()

    def close(self) -> None:
        self._is_closed = True
        for stop_listening in self._stop_listening:
            stop_listening()
        self._alarm.close()
        self._compressor.close()

    def _wake(self) -> None:
        if self._accumulator.pending:
            self._alarm.ring_soon()

    def _round(self) -> None:
        try:
            time = now()
            due = self._expire(time)
            self._in_flight.watch(time, may_recall=self._is_idempotent)
            self._compressor.begin_round()
            for leader, queues in self._accumulator.by_leader.items():
                due = min(due, self._serve(leader, queues, time))
            self._alarm.ring_at(min(due, self._in_flight.next_look(time)))
        except Exception as error:
            self._on_error(error)

    def _expire(self, time: float) -> float:
        """Fail the batches whose time is up, and return when the next one's is."""
        pending = self._accumulator.pending
        while pending:
            batch = next(iter(pending))
            if (deadline := batch.created_at + self._delivery_timeout) > time:
                return deadline
            cause = self.cause_of_delay()
            error = KafkaTimeoutError(
                f"delivery_timeout_ms ({1000 * self._delivery_timeout:.0f}) passed. "
                f"{cause or 'The broker has not answered in time.'}"
            )
            error.__cause__ = cause
            self._accumulator.fail_oldest(error)
        return NEVER

    def cause_of_delay(self) -> BaseException | None:
        """Return the best known reason why the oldest batch makes no progress."""
        if (queue := next(iter(self._accumulator.pending.values()), None)) is None:
            return None
        metadata = self._router.metadata
        node = None if queue.leader is None else metadata.snapshot.brokers.get(queue.leader)
        if node is None:
            return (
                metadata.error
                or metadata.topic_error(queue.topic.name)
                or BrokerError.from_code(LeaderNotAvailableError.code, str(queue.partition))
            )
        return self._router.pool.error(node) or self._producer_id.last_error or queue.last_error

    def _serve(self, leader: int | None, queues: dict[PartitionQueue, None], time: float) -> float:
        """Send one broker all that is due. Return when more will be, unless an event tells."""
        node = None if leader is None else self._router.metadata.snapshot.brokers.get(leader)
        if node is None:
            self._router.metadata.request_update()
            return NEVER
        connection = self._router.pool.get(node, PRODUCE)
        if connection is None:
            return NEVER
        while self._in_flight.count(node.id) < self._max_in_flight:
            due, candidates = NEVER, []
            for queue in queues:
                when = self._due(queue, connection, time)
                if when < NEVER:
                    candidates.append(queue)
                    due = when if when < due else due
            if due > time:
                return due
            if batches := self._collect(candidates, time):
                self._send(node.id, connection, batches, time)
        return NEVER

    def _due(self, queue: PartitionQueue, connection: Connection, time: float) -> float:
        """Return when the queue's next batch may go, if no reply has to come first."""
        batch = queue.first_unsent() if queue.outgoing else None
        if batch is None and (not queue.waiting or len(queue.outgoing) >= self._max_in_flight):
            return NEVER
        if queue.in_flight and (
            queue.connection is not connection
            or (batch is not None and batch.is_alone)
            or (self._is_idempotent and not queue.sequence.may_pipeline(time))
        ):
            return NEVER
        if self._transactions and not self._transactions.admits(queue.partition, time):
            return NEVER
        if (batch is None or batch.stamp is None) and not self._can_number(queue):
            return NEVER
        return self._accumulator.due(queue.waiting[0]) if batch is None else batch.ready_at

    def _can_number(self, queue: PartitionQueue) -> bool:
        is_idle = not queue.in_flight
        if not self._is_idempotent or self._sequences.can_assign(queue.sequence, is_idle=is_idle):
            return True
        self.fetch_producer_id()
        return False

    def _collect(self, candidates: list[PartitionQueue], time: float) -> RequestBatches:
        """Fill a request. As in Java, batches that could linger on ride along with a due one."""
        batches: RequestBatches = []
        room = self._max_request_size
        for queue in candidates:
            batch = queue.first_unsent() if queue.outgoing else None
            size = queue.waiting[0].size if batch is None else len(batch.data)
            if batches and size > room:
                continue
            if batch is None:
                batch = queue.take()
                self._compressor.compress(batch)
            size = len(batch.data)
            if batch.ready_at <= time and (size <= room or not batches):
                room -= size
                batches.append((queue, batch))
        return batches

    def _send(
        self, node_id: int, connection: Connection, batches: RequestBatches, time: float
    ) -> None:
        topics: dict[str, produce.TopicProduceData] = {}
        max_version = None
        for queue, batch in batches:
            sequence = queue.sequence if self._is_idempotent else None
            batch.seal(sequence, is_transactional=self._transactions is not None)
            name, partition = queue.partition
            if name not in topics:
                topics[name] = produce.TopicProduceData(name=name, topic_id=queue.topic.topic_id)
                if queue.topic.topic_id == NO_UUID:
                    max_version = _LAST_VERSION_WITH_NAMES
            data = produce.PartitionProduceData(index=partition, records=batch.data)
            topics[name].partition_data.append(data)
        if self._transactions and not self._transactions.is_version_2:
            max_version = _LAST_VERSION_OF_OLDER_TRANSACTIONS
        reply = connection.send(
            produce.ProduceRequest(
                transactional_id=self._transactional_id,
                acks=self._acks,
                timeout_ms=self._request_timeout_ms,
                topic_data=[*topics.values()],
            ),
            timeout=self._request_timeout_ms / 1000,
            max_version=max_version,
            expect_reply=self._acks != 0,
        )
        self._in_flight.add(node_id, batches, time)
        for queue, batch in batches:
            queue.begin_attempt(batch, connection, node_id)
            self._accumulator.move_to_back(queue)
        # From version 13 a reply names topics by the ids of the request, which may since be stale.
        names = {topic.topic_id: name for name, topic in topics.items()}
        reply.add_done_callback(
            partial(self._on_reply, node_id, batches, names), context=self._alarm.context
        )

    def _on_reply(
        self,
        node_id: int,
        batches: RequestBatches,
        names: dict[bytes, str],
        reply: "asyncio.Future[produce.ProduceResponse]",
    ) -> None:
        self._in_flight.remove(node_id, batches)
        if self._is_closed:
            return
        try:
            if (error := reply.exception()) is not None:
                self._replies.lost(batches, error)
            elif self._acks == 0:
                self._replies.written(batches)
            else:
                self._replies.answered(batches, names, reply.result())
        except Exception as error:
            self._on_error(error)
        if self._transactions is not None:
            self._transactions.changed.notify()  # An abort may be waiting for this reply.
        self._wake()
