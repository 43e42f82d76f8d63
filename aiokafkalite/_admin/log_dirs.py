"""Brokers' log directories, and the size of each log in them."""

from collections.abc import Collection

from .._cluster.offsets import numbers_by_topic
from .._codes import ErrorCode
from .._net.pool import Node
from .._protocol.messages.describe_log_dirs import (
    DescribableLogDirTopic,
    DescribeLogDirsRequest,
    DescribeLogDirsResult,
)
from ..admin import LogDirDescription, ReplicaInfo
from ..errors import BrokerError
from ..types import TopicPartition
from .call import Call, broker_in, check, on_each


async def describe(
    call: Call, brokers: Collection[int] | None, partitions: Collection[TopicPartition] | None
) -> list[LogDirDescription]:
    topics = None
    if partitions is not None:
        topics = [
            DescribableLogDirTopic(topic=name, partitions=indexes)
            for name, indexes in numbers_by_topic(partitions).items()
        ]

    async def ask(node: Node) -> list[LogDirDescription]:
        response = await call.router.ask(node, DescribeLogDirsRequest(topics=topics))
        subject = f"The log directories of broker {node.id}"
        check(response.error_code, subject)
        if not response.results:  # Before version 3, a refusal has no code.
            check(ErrorCode.CLUSTER_AUTHORIZATION_FAILED, subject)
        return [_description(node.id, each) for each in response.results]

    async def attempt() -> list[list[LogDirDescription]]:
        snapshot = await call.metadata()
        ids = snapshot.brokers if brokers is None else brokers
        return await on_each([broker_in(snapshot, each) for each in ids], ask)

    found = await call.retry("describing log directories", attempt)
    return sorted((d for each in found for d in each), key=lambda d: (d.broker, d.path))


def _description(broker: int, result: DescribeLogDirsResult) -> LogDirDescription:
    replicas = [
        ReplicaInfo(
            TopicPartition(t.name, p.partition_index),
            p.partition_size,
            p.offset_lag,
            p.is_future_key,
        )
        for t in result.topics
        for p in t.partitions
    ]
    subject = f"Directory {result.log_dir!r} of broker {broker}"
    return LogDirDescription(
        broker=broker,
        path=result.log_dir,
        replicas=tuple(sorted(replicas, key=lambda replica: replica.partition)),
        total_bytes=None if result.total_bytes < 0 else result.total_bytes,
        usable_bytes=None if result.usable_bytes < 0 else result.usable_bytes,
        error=BrokerError.from_code(result.error_code, subject) if result.error_code else None,
    )
