"""The delay and the bandwidth of one direction of a connection."""

import asyncio
import time
from typing import NamedTuple

_PIECES_A_SECOND = 50


class Speed(NamedTuple):
    round_trip: float = 0.0
    bytes_per_second: float | None = None
    buffered: bool = False


class Wire:
    """`speed()` is asked at each step, so that a change reaches what is already under way."""

    def __init__(self, speed):
        self._speed = speed
        self._free_at = 0.0

    async def travel(self, since):
        """Wait until what set out at `since` has arrived. Messages travel side by side."""
        if (pause := since + self._speed().round_trip / 2 - time.monotonic()) > 0:
            await asyncio.sleep(pause)

    async def take(self, size):
        """Wait for the bandwidth to carry a piece of `size` bytes, and return the piece's size."""
        rate = self._speed().bytes_per_second
        if rate is None:
            return size
        size = min(size, max(1, int(rate / _PIECES_A_SECOND)))
        # A late wake-up is made up for, but idle time is not saved up.
        self._free_at = max(self._free_at, time.monotonic() - 1 / _PIECES_A_SECOND) + size / rate
        await asyncio.sleep(self._free_at - time.monotonic())
        return size
