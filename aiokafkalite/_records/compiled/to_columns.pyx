# cython: language_level=3, auto_pickle=False, cdivision=True
"""Turns batches' payloads into Arrow's buffers. `pure/to_columns.py` is its twin.

Memory safety rests on two rules. Bytes are read only through a Cursor, whose position never passes
its end. They are written only where `reserve` has made room.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from ...errors import CorruptRecordError

cdef enum:  # In the order of the twin's BUFFERS.
    TOPIC_ENDS, TOPICS, PARTITIONS, OFFSETS, HAS_TIMESTAMP, TIMESTAMPS
    HAS_KEY, KEY_ENDS, KEYS, HAS_VALUE, VALUE_ENDS, VALUES, HEADER_ENDS
    NAME_ENDS, NAMES, HAS_CONTENT, CONTENT_ENDS, CONTENTS
    BUFFER_COUNT


cdef struct Cursor:
    const uint8_t *position
    const uint8_t *end


cdef inline bint read_varint(Cursor *cursor, int64_t *result) noexcept:
    """Read a zigzag varint of at most ten bytes. False means bad bytes."""
    cdef uint64_t number = 0
    cdef uint8_t byte
    cdef int shift = 0
    while cursor.position < cursor.end and shift <= 63:
        byte = cursor.position[0]
        cursor.position += 1
        number |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            result[0] = <int64_t>(number >> 1) ^ -<int64_t>(number & 1)
            return True
        shift += 7
    return False


cdef inline bint read_span(Cursor *cursor, Cursor *span) noexcept:
    """Step over a size and that many bytes, which become `span`: NULL for a negative size."""
    cdef int64_t size
    if not read_varint(cursor, &size) or size > cursor.end - cursor.position:
        return False
    if size < 0:
        span.position = span.end = NULL
    else:
        span.position = cursor.position
        cursor.position += size
        span.end = cursor.position
    return True


cdef struct Buffer:
    PyObject *owner  # A bytearray, which `Columns` keeps alive and shows to nobody.
    uint8_t *start
    Py_ssize_t size, capacity


cdef int grow(Buffer *buffer, Py_ssize_t needed) except -1:
    # Powers of two recur from one read to the next, which lets the allocator reuse its memory.
    cdef Py_ssize_t capacity = 64
    if <size_t>needed > (<size_t>-1) >> 2:
        raise MemoryError
    while capacity < needed:
        capacity <<= 1
    PyByteArray_Resize(<object>buffer.owner, capacity)
    buffer.start = <uint8_t *>PyByteArray_AS_STRING(<object>buffer.owner)
    buffer.capacity = capacity
    return 0


cdef inline uint8_t *reserve(Buffer *buffer, Py_ssize_t size) except NULL:
    """Lengthen the buffer by `size` bytes, and return where those begin."""
    if size > buffer.capacity - buffer.size:
        grow(buffer, buffer.size + size)
    buffer.size += size
    return buffer.start + buffer.size - size


cdef inline int add_number(Buffer *buffer, int64_t number) except -1:
    memcpy(reserve(buffer, 8), &number, 8)
    return 0


cdef inline int add_bit(Buffer *buffer, Py_ssize_t index, bint is_set) except -1:
    """A byte starts with all its bits set, so that only a null has to change it."""
    if index & 7 == 0:
        reserve(buffer, 1)[0] = 0xFF
    if not is_set:
        buffer.start[buffer.size - 1] &= ~(1 << (index & 7))
    return 0


cdef inline int add_bytes(Buffer *ends, Cursor span) except -1:
    """The buffer of the bytes is the one after that of their ends."""
    cdef Py_ssize_t size = span.end - span.position
    if size:
        memcpy(reserve(ends + 1, size), span.position, size)
    return add_number(ends, ends[1].size)


cdef inline int add_nullable(Buffer *validity, Py_ssize_t index, Cursor span) except -1:
    add_bit(validity, index, span.position != NULL)
    return add_bytes(validity + 1, span)


cdef int add_name(Buffer *ends, Cursor span) except -1:
    """Arrow's strings must be UTF-8. Other bytes are replaced, as they are in a ConsumerRecord."""
    cdef const uint8_t *each = span.position
    cdef bytes name
    while each < span.end and each[0] < 0x80:
        each += 1
    if each < span.end:
        text = PyUnicode_DecodeUTF8(<const char *>span.position, span.end - span.position, "replace")
        name = text.encode()
        span.position = name
        span.end = span.position + len(name)
    return add_bytes(ends, span)


cdef bint are_headers(Cursor body, int64_t count) noexcept:
    """Say whether `body` is exactly `count` headers."""
    cdef Cursor name, content
    if not 0 <= count <= (body.end - body.position) >> 1:
        return False
    for _ in range(count):
        if not read_span(&body, &name) or name.position == NULL or not read_span(&body, &content):
            return False
    return body.position == body.end


