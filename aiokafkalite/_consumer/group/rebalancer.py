"""The one path by which a subscription's partitions come and go: revoke, commit, assign."""

import asyncio
import logging
from collections.abc import Collection, Iterable

from anyio.lowlevel import checkpoint_if_cancelled

from ..._config.consumer import ConsumerSettings
from ..._runtime.hooks import call_guarded
from ..._runtime.waiting import NEVER, now
from ...errors import CommitFailedError
from ...types import TopicPartition
from ..commit.committer import Committer
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Phase
from ..state.poll_state import PollState
from ..state.subscription import Subscription

logger = logging.getLogger("aiokafkalite")


class Rebalancer:
    def __init__(
        self,
        assignment: Assignment,
        subscription: Subscription,
        poll_state: PollState,
        committer: Committer,
        settings: ConsumerSettings,
    ) -> None:
        self.in_listener_since = NEVER
        self.rebalances = 0
        self.is_departing = False
        """The membership has to end, even if the application subscribes again meanwhile."""
        self.is_settled = False
        """Whether a rebalance has ended since partitions were last taken away."""
        self._assignment = assignment
        self._poll_state = poll_state
        self._committer = committer
        self._subscription = subscription
        self._commit_timeout = settings["default_api_timeout_ms"] / 1000
        self._owned: dict[TopicPartition, PartitionState] = {}
        self._lost: set[TopicPartition] = set()
        self._deadline = NEVER
        self._lock = asyncio.Lock()
        self._parting_listener: tuple[object] | None = None
        """After `unsubscribe`, the membership ends with the listener that it had."""
        subscription.replaced.listen(self._on_replaced)

    @property
    def owned(self) -> Collection[TopicPartition]:
        return self._owned.keys()

    @property
    def in_listener(self) -> bool:
        return self.in_listener_since != NEVER

    @property
    def has_lost(self) -> bool:
        return bool(self._lost)

    def begin_membership(self) -> None:
        self.is_departing, self._parting_listener = False, None

    def end_membership(self) -> None:
        self.is_departing = True

    async def assign(self, partitions: Collection[TopicPartition]) -> None:
        async with self._lock:
            await checkpoint_if_cancelled()  # The membership ended just as this task woke.
            if self.is_departing:  # After `unsubscribe`, the membership lives on for a moment.
                return
            if not self._owned:
                self._poll_state.restart_interval()
            states = self._assignment.add(partitions, Phase.ARRIVING)
            for state in states:
                self._owned[state.partition] = state
                state.set_subscribed(self._subscription.includes(state.partition.topic))
            await self._tell("on_partitions_assigned", partitions)
            for state in states:
                if state.phase is Phase.ARRIVING:
                    state.enter(Phase.OPEN)
            self.rebalances += 1
            self.is_settled = not self._lost
            self._assignment.notify()
            logger.info("Assigned %s", ", ".join(map(str, sorted(self._owned))) or "no partition")

    async def revoke(self, partitions: Iterable[TopicPartition]) -> None:
        async with self._lock:
            await self._revoke([self._owned[tp] for tp in partitions if tp in self._owned])

    async def depart(self, deadline: float) -> None:
        """Give up everything, without waiting for the application, and take nothing new."""
        self.is_departing, self._deadline = True, deadline
        self._poll_state.changed.notify()
        try:
            await self.report_lost()
            await self.revoke(list(self._owned))
        finally:
            self._deadline = NEVER

    def lose_all(self, reason: object) -> None:
        """Drop everything at once, since others may own it. `report_lost` tells the listener."""
        if self._owned:
            logger.warning("Lost %d partitions: %s", len(self._owned), reason)
            self._lost.update(self._owned)
            self._remove(list(self._owned.values()))
            self._poll_state.changed.notify()

    async def report_lost(self) -> None:
        async with self._lock:
            await checkpoint_if_cancelled()  # `Group` then reports it, from a task that lives on.
            lost, self._lost = self._lost, set()
            if lost:
                has_own = hasattr(self._listener(), "on_partitions_lost")
                await self._tell("on_partitions_lost" if has_own else "on_partitions_revoked", lost)

    def _on_replaced(self) -> None:
        if not self._subscription.is_active:
            self.is_departing, self.is_settled = True, False
            self._parting_listener = self._parting_listener or (self._subscription.listener,)

    def _listener(self) -> object:
        return self._parting_listener[0] if self._parting_listener else self._subscription.listener

    async def _revoke(self, states: list[PartitionState]) -> None:
        if not states:
            return
        self.is_settled = False
        for state in states:
            state.enter(Phase.LEAVING)
        self._assignment.notify()
        # A failed assigned listener leaves partitions that were never read, with nothing to commit.
        opened = [state for state in states if state.was_opened]
        poll_state = self._poll_state
        await poll_state.drain_handlers(states, self._deadline)
        poll_state.set_barred(True)
        try:
            # `Group` ends this wait, by losing the partitions, at max_poll_interval_ms.
            await poll_state.changed.until(
                lambda: not poll_state.holds_records or self.is_departing or _are_lost(states)
            )
            if opened and not _are_lost(states):
                await self._tell("on_partitions_revoked", [state.partition for state in opened])
        except Exception:
            self._remove(states)  # Uncommitted, since the listener may have had output to flush.
            raise
        finally:
            poll_state.set_barred(False)
            self._assignment.readable.notify()
        for state in states:
            state.tenure.begin_ending()
        if not _are_lost(states):
            deadline = min(self._deadline, now() + self._commit_timeout)
            await self._committer.commit_last(opened, deadline)
        self._remove(states)

    def _remove(self, states: list[PartitionState]) -> None:
        self.is_settled = False
        for state in states:
            state.tenure.end()
            if self._owned.get(state.partition) is state:
                del self._owned[state.partition]
        self._assignment.remove(states)
        self._committer.on_tenures_ended()

    async def _tell(self, event: str, partitions: Iterable[TopicPartition]) -> None:
        method = getattr(self._listener(), event, None)
        if method is None:
            return
        self.in_listener_since = now()
        try:
            await call_guarded(event, method, set(partitions))
        except CommitFailedError as error:
            if event == "on_partitions_assigned":
                raise
            logger.warning("In %s: %s", event, error)
        finally:
            self.in_listener_since = NEVER


def _are_lost(states: list[PartitionState]) -> bool:
    return states[0].tenure.has_ended
