"""The step of `async for`, in Python. `compiled/handover.pyx` is its twin.

It knows the common case only: the next record is unpacked, and the time slice lasts. For anything
else it calls the consumer's general path, which owns all checks and all waiting.
"""

from collections.abc import Callable, Coroutine
from threading import get_ident
from typing import Any, Self

from ..._clock import monotonic
from .unpack import ConsumerRecord


class Place:
    """The part of a partition's state that a step changes."""

    last: ConsumerRecord[Any, Any] | None = None
    """The record that iteration handed over last."""


class Run:
    """Records of one partition that iteration may hand over with no further check."""

    def __init__(self) -> None:
        self.records: list[ConsumerRecord[Any, Any]] = []
        """Last first."""
        self._place = Place()
        self._bound: object = None
        self._ends_at = 0.0
        self._thread = 0

    def begin(
        self, records: list[ConsumerRecord[Any, Any]], place: Place, bound: object, ends_at: float
    ) -> None:
        """Offer `records` to this thread's iterations with this `bound`, until `ends_at`."""
        self.records, self._place, self._bound, self._ends_at = records, place, bound, ends_at
        self._thread = get_ident()

    def take(self, bound: object) -> ConsumerRecord[Any, Any] | None:
        if not self.records or bound is not self._bound or monotonic() >= self._ends_at:
            return None
        if get_ident() != self._thread:
            return None
        record = self._place.last = self.records.pop()
        return record


class Iteration:
    """Takes from `run`, or else awaits `read()`. Nothing is taken until a step is awaited."""

    def __init__(
        self, run: Run, bound: object, read: Callable[[], Coroutine[Any, Any, Any]]
    ) -> None:
        self._run, self._bound, self._read = run, bound, read

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return self._run.take(self._bound) or await self._read()


class BlockingIteration:
    """Takes from the run of `iteration` in another thread, for `grace` beyond its time slice.

    The event loop holds `lock` whenever it runs. `read()` returns a record, or None at the end.
    The compiled twin does without the lock while `is_idle[0]`, and calls `give_way()` before it
    waits for it.
    """

    def __init__(
        self,
        iteration: Iteration,
        grace: float,
        lock: Any,
        is_idle: bytearray,
        give_way: Callable[[], None],
        read: Callable[[], Any],
    ) -> None:
        self._run, self._bound, self._grace = iteration._run, iteration._bound, grace
        self._lock, self._read = lock, read

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        run, record = self._run, None
        try:
            with self._lock:
                is_fresh = monotonic() < run._ends_at + self._grace
                if is_fresh and run.records and self._bound is run._bound:
                    # With no call among these lines, no signal handler can come between them.
                    before = run._place.last
                    record = run._place.last = run.records[-1]
                    del run.records[-1]
        except BaseException:
            with self._lock:
                if record is not None and run._place.last is record:
                    run._place.last = before
                    run.records.append(record)
            raise
        if record is None and (record := self._read()) is None:
            raise StopIteration
        return record
