"""Keeps a fetch in flight to each broker, for as long as the budget has room."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import anyio

from .._cluster.routing import Router
from .._cluster.snapshot import Leader, Snapshot
from .._codes import ErrorCode
from .._config.consumer import ConsumerSettings
from .._net.connection import Connection
from .._net.pool import Lane, Node
from .._protocol.messages.fetch import FetchRequest, FetchResponse
from .._protocol.primitives import NO_UUID
from .._runtime.host import Host
from .._runtime.waiting import NEVER, Signal, now
from ..errors import AuthenticationError, BrokerError, KafkaError
from .buffer import Budget, Lease
from .fetch_session import FetchSession, Want
from .intake import Asked, Intake
from .positions import PartitionState, Positions

logger = logging.getLogger("aiokafkalite")

_LAST_VERSION_WITH_NAMES = 12
_CLOSE_TIMEOUT = 0.5
_SESSION_ERRORS = (ErrorCode.FETCH_SESSION_ID_NOT_FOUND, ErrorCode.INVALID_FETCH_SESSION_EPOCH)


@dataclass(slots=True)
class _Link:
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
        positions: Positions,
        intake: Intake,
        budget: Budget,
        settings: ConsumerSettings,
    ) -> None:
        self._router = router
        self._host = host
        self._positions = positions
        self._intake = intake
        self._budget = budget
        self._settings = settings
        self._lane = Lane("fetch")
        self._links: dict[Node, _Link] = {}
        self._in_flight: set[PartitionState] = set()
        self._wake = Signal()
        self._wants_room = False

    async def run(self) -> None:
        router = self._router
        with contextlib.ExitStack() as stack:
            for signal in (self._positions.changed, router.metadata.changed, router.pool.changed):
                stack.callback(signal.listen(self._wake.notify))
            for signal in (self._budget.freed, self._positions.ran_dry):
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
                for node, link in self._links.items():
                    request = link.session.closing_request()
                    if request is not None and self._router.pool.error(node) is None:
                        group.start_soon(close, node, request)

    def _on_room(self) -> None:
        if self._wants_room:
            self._wake.notify()

    def _send_fetches(self) -> float:
        """Send what can be sent, and return when to look again if nothing else happens."""
        snapshot, moment, next_at = self._router.metadata.snapshot, now(), NEVER
        plans: dict[Node, list[Asked]] = defaultdict(list)
        backlogged: set[Node] = set()
        for state in self._positions.states.values():
            if state in self._in_flight or state.target is not None or not state.is_flowing:
                continue
            leader = snapshot.leader(*state.partition)
            buffer = state.buffer
            if leader is None or buffer.error is not None or buffer.needs_validation(leader.epoch):
                continue
            if state.topic_id != snapshot.topics[state.partition.topic].id:
                continue  # The resolver has yet to see this topic.
            node = self._source(state, leader, snapshot)
            if state.retry_at > moment:
                next_at = min(next_at, state.retry_at)
            elif buffer.size > self._settings["max_partition_fetch_bytes"]:
                if self._positions.is_wanted(state):
                    backlogged.add(node)
            elif self._positions.is_wanted(state):
                plans[node].append(Asked(state, buffer, leader.epoch, node != leader.node))

        self._links = {
            node: link
            for node, link in self._links.items()
            if link.is_busy or snapshot.brokers.get(node.id) == node
        }
        self._wants_room = any(not self._link(node).is_busy for node in backlogged)
        # Half of the budget is shared out, so that idle long polls cannot tie up all of it.
        share = max(1, self._budget.limit // (2 * max(1, len(snapshot.brokers))))
        size = min(
            share, self._settings["fetch_max_bytes"], self._settings["max_response_bytes"] // 2
        )
        for node in sorted(plans, key=lambda node: self._link(node).sent_at):
            link, asked = self._link(node), plans[node]
            if link.is_busy or (connection := self._connection(node, asked)) is None:
                continue
            # A long poll for the quiet partitions would hold up those that soon need more.
            may_wait = node not in backlogged
            if not may_wait and link.found_nothing_in.issuperset(a.state for a in asked):
                due_at = link.sent_at + self._settings["fetch_max_wait_ms"] / 1000
                if due_at > moment:
                    next_at = min(next_at, due_at)
                    continue
            if not self._has_room(size):
                self._wants_room = True
                break
            self._send(link, connection, asked, size, may_wait=may_wait)
        return next_at

    def _link(self, node: Node) -> _Link:
        if node not in self._links:
            self._links[node] = _Link(FetchSession(self._settings["max_partition_fetch_bytes"]))
        return self._links[node]

    def _source(self, state: PartitionState, leader: Leader, snapshot: Snapshot) -> Node:
        if (replica := state.replica) is not None:
            node = snapshot.brokers.get(replica.node_id)
            if node and replica.leader_epoch == leader.epoch and now() < replica.expires_at:
                return node
            state.replica = None
        return leader.node

    def _connection(self, node: Node, asked: list[Asked]) -> Connection | None:
        connection = self._router.pool.get(node, self._lane)
        if connection is None and (error := self._router.pool.error(node)):
            for entry in asked:
                entry.state.replica = None
                if isinstance(error, AuthenticationError):
                    self._intake.on_failure(entry, error)
        return connection

    def _has_room(self, size: int) -> bool:
        budget = self._budget
        if budget.used + size > budget.limit:
            # What nobody is reading, such as a paused partition, must not starve the rest.
            for state in self._positions.states.values():
                if state.buffer.size and not self._positions.is_wanted(state):
                    state.discard_buffer()
        return budget.used + size <= budget.limit

    def _send(
        self, link: _Link, connection: Connection, asked: list[Asked], size: int, *, may_wait: bool
    ) -> None:
        # A broker fills its reply in order, so those served longest ago go first.
        asked.sort(key=lambda entry: entry.state.fetched_at)
        wants = {
            entry.state.partition: Want(
                entry.state.topic_id, entry.buffer.next_offset, entry.leader_epoch
            )
            for entry in asked
        }
        lacks_ids = any(want.topic_id == NO_UUID for want in wants.values())
        version = connection.version(
            FetchRequest.api, _LAST_VERSION_WITH_NAMES if lacks_ids else None
        )
        request = link.session.request(wants, version)
        request.max_wait_ms = self._settings["fetch_max_wait_ms"] if may_wait else 0
        request.min_bytes = min(self._settings["fetch_min_bytes"], size)
        request.max_bytes = size
        request.isolation_level = int(self._settings["isolation_level"] == "read_committed")
        request.rack_id = self._settings["client_rack"]
        timeout = self._router.request_timeout + request.max_wait_ms / 1000
        reply = connection.send(request, timeout=timeout, max_version=version)

        lease = Lease(self._budget)
        lease.resize(size)
        link.is_busy, link.sent_at = True, now()
        self._in_flight.update(entry.state for entry in asked)
        self._host.spawn(partial(self._receive, link, reply, asked, lease, may_wait=may_wait))

    async def _receive(
        self,
        link: _Link,
        reply: asyncio.Future[FetchResponse],
        asked: list[Asked],
        lease: Lease,
        *,
        may_wait: bool,
    ) -> None:
        link.found_nothing_in = frozenset()
        try:
            response = await reply
            if response.error_code:
                raise BrokerError.from_code(response.error_code, "Fetching")
        except KafkaError as error:
            link.session.restart()
            self._on_failure(asked, error)
        else:
            link.session.on_response(response.session_id)
            lease.settle(self._intake.on_response(response, asked, lease))
            if not may_wait and not lease.size:
                link.found_nothing_in = frozenset(entry.state for entry in asked)
        link.is_busy = False
        self._in_flight.difference_update(entry.state for entry in asked)
        lease.release()
        self._wake.notify()

    def _on_failure(self, asked: list[Asked], error: KafkaError) -> None:
        if self._lane.released:
            return
        logger.debug("A fetch failed: %s", error)
        is_routine = isinstance(error, BrokerError) and error.code in _SESSION_ERRORS
        for entry in asked:
            if is_routine and not entry.state.failures:
                entry.state.failures += 1  # A full fetch follows at once.
            else:
                self._intake.on_failure(entry, error)
