"""`ShareConsumer.process`: feeds the scheduler, keeps locks alive, and settles each record."""

import asyncio
import contextlib
import heapq
import itertools
import logging
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import anyio

from .._consumer.process.calls import Counters, timeout_error
from .._consumer.process.forwarding import Failure, describe
from .._consumer.process.handling import Handling
from .._consumer.process.retries import RetryPolicy
from .._consumer.process.scheduler import Scheduler
from .._consumer.state.partition import Record
from .._records.public import ConsumerRecord
from .._runtime.waiting import NEVER, Signal, now
from ..errors import ClientStateError, DeserializationError, KafkaError
from ..types import TopicPartition
from .buffer import ShareBuffer
from .demand import Demand, ReadAhead
from .fetcher import ShareFetcher
from .ledger import Acquisition
from .limits import GroupLimits
from .outcomes import Kind
from .reader import explained
from .subscription import ShareSubscription

logger = logging.getLogger("aiokafkalite")

TICK = 0.1
"""How often locks are looked after. The shortest lock that Kafka allows lasts a second."""
_GRACE = 1.0
"""What a handler gets to end after its timeout, before its record is released without it."""


class Plan(NamedTuple):
    """What one call of `process` was asked to do."""

    handling: Handling
    delays: RetryPolicy
    retries: int | None
    concurrency: int
    handler_timeout: float
    drain_timeout: float


@dataclass(eq=False, slots=True)
class Job:
    """One delivery of one record."""

    record: Record
    acquisition: Acquisition
    time_allowed: float
    deadline: float
    """When its lock is no longer renewed."""
    started_at: float | None = None
    is_parked: bool = False
    """It has failed, and waits to be released."""
    dead_letter: asyncio.Future[Exception | None] | None = None
    """The outcome of the write of its dead letter, once that has begun."""
    ordering_key: None = None

    @property
    def is_held(self) -> bool:
        return self.record.offset in self.acquisition.held

    def settle(self, kind: Kind) -> None:
        offset = self.record.offset
        self.acquisition.settle(offset, offset + 1, kind)

    def begin(self) -> bool:
        self.deadline = now() + self.time_allowed
        return self.is_held

    async def pause(self, seconds: float) -> bool:
        return False  # A further attempt is a further delivery.


