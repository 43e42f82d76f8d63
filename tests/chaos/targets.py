"""The two kinds of three-node cluster that a run can break."""

import asyncio
import contextlib

from aiokafkalite.testing import EmbeddedKafka
from tests.chaos.clients import ProcessLife, TaskLife
from tests.support.embedded import SETTINGS, Embedded


def _after(node, steps):
    return (node + steps - 1) % 3 + 1


class Target:
    def __init__(self, cluster):
        self.cluster = cluster

    async def move_leader(self, topic, partition, steps):
        leader = await self.cluster.leader(topic, partition)
        await self.cluster.move_leader(topic, partition, _after(leader, steps))


class RealTarget(Target):
    pace = 1.0
    delivery_limit = 25  # the most that a share group can have
    life = ProcessLife

    async def move_coordinator(self, internal_topic, key, steps):
        """A coordinator is the leader of the key's partition, chosen by Java's `hashCode`."""
        code = 0
        for character in key:
            code = (31 * code + ord(character)) % 2**32
        await self.move_leader(internal_topic, min(code, 2**32 - code) % 3, steps)

    async def heal(self):
        await asyncio.to_thread(self.cluster._heal)


class EmbeddedTarget(Target):
    pace = 0.5  # Any quicker, and on a busy machine timeouts expire with no fault to cause them.
    delivery_limit = 10

    def __init__(self, cluster, life):
        super().__init__(cluster)
        self.life = life

    async def move_coordinator(self, _internal_topic, key, steps):
        kafka = self.cluster.kafka
        kafka.move_coordinator(key, _after(kafka.coordinator(key), steps))

    async def heal(self):
        """Its replicas never lag, so there is nothing to wait for."""


@contextlib.contextmanager
def embedded_target(transaction_version=2, life=TaskLife):
    config = SETTINGS | {
        "min.insync.replicas": 2,
        "group.consumer.heartbeat.interval.ms": 100,
        "group.consumer.session.timeout.ms": 2000,
        "transaction.version": transaction_version,
    }
    with EmbeddedKafka(3, config=config) as kafka, contextlib.closing(Embedded(kafka)) as cluster:
        yield EmbeddedTarget(cluster, life)
