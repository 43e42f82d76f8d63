"""Gathers records into batches, and keeps commits behind the batch that is not yet finished.

Nothing here is done for each record: the reader hands over whole slices of a partition.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from ..._arguments import whole_number
from ..._runtime.hooks import is_cancelled
from ..._runtime.waiting import NEVER, Signal, now
from ...types import OffsetAndMetadata
from ..read.reader import Mode, Reader
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Record, place_of
from ..state.poll_state import PollState, Unfinished
from .handling import Handling
from .retry_topics import RetryGate
from .splitting import BatchHandling

logger = logging.getLogger("aiokafkalite")


@dataclass(slots=True)
class _Part:
    """What a batch has of one partition."""

    seeks: int
    taken_at: float
    slices: list[range] = field(default_factory=list)
    """Where its records are in the batch."""


class Batch:
    """Records that were taken. Those that are finished are always at its start."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.parts: dict[PartitionState, _Part] = {}
        self.size = 0
        self.began_at = NEVER
        self.is_draining = False
        self.drain_deadline = NEVER
        self._finished = 0
        self._changed = Signal()

    @property
    def is_finished(self) -> bool:
        return self._finished == len(self.records)

    @property
    def has_losses(self) -> bool:
        return any(state.tenure.has_ended for state in self.parts)

    def add(self, state: PartitionState, records: list[Record], size: int) -> None:
        if (part := self.parts.get(state)) is None:
            part = self.parts[state] = _Part(state.seeks, now())
            self.began_at = min(self.began_at, part.taken_at)
        part.slices.append(range(len(self.records), len(self.records) + len(records)))
        self.records += records
        self.size += size

    def first_unfinished(self, state: PartitionState) -> OffsetAndMetadata | None:
        for places in self.parts[state].slices if state in self.parts else ():
            if places.stop > self._finished:
                return place_of(self.records[max(places.start, self._finished)])
        return None

    def unfinished(self) -> dict[PartitionState, Unfinished]:
        return {
            state: Unfinished(count, part.taken_at)
            for state, part in self.parts.copy().items()
            if (count := sum(max(0, r.stop - max(r.start, self._finished)) for r in part.slices))
        }

    def drain_by(self, deadline: float) -> None:
        self.is_draining, self.drain_deadline = True, min(self.drain_deadline, deadline)
        self._changed.notify()

    # What `BatchHandling` calls.

    def begin(self) -> bool:
        return not self.has_losses and not _is_cancelled()

    async def pause(self, seconds: float) -> bool:
        due = now() + seconds
        await asyncio.sleep(0)  # The delay may be zero, and the handler may never suspend.
        return not await self._changed.until(lambda: self.drain_deadline <= due, due)

    def finish(self, count: int) -> None:
        # A handler that swallowed its cancellation has not finished.
        if not _is_cancelled():
            self._finished = count


