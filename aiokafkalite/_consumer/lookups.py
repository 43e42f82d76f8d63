"""Serves the calls that wait for an assignment, for a position, or for offsets from brokers."""

from collections.abc import Callable, Iterable, Mapping

from .._cluster.offsets import list_offsets
from .._cluster.routing import Router
from .._config.consumer import ConsumerSettings
from .._runtime.lifecycle import Core, Lifecycle
from .._runtime.waiting import now
from ..errors import ClientStateError, KafkaError, KafkaTimeoutError
from ..types import OffsetAndTimestamp, TopicPartition
from .fetch.resolver import Resolver
from .state.assignment import Assignment
from .state.partition import PartitionState, Phase, Target
from .state.poll_state import PollState
from .state.subscription import Subscription


class Lookups:
    def __init__(
        self,
        lifecycle: Lifecycle[Core],
        router: Router,
        assignment: Assignment,
        subscription: Subscription,
        poll_state: PollState,
        resolver: Resolver,
        is_in_hook: Callable[[], bool],
        settings: ConsumerSettings,
    ) -> None:
        self._lifecycle = lifecycle
        self._router = router
        self._assignment = assignment
        self._subscription = subscription
        self._poll_state = poll_state
        self._resolver = resolver
        self._is_in_hook = is_in_hook
        self._read_committed = settings["isolation_level"] == "read_committed"

    async def wait_for_partitions(self, deadline: float) -> None:
        def has_partitions() -> bool:
            return any(state.phase is Phase.OPEN for state in self._visible())

        if self._is_in_hook() or has_partitions():
            return
        self._poll_state.enter()
        try:
            await self._wait_for(has_partitions, deadline, "waiting to be assigned a partition")
        finally:
            self._poll_state.leave()

    async def seek_to(
        self, target: int, partitions: list[TopicPartition] | None, deadline: float
    ) -> None:
        if partitions is None:
            if not self._is_in_hook():
                self._subscription.check_has_source()
            await self.wait_for_partitions(deadline)
            states = self._visible()
        else:
            states = [self._assignment[partition] for partition in partitions]
        for state in states:
            self._assignment.look_up(state, target)
        await self._wait_for_positions(states, deadline)

    async def position(self, partition: TopicPartition, deadline: float) -> int:
        state = self._assignment[partition]
        await self._wait_for_positions([state], deadline)
        if self._assignment[partition] is not state:
            raise ClientStateError(f"{partition} was revoked meanwhile; ask again")
        return state.offset

    async def lag(self, deadline: float) -> dict[TopicPartition, int]:
        states = self._visible()
        await self._wait_for_positions(states, deadline)
        ends = await self.edges([state.partition for state in states], Target.LATEST, deadline)
        return {
            state.partition: max(0, ends[state.partition] - state.offset)
            for state in states
            if state.target is None and not state.tenure.has_ended
        }

    async def edges(
        self, partitions: Iterable[TopicPartition], edge: Target, deadline: float
    ) -> dict[TopicPartition, int]:
        found = await self.offsets(dict.fromkeys(partitions, edge.value), deadline)
        return {tp: at.offset for tp, at in found.items()}

    async def hidden_ends(
        self, partitions: Iterable[TopicPartition], deadline: float
    ) -> dict[TopicPartition, int]:
        """Return the high watermarks, if `isolation_level` can end a read before them."""
        if not self._read_committed:
            return {}
        times = dict.fromkeys(partitions, Target.LATEST.value)
        found = await list_offsets(self._router, times, deadline, read_committed=False)
        return {tp: at.offset for tp, at in found.items()}

    async def offsets(
        self, times: Mapping[TopicPartition, int], deadline: float
    ) -> dict[TopicPartition, OffsetAndTimestamp]:
        read_committed = self._read_committed
        return await list_offsets(self._router, times, deadline, read_committed=read_committed)

    def _visible(self) -> list[PartitionState]:
        return self._assignment.visible(is_in_hook=self._is_in_hook())

    async def _wait_for_positions(self, states: list[PartitionState], deadline: float) -> None:
        unknown = list(states)

        def are_known() -> bool:
            while unknown:
                state = unknown[-1]
                if state.target is not None and self._assignment.has(state):
                    self._assignment.raise_error_of(state)
                    return False
                unknown.pop()
            return True

        await self._wait_for(are_known, deadline, "finding the position")

    async def _wait_for(self, condition: Callable[[], object], deadline: float, doing: str) -> None:
        """Wait for a condition on the assignment, raising whatever rules it out."""
        while not condition():
            self._lifecycle.running(allow_stopping=self._is_in_hook())
            self._assignment.raise_error()
            if now() >= deadline:
                cause = self._likely_cause()
                raise KafkaTimeoutError(
                    f"Timed out {doing}{f': {cause}' if cause else ''}"
                ) from cause
            await self._assignment.changed.wait(deadline)

    def _likely_cause(self) -> KafkaError | None:
        metadata = self._router.metadata
        missing = filter(None, map(metadata.topic_error, self._subscription.topics))
        return metadata.error or next(missing, self._resolver.last_error)
