"""Whether the application is reading or away with records, which decides when to rebalance."""

from .._runtime.waiting import Signal, now


class Presence:
    def __init__(self) -> None:
        self.changed = Signal()
        """The application came back, while somebody was waiting for that."""
        self.waiters = 0
        """Calls in which the application is waiting for records or partitions."""
        self.holds_records = False
        self.left_at = now()
        self.is_barred = False
        """A revocation is under way, and nothing may be handed over."""
        self.is_awaited = False
        """The consumer has left its group, until the application comes back."""

    def enter(self) -> None:
        self.waiters += 1
        self.holds_records = False
        if self.is_barred or self.is_awaited:
            self.is_awaited = False
            self.changed.notify()

    def leave(self, *, with_records: bool = False) -> None:
        self.waiters -= 1
        self.holds_records |= with_records
        self.left_at = now()

    def away_since(self) -> float:
        return now() if self.waiters else self.left_at
