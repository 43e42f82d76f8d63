"""The partitions that a background task has to look at, so that it need not walk them all."""

import asyncio
import heapq
from collections.abc import Iterable, Mapping

from ..._runtime.waiting import NEVER, Signal, now
from ...types import TopicPartition
from .partition import PartitionState


class Agenda:
    def __init__(self, states: Mapping[TopicPartition, PartitionState]) -> None:
        self.wake = Signal()
        self._states = states
        self._has_all = False
        self._due: dict[PartitionState, None] = {}
        self._later: dict[PartitionState, float] = {}
        self._timeline: list[tuple[float, int, PartitionState]] = []
        """A heap of `_later`, with the moments that were since replaced still in it."""

    def add(self, state: PartitionState) -> None:
        self._due[state] = None
        self.wake.notify()

    def add_for_next_time(self, state: PartitionState) -> None:
        """Add a partition that is not worth waking the task for."""
        self._due[state] = None

    def add_all(self) -> None:
        self._has_all = True
        self.wake.notify()

    def add_at(self, state: PartitionState, moment: float) -> None:
        """Only the task itself may call this, since it wakes nobody."""
        if self._later.get(state) != moment:
            self._later[state] = moment
            heapq.heappush(self._timeline, (moment, state.tenure.serial, state))

    def take(self) -> Iterable[PartitionState]:
        """Return those whose turn has come. Some may no longer be assigned."""
        due, self._due = self._due, {}
        while self._timeline and self._timeline[0][0] <= now():
            moment, _, state = heapq.heappop(self._timeline)
            if self._later.get(state) == moment:
                del self._later[state]
                due[state] = None
        if self._has_all:
            self._has_all = False
            return dict.fromkeys(self._states.values()) | due
        return due

    async def wait(self, deadline: float = NEVER) -> None:
        """Wait until there may be something to take, or for `wake` or the deadline."""
        if self._due or self._has_all:
            await asyncio.sleep(0)
        else:
            await self.wake.wait(min(deadline, self._timeline[0][0] if self._timeline else NEVER))
