"""Keeps a membership going for as long as the application is subscribed and reading."""

import base64
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from ..._cluster.coordinator import Coordinator
from ..._cluster.routing import Router
from ..._config.consumer import ConsumerSettings
from ..._net.pool import Lane
from ..._runtime.tasks import TaskGroup
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import BrokerError, GroupAuthorizationFailedError, KafkaError
from ..commit.committer import Committer
from ..state.member import GroupMember
from ..state.metadata import ConsumerMetadata
from ..state.poll_state import PollState
from ..state.subscription import Subscription
from .broker_assigned import BrokerAssignedMembership
from .classic import ClassicMembership
from .leader import GroupLeader
from .membership import Membership, Standalone
from .rebalancer import Rebalancer

logger = logging.getLogger("aiokafkalite")

_LEAVE_TIMEOUT = 2.0
"""Leaving only spares the others a wait for the session timeout, so it is not tried for long."""
_SLOW_READER = (
    "the application did not ask for records within max_poll_interval_ms. The consumer joins "
    "again at the next read; raise that setting, or lower max_poll_records"
)
_SLOW_LISTENER = (
    "max_poll_interval_ms ran out during a rebalance listener, which is cancelled. The consumer "
    "joins again while it is read from; raise that setting, or shorten the listener"
)


class Group:
    def __init__(
        self,
        router: Router,
        coordinator: Coordinator,
        member: GroupMember,
        subscription: Subscription,
        metadata: ConsumerMetadata,
        poll_state: PollState,
        committer: Committer,
        rebalancer: Rebalancer,
        settings: ConsumerSettings,
        on_error: Callable[[Exception], None],
    ) -> None:
        self._router = router
        self._coordinator = coordinator
        self._member = member
        self._subscription = subscription
        self._metadata = metadata
        self._poll_state = poll_state
        self._committer = committer
        self._rebalancer = rebalancer
        self._settings = settings
        self._on_error = on_error
        self._poll_interval = settings["max_poll_interval_ms"] / 1000 if member.group_id else NEVER
        # One id for the consumer's whole life (KIP-1082).
        self._own_id = base64.urlsafe_b64encode(os.urandom(16)).rstrip(b"=").decode()
        self._changed = Signal()
        self._closing_by: float | None = None
        self._is_closed = False
        self._denial: GroupAuthorizationFailedError | None = None
        """Why the present membership has to end, to be tried again."""

    async def run(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(self._subscription.changed.listen(self._changed.notify))
                stack.callback(self._poll_state.changed.listen(self._changed.notify))
                backoff = self._router.backoff()
                while await self._wait_to_join():
                    await self._stay()
                    if self._denial is None:
                        backoff.reset()
                        continue
                    self._denial, retry_at = None, now() + backoff.next()
                    await self._changed.until(lambda: self._closing_by is not None, retry_at)
        finally:
            self._is_closed = True
            self._changed.notify()

    async def close(self, deadline: float) -> None:
        """Revoke, commit and leave."""
        self._closing_by = deadline
        self._changed.notify()
        await self._changed.until(lambda: self._is_closed, deadline)

    async def _wait_to_join(self) -> bool:
        def may_join() -> bool:
            return self._subscription.is_active and not self._poll_state.has_expired

        while True:
            await self._changed.until(lambda: self._closing_by is not None or may_join())
            if self._closing_by is None:
                await self._committer.finish_before_joining()
            if self._closing_by is not None:
                return False
            if may_join():
                self._committer.end_tenures()
                return True

    def _new_membership(self, lane: Lane) -> Membership:
        router, subscription, rebalancer = self._router, self._subscription, self._rebalancer
        if not self._member.group_id:
            return Standalone(router.metadata, subscription, rebalancer)
        parts = router, self._coordinator, lane, self._member, subscription, rebalancer
        if self._settings["group_protocol"] == "consumer":
            return BrokerAssignedMembership(*parts, self._settings, self._own_id)
        leader = GroupLeader(router, self._metadata, self._settings)
        return ClassicMembership(*parts, self._settings, leader)

    def _on_refusal(self, membership: Membership, error: BrokerError, generation: int) -> None:
        try:
            membership.on_error(error, generation)
        except KafkaError as fatal:
            self._on_error(fatal)

    async def _stay(self) -> None:
        # Of this consumer alone: a parked JoinGroup would stall anybody who shared the connection.
        lane = Lane("membership")
        membership = self._new_membership(lane)
        self._member.begin(partial(self._on_refusal, membership))
        stop_listening = self._subscription.changed.listen(membership.changed.notify)
        self._rebalancer.begin_membership()
        try:
            async with TaskGroup() as tasks:
                for task in membership.tasks():
                    tasks.start_soon(self._guarded, partial(self._unless_denied, task))
                # Heartbeats and joins go on meanwhile: the last commit needs a live generation.
                reason = await self._stay_until_done()
                deadline = min(now() + _LEAVE_TIMEOUT, self._closing_by or NEVER)
                await membership.changed.until(membership.is_named, deadline)
                # In this order, or the loss would wake a rebalance that goes on to take partitions.
                tasks.cancel_scope.cancel()
                self._rebalancer.lose_all(reason)
            await self._leave(membership, deadline)
            if not await self._within_poll_interval(self._rebalancer.report_lost):
                logger.warning("In on_partitions_lost: %s", _SLOW_LISTENER)
        finally:
            stop_listening()
            self._member.end()
            self._metadata.set_group_topics(())
            self._router.pool.release(lane)

    async def _unless_denied(self, task: Callable[[], Awaitable[None]]) -> None:
        """An ACL may be granted at any time, so a denial fails reads but not the consumer."""
        try:
            await task()
        except GroupAuthorizationFailedError as error:
            self._denial = error
            # A member that was turned out has nothing to read until it is heard again.
            self._subscription.report(error, lasts=self._member.generation > 0)
            self._changed.notify()

    async def _guarded(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except Exception as error:
            self._on_error(error)

    async def _stay_until_done(self) -> str:
        """Return why the partitions that are still owned then, if any, are lost."""
        rebalancer = self._rebalancer
        while self._closing_by is None and not rebalancer.is_departing:
            if self._denial is not None:
                return str(self._denial)
            due_at = self._poll_deadline()
            if now() >= due_at:
                self._poll_state.expire()
                return _SLOW_LISTENER if rebalancer.in_listener else _SLOW_READER
            await self._changed.wait(due_at)
        if await self._within_poll_interval(lambda: rebalancer.depart(self._closing_by or NEVER)):
            return "a rebalance listener failed"
        return "they were not given up within max_poll_interval_ms"

    async def _within_poll_interval(self, step: Callable[[], Awaitable[None]]) -> bool:
        """Unless the consumer is stopping, nothing else ends a listener that hangs in `step`."""
        limit = self._poll_interval if self._closing_by is None else NEVER
        with anyio.move_on_after(limit) as scope:
            await self._guarded(step)
        return not scope.cancelled_caught

    def _poll_deadline(self) -> float:
        # A member with nothing to read keeps nobody waiting.
        since = self._poll_state.away_since() if self._rebalancer.owned else now()
        since = min(since, self._rebalancer.in_listener_since)
        return since + self._poll_interval

    async def _leave(self, membership: Membership, deadline: float) -> None:
        try:
            await self._router.retry("leaving the group", deadline, membership.leave)
        except KafkaError as error:
            logger.info("The group will notice our absence at the session timeout: %s", error)
