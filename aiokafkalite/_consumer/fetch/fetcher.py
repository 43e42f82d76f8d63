"""Keeps a fetch in flight to each broker, for as long as the budget has room."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import anyio

from ..._cluster.routing import Router
from ..._codes import ErrorCode
from ..._config.consumer import ConsumerSettings
from ..._net.connection import Connection
from ..._net.pool import Lane, Node
from ..._protocol.messages.fetch import FetchRequest, FetchResponse
from ..._protocol.primitives import NO_UUID
from ..._runtime.host import Host
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import AuthenticationError, BrokerError, KafkaError
from ..state.assignment import Assignment
from ..state.buffer import Budget, Lease
from ..state.partition import PartitionState
from .replicas import ReadReplicas
from .reset import ResetPolicy
from .responses import PartitionFetch, ResponseHandler
from .session import FetchPosition, FetchSession

logger = logging.getLogger("aiokafkalite")

_LAST_VERSION_WITH_NAMES = 12
_CLOSE_TIMEOUT = 0.5
_SESSION_ERRORS = (ErrorCode.FETCH_SESSION_ID_NOT_FOUND, ErrorCode.INVALID_FETCH_SESSION_EPOCH)


@dataclass(slots=True)
class _Broker:
    session: FetchSession
    is_busy: bool = False
    sent_at: float = 0.0
    found_nothing_in: frozenset[PartitionState] = frozenset()
    """The partitions of the last fetch, if it did not wait and came back empty."""


class Fetcher:
    def __init__(
        self,
        router: Router,
        host: Host,
        assignment: Assignment,
        reset: ResetPolicy,
        settings: ConsumerSettings,
    ) -> None:
        self._router = router
        self._host = host
        self._assignment = assignment
        self._replicas = ReadReplicas(settings["metadata_max_age_ms"] / 1000)
        self.responses = ResponseHandler(router, assignment, self._replicas, reset, settings)
        self.budget = Budget(settings["fetch_buffer_bytes"])
        self._settings = settings
        self._lane = Lane("fetch")
        self._brokers: dict[Node, _Broker] = {}
        self._in_flight: set[PartitionState] = set()
        self._wake = Signal()
        self._wants_room = False

    async def run(self) -> None:
        router = self._router
        with contextlib.ExitStack() as stack:
            for signal in (self._assignment.changed, router.metadata.changed, router.pool.changed):
                stack.callback(signal.listen(self._wake.notify))
            for signal in (self.budget.freed, self._assignment.ran_dry):
                stack.callback(signal.listen(self._on_room))
            while not self._lane.released:
                await self._wake.wait(self._send_fetches())

    def release(self) -> None:
        self._router.pool.release(self._lane)

    async def close_sessions(self) -> None:
        """Free the brokers' session slots. They would expire anyway, so this gets little time."""

        async def close(node: Node, request: FetchRequest) -> None:
            with contextlib.suppress(KafkaError):
                await self._router.ask(node, request)

        with anyio.move_on_after(_CLOSE_TIMEOUT):
            async with anyio.create_task_group() as group:
                for node, broker in self._brokers.items():
                    request = broker.session.closing_request()
                    if request is not None and self._router.pool.error(node) is None:
                        group.start_soon(close, node, request)

    def _on_room(self) -> None:
        if self._wants_room:
            self._wake.notify()

    def _send_fetches(self) -> float:
        """Send what can be sent, and return when to look again if nothing else happens."""
        snapshot, moment, next_at = self._router.metadata.snapshot, now(), NEVER
        plans: dict[Node, list[PartitionFetch]] = defaultdict(list)
        backlogged: set[Node] = set()
        for state in self._assignment.states.values():
            if state in self._in_flight or state.target is not None or not state.is_readable:
                continue
            leader = snapshot.leader(*state.partition)
            buffer = state.buffer
            if leader is None or buffer.error is not None or buffer.needs_validation(leader.epoch):
                continue
            if state.topic_id != snapshot.topics[state.partition.topic].id:
                continue  # The resolver has yet to see this topic.
            node = self._replicas.source(state, leader, snapshot)
            if state.retries.due_at > moment:
                next_at = min(next_at, state.retries.due_at)
            elif buffer.size > self._settings["max_partition_fetch_bytes"]:
                if self._assignment.is_wanted(state):
                    backlogged.add(node)
            elif self._assignment.is_wanted(state):
                plans[node].append(PartitionFetch(state, buffer, leader.epoch, node != leader.node))

        self._brokers = {
            node: broker
            for node, broker in self._brokers.items()
            if broker.is_busy or snapshot.brokers.get(node.id) == node
        }
        self._wants_room = any(not self._broker(node).is_busy for node in backlogged)
        # Half of the budget is shared out, so that idle long polls cannot tie up all of it.
        share = max(1, self.budget.limit // (2 * max(1, len(snapshot.brokers))))
        size = min(
            share, self._settings["fetch_max_bytes"], self._settings["max_response_bytes"] // 2
        )
        for node in sorted(plans, key=lambda node: self._broker(node).sent_at):
            broker, asked = self._broker(node), plans[node]
            if broker.is_busy or (connection := self._connection(node, asked)) is None:
                continue
            # A long poll for the quiet partitions would hold up those that soon need more.
            may_wait = node not in backlogged
            if not may_wait and broker.found_nothing_in.issuperset(a.state for a in asked):
                due_at = broker.sent_at + self._settings["fetch_max_wait_ms"] / 1000
                if due_at > moment:
                    next_at = min(next_at, due_at)
                    continue
            if not self._has_room(size):
                self._wants_room = True
                break
            self._send(broker, connection, asked, size, may_wait=may_wait)
        return next_at

    def _broker(self, node: Node) -> _Broker:
        if node not in self._brokers:
            self._brokers[node] = _Broker(FetchSession(self._settings["max_partition_fetch_bytes"]))
        return self._brokers[node]

    def _connection(self, node: Node, asked: list[PartitionFetch]) -> Connection | None:
        connection = self._router.pool.get(node, self._lane)
        if connection is None and (error := self._router.pool.error(node)):
            for entry in asked:
                self._replicas.forget(entry.state)
                if isinstance(error, AuthenticationError):
                    self.responses.on_failure(entry, error)
        return connection

    def _has_room(self, size: int) -> bool:
        budget = self.budget
        if budget.used + size > budget.limit:
            # What nobody is reading, such as a paused partition, must not starve the rest.
            for state in self._assignment.states.values():
                if state.buffer.size and not self._assignment.is_wanted(state):
                    state.discard_buffer()
        return budget.used + size <= budget.limit

    def _send(
        self,
        broker: _Broker,
        connection: Connection,
        asked: list[PartitionFetch],
        size: int,
        *,
        may_wait: bool,
    ) -> None:
        # A broker fills its reply in order, so those served longest ago go first.
        asked.sort(key=lambda entry: entry.buffer.filled_at)
        wants = {
            entry.state.partition: FetchPosition(
                entry.state.topic_id, entry.buffer.next_offset, entry.leader_epoch
            )
            for entry in asked
        }
        lacks_ids = any(want.topic_id == NO_UUID for want in wants.values())
        version = connection.version(
            FetchRequest.api, _LAST_VERSION_WITH_NAMES if lacks_ids else None
        )
        request = broker.session.request(wants, version)
        request.max_wait_ms = self._settings["fetch_max_wait_ms"] if may_wait else 0
        request.min_bytes = min(self._settings["fetch_min_bytes"], size)
        request.max_bytes = min(size, max(request.min_bytes, connection.prompt_reply_bytes))
        request.isolation_level = int(self._settings["isolation_level"] == "read_committed")
        request.rack_id = self._settings["client_rack"]
        timeout = self._router.request_timeout + request.max_wait_ms / 1000
        reply = connection.send(request, timeout=timeout, max_version=version)

        lease = Lease(self.budget)
        lease.resize(size)
        broker.is_busy, broker.sent_at = True, now()
        self._in_flight.update(entry.state for entry in asked)
        self._host.spawn(partial(self._receive, broker, reply, asked, lease, may_wait=may_wait))

    async def _receive(
        self,
        broker: _Broker,
        reply: asyncio.Future[FetchResponse],
        asked: list[PartitionFetch],
        lease: Lease,
        *,
        may_wait: bool,
    ) -> None:
        broker.found_nothing_in = frozenset()
        try:
            response = await reply
            if response.error_code:
                raise BrokerError.from_code(response.error_code, "Fetching")
        except KafkaError as error:
            broker.session.restart()
            self._on_failure(asked, error)
        else:
            broker.session.on_response(response.session_id)
            lease.settle(self.responses.on_response(response, asked, lease))
            if not may_wait and not lease.size:
                broker.found_nothing_in = frozenset(entry.state for entry in asked)
        broker.is_busy = False
        self._in_flight.difference_update(entry.state for entry in asked)
        lease.release()
        self._wake.notify()

    def _on_failure(self, asked: list[PartitionFetch], error: KafkaError) -> None:
        if self._lane.released:
            return
        logger.debug("A fetch failed: %s", error)
        is_routine = isinstance(error, BrokerError) and error.code in _SESSION_ERRORS
        for entry in asked:
            if is_routine and not entry.state.retries.failures:
                entry.state.retries.note_failure(None)  # A full fetch follows at once.
            else:
                self.responses.on_failure(entry, error)
