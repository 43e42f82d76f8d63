"""Access tokens by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import re
import time
from urllib.parse import urlsplit

import msgspec

from ._optional import require
from .errors import ConfigError

_MAX_ANSWER_BYTES = 2**20
_TIMEOUT = 10
_ASSUMED_LIFETIME = 60
_USED_SHARE = 0.8
"""A token is renewed once this much of its lifetime has passed."""
_ERROR_CODE = re.compile(rb'"error"\s*:\s*"([a-z_]{1,40})"')


class TokenError(Exception):
    """No token could be had. The message holds no secret."""

    def __init__(self, message: str, *, retriable: bool) -> None:
        super().__init__(message)
        self.retriable = retriable


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = _ASSUMED_LIFETIME


class ClientCredentials:
    """An async callable that gives a current token, and asks for a new one only when it must."""

    def __init__(self, url: str, client_id: str, client_secret: str, scope: str = "") -> None:
        self._httpx = require("httpx", "registry")
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and "@" not in parts.netloc
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ConfigError("The URL of the token endpoint must be like https://host/token")
        self._url = url
        self._name = f"The token endpoint at {parts.netloc}"
        self._auth = self._httpx.BasicAuth(client_id, client_secret)
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._token = ""
        self._renew_at = 0.0

    async def __call__(self) -> str:
        if not self._token or time.time() >= self._renew_at:
            asked_at, grant = time.time(), await self._ask()
            self._token = grant.access_token
            self._renew_at = asked_at + grant.expires_in * _USED_SHARE
        return self._token

    async def _ask(self) -> _Grant:
        body = bytearray()
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                self._httpx.AsyncClient(auth=self._auth, timeout=None) as client,
                client.stream("POST", self._url, data=self._form) as response,
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_ANSWER_BYTES:
                        break
        except Exception as error:
            problem = f"{self._name} could not be reached ({type(error).__name__})"
            raise TokenError(problem, retriable=True) from None
        if (status := response.status_code) != 200:
            code = f" ({match[1].decode()})" if (match := _ERROR_CODE.search(body)) else ""
            raise TokenError(
                f"{self._name} answered with HTTP {status}{code}. Check its URL, and the client's "
                "id, secret and scope",
                retriable=status in (408, 429) or status >= 500,
            )
        try:
            # Not strictly, since some providers give the lifetime as text.
            return msgspec.json.decode(body, type=_Grant, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            problem = f"{self._name} gave no access_token. Check its URL"
            raise TokenError(problem, retriable=False) from None
