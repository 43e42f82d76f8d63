"""A pytest plugin for running the manual's and the examples' programs as users do."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.jars import KAFKA_VERSION, parse_version
from tests.support.nodes import KafkaNodes
from tests.support.peers import PeerRecord
from tests.support.peers.confluent import ConfluentPeer
from tests.support.real import RealKafka

ROOT = Path(__file__).resolve().parents[2]
_LEFTOVERS = ("never awaited", "never retrieved", "Task was destroyed", "ResourceWarning")


class Outcome(NamedTuple):
    status: int
    output: str

    def check(self):
        """Return the output of a program that succeeded and left nothing behind."""
        assert self.status == 0, self.output
        assert not any(sign in self.output for sign in _LEFTOVERS), self.output
        return self.output


async def run_python(*arguments, cwd, servers="", python=sys.executable, timeout=60):
    """Run Python to its end, with KAFKA_BOOTSTRAP_SERVERS set only if `servers` is given."""
    environment = {**os.environ, "KAFKA_BOOTSTRAP_SERVERS": servers, "PYTHONUTF8": "1"}
    if not servers:
        del environment["KAFKA_BOOTSTRAP_SERVERS"]
    process = await asyncio.create_subprocess_exec(
        *(python, "-W", "default::ResourceWarning", *arguments),
        cwd=cwd,
        env=environment,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), timeout)
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    return Outcome(process.returncode, output.decode())


def skip_if_it_needs_share_groups(source):
    if "ShareConsumer" in source and parse_version(KAFKA_VERSION) < (4, 2):
        pytest.skip("needs Kafka 4.2 or later")


@pytest.fixture(scope="session")
def _manual_node(java):
    # The manual's topics have fixed names, which may mean something else on a broker given to us.
    with KafkaNodes() as nodes:
        yield nodes


@pytest.fixture
async def manual_servers(_manual_node):
    """Real Kafka as the manual assumes it: `orders` and `events`, each with a few records."""
    records = [
        PeerRecord(b"customer-%d" % number, b'{"id": %d}' % number, partition=number % 3)
        for number in range(12)
    ]
    with contextlib.closing(RealKafka(_manual_node.bootstrap_servers)) as kafka:
        for topic in ("orders", "events"):
            await kafka.create_topic(3, name=topic)
            await ConfluentPeer().produce(kafka.bootstrap_servers, topic, records)
        yield kafka.bootstrap_servers
