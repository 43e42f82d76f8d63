"""The JSON Schema that is made from a type, and the values that `Json` refuses."""

import dataclasses
import json
from typing import Annotated, Literal, NewType

import jsonschema
import msgspec
import pydantic
import pytest

from aiokafkalite.serializers import Json, MsgPack
from tests.serializers.samples import Order, dump, load


@dataclasses.dataclass
class Line:
    properties: dict[str, int]
    place: tuple[int, str]
    next: "Line | None" = None


class Cat(msgspec.Struct, tag=True):
    line: Line


class Dog(msgspec.Struct, tag=True):
    pass


class Item(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)
    kind: Literal["item"] = "item"
    item_id: int = pydantic.Field(serialization_alias="itemId", validation_alias="sku")
    place: tuple[int, str] = (0, "")


class Gift(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow")
    kind: Literal["gift"] = "gift"


class Sale(pydantic.BaseModel):
    order_id: int = pydantic.Field(serialization_alias="orderId")
    items: list[Annotated[Item | Gift, pydantic.Field(discriminator="kind")]]
    details: pydantic.Json[list[int]] = pydantic.Field("[1]", validate_default=True)

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.items)


LINE = Line({"a": 1}, (1, "a"), Line({}, (2, "b")))
SALE = Sale(order_id=1, items=[Item(sku=2), Gift(ribbon="red")])


async def described(registry, annotation, value):
    data = await dump(Json(annotation, registry=registry), value)
    text = (await registry.get_version("orders-value")).schema.text
    assert "$defs" not in text
    return json.loads(text), json.loads(data[5:])


@pytest.mark.parametrize(
    ("annotation", "value", "records"),
    [
        (Order, Order(1), [()]),
        (Line, LINE, [(), ("next",)]),
        (list[Cat | Dog], [Cat(LINE), Dog()], [(0,), (0, "line"), (1,)]),
        (Sale, SALE, [(), ("items", 0)]),
    ],
)
async def test_each_record_is_closed(registry, annotation, value, records):
    schema, written = await described(registry, annotation, value)
    assert jsonschema.validators.validator_for(schema) is jsonschema.Draft7Validator
    jsonschema.validate(written, schema)
    for path in records:
        record = written
        for key in path:
            record = record[key]
        record["more"] = 1
        assert not jsonschema.Draft7Validator(schema).is_valid(written)
        del record["more"]


async def test_tuple_is_described_in_draft_7(registry):
    schema, _ = await described(registry, tuple[int, str], (1, "a"))
    is_valid = jsonschema.Draft7Validator(schema).is_valid
    assert [is_valid(each) for each in ([1, "a"], ["a", 1], [1, "a", 2])] == [True, False, False]


async def test_schema_has_the_names_that_are_written(registry):
    schema, written = await described(registry, Sale, SALE)
    assert schema["required"] == ["orderId", "items"]
    assert list(schema["properties"]) == list(written) == ["orderId", "items", "details"]


@pytest.mark.parametrize("kind", [Json, MsgPack])
def test_field_is_read_by_the_name_that_it_is_written_with(kind):
    assert kind(Sale).deserialize(kind(Sale).serialize(SALE)) == SALE
    as_validated = kind().serialize({"order_id": 1, "items": [{"kind": "item", "sku": 2}]})
    assert kind(Sale).deserialize(as_validated) == Sale(order_id=1, items=[Item(sku=2)])


async def test_schema_may_be_a_file_with_comments(registry, tmp_path):
    (path := tmp_path / "order.json").write_text('// Ours\n{"title": "Sale"}', encoding="utf-8-sig")
    serializer = Json(Order, registry=registry, schema=path, subject_strategy="record")
    assert await load(serializer, await dump(serializer, Order(1))) == Order(1)
    assert json.loads((await registry.get_version("Sale")).schema.text) == {"title": "Sale"}


@pytest.mark.parametrize("value", [b'{"id":1}', bytearray(b"1"), memoryview(b"1")])
@pytest.mark.parametrize("arguments", [(), (dict,), (Order,), (list[bytes],), (int | None,)])
def test_bytes_that_are_serialized_already_are_refused(arguments, value):
    serializer = Json(*arguments)
    for serialize in serializer.serialize, serializer._shortcut("serialize"):
        with pytest.raises(TypeError, match=r"Raw\("):
            serialize(value)


@pytest.mark.parametrize("annotation", [bytes, bytes | None, NewType("Blob", bytes)])
def test_bytes_that_the_type_asks_for_are_base64(annotation):
    assert Json(annotation).serialize(b"abc") == b'"YWJj"'
    assert Json().serialize({"blob": b"abc"}) == b'{"blob":"YWJj"}'
