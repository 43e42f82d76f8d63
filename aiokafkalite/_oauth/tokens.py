"""Keeps one token for many callers, and replaces it before it expires."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from .._runtime.owner import PerLoop

logger = logging.getLogger("aiokafkalite")

_SPARE_SHARE, _LEAST_SPARE = 0.2, 5.0
"""A token is due when this much of it is left: no later than a session that it began is renewed."""
_PATIENCE = 2.0
"""How long a caller waits for a new token while the old one would still do."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0


class TokenError(Exception):
    """No token could be had. The message holds no secret."""

    def __init__(self, message: str, *, retriable: bool = False) -> None:
        super().__init__(message)
        self.retriable = retriable


class Token(NamedTuple):
    text: str
    expires_at: float
    """By the system's clock, which goes on while the machine sleeps."""

    def __repr__(self) -> str:
        return "Token(...)"


class TokenCache:
    """An async callable that gives a current token, or raises `TokenError`.

    `fetch` is called by one task at a time. While it fails, the old token serves until it expires.
    """

    def __init__(self, fetch: Callable[[], Awaitable[Token]]) -> None:
        self._fetch = fetch
        self._locks = PerLoop(asyncio.Lock)
        self._token = Token("", 0)
        self._fetched_at = self._due_at = 0.0
        self._failure: TokenError | None = None

    async def __call__(self) -> str:
        if time.time() < self._due_at:
            return self._token.text
        if (left := self._time_left()) > 0:
            with contextlib.suppress(TimeoutError, TokenError):
                async with asyncio.timeout(min(_PATIENCE, left / 4)):
                    await self._renew()
            if self._time_left() > 0:
                self._put_off()
                return self._token.text
        await self._renew()
        return self._token.text

    async def keep_fresh(self) -> None:
        """Renew each token when it is due, so that an outage finds one with time left."""
        while True:
            pause = self._due_at - time.time() if self._time_left() > 0 else _LONGEST_PAUSE
            await asyncio.sleep(max(pause, _SHORTEST_PAUSE))
            with contextlib.suppress(TokenError):
                await self._renew()

    def doubt(self) -> None:
        """A server has refused the token, perhaps as revoked: replace it early."""
        self._due_at = min(self._due_at, self._fetched_at + _LONGEST_PAUSE)

    def _time_left(self) -> float:
        return self._token.expires_at - time.time()

    def _put_off(self) -> None:
        pause = min(max(self._time_left() / 8, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._due_at = max(self._due_at, min(time.time() + pause, self._token.expires_at))

    async def _renew(self) -> None:
        known_failure = self._failure
        async with self._locks.here():
            if time.time() < self._due_at:
                return
            if self._failure is not None and self._failure is not known_failure:
                # Those who waited share the outcome: a wrong secret is not sent once for each.
                raise TokenError(str(self._failure), retriable=self._failure.retriable)
            try:
                self._token = await self._fetch()
            except TokenError as error:
                if self._failure is None and (left := self._time_left()) > 0:
                    logger.warning("%s. The present token lasts another %.0f s", error, left)
                self._failure = error
                self._put_off()
                raise
            self._failure, self._fetched_at, left = None, time.time(), self._time_left()
            spare = max(left * _SPARE_SHARE, min(_LEAST_SPARE, left / 2))
            self._due_at = self._token.expires_at - max(spare, 0)
