"""The way to one broker: its connection, its share session, and the one request in flight.

A broker ends a session, and releases its records, when the connection that opened it is lost. It
answers in order, so an acknowledgement waits for the fetch that is ahead of it.
"""

import asyncio
import logging
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._cluster.routing import Router
from .._codes import ErrorCode
from .._config.share import ShareConsumerSettings
from .._net.connection import Connection
from .._net.pool import Lane, Node
from .._protocol.api import Request
from .._protocol.messages import share_fetch
from .._protocol.messages.share_acknowledge import ShareAcknowledgeResponse
from .._protocol.messages.share_fetch import ShareFetchRequest, ShareFetchResponse
from .._runtime.waiting import NEVER, now
from ..errors import BrokerError, CorruptRecordError, KafkaError, ProtocolError
from .buffer import ShareBuffer
from .demand import Demand, ReadAhead
from .ledger import Key, Ledger, has_moved
from .outcomes import Outcomes
from .session import ShareSession
from .subscription import ShareSubscription

logger = logging.getLogger("aiokafkalite")

_LINGER = 0.05
"""How long an acknowledgement waits for a fetch to take it along."""
_WAIT_WHILE_HOLDING_MS = 100
_WHOLE_BATCHES, _EXACT = 0, 1
"""The acquire modes of KIP-1206."""
_LARGEST = 2**31 - 1


@dataclass(slots=True)
class FetchTotals:
    bytes_fetched: int = 0
    retries: int = 0


@dataclass(frozen=True, slots=True)
class LinkParts:
    """What the links of one consumer share."""

    router: Router
    lane: Lane
    buffer: ShareBuffer
    demand: Demand
    read_ahead: ReadAhead
    subscription: ShareSubscription
    outcomes: Outcomes
    totals: FetchTotals
    settings: ShareConsumerSettings
    member_id: str
    wake: Callable[[float], None]
    """Asks for `advance` to be called by the given time."""
    run: Callable[[Callable[[], None]], None]
    """Runs what follows a response, and then advances every link."""


