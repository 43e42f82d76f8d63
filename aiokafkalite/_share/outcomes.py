"""What became of acknowledgements: their totals, and the failures that `commit()` is to raise."""

import logging
from collections.abc import Iterable
from enum import IntEnum

from ..errors import AcknowledgementError
from ..types import TopicPartition

logger = logging.getLogger("aiokafkalite")

_KEPT_RANGES = 10_000
_SHOWN_RANGES = 10


class Kind(IntEnum):
    """How an offset is acknowledged. All but the last are Kafka's numbers."""

    GAP = 0
    ACCEPT = 1
    RELEASE = 2
    REJECT = 3
    RENEW = 4
    GIVE_BACK = 5
    """A release that the application did not ask for. If it fails, the record returns anyway."""


class Outcomes:
    def __init__(self) -> None:
        self.confirmed = dict.fromkeys(Kind, 0)
        self.failed = 0
        self._unraised: list[tuple[TopicPartition, range]] = []
        self._unraised_count = 0
        self._cause: Exception | None = None
        self._unlogged: dict[tuple[TopicPartition, str], list[range]] = {}

    def confirm(self, kind: Kind, count: int) -> None:
        self.confirmed[kind] += count

    def fail(self, partition: TopicPartition, offsets: range, kind: Kind, cause: Exception) -> None:
        if kind in (Kind.GAP, Kind.GIVE_BACK):
            return
        self.failed += len(offsets)
        self._unraised_count += len(offsets)
        self._cause = self._cause or cause
        if len(self._unraised) < _KEPT_RANGES:
            self._unraised.append((partition, offsets))
        self._unlogged.setdefault((partition, str(cause)), []).append(offsets)

    def log_failures(self) -> None:
        """Log what has failed since the last call, in one line for each partition and cause."""
        while self._unlogged:
            (partition, cause), ranges = self._unlogged.popitem()
            logger.warning(
                "The acknowledgement of %s failed, so those records may come again. %s",
                describe(partition, ranges),
                cause,
            )

    def raise_failures(self) -> None:
        """Raise what has failed since the last call."""
        if self._cause is None:
            return
        offsets: dict[TopicPartition, list[range]] = {}
        for partition, failed in self._unraised:
            offsets.setdefault(partition, []).append(failed)
        places = "; ".join(describe(*each) for each in list(offsets.items())[:_SHOWN_RANGES])
        cause, count = self._cause, self._unraised_count
        self._cause, self._unraised, self._unraised_count = None, [], 0
        raise AcknowledgementError(
            f"The acknowledgement of {count} record(s) failed, so they may come again: {places}. "
            f"{cause}",
            offsets=offsets,
        ) from cause


def describe(partition: TopicPartition, ranges: Iterable[range]) -> str:
    merged: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if merged and merged[-1].stop == each.start:
            merged[-1] = range(merged[-1].start, each.stop)
        else:
            merged.append(each)
    parts = [f"{r[0]}" if len(r) == 1 else f"{r[0]} to {r[-1]}" for r in merged[:_SHOWN_RANGES]]
    more = " and more" if len(merged) > _SHOWN_RANGES else ""
    noun = "offset" if len(merged) == len(merged[0]) == 1 else "offsets"
    return f"{noun} {', '.join(parts)}{more} of {partition.topic}-{partition.partition}"
