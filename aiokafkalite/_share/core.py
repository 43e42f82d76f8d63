"""A started share consumer: its parts, put together in the order of their needs, and their end."""

import asyncio
import base64
import os
from collections import Counter

from .._client import ClientCore
from .._cluster.routing import Router
from .._config.share import ShareConsumerSettings
from .._consumer.process.calls import Counters
from .._consumer.read.deserializers import Deserializers
from .._consumer.state.partition import Record
from .._records import checksum
from .._runtime.hooks import close_hooks, configure_hooks
from .._runtime.lifecycle import STOP_TIMEOUT, Core, Lifecycle, State
from .._runtime.waiting import NEVER, now
from ..errors import ClientStateError, KafkaTimeoutError
from ..types import TopicPartition
from .buffer import ShareBuffer
from .demand import Demand, ReadAhead
from .fetcher import ShareFetcher
from .heartbeats import Heartbeats
from .ledger import Acquisition
from .limits import GroupLimits
from .membership import ShareMembership
from .outcomes import Kind
from .processor import TICK, Plan, ShareProcessor
from .reader import ShareReader
from .subscription import ShareSubscription

_STARTING_TIME = 0.4
_CLOSING_TIME = 2.0
"""What handlers must leave of the time to stop in, for acknowledgements and leaving the group."""


