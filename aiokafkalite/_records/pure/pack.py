"""The producer's per-record loop, in Python. `compiled/pack.pyx` is its twin.

The loop knows the common case only: plain types, a known topic and an open batch with room. For
anything else it changes nothing and returns None, and the producer's general path takes over.
That path owns every error message and all waiting.
"""

import struct
from collections.abc import Callable
from threading import get_ident
from time import time_ns
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

HEADER_SIZE = 61
CALLBACK_COST = 96
"""The bytes that a record's callback keeps alive: its handle and two list slots."""

_MAX_TIMESTAMP = 2**63 - 1
_MULTIPLIER = 0x5BD1E995
_MASK = 0xFFFFFFFF
_SHORT_VARINTS = [bytes([number << 1]) for number in range(64)]


def murmur2(data: bytes) -> int:
    """Return Kafka's murmur2 hash of `data` as a signed 32-bit number."""
    length = len(data)
    state = 0x9747B28C ^ length
    for word in struct.unpack_from(f"<{length >> 2}I", data):
        word = word * _MULTIPLIER & _MASK
        state = (state * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _MASK
    if length & 3:
        state = (state ^ int.from_bytes(data[length & ~3 :], "little")) * _MULTIPLIER & _MASK
    state = (state ^ state >> 13) * _MULTIPLIER & _MASK
    state ^= state >> 15
    return state - (state >> 31 << 32)


def _varint(number: int) -> bytes:
    if 0 <= number < 64:
        return _SHORT_VARINTS[number]
    rest = number << 1 ^ number >> 63
    if rest < 0x4000:
        return bytes((rest & 0x7F | 0x80, rest >> 7) if rest > 0x7F else (rest,))
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


def _raw(field: Any) -> bytes | None:
    kind = type(field)
    if kind is bytes or field is None:
        return field  # type: ignore[no-any-return]
    if kind is bytearray:
        return bytes(field)
    if kind is str:
        try:
            return str.encode(field)
        except UnicodeEncodeError:
            pass
    raise TypeError("not a plain field")


def _sized(field: Any) -> bytes:
    raw = _raw(field)
    return b"\x01" if raw is None else _varint(len(raw)) + raw


def _encode_headers(headers: Any) -> bytes:
    if headers is None:
        return b"\x00"
    if type(headers) is dict:
        headers = headers.items()
    elif type(headers) not in (list, tuple):
        raise TypeError("not plain headers")
    parts = [_varint(len(headers))]
    for pair in headers:
        if type(pair) is not tuple or len(pair) != 2 or type(pair[0]) is not str:
            raise TypeError("not plain headers")
        parts += _sized(pair[0]), _sized(pair[1])
    return b"".join(parts)


def record_size(value: object, key: object, headers: object) -> int:
    """Return the size of a record that is first in its batch; TypeError unless all is plain."""
    body = 3 + len(_sized(key)) + len(_sized(value)) + len(_encode_headers(headers))
    return len(_varint(body)) + body


class BatchBuffer:
    """Room for a batch header, then records. `data[:size]` is in use, the rest is capacity."""

    __slots__ = ("base_timestamp", "callbacks", "charge", "count", "data", "max_timestamp", "size")

    def __init__(self) -> None:
        self.data = bytearray(HEADER_SIZE)
        self.size = HEADER_SIZE
        self.count = 0
        self.charge = 0  # The bytes of the packer's `free_bytes` that it has taken.
        self.base_timestamp = 0
        self.max_timestamp = 0
        self.callbacks: list[Any] = []  # Handle, callback, handle, callback ...

    def note_appended(self, size: int, count: int, base_timestamp: int, max_timestamp: int) -> None:
        """Take in the totals after another loop has written records into `data`."""
        self.size, self.count = size, count
        self.base_timestamp, self.max_timestamp = base_timestamp, max_timestamp

    def grow(self, capacity: int) -> None:
        """Enlarge `data` to `capacity` bytes."""
        if capacity > len(self.data):
            self.data += bytes(capacity - len(self.data))


class Handle:
    """A record's place in its batch."""

    __slots__ = ("_batch", "_index", "_timestamp")

    _batch: Any
    _index: int
    _timestamp: int

    def _point_to(self, batch: Any, index: int, timestamp: int) -> None:
        self._batch, self._index, self._timestamp = batch, index, timestamp


class Route:
    """A topic's open batch for each partition, and where its keyless records go."""

    __slots__ = ("open", "sticky", "sticky_bytes")

    def __init__(self) -> None:
        self.open: list[BatchBuffer | None] = []
        self.sticky = -1
        self.sticky_bytes = 0  # What the sticky partition may still take.


HandleT = TypeVar("HandleT", bound=Handle)


Serializer: TypeAlias = tuple[
    dict[type, Callable[[Any], object]],
    Callable[[Any, str, Any], object],
    Callable[[str, Exception], NoReturn],
]
"""How the packer gets the bytes of a key, or of a value.

First come functions of the item alone, by its exact class. Then one for any other item, which also
gets the topic and the headers. The last raises, given the topic, in place of an error of the first.
"""


def _serialize(serializer: Serializer, item: object, topic: str, headers: object) -> object:
    encoders, begin, fail = serializer
    if (encode := encoders.get(type(item))) is None:
        return begin(item, topic, headers)
    try:
        return encode(item)
    except Exception as error:
        fail(topic, error)


class Packer(Generic[HandleT]):
    """Appends records to open batches for as long as its time slice lasts.

    `append` doubles a full batch, up to `batch_size`, if that takes under half of `free_bytes`.
    If a record still finds no room, it returns `make_room(route, partition, fields)`. The partition
    is None for a keyless record. The fields are as for `put`, and may not be plain.
    """

    def __init__(
        self,
        handle_type: type[HandleT],
        routes: dict[str, Any],
        free_bytes: int,
        batch_size: int = 0,
        make_room: Callable[[Any, int | None, Any], HandleT | None] | None = None,
    ) -> None:
        self._batch_size, self._make_room = batch_size, make_room
        self._handle_type = handle_type
        self._routes = routes
        self._slice_end = self._slice_thread = 0
        self._slice_records = 0
        self.free_bytes = free_bytes

    def begin_slice(self, nanoseconds: int, records: int) -> None:
        """Let `append` work until either bound is reached."""
        self._slice_end = time_ns() + nanoseconds
        self._slice_records = records
        self._slice_thread = get_ident()

    def end_slice(self) -> None:
        """Make `append` decline everything."""
        self._slice_records = 0

    def has_slice(self) -> bool:
        """Say whether the time slice still lasts."""
        return self._slice_records > 0 and time_ns() < self._slice_end

    def append(
        self,
        topic: object,
        value: object,
        key: object,
        partition: object,
        timestamp: object,
        headers: object,
        callback: object,
    ) -> HandleT | None:
        """Choose the record's partition and append it there, or decline with None."""
        now = time_ns()
        if (route := self._route(topic, now)) is None:
            return None
        return self._append(route, now, value, key, partition, timestamp, headers, callback)

    def append_all(self, fields: list[Any], start: int, handles: list[HandleT] | None) -> int:
        """Append the records whose seven arguments stand in a row in `fields`, from `start` on.

        Return where it stopped: at the end, or at a record that it declines.
        """
        while 0 <= start <= len(fields) - 7:
            if (handle := self.append(*fields[start : start + 7])) is None:
                break
            if handles is not None:
                handles.append(handle)
            start += 7
        return start

    def serializing(self, keys: Serializer | None, values: Serializer | None) -> Callable[..., Any]:
        """Return an `append` that first serializes the key and the value.

        So that none is called twice, it may also decline with a pair: what the serializers gave
        for the key and the value, or `...` where none was called.
        """

        def append(topic: Any, value: Any, key: Any, *rest: Any) -> Any:
            now, headers = time_ns(), rest[2]
            if (route := self._route(topic, now)) is None:
                return None
            try:
                _encode_headers(headers)
            except TypeError:
                return None
            raw_key: object = ...
            raw_value: object = ...
            if keys is not None and key is not None:
                key = raw_key = _serialize(keys, key, topic, headers)
                if type(key) is not bytes:
                    return raw_key, raw_value
            if values is not None and value is not None:
                value = raw_value = _serialize(values, value, topic, headers)
                if type(value) is not bytes:
                    return raw_key, raw_value
            handle = None
            if self._slice_records > 0 and route.open:  # A serializer may have done anything.
                handle = self._append(route, now, value, key, *rest)
            return (raw_key, raw_value) if handle is None else handle

        return append

    def _route(self, topic: object, now: int) -> Route | None:
        if self._slice_records <= 0 or now >= self._slice_end or type(topic) is not str:
            return None
        if get_ident() != self._slice_thread:  # A slice belongs to the thread that began it.
            return None
        route = self._routes.get(topic)
        return route if route is not None and route.open else None

    def _append(
        self,
        route: Route,
        now: int,
        value: object,
        key: object,
        partition: object,
        timestamp: object,
        headers: object,
        callback: object,
    ) -> HandleT | None:
        is_sticky = partition is None and key is None
        if is_sticky:
            partition = route.sticky if route.sticky_bytes > 0 else -1
        elif partition is None:
            try:
                partition = (murmur2(_raw(key) or b"") & 0x7FFFFFFF) % len(route.open)
            except TypeError:
                return None
        if type(partition) is not int:
            return None
        is_known = 0 <= partition < len(route.open)
        if not is_known and not is_sticky:
            return None
        if callback is not None and (self.free_bytes < CALLBACK_COST or not callable(callback)):
            return None
        if timestamp is None:
            timestamp = now // 1_000_000
        if type(timestamp) is not int or not 0 <= timestamp <= _MAX_TIMESTAMP:
            return None
        if is_known and (batch := route.open[partition]) is not None:
            before = batch.size
            handle = self._put(batch, value, key, timestamp, headers, callback, may_grow=True)
            if handle is not None:
                if is_sticky:
                    route.sticky_bytes -= batch.size - before
                return handle
        if self._make_room is None:
            return None
        fields = value, key, timestamp, headers, callback
        return self._make_room(route, None if is_sticky else partition, fields)

    def put(
        self,
        batch: BatchBuffer,
        value: object,
        key: object,
        timestamp: object,
        headers: object,
        callback: object,
    ) -> HandleT | None:
        """Append to `batch`, in a time slice or not. None unless the record is plain and fits."""
        return self._put(batch, value, key, timestamp, headers, callback, may_grow=False)

    def _grow(self, batch: BatchBuffer, needed: int) -> bool:
        capacity = len(batch.data)
        extra = min(max(needed, 2 * capacity), self._batch_size) - capacity
        if needed > self._batch_size or 2 * extra + CALLBACK_COST > self.free_bytes:
            return False
        batch.grow(capacity + extra)
        batch.charge += extra
        self.free_bytes -= extra
        return True

    def _put(
        self,
        batch: BatchBuffer,
        value: object,
        key: object,
        timestamp: object,
        headers: object,
        callback: object,
        *,
        may_grow: bool,
    ) -> HandleT | None:
        if timestamp is None:
            timestamp = time_ns() // 1_000_000
        if type(timestamp) is not int or not 0 <= timestamp <= _MAX_TIMESTAMP:
            return None
        index = batch.count
        delta = _varint(timestamp - batch.base_timestamp if index else 0)
        try:
            fields = _sized(key), _sized(value), _encode_headers(headers)
        except TypeError:
            return None
        body = b"".join((b"\x00", delta, _varint(index), *fields))
        record = _varint(len(body)) + body
        end = batch.size + len(record)
        if end > len(batch.data) and not (may_grow and self._grow(batch, end)):
            return None
        batch.data[batch.size : end] = record
        batch.size = end
        batch.count = index + 1
        if not index:
            batch.base_timestamp = timestamp
        if timestamp > batch.max_timestamp:
            batch.max_timestamp = timestamp
        self._slice_records -= 1
        handle = self._handle_type()
        handle._batch = batch
        handle._index = index
        handle._timestamp = timestamp
        if callback is not None:
            batch.callbacks += handle, callback
            self.free_bytes -= CALLBACK_COST
        return handle


class Backlog:
    """The step of a blocking `send`. Its subclass in `sync/_backlog.py` has the rest."""

    def __init__(
        self,
        delivery_type: type,
        lock: Any,
        is_idle: bytearray,
        give_way: Any,
        largest: int,
        overhead: int,
    ) -> None:
        self._delivery_type, self._lock, self._give_way = delivery_type, lock, give_way
        self._largest, self._overhead = largest, overhead
        self._fields: list[Any] = []  # Of all records in a row, to spare the collector.
        self._partition_counts: dict[str, int] = {}  # Of the topics looked up for this backlog.
        self._page: Any = None
        self._transactions: Any = None
        self._count = self._room = 0

    def add(
        self,
        sender: object,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int | None,
        timestamp: int | None,
        headers: object,
        callback: object,
    ) -> Any:
        """Accept a serialized record with checked, immutable fields, or return None."""
        size = record_size(value, key, headers)
        if timestamp is None:
            timestamp = time_ns() // 1_000_000
        delivery = self._delivery_type()
        try:
            if not self._lock.acquire(False):
                self._give_way()
                self._lock.acquire()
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
            delivery._page, delivery._index = self._page, self._count
            self._count += 1
            return delivery
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:  # The wait for the lock was interrupted.
                pass

    def _may_write(self) -> bool:
        raise NotImplementedError

    def _look_up(self, name: str, sender: object) -> bool:
        raise NotImplementedError
