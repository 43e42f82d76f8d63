# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: binding=False
# cython: freethreading_compatible=True
"""The producer's per-record loop, compiled. `pure/pack.py` is its twin and has the contracts.

Only exact built-in types are read, so no user code runs between measuring a record and copying it.
Without a GIL another thread could change a mutable one meanwhile, so there those are declined.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport time_ns
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from . import require

cdef extern from *:
    """
    #define new_instance(kind, arguments) ((kind)->tp_new((kind), (arguments), NULL))
    #ifdef __GNUC__
    #define prefetch(base, offset) __builtin_prefetch((void*)((uintptr_t)(base) + (offset)), 1, 2)
    #else
    #define prefetch(base, offset)
    #endif
    #ifdef Py_GIL_DISABLED
    #define HAS_GIL 0
    #else
    #define HAS_GIL 1
    #endif
    """
    bint HAS_GIL
    object new_instance(PyTypeObject* kind, tuple arguments)
    void prefetch(const void* base, Py_ssize_t offset)
    bint PyUnicode_IS_COMPACT_ASCII(object text)
    PyObject** PySequence_Fast_ITEMS(object sequence)
    Py_ssize_t PySequence_Fast_GET_SIZE(object sequence)
    Py_ssize_t Py_REFCNT(PyObject* instance)

cdef enum:
    _HEADER_SIZE = 61
    _CALLBACK_COST = 96
    _MULTIPLIER = 0x5BD1E995

HEADER_SIZE = _HEADER_SIZE
CALLBACK_COST = _CALLBACK_COST


cdef struct Span:
    const char* start
    Py_ssize_t length  # -1 for null


cdef inline uint32_t _murmur2(const uint8_t* data, Py_ssize_t length) noexcept:
    cdef uint32_t state = 0x9747B28CU ^ <uint32_t>length
    cdef uint32_t word
    while length >= 4:
        word = data[0] | <uint32_t>data[1] << 8 | <uint32_t>data[2] << 16 | <uint32_t>data[3] << 24
        word *= <uint32_t>_MULTIPLIER
        word ^= word >> 24
        state = state * <uint32_t>_MULTIPLIER ^ word * <uint32_t>_MULTIPLIER
        data += 4
        length -= 4
    if length == 3:
        state ^= <uint32_t>data[2] << 16
    if length >= 2:
        state ^= <uint32_t>data[1] << 8
    if length >= 1:
        state = (state ^ data[0]) * <uint32_t>_MULTIPLIER
    state = (state ^ state >> 13) * <uint32_t>_MULTIPLIER
    return state ^ state >> 15


def murmur2(bytes data not None):
    return <int32_t>_murmur2(<const uint8_t*>PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline uint64_t _zigzag(int64_t number) noexcept:
    return <uint64_t>number << 1 ^ <uint64_t>(number >> 63)


cdef inline Py_ssize_t _varint_size(int64_t number) noexcept:
    cdef uint64_t rest = _zigzag(number)
    cdef Py_ssize_t size = 1
    while rest > 0x7F:
        rest >>= 7
        size += 1
    return size


cdef inline uint8_t* _write_varint(uint8_t* out, int64_t number) noexcept:
    cdef uint64_t rest = _zigzag(number)
    while rest > 0x7F:
        out[0] = <uint8_t>(rest | 0x80)
        out += 1
        rest >>= 7
    out[0] = <uint8_t>rest
    return out + 1


cdef inline int _read(object field, Span* span) except -1:
    """Point `span` at the field's bytes. Return whether the field is plain."""
    if type(field) is bytes:
        span.start = PyBytes_AS_STRING(field)
        span.length = PyBytes_GET_SIZE(field)
    elif field is None:
        span.start = NULL
        span.length = -1
    elif type(field) is str:
        if PyUnicode_IS_COMPACT_ASCII(field):
            span.start = <const char*>PyUnicode_DATA(field)
            span.length = PyUnicode_GET_LENGTH(field)
            return True
        try:
            span.start = PyUnicode_AsUTF8AndSize(field, &span.length)
        except UnicodeEncodeError:
            return False
    elif type(field) is bytearray and HAS_GIL:
        span.start = PyByteArray_AS_STRING(field)
        span.length = PyByteArray_GET_SIZE(field)
    else:
        return False
    return True


