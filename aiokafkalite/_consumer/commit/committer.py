"""Takes commits, explicit and automatic, and reports their results in the order of the calls."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from ..._cluster.coordinator import Coordinator
from ..._cluster.offsets import fetch_committed
from ..._cluster.routing import Router
from ..._codes import ErrorCode
from ..._config.consumer import ConsumerSettings
from ..._protocol.primitives import NO_UUID
from ..._runtime.host import Host
from ..._runtime.owner import Owner
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import ClientStateError, UnknownTopicIdError
from ...types import OffsetAndMetadata, TopicPartition
from ..arguments import ToCommit
from ..state.assignment import Assignment
from ..state.member import GroupMember
from ..state.partition import PartitionState, Phase
from ..state.subscription import Subscription
from .handle import CommitCallback, CommitHandle, Offsets
from .queue import Commit, CommitQueue, Entry
from .selection import OffsetSelector
from .sender import CommitSender

logger = logging.getLogger("aiokafkalite")

_BACKLOG = 10_000
"""With this many commits unreported, reading waits."""
_MAX_BACKLOG = 100_000
_LEAST_INTERVAL = 0.1
"""`commit_soon` causes no more than one commit in this time."""
_REFRESH = 3600.0
"""Offsets expire unless members are subscribed, so auto-commit repeats unchanged ones."""


class _Floor(msgspec.Struct, frozen=True, gc=False):
    """Until the partition's next seek, auto-commit has nothing to say at or below `offset`."""

    seeks: int
    offset: int
    committed_at: float = -NEVER
    metadata: str = ""
    """What was committed with the offset, which a repeat keeps."""


class _Call(NamedTuple):
    handle: CommitHandle
    floors: dict[PartitionState, _Floor]
    """What holds once the commit has succeeded."""


