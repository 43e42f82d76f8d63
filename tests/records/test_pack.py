"""One suite over both packing twins, and a property that they agree."""

import importlib
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite._records import writer
from aiokafkalite._records.compression import Codec
from tests.records.reading import TWINS, as_written, read
from tests.support.batches import Record, encode_records

HOUR = 3600 * 10**9
# From Java's own Utils.murmur2; tests/test_partitioners.py asks Java for many more.
MURMUR2 = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107, b"": 275646681}


def load(twin, loop="pack"):
    name = f"aiokafkalite._records.{twin}.{loop}"
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


class Bench:
    """A packer that has its turn, and a topic "t" with an open batch on each partition."""

    def __init__(
        self, pack, partitions=1, capacity=2000, free_bytes=1000, batch_size=0, make_room=None
    ):
        self.route = pack.Route()
        self.batches = [pack.BatchBuffer() for _ in range(partitions)]
        for batch in self.batches:
            batch.grow(capacity)
        self.route.open.extend(self.batches)
        self.route.sticky, self.route.sticky_bytes = partitions - 1, 100
        self.packer = pack.Packer(pack.Handle, {"t": self.route}, free_bytes, batch_size, make_room)
        self.call = self.packer.append
        self.packer.begin_slice(HOUR, 1000)

    def append(
        self,
        value=b"v",
        key=None,
        partition=None,
        timestamp=5,
        headers=None,
        callback=None,
        topic="t",
    ):
        handle = self.call(topic, value, key, partition, timestamp, headers, callback)
        if type(handle) is tuple:
            return handle
        return handle and (self.batches.index(handle._batch), handle._index, handle._timestamp)

    def state(self):
        batches = [
            (
                bytes(b.data[61 : b.size]),
                b.count,
                b.base_timestamp,
                b.max_timestamp,
                len(b.callbacks),
                len(b.data),
                b.charge,
            )
            for b in self.batches
        ]
        return batches, self.route.sticky_bytes, self.packer.free_bytes


@pytest.fixture(params=TWINS)
def pack(request):
    return load(request.param)


def test_murmur2_gives_javas_values(pack):
    assert {data: pack.murmur2(data) for data in MURMUR2} == MURMUR2


@pytest.mark.parametrize("codec", list(Codec), ids=lambda codec: codec.name)
def test_records_are_encoded_as_the_format_says(pack, codec):
    bench = Bench(pack)
    bench.append(None, None, 0, 1000)
    bench.append("é", bytearray(b"k"), 0, 2**63 - 1, {"a": None, "é": "b"})
    bench.append(bytes(300), b"", 0, 0, [("a", b"1"), ("a", b"")])
    expected = [
        Record(0, None, None, 1000),
        Record(1, "é".encode(), b"k", 2**63 - 1, (("a", None), ("é", b"b"))),
        Record(2, bytes(300), b"", 0, (("a", b"1"), ("a", b""))),
    ]
    assert bench.state()[0][0][1:4] == (3, 1000, 2**63 - 1)
    data = writer.finish(bench.batches[0])
    data = writer.compressed(data, codec) if codec else data
    writer.seal(data, 1, 2, 3)
    assert as_written(read(bytes(data))) == as_written(writer.read_back(data)) == expected
    pieces = [record for half, _ in writer.halves(data) for record in writer.read_back(half)]
    assert [each[1:] for each in as_written(pieces)] == [each[1:] for each in expected]


def test_the_bytes_are_those_of_an_independent_encoder(pack):
    bench = Bench(pack, capacity=100_000)
    records = [Record(n, bytes(n * 3), b"%d" % n, 0, (("h", b"x"),) * (n % 3)) for n in range(200)]
    for record in records:
        bench.append(record.value, record.key, 0, 0, record.headers)
    assert bench.state()[0][0][0] == encode_records(records, base_timestamp=0)


def test_a_partition_is_explicit_or_hashed_or_sticky(pack):
    bench = Bench(pack, partitions=7)
    assert bench.append(key=b"21", partition=1)[0] == 1
    assert bench.append(key="21")[0] == (MURMUR2[b"21"] & 0x7FFFFFFF) % 7
    assert bench.append(key=b"")[0] == MURMUR2[b""] % 7
    assert bench.append(bytes(100))[0] == 6
    assert bench.append() is None, "the sticky partition has had its share"


def test_the_timestamp_defaults_to_now(pack):
    before = time.time_ns() // 10**6
    assert before <= Bench(pack).append(timestamp=None)[2] <= time.time_ns() // 10**6


def test_a_record_fits_exactly_in_its_measured_size(pack):
    record = {"value": bytes(200), "key": "é", "headers": {"a": b"b"}}
    size = pack.HEADER_SIZE + pack.record_size(*record.values())
    assert Bench(pack, capacity=size).append(**record) == (0, 0, 5)
    assert Bench(pack, capacity=size - 1).append(**record) is None


def test_a_batch_doubles_within_its_size_and_half_of_what_is_free(pack):
    bench = Bench(pack, capacity=100, free_bytes=10_000, batch_size=300)
    assert [bool(bench.append(bytes(60), b"")) for _ in range(4)] == [True, True, True, False]
    assert (len(bench.batches[0].data), bench.batches[0].charge) == (300, 200)
    assert bench.packer.free_bytes == 9800
    assert Bench(pack, capacity=100, free_bytes=200, batch_size=300).append(bytes(60)) is None


def ask_for_room(_route, partition, fields):
    return partition, *fields[:3]


