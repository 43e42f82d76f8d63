"""The topics that the application asked for, and those that this comes to at the moment."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING
from weakref import WeakSet

from ..._runtime.waiting import Signal
from ...errors import ClientStateError
from .assignment import Assignment
from .baseline import Baseline
from .partition import PartitionState

if TYPE_CHECKING:
    from ..._cluster.snapshot import Snapshot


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
        """The topics named, or those that match the pattern, with the retry topics."""
        self.retry_topics: frozenset[str] = frozenset()
        """Those of the latest `process`, until the application reads in another way."""
        self.pattern: re.Pattern[str] | None = None
        self.listener: object = None
        self.baseline = Baseline()
        self._assignment = assignment
        self._chosen: frozenset[str] = frozenset()
        self._given_up: WeakSet[PartitionState] = WeakSet()
        """What `clear` ended stays hidden, even if the next subscription has the same topic."""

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
        self.pattern, self.listener = pattern, listener
        self.set_matches(frozenset(topics))
        self._on_replaced()

    def clear(self) -> None:
        """The listener stays, to hear of the revocation."""
        self.is_active, self.is_new = False, False
        self.topics, self.pattern, self.baseline = frozenset(), None, Baseline()
        self._given_up.update(self._assignment.states.values())
        self._on_replaced()

    def make_ready(self, snapshot: "Snapshot", *, may_create: bool) -> None:
        self.is_new = False
        pattern, topics = self.pattern, self.topics
        self.baseline.extend(
            snapshot,
            lambda name: bool(pattern.fullmatch(name)) if pattern else name in topics,
            may_create=may_create,
        )

    def set_matches(self, topics: frozenset[str]) -> None:
        self._chosen, self.topics = topics, topics | self.retry_topics

    def set_retry_topics(self, topics: Collection[str]) -> None:
        """Read these too, whatever the application subscribes to."""
        self.retry_topics = frozenset(topics)
        if self.is_active and self.topics != self._chosen | self.retry_topics:
            self.is_new = True
            self.set_matches(self._chosen)
            self._on_replaced()

    def includes(self, topic: str) -> bool:
        return topic in self.topics or bool(self.pattern and self.pattern.fullmatch(topic))

    def report(self, error: Exception, *, lasts: bool = False) -> None:
        """Have the next read raise `error`, or every read if it `lasts`, until it is replaced."""
        self._assignment.set_error(error, lasts=lasts)

    def withdraw(self, kind: type[Exception]) -> None:
        """Take back a reported error of this kind, whose cause has passed."""
        self._assignment.withdraw_error(kind)

    def _on_replaced(self) -> None:
        for state in self._assignment.states.values():
            state.set_subscribed(
                self.includes(state.partition.topic) and state not in self._given_up
            )
        self.replaced.notify()
        self._assignment.set_error(None)
        self.changed.notify()
