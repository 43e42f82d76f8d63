USERS_TESTS = """
import sys
import pytest

def test_nothing_is_imported_until_the_fixture_is_used():
    ours = {name for name in sys.modules if name.startswith("aiokafkalite.")}
    assert ours == {"aiokafkalite._pytest_plugin", "aiokafkalite._version"}

@pytest.mark.kafka(2, topics=["orders"])
def test_the_marker_shapes_the_cluster(kafka):
    assert len(kafka.bootstrap_servers.split(",")) == 2
    assert kafka.records("orders") == []

def test_each_test_has_its_own_cluster(kafka):
    kafka.create_topic("orders")

@pytest.mark.schema_registry(compatibility="NONE")
def test_the_marker_shapes_the_registry(schema_registry):
    schema_registry.register("orders-value", '"int"')
    schema_registry.register("orders-value", '"string"')

def test_each_test_has_its_own_registry(schema_registry):
    assert schema_registry.url.startswith("http://127.0.0.1:")
    assert schema_registry.subjects() == {}
"""


def test_the_fixture_comes_with_the_package(pytester):
    pytester.makepyfile(USERS_TESTS)
    result = pytester.runpytest_subprocess("--strict-markers", "-p", "no:asyncio")
    result.assert_outcomes(passed=5)
