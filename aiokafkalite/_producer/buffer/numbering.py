"""A partition's sequence numbers, by which brokers drop duplicates and refuse gaps (KIP-98).

No I/O and no clock. The invariant: within one identity, a partition's sequence number is given to
one set of records only. A broker acknowledges a repeated number without writing anything.
"""

from typing import NamedTuple

_SEQUENCE_MODULUS = 2**31
# Far below the day after which a broker by default forgets an idle producer.
_TRUST_SECONDS = 60.0


class ProducerIdAndEpoch(NamedTuple):
    producer_id: int
    epoch: int


class Stamp(NamedTuple):
    """What a batch's header says about its producer."""

    producer_id: int
    epoch: int
    sequence: int

    def after(self, count: int) -> "Stamp":
        return Stamp(self.producer_id, self.epoch, (self.sequence + count) % _SEQUENCE_MODULUS)


class PartitionSequence:
    """One partition's numbering."""

    __slots__ = ("_trusted_until", "identity", "is_broken", "may_heal", "next")

    def __init__(self) -> None:
        self.restart(None)

    def restart(self, identity: ProducerIdAndEpoch | None) -> None:
        self.identity = identity
        self.next = 0
        self.is_broken = False
        """A numbered batch was given up: the broker may or may not have its numbers."""
        self.may_heal = False
        """A copy of such a batch may still be on its way, and let in copies of those behind it."""
        self._trusted_until = float("-inf")

    def assign(self, count: int) -> Stamp:
        assert self.identity is not None
        stamp = tuple.__new__(Stamp, (*self.identity, self.next))
        self.next = (self.next + count) % _SEQUENCE_MODULUS
        return stamp

    def break_off(self, *, may_heal: bool = False) -> None:
        self.is_broken = True
        self.may_heal |= may_heal

    def acknowledge(self, now: float) -> None:
        self._trusted_until = now + _TRUST_SECONDS

    def doubt(self) -> None:
        self._trusted_until = float("-inf")

    def may_pipeline(self, now: float) -> bool:
        """Whether the broker is known to be checking our numbers.

        One with no state for a producer accepts any first sequence, so a second batch could
        overtake a first that failed (KAFKA-15591).
        """
        return now < self._trusted_until
