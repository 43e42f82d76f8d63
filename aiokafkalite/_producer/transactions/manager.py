"""The producer's calls for transactions: who may make them when, and what each one reports."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from ..._config.producer import ProducerSettings
from ..._runtime.lifecycle import Core, Lifecycle
from ..._runtime.waiting import NEVER, now
from ...errors import (
    ClientStateError,
    CommitOutcomeUnknownError,
    DeliveryError,
    KafkaError,
    KafkaTimeoutError,
    TransactionAbortedError,
)
from ...types import GroupMetadata
from ..arguments import ToCommit, check_group
from ..buffer.callbacks import Callbacks
from ..buffer.failures import logger
from .driver import TransactionDriver
from .offsets import group_offsets
from .state import Phase, Transaction

_LEAST_TIMEOUT = 1.0


@dataclass(eq=False)
class Scope:
    """A transaction as the application sees it: open until the application ends it."""

    transaction: Transaction
    is_block: bool
    task: "asyncio.Task[object] | None"
    is_held: bool = True
    has_raised: bool = False
    is_reported: bool = False
    """The application has ended it, and knows how, or that nobody can tell."""

    @property
    def has_untold_commit(self) -> bool:
        """Whether it is or may be committed, and the application has yet to hear so."""
        transaction = self.transaction
        return (
            transaction.is_settled
            and isinstance(transaction.error, CommitOutcomeUnknownError | None)
            and not (self.is_reported or self.has_raised)
        )


# The open blocks, of any producer, that the running code is in. Tasks started there inherit them.
_blocks: ContextVar[tuple[Scope, ...]] = ContextVar("aiokafkalite_transactions", default=())
# The scope that the running code began last, and with which manager.
_begun: ContextVar[tuple[object, Scope] | None] = ContextVar("aiokafkalite_scope", default=None)


class TransactionManager:
    """Gives tasks a transaction each, first come first served. `Producer` has the contracts."""

    def __init__(
        self,
        driver: TransactionDriver,
        callbacks: Callbacks,
        lifecycle: Lifecycle[Core],
        settings: ProducerSettings,
        cause_of_delay: Callable[[], BaseException | None],
    ) -> None:
        self._driver, self._state = driver, driver.state
        self._until = driver.state.changed.until
        self._callbacks = callbacks
        self._lifecycle = lifecycle
        self._cause_of_delay = cause_of_delay
        # `max_block_ms=0` makes sense for `send`, but no coordinator is that quick.
        self._timeout = max(settings["max_block_ms"] / 1000, _LEAST_TIMEOUT)
        self._lock = asyncio.Lock()
        self._last: Scope | None = None

    @property
    def held(self) -> Scope | None:
        return self._last if self._last is not None and self._last.is_held else None

    async def start(self) -> None:
        await self._driver.start(self._deadline())

    @contextlib.asynccontextmanager
    async def block(self) -> AsyncIterator[None]:
        scope = await self._begin(is_block=True)
        _blocks.set((*_blocks.get(), scope))
        try:
            yield
        except Exception as error:
            await self._abort_block(scope, error)
            raise
        except BaseException:
            # Cancellation is not kept waiting. The next transaction, or `stop()`, is.
            self._request_abort(scope, "Its block was cancelled.")
            raise
        else:
            await self._commit(scope)
        finally:
            _blocks.set(tuple(each for each in _blocks.get() if each is not scope))

    async def begin(self) -> None:
        self.check_may_begin("begin_transaction")
        await self._begin(is_block=False)

    async def commit(self) -> None:
        scope = self._scope_in_question()
        if self._lifecycle.failure is None or scope is None or not scope.has_untold_commit:
            scope = self._scope_to_end("commit_transaction")
        if scope.is_reported:
            raise _none_open("commit_transaction")
        await self._commit(scope)

    async def abort(self) -> None:
        scope = self._scope_to_end("abort_transaction")
        self._request_abort(scope, "abort_transaction() was called.")
        await self._wait_for_abort(scope)

    async def send_offsets(self, offsets: ToCommit, group_metadata: GroupMetadata) -> None:
        self._lifecycle.running()
        state, scope = self._state, self.writable()
        transaction = scope.transaction
        check_group(group_metadata)
        state.add_offsets(group_offsets(group_metadata, offsets), now())
        deadline = self._deadline()
        if not await self._until(lambda: transaction.error or not transaction.offsets, deadline):
            self._give_up("The offsets were not acknowledged")
        if transaction.error is not None:
            await self._until(lambda: transaction.is_settled, deadline)
            self.raise_if_failed(scope)

    def writable(self, expected: Scope | None = None) -> Scope:
        """Return the transaction that the caller may write to: `expected`, after a wait."""
        scope = self._last
        is_inside = scope and scope.is_held and (not scope.is_block or scope in _blocks.get())
        # Callbacks all run before the next transaction begins, so they are the last one's.
        if scope and expected in (None, scope) and (is_inside or self._callbacks.is_caller):
            self.raise_if_failed(scope)
            if self._state.is_writing:
                return scope
        self._lifecycle.running()
        if expected is not None:
            raise ClientStateError("The transaction ended before the record could be queued")
        if self.held is not None:
            raise ClientStateError(
                "Another task's transaction() block is open, and this code is outside it: "
                "open a block of its own, which will wait for that one to end"
            )
        raise ClientStateError(
            "No transaction is open, and this producer has a transactional_id: send inside "
            "`async with producer.transaction()`, or after begin_transaction()"
        )

    def raise_if_failed(self, scope: Scope) -> None:
        if (error := scope.transaction.error) is not None:
            scope.has_raised = True
            if error is self._lifecycle.failure:
                self._lifecycle.running()
            raise error.with_traceback(None)

    def _deadline(self) -> float:
        return now() + self._timeout

    def check_may_begin(self, method: str) -> None:
        self._lifecycle.running()
        self._callbacks.refuse_caller(method)
        if (last := self.held) is not None:
            if last.is_block and last.task is asyncio.current_task():
                raise ClientStateError(f"{method}() cannot be used inside a transaction() block")
            if not last.is_block:
                if last.transaction.error is None:
                    raise ClientStateError("A transaction is open: commit or abort it first")
                # It aborted by itself, and its owner must not take it for committed.
                self._release(last)
                if not last.has_raised:
                    self.raise_if_failed(last)

    async def _begin(self, *, is_block: bool) -> Scope:
        state = self._state
        try:
            async with asyncio.timeout(self._timeout), contextlib.AsyncExitStack() as undo:
                await undo.enter_async_context(self._lock)
                await self._until(
                    lambda: state.phase in (Phase.READY, Phase.CLOSED) or state.denial
                )
                self._lifecycle.running()
                if state.denial is not None:
                    raise state.denial.with_traceback(None)
                await self._callbacks.catch_up()
                self._lifecycle.running()
                scope = self._last = Scope(state.begin(), is_block, asyncio.current_task())
                _begun.set((self, scope))
                undo.pop_all()  # The scope keeps the lock until `_release`.
                return scope
        except TimeoutError:
            raise KafkaTimeoutError(
                f"No transaction could begin within max_block_ms: the one before has not ended. "
                f"{state.last_error or 'Another task, a callback or the coordinator holds it up.'}"
            ) from state.last_error

    def _release(self, scope: Scope | None) -> None:
        if scope is not None and scope.is_held:
            scope.is_held, scope.task = False, None
            self._lock.release()

    def _scope_in_question(self) -> Scope | None:
        """Another task's block may have come in before the caller has learnt how its own ended."""
        if (begun := _begun.get()) is not None and self._last is not None and self._last.is_block:
            manager, own = begun
            if manager is self and not own.is_reported:
                return own
        return self._last

    def _scope_to_end(self, method: str) -> Scope:
        self._lifecycle.running(allow_stopping=True)
        self._callbacks.refuse_caller(method)
        if (scope := self._scope_in_question()) is None:
            raise _none_open(method)
        if scope.is_block and scope.is_held:
            raise ClientStateError(
                f"{method}() cannot end a transaction() block: leave it to commit, or raise in it"
            )
        return scope

    async def _commit(self, scope: Scope) -> None:
        self._lifecycle.check_owner()
        state, transaction = self._state, scope.transaction
        if scope.is_held:
            self._driver.commit()
            self._release(scope)
        is_repeat = scope.has_raised  # Then "unknown" is no news: wait for what may be learnt.
        try:
            is_settled = await self._until(
                lambda: transaction.is_final if is_repeat else transaction.is_settled,
                self._deadline(),
            )
        except asyncio.CancelledError:
            self._lifecycle.host.spawn(lambda: self._log_if_failed(scope))
            raise
        if not is_settled:
            self._give_up("Its records were not acknowledged")
            if transaction.error is None:
                raise state.unknown(state.last_error)
        is_unknown = isinstance(transaction.error, CommitOutcomeUnknownError)
        scope.is_reported = not is_unknown or (is_repeat and transaction.is_final)
        self.raise_if_failed(scope)

    async def _log_if_failed(self, scope: Scope) -> None:
        await self._until(lambda: scope.transaction.is_final, NEVER)
        if scope.transaction.error is not None:
            logger.error("A commit whose caller was cancelled failed: %s", scope.transaction.error)

    def _give_up(self, what: str) -> None:
        state = self._state
        cause = state.last_error or self._cause_of_delay()
        state.abort(f"{what} within max_block_ms. {cause or 'No broker has answered.'}", cause)

    def _request_abort(self, scope: Scope, reason: str) -> None:
        if scope.is_held:
            self._state.abort(reason)
            self._release(scope)
            scope.is_reported = True

    async def _wait_for_abort(self, scope: Scope) -> None:
        self._lifecycle.check_owner()
        state, transaction = self._state, scope.transaction
        await self._until(lambda: transaction.is_final, self._deadline())
        is_settled = transaction.is_settled
        if transaction.error is None:
            if is_settled:
                raise ClientStateError("The last transaction was committed, and none is open")
            raise state.unknown(state.last_error)
        if not is_settled:
            raise KafkaTimeoutError(
                "The transaction will not be committed, but its abort has not been confirmed "
                f"within max_block_ms and is still being tried. {state.last_error or ''}".strip()
            ) from state.last_error
        if not isinstance(transaction.error, TransactionAbortedError):
            self.raise_if_failed(scope)

    async def _abort_block(self, scope: Scope, raised: Exception) -> None:
        self._request_abort(scope, f"Its block raised {type(raised).__name__}.")
        try:
            await self._wait_for_abort(scope)
        except KafkaError as error:
            gives_way = isinstance(raised, DeliveryError | TransactionAbortedError)
            if gives_way and error is self._lifecycle.failure:
                raise
            if error is not raised:
                raised.add_note(f"While aborting, the producer also reported: {error}")

    def on_stopping(self) -> None:
        if self._state.phase is Phase.OPEN and self._lifecycle.failure is None:
            logger.warning("The producer is stopping with a transaction open, and aborts it")
            self._state.abort("The producer was stopped.")

    async def wait_until_settled(self) -> None:
        await self._until(lambda: self._state.current.is_settled)

    def close(self, error: Exception) -> None:
        self._state.close(error)
        self._release(self._last)  # Those in line learn of it one after another.


def _none_open(method: str) -> ClientStateError:
    return ClientStateError(f"{method}() has no transaction to end: call begin_transaction() first")
