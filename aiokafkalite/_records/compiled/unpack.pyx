# cython: language_level=3, auto_pickle=False, nonecheck=True
# cython: freethreading_compatible=True
"""Turns a batch's payload into records. Must behave exactly as pure/unpack.py does.

Memory safety rests on one rule: bytes are read only through a Cursor, whose position never
passes its end, and whose end never passes the payload's.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.time cimport monotonic
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp

from copy import deepcopy
from functools import partial
from types import GenericAlias, SimpleNamespace

from ...errors import CorruptRecordError
from ...types import TimestampType
from . import require

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void *op)

cdef extern from *:
    """
    #include "structmember.h"
    static int set_member(PyTypeObject *kind, const char *name, Py_ssize_t offset, const char *doc) {
        static PyMemberDef members[3];
        static int count;
        PyMemberDef *member = &members[count++ % 3];
        PyObject *descriptor;
        int status;
        member->name = name;
        member->type = T_OBJECT_EX;
        member->offset = offset;
        member->flags = READONLY;
        member->doc = doc;
        if (!(descriptor = PyDescr_NewMember(kind, member))) return -1;
        status = PyDict_SetItemString(kind->tp_dict, name, descriptor);
        Py_DECREF(descriptor);
        PyType_Modified(kind);
        return status;
    }
    #define has_dict(kind) ((kind)->tp_dict != NULL && PyDict_Check((kind)->tp_dict))
    """
    int set_member(PyTypeObject *kind, const char *name, Py_ssize_t offset, const char *doc) except -1
    bint has_dict(PyTypeObject *kind)

cdef tuple FIELDS = (
    "topic",
    "partition",
    "offset",
    "key",
    "value",
    "timestamp",
    "timestamp_type",
    "headers",
    "leader_epoch",
)
cdef object LOG_APPEND_TIME = TimestampType.LOG_APPEND_TIME


@cython.final
@cython.internal
cdef class Origin:
    """What the records of one batch share."""

    cdef object topic, partition, timestamp_type, leader_epoch, tenure


cdef Origin new_origin(topic, partition, timestamp_type, leader_epoch, tenure):
    cdef Origin origin = Origin.__new__(Origin)
    origin.topic = topic
    origin.partition = partition
    origin.timestamp_type = timestamp_type
    origin.leader_epoch = leader_epoch
    origin.tenure = tenure
    return origin


cdef inline Py_ssize_t length_of(item) except -1:
    return 0 if item is None else len(item)


# Records that come from the free list do not count towards the next garbage collection.
@cython.final
@cython.freelist(2048)
cdef class ConsumerRecord:
    """A record read from Kafka. It is immutable, and can be compared, hashed and pickled."""

    cdef Origin origin
    cdef readonly int64_t offset
    """The record's place in its partition."""
    cdef readonly int64_t timestamp
    """Milliseconds since the epoch, or -1 if the record has no timestamp."""
    cdef object key, value
    cdef tuple headers

    def __init__(
        self,
        topic,
        partition,
        offset,
        key=None,
        value=None,
        *,
        timestamp=-1,
        timestamp_type=TimestampType.CREATE_TIME,
        headers=(),
        leader_epoch=None,
        delivery_count=None,
    ):
        tenure = None if delivery_count is None else SimpleNamespace(delivery_count=delivery_count)
        self.origin = new_origin(topic, partition, timestamp_type, leader_epoch, tenure)
        self.offset = offset
        self.timestamp = timestamp
        self.key = key
        self.value = value
        self.headers = tuple([(name, content) for name, content in headers])

    @classmethod
    def __class_getitem__(cls, parameters):
        return GenericAlias(cls, parameters)

    @property
    def topic(self):
        """The topic's name."""
        return self.origin.topic

    @property
    def partition(self):
        """The partition's number."""
        return self.origin.partition

    @property
    def timestamp_type(self):
        """Whether the producer or the broker set the timestamp."""
        return self.origin.timestamp_type

    @property
    def leader_epoch(self):
        """The epoch of the leader that appended the record, or None if it is unknown."""
        return self.origin.leader_epoch

    @property
    def delivery_count(self):
        """How often a share group has delivered it, from 1; None outside a share group."""
        return getattr(self.origin.tenure, "delivery_count", None)

    @property
    def _tenure(self):
        return self.origin.tenure

    @property
    def _size(self):
        cdef Py_ssize_t size = length_of(self.key) + length_of(self.value)
        for name, content in self.headers:
            size += len(name) + length_of(content)
        return size

    def _with(self, key, value):
        return self.copy_with(key, value)

    cdef inline ConsumerRecord copy_with(self, key, value):
        # The copy stays known to the cycle collector: a deserialized value can refer to anything.
        cdef ConsumerRecord copy = ConsumerRecord.__new__(ConsumerRecord)
        copy.origin = self.origin
        copy.offset = self.offset
        copy.timestamp = self.timestamp
        copy.key = key
        copy.value = value
        copy.headers = self.headers
        return copy

    cdef dict fields(self):
        fields = {name: getattr(self, name) for name in FIELDS}
        if self.delivery_count is not None:
            fields["delivery_count"] = self.delivery_count
        return fields

    def __eq__(self, other):
        if not isinstance(other, ConsumerRecord):
            return NotImplemented
        return self.fields() == (<ConsumerRecord>other).fields()

    def __hash__(self):
        return hash((self.origin.topic, self.origin.partition, self.offset))

    def __repr__(self):
        fields = ", ".join([f"{name}={value!r}" for name, value in self.fields().items()])
        return f"ConsumerRecord({fields})"

    def __reduce__(self):
        return partial(ConsumerRecord, **self.fields()), ()

    def __deepcopy__(self, memo):
        return self._with(deepcopy(self.key, memo), deepcopy(self.value, memo))


