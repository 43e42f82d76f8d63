"""A `prometheus_client` collector of clients' `metrics()`. It does nothing until it is scraped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from .._admin.admin import Admin
from .._client import BaseClient, Client
from .._consumer.consumer import Consumer
from .._optional import require
from .._producer.producer import Producer
from .._share.consumer import ShareConsumer
from ..errors import ArgumentTypeError
from ..sync._client import BaseClient as BlockingClient
from ._service import KafkaService

require("prometheus_client", "prometheus")

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric  # noqa: E402
from prometheus_client.registry import Collector  # noqa: E402

__all__ = ["KafkaCollector"]

_Client: TypeAlias = (
    Producer[Any, Any] | Consumer[Any, Any] | ShareConsumer[Any, Any] | Admin | Client
)
_Samples: TypeAlias = dict[tuple[str, ...], list[float]]


class _Figure(NamedTuple):
    field: str
    name: str
    """A counter's ends in `_total`."""
    text: str
    scale: float = 1


_LAG = _Figure("lag", "lag", "Records that are not finished")
_AGE = _Figure(
    "oldest_unfinished_age_s",
    "oldest_unfinished_age_seconds",
    "How long ago the oldest unfinished record was read",
)
_READING = [
    _Figure("records_consumed", "records_consumed_total", "Records handed over"),
    _Figure("records_skipped", "records_skipped_total", "Bad records that were passed over"),
    _Figure("records_retried", "records_retried_total", "Further attempts at records"),
    _Figure("records_dead_lettered", "records_dead_lettered_total", "Dead letters written"),
    _Figure("bytes_fetched", "fetched_bytes_total", "Bytes fetched, before decompression"),
    _Figure("errors", "errors_total", "Reads that raised"),
    _Figure("retries", "fetch_retries_total", "Fetches of a partition that failed"),
    _Figure("rebalances", "rebalances_total", "Assignments received"),
    _Figure("assigned_partitions", "assigned_partitions", "Partitions owned"),
    _Figure("handlers_running", "handlers_running", "Calls of a handler under way"),
    _AGE,
]
_FIGURES = {
    ("consumer", ("group", "topic", "partition")): [_LAG],
    ("consumer", ("group", "client_id")): [
        *_READING,
        _Figure("commits", "commits_total", "Commits that succeeded"),
        _Figure("commits_failed", "commits_failed_total", "Commits that failed"),
        _Figure("buffer_used_bytes", "buffer_used_bytes", "Memory of fetched records"),
    ],
    ("share_consumer", ("group", "client_id")): [
        *_READING,
        _Figure("records_accepted", "records_accepted_total", "Acceptances confirmed"),
        _Figure("records_released", "records_released_total", "Releases confirmed"),
        _Figure("records_rejected", "records_rejected_total", "Rejections confirmed"),
        _Figure("locks_renewed", "locks_renewed_total", "Renewals of a record's lock"),
        _Figure("acknowledgements_failed", "acknowledgements_failed_total", "Refused or lost"),
        _Figure("records_held", "records_held", "Records acquired and not yet settled"),
    ],
    ("producer", ("client_id",)): [
        _Figure("records_sent", "records_sent_total", "Records acknowledged"),
        _Figure("records_failed", "records_failed_total", "Records that failed"),
        _Figure("bytes_sent", "sent_bytes_total", "Bytes acknowledged, after compression"),
        _Figure("retries", "retries_total", "Batches sent again"),
        _Figure("records_pending", "records_pending", "Records queued or in flight"),
        _Figure("buffer_used_bytes", "buffer_used_bytes", "Memory of pending records"),
        _Figure("waiting_sends", "waiting_sends", "Sends that wait for memory or metadata"),
    ],
    ("network", ("client_id",)): [
        _Figure("requests", "requests_total", "Requests sent"),
        _Figure("throttle_time_ms", "throttled_seconds_total", "Pauses asked by brokers", 0.001),
        _Figure("connections", "connections", "Open connections"),
        _Figure("requests_in_flight", "requests_in_flight", "Requests without an answer yet"),
    ],
}


class KafkaCollector(Collector):
    """Reports producers, consumers, admins, shared clients and whatever a `KafkaService` runs.

    Register one in each registry, as in `REGISTRY.register(KafkaCollector(service))`. Any thread
    may scrape it. Clients with the same labels are added up.
    """

    def __init__(
        self, *clients_or_services: _Client | BlockingClient[Any] | KafkaService[Any, Any]
    ) -> None:
        for source in clients_or_services:
            if not isinstance(source, BaseClient | BlockingClient | KafkaService):
                raise ArgumentTypeError(
                    "KafkaCollector takes clients and KafkaServices, each as an argument of its "
                    f"own, not {type(source).__name__}"
                )
        self._sources = clients_or_services

    def describe(self) -> Iterable[Metric]:
        """Name the metrics, without reading any client."""
        return _families({})

    def collect(self) -> Iterable[Metric]:
        """Read each client's `metrics()`."""
        clients: dict[_Client, None] = {}
        for source in self._sources:
            held = source._current() if isinstance(source, BlockingClient) else source
            members = held._clients() if isinstance(held, KafkaService) else [held]
            clients.update(dict.fromkeys(members))
        readings: dict[tuple[str, _Figure], _Samples] = defaultdict(lambda: defaultdict(list))
        for kind, figure, labels, value in _read(clients):
            readings[kind, figure][labels].append(value)
        return _families(readings)


def _read(clients: Iterable[_Client]) -> Iterator[tuple[str, _Figure, tuple[str, ...], float]]:
    snapshots: dict[object, tuple[str, dict[str, str], Any]] = {}
    for client in clients:
        metrics: Any = client.metrics()
        labels = {"client_id": client._settings["client_id"]}
        if isinstance(client, Consumer):
            group = labels["group"] = client._settings["group_id"] or ""
            snapshots[client] = "consumer", labels, metrics
            for (topic, partition), lag in metrics.lag.items():
                yield "consumer", _LAG, (group, topic, str(partition)), lag
        elif isinstance(client, ShareConsumer):
            labels["group"] = client._settings["group_id"]
            snapshots[client] = "share_consumer", labels, metrics
        elif isinstance(client, Producer):
            snapshots[client] = "producer", labels, metrics
        # Those who share a Client have the same figures for it, which count once.
        owner = client._shared or client
        network = getattr(metrics, "network", metrics)
        snapshots[owner, "pool"] = "network", {"client_id": owner._settings["client_id"]}, network
    for kind, labels, metrics in snapshots.values():
        names = tuple(sorted(labels, reverse=True))
        for figure in _FIGURES[kind, names]:
            values = tuple(labels[name] for name in names)
            yield kind, figure, values, getattr(metrics, figure.field) * figure.scale


def _families(readings: dict[tuple[str, _Figure], _Samples]) -> Iterator[Metric]:
    for (kind, names), figures in _FIGURES.items():
        for figure in figures:
            make = CounterMetricFamily if figure.name.endswith("_total") else GaugeMetricFamily
            family = make(f"aiokafkalite_{kind}_{figure.name}", figure.text, labels=names)
            for labels, values in readings.get((kind, figure), {}).items():
                family.add_metric(labels, max(values) if figure is _AGE else sum(values))
            yield family
