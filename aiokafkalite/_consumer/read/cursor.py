"""Turns one partition's buffered batches into records, a slice at a time.

The consumer has one cursor, so it holds one decompressed batch however many partitions it has.
A batch stays in the buffer until it has been handed over, so a cursor may be dropped at any time.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import anyio.to_thread

from ..._clock import monotonic
from ..._records.batch import Batch
from ..._records.compression import Buffer
from ..._records.elements import TooManyElementsError
from ..._records.public import ConsumerRecord
from ..._runtime.hooks import is_cancelled, is_pending
from ...errors import CorruptRecordError, DeserializationError, RecordTooLargeError
from ..state.buffer import corruption
from ..state.partition import PartitionState, Record
from .deserializers import Deserializers

SLICE = 500
SLICE_BYTES = 4 * 2**20
"""A slice ends at this many records or, once they are decompressed, at about this many bytes."""
RECORD_OVERHEAD = 300
"""Roughly what a record and its bookkeeping take, beyond key and value."""
THREAD_BYTES = 128 * 1024
_DECODING_TIME = 0.005

offset_of = attrgetter("offset")


def needs_thread(batch: Batch) -> bool:
    """A large compressed batch is opened in a thread, to keep the loop responsive."""
    return batch.is_compressed and batch.size >= THREAD_BYTES


class Unpacking(NamedTuple):
    check_crcs: bool
    max_decompressed_bytes: int
    max_batch_elements: int
    in_background: Callable[[Callable[[], Awaitable[None]]], None]
    """Runs slow steps outside the reading task, so that cancelling a read wastes none of them."""


class Cursor:
    run_length = SLICE
    """The most records that are unpacked at once."""

    def __init__(
        self, state: PartitionState, unpacking: Unpacking, deserializers: Deserializers | None
    ) -> None:
        self.state = state
        self.deserializers = deserializers
        self.is_busy = False
        self.is_exhausted = False
        """The buffer is empty, or other partitions are due: this one has had a slice."""
        self.record_size = RECORD_OVERHEAD
        """The memory that a record of the open batch takes, on average."""
        self._served = 0
        self._served_bytes = 0
        self._seeks = state.seeks
        self._buffer = state.buffer
        self._unpacking = unpacking
        self._batch: Batch | None = None
        self._take: Callable[[int], list[Record]] | None = None
        self._raw: list[Record] = []
        self._ready: list[Record] = []
        self._error: Exception | None = None
        self._is_final = False
        """Whether `_error` is past the policy, as one that the policy itself raises is."""

    @property
    def is_current(self) -> bool:
        return self._seeks == self.state.seeks and self._buffer is self.state.buffer

    def peek(self) -> list[Record]:
        """Return records that follow the position, without moving it past them.

        None come while `is_busy`, once `is_exhausted`, or after a skip, of which any number may
        follow. An error is raised only once all records before it have been handed over; the
        cursor is then of no more use.
        """
        while self.is_current:
            ready = self._ready
            del ready[: bisect_left(ready, self.state.offset, key=offset_of)]
            if ready or self.is_busy:
                return ready
            if self._error is not None:
                self._pass_or_raise(self._error)
                return []
            if self._raw:
                self._decode()
            elif self._take is not None:
                self._unpack(self._take)
            elif (
                self._served >= SLICE or self._served_bytes >= SLICE_BYTES or not self._open_next()
            ):
                break
        self.is_exhausted = True
        return []

    def defer(self, error: Exception) -> None:
        """Have the next `peek` raise again what this one did."""
        self._error, self._is_final = error, True

    def _open_next(self) -> bool:
        while self._buffer.fetches:
            fetch = self._buffer.fetches[0]
            batch = self._batch = fetch.peek()
            if batch is None:
                self._buffer.drop_first()
                continue
            self._served += 1
            is_aborted = fetch.aborts is not None and fetch.aborts.is_aborted(batch)
            if batch.is_control:
                # Even a marker below the position ends its transaction.
                payload = self._payload(batch)
                if fetch.aborts and self._guard(batch.is_abort_marker, payload):
                    fetch.aborts.on_abort_marker(batch)
                self._close_batch()
            elif is_aborted or batch.last_offset < self.state.offset:
                self._close_batch()
            elif needs_thread(batch):
                self._in_background(partial(self._open_in_thread, batch))
            else:
                self._read(batch, self._payload(batch))
            return True
        return False

    def _payload(self, batch: Batch) -> Buffer:
        unpacking = self._unpacking
        payload: Buffer = self._guard(
            batch.payload,
            unpacking.check_crcs,
            unpacking.max_decompressed_bytes,
            unpacking.max_batch_elements,
        )
        return payload

    async def _open_in_thread(self, batch: Batch) -> None:
        self._read(batch, await anyio.to_thread.run_sync(self._payload, batch))

    def _read(self, batch: Batch, payload: Buffer) -> None:
        state = self.state
        reader = self._guard(batch.reader, payload, *state.partition, state.tenure, state.offset)
        self._take = reader.take
        self._served_bytes += len(payload)
        self.record_size = RECORD_OVERHEAD + len(payload) // max(1, batch.record_count(payload))

    def _unpack(self, take: Callable[[int], list[Record]]) -> None:
        records = self._guard(take, min(self.run_length, 1 + SLICE_BYTES // self.record_size))
        self._served += len(records)
        if not records:
            self._close_batch()
        elif self.deserializers is None:
            self._ready = records
        else:
            self._raw = records

    def _close_batch(self) -> None:
        batch, self._batch, self._take = self._batch, None, None
        assert batch is not None
        self._buffer.fetches[0].skip()
        # Compaction, markers and aborted records leave offsets that no record stands for.
        if batch.last_offset >= self.state.offset:
            epoch = batch.leader_epoch
            self.state.advance(batch.last_offset + 1, epoch if epoch >= 0 else None)

    def _guard(self, step: Callable[..., Any], *args: object) -> Any:
        """Give the errors of the record format their place."""
        try:
            return step(*args)
        except (CorruptRecordError, RecordTooLargeError) as error:
            assert self._batch is not None
            partition, offset = (
                self.state.partition,
                max(self.state.offset, self._batch.base_offset),
            )
            next_batch = self._batch.last_offset + 1
            if isinstance(error, CorruptRecordError):
                damage = corruption(partition, offset, error, next_batch)
                if self._batch.is_control:
                    # Markers are read even below the position, so a seek must fetch anew.
                    self._buffer.set_error(damage)
                raise damage from None
            is_count = isinstance(error, TooManyElementsError)
            setting = "max_batch_elements" if is_count else "max_decompressed_bytes"
            raise RecordTooLargeError(
                f"Cannot read {partition} at offset {offset}: {error}. Raise "
                f"{setting}, or seek to {next_batch}"
            ) from None

    def _decode(self) -> None:
        assert self.deserializers is not None
        try:
            pending = self.deserializers.decode_into(self._raw, self._ready, _DECODING_TIME)
        except Exception as error:
            self._error = error
        else:
            if pending is not None:
                self._in_background(partial(self._decode_slowly, pending))

    async def _decode_slowly(self, first: Awaitable[Record]) -> None:
        assert self.deserializers is not None
        stop_at = monotonic() + _DECODING_TIME
        record: Record | Awaitable[Record] = first
        while True:
            decoded = record if isinstance(record, ConsumerRecord) else await record
            self._ready.append(decoded)
            del self._raw[0]
            if not self._raw or monotonic() > stop_at:
                return
            record = self.deserializers.decode(self._raw[0])

    def _pass_or_raise(self, error: Exception) -> None:
        deserializers = self.deserializers
        if (
            deserializers is None
            or deserializers.policy == "raise"
            or not isinstance(error, DeserializationError)
            or self._is_final
        ):
            raise error
        self._error, self._is_final = None, True
        outcome = deserializers.apply_policy(error)
        if is_pending(outcome):
            self._in_background(partial(self._skip_after, outcome))
        else:
            self._skip()

    async def _skip_after(self, outcome: Awaitable[object]) -> None:
        await outcome
        self._skip()

    def _skip(self) -> None:
        rejected, self._is_final = self._raw.pop(0), False
        if self.is_current and rejected.offset >= self.state.offset:
            self.state.move(rejected.offset + 1, rejected.leader_epoch)

    def _in_background(self, step: Callable[[], Awaitable[None]]) -> None:
        async def perform() -> None:
            try:
                await step()
            except Exception as error:
                self._error = error
            except asyncio.CancelledError as error:
                if is_cancelled():
                    raise
                # Passed on, it would cancel all of the consumer's background work.
                self._error = RuntimeError(
                    "A deserializer or on_deserialization_error awaited something that was "
                    f"cancelled, at offset {self._raw[0].offset} of {self.state.partition}"
                )
                self._error.__cause__ = error
            self.is_busy = False

        self.is_busy = True
        self._unpacking.in_background(perform)
