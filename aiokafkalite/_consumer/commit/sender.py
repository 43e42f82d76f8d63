"""Sends the commit queue's requests to the coordinator, one at a time, and judges the answers."""

import asyncio
from collections.abc import Callable, Mapping

from ..._cluster.coordinator import Coordinator
from ..._cluster.offsets import LAST_VERSION_WITH_NAMES
from ..._cluster.routing import Router, is_retriable
from ..._codes import ErrorCode
from ..._net.connection import Connection, NotSentError
from ..._protocol.messages.offset_commit import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from ..._protocol.primitives import NO_UUID
from ..._runtime.waiting import Signal
from ...errors import BrokerError, KafkaError, ProtocolError
from ...types import GroupMetadata, TopicPartition
from ..state.member import GroupMember
from .queue import CommitQueue, Entry, Outcome, Result

_COMMITTED = Result(Outcome.COMMITTED)
_FROM_OUTSIDE = " from outside the group (stop its members, or use another group_id)"
_MEMBERSHIP_ERRORS = {
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.UNKNOWN_MEMBER_ID,
    ErrorCode.REBALANCE_IN_PROGRESS,
    ErrorCode.STALE_MEMBER_EPOCH,
    ErrorCode.FENCED_MEMBER_EPOCH,
    ErrorCode.FENCED_INSTANCE_ID,
}


