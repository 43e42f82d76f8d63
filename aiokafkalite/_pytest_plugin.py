"""The pytest plugin. pytest loads it in every run, so it imports the broker only on use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from aiokafkalite.testing import EmbeddedKafka, EmbeddedRegistry


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "kafka(...): arguments for the kafka fixture's EmbeddedKafka"
    )
    config.addinivalue_line(
        "markers", "schema_registry(...): arguments for that fixture's EmbeddedRegistry"
    )


@pytest.fixture
def kafka(request: pytest.FixtureRequest) -> Iterator["EmbeddedKafka"]:
    """A running EmbeddedKafka for this test alone. `@pytest.mark.kafka(...)` gives it arguments."""
    from aiokafkalite.testing import EmbeddedKafka

    marker = request.node.get_closest_marker("kafka")
    with EmbeddedKafka(*marker.args, **marker.kwargs) if marker else EmbeddedKafka() as cluster:
        yield cluster


@pytest.fixture
def schema_registry(request: pytest.FixtureRequest) -> Iterator["EmbeddedRegistry"]:
    """A running EmbeddedRegistry for this test alone. The marker of this name gives arguments."""
    from aiokafkalite.testing import EmbeddedRegistry

    marker = request.node.get_closest_marker("schema_registry")
    with (
        EmbeddedRegistry(*marker.args, **marker.kwargs) if marker else EmbeddedRegistry() as server
    ):
        yield server
