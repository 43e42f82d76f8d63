# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, binding=False
# cython: freethreading_compatible=True
"""The steps for each batch, compiled. `pure/produce.py` is its twin and has the contracts."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

cdef extern from "Python.h":
    object PyMemoryView_FromObject(object source)

cdef enum:
    _HEADER_SIZE = 61
    _ATTRIBUTES_OFFSET = 21
    _TRANSACTIONAL_FLAG = 0x10
    _ANSWER_SIZE = 33

cdef object _CHECKED_PART = slice(_ATTRIBUTES_OFFSET, None)


cdef inline void _write(uint8_t* out, int size, uint64_t number) noexcept:
    while size:
        size -= 1
        out[size] = <uint8_t>number
        number >>= 8


cdef inline uint64_t _read(const uint8_t* start, int size) noexcept:
    cdef uint64_t number = 0
    cdef int index
    for index in range(size):
        number = number << 8 | start[index]
    return number


cdef inline uint8_t* _header_of(bytearray data) except NULL:
    if len(data) < _HEADER_SIZE:
        raise ValueError("a batch is shorter than its header")
    return <uint8_t*>PyByteArray_AS_STRING(data)


def write_header(
    bytearray data not None, Py_ssize_t size, int32_t count, int64_t first_time, int64_t last_time, /
):
    cdef uint8_t* out
    if not _HEADER_SIZE <= size <= len(data):
        raise ValueError("a batch cannot have that size")
    PyByteArray_Resize(data, size)
    out = _header_of(data)
    memset(out, 0, 43)
    _write(out + 8, 4, size - 12)
    memset(out + 12, 0xFF, 4)
    out[16] = 2
    _write(out + 23, 4, count - 1)
    _write(out + 27, 8, first_time)
    _write(out + 35, 8, last_time)
    memset(out + 43, 0xFF, 14)
    _write(out + 57, 4, count)


def seal(bytearray data not None, stamp, bint is_transactional, crc32c, /):
    cdef int64_t producer_id
    cdef int16_t epoch
    cdef int32_t sequence
    cdef uint32_t checksum
    cdef uint8_t* out
    producer_id, epoch, sequence = stamp
    out = _header_of(data)
    if is_transactional:
        out[_ATTRIBUTES_OFFSET + 1] |= _TRANSACTIONAL_FLAG
    _write(out + 43, 8, producer_id)
    _write(out + 51, 2, epoch)
    _write(out + 53, 4, sequence)
    checksum = crc32c(PyMemoryView_FromObject(data)[_CHECKED_PART])
    _write(_header_of(data) + 17, 4, checksum)


cdef inline Py_ssize_t _write_length(uint8_t* out, Py_ssize_t length) noexcept:
    """Write at most ten bytes, and return how many."""
    cdef uint64_t rest = <uint64_t>length + 1
    cdef Py_ssize_t size = 0
    while rest > 0x7F:
        out[size] = <uint8_t>(rest | 0x80)
        rest >>= 7
        size += 1
    out[size] = <uint8_t>rest
    return size + 1


cdef inline bytes _length(Py_ssize_t length):
    cdef uint8_t out[10]
    return PyBytes_FromStringAndSize(<char*>out, _write_length(out, length))


def encode_topics(bytes head not None, dict topics not None, /):
    cdef list pieces = []
    cdef bytes between = head + _length(len(topics))
    cdef uint8_t out[14]
    cdef int32_t index
    cdef Py_ssize_t size
    for key, batches in topics.items():
        if isinstance(key, str):
            key = (<str>key).encode()
            between += _length(len(key))
        between += key + _length(len(batches))
        for index, data in batches:
            size = 4 + _write_length(out + 4, len(data))
            _write(out, 4, index)
            pieces.append(between + PyBytes_FromStringAndSize(<char*>out, size))
            pieces.append(data)
            between = b"\x00"
        between += b"\x00"
    pieces.append(between + b"\x00")
    return pieces


cdef inline Py_ssize_t _read_length(const uint8_t* frame, Py_ssize_t size, Py_ssize_t* at) noexcept:
    """Return a length of under 2**14, or -1. Every length has more than two bytes behind it."""
    cdef const uint8_t* start
    if size - at[0] < 2:
        return -1
    start = frame + at[0]
    if start[0] < 0x80:
        at[0] += 1
        return start[0] - 1
    at[0] += 2
    return (start[0] & 0x7F | start[1] << 7) - 1 if start[1] < 0x80 else -1


cdef object _decode_success(const uint8_t* frame, Py_ssize_t size, bint has_ids):
    cdef Py_ssize_t at = 5
    cdef Py_ssize_t topics = _read_length(frame, size, &at)
    cdef Py_ssize_t length, count
    cdef const uint8_t* answer
    cdef dict written = {}, answers
    if topics < 0 or frame[4]:
        return None
    while topics:
        topics -= 1
        length = 16 if has_ids else _read_length(frame, size, &at)
        if not 0 <= length <= size - at:
            return None
        if has_ids:
            key = PyBytes_FromStringAndSize(<const char*>frame + at, length)
        else:
            key = PyUnicode_DecodeUTF8(<const char*>frame + at, length, NULL)
        at += length
        count = _read_length(frame, size, &at)
        if count < 0 or count * _ANSWER_SIZE >= size - at or key in written:
            return None
        answers = written[key] = {}
        while count:
            count -= 1
            answer = frame + at
            at += _ANSWER_SIZE
            if _read(answer + 4, 2) or _read(answer + 30, 3) != 0x010000:
                return None
            place = <int64_t>_read(answer + 6, 8), <int64_t>_read(answer + 14, 8)
            answers[<int32_t>_read(answer, 4)] = place
        if frame[at]:
            return None
        at += 1
    if size - at < 5 or frame[at + 4]:
        return None
    return written, <int32_t>_read(frame + at, 4)


def decode_success(frame, bint has_ids, /):
    cdef Py_buffer view
    PyObject_GetBuffer(frame, &view, PyBUF_SIMPLE)
    try:
        return _decode_success(<const uint8_t*>view.buf, view.len, has_ids)
    except UnicodeDecodeError:
        return None
    finally:
        PyBuffer_Release(&view)