class BatchProcessor:
    def __init__(
        self,
        reader: Reader,
        assignment: Assignment,
        poll_state: PollState,
        handling: Handling,
        commit_soon: Callable[[], None],
        memory_limit: int,
        *,
        max_records: int,
        max_wait: float,
        drain_timeout: float,
    ) -> None:
        self.drain_timeout = drain_timeout
        self._reader = reader
        self._assignment = assignment
        self._poll_state = poll_state
        self._handling = handling
        self._commit_soon = commit_soon
        self._memory_limit = memory_limit
        self._max_records = whole_number(max_records, "max_records", 1)
        self._max_wait = max_wait
        self._gate = RetryGate(handling.retry_topics, assignment)
        self._batch = Batch()
        self._ended = Signal()
        """A batch has been finished or put back."""
        self._task: asyncio.Task[Any] | None = None
        self._scope = anyio.CancelScope()
        self._error: Exception | None = None

    def is_caller(self) -> bool:
        return asyncio.current_task() is self._task or self._handling.calls.is_caller()

    def unfinished(self) -> dict[PartitionState, Unfinished]:
        return self._batch.unfinished()

    async def run(self) -> None:
        stop_listening = self._assignment.resized.listen(self._notice_losses)
        try:
            # In a task group, a cancellation is repeated until the handler gives way.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._work)
        finally:
            stop_listening()
            self._gate.close()
            self._end_batch()
        if self._error is not None:
            raise self._error

    async def drain(self, states: Collection[PartitionState], deadline: float) -> None:
        """Have a batch with records of `states` handled now, and cancel that at the deadline."""
        batch = self._batch
        if batch.parts.keys().isdisjoint(states):
            return
        batch.drain_by(min(deadline, now() + self.drain_timeout))
        self._assignment.readable.notify()
        if not await self._ended.until(lambda: self._batch is not batch, batch.drain_deadline):
            logger.warning("Cancelling a handler that did not end in time; its batch comes again")
            self._scope.cancel()

    def _notice_losses(self) -> None:
        """A batch with records of a lost partition is put back at once."""
        if self._batch.has_losses:
            self._batch.drain_by(now())

    async def _work(self) -> None:
        self._task = asyncio.current_task()
        while self._goes_on():
            with anyio.CancelScope() as self._scope:  # It serves until a batch has to be cancelled.
                while self._goes_on() and not self._scope.cancel_called:
                    await self._gather_and_handle(self._batch)
                    self._end_batch()
                    self._commit_soon()
            self._end_batch()

    def _goes_on(self) -> bool:
        return self._error is None and not self._reader.is_closed

    async def _gather_and_handle(self, batch: Batch) -> None:
        try:
            while not self._is_due() and not self._reader.is_closed:
                limit = self._max_records - len(batch.records)
                deadline = batch.began_at + self._max_wait
                room = partial(_fixed_room, self._memory_limit - batch.size)
                await self._reader.read(
                    Mode.RAW, limit, deadline, None, self._is_due, room, self._admit
                )
        except Exception as error:
            self._error = error  # What was gathered is handled first.
        if not batch.records:
            return
        # This counts as waiting for records, so `max_poll_interval_ms` does not limit a handler.
        self._poll_state.enter()
        try:
            await BatchHandling(self._handling, batch.records, batch).handle()
        except asyncio.CancelledError as cause:
            if anyio.current_effective_deadline() == -math.inf:
                raise
            failure = RuntimeError("The handler of a batch was cancelled")
            failure.__cause__ = cause
            self._fail(batch, failure)
        except Exception as error:
            self._fail(batch, error)
        finally:
            self._poll_state.leave()

    def _fail(self, batch: Batch, error: Exception) -> None:
        if all(state.tenure.has_ended for state in batch.parts):
            logger.warning("A handler failed after its partitions were given up: %r", error)
            return
        if self._error is not None:
            logger.warning("Reading failed too: %r", self._error)
        self._error = error

    def _end_batch(self) -> None:
        batch, is_finished = self._batch, self._batch.is_finished
        for state, part in batch.parts.items():
            state.track(None)
            if not is_finished and (first := batch.first_unfinished(state)) is not None:
                self._assignment.put_back(state, first, part.seeks)
            if not is_finished or state.seeks != part.seeks:
                state.set_delayed(False)
                self._assignment.notify((state,))
        self._batch = Batch()
        self._ended.notify()

    # What the reader calls.

    def _is_due(self) -> bool:
        batch = self._batch
        return (
            len(batch.records) >= self._max_records
            or batch.size >= self._memory_limit
            or batch.is_draining
            or now() >= batch.began_at + self._max_wait
        )

    def _admit(self, state: PartitionState, records: list[Record], size: int) -> list[Record]:
        batch = self._batch
        if (part := batch.parts.get(state)) is None:
            if records := self._gate.admit(state, records, size):
                state.track(partial(batch.first_unfinished, state))
        elif part.seeks == state.seeks:
            records = self._gate.admit(state, records, size)
        else:
            # Offsets stay in order only if what was taken before a seek is done first.
            state.set_delayed(True)
            return []
        if records:
            batch.add(state, records, size * len(records))
        return records


def _is_cancelled() -> bool:
    return is_cancelled() and anyio.current_effective_deadline() == -math.inf


def _fixed_room(room: float, state: PartitionState) -> float:
    return room