def test_room_is_asked_for_only_a_record_with_a_place_and_a_time(pack):
    bench = Bench(pack, partitions=2, capacity=0, make_room=ask_for_room)
    bench.route.open[0] = None
    assert [bench.append(partition=each) for each in (0, 1, None, 2)] == [
        (0, b"v", None, 5),
        (1, b"v", None, 5),
        (None, b"v", None, 5),
        None,
    ]
    assert bench.append(timestamp=-1) is bench.append(callback=5) is None
    bench.packer.end_slice()
    assert bench.append() is None


def refuse(topic, error):
    raise LookupError(topic) from error


def describe(item, _topic, _headers):
    return repr(item).encode() if item != 5 else [item]


SERIALIZER = {str: str.encode}, describe, refuse


def test_what_serializers_gave_comes_back_with_a_declined_record(pack):
    bench = Bench(pack)
    bench.call = bench.packer.serializing(SERIALIZER, SERIALIZER)
    assert bench.append("v", 1.5) == (0, 0, 5)
    assert bench.append("v", 5) == ([5], ...)
    assert bench.append(5, None) == (..., [5])
    assert bench.append("v", "k", partition=7) == (b"k", b"v")
    assert bench.append("v", "k", headers="odd") is None
    with pytest.raises(LookupError, match="t"):
        bench.append("\ud800")
    assert writer.read_back(writer.finish(bench.batches[0]))[0].key == b"1.5"


def test_callbacks_are_kept_and_charged(pack):
    bench = Bench(pack, free_bytes=pack.CALLBACK_COST)
    assert bench.append(callback=print)
    assert (bench.batches[0].callbacks[1], bench.packer.free_bytes) == (print, 0)
    assert bench.append(callback=print) is None


def test_a_slice_ends_by_count_by_time_or_on_demand(pack):
    bench = Bench(pack)
    bench.packer.begin_slice(HOUR, 2)
    assert [bool(bench.append()) for _ in range(3)] == [True, True, False]
    bench.packer.begin_slice(0, 2)
    assert (bench.packer.has_slice(), bench.append()) == (False, None)
    bench.packer.begin_slice(HOUR, 2)
    assert bench.packer.has_slice()
    bench.packer.end_slice()
    assert (bench.packer.has_slice(), bench.append()) == (False, None)


@pytest.mark.parametrize(
    "odd",
    [
        *({"topic": each} for each in ("other", None, [])),
        *({"value": each} for each in (5, memoryview(b"v"), "\ud800", bytes(2000))),
        *({"key": each} for each in (5, "\ud800")),
        *({"partition": each} for each in (-1, 1, 2**64, True, 0.0)),
        *({"timestamp": each} for each in (-1, 2**63, 1.0)),
        *({"headers": each} for each in ("ab", [["a", b""]], [("a",)], {b"a": b""}, {"a": 1})),
        {"callback": 5},
    ],
    ids=lambda odd: ascii(odd)[:18],
)
def test_anything_unusual_is_declined_and_changes_nothing(pack, odd):
    bench = Bench(pack)
    bench.append()
    before = bench.state()
    assert bench.append(**odd) is None
    assert bench.state() == before


FIELDS = st.one_of(
    st.none(),
    st.binary(max_size=80),
    st.binary(max_size=9).map(bytearray),
    st.text(st.characters(), max_size=9),
    st.sampled_from([bytes(63), bytes(64), bytes(8191), bytes(8192), 5]),
)
SERIALIZERS = st.sampled_from([None, ({bytes: bytes.upper}, describe, refuse)])
PAIRS = st.lists(st.tuples(st.text(max_size=4), FIELDS), max_size=3)
CALLS = st.fixed_dictionaries(
    {
        "value": FIELDS,
        "key": FIELDS,
        "partition": st.none() | st.integers(-1, 3),
        "timestamp": st.integers(-1, 2**63) | st.integers(0, 200),
        "headers": st.none() | PAIRS | PAIRS.map(dict) | PAIRS.map(tuple),
        "callback": st.sampled_from([None, print]),
    }
)


@given(
    st.lists(CALLS, max_size=30),
    st.integers(0, 30_000),
    st.integers(0, 30_000),
    st.none() | st.tuples(SERIALIZERS, SERIALIZERS),
)
def test_the_twins_agree(calls, capacity, batch_size, serializers):
    def size(pack, call):
        try:
            return pack.record_size(call["value"], call["key"], call["headers"])
        except TypeError:
            return None

    def run(pack):
        bench = Bench(
            pack, 3, capacity, free_bytes=40_000, batch_size=batch_size, make_room=ask_for_room
        )
        if serializers:
            bench.call = bench.packer.serializing(*serializers)
        return [(bench.append(**call), size(pack, call)) for call in calls], bench.state()

    assert run(load("compiled")) == run(load("pure"))


@given(st.binary(max_size=64))
def test_the_twins_hash_alike(data):
    assert load("compiled").murmur2(data) == load("pure").murmur2(data)


def test_a_row_of_records_is_appended_up_to_the_first_that_is_declined(pack):
    records = [(topic, b"v%d" % n, b"k", None, 5, (), None) for n, topic in enumerate("ttutt")]
    row = [field for record in records for field in record]
    singly, together, handles = Bench(pack, 2), Bench(pack, 2), []
    for record in records:
        singly.call(*record)
    assert together.packer.append_all(row, 0, handles) == 14
    assert together.packer.append_all(row, 21, None) == len(row)
    assert together.packer.append_all(row[:-1], 28, handles) == 28
    assert [handle._index for handle in handles] == [0, 1]
    assert together.state() == singly.state()
