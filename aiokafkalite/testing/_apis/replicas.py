"""Reassignments, ElectLeaders and DescribeLogDirs. Replicas share a log, so a move is instant."""

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import alter_partition_reassignments as alter
from aiokafkalite._protocol.messages import describe_log_dirs, elect_leaders
from aiokafkalite._protocol.messages import list_partition_reassignments as listing
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._cluster import NO_NODE, Cluster, Partition
from aiokafkalite.testing._consumer_group import by_topic
from aiokafkalite.testing._refusal import Refusal, require

_PREFERRED, _UNCLEAN = 0, 1


def _alter(
    call: Call, request: alter.AlterPartitionReassignmentsRequest
) -> alter.AlterPartitionReassignmentsResponse:
    response = alter.AlterPartitionReassignmentsResponse()
    with reporting(response):
        call.check()
        for wanted in request.topics:
            topic = alter.ReassignableTopicResponse(name=wanted.name)
            response.responses.append(topic)
            for each in wanted.partitions:
                result = alter.ReassignablePartitionResponse(partition_index=each.partition_index)
                topic.partitions.append(result)
                with reporting(result):
                    partition = call.partition(wanted.name, each.partition_index)
                    _reassign(call.cluster, partition, each.replicas)
    return response


def _reassign(cluster: Cluster, partition: Partition, replicas: list[int] | None) -> None:
    if replicas is None:
        raise Refusal(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS)
    invalid = ErrorCode.INVALID_REPLICA_ASSIGNMENT
    require(0 < len(replicas) == len(set(replicas)), invalid, "Name one or more brokers, each once")
    for node in replicas:
        require(node in cluster.nodes, invalid, f"There is no broker {node}")
        require(
            cluster.nodes[node].is_live or node in partition.replicas,
            invalid,
            f"Broker {node} is stopped, and the embedded broker cannot keep a move waiting",
        )
    cluster.reassign(partition, list(replicas))


def _list(
    call: Call, _: listing.ListPartitionReassignmentsRequest
) -> listing.ListPartitionReassignmentsResponse:
    response = listing.ListPartitionReassignmentsResponse()
    with reporting(response):
        call.check()
    return response


def _elect_leaders(
    call: Call, request: elect_leaders.ElectLeadersRequest
) -> elect_leaders.ElectLeadersResponse:
    response = elect_leaders.ElectLeadersResponse()
    is_for_all = request.topic_partitions is None
    wanted = [(each.topic, each.partitions) for each in request.topic_partitions or ()]
    if is_for_all:
        wanted = [(t.name, indexes) for t, indexes in by_topic(call.cluster.partitions()).items()]
    with reporting(response):
        if call.version >= 1:  # Before that, only partitions have an error code.
            call.check()
        require(request.election_type in (_PREFERRED, _UNCLEAN), ErrorCode.INVALID_REQUEST)
        for name, indexes in wanted:
            topic = elect_leaders.ReplicaElectionResult(topic=name)
            response.replica_election_results.append(topic)
            for index in indexes:
                result = elect_leaders.PartitionResult(partition_id=index)
                with reporting(result):
                    _elect(call.cluster, call.partition(name, index), request.election_type)
                if not (is_for_all and result.error_code == ErrorCode.ELECTION_NOT_NEEDED):
                    topic.partition_result.append(result)
    return response


def _elect(cluster: Cluster, partition: Partition, kind: int) -> None:
    live = cluster.in_sync(partition)
    if kind == _PREFERRED:
        require(partition.leader != partition.replicas[0], ErrorCode.ELECTION_NOT_NEEDED)
        require(partition.replicas[0] in live, ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE)
    else:
        require(partition.leader == NO_NODE, ErrorCode.ELECTION_NOT_NEEDED)
        require(live, ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE)
    cluster.elect(partition, live[0])


def _describe_log_dirs(
    call: Call, request: describe_log_dirs.DescribeLogDirsRequest
) -> describe_log_dirs.DescribeLogDirsResponse:
    response = describe_log_dirs.DescribeLogDirsResponse()
    named = {(each.topic, index) for each in request.topics or () for index in each.partitions}
    held = (
        each
        for each in call.cluster.partitions()
        if call.node in each.replicas
        and (request.topics is None or (each.topic.name, each.index) in named)
    )
    directory = describe_log_dirs.DescribeLogDirsResult(log_dir="/memory")
    response.results.append(directory)
    with reporting(response if call.version >= 3 else directory):
        call.check()
        directory.topics = [
            describe_log_dirs.DescribeLogDirsTopic(
                name=topic.name,
                partitions=[
                    describe_log_dirs.DescribeLogDirsPartition(
                        partition_index=index, partition_size=topic.partitions[index].log.size
                    )
                    for index in indexes
                ],
            )
            for topic, indexes in by_topic(held).items()
        ]
    return response


HANDLERS: Handlers = {
    alter.API: _alter,
    describe_log_dirs.API: _describe_log_dirs,
    elect_leaders.API: _elect_leaders,
    listing.API: _list,
}