# An extension type's __module__ comes from this name. Pickles carry it, so both twins load them.
(<PyTypeObject *>ConsumerRecord).tp_name = "aiokafkalite.ConsumerRecord"
require(
    repr(ConsumerRecord) == "<class 'aiokafkalite.ConsumerRecord'>",
    "a type takes its module from tp_name",
)


cdef ConsumerRecord sample_record():
    return ConsumerRecord("", 0, 0, object(), object(), headers=[("", None)])


def has_fields_at(Py_ssize_t at):
    """Say whether a record's key, value and headers lie side by side from byte `at` on."""
    cdef ConsumerRecord record = sample_record()
    cdef void *expected[3]
    cdef Py_ssize_t size = sizeof(expected)
    expected[0] = <void *>record.key
    expected[1] = <void *>record.value
    expected[2] = <void *>record.headers
    if not 0 <= at <= (<PyTypeObject *>ConsumerRecord).tp_basicsize - size:
        return False
    return memcmp(<char *><void *>record + at, expected, size) == 0


cdef expose_fields():
    """Make the fields after `timestamp` slots, which the interpreter reads without a call."""
    cdef ConsumerRecord record = sample_record()
    cdef PyTypeObject *kind = <PyTypeObject *>ConsumerRecord
    cdef Py_ssize_t at = <char *>(&record.timestamp + 1) - <char *><void *>record
    cdef Py_ssize_t size = sizeof(void *)
    require(has_fields_at(at), "a record's key, value and headers follow its timestamp")
    require(has_dict(kind), "a type keeps its attributes in tp_dict")
    set_member(kind, "key", at, "The key, or None if the record has none.")
    set_member(kind, "value", at + size, "The value, or None for a tombstone.")
    set_member(kind, "headers", at + 2 * size, "Pairs of name and value, in order; names may repeat.")
    require(
        [getattr(record, name, None) for name in ("key", "value", "headers")]
        == [record.key, record.value, record.headers],
        "members added to tp_dict can be read",
    )


expose_fields()


def allocate(Py_ssize_t size):
    # Not cleared, so pages are touched only as bytes arrive.
    if size < 0:
        raise ValueError("negative count")
    return memoryview(PyByteArray_FromStringAndSize(NULL, size))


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


cdef inline object bytes_or_none(Cursor span):
    if span.position == NULL:
        return None
    return PyBytes_FromStringAndSize(<const char *>span.position, span.end - span.position)


cdef inline bint is_same(Cursor span, const char *known, Py_ssize_t size) noexcept:
    if span.position == NULL or span.end - span.position != size:
        return False
    if size == 1:  # As the headers of a record without any are.
        return known[0] == <char>span.position[0]
    return memcmp(known, span.position, size) == 0


cdef tuple new_header(Cursor name, Cursor value, tuple previous, Py_ssize_t index):
    """Reuse the previous record's header, or else its name: neighbours tend to be alike."""
    cdef Py_ssize_t size
    cdef const char *known
    cdef tuple header
    text = None
    if index < len(previous):
        header = <tuple>previous[index]
        known = PyUnicode_AsUTF8AndSize(header[0], &size)
        if is_same(name, known, size):
            text, content = header
            if content is not None and is_same(
                value, PyBytes_AS_STRING(content), PyBytes_GET_SIZE(content)
            ):
                return header
    if text is None:
        # Java also replaces bytes that are not UTF-8, so such a name never blocks a partition.
        text = PyUnicode_DecodeUTF8(<const char *>name.position, name.end - name.position, "replace")
    header = (text, bytes_or_none(value))
    PyObject_GC_UnTrack(<void *>header)
    return header


