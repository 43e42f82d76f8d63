"""The client's side of each SASL mechanism: bytes in, bytes out.

No message here may quote what was sent or received, since that can hold a secret.
"""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Generator, Mapping
from typing import Protocol, TypeAlias

from ..errors import AuthenticationError

Exchange: TypeAlias = Generator[bytes, bytes, None]
"""Yields each message for the broker, is sent each answer, and returns once it is satisfied."""

MIN_ITERATIONS = 4096
"""RFC 7677's least. With fewer, a false broker could guess the password from the proof cheaply."""
MAX_ITERATIONS = 65_536
"""Four times what Kafka stores. With no bound, a false broker could stall the event loop."""

_BASE64 = rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_SERVER_FIRST = re.compile(rb"r=([^,]+),s=(%s),i=([0-9]{1,10})(?:,.*)?" % _BASE64, re.DOTALL)
_NO_CHANNEL_BINDING = b"n,,"
_NO_SECURITY_LAYER = 1
_TOKEN = re.compile(r"[!-~]+")
_EXTENSION_NAME = re.compile(r"[A-Za-z]+")
_EXTENSION_VALUE = re.compile(r"[ -~\t\r\n]+")


class Mechanism(Protocol):
    secret: str
    """What must not be repeated, should the broker's refusal quote it."""

    def exchange(self) -> Exchange:
        """Begin one authentication. It raises `AuthenticationError` if it distrusts the broker."""


class Plain:
    """RFC 4616."""

    def __init__(self, username: str, password: str) -> None:
        self._username = username
        self.secret = password

    def exchange(self) -> Exchange:
        yield f"\0{self._username}\0{self.secret}".encode()


class Scram:
    """RFC 5802, but like Kafka it takes names and passwords as they are, without SASLprep."""

    def __init__(self, digest: str, username: str, password: str) -> None:
        self._digest = digest
        self._username = username.replace("=", "=3D").replace(",", "=2C").encode()
        self.secret = password
        self._salted: tuple[bytes, int, bytes] | None = None

    def exchange(self) -> Exchange:
        nonce = secrets.token_urlsafe(24).encode()
        client_first = b"n=%s,r=%s" % (self._username, nonce)
        server_first = yield _NO_CHANNEL_BINDING + client_first
        full_nonce, salt, iterations = _read_challenge(server_first, nonce)
        salted = self._salt(salt, iterations)

        client_final = b"c=%s,r=%s" % (base64.b64encode(_NO_CHANNEL_BINDING), full_nonce)
        transcript = b",".join((client_first, server_first, client_final))
        client_key = self._sign(salted, b"Client Key")
        signature = self._sign(hashlib.new(self._digest, client_key).digest(), transcript)
        proof = bytes(left ^ right for left, right in zip(client_key, signature, strict=True))
        server_final = yield b"%s,p=%s" % (client_final, base64.b64encode(proof))

        expected = base64.b64encode(self._sign(self._sign(salted, b"Server Key"), transcript))
        if not hmac.compare_digest(server_final.partition(b",")[0], b"v=" + expected):
            raise AuthenticationError(
                "the broker did not prove that it knows the password, so it may be an impostor"
            )

    def _sign(self, key: bytes, message: bytes) -> bytes:
        return hmac.digest(key, message, self._digest)

    def _salt(self, salt: bytes, iterations: int) -> bytes:
        """The slow step. Its inputs are the same for every connection, so it is done once."""
        if self._salted is None or self._salted[:2] != (salt, iterations):
            salted = hashlib.pbkdf2_hmac(self._digest, self.secret.encode(), salt, iterations)
            self._salted = salt, iterations, salted
        return self._salted[2]


def _read_challenge(message: bytes, nonce: bytes) -> tuple[bytes, bytes, int]:
    match = _SERVER_FIRST.fullmatch(message)
    if match is None:
        raise AuthenticationError("the broker's SCRAM challenge is malformed")
    if not match[1].startswith(nonce):
        raise AuthenticationError("the broker's SCRAM challenge answers another nonce than ours")
    iterations = int(match[3])
    if not MIN_ITERATIONS <= iterations <= MAX_ITERATIONS:
        raise AuthenticationError(
            f"the broker asks for {iterations} SCRAM iterations; store the credential with "
            f"{MIN_ITERATIONS} to {MAX_ITERATIONS}"
        )
    return match[1], base64.b64decode(match[2]), iterations


class OAuthBearer:
    """RFC 7628, with the extensions of KIP-342. Raises ValueError for what it cannot carry."""

    def __init__(self, token: object, extensions: Mapping[str, str]) -> None:
        if not isinstance(token, str) or not _TOKEN.fullmatch(token.strip()):
            raise ValueError("the token must be a str of printable ASCII, without 'Bearer '")
        self.secret = token.strip()
        self._extensions = extensions

    def exchange(self) -> Exchange:
        pairs = {"auth": f"Bearer {self.secret}", **self._extensions}
        body = "".join(f"{name}={value}\x01" for name, value in pairs.items())
        if (yield f"n,,\x01{body}\x01".encode()):
            # A challenge is a refusal. Once it is acknowledged, the broker gives its reason.
            yield b"\x01"
            raise AuthenticationError("the broker refused the token")


class SecurityContext(Protocol):
    """The calls of GSS-API (RFC 2743). They raise `AuthenticationError`, and do not block."""

    @property
    def is_complete(self) -> bool: ...

    def step(self, token: bytes) -> bytes: ...

    def unwrap(self, message: bytes) -> bytes: ...

    def wrap(self, message: bytes) -> bytes: ...


class Gssapi:
    """RFC 4752, for one authentication. `first` is the token that opened `context`."""

    secret = ""

    def __init__(self, first: bytes, context: SecurityContext) -> None:
        self._first = first
        self._context = context

    def exchange(self) -> Exchange:
        answer = yield self._first
        while not self._context.is_complete:
            answer = yield self._context.step(answer)
        offer = self._context.unwrap(answer)
        if len(offer) != 4 or not offer[0] & _NO_SECURITY_LAYER:
            raise AuthenticationError("the broker insists on a SASL security layer; Kafka has none")
        yield self._context.wrap(bytes((_NO_SECURITY_LAYER, 0, 0, 0)))


def check_extensions(extensions: object) -> dict[str, str]:
    """Return OAUTHBEARER extensions that cannot break out of their fields, or raise ValueError."""
    if not isinstance(extensions, Mapping) or not all(
        isinstance(name, str)
        and isinstance(value, str)
        and name != "auth"
        and _EXTENSION_NAME.fullmatch(name)
        and _EXTENSION_VALUE.fullmatch(value)
        for name, value in extensions.items()
    ):
        raise ValueError(
            "extensions must map names of ASCII letters, other than 'auth', to printable ASCII"
        )
    return dict(extensions)
