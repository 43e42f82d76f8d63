"""Keeps a fetch in flight to each broker, for as long as the budget has room.

It looks only at the partitions on its agenda, so an event costs the same however many there are.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from functools import partial

import anyio

from ..._cluster.routing import Router
from ..._cluster.snapshot import Leader
from ..._codes import ErrorCode
from ..._config.consumer import ConsumerSettings
from ..._net.connection import Connection
from ..._net.pool import Lane, Node
from ..._protocol.messages.fetch import FetchRequest, FetchResponse
from ..._runtime.host import Host
from ..._runtime.tasks import TaskGroup
from ..._runtime.waiting import NEVER, now
from ...errors import AuthenticationError, BrokerError, KafkaError
from ..state.assignment import Assignment
from ..state.buffer import Budget, Lease
from ..state.partition import PartitionState
from .plan import BrokerPlan, Channel, PartitionFetch
from .replicas import ReadReplicas
from .reset import ResetPolicy
from .responses import ResponseHandler
from .session import FetchPosition
from .shares import BudgetShares

logger = logging.getLogger("aiokafkalite")

_LAST_VERSION_WITH_NAMES = 12
_CLOSE_TIMEOUT = 0.5
_SHORT_WAIT_MS = 20
_SMALLEST_LEASE = 64 * 1024
_SESSION_ERRORS = (ErrorCode.FETCH_SESSION_ID_NOT_FOUND, ErrorCode.INVALID_FETCH_SESSION_EPOCH)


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
        self._agenda = assignment.to_fetch
        self._replicas = ReadReplicas(settings["metadata_max_age_ms"] / 1000)
        self.responses = ResponseHandler(router, assignment, self._replicas, reset, settings)
        self.budget = Budget(settings["fetch_buffer_bytes"])
        self._shares = BudgetShares(self.budget, assignment, settings)
        self._settings = settings
        self._read_committed = settings["isolation_level"] == "read_committed"
        self._backoff = router.backoff()
        self._lane = Lane("fetch")
        self._side_lane = Lane("side fetch")
        self._plans: dict[Node, BrokerPlan] = defaultdict(BrokerPlan)
        self._planned: dict[PartitionState, BrokerPlan] = {}
        self._wants_room = False

    async def run(self) -> None:
        agenda = self._agenda
        with contextlib.ExitStack() as stack:
            stack.callback(self._router.metadata.changed.listen(agenda.add_all))
            stack.callback(self._router.pool.changed.listen(agenda.wake.notify))
            for signal in (self.budget.freed, self._assignment.ran_dry):
                stack.callback(signal.listen(self._on_room))
            agenda.add_all()
            while not self._lane.released:
                await agenda.wait(self._send_fetches())

    def is_being_fetched(self, state: PartitionState) -> bool:
        """Tell whether a fetch for it is in flight, or the next one has room and will ask."""
        if (plan := self._planned.get(state)) is None:
            return False
        return not self._wants_room or (plan.main.is_busy and state.partition in plan.main.asked)

    def release(self) -> None:
        self._router.pool.release(self._lane)
        self._router.pool.release(self._side_lane)

    async def close_sessions(self) -> None:
        """Free the brokers' session slots. They would expire anyway, so this gets little time."""

        async def close(node: Node, request: FetchRequest) -> None:
            with contextlib.suppress(KafkaError):
                await self._router.ask(node, request)

        with anyio.move_on_after(_CLOSE_TIMEOUT):
            async with TaskGroup() as group:
                for node, plan in self._plans.items():
                    request = plan.main.session.closing_request()
                    if request is not None and self._router.pool.error(node) is None:
                        group.start_soon(close, node, request)

    def _on_room(self) -> None:
        if self._wants_room:
            self._agenda.wake.notify()

    # Which partitions to fetch.

    def _update_plans(self) -> None:
        states = self._agenda.take()
        for state in states:
            may_get_more = state.is_readable and self._is_behind(state) is not False
            self._shares.count(state, is_claimant=may_get_more or state.buffer.size > 0)
        snapshot = self._router.metadata.snapshot
        part = self._shares.part(self.responses.batch_size)
        for state in states:
            before, plan = self._planned.pop(state, None), None
            if (leader := self._leader_if_fetchable(state)) is not None:
                node = self._replicas.source(state, leader, snapshot)
                if is_follower := node != leader.node:
                    self._agenda.add_at(state, self._replicas.expires_at(state))
                buffer, is_behind = state.buffer, bool(self._is_behind(state))
                max_bytes = self._shares.partition_limit(part, buffer)
                position = FetchPosition(
                    state.topic_id, buffer.next_offset, leader.epoch, max_bytes
                )
                plan = self._planned[state] = self._plans[node]
                plan.offer(PartitionFetch(state, buffer, position, is_follower, is_behind))
            if before is not None and before is not plan:
                before.withdraw(state)

    def _leader_if_fetchable(self, state: PartitionState) -> Leader | None:
        """Whatever rules a fetch out here puts the partition on the agenda when it ends."""
        buffer, snapshot = state.buffer, self._router.metadata.snapshot
        if state.target is not None or not state.is_readable or buffer.error is not None:
            return None
        leader = snapshot.leader(*state.partition)
        if leader is None or state.topic_id != snapshot.topics[state.partition.topic].id:
            return None  # The resolver has yet to see this topic.
        is_full = buffer.size > self._shares.buffer_limit()
        if buffer.size:
            add = self._agenda.add if is_full else self._agenda.add_for_next_time
            buffer.call_when_smaller(partial(add, state))
        if buffer.needs_validation(leader.epoch):
            self._assignment.to_resolve.add(state)
        elif state.retries.due_at > now():
            self._agenda.add_at(state, state.retries.due_at)
        elif not self._assignment.is_wanted(state):
            self._assignment.set_aside(state)
        elif not is_full:
            return leader
        return None

    def _is_behind(self, state: PartitionState) -> bool | None:
        end = state.last_stable_offset if self._read_committed else state.high_watermark
        return None if end is None else state.buffer.next_offset < end

    # Requests.

    def _send_fetches(self) -> float:
        """Send what can be sent, and return when to look again if nothing else happens."""
        self._update_plans()
        brokers, next_at = self._router.metadata.snapshot.brokers, NEVER
        self._wants_room = False
        # Half of the budget is shared out, so that idle long polls cannot tie up all of it.
        share = min(
            max(1, self.budget.limit // (2 * max(1, len(brokers)))),
            self._settings["fetch_max_bytes"],
            self._settings["max_response_bytes"] // 2,
        )
        for node, plan in sorted(self._plans.items(), key=lambda item: item[1].main.sent_at):
            if not plan.wanted and not plan.main.is_busy and brokers.get(node.id) != node:
                del self._plans[node]
            if (channel := plan.next_channel()) is None:
                continue
            if channel is plan.side and self._settings["fetch_max_wait_ms"] <= _SHORT_WAIT_MS:
                continue  # So short a wait is not worth a second connection.
            if channel.due_at > now():
                next_at = min(next_at, channel.due_at)
                continue
            lane = self._lane if channel is plan.main else self._side_lane
            if (connection := self._connection(node, lane, plan)) is None:
                continue
            count = len(plan.wanted if channel is plan.main else plan.late or plan.quiet)
            most = max(count * self._settings["max_partition_fetch_bytes"], _SMALLEST_LEASE)
            if size := self._shares.grant(min(share, most), plan.states()):
                self._send(plan, channel, connection, size)
            else:
                self._wants_room = True
                next_at = min(next_at, self._shares.retry_at)
                # A smaller fetch to another broker must not take the room that this one waits for.
                if any(not state.buffer.size for state in plan.states()):
                    break
        return next_at

    def _connection(self, node: Node, lane: Lane, plan: BrokerPlan) -> Connection | None:
        connection = self._router.pool.get(node, lane)
        if connection is None and lane is self._lane and (error := self._router.pool.error(node)):
            for entry in plan.wanted.values():
                if isinstance(error, AuthenticationError):
                    self.responses.on_failure(entry, error)
                elif entry.is_follower:
                    self._replicas.forget(entry.state)
                    self._agenda.add(entry.state)
        return connection

    def _send(self, plan: BrokerPlan, channel: Channel, connection: Connection, size: int) -> None:
        wait_ms = self._settings["fetch_max_wait_ms"]
        if channel is plan.side:
            # The next late partition has to wait for this fetch, so it is kept short.
            wait_ms = 0 if plan.late else max(wait_ms // 10, _SHORT_WAIT_MS)
        fresh = plan.load_main() if channel is plan.main else plan.load_side()
        session = channel.session
        version = connection.version(
            FetchRequest.api, _LAST_VERSION_WITH_NAMES if session.lacks_ids else None
        )
        is_main = channel is plan.main
        request = session.request(version) if is_main else session.request_outside_session()
        request.max_wait_ms = wait_ms
        request.min_bytes = min(self._settings["fetch_min_bytes"], size)
        request.max_bytes = min(size, max(request.min_bytes, connection.prompt_reply_bytes))
        request.isolation_level = int(self._read_committed)
        request.rack_id = self._settings["client_rack"]
        timeout = self._router.request_timeout + wait_ms / 1000
        reply = connection.send(request, timeout=timeout, max_version=version)

        lease = Lease(self.budget)
        lease.resize(size)
        channel.begin(request.max_bytes)
        self._host.spawn(partial(self._receive, plan, channel, reply, fresh, lease, wait_ms / 1000))

    async def _receive(
        self,
        plan: BrokerPlan,
        channel: Channel,
        reply: asyncio.Future[FetchResponse],
        fresh: list[PartitionFetch],
        lease: Lease,
        wait: float,
    ) -> None:
        is_fruitful = False
        try:
            response = await reply
            if response.error_code:
                raise BrokerError.from_code(response.error_code, "Fetching")
        except KafkaError as error:
            channel.session.restart()
            self._on_failure(channel, error)
        else:
            channel.session.on_response(response.session_id)
            is_fruitful = self.responses.on_response(response, channel, fresh, lease)
        # Whatever else a reply says, one that brings no records is no reason to ask faster.
        channel.end(0.0 if is_fruitful else min(wait, self._backoff.delay(1)))
        if channel is plan.side:
            plan.unload_side()
        lease.release()
        self._agenda.wake.notify()

    def _on_failure(self, channel: Channel, error: KafkaError) -> None:
        if self._lane.released:
            return
        logger.debug("A fetch failed: %s", error)
        is_routine = isinstance(error, BrokerError) and error.code in _SESSION_ERRORS
        for entry in channel.asked.values():
            if is_routine and not entry.state.retries.failures:
                entry.state.retries.note_failure(None)  # A full fetch follows at once.
                self._agenda.add(entry.state)
            else:
                self.responses.on_failure(entry, error)
