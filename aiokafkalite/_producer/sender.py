"""Decides what to send to whom and when, and sends it.

It runs in the event loop's callbacks, with no task of its own: an awaited record reaches the socket
in the loop's next iteration, together with all that other tasks have queued by then.
"""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial

from .._cluster.routing import Router
from .._config.producer import ProducerSettings
from .._net.connection import Connection
from .._net.pool import PRODUCE
from .._protocol.messages.produce import (
    PartitionProduceData,
    ProduceRequest,
    ProduceResponse,
    TopicProduceData,
)
from .._protocol.primitives import NO_UUID
from .._records import writer
from .._records.compression import Codec
from .._runtime.host import Host
from .._runtime.waiting import NEVER, now
from ..errors import BrokerError, KafkaTimeoutError, LeaderNotAvailableError
from .accumulator import Accumulator
from .compressor import Compressor
from .flights import Flights
from .identity import IdentitySource
from .queues import PartitionQueue, Shipment
from .sequences import Sequences
from .settler import Load, Settler
from .transaction_driver import TransactionDriver

_LAST_VERSION_WITH_NAMES = 12
# From version 12, a write adds its partition to the transaction (KIP-890).
_LAST_VERSION_OF_OLDER_TRANSACTIONS = 11


class Sender:
    def __init__(
        self,
        accumulator: Accumulator,
        router: Router,
        host: Host,
        settings: ProducerSettings,
        on_error: Callable[[Exception], None],
        transactions: TransactionDriver | None,
    ) -> None:
        self.sequences = Sequences() if settings["enable_idempotence"] else None
        self._transactions = transactions
        self._transactional_id = settings["transactional_id"]
        self._accumulator = accumulator
        self._router = router
        self._on_error = on_error
        self._acks = -1 if settings["acks"] == "all" else int(settings["acks"])
        self._max_in_flight = settings["max_in_flight_requests_per_connection"]
        self._max_request_size = settings["max_request_size"]
        self._request_timeout_ms = settings["request_timeout_ms"]
        self._delivery_timeout = settings["delivery_timeout_ms"] / 1000
        self._loop = asyncio.get_running_loop()
        # Sending must not keep alive, or log under, the context of whichever caller set it off.
        self._context = contextvars.Context()
        self._flights = Flights(router, host)
        self._is_woken = False
        self._is_closed = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = NEVER
        codec = Codec[(settings["compression_type"] or "none").upper()]
        self._compressor = (
            Compressor(codec, self._max_request_size, self.wake, on_error) if codec else None
        )
        self._settler = Settler(accumulator, router, settings, self._compressor)
        accumulator.on_due = self._wake_at
        self._stop_listening = [
            router.pool.changed.listen(self.wake),
            router.metadata.changed.listen(self.wake),
        ]
        self._identity = None
        if transactions is not None:
            self.sequences = transactions.state.sequences
            self._stop_listening.append(transactions.changed.listen(self.wake))
        elif self.sequences is not None:
            self._identity = IdentitySource(self.sequences, router, host, self.wake)
            self._identity.request()

    def close(self) -> None:
        self._is_closed = True
        for stop_listening in self._stop_listening:
            stop_listening()
        if self._timer is not None:
            self._timer.cancel()
        if self._compressor is not None:
            self._compressor.close()

    def wake(self) -> None:
        """Look for something to send, in the loop's next iteration."""
        if not self._is_woken and self._accumulator.pending:
            self._is_woken = True
            self._loop.call_soon(self._round, context=self._context)

    def _wake_at(self, when: float) -> None:
        """Keep one timer. One that is too early is left to run: that is cheaper than moving it."""
        if when >= self._timer_at or self._is_closed:
            return
        delay = when - now()
        if delay <= 0:
            self.wake()
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = when
        self._timer = self._loop.call_later(delay, self._on_timer, context=self._context)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, NEVER
        self.wake()

    def _round(self) -> None:
        self._is_woken = False
        if self._is_closed:
            return
        try:
            time = now()
            due = self._expire(time)
            self._flights.watch(time, may_recall=self.sequences is not None)
            if self._compressor is not None:
                self._compressor.begin_round()
            for leader, queues in self._accumulator.by_leader.items():
                due = min(due, self._serve(leader, queues, time))
            self._wake_at(min(due, self._flights.next_look(time)))
        except Exception as error:
            self._on_error(error)

    def _expire(self, time: float) -> float:
        """Fail the batches whose time is up, and return when the next one's is."""
        pending = self._accumulator.pending
        while pending:
            batch = next(iter(pending))
            if (deadline := batch.created_at + self._delivery_timeout) > time:
                return deadline
            cause = self.obstacle(pending[batch])
            error = KafkaTimeoutError(
                f"delivery_timeout_ms ({1000 * self._delivery_timeout:.0f}) passed. "
                f"{cause or 'The broker has not answered in time.'}"
            )
            error.__cause__ = cause
            self._accumulator.fail_oldest(error)
        return NEVER

    def obstacle(self, queue: PartitionQueue) -> BaseException | None:
        """Return the best known reason why `queue` makes no progress."""
        metadata = self._router.metadata
        node = None if queue.leader is None else metadata.snapshot.brokers.get(queue.leader)
        if node is None:
            return (
                metadata.error
                or metadata.topic_error(queue.topic.name)
                or BrokerError.from_code(LeaderNotAvailableError.code, str(queue.partition))
            )
        no_identity = self._identity.last_error if self._identity else None
        return self._router.pool.error(node) or no_identity or queue.last_error

    def _serve(self, leader: int | None, queues: dict[PartitionQueue, None], time: float) -> float:
        """Send one broker all that is due. Return when more will be, unless an event tells."""
        node = None if leader is None else self._router.metadata.snapshot.brokers.get(leader)
        if node is None:
            self._router.metadata.request_update()
            return NEVER
        connection = self._router.pool.get(node, PRODUCE)
        if connection is None:
            return NEVER
        while self._flights.count(node.id) < self._max_in_flight:
            due, candidates = NEVER, []
            for queue in queues:
                when = self._due(queue, connection, time)
                if when < NEVER:
                    candidates.append(queue)
                    due = when if when < due else due
            if due > time:
                return due
            if load := self._collect(candidates, time):
                self._send(node.id, connection, load, time)
                for queue, _ in load:  # To the back, so that a full request starves no partition.
                    del queues[queue]
                    queues[queue] = None
        return NEVER

    def _due(self, queue: PartitionQueue, connection: Connection, time: float) -> float:
        """Return when the queue's next shipment may go, if no reply has to come first."""
        shipment = queue.first_unsent() if queue.shipments else None
        if shipment is None and (not queue.waiting or len(queue.shipments) >= self._max_in_flight):
            return NEVER
        if queue.in_flight and (
            queue.connection is not connection
            or (shipment is not None and shipment.is_alone)
            or (self.sequences is not None and not queue.sequence.may_pipeline(time))
        ):
            return NEVER
        if self._transactions and not self._transactions.state.admits(queue.partition, time):
            return NEVER
        if (shipment is None or shipment.stamp is None) and not self._can_number(queue):
            return NEVER
        return self._accumulator.due(queue.waiting[0]) if shipment is None else shipment.ready_at

    def _can_number(self, queue: PartitionQueue) -> bool:
        sequences = self.sequences
        if sequences is None or sequences.can_assign(queue.sequence, is_idle=not queue.in_flight):
            return True
        if sequences.identity is None and self._identity is not None:
            self._identity.request()
        return False

    def _collect(self, candidates: list[PartitionQueue], time: float) -> Load:
        """Fill a request. As in Java, batches that could linger on ride along with a due one."""
        load: Load = []
        room = self._max_request_size
        for queue in candidates:
            shipment = queue.first_unsent() if queue.shipments else None
            size = queue.waiting[0].size if shipment is None else len(shipment.data)
            if load and size > room:
                continue
            if shipment is None:
                shipment = self._accumulator.ship(queue)
                if self._compressor is not None:
                    self._compressor.compress(shipment)
            size = len(shipment.data)
            if shipment.ready_at <= time and (size <= room or not load):
                room -= size
                load.append((queue, shipment))
        return load

    def _send(self, node_id: int, connection: Connection, load: Load, time: float) -> None:
        topics: dict[str, TopicProduceData] = {}
        max_version = None
        for queue, shipment in load:
            self._seal(queue, shipment)
            name, partition = queue.partition
            if name not in topics:
                topics[name] = TopicProduceData(name=name, topic_id=queue.topic.topic_id)
                if queue.topic.topic_id == NO_UUID:
                    max_version = _LAST_VERSION_WITH_NAMES
            data = PartitionProduceData(index=partition, records=shipment.data)
            topics[name].partition_data.append(data)
        if self._transactions and not self._transactions.state.is_version_2:
            max_version = _LAST_VERSION_OF_OLDER_TRANSACTIONS
        reply = connection.send(
            ProduceRequest(
                transactional_id=self._transactional_id,
                acks=self._acks,
                timeout_ms=self._request_timeout_ms,
                topic_data=[*topics.values()],
            ),
            timeout=self._request_timeout_ms / 1000,
            max_version=max_version,
            expect_reply=self._acks != 0,
        )
        self._flights.depart(node_id, load, time)
        for queue, shipment in load:
            shipment.is_in_flight = True
            queue.in_flight += 1
            queue.connection, queue.sent_to = connection, node_id
        # From version 13 a reply names topics by the ids of the request, which may since be stale.
        names = {topic.topic_id: name for name, topic in topics.items()}
        reply.add_done_callback(
            partial(self._on_reply, node_id, load, names), context=self._context
        )

    def _seal(self, queue: PartitionQueue, shipment: Shipment) -> None:
        if shipment.was_sealed:
            # The connection of an earlier attempt may still be writing these very bytes.
            shipment.data = shipment.data.copy()
        shipment.was_sealed = True
        if self.sequences is None:
            writer.seal(shipment.data)
            return
        if shipment.stamp is None:
            shipment.stamp = self.sequences.assign(queue.sequence, shipment.count)
        writer.seal(shipment.data, *shipment.stamp, is_transactional=bool(self._transactions))

    def _on_reply(
        self,
        node_id: int,
        load: Load,
        names: dict[bytes, str],
        reply: "asyncio.Future[ProduceResponse]",
    ) -> None:
        self._flights.land(node_id, load)
        if self._is_closed:
            return
        try:
            if (error := reply.exception()) is not None:
                self._settler.lost(load, error)
            elif self._acks == 0:
                self._settler.written(load)
            else:
                self._settler.answered(load, names, reply.result())
        except Exception as error:
            self._on_error(error)
        if self._transactions is not None:
            self._transactions.changed.notify()
        self.wake()
