"""A schema registry's address and credentials. No error here quotes either."""

import base64
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote, urlsplit

from .._oauth.tokens import TokenError
from ..errors import ConfigError, SchemaRegistryError

Token: TypeAlias = str | Callable[[], str | Awaitable[str]]

_HOST = re.compile(r"[\w.:%-]+")
_TOKEN = re.compile(r"[!-~]+")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = ("accept-encoding", "content-length", "transfer-encoding")
_SHORTEST_SECRET = 8


class Address(NamedTuple):
    url: str
    """Without credentials, and so fit for messages. httpx logs it too."""
    basic_auth: tuple[str, str] | None


def parse_addresses(urls: object) -> list[Address]:
    return [
        _parse_address(url) for url in (urls if urls and isinstance(urls, list | tuple) else [urls])
    ]


def _parse_address(url: Any) -> Address:
    """Split off the credentials. No error quotes the URL, which may hold them anywhere."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.port != 0
        is_valid = is_valid and _HOST.fullmatch(parts.hostname or "") is not None
    except (ValueError, TypeError, AttributeError):
        is_valid = False
    if not is_valid or parts.query or parts.fragment or "@" in parts.path:
        raise ConfigError(
            "The registry's url must be an address like https://host:8081, with no query, or a "
            "list of them; percent-encode any user name and password in it, or pass them as "
            "basic_auth"
        )
    userinfo, _, host = parts.netloc.rpartition("@")
    user, _, password = userinfo.partition(":")
    credentials = (unquote(user), unquote(password)) if userinfo else None
    return Address(f"{parts.scheme}://{host}{parts.path.rstrip('/')}", credentials)


class Credentials:
    """The headers of every request. Those that the user names may be secrets too."""

    def __init__(
        self,
        basic_auth: tuple[str, str] | None,
        bearer_token: Token | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        if basic_auth is not None and not (
            isinstance(basic_auth, tuple | list) and [*map(type, basic_auth)] == [str, str]
        ):
            raise ConfigError("basic_auth must be a pair of str: (user name, password)")
        if not (bearer_token is None or callable(bearer_token) or _is_token(bearer_token)):
            raise ConfigError("bearer_token must be a str of visible ASCII, or a callable")
        self._basic_auth = basic_auth
        self._bearer_token = bearer_token
        self._headers = _checked_headers({} if headers is None else headers)
        if (basic_auth or bearer_token) and "authorization" in map(str.lower, self._headers):
            raise ConfigError("Give either an Authorization in headers or other credentials")

    async def present(self) -> tuple[dict[str, str], list[str]]:
        """Return the headers for one request, and the secrets in them."""
        headers, secrets = await self._authorization()
        # Hiding a short value, such as "1", would only garble the registry's messages.
        words = (word for value in self._headers.values() for word in value.split())
        secrets += [word for word in words if len(word) >= _SHORTEST_SECRET]
        return self._headers | headers, secrets

    async def _authorization(self) -> tuple[dict[str, str], list[str]]:
        if self._basic_auth is not None:
            encoded = base64.b64encode(":".join(self._basic_auth).encode()).decode()
            return {"Authorization": f"Basic {encoded}"}, [encoded, self._basic_auth[1]]
        if self._bearer_token is not None:
            token = (await self._token(self._bearer_token)).strip()
            return {"Authorization": f"Bearer {token}"}, [token]
        return {}, []

    @staticmethod
    async def _token(source: Token) -> str:
        try:
            given = source() if callable(source) else source
            token = await given if inspect.isawaitable(given) else given
        except TokenError as error:
            raise SchemaRegistryError(str(error), retriable=error.retriable) from None
        except Exception as error:
            raise SchemaRegistryError(f"bearer_token raised {type(error).__name__}") from error
        # The HTTP library would refuse it too, but quote it.
        if not _is_token(token):
            raise SchemaRegistryError("bearer_token must return a str of visible ASCII")
        return token


def _checked_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ConfigError("headers must be a mapping of names to values")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ConfigError("A name in headers is not one that HTTP allows")
        if name.lower() in _FRAMING_HEADERS:
            raise ConfigError(f"The client sets {name} itself: leave it out of headers")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ConfigError(f"The value of {name} in headers must be one line of ASCII text")
    return {name: value.strip() for name, value in headers.items()}


def _is_token(token: object) -> bool:
    return isinstance(token, str) and _TOKEN.fullmatch(token.strip()) is not None
