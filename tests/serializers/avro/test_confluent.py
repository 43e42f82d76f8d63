"""Values of generated schemas go both ways between this client and confluent-kafka's."""

import json
import random

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext as TheirContext

from aiokafkalite.serializers import Avro, SerializationContext
from tests.serializers.avro.generated import (
    COMMON_LOGICAL,
    PRIMITIVES,
    Generator,
    exactly,
    python_value,
)
from tests.serializers.samples import dump, load, record


async def test_values_go_both_ways(server, registry):
    generator = Generator(random.Random(0), COMMON_LOGICAL)
    scalars = [{**each, "name": "F"} if "size" in each else each for each in COMMON_LOGICAL]
    types = PRIMITIVES + scalars + [generator.schema() for _ in range(30)]
    # confluent-kafka refuses a value that takes no bytes.
    schemas = [record("One", value=each, last="boolean") for each in types]
    reader = Avro(registry=registry)
    with SchemaRegistryClient({"url": server.url}) as client:
        for number, schema in enumerate(schemas):
            schema["name"] = "shop.One"
            context, their_context = (
                SerializationContext(f"t{number}"),
                TheirContext(f"t{number}", "value"),
            )
            ours, theirs = (
                Avro(schema, registry=registry),
                AvroSerializer(client, json.dumps(schema)),
            )
            for _ in range(4):
                tree = generator.tree(schema)
                value = python_value(schema, tree, pairs=True)
                expected = exactly(python_value(schema, tree))
                data = await dump(ours, value, context)
                assert exactly(AvroDeserializer(client)(data, their_context)) == expected
                assert (
                    exactly(await load(reader, theirs(value, their_context), context)) == expected
                )
