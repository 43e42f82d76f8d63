"""The producer's calls for transactions: who may make them when, and what each one reports."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypeAlias

from .._arguments import offset_to_commit, one_partition
from .._client import BaseClient
from .._records.arguments import records_to_commit
from .._records.public import ConsumerRecord
from .._runtime.waiting import NEVER, now
from ..errors import (
    ArgumentError,
    ArgumentTypeError,
    ClientStateError,
    CommitOutcomeUnknownError,
    DeliveryError,
    KafkaError,
    KafkaTimeoutError,
    TransactionAbortedError,
)
from ..types import GroupMetadata, OffsetAndMetadata, TopicPartition
from .accumulator import Accumulator
from .failures import logger
from .transaction_driver import TransactionDriver
from .transaction_state import Offsets, Phase
from .turns import Turn, Turns

ToCommit: TypeAlias = (
    "Mapping[TopicPartition, int | OffsetAndMetadata]"
    " | ConsumerRecord[Any, Any] | Iterable[ConsumerRecord[Any, Any]]"
)

# The open blocks, of any producer, that the running code is in. Tasks started there inherit them.
_blocks: ContextVar[tuple[Turn, ...]] = ContextVar("aiokafkalite_transactions", default=())

_LEAST_PATIENCE = 1.0


class Transacting(BaseClient):
    _accumulator: Accumulator
    _transactions: TransactionDriver | None = None
    """There from `_open` on, if there is a `transactional_id`."""
    _turns: Turns

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Commit what the block sends when it ends, or abort if it raises or is cancelled.

        Blocks in different tasks take turns. While one is open, only it, the tasks that it starts
        and its records' callbacks may send. Leaving raises as `commit_transaction` does. The
        block's own exception passes through; only a `DeliveryError` or `TransactionAbortedError`
        gives way to the error, such as `ProducerFencedError`, that has ended the producer.
        """
        self._check_may_begin("transaction")
        async with self._block():
            yield

    @contextlib.asynccontextmanager
    async def _block(self) -> AsyncIterator[None]:
        turn = await self._take_turn(is_block=True)
        _blocks.set((*_blocks.get(), turn))
        try:
            yield
        except Exception as error:
            await self._abort_block(turn, error)
            raise
        except BaseException:
            # Cancellation is not kept waiting. The next transaction, or `stop()`, is.
            self._request_abort(turn, "Its block was cancelled.")
            raise
        else:
            await self._commit(turn)
        finally:
            _blocks.set(tuple(each for each in _blocks.get() if each is not turn))

    async def begin_transaction(self) -> None:
        """Open a transaction, which every task's sends join until it is committed or aborted."""
        self._check_may_begin("begin_transaction")
        await self._take_turn(is_block=False)

    async def commit_transaction(self) -> None:
        """Flush, then commit. Once begun, this runs to its end even if the caller is cancelled.

        Raises `TransactionAbortedError` if nothing was committed and the producer can go on,
        `ProducerFencedError` if it cannot, and `CommitOutcomeUnknownError` if the coordinator has
        given no clear answer within `max_block_ms`. After that, or after a cancellation, calling
        it again waits for the same commit, and tells its outcome even if the producer has failed.
        """
        turn = self._turns.to_end()
        if self._failure is None or turn is None or not turn.has_untold_commit:
            turn = self._turn_to_end("commit_transaction")
        if turn.is_reported:
            raise _none_open("commit_transaction")
        await self._commit(turn)

    async def abort_transaction(self) -> None:
        """Abort, and fail the records that are not yet acknowledged.

        It does nothing more for a transaction that has been aborted already. A commit that has
        begun cannot be taken back: this then waits, and raises unless the commit failed.
        """
        turn = self._turn_to_end("abort_transaction")
        self._request_abort(turn, "abort_transaction() was called.")
        await self._wait_for_abort(turn)

    async def send_offsets_to_transaction(
        self, offsets: ToCommit, group_metadata: GroupMetadata
    ) -> None:
        """Have a consumer group's offsets committed with the open transaction, or not at all.

        `offsets` maps partitions to the next offset to read, or is one or more records, meaning
        what follows them. Pass `consumer.group_metadata()`: if that consumer has lost its place in
        the group, this raises `TransactionAbortedError` (KIP-447). Offsets stay in the transaction
        if the call is cancelled.
        """
        state = self._driver("send_offsets_to_transaction").state
        turn = self._open_transaction()
        transaction = turn.transaction
        _check_group(group_metadata)
        checked, is_stale = _plain_offsets(offsets)
        if is_stale:
            state.abort("The consumer has lost partitions of these records since it read them.")
        elif checked:
            state.add_offsets(group_metadata, checked, now())
        deadline = self._patience()
        if not await self._until(lambda: transaction.error or not transaction.offsets, deadline):
            self._give_up("The offsets were not acknowledged")
        if transaction.error is not None:
            await self._until(lambda: transaction.is_settled, deadline)
            self._raise_if_failed(turn)

    def _open_transaction(self, expected: Turn | None = None) -> Turn:
        """Return the transaction that the caller may write to: `expected`, after a wait."""
        assert self._transactions is not None
        turn, callbacks = self._turns.last, self._accumulator.callbacks
        # Callbacks all run before the next transaction begins, so they are the last one's.
        if (
            turn is not None
            and (expected is None or expected is turn)
            and ((turn.is_held and _is_inside(turn)) or callbacks.is_caller)
        ):
            self._raise_if_failed(turn)
            if self._transactions.state.is_writing:
                return turn
        self._check_running()
        if expected is not None:
            raise ClientStateError("The transaction ended before the record could be queued")
        if self._turns.held is not None:
            raise ClientStateError(
                "Another task's transaction() block is open, and this code is outside it: "
                "open a block of its own, which will wait its turn"
            )
        raise ClientStateError(
            "No transaction is open, and this producer has a transactional_id: send inside "
            "`async with producer.transaction()`, or after begin_transaction()"
        )

    def _own_transaction(self) -> contextlib.AbstractAsyncContextManager[None]:
        """A block, if one is needed to send. Joining an open transaction would risk its abort."""
        return contextlib.nullcontext() if self._transactions is None else self._block()

    def _raise_if_failed(self, turn: Turn) -> None:
        if (error := turn.transaction.error) is not None:
            turn.has_raised = True
            if error is self._failure:
                self._check_running()
            raise error.with_traceback(None)

    def _driver(self, method: str, *, allow_stopping: bool = False) -> TransactionDriver:
        if self._settings["transactional_id"] is None:
            raise ClientStateError(f"{method}() needs a producer with a transactional_id")
        self._check_running(allow_stopping=allow_stopping)
        assert self._transactions is not None
        return self._transactions

    def _check_not_in_callback(self, method: str) -> None:
        if self._accumulator.callbacks.is_caller:
            raise ClientStateError(
                f"A delivery callback cannot await {method}(), which waits for the callback"
            )

    def _patience(self) -> float:
        """`max_block_ms=0` makes sense for `send`, but no coordinator is that quick."""
        seconds: float = self._settings["max_block_ms"] / 1000
        return now() + max(seconds, _LEAST_PATIENCE)

    async def _until(self, condition: Callable[[], object], deadline: float) -> bool:
        assert self._transactions is not None
        return await self._transactions.changed.until(condition, deadline)

    def _check_may_begin(self, method: str) -> None:
        self._driver(method)
        self._check_not_in_callback(method)
        if (last := self._turns.held) is not None:
            if last.is_block and last.task is asyncio.current_task():
                raise ClientStateError(f"{method}() cannot be used inside a transaction() block")
            if not last.is_block:
                if last.transaction.error is None:
                    raise ClientStateError("A transaction is open: commit or abort it first")
                # It aborted by itself, and its owner must not take it for committed.
                self._turns.release(last)
                if not last.has_raised:
                    self._raise_if_failed(last)

    async def _take_turn(self, *, is_block: bool) -> Turn:
        assert self._transactions is not None
        state = self._transactions.state
        try:
            async with asyncio.timeout(self._patience() - now()), self._turns.taking():
                await self._until(lambda: state.phase in (Phase.READY, Phase.CLOSED), NEVER)
                self._check_running()
                await self._accumulator.callbacks.catch_up()
                self._check_running()
                return self._turns.hold(state.begin(), is_block=is_block)
        except TimeoutError:
            raise KafkaTimeoutError(
                f"No transaction could begin within max_block_ms: the one before has not ended. "
                f"{state.obstacle or 'Another task, a callback or the coordinator holds it up.'}"
            ) from state.obstacle

    def _turn_to_end(self, method: str) -> Turn:
        self._driver(method, allow_stopping=True)
        self._check_not_in_callback(method)
        if (turn := self._turns.to_end()) is None:
            raise _none_open(method)
        if turn.is_block and turn.is_held:
            raise ClientStateError(
                f"{method}() cannot end a transaction() block: leave it to commit, or raise in it"
            )
        return turn

    async def _commit(self, turn: Turn) -> None:
        driver, transaction = self._transactions, turn.transaction
        assert driver is not None
        if turn.is_held:
            driver.commit()
            self._turns.release(turn)
        is_repeat = turn.has_raised  # Then "unknown" is no news: wait for what may be learnt.
        try:
            is_settled = await self._until(
                lambda: transaction.is_final if is_repeat else transaction.is_settled,
                self._patience(),
            )
        except asyncio.CancelledError:
            self._host.spawn(lambda: self._log_if_failed(turn))
            raise
        if not is_settled:
            self._give_up("Its records were not acknowledged")
            if transaction.error is None:
                raise driver.state.unknown(driver.state.obstacle)
        is_unknown = isinstance(transaction.error, CommitOutcomeUnknownError)
        turn.is_reported = not is_unknown or (is_repeat and transaction.is_final)
        self._raise_if_failed(turn)

    async def _log_if_failed(self, turn: Turn) -> None:
        await self._until(lambda: turn.transaction.is_final, NEVER)
        if turn.transaction.error is not None:
            logger.error("A commit whose caller was cancelled failed: %s", turn.transaction.error)

    def _give_up(self, what: str) -> None:
        assert self._transactions is not None
        state = self._transactions.state
        cause = state.obstacle or self._obstacle()
        state.abort(f"{what} within max_block_ms. {cause or 'No broker has answered.'}", cause)

    def _obstacle(self) -> BaseException | None:
        """Return why the oldest record makes no progress."""

    def _request_abort(self, turn: Turn, reason: str) -> None:
        assert self._transactions is not None
        if turn.is_held:
            self._transactions.state.abort(reason)
            self._turns.release(turn)
            turn.is_reported = True

    async def _wait_for_abort(self, turn: Turn) -> None:
        assert self._transactions is not None
        state, transaction = self._transactions.state, turn.transaction
        await self._until(lambda: transaction.is_final, self._patience())
        is_settled = transaction.is_settled
        if transaction.error is None:
            if is_settled:
                raise ClientStateError("The last transaction was committed, and none is open")
            raise state.unknown(state.obstacle)
        if not is_settled:
            raise KafkaTimeoutError(
                "The transaction will not be committed, but its abort has not been confirmed "
                f"within max_block_ms and is still being tried. {state.obstacle or ''}".strip()
            ) from state.obstacle
        if not isinstance(transaction.error, TransactionAbortedError):
            self._raise_if_failed(turn)

    async def _abort_block(self, turn: Turn, raised: Exception) -> None:
        self._request_abort(turn, f"Its block raised {type(raised).__name__}.")
        try:
            await self._wait_for_abort(turn)
        except KafkaError as error:
            if error is self._failure and isinstance(
                raised, DeliveryError | TransactionAbortedError
            ):
                raise
            if error is not raised:
                raised.add_note(f"While aborting, the producer also reported: {error}")

    def _abort_open_transaction(self) -> None:
        driver = self._transactions
        if driver is not None and driver.state.phase is Phase.OPEN and self._failure is None:
            logger.warning("The producer is stopping with a transaction open, and aborts it")
            driver.state.abort("The producer was stopped.")

    async def _wait_for_transaction(self) -> None:
        if (driver := self._transactions) is not None:
            await driver.changed.until(lambda: driver.state.current.is_settled)

    def _close_transactions(self, error: Exception) -> None:
        if self._transactions is not None:
            self._transactions.state.close(error)
            self._turns.release(self._turns.last)  # Those in line each learn of it in turn.