class ShareCore(ClientCore):
    def __init__(
        self,
        lifecycle: Lifecycle[Core],
        router: Router,
        subscription: ShareSubscription,
        deserializers: Deserializers,
        settings: ShareConsumerSettings,
    ) -> None:
        self.router = router
        self.counters = Counters()
        self.processor: ShareProcessor | None = None
        """There while `process` runs."""
        self._lifecycle = lifecycle
        self._subscription = subscription
        self._hooks = deserializers.hooks
        self._settings = settings
        self._handed: Counter[TopicPartition] = Counter()
        self._is_stop_extended = False
        host, group_id = lifecycle.host, settings["group_id"]
        # Brokers read a share session's member id as a UUID, in this form.
        member_id = base64.urlsafe_b64encode(os.urandom(16)).rstrip(b"=").decode()
        self.membership = ShareMembership(group_id, member_id, settings["client_rack"] or None)
        self._heartbeats = Heartbeats(router, self.membership, subscription, group_id)
        self._limits = GroupLimits(router, group_id)
        self._buffer = ShareBuffer(host, self._limits, settings)
        self._demand, self._read_ahead = Demand(), ReadAhead()
        flow = self._buffer, self._demand, self._read_ahead
        self.fetcher = ShareFetcher(
            router, self.membership, subscription, *flow, settings, member_id, lifecycle.fail
        )
        self.reader = ShareReader(host, subscription, *flow, deserializers, self._handed)
        self._stop_listening = subscription.reported.listen(self._buffer.changed.notify)

    def consumed(self) -> Counter[TopicPartition]:
        """Return how many records of each partition have been handed over, in any thread."""
        handed = Counter(dict.copy(self._handed))
        for untaken in (records := self.reader.run.records.copy())[:1]:
            handed[TopicPartition(untaken.topic, untaken.partition)] -= len(records)
        return handed

    async def read(self, limit: int | None, deadline: float) -> list[Record]:
        records = await self.reader.read(limit, deadline)
        if not records:
            self._lifecycle.raise_failure()
        return records

    async def next_record(self) -> Record:
        """Take the step of an iteration that the reader's run could not. Stopping ends it."""
        if self._lifecycle.state is State.STOPPED:
            self._lifecycle.check_owner()
        else:
            self._lifecycle.raise_failure()
        for record in await self.read(None, NEVER):
            return record
        raise StopAsyncIteration

    async def process(self, plan: Plan) -> None:
        self._subscription.begin_reading()
        try:
            self.reader.finish_handed()
            self.processor = ShareProcessor(
                plan,
                self._subscription,
                self.fetcher,
                self._buffer,
                self._demand,
                self._read_ahead,
                self._limits,
                self.counters,
                self._handed,
            )
            await self.processor.run()
        finally:
            self.processor = None
            self._subscription.end_reading()
            self._buffer.changed.notify()
        self._lifecycle.raise_failure()

    def settle(self, acquisition: Acquisition, offset: int, kind: Kind) -> bool:
        """Settle a record as the application says, and tell whether it was still unsettled."""
        if kind is Kind.RELEASE:
            return self._buffer.release(acquisition, offset, offset + 1, kind)
        return acquisition.settle(offset, offset + 1, kind)

    async def commit(self, deadline: float) -> None:
        self.reader.end_run()
        is_answered = await self.fetcher.flush(deadline)
        self.fetcher.outcomes.raise_failures()
        if not is_answered:
            raise KafkaTimeoutError(
                "Timed out waiting for brokers to confirm acknowledgements. They are still being "
                "sent, and the next commit() tells their outcome"
            )

    async def wait_for_assignment(self, deadline: float) -> None:
        subscription = self._subscription
        subscription.restart_interval()
        while not self.fetcher.has_begun():
            self._lifecycle.running()
            subscription.raise_error()
            if now() >= deadline:
                raise KafkaTimeoutError(
                    "Timed out waiting for partitions. Check that the topics exist and that "
                    "their leaders can be reached"
                )
            await self.fetcher.advanced.wait(min(deadline, now() + TICK))
        if await self._limits.is_yet_to_start(self.fetcher.assigned):
            await self._fix_start(deadline)

    async def _fix_start(self, deadline: float) -> None:
        """A new group starts at the end as of its first fetch that asks for a record.

        A leader takes a moment to look that up, and nothing shows when it has.
        """
        fetcher, until = self.fetcher, min(deadline, now() + _STARTING_TIME)
        while now() < until and self._buffer.is_empty:
            if not self._demand.records:
                self._demand.set(len(fetcher.ledgers()))
                self._demand.set(0)
            await fetcher.advanced.wait(until)
        await fetcher.advanced.until(
            lambda: self._demand.records or not fetcher.is_asking, deadline
        )

    def default_stop_timeout(self) -> float:
        """Return the time to stop in, with what handlers are allowed on top."""
        if self.processor is None:
            return STOP_TIMEOUT
        self._is_stop_extended |= self._lifecycle.state is State.RUNNING
        return STOP_TIMEOUT + self.processor.drain_timeout

    async def _watch_buffer(self) -> None:
        """While the application is slow, send what it has finished and give back what it hoards."""
        buffer, reader = self._buffer, self.reader
        while True:
            await buffer.changed.until(lambda: not buffer.is_empty and self.processor is None)
            await asyncio.sleep(TICK)
            reader.end_run()
            if not reader.is_awaited and self.fetcher.is_modern:
                buffer.give_back_stale()

    # What the lifecycle calls.

    async def open(self) -> None:
        checksum.load()
        await configure_hooks(self._hooks, self._settings)
        await self.router.open()
        self._subscription.restart_interval()
        self.fetcher.open(self._heartbeats.assigned)
        await self._heartbeats.join(now() + self._settings["default_api_timeout_ms"] / 1000)
        self._lifecycle.host.spawn(self._heartbeats.run)
        await self._limits.refresh()
        self._lifecycle.host.spawn(self._limits.run)
        self._lifecycle.host.spawn(self._watch_buffer)

    def on_stopping(self) -> None:
        self.fetcher.stop_fetching()
        self.reader.close()
        if self.processor is not None:
            self.processor.begin_draining()

    async def drain(self, deadline: float) -> None:
        if (processor := self.processor) is not None:
            closing_time = min(0.2 * (deadline - now()), _CLOSING_TIME)
            processor.begin_draining(deadline - closing_time)
            await processor.wait_until_ended(deadline - closing_time / 2)
        if self._is_stop_extended:  # What handlers did not use is not for waiting on brokers.
            deadline = min(deadline, now() + STOP_TIMEOUT)
            self._lifecycle.request_stop(deadline)
        # A broker that does not answer must not keep the others, or the coordinator, from hearing.
        fetcher, patience = self.fetcher, deadline - now()
        self._give_back()
        await fetcher.advanced.until(lambda: not fetcher.is_asking, now() + 0.4 * patience)
        self._give_back()
        await fetcher.close_sessions(deadline - 0.2 * patience)
        await self._heartbeats.leave()

    def abort(self, error: Exception) -> None:
        # After a failure, `drain` still sends what is settled and leaves the group.
        self.on_stopping()

    async def close(self) -> None:
        await close_hooks(self._hooks)

    def release(self) -> None:
        self._stop_listening()
        self._give_back()
        self.fetcher.release(ClientStateError("The consumer stopped before a broker confirmed it"))
        self._heartbeats.release()
        self.router.close()

    def leave_to_parent(self) -> None:
        self.reader.run.records.clear()
        self.fetcher.leave_to_parent()

    def _give_back(self) -> None:
        self.reader.give_back_handed()
        self._buffer.give_back_all()
