"""Puts a fetch response into the partitions' buffers, and acts on its errors."""

import logging
from typing import NamedTuple

from .._cluster.routing import Router, is_retriable
from .._codes import ErrorCode
from .._config.consumer import ConsumerSettings
from .._protocol.messages.fetch import FetchResponse, PartitionData
from .._records.batch import read_batches
from .._runtime.waiting import now
from ..errors import BrokerError, CorruptRecordError, KafkaError, OffsetOutOfRangeError
from ..types import TopicPartition
from .buffer import Chunk, Lease, PartitionBuffer
from .positions import PartitionState, Positions, Replica, Target

logger = logging.getLogger("aiokafkalite")


class Asked(NamedTuple):
    """One partition of a fetch, as things stood when it was sent."""

    state: PartitionState
    buffer: PartitionBuffer
    leader_epoch: int
    is_follower: bool


def corruption(
    partition: TopicPartition, offset: int, cause: object, next_batch: int | None = None
) -> CorruptRecordError:
    way_on = "past it" if next_batch is None else f"to {next_batch}"
    return CorruptRecordError(
        f"Cannot read {partition} at offset {offset}: {cause}. Seek {way_on} to go on",
        topic=partition.topic,
        partition=partition.partition,
        offset=offset,
    )


class Intake:
    def __init__(self, router: Router, positions: Positions, settings: ConsumerSettings) -> None:
        self.bytes_fetched = 0
        self.retries = 0
        self._router = router
        self._positions = positions
        self._settings = settings
        self._backoff = router.backoff()

    def on_response(self, response: FetchResponse, asked: list[Asked], lease: Lease) -> int:
        """Return how many bytes of records the response holds."""
        by_name = {entry.state.partition: entry for entry in asked}
        names = {entry.state.topic_id: entry.state.partition.topic for entry in asked}
        size = 0
        for topic in response.responses:
            name = topic.topic or names.get(topic.topic_id, "")
            for data in topic.partitions:
                size += len(data.records or b"")
                entry = by_name.pop(TopicPartition(name, data.partition_index), None)
                if entry is None or entry.buffer is not entry.state.buffer:
                    continue  # Sought or revoked since.
                if data.error_code:
                    self._on_error(entry, data, response)
                else:
                    self._on_data(entry, data, lease)
        for entry in by_name.values():  # A session leaves out those with no news.
            entry.state.failures = 0
        self.bytes_fetched += size
        return size

    def on_failure(self, entry: Asked, error: KafkaError) -> None:
        state = entry.state
        if entry.buffer is not state.buffer:
            return
        self.retries += 1
        state.replica = None
        self._back_off(state)
        # Java also retries an unknown server error, which brokers give for passing trouble.
        if is_retriable(error) or getattr(error, "code", 0) == ErrorCode.UNKNOWN_SERVER_ERROR:
            level = logging.WARNING if state.failures == 10 else logging.DEBUG
            logger.log(level, "Fetching %s keeps being retried: %s", state.partition, error)
            self._router.metadata.request_update()
        else:
            self._positions.fail(state, error)

    def _back_off(self, state: PartitionState) -> None:
        state.failures += 1
        state.retry_at = now() + self._backoff.delay(state.failures)

    def _on_data(self, entry: Asked, data: PartitionData, lease: Lease) -> None:
        state, buffer = entry.state, entry.buffer
        state.failures = 0
        buffer.validated_epoch = entry.leader_epoch
        if data.high_watermark >= 0:
            state.high_watermark = data.high_watermark
        if data.last_stable_offset >= 0:
            state.last_stable_offset = data.last_stable_offset
        if data.preferred_read_replica >= 0:
            self._prefer(entry, data.preferred_read_replica)
        if not data.records:
            state.starved_since = None
            return
        end, last, damage = 0, None, None
        try:
            for last in read_batches(data.records):
                end += last.size
        except CorruptRecordError as error:
            damage = error
        if last is not None and last.last_offset >= buffer.next_offset:
            is_filtered = self._settings["isolation_level"] == "read_committed"
            aborted = data.aborted_transactions if is_filtered else None
            buffer.append(Chunk(data.records[:end], aborted, lease))
            buffer.next_offset, buffer.next_epoch = last.last_offset + 1, last.leader_epoch
            state.fetched_at, state.starved_since = now(), None
            self._positions.stock(state)
        elif damage is None:
            self._on_no_progress(state)
        if damage is not None:
            self._positions.fail(state, corruption(state.partition, buffer.next_offset, damage))

    def _prefer(self, entry: Asked, node_id: int) -> None:
        node = self._router.metadata.snapshot.brokers.get(node_id)
        if node is None or self._router.pool.error(node):
            # The leader sends no records along with its advice, so asking again at once would spin.
            entry.state.retry_at = now() + self._backoff.delay(1)
            self._router.metadata.request_update()
        expires_at = now() + self._settings["metadata_max_age_ms"] / 1000
        entry.state.replica = Replica(node_id, entry.leader_epoch, expires_at)

    def _on_no_progress(self, state: PartitionState) -> None:
        """A reply was cut before its first batch ended. Once is no harm; for ever would stall."""
        if state.starved_since is None:
            state.starved_since = now()
            return
        state.retry_at = now() + self._backoff.delay(1)
        if now() - state.starved_since > self._router.request_timeout:
            cause = "the broker keeps sending only a part of the batch"
            self._positions.fail(
                state, corruption(state.partition, state.buffer.next_offset, cause)
            )

    def _on_error(self, entry: Asked, data: PartitionData, response: FetchResponse) -> None:
        state, hint = entry.state, data.current_leader
        offset = entry.buffer.next_offset
        error = BrokerError.from_code(data.error_code, f"Fetching {state.partition} at {offset}")
        if isinstance(error, OffsetOutOfRangeError):
            (error.topic, error.partition), error.offset = state.partition, offset
            self._on_out_of_range(entry, error)
        elif error.code == ErrorCode.CORRUPT_MESSAGE:
            cause = "the broker finds its log damaged there"
            self._positions.fail(state, corruption(state.partition, offset, cause))
        elif hint.leader_id >= 0 and self._router.metadata.hint_leader(
            *state.partition, hint.leader_id, hint.leader_epoch, response.node_endpoints
        ):
            state.replica = None
        else:
            self.on_failure(entry, error)

    def _on_out_of_range(self, entry: Asked, error: BrokerError) -> None:
        state, policy = entry.state, self._settings["auto_offset_reset"]
        leader = self._router.metadata.snapshot.leader(*state.partition)
        if entry.is_follower or leader is None or leader.epoch != entry.leader_epoch:
            # Only the present leader can say that an offset is gone.
            state.replica = None
            self._back_off(state)
        elif entry.buffer.chunks:
            # What was fetched before is read first; this error will then come again.
            self._back_off(state)
        elif policy == "none":
            self._positions.fail(state, error)
        else:
            logger.warning(
                "Offset %d of %s is not in the log, perhaps because retention deleted unread "
                "records; going on from the %s offset, as auto_offset_reset says",
                entry.buffer.next_offset,
                state.partition,
                policy,
            )
            self._positions.look_up(state, Target[policy.upper()])
            # Retention may overtake the new position too, again and again.
            self._back_off(state)
