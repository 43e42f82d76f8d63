"""Faults that a test has ordered, and which requests they apply to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from aiokafkalite._arguments import seconds
from aiokafkalite._runtime.waiting import NEVER, Signal, now
from aiokafkalite.errors import ArgumentError, KafkaTimeoutError
from aiokafkalite.testing._thread import BrokerThread
from aiokafkalite.types import Timeout


class Effect(Enum):
    """In the order in which they act on a request."""

    SWALLOW = auto()
    HOLD_REQUEST = auto()
    FAIL = auto()
    THROTTLE = auto()
    REWRITE = auto()
    DELAY = auto()
    HOLD_REPLY = auto()
    DROP_REPLY = auto()


@dataclass(eq=False)
class Rule:
    effect: Effect
    api: str | None
    remaining: int | None
    where: Callable[[Any], object] | None
    argument: Any = None
    applies_first: bool = False
    hits: int = 0
    is_released: bool = False
    changed: Signal = field(default_factory=Signal)

    def __post_init__(self) -> None:
        times = self.remaining
        if times is not None and (not isinstance(times, int) or times < 1):
            raise ArgumentError(f"times must be 1 or more, or None for no limit, not {times!r}")

    def hit(self) -> None:
        self.hits += 1
        self.changed.notify()

    def release(self) -> None:
        self.is_released, self.remaining = True, 0
        self.changed.notify()

    async def block(self, timeout: float = NEVER) -> None:
        self.hit()
        await self.changed.until(lambda: self.is_released, now() + timeout)


def claim(rules: list[Rule], request: object, api: str | None) -> dict[Effect, Rule]:
    """Use up the oldest matching rule of each effect, and discard those that are spent."""
    claimed: dict[Effect, Rule] = {}
    # A request that is swallowed never arrived, so it must not use up anything else.
    for rule in sorted(rules, key=lambda rule: rule.effect is not Effect.SWALLOW):
        if rule.remaining == 0:
            rules.remove(rule)
        elif (
            not claimed.keys() & {rule.effect, Effect.SWALLOW}
            and rule.api in (None, api)
            and (rule.where is None or rule.where(request))
        ):
            claimed[rule.effect] = rule
            if rule.remaining is not None:
                rule.remaining -= 1
    return claimed


class Fault:
    """A fault that has been ordered. Get one from `EmbeddedKafka` or `EmbeddedRegistry`."""

    def __init__(self, rule: Rule, thread: BrokerThread) -> None:
        self._rule = rule
        self._thread = thread

    @property
    def hits(self) -> int:
        """How many requests it has struck so far."""
        return self._thread.call(lambda: self._rule.hits)

    async def wait(self, hits: int = 1, timeout: Timeout = 10) -> None:
        """Wait until it has struck `hits` requests in all, or raise `KafkaTimeoutError`."""
        rule, limit = self._rule, seconds(timeout)
        if not await self._thread.wait(
            lambda: rule.changed.until(lambda: rule.hits >= hits, now() + limit)
        ):
            raise KafkaTimeoutError(
                f"The fault struck {rule.hits} of {hits} {rule.api or 'expected'} requests "
                f"within {limit} s"
            )

    def release(self) -> None:
        """End the fault, and let go of whatever it is holding or delaying."""
        self._thread.call(self._rule.release)
