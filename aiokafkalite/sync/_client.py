"""What every blocking client does: starting on first use, stopping, and life after a fork."""

import functools
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from functools import partial
from types import TracebackType
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar, Unpack

from .. import _client
from .._config.client import ClientSettings
from .._runtime import forks
from .._runtime.lifecycle import STOP_TIMEOUT, State
from ..errors import ConfigError
from ..metrics import NetworkMetrics
from ..types import Timeout
from . import _exit
from ._background import background, call, call_plain, lock

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A", bound=_client.BaseClient[Any, Any])
Ending: TypeAlias = tuple[Callable[[], Awaitable[None]], Callable[[float], Awaitable[None]]]
"""How to flush a client, and to stop it within a time."""


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Make a blocking method of an async one, with its signature. It starts the client."""

    @functools.wraps(method)
    def wait(self: Any, /, *args: Any, **options: Any) -> T:
        args, options = _listed(args, options)
        return call(partial(method, self._started(), *args, **options))

    return wait


def plain(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Do the same for a method that does not wait. It leaves the client as it is."""

    @functools.wraps(method)
    def cross(self: Any, /, *args: Any, **options: Any) -> T:
        args, options = _listed(args, options)
        return call_plain(partial(method, self._current(), *args, **options))

    return cross


def listed(argument: T) -> T:
    """Run a generator, which is the application's code, in the thread that has passed it."""
    return list(argument) if isinstance(argument, Iterator) else argument  # type: ignore[return-value]


def _listed(args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return tuple(map(listed, args)), {name: listed(each) for name, each in options.items()}


class BaseClient(Generic[A]):
    """Holds an asyncio client `A`, which `make` builds, given `client=` if there is one."""

    _kind: ClassVar[type[_client.BaseClient[Any, Any]]]
    _order = _exit.Order.OTHER

    def __init__(self, make: Callable[..., A], client: "Client | None") -> None:
        if client is not None and not isinstance(client, Client):
            raise ConfigError(
                "client must be an aiokafkalite.sync.Client, not "
                f"{type(client).__module__}.{type(client).__name__}"
            )
        self._make, self._shared = make, client
        self._inner = self._make_inner()
        self._generation = forks.generation
        self._has_started = False

    @classmethod
    def from_config(cls, config: Mapping[str, object], /, **overrides: Any) -> Self:
        """Build a client from Java's or librdkafka's names, as the asyncio clients do."""
        from .._config.properties import from_properties  # It loads every role's settings.

        shared = overrides.get("client")
        inner = shared._inner if isinstance(shared, Client) else None
        fixed = None if inner is None else {**inner._settings, **inner._secrets}
        return cls(**from_properties(cls, cls._kind._schema, config, overrides, fixed))

    def start(self) -> None:
        """Connect to the cluster now, and not at the first call that needs it.

        Raises `KafkaConnectionError` within `bootstrap_timeout_ms` if no broker can be reached.
        The next call then tries again.
        """
        inner = self._current()
        shared = None if self._shared is None else self._shared._started()
        entry = _exit.Started(self._order, *self._prepare(inner))

        async def start() -> None:
            inner._shared = shared  # A fork may have replaced it.
            inner._lifecycle.check_owner()
            _exit.started.setdefault(inner, entry)
            await inner.start()

        call(start)
        self._has_started = True

    def stop(self, timeout: Timeout = STOP_TIMEOUT) -> None:
        """Finish what is under way, for up to `timeout`, then close all connections.

        It raises any failure that no other call has raised. Calling it again does nothing more.
        """
        self._stop(lambda inner: inner.stop(timeout))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stop(lambda inner: inner.__aexit__(kind, error, traceback))

    partitions_for = blocking(_client.BaseClient.partitions_for)
    ping = blocking(_client.BaseClient.ping)

    def __del__(self) -> None:
        if getattr(self, "_inner", None) in _exit.started:
            background().spawn(partial(_exit.stop_forgotten, self._inner, STOP_TIMEOUT))

    def __repr__(self) -> str:
        return repr(self._current())

    def _current(self) -> A:
        """Return the asyncio client, which in a forked child may be a new one."""
        if self._generation != forks.generation:
            with lock:
                if self._generation != forks.generation:
                    self._enter_child()
                    self._generation = forks.generation
        return self._inner

    def _started(self) -> A:
        inner = self._current()
        if not self._has_started:
            self.start()
        return inner

    def _enter_child(self) -> None:
        lifecycle = self._inner._lifecycle
        is_in_use = lifecycle.state in (State.STARTING, State.RUNNING)
        if is_in_use and self._may_start_afresh():
            self._inner, self._has_started = self._make_inner(), False

    def _may_start_afresh(self) -> bool:
        """Whether a copy can run beside the parent's. If not, the child's calls raise."""
        return True

    def _make_inner(self) -> A:
        return self._make() if self._shared is None else self._make(client=self._shared._current())

    def _prepare(self, inner: A) -> Ending:
        """Return how to flush it and to stop it at exit. Neither may keep `self` alive."""
        return nothing, inner.stop

    def _stop(self, stop: Callable[[A], Awaitable[None]]) -> None:
        inner = self._current()
        if inner._lifecycle.is_inherited or sys.is_finalizing():
            return

        async def run() -> None:
            try:
                await stop(inner)
            finally:
                if inner._lifecycle.state is State.STOPPED:
                    _exit.started.pop(inner, None)

        call(run)


async def nothing() -> None:
    pass


class Client(BaseClient[_client.Client]):
    """One connection pool and metadata cache, for blocking clients to share.

    Pass it to them as `client=`. They start it, and stopping it stops any that still run.
    """

    __module__ = "aiokafkalite.sync"
    _kind = _client.Client
    _order = _exit.Order.SHARED

    def __init__(self, **settings: Unpack[ClientSettings]) -> None:
        super().__init__(partial(_client.Client, **settings), None)

    def metrics(self) -> NetworkMetrics:
        """Return the figures of the shared pool."""
        return self._current().metrics()
