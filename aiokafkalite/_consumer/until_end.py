"""An iteration that ends at the offsets where the partitions ended when it began."""

from .._runtime.lifecycle import Lifecycle, State
from .._runtime.waiting import now
from ..errors import ClientStateError
from ..types import TopicPartition
from .core import ConsumerCore
from .state.assignment import Assignment, Bound
from .state.partition import Record, Target
from .state.subscription import Subscription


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
        self._has_begun = False

    async def read(self) -> Record:
        if not self._has_begun:
            try:
                await self._begin()
            except ClientStateError:
                if self._lifecycle.state is State.RUNNING or self._lifecycle.failure is not None:
                    raise
                raise StopAsyncIteration from None
        return await self._core.next_record(self.bound, self._is_done)

    async def _begin(self) -> None:
        deadline = now() + self._timeout
        await self._core.lookups.wait_for_partitions(deadline)
        self._lifecycle.running(allow_stopping=True)
        # In a group, any partition of the subscription may yet become ours.
        topics = self._core.router.metadata.snapshot.topics
        partitions = {state.partition for state in self._assignment.visible()} | {
            TopicPartition(name, index)
            for name in self._subscription.topics & topics.keys()
            for index in range(len(topics[name].partitions))
        }
        self._ends = await self._core.lookups.edges(partitions, Target.LATEST, deadline)
        self._has_begun = True

    def _is_done(self) -> bool:
        if self._subscription.is_active and not self._core.rebalancer.is_settled:
            return False
        return all(
            state.partition not in self._ends
            or (state.target is None and state.offset >= self._ends[state.partition])
            for state in self._assignment.visible()
        )
