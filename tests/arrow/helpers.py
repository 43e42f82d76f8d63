"""Arrow batches as plain rows, and random logs and tables."""

import asyncio
import importlib
import itertools
import os

import pyarrow as pa
import pytest

from tests.support import batches
from tests.support.batches import ABORT, COMMIT, TIMESTAMP, Record

BINARY = [pa.binary(), pa.large_binary(), pa.binary_view()]
TEXT = [pa.string(), pa.large_string(), pa.string_view()]
UNITS = {"s": 0.001, "ms": 1, "us": 1000, "ns": 1_000_000}


def twin_module(twin, name):
    name = f"aiokafkalite._records.{twin}.{name}"
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def rows_of(batch):
    """The rows of an `ArrowBatch`, as `fields_of` gives those of records."""
    table = pa.record_batch(batch)
    table.validate(full=True)
    assert len(table) == len(batch)
    *columns, headers = (
        (column.cast(pa.int64()).fill_null(-1) if name == "timestamp" else column).to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    )
    pairs = [tuple((each["key"], each["value"]) for each in row) for row in headers]
    return list(zip(*columns, pairs, strict=True))


def fields_of(records):
    return [
        (r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers) for r in records
    ]


async def take_rows(consumer, count):
    rows = []
    async with asyncio.timeout(30):
        while len(rows) < count:
            rows += rows_of(await consumer.poll_arrow(30, count - len(rows)))
    return rows


def blob(rng):
    return rng.choice([None, b"", *(rng.randbytes(size) for size in (1, 12, 13, 64, 300))])


def random_log(rng):
    """Return a partition's bytes and its end: all formats and codecs, with gaps and aborts."""
    log, end, open_producers = [], 0, set()

    def headers():
        names = "", "a", "é€", b"\xff\xc3"
        return tuple((rng.choice(names), blob(rng)) for _ in range(rng.choice([0, 0, 1, 3])))

    for _ in range(rng.randint(4, 14)):
        offsets = sorted(rng.sample(range(end, end + 30), rng.randint(1, 20)))
        times = [-1, 0, TIMESTAMP, TIMESTAMP + 1000, 2**62]
        records = [Record(at, blob(rng), blob(rng), rng.choice(times), headers()) for at in offsets]
        kind, last = rng.choice(["plain", "legacy", "emptied", "open", "open", "end"]), offsets[-1]
        if kind == "legacy":
            log.append(batches.legacy(records, rng.randrange(2), codec=rng.randrange(4)))
        elif kind == "emptied":
            log.append(batches.batch(base_offset=end, last_offset=last))
        elif kind == "end" and open_producers:
            log.append(batches.marker(last, open_producers.pop(), rng.choice([ABORT, COMMIT])))
        else:
            last += rng.randrange(3)
            options = {"codec": rng.randrange(5), "log_append_time": rng.choice([None, None, 7])}
            if kind == "open":
                open_producers.add(producer_id := rng.randrange(3))
                options |= {"producer_id": producer_id, "transactional": True}
            log.append(batches.batch(records, base_offset=end, last_offset=last, **options))
        end = last + 1
    for producer_id in open_producers:
        log.append(batches.marker(end, producer_id, rng.choice([ABORT, COMMIT])))
        end += 1
    return b"".join(log), end


def _bytes_column(rng, count):
    """Return an array of some type, and its bytes."""
    kind = rng.choice([*BINARY, *TEXT, pa.binary(3), pa.null(), "dictionary"])
    if kind in BINARY:
        items = [blob(rng) for _ in range(count)]
    elif kind == pa.binary(3):
        items = [rng.choice([None, rng.randbytes(3)]) for _ in range(count)]
    elif kind == pa.null():
        items = [None] * count
    else:
        items = [rng.choice([None, "", "é€", "twelve bytes", "x" * 70]) for _ in range(count)]
    if kind == "dictionary":
        kind = pa.dictionary(rng.choice([pa.int8(), pa.uint16(), pa.int32()]), pa.string())
    return pa.array(items, kind), [each.encode() if type(each) is str else each for each in items]


def _headers_column(rng, count):
    def pairs():
        return [(rng.choice(["", "a", "é" * 9]), blob(rng)) for _ in range(rng.randrange(4))]

    items = [rng.choice([None, pairs(), pairs()]) for _ in range(count)]
    text, binary = rng.choice(TEXT), rng.choice(BINARY)
    fields = rng.sample([(name := rng.choice(["key", "name"]), text), ("value", binary)], 2)
    if rng.random() < 0.3:
        array = pa.array(items, pa.map_(pa.string(), pa.large_binary()))
    else:
        entries = [row and [{name: key, "value": value} for key, value in row] for row in items]
        array = pa.array(entries, rng.choice([pa.list_, pa.large_list])(pa.struct(fields)))
    return array, [tuple(row or ()) for row in items]


def _timestamp_column(rng, count):
    items = [rng.choice([0, 1000, TIMESTAMP, TIMESTAMP - 5000]) for _ in range(count)]
    unit = rng.choice(list(UNITS))
    if rng.random() < 0.3:
        return pa.array(items, rng.choice([pa.int64(), pa.uint64()])), items
    scaled = [round(each * UNITS[unit]) + (999 if UNITS[unit] > 1 else 0) for each in items]
    return pa.array(scaled, pa.timestamp(unit, rng.choice([None, "Asia/Tokyo"]))), items


def random_table(rng, partitions):
    """Return a sliced or chunked table, and the keyword arguments of `send` for each row."""
    count = rng.randint(1, 60)
    numbers = [rng.choice([None, rng.randrange(partitions)]) for _ in range(count)]
    kinds = [pa.int8(), pa.uint8(), pa.int16(), pa.int32(), pa.uint32(), pa.int64()]
    columns = {
        "value": _bytes_column(rng, count),
        "key": _bytes_column(rng, count),
        "partition": (pa.array(numbers, rng.choice(kinds)), numbers),
        "timestamp": _timestamp_column(rng, count),
        "headers": _headers_column(rng, count),
    }
    names = [name for name in columns if name == "value" or rng.random() < 0.7]
    rng.shuffle(names)
    whole = pa.record_batch({name: columns[name][0] for name in names})
    cuts = sorted(rng.choices(range(count + 1), k=rng.randint(2, 5)))
    pieces = [whole.slice(start, end - start) for start, end in itertools.pairwise(cuts)]
    kept = whole.slice(cuts[0], cuts[-1] - cuts[0])
    table = rng.choice(
        [
            pa.Table.from_batches(pieces),
            pa.RecordBatchReader.from_batches(whole.schema, pieces),
            whole.to_struct_array().slice(cuts[0], len(kept)),
            kept,
        ]
    )
    rows = [{name: columns[name][1][at] for name in names} for at in range(cuts[0], cuts[-1])]
    return table, rows
