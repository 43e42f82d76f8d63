"""Structs, dataclasses and Pydantic models, with a schema that is given or made from them."""

import dataclasses
import enum
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from typing import Annotated, Any, Generic, Literal, NewType, TypedDict, TypeVar
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest

from aiokafkalite.errors import ConfigError
from aiokafkalite.serializers import Avro, Schema
from tests.serializers.avro import schemas
from tests.serializers.avro.schemas import MILLIS, MONEY, array, order
from tests.serializers.samples import dump, load, record

MOMENT = datetime(2025, 1, 2, 3, 4, 5, 6, tzinfo=UTC)


def struct(name, fields):
    return msgspec.defstruct(name, fields, kw_only=True)


def dataclass(name, fields):
    listed = [
        (*each[:2], dataclasses.field(default_factory=list)) if each[2:] == ([],) else each
        for each in fields
    ]
    return dataclasses.make_dataclass(name, listed, kw_only=True, frozen=True)


def model(name, fields):
    listed = {each[0]: (*each[1:], ...)[:2] for each in fields}
    return pydantic.create_model(name, __config__={"strict": True, "extra": "forbid"}, **listed)


@pytest.fixture(params=[struct, dataclass, model])
def define(request):
    """Makes a class of each kind in turn. A field is a type, or a type and a default."""

    def define(name, /, **fields):
        listed = [(key, *(each if type(each) is tuple else [each])) for key, each in fields.items()]
        return request.param(name, listed)

    return define


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Point(msgspec.Struct, frozen=True):
    x: int = 0


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"
    parent: "Tree | None" = None


VALUES = [
    (bool, True),
    (int, -(2**63)),
    (float, 0.1),
    (str, "Zoë"),
    (bytes, b"\xff"),
    (datetime, MOMENT),
    (date, date(2025, 1, 2)),
    (time, time(1, 2, 3, 4)),
    (timedelta, timedelta(-1, 2, 3)),
    (UUID, UUID(int=5)),
    (Decimal, Decimal("-12.340000000")),
    (IPv4Address, IPv4Address("127.0.0.1")),
    (Color, Color.BLUE),
    (Rank, Rank.HIGH),
    (Literal["a", "b"], "b"),
    (Literal[1, None], None),
    (Literal["a"] | Literal["b", 1], "b"),
    (Literal["a"] | str, "b"),
    (Literal[Color.RED], Color.RED),
    (NewType("Id", int), 5),
    (int | None, None),
    (None | float | int, 5),
    (str | Color, Color.RED),
    (date | datetime, MOMENT),
    (tuple[str, ...] | None, ("null", "a")),
    (tuple[int, int], (1, 2)),
    (frozenset[Color], frozenset([Color.RED])),
    (Sequence[UUID], []),
]


async def registered(registry, annotation, value):
    data = await dump(Avro(type=annotation, registry=registry), value)
    return json.loads((await registry.get_version("orders-value")).schema.text), data


@pytest.mark.parametrize(("annotation", "value"), VALUES, ids=str)
def test_field_comes_back_as_it_was(define, annotation, value):
    cls = define("Order", a=annotation)
    assert repr(Avro(type=cls).deserialize(Avro(type=cls).serialize(cls(a=value))).a) == repr(value)


async def test_java_accepts_what_is_derived(registry, java_avro):
    cases = [*VALUES, (Point, Point(1)), (dict[str, Point | None], {})]
    cls = struct("Order", [(f"f{n}", *case) for n, case in enumerate(cases)])
    schema, data = await registered(registry, cls, cls())
    by_default = java_avro.read(order(), schema, b"")
    assert java_avro.read(schema, schema, data[5:]) == by_default
    assert java_avro.write(schema, by_default) == data[5:]
    assert Avro(order(), schema, type=cls).deserialize(b"") == cls()


async def test_schema_is_made_from_the_class(registry, define):
    line = define("Line", color=(Color, Color.RED))
    cls = define("Order", id=int, first=line, lines=(list[line], []), note=(str | None, None))
    cls.__avro_name__ = "shop.Order"
    schema, _ = await registered(registry, cls, cls(id=1, first=line()))
    color = {"type": "enum", "name": "Color", "symbols": ["red", "blue"]}
    fields = [{"name": "color", "type": color, "default": "red"}]
    # As a registry spells it: the inner names are in the namespace of the outer one.
    assert schema == {
        "type": "record",
        "name": "Order",
        "namespace": "shop",
        "fields": [
            {"name": "id", "type": "long"},
            {"name": "first", "type": {"type": "record", "name": "Line", "fields": fields}},
            {"name": "lines", "type": array("Line"), "default": []},
            {"name": "note", "type": ["null", "string"], "default": None},
        ],
    }


