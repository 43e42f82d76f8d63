# cython: language_level=3, auto_pickle=False, cdivision=True
# cython: freethreading_compatible=True
"""Writes the rows of Arrow columns into open batches. `pure/from_columns.py` is its twin.

The buffers are another library's, so nothing in them is trusted. A Source checks once that it has
a slot for every row, and checks every offset and index each time that it reads one. A row is read
once, into spans, and those same spans are then measured and copied.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.stdint cimport INT32_MAX, INT64_MAX, int8_t, int16_t, int32_t, int64_t
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from ..arrow.layout import BAD_PARTITION, BAD_TIME, DAMAGED, NULL_HEADER, ColumnError

cdef enum:  # As in Layout.
    ALL_NULL, SIGNED, UNSIGNED, FIXED, RANGES, VIEWS, STRUCT

cdef enum:
    VIEW_BYTES = 16
    INLINE_BYTES = 12
    MULTIPLIER = 0x5BD1E995

cdef struct Span:
    const uint8_t *start
    int64_t length  # -1 for null

cdef struct Row:
    Span value, key
    int64_t partition, timestamp  # -1 for null
    int64_t headers  # Their names and contents are in `Rows.spans`.
    int64_t size  # That of the key, the value and the headers on the wire.

cdef struct Place:
    int32_t run, index
    int64_t timestamp

cdef struct Target:  # An open batch, for the length of one call.
    Py_buffer data
    int64_t run, first, size, count, base_timestamp, max_timestamp


cdef inline uint32_t murmur2(const uint8_t *data, int64_t length) noexcept:
    cdef uint32_t state = 0x9747B28CU ^ <uint32_t>length
    cdef uint32_t word
    while length >= 4:
        word = data[0] | <uint32_t>data[1] << 8 | <uint32_t>data[2] << 16 | <uint32_t>data[3] << 24
        word *= <uint32_t>MULTIPLIER
        word ^= word >> 24
        state = state * <uint32_t>MULTIPLIER ^ word * <uint32_t>MULTIPLIER
        data += 4
        length -= 4
    if length == 3:
        state ^= <uint32_t>data[2] << 16
    if length >= 2:
        state ^= <uint32_t>data[1] << 8
    if length >= 1:
        state = (state ^ data[0]) * <uint32_t>MULTIPLIER
    state = (state ^ state >> 13) * <uint32_t>MULTIPLIER
    return state ^ state >> 15


cdef inline int64_t varint_size(int64_t number) noexcept:
    cdef uint64_t rest = <uint64_t>number << 1 ^ <uint64_t>(number >> 63)
    cdef int64_t size = 1
    if rest < 0x4000:
        return 1 + (rest > 0x7F)
    while rest > 0x7F:
        rest >>= 7
        size += 1
    return size


cdef inline uint8_t *write_varint(uint8_t *out, int64_t number) noexcept:
    cdef uint64_t rest = <uint64_t>number << 1 ^ <uint64_t>(number >> 63)
    while rest > 0x7F:
        out[0] = <uint8_t>(rest | 0x80)
        out += 1
        rest >>= 7
    out[0] = <uint8_t>rest
    return out + 1


cdef inline int64_t span_size(Span span) noexcept:
    return varint_size(span.length) + (span.length if span.length > 0 else 0)


cdef inline uint8_t *write_span(uint8_t *out, Span span) noexcept:
    out = write_varint(out, span.length)
    if span.length <= 0:
        return out
    if 8 <= span.length <= 16:  # As many keys are. Two moves that overlap need no call.
        memcpy(out, span.start, 8)
        memcpy(out + span.length - 8, span.start + span.length - 8, 8)
    else:
        memcpy(out, span.start, span.length)
    return out + span.length


cdef object bytes_or_none(Span span):
    return None if span.length < 0 else (<const char *>span.start)[:span.length]


@cython.final
@cython.internal
cdef class Spans:
    """The places of some buffers, which stay where they are for as long as it holds them."""

    cdef list views
    cdef Span *spans
    cdef int64_t count

    def __cinit__(self, buffers):
        cdef Py_buffer buffer
        self.views = [memoryview(each) for each in buffers]
        self.spans = <Span *>PyMem_Calloc(len(self.views) + 1, sizeof(Span))
        if self.spans == NULL:
            raise MemoryError
        for view in self.views:
            PyObject_GetBuffer(view, &buffer, PyBUF_SIMPLE)
            self.spans[self.count] = Span(<const uint8_t *>buffer.buf, buffer.len)
            self.count += 1
            PyBuffer_Release(&buffer)

    def __dealloc__(self):
        PyMem_Free(self.spans)


@cython.final
@cython.internal
cdef class Source:
    """One Column. Its methods return -1, or False, for what is out of bounds."""

    cdef int layout
    cdef int64_t length, offset, width
    cdef Span validity, slots, joined
    cdef Spans own, data
    cdef Source first, second

    def __cinit__(self, name, column):
        layout, length, offset, width, validity, slots, data, children = column
        self.own, self.data = Spans((validity, slots)), Spans(data)
        self.validity, self.slots = self.own.spans[0], self.own.spans[1]
        self.joined = self.data.spans[0]  # It is empty if there is none.
        count = offset + length  # These are Python's integers, which cannot overflow.
        if (
            min(offset, length, width) < 0
            or (count + (layout == RANGES) if length else 0) * width > self.slots.length
            or 0 < 8 * self.validity.length < count
        ):
            raise ColumnError(name, 0, DAMAGED)
        self.layout, self.length, self.offset, self.width = layout, length, offset, width
        sources = [Source(name, child) for child in children] + [None, None]
        self.first, self.second = sources[:2]

    cdef inline int has(self, int64_t row) noexcept:
        cdef int64_t slot = self.offset + row
        if self.layout == ALL_NULL:
            return 0
        if not 0 <= row < self.length:
            return -1
        return not self.validity.length or self.validity.start[slot >> 3] >> (slot & 7) & 1

    cdef inline int64_t number(self, int64_t row) noexcept:
        """The row must be one that `has` allows. A slot need not be aligned."""
        cdef const uint8_t *slot = self.slots.start + (self.offset + row) * self.width
        cdef int64_t eight
        cdef int32_t four
        cdef int16_t two
        if self.width == 8:
            memcpy(&eight, slot, 8)
            return eight
        if self.width == 4:
            memcpy(&four, slot, 4)
            return <int64_t><uint32_t>four if self.layout == UNSIGNED else <int64_t>four
        if self.width == 2:
            memcpy(&two, slot, 2)
            return <int64_t><uint16_t>two if self.layout == UNSIGNED else <int64_t>two
        if self.width == 1:
            return <int64_t>slot[0] if self.layout == UNSIGNED else <int64_t><int8_t>slot[0]
        return -1

    cdef inline bint read(self, int64_t row, Span *span) noexcept:
        cdef int has = self.has(row)
        cdef int64_t start, end
        cdef int32_t narrow[2]
        if has <= 0:
            span.length = -1
            return has == 0
        if self.layout != RANGES:
            return self.read_other(row, span)
        if self.width == 4:
            memcpy(narrow, self.slots.start + 4 * (self.offset + row), 8)
            start, end = narrow[0], narrow[1]
        else:
            start, end = self.number(row), self.number(row + 1)
        span.start, span.length = self.joined.start + start, end - start
        return 0 <= start <= end <= self.joined.length

    cdef bint read_other(self, int64_t row, Span *span) noexcept:
        cdef const uint8_t *slot = self.slots.start + (self.offset + row) * self.width
        cdef int32_t view[4]  # The length, a prefix, the buffer and the start.
        if self.first is not None:
            return self.first.read(self.number(row), span)
        if self.layout == FIXED:
            span[0] = Span(slot, self.width)
            return True
        if self.width != VIEW_BYTES:
            return False
        memcpy(view, slot, VIEW_BYTES)
        if 0 <= view[0] <= INLINE_BYTES:
            span[0] = Span(slot + 4, view[0])
            return True
        if view[0] < 0 or view[3] < 0 or not 0 <= view[2] < self.data.count:
            return False
        if <int64_t>view[3] + view[0] > self.data.spans[view[2]].length:
            return False
        span[0] = Span(self.data.spans[view[2]].start + view[3], view[0])
        return True


cdef int refuse(name, int64_t row, fault) except -1:
    raise ColumnError(name, row, fault)


@cython.final
cdef class Rows:
    cdef Source value, key, partition, timestamp, headers
    cdef int64_t multiplier, divisor, latest
    cdef bint has_rest
    cdef Spans dropped, added
    cdef Span *spans
    cdef int64_t capacity

    def __cinit__(
        self, value, key, partition, timestamp, headers, scale=(1, 1), dropped=(), added=()
    ):
        self.value, self.key = Source("value", value), Source("key", key)
        self.partition = Source("partition", partition)
        self.timestamp = Source("timestamp", timestamp)
        self.headers = Source("headers", headers)
        self.multiplier, self.divisor = max(1, scale[0]), max(1, scale[1])
        self.latest = INT64_MAX // self.multiplier
        self.dropped = Spans(dropped)
        self.added = Spans([part for name, content in added for part in (name, content)])
        self.has_rest = bool(added) or any([each[0] for each in (partition, timestamp, headers)])

    def __dealloc__(self):
        PyMem_Free(self.spans)

    cdef inline int read(self, int64_t index, Row *row) except -1:
        if not self.value.read(index, &row.value):
            refuse("value", index, DAMAGED)
        if not self.key.read(index, &row.key):
            refuse("key", index, DAMAGED)
        row.partition = row.timestamp = -1
        row.headers = 0
        row.size = span_size(row.key) + span_size(row.value) + 1
        return self.read_rest(index, row) if self.has_rest else 0

    cdef int read_rest(self, int64_t index, Row *row) except -1:
        cdef int has = self.partition.has(index)
        if has:
            if has < 0:
                refuse("partition", index, DAMAGED)
            row.partition = self.partition.number(index)
            if not 0 <= row.partition <= INT32_MAX:
                refuse("partition", index, BAD_PARTITION)
        has = self.timestamp.has(index)
        if has:
            if has < 0:
                refuse("timestamp", index, DAMAGED)
            row.timestamp = self.timestamp.number(index)
            if not 0 <= row.timestamp <= self.latest:
                refuse("timestamp", index, BAD_TIME)
            row.timestamp *= self.multiplier
            if self.divisor > 1:
                row.timestamp //= self.divisor
        self.read_headers(index, row)
        row.size += varint_size(row.headers) - 1
        return 0

    cdef int read_headers(self, int64_t index, Row *row) except -1:
        cdef Source entries = self.headers.first
        cdef int has = self.headers.has(index)
        cdef int64_t start = 0, end = 0, entry
        cdef Span name, content
        if has:
            if has < 0 or self.headers.layout != RANGES or entries is None:
                refuse("headers", index, DAMAGED)
            start, end = self.headers.number(index), self.headers.number(index + 1)
            if not 0 <= start <= end <= entries.length:
                refuse("headers", index, DAMAGED)
        for entry in range(start, end):
            if not entries.has(entry):
                refuse("headers", index, NULL_HEADER)
            if entries.second is None or not entries.first.read(entry, &name):
                refuse("headers", index, DAMAGED)
            if name.length < 0:
                refuse("headers", index, NULL_HEADER)
            if not entries.second.read(entry, &content):
                refuse("headers", index, DAMAGED)
            if not self.is_dropped(name):
                self.add_header(row, name, content)
        for entry in range(0, self.added.count, 2):
            self.add_header(row, self.added.spans[entry], self.added.spans[entry + 1])
        return 0

    cdef inline bint is_dropped(self, Span name) noexcept:
        cdef Span each
        for each in self.dropped.spans[:self.dropped.count]:
            if each.length == name.length and memcmp(each.start, name.start, name.length) == 0:
                return True
        return False

    cdef inline int add_header(self, Row *row, Span name, Span content) except -1:
        cdef void *spans
        if row.headers == self.capacity:
            spans = PyMem_Realloc(self.spans, (2 * self.capacity + 8) * 2 * sizeof(Span))
            if spans == NULL:
                raise MemoryError
            self.spans, self.capacity = <Span *>spans, 2 * self.capacity + 8
        self.spans[2 * row.headers], self.spans[2 * row.headers + 1] = name, content
        row.headers += 1
        # Views may repeat one buffer without end, so the sum is held below an overflow.
        row.size = min(row.size + span_size(name) + span_size(content), INT64_MAX >> 16)
        return 0

    def row(self, int64_t index):
        cdef Row row
        self.read(index, &row)
        parts = [bytes_or_none(self.spans[each]) for each in range(2 * row.headers)]
        return (
            bytes_or_none(row.value),
            bytes_or_none(row.key),
            None if row.partition < 0 else row.partition,
            None if row.timestamp < 0 else row.timestamp,
            tuple(zip([name.decode(errors="replace") for name in parts[::2]], parts[1::2])),
        )

    def measure(self, int64_t start, int64_t stop):
        cdef Row row
        cdef int64_t index, size, largest = 0, highest = -1
        cdef uint64_t total = 0
        for index in range(start, stop):
            self.read(index, &row)
            size = varint_size(3 + row.size) + 3 + row.size
            total += size
            largest, highest = max(largest, size), max(highest, row.partition)
        return total, largest, highest

    def append(
        self, int64_t start, int64_t stop, route, int64_t now, list runs not None,
        bytearray places not None,
    ):
        cdef list batches = list(route.open), used = []
        cdef int64_t count = len(batches), sticky = route.sticky, sticky_bytes = route.sticky_bytes
        cdef int64_t index = start, partition, body, size, each, placed = len(places)
        cdef Row row
        cdef Place place
        cdef Target *target
        cdef uint8_t *out
        if not 0 <= stop - start <= INT32_MAX >> 4:
            raise ValueError("impossible number of rows")
        PyByteArray_Resize(places, placed + (stop - start) * sizeof(Place))
        cdef Target *targets = <Target *>PyMem_Calloc(count + 1, sizeof(Target))
        if targets == NULL:
            raise MemoryError
        try:
            while index < stop:
                self.read(index, &row)
                partition = row.partition
                if partition < 0 and row.key.length >= 0 and count:
                    partition = (murmur2(row.key.start, row.key.length) & 0x7FFFFFFFU) % <uint32_t>count
                elif partition < 0 and sticky_bytes > 0:
                    partition = sticky
                if not 0 <= partition < count:
                    break
                target = &targets[partition]
                if target.data.buf == NULL:
                    if batches[partition] is None:
                        break
                    load(target, batches[partition])
                if row.timestamp < 0:
                    row.timestamp = now
                if not target.count:
                    target.base_timestamp = row.timestamp
                body = 1 + varint_size(row.timestamp - target.base_timestamp)
                body += varint_size(target.count) + row.size
                size = varint_size(body) + body
                if size > target.data.len - target.size:
                    break

                out = write_varint(<uint8_t *>target.data.buf + target.size, body)
                out[0] = 0
                out = write_varint(out + 1, row.timestamp - target.base_timestamp)
                out = write_span(write_span(write_varint(out, target.count), row.key), row.value)
                out = write_varint(out, row.headers)
                for each in range(2 * row.headers):
                    out = write_span(out, self.spans[each])

                if target.count == target.first:
                    target.run = len(runs) + len(used)
                    used.append(partition)
                place = Place(target.run, target.count, row.timestamp)
                memcpy(PyByteArray_AS_STRING(places) + placed, &place, sizeof(Place))
                placed += sizeof(Place)
                target.size += size
                target.count += 1
                target.max_timestamp = max(target.max_timestamp, row.timestamp)
                if row.partition < 0 and row.key.length < 0:
                    sticky_bytes -= size
                index += 1
        finally:
            for partition in range(count):
                PyBuffer_Release(&targets[partition].data)
            try:
                for partition in used:
                    runs.append(store(&targets[partition], batches[partition]))
            finally:
                PyMem_Free(targets)
            PyByteArray_Resize(places, placed)
            route.sticky_bytes = sticky_bytes
        return index


cdef int load(Target *target, batch) except -1:
    target.size, target.count = batch.size, batch.count
    target.base_timestamp, target.max_timestamp = batch.base_timestamp, batch.max_timestamp
    target.first = target.count
    return PyObject_GetBuffer(batch.data, &target.data, PyBUF_WRITABLE)


cdef tuple store(Target *target, batch):
    batch.note_appended(target.size, target.count, target.base_timestamp, target.max_timestamp)
    return batch, target.first, target.count - target.first
