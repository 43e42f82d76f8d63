# A part of unpack.pyx, whose records it makes. Must behave exactly as pure/decode.py does.

cdef extern from *:
    """
    #define is_awaitable(item) \
        (Py_TYPE(item)->tp_as_async != NULL && Py_TYPE(item)->tp_as_async->am_await != NULL)
    """
    bint is_awaitable(object item)
    Py_ssize_t Py_REFCNT(void *item)
    bint PyObject_GC_IsTracked(object item)
    void PyObject_GC_Track(void *item)


cdef inline object converted(function, bint is_plain, item, ConsumerRecord raw):
    if function is None or item is None:
        return item
    return function(item) if is_plain else function(item, raw.origin.topic, raw.headers)


@cython.final
cdef class RecordDecoder:
    cdef object key, value, finish, error_for
    cdef bint is_key_plain, is_value_plain

    def __cinit__(self, key, value, finish, error_for):
        self.key, self.is_key_plain = key
        self.value, self.is_value_plain = value
        self.finish, self.error_for = finish, error_for

    def decode(self, ConsumerRecord raw not None):
        return self.decoded(raw, False)

    cdef inline decoded(self, ConsumerRecord raw, bint is_unshared):
        """A record that nobody else can see is changed in place of being copied."""
        try:
            key = converted(self.key, self.is_key_plain, raw.key, raw)
            if self.key is not None and is_awaitable(key):
                return self.finish(raw, key, None)
            value = converted(self.value, self.is_value_plain, raw.value, raw)
            if self.value is not None and is_awaitable(value):
                return self.finish(raw, key, value)
        except Exception as error:
            raise self.error_for(raw, error)
        if not is_unshared:
            return raw.copy_with(key, value)
        raw.key, raw.value = key, value
        return raw

    def decode_into(self, list raw not None, list ready not None, double seconds):
        cdef Py_ssize_t done = 0
        cdef ConsumerRecord each
        cdef double stop_at = monotonic() + seconds
        try:
            while done < len(raw):
                each = raw[done]
                record = self.decoded(each, Py_REFCNT(<void *>each) == 2)  # The list's, and ours.
                if type(record) is not ConsumerRecord:
                    return record
                ready.append(record)
                done += 1
                # A quick deserializer takes little longer than reading the clock.
                if (done < 8 or done % 8 == 0) and monotonic() > stop_at:
                    break
        finally:
            # A deserialized value can refer to anything, so the collector must know its record.
            # Told sooner, it would visit them all while the deserializer allocates.
            for each in raw[:done]:
                if not PyObject_GC_IsTracked(each):
                    PyObject_GC_Track(<void *>each)
            del raw[:done]
        return None
