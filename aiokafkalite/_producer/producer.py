"""The public `Producer`."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

from .._arguments import check_topic
from .._client import Client
from .._config.producer import ProducerSettings, reconcile
from .._lifecycle import STOP_TIMEOUT, State
from .._records import checksum
from .._records.loops import pack
from .._runtime.waiting import now
from .._serialization import close_hooks, configure_hooks
from ..errors import ArgumentError, ArgumentTypeError, ClientStateError, RecordTooLargeError
from ..metrics import ProducerMetrics
from ..serializers._interface import AnySerializer
from ..types import RecordMetadata, Timeout
from .accumulator import Accumulator
from .admission import Admission
from .delivery import Callback, Delivery
from .hooks import Serializing, choose_partition, custom_partitioner
from .queues import Topic
from .record import (
    Data,
    HeadersLike,
    invalid_partition,
    listed,
    plain_headers,
    plain_int,
    plain_timestamp,
)
from .sender import Sender
from .topics import Topics
from .transacting import Transacting
from .transaction_driver import TransactionDriver
from .turns import Turns

if TYPE_CHECKING:
    # Type checkers have this module built in; `typing` has defaults only from Python 3.13.
    import typing_extensions

    K = typing_extensions.TypeVar("K", default=Data)
    V = typing_extensions.TypeVar("V", default=Data)
else:
    K = TypeVar("K")
    V = TypeVar("V")

# What async callbacks get, after the deadline of `stop()`, to hear of the records that it failed.
_CALLBACK_GRACE = 0.25


class Producer(Transacting, Generic[K, V]):
    """Writes records to Kafka, by default exactly once and in order within each partition.

    Settings are keyword arguments: Java's names, with underscores. Without a serializer, keys and
    values are bytes-like, `str` (sent as UTF-8) or None. Use it from one event loop, in any
    number of tasks.
    """

    _schema = ProducerSettings
    _topics: Topics
    """There from `_open` on."""

    def __init__(
        self,
        *,
        client: Client | None = None,
        key_serializer: AnySerializer[K] | None = None,
        value_serializer: AnySerializer[V] | None = None,
        **settings: Unpack[ProducerSettings],
    ) -> None:
        super().__init__(client, settings)
        resolved: ProducerSettings = self._settings
        reconcile(resolved, settings)
        self._keys = Serializing(key_serializer, is_key=True)
        self._values = Serializing(value_serializer, is_key=False)
        self._hooks = (key_serializer, value_serializer, resolved["partitioner"])
        self._partitioner = custom_partitioner(resolved["partitioner"])
        callers = key_serializer, value_serializer, self._partitioner
        self._has_hooks = any(hook is not None for hook in callers)
        self._size_limit = min(resolved["max_request_size"], resolved["buffer_memory"])
        # The packer checks no limit but a batch's room, so no batch may exceed one.
        batch_size = min(resolved["batch_size"], self._size_limit)
        self._accumulator = Accumulator(
            batch_size,
            resolved["buffer_memory"],
            resolved["linger_ms"],
            resolved["delivery_timeout_ms"],
        )
        self._admission = Admission(self._accumulator, resolved["max_block_ms"])
        self._append: Callable[..., Delivery | None] = self._accumulator.packer.append
        self._turns = Turns()
        self._sender: Sender | None = None

    async def send(
        self,
        topic: str,
        value: V | None = None,
        key: K | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
        *,
        callback: Callback | None = None,
    ) -> Delivery:
        """Queue a record, and return its `Delivery` without waiting for the broker.

        It waits, first come first served, for the topic's metadata and for room in
        `buffer_memory`, and raises `KafkaTimeoutError` after `max_block_ms`. A call that raises
        or is cancelled has queued nothing.

        `callback(metadata, error)`, a function or a coroutine function, runs exactly once, in
        partition order. A failure that neither it nor the delivery shows to anybody is logged,
        and raised by the next `flush()` or `stop()`.
        """
        if self._has_hooks:
            return await self._prepare(
                topic, value, key, partition, timestamp_ms, headers, callback
            )
        append = self._append  # In two steps, the interpreter can cache the look-up.
        delivery = append(topic, value, key, partition, timestamp_ms, headers, callback)
        if delivery is None:
            return await self._queue(topic, value, key, partition, timestamp_ms, headers, callback)
        return delivery

    async def send_and_wait(
        self,
        topic: str,
        value: V | None = None,
        key: K | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
    ) -> RecordMetadata:
        """Send a record and wait for the broker; raises `DeliveryError` if it fails.

        Cancelling the wait does not take back a record that is already queued.
        """
        return await (await self.send(topic, value, key, partition, timestamp_ms, headers))

    async def send_many(
        self, topic: str, values: Iterable[V | None], keys: Iterable[K | None] | None = None
    ) -> Sequence[Delivery]:
        """Queue a record for each value, in order, and return their deliveries.

        All are serialized, checked and partitioned before any is queued. If the call then times
        out or is cancelled while waiting for memory, those before that point are still sent.
        """
        return await self._send_many(topic, values, keys, None)

    async def _send_many(
        self,
        topic: str,
        values: Iterable[V | None],
        keys: Iterable[K | None] | None,
        headers: Sequence[tuple[str, bytes | None]] | None,
    ) -> Sequence[Delivery]:
        self._check_may_send()
        transaction = self._transactions and self._open_transaction()
        topic = check_topic(topic)
        given_values = listed(values, "values")
        given_keys = [None] * len(given_values) if keys is None else listed(keys, "keys")
        if len(given_keys) != len(given_values):
            raise ArgumentError(f"There are {len(given_keys)} keys for {len(given_values)} values")
        if not given_values:
            return []
        raw_keys, raw_values = await self._serialize_many(topic, given_keys, given_values)
        self._checked_size(topic, max(map(pack.record_size, raw_values, raw_keys, repeat(headers))))
        partitions: Iterable[int | None] = repeat(None)
        if self._partitioner is not None:
            self._check_may_send()  # Serializing may have outlasted the producer.
            known = self._topics.get(topic) or await self._topics.admit(topic, 0)
            choose = partial(choose_partition, self._partitioner, known)
            partitions = list(map(choose, given_keys, raw_keys, given_values, raw_values))
        if transaction:
            self._open_transaction(transaction)
        append = self._append
        deliveries: list[Delivery] = []
        try:
            for value, key, partition in zip(raw_values, raw_keys, partitions, strict=False):
                deliveries.append(
                    append(topic, value, key, partition, None, headers, None)
                    or await self._queue(topic, value, key, partition, None, headers, None)
                )
        except Exception as error:
            error.add_note(f"send_many had queued {len(deliveries)} of {len(raw_values)} records")
            raise
        return deliveries

    async def flush(self) -> None:
        """Send all that is queued now, and wait until it is settled and its callbacks have run.

        `delivery_timeout_ms` bounds the wait for brokers. Raises `DeliveryError`, with their
        `count`, for failed records that nobody awaited and no callback saw; in a transaction that
        has failed, `TransactionAbortedError`.
        """
        self._check_running(allow_stopping=True)
        self._check_not_in_callback("flush")
        turn = self._turns.held
        with self._accumulator.ledger.reporting(self._accumulator.serial):
            await self._accumulator.drain()
        if self._failure is not None:
            self._check_running()
        if turn is not None:
            self._raise_if_failed(turn)

    async def stop(self, timeout: Timeout = STOP_TIMEOUT) -> None:
        """Flush for up to `timeout`, fail the records that are left, and close everything.

        An open transaction is aborted instead, and a commit that has begun is waited for.
        Raises `DeliveryError` as `flush()` does. Calling it again does nothing more.
        """
        with self._accumulator.ledger.reporting(float("inf")):
            try:
                await super().stop(timeout)
                return
            except Exception as error:
                if error is not self._failure:
                    raise
        # The producer's own failure comes second: it is the cause in any report of records.
        self._check_running()

    def metrics(self) -> ProducerMetrics:
        """Return the totals since `start()`, and the present levels."""
        accumulator = self._accumulator
        memory = accumulator.memory
        return ProducerMetrics(
            **vars(accumulator.totals),
            records_pending=sum(batch.count for batch in accumulator.pending),
            buffer_used_bytes=memory.total - memory.free,
            buffer_total_bytes=memory.total,
            waiting_sends=self._admission.waiting,
            network=self._network_metrics(),
        )

    async def _send_serialized(
        self, topic: str, value: bytes | None, key: bytes | None, headers: HeadersLike
    ) -> None:
        """Send bytes past the serializers and the partitioner, and wait. For dead letters."""
        async with self._own_transaction():
            await (await self._queue(topic, value, key, None, None, headers, None))

    def _append_to_transaction(self, *record: Any) -> Delivery | None:
        """Stands in for the packer's `append`, so that other producers' sends check nothing."""
        self._open_transaction()
        return self._accumulator.packer.append(*record)

    async def _prepare(
        self,
        topic: str,
        value: Any,
        key: Any,
        partition: int | None,
        timestamp: int | None,
        headers: Any,
        callback: Callback | None,
    ) -> Delivery:
        """`send`, for a producer that has a serializer or a partitioner."""
        if self._state is not State.RUNNING:
            self._check_may_send()
        transaction = self._transactions and self._open_transaction()
        known = self._topics.get(topic) if type(topic) is str else None
        if known is None:
            topic = check_topic(topic)
        headers = () if headers is None else plain_headers(headers)
        raw_key = self._keys.begin(key, topic, headers)
        if raw_key is not None and type(raw_key) is not bytes:
            raw_key, known = await self._keys.finish(raw_key, topic), None
        raw_value = self._values.begin(value, topic, headers)
        if raw_value is not None and type(raw_value) is not bytes:
            raw_value, known = await self._values.finish(raw_value, topic), None
        choose = None
        if partition is None and (partitioner := self._partitioner) is not None:
            if known is None:
                parts = {"key": key, "key_bytes": raw_key, "value": value, "value_bytes": raw_value}
                choose = partial(choose_partition, partitioner, **parts)
            else:
                partition = choose_partition(partitioner, known, key, raw_key, value, raw_value)
        if transaction:
            self._open_transaction(transaction)
        record = topic, raw_value, raw_key, partition, timestamp, headers, callback
        delivery = None if choose else self._append(*record)
        return delivery or await self._queue(*record, choose)

    async def _queue(
        self,
        topic: str,
        value: Any,
        key: Any,
        partition: int | None,
        timestamp: int | None,
        headers: Any,
        callback: Callback | None,
        choose: Callable[[Topic], int] | None = None,
    ) -> Delivery:
        """The general path, for whatever the packer has declined."""
        if self._state is not State.RUNNING:
            self._check_may_send()
        transaction = self._transactions and self._open_transaction()
        known = self._topics.get(topic) if type(topic) is str else None
        if known is None:
            topic = check_topic(topic)
            known = self._topics.get(topic)
        if callback is not None and not callable(callback):
            raise ArgumentTypeError(f"callback must be callable, not {type(callback).__name__}")
        key, value = self._keys.plain(key), self._values.plain(value)
        headers = plain_headers(headers)
        timestamp = None if timestamp is None else plain_timestamp(timestamp)
        size = self._checked_size(topic, pack.record_size(value, key, headers))
        if partition is not None:
            partition = plain_int(partition, "partition")
            if known is not None and partition >= len(known.partitions):
                await self._topics.refresh()
                known = None
        need = self._accumulator.memory.need(size)
        if known is None or not self._admission.admits(need):
            self._check_may_send()
            known = await self._topics.admit(topic, need)
            self._check_may_send()
        if transaction:
            self._open_transaction(transaction)
        if choose is not None:
            partition = choose(known)
        elif partition is not None and not 0 <= partition < len(known.partitions):
            raise invalid_partition(f"partition is {partition}", topic, len(known.partitions))
        fields = value, key, timestamp, headers, callback
        return self._accumulator.append(known, partition, size, fields, now())

    async def _serialize_many(
        self, topic: str, keys: list[Any], values: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        if self._has_hooks or not {*map(type, keys), *map(type, values)} <= {bytes, type(None)}:
            keys = await self._keys.all(keys, topic)
            values = await self._values.all(values, topic)
        return keys, values

    def _checked_size(self, topic: str, size: int) -> int:
        if pack.HEADER_SIZE + size > self._size_limit:
            is_request = self._size_limit == self._settings["max_request_size"]
            raise RecordTooLargeError(
                f"A record for {topic!r} takes {pack.HEADER_SIZE + size} bytes before compression, "
                f"and {'max_request_size' if is_request else 'buffer_memory'} is "
                f"{self._size_limit}: shrink the record, or raise that setting"
            )
        return size

    def _check_may_send(self) -> None:
        """While `stop()` flushes, callbacks alone may still send."""
        is_flushing = self._sender is not None and self._accumulator.callbacks.is_caller
        self._check_running(allow_stopping=is_flushing)

    def _obstacle(self) -> BaseException | None:
        queue = next(iter(self._accumulator.pending.values()), None)
        return self._sender.obstacle(queue) if self._sender and queue else None

    def _check_may_stop(self) -> None:
        self._check_not_in_callback("stop")

    async def _open(self) -> None:
        checksum.load()
        await configure_hooks(self._hooks, self._settings)
        await super()._open()
        accumulator, router, host = self._accumulator, self._router, self._host
        if (name := self._settings["transactional_id"]) is not None:
            self._transactions = TransactionDriver(name, accumulator, router, host, self._settings)
            self._append = self._append_to_transaction
            await self._transactions.start(self._patience())
        self._topics = Topics(accumulator, self._admission, router.metadata, host, self._settings)
        self._sender = Sender(
            accumulator, router, host, self._settings, self._fail, self._transactions
        )
        host.spawn(accumulator.callbacks.run)

    def _on_stopping(self) -> None:
        error = self._failure or ClientStateError("This Producer was stopped while send() waited")
        self._admission.close(error, spare_callbacks=True)
        self._abort_open_transaction()

    async def _drain(self, deadline: float) -> None:
        await self._wait_for_transaction()
        await self._accumulator.drain()
        while self._accumulator.pending or not self._accumulator.callbacks.is_idle:
            await self._accumulator.drain()
        await super()._drain(deadline)

    def _abort(self, error: Exception) -> None:
        obstacle = self._obstacle()
        sender, self._sender = self._sender, None
        if sender is None:
            return
        sender.close()
        self._topics.close()
        if self._state is State.STARTING:
            return
        self._admission.close(error)
        if obstacle is not None and error is not self._failure:
            error = ClientStateError(f"{error}. The last obstacle: {obstacle}")
            error.__cause__ = obstacle
        self._close_transactions(error)
        self._accumulator.fail_all(error)

    async def _close(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CALLBACK_GRACE):
                await self._accumulator.callbacks.catch_up()
        await close_hooks(self._hooks)

    def _release(self) -> None:
        super()._release()
        self._accumulator.callbacks.run_without_task()
