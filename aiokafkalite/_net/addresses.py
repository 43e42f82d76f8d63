"""Tries the addresses of one host name side by side, so that one that hangs hides no other."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from .._config.client import Address
from .._runtime.tasks import TaskGroup
from .._runtime.waiting import Signal, now
from ..errors import KafkaError
from .connection import Connection


class AddressRace:
    """As in RFC 8305, except that an attempt lasts until the broker has answered our greeting.

    A load balancer accepts connections even when nothing is behind it.
    """

    def __init__(
        self,
        address: Address,
        connect: Callable[[str], Awaitable[Connection]],
        greet: Callable[[Connection], Awaitable[None]],
        stagger: float,
        on_resolved: Callable[[], None],
    ) -> None:
        self._address = address
        self._connect = connect
        self._greet = greet
        self._stagger = stagger
        self._on_resolved = on_resolved
        self._changed = Signal()
        self._attempts = 0
        self._errors: list[Exception] = []
        self._connections: list[Connection] = []
        self._winner: Connection | None = None

    async def run(self) -> Connection:
        """Return the first connection that is greeted, or raise the first attempt's error."""
        kept = None
        try:
            async with TaskGroup() as group:
                group.start_soon(self._start_attempts, group)
                await self._changed.until(lambda: self._winner)
                group.cancel_scope.cancel()
            kept = self._winner
        finally:
            for connection in self._connections:
                if connection is not kept:
                    connection.close()
        if kept is None:
            raise self._errors[0]
        return kept

    async def _start_attempts(self, group: TaskGroup) -> None:
        async def attempt(host: str) -> None:
            self._attempts += 1
            group.start_soon(self._attempt, host)
            await self._changed.until(self._have_all_failed, now() + self._stagger)

        # Given the name, the event loop itself goes on past the addresses that refuse.
        await attempt(self._address.host)
        if self._connections or not self._errors:
            for host in await self._other_addresses():
                if all(host != each.peer_host for each in self._connections):
                    await attempt(host)
        await self._changed.until(self._have_all_failed)
        group.cancel_scope.cancel()

    async def _attempt(self, host: str) -> None:
        try:
            self._connections.append(connection := await self._connect(host))
            await self._greet(connection)
        except (KafkaError, OSError, UnicodeError) as error:
            self._errors.append(error)
        else:
            self._winner = self._winner or connection
        self._changed.notify()

    def _have_all_failed(self) -> bool:
        return len(self._errors) == self._attempts

    async def _other_addresses(self) -> list[str]:
        hosts: list[str] = []
        with contextlib.suppress(OSError, UnicodeError):  # The attempt by name reports these.
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(*self._address, type=socket.SOCK_STREAM)
            self._on_resolved()
            hosts = list(dict.fromkeys(str(each[4][0]) for each in found))
        # The attempt by name is probably at the first, but a resolver may change their order.
        return hosts[1:] + hosts[:1] if len(hosts) > 1 else []
