"""Records that `send` has accepted in the application's threads, until the loop takes them.

A record is accepted only if the producer, as it stands under the lock, would queue it without a
wait. The loop takes the backlog before it does anything else, so that is still true then. Any other
record crosses to the loop, where the asyncio `send` waits for it or raises.
"""

import weakref
from collections.abc import Callable
from time import time_ns
from typing import Any

from .._producer.core import ProducerCore
from .._records.loops import pack
from .._serialization import Headers
from ._background import background, give_way, lock
from ._delivery import Delivery, Page

_acquire, _release = lock.acquire, lock.release
_record_size = pack.record_size
_FIELDS = 7
_LONGEST = 4 * 2**20
"""The room of one backlog, which bounds how long the loop is busy with it."""


class Backlog:
    def __init__(self, core: ProducerCore, on_error: Callable[[Exception], None]) -> None:
        self._core, self._on_error = core, on_error
        self._transactions = core.transactions
        self._largest = core.accumulator.size_limit - pack.HEADER_SIZE
        self._overhead = core.accumulator.memory.OVERHEAD
        self._fields: list[Any] = []
        """Those of all records in a row: a tuple for each would keep the collector busy."""
        self._count = 0
        self._page: Page | None = None
        self._partition_counts: dict[str, int] = {}
        """Of the topics that have been looked up since the loop last ran."""
        self._room = self._granted = 0

    def add(
        self,
        sender: object,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int | None,
        timestamp: int | None,
        headers: Headers,
        callback: object,
    ) -> Delivery | None:
        """Accept a serialized record with a checked topic and timestamp, or return None."""
        size = _record_size(value, key, headers)
        if timestamp is None:
            timestamp = time_ns() // 1_000_000
        delivery = Delivery()
        try:
            if not _acquire(False):
                give_way()
                _acquire()
            if self._transactions is not None and not self._may_write():
                return None
            if topic not in self._partition_counts and not self._look_up(topic, sender):
                return None
            if partition is not None and not 0 <= partition < self._partition_counts[topic]:
                return None
            if (room := self._room - size - self._overhead) < 0 or size > self._largest:
                return None
            # With no call among these lines, no signal handler can come between them.
            self._room = room
            self._fields += topic, value, key, partition, timestamp, headers, callback
            delivery._page, delivery._index = self._page, self._count  # type: ignore[assignment]
            self._count += 1
            return delivery
        finally:
            try:  # noqa: SIM105
                _release()
            except RuntimeError:  # The wait for the lock was interrupted.
                pass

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
        fields, count, need = iter(self._fields), self._count, self._granted - self._room
        held = weakref.ref(self._page)
        self._fields, self._count, self._page, self._room, self._granted = [], 0, None, 0, 0
        self._partition_counts.clear()
        page = held()  # None if the application has dropped all its deliveries.
        records = zip(*[fields] * _FIELDS, strict=True)
        try:
            kept = self._core.appender.append_admitted(records, count, need, page is not None)
        except Exception as error:
            self._on_error(error)
            return
        if page is not None:
            page.deliveries = kept
