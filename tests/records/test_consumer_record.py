import copy
import gc
import itertools
import pickle
import sys
import types
import weakref

import pytest

from aiokafkalite.types import TimestampType
from tests.records.reading import TWINS, read, using
from tests.support.batches import Record, batch

FIELDS = {
    "topic": "orders",
    "partition": 3,
    "offset": 7,
    "key": b"k",
    "value": b"v",
    "timestamp": 42,
    "timestamp_type": TimestampType.LOG_APPEND_TIME,
    "headers": (("h", b"1"), ("h", None)),
    "leader_epoch": 5,
}
DATA = batch([Record(7, b"v", b"k", headers=FIELDS["headers"])], leader_epoch=5, log_append_time=42)


def fields_of(record):
    return {name: getattr(record, name) for name in FIELDS}


def test_only_the_place_is_required(unpack):
    record = unpack.ConsumerRecord("orders", 3, 7)
    assert repr(record) == (
        "ConsumerRecord(topic='orders', partition=3, offset=7, key=None, value=None, timestamp=-1, "
        "timestamp_type=<TimestampType.CREATE_TIME: 0>, headers=(), leader_epoch=None)"
    )
    assert record._tenure is None


def test_a_made_record_equals_a_read_one(unpack):
    made = unpack.ConsumerRecord(**FIELDS | {"headers": [["h", b"1"], ("h", None)]})
    (found,) = read(DATA, tenure=object())
    assert fields_of(found) == fields_of(made) == FIELDS
    assert {found} == {made}
    assert found != tuple(FIELDS.values())


@pytest.mark.parametrize("name", FIELDS)
def test_each_field_is_compared_and_read_only(unpack, name):
    record = unpack.ConsumerRecord(**FIELDS)
    other = {"topic": "events", "headers": ()}.get(name, 0)
    assert record != unpack.ConsumerRecord(**FIELDS | {name: other})
    with pytest.raises(AttributeError):
        setattr(record, name, other)


def test_the_class_is_subscriptable_and_bears_its_public_name(unpack):
    cls = unpack.ConsumerRecord
    assert cls[str, int]("orders", 0, 0, "k", 1).value == 1
    assert (cls.__module__, cls.__qualname__) == ("aiokafkalite", "ConsumerRecord")


def test_an_uninitialised_record_raises_rather_than_crashes(unpack):
    with pytest.raises(AttributeError):
        repr(unpack.ConsumerRecord.__new__(unpack.ConsumerRecord))


@pytest.mark.parametrize(("writer", "reader"), list(itertools.product(TWINS, repeat=2)))
def test_pickles_cross_between_twins_without_the_tenure(writer, reader):
    with using(writer):
        pickled = pickle.dumps(read(DATA, tenure=lambda: "cannot be pickled")[0])
    with using(reader) as unpack:
        record = pickle.loads(pickled)
    assert type(record) is unpack.ConsumerRecord
    assert fields_of(record) == FIELDS
    assert record._tenure is None
    assert b"_records" not in pickled


def test_a_deep_copy_has_its_own_value(unpack):
    record = unpack.ConsumerRecord("orders", 0, 0, value=[1])
    duplicate = copy.deepcopy(record)
    assert duplicate == record
    assert duplicate.value is not record.value


def test_a_deserialized_copy_keeps_everything_else(unpack):
    tenure = object()
    (raw,) = read(DATA, tenure=tenure)
    record = raw._with("k", {"a": 1})
    assert fields_of(record) == FIELDS | {"key": "k", "value": {"a": 1}}
    assert record._tenure is tenure
    assert fields_of(raw) == FIELDS


def test_a_cycle_through_a_deserialized_value_is_collected(unpack):
    class Value:
        pass

    value = Value()
    value.record = read(DATA)[0]._with(None, value)
    alive = weakref.ref(value)
    del value
    gc.collect()
    assert alive() is None


def test_records_outlive_the_fetched_bytes_and_do_not_hold_them(unpack):
    data, tenure = bytearray(DATA), object()
    references = sys.getrefcount(tenure)
    records = read(data, tenure=tenure)
    data.clear()  # Raises BufferError while any view of it is left.
    assert fields_of(records[0]) == FIELDS
    del records
    assert sys.getrefcount(tenure) == references


def test_only_a_share_groups_record_has_a_delivery_count(unpack):
    (found,) = read(DATA, tenure=types.SimpleNamespace(delivery_count=3))
    made = unpack.ConsumerRecord(**FIELDS, delivery_count=3)
    assert found._with(None, None).delivery_count == made.delivery_count == 3
    assert found == made
    assert repr(made).endswith("delivery_count=3)")
    assert made.__reduce__()[0].keywords == FIELDS | {"delivery_count": 3}
    ordinary = unpack.ConsumerRecord(**FIELDS)
    assert ordinary.delivery_count is None
    assert ordinary.__reduce__()[0].keywords == FIELDS
