"""Three nodes, with as few replicas as let leaders move: those are most of what a run costs."""

import contextlib
import logging
import shutil
import time

from confluent_kafka import ElectionType
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from aiokafkalite.testing import EmbeddedKafka
from tests.support import node_requests
from tests.support.jars import QUICK_START
from tests.support.nodes import KafkaNodes

TIMEOUT = 300
_AT_ONCE = 2500
"""Kafka refuses a request that makes more than 10,000 metadata records."""
_PROPERTIES = {
    "min.insync.replicas": 1,
    "log.index.size.max.bytes": 1024,
    "log.cleaner.backoff.ms": 600_000,
    "message.max.bytes": 16 * 1024 * 1024,  # A group's state and a commit are one batch each.
    # A node that opens thousands of logs is slow, not dead.
    "broker.session.timeout.ms": 60_000,
    "controller.quorum.fetch.timeout.ms": 10_000,
    "group.consumer.session.timeout.ms": 45_000,
    "replica.lag.time.max.ms": 120_000,
}


def _replicas(layout):
    """Three in four of many topics have one replica, and so no leader while its node is away."""
    return {name: 2 if index < 2 or index % 4 == 0 else 1 for index, name in enumerate(layout)}


class Real:
    def __init__(self, nodes):
        self.bootstrap_servers = nodes.bootstrap_servers
        self._nodes = nodes
        self._layout = {}

    def create(self, layout):
        admin, self._layout, replicas = self._admin(), layout, _replicas(layout)
        topics = [
            NewTopic(name, min(count, _AT_ONCE), replicas[name]) for name, count in layout.items()
        ]
        for first in range(0, len(topics), _AT_ONCE):
            _results(admin.create_topics, topics[first : first + _AT_ONCE])
        for name, count in layout.items():
            for total in range(2 * _AT_ONCE, count + _AT_ONCE, _AT_ONCE):
                _results(admin.create_partitions, [NewPartitions(name, min(total, count))])
        self._wait_for(lambda each: len(each.isr) == len(each.replicas))
        # A node that knows of the internal topics, which this makes, has opened all earlier logs.
        addresses = self.bootstrap_servers.split(",")
        _wait_until(lambda: all(map(node_requests.has_coordinators, addresses)))

    def stop(self, node):
        self._nodes.stop(node)

    def start(self, node):
        self._nodes.start(node)
        self._wait_for(lambda each: len(each.isr) == len(each.replicas) and each.leader >= 0)

    def elect_preferred_leaders(self):
        admin = self._admin()
        admin.elect_leaders(ElectionType.PREFERRED).result()
        self._wait_for(lambda each: each.leader == each.replicas[0])

    def _admin(self):
        settings = {"bootstrap.servers": self.bootstrap_servers}
        return AdminClient(settings, logger=logging.getLogger("fixtures"))

    def _wait_for(self, is_ready):
        def all_are_ready(node):
            topics = node_requests.metadata(self._nodes.address(nodes=[node]), all_topics=True)[2]
            return all(
                len(topics.get(name, ())) == count for name, count in self._layout.items()
            ) and all(is_ready(each) for topic in topics.values() for each in topic.values())

        _wait_until(lambda: all(map(all_are_ready, self._nodes.ids)))


def _results(call, items):
    for future in call(items, request_timeout=TIMEOUT, operation_timeout=TIMEOUT).values():
        future.result()


def _wait_until(condition):
    """It looks seldom, since a look at every partition costs the nodes too."""
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The nodes were not ready after {TIMEOUT} s")
        time.sleep(1)


@contextlib.contextmanager
def real_cluster():
    options = "-Xmx2g", *QUICK_START, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    options += ("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",)
    with KafkaNodes(3, properties=_PROPERTIES, jvm_options=options, folder=_memory()) as nodes:
        yield Real(nodes)


def _memory():
    """A folder in memory, where there is room: a node syncs each log as it makes or closes it."""
    with contextlib.suppress(FileNotFoundError):
        if shutil.disk_usage("/dev/shm").free > 2 * 1024**3:
            return "/dev/shm"
    return None


class Embedded:
    def __init__(self, kafka):
        self.bootstrap_servers = kafka.bootstrap_servers
        self.stop, self.start = kafka.stop_broker, kafka.start_broker
        self._kafka = kafka
        self._leaders = {}

    def create(self, layout):
        replicas = _replicas(layout)
        for name, count in layout.items():
            self._kafka.create_topic(name, count, replicas[name])
            self._leaders |= {(name, each): self._kafka.leader(name, each) for each in range(count)}

    def elect_preferred_leaders(self):
        for place, node in self._leaders.items():
            if self._kafka.leader(*place) != node:
                self._kafka.move_leader(*place, node)


@contextlib.contextmanager
def embedded_cluster():
    with EmbeddedKafka(3, config={"group.consumer.heartbeat.interval.ms": 200}) as kafka:
        yield Embedded(kafka)
