# cython: language_level=3, auto_pickle=False, cdivision=True
# cython: freethreading_compatible=True
"""Turns batches' payloads into Arrow's buffers. `pure/to_columns.py` is its twin.

Memory safety rests on two rules. Bytes are read only through a Cursor, whose position never passes
its end. They are written only where `room` has been made.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from ...errors import CorruptRecordError

cdef enum:  # In the order of the twin's BUFFERS.
    TOPIC_ENDS, TOPICS, PARTITIONS, OFFSETS, HAS_TIMESTAMP, TIMESTAMPS
    HAS_KEY, KEY_ENDS, KEYS, HAS_VALUE, VALUE_ENDS, VALUES, HEADER_ENDS
    NAME_ENDS, NAMES, HAS_CONTENT, CONTENT_ENDS, CONTENTS
    BUFFER_COUNT

cdef enum:
    LEAST_RECORD_BYTES = 7


cdef struct Cursor:
    const uint8_t *position
    const uint8_t *end


cdef inline int64_t unzigzag(uint64_t number) noexcept:
    return <int64_t>(number >> 1) ^ -<int64_t>(number & 1)


cdef inline bint read_varint(Cursor *cursor, int64_t *result) noexcept:
    """Read a zigzag varint of at most ten bytes. False means bad bytes."""
    cdef uint64_t number = 0
    cdef uint8_t byte
    cdef int shift = 0
    if cursor.end - cursor.position >= 2:  # Nearly all have one byte or two.
        if cursor.position[0] < 0x80:
            result[0] = unzigzag(cursor.position[0])
            cursor.position += 1
            return True
        if cursor.position[1] < 0x80:
            result[0] = unzigzag(cursor.position[0] & 0x7F | cursor.position[1] << 7)
            cursor.position += 2
            return True
    while cursor.position < cursor.end and shift <= 63:
        byte = cursor.position[0]
        cursor.position += 1
        number |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            result[0] = unzigzag(number)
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


cdef inline uint8_t *room(Buffer *buffer, Py_ssize_t size) except NULL:
    """Make room for `size` bytes after those in use, and return where it begins."""
    if size > buffer.capacity - buffer.size:
        grow(buffer, buffer.size + size)
    return buffer.start + buffer.size


cdef uint8_t *room_for_bits(Buffer *buffer, Py_ssize_t count) except NULL:
    """Return the whole bitmap. Bits start out set, so that only a null has to change one."""
    memset(room(buffer, count // 8 + 1), 0xFF, count // 8 + 1)
    return buffer.start


cdef inline void clear_bit(uint8_t *bits, Py_ssize_t index) noexcept:
    bits[index >> 3] &= ~(1 << (index & 7))


cdef inline int add_number(Buffer *buffer, int64_t number) except -1:
    memcpy(room(buffer, 8), &number, 8)
    buffer.size += 8
    return 0


cdef inline int64_t add_bytes(Buffer *buffer, Cursor span) except -1:
    """Return where they end."""
    cdef Py_ssize_t size = span.end - span.position
    cdef uint8_t *out = room(buffer, size)
    cdef int64_t end = buffer.size + size
    buffer.size = end
    if 8 <= size <= 16:  # As many keys are. Two moves that overlap need no call.
        memcpy(out, span.position, 8)
        memcpy(out + size - 8, span.end - 8, 8)
    elif size:
        memcpy(out, span.position, size)
    return end


cdef int64_t add_name(Buffer *names, Cursor span) except -1:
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
    return add_bytes(names, span)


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
        cdef Buffer *buffers = self.buffers
        cdef Cursor name, content
        while read_span(&body, &name) and read_span(&body, &content):
            add_number(&buffers[<int>NAME_ENDS], add_name(&buffers[<int>NAMES], name))
            add_number(&buffers[<int>CONTENT_ENDS], add_bytes(&buffers[<int>CONTENTS], content))
            if self.headers & 7 == 0:
                room_for_bits(&buffers[<int>HAS_CONTENT], 1)
                buffers[<int>HAS_CONTENT].size += 1
            if content.position == NULL:
                clear_bit(buffers[<int>HAS_CONTENT].start, self.headers)
            self.headers += 1
        return 0

    cdef int end_rows(self, Py_ssize_t count, bytes topic, int32_t partition) except -1:
        """Take in the rows that a reader has written, and give them their topic and partition."""
        cdef Buffer *buffers = self.buffers
        cdef Py_ssize_t size = len(topic), total = size * count, done = size, index
        cdef int64_t end = buffers[<int>TOPICS].size
        cdef uint8_t *names = room(&buffers[<int>TOPICS], total)
        cdef uint8_t *ends = room(&buffers[<int>TOPIC_ENDS], 8 * count)
        cdef uint8_t *partitions = room(&buffers[<int>PARTITIONS], 4 * count)
        self.rows += count
        buffers[<int>TOPICS].size += total
        buffers[<int>PARTITIONS].size += 4 * count
        for index in (TOPIC_ENDS, OFFSETS, TIMESTAMPS, KEY_ENDS, VALUE_ENDS, HEADER_ENDS):
            buffers[index].size += 8 * count
        for index in (HAS_TIMESTAMP, HAS_KEY, HAS_VALUE):
            buffers[index].size = (self.rows + 7) // 8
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
@cython.no_gc  # The collector could clear the payload's view while this still holds it.
cdef class ColumnReader:
    cdef Py_buffer buffer
    cdef Cursor unread
    cdef bytes topic
    cdef int32_t partition
    cdef int64_t count, index, base_offset, last_delta, previous_delta, timestamp, from_offset
    cdef bint has_own_time, is_malformed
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
        columns.check_open()
        limit = min(limit, (self.unread.end - self.unread.position) // LEAST_RECORD_BYTES + 1)
        cdef Py_ssize_t added = self.fill(columns, max(0, limit))
        if added:
            self.last_offset = self.base_offset + self.previous_delta
            columns.end_rows(added, self.topic, self.partition)
        elif self.is_malformed:
            raise CorruptRecordError(
                f"record {self.index + 1} of the batch's {self.count} is malformed or missing"
            )
        elif limit > 0 and (self.unread.position != self.unread.end or self.count < 0):
            raise CorruptRecordError(f"the batch's size disagrees with its count of {self.count}")
        return added

    cdef Py_ssize_t fill(self, Columns columns, Py_ssize_t limit) except -1:
        """Write up to `limit` rows after the last of `columns`, and return how many."""
        cdef Buffer *buffers = columns.buffers
        cdef Py_ssize_t first_row = columns.rows, added = 0
        # The loop works on locals, which a write of bytes cannot alias.
        cdef int64_t *offsets = <int64_t *>room(&buffers[<int>OFFSETS], 8 * limit)
        cdef int64_t *timestamps = <int64_t *>room(&buffers[<int>TIMESTAMPS], 8 * limit)
        cdef int64_t *key_ends = <int64_t *>room(&buffers[<int>KEY_ENDS], 8 * limit)
        cdef int64_t *value_ends = <int64_t *>room(&buffers[<int>VALUE_ENDS], 8 * limit)
        cdef int64_t *header_ends = <int64_t *>room(&buffers[<int>HEADER_ENDS], 8 * limit)
        cdef uint8_t *has_timestamp = room_for_bits(&buffers[<int>HAS_TIMESTAMP], limit)
        cdef uint8_t *has_key = room_for_bits(&buffers[<int>HAS_KEY], limit)
        cdef uint8_t *has_value = room_for_bits(&buffers[<int>HAS_VALUE], limit)
        cdef Cursor unread = self.unread, body, key, value
        cdef const uint8_t *position = unread.position
        cdef int64_t left = self.count - self.index, previous_delta = self.previous_delta
        cdef int64_t base_offset = self.base_offset, delta, time_delta, header_count
        cdef uint64_t base_timestamp = self.timestamp, timestamp
        cdef uint64_t time_mask = <uint64_t>-1 if self.has_own_time else 0
        self.is_malformed = True
        while left > 0 and added < limit:
            if not read_span(&unread, &body) or body.position == body.end:
                break
            body.position += 1  # The record's attributes are unused.
            if not (read_varint(&body, &time_delta) and read_varint(&body, &delta)):
                break
            if not previous_delta < delta <= self.last_delta:
                break
            if base_offset + delta >= self.from_offset:
                if not (read_span(&body, &key) and read_span(&body, &value)):
                    break
                if not read_varint(&body, &header_count):
                    break
                if (header_count or body.position != body.end) and not are_headers(body, header_count):
                    break
                if left == 1 and unread.position != unread.end:
                    self.is_malformed = False  # It is the count that is wrong.
                    break
                offsets[added] = base_offset + delta
                timestamp = base_timestamp + (time_delta & time_mask)  # It wraps as a Java long does.
                timestamps[added] = <int64_t>timestamp
                if <int64_t>timestamp == -1:
                    clear_bit(has_timestamp, first_row + added)
                if key.position == NULL:
                    clear_bit(has_key, first_row + added)
                if value.position == NULL:
                    clear_bit(has_value, first_row + added)
                key_ends[added] = add_bytes(&buffers[<int>KEYS], key)
                value_ends[added] = add_bytes(&buffers[<int>VALUES], value)
                if header_count:
                    columns.add_headers(body)
                header_ends[added] = columns.headers
                added += 1
            left -= 1
            previous_delta, position = delta, unread.position
        else:
            self.is_malformed = False
        self.unread.position, self.previous_delta = position, previous_delta
        self.index = self.count - left
        if added:
            self.first_offset = offsets[0]
        return added
