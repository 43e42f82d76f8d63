"""The client for Confluent's Schema Registry API."""

import logging
import math
import ssl
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote, urlencode
from uuid import UUID

import msgspec

from .._arguments import seconds
from .._runtime.owner import PerLoop
from ..errors import ArgumentError, ConfigError, SchemaRegistryError, SerializationError
from ..types import Timeout
from ._access import Credentials, Token, parse_addresses
from ._http import Transport
from ._lookups import Lookups, remember
from ._properties import PREFIX, RegistryProperties
from ._schema import RegisteredSchema, Schema, SchemaReference, SchemaType
from ._subjects import context_of, with_context_of

T = TypeVar("T")

logger = logging.getLogger("aiokafkalite")

_SCHEMA_NOT_FOUND = 40403
_MAX_REFERENCES = 1000
_MAX_VERSIONS_SEARCHED = 100


class _Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class _Body(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    schema: str
    schema_type: SchemaType = "AVRO"
    references: tuple[_Reference, ...] | None = None

    @classmethod
    def of(cls, schema: Schema) -> Self:
        references = tuple(_Reference(*each) for each in schema.references)
        return cls(schema=schema.text, schema_type=schema.type, references=references or None)

    def as_schema(self) -> Schema:
        references = (SchemaReference(*msgspec.structs.astuple(r)) for r in self.references or ())
        return Schema(self.schema, self.schema_type, tuple(references))


class _Version(_Body, frozen=True, kw_only=True):
    subject: str
    version: int
    id: int

    def as_registered(self) -> RegisteredSchema:
        return RegisteredSchema(self.subject, self.version, self.id, self.as_schema())


class _Id(msgspec.Struct, frozen=True):
    id: int


class _Located(_Body, frozen=True, kw_only=True):
    subject: str | None = None
    """Confluent's registry says in which subject, and so in which context, it found an id."""

    def seen_from(self, subject: str) -> Schema:
        """Return the schema, with references that name their context."""
        home = subject if context_of(subject) else self.subject
        return with_context_of(home or "", self.as_schema())


class SchemaRegistry:
    """A schema registry that speaks Confluent's REST API. Pass it to a serializer as `registry=`.

    `url` is an address, or a list of the addresses of one registry: when one fails, the next is
    tried. Credentials are `basic_auth=(user, password)`, the same in the URL, or `bearer_token`: a
    string, or a plain or async callable that is asked before each request. `headers` go with every
    request. `timeout` bounds each look-up, with its `retries`. Up to `cache_size` answers are
    kept, and concurrent callers share one request. A failure raises `SchemaRegistryError`.

    Any number of serializers and clients on one event loop may share it.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        basic_auth: tuple[str, str] | None = None,
        bearer_token: Token | None = None,
        headers: Mapping[str, str] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        timeout: Timeout = 30,
        retries: int = 4,
        cache_size: int = 1000,
    ) -> None:
        addresses = parse_addresses(url)
        urls = [each.url for each in addresses]
        users = {each.basic_auth for each in addresses if each.basic_auth is not None}
        if len(users) + (basic_auth is not None) + (bearer_token is not None) > 1:
            raise ConfigError("Give only one of basic_auth, bearer_token and a user in the url")
        if ssl_context is not None and not (
            isinstance(ssl_context, ssl.SSLContext) and all(u.startswith("https:") for u in urls)
        ):
            raise ConfigError("ssl_context must be an ssl.SSLContext, and needs an https url")
        if not 0 < seconds(timeout) < math.inf:
            raise ConfigError(f"timeout must be more than zero and finite, not {timeout}")
        for name, value, least in ("retries", retries, 0), ("cache_size", cache_size, 1):
            if type(value) is not int or value < least:
                raise ConfigError(f"{name} must be an int of {least} or more, not {value!r}")
        credentials = Credentials(next(iter(users), basic_auth), bearer_token, headers)
        self._transport = Transport(urls, credentials, ssl_context, seconds(timeout), retries)
        self._cache_size = cache_size
        self._lookups = PerLoop(partial(Lookups, {}, cache_size, self._transport.close))
        self._missing: dict[str, None] = {}
        """The paths of ids that no waiting brought forth. The next record does not wait again."""

    @classmethod
    def from_config(cls, config: Mapping[str, object], /, **overrides: Any) -> Self:
        """Make one from the `schema.registry.*`, `basic.auth.*` and `bearer.auth.*` of `config`.

        Other lines are passed over, so this takes a client's whole file. `overrides` are the
        constructor's keyword arguments, and win over `config`.
        """
        properties = RegistryProperties(config)
        arguments = properties.arguments(overrides)
        unused = [key for key in config if key.startswith(PREFIX) and key not in properties.used]
        if unused and not overrides:
            logger.warning("These settings have no effect in aiokafkalite: %s", sorted(unused))
        return cls(**arguments)

    def __repr__(self) -> str:
        urls = self._transport.urls
        return f"SchemaRegistry({urls[0] if len(urls) == 1 else urls!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def register(self, subject: str, schema: Schema, *, normalize: bool = False) -> int:
        """Add `schema` to `subject`, unless it is there already, and return its id.

        With `normalize`, the registry first brings the schema into its standard form.
        """
        path = f"{_path(subject)}/versions{_query(normalize=normalize)}"
        return (await self._ask(path, _Id, _Body.of(schema))).id

    async def lookup(
        self, subject: str, schema: Schema, *, normalize: bool = False
    ) -> RegisteredSchema:
        """Find `schema` among the versions of `subject`, changing nothing."""
        path = _path(subject) + _query(normalize=normalize)
        return (await self._ask(path, _Version, _Body.of(schema))).as_registered()

    async def get_version(
        self, subject: str, version: int | Literal["latest"] = "latest"
    ) -> RegisteredSchema:
        """Return a version of `subject`. The latest is never cached."""
        if version != "latest" and (type(version) is not int or version < 1):
            raise ArgumentError(f'version must be 1 or more, or "latest", not {version!r}')
        return await self._get_version(subject, version)

    async def get_schema(self, id: int | UUID, *, subject: str = "") -> Schema:
        """Return the schema with this id or GUID; `SerializationError` if there is none.

        Each context counts its own ids, so outside the default one give the `subject` too.
        """
        try:
            return (await self._ask(_schema_path(id, subject, ""), _Located)).as_schema()
        except SchemaRegistryError as error:
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise
        raise SerializationError(f"{self} has no schema with the id {id}")

    async def close(self) -> None:
        """Close the connections, at once or when the look-ups that others await have ended.

        A client does this as it stops. The cache stays, and later use connects again.
        """
        await self._lookups.here().close()

    async def _get_version(
        self, subject: str, version: int | Literal["latest"], format: str = ""
    ) -> RegisteredSchema:
        path = f"{_path(subject)}/versions/{version}{_query(format=format)}"
        return (await self._ask(path, _Version, keep=version != "latest")).as_registered()

    async def _lookup_if_held(
        self, subject: str, schema: Schema, normalize: bool
    ) -> RegisteredSchema | None:
        try:
            return await self.lookup(subject, schema, normalize=normalize)
        except SchemaRegistryError as error:
            # Credentials may allow writing alone, and a registry may find this spelling invalid.
            if error.status not in (403, 404, 422):
                raise
        return None

    async def _find(
        self,
        subject: str,
        spellings: Sequence[Schema],
        normalize: bool,
        content: Callable[[str], object],
    ) -> RegisteredSchema:
        """Find a version that is one of `spellings`, or whose text has the same `content`."""
        try:
            return await self.lookup(subject, spellings[0], normalize=normalize)
        except SchemaRegistryError as error:
            if error.status != 404:
                raise
            absence = error
        for spelling in spellings[1:]:
            if found := await self._lookup_if_held(subject, spelling, normalize):
                return found
        # Apicurio matches nothing but the exact text, white space and all.
        wanted = [meaning for each in spellings if (meaning := _meaning(each, content))]
        for number in await self._versions(subject) if wanted else ():
            version = await self._get_version(subject, number)
            if _meaning(version.schema, content) in wanted:
                return version
        raise advised(absence, "Register the schema there, or write with use_latest_version=True")

    async def _versions(self, subject: str) -> list[int]:
        """Return the newest versions of `subject`, newest first, or none if it cannot be seen."""
        try:
            versions = await self._ask(f"{_path(subject)}/versions", list[int], keep=False)
        except SchemaRegistryError as error:
            if error.status != 404:
                raise
            return []
        return sorted(versions, reverse=True)[:_MAX_VERSIONS_SEARCHED]

    async def _writer_schema(self, id: int | UUID, subject: str, format: str) -> Schema:
        """Return the schema that a record names, with references that name their context."""
        path = _schema_path(id, subject, format)
        fetch = partial(self._fetch_writer_schema, path, id, subject)
        found = await self._lookups.here().get(path, fetch, keep=True)
        return found.seen_from(subject)

    async def _schema_if_held(
        self, id: int | UUID, subject: str, format: str = ""
    ) -> Schema | None:
        """Do as `_writer_schema` does, but take the registry's first word that it lacks the id."""
        try:
            found = await self._ask(_schema_path(id, subject, format), _Located)
        except SchemaRegistryError as error:
            # A registry that knows no GUIDs does not know their path either.
            if error.error_code == _SCHEMA_NOT_FOUND or (error.status, type(id)) == (404, UUID):
                return None
            raise
        return found.seen_from(subject)

    async def _fetch_writer_schema(self, path: str, id: int | UUID, subject: str) -> _Located:
        """Raise `SerializationError`, which may get the record skipped, only if it is certain.

        Karapace also says that an id is not found when its replica is behind, and to a user who
        may not read the subject. Any other 404, as from a wrong URL, says nothing of the id.
        """
        outwait = None if path in self._missing else _SCHEMA_NOT_FOUND
        try:
            return await self._transport.request(path, _Located, outwait=outwait)
        except SchemaRegistryError as error:
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise
        if subject and not await self._can_see(subject):
            refusal = self._transport.error(
                f"shows neither the schema id {id} nor the subject {subject!r}, so the record may "
                "be good. Check the url, the subject_strategy, and that these credentials may "
                "read the subject. If the record is bad, seek past it",
                retriable=True,
            )
            refusal.status, refusal.error_code = 404, _SCHEMA_NOT_FOUND
            raise refusal
        try:
            # The replica may have caught up, subject and id at once, between the two answers.
            return await self._transport.request(path, _Located)
        except SchemaRegistryError as error:
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise
        remember(self._missing, path, None, self._cache_size)
        raise SerializationError(f"{self} has no schema id {id}")

    async def _can_see(self, subject: str) -> bool:
        try:
            await self._transport.request(f"{_path(subject)}/versions/latest", _Id)
        except SchemaRegistryError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def _referenced(self, schema: Schema, format: str = "") -> list[Schema]:
        """Return all that `schema` refers to, each once and after what it refers to itself."""
        found: list[Schema] = []
        seen: set[tuple[str, int]] = set()
        stack = [(schema, iter(schema.references))]
        while stack:
            reference = next(stack[-1][1], None)
            if reference is None:
                found.append(stack.pop()[0])
            elif (key := (reference.subject, reference.version)) not in seen:
                seen.add(key)
                if len(seen) > _MAX_REFERENCES:
                    raise self._transport.error(
                        f"has over {_MAX_REFERENCES} references in a schema"
                    )
                child = await self._get_reference(*key, format)
                stack.append((child, iter(child.references)))
        return found[:-1]

    async def _referenced_texts(self, schema: Schema, format: str = "") -> dict[str, str]:
        """Return the text of all that `schema` refers to, by the name that is used for it."""
        return {
            name: (await self._get_reference(subject, version, format)).text
            for each in [*await self._referenced(schema, format), schema]
            for name, subject, version in each.references
        }

    async def _get_reference(self, subject: str, version: int, format: str) -> Schema:
        # Records outlive the soft deletion of a version that their schema uses.
        path = f"{_path(subject)}/versions/{version:d}{_query(deleted=True, format=format)}"
        return (await self._ask(path, _Located)).seen_from(subject)

    async def _ask(
        self, path: str, answer: type[T], body: _Body | None = None, *, keep: bool = True
    ) -> T:
        fetch = partial(self._transport.request, path, answer, body)
        return await self._lookups.here().get((path, body), fetch, keep=keep)


def advised(error: SchemaRegistryError, advice: str) -> SchemaRegistryError:
    """Return a copy of `error`, which several callers share, that also says what to do."""
    copy = SchemaRegistryError(f"{error}. {advice}")
    vars(copy).update(vars(error))
    return copy


def _meaning(schema: Schema, content: Callable[[str], object]) -> object:
    try:
        return schema.type, content(schema.text), sorted(schema.references)
    except ValueError:
        return None


def _query(**parameters: str | bool) -> str:
    given = {
        name: "true" if value is True else value for name, value in parameters.items() if value
    }
    return f"?{urlencode(given, quote_via=quote)}" if given else ""


def _schema_path(id: int | UUID, subject: str, format: str) -> str:
    if isinstance(id, UUID):
        return f"/schemas/guids/{id}{_query(format=format)}"
    return f"/schemas/ids/{id:d}{_query(subject=subject, format=format)}"


def _path(subject: str) -> str:
    # No quoting protects a dot segment: servers and proxies decode it, then resolve it.
    if not isinstance(subject, str) or subject in ("", ".", ".."):
        raise ArgumentError(f"{subject!r} cannot be a subject's name")
    return f"/subjects/{quote(subject, safe='')}"
