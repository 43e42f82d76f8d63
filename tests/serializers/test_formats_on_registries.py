"""Avro and JSON schemas that change, or are spelled otherwise, on Apicurio and the embedded one."""

import json

import httpx
import msgspec
import pydantic
import pytest

from aiokafkalite.errors import SchemaRegistryError
from aiokafkalite.serializers import Avro, Json, Schema, SchemaRegistry, SerializationContext
from tests.serializers.samples import ADA, CUSTOMER, dump, load
from tests.support.real import unique_name

# What version 0.1 registered for `Order`, with one int field `id`.
OPEN = {
    "struct": '{"$schema":"https://json-schema.org/draft/2020-12/schema","title":"Order",'
    '"type":"object","properties":{"id":{"type":"integer"}},"required":["id"]}',
    "model": '{"$schema":"https://json-schema.org/draft/2020-12/schema","properties":{"id":'
    '{"title":"Id","type":"integer"}},"required":["id"],"title":"Order","type":"object"}',
}
DEFINE = {
    "struct": lambda name, *fields: msgspec.defstruct(name, fields),
    "model": lambda name, *fields: pydantic.create_model(
        name, **{each[0]: (*each[1:], ...)[:2] for each in fields}
    ),
}


@pytest.fixture
def server(any_registry):
    return any_registry


@pytest.fixture
def context():
    return SerializationContext(unique_name())


@pytest.fixture
def subject(context):
    return f"{context.topic}-value"


async def demand_backward(server, subject):
    async with httpx.AsyncClient(verify=False, trust_env=False) as client:
        url, body = f"{server.url}/config/{subject}", {"compatibility": "BACKWARD"}
        (await client.put(url, json=body)).raise_for_status()


async def latest_version(server, subject):
    async with SchemaRegistry(server.url) as registry:
        return (await registry.get_version(subject)).version


@pytest.mark.parametrize("kind", DEFINE)
@pytest.mark.parametrize("format", [Json, Avro])
async def test_records_may_gain_a_field(server, registry, context, subject, format, kind):
    async def write(order_fields=(), line_fields=(), **more):
        line = DEFINE[kind]("Line", ("id", int), *line_fields)
        order = DEFINE[kind]("Order", ("line", line), *order_fields)
        serializer = format(type=order, registry=registry)
        return serializer, await dump(serializer, order(line=line(id=1), **more), context)

    _, first = await write()
    await demand_backward(server, subject)
    await write([("note", str, "")])
    newest, _ = await write([("note", str, "")], [("count", int, 5)])
    assert await latest_version(server, subject) == 3
    assert (await load(newest, first, context)).line.count == 5
    if format is Avro or "ccompat" in server.url:  # The embedded registry judges only Avro.
        with pytest.raises(SchemaRegistryError) as refusal:
            await write([("due", int), ("note", str, "")], [("count", int, 5)], due=1)
        assert refusal.value.status == 409


@pytest.mark.parametrize("kind", DEFINE)
@pytest.mark.parametrize("auto_register", [True, False])
async def test_open_schema_stays_in_use(server, registry, context, subject, kind, auto_register):
    schema_id = await registry.register(subject, Schema(OPEN[kind], "JSON"))
    await demand_backward(server, subject)
    order = DEFINE[kind]("Order", ("id", int))
    serializer = Json(order, registry=registry, auto_register=auto_register)
    assert (
        await dump(serializer, order(id=1), context) == b"\0" + schema_id.to_bytes(4) + b'{"id":1}'
    )
    assert await latest_version(server, subject) == 1


INDENTED, COMPACT = json.dumps(CUSTOMER, indent=2), json.dumps(CUSTOMER, separators=(",", ":"))
COMMENTED = f"// A customer\n{INDENTED}"


@pytest.mark.parametrize(
    ("held", "given", "auto_register"),
    [
        (INDENTED, INDENTED, False),
        (INDENTED, INDENTED, True),
        (COMPACT, CUSTOMER, False),
        (COMMENTED, COMMENTED, False),
        (COMMENTED, COMMENTED, True),
        (json.dumps(CUSTOMER), INDENTED, True),  # As version 0.1 registered that text.
    ],
    ids=range(6),
)
async def test_avro_schema_is_found_in_its_spelling(
    server, registry, context, subject, held, given, auto_register
):
    schema_id = await registry.register(subject, Schema(held))
    data = await dump(Avro(given, registry=registry, auto_register=auto_register), ADA, context)
    assert data[1:5] == schema_id.to_bytes(4)
    assert await latest_version(server, subject) == 1
    assert await load(Avro(registry=registry), data, context) == ADA
