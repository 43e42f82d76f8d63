import dataclasses
import datetime
import json
import uuid
from typing import Annotated

import jsonschema
import msgspec
import pydantic
import pytest

from aiokafkalite.errors import ConfigError
from aiokafkalite.serializers import Json, MsgPack, Schema, SchemaReference
from tests.serializers.samples import Order, dump, load

both = pytest.mark.parametrize("kind", [Json, MsgPack])
ENCODE = {Json: msgspec.json.encode, MsgPack: msgspec.msgpack.encode}


@dataclasses.dataclass
class Tree:
    id: int
    children: "list[Tree]"


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="forbid")
    id: int = pydantic.Field(gt=0)
    trace: uuid.UUID = pydantic.Field(alias="traceId")
    at: datetime.datetime
    link: pydantic.HttpUrl

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.id


MODEL = Model(
    id=1, traceId=uuid.UUID(int=5), at=datetime.datetime(2025, 1, 2), link="http://localhost/a"
)
CASES = [
    (Order, Order(1, ["é"])),
    (Tree, Tree(1, [Tree(2, [])])),
    (Model, MODEL),
    (list[Model], [MODEL]),
    (dict[str, Order], {"a": Order(1)}),
    (Order | int, 5),
    (Annotated[int, msgspec.Meta(gt=0)], 5),
]


@both
@pytest.mark.parametrize(("annotation", "value"), CASES)
def test_value_comes_back_as_its_type(kind, annotation, value):
    assert kind(annotation).deserialize(kind(annotation).serialize(value)) == value


def test_bytes_are_the_plain_formats():
    assert Json(Order).serialize(Order(1, ["é"])) == '{"id":1,"items":["é"]}'.encode()
    assert MsgPack(Order).serialize(Order(1)) == b"\x82\xa2id\x01\xa5items\x90"
    assert Json().deserialize(b'{"a": [1]}') == {"a": [1]}


@both
@pytest.mark.parametrize("cls", [Order, Tree, Model])
def test_reading_validates(kind, cls):
    with pytest.raises((msgspec.ValidationError, pydantic.ValidationError), match="id"):
        kind(cls).deserialize(ENCODE[kind]({"id": "one"}))


@both
@pytest.mark.parametrize("cls", [Order, Tree, Model])
def test_value_of_another_class_is_not_written(kind, cls):
    with pytest.raises(TypeError, match=f"expected {cls.__name__}, not dict"):
        kind(cls).serialize({"id": 1})


@both
def test_type_that_cannot_be_decoded_is_refused_at_once(kind):
    with pytest.raises(ConfigError, match="Cannot decode"):
        kind(Order | dict)


@pytest.mark.parametrize(("annotation", "value"), CASES)
async def test_registered_schema_describes_the_json(registry, annotation, value):
    serializer = Json(annotation, registry=registry)
    data = await dump(serializer, value)
    schema = json.loads((await registry.get_schema(1)).text)
    jsonschema.validate(json.loads(data[5:]), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate("text", schema)
    assert await load(serializer, data) == value


async def test_given_schema_is_registered_with_its_references(server, registry):
    await registry.register("item", Schema('{"type": "string"}', "JSON"))
    schema = {"title": "Purchase", "properties": {"items": {"items": {"$ref": "item.json"}}}}
    reference = SchemaReference("item.json", "item", 1)
    options = {"schema": schema, "references": [reference], "subject_strategy": "record"}
    await dump(Json(Order, registry=registry, **options), Order(1))
    stored = (await registry.get_version("Purchase")).schema
    assert (json.loads(stored.text), stored.references) == (schema, (reference,))
