"""A shared producer and background consumers, with the lifetime of an application."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack

from .._arguments import seconds
from .._client import Client
from .._consumer.arguments import Ordering
from .._consumer.consumer import Consumer
from .._consumer.process.retries import RetryDelays, RetryOn
from .._producer.producer import K, Producer, V
from .._records.public import ConsumerRecord
from .._runtime.lifecycle import STOP_TIMEOUT
from .._share.consumer import ShareConsumer
from ..errors import ArgumentTypeError, ClientStateError, KafkaError
from ..types import Timeout
from ._supervision import AnyConsumer, Plan, Supervisor

logger = logging.getLogger("aiokafkalite")

RecordKey = TypeVar("RecordKey")
RecordValue = TypeVar("RecordValue")
Result = TypeVar("Result")

Record: TypeAlias = ConsumerRecord[RecordKey, RecordValue]
Handler: TypeAlias = Callable[[Record[RecordKey, RecordValue]], Result]
BatchHandler: TypeAlias = Callable[[list[Record[RecordKey, RecordValue]]], Result]
MakeConsumer: TypeAlias = Callable[[Client], Consumer[RecordKey, RecordValue]]
MakeShareConsumer: TypeAlias = Callable[[Client], ShareConsumer[RecordKey, RecordValue]]


class _Options(TypedDict, total=False):
    """What `process` and `process_batches` both take, and `restart`."""

    executor: Executor | None
    handler_timeout: Timeout | None
    retries: int | None
    retry_delays: RetryDelays | None
    retry_on: RetryOn | None
    retry_topics: Mapping[str, Timeout] | None
    dead_letter_topic: str | None
    drain_timeout: Timeout
    restart: bool


class _RecordOptions(_Options, total=False):
    concurrency: int
    ordering: Ordering
    max_ahead: int


class _BatchOptions(_Options, total=False):
    max_records: int
    max_wait: Timeout


@dataclass
class _Run:
    client: Client
    producer: Producer[Any, Any]
    supervisors: list[Supervisor] = field(default_factory=list)
    is_ready: bool = False


class KafkaService(Generic[K, V]):
    """One `Client`, one `Producer` and any number of consumers, started and stopped together.

    It takes functions that make them, since a client runs only once and an application may start
    many times, as in tests. At shutdown, handlers get their `drain_timeout` to finish and are
    committed; the producer, which they may still use, is then flushed. A `shutdown_timeout` bounds
    each of the two steps. `restart` is the default for the handlers' argument of that name.
    """

    __module__ = "aiokafkalite.integrations"

    def __init__(
        self,
        client: Callable[[], Client],
        producer: Callable[[Client], Producer[K, V]] | None = None,
        *,
        shutdown_timeout: Timeout | None = None,
        restart: bool = False,
    ) -> None:
        self._make_client = client
        self._make_producer = producer or (lambda shared: Producer(client=shared))
        self._shutdown_timeout = None if shutdown_timeout is None else seconds(shutdown_timeout)
        self._restart = restart
        self._plans: list[Plan] = []
        self._run: _Run | None = None

    @property
    def client(self) -> Client:
        """The shared client, while the service runs."""
        return self._current().client

    @property
    def producer(self) -> Producer[K, V]:
        """The shared producer, while the service runs."""
        return self._current().producer

    def handler(
        self,
        consumer: MakeConsumer[RecordKey, RecordValue] | MakeShareConsumer[RecordKey, RecordValue],
        **options: Unpack[_RecordOptions],
    ) -> Callable[
        [Handler[RecordKey, RecordValue, Result]], Handler[RecordKey, RecordValue, Result]
    ]:
        """Decorate a handler, for the `process` of either kind of consumer to run with these.

        Dead letters and retries go through the shared producer. If `process` raises, `check` fails.
        After an outage of brokers or of a registry, and with `restart=True` after any error, the
        consumer is started again, with back-off. Otherwise it is stopped, so that other members
        take over.
        """
        return self._decorator(consumer, "process", options, _RecordOptions)

    def batch_handler(
        self, consumer: MakeConsumer[RecordKey, RecordValue], **options: Unpack[_BatchOptions]
    ) -> Callable[
        [BatchHandler[RecordKey, RecordValue, Result]], BatchHandler[RecordKey, RecordValue, Result]
    ]:
        """Do as `handler` does, for `Consumer.process_batches`."""
        return self._decorator(consumer, "process_batches", options, _BatchOptions)

    async def check(self, timeout: Timeout = 2) -> None:
        """Raise a `KafkaError` unless the producer and all consumers run and a broker answers."""
        run = self._current()
        for supervisor in run.supervisors:
            supervisor.check()
        if not run.is_ready:
            raise ClientStateError("The KafkaService is starting or stopping")
        await run.producer.ping(timeout)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start everything, and drain it at the end of the block.

        Leaving raises `DeliveryError` if records failed that nobody saw.
        """
        if self._run is not None:
            raise ClientStateError("This KafkaService is running already")
        client = self._make_client()
        run = self._run = _Run(client, self._make_producer(client))

        async def stop_producer(kind: object, error: BaseException | None, _: object) -> None:
            timeout = self._shutdown_timeout
            await run.producer._stop_after(error, STOP_TIMEOUT if timeout is None else timeout)

        async with contextlib.AsyncExitStack() as stack:
            stack.callback(setattr, self, "_run", None)
            await stack.enter_async_context(client)
            await run.producer.start()
            stack.push_async_exit(stop_producer)
            stack.push_async_callback(self._stop_consumers, run)
            for plan in self._plans:
                run.supervisors.append(Supervisor(plan, client, self._shutdown_timeout))
                await run.supervisors[-1].start()
            run.is_ready = True
            yield

    def _decorator(
        self,
        consumer: Callable[[Client], AnyConsumer],
        method: str,
        given: Mapping[str, Any],
        known: type,
    ) -> Callable[[Any], Any]:
        if unknown := sorted(given.keys() - known.__annotations__.keys()):
            raise ArgumentTypeError(
                f"Unknown argument {unknown[0]!r}; choose from {', '.join(known.__annotations__)}"
            )
        options = dict(given)
        restart = options.pop("restart", self._restart)
        if self._shutdown_timeout is not None:
            options.setdefault("drain_timeout", self._shutdown_timeout)
        forwards = options.get("dead_letter_topic") is not None or options.get("retry_topics")

        def register(handle: Any) -> Any:
            if self._run is not None:
                raise ClientStateError("Add handlers before the KafkaService starts")

            async def process(made: AnyConsumer) -> None:
                if isinstance(made, ShareConsumer):
                    _check_suits_share_consumer(method, options)
                producer = self.producer if forwards else None
                await getattr(made, method)(handle, producer=producer, **options)

            name = getattr(handle, "__name__", "a handler")
            self._plans.append(Plan(name, consumer, process, restart))
            return handle

        return register

    def _clients(self) -> list[Client | Producer[Any, Any] | AnyConsumer]:
        """Return what runs now. Any thread may call it."""
        if (run := self._run) is None:
            return []
        return [run.client, run.producer, *(each.consumer for each in run.supervisors)]

    def _current(self) -> _Run:
        if self._run is None:
            raise ClientStateError(
                "The KafkaService is not running: give the application its lifespan or cleanup "
                "context and, in tests, enter the test client with `with`"
            )
        return self._run

    async def _stop_consumers(self, run: _Run) -> None:
        run.is_ready = False
        await asyncio.gather(*(supervisor.stop() for supervisor in run.supervisors))


def _check_suits_share_consumer(method: str, options: Mapping[str, object]) -> None:
    if method != "process":
        raise ArgumentTypeError("A ShareConsumer takes one record at a time: use handler()")
    if unsuited := sorted(options.keys() & {"max_ahead", "ordering", "retry_topics"}):
        raise ArgumentTypeError(
            f"A ShareConsumer keeps no order and retries by releasing: leave out {unsuited[0]}"
        )


async def verdict(services: Iterable[KafkaService[Any, Any]]) -> tuple[int, dict[str, object]]:
    """Return the HTTP status and body of a readiness check of all `services`."""
    try:
        for service in services:
            await service.check()
    except KafkaError as error:
        is_ours = isinstance(error, ClientStateError)
        logger.info("Not ready: %s", error)
        return 503, {"ready": False, "reason": str(error) if is_ours else type(error).__name__}
    return 200, {"ready": True}
