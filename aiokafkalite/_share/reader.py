"""Hands records to the application, and accepts those that it is done with.

A record counts as handed over with no await between that and the return, so a read that is
cancelled has taken nothing. All of it works on ranges: no Python runs for a single raw record.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

from .._clock import monotonic
from .._consumer.read.deserializers import ADVICE, Deserializers
from .._consumer.state.partition import Record
from .._records.loops import handover
from .._records.public import ConsumerRecord
from .._runtime.hooks import call_guarded, is_pending
from .._runtime.host import Host
from .._runtime.waiting import now
from ..errors import DeserializationError
from ..types import TopicPartition
from .buffer import Chunk, ShareBuffer
from .demand import SHORT_WAIT_MS, Demand, ReadAhead, is_bulk
from .ledger import Acquisition
from .outcomes import Kind
from .subscription import ShareSubscription

_TIME_SLICE = 0.002
_LONGEST_READ = 0.01
"""A read that deserializes returns what it has this long after its slice."""


class ShareReader:
    def __init__(
        self,
        host: Host,
        subscription: ShareSubscription,
        buffer: ShareBuffer,
        demand: Demand,
        read_ahead: ReadAhead,
        deserializers: Deserializers,
        handed: Counter[TopicPartition],
    ) -> None:
        self.run = handover.Run()
        self.errors = 0
        self._is_fetching_ahead = True
        self._host = host
        self._subscription = subscription
        self._buffer = buffer
        self._demand = demand
        self._read_ahead = read_ahead
        self._deserializers = deserializers
        self._counts = handed
        self._place = handover.Place()
        self._running: tuple[Chunk, int] | None = None
        """The chunk that `run` is of, and the index at which the run ends."""
        self._handed: list[tuple[Acquisition, int, int]] = []
        """What the application has, and is finished with once it asks for more."""
        self._taken = 0
        """How many records the application has taken since its last read began."""
        self._returned_at = 0.0
        self._yield_at = 0.0
        self._is_busy = False
        self._failure: tuple[Chunk, Exception] | None = None
        """What the deserializer raised for the first record of a chunk that is not decoded."""
        self._error: Exception | None = None
        """What `on_deserialization_error` raised."""
        self._is_closed = False

    @property
    def is_awaited(self) -> bool:
        """Whether what is buffered was asked for by `poll`, or is being deserialized."""
        return not self._is_fetching_ahead or self._is_busy

    def close(self) -> None:
        self.end_run()
        self._is_closed = True
        self._buffer.changed.notify()

    def is_latest(self, record: object) -> bool:
        return record is self._place.last

    def end_run(self) -> None:
        """Take note of what `async for` has taken. All but the last of that is finished."""
        if self._running is None:
            return
        (chunk, end), self._running = self._running, None
        assert chunk.records is not None
        untaken = len(self.run.records)
        self.run.begin([], self._place, None, 0.0)
        self._counts[chunk.acquisition.key.partition] -= untaken
        self._taken += end - untaken - chunk.position
        first, last = chunk.records[chunk.position].offset, chunk.records[end - untaken - 1].offset
        chunk.position = end - untaken
        chunk.acquisition.settle(first, last, Kind.ACCEPT)
        self._handed.append((chunk.acquisition, last, last + 1))

    def finish_handed(self) -> None:
        self.end_run()
        for acquisition, first, stop in self._handed:
            acquisition.settle(first, stop, Kind.ACCEPT)
        self._handed.clear()
        if self._taken:
            time = now()
            self._read_ahead.note_work(self._taken, time - self._returned_at, time)
        self._taken = 0

    def give_back_handed(self) -> None:
        while self._handed:
            self._buffer.release(*self._handed.pop())

    async def read(self, limit: int | None, deadline: float) -> list[Record]:
        """Return up to `limit` records; none at the deadline, or once closed.

        Without a limit it returns one, and leaves those after it in `run`.
        """
        if self._is_closed:
            return []
        records: list[Record] = []
        # What a read of no length fetches is for the next one.
        fetch_until = max(deadline, now() + SHORT_WAIT_MS / 1000)
        self._subscription.begin_reading()
        try:
            self.finish_handed()
            has_yielded = False
            while not self._is_closed:
                if monotonic() >= self._yield_at:
                    await asyncio.sleep(0)
                    has_yielded, self._yield_at = True, monotonic() + _TIME_SLICE
                    if self._is_closed:
                        break
                has_more = self._collect(records, limit)
                if records:
                    break
                if self._buffer.is_empty:
                    self._ask_for_more(limit, fetch_until)
                if has_yielded and now() >= deadline:
                    break
                if not has_more:
                    await self._buffer.changed.wait(deadline)
                    has_yielded, self._yield_at = True, monotonic() + _TIME_SLICE
        except Exception:
            self.errors += 1
            raise
        finally:
            self._demand.set(0)
            self._subscription.end_reading()
        self._returned_at = now()
        return records

    def _ask_for_more(self, limit: int | None, deadline: float) -> None:
        ahead = self._read_ahead.records(1, now())
        self._is_fetching_ahead = limit is None or is_bulk(ahead)
        records = max(limit or 0, 1 + ahead if self._is_fetching_ahead else 0)
        self._demand.set(records, ahead, deadline)

    def _collect(self, records: list[Record], limit: int | None) -> bool:
        """Hand over what is at hand. Return True if only the time slice cut that short."""
        self._subscription.raise_error()
        if self._error is not None:
            error, self._error = self._error, None
            raise error
        while len(records) < (limit or 1) and not self._is_busy:
            try:
                if (chunk := self._buffer.peek()) is None:
                    return False
                ready = self._decode(chunk) if self._deserializers.is_needed else chunk.records
                assert ready is not None
                if chunk.position < len(ready):
                    self._hand_over(chunk, ready, records, limit)
                elif self._failure is not None and self._failure[0] is chunk:
                    if records and self._deserializers.policy == "raise":
                        return False
                    self._pass_or_raise(*self._failure)
            except Exception as error:
                if not records:
                    raise
                self._error = error
                return False
            if monotonic() >= self._yield_at + (_LONGEST_READ if records else 0):
                return True
        return False

    def _hand_over(
        self, chunk: Chunk, ready: list[Record], records: list[Record], limit: int | None
    ) -> None:
        start, partition = chunk.position, chunk.acquisition.key.partition
        if limit is None:
            taken = ready[:start:-1]
            self._running, self._place.last = (chunk, len(ready)), ready[start]
            self.run.begin(taken, self._place, None, self._yield_at)
            self._counts[partition] += len(taken) + 1
            records.append(ready[start])
            return
        room = limit - len(records)
        taken = ready if start == 0 and len(ready) <= room else ready[start : start + room]
        chunk.position += len(taken)
        self._counts[partition] += len(taken)
        self._taken += len(taken)
        first, handed = taken[0].offset, self._handed
        if handed and handed[-1][0] is chunk.acquisition and handed[-1][2] == first:
            first = handed.pop()[1]
        handed.append((chunk.acquisition, first, taken[-1].offset + 1))
        records += taken

    # Deserializing.

    def _decode(self, chunk: Chunk) -> list[Record]:
        decode, raw, decoded = self._deserializers.decode, chunk.records, chunk.decoded
        assert raw is not None
        if chunk.position < len(decoded) or (self._failure and self._failure[0] is chunk):
            return decoded
        stop_at = monotonic() + _TIME_SLICE
        try:
            for index in range(len(decoded), len(raw)):
                record = decode(raw[index])
                if not isinstance(record, ConsumerRecord):
                    self._in_background(partial(self._decode_slowly, chunk, record))
                    break
                decoded.append(record)
                if monotonic() > stop_at:
                    break
        except Exception as error:
            self._failure = chunk, error
        return decoded

    async def _decode_slowly(self, chunk: Chunk, first: Awaitable[Record]) -> None:
        assert chunk.records is not None
        stop_at = monotonic() + _LONGEST_READ
        record: Record | Awaitable[Record] = first
        try:
            while True:
                chunk.decoded.append(await call_guarded("A deserializer", lambda r: r, record))
                if len(chunk.decoded) == len(chunk.records) or monotonic() > stop_at:
                    return
                record = self._deserializers.decode(chunk.records[len(chunk.decoded)])
        except Exception as error:
            self._failure = chunk, error

    def _pass_or_raise(self, chunk: Chunk, error: Exception) -> None:
        self._failure = None
        if not isinstance(error, DeserializationError):
            raise error  # It is no fault of the record, which the next read tries again.
        assert chunk.records is not None
        chunk.decoded.append(chunk.records[chunk.position])  # It only keeps the two lists in step.
        chunk.position += 1
        place = chunk.acquisition, error.offset, error.offset + 1
        if self._deserializers.policy == "raise":
            self._buffer.release(*place, Kind.RELEASE)
            raise explained(error)
        try:
            outcome = self._deserializers.apply_policy(error)
        except BaseException:
            self._buffer.release(*place, Kind.RELEASE)
            raise
        if is_pending(outcome):
            self._in_background(partial(self._reject_after, outcome, place))
        else:
            Acquisition.settle(*place, Kind.REJECT)

    async def _reject_after(self, outcome: object, place: tuple[Acquisition, int, int]) -> None:
        try:
            await call_guarded("on_deserialization_error", lambda: outcome)
        except Exception as error:
            self._error = error
            self._buffer.release(*place, Kind.RELEASE)
        else:
            Acquisition.settle(*place, Kind.REJECT)

    def _in_background(self, step: Callable[[], Awaitable[None]]) -> None:
        """Run a slow step outside the reading task, so that cancelling a read wastes none of it."""

        async def perform() -> None:
            await step()
            self._is_busy = False
            self._buffer.changed.notify()

        self._is_busy = True
        self._host.spawn(perform)


def explained(error: DeserializationError) -> DeserializationError:
    """Replace the advice to seek, which a share consumer cannot."""
    error.args = (
        f"{str(error).removesuffix(ADVICE)}. The record is released, and comes again until its "
        "delivery limit. Read on, or set on_deserialization_error",
    )
    return error
