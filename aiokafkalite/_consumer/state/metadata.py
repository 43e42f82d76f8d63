"""Keeps the metadata of the consumer's topics fresh, and matches a pattern against it."""

import contextlib
import logging
from collections.abc import Collection

from ..._cluster.metadata import Metadata
from ..._cluster.routing import is_retriable
from ..._config.consumer import ConsumerSettings
from ..._runtime.waiting import NEVER
from ...errors import KafkaError
from .assignment import Assignment
from .subscription import Subscription

logger = logging.getLogger("aiokafkalite")


class ConsumerMetadata:
    def __init__(
        self,
        metadata: Metadata,
        subscription: Subscription,
        assignment: Assignment,
        settings: ConsumerSettings,
    ) -> None:
        self._metadata = metadata
        self._subscription = subscription
        self._assignment = assignment
        self._hides_internal = settings["exclude_internal_topics"]
        self._group_topics: frozenset[str] = frozenset()
        self._reported: dict[str, int] = {}
        self._refusal: KafkaError | None = None
        self._interest = metadata.register(auto_create=settings["allow_auto_create_topics"])
        self._listening = contextlib.ExitStack()

    def open(self) -> None:
        self._listening.callback(self._metadata.changed.listen(self._on_metadata))
        self._listening.callback(self._subscription.replaced.listen(self._on_replaced))
        self._listening.callback(self._assignment.resized.listen(self._update_interest))
        self._update_interest()

    def close(self) -> None:
        self._listening.close()
        self._metadata.unregister(self._interest)

    def set_group_topics(self, topics: Collection[str]) -> None:
        """Keep metadata of other members' topics too, as the leader of a group must."""
        self._group_topics = frozenset(topics)
        self._update_interest()

    async def run(self) -> None:
        """Fetch metadata for each new subscription."""
        subscription = self._subscription
        while True:
            await subscription.changed.until(lambda: subscription.is_new)
            asked_for = subscription.pattern or subscription.topics
            snapshot = await self._metadata.refresh(NEVER)
            if subscription.is_new and asked_for == (subscription.pattern or subscription.topics):
                subscription.make_ready(snapshot, may_create=self._interest.auto_create)
                self._on_metadata()

    def _on_replaced(self) -> None:
        self._reported.clear()
        self._update_interest()

    def _update_interest(self) -> None:
        subscription = self._subscription
        wanted = {tp.topic for tp in self._assignment.states} | self._group_topics
        if subscription.pattern is None:
            wanted |= subscription.topics
        else:
            wanted = {topic for topic in wanted if not subscription.includes(topic)}
            wanted |= subscription.retry_topics
        self._interest.keep_only(wanted, all_topics=subscription.pattern is not None)
        self._metadata.want(self._interest, wanted)

    def _on_metadata(self) -> None:
        metadata, subscription = self._metadata, self._subscription
        if not subscription.is_ready:
            return
        subscription.baseline.note_deletions(metadata.snapshot)
        if (pattern := subscription.pattern) is not None:
            subscription.set_matches(
                frozenset(
                    name
                    for name, topic in metadata.snapshot.topics.items()
                    if pattern.fullmatch(name) and not (self._hides_internal and topic.is_internal)
                )
            )
        if self._refusal is not None:  # It is reported again below if it still holds.
            subscription.withdraw(type(self._refusal))
            self._refusal = None
        for name in (subscription.topics | self._group_topics) - metadata.snapshot.topics.keys():
            metadata.request_update()
            error = metadata.topic_error(name)
            if error is None or name not in subscription.topics:
                continue
            if not is_retriable(error):
                self._refusal = error
                subscription.report(error)
            elif self._reported.get(name) != error.code:
                self._reported[name] = error.code
                logger.warning("%s Waiting for it", error)
        subscription.changed.notify()
