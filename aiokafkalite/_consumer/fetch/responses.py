"""Puts a fetch response into the partitions' buffers, and acts on its errors."""

import logging

from ..._cluster.routing import Router, is_retriable
from ..._codes import ErrorCode
from ..._config.consumer import ConsumerSettings
from ..._protocol.messages.fetch import FetchResponse, PartitionData
from ..._records.batch import read_batches
from ..._runtime.waiting import now
from ...errors import BrokerError, CorruptRecordError, KafkaError, OffsetOutOfRangeError
from ...types import TopicPartition
from ..state.assignment import Assignment
from ..state.buffer import CompletedFetch, Lease, corruption
from ..state.partition import PartitionState
from .plan import Channel, PartitionFetch
from .replicas import ReadReplicas
from .reset import ResetPolicy

logger = logging.getLogger("aiokafkalite")


class ResponseHandler:
    def __init__(
        self,
        router: Router,
        assignment: Assignment,
        replicas: ReadReplicas,
        reset: ResetPolicy,
        settings: ConsumerSettings,
    ) -> None:
        self.bytes_fetched = 0
        self.retries = 0
        self.batch_size = 0
        """That of the largest batch in the latest response that had any."""
        self._replicas = replicas
        self._reset = reset
        self._router = router
        self._assignment = assignment
        self._settings = settings
        self._backoff = router.backoff()

    def on_response(
        self, response: FetchResponse, channel: Channel, fresh: list[PartitionFetch], lease: Lease
    ) -> bool:
        """Tell whether the response has brought any partition further.

        `fresh` holds the partitions that are new in the session, or have changed.
        """
        answered: set[TopicPartition] = set()
        size = largest = 0
        is_overtaken = False
        for topic in response.responses:
            name = topic.topic or channel.topic_names.get(topic.topic_id, "")
            for data in topic.partitions:
                size += len(data.records or b"")
                partition = TopicPartition(name, data.partition_index)
                entry = channel.asked.get(partition)
                if entry is None or partition in answered:
                    continue
                answered.add(partition)
                self._assignment.to_fetch.add(entry.state)
                if not entry.is_current:
                    is_overtaken = True
                elif data.error_code:
                    self._on_error(entry, data, response)
                else:
                    largest = max(largest, self._on_data(entry, data, lease))
        for entry in fresh:
            if entry.state.partition not in answered:  # A session leaves out those with no news.
                entry.state.retries.note_success()
        if largest:
            self._note_passed_over(channel, channel.max_bytes - size)
        self.bytes_fetched += size
        self.batch_size = largest or self.batch_size
        lease.settle(size)
        return largest > 0 or is_overtaken

    def on_failure(self, entry: PartitionFetch, error: KafkaError) -> None:
        state = entry.state
        if not entry.is_current:
            return
        self._assignment.to_fetch.add(state)
        self.retries += 1
        self._replicas.forget(state)
        state.retries.note_failure(self._backoff)
        # Java also retries an unknown server error, which brokers give for passing trouble.
        if is_retriable(error) or getattr(error, "code", 0) == ErrorCode.UNKNOWN_SERVER_ERROR:
            level = logging.WARNING if state.retries.failures == 10 else logging.DEBUG
            logger.log(level, "Fetching %s keeps being retried: %s", state.partition, error)
            self._router.metadata.request_update()
        else:
            self._assignment.fail(state, error)

    def _note_passed_over(self, channel: Channel, room: int) -> None:
        """Have more asked for where the next batch does not fit the partition's limit.

        A broker sends such a batch only as the first of a reply, and says nothing of the others.
        """
        most = self._settings["max_partition_fetch_bytes"]
        for partition in channel.behind:
            entry = channel.asked[partition]
            limit = entry.position.max_bytes
            if limit <= room and limit < most and entry.is_current:
                entry.buffer.note_too_small(limit)
                self._assignment.to_fetch.add(entry.state)

    def _on_data(self, entry: PartitionFetch, data: PartitionData, lease: Lease) -> int:
        """Return the size of the largest batch, or 0 if none was of use."""
        state, buffer = entry.state, entry.buffer
        buffer.mark_validated(entry.position.leader_epoch)
        state.note_ends(data.high_watermark, data.last_stable_offset)
        if data.preferred_read_replica >= 0:
            self._prefer(entry, data.preferred_read_replica)
        if data.records or data.preferred_read_replica < 0:
            state.retries.note_success()
        if not data.records:
            buffer.set_starved_since(None)
            return 0
        end, largest, last, damage = 0, 0, None, None
        try:
            for last in read_batches(data.records):
                end += last.size
                if last.size > largest:
                    largest = last.size
        except CorruptRecordError as error:
            damage = error
        if last is not None and last.last_offset >= buffer.next_offset:
            is_filtered = self._settings["isolation_level"] == "read_committed"
            aborted = data.aborted_transactions if is_filtered else None
            buffer.append(CompletedFetch(data.records[:end], aborted, lease), last)
            self._assignment.mark_buffered(state)
        else:
            largest = 0
            if damage is None:
                self._on_no_progress(state)
        if damage is not None:
            self._assignment.fail(state, corruption(state.partition, buffer.next_offset, damage))
        return largest

    def _prefer(self, entry: PartitionFetch, node_id: int) -> None:
        node = self._router.metadata.snapshot.brokers.get(node_id)
        self._on_redirect(entry.state)
        if node is None or self._router.pool.error(node):
            # The leader sends no records along with its advice, so asking again at once would spin.
            entry.state.retries.pause(self._backoff.delay(1))
            self._router.metadata.request_update()
        self._replicas.prefer(entry.state, node_id, entry.position.leader_epoch)

    def _on_redirect(self, state: PartitionState) -> None:
        """Another broker is asked at once, unless brokers keep pointing at each other."""
        state.retries.note_failure(self._backoff if state.retries.failures > 1 else None)

    def _on_no_progress(self, state: PartitionState) -> None:
        """A reply was cut before its first batch ended. Once is no harm; for ever would stall."""
        if state.buffer.starved_since is None:
            state.buffer.set_starved_since(now())
            return
        state.retries.pause(self._backoff.delay(1))
        if now() - state.buffer.starved_since > self._router.request_timeout:
            cause = "the broker keeps sending only a part of the batch"
            self._assignment.fail(
                state, corruption(state.partition, state.buffer.next_offset, cause)
            )

    def _on_error(
        self, entry: PartitionFetch, data: PartitionData, response: FetchResponse
    ) -> None:
        state, hint = entry.state, data.current_leader
        offset = entry.buffer.next_offset
        error = BrokerError.from_code(data.error_code, f"Fetching {state.partition} at {offset}")
        if isinstance(error, OffsetOutOfRangeError):
            (error.topic, error.partition), error.offset = state.partition, offset
            self._on_out_of_range(entry, error)
        elif error.code == ErrorCode.CORRUPT_MESSAGE:
            cause = "the broker finds its log damaged there"
            self._assignment.fail(state, corruption(state.partition, offset, cause))
        elif hint.leader_id >= 0 and self._router.metadata.hint_leader(
            *state.partition, hint.leader_id, hint.leader_epoch, response.node_endpoints
        ):
            self._replicas.forget(state)
            self._on_redirect(state)
        else:
            self.on_failure(entry, error)

    def _on_out_of_range(self, entry: PartitionFetch, error: BrokerError) -> None:
        state = entry.state
        leader = self._router.metadata.snapshot.leader(*state.partition)
        if entry.is_follower or leader is None or leader.epoch != entry.position.leader_epoch:
            self._replicas.forget(state)  # Only the present leader can say that an offset is gone.
        elif not entry.buffer.fetches:  # Those are read first; this error will then come again.
            self._reset.on_out_of_range(state, error)
        if state.buffer.error is None:
            # Retention may overtake a new position too, again and again.
            state.retries.note_failure(self._backoff)
