"""The `consumer` group protocol (KIP-848): heartbeats bring an assignment to work towards."""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from ..._cluster.coordinator import Coordinator
from ..._cluster.routing import Router
from ..._codes import ErrorCode
from ..._config.consumer import ConsumerSettings
from ..._net.pool import Lane
from ..._protocol.messages.consumer_group_heartbeat import (
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    TopicPartitions,
)
from ..._runtime.waiting import Signal, now
from ...errors import (
    BrokerError,
    GroupAuthorizationFailedError,
    IncompatibleBrokerError,
    KafkaError,
    UnsupportedVersionError,
)
from ...types import TopicPartition
from ..state.member import GroupMember
from ..state.subscription import Subscription
from .membership import Membership, Pace, back_off, raise_unless_retriable, warn_of_late_heartbeats
from .rebalancer import Rebalancer

_REFRESH_TIMEOUT = 1.0
_JOINING = 0
_LEAVING = -1
_LEAVING_FOR_NOW = -2
_EVICTIONS = (ErrorCode.FENCED_MEMBER_EPOCH, ErrorCode.UNKNOWN_MEMBER_ID)

_Key = tuple[bytes, int]
"""A partition as the coordinator knows it: by topic id."""


class BrokerAssignedMembership(Membership):
    def __init__(
        self,
        router: Router,
        coordinator: Coordinator,
        lane: Lane,
        member: GroupMember,
        subscription: Subscription,
        rebalancer: Rebalancer,
        settings: ConsumerSettings,
        member_id: str,
    ) -> None:
        self.changed = Signal()
        self._router = router
        self._coordinator = coordinator
        self._lane = lane
        self._member = member
        self._subscription = subscription
        self._rebalancer = rebalancer
        self._settings = settings
        member.update(member_id, _JOINING)
        self._assigned: set[_Key] | None = None
        self._owned: dict[_Key, TopicPartition] = {}
        self._has_told_listener = False
        self._has_sent = False
        self._sent_topics: frozenset[str] = frozenset()
        self._heartbeat_at = 0.0
        self._interval = 1.0

    def tasks(self) -> Sequence[Callable[[], Awaitable[None]]]:
        watch = partial(warn_of_late_heartbeats, lambda: self._interval)
        return [self._reconcile_forever, self._heartbeat_forever, watch]

    async def leave(self) -> None:
        if self._has_sent:
            request = self._request(
                _LEAVING if self._member.instance_id is None else _LEAVING_FOR_NOW
            )
            # On the heartbeats' connection, so that none of them can arrive later and join again.
            self._check(await self._coordinator.ask(request, lane=self._lane))

    def on_error(self, error: BrokerError, generation: int) -> None:
        # Only a heartbeat's answer is proof: a commit may just have crossed a new epoch.
        if generation == self._member.generation:
            self._heartbeat_now()

    def _heartbeat_now(self) -> None:
        self._heartbeat_at = 0.0
        self.changed.notify()

    def _request(self, epoch: int) -> ConsumerGroupHeartbeatRequest:
        return ConsumerGroupHeartbeatRequest(
            group_id=self._member.group_id,
            member_id=self._member.id,
            member_epoch=epoch,
            instance_id=self._member.instance_id,
        )

    def _full_request(self) -> ConsumerGroupHeartbeatRequest:
        """Every heartbeat says everything, so a lost one needs no repair."""
        if self._subscription.is_ready:
            self._sent_topics = self._subscription.topics
        # The assignment is claimed even before it is taken. Otherwise the coordinator could hand a
        # partition on, as never owned, in the moment when we take it.
        claimed = defaultdict(list)
        for topic_id, index in sorted(self._owned.keys() | (self._assigned or set())):
            claimed[topic_id].append(index)
        request = self._request(self._member.generation)
        request.rack_id = self._settings["client_rack"] or None
        request.rebalance_timeout_ms = self._settings["max_poll_interval_ms"]
        request.subscribed_topic_names = sorted(self._sent_topics)
        request.server_assignor = self._settings["group_remote_assignor"]
        request.topic_partitions = [
            TopicPartitions(topic_id=topic_id, partitions=indexes)
            for topic_id, indexes in claimed.items()
        ]
        return request

    def _check(self, response: ConsumerGroupHeartbeatResponse) -> None:
        if response.error_code:
            raise self._coordinator.error(response.error_code, response.error_message)

    def _may_send(self) -> bool:
        subscription = self._subscription
        return self._member.generation != _JOINING or (
            subscription.is_ready and bool(subscription.topics)
        )

    async def _heartbeat_forever(self) -> None:
        failures, pace = 0, Pace(self._settings)
        while True:
            await self.changed.until(self._may_send)
            subscription = self._subscription
            has_news = subscription.is_ready and subscription.topics != self._sent_topics
            if (due_at := self._heartbeat_at) > now() and not has_news:
                await self.changed.wait(due_at)
                continue
            await pace.wait()
            try:
                await self._heartbeat()
                failures = 0
            except (IncompatibleBrokerError, UnsupportedVersionError) as error:
                raise IncompatibleBrokerError(
                    "The cluster does not offer group_protocol='consumer', which needs Kafka 4.0 "
                    f"or later; use group_protocol='classic'. {error}"
                ) from error
            except KafkaError as error:
                failures += 1
                self._heartbeat_at = 0.0
                await self._on_failed_heartbeat(error, failures)

    async def _on_failed_heartbeat(self, error: KafkaError, failures: int) -> None:
        if isinstance(error, BrokerError) and self._is_eviction(error):
            if self._member.generation == _JOINING:
                await back_off(self._router, failures, self._interval)
            self._start_over(error)
            return
        if isinstance(error, BrokerError) and error.code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
            self._on_forbidden_topic(error)
        else:
            if isinstance(error, BrokerError) and error.code == ErrorCode.FENCED_INSTANCE_ID:
                self._start_over(error)
            raise_unless_retriable(error, self._coordinator.subject, failures)
        await back_off(self._router, failures, self._interval)

    def _on_forbidden_topic(self, error: BrokerError) -> None:
        """An ACL or another subscription cures this, so it fails a read but not the consumer."""
        if self._sent_topics != self._subscription.topics:
            return
        self._router.metadata.request_update()  # A pattern then stops matching the topic.
        self._subscription.report(error)
        if self._assigned:
            # Refused heartbeats keep no session alive, and we would not hear of its end.
            self._assigned = set()
            self.changed.notify()

    def _is_eviction(self, error: BrokerError) -> bool:
        # A group that dropped its last member may have been deleted since.
        is_gone = error.code == ErrorCode.GROUP_ID_NOT_FOUND and self._member.generation != _JOINING
        return is_gone or error.code in _EVICTIONS

    async def _heartbeat(self) -> None:
        connection = await self._coordinator.connect(self._lane)
        connection.version(ConsumerGroupHeartbeatRequest.api)
        self._has_sent, sent_at = True, now()
        self._heartbeat_at = float("inf")  # Unless another is called for meanwhile.
        response = await self._coordinator.send(connection, self._full_request())
        if response.error_code == ErrorCode.UNRELEASED_INSTANCE_ID and await self._release_id():
            self._heartbeat_now()
            return
        if (
            response.error_code == ErrorCode.FENCED_MEMBER_EPOCH
            and self._member.generation == _JOINING
        ):
            # Some brokers refuse a join under an id that they know, until its session ends.
            await self._release_id()
        self._check(response)
        self._subscription.withdraw(GroupAuthorizationFailedError)
        self._member.update(response.member_id or self._member.id, response.member_epoch)
        self._interval = max(response.heartbeat_interval_ms, 1) / 1000
        self._heartbeat_at = min(self._heartbeat_at, sent_at + self._interval)
        if response.assignment is not None:
            assigned = {
                (topic.topic_id, index)
                for topic in response.assignment.topic_partitions
                for index in topic.partitions
            }
            if ((self._assigned or set()) - assigned) - self._owned.keys():
                self._heartbeat_at = 0.0  # Claimed, but never taken: released at once.
            self._assigned = assigned
            self.changed.notify()

    async def _release_id(self) -> bool:
        """Free our id if its holder is ourselves, as after a join whose reply was lost."""
        try:
            await self.leave()
        except BrokerError as error:
            if error.retriable:
                raise
            return False
        return True

    def _start_over(self, error: BrokerError) -> None:
        self._member.update(self._member.id, _JOINING)
        self._assigned, self._owned = None, {}
        self._has_told_listener = False
        self._rebalancer.lose_all(error)
        self.changed.notify()

    async def _reconcile_forever(self) -> None:
        while True:
            if not await self._reconcile_once():
                await self.changed.wait()

    async def _reconcile_once(self) -> bool:
        """Take a step towards the assignment, which may change meanwhile; False if none is due."""
        rebalancer = self._rebalancer
        if rebalancer.has_lost:
            await rebalancer.report_lost()
            return True
        if self._assigned is None:
            return False
        owned = self._owned
        if surplus := owned.keys() - self._assigned:
            if {topic_id for topic_id, _ in surplus} - {topic_id for topic_id, _ in self._assigned}:
                await self._learn_of_deletions()
            await rebalancer.revoke([owned[key] for key in surplus])
            # Only now may the coordinator hear that they are free.
            for key in surplus:
                del owned[key]
            self._has_told_listener = False
            self._heartbeat_now()
            return True
        added = self._named(self._assigned - owned.keys())
        if added or not self._has_told_listener:
            owned.update(added)
            self._has_told_listener = True
            await rebalancer.assign(list(added.values()))
            return True
        return False

    async def _learn_of_deletions(self) -> None:
        """A topic may leave because it was deleted. Its last commit must not reach a new one."""
        with contextlib.suppress(KafkaError):
            await self._router.metadata.refresh(now() + _REFRESH_TIMEOUT)

    def _named(self, keys: set[_Key]) -> dict[_Key, TopicPartition]:
        if not keys:
            return {}
        metadata = self._router.metadata
        names = {topic.id: name for name, topic in metadata.snapshot.topics.items()}
        named = {key: TopicPartition(names[key[0]], key[1]) for key in keys if key[0] in names}
        if len(named) < len(keys):
            metadata.request_update()
        return named
