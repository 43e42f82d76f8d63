"""Carries out the steps that `TransactionState` calls for, one at a time, in the background.

It retries for as long as the producer runs. Callers have deadlines of their own, and one who gives
up or is cancelled abandons only the wait.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from .._cluster.routing import Router, is_retriable
from .._config.producer import ProducerSettings
from .._runtime.host import Host
from .._runtime.waiting import NEVER, Signal, now
from ..errors import KafkaError
from .accumulator import Accumulator
from .failures import Failure, logger
from .pauses import Pauses
from .transaction_requests import TransactionRequests
from .transaction_state import Phase, Step, Transaction, TransactionState


class TransactionDriver:
    def __init__(
        self,
        name: str,
        accumulator: Accumulator,
        router: Router,
        host: Host,
        settings: ProducerSettings,
    ) -> None:
        self.changed = Signal()
        """The state has changed, or a Produce request has ended."""
        self.state = TransactionState(name, settings["transaction_timeout_ms"], self.changed.notify)
        self._accumulator = accumulator
        self._router = router
        self._host = host
        self._pause = Pauses(settings).after
        self._requests = requests = TransactionRequests(self.state, router)
        self._steps: dict[Step, Callable[[], Awaitable[None]]] = {
            Step.RENEW: requests.renew,
            Step.ADD_PARTITIONS: requests.add_partitions,
            Step.ADD_GROUP: requests.add_group,
            Step.COMMIT_OFFSETS: requests.commit_offsets,
            Step.COMMIT: partial(requests.end, commit=True),
            Step.DISCARD: self._discard,
            Step.ABORT: partial(requests.end, commit=False),
        }
        accumulator.on_failure = self._on_record_failure

    async def start(self, deadline: float) -> None:
        doing = f"taking over the transactional id {self.state.name!r}"
        await self._router.retry(doing, deadline, self._requests.renew)
        self._host.spawn(self._run)

    def commit(self) -> None:
        if self.state.phase is Phase.OPEN:
            self.state.commit()
            self._host.spawn(partial(self._flush, self.state.current))

    async def _flush(self, transaction: Transaction) -> None:
        state, accumulator = self.state, self._accumulator
        while transaction.error is None:
            if accumulator.pending or not accumulator.callbacks.is_idle:
                await accumulator.drain()  # Callbacks may send more.
            elif transaction.offsets:
                await self.changed.wait()
            else:
                state.flushed()
                return

    def _on_record_failure(self, failure: Failure, was_numbered: bool) -> None:
        if was_numbered:
            self.state.distrust_epoch()
        if self.state.is_writing:
            error = failure.error(failure.indexes.start)
            logger.error("The transaction of %r cannot be committed. %s", self.state.name, error)
            self.state.abort(str(error), error)

    async def _run(self) -> None:
        state = self.state
        failures, last = 0, None
        while state.phase is not Phase.CLOSED:
            step = state.next_step(now())
            if step is None:
                expires_at = state.current.expires_at if state.is_writing else None
                await self.changed.wait(expires_at or NEVER)
                continue
            if failures and step is last:
                await asyncio.sleep(self._pause(state.obstacle, failures))
                if state.next_step(now()) is not step:
                    continue
            before = failures if step is last else 0
            failures = 0 if await self._attempt(step) else before + 1
            last = step

    async def _attempt(self, step: Step) -> bool:
        self._requests.was_sent = False
        try:
            await self._steps[step]()
        except KafkaError as error:
            logger.debug("%s for %r failed: %s", step.name, self.state.name, error)
            was_sent = self._requests.was_sent
            if fatal := self.state.failed(
                step, error, is_retriable=is_retriable(error), was_sent=was_sent
            ):
                raise fatal from None
            return False
        self.state.obstacle = None
        return True

    async def _discard(self) -> None:
        state, pending = self.state, self._accumulator.pending
        transaction = state.current
        assert transaction.error is not None
        if not state.is_version_2 and transaction.expires_at is not None:
            # Before Kafka 3.6, a write that lands behind the abort's marker opens a transaction
            # that nobody ends, and that stalls the partition's readers for good (KIP-890).
            await self.changed.until(lambda: not any(each.in_flight for each in pending.values()))
        self._accumulator.fail_all(transaction.error)
        state.discarded()
