"""`auto_offset_reset`: where reading goes on when a position is missing or is not in the log."""

import logging
import time
from weakref import WeakKeyDictionary

from ..._config.consumer import ConsumerSettings, reset_duration
from ...errors import BrokerError, LogTruncationError, NoOffsetError
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Target
from ..state.subscription import Subscription

logger = logging.getLogger("aiokafkalite")


class ResetPolicy:
    def __init__(
        self, assignment: Assignment, subscription: Subscription, settings: ConsumerSettings
    ) -> None:
        self._assignment = assignment
        self._subscription = subscription
        self._name = settings["auto_offset_reset"]
        self._sent_to_end: WeakKeyDictionary[PartitionState, int] = WeakKeyDictionary()
        """The partitions that began at their end, each with its count of seeks at the time."""

    @property
    def skips_old_records(self) -> bool:
        return self._name == "latest"

    def began_at_end(self, state: PartitionState) -> bool:
        """Tell whether this policy, and not the application or a commit, chose the position."""
        # Finding the end counts as one more seek.
        return self._sent_to_end.get(state) == state.seeks - 1

    def on_retry_topics(self) -> None:
        """Take back the skip to the end of a topic that only now turns out to be a retry topic."""
        for state, seeks in list(self._sent_to_end.items()):
            is_unmoved = seeks == state.seeks or self.began_at_end(state)
            if is_unmoved and self._is_retry_topic(state) and self._assignment.has(state):
                del self._sent_to_end[state]
                self._assignment.look_up(state, Target.EARLIEST)

    def on_no_offset(self, state: PartitionState) -> None:
        target = Target.EARLIEST if self._is_retry_topic(state) else self._target()
        if target == Target.LATEST:
            # All of a partition that is newer than the subscription is news: skipping to its end
            # would lose what was written before we noticed it.
            target = self._subscription.baseline.start_of_news(state.partition, state.topic_id)
        if target is not None:
            self._assignment.look_up(state, target)
            if target == Target.LATEST:
                self._sent_to_end[state] = state.seeks
        elif state.buffer.error is None:
            error = NoOffsetError(
                f"{state.partition} has no committed offset, and auto_offset_reset is 'none'; "
                "seek, or choose 'earliest' or 'latest'",
                topic=state.partition.topic,
                partition=state.partition.partition,
            )
            self._assignment.fail(state, error)

    def on_out_of_range(self, state: PartitionState, error: BrokerError) -> None:
        if (target := self._target()) is None:
            self._assignment.fail(state, error)
            return
        is_retry = self._is_retry_topic(state)
        logger.warning(
            "Offset %d of %s is not in the log, perhaps because retention deleted unread "
            "records; going on from the %s",
            state.buffer.next_offset,
            state.partition,
            "earliest offset" if is_retry else f"{self._name} offset, as auto_offset_reset says",
        )
        self._assignment.look_up(state, Target.EARLIEST if is_retry else target)

    def _target(self) -> int | None:
        """Return a `Target` or a timestamp to look up, or None if the application must choose."""
        if (duration := reset_duration(self._name)) is not None:
            return max(0, round((time.time() - duration.total_seconds()) * 1000))
        return {"earliest": Target.EARLIEST, "latest": Target.LATEST, "none": None}[self._name]

    def _is_retry_topic(self, state: PartitionState) -> bool:
        """Its records are unfinished work, so none is skipped, whatever the setting says."""
        return state.partition.topic in self._subscription.retry_topics

    def on_truncation(
        self, state: PartitionState, divergent_offset: int, event: str, epoch: int | None = None
    ) -> None:
        message = (
            f"{state.partition} {event}: the records that were read from offset "
            f"{divergent_offset} up to {state.offset} are no longer in the log"
        )
        if self._target() is not None:
            logger.warning("%s; going on from offset %d", message, divergent_offset)
            if divergent_offset:
                self._assignment.seek(state, divergent_offset, epoch)
            else:
                self._assignment.look_up(state, Target.EARLIEST)
            return
        self._assignment.refetch(state)
        error = LogTruncationError(
            f"{message}; seek to go on",
            topic=state.partition.topic,
            partition=state.partition.partition,
            offset=state.offset,
            divergent_offset=divergent_offset,
        )
        self._assignment.fail(state, error)
