"""The coordinator's side of the classic group protocol: join, sync, heartbeat and leave."""

import asyncio
import uuid
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.consumer_protocol import decode_subscription
from aiokafkalite._protocol.messages.join_group import (
    JoinGroupRequest,
    JoinGroupResponse,
    JoinGroupResponseMember,
)
from aiokafkalite._protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from aiokafkalite.errors import ProtocolError
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._timer import Timer

_T = TypeVar("_T")


class Phase(StrEnum):
    EMPTY = "Empty"
    JOINING = "PreparingRebalance"
    SYNCING = "CompletingRebalance"
    STABLE = "Stable"


@dataclass(eq=False)
class Member:
    id: str
    client_id: str
    request: JoinGroupRequest  # its latest
    assignment: bytes = b""
    has_synced: bool = False
    # A parked request counts even if its connection has gone, as it does in Kafka.
    parked_join: asyncio.Future[JoinGroupResponse] | None = None
    parked_sync: asyncio.Future[SyncGroupResponse] | None = None
    session: Timer = field(default_factory=Timer)

    @property
    def instance_id(self) -> str | None:
        return self.request.group_instance_id

    @property
    def protocols(self) -> dict[str, bytes]:
        return {protocol.name: protocol.metadata for protocol in self.request.protocols}

    @property
    def rebalance_timeout_ms(self) -> int:
        timeout = self.request.rebalance_timeout_ms
        return timeout if timeout >= 0 else self.request.session_timeout_ms

    def answer_join(self, response: JoinGroupResponse) -> None:
        _resolve(self.parked_join, response)
        self.parked_join = None

    def answer_sync(self, response: SyncGroupResponse) -> None:
        _resolve(self.parked_sync, response)
        self.parked_sync = None

    def refuse_parked(self, code: ErrorCode) -> None:
        self.answer_join(JoinGroupResponse(error_code=code, member_id=self.id))
        self.answer_sync(SyncGroupResponse(error_code=code))


