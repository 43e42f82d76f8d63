import pytest

from aiokafkalite.serializers import SchemaRegistry
from aiokafkalite.testing import EmbeddedRegistry


@pytest.fixture
def server():
    """A registry in which any schema may follow another."""
    with EmbeddedRegistry(compatibility="NONE") as server:
        yield server


@pytest.fixture
async def registry(server):
    async with SchemaRegistry(server.url, retries=0) as registry:
        yield registry
