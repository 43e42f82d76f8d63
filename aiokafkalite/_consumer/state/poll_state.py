"""Whether the application is reading or away with records, which decides when to rebalance."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from ..._runtime.waiting import Signal, now
from ...errors import ClientStateError
from .partition import PartitionState


class Unfinished(NamedTuple):
    """A partition's records that were taken for handlers and are not yet finished."""

    records: int
    oldest_taken_at: float


class Handlers(Protocol):
    """What `process` runs, as rebalancing and stopping need it."""

    drain_timeout: float

    async def run(self) -> None: ...

    def unfinished(self) -> dict[PartitionState, Unfinished]:
        """It may be called from any thread."""

    def is_caller(self) -> bool: ...

    async def drain(self, states: Collection[PartitionState], deadline: float) -> None: ...


class PollState:
    def __init__(self) -> None:
        self.changed = Signal()
        """The application came back, while somebody was waiting for that."""
        self.holds_records = False
        self.is_barred = False
        """A revocation is under way, and nothing may be handed over."""
        self.has_expired = False
        """`max_poll_interval_ms` ran out, and the application has not come back since."""
        self._waiters = 0
        """Calls in which the application is waiting for records or partitions."""
        self._left_at = now()
        self._is_claimed = False
        self._handlers: Handlers | None = None

    def claim(self, handlers: Handlers | None = None) -> None:
        """Become the one reader, for a read or for all of `process`, until `release`."""
        if self._is_claimed:
            raise ClientStateError(
                "Another task is reading from this consumer. Read from one task, and use "
                "process() to handle records concurrently"
            )
        self._is_claimed, self._handlers = True, handlers

    def release(self) -> None:
        self._is_claimed, self._handlers = False, None

    @property
    def handlers(self) -> Handlers | None:
        return self._handlers

    def is_in_handler(self) -> bool:
        return self._handlers is not None and self._handlers.is_caller()

    async def drain_handlers(self, states: Collection[PartitionState], deadline: float) -> None:
        if self._handlers is not None:
            await self._handlers.drain(states, deadline)

    def enter(self) -> None:
        self._waiters += 1
        self.holds_records = False
        if self.is_barred or self.has_expired:
            self.has_expired = False
            self.changed.notify()

    def leave(self, *, with_records: bool = False) -> None:
        self._waiters -= 1
        self.holds_records |= with_records
        self._left_at = now()

    def away_since(self) -> float:
        return now() if self._waiters else self._left_at

    def restart_interval(self) -> None:
        """Forget an absence during which there was nothing to read."""
        if not self.holds_records:
            self._left_at = now()

    def expire(self) -> None:
        self.has_expired = not self._waiters

    def set_barred(self, is_barred: bool) -> None:
        self.is_barred = is_barred