cdef inline Py_ssize_t _span_size(Span span) noexcept:
    return _varint_size(span.length) + (span.length if span.length > 0 else 0)


cdef inline uint8_t* _write_span(uint8_t* out, Span span) noexcept:
    out = _write_varint(out, span.length)
    if span.length <= 0:
        return out
    memcpy(out, span.start, span.length)
    return out + span.length


cdef inline Py_ssize_t _header(object name, object value, uint8_t* out) except -1:
    cdef Span name_span, value_span
    if type(name) is not str or not _read(name, &name_span) or not _read(value, &value_span):
        return 0
    if out != NULL:
        _write_span(_write_span(out, name_span), value_span)
    return _span_size(name_span) + _span_size(value_span)


cdef Py_ssize_t _headers(object headers, uint8_t* out) except -1:
    """Return the headers' size, or 0 unless they are plain. Write them too, given `out`."""
    cdef Py_ssize_t size, step, count, index
    cdef PyObject** pair
    if not HAS_GIL and type(headers) is not tuple:
        return 0
    if type(headers) is dict:
        count = len(<dict>headers)
    elif type(headers) is list or type(headers) is tuple:
        count = PySequence_Fast_GET_SIZE(headers)
    else:
        return 0
    size = _varint_size(count)
    if out != NULL:
        _write_varint(out, count)
    if type(headers) is dict:
        for name, value in (<dict>headers).items():
            step = _header(name, value, out + size if out != NULL else out)
            if not step:
                return 0
            size += step
        return size
    for index in range(count):
        item = <object>PySequence_Fast_ITEMS(headers)[index]
        if type(item) is not tuple or len(<tuple>item) != 2:
            return 0
        pair = PySequence_Fast_ITEMS(item)
        step = _header(<object>pair[0], <object>pair[1], out + size if out != NULL else out)
        if not step:
            return 0
        size += step
    return size


cdef inline int64_t _natural(object number) except -2:
    """Return a plain int from 0 to 2**63 - 1, or else -1."""
    cdef int overflow
    cdef int64_t result
    if type(number) is not int:
        return -1
    result = PyLong_AsLongLongAndOverflow(number, &overflow)
    return result if result >= 0 else -1


def record_size(value, key, headers):
    return _record_size(value, key, 1 if headers is None else _headers(headers, NULL))


cdef inline Py_ssize_t _record_size(value, key, Py_ssize_t headers_size) except -1:
    cdef Span key_span, value_span
    cdef Py_ssize_t body = headers_size
    if not body or not _read(key, &key_span) or not _read(value, &value_span):
        raise TypeError("not a plain record")
    body += 3 + _span_size(key_span) + _span_size(value_span)
    return _varint_size(body) + body


cdef class BatchBuffer:
    cdef public bytearray data
    cdef public list callbacks
    cdef public Py_ssize_t charge
    cdef readonly Py_ssize_t size, count
    cdef readonly int64_t base_timestamp, max_timestamp

    def __cinit__(self):
        self.data = bytearray(_HEADER_SIZE)
        self.size = _HEADER_SIZE
        self.callbacks = []

    def note_appended(self, Py_ssize_t size, Py_ssize_t count, base_timestamp, max_timestamp):
        if not self.size <= size <= len(self.data):
            raise ValueError("the records do not lie in the batch")
        self.size, self.count = size, count
        self.base_timestamp, self.max_timestamp = base_timestamp, max_timestamp

    def grow(self, Py_ssize_t capacity):
        # The new room is not cleared: only data[:size] ever leaves the buffer.
        if capacity > len(self.data):
            PyByteArray_Resize(self.data, capacity)