async def test_class_may_gain_and_lose_fields(registry, define):
    old, new = define("Order", id=int, gone=(int, 0)), define("Order", id=int, note=(str, "none"))
    data = await dump(Avro(type=old, registry=registry), old(id=1, gone=2))
    assert await load(Avro(type=new, registry=registry), data) == new(id=1)


def test_given_schema_decides_the_encoding(define):
    item = define("Item", price=Decimal, color=Color)
    cls = define(
        "Sale", id=UUID, at=datetime, raw=int, items=Mapping[str, item], more=Any, own=(int, 3)
    )
    line = record("Line", price=MONEY, color=schemas.enum("RED BLUE"))
    schema = order(
        id="string",
        at=MILLIS,
        raw=MILLIS,
        items={"type": "map", "values": ["null", line]},
        more=array("int"),
        unknown=("int", 9),
    )
    at, price = MOMENT.replace(microsecond=0), Decimal("1.50")
    value = cls(
        id=UUID(int=1), at=at, raw=5, items={"a": item(price=price, color=Color.RED)}, more=[1]
    )
    plain = {
        "id": str(value.id),
        "at": at,
        "raw": 5,
        "items": {"a": {"price": price, "color": "RED"}},
    }
    data = Avro(schema).serialize({**plain, "more": [1]})
    assert Avro(schema, type=cls).serialize(value) == data
    assert Avro(schema, type=cls).deserialize(data) == value


@pytest.mark.parametrize("is_given", [False, True])
def test_value_goes_to_the_branch_of_its_class(define, is_given):
    placed, paid = define("Placed", id=int), define("Paid", id=int)
    union = [record("Placed", id="int"), record("Paid", id="int")]
    avro = Avro(union, type=paid | placed) if is_given else Avro(type=placed | paid)
    assert avro.serialize(paid(id=1)) == avro.serialize(("Paid", {"id": 1})) == b"\2\2"
    assert [avro.deserialize(data) for data in (b"\0\2", b"\2\2")] == [placed(id=1), paid(id=1)]
    with pytest.raises(ValueError, match=r"\(dict\), but expected record"):
        avro.serialize({"id": 1})

    log = define("Log", events=list[placed | paid])
    avro = Avro(record("Log", events=array(union)) if is_given else None, type=log)
    value = log(events=[paid(id=1), placed(id=2)])
    assert avro.deserialize(avro.serialize(value)) == value


def test_subclass_has_a_branch_of_its_own():
    class Pixel(Point):
        pass

    avro = Avro(type=Point | Pixel)
    assert type(avro.deserialize(avro.serialize(Pixel()))) is Pixel


def test_branch_without_a_class_is_not_read_as_another(define):
    avro = Avro([record("Placed", id="int"), record("Paid", id="int")], type=define("Paid", id=int))
    with pytest.raises(ValueError, match="allows only Paid"):
        avro.deserialize(b"\0\2")
    with pytest.raises(ValueError, match="expected record"):
        avro.serialize({"id": 1})


def test_recursive_and_generic_classes():
    item = TypeVar("item")

    class Page(msgspec.Struct, Generic[item]):
        items: list[item]

    for annotation, value in [
        (Tree, Tree([Tree([], Tree([]))])),
        (Page[Point] | None, Page([Point(1)])),
        (list[Tree], [Tree([])]),
    ]:
        avro = Avro(type=annotation)
        assert avro.deserialize(avro.serialize(value)) == value


def test_renamed_and_computed_fields():
    class Renamed(msgspec.Struct, rename="camel"):
        order_id: int

    class Aliased(pydantic.BaseModel):
        order_id: int = pydantic.Field(alias="orderId")

    @dataclasses.dataclass
    class Late:
        orderId: int = dataclasses.field(init=False, default=0)

    (late := Late()).orderId = 1
    for value in Renamed(1), Aliased(orderId=1), late:
        avro = Avro(order(orderId="int"), type=type(value))
        assert (avro.serialize(value), avro.deserialize(b"\2")) == (b"\2", value)


