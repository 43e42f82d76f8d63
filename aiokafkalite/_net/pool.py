"""Connections by broker and kind of traffic: opened on demand, with back-off, retired when idle."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from .._config.client import Address, ClientSettings
from .._config.security import Secrets
from .._runtime.host import Host
from .._runtime.waiting import NEVER, Backoff, Signal, now
from ..errors import ClientStateError, KafkaConnectionError, KafkaError
from ..types import ConnectionFailure
from .connection import Connection, Traffic
from .dial import API_VERSIONS, Attempt, Dialer, Step, UnknownHostError

logger = logging.getLogger("aiokafkalite")


class Node(NamedTuple):
    """A broker. One known only from `bootstrap_servers` has the id -1."""

    id: int
    address: Address
    rack: str | None = None


@dataclass(eq=False)
class Lane:
    """A kind of traffic, which has a connection of its own to each broker.

    A broker answers each connection in order, so a long poll would delay all behind it. Lanes are
    told apart by identity: a consumer makes its own for fetching and for group membership.
    """

    name: str
    released: bool = False
    holds_state: bool = False
    """Whether a broker keeps something for the connection, which must not be closed as idle."""


CONTROL = Lane("control")
"""What a broker answers at once from memory, such as metadata."""
LOOKUPS = Lane("lookups")
"""Questions that may take long, as ListOffsets does in tiered storage."""
COORDINATOR = Lane("coordinator")
"""Groups' offsets. A commit waits for replication, and must wait for nothing else."""
PRODUCE = Lane("produce")


@dataclass(slots=True)
class _Endpoint:
    backoff: Backoff
    connections: dict[Lane, Connection] = field(default_factory=dict)
    dialing: dict[Lane, Attempt] = field(default_factory=dict)
    error: KafkaError | None = None
    """What went wrong last, if no connection has been opened since."""
    failed_step: Step = "kafka"
    """Where that was. A connection that was ready and then lost counts as "kafka"."""
    retry_at: float = 0.0
    attempts: int = 0
    drops: int = 0
    """How many connections in a row were lost before they had answered anything."""
    doubted_at: float = -NEVER
    was_reached: bool = False
    has_served: bool = False
    """Whether any connection has ended otherwise than by the broker's hanging up at once."""

    def remove(self, connection: Connection) -> None:
        self.connections = {
            k: each for k, each in self.connections.items() if each is not connection
        }

    def move(self, source: Lane, target: Lane) -> None:
        """Give an idle connection, which nobody is waiting for, to a lane that has none."""
        connection = self.connections.get(source)
        is_spare = connection and connection.has_served and not connection.in_flight
        if is_spare and target not in self.connections and target not in self.dialing:
            self.connections[target] = self.connections.pop(source)


