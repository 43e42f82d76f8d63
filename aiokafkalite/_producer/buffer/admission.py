"""The line in which a `send` waits for metadata, for memory, or to let other tasks run.

All three waits come before the record is queued, so a cancelled `send` has queued nothing, and
all end in one line, so records are queued in the order of the calls.

The packer works in time slices. One ends after a time or a count, when the loop comes round, and
whenever somebody joins the line; the packer then declines every record, which sends its
caller here.
"""

import asyncio
import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from ...errors import KafkaTimeoutError
from .accumulator import RecordAccumulator

_SLICE_NANOSECONDS = 2_000_000
# Senders that are let in together share a slice, but each gets enough to be worth a task switch.
_LEAST_NANOSECONDS = 20_000
_SLICE_RECORDS = 20_000


@dataclass(eq=False, slots=True)
class _Waiter:
    need: int
    deadline: float
    is_callback: bool
    is_granted: bool = False
    future: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Admission:
    """First come, first served, at a constant cost for each waiter."""

    def __init__(self, accumulator: RecordAccumulator, max_block_ms: int) -> None:
        self._accumulator = accumulator
        self._packer, self._memory = accumulator.packer, accumulator.memory
        self._max_block_ms = max_block_ms
        self._loop = asyncio.get_running_loop()
        self._line: deque[_Waiter] = deque()
        self._parked: dict[str, dict[_Waiter, None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_round_open = False
        """A time slice has been given out, and the loop has not come round since."""
        self._holder = 0
        """The identity of the task that began the latest time slice."""
        self._share = 0
        """The time slice of each sender that was last let in; none if others were left waiting."""
        self._is_closed = False
        self.denial: BaseException | None = None
        """Why no record may be queued for the time being."""
        self.spares_callbacks = False
        """It is closed, but callbacks may still send while `stop()` flushes."""
        self.waiting = 0
        self._memory.released.listen(self._on_release)

    def admits(self, need: int) -> bool:
        """Say whether a record for a known topic may be queued without waiting."""
        if not self._packer.has_slice():
            if self._line or self._is_closed or self.denial:
                return False
            # Only a task that has had a whole slice is holding the loop up. A crowd of tasks that
            # send a record each would take longer if they were sent through the line.
            if self._is_round_open and (self.waiting or self._holder == id(asyncio.current_task())):
                return False
            self._begin_slice(_SLICE_NANOSECONDS)
            self._end_round_soon()
        return need <= self._memory.free

    def room(self) -> int:
        """Return the bytes that may be queued now without overtaking anybody."""
        return 0 if self._line or self._is_closed or self.denial else self._memory.free

    async def wait(
        self, need: int, topic: str | None, explain: Callable[[str], BaseException]
    ) -> None:
        """Wait for `topic`, if any, then for `need` bytes. Queue the record before the next await.

        `explain` gives the error for a topic that is not released in time.
        """
        self.raise_denial()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._max_block_ms / 1000
        waiter = _Waiter(need, deadline, self._accumulator.callbacks.is_caller)
        timer = None
        if topic is None:
            self._join(waiter)
        else:
            self._parked.setdefault(topic, {})[waiter] = None
            timer = loop.call_at(deadline, self._expire_parked, waiter, topic, explain)
        self.waiting += 1
        try:
            await waiter.future
        finally:
            self.waiting -= 1
            if timer is not None and topic is not None:
                timer.cancel()
                self._unpark(waiter, topic)
            if waiter.is_granted:
                self._memory.release(need)
            elif self._line:
                self._end_round_soon()
        self.raise_denial()
        if self._share and not self._is_closed:
            self._begin_slice(self._share)

    def is_wanted(self, topic: str) -> bool:
        return topic in self._parked

    def release(self, topic: str, error: BaseException | None = None) -> None:
        """Move those who wait for `topic` into the line, or fail them."""
        for waiter in self._parked.pop(topic, ()):
            if error is None:
                self._join(waiter)
            else:
                _refuse(waiter, error)

    def deny(self, error: BaseException | None) -> None:
        """Fail every waiter with `error`, and every newcomer until this is called with None."""
        self.denial = error
        if error is not None:
            self._refuse_all(error, spare_callbacks=False)

    def raise_denial(self) -> None:
        if self.denial is not None:
            raise copy.copy(self.denial)

    def close(self, error: BaseException, *, spare_callbacks: bool = False) -> None:
        """Fail every waiter. The packer gets no further time slice, so each `send` is checked."""
        self._is_closed, self.spares_callbacks = True, spare_callbacks
        self._refuse_all(error, spare_callbacks=spare_callbacks)

    def _refuse_all(self, error: BaseException, *, spare_callbacks: bool) -> None:
        self._packer.end_slice()
        for waiter in chain(self._line, *self._parked.values()):
            if not (spare_callbacks and waiter.is_callback):
                _refuse(waiter, error)
        self._watch(None)
        if self._line:
            self._end_round_soon()

    def _begin_slice(self, nanoseconds: int) -> None:
        self._holder = id(asyncio.current_task())
        self._packer.begin_slice(nanoseconds, _SLICE_RECORDS)

    def _join(self, waiter: _Waiter) -> None:
        self._packer.end_slice()
        if waiter.is_callback:
            # Those ahead may need memory that only this callback's end can free.
            self._line.appendleft(waiter)
        else:
            self._line.append(waiter)
        self._end_round_soon()

    def _end_round_soon(self) -> None:
        if not self._is_round_open:
            self._is_round_open = True
            asyncio.get_running_loop().call_soon(self._end_round)

    def _end_round(self) -> None:
        """Let in all who fit. They wake one after another, with nothing in between."""
        self._is_round_open = False
        line, memory = self._line, self._memory
        self._packer.end_slice()  # The loop may stop now, and another run in this thread.
        now = self._loop.time()
        granted = 0
        while line:
            waiter = line[0]
            spare = memory.held_by_callbacks if waiter.is_callback else 0
            if waiter.future.done():
                pass
            elif waiter.need <= memory.free + spare:
                memory.take(waiter.need)
                waiter.is_granted = True
                waiter.future.set_result(None)
                granted += 1
            elif waiter.deadline <= now and not granted:
                _refuse(waiter, self._buffer_full())
            else:
                break
            line.popleft()
        self._watch(line[0] if line else None)
        self._accumulator.press(granted > 0)
        if granted:
            self._share = 0 if line else max(_SLICE_NANOSECONDS // granted, _LEAST_NANOSECONDS)
            self._end_round_soon()
        elif line:
            self._accumulator.hurry_all()

    def _watch(self, first: _Waiter | None) -> None:
        """Look at the line again when memory is freed, and at its first waiter's deadline."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        if first is not None:
            self._timer = asyncio.get_running_loop().call_at(first.deadline, self._end_round_soon)

    def _on_release(self) -> None:
        if self._timer is not None:
            self._end_round_soon()

    def _unpark(self, waiter: _Waiter, topic: str) -> None:
        if (parked := self._parked.get(topic)) is not None:
            parked.pop(waiter, None)
            if not parked:
                del self._parked[topic]

    def _expire_parked(
        self, waiter: _Waiter, topic: str, explain: Callable[[str], BaseException]
    ) -> None:
        is_parked = waiter in self._parked.get(topic, ())
        _refuse(waiter, explain(topic) if is_parked else self._buffer_full())

    def _buffer_full(self) -> KafkaTimeoutError:
        return KafkaTimeoutError(
            f"The record was not queued: buffer_memory ({self._memory.total} bytes) stayed full "
            f"for max_block_ms={self._max_block_ms}. Records are being sent faster than the "
            "brokers, or the callbacks, take them."
        )


def _refuse(waiter: _Waiter, error: BaseException) -> None:
    if not waiter.future.done():
        # Each gets its own, or one traceback would grow by every waiter's frames.
        own = copy.copy(error)
        own.__cause__ = error.__cause__
        waiter.future.set_exception(own)
