"""Wakes the sender: at once, in the loop's next iteration, or at a given time."""

import asyncio
import contextvars
from collections.abc import Callable

from ..._runtime.waiting import NEVER, Signal, clock
from ..buffer.queues import PartitionQueue

_WAITERS_PER_ROUND = 100


class Alarm:
    def __init__(self) -> None:
        self.rang = Signal()
        self.context = contextvars.Context()
        """Sending must not keep alive, or log under, the context of whoever set it off."""
        self._loop = asyncio.get_running_loop()
        self._now = clock()
        self._on_lone: Callable[[PartitionQueue], None] | None = None
        self._is_ringing = False
        self._waiters = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = NEVER

    def ring_soon(self) -> None:
        if not self._is_ringing:
            self._is_ringing = True
            self._loop.call_soon(self._ring, context=self.context)

    def hand_over(self, queue: PartitionQueue) -> None:
        """Let the sender have a queue's only batch at once, without a round."""
        if self._on_lone is not None and self._timer_at != -NEVER:
            self.context.run(self._on_lone, queue)

    def note_waiter(self) -> None:
        """Ring at once for a crowd, so that the broker works while the other tasks take a turn."""
        if self._is_ringing:
            self._waiters += 1
            if self._waiters >= _WAITERS_PER_ROUND and self._timer_at != -NEVER:
                self._waiters = 0
                self.context.run(self.rang.notify)

    def take_lone_batches(self, on_lone: Callable[[PartitionQueue], None]) -> None:
        self._on_lone = on_lone

    def ring_at(self, when: float) -> None:
        """Keep one timer. One that is too early is left to run: that is cheaper than moving it."""
        if when >= self._timer_at:
            return
        if not when or (delay := when - self._now()) <= 0:
            self.ring_soon()
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer_at = when
        self._timer = self._loop.call_later(delay, self._on_timer, context=self.context)

    def close(self) -> None:
        self._timer_at = -NEVER
        if self._timer is not None:
            self._timer.cancel()

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, NEVER
        self.ring_soon()

    def _ring(self) -> None:
        self._is_ringing, self._waiters = False, 0
        if self._timer_at != -NEVER:
            self.rang.notify()
