"""The producer id and epoch under which batches are numbered, and how they change (KIP-360)."""

import asyncio
from collections.abc import Callable

from ..._cluster.routing import Router
from ..._protocol.messages.init_producer_id import InitProducerIdRequest
from ..._runtime.host import Host
from ..._runtime.waiting import NEVER
from ...errors import BrokerError, ClusterAuthorizationFailedError, KafkaError
from ..buffer.numbering import PartitionSequence, ProducerIdAndEpoch

_LAST_EPOCH = 2**15 - 1


class Sequences:
    """The producer's identity, which partitions take up one by one as they fall idle."""

    def __init__(self, *, may_bump: bool = True) -> None:
        self._may_bump = may_bump
        """False with transactions, where only the coordinator gives out epochs."""
        self.identity: ProducerIdAndEpoch | None = None
        """None while one must be fetched with InitProducerId."""

    def adopt(self, identity: ProducerIdAndEpoch) -> None:
        self.identity = identity

    def can_assign(self, partition: PartitionSequence, *, is_idle: bool) -> bool:
        """Say whether the partition may number a batch, moving it to a new epoch if it is due.

        `is_idle` means that every batch numbered so far is settled. Until then the partition
        keeps its old identity, under which alone a retry is recognised.
        """
        if partition.is_broken or partition.identity != self.identity:
            if not is_idle:
                return False
            if partition.identity == self.identity:
                if not self._may_bump:
                    return False
                self._bump()
            partition.restart(self.identity)
        return partition.identity is not None

    def _bump(self) -> None:
        if self.identity is None or self.identity.epoch >= _LAST_EPOCH:
            self.identity = None
        else:
            self.identity = ProducerIdAndEpoch(self.identity.producer_id, self.identity.epoch + 1)


class ProducerIdFetcher:
    """Tries for as long as it takes: the records that wait have deadlines of their own.

    `on_denial` gets each refusal for want of an ACL, and None when one has been granted.
    """

    def __init__(
        self,
        sequences: Sequences,
        router: Router,
        host: Host,
        on_ready: Callable[[], None],
        on_denial: Callable[[BrokerError | None], None],
    ) -> None:
        self.last_error: KafkaError | None = None
        self._sequences, self._on_ready, self._on_denial = sequences, on_ready, on_denial
        self._router, self._host = router, host
        self._is_fetching = False

    def request(self) -> None:
        if not self._is_fetching:
            self._is_fetching = True
            self._host.spawn(self._fetch)

    async def _fetch(self) -> None:
        backoff = self._router.backoff()
        while self._sequences.identity is None:
            try:
                doing = "getting a producer id"
                self._sequences.adopt(await self._router.retry(doing, NEVER, self._attempt))
            except ClusterAuthorizationFailedError as error:
                self._on_denial(error)
                await asyncio.sleep(backoff.next())
        self._on_denial(None)
        self._is_fetching, self.last_error = False, None
        self._on_ready()

    async def _attempt(self) -> ProducerIdAndEpoch:
        try:
            response = await self._router.ask_any(InitProducerIdRequest(transactional_id=None))
            if response.error_code:
                subject = "Getting a producer id, which enable_idempotence needs"
                raise BrokerError.from_code(response.error_code, subject)
        except KafkaError as error:
            self.last_error = error
            raise
        return ProducerIdAndEpoch(response.producer_id, response.producer_epoch)
