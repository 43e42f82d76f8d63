"""A share group's coordinator: heartbeats, its description, and its offsets."""

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import alter_share_group_offsets as alter
from aiokafkalite._protocol.messages import delete_share_group_offsets as delete
from aiokafkalite._protocol.messages import describe_share_group_offsets as offsets
from aiokafkalite._protocol.messages import share_group_describe as describe
from aiokafkalite._protocol.messages import share_group_heartbeat as heartbeat
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._cluster import CLIENT_HOST, NO_NODE
from aiokafkalite.testing._consumer_group import JOIN_EPOCH, by_topic
from aiokafkalite.testing._refusal import require
from aiokafkalite.testing._share_group import LEAVE_EPOCH, ShareGroup, ShareMember


def _heartbeat(
    call: Call, request: heartbeat.ShareGroupHeartbeatRequest
) -> heartbeat.ShareGroupHeartbeatResponse:
    response = heartbeat.ShareGroupHeartbeatResponse()
    is_joining = request.member_epoch == JOIN_EPOCH
    problems = {
        "The group id or the member id is empty": not (request.group_id and request.member_id),
        "The rack is empty": request.rack_id == "",
        "The member epoch is invalid": request.member_epoch < LEAVE_EPOCH,
        "A join needs a subscription": is_joining and not request.subscribed_topic_names,
    }
    with reporting(response):
        call.check()
        for message, is_present in problems.items():
            require(not is_present, ErrorCode.INVALID_REQUEST, message)
        call.check_coordinator(request.group_id)
        group = call.state.share_group(request.group_id, may_create=is_joining)
        return group.heartbeat(request, call.client_id)
    return response


def _describe(
    call: Call, request: describe.ShareGroupDescribeRequest
) -> describe.ShareGroupDescribeResponse:
    response = describe.ShareGroupDescribeResponse()
    for group_id in request.group_ids:
        result = describe.DescribedGroup(group_id=group_id)
        response.groups.append(result)
        with reporting(result):
            call.check_coordinator(group_id)
            group = call.state.share_group(group_id)
            result.group_state, result.assignor_name = group.state, group.assignor
            result.group_epoch = result.assignment_epoch = group.epoch
            result.members = [_describe_member(member) for member in group.members.values()]
    return response


def _describe_member(member: ShareMember) -> describe.Member:
    assigned = [
        describe.TopicPartitions(topic_id=topic.id, topic_name=topic.name, partitions=indexes)
        for topic, indexes in by_topic(member.assigned).items()
    ]
    return describe.Member(
        member_id=member.id,
        rack_id=member.rack_id,
        member_epoch=member.epoch,
        client_id=member.client_id,
        client_host=CLIENT_HOST,
        subscribed_topic_names=member.topic_names,
        assignment=describe.Assignment(topic_partitions=assigned),
    )


def _describe_offsets(
    call: Call, request: offsets.DescribeShareGroupOffsetsRequest
) -> offsets.DescribeShareGroupOffsetsResponse:
    response = offsets.DescribeShareGroupOffsetsResponse()
    for wanted in request.groups:
        result = offsets.DescribeShareGroupOffsetsResponseGroup(group_id=wanted.group_id)
        response.groups.append(result)
        with reporting(result):
            call.check_coordinator(wanted.group_id)
            found = call.state.groups.get(wanted.group_id)
            group = found.membership if found and isinstance(found.membership, ShareGroup) else None
            if wanted.topics is None:
                known = by_topic(group.partitions if group else ())
                names = {topic.name: indexes for topic, indexes in known.items()}
            else:
                names = {topic.topic_name: topic.partitions for topic in wanted.topics}
            result.topics = [_topic_offsets(call, group, *each) for each in names.items()]
    return response


def _topic_offsets(
    call: Call, group: ShareGroup | None, name: str, indexes: list[int]
) -> offsets.DescribeShareGroupOffsetsResponseTopic:
    result = offsets.DescribeShareGroupOffsetsResponseTopic(topic_name=name)
    topic = call.cluster.topics.get(name)
    if topic:
        result.topic_id = topic.id
    for index in indexes:
        entry = offsets.DescribeShareGroupOffsetsResponsePartition(
            partition_index=index, start_offset=-1
        )
        result.partitions.append(entry)
        partition = (
            topic.partitions[index] if topic and 0 <= index < len(topic.partitions) else None
        )
        if group and partition and partition in group.partitions:
            with reporting(entry):  # The lag needs the log's end, which only a leader knows.
                require(partition.leader != NO_NODE, ErrorCode.LEADER_NOT_AVAILABLE)
                entry.start_offset, entry.lag = group.partitions[partition].progress()
    return result


def _alter_offsets(
    call: Call, request: alter.AlterShareGroupOffsetsRequest
) -> alter.AlterShareGroupOffsetsResponse:
    response = alter.AlterShareGroupOffsetsResponse()
    with reporting(response):
        call.check_coordinator(request.group_id)
        group = call.state.share_group(request.group_id, may_create=True)
        require(not group.members, ErrorCode.NON_EMPTY_GROUP)
        for wanted in request.topics:
            topic = alter.AlterShareGroupOffsetsResponseTopic(topic_name=wanted.topic_name)
            response.responses.append(topic)
            for each in wanted.partitions:
                index = each.partition_index
                result = alter.AlterShareGroupOffsetsResponsePartition(partition_index=index)
                topic.partitions.append(result)
                with reporting(result):
                    partition = call.partition(wanted.topic_name, index)
                    topic.topic_id = partition.topic.id
                    group.restart(partition, each.start_offset)
    return response


def _delete_offsets(
    call: Call, request: delete.DeleteShareGroupOffsetsRequest
) -> delete.DeleteShareGroupOffsetsResponse:
    response = delete.DeleteShareGroupOffsetsResponse()
    with reporting(response):
        call.check_coordinator(request.group_id)
        group = call.state.share_group(request.group_id)
        require(not group.members, ErrorCode.NON_EMPTY_GROUP)
        for wanted in request.topics:
            result = delete.DeleteShareGroupOffsetsResponseTopic(topic_name=wanted.topic_name)
            response.responses.append(result)
            with reporting(result):
                topic = call.cluster.topic(wanted.topic_name)
                result.topic_id = topic.id
                known = [each for each in topic.partitions if each in group.partitions]
                require(known, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, "The group has no offsets")
                for partition in known:
                    group.forget(partition)
    return response


HANDLERS: Handlers = {
    alter.API: _alter_offsets,
    delete.API: _delete_offsets,
    describe.API: _describe,
    heartbeat.API: _heartbeat,
    offsets.API: _describe_offsets,
}
