"""ListGroups, DescribeGroups, ConsumerGroupDescribe, DeleteGroups and OffsetDelete."""

from collections.abc import Iterable

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import (
    consumer_group_describe,
    delete_groups,
    describe_groups,
    list_groups,
    offset_delete,
)
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._classic_group import ClassicGroup, Phase
from aiokafkalite.testing._cluster import CLIENT_HOST, Partition
from aiokafkalite.testing._consumer_group import ConsumerGroup, by_topic
from aiokafkalite.testing._groups import Membership
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._share_group import ShareGroup

_CONSUMER_MEMBER = 1


def _membership(call: Call, group_id: str) -> Membership | None:
    call.check_coordinator(group_id)
    group = call.state.groups.get(group_id)
    return group.membership if group else None


def _list_groups(
    call: Call, request: list_groups.ListGroupsRequest
) -> list_groups.ListGroupsResponse:
    response = list_groups.ListGroupsResponse()
    with reporting(response):
        call.check()
        response.groups = [
            list_groups.ListedGroup(
                group_id=group.id,
                protocol_type=group.membership.protocol_type,
                group_state=group.membership.state,
                group_type=group.membership.type,
            )
            for group in call.state.groups.values()
            if call.cluster.coordinator(group.id) == call.node
            and _passes(group.membership.state, request.states_filter)
            and _passes(group.membership.type, request.types_filter)
        ]
    return response


def _passes(value: str, allowed: list[str]) -> bool:
    return not allowed or value.lower() in (each.strip().lower() for each in allowed)


def _describe_groups(
    call: Call, request: describe_groups.DescribeGroupsRequest
) -> describe_groups.DescribeGroupsResponse:
    response = describe_groups.DescribeGroupsResponse()
    for group_id in request.groups:
        result = describe_groups.DescribedGroup(group_id=group_id)
        response.groups.append(result)
        with reporting(result):
            group = _membership(call, group_id)
            if isinstance(group, ClassicGroup):
                _describe_classic(group, result)
            else:
                result.group_state = "Dead"
                message = f"There is no classic group {group_id!r}"
                require(call.version < 6, ErrorCode.GROUP_ID_NOT_FOUND, message)
    return response


def _describe_classic(group: ClassicGroup, result: describe_groups.DescribedGroup) -> None:
    is_stable = group.state is Phase.STABLE
    result.group_state, result.protocol_type = group.state, group.protocol_type
    result.protocol_data = group.protocol if is_stable else ""
    result.members = [
        describe_groups.DescribedGroupMember(
            member_id=member.id,
            group_instance_id=member.instance_id,
            client_id=member.client_id,
            client_host=CLIENT_HOST,
            member_metadata=member.protocols[group.protocol] if is_stable else b"",
            member_assignment=member.assignment if is_stable else b"",
        )
        for member in group.members.values()
    ]


def _consumer_group_describe(
    call: Call, request: consumer_group_describe.ConsumerGroupDescribeRequest
) -> consumer_group_describe.ConsumerGroupDescribeResponse:
    response = consumer_group_describe.ConsumerGroupDescribeResponse()
    for group_id in request.group_ids:
        result = consumer_group_describe.DescribedGroup(group_id=group_id)
        response.groups.append(result)
        with reporting(result):
            group = _membership(call, group_id)
            if not isinstance(group, ConsumerGroup):
                message = f"There is no KIP-848 group {group_id!r}"
                raise Refusal(ErrorCode.GROUP_ID_NOT_FOUND, message)
            _describe_consumer(group, result)
    return response


def _describe_consumer(
    group: ConsumerGroup, result: consumer_group_describe.DescribedGroup
) -> None:
    result.group_state, result.assignor_name = group.state, group.assignor
    result.group_epoch = result.assignment_epoch = group.epoch
    result.members = [
        consumer_group_describe.Member(
            member_id=member.id,
            instance_id=member.instance_id,
            rack_id=member.rack_id,
            member_epoch=member.epoch,
            client_id=member.client_id,
            client_host=CLIENT_HOST,
            subscribed_topic_names=member.topic_names,
            subscribed_topic_regex=member.regex,
            assignment=_assignment(member.assigned),
            target_assignment=_assignment(group.target[member.id]),
            member_type=_CONSUMER_MEMBER,
        )
        for member in group.members.values()
    ]


def _assignment(partitions: Iterable[Partition]) -> consumer_group_describe.Assignment:
    return consumer_group_describe.Assignment(
        topic_partitions=[
            consumer_group_describe.TopicPartitions(
                topic_id=topic.id, topic_name=topic.name, partitions=indexes
            )
            for topic, indexes in by_topic(partitions).items()
        ]
    )


def _delete_groups(
    call: Call, request: delete_groups.DeleteGroupsRequest
) -> delete_groups.DeleteGroupsResponse:
    response = delete_groups.DeleteGroupsResponse()
    for group_id in dict.fromkeys(request.groups_names):
        result = delete_groups.DeletableGroupResult(group_id=group_id)
        response.results.append(result)
        with reporting(result):
            group = _membership(call, group_id)
            if group is None:
                raise Refusal(ErrorCode.GROUP_ID_NOT_FOUND)
            require(not group.members, ErrorCode.NON_EMPTY_GROUP)
            del call.state.groups[group_id]
    return response


def _offset_delete(
    call: Call, request: offset_delete.OffsetDeleteRequest
) -> offset_delete.OffsetDeleteResponse:
    response = offset_delete.OffsetDeleteResponse()
    with reporting(response):
        group = _membership(call, request.group_id)
        if group is None or isinstance(group, ShareGroup):
            raise Refusal(ErrorCode.GROUP_ID_NOT_FOUND)
        require(not group.members or group.protocol_type == "consumer", ErrorCode.NON_EMPTY_GROUP)
        for wanted in request.topics:
            topic = offset_delete.OffsetDeleteResponseTopic(name=wanted.name)
            response.topics.append(topic)
            is_subscribed = group.is_subscribed_to(wanted.name)
            for index in (each.partition_index for each in wanted.partitions):
                result = offset_delete.OffsetDeleteResponsePartition(partition_index=index)
                topic.partitions.append(result)
                with reporting(result):
                    partition = call.partition(wanted.name, index)
                    require(not is_subscribed, ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC)
                    call.state.groups[request.group_id].forget([partition])
    return response


HANDLERS: Handlers = {
    consumer_group_describe.API: _consumer_group_describe,
    delete_groups.API: _delete_groups,
    describe_groups.API: _describe_groups,
    list_groups.API: _list_groups,
    offset_delete.API: _offset_delete,
}
