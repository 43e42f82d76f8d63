"""Finds the positions that are unknown, and checks known ones against each new leader's log."""

import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

from ..._cluster.offsets import Found, ask_leader, by_topic, leader_of, lookup_error
from ..._cluster.routing import Router, is_retriable
from ..._cluster.snapshot import Leader
from ..._config.consumer import ConsumerSettings
from ..._net.pool import Node
from ..._protocol.messages.offset_for_leader_epoch import (
    EpochEndOffset,
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
    OffsetForLeaderTopic,
)
from ..._runtime.host import Host
from ..._runtime.waiting import now
from ...errors import (
    KafkaError,
    KafkaTimeoutError,
    ProtocolError,
    UnknownTopicOrPartitionError,
)
from ...types import OffsetAndTimestamp, TopicPartition
from ..commit.committer import Committer
from ..state.assignment import Assignment
from ..state.buffer import FetchBuffer
from ..state.partition import PartitionState, Target
from .reset import ResetPolicy

logger = logging.getLogger("aiokafkalite")

_WARNING_INTERVAL = 60.0
"""One partition stands for all, since a broker that is down may have led thousands."""


class _Job(NamedTuple):
    state: PartitionState
    seeks: int
    buffer: FetchBuffer
    leader_epoch: int

    @property
    def is_current(self) -> bool:
        """A seek that came meanwhile wins over the answer."""
        return self.seeks == self.state.seeks and self.buffer is self.state.buffer


_Step = Callable[[list[_Job]], Awaitable[None]]


