"""The check of records that are given in place of offsets to commit."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from ..errors import ArgumentTypeError
from .arrow.batch import ArrowBatch
from .public import ConsumerRecord


def records_to_commit(offsets: object) -> Iterator[ConsumerRecord[Any, Any]]:
    """Accept one record, a collection of them, or an Arrow batch."""
    if isinstance(offsets, ArrowBatch):
        yield from cast("Iterable[ConsumerRecord[Any, Any]]", offsets._last_rows)
        return
    for record in offsets if isinstance(offsets, Iterable) else [offsets]:
        if not isinstance(record, ConsumerRecord):
            raise ArgumentTypeError(
                "offsets must map partitions to offsets, or be a record or a list of records; "
                f"found {type(record).__name__}"
            )
        yield record
