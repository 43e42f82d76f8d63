import asyncio

import pytest

from aiokafkalite.sync import Consumer, _background
from tests.support.programs import ROOT, run_python


@pytest.fixture(autouse=True, scope="package")
def _background_loop():
    """It lives as long as the process, so its sockets are no test's leak."""
    _background.background()


@pytest.fixture
def servers(broker):
    return {"bootstrap_servers": broker.bootstrap_servers}


@pytest.fixture
def topic(broker):
    return asyncio.run(broker.create_topic(3))


@pytest.fixture
def crossings(monkeypatch):
    """Has an entry for each call that crosses to the loop."""
    calls, begin = [], _background._Call.begin
    monkeypatch.setattr(_background._Call, "begin", lambda *a: (calls.append(1), begin(*a)))
    return calls


def read_all(servers, topic):
    with Consumer(topic, auto_offset_reset="earliest", **servers) as consumer:
        return list(consumer.until_end())


@pytest.fixture
def play(real_broker):
    """Runs a scene of `programs.scenes`, and gives its output and the values in its topic."""

    def play(scene, *options):
        address, topic = real_broker.bootstrap_servers, asyncio.run(real_broker.create_topic(3))
        program = "-m", "tests.sync.programs.scenes", scene, topic, *options
        output = asyncio.run(run_python(*program, cwd=ROOT, servers=address)).check()
        records = read_all({"bootstrap_servers": address}, topic)
        return output, [record.value.decode() for record in records]

    return play
