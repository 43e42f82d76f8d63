"""Creating, growing, deleting and describing topics.

None of the changes is idempotent: repeated after a lost reply, each is refused for the very
state that it brought about. So each looks at the topic first, and takes such a refusal for
success only if a reply was lost and the topic was not in that state before.
"""

import contextlib
from collections.abc import Mapping
from uuid import UUID

from .._cluster.offsets import EARLIEST, list_offsets
from .._cluster.snapshot import Snapshot, Topic
from .._codes import ErrorCode
from .._net.pool import Node
from .._protocol.messages.create_partitions import CreatePartitionsRequest, CreatePartitionsTopic
from .._protocol.messages.create_topics import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from .._protocol.messages.delete_topics import DeleteTopicsRequest, DeleteTopicState
from .._protocol.primitives import NO_UUID
from ..admin import BrokerInfo, ClusterDescription, TopicDescription
from ..errors import BrokerError, KafkaTimeoutError, TopicAuthorizationFailedError
from ..types import TopicPartition
from .call import Call, check, only, topic_in

BROKERS_CHOICE = -1
"""As the number of partitions or replicas (KIP-464)."""


async def describe_cluster(call: Call) -> ClusterDescription:
    found = await call.retry("describing the cluster", call.metadata)
    brokers = [BrokerInfo(n.id, *n.address, n.rack) for _, n in sorted(found.brokers.items())]
    controller = found.controller_id if found.controller_id >= 0 else None
    return ClusterDescription(found.cluster_id, controller, tuple(brokers))


async def describe_all(call: Call, *, include_internal: bool) -> list[TopicDescription]:
    found = await call.retry("listing topics", lambda: call.metadata(None))
    topics = (topic for _, topic in sorted(found.topics.items()))
    return [_description(topic) for topic in topics if include_internal or not topic.is_internal]


async def describe(call: Call, name: str) -> TopicDescription:
    async def attempt() -> Topic:
        return topic_in(await call.metadata([name]), name)

    return _description(await call.retry(f"describing the topic {name!r}", attempt))


async def create(
    call: Call, name: str, partitions: int, replicas: int, config: Mapping[str, str], exist_ok: bool
) -> bool:
    doing, subject = f"creating the topic {name!r}", f"Topic {name!r}"
    topic = CreatableTopic(
        name=name,
        num_partitions=partitions,
        replication_factor=replicas,
        configs=[CreatableTopicConfig(name=key, value=value) for key, value in config.items()],
    )
    was_missing = _is_missing(await call.retry(doing, lambda: call.metadata([name])), name)

    async def attempt(node: Node) -> bool:
        request = CreateTopicsRequest(topics=[topic], timeout_ms=call.broker_timeout_ms)
        result = only((await call.change(node, request)).topics)
        if result.error_code == ErrorCode.TOPIC_ALREADY_EXISTS:
            if _is_missing(await call.metadata([name], node), name):
                # With ZooKeeper, a name stays taken for a while after its topic has gone.
                raise KafkaTimeoutError(f"{subject} is still being created or deleted")
            if call.in_doubt and was_missing:
                return True
            if exist_ok:
                return False
        check(result.error_code, subject, result.error_message)
        return True

    is_new = await call.at_controller(doing, attempt)
    await _until_writable(call, name, first=0, at_least=max(partitions, 1) if is_new else 1)
    return is_new


async def add_partitions(call: Call, name: str, total: int) -> None:
    doing = f"adding partitions to the topic {name!r}"
    before = (await call.retry(doing, lambda: call.metadata([name]))).topics.get(name)
    had = len(before.partitions) if before else 0
    topic = CreatePartitionsTopic(name=name, count=total, assignments=None)

    async def attempt(node: Node) -> None:
        request = CreatePartitionsRequest(topics=[topic], timeout_ms=call.broker_timeout_ms)
        result = only((await call.change(node, request)).results)
        is_repeat = result.error_code == ErrorCode.INVALID_PARTITIONS and 0 < had < total
        if not (is_repeat and call.in_doubt):
            check(result.error_code, f"Topic {name!r}", result.error_message)

    await call.at_controller(doing, attempt)
    await _until_writable(call, name, first=had, at_least=total)


async def delete(call: Call, name: str, *, missing_ok: bool) -> None:
    doing = f"deleting the topic {name!r}"
    before = (await call.retry(doing, lambda: call.metadata([name]))).topics.get(name)

    async def attempt(node: Node) -> None:
        target = DeleteTopicState(name=name)
        if call.in_doubt and before and before.id != NO_UUID:
            # Somebody may have used the name again since the first attempt.
            target = DeleteTopicState(topic_id=before.id)
        request = DeleteTopicsRequest(
            topics=[target], topic_names=[name], timeout_ms=call.broker_timeout_ms
        )
        result = only((await call.change(node, request)).responses)
        absences = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID
        if not (result.error_code in absences and (missing_ok or (call.in_doubt and before))):
            check(result.error_code, f"Topic {name!r}", result.error_message)

    async def is_gone(node: Node) -> bool:
        found = (await call.metadata([name], node)).topics.get(name)
        return found is None or (before is not None and found.id != before.id)

    await call.at_controller(doing, attempt)
    await call.until_everywhere(is_gone)
    call.router.metadata.request_update()


async def _until_writable(call: Call, name: str, *, first: int, at_least: int) -> None:
    """Wait until the leaders serve the partitions from `first` on.

    Metadata names a leader a moment before that broker has opened the log, so each is asked.
    """

    async def count(node: Node | None = None) -> int:
        snapshot = await call.metadata([name], node)
        return 0 if _is_missing(snapshot, name) else len(topic_in(snapshot, name).partitions)

    async def is_known(node: Node) -> bool:
        return await count(node) >= at_least

    async def full_count() -> int:
        if (total := await count()) < at_least:
            raise BrokerError.from_code(ErrorCode.LEADER_NOT_AVAILABLE, f"Topic {name!r}")
        return total

    await call.until_everywhere(is_known)
    # The right to create a topic does not include the right to see it.
    with contextlib.suppress(TopicAuthorizationFailedError):
        try:
            total = await call.router.retry("waiting for them", call.deadline, full_count)
            call.router.metadata.request_update()  # For the other users of a shared Client.
            times = {TopicPartition(name, index): EARLIEST for index in range(first, total)}
            await list_offsets(call.router, times, call.deadline, read_committed=False)
        except KafkaTimeoutError as error:
            error.args = (f"The partitions of {name!r} exist, but cannot be written yet. {error}",)
            raise


def _is_missing(snapshot: Snapshot, name: str) -> bool:
    return snapshot.error_codes.get(name) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def _description(topic: Topic) -> TopicDescription:
    topic_id = None if topic.id == NO_UUID else UUID(bytes=topic.id)
    return TopicDescription(topic.name, topic_id, topic.is_internal, topic.partitions)
