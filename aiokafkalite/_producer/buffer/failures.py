"""Failed records, and the account of those whose failure nobody has seen."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from ..._records import writer
from ..._records.public import ConsumerRecord
from ...errors import DeliveryError
from ...types import TopicPartition

logger = logging.getLogger("aiokafkalite.producer")

# A producer that is never flushed must not keep every failed batch.
_EXAMPLES = 4


@dataclass(eq=False, repr=False)
class Failure:
    """The records of one failed `OutgoingBatch`, which have `indexes` in their `ProducerBatch`."""

    partition: TopicPartition
    _data: bytearray
    indexes: range
    cause: BaseException
    maybe_written: bool

    def __post_init__(self) -> None:
        self.unseen = len(self.indexes)
        self._seen = bytearray(self.unseen)
        self._group: _FailureGroup | None = None

    def join(self, group: "_FailureGroup") -> None:
        self._group = group
        group.add(self)

    def mark_seen(self, index: int) -> None:
        if not self._seen[index - self.indexes.start]:
            self._seen[index - self.indexes.start] = True
            self.unseen -= 1
            if self._group is not None:
                self._group.count_seen()

    def error(self, index: int) -> DeliveryError:
        return self._error(index - self.indexes.start, f"A record for {self.partition} failed", 1)

    def summary(self, count: int) -> DeliveryError:
        lead = f"{count} record(s) failed with nobody awaiting them, the first for {self.partition}"
        return self._error(max(self._seen.find(0), 0), lead, count)

    @property
    def verdict(self) -> str:
        return "may have been written" if self.maybe_written else "not written"

    def _error(self, position: int, lead: str, count: int) -> DeliveryError:
        record = self._records[position]
        return DeliveryError(
            f"{lead} ({self.verdict}): {self.cause}",
            topic=self.partition.topic,
            partition=self.partition.partition,
            key=record.key,
            value=record.value,
            headers=record.headers,
            cause=self.cause,
            maybe_written=self.maybe_written,
            count=count,
        )

    @cached_property
    def _records(self) -> list[ConsumerRecord[bytes, bytes]]:
        return writer.read_back(self._data)


@dataclass(eq=False)
class _FailureGroup:
    """Unseen failures that the same flushes must report."""

    flushes: list["_Flush"]
    unseen: int = 0
    examples: list[Failure] = field(default_factory=list)

    def count_seen(self) -> None:
        self.unseen -= 1

    def add(self, failure: Failure) -> None:
        self.unseen += failure.unseen
        self.examples = [*(kept for kept in self.examples if kept.unseen), failure][:_EXAMPLES]


@dataclass(eq=False)
class _Flush:
    """A flush in progress, which waits for the batches up to `serial`."""

    serial: float
    groups: list[_FailureGroup]


class UnseenFailures:
    """Keeps each unseen failure until a flush has raised it, or its delivery has been read."""

    def __init__(self) -> None:
        self._groups: list[_FailureGroup] = []
        self._flushes: list[_Flush] = []
        self._open: _FailureGroup | None = None
        self._is_quiet = False

    def log_last(self, message: str) -> None:
        """Log one message for all that is still queued, in place of one for each batch."""
        if not self._is_quiet:
            self._is_quiet = True
            logger.error("%s", message)

    def record(self, failure: Failure, serial: int, awaited: int) -> None:
        """Enter a failure from batch `serial`, of which `awaited` records are about to be read."""
        if not failure.unseen:
            return
        if failure.unseen > awaited and not self._is_quiet:
            logger.error(
                "%d record(s) for %s failed (%s): %s",
                failure.unseen - awaited,
                failure.partition,
                failure.verdict,
                failure.cause,
            )
        # Awaited records are entered too: a waiter can still be cancelled before it wakes.
        flushes = [flush for flush in self._flushes if serial <= flush.serial]
        if self._open is None or self._open.flushes != flushes:
            self._open = _FailureGroup(flushes)
            self._groups.append(self._open)
            for flush in flushes:
                flush.groups.append(self._open)
        failure.join(self._open)

    @contextmanager
    def reporting(self, serial: float) -> Iterator[None]:
        """Raise, after the block, for earlier failures and those of the batches up to `serial`.

        If the block is cancelled or raises, they are left for the next one.
        """
        self._groups = [group for group in self._groups if group.unseen]
        flush = _Flush(serial, list(self._groups))
        self._open = None
        self._flushes.append(flush)
        try:
            yield
        finally:
            self._flushes.remove(flush)
        self._groups = [group for group in self._groups if group not in flush.groups]
        if unseen := [group for group in flush.groups if group.unseen]:
            examples = [failure for group in unseen for failure in group.examples]
            first = next((failure for failure in examples if failure.unseen), examples[0])
            raise first.summary(sum(group.unseen for group in unseen))
