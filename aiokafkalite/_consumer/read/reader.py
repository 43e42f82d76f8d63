"""Hands records to the application.

A position passes a record only as that is handed over, with no await between that and the return,
so a read that is cancelled has consumed nothing.
"""

import asyncio
import math
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sized
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeAlias

from ..._clock import monotonic
from ..._config.consumer import ConsumerSettings
from ..._runtime.host import Host
from ..._runtime.waiting import now
from ..state.assignment import Assignment, Bound, Chosen
from ..state.partition import PartitionState, Record, place_of
from ..state.poll_state import PollState
from .cursor import SLICE_BYTES, Cursor, Unpacking, offset_of
from .deserializers import Deserializers
from .long_cursor import LongCursor

if TYPE_CHECKING:
    from .columns import ColumnSink

_TIME_SLICE = 0.002
_COUNT_SLICE = 10_000
"""A loop that always finds records still lets other tasks run, after this time or count."""
_LONGEST_READ = 0.01
"""A read that decompresses much, or deserializes, returns what it has this long after its slice."""
_CHEAP_STEPS = 200
"""A read into columns is not cut short before this many steps, of which a batch takes three."""

Room: TypeAlias = Callable[[PartitionState], float]
"""Gives the bytes at which a read stops, when it has come to a partition."""
Gate: TypeAlias = Callable[[PartitionState, list[Record], int], list[Record]]
"""Is shown records and their average size, and returns the first few, which are then handed over.

If it holds any back, it must make their partition unreadable.
"""


class Mode(Enum):
    BATCH = auto()
    ONE = auto()
    """One record, with those after it left in `Assignment.run`."""
    RAW = auto()
    """Not deserialized, and for a caller that keeps track itself of what is finished."""


