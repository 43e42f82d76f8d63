"""What a test can ask of real Kafka, done with clients that share no code with ours."""

import asyncio
import contextlib
import logging
import threading
import uuid

from confluent_kafka import ElectionType, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.support import node_requests
from tests.support.waiting import block_until

TIMEOUT = 60
_ACCEPTED = {"request_timeout": TIMEOUT, "operation_timeout": TIMEOUT}


def unique_name(prefix="test"):
    """A name for a topic, group or transactional id that no other test uses."""
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


class RealKafka:
    """Topic management on a running cluster. `close()` deletes the topics that it created."""

    def __init__(self, bootstrap_servers):
        self.bootstrap_servers = bootstrap_servers
        self._topics = set()
        self._admin = None
        self._admin_lock = threading.Lock()

    @property
    def admin(self):
        """confluent-kafka's AdminClient, for whatever else a test must set up or look at."""
        # Of two that threads made at once, one would be dropped, and fail its pending calls.
        with self._admin_lock:
            if self._admin is None:
                servers = {"bootstrap.servers": ",".join(self._addresses())}
                self._admin = AdminClient(servers, logger=logging.getLogger("fixtures"))
            return self._admin

    async def create_topic(self, partitions=1, config=None, replication_factor=None, *, name=None):
        """Create a topic and return its name once it can be written to."""
        name = name or unique_name()
        config = {key: str(value) for key, value in (config or {}).items()}
        topic = NewTopic(name, partitions, replication_factor or -1, config=config)
        await asyncio.to_thread(block_until, lambda: self._create(topic), f"{name} to be free")
        self._topics.add(name)
        await asyncio.to_thread(self._wait_until_writable, name, partitions)
        return name

    async def add_partitions(self, topic, total):
        growth = self.admin.create_partitions([NewPartitions(topic, total)], **_ACCEPTED)
        await asyncio.to_thread(growth[topic].result)
        await asyncio.to_thread(self._wait_until_writable, topic, total)

    async def delete_topic(self, topic):
        await asyncio.to_thread(self.admin.delete_topics([topic], **_ACCEPTED)[topic].result)
        self._topics.discard(topic)
        await asyncio.to_thread(
            block_until, lambda: not any(self._views(topic)), f"{topic} to be deleted"
        )

    async def leader(self, topic, partition):
        """The id of the partition's leader, once every running node names the same live one."""
        return await asyncio.to_thread(self._wait_for_leader, topic, partition)

    def close(self):
        if self._topics:
            for deletion in self.admin.delete_topics(list(self._topics), **_ACCEPTED).values():
                deletion.exception()  # the test may have deleted it by other means
        self._admin = None

    def _create(self, topic):
        try:
            self.admin.create_topics([topic], **_ACCEPTED)[topic.topic].result()
        except KafkaException as error:
            # Under ZooKeeper, a name stays taken for a while after its topic's deletion.
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
            return False
        return True

    def _addresses(self):
        return list(node_requests.metadata(self.bootstrap_servers.split(",")[0])[0].values())

    def _is_live(self, node):
        return node >= 0

    def _views(self, topic):
        return [node_requests.metadata(each, topic)[2][topic] for each in self._addresses()]

    def _wait_for_leader(self, topic, partition):
        def agreed():
            views = self._views(topic)
            leaders = {view[partition].leader if partition in view else -1 for view in views}
            return len(leaders) == 1 and self._is_live(*leaders) and leaders

        return block_until(agreed, f"a leader of {topic}-{partition}").pop()

    def _wait_until_writable(self, topic, total):
        def known():
            return all(len(view) == total for view in self._views(topic))

        def served():
            # Metadata names a leader a moment before that node has opened the log.
            each = (node_requests.served(address, topic, total) for address in self._addresses())
            return len(set().union(*each)) == total

        block_until(known, f"every node to know {topic}")
        block_until(served, f"the leaders of {topic} to serve it")


class RealCluster(RealKafka):
    """Several nodes that a test may crash, one at a time, since each is also a controller."""

    def __init__(self, nodes):
        super().__init__(nodes.bootstrap_servers)
        self.nodes = nodes
        self._paused = set()
        # The internal topics need three replicas, so they could not form with a node down.
        block_until(lambda: node_requests.has_coordinators(self._addresses()[0]), "coordinators")

    async def kill(self, node):
        """Crash a node; the others notice within about three seconds."""
        await asyncio.to_thread(self.nodes.kill, node)
        self._admin = None

    async def restart(self, node):
        """Start a node, crashing it first if it runs, and wait until all replicas are in sync."""
        await self.kill(node)
        await asyncio.to_thread(self._heal)

    async def pause(self, node):
        """Freeze a node: it accepts connections and never answers."""
        self.nodes.pause(node)
        self._paused.add(node)
        self._admin = None

    async def resume(self, node):
        self.nodes.resume(node)
        self._paused.discard(node)

    async def move_leader(self, topic, partition, node):
        """Make `node` the leader, moving a replica to it if it has none."""
        await asyncio.to_thread(self._move_leader, topic, partition, node)

    def close(self):
        """Leave every node running and in sync for the next test."""
        self._heal()
        super().close()

    def _is_live(self, node):
        return node in self.nodes.running and node not in self._paused

    def _addresses(self):
        return [self.nodes.address(nodes=[node]) for node in self.nodes.ids if self._is_live(node)]

    def _heal(self):
        while self._paused:
            self.nodes.resume(self._paused.pop())
        if down := set(self.nodes.ids) - set(self.nodes.running):
            # ZooKeeper refuses a broker id until the crashed holder's session has expired.
            block_until(lambda: self._noticed(down), f"nodes {down} to be missed")
            self.nodes.start(*down)
            self._admin = None
        block_until(lambda: all(map(self._in_sync, self._addresses())), "in-sync replicas")

    def _noticed(self, down):
        if len(down) * 2 > len(self.nodes.ids):
            return True  # no quorum is left to notice
        return not down & node_requests.metadata(self._addresses()[0])[0].keys()

    def _in_sync(self, address):
        brokers, _, topics = node_requests.metadata(address, all_topics=True)
        partitions = [partition for topic in topics.values() for partition in topic.values()]
        return len(brokers) == len(self.nodes.ids) and all(
            each.leader >= 0 and set(each.isr) == set(each.replicas) for each in partitions
        )

    def _move_leader(self, topic, partition, node):
        def reassigned():
            brokers, controller, topics = node_requests.metadata(self._addresses()[0], topic)
            if topics[topic][partition].replicas == replicas:
                return node in topics[topic][partition].isr
            with contextlib.suppress(KeyError, OSError):  # the controller may just have died
                node_requests.reassign(brokers[controller], topic, partition, replicas)
            return False

        def elected():
            wanted = [TopicPartition(topic, partition)]
            with contextlib.suppress(KafkaException):  # the leader below is the verdict
                self.admin.elect_leaders(ElectionType.PREFERRED, wanted).result()
            return self._wait_for_leader(topic, partition) == node

        current = self._views(topic)[0][partition].replicas
        replicas = [node, *(each for each in current if each != node)][: len(current)]
        block_until(reassigned, f"{topic}-{partition} to prefer node {node}")
        block_until(elected, f"node {node} to lead {topic}-{partition}")
