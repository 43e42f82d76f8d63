"""The blocking `ShareConsumer`."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any, Generic, Self, Unpack, overload

from .._config.share import ShareConsumerSettings, refuse_group_settings
from .._consumer.consumer import K, V
from .._consumer.process.retries import RetryDelays, RetryOn
from .._records.public import ConsumerRecord
from .._share.consumer import ShareConsumer as AsyncShareConsumer
from ..metrics import ShareConsumerMetrics
from ..serializers._interface import AnyAsyncDeserializer, AnyDeserializer
from ..types import Timeout
from ._background import call, call_plain
from ._client import Client, blocking, plain
from ._producer import Producer
from ._reading import BaseConsumer, iterate, process

_GRACE = 0.05
"""The records of a run are accepted only when it ends, and their locks run out meanwhile."""


class ShareConsumer(BaseConsumer[AsyncShareConsumer[Any, Any]], Generic[K, V]):
    """Reads a work queue as `aiokafkalite.ShareConsumer` does, with `for record in consumer`.

    It starts on first use. One thread reads at a time, and any may settle records.
    """

    __module__ = "aiokafkalite.sync"
    _kind = AsyncShareConsumer

    # mypy cannot tell whether an async result is the `T` or the `Awaitable[T]` of a union.
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyAsyncDeserializer[K] | None = None,
        value_deserializer: AnyAsyncDeserializer[V] | None = None,
        **settings: Unpack[ShareConsumerSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyAsyncDeserializer[K] | None = None,
        value_deserializer: AnyDeserializer[V] | None = None,
        **settings: Unpack[ShareConsumerSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyDeserializer[K] | None = None,
        value_deserializer: AnyAsyncDeserializer[V] | None = None,
        **settings: Unpack[ShareConsumerSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: AnyDeserializer[K] | None = None,
        value_deserializer: AnyDeserializer[V] | None = None,
        **settings: Unpack[ShareConsumerSettings],
    ) -> None: ...
    def __init__(
        self,
        *topics: str,
        client: Client | None = None,
        key_deserializer: object = None,
        value_deserializer: object = None,
        **settings: Unpack[ShareConsumerSettings],
    ) -> None:
        super().__init__(topics, client, key_deserializer, value_deserializer, settings)

    @classmethod
    def from_config(cls, config: Mapping[str, object], /, **overrides: Any) -> Self:
        """Build it from Java's or librdkafka's names, refusing those that belong to the group."""
        if isinstance(config, Mapping):
            refuse_group_settings(config)
        return super().from_config(config, **overrides)

    def __iter__(self) -> Iterator[ConsumerRecord[K, V]]:
        """Iterate over records as they come, until `stop()`."""
        return iterate(self._started().__aiter__, self._give_back, _GRACE)

    def __next__(self) -> ConsumerRecord[K, V]:
        return next(iter(self))

    def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Acquire and return up to `max_records` records, by default `max_poll_records`.

        It waits up to `timeout` for the first, and returns an empty list if none comes.
        """
        return call(partial(self._started().poll, timeout, max_records), self._give_back)

    def process(
        self,
        handler: Callable[[ConsumerRecord[K, V]], object],
        concurrency: int = 100,
        *,
        executor: Executor | None = None,
        handler_timeout: Timeout | None = None,
        retries: int | None = None,
        retry_delays: RetryDelays | None = None,
        retry_on: RetryOn | None = None,
        dead_letter_topic: str | None = None,
        producer: Producer[Any, Any] | None = None,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Call `handler(record)` for every record, in up to `concurrency` threads, until `stop()`.

        The arguments and the outcomes are those of `aiokafkalite.ShareConsumer.process`.
        """
        process(
            partial(self._started().process, concurrency=concurrency),
            handler,
            concurrency,
            executor,
            producer,
            handler_timeout=handler_timeout,
            retries=retries,
            retry_delays=retry_delays,
            retry_on=retry_on,
            dead_letter_topic=dead_letter_topic,
            drain_timeout=drain_timeout,
        )

    def renew(self, record: ConsumerRecord[K, V]) -> None:
        """Start the time of a record's lock afresh, and of those that were acquired with it."""
        call_plain(partial(self._current().renew, record))

    accept = plain(AsyncShareConsumer.accept)
    release = plain(AsyncShareConsumer.release)
    reject = plain(AsyncShareConsumer.reject)
    subscribe = plain(AsyncShareConsumer.subscribe)
    unsubscribe = plain(AsyncShareConsumer.unsubscribe)
    subscription = plain(AsyncShareConsumer.subscription)
    assignment = plain(AsyncShareConsumer.assignment)
    commit = blocking(AsyncShareConsumer.commit)
    wait_for_assignment = blocking(AsyncShareConsumer.wait_for_assignment)

    def metrics(self) -> ShareConsumerMetrics:
        """Return the totals since the start, and the present levels."""
        return self._current().metrics()

    def _give_back(self) -> None:
        """Undo a read whose caller was interrupted before it got the records."""
        if (core := self._inner._lifecycle.core) is not None:
            core.reader.end_run()
            core.reader.give_back_handed()
