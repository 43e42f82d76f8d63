"""What `metrics()` returns: totals since `start()`, and the levels at that moment."""

from collections.abc import Mapping
from dataclasses import dataclass

from .types import TopicPartition

__all__ = ["ConsumerMetrics", "NetworkMetrics", "ProducerMetrics", "ShareConsumerMetrics"]


@dataclass(frozen=True, slots=True, kw_only=True)
class NetworkMetrics:
    """The figures of a connection pool. Those who share a `Client` share these too.

    Latency runs from writing a request to reading its reply, so it includes a fetch's long poll.
    """

    connections: int
    """The connections that are open now."""
    requests: int
    requests_in_flight: int
    bytes_sent: int
    bytes_received: int
    request_latency_avg_ms: float
    request_latency_max_ms: float
    throttle_time_ms: float
    """The total of the pauses that brokers have asked for, to enforce quotas."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProducerMetrics:
    """A producer's figures. "Sent" means acknowledged, or with `acks=0` written to the socket."""

    records_sent: int
    records_failed: int
    records_pending: int
    """The records that are queued or in flight."""
    batches_sent: int
    bytes_sent: int
    """The size of those batches, after compression."""
    retries: int
    """How often a batch had to be sent again."""
    splits: int
    """How often a batch was halved because it was too large for its topic."""
    buffer_used_bytes: int
    """How much of `buffer_memory` the pending records take."""
    buffer_total_bytes: int
    """The value of the setting `buffer_memory`."""
    waiting_sends: int
    """Calls of `send` that wait for memory or metadata."""
    network: NetworkMetrics


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerMetrics:
    """A consumer's figures. "Consumed" means handed to the application."""

    records_consumed: int
    records_skipped: int
    """The records that were skipped because of `on_deserialization_error`."""
    bytes_fetched: int
    """The size of the batches fetched, before decompression."""
    errors: int
    """How often a read raised."""
    retries: int
    """How often a partition's fetch failed."""
    commits: int
    commits_failed: int
    rebalances: int
    assigned_partitions: int
    lag: Mapping[TopicPartition, int]
    """Each partition's records that are not finished: the unread, and those being worked on."""
    handlers_running: int = 0
    """Calls of a handler that are under way, with threads that have outlived their timeout."""
    records_retried: int = 0
    """How often a record was tried again in place, or was written to a retry topic."""
    records_dead_lettered: int = 0
    """The records that were written to the dead-letter topic."""
    oldest_unfinished_age_s: float = 0.0
    """How long ago the oldest unfinished record was read, or zero if there is none."""
    buffer_used_bytes: int
    """The bytes that are fetched and unread, or set aside for fetches in flight."""
    buffer_total_bytes: int
    """The limit on `buffer_used_bytes`, from the setting `fetch_buffer_bytes`."""
    network: NetworkMetrics


@dataclass(frozen=True, slots=True, kw_only=True)
class ShareConsumerMetrics:
    """A share consumer's figures. A record counts as settled once a broker has confirmed that.

    Lag belongs to the whole group, and `Admin.group_lag` gives it.
    """

    records_consumed: int
    """Deliveries that were handed to the application."""
    records_skipped: int
    """The records that were skipped because of `on_deserialization_error`."""
    records_accepted: int
    records_released: int
    """The records that the application released, failed on, or did not get to."""
    records_rejected: int
    records_held: int
    """The records that are acquired and not yet settled."""
    locks_renewed: int
    acknowledgements_failed: int
    """Records whose settlement or renewal was refused or lost."""
    bytes_fetched: int
    """The size of the batches fetched, before decompression."""
    errors: int
    """How often a read raised."""
    retries: int
    """How often a fetch failed."""
    rebalances: int
    assigned_partitions: int
    handlers_running: int
    """Calls of a handler that are under way, with threads that have outlived their timeout."""
    records_retried: int
    """How often a record failed in `process`, and was to be delivered again."""
    records_dead_lettered: int
    """The records that were written to the dead-letter topic."""
    oldest_unfinished_age_s: float
    """How long ago the oldest held record was acquired, or zero if there is none."""
    network: NetworkMetrics
