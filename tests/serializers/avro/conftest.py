import pytest

from tests.serializers.avro.java import JavaAvro


@pytest.fixture(scope="session")
def java_avro(java):
    """Java's Avro, in one JVM for the whole session."""
    with JavaAvro() as peer:
        yield peer
