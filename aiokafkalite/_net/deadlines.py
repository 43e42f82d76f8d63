"""When a request has taken too long. Its timeout measures silence, so a slow link is no fault.

Bytes that move put a deadline off, but never to more than one timeout away, and only by as long as
they would take at `SLOWEST_RATE`. So a peer that stops, or that trickles for ever, still meets it.
"""

import logging

import msgspec

from .._config.client import Address

logger = logging.getLogger("aiokafkalite")

SLOWEST_RATE = 1024
"""In bytes a second."""
_CHECKS_PER_TIMEOUT = 8


class Deadline(msgspec.Struct):
    """The deadline of one request."""

    timeout: float
    size: int = 0
    at: float = 0.0
    expected_at: float = 0.0
    """When the timeout alone would have ended it."""
    end: int = 0
    """Where the request ends among all the bytes written to its connection."""
    _delivered: int = 0
    _received: int = 0
    _checked_at: float = 0.0

    def begin(self, time: float, size: int, end: int, extra: float) -> None:
        self.size, self.end = size, end
        self._checked_at = time
        self.expected_at = time + self.timeout
        self.at = self.expected_at + extra

    @property
    def next_check(self) -> float:
        return min(self.at, self._checked_at + self.timeout / _CHECKS_PER_TIMEOUT)

    @property
    def is_overdue(self) -> bool:
        """Whether a check has found the request still under way after its timeout."""
        return self._checked_at > self.expected_at

    def check(self, time: float, delivered: int, received: int, answered_at: float) -> bool:
        """Count what has moved since the last check, and tell whether bytes have gained it time.

        `delivered` is how many of the connection's bytes the peer has taken, `received` how much
        has come of the reply that is next in line, and `answered_at` when the one before it ended.
        """
        if answered_at > self._checked_at:
            # A broker reads a request only when it has answered the one before.
            self.at, self._received = max(self.at, answered_at + self.timeout), 0
        before, delivered = self.at, min(delivered, self.end)
        if delivered > self._delivered:
            # A request that has arrived may have done so long before we looked.
            since = self._checked_at if delivered == self.end else time
            self._extend(since, delivered - self._delivered)
            self._delivered = delivered
        if received > self._received:
            self._extend(time, received - self._received)
            self._received = received
        self._checked_at = time
        return self.at > before

    def pause(self, seconds: float) -> None:
        self.at += seconds
        self.expected_at += seconds

    def _extend(self, since: float, count: int) -> None:
        self.at = max(self.at, min(self.at + count / SLOWEST_RATE, since + self.timeout))


class SlowLinks:
    """What a pool's connections learn of slow links, which outlasts each of them.

    A tunnel or proxy may take a whole request at once and pass it on slowly, so that no progress
    shows. Each timeout of a large request therefore doubles the time that the next ones get.
    """

    def __init__(self) -> None:
        self._timeouts: dict[Address, tuple[int, int]] = {}
        """By how much to multiply a timeout, and the size of the last request that ran out."""
        self._has_warned = False

    def extra_time(self, address: Address, size: int, timeout: float) -> float:
        if address not in self._timeouts:
            return 0.0
        return min((self._timeouts[address][0] - 1) * timeout, size / SLOWEST_RATE)

    def timed_out(self, address: Address, deadline: Deadline) -> None:
        factor, _ = self._timeouts.get(address, (1, 0))
        if deadline.size / SLOWEST_RATE > factor * deadline.timeout:
            self._timeouts[address] = 2 * factor, deadline.size

    def answered(self, address: Address, deadline: Deadline, time: float) -> None:
        if address in self._timeouts:
            is_as_large = 2 * deadline.size >= self._timeouts[address][1]
            if is_as_large and time < deadline.expected_at - deadline.timeout / 2:
                del self._timeouts[address]

    def warn(self, address: Address, api_name: str, timeout: float) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The link to %s is slow: a %s request needed over %g s, and was given more time. "
                "Set the producers' compression_type, and keep their buffer_memory to what the "
                "link carries within delivery_timeout_ms",
                address,
                api_name,
                timeout,
            )
