"""Keeps one of a service's consumers going, and says why it is not ready while it is down."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._client import Client
from .._cluster.routing import is_retriable
from .._consumer.consumer import Consumer
from .._runtime.lifecycle import State
from .._runtime.waiting import NEVER, Backoff, Signal, now
from .._share.consumer import ShareConsumer
from ..errors import ClientStateError, DeliveryError, KafkaError, SchemaRegistryError
from ..metrics import ShareConsumerMetrics

logger = logging.getLogger("aiokafkalite")

_FIRST_PAUSE_MS = 250
_LONGEST_PAUSE_MS = 30_000
_COMMIT_TIMEOUT = 5.0
_RECOVERY_CHECK_INTERVAL = 0.1
_QUIET_SPELL = 1.0
"""A share consumer knows no lag, so one that gets nothing for this long counts as caught up."""

AnyConsumer: TypeAlias = Consumer[Any, Any] | ShareConsumer[Any, Any]


@dataclass(frozen=True)
class Plan:
    """What a decorator of `KafkaService` was given."""

    name: str
    make_consumer: Callable[[Client], AnyConsumer]
    process: Callable[[AnyConsumer], Awaitable[None]]
    restarts_always: bool


class Supervisor:
    def __init__(self, plan: Plan, client: Client, stop_timeout: float | None) -> None:
        self.consumer = plan.make_consumer(client)
        self._plan = plan
        self._client = client
        self._stop_timeout = stop_timeout
        self._backoff = Backoff(_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        self._failure: Exception | None = None
        """The latest one, until the consumer has recovered from it."""
        self._is_dead = False
        self._may_restart = False
        self._is_stopping = False
        self._changed = Signal()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.consumer.start()
        self._task = asyncio.create_task(self._run())
        # Arguments that `process` refuses show at its first step, and fail the start-up.
        await asyncio.sleep(0)
        if self._failure is not None:
            raise self._failure
        self._may_restart = True

    async def stop(self) -> None:
        self._is_stopping = True
        self._changed.notify()
        try:
            await self._stop_consumer()
            if self._task is not None:
                await asyncio.wait([self._task], timeout=1)
        finally:
            if self._task is not None:
                self._task.cancel()

    def check(self) -> None:
        if (error := self._failure) is not None:
            # The error's own text may quote a record, and this one may reach an HTTP client.
            fate = "has died of" if self._is_dead else "is restarting after"
            raise ClientStateError(
                f"The consumer for {self._plan.name} {fate} {type(error).__name__}; see the log"
            ) from error

    async def _run(self) -> None:
        while (error := await self._process()) is not None:
            self._failure = error
            is_worth_it = self._plan.restarts_always or _may_pass(error)
            if self._is_stopping or not (self._may_restart and is_worth_it):
                self._is_dead = True
                logger.error("The consumer for %s has died", self._plan.name, exc_info=error)
                break
            pause = self._backoff.next()
            logger.error(
                "The consumer for %s restarts in %.1f s", self._plan.name, pause, exc_info=error
            )
            if await self._commit_position():
                await self._stop_consumer()  # Other members may take over meanwhile.
            if await self._changed.until(lambda: self._is_stopping, now() + pause):
                break
        await self._stop_consumer()

    async def _process(self) -> Exception | None:
        """Return what ended the processing, unless the service's shutdown did."""
        watcher = None
        try:
            if self.consumer._lifecycle.state is not State.RUNNING:
                await self._stop_consumer()
                if self._is_stopping:
                    return None
                self.consumer = self._plan.make_consumer(self._client)
                await self.consumer.start()
            if self._failure is not None:
                watcher = asyncio.create_task(self._wait_for_recovery())
            await self._plan.process(self.consumer)
        except Exception as error:
            return error
        finally:
            if watcher is not None:
                watcher.cancel()
        if self._is_stopping:
            return None
        return ClientStateError("The consumer was stopped while the service ran")

    async def _commit_position(self) -> bool:
        """Tell whether a new consumer would go on from the same records.

        If not, this one is kept: `auto_offset_reset` could make a new one skip them.
        """
        if isinstance(self.consumer, ShareConsumer):
            return True  # Brokers keep the state of each record.
        if not self.consumer._settings["enable_auto_commit"]:
            return False
        try:
            await self.consumer.commit(timeout=_COMMIT_TIMEOUT)
        except Exception as error:
            logger.info("Could not commit before the restart: %s", error)
            return False
        return True

    async def _wait_for_recovery(self) -> None:
        """Starting proves nothing: the first records must be finished, or there must be none."""
        consumed_before, first_read_by = self.consumer.metrics().records_consumed, NEVER
        quiet_since = now()
        while True:
            await asyncio.sleep(_RECOVERY_CHECK_INTERVAL)
            metrics = self.consumer.metrics()
            if metrics.records_consumed > consumed_before:
                first_read_by = min(first_read_by, now())
                if now() - metrics.oldest_unfinished_age_s > first_read_by:
                    break
            if isinstance(metrics, ShareConsumerMetrics):
                if metrics.records_held or not metrics.assigned_partitions:
                    quiet_since = now()
                if now() > quiet_since + _QUIET_SPELL:
                    break
                continue
            has_joined = metrics.rebalances or metrics.assigned_partitions
            knows_lag = has_joined and len(metrics.lag) == metrics.assigned_partitions
            if knows_lag and not any(metrics.lag.values()):
                break
        logger.info("The consumer for %s has recovered", self._plan.name)
        self._failure = None
        self._backoff.reset()

    async def _stop_consumer(self) -> None:
        with contextlib.suppress(Exception):  # It could only be a failure that has been logged.
            await self.consumer.stop(self._stop_timeout)


def _may_pass(error: BaseException) -> bool:
    """Tell whether `error` is an outage of brokers or of a registry."""
    if isinstance(error, SchemaRegistryError):
        return error.retriable
    if isinstance(error, DeliveryError):
        return _may_pass(error.cause)
    return isinstance(error, KafkaError) and is_retriable(error)
