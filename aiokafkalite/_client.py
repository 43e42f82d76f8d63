"""What every client can do, and `Client`, through which several share their connections."""

from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack
from weakref import WeakSet

from ._arguments import check_topic, seconds
from ._config.client import ClientSettings, S, resolve_client
from ._config.security import take_secrets
from ._runtime.lifecycle import STOP_TIMEOUT, Core, Lifecycle, State
from ._runtime.waiting import NEVER, now
from .errors import ClientStateError, ConfigError
from .metrics import NetworkMetrics
from .types import PartitionInfo, Timeout

if TYPE_CHECKING:
    # The network's modules are imported at the first start, which keeps `import` quick.
    from ._cluster.cluster import Cluster
    from ._cluster.routing import Router


class ClientCore(Core):
    """A core, with the router that it opens and closes."""

    router: "Router"


C = TypeVar("C", bound=ClientCore)


class BaseClient(Generic[S, C]):
    """The settings `S` and the lifecycle of a client whose started parts are a `C`."""

    _schema: type[S]

    def __init__(self, client: "Client | None", given: Mapping[str, object]) -> None:
        if client is not None and not isinstance(client, Client):
            raise ConfigError(f"client must be an aiokafkalite.Client, not {type(client).__name__}")
        self._shared = client
        self._settings: S = resolve_client(
            self._schema, given, None if client is None else client._settings
        )
        self._secrets = take_secrets(self._settings)
        self._lifecycle: Lifecycle[C] = Lifecycle(type(self).__name__)

    @classmethod
    def from_config(cls, config: Mapping[str, object], /, **overrides: Any) -> Self:
        """Build a client from Java's or librdkafka's names, with strings or Python values.

        `overrides` are the constructor's keyword arguments, and win over `config`. Settings of
        other kinds of client are passed over, and known ones that mean nothing here are logged.
        """
        from ._config.properties import from_properties  # It loads every role's settings.

        shared = overrides.get("client")
        fixed = {**shared._settings, **shared._secrets} if isinstance(shared, Client) else None
        return cls(**from_properties(cls, cls._schema, config, overrides, fixed))

    async def start(self) -> None:
        """Connect to the cluster. Calling it again, from any task, does nothing more.

        Raises `KafkaConnectionError` within `bootstrap_timeout_ms` if no broker can be reached.
        A start that fails or is cancelled leaves nothing open, and may be tried again. From here
        on, the client belongs to this process and this event loop.
        """
        from ._records.loops import warn_if_slow

        warn_if_slow()
        await self._lifecycle.start(lambda: self._make_core(self._make_router()))

    async def stop(self, timeout: Timeout = STOP_TIMEOUT) -> None:
        """Finish what is under way, for up to `timeout`, then close all tasks and sockets.

        It raises any failure that no other call has raised. Calling it again, or in a forked
        child, does nothing more.
        """
        await self._lifecycle.stop(seconds(timeout))

    async def __aenter__(self) -> Self:
        await self.start()
        self._lifecycle.expect_stop()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._stop_after(error, STOP_TIMEOUT)

    async def partitions_for(
        self, topic: str, timeout: Timeout | None = None
    ) -> list[PartitionInfo]:
        """Ask the cluster for a topic's partitions. This never creates the topic.

        Raises `UnknownTopicOrPartitionError` if there is no such topic.
        """
        metadata = self._lifecycle.running().router.metadata
        found = await metadata.look_up(check_topic(topic), self._deadline(timeout))
        return list(found.partitions)

    async def ping(self, timeout: Timeout = 5) -> None:
        """Make a round trip to a broker, or raise `KafkaTimeoutError` with the cause."""
        from ._protocol.messages.metadata import MetadataRequest

        router = self._lifecycle.running().router
        await router.retry(
            "pinging the cluster",
            self._deadline(timeout),
            lambda: router.ask_any(MetadataRequest(topics=[])),
        )

    def __del__(self) -> None:
        if (lifecycle := getattr(self, "_lifecycle", None)) is not None:
            lifecycle.on_dropped(self)

    def __repr__(self) -> str:
        servers = ",".join(self._settings["bootstrap_servers"] or ())
        return f"<{type(self).__name__} {servers} {self._lifecycle.state.name.lower()}>"

    def _make_core(self, router: "Router") -> C:
        """Put together the parts that need the network. Nothing is opened or spawned yet."""
        raise NotImplementedError

    def _make_router(self) -> "Router":
        from ._cluster.cluster import Cluster
        from ._cluster.routing import Router

        shared, settings = self._shared, self._settings
        if shared is None:
            cluster = Cluster(settings, self._secrets, self._lifecycle.host)
        elif shared._lifecycle.state is State.RUNNING:
            cluster = shared._lifecycle.running().lend(self._lifecycle)
        else:
            raise ClientStateError(f"The shared Client {shared._lifecycle.state.value}")
        return Router(cluster, settings, is_shared=shared is not None)

    async def _stop_after(self, error: BaseException | None, timeout: float) -> None:
        """Stop at the end of a block, never replacing the `error` that ended it."""
        try:
            await self.stop(timeout)
        except Exception as failure:
            if error is None:
                raise
            if failure is not error:
                name = type(self).__name__
                error.add_note(f"While stopping, the {name} also reported: {failure}")

    def _deadline(self, timeout: Timeout | None) -> float:
        default = self._settings["default_api_timeout_ms"] / 1000
        return now() + (default if timeout is None else seconds(timeout))

    def _network_metrics(self) -> NetworkMetrics:
        from ._net.connection import Traffic

        core = self._lifecycle.core
        traffic = core.router.pool.traffic if core else Traffic()
        connections = core.router.pool.connections() if core else []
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


class SharedCore(ClientCore):
    """A started `Client`: it lends its cluster to other clients, and stops them before it stops."""

    def __init__(self, lifecycle: Lifecycle[Core], router: "Router") -> None:
        self.router = router
        self._lifecycle = lifecycle
        self._borrowers: WeakSet[Lifecycle[Core]] = WeakSet()

    def lend(self, borrower: Lifecycle[Core]) -> "Cluster":
        self._borrowers.add(borrower)
        return self.router.cluster

    async def open(self) -> None:
        await self.router.open()

    async def drain(self, deadline: float) -> None:
        users = self._users()
        for user in users:
            user.request_stop(deadline)
        for user in users:
            await user.wait_until_stopped(deadline)
        await self.router.pool.confirm_writes(deadline)

    def abort(self, error: Exception) -> None:
        for user in self._users():
            if user.state is State.RUNNING and self._lifecycle.failure is not None:
                user.fail(error)
            user.request_stop(now())

    async def close(self) -> None:
        for user in self._users():
            await user.wait_until_stopped(NEVER)  # The lifecycle bounds this wait.

    def release(self) -> None:
        self.router.close()

    def _users(self) -> list[Lifecycle[Core]]:
        return [each for each in self._borrowers if each.state not in (State.NEW, State.STOPPED)]


class Client(BaseClient[ClientSettings, SharedCore]):
    """One connection pool and metadata cache, for producers and consumers to share.

    Pass it to them as `client=`. Start it before them; stopping it stops any that still run.
    """

    _schema = ClientSettings

    def __init__(self, **settings: Unpack[ClientSettings]) -> None:
        super().__init__(None, settings)

    def metrics(self) -> NetworkMetrics:
        """Return the figures of the shared pool."""
        return self._network_metrics()

    def _make_core(self, router: "Router") -> SharedCore:
        return SharedCore(self._lifecycle, router)
