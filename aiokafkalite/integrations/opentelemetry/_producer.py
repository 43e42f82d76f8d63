"""The traced producer."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from opentelemetry import context, propagate, trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.propagators.textmap import TextMapPropagator

from ..._producer.arguments import ArrowTable, HeadersLike, plain_headers
from ..._producer.buffer.delivery import Callback, Delivery
from ..._producer.producer import K, Producer, V
from ...errors import DeliveryError
from ...serializers import Raw
from ...types import TopicPartition
from ._meters import PRODUCER_FIGURES, Figure, Place
from ._telemetry import Operation, Telemetry


class TracedProducer(Producer[K, V]):
    """A `Producer` with a span from each send to its acknowledgement, and metrics.

    The span's context goes into the record's headers, replacing any that they carry.
    """

    __module__ = "aiokafkalite.integrations.opentelemetry"

    if not TYPE_CHECKING:  # Type checkers, like `inspect`, go on seeing the inherited signature.

        @functools.wraps(Producer.__init__, assigned=())
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            counts = self._counts = Counter()
            sent = Figure("messaging.client.sent.messages", "{message}", lambda _: counts)
            self._telemetry = Telemetry(
                self._lifecycle, self._settings, (sent, *PRODUCER_FIGURES), self.metrics
            )

    _telemetry: Telemetry
    _counts: Counter[Place]

    def with_providers(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> Self:
        """Report to these rather than to the global providers. Call it before `start()`."""
        self._telemetry.use_providers(tracer_provider, meter_provider)
        return self

    async def send(
        self,
        topic: str,
        value: V | Raw | None = None,
        key: K | Raw | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Delivery:
        """Do as `Producer.send` does, in a span."""
        details = {"messaging.kafka.message.tombstone": True} if value is None else {}
        operation = self._telemetry.begin("send", str(topic), details)
        # As `operation.current` does, but with no generators: this is the path of every record.
        token = context.attach(trace.set_span_in_context(operation.span))
        try:
            delivery = await super().send(
                topic, value, key, partition, timestamp_ms, _stamped(headers), callback=callback
            )
        except BaseException as error:
            if isinstance(error, Exception):
                operation.span.record_exception(error)
            operation.end(error)
            raise
        finally:
            context.detach(token)
        delivery._watch(functools.partial(self._end, operation))
        return delivery

    def _end(
        self, operation: Operation, place: TopicPartition, outcome: int | BaseException
    ) -> None:
        self._count(place, outcome)
        if isinstance(outcome, BaseException):
            operation.locate(place.partition)
            operation.end(outcome)
        else:
            operation.locate(place.partition, outcome)
            operation.end()

    async def send_many(
        self,
        topic: str,
        values: Iterable[V | Raw | None],
        keys: Iterable[K | Raw | None] | None = None,
        *,
        headers: Iterable[HeadersLike | None] | None = None,
        timestamps_ms: Iterable[int | None] | None = None,
        partition: int | None = None,
    ) -> Sequence[Delivery]:
        """Do as `Producer.send_many` does, in one span that all the records carry."""
        operation = self._telemetry.begin("send", str(topic), {})
        with operation.current(ends=False):
            deliveries = await self._core().appender.send_many(
                self._hooks, topic, values, keys, headers, timestamps_ms, partition, _stamped
            )
        operation.span.set_attribute("messaging.batch.message_count", len(deliveries))
        left, error = len(deliveries), None

        def count(place: TopicPartition, outcome: int | BaseException) -> None:
            nonlocal left, error
            left -= 1
            self._count(place, outcome)
            if isinstance(outcome, BaseException):
                error = outcome
            if not left:
                operation.end(error)

        if not deliveries:
            operation.end()
        for delivery in deliveries:
            delivery._watch(count)
        return deliveries

    async def send_arrow(self, topic: str, table: ArrowTable) -> Sequence[Delivery]:
        """Do as `Producer.send_arrow` does, in one span that all the records carry."""
        operation = self._telemetry.begin("send", str(topic), {})
        with operation.current(ends=False):
            added = [(name.encode(), text or b"") for name, text in _stamped(None)]
            stale = propagate.get_global_textmap().fields if added else ()
            appender = self._core().appender.for_table(self._hooks, topic, table)
            deliveries = await appender.send([name.encode() for name in stale], added)
        operation.span.set_attribute("messaging.batch.message_count", len(deliveries))
        left, error = len(deliveries), None

        def count(place: TopicPartition, cause: BaseException | None, records: int) -> None:
            nonlocal left, error
            left, error = left - records, error if cause is None else cause
            self._counts[place if cause is None else (*place, type(cause).__name__)] += records
            if not left:
                operation.end(error)

        if not deliveries:
            operation.end()
        deliveries._watch(count)
        return deliveries

    async def _send_serialized(self, topic: str, *record: Any) -> None:
        try:
            await super()._send_serialized(topic, *record)
        except DeliveryError as error:
            self._counts[topic, error.partition, type(error.cause).__name__] += 1
            raise
        self._counts[topic, None] += 1

    def _count(self, place: TopicPartition, outcome: int | BaseException) -> None:
        is_failure = isinstance(outcome, BaseException)
        self._counts[(*place, type(outcome).__name__) if is_failure else place] += 1


def _stamped(headers: HeadersLike | None) -> tuple[tuple[str, bytes | None], ...]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    kept = plain_headers(headers)
    if kept and carrier:
        stale = _fields(propagate.get_global_textmap())
        kept = [header for header in kept if header[0] not in stale]
    return (*kept, *zip(carrier, map(str.encode, carrier.values()), strict=True))


@functools.lru_cache(1)
def _fields(propagator: TextMapPropagator) -> set[str]:
    return propagator.fields
