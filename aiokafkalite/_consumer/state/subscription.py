"""The topics that the application asked for, and those that this comes to at the moment."""

import re
from collections.abc import Collection, Mapping

from ..._runtime.waiting import Signal
from ...errors import ClientStateError
from ...types import TopicPartition
from .assignment import Assignment


class Subscription:
    def __init__(self, assignment: Assignment) -> None:
        self.replaced = Signal()
        """The application subscribed or unsubscribed."""
        self.changed = Signal()
        """The subscription was replaced, or metadata changed."""
        self.is_active = False
        self.is_new = False
        """Whether it still waits for metadata that is no older than itself."""
        self.topics: frozenset[str] = frozenset()
        """The topics named, or those that match the pattern."""
        self.pattern: re.Pattern[str] | None = None
        self.listener: object = None
        self._assignment = assignment
        self._first_counts: dict[str, int] | None = None
        """The number of partitions that each topic had when the subscription began."""

    @property
    def is_ready(self) -> bool:
        return self.is_active and not self.is_new

    def check_has_source(self) -> None:
        if not self.is_active and not self._assignment.manual:
            raise ClientStateError(
                "This consumer has nothing to read: call subscribe() or assign()"
            )

    def replace(
        self, topics: Collection[str], pattern: re.Pattern[str] | None, listener: object
    ) -> None:
        self.is_active, self.is_new = True, True
        self.topics, self.pattern, self.listener = frozenset(topics), pattern, listener
        self._on_replaced()

    def clear(self) -> None:
        """The listener stays, to hear of the revocation."""
        self.is_active, self.is_new = False, False
        self.topics, self.pattern, self._first_counts = frozenset(), None, None
        self._on_replaced()

    def make_ready(self, partition_counts: Mapping[str, int]) -> None:
        self.is_new = False
        self._first_counts = {**partition_counts, **(self._first_counts or {})}

    def set_matches(self, topics: frozenset[str]) -> None:
        self.topics = topics

    def includes(self, topic: str) -> bool:
        return topic in self.topics or bool(self.pattern and self.pattern.fullmatch(topic))

    def appeared_later(self, partition: TopicPartition) -> bool:
        counts = self._first_counts
        return counts is not None and partition.partition >= counts.get(partition.topic, 0)

    def report(self, error: Exception) -> None:
        """Have the next read raise `error`, unless the subscription is replaced first."""
        self._assignment.set_error(error)

    def _on_replaced(self) -> None:
        for state in self._assignment.states.values():
            state.set_subscribed(self.includes(state.partition.topic))
        self.replaced.notify()
        self._assignment.set_error(None)
        self.changed.notify()
