"""Checks of what the consumer's calls are given."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

from .._arguments import check_topic
from .._arguments import one_partition as one_partition
from .._arguments import whole_number as whole_number
from .._records.arrow.batch import ArrowBatch
from .._records.public import ConsumerRecord
from ..errors import ArgumentError, ArgumentTypeError
from ..types import OffsetAndMetadata, TopicPartition

Ordering: TypeAlias = Literal["key", "partition", "none"]
Partitions: TypeAlias = TopicPartition | Iterable[TopicPartition]
ToCommit: TypeAlias = (
    Mapping[TopicPartition, int | OffsetAndMetadata]
    | ConsumerRecord[Any, Any]
    | Iterable[ConsumerRecord[Any, Any]]
    | ArrowBatch
    | None
)

_YEAR = 366 * 24 * 3600
LISTENER_METHODS = ("on_partitions_assigned", "on_partitions_revoked", "on_partitions_lost")


def some_partitions(value: object) -> list[TopicPartition]:
    """Accept one partition, or a collection of them."""
    is_one = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str)
    if is_one or isinstance(value, str) or not isinstance(value, Iterable):
        return [one_partition(value)]
    return list(dict.fromkeys(map(one_partition, value)))


def topic_names(value: object) -> list[str]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [check_topic(value)]
    return [check_topic(name) for name in value]


def topic_pattern(value: str | re.Pattern[str]) -> re.Pattern[str]:
    if not isinstance(getattr(value, "pattern", value), str):
        raise ArgumentTypeError(f"pattern must be a str, not {type(value).__name__}")
    try:
        return re.compile(value)
    except re.error as error:
        raise ArgumentError(f"pattern {value!r} is not a regular expression: {error}") from None


def check_listener(listener: object) -> None:
    is_listener = any(callable(getattr(listener, name, None)) for name in LISTENER_METHODS)
    if listener is not None and (isinstance(listener, type) or not is_listener):
        raise ArgumentTypeError(
            f"listener must be an object with one or more of {', '.join(LISTENER_METHODS)}"
        )


def duration(value: object, name: str) -> float:
    """Return a delay or a time limit, which must end, as seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise ArgumentTypeError(
            f"{name} must be seconds or a timedelta, not {type(value).__name__}"
        )
    if not 0 <= seconds <= _YEAR:
        raise ArgumentError(f"{name} must be from zero seconds to a year, not {value}")
    return seconds


def timeout_in_milliseconds(value: object) -> float:
    """Return aiokafka's `timeout_ms=` as seconds."""
    if not isinstance(value, int | float):
        raise ArgumentTypeError(f"timeout_ms must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ArgumentError(f"timeout_ms must be zero or more, not {value}")
    return value / 1000


def milliseconds(when: object) -> int:
    if isinstance(when, datetime):
        when = round(when.timestamp() * 1000)
    return whole_number(when, "A timestamp, in milliseconds since the epoch,")
