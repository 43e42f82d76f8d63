"""Sends a request to the broker that must answer it, and tries again while that may help."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._config.client import ClientSettings
from .._net.pool import CONTROL, Node
from .._protocol.api import Request
from .._runtime.waiting import NEVER, Backoff, now
from ..errors import BrokerError, KafkaConnectionError, KafkaError, KafkaTimeoutError
from .cluster import Cluster

R = TypeVar("R")

_QUICK_APIS = frozenset({"Metadata", "FindCoordinator", "InitProducerId", "Fetch"})
"""What a broker answers from memory. The only Fetch that comes this way closes a session."""


def is_retriable(error: BaseException) -> bool:
    if isinstance(error, BrokerError):
        return error.retriable
    return isinstance(error, KafkaConnectionError | KafkaTimeoutError)


class Router:
    """One client's way to a cluster that it may share, with its own timeouts."""

    def __init__(self, cluster: Cluster, settings: ClientSettings, *, is_shared: bool) -> None:
        self.cluster = cluster
        self.pool = cluster.pool
        self.metadata = cluster.metadata
        self.request_timeout = settings["request_timeout_ms"] / 1000
        self._settings = settings
        self._is_shared = is_shared

    async def open(self) -> None:
        """Reach the cluster, unless a shared `Client` has done so."""
        if not self._is_shared:
            await self.cluster.open()

    def close(self) -> None:
        if not self._is_shared:
            self.cluster.close()

    def backoff(self) -> Backoff:
        return Backoff(self._settings["retry_backoff_ms"], self._settings["retry_backoff_max_ms"])

    async def ask(self, node: Node, request: Request[R], max_version: int | None = None) -> R:
        """Send `request` to `node`, once."""
        timeout = self.request_timeout
        if request.api.name in _QUICK_APIS:
            connection = await self.pool.connect(node, CONTROL)
            return await connection.send(request, timeout=timeout, max_version=max_version)
        async with self.pool.looking_up(node) as connection:
            return await connection.send(request, timeout=timeout, max_version=max_version)

    async def ask_any(self, request: Request[R], max_version: int | None = None) -> R:
        """Send `request` to whichever broker is at hand. It must be harmless to repeat."""
        any_broker = self.metadata.any_broker
        if request.api.name in _QUICK_APIS:
            return (await any_broker.ask(request, self.request_timeout, max_version)).response
        return await self.ask(await any_broker.choose(), request, max_version)

    async def retry(self, doing: str, deadline: float, attempt: Callable[[], Awaitable[R]]) -> R:
        """Call `attempt` until it succeeds, fails for good, or the deadline passes."""
        backoff = self.backoff()
        cause: KafkaError | None = None
        limit = asyncio.timeout(None if deadline == NEVER else deadline - now())
        try:
            async with limit:
                while True:
                    try:
                        return await attempt()
                    except KafkaError as error:
                        if not is_retriable(error):
                            raise
                        cause = error
                    await asyncio.sleep(backoff.next())
                    self.metadata.any_broker.move_on()
        except TimeoutError:
            if not limit.expired():
                raise
        cause = cause or self.metadata.error
        reason = cause or "no broker has answered"
        raise KafkaTimeoutError(f"Timed out {doing}: {reason}") from cause
