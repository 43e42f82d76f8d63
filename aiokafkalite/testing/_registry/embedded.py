"""`EmbeddedRegistry`, with the faults that a test can order."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from http.client import responses
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import msgspec

from aiokafkalite._arguments import seconds
from aiokafkalite.errors import ArgumentError, ConfigError, SchemaRegistryError
from aiokafkalite.testing._faults import Effect, Fault, Rule, claim
from aiokafkalite.testing._journal import Journal
from aiokafkalite.testing._registry.compatibility import LEVELS
from aiokafkalite.testing._registry.messages import RegistryRequest, Reply
from aiokafkalite.testing._registry.refusal import RegistryRefusal
from aiokafkalite.testing._registry.routes import answer
from aiokafkalite.testing._registry.schemas import Reference
from aiokafkalite.testing._registry.server import Server
from aiokafkalite.testing._registry.store import Store, Subject
from aiokafkalite.testing._thread import BrokerThread, not_running
from aiokafkalite.types import Timeout

_Where: TypeAlias = Callable[[RegistryRequest], object] | None
_NAME = "EmbeddedRegistry"


class EmbeddedRegistry:
    """A schema registry for tests and demos: in memory, on a loopback port, on its own threads.

    It speaks Confluent's REST API for Avro, JSON Schema and Protobuf. It checks the compatibility
    of Avro schemas only: any JSON Schema may follow another, and Protobuf is kept unparsed.

    Use it with `with` or `async with`. Its methods work from any thread, and have taken effect
    when they return.

    A fault strikes the next `times` requests for which `where(request)` is true, or all of them
    until it is released if `times` is None. Faults of one kind take turns, oldest first; faults of
    different kinds add up. `where` runs on the registry's thread and must not block.
    """

    def __init__(
        self, *, compatibility: str = "BACKWARD", port: int = 0, base_path: str = ""
    ) -> None:
        """Describe a registry. Nothing runs until `with` or `async with`.

        `compatibility` is the level of subjects that are given no other. With `port` 0 it takes
        any that is free. `base_path`, such as `"/registry"`, is put before every path.
        """
        if not isinstance(compatibility, str) or compatibility.upper() not in LEVELS:
            raise ConfigError(
                f"compatibility must be one of {', '.join(LEVELS)}, not {compatibility!r}"
            )
        if not isinstance(port, int) or not 0 <= port < 2**16:
            raise ConfigError(f"port must be from 0 to 65535, not {port!r}")
        if not isinstance(base_path, str) or not re.fullmatch(r"(/[\w.~-]+)*", base_path, re.ASCII):
            raise ConfigError(f"base_path must be empty or like '/registry', not {base_path!r}")
        self._port = port
        self._base_path = base_path
        self._store = Store(compatibility.upper())
        self._journal: Journal[RegistryRequest] = Journal()
        self._rules: list[Rule] = []
        self._blocking: list[Rule] = []
        self._server: Server | None = None
        self._thread = BrokerThread(_NAME)

    def __enter__(self) -> Self:
        """Start listening."""
        self._thread.start()
        try:
            self._server = self._thread.call(lambda: Server(self._port, self._exchange))
        except BaseException:
            self._thread.stop(lambda: None)
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Close every socket, and raise what a fault's function raised, unless the block failed.

        Subjects and requests can still be read afterwards.
        """
        server, self._server = self._server, None
        if server is None:
            return

        def close() -> None:
            server.stop_accepting()
            for rule in (*self._rules, *self._blocking):
                rule.release()

        try:
            self._thread.call(close)
            server.join()
        finally:
            self._thread.stop(lambda: None)
        if kind is None and self._thread.failure is not None:
            raise self._thread.failure

    async def __aenter__(self) -> Self:
        """Start listening."""
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """The same as leaving a plain `with`."""
        self.__exit__(kind)

    @property
    def url(self) -> str:
        """Its address, such as `http://127.0.0.1:40123`."""
        if self._server is None:
            raise not_running(_NAME)
        return self._server.url + self._base_path

    def register(
        self,
        subject: str,
        schema: str | Path | dict[str, Any] | list[Any],
        type: Literal["AVRO", "JSON", "PROTOBUF"] = "AVRO",
        references: Iterable[tuple[str, str, int]] = (),
    ) -> int:
        """Add a schema as a client would, and return its id. No fault strikes this call.

        Each reference is a name, a subject and a version. A refusal raises `SchemaRegistryError`.
        """
        if not isinstance(subject, str) or not isinstance(schema, str | Path | dict | list):
            raise ArgumentError(
                "register takes a subject's name, and a schema as text, a Path or JSON data"
            )
        if isinstance(schema, Path):
            schema = schema.read_text("utf-8-sig")
        store, place = self._store, Subject.parse(subject)
        text = schema if isinstance(schema, str) else json.dumps(schema)
        try:
            triples = msgspec.convert(list(references), list[tuple[str, str, int]])
        except msgspec.ValidationError as error:
            raise ArgumentError(
                f"Each reference must be a name, a subject and a version: {error}"
            ) from None
        listed = [Reference(*triple) for triple in triples]
        try:
            return self._thread.call(
                lambda: store.register(place, store.parse(place, type, text, listed, False)).id
            )
        except RegistryRefusal as refusal:
            refused = SchemaRegistryError(refusal.message)
            refused.status, refused.error_code = refusal.status, refusal.code
            raise refused from None

    def subjects(self) -> dict[str, list[int]]:
        """Return each subject with the schema ids of its versions, less those that are deleted."""
        subjects: dict[str, list[int]] = {}
        for version in self._thread.call(lambda: list(self._store.all_versions(deleted=False))):
            subjects.setdefault(str(version.subject), []).append(version.id)
        return subjects

    def requests(self) -> list[RegistryRequest]:
        """Return the requests received, oldest first, out of the last 10,000 or 64 MiB."""
        return self._thread.call(lambda: self._journal.requests(None))

    def connection_count(self) -> int:
        """Return how many connections are open."""
        return self._server.connection_count if self._server else 0

    def fail(
        self,
        error: int,
        times: int | None = 1,
        *,
        message: str | None = None,
        body: bytes | None = None,
        headers: Mapping[str, object] | None = None,
        applied: bool = False,
        where: _Where = None,
    ) -> Fault:
        """Answer with an HTTP status such as 503, or one of Confluent's codes such as 40403.

        The reply is the API's JSON for an error, with `message`; or else `body`, as a proxy might
        send it. `headers` are added. The request has no effect unless `applied` is true.
        """
        if not isinstance(error, int) or not re.fullmatch(r"[2-5]\d\d(\d\d)?", f"{error:d}"):
            raise ArgumentError(
                f"error must be an HTTP status such as 503, or a code such as 40403, not {error!r}"
            )
        if body is not None and (message is not None or not isinstance(body, bytes)):
            raise ArgumentError("Give either a message, or the whole body as bytes")
        added = {name: str(value) for name, value in (headers or {}).items()}
        for name, value in added.items():
            if not re.fullmatch("[A-Za-z0-9_-]+", name) or not re.fullmatch("[ -~]*", value):
                raise ArgumentError(f"The header {name!r} must be one line of printable ASCII")
        status = int(f"{error:d}"[:3])
        if body is None:
            body = Reply.of(RegistryRefusal(error, message or responses.get(status, "Error"))).body
        return self._order(Effect.FAIL, times, where, Reply(status, body, added), applied)

    def delay(self, duration: Timeout, times: int | None = 1, *, where: _Where = None) -> Fault:
        """Apply the request, and wait `duration` seconds before replying."""
        return self._order(Effect.DELAY, times, where, seconds(duration))

    def hold(self, times: int | None = 1, *, applied: bool = True, where: _Where = None) -> Fault:
        """Apply the request, and keep back the reply until the fault is released.

        If `applied` is false the request itself waits, and takes effect on release even if its
        client has given up.
        """
        return self._order(Effect.HOLD_REPLY if applied else Effect.HOLD_REQUEST, times, where)

    def drop_reply(self, times: int | None = 1, *, where: _Where = None) -> Fault:
        """Apply the request, and close the connection instead of replying."""
        return self._order(Effect.DROP_REPLY, times, where)

    def _order(
        self,
        effect: Effect,
        times: int | None,
        where: _Where,
        argument: object = None,
        applies_first: bool = False,
    ) -> Fault:
        rule = Rule(effect, None, times, where, argument, applies_first)
        self._thread.call(lambda: self._rules.append(rule))
        return Fault(rule, self._thread)

    async def _exchange(self, request: RegistryRequest) -> Reply | None:
        pairs = (*request.headers.items(), *request.query.items())
        head = len(request.path) + sum(len(name) + len(value) for name, value in pairs)
        self._journal.add(request, request.method, head + len(request.body))
        faults = claim(self._rules, request, None)
        await self._block(faults.get(Effect.HOLD_REQUEST))
        failure = faults.get(Effect.FAIL)
        if failure is None or failure.applies_first:
            reply = answer(self._store, request, self._base_path)
        if failure is not None:
            failure.hit()
            reply = failure.argument
        await self._block(faults.get(Effect.DELAY))
        await self._block(faults.get(Effect.HOLD_REPLY))
        if dropped := faults.get(Effect.DROP_REPLY):
            dropped.hit()
            return None
        return reply

    async def _block(self, rule: Rule | None) -> None:
        """A spent rule leaves `_rules`, so closing finds those that still hold a request here."""
        if rule is None or self._server is None:
            return
        self._blocking.append(rule)
        try:
            await (rule.block(rule.argument) if rule.effect is Effect.DELAY else rule.block())
        finally:
            self._blocking.remove(rule)
