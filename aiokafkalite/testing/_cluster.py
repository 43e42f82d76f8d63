"""The controller's view: nodes, topics, leaders and coordinators."""

import base64
import uuid
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from aiokafkalite._arguments import check_topic
from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.primitives import NO_UUID
from aiokafkalite._runtime.waiting import Signal
from aiokafkalite.errors import InvalidTopicError
from aiokafkalite.testing._batches import Batch
from aiokafkalite.testing._log import Log
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._settings import BrokerSettings, TopicConfig

HOST = "127.0.0.1"
CLIENT_HOST = f"/{HOST}"  # as Java prints an address
NO_NODE = -1
MAX_PARTITIONS = 10_000  # Kafka's controller has the same limit on one request.


@dataclass
class Node:
    id: int
    host: str = HOST  # `host` and `port` are what it advertises.
    port: int = 0
    is_live: bool = True

    @property
    def rack(self) -> str:
        return f"rack-{self.id}"


@dataclass(eq=False)
class Partition:
    topic: "Topic" = field(repr=False)
    index: int
    replicas: list[int]
    leader: int
    leader_epoch: int = 0
    log: Log = field(default_factory=Log)


@dataclass(eq=False)
class Topic:
    name: str
    config: TopicConfig
    id: bytes = field(default_factory=lambda: uuid.uuid4().bytes)
    partitions: list[Partition] = field(default_factory=list)

    def partition(self, index: int) -> Partition:
        if not 0 <= index < len(self.partitions):
            message = f"Topic {self.name!r} has no partition {index}"
            raise Refusal(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, message)
        return self.partitions[index]


class Cluster:
    def __init__(self, size: int, settings: BrokerSettings) -> None:
        self.id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.settings = settings
        self.nodes = {node: Node(node) for node in range(1, size + 1)}
        self.topics: dict[str, Topic] = {}
        self.coordinators: dict[str, int] = {}  # by group id or transactional id
        self.changed = Signal()  # wakes fetches that wait
        self._topics_by_id: dict[bytes, Topic] = {}
        self._placed = 0

    @property
    def live_nodes(self) -> list[int]:
        return [node.id for node in self.nodes.values() if node.is_live]

    def topic(self, name: str, topic_id: bytes = NO_UUID) -> Topic:
        """Find a topic by its id if there is one, else by its name."""
        if topic_id != NO_UUID:
            require(topic_id in self._topics_by_id, ErrorCode.UNKNOWN_TOPIC_ID)
            return self._topics_by_id[topic_id]
        if name not in self.topics:
            raise Refusal(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"There is no topic {name!r}")
        return self.topics[name]

    def partitions(self) -> Iterator[Partition]:
        for topic in self.topics.values():
            yield from topic.partitions

    def in_sync(self, partition: Partition) -> list[int]:
        return [node for node in partition.replicas if self.nodes[node].is_live]

    def coordinator(self, key: str) -> int:
        """Return the node that coordinates `key`. It changes only if that node goes down."""
        live = self.live_nodes
        if self.coordinators.get(key) not in live:
            require(live, ErrorCode.COORDINATOR_NOT_AVAILABLE)
            self.coordinators[key] = live[zlib.crc32(key.encode()) % len(live)]
        return self.coordinators[key]

    def place(self, count: int, replication_factor: int) -> list[list[int]]:
        """Choose the replicas of `count` new partitions, going round the nodes."""
        live = self.live_nodes
        require(
            0 < count <= MAX_PARTITIONS,
            ErrorCode.INVALID_PARTITIONS if count <= 0 else ErrorCode.POLICY_VIOLATION,
            f"The number of partitions must be from 1 to {MAX_PARTITIONS}, not {count}",
        )
        require(
            live and 0 < replication_factor <= len(self.nodes),
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"Cannot place {replication_factor} replicas on {len(self.nodes)} brokers",
        )
        down = [node for node in self.nodes if node not in live]
        turns = [(self._placed + index) % len(live) for index in range(count)]
        self._placed += count
        return [(live[turn:] + live[:turn] + down)[:replication_factor] for turn in turns]

    def plan_topic(
        self,
        name: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
        placement: list[list[int]] | None = None,
    ) -> Topic:
        """Check and build a topic, which exists only once it is given to `add_topic`."""
        check_name(name)
        require(name not in self.topics, ErrorCode.TOPIC_ALREADY_EXISTS, f"{name!r} exists already")
        topic = Topic(name, TopicConfig(self.settings, config or {}))
        if partitions is None:
            partitions = self.settings.num_partitions
        if replication_factor is None:
            replication_factor = self.settings.default_replication_factor
        self.grow(topic, placement or self.place(partitions, replication_factor))
        return topic

    def add_topic(self, topic: Topic) -> None:
        self.topics[topic.name] = self._topics_by_id[topic.id] = topic

    def remove_topic(self, topic: Topic) -> None:
        del self.topics[topic.name], self._topics_by_id[topic.id]
        self.changed.notify()

    def plan_growth(self, topic: Topic, total: int) -> list[list[int]]:
        """Choose the replicas of the partitions that bring a topic up to `total`."""
        count = len(topic.partitions)
        message = f"Topic {topic.name!r} has {count} partitions, so it cannot grow to {total}"
        require(total > count, ErrorCode.INVALID_PARTITIONS, message)
        return self.place(total - count, len(topic.partitions[0].replicas))

    def grow(self, topic: Topic, placement: list[list[int]]) -> None:
        for replicas in placement:
            partition = Partition(topic, len(topic.partitions), replicas, NO_NODE)
            partition.leader = self._candidate(partition)
            topic.partitions.append(partition)

    def append(self, partition: Partition, batch: Batch) -> None:
        partition.log.append(batch)
        self.changed.notify()

    def elect(self, partition: Partition, node: int) -> None:
        """Start a new leader epoch. A node that holds no replica takes over the last one."""
        if node != NO_NODE and node not in partition.replicas:
            partition.replicas = [node, *partition.replicas[:-1]]
        partition.leader = node
        partition.leader_epoch += 1
        partition.log.begin_epoch(partition.leader_epoch)
        self.changed.notify()

    def reassign(self, partition: Partition, replicas: list[int]) -> None:
        """Move a partition at once. Its leader stays, if that is one of the new replicas."""
        partition.replicas = replicas
        if partition.leader not in replicas:
            self.elect(partition, self._candidate(partition))
        self.changed.notify()

    def set_live(self, node: int, is_live: bool) -> None:
        """Move leadership off a node that goes down, or to one that returns where none leads."""
        self.nodes[node].is_live = is_live
        for partition in self.partitions():
            if partition.leader == (NO_NODE if is_live else node) and node in partition.replicas:
                self.elect(partition, self._candidate(partition))

    def _candidate(self, partition: Partition) -> int:
        return next(iter(self.in_sync(partition)), NO_NODE)


def check_name(name: str) -> None:
    """Refuse a name that no topic may have."""
    try:
        check_topic(name)
    except InvalidTopicError:
        message = f"{name[:300]!r} is not a valid topic name"
        raise Refusal(ErrorCode.INVALID_TOPIC_EXCEPTION, message) from None
