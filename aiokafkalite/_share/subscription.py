"""What the application has asked for, whether it is still asking, and what it has yet to hear."""

from collections.abc import Iterable

from .._runtime.waiting import NEVER, Signal, now
from ..errors import ClientStateError


class ShareSubscription:
    def __init__(self, max_poll_interval: float) -> None:
        self.topics: frozenset[str] = frozenset()
        self.changed = Signal()
        """The topics changed, or the application came back after too long."""
        self.reported = Signal()
        self._max_poll_interval = max_poll_interval
        self._is_reading = False
        self._left_at = now()
        self._error: Exception | None = None

    def replace(self, topics: Iterable[str]) -> None:
        self.topics, self._error = frozenset(topics), None
        self.restart_interval()

    def restart_interval(self) -> None:
        self._left_at = now()
        self.changed.notify()

    def lapses_at(self) -> float:
        """Return when the member is to leave its group, so that others get its partitions."""
        return NEVER if self._is_reading else self._left_at + self._max_poll_interval

    def check_has_topics(self) -> None:
        if not self.topics:
            raise ClientStateError(
                "This ShareConsumer has no topics: pass them to it, or call subscribe()"
            )

    def begin_reading(self) -> None:
        self.check_has_topics()
        if self._is_reading:
            raise ClientStateError(
                "Another task is reading from this consumer. Read from one task, and use "
                "process() to handle records concurrently"
            )
        has_lapsed, self._is_reading = now() >= self.lapses_at(), True
        if has_lapsed:
            self.changed.notify()

    def end_reading(self) -> None:
        self._is_reading, self._left_at = False, now()

    def report(self, error: Exception) -> None:
        """Fail one read with an error that somebody can cure, such as a missing ACL."""
        self._error = error
        self.reported.notify()

    def withdraw(self, kind: type[Exception]) -> None:
        if isinstance(self._error, kind):
            self._error = None

    def raise_error(self) -> None:
        if self._error is not None:
            error, self._error = self._error, None
            raise error