cdef class Handle:
    cdef readonly object _batch
    cdef readonly Py_ssize_t _index
    cdef readonly int64_t _timestamp

    def _point_to(self, batch, index, timestamp):
        self._batch, self._index, self._timestamp = batch, index, timestamp


cdef class Route:
    cdef readonly list open
    cdef public Py_ssize_t sticky, sticky_bytes

    def __cinit__(self):
        self.open = []
        self.sticky = -1


@cython.final
cdef class Packer:
    cdef type _handle_type
    cdef dict _routes
    cdef Handle _spare
    cdef int64_t _slice_end, _slice_records
    cdef unsigned long _slice_thread
    cdef Py_ssize_t _batch_size
    cdef object _make_room
    cdef public int64_t free_bytes

    def __cinit__(
        self,
        type handle_type not None,
        dict routes not None,
        int64_t free_bytes,
        Py_ssize_t batch_size=0,
        make_room=None,
    ):
        if not issubclass(handle_type, Handle):
            raise TypeError("handle_type must derive from Handle")
        self._handle_type = handle_type
        self._routes = routes
        self.free_bytes = free_bytes
        self._batch_size = batch_size
        self._make_room = make_room

    def begin_slice(self, int64_t nanoseconds, int64_t records):
        self._slice_end = time_ns() + nanoseconds
        self._slice_records = records
        self._slice_thread = PyThread_get_thread_ident()

    def end_slice(self):
        self._slice_records = 0
        self._spare = None

    def has_slice(self):
        return self._slice_records > 0 and time_ns() < self._slice_end

    def append(self, topic, value, key, partition, timestamp, headers, callback, /):
        cdef int64_t now = time_ns()
        cdef Route route = self._route(topic, now)
        if route is None:
            return None
        return self._append(route, now, value, key, partition, timestamp, headers, callback)

    def append_all(self, list fields not None, Py_ssize_t start, list handles):
        cdef int64_t now = time_ns()
        cdef Route route
        while 0 <= start <= len(fields) - 7:
            route = self._route(fields[start], now)
            if route is None:
                break
            handle = self._append(
                route,
                now,
                fields[start + 1],
                fields[start + 2],
                fields[start + 3],
                fields[start + 4],
                fields[start + 5],
                fields[start + 6],
            )
            if handle is None:
                break
            if handles is not None:
                handles.append(handle)
            handle = None  # It is used again unless it is held.
            start += 7
        return start

    def serializing(self, keys, values):
        return Serializing(self, keys, values).append

    cdef inline Route _route(self, topic, int64_t now):
        cdef Route route
        if self._slice_records <= 0 or now >= self._slice_end or type(topic) is not str:
            return None
        if PyThread_get_thread_ident() != self._slice_thread:
            return None
        route = self._routes.get(topic)
        if route is None or not route.open:
            return None
        return route

    cdef inline object _append(
        self, Route route, int64_t now, value, key, partition, timestamp, headers, callback
    ):
        cdef int64_t index
        cdef Span key_span
        cdef BatchBuffer batch
        cdef Py_ssize_t before
        cdef uint32_t hashed
        if partition is not None:
            index = _natural(partition)
        elif key is None:
            index = route.sticky if route.sticky_bytes > 0 else -1
        elif _read(key, &key_span):
            hashed = _murmur2(<const uint8_t*>key_span.start, key_span.length) & 0x7FFFFFFFU
            index = hashed % <uint32_t>len(route.open)
        else:
            return None
        if not (0 <= index < len(route.open) or (partition is None and key is None)):
            return None
        if callback is not None and (self.free_bytes < _CALLBACK_COST or not callable(callback)):
            return None
        now = now // 1_000_000 if timestamp is None else _natural(timestamp)
        batch = route.open[index] if 0 <= index < len(route.open) else None
        if batch is not None:
            before = batch.size
            handle = self._put(batch, value, key, now, headers, callback, True)
            if handle is not None:
                if partition is None and key is None:
                    route.sticky_bytes -= batch.size - before
                return handle
        if self._make_room is None or now < 0:
            return None
        chosen = None if partition is None and key is None else index
        return self._make_room(route, chosen, (value, key, now, headers, callback))

    def put(self, BatchBuffer batch not None, value, key, timestamp, headers, callback, /):
        cdef int64_t when = time_ns() // 1_000_000 if timestamp is None else _natural(timestamp)
        return self._put(batch, value, key, when, headers, callback, False)

    cdef bint _grow(self, BatchBuffer batch, Py_ssize_t needed) except -1:
        cdef Py_ssize_t capacity = len(batch.data)
        cdef Py_ssize_t extra = min(max(needed, 2 * capacity), self._batch_size) - capacity
        if needed > self._batch_size or 2 * extra + _CALLBACK_COST > self.free_bytes:
            return False
        PyByteArray_Resize(batch.data, capacity + extra)
        batch.charge += extra
        self.free_bytes -= extra
        return True

    cdef inline Handle _handle(self):
        """Reuse the last handle if its caller has dropped it, as in fire and forget."""
        cdef Handle handle = self._spare
        if handle is None or Py_REFCNT(<PyObject*>handle) != 2:
            handle = <Handle>new_instance(<PyTypeObject*>self._handle_type, ())
            self._spare = handle
        handle._batch = None
        return handle

    cdef inline Handle _put(
        self, BatchBuffer batch, value, key, int64_t timestamp, headers, callback, bint may_grow
    ):
        # Allocating and freeing can run user code: do them before measuring.
        cdef Handle handle = self._handle()
        cdef Span key_span, value_span
        cdef Py_ssize_t body, end
        cdef int64_t delta
        cdef uint8_t* out
        body = 1 if headers is None else _headers(headers, NULL)
        if timestamp < 0 or not body or not _read(key, &key_span) or not _read(value, &value_span):
            return None
        delta = timestamp - batch.base_timestamp if batch.count else 0
        body += 1 + _varint_size(delta) + _varint_size(batch.count)
        body += _span_size(key_span) + _span_size(value_span)
        end = batch.size + _varint_size(body) + body
        if end > len(batch.data) and not (may_grow and self._grow(batch, end)):
            return None

        out = _write_varint(<uint8_t*>PyByteArray_AS_STRING(batch.data) + batch.size, body)
        out[0] = 0
        out = _write_varint(_write_varint(out + 1, delta), batch.count)
        out = _write_span(_write_span(out, key_span), value_span)
        if headers is None:
            out[0] = 0
        else:
            _headers(headers, out)

        # The processor cannot foresee writes to a thousand batches in turn. This never faults.
        prefetch(PyByteArray_AS_STRING(batch.data), end + 64)
        prefetch(PyByteArray_AS_STRING(batch.data), end + 128)
        prefetch(PyByteArray_AS_STRING(batch.data), end + 192)

        handle._batch = batch
        handle._index = batch.count
        handle._timestamp = timestamp
        if not batch.count:
            batch.base_timestamp = timestamp
        if timestamp > batch.max_timestamp:
            batch.max_timestamp = timestamp
        batch.size = end
        batch.count += 1
        self._slice_records -= 1
        if callback is not None:
            batch.callbacks.append(handle)
            batch.callbacks.append(callback)
            self.free_bytes -= _CALLBACK_COST
        return handle


