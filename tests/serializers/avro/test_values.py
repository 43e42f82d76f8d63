"""Which values are written and read, and how an error names the field at fault."""

import array as arrays
import copy
import pickle
from collections import OrderedDict, UserDict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, localcontext
from fractions import Fraction

import fastavro
import pytest
from fastavro.read import SchemaResolutionError

from aiokafkalite.serializers import Avro
from tests.serializers.avro.schemas import DATE, MILLIS, MONEY, PAIR, array, enum, logical, order
from tests.serializers.samples import record

PLACED, PAID = record("Placed", id="int"), record("Paid", id="int")
MICROS, NANOS = logical("long", "timestamp-micros"), logical("long", "timestamp-nanos")
DURATION = {**PAIR, "size": 12, "logicalType": "duration"}
MOMENT = datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    "passed_on",
    [lambda x: x, copy.deepcopy, lambda x: x.copy(), lambda x: pickle.loads(pickle.dumps(x))],
)
def test_record_is_written_again_in_its_branch(passed_on):
    avro = Avro([PLACED, PAID])
    value = passed_on(avro.deserialize(b"\2\2"))
    assert avro.serialize(value) == b"\2\2"
    assert (value.record_name, value["id"]) == ("shop.Paid", 1)
    assert Avro(PAID).serialize(value) == b"\2"


def test_record_of_a_union_equals_what_was_written():
    avro = Avro([PLACED, PAID])
    paid = avro.deserialize(b"\2\2")
    assert paid == {"id": 1}
    assert paid == ("shop.Paid", {"id": 1})
    assert paid != ("shop.Placed", {"id": 1})
    assert paid != avro.deserialize(b"\0\2")


def test_optional_record_is_a_plain_dict():
    assert type(Avro(["null", PAID]).deserialize(b"\2\2")) is dict


@pytest.mark.parametrize(
    ("schema", "data"),
    [
        (order(events=array(["null", PLACED, PAID])), "06 04 02 00 02 04 00"),
        ([{"type": "map", "values": "int"}, PAID], "02 02"),
        ([PAID, {"type": "map", "values": "int"}], "02 02 04 69 64 02 00"),
        ([{**PLACED, "aliases": ["Paid"]}, PAID], "02 02"),
        (["double", "long"], "02 82 80 80 80 80 80 80 20"),
        ([DATE, MILLIS], "02 0a"),
        (["null", MILLIS, "long"], "04 0a"),
    ],
)
def test_branch_survives_reading_and_writing(schema, data):
    avro = Avro(schema)
    assert avro.serialize(avro.deserialize(bytes.fromhex(data))).hex(" ") == data


@pytest.mark.parametrize(
    ("union", "value", "position"),
    [
        ([PLACED, PAID], {"id": 1}, 0),
        ([PLACED, PAID], ("Paid", {"id": 1}), 1),
        ([PLACED, PAID], {"id": 1, "-type": "shop.Paid"}, 1),
        ([PLACED, record("Paid", id="int", cents="int")], {"id": 1, "cents": 2}, 1),
        ([PLACED, record("Paid", id="string")], {"id": "one"}, 1),
        (["int", "long"], 2**31, 1),
        (["int", "long"], ("long", 1), 1),
        (["int", "boolean"], True, 1),
        (["float", "double"], 0.1, 1),
        (["null", "double"], 1, 1),
        ([DATE, "string"], "soon", 1),
        ([enum("RED"), "string"], "BLUE", 1),
        (["string", enum("RED")], ("Color", "RED"), 1),
        ([PAIR, "bytes"], b"abc", 1),
    ],
)
def test_value_finds_its_branch(union, value, position):
    assert Avro(union).serialize(value)[0] == 2 * position


@pytest.mark.parametrize(
    ("schema", "number"),
    [
        (MILLIS, 2**63 - 1),
        (MICROS, -(2**63)),
        (logical("long", "local-timestamp-millis"), 2**63 - 1),
        (DATE, 2932897),
        (DATE, -(2**31)),
        (logical("int", "time-millis"), 86_400_000),
        (logical("long", "time-micros"), -1),
        (logical("string", "uuid"), ""),
        (DURATION, b"\xff" * 12),
    ],
)
def test_what_python_cannot_hold_stays_plain(schema, number):
    avro = Avro(order(at=schema))
    assert avro.deserialize(avro.serialize({"at": number})) == {"at": number}


