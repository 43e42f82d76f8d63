import pytest

from tests.support.real import unique_name
from tests.testing.registry.rest import Rest


@pytest.fixture
def rest(any_registry):
    """The REST API of Apicurio, then of the embedded registry."""
    with Rest(any_registry.url) as rest:
        yield rest


@pytest.fixture
def embedded(schema_registry):
    """The REST API of the embedded registry alone."""
    with Rest(schema_registry.url) as rest:
        yield rest


@pytest.fixture
def subject():
    return unique_name()
