"""Finds the broker in charge of a group or a transactional id, and sends requests to it."""

from enum import IntEnum
from typing import TypeVar

from .._codes import ErrorCode
from .._config.client import Address
from .._net.connection import Connection
from .._net.pool import COORDINATOR, Lane, Node
from .._protocol.api import Request
from .._protocol.messages.find_coordinator import FindCoordinatorRequest
from ..errors import BrokerError, KafkaError
from .routing import Router

R = TypeVar("R")


class CoordinatorType(IntEnum):
    GROUP = 0
    TRANSACTION = 1


class Coordinator:
    """The broker in charge of one group or transactional id, found again whenever it fails."""

    def __init__(
        self, router: Router, kind: CoordinatorType, key: str, lane: Lane = COORDINATOR
    ) -> None:
        self.subject = f"{'Group' if kind is CoordinatorType.GROUP else 'Transactional id'} {key!r}"
        self._router = router
        self._kind = kind
        self._key = key
        self._lane = lane
        self._node: Node | None = None

    async def connect(self, lane: Lane | None = None) -> Connection:
        node = self._node = self._node or await self._find()
        try:
            return await self._router.pool.connect(node, lane or self._lane)
        except KafkaError:
            self.forget()
            raise

    async def ask(
        self,
        request: Request[R],
        *,
        lane: Lane | None = None,
        timeout: float | None = None,
        max_version: int | None = None,
    ) -> R:
        """Send `request` once. Pass the response's error codes to `error`."""
        connection = await self.connect(lane)
        return await self.send(connection, request, timeout=timeout, max_version=max_version)

    async def send(
        self,
        connection: Connection,
        request: Request[R],
        *,
        timeout: float | None = None,
        max_version: int | None = None,
    ) -> R:
        """Like `ask`, for a request that could be built only after `connect`."""
        timeout = timeout or self._router.request_timeout
        try:
            return await connection.send(request, timeout=timeout, max_version=max_version)
        except KafkaError:
            # A coordinator that dies never gets to say NOT_COORDINATOR.
            self.forget()
            raise

    def error(self, code: int, detail: str | None = None) -> BrokerError:
        """Build the error for `code`, and look for the coordinator again if it calls for that."""
        if code in (ErrorCode.NOT_COORDINATOR, ErrorCode.COORDINATOR_NOT_AVAILABLE):
            self.forget()
        return BrokerError.from_code(code, self.subject, detail)

    def forget(self) -> None:
        """Look for the coordinator again, and not at the broker that may have misled us."""
        self._node = None
        self._router.metadata.any_broker.move_on()

    async def _find(self) -> Node:
        response = await self._router.ask_any(
            FindCoordinatorRequest(key=self._key, key_type=self._kind, coordinator_keys=[self._key])
        )
        found = response.coordinators[0] if response.coordinators else response
        if found.error_code:
            raise self.error(found.error_code, found.error_message)
        return Node(found.node_id, Address(found.host, found.port))
