"""ApiVersions, Metadata and FindCoordinator: how a client finds its way around."""

import contextlib

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import api_versions, find_coordinator, metadata, produce
from aiokafkalite._protocol.primitives import NO_UUID
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._cluster import NO_NODE, Cluster, Partition, check_name
from aiokafkalite.testing._refusal import Refusal, require


def _api_versions(
    call: Call, request: api_versions.ApiVersionsRequest
) -> api_versions.ApiVersionsResponse:
    response = api_versions.ApiVersionsResponse()
    offered = dict(call.state.versions)
    if call.ordered_error == ErrorCode.UNSUPPORTED_VERSION:
        # The client needs this one range to try again (KIP-511).
        offered = {api_versions.API.key: offered[api_versions.API.key]}
    elif produce.API.key in offered:
        # Kafka advertises versions that it refuses, or librdkafka won't compress (KAFKA-18659).
        offered[produce.API.key] = 0, offered[produce.API.key][1]
    response.api_keys = [
        api_versions.ApiVersion(api_key=key, min_version=lowest, max_version=highest)
        for key, (lowest, highest) in offered.items()
    ]
    with reporting(response):
        call.check()
        _add_features(call, response)
    return response


def _add_features(call: Call, response: api_versions.ApiVersionsResponse) -> None:
    levels = {
        "group.version": 1,
        "share.version": 1,
        "transaction.version": call.state.settings.transaction_version,
    }
    response.finalized_features_epoch = 0
    for name, level in levels.items():
        if level:
            response.finalized_features.append(
                api_versions.FinalizedFeatureKey(
                    name=name, min_version_level=level, max_version_level=level
                )
            )
        # Before version 4, a supported range could not start at 0.
        if call.version >= 4:
            supported = api_versions.SupportedFeatureKey(name=name, max_version=level)
            response.supported_features.append(supported)


def _metadata(call: Call, request: metadata.MetadataRequest) -> metadata.MetadataResponse:
    if call.ordered_error == ErrorCode.REBOOTSTRAP_REQUIRED:
        return metadata.MetadataResponse(error_code=call.ordered_error)
    cluster = call.cluster
    wanted = request.topics
    if wanted is None or (call.version == 0 and not wanted):
        wanted = [metadata.MetadataRequestTopic(name=name) for name in cluster.topics]
    may_create = request.allow_auto_topic_creation and cluster.settings.auto_create_topics_enable
    distinct = dict.fromkeys((topic.name, topic.topic_id) for topic in wanted)
    return metadata.MetadataResponse(
        brokers=[
            metadata.MetadataResponseBroker(
                node_id=node.id, host=node.host, port=node.port, rack=node.rack
            )
            for node in cluster.nodes.values()
            if node.is_live
        ],
        cluster_id=cluster.id,
        controller_id=min(cluster.live_nodes, default=NO_NODE),
        topics=[_describe_topic(call, name, topic_id, may_create) for name, topic_id in distinct],
    )


def _describe_topic(
    call: Call, name: str | None, topic_id: bytes, may_create: bool
) -> metadata.MetadataResponseTopic:
    cluster = call.cluster
    name = name or ""
    is_by_id = topic_id != NO_UUID
    result = metadata.MetadataResponseTopic(
        name=None if is_by_id and call.version >= 12 else name, topic_id=topic_id
    )
    with reporting(result):
        call.check()
        if not is_by_id and name not in cluster.topics:
            check_name(name)
            if may_create:
                with contextlib.suppress(Refusal):
                    cluster.add_topic(cluster.plan_topic(name))
            # As in Kafka, the request that creates a topic does not see it yet.
            raise Refusal(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        topic = cluster.topic(name, topic_id)
        result.name, result.topic_id = topic.name, topic.id
        result.partitions = [_describe_partition(cluster, each) for each in topic.partitions]
    return result


def _describe_partition(
    cluster: Cluster, partition: Partition
) -> metadata.MetadataResponsePartition:
    in_sync = cluster.in_sync(partition)
    return metadata.MetadataResponsePartition(
        error_code=ErrorCode.LEADER_NOT_AVAILABLE if partition.leader == NO_NODE else 0,
        partition_index=partition.index,
        leader_id=partition.leader,
        leader_epoch=partition.leader_epoch,
        replica_nodes=partition.replicas,
        isr_nodes=in_sync,
        offline_replicas=[node for node in partition.replicas if node not in in_sync],
    )


def _find_coordinator(
    call: Call, request: find_coordinator.FindCoordinatorRequest
) -> find_coordinator.FindCoordinatorResponse:
    if call.version >= 4:
        found = [_locate(call, key, request.key_type) for key in request.coordinator_keys]
        return find_coordinator.FindCoordinatorResponse(coordinators=found)
    only = _locate(call, request.key, request.key_type)
    return find_coordinator.FindCoordinatorResponse(
        error_code=only.error_code, node_id=only.node_id, host=only.host, port=only.port
    )


def _locate(call: Call, key: str, key_type: int) -> find_coordinator.Coordinator:
    result = find_coordinator.Coordinator(key=key, node_id=NO_NODE, port=-1)
    with reporting(result):
        call.check()
        require(key_type in (0, 1), ErrorCode.INVALID_REQUEST)
        node = call.cluster.nodes[call.cluster.coordinator(key)]
        result.node_id, result.host, result.port = node.id, node.host, node.port
    return result


HANDLERS: Handlers = {
    api_versions.API: _api_versions,
    find_coordinator.API: _find_coordinator,
    metadata.API: _metadata,
}
