"""Records that `send` has accepted in the application's threads, until the loop takes them.

A record is accepted only if the producer, as it stands under the lock, would queue it without a
wait. The loop takes the backlog before it does anything else, so that is still true then. Any other
record crosses to the loop, where the asyncio `send` waits for it or raises.
"""

from collections.abc import Callable
from time import time_ns
from typing import Any

from .._producer.core import ProducerCore
from .._records.loops import pack
from .._serialization import Headers
from ._background import background, give_way, lock
from ._delivery import Delivery

_acquire, _release = lock.acquire, lock.release
_record_size = pack.record_size
_LONGEST = 4 * 2**20
"""The room of one backlog, which bounds how long the loop is busy with it."""


class Backlog:
    def __init__(self, core: ProducerCore, on_error: Callable[[Exception], None]) -> None:
        self._core, self._on_error = core, on_error
        self._transactions = core.transactions
        self._largest = core.accumulator.size_limit - pack.HEADER_SIZE
        self._overhead = core.accumulator.memory.OVERHEAD
        self._records: list[tuple[Any, ...]] = []
        self._deliveries: list[Delivery] = []
        self._partition_counts: dict[str, int] = {}
        """Of the topics that have been looked up since the loop last ran."""
        self._room = self._granted = 0

    def add(
        self,
        delivery: Delivery,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int | None,
        timestamp: int | None,
        headers: Headers,
        callback: object,
    ) -> bool:
        """Accept a serialized record with a checked topic and timestamp, or return False."""
        size = _record_size(value, key, headers)
        if timestamp is None:
            timestamp = time_ns() // 1_000_000
        try:
            if not _acquire(False):
                give_way()
                _acquire()
            if self._transactions is not None and not self._may_write():
                return False
            if topic not in self._partition_counts and not self._look_up(topic):
                return False
            if partition is not None and not 0 <= partition < self._partition_counts[topic]:
                return False
            if (room := self._room - size - self._overhead) < 0 or size > self._largest:
                return False
            # With no call among these lines, no signal handler can come between them.
            self._room = room
            self._records += ((topic, value, key, partition, timestamp, headers, callback),)
            self._deliveries += (delivery,)
            return True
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

    def _look_up(self, name: str) -> bool:
        (running := background()).refuse_own_thread()
        if (topic := self._core.topics.get(name)) is None:
            return False
        if not self._partition_counts:
            running.drain_next(self._drain)
            self._room = self._granted = min(self._core.admission.room(), _LONGEST)
        self._partition_counts[name] = len(topic.partitions)
        return True

    def _drain(self) -> None:
        records, deliveries, need = self._records, self._deliveries, self._granted - self._room
        self._records, self._deliveries, self._room, self._granted = [], [], 0, 0
        self._partition_counts.clear()
        if records:
            try:
                queued = self._core.appender.append_admitted(records, need)
            except Exception as error:
                self._on_error(error)
                return
            for delivery, inner in zip(deliveries, queued, strict=True):
                delivery._inner = inner
