"""OffsetCommit, TxnOffsetCommit and OffsetFetch."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import offset_commit, offset_fetch, txn_offset_commit
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._consumer_group import by_topic
from aiokafkalite.testing._groups import Commit, Committer, Group, Offsets
from aiokafkalite.testing._refusal import Refusal, require

_CommitRequest: TypeAlias = (
    offset_commit.OffsetCommitRequest | txn_offset_commit.TxnOffsetCommitRequest
)
_Topic: TypeAlias = offset_fetch.OffsetFetchRequestTopics
_Codes: TypeAlias = dict[tuple[str | bytes, int], int]
"""By the topic's name or id, whichever the request has, and the partition."""

_PARTITION_ERRORS = (
    ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNSTABLE_OFFSET_COMMIT,
)


def _offset_commit(
    call: Call, request: offset_commit.OffsetCommitRequest
) -> offset_commit.OffsetCommitResponse:
    def store(offsets: Offsets) -> None:
        _group_to_commit_to(call, request, offsets).offsets.update(offsets)

    codes = _commit(call, request, store)
    return offset_commit.OffsetCommitResponse(
        topics=[
            offset_commit.OffsetCommitResponseTopic(
                name=topic.name,
                topic_id=topic.topic_id,
                partitions=[
                    offset_commit.OffsetCommitResponsePartition(
                        partition_index=each.partition_index,
                        error_code=codes[topic.name or topic.topic_id, each.partition_index],
                    )
                    for each in topic.partitions
                ],
            )
            for topic in request.topics
        ]
    )


def _txn_offset_commit(
    call: Call, request: txn_offset_commit.TxnOffsetCommitRequest
) -> txn_offset_commit.TxnOffsetCommitResponse:
    def store(offsets: Offsets) -> None:
        call.state.transactions.admit_write(
            request.transactional_id,
            (request.producer_id, request.producer_epoch),
            request.group_id,
            adds=call.version >= 5,
            knows_abortable=call.version >= 4,
        )
        group = _group_to_commit_to(call, request, offsets)
        group.pending.setdefault(request.producer_id, {}).update(offsets)

    codes = _commit(call, request, store)
    return txn_offset_commit.TxnOffsetCommitResponse(
        topics=[
            txn_offset_commit.TxnOffsetCommitResponseTopic(
                name=topic.name,
                topic_id=topic.topic_id,
                partitions=[
                    txn_offset_commit.TxnOffsetCommitResponsePartition(
                        partition_index=each.partition_index,
                        error_code=codes[topic.name or topic.topic_id, each.partition_index],
                    )
                    for each in topic.partitions
                ],
            )
            for topic in request.topics
        ]
    )


def _commit(call: Call, request: _CommitRequest, store: Callable[[Offsets], None]) -> _Codes:
    """Store the offsets that are in order, and return the error code of every partition."""
    codes: _Codes = {}
    offsets: Offsets = {}
    stored = []
    for topic in request.topics:
        for each in topic.partitions:
            key = topic.name or topic.topic_id, each.partition_index
            try:
                partition = call.partition(topic.name, each.partition_index, topic.topic_id)
                metadata = each.committed_metadata or ""
                fits = len(metadata) <= call.state.settings.offset_metadata_max_bytes
                require(fits, ErrorCode.OFFSET_METADATA_TOO_LARGE)
            except Refusal as refusal:
                codes[key] = refusal.code
            else:
                order = next(call.state.commit_order)
                epoch = each.committed_leader_epoch
                offsets[partition] = Commit(each.committed_offset, epoch, metadata, order)
                stored.append(key)
    code = 0
    if offsets:
        try:
            call.check_coordinator(request.group_id)
            store(offsets)
        except Refusal as refusal:
            code = refusal.code
    return codes | dict.fromkeys(stored, code)


