"""What happens to a batch: it is deserialized and handled, and halved for as long as it fails."""

import asyncio
from typing import Protocol

from ..._clock import monotonic
from ..._records.public import ConsumerRecord
from ..state.partition import Record
from .forwarding import describe
from .handling import Claim, Handling

_TIME_SLICE = 0.005


class BatchClaim(Claim, Protocol):
    def finish(self, count: int) -> None:
        """Count the batch's first `count` records as finished."""


class BatchHandling:
    """One batch's way. Its parts are handled from first to last, so each partition keeps order."""

    def __init__(self, handling: Handling, raw: list[Record], claim: BatchClaim) -> None:
        self._handling = handling
        self._raw = raw
        self._claim = claim
        self._records = raw
        """What the handler is to get."""
        self._places: range | list[int] = range(len(raw))
        """Where each of `_records` is in the batch."""
        self._end = len(raw)
        """How many of the batch's records were prepared, or finished without the handler."""

    async def handle(self) -> None:
        """Return when the batch is finished or its claim has ended."""
        error = None
        if self._handling.must_prepare:
            error = await self._prepare()
            self._finish_before(0)
        # What precedes a record that cannot be deserialized is handled first, as under `process`.
        if self._records and not await self._handle(0, len(self._records), 0):
            return
        if error is not None:
            raise error

    async def _prepare(self) -> Exception | None:
        handling, yield_at = self._handling, monotonic() + _TIME_SLICE
        records: list[Record] = []
        places: list[int] = []
        self._records, self._places = records, places
        for place, raw in enumerate(self._raw):
            try:
                record = handling.prepare(raw)
                if not isinstance(record, ConsumerRecord):
                    record = await handling.finish_preparing(raw, record, self._claim)
            except Exception as error:
                self._end = place
                return error
            if not isinstance(record, bool):
                records.append(record)
                places.append(place)
            elif not record:
                self._end = place
                break
            if monotonic() >= yield_at:
                await asyncio.sleep(0)
                yield_at = monotonic() + _TIME_SLICE
        return None

    async def _handle(self, start: int, end: int, attempts: int) -> bool:
        """Return whether these records are finished. They have been through `attempts` already."""
        handling, first = self._handling, self._raw[self._places[start]]
        is_alone = end - start == 1
        # Retries at every level would multiply the wait. A record that stands alone has them
        # again, so that it is not blamed for one passing error.
        retries = handling.retries_for(first) if is_alone else 0 if attempts else handling.retries
        records = self._records[start:end] if attempts else self._records
        outcome = await handling.run(records, self._claim, retries)
        if outcome is False:
            return False
        if outcome is not True:
            attempts += outcome.attempts
            if is_alone:
                await handling.forwarder.forward(first, outcome._replace(attempts=attempts))
            elif handling.forwarder.has_topics:
                await asyncio.sleep(0)  # The handler may never suspend.
                middle = (start + end) // 2
                is_finished = await self._handle(start, middle, attempts)
                return is_finished and await self._handle(middle, end, attempts)
            else:
                note = f"While handling a batch of {end - start}, from {describe(first)} on"
                outcome.error.add_note(note)
                raise outcome.error
        self._finish_before(end)
        return True

    def _finish_before(self, index: int) -> None:
        self._claim.finish(self._places[index] if index < len(self._places) else self._end)
