"""Takes a record from `send` into a batch: serialize, partition, append.

The packer serializes and appends a plain record that need not wait. All other records go
through `RecordAppender.send`, which owns every error message and every wait.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

from .._arguments import check_topic
from .._config.producer import ProducerSettings
from .._records.loops import pack
from .._runtime.lifecycle import Core, Lifecycle, State
from .._runtime.waiting import clock
from .._serialization import Headers
from ..errors import ArgumentTypeError, RecordTooLargeError
from .arguments import (
    invalid_partition,
    listed,
    one_for_each,
    plain_headers,
    plain_int,
    plain_timestamp,
)
from .buffer.accumulator import RecordAccumulator
from .buffer.admission import Admission
from .buffer.delivery import Callback, Delivery
from .buffer.metadata import ProducerMetadata
from .hooks import NO_HOOKS, Hooks, choose_partition
from .transactions.manager import TransactionManager

if TYPE_CHECKING:
    from .columns import TableAppender


class RecordAppender:
    def __init__(
        self,
        topics: ProducerMetadata,
        admission: Admission,
        accumulator: RecordAccumulator,
        transactions: TransactionManager | None,
        lifecycle: Lifecycle[Core],
        settings: ProducerSettings,
        hooks: Hooks,
    ) -> None:
        self._topics, self._admission, self._accumulator = topics, admission, accumulator
        self._transactions, self._lifecycle, self._settings = transactions, lifecycle, settings
        self._now = clock()
        packer = accumulator.packer
        self._try_serialized = self._in_transaction(packer.append)
        self.try_append: Callable[..., Any] = self._try_serialized
        """Appends a record if that needs no wait, or else returns the `begun` for `send`."""
        if hooks.partitioner is not None:
            self.try_append = lambda *record: None
        elif hooks.has_any:
            serializing = packer.serializing(hooks.keys.for_packer, hooks.values.for_packer)
            self.try_append = self._in_transaction(serializing)

    async def send(
        self,
        hooks: Hooks,
        topic: str,
        value: object,
        key: object,
        partition: int | None,
        timestamp: int | None,
        headers: Any,
        callback: Callback | None,
        begun: tuple[Any, Any] | None = None,
    ) -> Delivery:
        """`begun` has what the packer got from the serializers of the key and the value."""
        if self._lifecycle.state is not State.RUNNING:
            self._check_may_send()
        transactions, partitioner = self._transactions, hooks.partitioner
        scope = transactions.writable() if transactions else None
        known = self._topics.get(topic) if type(topic) is str else None
        if known is None:
            topic = check_topic(topic)
        headers = () if headers is None else plain_headers(headers)

        raw_key, raw_value = begun or (..., ...)
        if raw_key is ...:
            raw_key = None if key is None else hooks.keys.begin(key, topic, headers)
        if raw_key is not None and type(raw_key) is not bytes:
            raw_key, known = await hooks.keys.finish(raw_key, topic), None
        if raw_value is ...:
            raw_value = hooks.values.begin(value, topic, headers)
        if raw_value is not None and type(raw_value) is not bytes:
            raw_value, known = await hooks.values.finish(raw_value, topic), None

        if partition is None and partitioner is not None and known is not None:
            partition = choose_partition(partitioner, known, key, raw_key, value, raw_value)
        if transactions:
            transactions.writable(scope)
        if hooks.has_any and (partition is not None or partitioner is None):
            append = self._accumulator.packer.append
            delivery = append(topic, raw_value, raw_key, partition, timestamp, headers, callback)
            if delivery is not None:
                return delivery

        # The packer has declined it, so the record is checked here, and may have to wait.
        self._check_may_send()
        known = known or self._topics.get(topic)
        if callback is not None and not callable(callback):
            raise ArgumentTypeError(f"callback must be callable, not {type(callback).__name__}")
        timestamp = None if timestamp is None else plain_timestamp(timestamp)
        size = self._checked_size(topic, pack.record_size(raw_value, raw_key, headers))
        if partition is not None:
            partition = plain_int(partition, "partition")
            if known is not None and partition >= len(known.partitions):
                await self._topics.refresh()
                known = None
        need = self._accumulator.memory.need(size)
        if known is None or not self._admission.admits(need):
            self._check_may_send()
            known = await self._topics.admit(topic, need)
            self._check_may_send()
            if transactions:
                transactions.writable(scope)
        if partition is None and partitioner is not None:  # It has had to wait for the topic.
            partition = choose_partition(partitioner, known, key, raw_key, value, raw_value)
        elif partition is not None and not 0 <= partition < len(known.partitions):
            raise invalid_partition(f"partition is {partition}", topic, len(known.partitions))
        fields = raw_value, raw_key, timestamp, headers, callback
        return self._accumulator.append(known, partition, size, fields, self._now())

    async def send_many(
        self,
        hooks: Hooks,
        topic: str,
        values: Any,
        keys: Any,
        headers: Any,
        timestamps: Any,
        partition: int | None,
        read_headers: Callable[[Any], Headers] = plain_headers,
    ) -> list[Delivery]:
        """Take all the records through each of the same steps before the next."""
        self._check_may_send()
        transactions = self._transactions
        scope = transactions.writable() if transactions else None
        topic = check_topic(topic)
        raw_values = values = listed(values, "values")
        count = len(values)
        raw_keys = keys = [None] * count if keys is None else one_for_each(keys, "keys", count)
        if headers is None:
            headers = repeat(read_headers(None))
        else:
            headers = list(map(read_headers, one_for_each(headers, "headers", count)))
        if timestamps is None:
            timestamps = repeat(None)
        else:
            timestamps = one_for_each(timestamps, "timestamps_ms", count)
            timestamps = [None if each is None else plain_timestamp(each) for each in timestamps]
        if partition is not None:
            partition = plain_int(partition, "partition")
        if not values:
            return []
        if hooks.has_any or not {*map(type, keys), *map(type, values)} <= {bytes, type(None)}:
            raw_keys = await hooks.keys.all(keys, topic, headers)
            raw_values = await hooks.values.all(values, topic, headers)
        self._checked_size(topic, max(map(pack.record_size, raw_values, raw_keys, headers)))
        partitions: Iterable[int | None] = repeat(partition)  # `send` checks it with the first.
        if partition is None and hooks.partitioner is not None:
            self._check_may_send()  # Serializing may have outlasted the producer.
            known = self._topics.get(topic) or await self._topics.admit(topic, 0)
            choose = partial(choose_partition, hooks.partitioner, known)
            partitions = list(map(choose, keys, raw_keys, values, raw_values))
        if transactions:
            transactions.writable(scope)
        try_append = self._try_serialized
        deliveries: list[Delivery] = []
        records = zip(raw_values, raw_keys, partitions, timestamps, headers, strict=False)
        try:
            for value, key, partition, time, pairs in records:
                deliveries.append(
                    try_append(topic, value, key, partition, time, pairs, None)
                    or await self.send(NO_HOOKS, topic, value, key, partition, time, pairs, None)
                )
        except Exception as error:
            error.add_note(f"send_many had queued {len(deliveries)} of {len(raw_values)} records")
            raise
        return deliveries

    def for_table(self, hooks: Hooks, topic: str, table: object) -> "TableAppender":
        from .columns import GeneralPath, TableAppender  # Few programs need Arrow.

        path = GeneralPath(self._check_may_send, self._checked_size, partial(self.send, NO_HOOKS))
        parts = self._topics, self._accumulator, self._transactions
        return TableAppender(path, *parts, hooks.partitioner, topic, table)

    def _in_transaction(self, append: Callable[..., Any]) -> Callable[..., Any]:
        if (transactions := self._transactions) is None:
            return append

        def checked(*record: Any) -> Any:
            transactions.writable()
            return append(*record)

        return checked

    def append_admitted(self, row: list[Any], need: int, keeps: bool) -> list[Delivery]:
        """Append serialized and checked records, for which `Admission.room` has `need` bytes.

        `row` is as for `Packer.append_all`. Their deliveries are returned only if it `keeps` them.
        """
        accumulator, packer, start = self._accumulator, self._accumulator.packer, 0
        deliveries: list[Delivery] = []
        accumulator.memory.take(need)  # Or the first batches would grow into the room of the rest.
        packer.begin_slice(2**60, len(row))
        try:
            while (at := packer.append_all(row, start, deliveries if keeps else None)) < len(row):
                start = at + 7
                topic, value, key, partition, timestamp, headers, callback = row[at:start]
                size = pack.record_size(value, key, headers)
                fields = value, key, timestamp, headers, callback
                known = accumulator.topics[topic]
                delivery = accumulator.append(known, partition, size, fields, self._now())
                if keeps:
                    deliveries.append(delivery)
        finally:
            packer.end_slice()
            accumulator.memory.release(need)
        return deliveries

    def _checked_size(self, topic: str, size: int) -> int:
        if pack.HEADER_SIZE + size > (limit := self._accumulator.size_limit):
            is_request = limit == self._settings["max_request_size"]
            raise RecordTooLargeError(
                f"A record for {topic!r} takes {pack.HEADER_SIZE + size} bytes before compression, "
                f"and {'max_request_size' if is_request else 'buffer_memory'} is {limit}: "
                "shrink the record, or raise that setting"
            )
        return size

    def _check_may_send(self) -> None:
        is_spared = self._admission.spares_callbacks and self._accumulator.callbacks.is_caller
        self._lifecycle.running(allow_stopping=is_spared)
