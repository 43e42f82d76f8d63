"""The requests that the brokers or a registry have received."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from aiokafkalite._runtime.waiting import Signal

_Request = TypeVar("_Request")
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


class Journal(Generic[_Request]):
    """Counts every request, and keeps the latest."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.grew = Signal()
        self._entries: deque[tuple[_Request, str, int]] = deque()
        self._bytes = 0

    def add(self, request: _Request, api: str, size: int) -> None:
        self.counts[api] += 1
        self._entries.append((request, api, size))
        self._bytes += size
        while len(self._entries) > _MAX_REQUESTS or self._bytes > _MAX_BYTES:
            self._bytes -= self._entries.popleft()[2]
        self.grew.notify()

    def requests(self, api: str | None) -> list[_Request]:
        return [request for request, its_api, _ in self._entries if api in (None, its_api)]
