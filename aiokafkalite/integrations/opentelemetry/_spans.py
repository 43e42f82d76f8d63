"""The spans of records that were read, by any kind of consumer."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry import context, propagate, trace

from ..._consumer.process.calls import Attempt
from ..._consumer.state.partition import Record
from ..._records.arrow.batch import ArrowBatch
from ..._runtime.hooks import call
from ._telemetry import Operation, Telemetry

_MAX_LINKS = 128
"""The most that the SDK keeps by default."""
_Headers = Iterable[tuple[str, bytes | None]]


@contextlib.contextmanager
def record_span(telemetry: Telemetry, record: Record) -> Iterator[trace.Span]:
    parent, count = _carried(record.headers), record.delivery_count
    details = {} if count is None else {"aiokafkalite.delivery_count": count}
    operation = telemetry.begin("process", record.topic, details, parent, _links([parent]))
    operation.locate(record.partition, record.offset)
    token = context.attach(parent)  # For its baggage.
    try:
        with operation.current() as span:
            yield span
    finally:
        context.detach(token)


def begin_batch(
    telemetry: Telemetry, name: str, records: list[Record] | ArrowBatch, elapsed: float = 0.0
) -> Operation:
    """The span names the topic and the partition if all the records share them."""
    headers: Iterable[_Headers]
    if isinstance(records, ArrowBatch):
        places = {(topic, partition) for topic, partition in records.next_offsets()}
        headers = records._first_headers(_MAX_LINKS)
    else:
        places = {(record.topic, record.partition) for record in records}
        headers = (record.headers for record in records[:_MAX_LINKS])
    some_topic, some_partition = next(iter(places))
    topic = some_topic if len({topic for topic, _ in places}) == 1 else None
    details = {"messaging.batch.message_count": len(records)}
    links = _links(map(_carried, headers))
    operation = telemetry.begin(name, topic, details, links=links, elapsed=elapsed)
    if len(places) == 1:
        operation.locate(some_partition)
    return operation


def in_span(
    span_of: Callable[[Any], contextlib.AbstractContextManager[object]], attempt: Attempt
) -> Attempt:
    async def traced(argument: object) -> None:
        with span_of(argument):
            await call(attempt, argument)

    return traced


def _carried(headers: _Headers) -> context.Context:
    carrier = {name: text.decode(errors="replace") for name, text in headers if text}
    # From an empty context: a record without one must not join the trace of the start-up.
    return propagate.extract(carrier, context.Context())


def _links(contexts: Iterable[context.Context]) -> list[trace.Link]:
    origins = (trace.get_current_span(each).get_span_context() for each in contexts)
    return [trace.Link(origin) for origin in origins if origin.is_valid]
