"""The blocking `Consumer`."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from types import SimpleNamespace
from typing import Any, Generic, Unpack, overload

from .._arguments import seconds
from .._config.consumer import ConsumerSettings
from .._consumer import arguments
from .._consumer.arguments import Ordering, ToCommit
from .._consumer.commit import handle
from .._consumer.commit.handle import CommitCallback, Offsets
from .._consumer.consumer import Consumer as AsyncConsumer
from .._consumer.consumer import K, V
from .._consumer.process.retries import RetryDelays, RetryOn
from .._records.arrow.batch import ArrowBatch
from .._records.public import ConsumerRecord
from ..errors import KafkaError
from ..metrics import ConsumerMetrics
from ..serializers._interface import AnyAsyncDeserializer, AnyDeserializer
from ..types import GroupMetadata, Timeout, TopicPartition
from ._background import call, call_plain
from ._client import Client, blocking, listed, plain
from ._delivery import within
from ._producer import Producer
from ._reading import BaseConsumer, iterate, process

_LONGEST_RUN = 1.0
_RUN_SHARE_OF_POLL_INTERVAL = 0.01
"""The loop learns that the application has come back only when a run ends."""


class CommitHandle:
    """The outcome of `commit_async`. Any thread may ask for it, any number of times."""

    __module__ = "aiokafkalite.sync"

    def __init__(self, inner: handle.CommitHandle) -> None:
        self._inner = inner

    def done(self) -> bool:
        """Tell whether the commit has succeeded or failed."""
        return self._inner.done()

    def result(self, timeout: Timeout | None = None) -> Offsets:
        """Wait for the commit and its callback, and return its offsets or raise its error.

        Raises `KafkaTimeoutError` after `timeout`, while the commit goes on.
        """
        limit = None if timeout is None else seconds(timeout)
        return call(partial(within, limit, lambda: self._inner, "The commit is still under way"))

    def exception(self, timeout: Timeout | None = None) -> KafkaError | None:
        """Wait as `result` does, and return the commit's error or None."""
        try:
            self.result(timeout)
        except KafkaError:
            if not self.done():
                raise
        return self._inner.exception()