class Committer:
    def __init__(
        self,
        router: Router,
        host: Host,
        coordinator: Coordinator,
        assignment: Assignment,
        subscription: Subscription,
        member: GroupMember,
        settings: ConsumerSettings,
    ) -> None:
        self.commits = self.failures = 0
        self.in_callback = False
        self._router = router
        self._host, self._owner = host, Owner("Consumer")
        self._coordinator = coordinator
        self._assignment = assignment
        self._subscription = subscription
        self._member = member
        self._settings = settings
        self._queue = CommitQueue()
        self._unsettled: dict[Commit, _Call] = {}
        self._unreported: deque[CommitHandle] = deque()
        self._changed = Signal()
        self._floors: WeakKeyDictionary[PartitionState, _Floor] = WeakKeyDictionary()
        self._selector = OffsetSelector(
            assignment, subscription, member, lambda state: self._floor(state).offset
        )
        self._timeout = settings["default_api_timeout_ms"] / 1000
        self._closed = False
        self._is_hastened = False
        self._hastened = Signal()

    @property
    def is_backlogged(self) -> bool:
        return len(self._unreported) >= _BACKLOG

    def start(self) -> None:
        if not self._member.group_id:
            return
        sender = CommitSender(
            self._router,
            self._coordinator,
            self._queue,
            self._member,
            self._changed,
            self._is_deleted,
            self._note_results,
        )
        for work in (sender.run, self._expire_forever, self._report_forever):
            self._host.spawn(work)
        if self._settings["enable_auto_commit"]:
            self._host.spawn(self._auto_commit_forever)

    def commit(
        self, offsets: ToCommit, deadline: float, callback: CommitCallback | None, is_in_hook: bool
    ) -> CommitHandle:
        """Begin a commit that the application asked for."""
        entries = self._selector.select(offsets, is_in_hook=is_in_hook)
        states = []
        for partition, entry in entries.items():
            state = self._assignment.states.get(partition)
            if state is not None and state.tenure is entry.tenure:
                state.finish_before(entry.offset)
                states.append(state)
        return self._add(entries, deadline, callback, states)

    def commit_soon(self) -> None:
        """Have auto-commit act without waiting for its interval."""
        self._is_hastened = True
        self._hastened.notify()

    def note_committed(self, state: PartitionState, found: OffsetAndMetadata) -> None:
        """Take note that a position was just set to the group's committed offset.

        Its age is unknown, so the first auto-commit repeats it, or it could expire.
        """
        self._floors[state] = _Floor(state.seeks, found.offset, metadata=found.metadata)

    def retire(self, states: Collection[PartitionState]) -> None:
        """Commit for partitions that `assign` drops, and then end their tenures."""

        async def end_tenures() -> None:
            # A partition whose earlier commit was still under way has yet to get its last one.
            await self.wait_for_answers(now() + self._timeout)
            self._commit_finished(pending, now() + self._timeout)
            await self.wait_for_answers(now() + self._timeout)
            for state in states:
                state.tenure.end()

        pending = [state for state in states if self._queue.is_pending(state.partition)]
        if states:
            self._commit_finished(states, now() + self._timeout)
            self._host.spawn(end_tenures)

    async def commit_last(self, states: Collection[PartitionState], deadline: float) -> None:
        """Settle earlier commits, then make the last ones of `states`' tenures."""
        await self.wait_for_answers(deadline)
        self._commit_finished(states, deadline)
        tenures = {state.tenure for state in states}
        repeats = {tp: e for tp, e in self._queue.in_doubt().items() if e.tenure in tenures}
        if repeats and not self._closed:
            self._add(repeats, deadline)
        await self.wait_for_answers(deadline)

    async def wait_for_answers(self, deadline: float) -> None:
        """Wait for the broker's answers to the commits made so far."""
        for pending in list(self._unsettled.values()):
            await self._changed.until(pending.handle.done, deadline)

    async def flush(self, deadline: float) -> None:
        """Make the last repeats, and wait for all commits and their callbacks."""
        await self._repeat(deadline)
        await self._changed.until(lambda: not self._unreported, deadline)

    async def finish_before_joining(self) -> None:
        """Finish the commits made from outside the group, which a member may not send."""
        deadline = now() + self._timeout
        await self._repeat(deadline)
        await self.wait_for_answers(deadline)

    def end_tenures(self) -> None:
        """The coordinator would take a member's word for partitions that others own."""
        self._queue.end_tenures()
        self._note_results()

    async def committed(self, partitions: Collection[TopicPartition], deadline: float) -> Offsets:
        async def attempt() -> Offsets:
            metadata, group_id = self._router.metadata, self._member.group_id
            try:
                return await fetch_committed(
                    self._coordinator, group_id, partitions, known=metadata.snapshot.topics
                )
            except UnknownTopicIdError:  # Either the coordinator lags or we do.
                metadata.request_update()
                raise

        if any(map(self._queue.is_pending, partitions)):
            await self.wait_for_answers(deadline)
        return await self._router.retry("fetching committed offsets", deadline, attempt)

    def on_tenures_ended(self) -> None:
        self._queue.drop_unowned()
        self._note_results()

    def close(self) -> None:
        """Fail what is left. Callbacks still run, in `report`."""
        self._closed = True
        self._queue.fail_all(
            ClientStateError("The Consumer stopped before the coordinator answered the commit")
        )
        self._note_results()

    async def report(self) -> None:
        """Run the callbacks of settled commits, in call order."""
        while self._can_report():
            self.in_callback = True
            try:
                await self._unreported[0]._call_back()
            except Exception:
                logger.exception("A commit callback failed")
            finally:
                self.in_callback = False
                self._mark_reported()
        self._changed.notify()

    def abandon(self) -> None:
        """Release all waiters, when no task is left to run callbacks in."""
        if missed := sum(handle._callback is not None for handle in self._unreported):
            logger.warning("The consumer stopped before %d commit callbacks could run", missed)
        while self._unreported:
            self._mark_reported()

    def _add(
        self,
        entries: Mapping[TopicPartition, Entry],
        deadline: float,
        callback: CommitCallback | None = None,
        states: Iterable[PartitionState] = (),
    ) -> CommitHandle:
        if self._closed:
            raise ClientStateError("This Consumer has been stopped: commit before stop()")
        if len(self._unreported) >= _MAX_BACKLOG:
            raise ClientStateError(f"{_MAX_BACKLOG} commits are under way; await one of them")
        floors = {}
        for state in states:
            # A deliberate rewind is not to be undone by auto-commit, until more is read.
            finished, (offset, metadata, _) = state.finished(), entries[state.partition].offset
            offset = max(offset, finished.offset if finished else -1)
            floors[state] = _Floor(state.seeks, offset, metadata=metadata)
        offsets = {partition: entry.offset for partition, entry in entries.items()}
        handle = CommitHandle(offsets, callback, self._is_caller_a_callback, self._owner)
        commit = self._queue.add(entries, deadline)
        self._unsettled[commit] = _Call(handle, floors)
        self._unreported.append(handle)
        if self.is_backlogged:
            self._assignment.interrupt()
        self._note_results()
        return handle

    def _commit_finished(self, states: Iterable[PartitionState], deadline: float) -> None:
        """Auto-commit what is new in `states`."""
        if not self._settings["enable_auto_commit"] or self._closed:
            return
        due, entries = [], {}
        for state in states:
            finished = state.finished() if state.was_opened else None
            # A commit under way may be ahead of this one, or a deliberate rewind.
            if (
                finished is None
                or state.tenure.has_ended
                or self._queue.is_pending(state.partition)
                or self._is_deleted(state.partition.topic, state.tenure.topic_id)
            ):
                continue
            floor = self._floor(state)
            is_aging = finished.offset == floor.offset and now() > floor.committed_at + _REFRESH
            if finished.offset > floor.offset or is_aging:
                due.append(state)
                finished = finished._replace(metadata=floor.metadata) if is_aging else finished
                entries[state.partition] = Entry(finished, state.tenure)
        if entries:
            self._add(entries, deadline, states=due)

    def _is_deleted(self, name: str, topic_id: bytes) -> bool:
        """Tell whether metadata shows that this topic is gone, even if its name is in use."""
        if topic_id == NO_UUID:
            return False
        snapshot = self._router.metadata.snapshot
        if (topic := snapshot.topics.get(name)) is not None:
            return topic.id not in (topic_id, NO_UUID)
        if name in snapshot.error_codes:
            return snapshot.error_codes[name] == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        # A pattern's deleted topic is merely no longer listed.
        return self._subscription.is_ready and self._subscription.includes(name)

    def _floor(self, state: PartitionState) -> _Floor:
        floor = self._floors.get(state)
        return floor if floor and floor.seeks == state.seeks else _Floor(state.seeks, -1)

    def _is_caller_a_callback(self) -> bool:
        return self.in_callback and self._host.is_current()

    async def _repeat(self, deadline: float) -> None:
        await self.wait_for_answers(deadline)
        if (repeats := dict(self._queue.in_doubt())) and not self._closed:
            self._add(repeats, deadline)

    def _mark_reported(self) -> None:
        if not self._unreported:
            return
        was_backlogged = self.is_backlogged
        self._unreported.popleft()._mark_reported()
        if was_backlogged:
            self._assignment.readable.notify()

    def _note_results(self) -> None:
        for commit in self._queue.take_settled():
            handle, floors = self._unsettled.pop(commit)
            committed = set(commit.committed)
            for state, floor in floors.items():
                if state.seeks == floor.seeks and state.partition in committed:
                    is_rewind = floor.offset > commit.entries[state.partition].offset.offset
                    when = NEVER if is_rewind else now()
                    self._floors[state] = msgspec.structs.replace(floor, committed_at=when)
            handle._settle(error := commit.error())
            self.failures += error is not None
            self.commits += bool(committed)
        self._changed.notify()

    async def _auto_commit_forever(self) -> None:
        interval = max(self._settings["auto_commit_interval_ms"], 1) / 1000
        while True:
            await asyncio.sleep(least := min(interval, _LEAST_INTERVAL))
            if await self._hastened.until(lambda: self._is_hastened, now() + interval - least):
                await self.wait_for_answers(
                    now() + interval
                )  # A commit under way would hold this one back.
            self._is_hastened = False
            # Those that are leaving commit after their listener, which may have output to flush.
            states = [s for s in self._assignment.states.values() if s.phase is Phase.OPEN]
            if not self.is_backlogged:
                self._commit_finished(states, now() + self._timeout)

    async def _report_forever(self) -> None:
        while True:
            await self._changed.until(self._can_report)
            await self.report()

    def _can_report(self) -> bool:
        return bool(self._unreported) and self._unreported[0].done() and not self.in_callback

    async def _expire_forever(self) -> None:
        while True:
            await self._changed.wait(self._queue.next_deadline)
            if now() >= self._queue.next_deadline:
                self._queue.expire(now())
                self._note_results()
