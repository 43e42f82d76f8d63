"""The requests by which consumers join, stay in and leave groups, under both protocols."""

import re

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import (
    consumer_group_heartbeat,
    heartbeat,
    join_group,
    leave_group,
    sync_group,
)
from aiokafkalite._protocol.messages.consumer_group_heartbeat import (
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
)
from aiokafkalite.testing._assignors import ASSIGNORS
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._classic_group import ClassicGroup
from aiokafkalite.testing._consumer_group import JOIN_EPOCH, STATIC_LEAVE_EPOCH, ConsumerGroup
from aiokafkalite.testing._refusal import Refusal, require

# Python has look-around and back references, which Kafka's RE2 refuses.
_BEYOND_RE2 = re.compile(r"(?<!\\)(\(\?<?[=!]|\\[1-9])")


def _check_group_id(call: Call, group_id: str) -> None:
    call.check()
    require(group_id, ErrorCode.INVALID_GROUP_ID)
    call.check_coordinator(group_id)


def _classic_group(call: Call, group_id: str) -> ClassicGroup:
    group = call.state.groups.get(group_id)
    if group is None or not isinstance(group.membership, ClassicGroup):
        raise Refusal(ErrorCode.UNKNOWN_MEMBER_ID)
    return group.membership


async def _join_group(
    call: Call, request: join_group.JoinGroupRequest
) -> join_group.JoinGroupResponse:
    settings = call.state.settings
    response = join_group.JoinGroupResponse(member_id=request.member_id)
    with reporting(response):
        _check_group_id(call, request.group_id)
        require(
            settings.group_min_session_timeout_ms
            <= request.session_timeout_ms
            <= settings.group_max_session_timeout_ms,
            ErrorCode.INVALID_SESSION_TIMEOUT,
        )
        if not request.member_id:
            group = call.state.group(request.group_id)
            if isinstance(group.membership, ConsumerGroup):
                require(not group.membership.members, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
                group.membership = ClassicGroup(settings.group_max_size)
            is_classic = isinstance(group.membership, ClassicGroup)
            require(is_classic, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        classic = _classic_group(call, request.group_id)
        response = await classic.join(request, call.version, call.client_id)
    if response.error_code and call.version >= 7:
        response.protocol_name = None
    return response


async def _sync_group(
    call: Call, request: sync_group.SyncGroupRequest
) -> sync_group.SyncGroupResponse:
    response = sync_group.SyncGroupResponse()
    with reporting(response):
        _check_group_id(call, request.group_id)
        return await _classic_group(call, request.group_id).sync(request)
    return response


def _heartbeat(call: Call, request: heartbeat.HeartbeatRequest) -> heartbeat.HeartbeatResponse:
    response = heartbeat.HeartbeatResponse()
    with reporting(response):
        _check_group_id(call, request.group_id)
        group = _classic_group(call, request.group_id)
        group.heartbeat(request.member_id, request.group_instance_id, request.generation_id)
    return response


def _leave_group(
    call: Call, request: leave_group.LeaveGroupRequest
) -> leave_group.LeaveGroupResponse:
    response = leave_group.LeaveGroupResponse()
    with reporting(response):
        _check_group_id(call, request.group_id)
        if call.version < 3:
            _classic_group(call, request.group_id).leave(request.member_id, None)
        for member in request.members:
            result = leave_group.MemberResponse(
                member_id=member.member_id, group_instance_id=member.group_instance_id
            )
            response.members.append(result)
            with reporting(result):
                group = _classic_group(call, request.group_id)
                group.leave(member.member_id, member.group_instance_id)
    return response


def _consumer_group_heartbeat(
    call: Call, request: ConsumerGroupHeartbeatRequest
) -> ConsumerGroupHeartbeatResponse:
    response = ConsumerGroupHeartbeatResponse()
    with reporting(response):
        call.check()
        _check_heartbeat(request, call.version)
        call.check_coordinator(request.group_id)
        return _consumer_group(call, request).heartbeat(request, call.client_id)
    return response


def _consumer_group(call: Call, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroup:
    is_joining = request.member_epoch == JOIN_EPOCH
    require(is_joining or request.group_id in call.state.groups, ErrorCode.GROUP_ID_NOT_FOUND)
    group = call.state.group(request.group_id)
    if isinstance(group.membership, ClassicGroup):
        require(
            is_joining and not group.membership.members,
            ErrorCode.GROUP_ID_NOT_FOUND,
            "This is a classic group, and the embedded broker converts only empty groups",
        )
        group.membership = ConsumerGroup(call.cluster)
    if not isinstance(group.membership, ConsumerGroup):
        raise Refusal(ErrorCode.GROUP_ID_NOT_FOUND, f"{group.id!r} is a share group")
    return group.membership


def _check_heartbeat(request: ConsumerGroupHeartbeatRequest, version: int) -> None:
    epoch = request.member_epoch
    is_joining = epoch == JOIN_EPOCH
    subscription = (request.subscribed_topic_names, request.subscribed_topic_regex)
    problems = {
        "The group id is empty": not request.group_id.strip(),
        "The member id is empty": not request.member_id and (version >= 1 or not is_joining),
        "The instance id or the rack is empty": "" in (request.instance_id, request.rack_id),
        "The member epoch is invalid": epoch < STATIC_LEAVE_EPOCH,
        "A static leave needs an instance id": epoch == STATIC_LEAVE_EPOCH
        and request.instance_id is None,
        "A join needs a rebalance timeout": is_joining and request.rebalance_timeout_ms == -1,
        "A join needs an empty list of partitions": is_joining and request.topic_partitions != [],
        "A join needs a subscription": is_joining and subscription == (None, None),
    }
    for message, is_present in problems.items():
        require(not is_present, ErrorCode.INVALID_REQUEST, message)
    require(
        request.server_assignor in (None, *ASSIGNORS),
        ErrorCode.UNSUPPORTED_ASSIGNOR,
        f"The assignors are {' and '.join(ASSIGNORS)}",
    )
    _check_regex(request.subscribed_topic_regex or "")


def _check_regex(regex: str) -> None:
    message = f"{regex[:300]!r} is not a valid RE2 expression"
    require(not _BEYOND_RE2.search(regex), ErrorCode.INVALID_REGULAR_EXPRESSION, message)
    try:
        re.compile(regex)
    except re.error:
        raise Refusal(ErrorCode.INVALID_REGULAR_EXPRESSION, message) from None


HANDLERS: Handlers = {
    consumer_group_heartbeat.API: _consumer_group_heartbeat,
    heartbeat.API: _heartbeat,
    join_group.API: _join_group,
    leave_group.API: _leave_group,
    sync_group.API: _sync_group,
}
