"""ShareFetch and ShareAcknowledge: a leader locks records to members, who then settle them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import msgspec

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import share_acknowledge, share_fetch
from aiokafkalite._protocol.messages.share_acknowledge import (
    ShareAcknowledgeRequest,
    ShareAcknowledgeResponse,
)
from aiokafkalite._protocol.messages.share_fetch import (
    PartitionData,
    ShareFetchRequest,
    ShareFetchResponse,
)
from aiokafkalite._runtime.waiting import now
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._share_partition import GAP, REJECT, RENEW, Acknowledgement, Limits
from aiokafkalite.testing._share_sessions import (
    CLOSE_EPOCH,
    OPEN_EPOCH,
    SessionKey,
    ShareKey,
    ShareSession,
)

_Request: TypeAlias = ShareFetchRequest | ShareAcknowledgeRequest
_Results: TypeAlias = dict[ShareKey, PartitionData]

_RECORD_LIMIT_MODE = 1
_MAX_MEMBER_ID_LENGTH = 36
_PARTITION_ERRORS = (
    ErrorCode.CORRUPT_MESSAGE,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.INVALID_RECORD_STATE,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
)
"""Of the errors that a test orders, these go to each partition. Others refuse the whole request."""


async def _share_fetch(call: Call, request: ShareFetchRequest) -> ShareFetchResponse:
    response = ShareFetchResponse()
    with reporting(response):
        session = _session(call, request)
        forgotten = [
            ShareKey(topic.topic_id, index)
            for topic in request.forgotten_topics_data
            for index in topic.partitions
        ]
        session.update(list(_acknowledgements(request)), forgotten)
        results = _acknowledge(call, request, session)
        if not (request.is_renew_ack or call.is_throttled):
            if call.ordered_error == ErrorCode.INVALID_RECORD_STATE:
                call = replace(call, ordered_error=0)  # Only an acknowledgement can fail so.
            await _poll(call, request, session, results)
        return _respond(call, session, results)
    return response


def _share_acknowledge(call: Call, request: ShareAcknowledgeRequest) -> ShareAcknowledgeResponse:
    response = ShareAcknowledgeResponse()
    with reporting(response):
        session = _session(call, request)
        results = _acknowledge(call, request, session)
        for each in results.values():
            each.error_code = each.acknowledge_error_code
            each.error_message = each.acknowledge_error_message
        # The response has a fetch's fields but for the records, under other struct names.
        as_fetch = _respond(call, session, results)
        return msgspec.convert(as_fetch, ShareAcknowledgeResponse, from_attributes=True)
    return response


def _session(call: Call, request: _Request) -> ShareSession:
    if call.ordered_error not in _PARTITION_ERRORS:
        call.check()
    if isinstance(request, ShareFetchRequest) and request.is_renew_ack:
        limits = request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records
        message = "A fetch that renews locks must have zero for its wait and limits"
        require(not any(limits), ErrorCode.INVALID_REQUEST, message)
    group_id, member_id = request.group_id or "", request.member_id or ""
    is_named = group_id and 0 < len(member_id) <= _MAX_MEMBER_ID_LENGTH
    require(is_named, ErrorCode.INVALID_REQUEST, "The group id or the member id is invalid")
    key, sessions = SessionKey(call.node, group_id, member_id), call.state.share_sessions
    if call.is_applied:  # The session has counted this request already.
        return ShareSession(key, call.connection)
    if request.share_session_epoch == OPEN_EPOCH and isinstance(request, ShareFetchRequest):
        message = "A request that opens a session cannot acknowledge"
        require(not any(_acknowledgements(request).values()), ErrorCode.INVALID_REQUEST, message)
        return sessions.open(key, call.connection)
    return sessions.resume(key, request.share_session_epoch)


def _acknowledgements(request: _Request) -> Mapping[ShareKey, Sequence[Acknowledgement]]:
    return {
        ShareKey(topic.topic_id, each.partition_index): each.acknowledgement_batches
        for topic in request.topics
        for each in topic.partitions
    }


def _acknowledge(call: Call, request: _Request, session: ShareSession) -> _Results:
    results = {}
    for key, ranges in _acknowledgements(request).items():
        result = results[key] = _no_records(key)
        if not ranges:
            continue
        try:
            _check_ranges(ranges, RENEW if call.version >= 2 else REJECT, request.is_renew_ack)
            partition = call.partition("", key.partition, key.topic_id)
            # A broker that stops leading drops the group's state, and so knows no such partition.
            require(partition.leader == call.node, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
            state = call.state.share_group(session.key.group_id).state_in(partition)
            state.acknowledge(session.key.member_id, ranges)
            call.cluster.changed.notify()
        except Refusal as refusal:
            result.acknowledge_error_code = refusal.code
            result.acknowledge_error_message = refusal.message
    if request.share_session_epoch == CLOSE_EPOCH:
        call.state.release_records(session)
    return results


def _check_ranges(ranges: Sequence[Acknowledgement], highest: int, may_renew: bool) -> None:
    previous = -1
    for each in ranges:
        first, last, kinds = each.first_offset, each.last_offset, each.acknowledge_types
        problems = {
            "The ranges must ascend": not previous < first <= last,
            "A range needs one type, or one for each offset": len(kinds)
            not in (1, last - first + 1),
            "An acknowledgement's type is unknown": not all(GAP <= x <= highest for x in kinds),
            "A renewal needs IsRenewAck": RENEW in kinds and not may_renew,
        }
        for message, is_present in problems.items():
            require(not is_present, ErrorCode.INVALID_REQUEST, message)
        previous = last


async def _poll(
    call: Call, request: ShareFetchRequest, session: ShareSession, results: _Results
) -> None:
    """Acquire what is on offer, or else wait for a write, a release or a lock's end."""
    deadline = now() + request.max_wait_ms / 1000
    is_exact = request.share_acquire_mode == _RECORD_LIMIT_MODE
    while session.partitions and (call.is_applied or call.state.share_sessions.is_open(session)):
        limits = Limits(request.max_records, is_exact, request.max_bytes)
        has_news, wake_at = False, deadline
        for key in session.partitions:
            result = results.get(key) or _no_records(key)
            with reporting(result):
                partition = call.partition("", key.partition, key.topic_id)
                call.check_leader(partition)
                state = call.state.share_group(session.key.group_id).state_in(partition)
                found = state.acquire(session.key.member_id, limits)
                result.acquired_records = found.ranges
                result.records = memoryview(b"".join(batch.data for batch in found.batches))
                size = limits.size - found.size
                limits = Limits(limits.records - found.count if size > 0 else 0, is_exact, size)
                wake_at = min(wake_at, state.next_expiry)
            if result.error_code or result.acquired_records:
                results[key], has_news = result, True
        if has_news or now() >= deadline:
            return
        await call.cluster.changed.wait(wake_at)


def _no_records(key: ShareKey) -> PartitionData:
    return PartitionData(partition_index=key.partition, records=memoryview(b""))


def _respond(call: Call, session: ShareSession, results: _Results) -> ShareFetchResponse:
    topics: dict[bytes, list[PartitionData]] = {}
    hinted = set()
    for key, result in results.items():
        topics.setdefault(key.topic_id, []).append(result)
        if hint := call.leader_hint(result.error_code, "", key.partition, key.topic_id):
            result.current_leader.leader_id = hint.leader
            result.current_leader.leader_epoch = hint.leader_epoch
            hinted.add(hint.leader)
    return ShareFetchResponse(
        acquisition_lock_timeout_ms=call.state.group_config(session.key.group_id).lock_duration_ms,
        responses=[
            share_fetch.ShareFetchableTopicResponse(topic_id=topic_id, partitions=partitions)
            for topic_id, partitions in topics.items()
        ],
        node_endpoints=[
            share_fetch.NodeEndpoint(
                node_id=node.id, host=node.host, port=node.port, rack=node.rack
            )
            for node in call.cluster.nodes.values()
            if node.id in hinted
        ],
    )


HANDLERS: Handlers = {share_acknowledge.API: _share_acknowledge, share_fetch.API: _share_fetch}
