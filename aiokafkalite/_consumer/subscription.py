"""The topics that the application asked for, and those that this comes to at the moment."""

import logging
import re
from collections.abc import Callable, Collection

from .._cluster.metadata import Interest, Metadata
from .._cluster.routing import is_retriable
from .._config.consumer import ConsumerSettings
from .._runtime.waiting import NEVER, Signal
from ..types import TopicPartition
from .positions import Positions

logger = logging.getLogger("aiokafkalite")


class Subscription:
    def __init__(self, positions: Positions, settings: ConsumerSettings) -> None:
        self.changed = Signal()
        """The subscription changed, or metadata did."""
        self.is_active = False
        self.topics: frozenset[str] = frozenset()
        """The topics named, or those that match the pattern."""
        self.listener: object = None
        self._positions = positions
        self._settings = settings
        self._pattern: re.Pattern[str] | None = None
        self._foreign_topics: frozenset[str] = frozenset()
        self._first_counts: dict[str, int] | None = None
        """The number of partitions that each topic had when the subscription began."""
        self._is_new = False
        self._reported: dict[str, int] = {}
        self._metadata: Metadata | None = None
        self._interest = Interest()
        self._stop_listening: Callable[[], None] = lambda: None

    @property
    def is_ready(self) -> bool:
        """Whether there is a subscription, and metadata that is no older than it."""
        return self.is_active and not self._is_new

    def replace(
        self, topics: Collection[str], pattern: re.Pattern[str] | None, listener: object
    ) -> None:
        self.is_active, self._is_new = True, True
        self.topics, self._pattern, self.listener = frozenset(topics), pattern, listener
        self._on_replaced()

    def clear(self) -> None:
        """The listener stays, to hear of the revocation."""
        self.is_active, self._is_new = False, False
        self.topics, self._pattern, self._first_counts = frozenset(), None, None
        self._on_replaced()

    def includes(self, topic: str) -> bool:
        return topic in self.topics or bool(self._pattern and self._pattern.fullmatch(topic))

    def appeared_later(self, partition: TopicPartition) -> bool:
        counts = self._first_counts
        return counts is not None and partition.partition >= counts.get(partition.topic, 0)

    def report(self, error: Exception) -> None:
        """Have the next read raise `error`, unless the subscription is replaced first."""
        self._positions.error = error
        self._positions.notify()

    def watch_foreign(self, topics: Collection[str]) -> None:
        """Keep metadata of other members' topics too, as the leader of a group must."""
        self._foreign_topics = frozenset(topics)
        self.update_interest()

    def attach(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._interest = metadata.register(auto_create=self._settings["allow_auto_create_topics"])
        self._stop_listening = metadata.changed.listen(self._on_metadata)
        self.update_interest()

    def detach(self) -> None:
        self._stop_listening()
        if self._metadata is not None:
            self._metadata.unregister(self._interest)
        self._metadata = None

    def update_interest(self) -> None:
        if self._metadata is None:
            return
        wanted = {tp.topic for tp in self._positions.states} | self._foreign_topics
        if self._pattern is None:
            wanted |= self.topics
        else:
            wanted = {topic for topic in wanted if not self.includes(topic)}
        self._interest.topics &= wanted
        self._interest.all_topics = self._pattern is not None
        self._metadata.want(self._interest, wanted)

    async def run(self) -> None:
        """Fetch metadata for each new subscription."""
        while (metadata := self._metadata) is not None:
            await self.changed.until(lambda: self._is_new)
            asked_for = self._pattern, self._pattern or self.topics
            snapshot = await metadata.refresh(NEVER)
            if self._is_new and asked_for == (self._pattern, self._pattern or self.topics):
                self._is_new = False
                counts = {name: len(topic.partitions) for name, topic in snapshot.topics.items()}
                self._first_counts = counts | (self._first_counts or {})
                self._on_metadata()

    def _on_replaced(self) -> None:
        for state in self._positions.states.values():
            state.is_unsubscribed = not self.includes(state.partition.topic)
        self._positions.error = None
        self._reported.clear()
        self.update_interest()
        self._positions.notify()
        self.changed.notify()

    def _on_metadata(self) -> None:
        metadata = self._metadata
        if metadata is None or not self.is_ready:
            return
        if (pattern := self._pattern) is not None:
            hides_internal = self._settings["exclude_internal_topics"]
            self.topics = frozenset(
                name
                for name, topic in metadata.snapshot.topics.items()
                if pattern.fullmatch(name) and not (hides_internal and topic.is_internal)
            )
        for name in (self.topics | self._foreign_topics) - metadata.snapshot.topics.keys():
            metadata.request_update()
            error = metadata.topic_error(name)
            if error is None or name not in self.topics:
                continue
            if not is_retriable(error):
                self.report(error)
            elif self._reported.get(name) != error.code:
                self._reported[name] = error.code
                logger.warning("%s Waiting for it", error)
        self.changed.notify()
