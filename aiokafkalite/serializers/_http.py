"""Requests to a schema registry, with their deadlines and retries."""

import asyncio
import itertools
import random
import ssl
import time
from asyncio import sleep
from collections.abc import Sequence
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from .._optional import require
from .._runtime import forks
from .._runtime.owner import PerLoop
from ..errors import SchemaRegistryError
from ._access import Credentials

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

MAX_RESPONSE_BYTES = 16 * 2**20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_HEADERS = {
    "Accept": f"{_MEDIA_TYPE}, application/json",
    "Accept-Encoding": "identity",  # So that the limit on a response is one on memory.
    "Content-Type": _MEDIA_TYPE,
}
_RETRIABLE = {408, 429, 500, 502, 503, 504}
_ADVICE = {
    401: "Check the credentials",
    403: "Check what these credentials are allowed to do",
    409: "Make the schema compatible with the subject's earlier versions",
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class _Refusal(msgspec.Struct):
    error_code: int | None = None
    message: str = ""


class _Answer(NamedTuple):
    status: int
    body: bytearray
    retry_after: float | None


class Transport:
    """Raises nothing but `SchemaRegistryError`: a consumer blames all else on the record.

    It keeps to one of its URLs until that fails, and then goes on to the next.
    """

    def __init__(
        self,
        urls: Sequence[str],
        credentials: Credentials,
        ssl_context: ssl.SSLContext | None,
        timeout: float,
        retries: int,
    ) -> None:
        self._httpx = require("httpx", "registry")
        self.urls = urls
        self._timeout = timeout
        self._retries = retries
        self._current = 0
        self._credentials = credentials
        self._ssl_context = ssl_context
        self._clients = PerLoop(self._make_client)

    async def request(
        self, path: str, answer: type[T], body: object = None, *, outwait: int | None = None
    ) -> T:
        """GET `path`, or POST `body` to it. Both are idempotent in this API, so both retry.

        The error code `outwait` may come from a replica that is behind. It is raised only if it
        is what every URL still says after the retries, of which there is then at least one.
        """
        method, content = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        obstacle = ""
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                for retry in itertools.count():
                    pause = min(_FIRST_PAUSE * 2 ** min(retry, 10), _LONGEST_PAUSE)
                    pause *= random.uniform(0.8, 1.2)
                    failures, first = [], self._current
                    for turn in range(len(self.urls)):
                        self._current = (first + turn) % len(self.urls)
                        url = self.urls[self._current]
                        try:
                            return await self._attempt(url, method, path, content, answer)
                        except SchemaRegistryError as error:
                            is_awaited = outwait is not None and error.error_code == outwait
                            if not (error.retriable or is_awaited):
                                raise
                            failures.append(error)
                            obstacle = f". The last obstacle: {error}"
                    self._current = first
                    outages = [each for each in failures if each.retriable]
                    if outages and retry >= self._retries:
                        raise outages[-1]
                    if not outages and retry and not self._may_wait(retry, pause, deadline):
                        raise failures[-1]
                    strictest = max(failures, key=lambda each: each.retry_after or 0)
                    if (strictest.retry_after or 0) >= _time_left(deadline):
                        raise strictest
                    await sleep(max(pause, strictest.retry_after or 0))
        except TimeoutError:
            pass
        problem = f"did not answer {method} {path} within timeout={self._timeout:g} s{obstacle}"
        raise self.error(problem, retriable=True)

    async def close(self) -> None:
        """Close this loop's connections. The next request opens new ones."""
        if (client := self._clients.pop()) is not None:
            await client.aclose()

    def error(self, problem: str, url: str = "", *, retriable: bool = False) -> SchemaRegistryError:
        return SchemaRegistryError(
            f"The schema registry at {url or ', '.join(self.urls)} {problem}", retriable=retriable
        )

    def _may_wait(self, retry: int, pause: float, deadline: asyncio.Timeout) -> bool:
        """Waiting for a replica takes at most half of the time, so that it ends in an answer."""
        return retry < self._retries and _time_left(deadline) - pause > self._timeout / 2

    async def _attempt(
        self, url: str, method: str, path: str, content: bytes | None, answer: type[T]
    ) -> T:
        headers, secrets = await self._credentials.present()
        try:
            response = await self._exchange(url, method, path, headers, content)
        except SchemaRegistryError:
            raise
        except Exception as error:
            cause = _without(secrets, f"{type(error).__name__}: {error}".removesuffix(": "))
            problem = f"could not be reached ({cause}). Check the url, and that it is running"
            raise self.error(problem, url, retriable=True) from None
        if response.status != 200:
            raise self._refused(url, f"{method} {path}", response, secrets)
        try:
            return msgspec.json.decode(response.body, type=answer)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            problem = f"gave an invalid answer to {method} {path} ({error}). Check the url"
            raise self.error(_without(secrets, problem), url) from None

    def _make_client(self) -> "httpx.AsyncClient":
        # A connection that has gone dead must leave time to try the others.
        shares = len(self.urls) + bool(self._retries)
        client: httpx.AsyncClient = self._httpx.AsyncClient(
            headers=_HEADERS,
            verify=self._ssl_context or True,
            timeout=self._timeout / shares if shares > 1 else None,
        )
        return client

    async def _exchange(
        self, url: str, method: str, path: str, headers: dict[str, str], content: bytes | None
    ) -> _Answer:
        body = bytearray()
        stream = self._clients.here().stream(
            method, url + path, headers=headers, content=content, extensions={"trace": _trace}
        )
        async with stream as response:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise self.error(f"answered {path} with over {MAX_RESPONSE_BYTES} bytes", url)
        return _Answer(response.status_code, body, _delay(response.headers.get("Retry-After")))

    def _refused(
        self, url: str, request: str, response: _Answer, secrets: list[str]
    ) -> SchemaRegistryError:
        status = response.status
        try:
            refusal = msgspec.json.decode(response.body, type=_Refusal)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            refusal = _Refusal()  # Such as a proxy's page.
        problem = f"answered {request} with HTTP {status}"
        if refusal.message:
            problem += f", error {refusal.error_code}: {_without(secrets, refusal.message)!r:.1000}"
        if response.retry_after:
            problem += f". It asks for a pause of {response.retry_after:.0f} s"
        if status in _ADVICE:
            problem += f". {_ADVICE[status]}"
        elif 300 <= status < 400 or (status == 404 and refusal.error_code in (None, 0, 404)):
            problem += ". Check the url"
        error = self.error(problem, url, retriable=status in _RETRIABLE)
        error.status, error.error_code = status, refusal.error_code
        error.retry_after = response.retry_after
        return error


def _time_left(deadline: asyncio.Timeout) -> float:
    return (deadline.when() or 0) - asyncio.get_running_loop().time()


async def _trace(event: str, details: dict[str, Any]) -> None:
    if event.endswith(".connect_tcp.complete"):
        forks.keep_from_children(details["return_value"].get_extra_info("socket"))


def _delay(retry_after: str | None) -> float | None:
    """Read a Retry-After header, which gives seconds or a date (RFC 9110, section 10.2.3)."""
    if retry_after is None:
        return None
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _without(secrets: list[str], text: str) -> str:
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return text
