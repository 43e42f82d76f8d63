"""Asks an identity provider for a token, as Java's client and librdkafka do.

The grants are client credentials, with a secret (KIP-768) or an assertion (KIP-1258), and
jwt-bearer (KIP-1139).
"""

import asyncio
import base64
import math
import re
import ssl
import time
from typing import Any
from urllib.parse import quote_plus, unquote, urlsplit

import msgspec

from .._certificates import CertificateError, add_authorities
from .._optional import require
from .assertions import make_assertion, read_text
from .options import JWT_BEARER, PREFIX, Options
from .tokens import Token, TokenError

_MAX_ANSWER_BYTES = 2**20
_ASSUMED_LIFETIME = 60
_CLIENT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "identity",  # So that the limit on an answer is one on memory.
    "Content-Type": "application/x-www-form-urlencoded",
}
# Only codes are repeated, since a description may quote the request.
_ERROR_CODE = re.compile(rb'"error"\s*:\s*"([a-z_]{1,40})"|\b(AADSTS[0-9]{1,10})\b')
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


class _Grant(msgspec.Struct):
    access_token: str | None = None
    id_token: str | None = None
    expires_in: float | None = None


class _Claims(msgspec.Struct):
    exp: float


class TokenEndpoint:
    def __init__(self, options: Options, timeout: float = 10) -> None:
        self._options = options
        self._timeout = timeout
        self._url = urlsplit(options.token_endpoint_url)
        self._name = f"The token endpoint at {self._url.netloc}"

    async def fetch(self) -> Token:
        """Make one attempt, and raise nothing but `TokenError`."""
        asked_at = time.time()
        if self._options.is_file:
            text = await asyncio.to_thread(read_text, "token_endpoint_url", unquote(self._url.path))
            return _token(text, asked_at, None)
        status, body = await self._post()
        if status not in (200, 201):
            codes = dict.fromkeys(b"".join(each).decode() for each in _ERROR_CODE.findall(body))
            proof = "assertion" if self._options.uses_assertion else "id, secret"
            is_passing = status in (408, 429) or status >= 500
            raise TokenError(
                f"{self._name} answered with HTTP {status}"
                + (f" ({', '.join(codes):.100})" if codes else "")
                + ("" if is_passing else f". Check its URL, and the client's {proof} and scope"),
                retriable=is_passing,
            )
        try:
            # Not strictly, since some providers give the lifetime as text.
            grant = msgspec.json.decode(body, type=_Grant, strict=False)
        except _UNREADABLE:
            grant = _Grant()
        if not (text := (grant.access_token or grant.id_token or "").strip()):
            page = ", but an HTML page and not JSON" if body.lstrip().startswith(b"<") else ""
            raise TokenError(f"{self._name} gave no access_token{page}. Check its URL")
        return _token(text, asked_at, grant.expires_in)

    async def _post(self) -> tuple[int, bytearray]:
        httpx, context, headers, form = await asyncio.to_thread(self._prepare)
        url, body = self._options.token_endpoint_url, bytearray()
        try:
            async with (
                asyncio.timeout(self._timeout),
                httpx.AsyncClient(verify=context, timeout=None) as client,
                client.stream("POST", url, headers=headers, content=form) as response,
            ):
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > _MAX_ANSWER_BYTES:
                        break
        except TimeoutError:
            problem = f"{self._name} did not answer within {self._timeout:g} s"
            raise TokenError(problem, retriable=True) from None
        except Exception as error:
            raise self._unreachable(error) from None
        return response.status_code, body

    def _unreachable(self, error: BaseException) -> TokenError:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return TokenError(
                    f"{self._name} has a TLS certificate that is not trusted "
                    f"({cause.verify_message}). Name its authority in {PREFIX}truststore_location"
                )
            cause = cause.__cause__ or cause.__context__
        return TokenError(
            f"{self._name} could not be reached ({type(error).__name__}). Check its URL, and that "
            "it is running",
            retriable=True,
        )

    def _prepare(self) -> tuple[Any, ssl.SSLContext, dict[str, str], bytes]:
        """Do all that blocks: importing, reading files and signing."""
        options, context = self._options, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self._url.scheme == "https":
                store = options.truststore_location, options.truststore_password
                add_authorities(context, f"{PREFIX}truststore_location", *store, options.cadata)
            return require("httpx", "oauth"), context, *_request(options)
        except (CertificateError, ImportError) as error:
            raise TokenError(str(error)) from None


def _request(options: Options) -> tuple[dict[str, str], bytes]:
    """Return the headers and the form."""
    headers, form, encode = _HEADERS, {"grant_type": options.grant_type}, _encode
    if options.grant_type == JWT_BEARER:
        form["assertion"] = make_assertion(options)
    elif options.uses_assertion:
        proof = make_assertion(options)
        form = {"client_assertion_type": _CLIENT_ASSERTION, "client_assertion": proof, **form}
        form["client_id"] = options.client_id
    else:
        # RFC 6749 asks for encoding here, but neither peer does it, and so providers differ.
        if not options.header_urlencode:
            encode = _as_it_is
        pair = f"{encode(options.client_id)}:{encode(options.client_secret)}"
        headers = headers | {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    form["scope"] = options.scope.strip()
    fields = (f"{name}={encode(value)}" for name, value in form.items() if value)
    return headers, "&".join(fields).encode()


def _encode(text: str) -> str:
    """Encode as Java's URLEncoder does."""
    return quote_plus(text, safe="*").replace("~", "%7E")


def _as_it_is(text: str) -> str:
    return text


def _token(text: str, asked_at: float, lifetime: float | None) -> Token:
    """A broker goes by the JWT's own expiry, so that counts too, unless our clock is past it."""
    ends = [asked_at + lifetime] if lifetime is not None and math.isfinite(lifetime) else []
    try:
        payload = base64.urlsafe_b64decode(text.partition(".")[2].partition(".")[0] + "==")
        expires_at = msgspec.json.decode(payload, type=_Claims).exp
    except _UNREADABLE:
        expires_at = 0
    if expires_at > asked_at:
        ends.append(expires_at)
    return Token(text, min(ends, default=asked_at + _ASSUMED_LIFETIME))