def test_decimal_keeps_its_digits_in_any_context():
    avro = Avro({**MONEY, "precision": 2, "scale": 1})
    with localcontext(prec=1):
        assert str(avro.deserialize(b"\4\x30\x39")) == "1234.5"
        assert avro.serialize(Decimal("9.90")) == b"\2\x63"


@pytest.mark.parametrize(
    ("writer", "reader", "value"),
    [
        (MILLIS, MICROS, MOMENT),
        (NANOS, MILLIS, MOMENT),
        (MONEY, {**MONEY, "scale": 3}, Decimal("12.34")),
    ],
)
def test_number_keeps_its_writers_unit(writer, reader, value):
    assert Avro(writer, reader).deserialize(Avro(writer).serialize(value)) == value


@pytest.mark.parametrize(
    ("writer", "reader", "data"),
    [
        (DATE, MILLIS, b"\2"),
        (PAID, PLACED, b"\2"),
        (PAID, ["null", PLACED], b"\2"),
        (order(a=[PLACED, PAID]), order(a=PLACED), b"\2\2"),
    ],
)
def test_one_thing_is_not_read_as_another(writer, reader, data):
    with pytest.raises(SchemaResolutionError, match="cannot be read as"):
        Avro(writer, reader).deserialize(data)


def test_nanoseconds_are_a_number_unless_a_datetime_is_asked_for():
    moment = datetime(1969, 12, 31, 23, 59, 59, 999_999, tzinfo=UTC)
    assert Avro(NANOS).deserialize(Avro(NANOS).serialize(moment)) == -1000
    assert Avro(NANOS, type=datetime).deserialize(Avro(NANOS).serialize(-1)) == moment


def test_duration_counts_days_and_reads_fastavros_months():
    assert Avro(DURATION).serialize(timedelta(45)) == bytes([0, 0, 0, 0, 45, *[0] * 7])
    assert Avro(DURATION).deserialize(bytes([1, 0, 0, 0, 15, *[0] * 7])) == timedelta(45)


def test_logical_type_added_to_fastavro_is_used(monkeypatch):
    monkeypatch.setitem(fastavro.write.LOGICAL_WRITERS, "string-ratio", lambda x, _: str(x))
    monkeypatch.setitem(fastavro.read.LOGICAL_READERS, "string-ratio", lambda x, *_: Fraction(x))
    avro = Avro(logical("string", "ratio"))
    assert avro.serialize(Fraction(1, 3)) == b"\x061/3"
    assert avro.deserialize(b"\x061/3") == Fraction(1, 3)


DEFAULTS = order(
    blob=("bytes", "\xff"),
    price=(MONEY, "\4\xd2"),
    day=(DATE, 1),
    pair=(["null", PAIR], "ab"),
    prices=(array(MONEY), ["\1"]),
    line=(record("Line", count=("int", 1), code="bytes"), {"code": "\xfe"}),
)
FILLED = {
    "blob": b"\xff",
    "price": Decimal("12.34"),
    "day": date(1970, 1, 2),
    "pair": b"ab",
    "prices": [Decimal("0.01")],
    "line": {"count": 1, "code": b"\xfe"},
}


def test_default_is_written_for_a_field_that_is_left_out():
    assert Avro(DEFAULTS).serialize({}) == Avro(DEFAULTS).serialize(FILLED)
    assert Avro(order(note=["string", "null"])).serialize({}) == b"\2"


def test_each_record_gets_defaults_of_its_own():
    avro = Avro(order(), DEFAULTS)
    first = avro.deserialize(b"")
    first["prices"].clear()
    first["line"].clear()
    assert avro.deserialize(b"") == FILLED


def test_invalid_default_is_refused_when_it_is_needed():
    schema, message = order(note=("string", None)), r"shop\.Order\.note .* default None is no valid"
    with pytest.raises(ValueError, match=message):
        Avro(schema).serialize({})
    with pytest.raises(ValueError, match=message):
        Avro(order(), schema).deserialize(b"")