cdef tuple read_headers(Cursor *cursor, tuple previous):
    """Read a record's headers. None means bad bytes."""
    cdef int64_t count
    cdef Py_ssize_t index
    cdef Cursor name, value
    if not read_varint(cursor, &count) or not 0 <= count <= (cursor.end - cursor.position) >> 1:
        return None
    if count == 0:
        return ()
    cdef tuple headers = PyTuple_New(count)
    PyObject_GC_UnTrack(<void *>headers)
    for index in range(count):
        if not read_span(cursor, &name) or name.position == NULL or not read_span(cursor, &value):
            return None
        header = new_header(name, value, previous, index)
        Py_INCREF(header)
        PyTuple_SET_ITEM(headers, index, header)
    return headers


# Shown to the cycle collector, the payload's view could be cleared while this still holds it.
@cython.final
@cython.no_gc
cdef class RecordReader:
    """Unpacks the v2 records in `payload` as they are asked for.

    `timestamp` is the base of the records' deltas or, with LOG_APPEND_TIME, the time of them all.
    """

    cdef Py_buffer buffer
    cdef Cursor unread
    cdef Origin origin
    cdef int64_t count, index, base_offset, last_delta, previous_delta, timestamp, from_offset
    cdef bint has_own_time

    def __cinit__(
        self,
        payload,
        int64_t count,
        int64_t base_offset,
        int64_t last_offset,
        int64_t timestamp,
        timestamp_type,
        leader_epoch,
        topic,
        partition,
        tenure,
        int64_t from_offset,
    ):
        # Holding the buffer keeps the payload alive, and stops a bytearray from being resized.
        PyObject_GetBuffer(payload, &self.buffer, PyBUF_SIMPLE)
        self.unread.position = <const uint8_t *>self.buffer.buf
        self.unread.end = self.unread.position + self.buffer.len
        self.origin = new_origin(topic, partition, timestamp_type, leader_epoch, tenure)
        self.count = count
        self.base_offset = base_offset
        self.last_delta = last_offset - base_offset
        self.previous_delta = -1
        self.timestamp = timestamp
        self.has_own_time = timestamp_type is not LOG_APPEND_TIME
        self.from_offset = from_offset

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    def take(self, Py_ssize_t limit):
        """Return up to `limit` further records: fewer only at the end, and then none.

        A call that meets bad bytes raises CorruptRecordError and consumes nothing.
        """
        cdef Cursor unread = self.unread, body, key, value
        cdef Cursor last_headers = Cursor(NULL, NULL)
        cdef int64_t index = self.index, previous_delta = self.previous_delta, delta, time_delta
        cdef ConsumerRecord record
        cdef tuple headers = ()
        cdef list records = []
        while index < self.count and limit > 0:
            index += 1
            if not read_span(&unread, &body) or body.position == body.end:
                raise self.malformed(index)
            body.position += 1  # The record's attributes are unused.
            if not (read_varint(&body, &time_delta) and read_varint(&body, &delta)):
                raise self.malformed(index)
            if not previous_delta < delta <= self.last_delta:
                raise self.malformed(index)
            previous_delta = delta
            if self.base_offset + delta < self.from_offset:
                continue
            if not (read_span(&body, &key) and read_span(&body, &value)):
                raise self.malformed(index)
            # The rest of the record is its headers. The same bytes share one tuple.
            if last_headers.position == NULL or not is_same(
                body, <const char *>last_headers.position, last_headers.end - last_headers.position
            ):
                last_headers = body
                headers = read_headers(&body, headers)
                if headers is None or body.position != body.end:
                    raise self.malformed(index)

            record = ConsumerRecord.__new__(ConsumerRecord)
            # Bytes and strings form no cycle, so the collector need never visit this record.
            PyObject_GC_UnTrack(<void *>record)
            record.origin = self.origin
            record.offset = self.base_offset + delta
            record.timestamp = self.timestamp
            if self.has_own_time:  # Unsigned, so that it wraps as a Java long does.
                record.timestamp = <int64_t>(<uint64_t>self.timestamp + <uint64_t>time_delta)
            record.key = bytes_or_none(key)
            record.value = bytes_or_none(value)
            record.headers = headers
            records.append(record)
            limit -= 1
        if index >= self.count and (unread.position != unread.end or self.count < 0):
            raise CorruptRecordError(f"the batch's size disagrees with its count of {self.count}")
        self.unread, self.index, self.previous_delta = unread, index, previous_delta
        return records

    cdef object malformed(self, int64_t number):
        return CorruptRecordError(
            f"record {number} of the batch's {self.count} is malformed or missing"
        )


include "decode.pxi"
