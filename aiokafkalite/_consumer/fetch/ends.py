"""Keeps the ends of the partitions that are not being fetched up to date, and so their lag."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from ..._cluster.offsets import LATEST, ask_leader
from ..._cluster.routing import Router
from ..._config.consumer import ConsumerSettings
from ..._net.pool import Node
from ..._runtime.host import Host
from ..._runtime.waiting import now
from ...types import OffsetAndTimestamp, TopicPartition
from ..state.assignment import Assignment
from ..state.partition import PartitionState

INTERVAL = 2.0
PER_ROUND = 1000
"""More partitions take turns, so that the cost in CPU does not grow with their number."""


class EndRefresher:
    """Asks each leader with one ListOffsets, for the end that `isolation_level` lets us read to."""

    def __init__(
        self,
        router: Router,
        host: Host,
        assignment: Assignment,
        is_being_fetched: Callable[[PartitionState], bool],
        settings: ConsumerSettings,
    ) -> None:
        self._router = router
        self._host = host
        self._assignment = assignment
        self._is_being_fetched = is_being_fetched
        self._read_committed = settings["isolation_level"] == "read_committed"
        self._asking: set[Node] = set()

    async def run(self) -> None:
        due: list[TopicPartition] = []
        while True:
            await asyncio.sleep(INTERVAL)
            states = self._assignment.states
            due = due or list(states)
            turn, due = due[:PER_ROUND], due[PER_ROUND:]
            snapshot, lately = self._router.metadata.snapshot, now() - INTERVAL / 2
            stale: dict[Node, dict[PartitionState, int]] = defaultdict(dict)
            for state in filter(None, map(states.get, turn)):
                if state.buffer.filled_at > lately or self._is_being_fetched(state):
                    continue
                leader = snapshot.leader(*state.partition)
                if leader and state.target is None and leader.node not in self._asking:
                    stale[leader.node][state] = leader.epoch
            for node, epochs in stale.items():
                self._asking.add(node)
                self._host.spawn(partial(self._refresh, node, epochs))

    async def _refresh(self, node: Node, epochs: dict[PartitionState, int]) -> None:
        before = {state: (state.high_watermark, state.last_stable_offset) for state in epochs}
        wanted = {state.partition: (LATEST, epoch) for state, epoch in epochs.items()}
        found = await ask_leader(self._router, node, wanted, read_committed=self._read_committed)
        self._asking.remove(node)
        for state, ends in before.items():
            end = found[state.partition]
            # What a fetch has told meanwhile may be newer. After an error, the next round asks.
            is_latest = ends == (state.high_watermark, state.last_stable_offset)
            if not is_latest or not isinstance(end, OffsetAndTimestamp):
                continue
            if self._read_committed:
                state.note_ends(max(end.offset, state.high_watermark or 0), end.offset)
            else:
                state.note_ends(end.offset, -1)
