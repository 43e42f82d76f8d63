"""The traced consumer."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any, Self

from opentelemetry import trace
from opentelemetry.metrics import MeterProvider

from ..._clock import monotonic
from ..._consumer.arguments import ToCommit
from ..._consumer.consumer import Consumer, K, V
from ..._consumer.process.calls import Attempt
from ..._records.arrow.batch import ArrowBatch
from ..._records.public import ConsumerRecord
from ...types import Timeout
from ._meters import CONSUMER_FIGURES, Figure
from ._spans import begin_batch, in_span, record_span
from ._telemetry import Telemetry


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

    def span(
        self, record: ConsumerRecord[Any, Any]
    ) -> contextlib.AbstractContextManager[trace.Span]:
        """Give a record from `async for` or `poll` the span that `process` would."""
        return record_span(self._telemetry, record)

    async def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Do as `Consumer.poll` does. If records come, a span links to their traces."""
        began_at = monotonic()
        records = await super().poll(timeout, max_records)
        if records:
            begin_batch(self._telemetry, "poll", records, monotonic() - began_at).end()
        return records

    async def poll_arrow(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> ArrowBatch:
        """Do as `Consumer.poll_arrow` does. If records come, a span links to their traces."""
        began_at = monotonic()
        batch = await super().poll_arrow(timeout, max_records)
        if batch:
            begin_batch(self._telemetry, "poll", batch, monotonic() - began_at).end()
        return batch

    async def commit_sync(self, offsets: ToCommit = None, timeout: Timeout | None = None) -> None:
        """Do as `Consumer.commit_sync` does, in a span."""
        with self._telemetry.begin("commit", None, {}).current():
            await super().commit_sync(offsets, timeout)

    def _wrapped(self, attempt: Attempt) -> Attempt:
        return in_span(self.span, attempt)

    def _wrapped_batch(self, attempt: Attempt) -> Attempt:
        return in_span(
            lambda records: begin_batch(self._telemetry, "process", records).current(), attempt
        )
