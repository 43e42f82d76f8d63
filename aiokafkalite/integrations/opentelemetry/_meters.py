"""Feeds a client's `metrics()` to OpenTelemetry instruments.

They are pushed from the loop. An observable's callback would read the client from the SDK's own
thread, and only the first client's callback would be registered.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from opentelemetry.metrics import Counter, Meter, UpDownCounter

Place: TypeAlias = tuple[str, int | None] | tuple[str, int | None, str]
"""A topic, a partition if it is known, and the type of an error if there was one."""


class Figure(NamedTuple):
    name: str
    unit: str
    read: Callable[[Any], int | Mapping[Place, int]]
    is_level: bool = False


_BUFFER = Figure("aiokafkalite.buffer.usage", "By", attrgetter("buffer_used_bytes"), is_level=True)

PRODUCER_FIGURES = (
    Figure("aiokafkalite.producer.failed", "{message}", attrgetter("records_failed")),
    Figure("aiokafkalite.producer.pending", "{message}", attrgetter("records_pending"), True),
    Figure("aiokafkalite.producer.io", "By", attrgetter("bytes_sent")),
    Figure("aiokafkalite.producer.retries", "{retry}", attrgetter("retries")),
    _BUFFER,
)
_READING_FIGURES = (
    Figure("aiokafkalite.consumer.skipped", "{message}", attrgetter("records_skipped")),
    Figure("aiokafkalite.consumer.io", "By", attrgetter("bytes_fetched")),
    Figure("aiokafkalite.consumer.retries", "{retry}", attrgetter("retries")),
    Figure("aiokafkalite.consumer.rebalances", "{rebalance}", attrgetter("rebalances")),
    Figure("aiokafkalite.consumer.handlers", "{handler}", attrgetter("handlers_running"), True),
    Figure("aiokafkalite.consumer.retried", "{message}", attrgetter("records_retried")),
    Figure("aiokafkalite.consumer.dead_lettered", "{message}", attrgetter("records_dead_lettered")),
)
CONSUMER_FIGURES = (
    *_READING_FIGURES,
    Figure("aiokafkalite.consumer.errors", "{error}", lambda m: m.errors + m.commits_failed),
    Figure("aiokafkalite.consumer.lag", "{message}", attrgetter("lag"), True),
    _BUFFER,
)
SHARE_CONSUMER_FIGURES = (
    *_READING_FIGURES,
    Figure("aiokafkalite.consumer.errors", "{error}", attrgetter("errors")),
    Figure("aiokafkalite.share.accepted", "{message}", attrgetter("records_accepted")),
    Figure("aiokafkalite.share.released", "{message}", attrgetter("records_released")),
    Figure("aiokafkalite.share.rejected", "{message}", attrgetter("records_rejected")),
    Figure("aiokafkalite.share.renewed", "{message}", attrgetter("locks_renewed")),
    Figure("aiokafkalite.share.failed", "{message}", attrgetter("acknowledgements_failed")),
    Figure("aiokafkalite.share.held", "{message}", attrgetter("records_held"), True),
)


def _instrument(meter: Meter, figure: Figure) -> Counter | UpDownCounter:
    if figure.is_level:
        return meter.create_up_down_counter(figure.name, figure.unit)
    return meter.create_counter(figure.name, figure.unit)


class Meters:
    def __init__(
        self, meter: Meter, figures: tuple[Figure, ...], attributes: Mapping[str, str | int]
    ) -> None:
        self._attributes = attributes
        self._instruments = {figure: _instrument(meter, figure) for figure in figures}
        self._latency = meter.create_gauge("aiokafkalite.request.latency.avg", "s")
        self._age = meter.create_gauge("aiokafkalite.consumer.oldest_unfinished.age", "s")
        self._reported: dict[Figure, Mapping[Any, int]] = {figure: {} for figure in figures}

    def report(self, metrics: Any, *, is_last: bool = False) -> None:
        """Add what has changed. Levels sum over clients, so one that stops takes its own back."""
        for figure, instrument in self._instruments.items():
            reading = 0 if is_last and figure.is_level else figure.read(metrics)
            values: Mapping[Any, int] = {None: reading} if isinstance(reading, int) else reading
            before, self._reported[figure] = self._reported[figure], dict(values)
            for place in values.keys() | before.keys():
                if (value := values.get(place, 0)) != before.get(place):
                    instrument.add(value - before.get(place, 0), self._attributes_at(place))
        if hasattr(metrics, "oldest_unfinished_age_s"):
            self._age.set(0 if is_last else metrics.oldest_unfinished_age_s, self._attributes)
        self._latency.set(metrics.network.request_latency_avg_ms / 1000, self._attributes)

    def _attributes_at(self, place: Place | None) -> Mapping[str, str | int]:
        names = "messaging.destination.name", "messaging.destination.partition.id", "error.type"
        known = zip(names, place or (), strict=False)
        return {**self._attributes, **{name: str(part) for name, part in known if part is not None}}
