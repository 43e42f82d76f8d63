"""SASL on a connection: at first, and again whenever its session runs out (KIP-368)."""

import asyncio
import random

from .._codes import ErrorCode
from .._config.client import ClientSettings
from .._protocol.messages.sasl_authenticate import SaslAuthenticateRequest, SaslAuthenticateResponse
from .._protocol.messages.sasl_handshake import SaslHandshakeRequest
from .._protocol.sasl import Mechanism
from .._runtime.host import Host
from .._runtime.waiting import now
from ..errors import AuthenticationError, BrokerError, KafkaConnectionError, KafkaError
from .connection import Connection, Session
from .credentials import SaslCredentials

_RENEWAL_GAP = 1.05
"""A broker refuses to re-authenticate a connection twice within a second."""
_LEEWAY = 5.0
"""How long a busy broker has to read a session's last request, or half the session if less."""


class Login:
    def __init__(self, settings: ClientSettings, credentials: SaslCredentials, host: Host) -> None:
        self._name = settings["sasl_mechanism"] or ""
        self._timeout = settings["socket_connection_setup_timeout_ms"] / 1000
        self._credentials = credentials
        self._host = host

    async def authenticate(self, connection: Connection) -> None:
        """Raises `AuthenticationError` if either side refuses the other."""
        mechanism = await self._credentials.mechanism(connection.address.host)
        try:
            await self._shake_hands(connection)
            asked_at, lifetime = await self._converse(connection, mechanism)
        except AuthenticationError as error:
            raise AuthenticationError(
                f"SASL {self._name} with {connection.address} failed: {error}"
            ) from None
        connection.begin_session(self._session(connection, asked_at, lifetime))

    async def _shake_hands(self, connection: Connection) -> None:
        # AWS's signer makes tokens for OAUTHBEARER; the other name is that of its plug-in for Java.
        name = "OAUTHBEARER" if self._name == "AWS_MSK_IAM" else self._name
        request = SaslHandshakeRequest(mechanism=name)
        response = await connection.send(request, timeout=self._timeout)
        if response.error_code == ErrorCode.UNSUPPORTED_SASL_MECHANISM:
            raise AuthenticationError(f"set sasl_mechanism to one of {response.mechanisms}")
        if response.error_code == ErrorCode.ILLEGAL_SASL_STATE:
            raise AuthenticationError(
                "the listener does not use SASL; check the port and security_protocol"
            )
        if response.error_code:
            raise BrokerError.from_code(response.error_code, f"SASL with {connection.address}")

    async def _converse(self, connection: Connection, mechanism: Mechanism) -> tuple[float, float]:
        """Return a time before the session began, and how many seconds it lasts."""
        exchange = mechanism.exchange()
        request = SaslAuthenticateRequest(auth_bytes=next(exchange))
        while True:
            asked_at = now()
            response = await connection.send(request, timeout=self._timeout)
            if response.error_code:
                raise self._refusal(response, mechanism)
            try:
                request = SaslAuthenticateRequest(auth_bytes=exchange.send(response.auth_bytes))
            except StopIteration:
                return asked_at, response.session_lifetime_ms / 1000

    def _refusal(self, response: SaslAuthenticateResponse, mechanism: Mechanism) -> KafkaError:
        words = response.error_message or ""
        is_safe = words and not (mechanism.secret and mechanism.secret in words)
        quote = f" ({words!r:.500})" if is_safe else ""
        self._credentials.note_refusal()
        return AuthenticationError(
            f"the broker refused the credentials{quote}; check {self._credentials.suspects}"
        )

    def _session(self, connection: Connection, began_at: float, lifetime: float) -> Session | None:
        if lifetime <= 0:
            return None
        # Spread out, so that a pool's connections do not all pause at once.
        leeway = max(lifetime * random.uniform(0.1, 0.2), min(_LEEWAY, lifetime / 2))
        renew_at = began_at + lifetime - leeway
        if renew_at <= now():
            raise KafkaConnectionError(
                f"The SASL session with {connection.address} ended as it began: it lasts "
                f"{lifetime:g} s"
            )
        allowed_at = now() + _RENEWAL_GAP
        return Session(
            renew_at,
            began_at + lifetime,
            lambda: self._host.spawn(lambda: self._renew(connection, allowed_at)),
        )

    async def _renew(self, connection: Connection, allowed_at: float) -> None:
        await asyncio.sleep(max(0, allowed_at - now()))
        try:
            await self.authenticate(connection)
        except KafkaError as error:
            # What was held is sent again on a new connection, whose login has the last word.
            connection.close(KafkaConnectionError(f"Could not re-authenticate. {error}"))


async def refuse_if_sasl_is_needed(connection: Connection, timeout: float) -> None:
    """Ask for no mechanism at all: a SASL listener then lists its own, and any other does not."""
    request = SaslHandshakeRequest(mechanism="")
    if request.api.key not in connection.versions:
        return
    response = await connection.send(request, timeout=timeout)
    if response.error_code == ErrorCode.UNSUPPORTED_SASL_MECHANISM and response.mechanisms:
        raise AuthenticationError(
            f"{connection.address} requires SASL: set security_protocol to 'SASL_SSL' or "
            f"'SASL_PLAINTEXT', and sasl_mechanism to one of {response.mechanisms}"
        )
