"""What happens to a record: it is deserialized, handled, tried again, and at last forwarded."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from anyio.lowlevel import checkpoint_if_cancelled

from ..._records.public import ConsumerRecord
from ..._runtime.hooks import is_pending
from ...errors import DeserializationError
from ..read.deserializers import ADVICE, Deserializers
from ..state.partition import Record
from .calls import Attempt, Calls, Counters
from .executors import ExecutorCalls, ExecutorError
from .forwarding import Failure, Forwarder, describe
from .retries import RetryPolicy
from .retry_topics import RetryTopics

logger = logging.getLogger("aiokafkalite")


class Claim(Protocol):
    """The right to work on a record or a batch, which a rebalance or `stop()` may end."""

    def begin(self) -> bool:
        """Count the work as begun, unless it is no longer wanted. Return whether it is."""

    async def pause(self, seconds: float) -> bool:
        """Wait before a retry. Return False as soon as it is clear that none will be made."""


class Handling:
    def __init__(
        self,
        calls: Calls,
        wrap: Callable[[Attempt], Attempt],
        policy: RetryPolicy,
        retry_topics: RetryTopics,
        forwarder: Forwarder,
        deserializers: Deserializers,
        counters: Counters,
    ) -> None:
        self.calls = calls
        self.retries = policy.retries
        self.retry_topics = retry_topics
        self.forwarder = forwarder
        self.must_prepare = deserializers.is_needed or bool(retry_topics.delays)
        self._attempt = wrap(calls.attempt)
        self._executor = calls if isinstance(calls, ExecutorCalls) else None
        self._policy = policy
        self._deserializers = deserializers
        self._counters = counters

    def handle(self, raw: Record, claim: Claim) -> Awaitable[bool]:
        """Return whether the record is finished. It is not if the claim ended first."""
        if not self.must_prepare:
            return self._run(raw, claim, self.retries, raw)
        if self.retry_topics.delays:
            return self._handle_prepared(raw, self.prepare(raw), claim)
        try:
            record = self._deserializers.decode(raw)
        except DeserializationError as error:
            return self._handle_prepared(raw, error, claim)
        if type(record) is not ConsumerRecord:
            return self._handle_prepared(raw, record, claim)
        return self._run(record, claim, self.retries, raw)

    async def _handle_prepared(self, raw: Record, record: object, claim: Claim) -> bool:
        if not isinstance(record, ConsumerRecord):
            record = await self.finish_preparing(raw, record, claim)
            if isinstance(record, bool):
                return record
        return bool(await self._run(record, claim, self.retries_for(raw), raw))

    def retries_for(self, raw: Record) -> int:
        """A record has had its retries in place by the time that it is in a retry topic."""
        return 0 if raw.topic in self.retry_topics.delays else self.retries

    def prepare(self, raw: Record) -> Record | object:
        """Return what the handler is to get, or else something for `finish_preparing`."""
        if raw.topic in self.retry_topics.delays:
            if (retried := self.retry_topics.restore(raw)) is None:
                return None
            raw = retried.original
        try:
            return self._deserializers.decode(raw)
        except DeserializationError as error:
            return error

    async def finish_preparing(
        self,
        raw: Record,
        prepared: object,
        claim: Claim,
        forward: Callable[[Failure], Awaitable[None]] | None = None,
    ) -> Record | bool:
        """Return what the handler is to get or, if nothing, whether the record is finished."""
        deserializers = self._deserializers
        if is_pending(prepared):
            try:
                record: Record = await prepared  # type: ignore[misc]
                return record
            except DeserializationError as error:
                prepared = error
        if not claim.begin():
            return False
        if not isinstance(prepared, DeserializationError):
            return True  # It waits in a retry topic for another group.
        if deserializers.policy == "raise":
            if self.forwarder.dead_letter_topic is not None:
                prepared.args = (str(prepared).removesuffix(ADVICE),)  # A dead letter needs none.
            forward = forward or partial(self.forwarder.forward, raw)
            await forward(Failure(prepared, 0, is_retriable=False))
        elif is_pending(outcome := deserializers.apply_policy(prepared)):
            await outcome
        return True

    def run(
        self, argument: Record | list[Record], claim: Claim, retries: int
    ) -> Awaitable[bool | Failure]:
        """Make attempts. Return True at a success, False if the claim ends, or the failure."""
        return self._run(argument, claim, retries, None)

    async def _run(self, argument: Any, claim: Claim, retries: int, raw: Record | None) -> Any:
        """Given the `raw` record, forward that in place of returning its failure."""
        counters, executor = self._counters, self._executor
        attempts, count = 0, len(argument) if raw is None and isinstance(argument, list) else 0
        while True:
            if executor is not None:
                await executor.reserve()
            counters.running += 1
            try:
                if not claim.begin():
                    return False
                if attempts:
                    counters.retried += count or 1
                attempts += 1
                # A handler may change its list, and the next attempt needs the whole batch.
                await self._attempt(argument[:] if count else argument)
                return True
            except ExecutorError as broken:
                raise broken.error from broken.error.__cause__
            except Exception as error:
                await checkpoint_if_cancelled()  # What it raises as it is cut off blames no record.
                is_retriable = bool(self._policy.allows(error))
                if attempts > retries or not is_retriable:
                    failure = Failure(error, attempts, is_retriable)
                    break
                what = f"a batch of {count}" if isinstance(argument, list) else describe(argument)
                logger.info("Will try %s again after %r", what, error)
            finally:
                counters.running -= 1
                if executor is not None:
                    executor.release()
            if not await claim.pause(self._policy.delay(attempts)):
                return False
        if raw is None:
            return failure
        await self.forwarder.forward(raw, failure)
        return True
