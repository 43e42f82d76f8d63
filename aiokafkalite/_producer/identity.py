"""Fetches the producer id that an idempotent producer numbers its batches under."""

from collections.abc import Callable

from .._cluster.routing import Router
from .._protocol.messages.init_producer_id import InitProducerIdRequest
from .._runtime.host import Host
from .._runtime.waiting import NEVER
from ..errors import BrokerError, KafkaError
from .sequences import Identity, Sequences


class IdentitySource:
    """Tries for as long as it takes: the records that wait have deadlines of their own."""

    def __init__(
        self, sequences: Sequences, router: Router, host: Host, on_ready: Callable[[], None]
    ) -> None:
        self.last_error: KafkaError | None = None
        self._sequences = sequences
        self._router = router
        self._host = host
        self._on_ready = on_ready
        self._is_fetching = False

    def request(self) -> None:
        if not self._is_fetching:
            self._is_fetching = True
            self._host.spawn(self._fetch)

    async def _fetch(self) -> None:
        self._sequences.identity = await self._router.retry(
            "getting a producer id", NEVER, self._attempt
        )
        self._is_fetching, self.last_error = False, None
        self._on_ready()

    async def _attempt(self) -> Identity:
        try:
            response = await self._router.ask_any(InitProducerIdRequest(transactional_id=None))
            if response.error_code:
                raise BrokerError.from_code(
                    response.error_code, "Getting a producer id, which enable_idempotence needs"
                )
        except KafkaError as error:
            self.last_error = error
            raise
        return Identity(response.producer_id, response.producer_epoch)
