"""Takes the membership's heartbeats to the group's coordinator."""

import asyncio
import contextlib
import logging
from collections.abc import Set

from .._cluster.coordinator import Coordinator, CoordinatorType
from .._cluster.routing import Router, is_retriable
from .._codes import ErrorCode
from .._net.pool import Lane
from .._protocol.messages.share_fetch import ShareFetchRequest
from .._protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from .._runtime.waiting import NEVER, Signal, now
from ..errors import (
    FencedMemberEpochError,
    GroupAuthorizationFailedError,
    IncompatibleBrokerError,
    KafkaError,
    TopicAuthorizationFailedError,
    UnknownMemberIdError,
    UnsupportedVersionError,
)
from .membership import ShareMembership
from .subscription import ShareSubscription

logger = logging.getLogger("aiokafkalite")

_LEAST_GAP = 0.02
"""Whatever a coordinator answers, heartbeats cannot become a flood."""
_WHILE_UNASSIGNED = 0.25
"""A new group's partitions are ready moments after its first join, long before a heartbeat."""
_EAGER_HEARTBEATS = 20
_FORBIDDEN = GroupAuthorizationFailedError, TopicAuthorizationFailedError


class Heartbeats:
    def __init__(
        self,
        router: Router,
        membership: ShareMembership,
        subscription: ShareSubscription,
        group_id: str,
    ) -> None:
        self.assigned = Signal()
        """The membership's assignment changed."""
        self._router = router
        self._membership = membership
        self._subscription = subscription
        self._lane = Lane("share heartbeats")
        self._coordinator = Coordinator(router, CoordinatorType.GROUP, group_id, self._lane)
        self._is_leaving = False
        self._unassigned_beats = 0
        self._sent_at = -NEVER

    async def join(self, deadline: float) -> None:
        """Make sure that the cluster has share groups and, given topics, join this one."""

        async def attempt() -> None:
            node = await self._router.metadata.any_broker.choose()
            async with self._router.pool.looking_up(node) as connection:
                try:
                    connection.version(ShareFetchRequest.api)
                except IncompatibleBrokerError as error:
                    raise _no_share_groups(error) from error
            if topics := self._subscription.topics:
                await self._beat(topics)

        await self._router.retry("joining the share group", deadline, attempt)

    async def run(self) -> None:
        subscription, membership, failures = self._subscription, self._membership, 0
        while not self._is_leaving:
            lapses_at = subscription.lapses_at()
            topics = subscription.topics if now() < lapses_at else frozenset()
            due_at = membership.due_at(topics)
            if topics and 0 < self._unassigned_beats <= _EAGER_HEARTBEATS:
                due_at = min(due_at, self._sent_at + _WHILE_UNASSIGNED)
            if now() < (due_at := max(due_at, self._sent_at + _LEAST_GAP)):
                await subscription.changed.wait(min(due_at, lapses_at) if topics else due_at)
                continue
            if subscription.topics and not topics and not failures:
                logger.warning(
                    "%s: leaving until the next read, since there was none for "
                    "max_poll_interval_ms",
                    self._coordinator.subject,
                )
            try:
                await self._beat(topics)
                failures = 0
            except KafkaError as error:
                failures += 1
                self._on_failure(error, failures)
                delay = self._router.backoff().delay(failures)
                await asyncio.sleep(min(delay, membership.interval))

    async def leave(self) -> None:
        """Tell the coordinator once. Failing that, it drops the member when its session ends."""
        self._is_leaving = True
        if self._membership.due_at(frozenset()) != NEVER:
            # On the heartbeats' connection, so that none of them can arrive later and join again.
            with contextlib.suppress(KafkaError):
                await self._coordinator.ask(self._membership.heartbeat(frozenset()))

    def release(self) -> None:
        self._router.pool.release(self._lane)

    def _on_failure(self, error: KafkaError, failures: int) -> None:
        if isinstance(error, _FORBIDDEN):
            self._subscription.report(error)
        elif is_retriable(error) or isinstance(
            error, FencedMemberEpochError | UnknownMemberIdError
        ):
            level = logging.WARNING if failures == 10 else logging.DEBUG
            subject = self._coordinator.subject
            logger.log(level, "%s cannot reach its coordinator: %s", subject, error)
        else:
            raise error

    async def _beat(self, topics: Set[str]) -> None:
        membership, coordinator = self._membership, self._coordinator
        connection = await coordinator.connect()
        try:
            connection.version(ShareGroupHeartbeatRequest.api)
        except IncompatibleBrokerError as error:
            raise _no_share_groups(error) from error
        if self._is_leaving:
            return
        before, self._sent_at = membership.assignment, now()
        try:
            response = await coordinator.send(connection, membership.heartbeat(topics))
            is_good = self._is_leaving or membership.on_response(response, self._sent_at)
        finally:
            if membership.assignment != before:
                self.assigned.notify()
        self._unassigned_beats = 0 if membership.assignment else self._unassigned_beats + 1
        if is_good:
            self._subscription.withdraw(GroupAuthorizationFailedError)
            return
        refusal = coordinator.error(response.error_code, response.error_message)
        if isinstance(refusal, UnsupportedVersionError):
            raise _no_share_groups(refusal) from refusal
        if refusal.code == ErrorCode.GROUP_ID_NOT_FOUND:
            refusal.args = (
                f"{coordinator.subject} is a group of another kind, such as a consumer group. "
                f"Give the share group a group_id of its own. {refusal}",
            )
        raise refusal


def _no_share_groups(cause: Exception) -> IncompatibleBrokerError:
    return IncompatibleBrokerError(
        "The cluster does not offer share groups. They need Kafka 4.2 or later (4.1 as a preview) "
        "with the feature share.version=1, which `kafka-features.sh upgrade --feature "
        f"share.version=1` turns on. Otherwise use Consumer.process(). {cause}"
    )
