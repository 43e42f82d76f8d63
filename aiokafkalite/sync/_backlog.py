"""Records that `send` has accepted in the application's threads, until the loop takes them.

A record is accepted only if the producer, as it stands under the lock, would queue it without a
wait. The loop takes the backlog before it does anything else, so that is still true then. Any other
record crosses to the loop, where the asyncio `send` waits for it or raises.
"""

import weakref
from collections.abc import Callable

from .._producer.core import ProducerCore
from .._records.loops import pack
from ._background import background, give_way, is_idle, lock
from ._delivery import Delivery, Page

_LONGEST = 4 * 2**20
"""The room of one backlog, which bounds how long the loop is busy with it."""


class Backlog(pack.Backlog):
    def __init__(self, core: ProducerCore, on_error: Callable[[Exception], None]) -> None:
        largest = core.accumulator.size_limit - pack.HEADER_SIZE
        overhead = core.accumulator.memory.OVERHEAD
        super().__init__(Delivery, lock, is_idle, give_way, largest, overhead)
        self._core, self._on_error = core, on_error
        self._transactions = core.transactions
        self._granted = 0

    def _may_write(self) -> bool:
        assert self._transactions is not None
        try:
            self._transactions.writable()
        except Exception:  # The loop raises it.
            return False
        return True

    def _look_up(self, name: str, sender: object) -> bool:
        (running := background()).refuse_own_thread()
        if (topic := self._core.topics.get(name)) is None:
            return False
        if self._page is None:
            running.drain_next(self._drain)
            self._page = Page(sender, ())
        if not self._granted:
            self._room = self._granted = min(self._core.admission.room(), _LONGEST)
        self._partition_counts[name] = len(topic.partitions)
        return True

    def _drain(self) -> None:
        if self._page is None:
            return
        fields, need = self._fields, self._granted - self._room
        held = weakref.ref(self._page)
        self._fields, self._count, self._page, self._room, self._granted = [], 0, None, 0, 0
        self._partition_counts.clear()
        page = held()  # None if the application has dropped all its deliveries.
        try:
            kept = self._core.appender.append_admitted(fields, need, page is not None)
        except Exception as error:
            self._on_error(error)
            return
        if page is not None:
            page.deliveries = kept
