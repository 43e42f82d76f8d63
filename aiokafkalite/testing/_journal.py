"""The requests that the brokers have received."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

from aiokafkalite._runtime.waiting import Signal

_MAX_REQUESTS = 10_000
_MAX_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class ReceivedRequest:
    """A request as a broker read it."""

    api: str
    """Kafka's name for it, such as `"Produce"`."""
    version: int
    node: int
    """The id of the broker that received it."""
    connection: int
    """A number that is the same for all requests on one connection, and only for those."""
    client_id: str
    time: float
    """When the broker read it, by `time.monotonic()`."""
    body: Any
    """The message, with the field names of Kafka's protocol guide in snake case. Read only."""


class Journal:
    """Counts every request, and keeps the latest."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.grew = Signal()
        self._entries: deque[tuple[ReceivedRequest, int]] = deque()
        self._bytes = 0

    def add(self, request: ReceivedRequest, size: int) -> None:
        self.counts[request.api] += 1
        self._entries.append((request, size))
        self._bytes += size
        while len(self._entries) > _MAX_REQUESTS or self._bytes > _MAX_BYTES:
            self._bytes -= self._entries.popleft()[1]
        self.grew.notify()

    def requests(self, api: str | None) -> list[ReceivedRequest]:
        return [request for request, _ in self._entries if api in (None, request.api)]