SAMPLES = [
    *(
        None,
        True,
        0,
        1.5,
        2**31,
        -(2**31) - 1,
        2**63,
        Fraction(1, 2),
        Decimal("1.5"),
        Decimal("1.234"),
    ),
    *("", "RED", "2025-01-02", b"ab", b"abc", bytearray(b"ab"), memoryview(b"ab"), MOMENT),
    *([], [1], ["a"], (1, 2), {1}, range(2), arrays.array("i", [1]), iter([1]), object()),
    *({}, {"id": 1}, {"id": 1.0}, {1: 1}, {"id": 1, "more": 2}, OrderedDict(id=1), UserDict(id=1)),
]


@pytest.mark.parametrize(
    "schema",
    [
        *("null", "boolean", "int", "long", "float", "double", "bytes", "string"),
        *(enum("RED"), PAIR, array("int"), {"type": "map", "values": "int"}, PAID),
        *(DATE, MILLIS, MONEY, ["null", "int"], ["null", array("int")], ["string", PAID]),
    ],
    ids=str,
)
def test_what_is_written_is_what_fastavro_calls_valid(schema):
    def accepts(function, value):
        try:
            return function({"a": value}) is not None
        except (ValueError, fastavro.validation.ValidationError):
            return False

    write = Avro(order(a=schema)).serialize
    for value in SAMPLES:
        is_valid = accepts(lambda value: fastavro.validate(value, order(a=schema)), value)
        assert accepts(write, value) == is_valid, value


def test_value_is_looked_at_once():
    looks = []

    class Watched(dict):
        def get(self, key, default=None):
            looks.append(key)
            return super().get(key, default)

        __getitem__ = get

    Avro(order(a=["null", record("A", b=["null", PAID])])).serialize(
        Watched(a=Watched(b=Watched(id=1)))
    )
    assert looks == ["a", "b", "id"]


LINE = record("Line", price=["null", MONEY], color=enum("RED BLUE"), note="string")
NESTED = order(id="int", lines={"type": "map", "values": array(LINE)})
GOOD = {"price": None, "color": "BLUE", "note": "x"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": Decimal("0.001")}, r"price is Decimal\('0.001'\).* scale of 2"),
        ({"price": Decimal("1E+999999999")}, "price .* precision of 6"),
        ({"price": Decimal("NaN")}, "price .* finite"),
        ({"price": 1.5}, r"price is 1.5 \(float\), but expected null or bytes \(decimal\)"),
        ({"price": ("cash", 1)}, "price .* a name among null, bytes"),
        ({"color": "PINK"}, "color is 'PINK' .* RED, BLUE"),
        ({"note": None}, "note is None"),
    ],
)
def test_wrong_value_names_its_field(change, message):
    with pytest.raises(ValueError, match=r"^shop\.Order\.lines\['eu'\]\[1\]\." + message):
        Avro(NESTED).serialize({"id": 1, "lines": {"eu": [GOOD, GOOD | change]}})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("00 02 08 78", "note is cut short"),
        ("00 02 02 ff 00 00", "note is not text"),
        ("00 04 00 00 00", "color .* no symbol 2"),
        ("00 01 00 00 00", "color .* no symbol -1"),
        ("04 00 00 00 00", "price .* no branch 2"),
    ],
)
def test_damaged_data_names_its_field(line, message):
    with pytest.raises(ValueError, match=r"^shop\.Order\.lines\['eu'\]\[1\]\." + message):
        Avro(NESTED).deserialize(bytes.fromhex(f"02 02 04 65 75 04 000000 {line}"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"note": "int"}, "note was written as string, which cannot be read as int"),
        ({"color": enum("RED")}, "color is 'BLUE', but"),
        ({"price": MONEY}, "price was written as null"),
        ({"size": "int"}, "size was not written"),
    ],
)
def test_data_that_cannot_be_resolved_names_its_field(fields, message):
    reader = order(lines={"type": "map", "values": array(record("Line", **fields))})
    data = Avro(NESTED).serialize({"id": 1, "lines": {"eu": [GOOD]}})
    with pytest.raises(
        SchemaResolutionError, match=r"^shop\.Order\.lines\['eu'\]\[0\]\." + message
    ):
        Avro(NESTED, reader).deserialize(data)
