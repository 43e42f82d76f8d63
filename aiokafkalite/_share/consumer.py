"""The public `ShareConsumer`: each call's contract, and its arguments checked."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Executor
from types import TracebackType
from typing import Any, Generic, Self, TypeAlias, Unpack, overload

from .._arguments import seconds, whole_number
from .._client import BaseClient, Client
from .._cluster.routing import Router
from .._config.share import ShareConsumerSettings, refuse_group_settings
from .._consumer import arguments
from .._consumer.consumer import K, V
from .._consumer.process.calls import Attempt
from .._consumer.process.forwarding import DeadLetterSink, describe
from .._consumer.process.options import HandlerOptions
from .._consumer.process.retries import RetryDelays, RetryOn, RetryPolicy
from .._consumer.read.deserializers import Deserializers
from .._records.loops import handover
from .._records.public import ConsumerRecord
from .._runtime.lifecycle import STOP_TIMEOUT, State
from .._runtime.waiting import now
from ..errors import (
    ArgumentError,
    ArgumentTypeError,
    ClientStateError,
    ConfigError,
    IncompatibleBrokerError,
)
from ..metrics import ShareConsumerMetrics
from ..serializers._interface import AnyAsyncDeserializer, AnyDeserializer
from ..types import Timeout, TopicPartition
from .core import ShareCore
from .ledger import Acquisition
from .measuring import measure
from .outcomes import Kind
from .processor import Plan
from .subscription import ShareSubscription

Records: TypeAlias = ConsumerRecord[Any, Any] | Iterable[ConsumerRecord[Any, Any]]


class ShareConsumer(BaseClient[ShareConsumerSettings, ShareCore], Generic[K, V]):
    """Reads `topics` as a work queue: any number of members share a partition (Kafka 4.2).

    Each record is locked to one member until it is settled, and records keep no order. One that
    the application does not settle is accepted when it asks for more, and released at `stop()`.
    One task reads at a time; a read that is cancelled takes nothing.
    """

    _schema = ShareConsumerSettings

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
        refuse_group_settings(settings)
        super().__init__(client, settings)
        if not self._settings["group_id"]:
            raise ConfigError("A ShareConsumer needs a group_id, which its members have in common")
        self._deserializers = Deserializers(key_deserializer, value_deserializer, self._settings)
        self._subscription = ShareSubscription(self._settings["max_poll_interval_ms"] / 1000)
        if topics:
            self.subscribe(topics)

    @classmethod
    def from_config(cls, config: Mapping[str, object], /, **overrides: Any) -> Self:
        """Build it from Java's or librdkafka's names, as `Consumer.from_config` does.

        Settings that belong to a share group, such as `auto.offset.reset`, are refused.
        """
        if isinstance(config, Mapping):
            refuse_group_settings(config)
        return super().from_config(config, **overrides)

    # Reading.

    def __aiter__(self) -> AsyncIterator[ConsumerRecord[K, V]]:
        """Iterate over records as they come, until `stop()`.

        It fetches ahead about what the loop gets through in a tenth of a second.
        """
        core = self._lifecycle.running(allow_stopping=True)
        if type(self).__anext__ is not ShareConsumer.__anext__:
            return self
        return handover.Iteration(core.reader.run, None, core.next_record)

    async def __anext__(self) -> ConsumerRecord[K, V]:
        core = self._lifecycle.core
        if core is None or self._lifecycle.state is not State.STOPPED:
            core = self._lifecycle.running(allow_stopping=True)
        return core.reader.run.take(None) or await core.next_record()

    async def poll(
        self, timeout: Timeout = 1.0, max_records: int | None = None
    ) -> list[ConsumerRecord[K, V]]:
        """Acquire and return up to `max_records` records, by default `max_poll_records`.

        It waits up to `timeout` for the first, and returns an empty list if none comes or the
        consumer is stopped meanwhile. Ask for no more than you can finish within a lock's time.
        Only a loop that takes 20,000 records a second has more fetched ahead for it.
        """
        core = self._lifecycle.running()
        if max_records is None:
            max_records = self._settings["max_poll_records"]
        limit = whole_number(max_records, "max_records", 1)
        return await core.read(limit, now() + seconds(timeout))

    async def process(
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
        producer: DeadLetterSink | None = None,
        drain_timeout: Timeout = 30,
    ) -> None:
        """Call `handler(record)` for every record, `concurrency` at a time, until `stop()`.

        A record is accepted when its handler returns, unless the handler has settled it. Its lock
        is renewed meanwhile, up to `handler_timeout`, by default `max_poll_interval_ms`. A plain
        function runs in `executor`, or else on the event loop.

        An attempt fails if it raises or outlasts that time. The record is then released, for any
        member, after its delay in `retry_delays`. It is rejected instead if `retry_on` does not
        allow the error, after `retries` further deliveries, or on the last that its group allows.
        Before that it is written to `dead_letter_topic` through `producer`, or else logged.

        At `stop()`, running handlers get `drain_timeout` and are then cancelled.
        """
        core = self._lifecycle.running()
        if handler_timeout is None:
            handler_timeout = self._settings["max_poll_interval_ms"] / 1000
        options = HandlerOptions(
            handler, executor, handler_timeout, 0, None, retry_on, None, dead_letter_topic, producer
        )
        backoff, group_id = core.router.backoff(), self._settings["group_id"]
        concurrency = whole_number(concurrency, "concurrency", 1)
        plan = Plan(
            options.build(self._wrapped, self._deserializers, core.counters, group_id, backoff),
            RetryPolicy(0, retry_delays, None, backoff),
            None if retries is None else whole_number(retries, "retries"),
            # A record that only queued in the executor would be kept from other members.
            min(concurrency, getattr(executor, "_max_workers", None) or concurrency),
            arguments.duration(handler_timeout, "handler_timeout"),
            seconds(drain_timeout),
        )
        await core.process(plan)

    # Settling.

    def accept(self, record: Records) -> None:
        """Settle a record, or each of several, as done. It is sent soon, or by `commit()`.

        Raises `ClientStateError` for one that is settled already, as do `release` and `reject`.
        """
        self._settle(record, Kind.ACCEPT)

    def release(self, record: Records) -> None:
        """Settle a record, or each of several, as one for any member to try again at once.

        On the last delivery that its group allows, Kafka drops it instead, which is logged.
        """
        self._settle(record, Kind.RELEASE)

    def reject(self, record: Records) -> None:
        """Settle a record, or each of several, as one that is never to be delivered again."""
        self._settle(record, Kind.REJECT)

    def renew(self, record: ConsumerRecord[K, V]) -> None:
        """Start the time of a record's lock afresh, and of those that were acquired with it.

        It is sent at once, and `commit()` raises if it was refused. `process` does this itself.
        """
        core = self._lifecycle.running(allow_stopping=True)
        acquisition = self._acquisition_of(record, core)
        if not core.fetcher.is_modern:
            raise IncompatibleBrokerError("Renewing a lock needs Kafka 4.2 or later")
        if record.offset not in acquisition.held:
            raise _settled_already(record)
        acquisition.ledger.renew(acquisition)

    async def commit(self, timeout: Timeout | None = None) -> None:
        """Send what is settled, and wait for the brokers to confirm it. This settles nothing.

        Raises `AcknowledgementError` for all that was refused or lost since the last call. Those
        records may come again.
        """
        await self._lifecycle.running(allow_stopping=True).commit(self._deadline(timeout))

    # Choosing topics.

    def subscribe(self, topics: str | Iterable[str]) -> None:
        """Read `topics` instead of any before. Records that were acquired can still be settled."""
        if not (names := arguments.topic_names(topics)):
            raise ArgumentError("subscribe() needs at least one topic")
        self._replace_topics(names)

    def unsubscribe(self) -> None:
        """Leave the group, until the next `subscribe`."""
        self._replace_topics(())

    def subscription(self) -> set[str]:
        """Return the subscribed topics."""
        return set(self._subscription.topics)

    def assignment(self) -> set[TopicPartition]:
        """Return the partitions that this member fetches from now. Others may have them too."""
        core = self._lifecycle.core
        return {key.partition for key in core.fetcher.assigned} if core else set()

    async def wait_for_assignment(self, timeout: Timeout | None = None) -> set[TopicPartition]:
        """Wait until this member has partitions and their leaders know of it, and return them.

        A new group that starts at the end then reads all that is written from this call's return
        on. Raises `KafkaTimeoutError` after `timeout`, by default `default_api_timeout_ms`.
        """
        core = self._lifecycle.running()
        self._subscription.check_has_topics()
        await core.wait_for_assignment(self._deadline(timeout))
        return self.assignment()

    # Stopping and figures.

    async def stop(self, timeout: Timeout | None = None) -> None:
        """End reading, send what is settled, release the rest and leave, within `timeout`.

        By default that takes up to 10 seconds, after handlers have had their `drain_timeout`.
        The records that were handed over last are released too: `accept` them first if they are
        done. From a handler, it begins to stop and returns. Calling it again does nothing more.
        """
        if self._lifecycle.is_inherited:
            return
        core = self._lifecycle.core
        timeout = self._stop_timeout() if timeout is None else timeout
        if core is not None and core.processor is not None and core.processor.is_caller():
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

    def metrics(self) -> ShareConsumerMetrics:
        """Return the totals since `start()`, and the present levels. Any thread may call it."""
        return measure(self._lifecycle.core, self._deserializers.skipped, self._network_metrics())

    def _wrapped(self, attempt: Attempt) -> Attempt:
        """Where telemetry puts its span around each attempt, as in `Consumer`."""
        return attempt

    def _settle(self, records: Records, kind: Kind) -> None:
        core = self._lifecycle.running(allow_stopping=True)
        if isinstance(records, ConsumerRecord | str | bytes) or not isinstance(records, Iterable):
            records = [records]
        late = [
            record
            for record in records
            if not core.settle(self._acquisition_of(record, core), record.offset, kind)
        ]
        if late:
            raise _settled_already(late[0])

    def _acquisition_of(self, record: ConsumerRecord[Any, Any], core: ShareCore) -> Acquisition:
        if not isinstance(record, ConsumerRecord):
            raise ArgumentTypeError(f"Pass a ConsumerRecord, not {type(record).__name__}")
        found = record._tenure
        if not isinstance(found, Acquisition) or found.ledger.outcomes is not core.fetcher.outcomes:
            raise ArgumentError(
                f"This ShareConsumer did not hand over {describe(record)}: pass the record "
                "itself, not a pickled copy or another consumer's"
            )
        if not core.reader.is_latest(record):
            core.reader.end_run()  # Iteration may have gone past it, which accepts it.
        return found

    def _replace_topics(self, names: Iterable[str]) -> None:
        if self._lifecycle.state not in (State.NEW, State.STARTING):
            self._lifecycle.running(allow_stopping=True)
        self._subscription.replace(names)

    def _stop_timeout(self) -> float:
        core = self._lifecycle.core
        return STOP_TIMEOUT if core is None else core.default_stop_timeout()

    def _make_core(self, router: Router) -> ShareCore:
        parts = self._subscription, self._deserializers, self._settings
        return ShareCore(self._lifecycle, router, *parts)


def _settled_already(record: ConsumerRecord[Any, Any]) -> ClientStateError:
    return ClientStateError(
        f"Too late for {describe(record)}, which is settled already. Asking for more records "
        "accepts the earlier ones, so settle each before the next read, or use process()"
    )
