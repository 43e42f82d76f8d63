"""A started producer: its parts, made in the order of their needs, and how they wind down."""

import asyncio
import contextlib

from .._client import ClientCore
from .._cluster.routing import Router
from .._config.producer import ProducerSettings
from .._records import checksum
from .._runtime.hooks import close_hooks, configure_hooks
from .._runtime.lifecycle import Core, Lifecycle
from ..errors import BrokerError, ClientStateError
from .appender import RecordAppender
from .buffer.accumulator import RecordAccumulator
from .buffer.admission import Admission
from .buffer.failures import UnseenFailures, logger
from .buffer.metadata import ProducerMetadata
from .hooks import Hooks
from .send.alarm import Alarm
from .send.sender import Sender
from .transactions.driver import TransactionDriver
from .transactions.manager import TransactionManager
from .transactions.state import TransactionState

# What async callbacks get, after the deadline of `stop()`, to hear of the records that it failed.
_CALLBACK_GRACE = 0.25


class ProducerCore(ClientCore):
    def __init__(
        self,
        lifecycle: Lifecycle[Core],
        router: Router,
        settings: ProducerSettings,
        hooks: Hooks,
        unseen: UnseenFailures,
    ) -> None:
        self.router = router
        self._lifecycle, self._settings, self._hooks = lifecycle, settings, hooks
        self._unseen = unseen
        self._is_aborted = False
        self._alarm = alarm = Alarm()
        host, name = lifecycle.host, settings["transactional_id"]
        state = None if name is None else TransactionState(name, settings["transaction_timeout_ms"])
        on_failure = state.records_failed if state else None
        accumulator = RecordAccumulator(
            settings, unseen, alarm.ring_at, on_failure, alarm.hand_over, alarm.note_waiter
        )
        self.accumulator, self._callbacks = accumulator, accumulator.callbacks
        self.admission = admission = Admission(accumulator, settings["max_block_ms"])
        self.topics = ProducerMetadata(accumulator, admission, router.metadata, host, settings)
        self._sender = Sender(
            accumulator, alarm, router, lifecycle, settings, state, self._on_denial
        )
        self.transactions: TransactionManager | None = None
        """There if the producer has a `transactional_id`."""
        if state is not None:
            driver = TransactionDriver(state, accumulator, router, host, settings)
            self.transactions = TransactionManager(
                driver, self._callbacks, lifecycle, settings, self._sender.cause_of_delay
            )
        self.appender = RecordAppender(
            self.topics, admission, accumulator, self.transactions, lifecycle, settings, hooks
        )

    async def open(self) -> None:
        checksum.load()
        await configure_hooks(self._hooks.given, self._settings)
        await self.router.open()
        if self.transactions:
            await self.transactions.start()
        self._sender.fetch_producer_id()
        self._lifecycle.host.spawn(self._run_callbacks)

    async def _run_callbacks(self) -> None:
        try:
            await self._callbacks.run()
        except (SystemExit, KeyboardInterrupt):
            # The program is ending, and its `stop()` will wait for the other callbacks.
            self._lifecycle.host.spawn(self._run_callbacks)
            raise

    def _on_denial(self, error: BrokerError | None) -> None:
        if error is not None and self.admission.denial is None:
            logger.error("No record can be sent until an ACL allows it. %s", error)
        self.admission.deny(error)
        if error is not None:
            self.accumulator.fail_all(error)

    def on_stopping(self) -> None:
        stopped = ClientStateError("This Producer was stopped while send() waited")
        self.admission.close(self._lifecycle.failure or stopped, spare_callbacks=True)
        if self.transactions:
            self.transactions.on_stopping()

    async def drain(self, deadline: float) -> None:
        if self.transactions:
            await self.transactions.wait_until_settled()
        await self.accumulator.flush()
        while self.accumulator.pending or not self._callbacks.is_idle:
            await self.accumulator.flush()  # Callbacks may send more.
        await self.router.pool.confirm_writes(deadline)

    def abort(self, error: Exception) -> None:
        if self._is_aborted:
            return
        self._is_aborted, cause = True, self._sender.cause_of_delay()
        self._sender.close()
        self.topics.close()
        self.admission.close(error)
        if cause is not None and error is not self._lifecycle.failure:
            error = ClientStateError(f"{error}. The last error: {cause}")
            error.__cause__ = cause
        if self.transactions:
            self.transactions.close(error)
        self.accumulator.fail_all(error)

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CALLBACK_GRACE):
                await self._callbacks.catch_up()
        await close_hooks(self._hooks.given)

    def release(self) -> None:
        self.router.close()
        self._callbacks.run_without_task()

    def report_unfinished(self, advice: str) -> None:
        if count := sum(batch.count for batch in list(self.accumulator.pending)):
            self._unseen.log_last(f"{count} record(s) were sent but not acknowledged. {advice}")

    def leave_to_parent(self) -> None:
        self.accumulator.leave_to_parent()
        self._alarm.close()