@cython.final
@cython.no_gc
cdef class Columns:
    cdef Buffer buffers[<int>BUFFER_COUNT]
    cdef list owners
    cdef readonly Py_ssize_t rows, headers

    def __cinit__(self, sizes=()):
        cdef int index
        self.owners = [bytearray() for _ in range(BUFFER_COUNT)]
        for index in range(BUFFER_COUNT):
            self.buffers[index].owner = <PyObject *>self.owners[index]
            grow(&self.buffers[index], sizes[index] if sizes else 0)
        for index in (TOPIC_ENDS, KEY_ENDS, VALUE_ENDS, HEADER_ENDS, NAME_ENDS, CONTENT_ENDS):
            add_number(&self.buffers[index], 0)

    @property
    def size(self):
        return sum([self.buffers[index].size for index in range(BUFFER_COUNT)])

    def finish(self):
        self.check_open()
        owners, self.owners = self.owners, None
        for index in range(BUFFER_COUNT):
            PyByteArray_Resize(owners[index], self.buffers[index].size)
        return owners

    cdef int check_open(self) except -1:
        if self.owners is None:
            raise ValueError("the columns have been finished")
        return 0

    cdef int add_headers(self, Cursor body) except -1:
        cdef Cursor name, content
        while read_span(&body, &name) and read_span(&body, &content):
            add_name(&self.buffers[<int>NAME_ENDS], name)
            add_nullable(&self.buffers[<int>HAS_CONTENT], self.headers, content)
            self.headers += 1
        return 0

    cdef int add_places(self, bytes topic, int32_t partition, Py_ssize_t count) except -1:
        """Give the last `count` rows their topic and partition."""
        cdef Py_ssize_t size = len(topic), total = size * count, done = size, index
        cdef int64_t end = self.buffers[<int>TOPICS].size
        cdef uint8_t *names = reserve(&self.buffers[<int>TOPICS], total)
        cdef uint8_t *ends = reserve(&self.buffers[<int>TOPIC_ENDS], 8 * count)
        cdef uint8_t *partitions = reserve(&self.buffers[<int>PARTITIONS], 4 * count)
        for index in range(count):
            end += size
            memcpy(ends + 8 * index, &end, 8)
            memcpy(partitions + 4 * index, &partition, 4)
        if total:
            memcpy(names, <const char *>topic, size)
        while done < total:
            memcpy(names + done, names, min(done, total - done))
            done *= 2
        return 0


@cython.final
cdef class ColumnReader:
    cdef Py_buffer buffer
    cdef Cursor unread
    cdef bytes topic
    cdef int32_t partition
    cdef int64_t count, index, base_offset, last_delta, previous_delta, timestamp, from_offset
    cdef bint has_own_time
    cdef readonly int64_t first_offset, last_offset

    def __cinit__(
        self,
        payload,
        int64_t count,
        int64_t base_offset,
        int64_t last_offset,
        int64_t timestamp,
        bint has_own_time,
        str topic not None,
        int32_t partition,
        int64_t from_offset,
    ):
        # Holding the buffer keeps the payload alive, and stops a bytearray from being resized.
        PyObject_GetBuffer(payload, &self.buffer, PyBUF_SIMPLE)
        self.unread.position = <const uint8_t *>self.buffer.buf
        self.unread.end = self.unread.position + self.buffer.len
        self.topic, self.partition = topic.encode(), partition
        self.count = count
        self.base_offset = base_offset
        self.last_delta = last_offset - base_offset
        self.previous_delta = self.first_offset = self.last_offset = -1
        self.timestamp = timestamp
        self.has_own_time = has_own_time
        self.from_offset = from_offset

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    def take(self, Columns columns not None, Py_ssize_t limit):
        cdef Cursor unread = self.unread, body, key, value
        cdef Buffer *buffers = columns.buffers
        cdef int64_t index = self.index, previous_delta = self.previous_delta
        cdef int64_t delta, time_delta, header_count, timestamp = self.timestamp
        cdef Py_ssize_t first_row = columns.rows, row = first_row
        cdef bint is_malformed = False, is_miscounted = False
        columns.check_open()
        while index < self.count and row - first_row < limit:
            is_malformed = True
            if not read_span(&unread, &body) or body.position == body.end:
                break
            body.position += 1  # The record's attributes are unused.
            if not (read_varint(&body, &time_delta) and read_varint(&body, &delta)):
                break
            if not previous_delta < delta <= self.last_delta:
                break
            if self.base_offset + delta >= self.from_offset:
                if not (read_span(&body, &key) and read_span(&body, &value)):
                    break
                if not read_varint(&body, &header_count):
                    break
                if (header_count or body.position != body.end) and not are_headers(body, header_count):
                    break
                if index + 1 == self.count and unread.position != unread.end:
                    is_malformed, is_miscounted = False, True
                    break
                if self.has_own_time:  # Unsigned, so that it wraps as a Java long does.
                    timestamp = <int64_t>(<uint64_t>self.timestamp + <uint64_t>time_delta)
                add_number(&buffers[<int>OFFSETS], self.base_offset + delta)
                add_bit(&buffers[<int>HAS_TIMESTAMP], row, timestamp != -1)
                add_number(&buffers[<int>TIMESTAMPS], timestamp)
                add_nullable(&buffers[<int>HAS_KEY], row, key)
                add_nullable(&buffers[<int>HAS_VALUE], row, value)
                if header_count:
                    columns.add_headers(body)
                add_number(&buffers[<int>HEADER_ENDS], columns.headers)
                if row == first_row:
                    self.first_offset = self.base_offset + delta
                row += 1
            is_malformed = False
            index += 1
            previous_delta = delta
            self.unread = unread
        self.index, self.previous_delta = index, previous_delta
        if row > first_row:
            columns.add_places(self.topic, self.partition, row - first_row)
            columns.rows = row
            self.last_offset = self.base_offset + previous_delta
        elif is_malformed:
            raise CorruptRecordError(
                f"record {index + 1} of the batch's {self.count} is malformed or missing"
            )
        elif is_miscounted or (
            index >= self.count and (unread.position != unread.end or self.count < 0)
        ):
            raise CorruptRecordError(f"the batch's size disagrees with its count of {self.count}")
        return row - first_row
