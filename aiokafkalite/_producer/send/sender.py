"""Decides what to send to whom and when, and sends it.

It runs in the event loop's callbacks, with no task of its own: an awaited record reaches the socket
in the loop's next iteration, together with all that other tasks have queued by then. While records
come one at a time, each is sent within the call that makes it due.
"""

import heapq
from collections.abc import Callable
from typing import Protocol

from ..._cluster.routing import Router
from ..._config.producer import ProducerSettings
from ..._net.connection import Connection
from ..._net.pool import PRODUCE
from ..._protocol.messages import produce
from ..._protocol.primitives import NO_UUID, Piece
from ..._runtime.lifecycle import Core, Lifecycle
from ..._runtime.waiting import NEVER, Signal, clock
from ...errors import BrokerError, KafkaError, KafkaTimeoutError, LeaderNotAvailableError
from ...types import TopicPartition
from ..buffer.accumulator import RecordAccumulator
from ..buffer.queues import OutgoingBatch, PartitionQueue, Topic
from ..buffer.ready import LeaderQueues
from .alarm import Alarm
from .codec import (
    FIRST_VERSION_WITH_IDS,
    ProduceReply,
    RequestEncoder,
    TopicKey,
    decode_reply,
)
from .compressor import Compressor
from .replies import ReplyHandler
from .requests import InFlightRequest, InFlightRequests, RequestBatches
from .sequences import ProducerIdFetcher, Sequences

# From version 12, a write adds its partition to the transaction (KIP-890).
_LAST_VERSION_OF_OLDER_TRANSACTIONS = 11