class Pool:
    def __init__(self, settings: ClientSettings, secrets: Secrets, host: Host) -> None:
        self.changed = Signal()
        """A connection opened or closed, or an attempt failed."""
        self.failed = Signal()
        """A broker could not be reached, or stopped answering."""
        self.traffic = Traffic()
        self._settings = settings
        self._host = host
        self._dialer = Dialer(settings, secrets, self.traffic, host)
        self._endpoints: dict[Address, _Endpoint] = {}
        self._closed = False

    def start(self) -> None:
        if self._settings["connections_max_idle_ms"] >= 0:
            self._host.spawn(self._retire_idle)

    def get(self, node: Node, lane: Lane) -> Connection | None:
        """Return the ready connection, or set about opening it and return None.

        `changed` tells when to ask again; each call after a failure starts one more attempt.
        """
        endpoint = self._endpoint(node)
        connection = endpoint.connections.get(lane)
        if connection is None and lane not in endpoint.dialing:
            endpoint.dialing[lane] = Attempt()
            self._host.spawn(lambda: self._dial(node, endpoint, lane))
        return connection

    def peek(self, node: Node, lane: Lane) -> Connection | None:
        """Return the ready connection, without opening one."""
        endpoint = self._endpoints.get(node.address)
        return None if endpoint is None else endpoint.connections.get(lane)

    async def connect(self, node: Node, lane: Lane) -> Connection:
        """Return the connection, or raise the error of one attempt to open it."""
        self.check_open()
        if connection := self.get(node, lane):
            return connection
        # Somebody else may start the next attempt before this task runs: wait for just this one.
        endpoint = self._endpoint(node)
        attempt = endpoint.dialing[lane]
        await self.changed.until(lambda: self._closed or endpoint.dialing.get(lane) is not attempt)
        self.check_open()
        if connection := endpoint.connections.get(lane):
            return connection
        error = endpoint.error or KafkaConnectionError(f"{node.address} closed the connection")
        raise type(error)(str(error)) from error.__cause__

    @contextlib.asynccontextmanager
    async def looking_up(self, node: Node) -> AsyncIterator[Connection]:
        """Give the connection for one look-up.

        Look-ups are rare, so they borrow the control connection. Whoever needs that meanwhile
        opens another.
        """
        endpoint = self._endpoint(node)
        endpoint.move(CONTROL, LOOKUPS)
        try:
            yield await self.connect(node, LOOKUPS)
        finally:
            endpoint.move(LOOKUPS, CONTROL)

    def attempts(self, node: Node) -> int:
        """Return how many attempts at a control connection have ended, well or badly."""
        return self._endpoint(node).attempts

    def failures(self, node: Node) -> int:
        """Return how many attempts in a row have failed."""
        return self._endpoint(node).backoff.failures

    def error(self, node: Node) -> KafkaError | None:
        """Return why `node` cannot be reached, or None if nothing speaks against it."""
        return self._endpoint(node).error

    def doubt(self, address: Address) -> None:
        """Put a broker last in line for the requests that any broker can answer."""
        if endpoint := self._endpoints.get(address):
            endpoint.doubted_at = now()

    def doubted_at(self, address: Address) -> float:
        endpoint = self._endpoints.get(address)
        return -NEVER if endpoint is None else endpoint.doubted_at

    def describe(self, nodes: Collection[Node]) -> str:
        return " ".join(f"{self.error(node) or self._silence(node)}." for node in nodes)

    def failure(self, node: Node) -> ConnectionFailure:
        """Tell at which step the last attempt failed or, if none has, where the first hangs."""
        endpoint = self._endpoint(node)
        step, reason = endpoint.failed_step, str(endpoint.error or self._silence(node))
        if endpoint.error is None and endpoint.dialing:
            step = next(iter(endpoint.dialing.values())).step
        return ConnectionFailure(str(node.address), None if node.id < 0 else node.id, step, reason)

    def connections(self) -> list[Connection]:
        """Any thread may call this, for `metrics()`, so it iterates over copies."""
        endpoints = self._endpoints.copy().values()
        return [c for endpoint in endpoints for c in endpoint.connections.copy().values()]

    def release(self, lane: Lane) -> None:
        """Close a lane for good."""
        lane.released = True
        for endpoint in self._endpoints.values():
            if connection := endpoint.connections.get(lane):
                self._retire(connection)

    def retain(self, nodes: Collection[Node]) -> None:
        """Forget unused addresses other than those of `nodes`."""
        keep = {node.address for node in nodes}
        self._endpoints = {
            address: endpoint
            for address, endpoint in self._endpoints.items()
            if address in keep or endpoint.connections or endpoint.dialing
        }

    async def confirm_writes(self, deadline: float) -> None:
        """Wait until brokers have read what was sent with acks=0, which closing could discard."""
        replies = [
            connection.send(API_VERSIONS, timeout=self._settings["request_timeout_ms"] / 1000)
            for connection in self.connections()
            if connection.has_unconfirmed_writes
        ]
        if replies:
            await asyncio.wait(replies, timeout=max(0, deadline - now()))

    def close(self) -> None:
        self._closed = True
        for connection in self.connections():
            self._retire(connection)
        self.traffic.reply_memory.forget()
        self.changed.notify()

    def check_open(self) -> None:
        if self._closed:
            raise ClientStateError("The client was stopped while this call was waiting")

    def _silence(self, node: Node) -> str:
        return f"{node.address} has not answered{_advice(node, self._endpoint(node))}"

    def _endpoint(self, node: Node) -> _Endpoint:
        endpoint = self._endpoints.get(node.address)
        if endpoint is None:
            backoff = Backoff(
                self._settings["reconnect_backoff_ms"], self._settings["reconnect_backoff_max_ms"]
            )
            endpoint = self._endpoints[node.address] = _Endpoint(backoff)
        return endpoint

    async def _dial(self, node: Node, endpoint: _Endpoint, lane: Lane) -> None:
        attempt = endpoint.dialing[lane]
        try:
            if (pause := endpoint.retry_at - now()) > 0:
                await asyncio.sleep(pause)
            # A SASL listener greets anybody, and then hangs up on the first real request.
            suspect = endpoint.was_reached and not (endpoint.has_served or endpoint.connections)
            connection = await self._dialer.dial(
                node.address, attempt=attempt, suspect_sasl=suspect
            )
        except KafkaError as error:
            endpoint.failed_step = attempt.step
            self._note_failure(node, endpoint, error)
        else:
            self._adopt(endpoint, lane, connection)
        finally:
            del endpoint.dialing[lane]
            endpoint.attempts += lane is CONTROL
        self.changed.notify()

    def _note_failure(self, node: Node, endpoint: _Endpoint, error: KafkaError) -> None:
        if type(error) in (KafkaConnectionError, UnknownHostError):
            error.args = (f"{error}{_advice(node, endpoint)}",)
        # One line for each outage and each new kind of cause, not for each attempt.
        is_news = endpoint.backoff.failures == 0 or type(error) is not type(endpoint.error)
        logger.log(logging.WARNING if is_news else logging.DEBUG, "%s", error)
        endpoint.retry_at = now() + endpoint.backoff.next()
        endpoint.error = error
        self.failed.notify()

    def _adopt(self, endpoint: _Endpoint, lane: Lane, connection: Connection) -> None:
        if endpoint.backoff.failures:
            logger.info("%s is reachable again", connection.address)
        endpoint.backoff.reset()
        endpoint.error, endpoint.failed_step, endpoint.was_reached = None, "kafka", True
        if self._closed or lane.released:
            connection.close()
            return

        def on_close() -> None:
            endpoint.remove(connection)
            is_retired = isinstance(connection.error, _RetiredError)
            endpoint.has_served |= connection.has_served or is_retired
            if connection.timed_out_after is not None:
                self._retire_doubtful(connection.timed_out_after)
            if not is_retired:
                logger.info("%s", connection.error)
                endpoint.error, endpoint.failed_step = connection.error, "kafka"
                endpoint.drops = 1 if connection.has_served else endpoint.drops + 1
                endpoint.retry_at = now() + endpoint.backoff.delay(endpoint.drops)
                self.failed.notify()
            self.changed.notify()

        endpoint.connections[lane] = connection
        if connection.error:
            on_close()
        else:
            connection.on_close = on_close

    def _stateless(self) -> list[Connection]:
        lanes = (pair for each in self._endpoints.values() for pair in each.connections.items())
        return [connection for lane, connection in lanes if not lane.holds_state]

    def _retire(self, connection: Connection) -> None:
        connection.close(_RetiredError(f"The client closed its connection to {connection.address}"))

    def _retire_doubtful(self, timeout: float) -> None:
        """After a request timed out, close the idle connections that show no recent sign of life.

        What swallowed one connection, such as a firewall that lost its state, may have swallowed
        them all, and each would cost a timeout of its own. The fault may have begun while a broker
        rightly held the request, so only a reply in the second half of the wait counts.
        """
        for connection in self._stateless():
            is_busy = connection.in_flight or connection.has_unconfirmed_writes
            if not is_busy and connection.last_used < now() - timeout / 2:
                self._retire(connection)

    async def _retire_idle(self) -> None:
        limit = self._settings["connections_max_idle_ms"] / 1000
        while True:
            next_at = now() + limit
            for connection in self._stateless():
                if connection.in_flight:
                    continue
                if connection.last_used + limit <= now():
                    self._retire(connection)
                else:
                    next_at = min(next_at, connection.last_used + limit)
            await asyncio.sleep(max(next_at - now(), 0.05))


def _advice(node: Node, endpoint: _Endpoint) -> str:
    if node.id < 0 or endpoint.was_reached:
        return ""
    return (
        f". Broker {node.id} advertises this address: if the broker is up, correct its "
        "advertised.listeners, or say where to reach it with address_map (the option --map)"
    )


class _RetiredError(KafkaConnectionError):
    """This side closed the connection, which says nothing about the broker."""
