"""`auto_offset_reset`: where reading goes on when a position is missing or is not in the log."""

import logging
from weakref import WeakKeyDictionary

from ..._config.consumer import ConsumerSettings
from ...errors import BrokerError, LogTruncationError, NoOffsetError
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Target
from ..state.subscription import Subscription

logger = logging.getLogger("aiokafkalite")

_TARGETS = {"earliest": Target.EARLIEST, "latest": Target.LATEST, "none": None}


class ResetPolicy:
    def __init__(
        self, assignment: Assignment, subscription: Subscription, settings: ConsumerSettings
    ) -> None:
        self._assignment = assignment
        self._subscription = subscription
        self._name = settings["auto_offset_reset"]
        self._target = _TARGETS[self._name]
        """What the resolver is to look up, or None if the application must hear of it instead."""
        self._sent_to_end: WeakKeyDictionary[PartitionState, int] = WeakKeyDictionary()
        """The partitions that began at their end, each with its count of seeks at the time."""

    @property
    def skips_old_records(self) -> bool:
        return self._target is Target.LATEST

    def began_at_end(self, state: PartitionState) -> bool:
        """Tell whether this policy, and not the application or a commit, chose the position."""
        # Finding the end counts as one more seek.
        return self._sent_to_end.get(state) == state.seeks - 1

    def on_no_offset(self, state: PartitionState) -> None:
        if self._is_retry_topic(state):
            self._assignment.look_up(state, Target.EARLIEST)
        elif self._target is Target.LATEST:
            # All of a partition that is newer than the subscription is news: skipping to its end
            # would lose what was written before we noticed it.
            target = self._subscription.baseline.start_of_news(state.partition, state.topic_id)
            self._assignment.look_up(state, target)
            if target == Target.LATEST:
                self._sent_to_end[state] = state.seeks
        elif self._target is not None:
            self._assignment.look_up(state, self._target)
        elif state.buffer.error is None:
            error = NoOffsetError(
                f"{state.partition} has no committed offset, and auto_offset_reset is 'none'; "
                "seek, or choose 'earliest' or 'latest'",
                topic=state.partition.topic,
                partition=state.partition.partition,
            )
            self._assignment.fail(state, error)

    def on_out_of_range(self, state: PartitionState, error: BrokerError) -> None:
        if self._target is None:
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
        self._assignment.look_up(state, Target.EARLIEST if is_retry else self._target)

    def _is_retry_topic(self, state: PartitionState) -> bool:
        """Its records are unfinished work, so none is skipped, whatever the setting says."""
        return state.partition.topic in self._subscription.retry_topics

    def on_truncation(self, state: PartitionState, divergent_offset: int, event: str) -> None:
        message = (
            f"{state.partition} {event}: the records that were read from offset "
            f"{divergent_offset} up to {state.offset} are no longer in the log"
        )
        if self._target is not None:
            logger.warning("%s; going on from offset %d", message, divergent_offset)
            if divergent_offset:
                self._assignment.seek(state, divergent_offset)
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
