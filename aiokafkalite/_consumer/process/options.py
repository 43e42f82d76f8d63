"""The arguments that say how a handler is run and what follows its failure, made into parts."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import NamedTuple

from ..._runtime.waiting import Backoff
from ...errors import ArgumentError, ArgumentTypeError
from ...types import Timeout
from ..arguments import duration
from ..read.deserializers import Deserializers
from .calls import Attempt, Calls, Counters, Handler, LoopCalls
from .executors import ExecutorCalls
from .forwarding import DeadLetterSink, Forwarder
from .handling import Handling
from .retries import RetryDelays, RetryOn, RetryPolicy
from .retry_topics import RetryTopics


class HandlerOptions(NamedTuple):
    handler: Handler
    executor: Executor | None
    handler_timeout: Timeout | None
    retries: int | None
    retry_delays: RetryDelays | None
    retry_on: RetryOn | None
    retry_topics: Mapping[str, Timeout] | None
    dead_letter_topic: str | None
    producer: DeadLetterSink | None

    def build(
        self,
        wrap: Callable[[Attempt], Attempt],
        deserializers: Deserializers,
        counters: Counters,
        group_id: str | None,
        backoff: Backoff,
    ) -> Handling:
        """Check the arguments, and put together what handles a record or a batch."""
        policy = RetryPolicy(self.retries, self.retry_delays, self.retry_on, backoff)
        topics = RetryTopics(self.retry_topics, group_id)
        forwarder = Forwarder(self.producer, self.dead_letter_topic, topics, group_id, counters)
        calls = self._calls(counters)
        return Handling(calls, wrap, policy, topics, forwarder, deserializers, counters)

    def _calls(self, counters: Counters) -> Calls:
        if not callable(self.handler):
            raise ArgumentTypeError(
                f"handler must be a function, not {type(self.handler).__name__}"
            )
        timeout = self.handler_timeout
        if timeout is not None and not (timeout := duration(timeout, "handler_timeout")):
            raise ArgumentError("handler_timeout must be more than zero, or None for no limit")
        if self.executor is None:
            return LoopCalls(self.handler, timeout)
        return ExecutorCalls(self.handler, self.executor, timeout, counters)