class Consumer(BaseConsumer[AsyncConsumer[Any, Any]], Generic[K, V]):
    """Reads records as `aiokafkalite.Consumer` does, with `for record in consumer`.

    It starts on first use. One thread reads at a time, and any may call the other methods.
    Heartbeats go on while the application blocks, and a read that is interrupted consumes nothing.
    """

    __module__ = "aiokafkalite.sync"
    _kind = AsyncConsumer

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
        super().__init__(topics, client, key_deserializer, value_deserializer, settings)

    # Reading.

    def __iter__(self) -> Iterator[ConsumerRecord[K, V]]:
        """Iterate over records as they come, until `stop()`."""
        return self._iterate(self._started().__aiter__)

    def __next__(self) -> ConsumerRecord[K, V]:
        return next(iter(self))

    def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Return up to `max_records` records, in order within each partition.

        It waits up to `timeout` for the first, and returns an empty list if none comes or the
        consumer is stopped meanwhile. `max_records` defaults to `max_poll_records`.
        """
        return call(partial(self._started().poll, timeout, max_records), self._give_back)

    def poll_arrow(self, timeout: Timeout = 1.0, max_records: int | None = None) -> ArrowBatch:
        """Do as `poll` does, but return the records as Arrow columns of raw bytes."""
        return call(partial(self._started().poll_arrow, timeout, max_records), self._give_back)

    def getone(self, *partitions: TopicPartition) -> ConsumerRecord[K, V]:
        """Wait for the next record, from `partitions` if any are given.

        Raises `ClientStateError` if the consumer is stopped meanwhile.
        """
        return call(partial(self._started().getone, *partitions), self._give_back)

    def getmany(
        self, *partitions: TopicPartition, timeout_ms: float = 0, max_records: int | None = None
    ) -> dict[TopicPartition, list[ConsumerRecord[K, V]]]:
        """Like `poll`, but grouped by partition, and from `partitions` if any are given."""
        read = partial(
            self._started().getmany, *partitions, timeout_ms=timeout_ms, max_records=max_records
        )
        return call(read, self._give_back)

    def until_end(self) -> Iterator[ConsumerRecord[K, V]]:
        """Iterate up to the end offsets that the partitions have when the iteration begins.

        In a group, it ends once the partitions that this member then owns are read.
        """
        return self._iterate(self._started().until_end)

    def process(
        self,
        handler: Callable[[ConsumerRecord[K, V]], object],
        concurrency: int = 100,
        ordering: Ordering = "key",
        retries: int | None = None,
        dead_letter_topic: str | None = None,
        producer: Producer[Any, Any] | None = None,
        *,
        executor: Executor | None = None,
        handler_timeout: Timeout | None = None,
        retry_delays: RetryDelays | None = None,
        retry_on: RetryOn | None = None,
        retry_topics: Mapping[str, Timeout] | None = None,
        max_ahead: int = 10_000,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Call `handler(record)` for every record, in up to `concurrency` threads, until `stop()`.

        The arguments, the order and the commits are those of `aiokafkalite.Consumer.process`.
        """
        process(
            partial(self._started().process, concurrency=concurrency),
            handler,
            concurrency,
            executor,
            producer,
            ordering=ordering,
            retries=retries,
            dead_letter_topic=dead_letter_topic,
            handler_timeout=handler_timeout,
            retry_delays=retry_delays,
            retry_on=retry_on,
            retry_topics=retry_topics,
            max_ahead=max_ahead,
            drain_timeout=drain_timeout,
        )

    def process_batches(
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
        producer: Producer[Any, Any] | None = None,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Call `handler(records)` with one batch at a time, in a thread, until `stop()`.

        The arguments and the commits are those of `aiokafkalite.Consumer.process_batches`.
        """
        process(
            self._started().process_batches,
            handler,
            1,
            executor,
            producer,
            max_records=max_records,
            max_wait=max_wait,
            handler_timeout=handler_timeout,
            retries=retries,
            retry_delays=retry_delays,
            retry_on=retry_on,
            retry_topics=retry_topics,
            dead_letter_topic=dead_letter_topic,
            drain_timeout=drain_timeout,
        )

    # Choosing partitions.

    def subscribe(
        self,
        topics: str | Iterable[str] = (),
        pattern: str | re.Pattern[str] | None = None,
        listener: object = None,
    ) -> None:
        """Read `topics`, or every topic whose whole name matches `pattern`, instead of any before.

        `listener` is a `RebalanceListener`, or has some of its methods. They run in a thread of
        the consumer's own, and may seek and commit.
        """
        arguments.check_listener(listener)
        if listener is not None:
            found = [name for name in arguments.LISTENER_METHODS if hasattr(listener, name)]
            relayed = {name: self._threads.relayed(getattr(listener, name)) for name in found}
            listener = SimpleNamespace(**relayed)
        call_plain(partial(self._current().subscribe, listed(topics), pattern, listener))

    assign = plain(AsyncConsumer.assign)
    unsubscribe = plain(AsyncConsumer.unsubscribe)
    subscription = plain(AsyncConsumer.subscription)
    assignment = plain(AsyncConsumer.assignment)
    wait_for_assignment = blocking(AsyncConsumer.wait_for_assignment)
    pause = plain(AsyncConsumer.pause)
    resume = plain(AsyncConsumer.resume)
    paused = plain(AsyncConsumer.paused)

    # Positions and offsets.

    seek = plain(AsyncConsumer.seek)
    highwater = plain(AsyncConsumer.highwater)
    last_stable_offset = plain(AsyncConsumer.last_stable_offset)
    seek_to_beginning = blocking(AsyncConsumer.seek_to_beginning)
    seek_to_end = blocking(AsyncConsumer.seek_to_end)
    seek_to_committed = blocking(AsyncConsumer.seek_to_committed)
    seek_to_timestamp = blocking(AsyncConsumer.seek_to_timestamp)
    position = blocking(AsyncConsumer.position)
    beginning_offsets = blocking(AsyncConsumer.beginning_offsets)
    end_offsets = blocking(AsyncConsumer.end_offsets)
    offsets_for_times = blocking(AsyncConsumer.offsets_for_times)
    lag = blocking(AsyncConsumer.lag)

    # Committing.

    commit_sync = blocking(AsyncConsumer.commit_sync)
    commit = blocking(AsyncConsumer.commit)
    committed = blocking(AsyncConsumer.committed)
    committed_offsets = blocking(AsyncConsumer.committed_offsets)

    def commit_async(
        self, offsets: ToCommit = None, callback: CommitCallback | None = None
    ) -> CommitHandle:
        """Begin the commit that `commit_sync` would make, and return a handle with its outcome.

        Commits take effect, and `callback(offsets, error)` runs in a thread of the consumer's
        own, in the order of the calls.
        """
        commit, relayed = self._started().commit_async, self._threads.relayed(callback)
        return CommitHandle(call_plain(partial(commit, listed(offsets), relayed)))

    def group_metadata(self) -> GroupMetadata:
        """Return what `Producer.send_offsets_to_transaction` needs to fence a stale member."""
        return call_plain(self._started().group_metadata)

    def metrics(self) -> ConsumerMetrics:
        """Return the totals since the start, and the present levels."""
        return self._current().metrics()

    def _iterate(self, begin: Callable[[], AsyncIterator[Any]]) -> Iterator[Any]:
        if (core := self._inner._lifecycle.core) is not None:
            core.reader.lengthen_runs()
        interval = self._inner._settings["max_poll_interval_ms"] / 1000
        grace = min(interval * _RUN_SHARE_OF_POLL_INTERVAL, _LONGEST_RUN)
        return iterate(begin, self._give_back, grace)

    def _give_back(self) -> None:
        """Undo a read whose caller was interrupted before it got the records."""
        assignment = self._inner._assignment
        assignment.interrupt()
        for state in (held := list(assignment.held)):
            if (first := state.finished()) is not None:
                assignment.put_back(state, first, state.seeks)
        assignment.notify(filter(assignment.has, held))
