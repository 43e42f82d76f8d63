"""Which queues the sender has to look at, by leader. No I/O and no clock.

A queue is listed by the event that may have given it something to send, and is unlisted when the
sender takes a batch from it or finds it blocked. So no event walks queues that it did not touch.
"""

from ..._runtime.waiting import NEVER
from .queues import PartitionQueue


class LeaderQueues:
    """One broker's listed queues, each group in the order of listing."""

    __slots__ = ("due", "lingering", "lingering_since")

    def __init__(self) -> None:
        self.due: dict[PartitionQueue, None] = {}
        self.lingering: dict[PartitionQueue, None] = {}
        self.lingering_since = NEVER
        """No lingering batch is older."""

    def add_due(self, queue: PartitionQueue) -> None:
        self.due[queue] = None
        self.lingering.pop(queue, None)

    def add_lingering(self, queue: PartitionQueue, since: float) -> None:
        if not self.lingering or since < self.lingering_since:
            self.lingering_since = since
        self.lingering[queue] = None
        self.due.pop(queue, None)

    def end_lingering(self) -> None:
        if self.lingering:
            self.due.update(self.lingering)
            self.lingering.clear()

    def remove(self, queue: PartitionQueue) -> None:
        self.due.pop(queue, None)
        self.lingering.pop(queue, None)
