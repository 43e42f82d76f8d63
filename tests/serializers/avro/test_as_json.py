"""What Java's Avro wrote comes back from its JSON as the same bytes."""

import random

from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite.serializers._avro.as_json import AvroAsJson
from aiokafkalite.serializers._avro.schema import parse
from tests.serializers.avro.generated import Generator


@given(st.integers(0, 2**32))
def test_generated_values_survive_json(java_avro, seed):
    generator = Generator(random.Random(seed))
    for _ in range(4):
        data = java_avro.write(schema := generator.schema(), generator.tree(schema))
        # A record adds no bytes, and keeps the length that bare bytes lose after a schema's id.
        fields = [{"name": "value", "type": schema}]
        converter = AvroAsJson(parse({"type": "record", "name": "Holder", "fields": fields}))
        assert converter.from_json(converter.to_json(data)) == data
