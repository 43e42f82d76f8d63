"""The traced consumer."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from opentelemetry import context, propagate, trace
from opentelemetry.metrics import MeterProvider

from ..._clock import monotonic
from ..._consumer.arguments import ToCommit
from ..._consumer.consumer import Consumer, K, V
from ..._consumer.process.calls import Attempt
from ..._records.public import ConsumerRecord
from ..._runtime.hooks import call
from ...types import Timeout
from ._meters import CONSUMER_FIGURES, Figure
from ._telemetry import Operation, Telemetry

_MAX_LINKS = 128
"""The most that the SDK keeps by default."""


class TracedConsumer(Consumer[K, V]):
    """A `Consumer` with metrics, and spans for polls, commits and each call of a handler.

    A record's span continues the trace in its headers.
    """

    __module__ = "aiokafkalite.integrations.opentelemetry"

    if not TYPE_CHECKING:  # Type checkers, like `inspect`, go on seeing the inherited signature.

        @functools.wraps(Consumer.__init__, assigned=())
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            count = self._assignment.consumed
            consumed = Figure("messaging.client.consumed.messages", "{message}", lambda _: count())
            self._telemetry = Telemetry(
                self._lifecycle, self._settings, (consumed, *CONSUMER_FIGURES), self.metrics
            )

    _telemetry: Telemetry

    def with_providers(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """Report to these rather than to the global providers. Call it before `start()`."""
        self._telemetry.use_providers(tracer_provider, meter_provider)
        return self

    @contextlib.contextmanager
    def span(self, record: ConsumerRecord[Any, Any]) -> Iterator[trace.Span]:
        """Give a record from `async for` or `poll` the span that `process` would."""
        parent = _carried(record)
        links = _links([parent])
        operation = self._telemetry.begin("process", record.topic, {}, parent, links)
        operation.locate(record.partition, record.offset)
        token = context.attach(parent)  # For its baggage.
        try:
            with operation.current() as span:
                yield span
        finally:
            context.detach(token)

    async def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Do as `Consumer.poll` does. If records come, a span links to their traces."""
        began_at = monotonic()
        records = await super().poll(timeout, max_records)
        if records:
            self._begin_batch("poll", records, monotonic() - began_at).end()
        return records

    async def commit_sync(self, offsets: ToCommit = None, timeout: Timeout | None = None) -> None:
        """Do as `Consumer.commit_sync` does, in a span."""
        with self._telemetry.begin("commit", None, {}).current():
            await super().commit_sync(offsets, timeout)

    def _wrapped(self, attempt: Attempt) -> Attempt:
        async def traced(record: ConsumerRecord[K, V]) -> None:
            with self.span(record):
                await call(attempt, record)

        return traced

    def _wrapped_batch(self, attempt: Attempt) -> Attempt:
        async def traced(records: list[ConsumerRecord[K, V]]) -> None:
            with self._begin_batch("process", records).current():
                await call(attempt, records)

        return traced

    def _begin_batch(
        self, name: str, records: list[ConsumerRecord[K, V]], elapsed: float = 0.0
    ) -> Operation:
        """The span names the topic and the partition if all the records share them."""
        places = {(record.topic, record.partition) for record in records}
        topic = records[0].topic if len({topic for topic, _ in places}) == 1 else None
        details = {"messaging.batch.message_count": len(records)}
        links = _links(map(_carried, records[:_MAX_LINKS]))
        operation = self._telemetry.begin(name, topic, details, links=links, elapsed=elapsed)
        if len(places) == 1:
            operation.locate(records[0].partition)
        return operation


def _carried(record: ConsumerRecord[Any, Any]) -> context.Context:
    carrier = {name: text.decode(errors="replace") for name, text in record.headers if text}
    # From an empty context: a record without one must not join the trace of the start-up.
    return propagate.extract(carrier, context.Context())


def _links(contexts: Iterable[context.Context]) -> list[trace.Link]:
    origins = (trace.get_current_span(each).get_span_context() for each in contexts)
    return [trace.Link(origin) for origin in origins if origin.is_valid]