class CommitSender:
    def __init__(
        self,
        router: Router,
        coordinator: Coordinator,
        queue: CommitQueue,
        member: GroupMember,
        changed: Signal,
        is_deleted: Callable[[str, bytes], bool],
        on_results: Callable[[], None],
    ) -> None:
        self._router = router
        self._coordinator = coordinator
        self._queue = queue
        self._member = member
        self._changed = changed
        self._is_deleted = is_deleted
        self._on_results = on_results

    async def run(self) -> None:
        backoff = self._router.backoff()
        while True:
            await self._changed.until(lambda: self._queue.has_work)
            must_pause = await self._attempt()
            self._on_results()
            if must_pause:
                await asyncio.sleep(backoff.next())
            else:
                backoff.reset()

    async def _attempt(self) -> bool:
        """Make one request, and tell whether any of it has to be tried again."""
        try:
            connection = await self._coordinator.connect()
        except KafkaError as error:
            self._queue.note_error(error)
            if not is_retriable(error):
                self._queue.fail_all(error)
            return True
        # From here to the write there is no await, so ownership and generation are both current.
        entries = self._queue.begin_request()
        if not entries:
            return False
        results: dict[TopicPartition, Result] = {}
        try:
            if by_name := _goes_by_name(connection, entries):
                # A deleted topic's offsets would apply to any that has taken its name.
                for partition, entry in list(entries.items()):
                    if self._is_deleted(partition.topic, entry.tenure.topic_id):
                        results[partition] = self._refuse_deleted(partition)
                        del entries[partition]
            results |= await self._exchange(connection, entries, by_name) if entries else {}
        except KafkaError as error:
            outcome = Outcome.RETRY if isinstance(error, NotSentError) else Outcome.UNKNOWN
            if not is_retriable(error) and not isinstance(error, ProtocolError):
                outcome = Outcome.REFUSED
            results |= dict.fromkeys(entries, Result(outcome, error))
        self._queue.end_request(results)
        return any(r.outcome in (Outcome.RETRY, Outcome.UNKNOWN) for r in results.values())

    def _refuse_deleted(self, partition: TopicPartition) -> Result:
        if partition.topic in self._router.metadata.snapshot.topics:
            return Result(Outcome.UNOWNED)  # Another topic has the name.
        return Result(Outcome.REFUSED, self._error(partition, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION))

    async def _exchange(
        self, connection: Connection, entries: Mapping[TopicPartition, Entry], by_name: bool
    ) -> dict[TopicPartition, Result]:
        member = self._member.metadata()
        topics = _topics(entries, by_name)
        request = OffsetCommitRequest(
            group_id=member.group_id,
            generation_id_or_member_epoch=member.generation_id,
            member_id=member.member_id,
            group_instance_id=member.group_instance_id,
            topics=list(topics.values()),
        )
        response = await self._coordinator.send(
            connection, request, max_version=LAST_VERSION_WITH_NAMES if by_name else None
        )
        unanswered: set[tuple[str, int]] = set(entries)
        codes = {}
        for topic in response.topics:
            name = topics.get(topic.topic_id, topic).name
            for answer in topic.partitions:
                unanswered.discard((name, answer.partition_index))
                if answer.error_code:
                    codes[TopicPartition(name, answer.partition_index)] = answer.error_code
        if unanswered:
            raise ProtocolError(f"{connection.address} left a partition out of its answer")
        return {
            tp: self._judge(tp, entry, codes.get(tp, 0), member) for tp, entry in entries.items()
        }

    def _judge(
        self, partition: TopicPartition, entry: Entry, code: int, member: GroupMetadata
    ) -> Result:
        if not code:
            return _COMMITTED
        self._coordinator.error(code)
        if code == ErrorCode.UNKNOWN_TOPIC_ID:
            if self._is_deleted(partition.topic, entry.tenure.topic_id):
                return self._refuse_deleted(partition)
            code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION  # As older brokers say it.
        is_outsider = code in _MEMBERSHIP_ERRORS and member.generation_id < 0
        error = self._error(partition, code, _FROM_OUTSIDE if is_outsider else "")
        if code in _MEMBERSHIP_ERRORS and member.generation_id >= 0:
            # Either the member catches up and the retry succeeds, or its tenures end.
            # A rebalance may have ended since, so that is left for heartbeats to tell.
            if code != ErrorCode.REBALANCE_IN_PROGRESS:
                self._member.note_refusal(error, member)
            return Result(Outcome.RETRY, error)
        if code == ErrorCode.REQUEST_TIMED_OUT:
            self._coordinator.forget()
            return Result(Outcome.UNKNOWN, error)
        if code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION and not self._seems_to_exist(partition):
            return Result(Outcome.REFUSED, error)  # Retries would hold up a rebalance, or stop().
        return Result(Outcome.RETRY if error.retriable else Outcome.REFUSED, error)

    def _error(self, partition: TopicPartition, code: int, detail: str = "") -> BrokerError:
        context = f"{self._coordinator.subject}, committing {partition}{detail}"
        return BrokerError.from_code(code, context)

    def _seems_to_exist(self, partition: TopicPartition) -> bool:
        """The coordinator may just not have heard of it yet, or we of its deletion."""
        metadata = self._router.metadata
        metadata.request_update()
        topic = metadata.snapshot.topics.get(partition.topic)
        return topic is not None and partition.partition < len(topic.partitions)


def _goes_by_name(connection: Connection, entries: Mapping[TopicPartition, Entry]) -> bool:
    is_old = connection.version(OffsetCommitRequest.api) <= LAST_VERSION_WITH_NAMES
    return is_old or any(entry.tenure.topic_id == NO_UUID for entry in entries.values())


def _topics(
    entries: Mapping[TopicPartition, Entry], by_name: bool
) -> dict[str | bytes, OffsetCommitRequestTopic]:
    """Group the offsets by what the request calls each topic: its name, or its id."""
    topics: dict[str | bytes, OffsetCommitRequestTopic] = {}
    for (name, index), entry in entries.items():
        offset, metadata, epoch = entry.offset
        topic_id = entry.tenure.topic_id
        if (key := name if by_name else topic_id) not in topics:
            topics[key] = OffsetCommitRequestTopic(name=name, topic_id=topic_id, partitions=[])
        partition = OffsetCommitRequestPartition(
            partition_index=index,
            committed_offset=offset,
            committed_leader_epoch=-1 if epoch is None else epoch,
            committed_metadata=metadata,
        )
        topics[key].partitions.append(partition)
    return topics
