"""Keeps a membership going for as long as the application is subscribed and reading."""

import base64
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable

import anyio

from .._cluster.coordinator import Coordinator, CoordinatorType
from .._codes import ErrorCode
from .._runtime.waiting import NEVER, Signal, now
from ..errors import BrokerError, KafkaError
from ..types import GroupMetadata
from .broker_assigned import BrokerAssignedMembership
from .classic import ClassicMembership
from .membership import Membership, Solitary, Surroundings
from .presence import Presence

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
        self, surroundings: Surroundings, presence: Presence, on_error: Callable[[Exception], None]
    ) -> None:
        self._surroundings = surroundings
        self._ownership = surroundings.ownership
        self._subscription = surroundings.subscription
        self._settings = surroundings.settings
        self._presence = presence
        self._on_error = on_error
        self._id = self._settings["group_id"] or ""
        self._poll_interval = self._settings["max_poll_interval_ms"] / 1000
        self.coordinator = Coordinator(surroundings.router, CoordinatorType.GROUP, self._id)
        # One id for the consumer's whole life (KIP-1082).
        self._own_id = base64.urlsafe_b64encode(os.urandom(16)).rstrip(b"=").decode()
        self._membership: Membership | None = None
        self._changed = Signal()
        self._closing_by: float | None = None
        self._is_closed = False

    def identity(self) -> GroupMetadata:
        membership = self._membership
        if membership is None:
            return GroupMetadata(self._id)
        instance_id = self._settings["group_instance_id"]
        return GroupMetadata(self._id, membership.generation, membership.member_id, instance_id)

    def on_commit_error(self, error: BrokerError, sent_as: GroupMetadata) -> None:
        # That may be about a rebalance which has ended since. Heartbeats tell of any other.
        if error.code == ErrorCode.REBALANCE_IN_PROGRESS:
            return
        if self._membership is not None and sent_as.member_id == self._membership.member_id:
            try:
                self._membership.on_error(error, sent_as.generation_id)
            except KafkaError as fatal:
                self._on_error(fatal)

    async def run(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(self._subscription.changed.listen(self._notify))
                stack.callback(self._presence.changed.listen(self._changed.notify))
                while await self._wait_to_join():
                    await self._stay()
        finally:
            self._is_closed = True
            self._changed.notify()

    async def close(self, deadline: float) -> None:
        """Revoke, commit and leave."""
        self._closing_by = deadline
        self._changed.notify()
        await self._changed.until(lambda: self._is_closed, deadline)

    def _notify(self) -> None:
        self._changed.notify()
        if self._membership is not None:
            self._membership.changed.notify()

    async def _wait_to_join(self) -> bool:
        def may_join() -> bool:
            return self._subscription.is_active and not self._presence.is_awaited

        committer = self._ownership.committer
        while True:
            await self._changed.until(lambda: self._closing_by is not None or may_join())
            if committer is not None and self._closing_by is None:
                await committer.settle_before_joining()
            if self._closing_by is not None:
                return False
            if may_join():
                if committer is not None:
                    committer.end_tenures()
                return True

    def _new_membership(self) -> Membership:
        if not self._id:
            return Solitary(self._surroundings)
        arguments = self._surroundings, self.coordinator, self._id
        if self._settings["group_protocol"] == "consumer":
            return BrokerAssignedMembership(*arguments, self._own_id)
        return ClassicMembership(*arguments)

    async def _stay(self) -> None:
        membership = self._membership = self._new_membership()
        self._ownership.is_departing = False
        try:
            async with anyio.create_task_group() as tasks:
                for task in membership.tasks():
                    tasks.start_soon(self._guarded, task)
                # Heartbeats and joins go on meanwhile: the last commit needs a live generation.
                reason = await self._stay_until_done()
                deadline = min(now() + _LEAVE_TIMEOUT, self._closing_by or NEVER)
                await membership.changed.until(membership.is_named, deadline)
                # In this order, or the loss would wake a rebalance that goes on to take partitions.
                tasks.cancel_scope.cancel()
                self._ownership.lose_all(reason)
            await self._leave(membership, deadline)
            if not await self._within_poll_interval(self._ownership.report_lost):
                logger.warning("In on_partitions_lost: %s", _SLOW_LISTENER)
        finally:
            self._membership = None
            self._subscription.watch_foreign(())
            membership.close()

    async def _guarded(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except Exception as error:
            self._on_error(error)

    async def _stay_until_done(self) -> str:
        """Return why the partitions that are still owned then, if any, are lost."""
        ownership = self._ownership
        while self._closing_by is None and not ownership.is_departing:
            if not self._subscription.is_active:
                break
            due_at = self._poll_deadline()
            if now() >= due_at:
                self._presence.is_awaited = not self._presence.waiters
                return _SLOW_LISTENER if ownership.in_listener else _SLOW_READER
            await self._changed.wait(due_at)
        if await self._within_poll_interval(lambda: ownership.depart(self._closing_by or NEVER)):
            return "a rebalance listener failed"
        return "they were not given up within max_poll_interval_ms"

    async def _within_poll_interval(self, step: Callable[[], Awaitable[None]]) -> bool:
        """Unless the consumer is stopping, nothing else ends a listener that hangs in `step`."""
        limit = self._poll_interval if self._id and self._closing_by is None else NEVER
        with anyio.move_on_after(limit) as scope:
            await self._guarded(step)
        return not scope.cancelled_caught

    def _poll_deadline(self) -> float:
        if not self._id:
            return NEVER
        # A member with nothing to read keeps nobody waiting.
        since = self._presence.away_since() if self._ownership.owned else now()
        since = min(since, self._ownership.in_listener_since)
        return since + self._poll_interval

    async def _leave(self, membership: Membership, deadline: float) -> None:
        try:
            await self._surroundings.router.retry("leaving the group", deadline, membership.leave)
        except KafkaError as error:
            logger.info("The group will notice our absence at the session timeout: %s", error)
