"""What the traced producer and consumer share: providers, spans and the reporting of metrics."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, Meter, MeterProvider, get_meter

from ..._clock import monotonic
from ..._config.client import ClientSettings, parse_address
from ..._runtime.lifecycle import Core, Lifecycle, State
from ..._version import __version__
from ...errors import ClientStateError
from ._meters import Figure, Meters

_PARTITION = "messaging.destination.partition.id"
_SCOPE = "aiokafkalite"
_REPORT_INTERVAL = 1.0
_LABELS_KEPT = 1024
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
_TYPES = {"send": "send", "poll": "receive", "process": "process", "commit": "settle"}
_KINDS = {"send": trace.SpanKind.PRODUCER, "process": trace.SpanKind.CONSUMER}

Attributes = Mapping[str, str | int | bool]


class Operation:
    """A span, and the histogram that gets its duration."""

    __slots__ = ("_began_at", "_durations", "_labels", "span")

    def __init__(
        self, span: trace.Span, durations: Histogram, labels: Attributes, began_at: float
    ) -> None:
        self.span = span
        self._durations = durations
        self._labels = labels
        self._began_at = began_at

    def locate(self, partition: int, offset: int = -1) -> None:
        """Say where the record is. With acks=0 its offset is unknown."""
        label = str(partition)
        self._labels = {**self._labels, _PARTITION: label}
        if self.span.is_recording():
            self.span.set_attribute(_PARTITION, label)
            if offset >= 0:
                self.span.set_attribute("messaging.kafka.offset", offset)

    def end(self, error: BaseException | None = None) -> None:
        if error is not None:
            self._labels = {**self._labels, "error.type": type(error).__name__}
            self.span.set_attribute("error.type", type(error).__name__)
            self.span.set_status(trace.StatusCode.ERROR, str(error))
        self._durations.record(monotonic() - self._began_at, self._labels)
        self.span.end()

    @contextlib.contextmanager
    def current(self, *, ends: bool = True) -> Iterator[trace.Span]:
        """Make the span current. An exception ends it, even without `ends`."""
        try:
            with trace.use_span(self.span, set_status_on_exception=False):
                yield self.span
        except BaseException as error:
            self.end(error)
            raise
        if ends:
            self.end()


class Telemetry:
    """Makes a client's spans, and reports its metrics from its start until it has stopped."""

    def __init__(
        self,
        lifecycle: Lifecycle[Core],
        settings: ClientSettings,
        figures: tuple[Figure, ...],
        read_metrics: Callable[[], object],
    ) -> None:
        self._lifecycle = lifecycle
        self._figures = figures
        self._read_metrics = read_metrics
        self._operation = "poll" if "group_id" in settings else "send"
        server = parse_address((settings["bootstrap_servers"] or [""])[0])
        self._identity: dict[str, str | int] = {
            "messaging.system": "kafka",
            "messaging.client.id": settings["client_id"],
            "server.address": server.host,
            "server.port": server.port,
        }
        if group_id := settings.get("group_id"):
            self._identity["messaging.consumer.group.name"] = str(group_id)
        self._tracer_provider: trace.TracerProvider | None = None
        self._meter_provider: MeterProvider | None = None
        self._meters: Meters | None = None
        """There while metrics are being reported."""
        self._labels = lru_cache(_LABELS_KEPT)(self._make_labels)
        lifecycle.changed.listen(self._on_state_change)

    def use_providers(
        self, tracer_provider: trace.TracerProvider | None, meter_provider: MeterProvider | None
    ) -> None:
        if self._lifecycle.state is not State.NEW:
            raise ClientStateError("Call with_providers() before start()")
        self._tracer_provider, self._meter_provider = tracer_provider, meter_provider

    @cached_property
    def _tracer(self) -> trace.Tracer:
        return trace.get_tracer(_SCOPE, __version__, self._tracer_provider)

    @cached_property
    def _meter(self) -> Meter:
        return get_meter(_SCOPE, __version__, self._meter_provider)

    @cached_property
    def _durations(self) -> dict[bool, Histogram]:
        """By whether the operation is the application's handling of a record."""
        names = {False: "messaging.client.operation.duration", True: "messaging.process.duration"}
        return {
            key: self._meter.create_histogram(
                name, "s", explicit_bucket_boundaries_advisory=_BUCKETS
            )
            for key, name in names.items()
        }

    def begin(
        self,
        name: str,
        topic: str | None,
        details: Attributes,
        parent: Context | None = None,
        links: Sequence[trace.Link] = (),
        elapsed: float = 0.0,
    ) -> Operation:
        labels = self._labels(name, topic)
        span = self._tracer.start_span(
            name if topic is None else f"{name} {topic}",
            parent,
            _KINDS.get(name, trace.SpanKind.CLIENT),
            {**labels, **details},
            links,
            time.time_ns() - round(elapsed * 1e9) if elapsed else None,
        )
        return Operation(span, self._durations[name == "process"], labels, monotonic() - elapsed)

    def _make_labels(self, name: str, topic: str | None) -> Attributes:
        labels = self._identity | {
            "messaging.operation.name": name,
            "messaging.operation.type": _TYPES[name],
        }
        if topic is not None:
            labels["messaging.destination.name"] = topic
        return labels

    def _on_state_change(self) -> None:
        state = self._lifecycle.state
        if state is State.RUNNING:
            labels = self._identity | {"messaging.operation.name": self._operation}
            self._meters = Meters(self._meter, self._figures, labels)
            self._lifecycle.host.spawn(self._report_forever)
        elif state in (State.NEW, State.STOPPED) and self._meters is not None:
            meters, self._meters = self._meters, None
            meters.report(self._read_metrics(), is_last=True)

    async def _report_forever(self) -> None:
        while self._meters is not None:
            self._meters.report(self._read_metrics())
            await asyncio.sleep(_REPORT_INTERVAL)