class Link:
    def __init__(self, node: Node, parts: LinkParts) -> None:
        self.node = node
        self.ledger = Ledger(parts.outcomes, self._on_work)
        self.session = ShareSession(parts.settings["group_id"], parts.member_id)
        self.wanted: Set[Key] = frozenset()
        """The assigned partitions that it leads, less those that wait after an error."""
        self.is_modern = True
        """Whether the broker can renew locks and limit a fetch exactly."""
        self.is_dry = False
        """Whether its last fetch found nothing."""
        self.is_busy = False
        self.asking = 0
        """How many records the request in flight asks for."""
        self.asked_at = 0.0
        self._parts = parts
        self._led: Set[Key] = frozenset()
        self._keys: dict[tuple[bytes, int], Key] = {}
        self._resting: dict[Key, float] = {}
        self._connection: Connection | None = None
        self._backoff = parts.router.backoff()
        self._retry_at = 0.0
        self._acknowledge_at = NEVER

    @property
    def is_spent(self) -> bool:
        """Whether there is nothing more to say to the broker, short of closing the session."""
        return not (self.is_busy or self.ledger.has_acknowledgements or self.ledger.has_renewals)

    def lead(self, node: Node, keys: Set[Key]) -> None:
        self.node = node
        if keys != self._led:
            self._led, self.is_dry = keys, False
            self._keys.update({(key.topic_id, key.partition.partition): key for key in keys})
            self._update_wanted()

    def hurry(self) -> None:
        if self.ledger.has_acknowledgements:
            self._acknowledge_at = 0.0

    def is_ready(self, time: float) -> bool:
        """Tell whether a request can be sent now. If not, the link is woken when one can."""
        parts, connection = self._parts, self._connection
        if self.is_busy:
            return False
        if connection is not None and connection.error is not None:
            self.drop(connection.error)
        if self._resting:
            self._resting = {key: until for key, until in self._resting.items() if until > time}
            self._update_wanted()
            parts.wake(min(self._resting.values(), default=NEVER))
        if time < self._retry_at:
            parts.wake(self._retry_at)
            return False
        if self._connection is None and self.wanted:
            self._connection = parts.router.pool.get(self.node, parts.lane)
            if self._connection is not None:
                self.is_modern = self._connection.version(ShareFetchRequest.api) >= 2
        return self._connection is not None

    def advance(self, time: float, records: int, wait_ms: int, *, is_closing: bool) -> None:
        """Send whatever is due, given that `records` may be acquired."""
        ledger, session = self.ledger, self.session
        is_urgent = ledger.has_retries or is_closing or time >= self._acknowledge_at
        must_acknowledge = ledger.has_acknowledgements and is_urgent
        if not session.is_open:
            if must_acknowledge or ledger.has_renewals:
                self._fetch(time, self.wanted | ledger.waiting_keys(), 0, 0)
            elif self.wanted and not is_closing:
                self._fetch(time, self.wanted, records, wait_ms)
        elif ledger.has_renewals:
            self._send(session.acknowledge(ledger.take_renewals(time), is_renewal=True))
        elif must_acknowledge and (
            not records or ledger.has_retries or not ledger.waiting_keys() <= self.wanted
        ):
            self._acknowledge_at = NEVER
            self._send(session.acknowledge(ledger.take(time)))
        elif is_closing:
            self._send(session.acknowledge({}, is_final=True))
        elif records or not self.wanted <= session.partitions:
            self._fetch(time, self.wanted, records, wait_ms)
        if ledger.has_acknowledgements:
            self._acknowledge_at = min(self._acknowledge_at, time + _LINGER)
            if not self.is_busy:
                self._parts.wake(self._acknowledge_at)

    def drop(self, cause: Exception) -> None:
        """The connection is gone, and so are the session and its locks."""
        self._connection, self.is_dry = None, False
        self.session.reset()
        self.ledger.fail_unanswered(cause)
        self.ledger.lose(cause)

    def _on_work(self) -> None:
        due_at = now() + (0 if self.ledger.has_renewals else _LINGER)
        if self.ledger.has_acknowledgements:
            self._acknowledge_at = min(self._acknowledge_at, now() + _LINGER)
        self._parts.wake(due_at)

    def _update_wanted(self) -> None:
        self.wanted = self._led - self._resting.keys() if self._resting else self._led

    def _fetch(self, time: float, keys: Set[Key], records: int, wait_ms: int) -> None:
        ledger, settings = self.ledger, self._parts.settings
        request = self.session.fetch(keys, ledger.take(time, keys) if self.session.is_open else {})
        if not ledger.has_acknowledgements:
            self._acknowledge_at = NEVER
        elif self.session.is_open:
            wait_ms = 0
        if ledger.is_holding or ledger.has_acknowledgements:
            wait_ms = min(wait_ms, _WAIT_WHILE_HOLDING_MS)
        request.max_wait_ms = wait_ms if records else 0
        request.min_bytes = settings["fetch_min_bytes"]
        request.max_bytes = settings["fetch_max_bytes"]
        request.max_records = min(records and records + self._parts.buffer.padding, _LARGEST)
        request.batch_size = max(request.max_records, 1)
        request.share_acquire_mode = _EXACT if self._parts.demand.is_exact else _WHOLE_BATCHES
        if records:
            self.asking, self.asked_at = records, time
        self._send(request, request.max_wait_ms / 1000)

    def _send(self, request: Request[Any], wait: float = 0.0) -> None:
        assert self._connection is not None
        self.is_busy = True
        reply = self._connection.send(request, timeout=self._parts.router.request_timeout + wait)
        reply.add_done_callback(lambda _: self._parts.run(partial(self._on_reply, reply)))

    def _on_reply(
        self, reply: asyncio.Future[ShareFetchResponse | ShareAcknowledgeResponse]
    ) -> None:
        asked, self.asking, self.is_busy, time = self.asking, 0, False, now()
        if (failure := reply.exception()) is not None:
            assert self._connection is not None
            assert isinstance(failure, KafkaError)
            self._connection.close(failure)
            self.drop(failure)
            self._pause(failure, time)
            self._parts.router.metadata.request_update()
            return
        response = reply.result()
        if response.error_code:
            subject = f"The share session with broker {self.node.id}"
            error = BrokerError.from_code(response.error_code, subject, response.error_message)
            self.session.reset()
            self.ledger.answer_all(error, time)
            self.ledger.fail_expired(error, time)
            self._pause(error, time)
            self._report(error)
            if has_moved(error):
                self._parts.router.metadata.request_update()
            return
        self.session.advance()
        if self._apply(response, time, asked):
            self._backoff.reset()
        if self._connection is not None and self._connection.error is not None:
            self.drop(self._connection.error)

    def _report(self, error: BrokerError) -> None:
        """Fail a read with an error that time will not cure. It may cure a broker's own fault."""
        if error.code == ErrorCode.UNKNOWN_SERVER_ERROR:
            logger.warning("Will fetch from broker %d again: %s", self.node.id, error)
        elif not error.retriable:
            self._parts.subscription.report(error)

    def _report_damage(self, key: Key, cause: str) -> None:
        topic, number = key.partition
        text = f"Cannot read {topic}-{number}: {cause}"
        self._parts.subscription.report(CorruptRecordError(text, topic=topic, partition=number))

    def _pause(self, error: KafkaError, time: float) -> None:
        self._parts.totals.retries += 1
        self._retry_at = time + self._backoff.next()
        level = logging.WARNING if self._backoff.failures == 5 else logging.DEBUG
        logger.log(level, "Cannot fetch from broker %d: %s", self.node.id, error)

    def _apply(
        self, response: ShareFetchResponse | ShareAcknowledgeResponse, time: float, asked: int
    ) -> bool:
        """Apply each partition's answer, and tell whether none calls for a pause."""
        is_good, highest_count = True, 0
        if lock_time := response.acquisition_lock_timeout_ms / 1000:
            self.ledger.note_lock_time(lock_time)
        for topic in response.responses:
            for entry in topic.partitions:
                if (key := self._keys.get((topic.topic_id, entry.partition_index))) is None:
                    continue
                if not isinstance(entry, share_fetch.PartitionData):
                    is_good &= self._answer(key, entry.error_code, entry.error_message, time)
                    continue
                code, message = entry.acknowledge_error_code, entry.acknowledge_error_message
                is_good &= self._answer(key, code, message, time)
                if entry.error_code:
                    is_good = False
                    self._on_fetch_error(key, entry, response, time)
                elif entry.acquired_records:
                    highest_count = max(highest_count, self._acquire(key, entry, time, lock_time))
        self.ledger.fail_unanswered(_UNANSWERED)
        if highest_count:
            self._parts.read_ahead.note_fetch(highest_count)
            self._parts.demand.set(0)
        if asked:
            self.is_dry = not highest_count
        return is_good

    def _answer(self, key: Key, code: int, message: str | None, time: float) -> bool:
        error = BrokerError.from_code(code, "", message) if code else None
        self.ledger.answer(key, error, time)
        if error is None or not error.retriable:
            return True
        if has_moved(error):
            self._parts.router.metadata.request_update()
        else:
            self._pause(error, time)
        return False

    def _on_fetch_error(
        self,
        key: Key,
        entry: share_fetch.PartitionData,
        response: ShareFetchResponse | ShareAcknowledgeResponse,
        time: float,
    ) -> None:
        parts, (topic, number) = self._parts, key.partition
        error = BrokerError.from_code(entry.error_code, f"{topic}-{number}", entry.error_message)
        logger.debug("Cannot fetch from broker %d: %s", self.node.id, error)
        parts.totals.retries += 1
        self._resting[key] = time + self._backoff.next()
        self._update_wanted()
        if has_moved(error):
            self.ledger.lose(error, key)
        elif error.code == ErrorCode.CORRUPT_MESSAGE:
            self._report_damage(key, "the broker finds its log damaged")
        else:
            self._report(error)
        if error.retriable or has_moved(error):
            parts.router.metadata.request_update()
        if error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER:  # With other codes the hint reads 0, 0.
            hint = entry.current_leader.leader_id, entry.current_leader.leader_epoch
            parts.router.metadata.hint_leader(topic, number, *hint, response.node_endpoints)

    def _acquire(
        self, key: Key, entry: share_fetch.PartitionData, time: float, lock_time: float
    ) -> int:
        """Buffer a partition's records, and return their highest delivery count."""
        acquisitions, highest_count, stop = [], 1, 0
        for each in sorted(entry.acquired_records, key=lambda each: each.first_offset):
            # No offset is taken twice, even if a broker's ranges overlap.
            if (first := max(each.first_offset, stop)) <= each.last_offset:
                stop, count = each.last_offset + 1, each.delivery_count
                acquisition = self.ledger.acquire(key, first, stop, count, time, lock_time or NEVER)
                acquisitions.append((acquisition, first, stop))
                highest_count = max(highest_count, count)
        data = entry.records or memoryview(b"")
        self._parts.totals.bytes_fetched += len(data)
        try:
            self._parts.buffer.add(acquisitions, data)
        except CorruptRecordError as error:
            self._report_damage(key, str(error))
        return highest_count


_UNANSWERED = ProtocolError("The broker's response left the partition out")
