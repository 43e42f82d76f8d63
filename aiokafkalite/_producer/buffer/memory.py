"""The account of `buffer_memory`."""

import contextlib

from ..._records.loops import pack
from ..._runtime.waiting import Signal
from .delivery import Delivery, ProducerBatch

BATCH_OVERHEAD = 768
"""About what the objects around a batch's bytes take, so that tiny batches are bounded too."""
# The allocator gives large blocks back to the system, which must then clear fresh pages for the
# next. So the buffers of full batches are kept: about as many as a few brokers have in flight.
_LEAST_SPARE_BYTES = 32 * 1024
_MOST_SPARE_BYTES = 8 * 2**20


class BufferMemory:
    """Charges what is allocated, not what is filled, so a record that fits costs no accounting.

    The balance lives in the packer, which charges for callbacks itself.
    """

    OVERHEAD = pack.HEADER_SIZE + BATCH_OVERHEAD + pack.CALLBACK_COST
    """The most that queueing a record can take beyond its size."""

    def __init__(self, total: int, packer: "pack.Packer[Delivery]", batch_size: int) -> None:
        self.total = total
        self.held_by_callbacks = 0
        """The part of what is in use that only running callbacks can free."""
        self.released = Signal()
        self._packer, self._batch_size = packer, batch_size
        self._spares: list[bytearray] = []

    @property
    def free(self) -> int:
        return self._packer.free_bytes

    def need(self, record_size: int) -> int:
        """Return the most that queueing a record can take. An empty buffer admits any record."""
        need = record_size + self.OVERHEAD
        return need if need < self.total else self.total

    def allocate(self, batch: ProducerBatch, needed: int, wished: int) -> None:
        """Give a new batch its first room."""
        packer = self._packer
        packer.free_bytes -= BATCH_OVERHEAD
        if self._spares:
            is_full_size = needed <= self._batch_size <= min(2 * wished, packer.free_bytes // 2)
            if is_full_size:
                batch.begin_in(self._spares.pop(), BATCH_OVERHEAD + self._batch_size)
                batch.grow(self._batch_size)
                packer.free_bytes -= self._batch_size
                return
            del self._spares[max(packer.free_bytes - needed, 0) // self._batch_size :]
        batch.begin_in(batch.data, BATCH_OVERHEAD + pack.HEADER_SIZE)
        packer.free_bytes -= pack.HEADER_SIZE
        self.grow(batch, needed, wished)

    def grow(self, batch: ProducerBatch, needed: int, wished: int) -> None:
        """Allocate ahead of need only from a share of what is free: others need it too."""
        packer, capacity = self._packer, len(batch.data)
        wished = min(wished, self._batch_size, capacity + packer.free_bytes // 2)
        extra = (needed if needed > wished else wished) - capacity
        batch.reserve(extra)
        packer.free_bytes -= extra

    def recycle(self, data: bytearray) -> None:
        """Take back the bytes of a batch, which nobody will read or write any more."""
        size = self._batch_size
        if _LEAST_SPARE_BYTES <= size < 2 * len(data) <= 2 * size:
            room = min(_MOST_SPARE_BYTES, self._packer.free_bytes)
            if (len(self._spares) + 1) * size <= room:
                with contextlib.suppress(BufferError):  # A transport has yet to let go of it.
                    data.pop()
                    self._spares.append(data)

    def take(self, size: int) -> None:
        self._packer.free_bytes -= size

    def release(self, size: int) -> None:
        self._packer.free_bytes += size
        self.released.notify()

    def hold_for_callbacks(self, size: int) -> None:
        self.held_by_callbacks += size

    def release_from_callbacks(self, size: int) -> None:
        self.held_by_callbacks -= size
        self.release(size)
