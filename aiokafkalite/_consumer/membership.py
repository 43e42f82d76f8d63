"""What the group protocols have in common, and the stand-in for a consumer without a group."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from .._cluster.coordinator import Coordinator
from .._cluster.routing import Router, is_retriable
from .._config.consumer import ConsumerSettings
from .._net.pool import Lane
from .._runtime.waiting import Signal, now
from ..errors import BrokerError, KafkaError
from ..types import TopicPartition
from .ownership import Ownership
from .subscription import Subscription

logger = logging.getLogger("aiokafkalite")


@dataclass(frozen=True, slots=True)
class Surroundings:
    router: Router
    ownership: Ownership
    subscription: Subscription
    settings: ConsumerSettings


class Membership(ABC):
    """One stay in a group, from joining to leaving."""

    generation = -1
    member_id = ""

    def __init__(self, surroundings: Surroundings) -> None:
        self.changed = Signal()
        """Something that the tasks wait for, in the membership or the subscription."""
        self._router = surroundings.router
        self._ownership = surroundings.ownership
        self._subscription = surroundings.subscription
        self._settings = surroundings.settings

    def is_named(self) -> bool:
        """False while the coordinator may hold a place under an id that we have yet to hear."""
        return True

    @abstractmethod
    def tasks(self) -> Sequence[Callable[[], Awaitable[None]]]:
        """Return the loops that keep the membership, which run until they are cancelled."""

    @abstractmethod
    async def leave(self) -> None:
        """Tell the coordinator, once, after the tasks have ended."""

    @abstractmethod
    def on_error(self, error: BrokerError, generation: int) -> None:
        """Act on an error about membership, in a request that was sent as of `generation`."""

    @abstractmethod
    def close(self) -> None: ...


class Solitary(Membership):
    """Without a group, every partition of the subscribed topics is ours."""

    def tasks(self) -> Sequence[Callable[[], Awaitable[None]]]:
        return [self._follow]

    async def leave(self) -> None:
        """There is nobody to tell."""

    def on_error(self, error: BrokerError, generation: int) -> None:
        raise error

    def close(self) -> None:
        """It holds no connection."""

    async def _follow(self) -> None:
        ownership, subscription = self._ownership, self._subscription
        while True:
            topics = self._router.metadata.snapshot.topics
            owned = set(ownership.owned)
            # A topic that is missing for the moment keeps its positions.
            gone = {tp for tp in owned if not subscription.includes(tp.topic)}
            added = {
                TopicPartition(name, index)
                for name in subscription.topics & topics.keys()
                for index in range(len(topics[name].partitions))
            } - owned
            if subscription.is_ready and (gone or added):
                await ownership.revoke(gone)
                await ownership.assign(added)
            if not (subscription.is_ready and (gone or added) and set(ownership.owned) != owned):
                await self.changed.wait()


class Coordinated(Membership):
    """A membership that a coordinator keeps."""

    _interval: float
    """The time between heartbeats."""

    def __init__(self, surroundings: Surroundings, coordinator: Coordinator, group_id: str) -> None:
        super().__init__(surroundings)
        self._coordinator = coordinator
        self._group_id = group_id
        self._instance_id = self._settings["group_instance_id"]
        # Of this consumer alone: a parked JoinGroup would stall anybody who shared the connection.
        self._lane = Lane("membership")

    def close(self) -> None:
        self._router.pool.release(self._lane)

    async def _bear(self, error: KafkaError, failures: int, longest: float = float("inf")) -> None:
        """Pause after an error that may pass; raise any other."""
        if not is_retriable(error):
            raise error
        level = logging.WARNING if failures == 10 else logging.DEBUG
        logger.log(level, "%s cannot reach its coordinator: %s", self._coordinator.subject, error)
        await self._pause(failures, longest)

    async def _pause(self, failures: int, longest: float) -> None:
        await asyncio.sleep(min(self._router.backoff().delay(failures), longest))

    async def _watch_the_loop(self) -> None:
        """A task of its own, since the one that sends heartbeats may be waiting for an answer."""
        while True:
            due_at = now() + self._interval
            await asyncio.sleep(self._interval)
            if (delay := now() - due_at) > max(2 * self._interval, 1.0):
                logger.warning(
                    "A heartbeat is %.1f s late because the event loop was blocked, and the group "
                    "may drop this member. Move blocking work to a thread",
                    delay,
                )