class Reader:
    def __init__(
        self,
        host: Host,
        assignment: Assignment,
        poll_state: PollState,
        deserializers: Deserializers,
        settings: ConsumerSettings,
        must_wait: Callable[[], bool],
    ) -> None:
        self._yield_at = 0.0
        self.errors = 0
        self._cursor_type = Cursor
        self._is_closed = False
        self._host = host
        self._assignment = assignment
        self._poll_state = poll_state
        self._deserializers = deserializers if deserializers.is_needed else None
        self._must_wait = must_wait
        self._unpacking = Unpacking(
            settings["check_crcs"],
            settings["max_decompressed_bytes"],
            settings["max_batch_elements"],
            self._in_background,
        )
        self._cursor: Cursor | None = None
        self._yield_after = 0
        self._gate: Gate | None = None
        self._budget = settings["fetch_buffer_bytes"]

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    def lengthen_runs(self) -> None:
        """Unpack further ahead from now on, for an iteration in another thread.

        Polls then do so too, or each would drop the iteration's cursor. It is not the default,
        since a read that turns to another partition drops what is unpacked.
        """
        self._cursor_type = LongCursor

    def close(self) -> None:
        self._is_closed = True
        self._cursor = None
        self._assignment.notify()

    async def read(
        self,
        mode: Mode,
        limit: int,
        deadline: float,
        bound: Bound | None = None,
        is_done: Callable[[], bool] | None = None,
        room: Room | None = None,
        gate: Gate | None = None,
        sink: "ColumnSink | None" = None,
        is_full: Callable[[], bool] | None = None,
    ) -> list[Record]:
        """Return up to `limit` records; none at the deadline, once closed, or if `is_done()`.

        They pass `room`, by default the budget, by about one record at most. Given a `sink`, they
        go there as rows instead. While `is_full()` it takes none, and whoever ends that must
        notify `Assignment.readable`.
        """
        assignment = self._assignment
        assignment.finish_held()
        assignment.set_bound(bound)
        assignment.note_reading(in_turn=mode is not Mode.RAW and not isinstance(bound, Chosen))
        self._gate = gate
        records: list[Record] = []
        found: Sized = records if sink is None else sink
        has_yielded = False
        self._poll_state.enter()
        try:
            while not self._is_closed:
                if monotonic() >= self._yield_at or assignment.handed_count >= self._yield_after:
                    await asyncio.sleep(0)
                    has_yielded = True
                    self._begin_slice()
                    if self._is_closed:
                        break
                has_more = False
                if not self._poll_state.is_barred and not self._must_wait():
                    assignment.raise_error()
                    if sink is not None:
                        has_more = self._collect_rows(sink, limit)
                    elif is_full is None or not is_full():
                        has_more = self._collect(records, mode, limit, room)
                if found or (is_done is not None and is_done()):
                    break
                if has_yielded and now() >= deadline:
                    break
                if not has_more:
                    assignment.ran_dry.notify()
                    await assignment.readable.wait(deadline)
                    has_yielded = True
                    self._begin_slice()
        except Exception:
            self.errors += 1
            raise
        finally:
            self._poll_state.leave(with_records=bool(found) and mode is not Mode.RAW)
        return records

    def _begin_slice(self) -> None:
        self._yield_at = monotonic() + _TIME_SLICE
        self._yield_after = self._assignment.handed_count + _COUNT_SLICE

    def _collect(self, records: list[Record], mode: Mode, limit: int, room: Room | None) -> bool:
        """Hand over what is at hand. Return True if only the time slice cut that short."""
        size, kind = 0, Cursor if mode is Mode.RAW else self._cursor_type
        while len(records) < limit and (cursor := self._next_cursor(mode, kind)) is not None:
            state = cursor.state
            try:
                ready = cursor.peek()
                if cursor.is_exhausted and self._leave(state, records):
                    return False
            except Exception as error:
                if not records:
                    self._cursor = None
                    raise
                cursor.defer(error)
                return False
            if ready:
                free = (self._budget if room is None else room(state)) - size
                if records and free <= 0:
                    return False
                count = cursor.run_length if mode is Mode.ONE else limit - len(records)
                count = min(count, max(1, math.ceil(free / cursor.record_size)))
                size += cursor.record_size * self._hand_over(state, ready, records, mode, count)
                is_costly = size >= SLICE_BYTES or cursor.deserializers is not None
                if is_costly and now() >= self._yield_at + _LONGEST_READ:
                    return True
            elif cursor.is_busy:
                return False
            elif monotonic() >= self._yield_at:
                return True
        return False

    def _collect_rows(self, sink: "ColumnSink", limit: int) -> bool:
        """Do as `_collect` does, into columns."""
        size = steps = 0
        while (rows := len(sink)) < limit and size < self._budget:
            if (cursor := self._next_cursor(Mode.RAW, sink.cursor_type)) is None:
                break
            fitting = math.ceil((self._budget - size) / cursor.record_size)
            try:
                added = sink.take_from(cursor, min(limit - rows, fitting))
                if cursor.is_exhausted and self._leave(cursor.state, sink):
                    break
            except Exception as error:
                if not sink:
                    self._cursor = None
                    raise
                cursor.defer(error)
                break
            size += added * cursor.record_size
            if cursor.is_busy:
                break
            steps += 1
            is_costly = size >= SLICE_BYTES or steps >= _CHEAP_STEPS
            if is_costly and monotonic() >= self._yield_at + _LONGEST_READ:
                return True
        return False

    def _next_cursor(self, mode: Mode, kind: type[Cursor]) -> Cursor | None:
        cursor, is_wanted = self._cursor, self._assignment.is_wanted
        deserializers = None if mode is Mode.RAW else self._deserializers
        if (
            type(cursor) is kind
            and cursor.is_current
            and cursor.deserializers is deserializers
            and is_wanted(cursor.state)
        ):
            return cursor
        state = self._assignment.next_buffered()
        if state is None:
            return None
        self._cursor = kind(state, self._unpacking, deserializers)
        return self._cursor

    def _leave(self, state: PartitionState, records: Sized) -> bool:
        """Go on to the next partition. Return True if its error has to wait."""
        self._cursor = None
        buffer = state.buffer
        if not buffer.fetches and buffer.error is not None:
            if records:
                return True
            self._assignment.raise_error_of(state)
        self._assignment.rotate(state)
        return False

    def _hand_over(
        self,
        state: PartitionState,
        ready: list[Record],
        records: list[Record],
        mode: Mode,
        count: int,
    ) -> int:
        """Hand over up to `count` of `ready`, and return how many those were."""
        assignment = self._assignment
        if assignment.bound is not None:
            count = min(count, bisect_left(ready, assignment.bound(state), key=offset_of))
        if not count:
            # A gap reaches over the bound.
            state.advance(ready[0].offset, ready[0].leader_epoch)
            return 0
        taken = ready[:count]
        if self._gate is not None:
            assert self._cursor is not None
            if not (taken := self._gate(state, taken, self._cursor.record_size)):
                return 0
        if mode is Mode.ONE:
            records.append(assignment.begin_run(state, taken, self._yield_at))
            return 1
        records += taken
        assignment.hand_over(state, taken)
        if mode is Mode.BATCH:
            assignment.hold(state, place_of(taken[0]))
        return len(taken)

    def _in_background(self, step: Callable[[], Awaitable[None]]) -> None:
        async def perform() -> None:
            await step()
            self._assignment.readable.notify()

        self._host.spawn(perform)
