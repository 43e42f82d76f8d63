"""What every client can do, and `Client`, through which several share their connections."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, Unpack

from ._arguments import check_topic, seconds
from ._cluster.cluster import Cluster
from ._cluster.routing import Router
from ._config.client import ClientSettings, resolve_client
from ._config.security import take_secrets
from ._lifecycle import Lifecycle, State
from ._net.connection import Traffic
from ._protocol.messages.metadata import MetadataRequest
from ._runtime.waiting import NEVER, now
from .errors import ClientStateError, ConfigError
from .metrics import NetworkMetrics
from .types import PartitionInfo, Timeout


class BaseClient(Lifecycle):
    """Runs a network of its own, or borrows that of a `Client`."""

    _schema: ClassVar[type]
    _router: Router
    """There from `_open` on."""

    def __init__(self, client: "Client | None", given: Mapping[str, object]) -> None:
        super().__init__()
        if client is not None and not isinstance(client, Client):
            raise ConfigError(f"client must be an aiokafkalite.Client, not {type(client).__name__}")
        self._shared = client
        self._settings: Any = resolve_client(
            self._schema, given, None if client is None else client._settings
        )
        self._secrets = take_secrets(self._settings)
        self._network: Cluster | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, object], /, **overrides: Any) -> Self:
        """Build a client from Java's or librdkafka's names, with strings or Python values.

        `overrides` are the constructor's keyword arguments, and win over `config`. Settings of
        other kinds of client are passed over, and known ones that mean nothing here are logged.
        """
        from ._config.properties import from_properties  # It loads every role's settings.

        shared = overrides.get("client")
        fixed = shared._settings | shared._secrets if isinstance(shared, Client) else None
        return cls(**from_properties(cls, cls._schema, config, overrides, fixed))

    async def partitions_for(
        self, topic: str, timeout: Timeout | None = None
    ) -> list[PartitionInfo]:
        """Ask the cluster for a topic's partitions. This never creates the topic.

        Raises `UnknownTopicOrPartitionError` if there is no such topic.
        """
        self._check_running()
        found = await self._router.metadata.look_up(check_topic(topic), self._deadline(timeout))
        return list(found.partitions)

    async def ping(self, timeout: Timeout = 5) -> None:
        """Make a round trip to a broker, or raise `KafkaTimeoutError` with the obstacle."""
        self._check_running()
        await self._router.retry(
            "pinging the cluster",
            self._deadline(timeout),
            lambda: self._router.ask_any(MetadataRequest(topics=[])),
        )

    def __repr__(self) -> str:
        servers = ",".join(self._settings["bootstrap_servers"])
        return f"<{type(self).__name__} {servers} {self._state.name.lower()}>"

    def _deadline(self, timeout: Timeout | None) -> float:
        default: float = self._settings["default_api_timeout_ms"] / 1000
        return now() + (default if timeout is None else seconds(timeout))

    def _network_metrics(self) -> NetworkMetrics:
        pool = None if self._network is None else self._network.pool
        traffic, connections = (pool.traffic, pool.connections()) if pool else (Traffic(), [])
        return NetworkMetrics(
            connections=len(connections),
            requests=traffic.requests,
            requests_in_flight=sum(connection.in_flight for connection in connections),
            bytes_sent=traffic.bytes_sent,
            bytes_received=traffic.bytes_received,
            request_latency_avg_ms=1000 * traffic.latency_total / max(traffic.responses, 1),
            request_latency_max_ms=1000 * traffic.latency_max,
            throttle_time_ms=1000 * traffic.throttle_total,
        )

    async def _open(self) -> None:
        if self._shared is None:
            network = self._network = Cluster(self._settings, self._secrets, self._host)
            await network.open()
        else:
            network = self._network = self._shared._lend(self)
        self._router = Router(network, self._settings)

    async def _drain(self, deadline: float) -> None:
        await self._router.pool.confirm_writes(deadline)

    def _release(self) -> None:
        if self._shared is not None:
            self._shared._users.discard(self)
        elif self._network is not None:
            self._network.close()


class Client(BaseClient):
    """One connection pool and metadata cache, for producers and consumers to share.

    Pass it to them as `client=`. Start it before them; stopping it stops any that still run.
    """

    _schema = ClientSettings

    def __init__(self, **settings: Unpack[ClientSettings]) -> None:
        super().__init__(None, settings)
        self._users: set[BaseClient] = set()

    def metrics(self) -> NetworkMetrics:
        """Return the figures of the shared pool."""
        return self._network_metrics()

    def _lend(self, user: BaseClient) -> Cluster:
        if self._state is not State.RUNNING or self._network is None:
            raise ClientStateError(f"The shared Client {self._state.value}")
        self._users.add(user)
        return self._network

    async def _drain(self, deadline: float) -> None:
        users = list(self._users)
        for user in users:
            user._request_stop(deadline)
        for user in users:
            await user._wait_until_stopped(deadline)
        await super()._drain(deadline)

    def _abort(self, error: Exception) -> None:
        for user in list(self._users):
            if user._state is State.RUNNING and self._failure is not None:
                user._fail(error)
            user._request_stop(now())

    async def _close(self) -> None:
        for user in list(self._users):
            await user._wait_until_stopped(NEVER)  # The caller bounds this wait.
