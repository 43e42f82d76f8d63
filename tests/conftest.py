"""Fixtures for the whole suite; docs/development.md describes them."""

import asyncio
import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import jars
from tests.support.nodes import KafkaNodes
from tests.support.peers.java import JavaPeer
from tests.support.proxy import FaultProxy
from tests.support.real import RealCluster, RealKafka

pytest_plugins = [
    "pytester",
    "tests.support.embedded",
    "tests.support.leaks",
    "tests.support.programs",
    "tests.support.registries",
    "tests.support.selection",
]

# Each kind K needs the fixtures `K_broker` and `K_cluster`.
BROKER_KINDS = ["real", "embedded"]

NO_JAVA = "they need a JDK (17 or later) and Maven on the PATH"

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--uvloop", action="store_true", help="run async tests on uvloop")


def pytest_asyncio_loop_factories(config):
    if config.getoption("--uvloop"):
        import uvloop

        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop}


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(NO_JAVA in str(report.longrepr) for report in skipped):
        line = f"Skipped {count} tests against real Kafka or Java's client: {NO_JAVA}."
        terminalreporter.write_line(line, yellow=True)


def _require_java():
    if jars.java_is_installed():
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip the tests against real Kafka: {NO_JAVA}", pytrace=False)
    pytest.skip(NO_JAVA)


def _require_version(request):
    for marker in request.node.iter_markers("min_kafka"):
        if jars.parse_version(jars.KAFKA_VERSION) < jars.parse_version(*marker.args):
            pytest.skip(f"needs Kafka {marker.args[0]} or later")


@pytest.fixture(scope="session")
def java():
    """Skips the test without a JDK and Maven (fails it in CI). Ask for it to start `KafkaNodes`."""
    _require_java()


@pytest.fixture(scope="session")
def java_peer(java):
    """Java's client, in one JVM for the whole session."""
    with JavaPeer() as peer:
        yield peer


@pytest.fixture(scope="session")
def real_bootstrap_servers():
    """The address of real Kafka: the one given, else one from the jars, else one in Docker."""
    if address := os.environ.get("KAFKA_BOOTSTRAP_SERVERS"):
        yield address
        return
    if not jars.java_is_installed():
        from tests.support.container import docker_answers, kafka_container  # slow to import

        if docker_answers():
            with kafka_container() as address:
                yield address
            return
    _require_java()
    with KafkaNodes() as nodes:
        yield nodes.bootstrap_servers


@pytest.fixture(scope="session")
def _three_nodes(java):
    with KafkaNodes(3) as nodes:
        yield nodes


@pytest.fixture
def real_broker(request):
    """One node of real Kafka, shared by the session."""
    _require_version(request)
    address = request.getfixturevalue("real_bootstrap_servers")
    with contextlib.closing(RealKafka(address)) as kafka:
        yield kafka


@pytest.fixture
def real_cluster(request):
    """Real nodes 1 to 3, in racks `rack-1` to `rack-3`, healed after each test."""
    _require_version(request)
    with contextlib.closing(RealCluster(request.getfixturevalue("_three_nodes"))) as kafka:
        yield kafka


@pytest.fixture(params=BROKER_KINDS)
def broker(request):
    """One node, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_broker")


@pytest.fixture(params=BROKER_KINDS)
def cluster(request):
    """Three nodes, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_cluster")


@pytest.fixture
async def proxy(broker):
    """A fault proxy in front of `broker`; see `tests.support.proxy`."""
    async with FaultProxy(broker.bootstrap_servers) as proxy:
        yield proxy


@pytest.fixture
async def real_proxy(real_broker):
    """A fault proxy in front of `real_broker`; see `tests.support.proxy`."""
    async with FaultProxy(real_broker.bootstrap_servers) as proxy:
        yield proxy


@pytest.fixture
async def cluster_proxy(cluster):
    """A fault proxy in front of `cluster`; see `tests.support.proxy`."""
    async with FaultProxy(cluster.bootstrap_servers) as proxy:
        yield proxy
