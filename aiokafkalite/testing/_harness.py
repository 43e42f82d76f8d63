"""The part of `EmbeddedKafka` that starts it, sets up topics and looks inside."""

from collections.abc import Callable, Iterable, Mapping
from typing import Self, TypeVar

from aiokafkalite._arguments import seconds
from aiokafkalite._records.public import ConsumerRecord
from aiokafkalite._runtime.waiting import now
from aiokafkalite.errors import ArgumentError, BrokerError, ConfigError, KafkaTimeoutError
from aiokafkalite.testing._apis import api_named, offered_versions
from aiokafkalite.testing._cluster import HOST, NO_NODE, Partition
from aiokafkalite.testing._exchange import Exchanges
from aiokafkalite.testing._journal import ReceivedRequest
from aiokafkalite.testing._refusal import Refusal
from aiokafkalite.testing._server import Server
from aiokafkalite.testing._settings import BrokerSettings
from aiokafkalite.testing._state import State
from aiokafkalite.testing._thread import BrokerThread, not_running
from aiokafkalite.types import Timeout, TopicPartition

_T = TypeVar("_T")
_MAX_BROKERS = 100


class Harness:
    def __init__(
        self,
        brokers: int = 1,
        topics: Mapping[str, int] | Iterable[str] = (),
        *,
        config: Mapping[str, object] | None = None,
        max_versions: Mapping[str, int | None] | None = None,
        port: int = 0,
    ) -> None:
        """Describe a cluster. Nothing runs until `with` or `async with`.

        `brokers` get the ids 1, 2, ... and the racks `rack-1`, `rack-2`, ... `topics` maps names
        to partition counts, or just lists names. `config` holds broker settings under Kafka's
        names. `max_versions` caps APIs by name, as an older broker would; None withdraws one.
        `port` is the first broker's, and the others take the next ones; with 0, any that are free.
        """
        if not isinstance(brokers, int) or not 1 <= brokers <= _MAX_BROKERS:
            raise ConfigError(f"brokers must be from 1 to {_MAX_BROKERS}, not {brokers!r}")
        if not isinstance(port, int) or not 0 <= port <= 2**16 - brokers:
            raise ConfigError(f"port must be from 0 to {2**16 - brokers}, not {port!r}")
        if isinstance(topics, str):
            raise ConfigError(f"topics must be a mapping or a list, such as [{topics!r}]")
        settings = BrokerSettings.parse(config or {}, brokers)
        self._state = State(brokers, settings, offered_versions(max_versions or {}))
        self._cluster = self._state.cluster
        self._exchanges = Exchanges(self._state)
        self._server = Server(self._state, self._exchanges, port)
        self._thread = BrokerThread()
        for name in topics:
            self.create_topic(name, topics[name] if isinstance(topics, Mapping) else None)

    def __enter__(self) -> Self:
        """Start listening."""
        self._thread.start()
        try:
            self._do(self._start_nodes)
        except BaseException:
            self._thread.stop(self._server.close)
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Close every socket, and raise what a fault's function raised, unless the block failed.

        Records, offsets and requests can still be read afterwards.
        """
        self._thread.stop(self._server.close)
        if kind is None and self._thread.failure is not None:
            raise self._thread.failure

    async def __aenter__(self) -> Self:
        """Start listening."""
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """The same as leaving a plain `with`."""
        self.__exit__(kind)

    @property
    def bootstrap_servers(self) -> str:
        """The addresses of all brokers, in the order of their ids and separated by commas."""
        ports = self._do_running(lambda: list(self._server.ports.values()))
        return ",".join(f"{HOST}:{port}" for port in ports)

    def load_balancer(self) -> str:
        """Return one lasting address that leads to the running brokers in turn."""
        return f"{HOST}:{self._do_running(self._server.load_balancer_port)}"

    def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        """Create a topic, ready for use. Raises the `BrokerError` that a client would get."""
        plan = self._cluster.plan_topic
        self._do(
            lambda: self._cluster.add_topic(plan(name, partitions, replication_factor, config))
        )

    def add_partitions(self, name: str, total: int) -> None:
        """Grow a topic to `total` partitions."""

        def grow() -> None:
            topic = self._cluster.topic(name)
            self._cluster.grow(topic, self._cluster.plan_growth(topic, total))

        self._do(grow)

    def delete_topic(self, name: str) -> None:
        """Delete a topic and the offsets committed for it."""
        self._do(lambda: self._state.delete_topic(self._cluster.topic(name)))

    def configure_group(self, group_id: str, config: Mapping[str, object]) -> None:
        """Change settings such as `share.auto.offset.reset`. The group need not exist yet."""

        def change() -> None:
            found = self._state.group_config(group_id)
            found.replace({**found.overrides, **config})

        self._do(change)

    def records(
        self, topic: str, partition: int | None = None, *, read_committed: bool = True
    ) -> "list[ConsumerRecord[bytes, bytes]]":
        """Return what a consumer would read from the beginning, one partition after another.

        Without `read_committed`, that includes aborted and open transactions.
        """

        def read() -> "list[ConsumerRecord[bytes, bytes]]":
            found = self._cluster.topic(topic)
            partitions = found.partitions if partition is None else [found.partition(partition)]
            return [record for each in partitions for record in _read(each, read_committed)]

        return self._do(read)

    def committed(self, group_id: str) -> dict[TopicPartition, int]:
        """Return a group's committed offsets, which are none if there is no such group.

        Those of a share group are its start offsets, before which every record is settled.
        """

        def read() -> dict[TopicPartition, int]:
            group = self._state.groups.get(group_id)
            return {
                TopicPartition(partition.topic.name, partition.index): offset
                for partition, offset in (group.positions().items() if group else ())
            }

        return self._do(read)

    def members(self, group_id: str) -> list[str]:
        """Return the ids of a group's members, in the order in which they joined."""
        groups = self._state.groups
        return self._do(
            lambda: list(groups[group_id].membership.members) if group_id in groups else []
        )

    def leader(self, topic: str, partition: int) -> int | None:
        """Return the broker that leads a partition, or None while there is none."""
        node = self._do(lambda: self._partition(topic, partition).leader)
        return None if node == NO_NODE else node

    def coordinator(self, key: str) -> int:
        """Return the broker that coordinates a group id or a transactional id."""
        return self._do(lambda: self._cluster.coordinator(key))

    def requests(self, api: str | None = None) -> list[ReceivedRequest]:
        """Return the requests received, oldest first, out of the last 10,000 or 64 MiB."""
        name = None if api is None else api_named(api).name
        return self._do(lambda: self._exchanges.journal.requests(name))

    def request_count(self, api: str) -> int:
        """Return how many requests of an API have been received since the start."""
        return self._do(lambda: self._exchanges.journal.counts[api_named(api).name])

    async def wait_for_requests(self, api: str, count: int = 1, timeout: Timeout = 10) -> None:
        """Wait until `request_count(api)` has reached `count`, or raise `KafkaTimeoutError`."""
        journal, name, limit = self._exchanges.journal, api_named(api).name, seconds(timeout)
        if not await self._thread.wait(
            lambda: journal.grew.until(lambda: journal.counts[name] >= count, now() + limit)
        ):
            received = journal.counts[name]
            raise KafkaTimeoutError(f"{received} of {count} {name} requests came within {limit} s")

    def _start_nodes(self) -> None:
        for node in self._cluster.nodes:
            self._server.start_node(node)

    def _partition(self, topic: str, index: int) -> Partition:
        return self._cluster.topic(topic).partition(index)

    def _node(self, node: int) -> int:
        if node not in self._cluster.nodes:
            raise ArgumentError(f"There is no broker {node!r}, only {list(self._cluster.nodes)}")
        return node

    def _do(self, action: Callable[[], _T]) -> _T:
        try:
            return self._thread.call(action)
        except Refusal as refusal:
            raise BrokerError.from_code(refusal.code, detail=refusal.message) from None

    def _do_running(self, action: Callable[[], _T]) -> _T:
        def checked() -> _T:
            if not self._thread.is_running:
                raise not_running()
            return action()

        return self._do(checked)


def _read(partition: Partition, read_committed: bool) -> "list[ConsumerRecord[bytes, bytes]]":
    log = partition.log
    records = []
    for batch in log.batches(log.start_offset, log.readable_end(read_committed)):
        if batch.is_control or (read_committed and log.is_aborted(batch)):
            continue
        records += batch.records(partition.topic.name, partition.index)
    return [record for record in records if record.offset >= log.start_offset]
