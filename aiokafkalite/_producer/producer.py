"""The public `Producer`."""

# The compressor needs this, and Python refuses to import it once the main thread has ended.
import concurrent.futures.thread  # noqa: F401
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

from .._client import BaseClient, Client
from .._config.producer import ProducerSettings, reconcile
from .._runtime.lifecycle import STOP_TIMEOUT
from ..errors import ClientStateError
from ..metrics import ProducerMetrics
from ..serializers import Raw
from ..serializers._interface import AnySerializer
from ..types import GroupMetadata, RecordMetadata, Timeout
from .arguments import ArrowTable, Data, HeadersLike, ToCommit
from .buffer.accumulator import Totals
from .buffer.delivery import Callback, Delivery
from .buffer.failures import UnseenFailures
from .hooks import NO_HOOKS, Hooks

if TYPE_CHECKING:
    # Type checkers have this module built in; `typing` has defaults only from Python 3.13.
    import typing_extensions

    # The parts that do the work are imported at the first start, which keeps `import` quick.
    from .._cluster.routing import Router
    from .core import ProducerCore
    from .transactions.manager import TransactionManager

    K = typing_extensions.TypeVar("K", default=Data)
    V = typing_extensions.TypeVar("V", default=Data)
else:
    K = TypeVar("K")
    V = TypeVar("V")


