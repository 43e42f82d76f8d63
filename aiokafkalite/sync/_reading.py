"""What the two blocking consumers share: iterating, hooks, and handlers in threads."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any, cast

from .._arguments import whole_number
from .._consumer.process.calls import is_async
from .._records.loops import handover
from ..errors import ArgumentTypeError
from ..types import Timeout
from ._background import call, call_plain, give_way, is_idle, lock, run_in
from ._client import A, BaseClient, Client, Ending
from ._exit import Order
from ._producer import Producer
from ._threads import Threads


def iterate(
    begin: Callable[[], AsyncIterator[Any]], undo: Callable[[], None], grace: float
) -> Iterator[Any]:
    """Iterate in the caller's thread, which takes from a run for `grace` beyond its time slice."""
    iteration: Any = call_plain(begin)

    async def step() -> Any:
        return await anext(iteration, None)

    read = partial(call, step, undo)
    return handover.BlockingIteration(iteration, grace, lock, is_idle, give_way, read)


class HookThreads:
    """Runs one consumer's hooks. Each kind may need a thread while another waits for it."""

    def __init__(self) -> None:
        self._threads: Threads | None = None

    def open(self) -> None:
        """Call it from the application's thread, whose hub it uses under gevent."""
        self._threads = self._threads or Threads(8, "aiokafkalite-hooks")

    def forget(self) -> None:
        self._threads = None

    def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown()

    def relayed(self, hook: Any) -> Any:
        """Return a hook that runs `hook` in a thread. What is not callable stays as it is."""
        return partial(self._run, hook) if callable(hook) else hook

    async def _run(self, hook: Callable[..., Any], *args: object) -> Any:
        assert self._threads is not None
        return await run_in(self._threads, hook, *args)


class BaseConsumer(BaseClient[A]):
    """The lifecycle of a consumer, which a forked child cannot take over."""

    _order = Order.CONSUMER

    def __init__(
        self,
        topics: tuple[str, ...],
        client: Client | None,
        key_deserializer: object,
        value_deserializer: object,
        settings: Mapping[str, object],
    ) -> None:
        self._threads = HookThreads()
        given = dict(settings, key_deserializer=key_deserializer)
        given["value_deserializer"] = value_deserializer
        if policy := given.get("on_deserialization_error"):
            given["on_deserialization_error"] = self._threads.relayed(policy)
        kind: Any = self._kind
        super().__init__(partial(kind, *topics, **given), client)

    def stop(self, timeout: Timeout | None = None) -> None:
        """End reading, settle what is finished, leave the group and close, within `timeout`.

        By default that takes up to 10 seconds, after handlers have had their `drain_timeout`.
        Any thread, or a signal handler, may call it to end an iteration or `process`. The records
        that were handed over last do not count as finished.
        """
        self._stop(lambda inner: cast(Any, inner).stop(timeout))

    def _prepare(self, inner: A) -> Ending:
        self._threads.open()
        return super()._prepare(inner)

    def _stop(self, stop: Callable[[A], Awaitable[None]]) -> None:
        try:
            super()._stop(stop)
        finally:
            if not self._inner._lifecycle.is_inherited:
                self._threads.close()

    def _enter_child(self) -> None:
        """One that had started raises here. Another keeps the partitions that were chosen."""
        self._threads.forget()


def process(
    method: Callable[..., Awaitable[None]],
    handler: object,
    threads: int,
    executor: Executor | None,
    producer: Any,
    **options: Any,
) -> None:
    """Call `process` or its like. Unless there is an `executor`, plain functions get `threads`."""
    if producer is not None:
        if not isinstance(producer, Producer):
            raise ArgumentTypeError(
                "producer must be an aiokafkalite.sync.Producer, not "
                f"{type(producer).__module__}.{type(producer).__name__}"
            )
        options["producer"] = producer._started()
    with contextlib.ExitStack() as stack:
        if executor is None and not is_async(handler):
            size = whole_number(threads, "concurrency", 1)
            executor = stack.enter_context(Threads(size, "aiokafkalite-handler"))
        call(partial(method, handler, executor=executor, **options))
