"""The fuzzer's targets for the loops that fill and read Arrow's buffers."""

import ctypes
import random
import struct

from aiokafkalite._records import batch
from aiokafkalite._records.arrow.layout import Column, ColumnError, Layout
from aiokafkalite._records.arrow.loops import from_columns, to_columns
from aiokafkalite._records.loops import pack
from aiokafkalite._records.pure import from_columns as pure_from_columns
from aiokafkalite._records.pure import to_columns as pure_to_columns
from aiokafkalite.errors import CorruptRecordError, RecordTooLargeError

SEPARATOR = b"|"
BYTES = [(Layout.RANGES, 4), (Layout.RANGES, 8), (Layout.VIEWS, 16), (Layout.FIXED, 3)]
INTEGERS = [(kind, width) for kind in (Layout.SIGNED, Layout.UNSIGNED) for width in (1, 2, 4, 8)]


def exact(data):
    """A buffer with no spare byte after it, as bytes have, so that the sanitizer sees overruns."""
    return (
        memoryview((ctypes.c_ubyte * len(data)).from_buffer_copy(data)).cast("B") if data else b""
    )


def filled(data):
    """Both twins turn fetched bytes into the same buffers, or the same refusal."""
    (from_offset, step, _), data = data[:3].ljust(3, b"\0"), data[3:]
    outcome = _fill(to_columns, data, from_offset, step + 1)
    assert outcome == _fill(pure_to_columns, data, from_offset, step + 1)
    return outcome[0] and not isinstance(outcome[-1], str)


def _fill(twin, data, from_offset, step):
    columns, steps = twin.Columns(), []
    try:
        for each in batch.read_batches(memoryview(data)):
            payload, *layout = each.layout(each.payload(False, 100_000))
            reader = twin.ColumnReader(exact(bytes(payload)), *layout, "topic", 3, from_offset)
            while count := reader.take(columns, step):
                steps.append((count, reader.first_offset, reader.last_offset))
    except (CorruptRecordError, RecordTooLargeError) as error:
        steps.append(repr(error))
    return [columns.rows, columns.headers, columns.finish(), *steps]


def foreign(data):
    """Whatever is in a table's buffers, both twins write the same batches or refuse alike."""
    outcome = _write(from_columns, data)
    assert outcome == _write(pure_from_columns, data)
    return not isinstance(outcome[-1], ColumnError | str)


def _table(data):
    """Each column is three parts: its form, length, offset and validity; its slots; its data."""
    parts = iter(data.split(SEPARATOR))

    def column(forms, children=tuple):
        head, slots, held = (next(parts, b"") for _ in range(3))
        form, length, offset = head[:3].ljust(3, b"\0")
        layout, width = [(Layout.NULL, 0), *forms][form % (len(forms) + 1)]
        buffers = exact(head[3:]), exact(slots), (exact(held), exact(held[:20]))
        return Column(layout, length, offset, width, *buffers, children(layout))

    def text():
        def dictionary(layout):
            return (column(BYTES, leaf),) if layout is Layout.SIGNED else ()

        return column([*BYTES, (Layout.SIGNED, 1)], dictionary)

    def leaf(_):
        return ()

    def entries(_):
        return (column([(Layout.STRUCT, 0)], lambda _: (text(), text())),)

    return (
        text(),
        text(),
        column(INTEGERS, leaf),
        column(INTEGERS, leaf),
        column(BYTES[:2], entries),
    )


def _write(twin, data):
    route, runs, places, outcome = pack.Route(), [], bytearray(), []
    route.open.extend([pack.BatchBuffer(), pack.BatchBuffer(), pack.BatchBuffer()])
    route.sticky, route.sticky_bytes = 1, 100
    for each in route.open:
        each.data = bytearray(200)
    columns = _table(data)
    count = columns[0].length
    try:
        rows = twin.Rows(*columns, (1000, 3), [b"drop"], [(b"added", b"1")][: len(data) % 2])
        outcome.append(rows.append(0, count, route, 5, runs, places))
        outcome += rows.measure(0, count), [rows.row(row) for row in range(count)]
    except ColumnError as error:
        outcome.append(repr(error))
    written = [(b.data, b.size, b.count, b.base_timestamp, b.max_timestamp) for b in route.open]
    numbered = [(route.open.index(each), *rest) for each, *rest in runs]
    return [written, numbered, places, route.sticky_bytes, *outcome]


def foreign_seeds():
    rng, held = random.Random(0), b"drop0123456789abcdefghijklmnopqrstuvwxyz"

    def head(form, length=4):
        return bytes([form, length, 1]) + rng.choice([b"", b"", b"\xfb"])

    def text(has_nulls=True, forms=5):
        form = rng.randint(1, forms)
        views = struct.pack("=i12s", 4, b"drop") + struct.pack("=i4sii", 15, b"", 1, 5)
        ends = 0, 0, 4, 9, 9, 30
        slots = [
            struct.pack("=6i", *ends),
            struct.pack("=6q", *ends),
            views * 3,
            held,
            b"\0\3\2\1\0",
        ]
        own = [head(form)[: 3 + has_nulls], slots[form - 1], held]
        return own + (text(has_nulls, 4) if form == 5 else [])

    def numbers():
        form = rng.randrange(len(INTEGERS))
        slots = b"".join(rng.randrange(3).to_bytes(INTEGERS[form][1], "little") for _ in range(5))
        return [head(form + 1), slots, b""]

    def headers():
        form = rng.randint(1, 2)
        ends = struct.pack("=6i" if form == 1 else "=6q", 0, 0, 2, 2, 3, 4)
        return [head(form), ends, b"", b"\1\4\0", b"", b"", *text(False), *text()]

    return [SEPARATOR.join(text() + text() + numbers() + numbers() + headers()) for _ in range(30)]