class Resolver:
    """Each broker is asked in a task of its own, so that a dead one holds up no other."""

    def __init__(
        self,
        router: Router,
        host: Host,
        assignment: Assignment,
        committer: Committer,
        reset: ResetPolicy,
        settings: ConsumerSettings,
    ) -> None:
        self.last_error: KafkaError | None = None
        """The latest reason why a position could not be found."""
        self._router = router
        self._host = host
        self._assignment = assignment
        self._committer = committer
        self._reset = reset
        self._has_group = settings["group_id"] is not None
        self._asking: dict[PartitionState, int] = {}
        """The partitions that are being asked about, each with its count of seeks at the time."""
        self._leaderless: WeakSet[PartitionState] = WeakSet()
        self._read_committed = settings["isolation_level"] == "read_committed"
        self._warn_at = -math.inf
        self._backoff = router.backoff()
        self._agenda = assignment.to_resolve

    async def run(self) -> None:
        stop_listening = self._router.metadata.changed.listen(self._agenda.add_all)
        self._agenda.add_all()
        try:
            while True:
                self._dispatch()
                await self._agenda.wait()
        finally:
            stop_listening()

    def _dispatch(self) -> None:
        has_leaderless = bool(self._leaderless)
        snapshot = self._router.metadata.snapshot
        loads: dict[bool, list[_Job]] = defaultdict(list)
        lookups: dict[Node, list[_Job]] = defaultdict(list)
        checks: dict[Node, list[_Job]] = defaultdict(list)
        for state in filter(self._assignment.has, self._agenda.take()):
            self._check_topic_id(state)
            if state.target == Target.COMMITTED and not self._has_group:
                self._reset.on_no_offset(state)
            if has_leaderless and state in self._leaderless:
                self._check_existence(state)
            if self._asking.get(state) == state.seeks or state.buffer.error is not None:
                continue
            # Offsets are loaded by topic id: after metadata has come, and missing topics apart.
            exists = (name := state.partition.topic) in snapshot.topics
            if state.retries.due_at > now():
                self._agenda.add_at(state, state.retries.due_at)
            elif state.target == Target.COMMITTED and (exists or name in snapshot.error_codes):
                loads[exists].append(_Job(state, state.seeks, state.buffer, -1))
            elif isinstance(leader := self._leader(state), Leader):
                job = _Job(state, state.seeks, state.buffer, leader.epoch)
                if state.target is not None:
                    lookups[leader.node].append(job)
                elif state.buffer.needs_validation(leader.epoch):
                    checks[leader.node].append(job)
            else:
                self._on_failure(state, leader)
                self._agenda.add_at(state, state.retries.due_at)
        for jobs in loads.values():
            self._start(self._load_committed, jobs)
        for node, jobs in lookups.items():
            self._start(partial(self._look_up, node), jobs)
        for node, jobs in checks.items():
            self._start(partial(self._validate, node), jobs)

    def _leader(self, state: PartitionState) -> Leader | KafkaError:
        leader, buffer = leader_of(self._router, state.partition), state.buffer
        if not isinstance(leader, Leader):
            self._leaderless.add(state)
        elif (
            state.target is None
            and buffer.needs_validation(leader.epoch)
            and self._router.metadata.is_behind(state.partition, buffer.next_epoch)
        ):
            return KafkaTimeoutError(
                f"The position in {state.partition} is of leader epoch {buffer.next_epoch}, but "
                f"the brokers so far know only of epoch {leader.epoch}"
            )
        return leader

    def _start(self, step: _Step, jobs: list[_Job]) -> None:
        async def perform() -> None:
            try:
                if current := [job for job in jobs if job.is_current]:
                    await step(current)
            except KafkaError as error:
                for job in jobs:
                    if job.is_current:
                        self._on_failure(job.state, error)
            for job in jobs:
                if self._asking.get(job.state) == job.seeks:
                    del self._asking[job.state]
            self._assignment.touch(job.state for job in jobs)

        for job in jobs:
            self._asking[job.state] = job.seeks
        self._host.spawn(perform)

    def _on_failure(self, state: PartitionState, error: KafkaError) -> None:
        self.last_error = error
        state.retries.note_failure(self._backoff)
        if not is_retriable(error):
            self._assignment.fail(state, error)
        elif state.retries.failures >= 10 and now() >= self._warn_at:
            self._warn_at = now() + _WARNING_INTERVAL
            logger.warning("Cannot read %s yet; still trying: %s", state.partition, error)

    def _check_topic_id(self, state: PartitionState) -> None:
        topic = self._router.metadata.snapshot.topics.get(state.partition.topic)
        if topic is None or topic.id == state.topic_id:
            return
        state.set_topic_id(topic.id)
        if state.is_recreated:
            if state.target == Target.LATEST:  # The end that was meant is the old topic's.
                self._assignment.look_up(state, Target.EARLIEST)
            elif state.target is not None:  # An answer that is on its way is of the old topic.
                self._assignment.look_up(state, state.target)
            elif state.offset:
                self._reset.on_truncation(state, 0, "was deleted and created again")
            else:
                self._assignment.seek(state, 0)
        self._assignment.touch((state,))

    def _check_existence(self, state: PartitionState) -> None:
        metadata = self._router.metadata
        if metadata.snapshot.leader(*state.partition):
            # The back-off was for metadata, which has come.
            self._leaderless.remove(state)
            state.retries.note_success()
            state.retries.pause(0)
            self._assignment.touch((state,))
        elif state.target == Target.LATEST and isinstance(
            leader_of(self._router, state.partition), UnknownTopicOrPartitionError
        ):
            # A partition that does not exist ends where it will begin.
            state.retarget(Target.EARLIEST)

    async def _load_committed(self, jobs: list[_Job]) -> None:
        partitions = [job.state.partition for job in jobs]
        committed = await self._committer.committed(
            partitions, now() + self._router.request_timeout
        )
        for job in jobs:
            if not job.is_current:
                continue
            if found := committed.get(job.state.partition):
                self._assignment.seek(job.state, found.offset, found.leader_epoch)
                self._committer.note_committed(job.state, found)
            else:
                self._reset.on_no_offset(job.state)

    async def _look_up(self, node: Node, jobs: list[_Job]) -> None:
        wanted = {
            job.state.partition: (job.state.target, job.leader_epoch)
            for job in jobs
            if job.state.target is not None
        }
        ask = partial(ask_leader, self._router, node, read_committed=self._read_committed)
        # A time after the last record means the end. That is asked first, or a record written
        # between the two answers would be skipped.
        timed = {
            tp: (Target.LATEST.value, epoch) for tp, (time, epoch) in wanted.items() if time >= 0
        }
        ends: Found = await ask(timed) if timed else {}
        found = await ask(wanted)
        for job in jobs:
            if not job.is_current:
                continue
            result = found[job.state.partition]
            if isinstance(result, OffsetAndTimestamp) and result.offset < 0:
                no_offset = ProtocolError(
                    f"{node.address} gave no offset for {job.state.partition}"
                )
                result = ends.get(job.state.partition, no_offset)
            if isinstance(result, KafkaError):
                self._on_failure(job.state, result)
            else:
                self._assignment.seek(job.state, result.offset)

    async def _validate(self, node: Node, jobs: list[_Job]) -> None:
        topics = [
            OffsetForLeaderTopic(
                topic=name,
                partitions=[
                    OffsetForLeaderPartition(
                        partition=index,
                        current_leader_epoch=job.leader_epoch,
                        leader_epoch=job.buffer.next_epoch,
                    )
                    for index, job in entries
                ],
            )
            for name, entries in by_topic((job.state.partition, job) for job in jobs).items()
        ]
        asked_at = {job.state: job.buffer.next_offset for job in jobs}
        response = await self._router.ask(
            node, OffsetForLeaderEpochRequest(replica_id=-1, topics=topics)
        )
        answers = {
            TopicPartition(topic.topic, entry.partition): entry
            for topic in response.topics
            for entry in topic.partitions
        }
        for job in jobs:
            # A fetch from the old leader may have come in meanwhile; then we ask again.
            if job.is_current and job.buffer.next_offset == asked_at[job.state]:
                self._on_epoch_end(job, answers.get(job.state.partition))

    def _on_epoch_end(self, job: _Job, answer: EpochEndOffset | None) -> None:
        state = job.state
        if answer is None:
            self._on_failure(state, ProtocolError(f"The leader left out {state.partition}"))
        elif answer.error_code:
            self._router.metadata.request_update()
            self._on_failure(state, lookup_error(answer.error_code, state.partition))
        elif answer.end_offset < 0 or answer.end_offset >= job.buffer.next_offset:
            # Of an epoch that the leader never heard of, only a fetch can tell more.
            job.buffer.mark_validated(job.leader_epoch)
        elif answer.end_offset >= state.offset:
            self._assignment.refetch(state)  # Only unread records were lost.
        else:
            # With its epoch, the new position can be checked against the next leader in turn.
            epoch = answer.leader_epoch if answer.leader_epoch >= 0 else None
            event = "was truncated by a change of leader"
            self._reset.on_truncation(state, answer.end_offset, event, epoch)
            if state.buffer.next_offset == answer.end_offset:
                state.buffer.mark_validated(job.leader_epoch)
