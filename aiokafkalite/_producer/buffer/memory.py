"""The account of `buffer_memory`."""

from ..._records.loops import pack
from ..._runtime.waiting import Signal
from .delivery import Delivery

BATCH_OVERHEAD = 768
"""About what the objects around a batch's bytes take, so that tiny batches are bounded too."""


class BufferMemory:
    """Charges what is allocated, not what is filled, so a record that fits costs no accounting.

    The balance lives in the packer, which charges for callbacks itself.
    """

    def __init__(self, total: int, packer: "pack.Packer[Delivery]") -> None:
        self.total = total
        self.held_by_callbacks = 0
        """The part of what is in use that only running callbacks can free."""
        self.released = Signal()
        self._packer = packer

    @property
    def free(self) -> int:
        return self._packer.free_bytes

    def need(self, record_size: int) -> int:
        """Return the most that queueing a record can take. An empty buffer admits any record."""
        need = record_size + pack.HEADER_SIZE + BATCH_OVERHEAD + pack.CALLBACK_COST
        return need if need < self.total else self.total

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
