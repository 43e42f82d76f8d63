"""Asks what any broker can answer, so that one that is silent or behind holds up nobody."""

import asyncio
from collections.abc import Callable, Collection
from typing import Generic, NamedTuple, TypeVar

from .._config.client import Address
from .._net.connection import Connection
from .._net.pool import Node, Pool
from .._net.search import any_of
from .._protocol.api import Request
from .._runtime.tasks import TaskGroup
from .._runtime.waiting import Signal, now
from ..errors import KafkaError

R = TypeVar("R")

_PATIENCE = 1.0
"""The seconds of silence after which another broker is asked as well."""


class Answer(NamedTuple, Generic[R]):
    response: R
    connection: Connection


class AnyBroker:
    """It stays with one broker until that is silent or `move_on` is called. Then it takes turns."""

    def __init__(self, pool: Pool, nodes: Callable[[], Collection[Node]]) -> None:
        self._pool = pool
        self._nodes = nodes
        self._last: Address | None = None

    def move_on(self) -> None:
        """The last answer did not help, so have another broker give the next."""
        if self._last is not None:
            self._pool.doubt(self._last)
            self._last = None

    async def choose(self) -> Node:
        """Return a broker that can be reached."""
        nodes = self._nodes()
        self._last = address = (await any_of(self._pool, nodes)).address
        return next(node for node in nodes if node.address == address)

    def others(self, addresses: Collection[Address]) -> list[Node]:
        return [node for node in self._nodes() if node.address not in addresses]

    async def ask(
        self,
        request: Request[R],
        timeout: float,
        max_version: int | None = None,
        *,
        but: Collection[Address] = (),
    ) -> Answer[R]:
        """Return the first reply to a request that does no harm if several brokers get it.

        It fails when the first broker that was asked does.
        """
        first = await any_of(self._pool, self.others(but))
        replies: dict[Connection, asyncio.Future[R]] = {}
        settled = Signal()

        def send(connection: Connection) -> None:
            replies[connection] = connection.send(request, timeout=timeout, max_version=max_version)
            replies[connection].add_done_callback(lambda _: settled.notify())

        def decisive() -> Connection | None:
            answered = (c for c, reply in replies.items() if reply.done() and not reply.exception())
            return next(answered, first if replies[first].done() else None)

        async def ask_others() -> None:
            while others := self.others([*but, *(each.address for each in replies)]):
                # On a slow link, a second reply would only take bandwidth from the first.
                if not any(each.is_receiving for each in replies):
                    for connection in replies:
                        self._pool.doubt(connection.address)
                    try:
                        send(await any_of(self._pool, others))
                    except KafkaError:
                        return
                await asyncio.sleep(_PATIENCE)

        try:
            send(first)
            if not await settled.until(decisive, now() + _PATIENCE):
                async with TaskGroup() as group:
                    group.start_soon(ask_others)
                    await settled.until(decisive)
                    group.cancel_scope.cancel()
            connection = decisive() or first
            self._last = connection.address
            return Answer(replies[connection].result(), connection)
        finally:
            for reply in replies.values():
                reply.cancel()
