"""A pool and a metadata cache together, and the first contact with the cluster."""

import contextlib

from .._config.client import ClientSettings
from .._config.security import Secrets
from .._net.credentials import CredentialsError
from .._net.dial import UnknownHostError
from .._net.pool import Node, Pool
from .._net.search import Search
from .._net.tls import HandshakeCutError
from .._runtime.host import Host
from .._runtime.waiting import Signal, now
from ..errors import (
    AuthenticationError,
    IncompatibleBrokerError,
    KafkaConnectionError,
    KafkaError,
    ProtocolError,
)
from .metadata import Metadata

_CUTS_THAT_CONVINCE = 4


class Cluster:
    def __init__(self, settings: ClientSettings, secrets: Secrets, host: Host) -> None:
        self.pool = Pool(settings, secrets, host)
        self.metadata = Metadata(settings, self.pool)
        self._host = host
        self._bootstrap_timeout = settings["bootstrap_timeout_ms"] / 1000

    async def open(self) -> None:
        """Learn the brokers from the seeds, and reach one at the address that it advertises."""
        self.pool.start()
        self._host.spawn(self.metadata.run)
        try:
            await self._reach_a_broker()
        except KafkaError as error:
            # A refusal by one ends the start early, when the silence of the others means nothing.
            nodes = self._nodes()
            if not isinstance(error, KafkaConnectionError):
                nodes = list(filter(self.pool.error, nodes))
            error.connection_failures = tuple(map(self.pool.failure, nodes))
            raise

    def close(self) -> None:
        self.pool.close()
        self.metadata.close()

    async def _reach_a_broker(self) -> None:
        # A little is kept back, so that the error too arrives within the timeout.
        deadline = now() + 0.97 * self._bootstrap_timeout
        changed = Signal()
        with contextlib.ExitStack() as stack:
            for source in (self.pool.changed, self.metadata.changed):
                stack.callback(source.listen(changed.notify))
            await changed.until(
                lambda: self.metadata.snapshot.brokers or self._is_hopeless(), deadline
            )
            search = Search(self.pool, self._nodes)
            while not (self.metadata.snapshot.brokers and search.connection()):
                if self._is_hopeless() or now() >= deadline:
                    raise self._unreachable()
                await changed.wait(min(deadline, search.advance()))

    def _nodes(self) -> list[Node]:
        return list(self.metadata.snapshot.brokers.values()) or self.metadata.seeds

    def _is_hopeless(self) -> bool:
        """Tell whether more attempts cannot help. A refusal by any one broker is raised."""
        nodes = self._nodes()
        for error in (*map(self.pool.error, nodes), self.metadata.error):
            if isinstance(error, CredentialsError):
                raise error.at_start(str(error)) from error.__cause__
            if isinstance(error, AuthenticationError | IncompatibleBrokerError):
                raise error
        return all(map(self._is_wrong_address, nodes))

    def _is_wrong_address(self, node: Node) -> bool:
        error = self.pool.error(node)
        if isinstance(error, HandshakeCutError):
            return self.pool.failures(node) >= _CUTS_THAT_CONVINCE
        return isinstance(error, UnknownHostError | ProtocolError)

    def _unreachable(self) -> KafkaConnectionError:
        nodes = self._nodes()
        causes = self.pool.describe(nodes)
        if self.metadata.snapshot.brokers:
            return KafkaConnectionError(
                f"bootstrap_servers answered, but no broker that it named does. {causes}"
            )
        if self.metadata.error and not any(map(self.pool.error, nodes)):
            causes = f"{self.metadata.error}."
        return KafkaConnectionError(
            f"Cannot reach the cluster. {causes} Check bootstrap_servers, and that Kafka is up."
        )