def _group_to_commit_to(call: Call, request: _CommitRequest, offsets: Offsets) -> Group:
    generation = request.generation_id_or_member_epoch
    is_transactional = isinstance(request, txn_offset_commit.TxnOffsetCommitRequest)
    knows_epochs = call.version >= (6 if is_transactional else 9)
    require(
        generation < 0 or request.group_id in call.state.groups,
        ErrorCode.GROUP_ID_NOT_FOUND if knows_epochs else ErrorCode.ILLEGAL_GENERATION,
    )
    group = call.state.group(request.group_id)
    who = Committer(request.member_id, request.group_instance_id, generation, is_transactional)
    group.check_commit(who, offsets, knows_epochs=knows_epochs)
    return group


def _offset_fetch(
    call: Call, request: offset_fetch.OffsetFetchRequest
) -> offset_fetch.OffsetFetchResponse:
    if call.version >= 8:
        groups = [_fetch_group(call, each, request.require_stable) for each in request.groups]
        return offset_fetch.OffsetFetchResponse(groups=groups)
    # The older shape has the same fields, for one group and under other struct names.
    wanted = msgspec.convert(request, offset_fetch.OffsetFetchRequestGroup, from_attributes=True)
    result = _fetch_group(call, wanted, request.require_stable)
    if result.error_code and call.version < 2:
        result.topics = _describe(
            wanted.topics or (), lambda _, index: _no_offset(index, result.error_code)
        )
    return msgspec.convert(result, offset_fetch.OffsetFetchResponse, from_attributes=True)


def _fetch_group(
    call: Call, wanted: offset_fetch.OffsetFetchRequestGroup, require_stable: bool
) -> offset_fetch.OffsetFetchResponseGroup:
    result = offset_fetch.OffsetFetchResponseGroup(group_id=wanted.group_id)
    with reporting(result):
        if call.ordered_error not in _PARTITION_ERRORS:
            call.check_coordinator(wanted.group_id)
        group = call.state.groups.get(wanted.group_id)
        if group is not None:
            group.check_fetch(wanted.member_id, wanted.member_epoch)
        if (topics := wanted.topics) is None:
            topics = [
                _Topic(name=topic.name, topic_id=topic.id, partition_indexes=indexes)
                for topic, indexes in by_topic(group.offsets if group else ()).items()
            ]
        result.topics = _describe(
            topics, lambda topic, index: _fetch_offset(call, group, topic, index, require_stable)
        )
    return result


def _describe(
    topics: Sequence[_Topic],
    describe: Callable[[_Topic, int], offset_fetch.OffsetFetchResponsePartitions],
) -> list[offset_fetch.OffsetFetchResponseTopics]:
    return [
        offset_fetch.OffsetFetchResponseTopics(
            name=topic.name,
            topic_id=topic.topic_id,
            partitions=[describe(topic, index) for index in topic.partition_indexes],
        )
        for topic in topics
    ]


def _no_offset(index: int, code: int) -> offset_fetch.OffsetFetchResponsePartitions:
    return offset_fetch.OffsetFetchResponsePartitions(
        partition_index=index, committed_offset=-1, error_code=int(code)
    )


def _fetch_offset(
    call: Call, group: Group | None, topic: _Topic, index: int, require_stable: bool
) -> offset_fetch.OffsetFetchResponsePartitions:
    try:
        partition = call.partition(topic.name, index, topic.topic_id)
    except Refusal as refusal:
        if refusal.code == ErrorCode.UNKNOWN_TOPIC_ID:
            return _no_offset(index, refusal.code)
        # A partition that does not exist is no error here: it has no offset.
        return _no_offset(index, call.ordered_error)
    if group and require_stable and group.is_unstable(partition):
        return _no_offset(index, ErrorCode.UNSTABLE_OFFSET_COMMIT)
    if group is None or partition not in group.offsets:
        return _no_offset(index, ErrorCode.NONE)
    commit = group.offsets[partition]
    return offset_fetch.OffsetFetchResponsePartitions(
        partition_index=index,
        committed_offset=commit.offset,
        committed_leader_epoch=commit.leader_epoch,
        metadata=commit.metadata,
    )


HANDLERS: Handlers = {
    offset_commit.API: _offset_commit,
    offset_fetch.API: _offset_fetch,
    txn_offset_commit.API: _txn_offset_commit,
}
