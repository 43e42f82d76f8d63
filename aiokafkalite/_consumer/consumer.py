"""The public `Consumer`. Its calls for assigning, seeking and committing are in its bases."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from .._arguments import seconds
from .._client import Client
from .._config.consumer import ConsumerSettings
from .._lifecycle import State
from .._records.loops import handover
from .._records.public import ConsumerRecord
from .._runtime.waiting import NEVER, now
from ..errors import ArgumentTypeError, ClientStateError
from ..serializers._interface import AnyAsyncDeserializer, AnyDeserializer
from ..types import Timeout, TopicPartition
from . import arguments
from .committing import Committing
from .handling import DeadLetterSink, Handling, Ordering
from .positions import Bound, Record, Target
from .processing import Processor
from .reader import Mode

if TYPE_CHECKING:
    # Type checkers have this module built in; `typing` has defaults only from Python 3.13.
    import typing_extensions

    K = typing_extensions.TypeVar("K", default=bytes)
    V = typing_extensions.TypeVar("V", default=bytes)
else:
    K = TypeVar("K")
    V = TypeVar("V")


class Consumer(Committing, Generic[K, V]):
    """Reads records from `topics`, or from what `subscribe` or `assign` chooses later.

    Settings are keyword arguments: Java's names, with underscores. Without a deserializer, keys
    and values are bytes. One task reads at a time; a read that is cancelled consumes nothing.
    Asking for more records is what tells auto-commit that the earlier ones are finished.
    """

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
        super().__init__(client, key_deserializer, value_deserializer, settings)
        if topics:
            self.subscribe(topics)

    def __aiter__(self) -> AsyncIterator[ConsumerRecord[K, V]]:
        """Iterate over records as they come, until `stop()`."""
        self._check_running(allow_stopping=True)
        if type(self).__anext__ is not Consumer.__anext__:
            return self
        return handover.Iteration(self._positions.run, None, partial(self._next, None, None))

    async def __anext__(self) -> ConsumerRecord[K, V]:
        return self._positions.run.take(None) or await self._next(None, None)

    async def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Return up to `max_records` records, in order within each partition.

        It waits up to `timeout` for the first, and returns an empty list if none comes or the
        consumer is stopped meanwhile. `max_records` defaults to `max_poll_records`.
        """
        self._check_running()
        return await self._read(Mode.BATCH, self._limit(max_records), now() + seconds(timeout))

    async def getone(self, *partitions: TopicPartition) -> ConsumerRecord[K, V]:
        """Wait for the next record, from `partitions` if any are given.

        Raises `ClientStateError` if the consumer is stopped meanwhile.
        """
        self._check_running()
        try:
            return await (self._next(self._only(partitions), None) if partitions else anext(self))
        except StopAsyncIteration:
            raise ClientStateError("This Consumer was stopped while getone() waited") from None

    async def getmany(
        self, *partitions: TopicPartition, timeout_ms: float = 0, max_records: int | None = None
    ) -> dict[TopicPartition, list[ConsumerRecord[K, V]]]:
        """Like `poll`, but grouped by partition, and from `partitions` if any are given."""
        self._check_running()
        deadline = now() + arguments.timeout_in_milliseconds(timeout_ms)
        bound = self._only(partitions) if partitions else None
        grouped: dict[tuple[str, int], list[Record]] = {}
        for record in await self._read(Mode.BATCH, self._limit(max_records), deadline, bound):
            grouped.setdefault((record.topic, record.partition), []).append(record)
        return {TopicPartition(*place): records for place, records in grouped.items()}

    def until_end(self) -> AsyncIterator[ConsumerRecord[K, V]]:
        """Iterate up to the end offsets that the partitions have when the iteration begins.

        In a group, it ends once the partitions that this member then owns are read.
        """
        self._check_running()
        self._check_has_source()
        until_end = _UntilEnd(self)
        return handover.Iteration(self._positions.run, until_end.bound, until_end.read)

    async def process(
        self,
        handler: Callable[[ConsumerRecord[K, V]], Awaitable[object]],
        concurrency: int = 100,
        ordering: Ordering = "key",
        retries: int = 0,
        dead_letter_topic: str | None = None,
        producer: DeadLetterSink | None = None,
        *,
        max_ahead: int = 10_000,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Await `handler(record)` for every record, `concurrency` at a time, until `stop()`.

        Records of one partition that share a key (`ordering="key"`), or all of a partition
        (`"partition"`), are handled one after another; `"none"`, and a null key, impose no order.
        Commits cover only what precedes a partition's first unfinished record, and no record is
        begun more than `max_ahead` offsets beyond that one.

        A handler that raises is tried `retries` more times, with back-off. The record, like one
        that the deserializer rejects, is then written to `dead_letter_topic` through `producer`.
        Without such a topic this call raises the error, with the position back at that record.

        Before a partition is given up, its handlers get `drain_timeout` and are then cancelled.
        """
        self._check_running()
        self._check_has_source()
        if not callable(handler):
            raise ArgumentTypeError("handler must be an async function that takes a record")
        handling = Handling(
            self._wrapped(handler),
            retries,
            dead_letter_topic,
            producer,
            self._decoder,
            self._settings,
        )
        processor = Processor(
            self._reader,
            self._positions,
            handling,
            self._settings["fetch_buffer_bytes"],
            concurrency=concurrency,
            ordering=ordering,
            max_ahead=max_ahead,
            drain_timeout=seconds(drain_timeout),
        )
        self._reader.claim()
        self._processor, self._ownership.drain = processor, processor.drain
        try:
            await processor.run()
        finally:
            self._processor = self._ownership.drain = None
            self._reader.is_taken = False
        if self._failure is not None:
            self._check_running()

    def _wrapped(
        self, handler: Callable[[Any], Awaitable[object]]
    ) -> Callable[[Any], Awaitable[object]]:
        """Where telemetry puts its span around a handler."""
        return handler

    def _limit(self, max_records: int | None) -> int:
        if max_records is None:
            return self._settings["max_poll_records"]
        return arguments.whole_number(max_records, "max_records", 1)

    def _only(self, partitions: tuple[TopicPartition, ...]) -> Bound:
        chosen = {state.partition for state in self._states(partitions)}
        return lambda state: math.inf if state.partition in chosen else -math.inf

    async def _next(self, bound: Bound | None, is_done: Callable[[], bool] | None) -> Record:
        # An iteration that was under way when the consumer stopped ends normally.
        if self._state is not State.STOPPED:
            self._check_running(allow_stopping=True)
        for record in await self._read(Mode.ONE, 1, NEVER, bound, is_done):
            return record
        raise StopAsyncIteration

    async def _read(
        self,
        mode: Mode,
        limit: int,
        deadline: float,
        bound: Bound | None = None,
        is_done: Callable[[], bool] | None = None,
    ) -> list[Record]:
        reader = self._reader
        self._check_has_source()
        reader.claim()
        try:
            records = await reader.read(mode, limit, deadline, bound, is_done)
        finally:
            reader.is_taken = False
        if not records and self._failure is not None:
            self._check_running()
        return records


class _UntilEnd:
    def __init__(self, consumer: Consumer[Any, Any]) -> None:
        self._consumer = consumer
        self._ends: dict[TopicPartition, int] = {}
        self._has_begun = False
        self.bound: Bound = lambda state: self._ends.get(state.partition, 0)

    async def read(self) -> Record:
        consumer = self._consumer
        if not self._has_begun:
            try:
                await self._begin()
            except ClientStateError:
                if consumer._state is State.RUNNING or consumer._failure is not None:
                    raise
                raise StopAsyncIteration from None
        return await consumer._next(self.bound, self._is_done)

    async def _begin(self) -> None:
        consumer = self._consumer
        deadline = consumer._deadline(None)
        await consumer._wait_for_partitions(deadline)
        # In a group, any partition of the subscription may yet become ours.
        topics = consumer._router.metadata.snapshot.topics
        partitions = consumer.assignment() | {
            TopicPartition(name, index)
            for name in consumer.subscription() & topics.keys()
            for index in range(len(topics[name].partitions))
        }
        self._ends = await consumer._edges(partitions, Target.LATEST, deadline)
        self._has_begun = True

    def _is_done(self) -> bool:
        consumer = self._consumer
        if consumer._subscription.is_active and not consumer._ownership.is_settled:
            return False
        return all(
            state.partition not in self._ends
            or (state.target is None and state.offset >= self._ends[state.partition])
            for state in consumer._assigned()
        )
