# cython: language_level=3, auto_pickle=False, binding=False
# cython: freethreading_compatible=True
"""The step of `async for`, compiled. `pure/handover.py` is its twin and has the contracts."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF
from cpython.time cimport monotonic

from collections.abc import Coroutine

from ... import _clock
from . import require

cdef extern from *:
    """
    #define set_am_send(kind, function) ((kind)->tp_as_async->am_send = (sendfunc)(function))
    #define has_async_slots(kind) ((kind)->tp_as_async != NULL)
    #define get_am_send(kind) PyType_GetSlot((kind), Py_am_send)
    #ifdef Py_GIL_DISABLED
    #define HAS_GIL 0
    #else
    #define HAS_GIL 1
    #endif
    /* list.pop would shrink the list again and again as it empties. */
    static inline PyObject *pop_last(PyObject *list) {
        Py_SET_SIZE(list, PyList_GET_SIZE(list) - 1);
        return ((PyListObject *)list)->ob_item[PyList_GET_SIZE(list)];
    }
    """
    bint HAS_GIL
    object pop_last(list nonempty)
    ctypedef enum PySendResult:
        PYGEN_RETURN
    PySendResult PyIter_Send(object iterator, object value, PyObject** result)
    void set_am_send(PyTypeObject* kind, void* function)
    bint has_async_slots(PyTypeObject* kind)
    void* get_am_send(PyTypeObject* kind)


cdef class Place:
    cdef public object last


@cython.final
cdef class Run:
    cdef readonly list records
    cdef Place place
    cdef object bound
    cdef double ends_at
    cdef unsigned long thread

    def __cinit__(self):
        self.records = []
        self.place = Place()

    def begin(self, list records not None, Place place not None, bound, double ends_at):
        self.records, self.place, self.bound, self.ends_at = records, place, bound, ends_at
        self.thread = PyThread_get_thread_ident()

    cpdef take(self, bound):
        if not self.records or bound is not self.bound or monotonic() >= self.ends_at:
            return None
        if PyThread_get_thread_ident() != self.thread:
            return None
        record = self.place.last = pop_last(self.records)
        return record


@cython.final
cdef class Iteration:
    cdef Run run
    cdef object bound, read

    def __cinit__(self, Run run not None, bound, read):
        self.run, self.bound, self.read = run, bound, read

    def __aiter__(self):
        return self

    def __anext__(self):
        cdef Step step = Step.__new__(Step)
        step.iteration = self
        return step


@cython.final
cdef class BlockingIteration:
    cdef Run run
    cdef double grace
    cdef object bound, acquire, release, give_way, read
    cdef bytearray is_idle

    def __cinit__(
        self, Iteration iteration not None, double grace, lock, is_idle not None, give_way, read
    ):
        self.run, self.bound, self.grace = iteration.run, iteration.bound, grace
        self.acquire, self.release = lock.acquire, lock.release
        self.is_idle, self.give_way, self.read = is_idle, give_way, read

    def __iter__(self):
        return self

    def __next__(self):
        cdef Run run = self.run
        cdef bint needs_lock = not (HAS_GIL and self.is_idle[0])
        record = None
        if needs_lock and not self.acquire(False):
            self.give_way()
            self.acquire()
        if run.records and self.bound is run.bound and monotonic() < run.ends_at + self.grace:
            record = run.place.last = pop_last(run.records)
        if needs_lock:
            self.release()
        if record is None:
            record = self.read()
            if record is None:
                raise StopIteration
        return record


@cython.final
@cython.internal
@cython.freelist(2)
cdef class Step:
    """Stands in for the coroutine `read()`, which it makes only if it needs to."""

    cdef Iteration iteration
    cdef object coroutine

    cdef inline object take(self):
        """Return a record that is at hand; or else None, having made `coroutine`."""
        if self.iteration is not None:
            record = self.iteration.run.take(self.iteration.bound)
            if record is not None:
                self.iteration = None
                return record
        self.general()

    cdef object general(self):
        if self.iteration is not None:
            self.coroutine = self.iteration.read()
            self.iteration = None
        if self.coroutine is None:
            raise RuntimeError("cannot reuse already awaited coroutine")
        return self.coroutine

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        record = self.take()
        if record is None:
            return self.coroutine.send(None)
        raise StopIteration(record)

    def send(self, value):
        return next(self) if value is None else self.general().send(value)

    def close(self):
        self.iteration = None
        if self.coroutine is not None:
            self.coroutine.close()

    def __getattr__(self, name):
        # `throw`, and the `cr_` attributes by which tasks are inspected.
        if self.iteration is None and self.coroutine is None:
            raise AttributeError(name)
        return getattr(self.general(), name)


cdef int send_to_step(Step step, object value, PyObject** result) except -1:
    """Returns a record without raising StopIteration, where the interpreter uses `am_send`."""
    result[0] = NULL
    record = step.take() if value is None else None
    if record is None:
        return PyIter_Send(step.general(), value, result)
    Py_INCREF(record)
    result[0] = <PyObject*>record
    return PYGEN_RETURN


cdef bint shares_the_clock() except -1:
    """`Run.begin` is given a time that was read in Python. Rounding may differ a little."""
    cdef double before = _clock.monotonic()
    cdef double ours = monotonic()
    return before - 0.001 <= ours <= _clock.monotonic() + 0.001


require(shares_the_clock(), "C and Python read the same monotonic clock")
require(has_async_slots(<PyTypeObject*>Step), "an awaitable type has a table of async slots")
set_am_send(<PyTypeObject*>Step, <void*>send_to_step)
require(
    get_am_send(<PyTypeObject*>Step) == <void*>send_to_step
    and get_am_send(<PyTypeObject*>Iteration) != <void*>send_to_step,
    "a type's am_send slot can be set, and is its own",
)
Coroutine.register(Step)
