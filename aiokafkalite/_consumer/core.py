"""A started consumer: its parts, put together in the order of their needs, and how they stop."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from .._client import ClientCore
from .._cluster.coordinator import Coordinator, CoordinatorType
from .._cluster.routing import Router
from .._config.consumer import ConsumerSettings
from .._records import checksum
from .._records.arrow.batch import ArrowBatch
from .._runtime.hooks import close_hooks, configure_hooks
from .._runtime.lifecycle import STOP_TIMEOUT, Core, Lifecycle, State
from .._runtime.waiting import NEVER, now
from ..errors import ClientStateError
from ..types import GroupMetadata, TopicPartition
from .commit.committer import Committer
from .fetch.ends import EndRefresher
from .fetch.fetcher import Fetcher
from .fetch.reset import ResetPolicy
from .fetch.resolver import Resolver
from .group.group import Group
from .group.rebalancer import Rebalancer
from .lookups import Lookups
from .process.calls import Counters
from .read.deserializers import Deserializers
from .read.reader import Mode, Reader
from .state.assignment import Assignment, Bound
from .state.member import GroupMember
from .state.metadata import ConsumerMetadata
from .state.partition import Record
from .state.poll_state import Handlers, PollState
from .state.subscription import Subscription

if TYPE_CHECKING:
    from .read.columns import ColumnSink

_LONGEST_DRAIN = 1e9
"""Stands in for an infinite `drain_timeout`, since a request to stop needs a deadline."""
_CLOSING_TIME = 2.0
"""What handlers must leave of the time to stop in, for the last commit and leaving the group."""


class ConsumerCore(ClientCore):
    def __init__(
        self,
        lifecycle: Lifecycle[Core],
        router: Router,
        assignment: Assignment,
        subscription: Subscription,
        deserializers: Deserializers,
        settings: ConsumerSettings,
    ) -> None:
        self.router = router
        self._lifecycle = lifecycle
        self._assignment = assignment
        self._subscription = subscription
        self._hooks = deserializers.hooks
        self._settings = settings
        self._is_stop_extended = False
        self.counters = Counters()
        host = lifecycle.host
        poll_state = self.poll_state = PollState()
        member = self._member = GroupMember(settings)
        metadata = self._metadata = ConsumerMetadata(
            router.metadata, subscription, assignment, settings
        )
        coordinator = Coordinator(router, CoordinatorType.GROUP, member.group_id)
        committer = self.committer = Committer(
            router, host, coordinator, assignment, subscription, member, settings
        )
        rebalancer = self.rebalancer = Rebalancer(
            assignment, subscription, poll_state, committer, settings
        )
        self._group = Group(
            router,
            coordinator,
            member,
            subscription,
            metadata,
            poll_state,
            committer,
            rebalancer,
            settings,
            lifecycle.fail,
        )
        reset = self.reset = ResetPolicy(assignment, subscription, settings)
        self._resolver = Resolver(router, host, assignment, committer, reset, settings)
        self.fetcher = Fetcher(router, host, assignment, reset, settings)
        self._ends = EndRefresher(router, host, assignment, self.fetcher.is_being_fetched, settings)
        self.reader = Reader(
            host, assignment, poll_state, deserializers, settings, lambda: committer.is_backlogged
        )
        self.lookups = Lookups(
            lifecycle,
            router,
            assignment,
            subscription,
            poll_state,
            self._resolver,
            self.is_in_hook,
            settings,
        )

    def is_in_hook(self) -> bool:
        """Tell whether the caller is a listener or a commit callback."""
        is_any_running = self.committer.in_callback or self.rebalancer.in_listener
        return is_any_running and self._lifecycle.host.is_current()

    async def read(
        self,
        mode: Mode,
        limit: int,
        deadline: float,
        bound: Bound | None = None,
        is_done: Callable[[], bool] | None = None,
    ) -> list[Record]:
        self._subscription.check_has_source()
        self.drop_retry_topics()
        self.poll_state.claim()
        try:
            records = await self.reader.read(mode, limit, deadline, bound, is_done)
        finally:
            self.poll_state.release()
        if not records:
            self._lifecycle.raise_failure()
        return records

    async def read_columns(self, limit: int, deadline: float) -> ArrowBatch:
        sink = self._column_sink
        self._subscription.check_has_source()
        self.drop_retry_topics()
        self.poll_state.claim()
        try:
            await self.reader.read(Mode.BATCH, limit, deadline, sink=sink)
        finally:
            self.poll_state.release()
        if not sink:
            self._lifecycle.raise_failure()
        return sink.finish()

    @cached_property
    def _column_sink(self) -> "ColumnSink":
        from .read.columns import ColumnSink  # Few programs need Arrow.

        return ColumnSink(self._assignment)

    async def next_record(
        self, bound: Bound | None = None, is_done: Callable[[], bool] | None = None
    ) -> Record:
        """Take the step of an iteration that `Assignment.run` could not. Stopping ends it."""
        if self._lifecycle.state is State.STOPPED:
            self._lifecycle.check_owner()
        else:
            self._lifecycle.raise_failure()
        for record in await self.read(Mode.ONE, 1, NEVER, bound, is_done):
            return record
        raise StopAsyncIteration

    async def process(self, handlers: Handlers, retry_topics: Collection[str]) -> None:
        assigned = {partition.topic for partition in self._assignment.manual}
        if assigned and (missing := sorted(set(retry_topics) - assigned)):
            raise ClientStateError(
                "This consumer uses assign(), so it cannot subscribe to its retry_topics. "
                f"Assign it the partitions of {', '.join(missing)} too, or use subscribe()"
            )
        self.poll_state.claim(handlers)
        try:
            self._subscription.set_retry_topics(retry_topics)
            self.reset.on_retry_topics()
            await handlers.run()
        finally:
            self.poll_state.release()
        self._lifecycle.raise_failure()

    def drop_retry_topics(self) -> None:
        """They outlast `process`, so that calling it again or stopping costs no rebalance."""
        if self._subscription.retry_topics and self.poll_state.handlers is None:
            self._subscription.set_retry_topics(())

    def default_stop_timeout(self) -> float:
        """Return the time to stop in, with what handlers are allowed on top."""
        if (handlers := self.poll_state.handlers) is None:
            return STOP_TIMEOUT
        self._is_stop_extended |= self._lifecycle.state is State.RUNNING
        return STOP_TIMEOUT + min(handlers.drain_timeout, _LONGEST_DRAIN)

    def before_assign(self, wanted: Collection[TopicPartition]) -> None:
        """Commit for what `assign` drops, and end a membership whose partitions it takes."""
        manual, states = self._assignment.manual, self._assignment.states
        self.committer.retire([state for tp, state in manual.items() if tp not in wanted])
        if any(tp in states and tp not in manual for tp in wanted):
            self.rebalancer.end_membership()

    def group_metadata(self) -> GroupMetadata:
        if self._settings["enable_auto_commit"]:
            raise ClientStateError(
                "group_metadata() needs enable_auto_commit=False: auto-commit would commit "
                "offsets of transactions that abort"
            )
        if self._subscription.is_active and any(s.tenure.has_ended for s in self._assignment.held):
            # The records in the caller's hands are from partitions that were lost. A coordinator
            # would accept the membership that has since replaced theirs, and also none at all.
            return GroupMetadata(self._member.group_id, 0, "evicted")
        return self._member.metadata()

    # What the lifecycle calls.

    async def open(self) -> None:
        checksum.load()
        await configure_hooks(self._hooks, self._settings)
        await self.router.open()
        self._metadata.open()
        self.committer.start()
        for task in (self._metadata.run, self._group.run, self._resolver.run, self.fetcher.run):
            self._lifecycle.host.spawn(task)
        self._lifecycle.host.spawn(self._ends.run)

    def on_stopping(self) -> None:
        self.reader.close()
        self.fetcher.release()

    async def drain(self, deadline: float) -> None:
        manual = list(self._assignment.manual.values())
        handlers_deadline = deadline - min(0.2 * (deadline - now()), _CLOSING_TIME)
        await self.poll_state.drain_handlers(
            list(self._assignment.states.values()), handlers_deadline
        )
        if self._is_stop_extended:  # What handlers did not use is not for waiting on brokers.
            deadline = min(deadline, now() + STOP_TIMEOUT)
            self._lifecycle.request_stop(deadline)
        await self._group.close(deadline)
        await self.committer.commit_last(manual, deadline)
        await self.committer.flush(deadline)
        await self.fetcher.close_sessions()

    def abort(self, error: Exception) -> None:
        # After a failure, `drain` still commits what is finished and leaves the group.
        self.on_stopping()

    async def close(self) -> None:
        self.committer.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.25):
                await self.committer.report()
        await close_hooks(self._hooks)

    def release(self) -> None:
        self._metadata.close()
        if self._lifecycle.state is not State.STARTING:  # The next attempt keeps the assignment.
            states = list(self._assignment.states.values())
            for state in states:
                state.tenure.end()
            self._assignment.remove(states)
        self.committer.close()
        self.committer.abandon()
        self.router.close()

    def leave_to_parent(self) -> None:
        self._assignment.interrupt()
        self.poll_state.set_barred(True)