def _is_inside(turn: Turn) -> bool:
    return not turn.is_block or turn in _blocks.get()


def _none_open(method: str) -> ClientStateError:
    return ClientStateError(f"{method}() has no transaction to end: call begin_transaction() first")


def _check_group(group: object) -> None:
    if not isinstance(group, GroupMetadata):
        raise ArgumentTypeError(
            f"group_metadata must be what consumer.group_metadata() returns, not {group!r:.100}"
        )
    texts = group.group_id, group.member_id, group.group_instance_id or ""
    are_texts = all(isinstance(text, str) and len(text) < 2**13 for text in texts)
    generation = group.generation_id
    if not (are_texts and texts[0] and type(generation) is int and -1 <= generation < 2**31):
        raise ArgumentError(f"{group!r:.200} describes no consumer group")


def _plain_offsets(offsets: object) -> tuple[Offsets, bool]:
    """Also say whether a record is from a period of ownership that has ended."""
    if isinstance(offsets, Mapping):
        return {one_partition(tp): offset_to_commit(each) for tp, each in offsets.items()}, False
    latest: dict[tuple[str, int], ConsumerRecord[Any, Any]] = {}
    is_stale = False
    for record in records_to_commit(offsets):
        is_stale |= getattr(record._tenure, "has_ended", False)
        place = record.topic, record.partition
        if place not in latest or record.offset > latest[place].offset:
            latest[place] = record
    following = {place: (r.offset + 1, "", r.leader_epoch) for place, r in latest.items()}
    return _plain_offsets(following)[0], is_stale
