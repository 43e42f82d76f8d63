"""The classic group protocol: members join, their leader assigns, and all sync."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from ..._cluster.coordinator import Coordinator
from ..._cluster.routing import Router
from ..._codes import ErrorCode
from ..._config.consumer import ConsumerSettings
from ..._net.pool import Lane
from ..._protocol.messages.describe_groups import DescribeGroupsRequest
from ..._protocol.messages.heartbeat import HeartbeatRequest
from ..._protocol.messages.join_group import JoinGroupRequest, JoinGroupResponse
from ..._protocol.messages.leave_group import LeaveGroupRequest, MemberIdentity
from ..._protocol.messages.sync_group import SyncGroupRequest, SyncGroupRequestAssignment
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import BrokerError, GroupAuthorizationFailedError, KafkaError
from ...types import TopicPartition
from ..state.member import GroupMember
from ..state.subscription import Subscription
from .leader import PROTOCOL_TYPE, GroupLeader, read_assignment
from .membership import Membership, Pace, back_off, raise_unless_retriable, warn_of_late_heartbeats
from .rebalancer import Rebalancer

logger = logging.getLogger("aiokafkalite")

_JOIN_MARGIN = 5.0
_EVICTIONS = (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.ILLEGAL_GENERATION)
_REJOIN_AT_ONCE = (*_EVICTIONS, ErrorCode.MEMBER_ID_REQUIRED, ErrorCode.REBALANCE_IN_PROGRESS)


class ClassicMembership(Membership):
    def __init__(
        self,
        router: Router,
        coordinator: Coordinator,
        lane: Lane,
        member: GroupMember,
        subscription: Subscription,
        rebalancer: Rebalancer,
        settings: ConsumerSettings,
        leader: GroupLeader,
    ) -> None:
        self.changed = Signal()
        self._router = router
        self._coordinator = coordinator
        self._lane = lane
        self._member = member
        self._subscription = subscription
        self._rebalancer = rebalancer
        self._settings = settings
        self._leader = leader
        self._must_rejoin = True
        self._is_preparing = False
        self._is_joining = False
        self._is_assigning = False
        """Between the join and the sync, when the session runs and no request is parked."""
        self._awaits_generation = False
        """A join was sent, and the group may have moved on with us though no answer said so."""
        self._joined_topics: frozenset[str] = frozenset()
        self._last_assignment: tuple[Sequence[TopicPartition], int] = (), -1
        self._heartbeat_at = 0.0
        self._interval = self._settings["heartbeat_interval_ms"] / 1000

    def tasks(self) -> Sequence[Callable[[], Awaitable[None]]]:
        watch = partial(warn_of_late_heartbeats, lambda: self._interval)
        return [self._rebalance_forever, self._heartbeat_forever, watch]

    def is_named(self) -> bool:
        # A first join is answered at once, with an id that rebalances then wait for (KIP-394).
        return bool(self._member.id or self._member.instance_id) or not self._is_joining

    async def leave(self) -> None:
        # A static member's partitions wait for its return, until its session times out (KIP-345).
        if not self._member.id or self._member.instance_id is not None:
            return
        member = MemberIdentity(member_id=self._member.id, reason="the consumer is leaving")
        # Not on the membership's own connection, where a JoinGroup may be parked.
        response = await self._coordinator.ask(
            LeaveGroupRequest(
                group_id=self._member.group_id, member_id=self._member.id, members=[member]
            )
        )
        if response.error_code:
            raise self._coordinator.error(response.error_code)

    def on_error(self, error: BrokerError, generation: int) -> None:
        if error.code == ErrorCode.FENCED_INSTANCE_ID:
            self._rebalancer.lose_all(error)
            raise error
        # During or across a join, the error is about a generation that is over anyway. But
        # while a revocation holds up the join, its commit would wait for a new one in vain.
        will_catch_up = self._awaits_generation and not self._is_preparing
        is_expected = will_catch_up and error.code == ErrorCode.ILLEGAL_GENERATION
        if not (self._is_joining or is_expected) and generation == self._member.generation:
            self._note(error)
        elif self._is_joining and error.code == ErrorCode.UNKNOWN_MEMBER_ID:
            # The join will be refused too, but on a dead connection only after its long timeout.
            self._rebalancer.lose_all(error)
            self._must_rejoin = True

    def _note(self, error: BrokerError) -> None:
        if error.code in _EVICTIONS:
            is_forgotten = error.code == ErrorCode.UNKNOWN_MEMBER_ID
            self._member.update("" if is_forgotten else self._member.id, -1)
            self._last_assignment = (), -1
            self._rebalancer.lose_all(error)
        self._must_rejoin = True
        self.changed.notify()

    def _is_due(self) -> bool:
        subscription = self._subscription
        return subscription.is_ready and (
            self._must_rejoin
            or subscription.topics != self._joined_topics
            or self._leader.is_outdated()
        )

    async def _rebalance_forever(self) -> None:
        failures, pace = 0, Pace(self._settings)
        while True:
            await self.changed.until(self._is_due)
            await pace.wait()
            self._is_preparing = True
            await self._prepare()
            self._is_preparing = False
            may_inherit = self._member.instance_id is not None and self._member.generation < 0
            try:
                assignment = await self._join_and_sync()
            except KafkaError as error:
                self._must_rejoin = True
                failures += 1
                await self._on_failed_join(error, failures)
            else:
                failures = 0
                if may_inherit and await self._is_outdated(assignment):
                    self._must_rejoin = True
                elif not self._rebalancer.has_lost and self._member.generation >= 0:
                    await self._adopt(assignment)

    async def _prepare(self) -> None:
        """Give up what must go before a join: under an eager assignor, everything."""
        rebalancer, keeps = self._rebalancer, self._leader.is_cooperative
        includes = self._subscription.includes
        await rebalancer.revoke(
            [tp for tp in rebalancer.owned if not (keeps and includes(tp.topic))]
        )
        await rebalancer.report_lost()

    async def _is_outdated(self, assignment: set[TopicPartition]) -> bool:
        """A static member gets its predecessor's assignment, whatever has changed since."""
        if any(tp.topic not in self._joined_topics for tp in assignment):
            return True
        topics = self._router.metadata.snapshot.topics
        unread = {
            TopicPartition(name, index)
            for name in self._joined_topics & topics.keys()
            for index in range(len(topics[name].partitions))
        } - assignment
        if not unread:
            return False
        try:
            response = await self._coordinator.ask(
                DescribeGroupsRequest(groups=[self._member.group_id])
            )
            stable = [group for group in response.groups if group.group_state == "Stable"]
            for group in stable:
                for member in group.members:
                    unread -= read_assignment(member.member_assignment)
        except KafkaError as error:
            logger.info("Could not check that every partition has an owner: %s", error)
            return False
        return bool(stable and unread)

    async def _adopt(self, assignment: set[TopicPartition]) -> None:
        rebalancer, generation = self._rebalancer, self._member.generation
        self._last_assignment = sorted(assignment), generation
        if revoked := set(rebalancer.owned) - assignment:
            await rebalancer.revoke(revoked)
            self._must_rejoin = True  # The next round gives them to their new owners (KIP-429).
        if self._member.generation == generation:
            await rebalancer.assign(assignment - set(rebalancer.owned))

    async def _on_failed_join(self, error: KafkaError, failures: int) -> None:
        if not isinstance(error, BrokerError):
            await self._retry_later(error, failures)
        elif error.code in _REJOIN_AT_ONCE:
            self._note(error)
        elif error.code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL:
            raise BrokerError.from_code(
                error.code,
                f"{self._coordinator.subject} has members that use none of the assignors "
                f"{self._leader.names}. Set partition_assignment_strategy to include theirs "
                "(confluent-kafka and aiokafka both offer 'roundrobin' by default)",
            )
        else:
            if error.code == ErrorCode.FENCED_INSTANCE_ID:
                self._rebalancer.lose_all(error)
            await self._retry_later(error, failures)

    async def _retry_later(self, error: KafkaError, failures: int, longest: float = NEVER) -> None:
        raise_unless_retriable(error, self._coordinator.subject, failures)
        await back_off(self._router, failures, longest)

    async def _join_and_sync(self) -> set[TopicPartition]:
        self._must_rejoin, self._is_joining = False, True
        self._joined_topics = self._subscription.topics
        # A parked request is answered when the slowest member arrives, or is given up on.
        timeout = max(
            self._router.request_timeout,
            self._settings["max_poll_interval_ms"] / 1000 + _JOIN_MARGIN,
        )
        try:
            joined = await self._join(timeout)
            request = SyncGroupRequest(
                group_id=self._member.group_id,
                generation_id=self._member.generation,
                member_id=self._member.id,
                group_instance_id=self._member.instance_id,
                protocol_type=PROTOCOL_TYPE,
                protocol_name=joined.protocol_name,
                assignments=await self._assignments(joined),
            )
            synced = await self._coordinator.ask(request, lane=self._lane, timeout=timeout)
        finally:
            self._is_joining = False
            self._heartbeat_at = now() + self._interval
            self.changed.notify()
        if synced.error_code:
            raise self._coordinator.error(synced.error_code)
        return read_assignment(synced.assignment)

    async def _assignments(self, joined: JoinGroupResponse) -> list[SyncGroupRequestAssignment]:
        self._is_assigning, self._heartbeat_at = True, now() + self._interval
        self.changed.notify()
        try:
            return await self._leader.assignments(joined)
        finally:
            self._is_assigning = False

    async def _join(self, timeout: float) -> JoinGroupResponse:
        request = JoinGroupRequest(
            group_id=self._member.group_id,
            session_timeout_ms=self._settings["session_timeout_ms"],
            rebalance_timeout_ms=self._settings["max_poll_interval_ms"],
            member_id=self._member.id,
            group_instance_id=self._member.instance_id,
            protocol_type=PROTOCOL_TYPE,
            protocols=self._leader.protocols(
                self._joined_topics,
                self._rebalancer.owned,
                self._member.generation,
                *self._last_assignment,
            ),
        )
        self._awaits_generation = True
        response = await self._coordinator.ask(request, lane=self._lane, timeout=timeout)
        if response.error_code in (ErrorCode.NONE, ErrorCode.MEMBER_ID_REQUIRED):
            self._member.update(response.member_id, self._member.generation)
            self._subscription.withdraw(GroupAuthorizationFailedError)
        if response.error_code:
            raise self._coordinator.error(response.error_code)
        self._member.update(response.member_id, response.generation_id)
        self._awaits_generation = False
        return response

    def _needs_heartbeats(self) -> bool:
        # The coordinator keeps a member alive while its join or sync is parked.
        return self._member.generation >= 0 and (self._is_assigning or not self._is_joining)

    async def _heartbeat_forever(self) -> None:
        failures = 0
        while True:
            await self.changed.until(self._needs_heartbeats)
            if (due_at := self._heartbeat_at) > now():
                await self.changed.wait(due_at)
                continue
            try:
                await self._heartbeat()
                failures = 0
            except KafkaError as error:
                failures += 1
                await self._retry_later(error, failures, self._interval)

    async def _heartbeat(self) -> None:
        connection = await self._coordinator.connect(self._lane)
        if not self._needs_heartbeats():
            return  # Behind a parked join it would time out, and take the connection with it.
        generation, sent_at = self._member.generation, now()
        request = HeartbeatRequest(
            group_id=self._member.group_id,
            generation_id=generation,
            member_id=self._member.id,
            group_instance_id=self._member.instance_id,
        )
        timeout = min(self._router.request_timeout, self._settings["session_timeout_ms"] / 1000)
        response = await self._coordinator.send(connection, request, timeout=timeout)
        if response.error_code:
            error = self._coordinator.error(response.error_code)
            if error.code not in (*_REJOIN_AT_ONCE, ErrorCode.FENCED_INSTANCE_ID):
                raise error
            self.on_error(error, generation)
        self._heartbeat_at = sent_at + self._interval