@cython.final
cdef class _Field:
    cdef dict encoders
    cdef object begin, fail

    def __cinit__(self, serializer):
        self.encoders, self.begin, self.fail = serializer

    cdef inline object serialize(self, item, topic, headers):
        encode = self.encoders.get(type(item))
        if encode is None:
            return self.begin(item, topic, headers)
        try:
            return encode(item)
        except Exception as error:
            self.fail(topic, error)
            raise


@cython.final
cdef class Serializing:
    cdef Packer _packer
    cdef _Field _keys, _values

    def __cinit__(self, Packer packer not None, keys, values):
        self._packer = packer
        self._keys = None if keys is None else _Field(keys)
        self._values = None if values is None else _Field(values)

    def append(self, topic, value, key, partition, timestamp, headers, callback, /):
        cdef Packer packer = self._packer
        cdef int64_t now = time_ns()
        cdef Route route = packer._route(topic, now)
        if route is None or (headers is not None and not _headers(headers, NULL)):
            return None
        raw_key = raw_value = ...
        if self._keys is not None and key is not None:
            key = raw_key = self._keys.serialize(key, topic, headers)
            if type(key) is not bytes:
                return raw_key, raw_value
        if self._values is not None and value is not None:
            value = raw_value = self._values.serialize(value, topic, headers)
            if type(value) is not bytes:
                return raw_key, raw_value
        handle = None
        if packer._slice_records > 0 and route.open:  # A serializer may have done anything.
            handle = packer._append(route, now, value, key, partition, timestamp, headers, callback)
        return (raw_key, raw_value) if handle is None else handle