class ShareProcessor:
    def __init__(
        self,
        plan: Plan,
        subscription: ShareSubscription,
        fetcher: ShareFetcher,
        buffer: ShareBuffer,
        demand: Demand,
        read_ahead: ReadAhead,
        limits: GroupLimits,
        counters: Counters,
        handed: Counter[TopicPartition],
    ) -> None:
        self.drain_timeout = plan.drain_timeout
        self._plan = plan
        self._handling = plan.handling
        self._subscription = subscription
        self._fetcher = fetcher
        self._buffer = buffer
        self._demand = demand
        self._read_ahead = read_ahead
        self._limits = limits
        self._counters = counters
        self._handed = handed
        self._tasks = anyio.create_task_group()  # noqa: TID251
        self._writes = anyio.create_task_group()  # noqa: TID251
        """Dead letters, which outlast the handlers."""
        self._scheduler = Scheduler(self, self._tasks, plan.concurrency)
        self._changed = buffer.changed
        self._ended = Signal()
        self._jobs: dict[Job, None] = {}
        """Those that the scheduler has."""
        self._started = 0
        self._refill_at = 0
        """With no more jobs than this, it is time to fetch."""
        self._parked: list[tuple[float, int, Acquisition, int]] = []
        self._serials = itertools.count()
        self._cut_short: list[Job] = []
        """Those that ended unsettled, on their last delivery or while being dead-lettered."""
        self._tick_at = 0.0
        self._drain_by = NEVER
        self._is_draining = False
        self._has_ended = False
        self._error: BaseException | None = None

    def is_caller(self) -> bool:
        return self._scheduler.is_caller() or self._handling.calls.is_caller()

    def begin_draining(self, deadline: float = NEVER) -> None:
        self._is_draining = True
        self._drain_by = min(self._drain_by, deadline, now() + self.drain_timeout)
        self._changed.notify()

    async def wait_until_ended(self, deadline: float) -> None:
        await self._ended.until(lambda: self._has_ended, deadline)

    async def run(self) -> None:
        try:
            async with self._writes:
                async with self._tasks:
                    await self._feed()
                    self._tasks.cancel_scope.cancel()
                error = ClientStateError("Processing ended before the last delivery was finished")
                await self._rescue([*self._cut_short, *self._jobs], error)
        finally:
            self._demand.set(0)
            for job in (*self._cut_short, *self._jobs):
                self._give_back(job)
            self._release_parked(NEVER)
            self._has_ended = True
            self._ended.notify()
        if self._error is not None:
            raise self._error

    async def _feed(self) -> None:
        while not self._is_draining:
            self._take()
            self._look_after_locks()
            if self._is_draining:
                break
            self._ask_for_more()
            is_idle = not (self._jobs or self._parked or self._counters.running)
            await self._changed.wait(NEVER if is_idle else self._due())
        self._demand.set(0)
        while True:
            self._take()  # A fetch in flight may yet bring a record on its last delivery.
            self._scheduler.drop_unwanted()
            if not (self._jobs or self._fetcher.is_asking):
                return
            if now() >= self._drain_by:
                if self._jobs:
                    logger.warning("Cancelling handlers that did not end in time")
                return
            self._look_after_locks()
            await self._changed.wait(min(self._due(), self._drain_by, now() + 0.02))

    def _due(self) -> float:
        return min(self._tick_at, self._parked[0][0] if self._parked else NEVER)

    def _ask_for_more(self) -> None:
        workers = 1 if self.holds_loop() else self._plan.concurrency
        ahead = self._read_ahead.records(workers, now())
        # A thread that has outlived its timeout still takes up its place.
        places = workers + ahead - max(0, self._counters.running - self._started)
        self._refill_at = places - max(1, ahead // 2)
        is_due = len(self._jobs) <= self._refill_at and self._buffer.is_empty
        self._demand.set(places - len(self._jobs) if is_due else 0, ahead)

    def _take(self) -> None:
        allowed = self._plan.handler_timeout + _GRACE
        try:
            if not self._is_draining:
                self._subscription.raise_error()
            while (chunk := self._buffer.peek()) is not None:
                assert chunk.records is not None
                records, chunk.position = chunk.records[chunk.position :], len(chunk.records)
                # It may have to wait for one handler before its own.
                deadline = now() + 2 * allowed
                jobs = [Job(record, chunk.acquisition, allowed, deadline) for record in records]
                self._jobs.update(dict.fromkeys(jobs))
                self._scheduler.add(jobs)
        except KafkaError as error:
            self._end_with(error)

    def _look_after_locks(self) -> None:
        self._release_parked(time := now())
        if time < self._tick_at:
            return
        self._tick_at = time + TICK
        is_modern, has_dropped = self._fetcher.is_modern, False
        for job in self._jobs:
            if job.started_at is None:
                is_stale = is_modern and self._buffer.is_stale(job.acquisition)
                is_late = time >= job.deadline and not self._buffer.is_last(job.acquisition)
                if is_stale or is_late:
                    self._give_back(job)
                has_dropped = has_dropped or not self.is_wanted(job)
            elif time >= job.deadline and job.is_held:
                logger.warning("Releasing %s, whose handler is stuck", describe(job.record))
                job.deadline = NEVER
                self._tasks.start_soon(self._abandon, job)
        if has_dropped:
            self._scheduler.drop_unwanted()
        if self._can_renew():
            for ledger in self._fetcher.ledgers():
                ledger.renew_due(time)

    def _can_renew(self) -> bool:
        return self._fetcher.is_modern and self._limits.allows_renewal

    def _release_parked(self, time: float) -> None:
        while self._parked and self._parked[0][0] <= time:
            _, _, acquisition, offset = heapq.heappop(self._parked)
            acquisition.settle(offset, offset + 1, Kind.RELEASE)

    def _give_back(self, job: Job) -> None:
        if not job.is_parked:
            self._buffer.release(job.acquisition, job.record.offset, job.record.offset + 1)

    async def _abandon(self, job: Job) -> None:
        await self._rescue([job], timeout_error(self._plan.handler_timeout))
        self._give_back(job)

    async def _rescue(self, jobs: list[Job], error: Exception) -> None:
        """Dead-letter what Kafka would drop if it were released."""
        if self._handling.forwarder.dead_letter_topic is None:
            return
        with contextlib.suppress(KafkaError):  # What remains is logged as it is given back.
            for job in jobs:
                if job.is_held and self._buffer.is_last(job.acquisition):
                    await self._give_up(job, error)

    def _end_with(self, error: BaseException) -> None:
        if self._error is None:
            self._error = error
            self.begin_draining()
        else:
            logger.warning("A further failure while processing: %r", error)

    # What the scheduler calls.

    def holds_loop(self) -> bool:
        return self._handling.calls.holds_loop

    def is_wanted(self, job: Job) -> bool:
        buffer, acquisition = self._buffer, job.acquisition
        is_worth = buffer.is_last if self._is_draining else buffer.is_worth_handling
        return is_worth(acquisition) and job.is_held

    async def perform(self, job: Job) -> bool:
        job.started_at = now()
        self._started += 1
        self._handed[job.acquisition.key.partition] += 1
        record: Record | None = job.record
        if self._handling.must_prepare:
            record = await self._prepare(job)
        outcome = record is not None and await self._handling.run(record, job, 0)
        if isinstance(outcome, bool):
            return outcome
        if job.is_held:  # The handler may have settled it.
            await self._on_failure(job, outcome)
        return False

    def finish(self, job: Job) -> None:
        job.settle(Kind.ACCEPT)

    def fail(self, job: Job, error: BaseException) -> None:
        if not isinstance(error, Exception):
            cause, error = (
                error,
                RuntimeError(f"The handler of {describe(job.record)} was cancelled"),
            )
            error.__cause__ = cause
        self._end_with(error)

    def release(self, job: Job) -> None:
        del self._jobs[job]
        if job.started_at is not None:
            self._started -= 1
            time = now()
            self._read_ahead.note_work(1, time - job.started_at, time)
        if not job.is_parked and job.is_held:
            if job.dead_letter is not None or self._buffer.is_last(job.acquisition):
                self._cut_short.append(job)
            else:
                self._give_back(job)
        if len(self._jobs) <= self._refill_at or not self._jobs:
            self._changed.notify()

    # Failures.

    async def _prepare(self, job: Job) -> Record | None:
        """Return the deserialized record, or None if it has been settled instead."""
        handling, raw = self._handling, job.record
        for failures in itertools.count(1):
            try:
                prepared = handling.prepare(raw)
                if not isinstance(prepared, ConsumerRecord):
                    forward = partial(self._dead_letter, job)
                    prepared = await handling.finish_preparing(raw, prepared, job, forward)
                break
            except DeserializationError as error:
                raise explained(error) from error.__cause__
            except KafkaError as error:
                # An outage of a registry is waited out, since each restart would cost a delivery.
                is_passing = getattr(error, "retriable", False) and not self._is_draining
                if not is_passing or now() + _GRACE >= job.deadline:
                    raise
                level = logging.WARNING if failures == 1 else logging.DEBUG
                logger.log(level, "Waiting to deserialize %s: %s", describe(raw), error)
            await asyncio.sleep(min(0.1 * failures, _GRACE / 2))
        if isinstance(prepared, ConsumerRecord):
            return prepared
        if prepared:
            job.settle(Kind.REJECT)
        return None

    async def _on_failure(self, job: Job, failure: Failure) -> None:
        acquisition, limits, retries = job.acquisition, self._limits, self._plan.retries
        count, last = acquisition.delivery_count, limits.delivery_limit
        if retries is not None:
            last = min(last, retries + 1) if limits.is_known else retries + 1
        if count >= last or not failure.is_retriable:
            await self._give_up(job, failure.error)
            return
        # Where the limit is a guess, any delivery may be the last.
        level = logging.INFO if limits.is_known else logging.WARNING
        what = describe(job.record)
        logger.log(level, "Will release %s after %r on delivery %d", what, failure.error, count)
        due_at = now() + self._plan.delays.delay(count)
        if not self._can_renew():
            due_at = min(due_at, acquisition.expires_at - 3 * TICK)
        job.is_parked = True
        heapq.heappush(self._parked, (due_at, next(self._serials), acquisition, job.record.offset))
        self._counters.retried += 1
        self._changed.notify()

    async def _give_up(self, job: Job, error: Exception) -> None:
        count = job.acquisition.delivery_count
        if self._handling.forwarder.dead_letter_topic is None:
            what = describe(job.record)
            logger.error("Rejecting %s after %r on delivery %d", what, error, count, exc_info=error)
            job.settle(Kind.REJECT)
        else:
            await self._dead_letter(job, Failure(error, count, is_retriable=False))

    async def _dead_letter(self, job: Job, failure: Failure) -> None:
        """Wait for the job's one dead letter. It is written even if the caller is cancelled."""
        if job.dead_letter is None:
            job.deadline = NEVER  # The producer has a deadline of its own.
            job.dead_letter = asyncio.get_running_loop().create_future()
            self._writes.start_soon(self._write_dead_letter, job, failure)
        if (error := await asyncio.shield(job.dead_letter)) is not None:
            raise error

    async def _write_dead_letter(self, job: Job, failure: Failure) -> None:
        assert job.dead_letter is not None
        try:
            await self._handling.forwarder.forward(job.record, failure)
        except Exception as error:
            job.dead_letter.set_result(error)
            job.dead_letter = None
        else:
            job.settle(Kind.REJECT)
            job.dead_letter.set_result(None)