async def test_pydantics_types_and_constraints(registry):
    class Order(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(use_enum_values=True)
        price: Annotated[Decimal, pydantic.Field(max_digits=6, decimal_places=2)] | None
        link: pydantic.HttpUrl
        at: pydantic.AwareDatetime
        local: pydantic.NaiveDatetime
        color: Color
        token: str = pydantic.Field("", exclude=True)
        id: UUID = pydantic.Field(default_factory=uuid4)

    local = MOMENT.replace(tzinfo=None)
    value = Order(price="1.50", link="http://localhost/a", at=MOMENT, local=local, color="red")
    schema, data = await registered(registry, Order, value)
    assert schema["fields"][0]["type"] == ["null", MONEY]
    assert "token" not in [field["name"] for field in schema["fields"]]
    assert "default" not in schema["fields"][-1]
    assert await load(Avro(type=Order, registry=registry), data) == value


def test_metadata_chooses_the_avro_type():
    cls = struct("Order", [("price", Annotated[Decimal, msgspec.Meta(extra={"avro": MONEY})])])
    assert Avro(type=cls).serialize(cls(price=Decimal("12.34"))) == b"\4\4\xd2"


@pytest.mark.parametrize(
    ("annotation", "schema", "value"),
    [
        (str, ["null", "string"], None),
        (Literal["a"], "string", "b"),
        (UUID, "string", "b"),
        (Color, schemas.enum("red pink"), "pink"),
        (datetime, MILLIS, 2**63 - 1),
        (tuple[int, int], array("int"), [1]),
    ],
)
def test_data_that_the_type_forbids_names_its_field(define, annotation, schema, value):
    data = Avro(order(size=schema)).serialize({"size": value})
    with pytest.raises(ValueError, match=r"(?s)^shop\.Order.*size"):
        Avro(order(size=schema), type=define("Order", size=annotation)).deserialize(data)


@pytest.mark.parametrize(
    "cls",
    [
        struct("Order", [("size", Annotated[int, msgspec.Meta(gt=0)])]),
        model("Order", [("size", Annotated[int, pydantic.Field(gt=0)])]),
    ],
)
def test_constraints_are_checked_on_reading(cls):
    assert Avro(type=cls).deserialize(b"\2").size == 1
    with pytest.raises(ValueError, match=r"(?s)size.*(>= 1|greater than 0)"):
        Avro(type=cls).deserialize(b"\0")


def test_typed_dict_is_a_dict_and_needs_a_schema():
    class Order(TypedDict):
        id: int

    assert Avro(order(id="int"), type=Order).deserialize(b"\2") == {"id": 1}
    with pytest.raises(ConfigError, match="or give a schema"):
        Avro(type=Order)


def test_wrong_value_is_not_written():
    with pytest.raises(TypeError, match="expected Point, not dict"):
        Avro(type=Point).serialize({"x": 1})
    with pytest.raises(ValueError, match=r"^Point\.x is 1\.5"):
        Avro(type=Point).serialize(Point(1.5))


@pytest.mark.parametrize(
    ("schema", "annotation", "message"),
    [
        (order(a="string"), int, "shop.Order.a is string in the schema, but int in the type"),
        (order(a=["null", "string"]), int | None, "shop.Order.a is null or string"),
        (order(a=array("string")), list[int], "shop.Order.a is string"),
        (order(b="int"), int, "Order needs the field 'a', which shop.Order lacks"),
        (None, Any, "Order.a is Any, for which Avro has no type"),
        (None, dict, "Order.a is dict, which does not give one type"),
        (None, dict[int, str], "keys of an Avro map are strings"),
        (None, tuple[int, str], "items of an Avro array have one type"),
        (None, str | UUID, "Order.a has two alternatives that are both an Avro string"),
        (None, str | timedelta, "both an Avro string"),
        (None, (int, "one"), "default of Order.a is no valid int"),
        (None, (int, None), "default of Order.a is no valid int"),
        (None, dataclass("Order", []), "two classes are called Order"),
    ],
)
def test_type_that_does_not_suit_is_refused_at_once(define, schema, annotation, message):
    with pytest.raises(ConfigError, match=message):
        Avro(schema, type=define("Order", a=annotation))


async def test_class_is_written_with_the_latest_version(registry, define):
    latest = order(id="int", note=("string", "none"))
    await registry.register("orders-value", Schema(json.dumps(latest)))
    cls = define("Order", id=int)
    avro = Avro(type=cls, registry=registry, use_latest_version=True)
    data = await dump(avro, cls(id=1))
    assert await load(Avro(registry=registry), data) == {"id": 1, "note": "none"}
    assert await load(avro, data) == cls(id=1)