class ClassicGroup:
    type = "classic"

    def __init__(self, max_size: int) -> None:
        self.members: dict[str, Member] = {}
        self.state = Phase.EMPTY
        self.generation = 0
        self.protocol_type = ""
        self.protocol = ""
        self._max_size = max_size
        self._leader = ""
        self._invited: dict[str, Timer] = {}  # ids handed out with MEMBER_ID_REQUIRED (KIP-394)
        self._phase_timer = Timer()

    async def join(
        self, request: JoinGroupRequest, version: int, client_id: str
    ) -> JoinGroupResponse:
        self._check_protocols(request)
        if request.member_id and request.member_id not in self._invited:
            member = self._member(request.member_id, request.group_instance_id)
            if self._may_keep_generation(member, request):
                return self._joined(member)
        elif predecessor := self._static_member(request.group_instance_id):
            old_leader = self._leader
            member = self._replace(predecessor, request, client_id)
            if self.state is Phase.STABLE and self._vote() == self.protocol:
                return self._rejoined_static(member, old_leader, version)
        else:
            require(len(self.members) < self._max_size, ErrorCode.GROUP_MAX_SIZE_REACHED)
            member = Member(request.member_id or _new_id(request, client_id), client_id, request)
            if version >= 4 and not request.member_id and member.instance_id is None:
                return self._invite(member)
            self._uninvite(member.id)
            self.members[member.id] = member
            self.protocol_type = request.protocol_type
        member.request = request
        member.answer_join(JoinGroupResponse(error_code=ErrorCode.REBALANCE_IN_PROGRESS))
        parked = member.parked_join = asyncio.Future[JoinGroupResponse]()
        self._rebalance()
        return await parked

    async def sync(self, request: SyncGroupRequest) -> SyncGroupResponse:
        member = self._current_member(
            request.member_id, request.group_instance_id, request.generation_id
        )
        require(
            request.protocol_type in (None, self.protocol_type)
            and request.protocol_name in (None, self.protocol),
            ErrorCode.INCONSISTENT_GROUP_PROTOCOL,
        )
        require(self.state is not Phase.JOINING, ErrorCode.REBALANCE_IN_PROGRESS)
        member.has_synced = True
        parked = member.parked_sync = asyncio.Future[SyncGroupResponse]()
        if self.state is Phase.SYNCING and member.id == self._leader:
            assignments = {each.member_id: each.assignment for each in request.assignments}
            for each in self.members.values():
                each.assignment = assignments.get(each.id, b"")
            self.state = Phase.STABLE
        if self.state is Phase.STABLE:
            self._answer_syncs()
        return await parked

    def heartbeat(self, member_id: str, instance_id: str | None, generation: int) -> None:
        self._renew(self._current_member(member_id, instance_id, generation))
        require(self.state is not Phase.JOINING, ErrorCode.REBALANCE_IN_PROGRESS)

    def leave(self, member_id: str, instance_id: str | None) -> None:
        if member_id in self._invited:
            self._withdraw_invitation(member_id)
        elif not member_id and (static := self._static_member(instance_id)):
            self.evict(static.id)
        else:
            self.evict(self._member(member_id, instance_id).id)

    def evict(self, member_id: str) -> None:
        self._remove(self.members[member_id], ErrorCode.UNKNOWN_MEMBER_ID)
        self._rebalance()

    def check_commit(
        self, member_id: str, instance_id: str | None, generation: int, is_transactional: bool
    ) -> None:
        if generation < 0 and self.state is Phase.EMPTY:
            return
        if generation < 0 and not member_id and instance_id is None:
            require(is_transactional, ErrorCode.UNKNOWN_MEMBER_ID)
            return
        member = self._current_member(member_id, instance_id, generation)
        if not is_transactional:
            require(self.state is not Phase.SYNCING, ErrorCode.REBALANCE_IN_PROGRESS)
            self._renew(member)

    def is_subscribed_to(self, topic: str) -> bool:
        offers = (data for member in self.members.values() for data in member.protocols.values())
        try:
            return any(topic in decode_subscription(data).topics for data in offers)
        except ProtocolError:
            return True  # Kafka too assumes so of a subscription that it cannot read.

    def hand_over(self) -> None:
        """Move to another coordinator, which keeps the members and gives each a new session."""
        for member in self.members.values():
            member.refuse_parked(ErrorCode.NOT_COORDINATOR)
            self._renew(member)
        if self.members:
            self._start_phase_timer()

    def suspend(self) -> None:
        """Stop the clocks until the next `hand_over`."""
        self._phase_timer.cancel()
        for member in self.members.values():
            member.session.cancel()

    def _check_protocols(self, request: JoinGroupRequest) -> None:
        names = {protocol.name for protocol in request.protocols}
        common = names.intersection(*(member.protocols for member in self.members.values()))
        same_type = not self.members or request.protocol_type == self.protocol_type
        require(
            common and request.protocol_type and same_type, ErrorCode.INCONSISTENT_GROUP_PROTOCOL
        )

    def _static_member(self, instance_id: str | None) -> Member | None:
        if instance_id is None:
            return None
        return next(
            (each for each in self.members.values() if each.instance_id == instance_id), None
        )

    def _member(self, member_id: str, instance_id: str | None) -> Member:
        static = self._static_member(instance_id)
        member = self.members.get(member_id) if instance_id is None else static
        if member is None:
            raise Refusal(ErrorCode.UNKNOWN_MEMBER_ID)
        require(member.id == member_id, ErrorCode.FENCED_INSTANCE_ID)
        return member

    def _current_member(self, member_id: str, instance_id: str | None, generation: int) -> Member:
        member = self._member(member_id, instance_id)
        require(generation == self.generation, ErrorCode.ILLEGAL_GENERATION)
        return member

    def _may_keep_generation(self, member: Member, request: JoinGroupRequest) -> bool:
        """An unchanged join is taken for a retry, except that the leader's forces a rebalance."""
        if request.protocols != member.request.protocols:
            return False
        is_follower = member.id != self._leader
        return self.state is Phase.SYNCING or (self.state is Phase.STABLE and is_follower)

    def _invite(self, member: Member) -> JoinGroupResponse:
        timer = self._invited[member.id] = Timer()
        timer.start(member.request.session_timeout_ms, lambda: self._withdraw_invitation(member.id))
        return JoinGroupResponse(error_code=ErrorCode.MEMBER_ID_REQUIRED, member_id=member.id)

    def _uninvite(self, member_id: str) -> None:
        if timer := self._invited.pop(member_id, None):
            timer.cancel()

    def _withdraw_invitation(self, member_id: str) -> None:
        self._uninvite(member_id)
        self._end_joining_if_complete()

    def _replace(self, old: Member, request: JoinGroupRequest, client_id: str) -> Member:
        """Give a static member's place to its new incarnation, and fence the old (KIP-345)."""
        self._remove(old, ErrorCode.FENCED_INSTANCE_ID)
        new = Member(_new_id(request, client_id), client_id, request, old.assignment, True)
        self.members[new.id] = new
        if self._leader == old.id:
            self._leader = new.id
        self._renew(new)
        return new

    def _rejoined_static(self, member: Member, old_leader: str, version: int) -> JoinGroupResponse:
        # A new assignment would never reach the others, so a leader must not make one (KIP-814).
        response = self._joined(member)
        if version >= 9:
            response.skip_assignment = member.id == self._leader
        else:
            response.leader, response.members = old_leader, []
        return response

    def _remove(self, member: Member, code: ErrorCode) -> None:
        member.refuse_parked(code)
        member.session.cancel()
        del self.members[member.id]

    def _renew(self, member: Member) -> None:
        member.session.start(member.request.session_timeout_ms, lambda: self._expire(member))

    def _expire(self, member: Member) -> None:
        if member.parked_join or member.parked_sync:
            self._renew(member)
        else:
            self.evict(member.id)

    def _start_phase_timer(self) -> None:
        timeout = max((each.rebalance_timeout_ms for each in self.members.values()), default=0)
        joining = self.state is Phase.JOINING
        self._phase_timer.start(timeout, self._end_joining if joining else self._evict_unsynced)

    def _rebalance(self) -> None:
        if self.state is not Phase.JOINING:
            self.state = Phase.JOINING
            self._start_phase_timer()
            for member in self.members.values():
                if member.parked_sync:
                    self._renew(member)
                member.answer_sync(SyncGroupResponse(error_code=ErrorCode.REBALANCE_IN_PROGRESS))
        self._end_joining_if_complete()

    def _end_joining_if_complete(self) -> None:
        all_joined = all(member.parked_join for member in self.members.values())
        if self.state is Phase.JOINING and all_joined and not self._invited:
            self._end_joining()

    def _end_joining(self) -> None:
        for member in list(self.members.values()):
            # A static member that is late stays until its session ends.
            if not member.parked_join and member.instance_id is None:
                self._remove(member, ErrorCode.UNKNOWN_MEMBER_ID)
        joined = [member.id for member in self.members.values() if member.parked_join]
        if joined:
            self._leader = self._leader if self._leader in joined else joined[0]
            self._begin_generation()
        elif self.members:
            self._start_phase_timer()
        else:
            self.generation += 1
            self.state, self.protocol = Phase.EMPTY, ""
            self._phase_timer.cancel()

    def _begin_generation(self) -> None:
        self.generation += 1
        self.state, self.protocol = Phase.SYNCING, self._vote()
        self._start_phase_timer()
        for member in self.members.values():
            member.has_synced = False
            member.answer_join(self._joined(member))
            self._renew(member)

    def _vote(self) -> str:
        """Each member votes for its favourite among the protocols that all of them support."""
        choices = [member.protocols for member in self.members.values()]
        common = set(choices[0]).intersection(*choices)
        votes = Counter(next(name for name in names if name in common) for names in choices)
        return votes.most_common(1)[0][0]

    def _joined(self, member: Member) -> JoinGroupResponse:
        return JoinGroupResponse(
            generation_id=self.generation,
            protocol_type=self.protocol_type,
            protocol_name=self.protocol,
            leader=self._leader,
            member_id=member.id,
            members=[
                JoinGroupResponseMember(
                    member_id=each.id,
                    group_instance_id=each.instance_id,
                    metadata=each.protocols[self.protocol],
                )
                for each in (self.members.values() if member.id == self._leader else ())
            ],
        )

    def _answer_syncs(self) -> None:
        for member in self.members.values():
            if member.parked_sync:
                self._renew(member)
                response = SyncGroupResponse(
                    protocol_type=self.protocol_type,
                    protocol_name=self.protocol,
                    assignment=member.assignment,
                )
                member.answer_sync(response)

    def _evict_unsynced(self) -> None:
        if late := [member for member in self.members.values() if not member.has_synced]:
            for member in late:
                self._remove(member, ErrorCode.UNKNOWN_MEMBER_ID)
            self._rebalance()


def _new_id(request: JoinGroupRequest, client_id: str) -> str:
    return f"{request.group_instance_id or client_id}-{uuid.uuid4()}"


def _resolve(parked: asyncio.Future[_T] | None, response: _T) -> None:
    if parked is not None and not parked.done():
        parked.set_result(response)
