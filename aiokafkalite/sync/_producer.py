"""The blocking `Producer`."""

import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, Generic, Unpack, cast

from .._arguments import check_topic
from .._config.producer import ProducerSettings
from .._producer.arguments import (
    ArrowTable,
    HeadersLike,
    listed,
    one_for_each,
    plain_headers,
    plain_int,
    plain_timestamp,
)
from .._producer.buffer.delivery import Callback
from .._producer.hooks import NO_HOOKS, FieldSerializer, Hooks, choose_partition
from .._producer.producer import K, V
from .._producer.producer import Producer as AsyncProducer
from .._runtime import forks
from .._runtime.lifecycle import State
from .._serialization import Headers
from ..errors import ArgumentTypeError, ClientStateError
from ..metrics import ProducerMetrics
from ..serializers import Raw
from ..serializers._interface import AnySerializer
from ..types import RecordMetadata
from ._background import background, call, call_plain, lock
from ._backlog import Backlog
from ._client import BaseClient, Client, Ending, blocking
from ._delivery import CallbackThread, Deliveries, Delivery

_CALLBACK_GRACE = 1.0
"""What callbacks get, after the producer has stopped, to hear of the records that it failed."""


class Producer(BaseClient[AsyncProducer[Any, Any]], Generic[K, V]):
    """Writes records to Kafka as `aiokafkalite.Producer` does, from any number of threads.

    It starts on first use, and afresh in a forked child. What is queued when the interpreter
    exits is flushed. Serializers run in the thread that sends.
    """

    __module__ = "aiokafkalite.sync"
    _kind = AsyncProducer

    def __init__(
        self,
        *,
        client: Client | None = None,
        key_serializer: AnySerializer[K] | None = None,
        value_serializer: AnySerializer[V] | None = None,
        **settings: Unpack[ProducerSettings],
    ) -> None:
        hooks: Any = {"key_serializer": key_serializer, "value_serializer": value_serializer}
        super().__init__(partial(AsyncProducer, **hooks, **settings), client)
        self._hooks = self._inner._hooks
        self._callbacks: CallbackThread | None = None
        self._backlog: Backlog
        self._backlog_generation = -1
        self._plain_headers: Headers = ()
        """The latest that were checked. They are immutable, and often given again."""
        self._in_block: set[int] = set()
        """The threads that are in a `transaction()` block, or wait to enter one."""

    def send(
        self,
        topic: str,
        value: V | Raw | None = None,
        key: K | Raw | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Delivery:
        """Queue a record, and return its `Delivery` without waiting for the broker.

        It waits for the topic's metadata and for room in `buffer_memory`, and raises
        `KafkaTimeoutError` after `max_block_ms`. One thread's records keep their order.

        `callback(metadata, error)` runs exactly once, in partition order, in the producer's
        callback thread. A failure that neither it nor the delivery shows to anybody is logged,
        and raised by the next `flush()` or `stop()`.
        """
        if self._backlog_generation != forks.generation:
            self._open_backlog()
        if type(topic) is not str:
            topic = str.__str__(check_topic(topic))
        pairs: Any = headers
        if pairs is None:
            pairs = ()
        elif pairs is not self._plain_headers:
            pairs = self._plain_headers = plain_headers(pairs)
        if partition is not None:
            partition = plain_int(partition, "partition")
        if timestamp_ms is not None:
            timestamp_ms = plain_timestamp(timestamp_ms)
        if callback is not None:
            callback = self._relayed(callback)

        hooks = self._hooks
        raw_key: Any = key
        if key is not None and (type(key) is not bytes or hooks.given[0] is not None):
            raw_key = _serialize(hooks.keys, key, topic, pairs)
        raw_value: bytes | None
        if (encode := hooks.values.encoders.get(type(value))) is None:
            raw_value = _serialize(hooks.values, value, topic, pairs)
        else:
            try:
                raw_value = encode(value)
            except Exception as error:
                hooks.values.raise_for(topic, error)
        if partition is None and hooks.partitioner is not None:
            partition = self._partition(topic, key, raw_key, value, raw_value)

        result: Delivery | None = self._backlog.add(
            self, topic, raw_value, raw_key, partition, timestamp_ms, pairs, callback
        )
        if result is None:
            record = topic, raw_value, raw_key, partition, timestamp_ms, pairs, callback
            inner = call(partial(self._inner._core().appender.send, NO_HOOKS, *record))
            result = Deliveries([inner], self)[0]
        return result

    def send_and_wait(
        self,
        topic: str,
        value: V | Raw | None = None,
        key: K | Raw | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
    ) -> RecordMetadata:
        """Send a record and wait for the broker; raises `DeliveryError` if it fails.

        Interrupting the wait does not take back a record that is already queued.
        """
        return self.send(topic, value, key, partition, timestamp_ms, headers).result()

    def send_many(
        self,
        topic: str,
        values: Iterable[V | Raw | None],
        keys: Iterable[K | Raw | None] | None = None,
        *,
        headers: Iterable[HeadersLike | None] | None = None,
        timestamps_ms: Iterable[int | None] | None = None,
        partition: int | None = None,
    ) -> Sequence[Delivery]:
        """Queue a record for each value, in order, and return their deliveries.

        `keys`, `headers` and `timestamps_ms` have one entry for each value, which may be None.
        All are serialized, checked and partitioned before any is queued. If the call then times
        out or is interrupted while waiting for memory, those before that point are still sent.
        """
        appender, topic = self._started()._core().appender, check_topic(topic)
        count = len(values := listed(values, "values"))
        keys = [None] * count if keys is None else one_for_each(keys, "keys", count)
        pairs = None
        if headers is not None:
            pairs = list(map(plain_headers, one_for_each(headers, "headers", count)))
        if timestamps_ms is not None:
            timestamps_ms = listed(timestamps_ms, "timestamps_ms")
        context: Any = repeat(topic), pairs or repeat(())
        raw_keys = list(map(partial(_serialize, self._hooks.keys), keys, *context))
        raw_values = list(map(partial(_serialize, self._hooks.values), values, *context))
        hooks = NO_HOOKS
        if partition is None and self._hooks.partitioner is not None:
            choose = partial(self._partition, topic)
            chosen = iter(list(map(choose, keys, raw_keys, values, raw_values)))
            hooks = Hooks(None, None, lambda *record: next(chosen))
        records = topic, raw_values, raw_keys, pairs, timestamps_ms, partition
        return list(Deliveries(call(partial(appender.send_many, hooks, *records)), self))

    def send_arrow(self, topic: str, table: ArrowTable) -> Sequence[Delivery]:
        """Queue a record for each row of an Arrow table, batch or stream; return their deliveries.

        The columns are those of `aiokafkalite.Producer.send_arrow`.
        """
        return Deliveries(call(partial(self._started().send_arrow, topic, table)), self)

    flush = blocking(AsyncProducer.flush)

    def metrics(self) -> ProducerMetrics:
        """Return the totals since the start, and the present levels."""
        inner = self._current()
        if inner._lifecycle.state is State.RUNNING and not inner._lifecycle.is_inherited:
            call_plain(int)  # The loop takes the backlog first.
        return inner.metrics()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit what the block sends when it ends, or abort if it raises.

        Blocks in different threads run one at a time. While one is open, only its thread and its
        records' callbacks may send. Leaving raises as `commit_transaction` does.
        """
        if (thread := threading.get_ident()) in self._in_block:
            raise ClientStateError("transaction() cannot be used inside a transaction() block")
        block = self._started().transaction()
        interrupted = partial(block.__aexit__, KeyboardInterrupt, KeyboardInterrupt(), None)
        try:
            self._in_block.add(thread)
            _call_in_context(block.__aenter__, partial(background().spawn, interrupted))
            try:
                yield
            except BaseException as error:
                _call_in_context(partial(block.__aexit__, type(error), error, error.__traceback__))
                raise
            _call_in_context(partial(block.__aexit__, None, None, None))
        finally:
            self._in_block.discard(thread)

    def begin_transaction(self) -> None:
        """Open a transaction, which every thread's sends join until it is committed or aborted."""
        inner = self._started()
        _call_in_context(
            inner.begin_transaction, partial(background().spawn, inner.abort_transaction)
        )

    commit_transaction = blocking(AsyncProducer.commit_transaction)
    abort_transaction = blocking(AsyncProducer.abort_transaction)
    send_offsets_to_transaction = blocking(AsyncProducer.send_offsets_to_transaction)

    def _open_backlog(self) -> None:
        inner = self._started()
        if inner._lifecycle.is_inherited or inner._lifecycle.core is None:
            inner._lifecycle.running()
        with lock:
            if self._backlog_generation != forks.generation:
                self._backlog = Backlog(inner._core(), inner._lifecycle.fail)
                self._backlog_generation = forks.generation

    def _partition(self, topic: str, *record: Any) -> int:
        core, partitioner = self._inner._core(), self._hooks.partitioner
        assert partitioner is not None

        async def describe() -> None:
            self._inner._lifecycle.running(allow_stopping=True)
            await core.topics.admit(topic, 0)

        while True:
            with lock:  # So a partitioner that keeps state is called by one thread at a time.
                if (known := core.topics.get(topic)) is not None:
                    return choose_partition(partitioner, known, *record)
            call(describe)

    def _relayed(self, callback: Callback) -> Callback:
        if not callable(callback):
            raise ArgumentTypeError(f"callback must be callable, not {type(callback).__name__}")
        callbacks = self._inner._core().accumulator.callbacks
        return partial(self._callback_thread().relay, callbacks, callback)

    def _callback_thread(self) -> CallbackThread:
        if self._callbacks is None or self._generation != forks.generation:
            self._current()
            with lock:
                self._callbacks = self._callbacks or CallbackThread()
        return self._callbacks

    def _enter_child(self) -> None:
        super()._enter_child()
        self._callbacks, self._in_block = None, set()

    def _may_start_afresh(self) -> bool:
        return self._inner._settings["transactional_id"] is None  # A copy would fence the parent.

    def _prepare(self, inner: AsyncProducer[Any, Any]) -> Ending:
        async def flush() -> None:
            if inner._lifecycle.state is State.RUNNING:
                await inner._core().accumulator.flush()

        return flush, partial(_stop_with_callbacks, self._callback_thread(), inner.stop)

    def _stop(self, stop: Callable[[AsyncProducer[Any, Any]], Awaitable[None]]) -> None:
        super()._stop(partial(_stop_with_callbacks, self._callback_thread(), stop))


async def _stop_with_callbacks(
    thread: CallbackThread, stop: Callable[[Any], Awaitable[None]], argument: object
) -> None:
    try:
        await stop(argument)
    except Exception:
        await thread.close(_CALLBACK_GRACE)
        raise
    await thread.close(_CALLBACK_GRACE)


def _serialize(field: FieldSerializer, item: object, topic: str, headers: Headers) -> bytes | None:
    """Serialize in this thread. Only what must be awaited, as a registry's answer, crosses."""
    result: bytes | None = field.begin(item, topic, headers)
    if result is None or type(result) is bytes:
        return result
    return call(partial(field.finish, cast(Any, result), topic))


def _call_in_context(
    work: Callable[[], Awaitable[object]], undo: Callable[[], object] | None = None
) -> None:
    """Let `work` set the caller's context variables, by which a transaction knows its owner."""
    context = contextvars.copy_context()
    try:
        call(work, undo, context)
    finally:
        for variable, value in context.items():
            variable.set(value)
