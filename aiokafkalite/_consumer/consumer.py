"""The public `Consumer`: each call's contract, and its arguments checked."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Executor
from datetime import datetime
from types import TracebackType
from typing import TYPE_CHECKING, Generic, TypeVar, Unpack, overload

from .._arguments import seconds
from .._client import BaseClient, Client
from .._config.consumer import ConsumerSettings, reconcile
from .._records.arrow.batch import ArrowBatch
from .._records.loops import handover
from .._records.public import ConsumerRecord
from .._runtime.lifecycle import STOP_TIMEOUT, State
from .._runtime.waiting import Backoff, now
from ..errors import ArgumentError, ArgumentTypeError, ClientStateError
from ..metrics import ConsumerMetrics
from ..serializers._interface import AnyAsyncDeserializer, AnyDeserializer
from ..types import GroupMetadata, OffsetAndMetadata, OffsetAndTimestamp, Timeout, TopicPartition
from . import arguments
from .arguments import Ordering, Partitions, ToCommit
from .commit.handle import CommitCallback, CommitHandle
from .process.calls import Attempt
from .process.forwarding import DeadLetterSink
from .process.retries import RetryDelays, RetryOn
from .read.deserializers import Deserializers
from .read.reader import Mode
from .state.assignment import Assignment, Bound, Chosen
from .state.partition import PartitionState, Record, Target
from .state.subscription import Subscription

if TYPE_CHECKING:
    # Type checkers have this module built in; `typing` has defaults only from Python 3.13.
    import typing_extensions

    # The parts that do the work are imported on first use, which keeps `import` quick.
    from .._cluster.routing import Router
    from .core import ConsumerCore
    from .process.handling import Handling
    from .process.options import HandlerOptions

    K = typing_extensions.TypeVar("K", default=bytes)
    V = typing_extensions.TypeVar("V", default=bytes)
else:
    K = TypeVar("K")
    V = TypeVar("V")

_ARROW_ROWS = 16_384
"""Enough to make the cost of a batch small beside that of its rows."""


class Consumer(BaseClient[ConsumerSettings, "ConsumerCore"], Generic[K, V]):
    """Reads records from `topics`, or from what `subscribe` or `assign` chooses later.

    Settings are keyword arguments: Java's names, with underscores. Without a deserializer, keys
    and values are bytes. One task reads at a time; a read that is cancelled consumes nothing.
    Asking for more records is what tells auto-commit that the earlier ones are finished.
    """

    _schema = ConsumerSettings

    # mypy cannot tell whether an async result is the `T` or the `Awaitable[T]` of a union.
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyAsyncDeserializer[K] | None = None,
        value_deserializer: AnyAsyncDeserializer[V] | None = None,
        **settings: Unpack[ConsumerSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyAsyncDeserializer[K] | None = None,
        value_deserializer: AnyDeserializer[V] | None = None,
        **settings: Unpack[ConsumerSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyDeserializer[K] | None = None,
        value_deserializer: AnyAsyncDeserializer[V] | None = None,
        **settings: Unpack[ConsumerSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyDeserializer[K] | None = None,
        value_deserializer: AnyDeserializer[V] | None = None,
        **settings: Unpack[ConsumerSettings],
    ) -> None: ...
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: object = None,
        value_deserializer: object = None,
        **settings: Unpack[ConsumerSettings],
    ) -> None:
        super().__init__(client, settings)
        reconcile(self._settings, settings)
        self._deserializers = Deserializers(key_deserializer, value_deserializer, self._settings)
        self._arrow_rows = None if "max_poll_records" in settings else _ARROW_ROWS
        # The application may choose partitions and positions before it starts the consumer.
        self._assignment = Assignment()
        self._subscription = Subscription(self._assignment)
        if topics:
            self.subscribe(topics)

    # Reading.

    def __aiter__(self) -> AsyncIterator[ConsumerRecord[K, V]]:
        """Iterate over records as they come, until `stop()`."""
        core = self._lifecycle.running(allow_stopping=True)
        if type(self).__anext__ is not Consumer.__anext__:
            return self
        return handover.Iteration(self._assignment.run, None, core.next_record)

    async def __anext__(self) -> ConsumerRecord[K, V]:
        return self._assignment.run.take(None) or await self._stopped_or_usable().next_record()

    async def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Return up to `max_records` records, in order within each partition.

        It waits up to `timeout` for the first, and returns an empty list if none comes or the
        consumer is stopped meanwhile. `max_records` defaults to `max_poll_records`.
        """
        core = self._lifecycle.running()
        return await core.read(Mode.BATCH, self._limit(max_records), now() + seconds(timeout))

    async def poll_arrow(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> ArrowBatch:
        """Read as `poll` does, but return the records as Arrow columns, with no object for each.

        Keys and values are raw bytes or null, whatever the deserializers. `max_records` defaults
        to `max_poll_records` if that was set, and otherwise to 16,384.
        """
        core = self._lifecycle.running()
        limit = self._limit(self._arrow_rows if max_records is None else max_records)
        return await core.read_columns(limit, now() + seconds(timeout))

    async def getone(self, *partitions: TopicPartition) -> ConsumerRecord[K, V]:
        """Wait for the next record, from `partitions` if any are given.

        Raises `ClientStateError` if the consumer is stopped meanwhile.
        """
        core = self._lifecycle.running()
        try:
            return await (core.next_record(self._only(partitions)) if partitions else anext(self))
        except StopAsyncIteration:
            raise ClientStateError("This Consumer was stopped while getone() waited") from None

    async def getmany(
        self, *partitions: TopicPartition, timeout_ms: float = 0, max_records: int | None = None
    ) -> dict[TopicPartition, list[ConsumerRecord[K, V]]]:
        """Like `poll`, but grouped by partition, and from `partitions` if any are given."""
        core = self._lifecycle.running()
        deadline = now() + arguments.timeout_in_milliseconds(timeout_ms)
        bound = self._only(partitions) if partitions else None
        grouped: dict[tuple[str, int], list[Record]] = {}
        for record in await core.read(Mode.BATCH, self._limit(max_records), deadline, bound):
            grouped.setdefault((record.topic, record.partition), []).append(record)
        return {TopicPartition(*place): records for place, records in grouped.items()}

    def until_end(self) -> AsyncIterator[ConsumerRecord[K, V]]:
        """Iterate up to the end offsets that the partitions have when the iteration begins.

        In a group, it ends once the partitions that this member then owns are read.
        """
        from .until_end import UntilEnd

        timeout = self._settings["default_api_timeout_ms"] / 1000
        until_end = UntilEnd(self._lifecycle, self._assignment, self._subscription, timeout)
        self._subscription.check_has_source()
        return handover.Iteration(self._assignment.run, until_end.bound, until_end.read)

    async def process(
        self,
        handler: Callable[[ConsumerRecord[K, V]], object],
        concurrency: int = 100,
        ordering: Ordering = "key",
        retries: int | None = None,
        dead_letter_topic: str | None = None,
        producer: DeadLetterSink | None = None,
        *,
        executor: Executor | None = None,
        handler_timeout: Timeout | None = None,
        retry_delays: RetryDelays | None = None,
        retry_on: RetryOn | None = None,
        retry_topics: Mapping[str, Timeout] | None = None,
        max_ahead: int = 10_000,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Call `handler(record)` for every record, `concurrency` at a time, until `stop()`.

        Records of one partition that share a key (`ordering="key"`), or all of a partition
        (`"partition"`), are handled one after another; `"none"`, and a null key, impose no order.
        Commits cover only what precedes a partition's first unfinished record, and no record is
        begun more than `max_ahead` offsets beyond that one. A plain function runs in `executor`,
        or else on the event loop.

        An attempt fails if it raises or outlasts `handler_timeout`. If `retry_on` allows its
        error, the record is tried `retries` more times, `retry_delays` apart, and then once from
        each of `retry_topics`, which gives up its key's order. After that it is written, like one
        that the deserializer rejects, to `dead_letter_topic` through `producer`. Without such a
        topic this call raises the error, with the position back at that record.

        Before a partition is given up, its handlers get `drain_timeout` and are then cancelled.
        """
        from .process.options import HandlerOptions
        from .process.processor import Processor

        core = self._lifecycle.running()
        retrying = retries, retry_delays, retry_on, retry_topics, dead_letter_topic, producer
        options = HandlerOptions(handler, executor, handler_timeout, *retrying)
        handling = self._handling(core, options, self._wrapped)
        processor = Processor(
            core.reader,
            self._assignment,
            handling,
            self._settings["fetch_buffer_bytes"],
            concurrency=concurrency,
            ordering=ordering,
            max_ahead=max_ahead,
            drain_timeout=seconds(drain_timeout),
        )
        await core.process(processor, handling.retry_topics.delays)

    async def process_batches(
        self,
        handler: Callable[[list[ConsumerRecord[K, V]]], object],
        max_records: int = 1000,
        max_wait: Timeout = 1.0,
        *,
        executor: Executor | None = None,
        handler_timeout: Timeout | None = None,
        retries: int | None = None,
        retry_delays: RetryDelays | None = None,
        retry_on: RetryOn | None = None,
        retry_topics: Mapping[str, Timeout] | None = None,
        dead_letter_topic: str | None = None,
        producer: DeadLetterSink | None = None,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Call `handler(records)` with one batch at a time, until `stop()`.

        A batch is a non-empty list, from any partitions and in order within each. It is handed
        over once it has `max_records` or its oldest has waited `max_wait`, and at once before a
        rebalance or `stop()`. It is committed after the call returns.

        The other arguments are those of `process`. With a dead-letter or retry topic, a batch that
        fails for good is halved until the records at fault stand alone, and only those go there.
        """
        from .process.batches import BatchProcessor
        from .process.options import HandlerOptions

        core = self._lifecycle.running()
        retrying = retries, retry_delays, retry_on, retry_topics, dead_letter_topic, producer
        options = HandlerOptions(handler, executor, handler_timeout, *retrying)
        handling = self._handling(core, options, self._wrapped_batch)
        processor = BatchProcessor(
            core.reader,
            self._assignment,
            core.poll_state,
            handling,
            core.committer.commit_soon,
            self._settings["fetch_buffer_bytes"],
            max_records=max_records,
            max_wait=arguments.duration(max_wait, "max_wait"),
            drain_timeout=seconds(drain_timeout),
        )
        await core.process(processor, handling.retry_topics.delays)

    # Choosing partitions.

    def subscribe(
        self,
        topics: str | Iterable[str] = (),
        pattern: str | re.Pattern[str] | None = None,
        listener: object = None,
    ) -> None:
        """Read `topics`, or every topic whose whole name matches `pattern`, instead of any before.

        With a `group_id` the group shares the partitions out; without, this consumer reads them
        all. `listener` is a `RebalanceListener`, or has some of its methods.
        """
        self._check_not_stopped()
        names = arguments.topic_names(topics)
        if bool(names) == (pattern is not None):
            raise ArgumentError("subscribe() takes either topics or a pattern")
        compiled = None if pattern is None else arguments.topic_pattern(pattern)
        arguments.check_listener(listener)
        if self._assignment.manual:
            raise ClientStateError("This consumer uses assign(); call unsubscribe() first")
        self._subscription.replace(names, compiled, listener)

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Read exactly these partitions, outside any group's rebalancing.

        Those that were assigned already keep their positions. With a `group_id`, new ones start
        at its committed offsets, and commits go to it.
        """
        self._check_not_stopped()
        wanted = set(arguments.some_partitions(partitions))
        if self._subscription.is_active:
            raise ClientStateError("This consumer is subscribed; call unsubscribe() first")
        if (core := self._lifecycle.core) is not None:
            core.before_assign(wanted)
        self._assignment.assign(wanted)

    def unsubscribe(self) -> None:
        """Give up the subscription or the assigned partitions. A member leaves its group."""
        self._check_not_stopped()
        if self._subscription.is_active:
            self._subscription.clear()
        else:
            self.assign(())

    def subscription(self) -> set[str]:
        """Return the subscribed topics; for a pattern, those known to match."""
        return set(self._subscription.topics)

    def assignment(self) -> set[TopicPartition]:
        """Return the partitions that this consumer owns now."""
        return {state.partition for state in self._assigned()}

    async def wait_for_assignment(self, timeout: Timeout | None = None) -> set[TopicPartition]:
        """Wait until this consumer owns a partition, and return all that it owns.

        Raises `KafkaTimeoutError` after `timeout`, by default `default_api_timeout_ms`.
        """
        core = self._lifecycle.running()
        self._subscription.check_has_source()
        await core.lookups.wait_for_partitions(self._deadline(timeout))
        return self.assignment()

    def pause(self, *partitions: TopicPartition) -> None:
        """Stop returning records from `partitions` until `resume`, or until they are revoked."""
        self._set_paused(partitions, is_paused=True)

    def resume(self, *partitions: TopicPartition) -> None:
        """Return records from paused `partitions` again."""
        self._set_paused(partitions, is_paused=False)

    def paused(self) -> set[TopicPartition]:
        """Return the partitions that are paused."""
        return {state.partition for state in self._assigned() if state.is_paused}

    # Positions and offsets.

    def seek(self, partition: TopicPartition, offset: int) -> None:
        """Make the record at `offset` the next one from `partition`, which must be assigned."""
        self._check_not_stopped()
        state = self._assignment[arguments.one_partition(partition)]
        self._assignment.seek(state, arguments.whole_number(offset, "offset"))

    async def seek_to_beginning(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> None:
        """Go to the oldest record of one partition, of several, or with None of all assigned.

        None first waits for an assignment. The new positions are known when this returns; the
        same holds for the other `seek_to` calls.
        """
        await self._seek_to(Target.EARLIEST, partitions, timeout)

    async def seek_to_end(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> None:
        """Go past the last record, so that only those written from now on are read."""
        await self._seek_to(Target.LATEST, partitions, timeout)

    async def seek_to_committed(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> None:
        """Go to the group's committed offsets or, without one, where `auto_offset_reset` says."""
        if self._settings["group_id"] is None:
            raise ClientStateError("seek_to_committed() needs a consumer with a group_id")
        await self._seek_to(Target.COMMITTED, partitions, timeout)

    async def seek_to_timestamp(
        self,
        when: datetime | int,
        partitions: Partitions | None = None,
        *,
        timeout: Timeout | None = None,
    ) -> None:
        """Go to the first record at or after `when`, or to the end if there is none.

        `when` is a datetime (a naive one is local time), or milliseconds since the epoch.
        """
        await self._seek_to(arguments.milliseconds(when), partitions, timeout)

    async def position(self, partition: TopicPartition, timeout: Timeout | None = None) -> int:
        """Return the offset from which `partition` will be read next."""
        lookups = self._usable().lookups
        return await lookups.position(arguments.one_partition(partition), self._deadline(timeout))

    def highwater(self, partition: TopicPartition) -> int | None:
        """Return the end of an assigned partition as of the latest fetch, or None before one."""
        return self._assignment[arguments.one_partition(partition)].high_watermark

    def last_stable_offset(self, partition: TopicPartition) -> int | None:
        """Return where an assigned partition's oldest open transaction begins, as last heard.

        A `"read_committed"` consumer reads no further. With no transaction open it equals
        `highwater`, and it is None until the partition's leader has answered.
        """
        return self._assignment[arguments.one_partition(partition)].last_stable_offset

    async def beginning_offsets(
        self, partitions: Partitions, timeout: Timeout | None = None
    ) -> dict[TopicPartition, int]:
        """Return the oldest offset of each partition, assigned or not."""
        return await self._edges(partitions, Target.EARLIEST, self._deadline(timeout))

    async def end_offsets(
        self, partitions: Partitions, timeout: Timeout | None = None
    ) -> dict[TopicPartition, int]:
        """Return the offset after the last record that `isolation_level` lets us read."""
        return await self._edges(partitions, Target.LATEST, self._deadline(timeout))

    async def offsets_for_times(
        self, timestamps: Mapping[TopicPartition, int | datetime], timeout: Timeout | None = None
    ) -> dict[TopicPartition, OffsetAndTimestamp | None]:
        """Return each partition's first record at or after its time, or None if there is none."""
        if not isinstance(timestamps, Mapping):
            raise ArgumentTypeError("timestamps must map each TopicPartition to a time")
        times = {
            arguments.one_partition(tp): arguments.milliseconds(t) for tp, t in timestamps.items()
        }
        found = await self._usable().lookups.offsets(times, self._deadline(timeout))
        return {tp: result if result.offset >= 0 else None for tp, result in found.items()}

    async def lag(self, timeout: Timeout | None = None) -> dict[TopicPartition, int]:
        """Return how far each assigned partition's position is behind its end, asking brokers."""
        return await self._usable().lookups.lag(self._deadline(timeout))

    # Committing.

    async def commit_sync(self, offsets: ToCommit = None, timeout: Timeout | None = None) -> None:
        """Commit, after all earlier commits and their callbacks, retrying until `timeout`.

        `offsets` maps partitions to the next offset to read, or is one or more records, meaning
        what follows them. None covers all that was handed over; in a listener or under `process`,
        all that is finished. Raises `CommitFailedError` for partitions that are no longer this
        consumer's, having committed the rest.
        """
        deadline = self._deadline(timeout)
        await self._commit(offsets, deadline, None)._wait(deadline)

    async def commit(self, offsets: ToCommit = None, timeout: Timeout | None = None) -> None:
        """Another name for `commit_sync`."""
        await self.commit_sync(offsets, timeout)

    def commit_async(
        self, offsets: ToCommit = None, callback: CommitCallback | None = None
    ) -> CommitHandle:
        """Begin the commit that `commit_sync` would make, and return an awaitable handle.

        Commits take effect, and `callback(offsets, error)` runs, in the order of the calls. One
        that has to wait is merged into the next, and shares its outcome. A failure that has no
        callback and is not being awaited is logged.
        """
        if callback is not None and not callable(callback):
            raise ArgumentTypeError(f"callback must be callable, not {type(callback).__name__}")
        return self._commit(offsets, self._deadline(None), callback)

    async def committed(
        self, partition: TopicPartition, timeout: Timeout | None = None
    ) -> int | None:
        """Return the group's committed offset for any partition, or None if it has none."""
        partition = arguments.one_partition(partition)
        found = (await self.committed_offsets([partition], timeout)).get(partition)
        return None if found is None else found.offset

    async def committed_offsets(
        self, partitions: Iterable[TopicPartition] | None = None, timeout: Timeout | None = None
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the committed offsets, with their metadata, of `partitions` or of all assigned.

        Partitions without one are left out.
        """
        committer = self._usable_with_group().committer
        wanted = self.assignment() if partitions is None else arguments.some_partitions(partitions)
        return await committer.committed(wanted, self._deadline(timeout)) if wanted else {}

    def group_metadata(self) -> GroupMetadata:
        """Return what `Producer.send_offsets_to_transaction` needs to fence a stale member."""
        return self._usable_with_group().group_metadata()

    # Stopping and figures.

    async def stop(self, timeout: Timeout | None = None) -> None:
        """End reading, settle commits, leave the group and close, within `timeout`.

        By default that takes up to 10 seconds, after handlers have had their `drain_timeout`.
        Auto-commit leaves out the records that were handed over last: call `commit()` first if
        they are done. From a listener, commit callback or handler, which stopping waits for, it
        begins to stop and returns. Calling it again does nothing more.
        """
        core = self._lifecycle.core
        if self._lifecycle.is_inherited:
            return
        timeout = self._stop_timeout() if timeout is None else timeout
        if core is not None and (core.is_in_hook() or core.poll_state.is_in_handler()):
            self._lifecycle.request_stop(self._deadline(timeout))
        else:
            await super().stop(timeout)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._stop_after(error, self._stop_timeout())

    def metrics(self) -> ConsumerMetrics:
        """Return the totals since `start()`, and the present levels. Any thread may call it."""
        from .measuring import measure

        return measure(
            self._lifecycle.core,
            self._assignment,
            self._deserializers.skipped,
            self._settings,
            self._network_metrics(),
        )

    def _wrapped(self, attempt: Attempt) -> Attempt:
        """Where telemetry puts its span around each attempt at a record.

        `attempt` is awaited on the event loop, and raises the handler's error or its timeout. A
        handler in a thread sees the context variables that are set around it.
        """
        return attempt

    def _wrapped_batch(self, attempt: Attempt) -> Attempt:
        """Do as `_wrapped` does, for an attempt at a list of records."""
        return attempt

    def _handling(
        self, core: "ConsumerCore", options: "HandlerOptions", wrap: Callable[[Attempt], Attempt]
    ) -> "Handling":
        self._subscription.check_has_source()
        settings = self._settings
        backoff = Backoff(settings["retry_backoff_ms"], settings["retry_backoff_max_ms"])
        return options.build(
            wrap, self._deserializers, core.counters, settings["group_id"], backoff
        )

    def _stop_timeout(self) -> float:
        core = self._lifecycle.core
        return STOP_TIMEOUT if core is None else core.default_stop_timeout()

    def _limit(self, max_records: int | None) -> int:
        if max_records is None:
            return self._settings["max_poll_records"]
        return arguments.whole_number(max_records, "max_records", 1)

    def _only(self, partitions: tuple[TopicPartition, ...]) -> Bound:
        return Chosen(self._states(partitions))

    def _states(self, partitions: object) -> list[PartitionState]:
        return [self._assignment[tp] for tp in arguments.some_partitions(partitions)]

    def _assigned(self) -> list[PartitionState]:
        core = self._lifecycle.core
        return self._assignment.visible(is_in_hook=core is not None and core.is_in_hook())

    def _set_paused(self, partitions: Iterable[TopicPartition], *, is_paused: bool) -> None:
        self._check_not_stopped()
        states = self._states(partitions)
        for state in states:
            state.set_paused(is_paused)
        if is_paused and states:
            self._assignment.note_reading(in_turn=False)
        self._assignment.notify(states)

    async def _seek_to(self, target: int, partitions: object, timeout: Timeout | None) -> None:
        lookups = self._usable().lookups
        chosen = None if partitions is None else arguments.some_partitions(partitions)
        await lookups.seek_to(target, chosen, self._deadline(timeout))

    async def _edges(
        self, partitions: Partitions, edge: Target, deadline: float
    ) -> dict[TopicPartition, int]:
        chosen = arguments.some_partitions(partitions)
        return await self._usable().lookups.edges(chosen, edge, deadline)

    def _commit(
        self, offsets: ToCommit, deadline: float, callback: CommitCallback | None
    ) -> CommitHandle:
        core = self._usable_with_group()
        return core.committer.commit(offsets, deadline, callback, core.is_in_hook())

    def _usable(self) -> "ConsumerCore":
        """Listeners still seek and commit while the consumer stops, even after a failure."""
        core = self._lifecycle.core
        if core is not None and self._lifecycle.state is State.STOPPING and core.is_in_hook():
            return core
        return self._lifecycle.running(allow_stopping=True)

    def _usable_with_group(self) -> "ConsumerCore":
        core = self._usable()
        if self._settings["group_id"] is None:
            raise ClientStateError("Committed offsets belong to a group: set group_id")
        return core

    def _stopped_or_usable(self) -> "ConsumerCore":
        """An iteration that was under way when the consumer stopped ends normally."""
        core = self._lifecycle.core
        return core if core and self._lifecycle.state is State.STOPPED else self._usable()

    def _check_not_stopped(self) -> None:
        if self._lifecycle.state not in (State.NEW, State.STARTING):
            self._usable()

    def _make_core(self, router: "Router") -> "ConsumerCore":
        from .core import ConsumerCore

        parts = self._assignment, self._subscription, self._deserializers
        return ConsumerCore(self._lifecycle, router, *parts, self._settings)
