"""One admin call: its deadline, its way to the right broker, and whether a reply was lost."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from typing import TypeVar

from .._cluster.routing import Router, is_retriable
from .._cluster.snapshot import Snapshot, Topic
from .._codes import ErrorCode
from .._net.connection import NotSentError
from .._net.pool import Lane, Node
from .._protocol.api import Request
from .._protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from .._runtime.tasks import TaskGroup
from .._runtime.waiting import Backoff, now
from ..errors import (
    ArgumentError,
    BrokerError,
    BrokerNetworkError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    NotControllerError,
    ProtocolError,
    RequestTimedOutError,
    ThrottlingQuotaExceededError,
    UnknownTopicOrPartitionError,
)

R = TypeVar("R")
T = TypeVar("T")

_SPREAD_TIMEOUT = 3.0
"""How long a change that has been made may take to show on every broker, before we go on."""


class Call:
    def __init__(self, router: Router, lane: Lane, deadline: float) -> None:
        self.router = router
        self.deadline = deadline
        self.in_doubt = False
        """Whether an attempt at a change ended without telling if the change was made."""
        self._lane = lane
        self._is_change = False

    @property
    def broker_timeout_ms(self) -> int:
        """How long a broker may work on a change: it must give up, and say so, before we do."""
        return max(1, int(900 * min(self.deadline - now(), self.router.request_timeout)))

    async def retry(self, doing: str, attempt: Callable[[], Awaitable[R]]) -> R:
        """Like `Router.retry`, except that a missing topic is an answer, not a reason to retry."""

        async def answer() -> R | UnknownTopicOrPartitionError:
            try:
                return await attempt()
            except UnknownTopicOrPartitionError as error:
                return error
            except (RequestTimedOutError, BrokerNetworkError):
                self.in_doubt = self._is_change
                raise

        try:
            result = await self.router.retry(doing, self.deadline, answer)
        except KafkaTimeoutError as error:
            if self.in_doubt:
                error.args = (f"{error}. It may still take effect: look before you repeat it",)
            raise
        if isinstance(result, UnknownTopicOrPartitionError):
            raise result
        return result

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Surround the wait for the reply to a change."""
        self._is_change = True
        try:
            yield
        except NotSentError:
            raise
        except BaseException:
            self.in_doubt = True
            raise

    async def change(self, node: Node, request: Request[R]) -> R:
        """Send a change, once.

        It has its own connection, since a broker may hold or throttle it for long, and the
        heartbeats and commits of a shared `Client` must not queue behind it.
        """
        connection = await self.router.pool.connect(node, self._lane)
        reply = connection.send(request, timeout=self.router.request_timeout)
        with self.changing():
            return await reply

    async def at_controller(self, doing: str, attempt: Callable[[Node], Awaitable[R]]) -> R:
        """Retry `attempt`, finding the controller anew after each failure."""
        throttler: Node | None = None
        unreachable: Node | None = None

        async def find_and_attempt() -> R:
            nonlocal throttler, unreachable
            found = None if throttler else await self.metadata()
            node = found.brokers.get(found.controller_id) if found else throttler
            is_stand_in = node is None or node == unreachable
            if node is None or is_stand_in:
                # With KRaft, any broker passes a change on. With ZooKeeper, it says NOT_CONTROLLER.
                node = await self.router.metadata.any_broker.choose()
            throttler = unreachable = None
            try:
                return await attempt(node)
            except ThrottlingQuotaExceededError:
                # This connection waits out the time that the quota names (KIP-599).
                throttler = node
                raise
            except (KafkaConnectionError, KafkaTimeoutError):
                unreachable = node
                raise
            except NotControllerError as error:
                if found and is_stand_in:
                    named = f"broker {found.controller_id}" if found.controller_id >= 0 else "none"
                    error.args = (f"{error} No live broker is controller: metadata names {named}",)
                raise

        return await self.retry(doing, find_and_attempt)

    async def metadata(
        self, topics: Collection[str] | None = (), node: Node | None = None
    ) -> Snapshot:
        """Ask once, past the cache, for `topics` or all. This never creates one."""
        request = MetadataRequest(
            topics=None if topics is None else [MetadataRequestTopic(name=n) for n in topics],
            allow_auto_topic_creation=False,
        )
        response = await (self.router.ask(node, request) if node else self.router.ask_any(request))
        if response.error_code or not response.brokers:
            self.router.metadata.request_update()
            raise KafkaConnectionError("The broker that answered is not in touch with its cluster")
        return Snapshot().updated(response, version=0)  # Only leader epochs depend on the version.

    async def until_everywhere(self, shows: Callable[[Node], Awaitable[bool]]) -> None:
        """Wait briefly until every broker shows a change, so that the next call finds it.

        Brokers learn of a change after the controller has confirmed it. It stands whether or not
        they answer, so one that fails or lags is no error.
        """

        async def poll(node: Node) -> None:
            backoff = Backoff(10, 200)
            while not await shows(node):  # noqa: ASYNC110
                await asyncio.sleep(backoff.next())

        with contextlib.suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(min(_SPREAD_TIMEOUT, self.deadline - now())):
                await on_each((await self.metadata()).brokers.values(), poll)


async def on_each(subjects: Iterable[T], ask: Callable[[T], Awaitable[R]]) -> list[R]:
    """Ask for all `subjects` at once. When all have ended, raise the gravest error, if any."""
    results: list[R] = []
    errors: list[KafkaError] = []

    async def run(subject: T) -> None:
        try:
            results.append(await ask(subject))
        except KafkaError as error:
            errors.append(error)

    async with TaskGroup() as group:
        for subject in subjects:
            group.start_soon(run, subject)
    if errors:
        raise min(errors, key=is_retriable)
    return results


def check(code: int, subject: str, detail: str | None = None) -> None:
    if code:
        raise BrokerError.from_code(code, subject, detail)


def only(results: list[R]) -> R:
    """Return the result of a request that had one subject."""
    if len(results) != 1:
        raise ProtocolError(f"The broker sent {len(results)} results for a request with one part")
    return results[0]


def broker_in(snapshot: Snapshot, broker: int) -> Node:
    if broker not in snapshot.brokers:
        live = sorted(snapshot.brokers)
        raise ArgumentError(f"There is no live broker {broker}; the live ones are {live}")
    return snapshot.brokers[broker]


def topic_in(snapshot: Snapshot, name: str) -> Topic:
    """Return the topic, or raise the reason for its absence."""
    if name not in snapshot.topics:
        code = snapshot.error_codes.get(name, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        raise BrokerError.from_code(code, f"Topic {name!r}")
    return snapshot.topics[name]