class Producer(BaseClient[ProducerSettings, "ProducerCore"], Generic[K, V]):
    """Writes records to Kafka, by default exactly once and in order within each partition.

    Settings are keyword arguments: Java's names, with underscores. Without a serializer, keys and
    values are bytes-like, `str` (sent as UTF-8) or None. Bytes wrapped in `Raw` skip a serializer.
    Use it from one event loop, in any number of tasks.
    """

    _schema = ProducerSettings

    def __init__(
        self,
        *,
        client: Client | None = None,
        key_serializer: AnySerializer[K] | None = None,
        value_serializer: AnySerializer[V] | None = None,
        **settings: Unpack[ProducerSettings],
    ) -> None:
        super().__init__(client, settings)
        reconcile(self._settings, settings)
        self._hooks = Hooks(key_serializer, value_serializer, self._settings["partitioner"])
        self._unseen = UnseenFailures()
        self._try_append: Callable[..., Any] = lambda *record: None
        """That of the latest core, kept at hand because `send` has no time for look-ups."""

    async def send(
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

        It waits, first come first served, for the topic's metadata and for room in
        `buffer_memory`, and raises `KafkaTimeoutError` after `max_block_ms`. A call that raises
        or is cancelled has queued nothing.

        `callback(metadata, error)`, a function or a coroutine function, runs exactly once, in
        partition order. A failure that neither it nor the delivery shows to anybody is logged,
        and raised by the next `flush()` or `stop()`.
        """
        try_append = self._try_append  # In two steps, the interpreter can cache the look-up.
        result = try_append(topic, value, key, partition, timestamp_ms, headers, callback)
        if type(result) is Delivery:
            return result
        return await (self._lifecycle.core or self._core()).appender.send(
            self._hooks, topic, value, key, partition, timestamp_ms, headers, callback, result
        )

    async def send_and_wait(
        self,
        topic: str,
        value: V | Raw | None = None,
        key: K | Raw | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: HeadersLike | None = None,
    ) -> RecordMetadata:
        """Send a record and wait for the broker; raises `DeliveryError` if it fails.

        Cancelling the wait does not take back a record that is already queued.
        """
        return await (await self.send(topic, value, key, partition, timestamp_ms, headers))

    async def send_many(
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
        `partition` is that of all the records.

        All are serialized, checked and partitioned before any is queued. If the call then times
        out or is cancelled while waiting for memory, those before that point are still sent.
        """
        return await self._core().appender.send_many(
            self._hooks, topic, values, keys, headers, timestamps_ms, partition
        )

    async def send_arrow(self, topic: str, table: ArrowTable) -> Sequence[Delivery]:
        """Queue a record for each row of an Arrow table, batch or stream; return their deliveries.

        It needs a `value` column, and may have `key`, `partition`, `timestamp` and `headers`. Keys
        and values are sent as they are, past the serializers.

        A table is checked whole before any row is queued, and a stream `buffer_memory` ahead. If
        the call then fails or is cancelled, the rows before that point are still sent.
        """
        return await self._core().appender.for_table(self._hooks, topic, table).send()

    async def flush(self) -> None:
        """Send all that is queued now, and wait until it is settled and its callbacks have run.

        `delivery_timeout_ms` bounds the wait for brokers. Raises `DeliveryError`, with their
        `count`, for failed records that nobody awaited and no callback saw; in a transaction that
        has failed, `TransactionAbortedError`.
        """
        core = self._lifecycle.running(allow_stopping=True)
        core.accumulator.callbacks.refuse_caller("flush")
        scope = core.transactions.held if core.transactions else None
        with self._unseen.reporting(core.accumulator.serial):
            await core.accumulator.flush()
        self._lifecycle.raise_failure()
        core.admission.raise_denial()
        if core.transactions and scope:
            core.transactions.raise_if_failed(scope)

    async def stop(self, timeout: Timeout = STOP_TIMEOUT) -> None:
        """Flush for up to `timeout`, fail the records that are left, and close everything.

        An open transaction is aborted instead, and a commit that has begun is waited for.
        Raises `DeliveryError` as `flush()` does. Calling it again does nothing more.
        """
        if self._lifecycle.is_inherited:
            return
        if (core := self._lifecycle.core) is not None:
            core.accumulator.callbacks.refuse_caller("stop")
        with self._unseen.reporting(float("inf")):
            try:
                await super().stop(timeout)
                return
            except Exception as error:
                if error is not self._lifecycle.failure:
                    raise
        # The producer's own failure comes second: it is the cause in any report of records.
        self._lifecycle.raise_failure()

    def metrics(self) -> ProducerMetrics:
        """Return the totals since `start()`, and the present levels. Any thread may call it."""
        core, total = self._lifecycle.core, self._settings["buffer_memory"]
        pending = list(core.accumulator.pending) if core else []
        return ProducerMetrics(
            **vars(core.accumulator.totals if core else Totals()),
            records_pending=sum(batch.count for batch in pending),
            buffer_used_bytes=total - core.accumulator.memory.free if core else 0,
            buffer_total_bytes=total,
            waiting_sends=core.admission.waiting if core else 0,
            network=self._network_metrics(),
        )

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Commit what the block sends when it ends, or abort if it raises or is cancelled.

        Blocks in different tasks run one at a time. While one is open, only it, the tasks it starts
        and its records' callbacks may send. Leaving raises as `commit_transaction` does. The
        block's own exception passes through; only a `DeliveryError` or `TransactionAbortedError`
        gives way to the error, such as `ProducerFencedError`, that has ended the producer.
        """
        transactions = self._transactions("transaction")
        transactions.check_may_begin("transaction")
        async with transactions.block():
            yield

    async def begin_transaction(self) -> None:
        """Open a transaction, which every task's sends join until it is committed or aborted."""
        await self._transactions("begin_transaction").begin()

    async def commit_transaction(self) -> None:
        """Flush, then commit. Once begun, this runs to its end even if the caller is cancelled.

        Raises `TransactionAbortedError` if nothing was committed and the producer can go on,
        `ProducerFencedError` if it cannot, and `CommitOutcomeUnknownError` if the coordinator has
        given no clear answer within `max_block_ms`. After that, or after a cancellation, calling
        it again waits for the same commit, and tells its outcome even if the producer has failed.
        """
        await self._transactions("commit_transaction").commit()

    async def abort_transaction(self) -> None:
        """Abort, and fail the records that are not yet acknowledged.

        It does nothing more for a transaction that has been aborted already. A commit that has
        begun cannot be taken back: this then waits, and raises unless the commit failed.
        """
        await self._transactions("abort_transaction").abort()

    async def send_offsets_to_transaction(
        self, offsets: ToCommit, group_metadata: GroupMetadata
    ) -> None:
        """Have a consumer group's offsets committed with the open transaction, or not at all.

        `offsets` maps partitions to the next offset to read, or is one or more records, meaning
        what follows them. Pass `consumer.group_metadata()`: if that consumer has lost its place in
        the group, this raises `TransactionAbortedError` (KIP-447). Offsets stay in the transaction
        if the call is cancelled.
        """
        transactions = self._transactions("send_offsets_to_transaction")
        await transactions.send_offsets(offsets, group_metadata)

    async def _send_serialized(
        self, topic: str, value: bytes | None, key: bytes | None, headers: HeadersLike
    ) -> None:
        """Send bytes past the serializers and the partitioner, and wait. For dead letters."""
        core = self._core()
        # It gets a transaction of its own: joining an open one would risk that one's abort.
        async with core.transactions.block() if core.transactions else contextlib.nullcontext():
            await (await core.appender.send(NO_HOOKS, topic, value, key, None, None, headers, None))

    def _make_core(self, router: "Router") -> "ProducerCore":
        from .core import ProducerCore

        core = ProducerCore(self._lifecycle, router, self._settings, self._hooks, self._unseen)
        self._try_append = core.appender.try_append
        return core

    def _core(self) -> "ProducerCore":
        """Raise only if there is no core yet. Its parts know in which states they may be called."""
        return self._lifecycle.core or self._lifecycle.running()

    def _transactions(self, method: str) -> "TransactionManager":
        if self._settings["transactional_id"] is None or not (found := self._core().transactions):
            raise ClientStateError(f"{method}() needs a producer with a transactional_id")
        return found
