"""An iteration that ends at the offsets where the partitions ended when it began."""

import logging

from .._runtime.lifecycle import Lifecycle, State
from .._runtime.waiting import now
from ..errors import ClientStateError
from ..types import TopicPartition
from .core import ConsumerCore
from .state.assignment import Assignment, Bound
from .state.partition import PartitionState, Record, Target
from .state.subscription import Subscription

logger = logging.getLogger("aiokafkalite")


class UntilEnd:
    def __init__(
        self,
        lifecycle: Lifecycle[ConsumerCore],
        assignment: Assignment,
        subscription: Subscription,
        timeout: float,
    ) -> None:
        self.bound: Bound = lambda state: self._ends.get(state.partition, 0)
        self._lifecycle = lifecycle
        self._core = lifecycle.running()
        self._assignment = assignment
        self._subscription = subscription
        self._timeout = timeout
        self._ends: dict[TopicPartition, int] = {}
        self._beginnings: dict[TopicPartition, int] = {}
        """Looked up only if `auto_offset_reset` may be why there is nothing to read."""
        self._high_watermarks: dict[TopicPartition, int] = {}
        self._has_begun = False
        self._unfinished: list[PartitionState] = []

    async def read(self) -> Record:
        if not self._has_begun:
            self._lifecycle.check_owner()
            try:
                await self._begin()
            except ClientStateError:
                if self._lifecycle.state is State.RUNNING or self._lifecycle.failure is not None:
                    raise
                raise StopAsyncIteration from None
        try:
            return await self._core.next_record(self.bound, self._is_done)
        except StopAsyncIteration:
            self._warn_of_omissions()
            raise

    async def _begin(self) -> None:
        deadline = now() + self._timeout
        self._core.drop_retry_topics()
        await self._core.lookups.wait_for_partitions(deadline)
        self._lifecycle.running(allow_stopping=True)
        # In a group, any partition of the subscription may yet become ours.
        topics = self._core.router.metadata.snapshot.topics
        partitions = {state.partition for state in self._assignment.visible()} | {
            TopicPartition(name, index)
            for name in self._subscription.topics & topics.keys()
            for index in range(len(topics[name].partitions))
        }
        lookups = self._core.lookups
        if self._core.reset.skips_old_records and not self._assignment.handed_count:
            self._beginnings = await lookups.edges(partitions, Target.EARLIEST, deadline)
        # In this order, only an open transaction can put an end below its high watermark.
        self._high_watermarks = await lookups.hidden_ends(partitions, deadline)
        self._ends = await lookups.edges(partitions, Target.LATEST, deadline)
        self._has_begun = True

    def _warn_of_omissions(self) -> None:
        """An iteration that leaves records out looks like one over a topic without them."""
        skipped, blocked = [], []
        for state in self._assignment.visible():
            if (end := self._ends.get(partition := state.partition)) is None:
                continue
            if self._beginnings.get(partition, end) < end and self._core.reset.began_at_end(state):
                skipped.append(partition)
            if self._high_watermarks.get(partition, end) > end:
                blocked.append(partition)
        self._beginnings, self._high_watermarks = {}, {}
        if skipped:
            logger.warning(
                "until_end() left out the records that were already in %s: with no committed "
                "offset, auto_offset_reset='latest' starts after them. To read them, set it to "
                "'earliest', or call seek_to_beginning() first",
                _some(skipped),
            )
        if blocked:
            logger.warning(
                "until_end() stopped before the last records of %s, which are in or behind an "
                "open transaction. Read again once that has ended, or set "
                "isolation_level='read_uncommitted'",
                _some(blocked),
            )

    def _is_done(self) -> bool:
        if self._subscription.is_active and not self._core.rebalancer.is_settled:
            return False
        while self._unfinished and not self._has_more(self._unfinished[-1]):
            self._unfinished.pop()
        if not self._unfinished:  # A seek or a rebalance may have added some.
            self._unfinished = list(filter(self._has_more, self._assignment.states.values()))
        return not self._unfinished

    def _has_more(self, state: PartitionState) -> bool:
        end = self._ends.get(state.partition)
        if end is None or state.is_unsubscribed or not self._assignment.has(state):
            return False
        return state.target is not None or state.offset < end


def _some(partitions: list[TopicPartition]) -> str:
    first, others = min(partitions), len(partitions) - 1
    return f"{first} and {others} more" if others else str(first)