_PORTABLE_REQUEST_SIZE = 1_044_000
"""How far a request is filled unless `max_request_size` is raised. Event Hubs hangs up on one of
more than 1,046,528 bytes, header and all, and behind a proxy it cannot be recognized."""
_MOST_FRAMING = 280
"""What a batch may add to a request besides itself: its topic's name, its partition and lengths."""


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
        on_denial: Callable[[BrokerError | None], None],
    ) -> None:
        self._sequences = transactions.sequences if transactions else Sequences()
        self._is_idempotent = settings["enable_idempotence"] or transactions is not None
        self._transactions = transactions
        self._accumulator, self._alarm, self._router = accumulator, alarm, router
        self._on_error = lifecycle.fail
        acks = -1 if settings["acks"] == "all" else int(settings["acks"])
        timeout_ms = settings["request_timeout_ms"]
        self._encoder = RequestEncoder(settings["transactional_id"], acks, timeout_ms)
        self._decode = decode_reply if acks else None
        self._max_in_flight = settings["max_in_flight_requests_per_connection"]
        self._request_room, self._framing = settings["max_request_size"], 0
        if _PORTABLE_REQUEST_SIZE < self._request_room <= 2**20:
            self._request_room, self._framing = _PORTABLE_REQUEST_SIZE, _MOST_FRAMING
        self._request_timeout = timeout_ms / 1000
        self._delivery_timeout = settings["delivery_timeout_ms"] / 1000
        self._is_closed = False
        self._now = clock()
        self._throttling: set[int] = set()
        self._backing_off: list[tuple[float, int, PartitionQueue]] = []
        """A heap of the queues whose next batch is a retry, by its time."""
        self._unnumbered: dict[PartitionQueue, None] = {}
        """The queues that wait for a producer id, or to be added to the transaction."""
        on_recall = accumulator.offer if self._is_idempotent else None
        self._in_flight = InFlightRequests(router, lifecycle.host, on_recall)
        self._compressor = Compressor(
            settings, self._on_compressed, lifecycle.fail, accumulator.memory.recycle
        )
        self._replies = ReplyHandler(accumulator, router, settings, self._compressor)
        self._producer_id = ProducerIdFetcher(
            self._sequences, router, lifecycle.host, self._offer_unnumbered, on_denial
        )
        self._stop_listening = [
            router.pool.changed.listen(self._wake),
            router.metadata.changed.listen(self._on_metadata),
            alarm.rang.listen(self._round),
        ]
        alarm.take_lone_batches(self._send_lone)
        if transactions:
            self._stop_listening.append(transactions.changed.listen(self._on_transaction))
        self._has_news_of_transaction = False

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

    def _on_metadata(self) -> None:
        self._in_flight.look_soon()
        self._wake()

    def _on_compressed(self, queue: PartitionQueue) -> None:
        self._accumulator.offer(queue)
        self._wake()

    def _on_transaction(self) -> None:
        self._has_news_of_transaction = True  # Many changes in a row cost one look.
        self._wake()

    def _offer_unnumbered(self) -> None:
        queues, self._unnumbered = self._unnumbered, {}
        for queue in queues:
            self._accumulator.offer(queue)
        self._wake()

    def _round(self) -> None:
        try:
            time, backing_off = self._now(), self._backing_off
            due = min(self._expire(time), self._accumulator.close_old(time))
            if time >= self._in_flight.next_look:
                self._in_flight.watch(time)
            if self._has_news_of_transaction and self._unnumbered:
                self._has_news_of_transaction = False
                self._offer_unnumbered()
            while backing_off and backing_off[0][0] <= time:
                self._accumulator.offer(heapq.heappop(backing_off)[2])
            self._compressor.begin_round()
            for leader, queues in self._accumulator.by_leader.items():
                if queues.due or queues.lingering:
                    due = min(due, self._serve(leader, queues, time))
            if backing_off:
                due = min(due, backing_off[0][0])
            self._alarm.ring_at(min(due, self._in_flight.next_look))
        except Exception as error:
            self._on_error(error)

    def _send_lone(self, queue: PartitionQueue) -> None:
        """Send the producer's only batch if nothing is in its way. A round sees to all else."""
        try:
            node_id, time = queue.leader, self._now()
            if queue.outgoing or not queue.waiting or node_id is None:
                return
            node = self._router.metadata.snapshot.brokers.get(node_id)
            connection = node and self._router.pool.peek(node, PRODUCE)
            if (
                connection
                and self._in_flight.count(node_id) < self._max_in_flight
                and queue.waiting[0].created_at + self._delivery_timeout > time
                and connection.is_writable(self._wake)
                and self._may_send(queue, None, connection, time)
            ):
                batch = queue.take()
                self._compressor.begin_round()
                self._compressor.compress(queue, batch)
                if batch.ready_at <= time:
                    self._send(node_id, connection, [(queue, batch)], time)
                    self._accumulator.offer(queue)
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
        if (error := self._router.pool.error(node) or self._producer_id.last_error) is not None:
            return error
        if queue.leader in self._throttling:
            return KafkaError(f"Broker {queue.leader} is throttling this client; check its quota.")
        return queue.last_error

    def _serve(self, leader: int | None, queues: LeaderQueues, time: float) -> float:
        """Send one broker all that is due. Return when more will be, unless an event tells."""
        node = None if leader is None else self._router.metadata.snapshot.brokers.get(leader)
        if node is None:
            self._router.metadata.request_update()
            return NEVER
        connection = self._router.pool.get(node, PRODUCE)
        self._throttling.discard(node.id)
        if connection is None:
            return NEVER
        while self._in_flight.count(node.id) < self._max_in_flight:
            due = NEVER
            if queues.lingering:
                due = queues.lingering_since + self._accumulator.linger
                if due <= time:
                    queues.end_lingering()
            if not queues.due:
                return due
            # A request that the connection held back could be written after its batches had been
            # reported as failed. So they stay in their queues until it would be written at once.
            if not connection.is_writable(self._wake):
                if connection.throttled:
                    self._throttling.add(node.id)
                break
            if batches := self._collect(queues, connection, time):
                self._send(node.id, connection, batches, time)
        return NEVER

    def _collect(self, queues: LeaderQueues, connection: Connection, time: float) -> RequestBatches:
        """Fill a request. As in Java, batches that could linger on ride along with a due one."""
        batches: RequestBatches = []
        seen: list[PartitionQueue] = []
        room = self._request_room
        for group in queues.due, queues.lingering:
            for queue in group:
                batch = queue.first_unsent() if queue.outgoing else None
                if self._may_send(queue, batch, connection, time):
                    size = queue.waiting[0].size if batch is None else len(batch.data)
                    if batches and size > room:
                        break
                    if batch is None:
                        batch = queue.take()
                        self._compressor.compress(queue, batch)
                    if batch.ready_at <= time:
                        if batches and len(batch.data) > room:  # Compression has enlarged it.
                            queues.add_due(queue)
                            break
                        room -= len(batch.data) + self._framing
                        batches.append((queue, batch))
                    elif batch.ready_at < NEVER:
                        heapq.heappush(self._backing_off, (batch.ready_at, id(queue), queue))
                seen.append(queue)
            if not batches:
                break
        for queue in seen:
            queues.remove(queue)
        return batches

    def _may_send(
        self,
        queue: PartitionQueue,
        batch: OutgoingBatch | None,
        connection: Connection,
        time: float,
    ) -> bool:
        """Say whether `batch`, or else the first waiting one, may go.

        If not, a reply for this queue will have it offered again, or `_offer_unnumbered` will.
        """
        if batch is None and (not queue.waiting or len(queue.outgoing) >= self._max_in_flight):
            return False
        if queue.in_flight and (
            queue.connection is not connection
            or (batch is not None and batch.is_alone)
            or (self._is_idempotent and not queue.sequence.may_pipeline(time))
        ):
            return False
        if (self._transactions and not self._transactions.admits(queue.partition, time)) or (
            (batch is None or batch.stamp is None) and not self._can_number(queue)
        ):
            self._unnumbered[queue] = None
            return False
        return True

    def _can_number(self, queue: PartitionQueue) -> bool:
        is_idle = not queue.in_flight
        if not self._is_idempotent or self._sequences.can_assign(queue.sequence, is_idle=is_idle):
            return True
        self.fetch_producer_id()
        return False

    def _send(
        self, node_id: int, connection: Connection, batches: RequestBatches, time: float
    ) -> None:
        transactions, max_version = self._transactions, None
        topics: dict[Topic, list[tuple[int, Piece]]] = {}
        for queue, batch in batches:
            sequence = queue.sequence if self._is_idempotent else None
            batch.seal(sequence, is_transactional=transactions is not None)
            if (partitions := topics.get(queue.topic)) is None:
                partitions = topics[queue.topic] = []
                if queue.topic.topic_id == NO_UUID:
                    max_version = FIRST_VERSION_WITH_IDS - 1
            partitions.append((queue.partition[1], batch.data))
        if transactions and not transactions.is_version_2:
            max_version = _LAST_VERSION_OF_OLDER_TRANSACTIONS
        version = connection.version(produce.API, max_version)
        keys: dict[Topic, TopicKey] = {}
        keyed = {}
        for topic, partitions in topics.items():
            key = keys[topic] = topic.topic_id if version >= FIRST_VERSION_WITH_IDS else topic.name
            keyed[key] = partitions
        body = self._encoder.encode(version, keyed)
        request = InFlightRequest(node_id, batches, keys, self._on_outcome, self._alarm.context)
        timeout = self._request_timeout
        connection.send_encoded(produce.API, version, body, timeout, self._decode, request)
        self._in_flight.add(node_id, batches, time)
        for queue, batch in batches:
            queue.begin_attempt(batch, connection, node_id)
            if queue.waiting or len(queue.outgoing) > 1:
                self._accumulator.offer(queue)

    def _on_outcome(
        self, request: InFlightRequest, outcome: ProduceReply | BaseException | None
    ) -> None:
        time = self._now()
        self._in_flight.remove(request.node_id, request.batches, time)
        if self._is_closed:
            return
        try:
            if isinstance(outcome, ProduceReply):
                self._replies.answered(request.batches, request.keys, outcome, time)
            elif outcome is None:
                self._replies.written(request.batches)
            else:
                self._replies.lost(request.batches, outcome)
        except Exception as error:
            self._on_error(error)
        if self._transactions is not None:
            self._transactions.changed.notify()  # An abort may be waiting for this reply.
        self._wake()
