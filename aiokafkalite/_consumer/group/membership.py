"""What a group protocol must do, what the protocols share, and the stand-in for no group."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from ..._cluster.metadata import Metadata
from ..._cluster.routing import Router, is_retriable
from ..._config.consumer import ConsumerSettings
from ..._runtime.waiting import NEVER, Signal, now
from ...errors import BrokerError, KafkaError
from ...types import TopicPartition
from ..state.subscription import Subscription
from .rebalancer import Rebalancer

logger = logging.getLogger("aiokafkalite")

_BURST = 4
_LONGEST_GAP = 0.5
"""However long the back-off is set, heartbeats must keep a session alive."""


class Membership(Protocol):
    """One stay in a group, from joining to leaving."""

    changed: Signal
    """Something that the tasks wait for has changed, in the membership or the subscription."""

    def tasks(self) -> Sequence[Callable[[], Awaitable[None]]]:
        """Return the loops that keep the membership, which run until they are cancelled."""

    def is_named(self) -> bool:
        """False while the coordinator may hold a place under an id that we have yet to hear."""
        return True

    def on_error(self, error: BrokerError, generation: int) -> None:
        """Act on an error about membership, in a request that was sent as of `generation`."""
        raise error

    async def leave(self) -> None:
        """Tell the coordinator, once, after the tasks have ended."""
        return


class Standalone(Membership):
    """Without a group, every partition of the subscribed topics is ours."""

    def __init__(
        self, metadata: Metadata, subscription: Subscription, rebalancer: Rebalancer
    ) -> None:
        self.changed = Signal()
        self._metadata = metadata
        self._subscription = subscription
        self._rebalancer = rebalancer

    def tasks(self) -> Sequence[Callable[[], Awaitable[None]]]:
        return [self._follow]

    async def _follow(self) -> None:
        rebalancer, subscription = self._rebalancer, self._subscription
        while True:
            topics = self._metadata.snapshot.topics
            owned = set(rebalancer.owned)
            # A topic that is missing for the moment keeps its positions.
            gone = {
                tp
                for tp in owned
                if not subscription.includes(tp.topic)
                or (tp.topic in topics and tp.partition >= len(topics[tp.topic].partitions))
            }
            added = {
                TopicPartition(name, index)
                for name in subscription.topics & topics.keys()
                for index in range(len(topics[name].partitions))
            } - owned
            if subscription.is_ready and (gone or added):
                await rebalancer.revoke(gone)
                await rebalancer.assign(added)
            if not (subscription.is_ready and (gone or added) and set(rebalancer.owned) != owned):
                await self.changed.wait()


class Pace:
    """Lets a few requests follow each other at once, and after those one in each back-off.

    Both protocols have answers that call for another request right away. Whatever a coordinator
    answers, that cannot become a flood.
    """

    def __init__(self, settings: ConsumerSettings) -> None:
        self._gap = min(settings["retry_backoff_ms"] / 1000, _LONGEST_GAP)
        self._due_at = -NEVER

    async def wait(self) -> None:
        self._due_at = max(self._due_at + self._gap, now() - _BURST * self._gap)
        if self._due_at > now():
            await asyncio.sleep(self._due_at - now())


async def back_off(router: Router, failures: int, longest: float) -> None:
    await asyncio.sleep(min(router.backoff().delay(failures), longest))


def raise_unless_retriable(error: KafkaError, subject: str, failures: int) -> None:
    if not is_retriable(error):
        raise error
    level = logging.WARNING if failures == 10 else logging.DEBUG
    logger.log(level, "%s cannot reach its coordinator: %s", subject, error)


async def warn_of_late_heartbeats(interval: Callable[[], float]) -> None:
    """A task of its own, since the one that sends heartbeats may be waiting for an answer."""
    while True:
        due_at = now() + interval()
        await asyncio.sleep(interval())
        if (delay := now() - due_at) > max(2 * interval(), 1.0):
            logger.warning(
                "A heartbeat is %.1f s late because the event loop was blocked, and the group "
                "may drop this member. Move blocking work to a thread",
                delay,
            )
