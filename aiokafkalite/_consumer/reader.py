"""Hands records to the application.

Positions advance here and nowhere else, with no await between that and the return: a read that
is cancelled has consumed nothing.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from .._config.consumer import ConsumerSettings
from .._runtime.host import Host
from .._runtime.waiting import now
from ..errors import (
    AuthenticationError,
    BrokerError,
    ClientStateError,
    OffsetOutOfRangeError,
    ProtocolError,
)
from .cursor import SLICE, Cursor, Unpacking, offset_of
from .decoding import Decoder
from .positions import Bound, PartitionState, Positions, Record, place_of
from .presence import Presence

_TIME_SLICE = 0.002
_COUNT_SLICE = 10_000
"""A loop that always finds records still lets other tasks run, after this time or count."""


class Mode(Enum):
    BATCH = auto()
    ONE = auto()
    """One record, with those after it left in `Positions.run`."""
    RAW = auto()
    """Not deserialized, and for a caller that keeps track itself of what is finished."""


class Reader:
    def __init__(
        self,
        host: Host,
        positions: Positions,
        presence: Presence,
        decoder: Decoder,
        settings: ConsumerSettings,
        may_read: Callable[[], bool],
    ) -> None:
        self._yield_at = 0.0
        self.held: list[PartitionState] = []
        """The partitions of the last hand-over."""
        self.errors = 0
        self.is_closed = False
        self.is_taken = False
        """Whether a read, or `process`, is under way."""
        self._host = host
        self._positions = positions
        self._presence = presence
        self._decoder = decoder if decoder.is_needed else None
        self._may_read = may_read
        self._unpacking = Unpacking(
            settings["check_crcs"],
            settings["max_decompressed_bytes"],
            settings["max_batch_elements"],
            self._in_background,
        )
        self._cursor: Cursor | None = None
        self._yield_after = 0

    def claim(self) -> None:
        if self.is_taken:
            raise ClientStateError(
                "Another task is reading from this consumer. Read from one task, and use "
                "process() to handle records concurrently"
            )
        self.is_taken = True

    def close(self) -> None:
        self.is_closed = True
        self._cursor = None
        self._positions.notify()

    async def read(
        self,
        mode: Mode,
        limit: int,
        deadline: float,
        bound: Bound | None = None,
        is_done: Callable[[], bool] | None = None,
    ) -> list[Record]:
        """Return up to `limit` records; none at the deadline, once closed, or if `is_done()`."""
        positions = self._positions
        self._finish_held()
        if bound is not positions.bound:
            positions.bound = bound
            positions.changed.notify()
        records: list[Record] = []
        has_yielded = False
        self._presence.enter()
        try:
            while not self.is_closed:
                if now() >= self._yield_at or positions.handed_count >= self._yield_after:
                    await asyncio.sleep(0)
                    has_yielded = True
                    self._begin_slice()
                    if self.is_closed:
                        break
                has_more = False
                if not self._presence.is_barred and self._may_read():
                    has_more = self._collect(records, mode, limit)
                if records or (is_done is not None and is_done()):
                    break
                if has_yielded and now() >= deadline:
                    break
                if not has_more:
                    positions.ran_dry.notify()
                    await positions.readable.wait(deadline)
                    has_yielded = True
                    self._begin_slice()
        except Exception:
            self.errors += 1
            raise
        finally:
            self._presence.leave(with_records=bool(records) and mode is not Mode.RAW)
        return records

    def _begin_slice(self) -> None:
        self._yield_at = now() + _TIME_SLICE
        self._yield_after = self._positions.handed_count + _COUNT_SLICE

    def _finish_held(self) -> None:
        """Asking for more is what makes the last records finished."""
        self._positions.interrupt()
        for state in self.held:
            if (last := state.last) is not None:
                state.advance(last.offset + 1, last.leader_epoch)
            state.unfinished = None
        self.held.clear()

    def _collect(self, records: list[Record], mode: Mode, limit: int) -> bool:
        """Hand over what is at hand. Return True if only the time slice cut that short."""
        positions = self._positions
        if positions.error is not None:
            error, positions.error = positions.error, None
            raise error
        while len(records) < limit and (cursor := self._next_cursor(mode)) is not None:
            state = cursor.state
            try:
                ready = cursor.peek()
                if cursor.is_turn_over and self._end_turn(state, records):
                    return False
            except Exception as error:
                if not records:
                    self._cursor = None
                    raise
                cursor.defer(error)
                return False
            if ready:
                self._hand_over(state, ready, records, mode, limit)
            elif cursor.is_busy:
                return False
            elif now() >= self._yield_at:
                return True
        return False

    def _next_cursor(self, mode: Mode) -> Cursor | None:
        cursor, is_wanted = self._cursor, self._positions.is_wanted
        decoder = None if mode is Mode.RAW else self._decoder
        if cursor and cursor.is_current and cursor.decoder is decoder and is_wanted(cursor.state):
            return cursor
        state = next(filter(is_wanted, self._positions.stocked), None)
        if state is None:
            return None
        self._cursor = Cursor(state, self._unpacking, decoder)
        return self._cursor

    def _end_turn(self, state: PartitionState, records: list[Record]) -> bool:
        """Send a partition to the back of the queue. Return True if its error has to wait."""
        self._cursor = None
        buffer = state.buffer
        if not buffer.chunks and buffer.error is not None:
            if records:
                return True
            raise take_error(self._positions, state)
        self._positions.stocked.pop(state, None)
        if buffer.chunks:
            self._positions.stocked[state] = None
        return False

    def _hand_over(
        self,
        state: PartitionState,
        ready: list[Record],
        records: list[Record],
        mode: Mode,
        limit: int,
    ) -> None:
        positions = self._positions
        count = SLICE if mode is Mode.ONE else limit - len(records)
        if positions.bound is not None:
            count = min(count, bisect_left(ready, positions.bound(state), key=offset_of))
        if not count:
            # A gap reaches over the bound.
            state.advance(ready[0].offset, ready[0].leader_epoch)
            return
        taken = ready[:count]
        positions.handed_count += len(taken)
        if mode is Mode.ONE:
            taken.reverse()
            state.last = taken.pop()
            records.append(state.last)
            positions.run.begin(taken, state, positions.bound, self._yield_at)
            self.held.append(state)
            return
        records += taken
        state.advance(taken[-1].offset + 1, taken[-1].leader_epoch)
        if mode is Mode.BATCH and state.unfinished is None:
            state.unfinished = place_of(taken[0])
            self.held.append(state)

    def _in_background(self, step: Callable[[], Awaitable[None]]) -> None:
        async def perform() -> None:
            await step()
            self._positions.readable.notify()

        self._host.spawn(perform)


def take_error(positions: Positions, state: PartitionState) -> Exception:
    """Return a partition's error. One that no seek can cure is cleared, to try again."""
    error = state.buffer.error
    assert error is not None
    may_pass = isinstance(error, BrokerError | AuthenticationError | ProtocolError)
    if may_pass and not isinstance(error, OffsetOutOfRangeError):
        state.buffer.error = None
        positions.changed.notify()
    return error.with_traceback(None)
