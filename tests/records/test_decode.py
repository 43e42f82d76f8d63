"""Both twins call deserializers alike, and stop at the same record."""

import gc
import random
import weakref

import pytest

from tests.records.reading import TWINS, as_written, batches_in, read, reader_of, using
from tests.support import batches
from tests.support.batches import Record


class Later:
    def __await__(self):
        yield


class Anything:
    """It has every attribute, as some models do, yet cannot be awaited."""

    def __getattr__(self, name):
        return None

    def __repr__(self):
        return "Anything"


def convert(data, *context):
    if data == b"bad":
        raise ValueError(data)
    if data == b"halt":
        raise GeneratorExit
    return {b"later": Later(), b"odd": Anything(), b"none": None}.get(data, (data, context))


def decoder_for(unpack, key=(None, False), value=(convert, True)):
    def finish(raw, key, value):
        return f"finish {raw.offset} {type(key).__name__} {type(value).__name__}"

    return unpack.RecordDecoder(key, value, finish, lambda raw, error: KeyError(raw.offset, error))


def fetched(*values):
    return read(batches.batch([Record(n, value) for n, value in enumerate(values)]))


def test_the_twins_agree_on_any_mix_of_outcomes():
    rng, cases = random.Random(0), []
    contents = [None, b"", b"a", b"a", b"b", b"b", b"none", b"odd", b"bad", b"later", b"halt"]
    for _ in range(500):
        records = [
            Record(n, *rng.choices(contents, k=2), 0, (("h", b"1"),) * rng.randrange(2))
            for n in range(rng.randint(1, 4))
        ]
        key, value = ((rng.choice([None, convert]), rng.random() < 0.5) for _ in range(2))
        cases.append((batches.batch(records), key, value))

    def outcome(unpack, data, key, value):
        raw, ready = read(data), []
        sizes = [record._size for record in raw]
        try:
            result = decoder_for(unpack, key, value).decode_into(raw, ready, 60)
        except (KeyError, GeneratorExit) as error:
            result = error
        return type(result), repr((result, raw, ready, sizes))

    outcomes = []
    for twin in TWINS:
        with using(twin) as unpack:
            outcomes.append([outcome(unpack, *case) for case in cases])
    assert outcomes[0] == outcomes[1]
    assert {kind for kind, _ in outcomes[0]} == {type(None), str, KeyError, GeneratorExit}


def test_a_record_that_fails_stays_first_and_as_it_was(unpack):
    raw, ready = fetched(b"a", b"bad", b"b"), []
    with pytest.raises(KeyError):
        decoder_for(unpack).decode_into(raw, ready, 60)
    assert [record.value for record in ready] == [(b"a", ())]
    assert [record.value for record in raw] == [b"bad", b"b"]


def test_once_the_time_is_up_each_call_decodes_one_record(unpack):
    raw, ready = fetched(b"a", b"b", b"c"), []
    assert decoder_for(unpack).decode_into(raw, ready, -1) is None
    assert (len(ready), len(raw)) == (1, 2)


def test_a_value_that_refers_to_its_record_is_collected(unpack):
    record = decoder_for(unpack, value=(lambda _: Anything(), True)).decode(*fetched(b"a"))
    record.value.record, value = record, weakref.ref(record.value)
    del record
    gc.collect()
    assert value() is None


def test_headers_that_resemble_those_before_keep_their_differences(unpack):
    one, two = ("a", b"1"), ("b", b"2")
    series = [(one, two), (one, two), (one, ("b", b"3")), (one,), (), (("a", None),), (("a", b""),)]
    records = [Record(n, b"v", None, 0, each) for n, each in enumerate([*series, *series[::-1]])]
    assert as_written(read(batches.batch(records))) == records


def test_a_reader_in_a_cycle_is_collected_without_complaint(unpack, monkeypatch):
    complaints = []
    monkeypatch.setattr("sys.unraisablehook", complaints.append)
    (batch,) = batches_in(batches.batch([Record(0, b"a")]))
    cycle = [reader_of(batch)]
    cycle.append(cycle)
    del batch, cycle
    gc.collect()
    assert complaints == []


def test_a_raw_record_that_somebody_holds_is_left_as_it_was(unpack):
    raw, ready = fetched(b"a", b"b"), []
    held = raw[1]
    decoder_for(unpack).decode_into(raw, ready, 60)
    assert [record.value for record in ready] == [(b"a", ()), (b"b", ())]
    assert held.value == b"b"


def test_a_cycle_through_a_record_that_was_decoded_in_a_run_is_collected(unpack):
    ready = []
    decoder_for(unpack, value=(lambda _: Anything(), True)).decode_into(fetched(b"a"), ready, 60)
    ready[0].value.record = ready[0]
    value = weakref.ref(ready.pop().value)
    gc.collect()
    assert value() is None