cdef class Backlog:
    cdef type delivery_type
    cdef object acquire, release, give_way
    cdef bytearray is_idle
    cdef Py_ssize_t largest, overhead
    # Records in a row mostly share these.
    cdef object headers, timestamp
    cdef Py_ssize_t headers_size
    cdef int64_t milliseconds
    cdef public list _fields
    cdef public dict _partition_counts
    cdef public object _page, _transactions
    cdef public Py_ssize_t _count, _room

    def __init__(self, delivery_type, lock, is_idle not None, give_way, largest, overhead):
        self.delivery_type, self.is_idle, self.give_way = delivery_type, is_idle, give_way
        self.acquire, self.release = lock.acquire, lock.release
        self.largest, self.overhead = largest, overhead
        self._fields, self._partition_counts = [], {}
        self.headers_size, self.milliseconds = 1, -1

    def add(self, sender, topic, value, key, partition, timestamp, headers, callback, /):
        cdef Py_ssize_t size
        cdef int64_t now
        cdef list fields
        delivery = new_instance(<PyTypeObject*>self.delivery_type, ())
        # Otherwise nothing below runs Python or the collector, so no other thread can come between.
        cdef bint needs_lock = not (
            HAS_GIL
            and self.is_idle[0]
            and self._transactions is None
            and topic in self._partition_counts
        )
        if needs_lock and not self.acquire(False):
            self.give_way()
            self.acquire()
        try:
            if headers is not self.headers:
                self.headers_size = 1 if headers is None else _headers(headers, NULL)
                self.headers = headers
            size = _record_size(value, key, self.headers_size)
            if timestamp is None:
                now = time_ns() // 1_000_000
                if now != self.milliseconds:
                    self.timestamp, self.milliseconds = now, now
                timestamp = self.timestamp
            if self._transactions is not None and not self._may_write():
                return None
            if needs_lock and topic not in self._partition_counts:
                if not self._look_up(topic, sender):
                    return None
            if partition is not None and not 0 <= partition < self._partition_counts[topic]:
                return None
            if self._room < size + self.overhead or size > self.largest:
                return None
            delivery._page, delivery._index = self._page, self._count
            fields = self._fields
            fields.append(topic)
            fields.append(value)
            fields.append(key)
            fields.append(partition)
            fields.append(timestamp)
            fields.append(headers)
            fields.append(callback)
            self._room -= size + self.overhead
            self._count += 1
            return delivery
        finally:
            if needs_lock:
                self.release()


cdef bint spares_held_handles() except -1:
    """Reusing a handle rests on its reference count showing that somebody still holds it."""
    packer, batch = Packer(Handle, {}, 0), BatchBuffer()
    batch.grow(2 * _HEADER_SIZE)
    held = [packer.put(batch, None, None, 0, None, None) for _ in range(2)]
    return held[0] is not held[1]


require(spares_held_handles(), "a reference count shows whether a handle is held")
