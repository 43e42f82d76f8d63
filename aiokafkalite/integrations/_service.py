"""A shared producer and background consumers, with the lifetime of an application."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from .._arguments import seconds
from .._client import Client
from .._consumer.consumer import Consumer
from .._consumer.process.processor import Ordering
from .._producer.producer import K, Producer, V
from .._records.public import ConsumerRecord
from .._runtime.lifecycle import STOP_TIMEOUT
from ..errors import ClientStateError, KafkaError
from ..types import Timeout

logger = logging.getLogger("aiokafkalite")

RecordKey = TypeVar("RecordKey")
RecordValue = TypeVar("RecordValue")

Handler: TypeAlias = Callable[[ConsumerRecord[RecordKey, RecordValue]], Awaitable[object]]


@dataclass(frozen=True)
class _Plan:
    name: str
    make_consumer: Callable[[Client], Consumer[Any, Any]]
    process: Callable[[Consumer[Any, Any]], Awaitable[None]]


@dataclass
class _Run:
    client: Client
    producer: Producer[Any, Any]
    consumers: dict[Consumer[Any, Any], asyncio.Task[None]] = field(default_factory=dict)
    deaths: list[tuple[str, Exception]] = field(default_factory=list)
    is_ready: bool = False


class KafkaService(Generic[K, V]):
    """One `Client`, one `Producer` and any number of consumers, started and stopped together.

    It takes functions that make them, since a client runs only once and an application may start
    many times, as in tests. At shutdown, handlers get most of `shutdown_timeout` to finish and
    are committed; the producer, which they may still use, then gets as long again to flush.
    """

    __module__ = "aiokafkalite.integrations"

    def __init__(
        self,
        client: Callable[[], Client],
        producer: Callable[[Client], Producer[K, V]] | None = None,
        *,
        shutdown_timeout: Timeout = STOP_TIMEOUT,
    ) -> None:
        self._make_client = client
        self._make_producer = producer or (lambda shared: Producer(client=shared))
        self._shutdown_timeout = seconds(shutdown_timeout)
        self._plans: list[_Plan] = []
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
        consumer: Callable[[Client], Consumer[RecordKey, RecordValue]],
        *,
        concurrency: int = 100,
        ordering: Ordering = "key",
        retries: int = 0,
        dead_letter_topic: str | None = None,
    ) -> Callable[[Handler[RecordKey, RecordValue]], Handler[RecordKey, RecordValue]]:
        """Decorate a handler, for `Consumer.process` to run with these arguments.

        Dead letters go through the shared producer. If `process` raises, that consumer is stopped,
        so that other members take over, and `check` fails from then on.
        """

        def register(handle: Handler[RecordKey, RecordValue]) -> Handler[RecordKey, RecordValue]:
            if self._run is not None:
                raise ClientStateError("Add handlers before the KafkaService starts")

            def process(made: Consumer[RecordKey, RecordValue]) -> Awaitable[None]:
                producer = self.producer if dead_letter_topic is not None else None
                options = concurrency, ordering, retries, dead_letter_topic, producer
                return made.process(handle, *options, drain_timeout=self._shutdown_timeout)

            self._plans.append(_Plan(getattr(handle, "__name__", "a handler"), consumer, process))
            return handle

        return register

    async def check(self, timeout: Timeout = 2) -> None:
        """Raise a `KafkaError` unless the producer and all consumers run and a broker answers."""
        run = self._current()
        for name, error in run.deaths:
            # The error's own text may quote a record, and this one may reach an HTTP client.
            raise ClientStateError(
                f"The consumer for {name} has died of {type(error).__name__}; see the log"
            ) from error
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
            await run.producer._stop_after(error, self._shutdown_timeout)

        async with contextlib.AsyncExitStack() as stack:
            stack.callback(setattr, self, "_run", None)
            await stack.enter_async_context(client)
            await run.producer.start()
            stack.push_async_exit(stop_producer)
            stack.push_async_callback(self._stop_consumers, run)
            for plan in self._plans:
                consumer = plan.make_consumer(client)
                await consumer.start()
                run.consumers[consumer] = asyncio.create_task(self._consume(run, plan, consumer))
            # Arguments that `process` refuses show at its first step, and fail the start-up.
            await asyncio.sleep(0)
            for _, error in run.deaths:
                raise error
            run.is_ready = True
            yield

    async def _verdict(self) -> tuple[int, dict[str, object]]:
        """Return the HTTP status and body of a readiness check."""
        try:
            await self.check()
        except KafkaError as error:
            is_ours = isinstance(error, ClientStateError)
            logger.info("Not ready: %s", error)
            return 503, {"ready": False, "reason": str(error) if is_ours else type(error).__name__}
        return 200, {"ready": True}

    def _current(self) -> _Run:
        if self._run is None:
            raise ClientStateError(
                "The KafkaService is not running: give the application its lifespan or cleanup "
                "context and, in tests, enter the test client with `with`"
            )
        return self._run

    async def _consume(self, run: _Run, plan: _Plan, consumer: Consumer[Any, Any]) -> None:
        try:
            await plan.process(consumer)
            if run.is_ready:
                raise ClientStateError("The consumer was stopped while the service ran")
        except Exception as error:
            logger.exception("The consumer for %s has died", plan.name)
            run.deaths.append((plan.name, error))
        with contextlib.suppress(Exception):  # It could only be what was just logged.
            await consumer.stop(self._shutdown_timeout)

    async def _stop_consumers(self, run: _Run) -> None:
        run.is_ready = False
        tasks = list(run.consumers.values())
        try:
            stops = [consumer.stop(self._shutdown_timeout) for consumer in run.consumers]
            await asyncio.gather(*stops, return_exceptions=True)
            if tasks:
                await asyncio.wait(tasks, timeout=1)
        finally:
            for task in tasks:
                task.cancel()
