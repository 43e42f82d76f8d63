"""What the traced producer and consumer share: providers, spans and the reporting of metrics."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, Meter, MeterProvider, get_meter

from ..._client import BaseClient
from ..._lifecycle import State
from ..._runtime.waiting import now
from ..._version import __version__
from ...errors import ClientStateError
from ._meters import Figure, Meters

_SCOPE = "aiokafkalite"
_REPORT_INTERVAL = 1.0
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
_TYPES = {"send": "send", "poll": "receive", "process": "process", "commit": "settle"}
_KINDS = {"send": trace.SpanKind.PRODUCER, "process": trace.SpanKind.CONSUMER}

Attributes = Mapping[str, str | int | bool]


class Operation:
    """A span, and the histogram that gets its duration."""

    def __init__(
        self, span: trace.Span, durations: Histogram, labels: Attributes, began_at: float
    ) -> None:
        self.span = span
        self._durations = durations
        self._labels = dict(labels)
        self._began_at = began_at

    def end(self, error: BaseException | None = None) -> None:
        if error is not None:
            self._labels["error.type"] = type(error).__name__
            self.span.set_attribute("error.type", type(error).__name__)
            self.span.set_status(trace.StatusCode.ERROR, str(error))
        self._durations.record(now() - self._began_at, self._labels)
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


class Traced(BaseClient):
    _schema: ClassVar[Any]
    _figures: ClassVar[tuple[Figure, ...]]
    _tracer_provider: trace.TracerProvider | None = None
    _meter_provider: MeterProvider | None = None
    _meters: Meters | None = None

    def with_providers(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """Report to these rather than to the global providers. Call it before `start()`."""
        if self._state is not State.NEW:
            raise ClientStateError("Call with_providers() before start()")
        self._tracer_provider, self._meter_provider = tracer_provider, meter_provider
        return self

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

    @cached_property
    def _identity(self) -> dict[str, str]:
        identity = {"messaging.system": "kafka", "messaging.client.id": self._settings["client_id"]}
        if group_id := self._settings.get("group_id"):
            identity["messaging.consumer.group.name"] = group_id
        return identity

    def _read_metrics(self) -> object:
        raise NotImplementedError

    def _begin(
        self,
        name: str,
        topic: str | None,
        details: Attributes,
        parent: Context | None = None,
        links: Sequence[trace.Link] = (),
        elapsed: float = 0.0,
    ) -> Operation:
        labels = self._identity | {
            "messaging.operation.name": name,
            "messaging.operation.type": _TYPES[name],
        }
        if topic is not None:
            labels["messaging.destination.name"] = topic
        span = self._tracer.start_span(
            name if topic is None else f"{name} {topic}",
            parent,
            _KINDS.get(name, trace.SpanKind.CLIENT),
            {**labels, **details},
            links,
            time.time_ns() - round(elapsed * 1e9),
        )
        return Operation(span, self._durations[name == "process"], labels, now() - elapsed)

    async def _open(self) -> None:
        await super()._open()
        operation = "poll" if "group_id" in self._settings else "send"
        labels = self._identity | {"messaging.operation.name": operation}
        self._meters = Meters(self._meter, self._figures, labels)
        self._host.spawn(self._report_forever)

    async def _report_forever(self) -> None:
        while self._meters is not None:
            self._meters.report(self._read_metrics())
            await asyncio.sleep(_REPORT_INTERVAL)

    def _release(self) -> None:
        super()._release()
        meters, self._meters = self._meters, None
        if meters is not None:
            meters.report(self._read_metrics(), is_last=True)


def place(partition: int, offset: int) -> Attributes:
    """Describe where a record is. With acks=0 its offset is unknown."""
    known = {"messaging.kafka.offset": offset} if offset >= 0 else {}
    return {"messaging.destination.partition.id": str(partition), **known}
