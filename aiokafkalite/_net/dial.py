"""Opens a connection and takes it through the handshakes, until it is ready for requests."""

import asyncio
import os
import socket
import ssl
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias, get_args

from .._codes import ErrorCode
from .._config.client import Address, ClientSettings, as_address
from .._config.security import Secrets, uses_tls
from .._protocol.messages.api_versions import ApiVersionsRequest
from .._runtime.hooks import call_guarded
from .._runtime.host import Host
from .._version import __version__
from ..errors import BrokerError, KafkaConnectionError
from . import tls
from .addresses import AddressRace
from .connection import Connection, Traffic
from .credentials import SaslCredentials, SettingError, TlsCredentials
from .login import Login, refuse_if_sasl_is_needed

API_VERSIONS = ApiVersionsRequest(
    client_software_name="aiokafkalite", client_software_version=__version__
)
_MODEST_GREETING = 3
"""The oldest ApiVersions that tells all we need. Some services hang up on newer ones."""
_STAGGER = 0.5
"""How long one of a name's addresses is given before the next is tried as well."""
_KEEPALIVE_SECONDS = 60
"""The system's own two hours would let a load balancer forget a parked JoinGroup."""

Step: TypeAlias = Literal["name", "tcp", "tls", "kafka", "sign-in"]


@dataclass(eq=False, slots=True)
class Attempt:
    """How far one dial has got. Once that has failed, `step` is the one at fault."""

    step: Step = "name"

    def reach(self, step: Step) -> None:
        """Of a name's several addresses, the one that gets furthest counts."""
        self.step = max(self.step, step, key=get_args(Step).index)


class UnknownHostError(KafkaConnectionError):
    """The resolver is sure that the name does not exist."""


class Dialer:
    def __init__(
        self, settings: ClientSettings, secrets: Secrets, traffic: Traffic, host: Host
    ) -> None:
        self._settings = settings
        self._traffic = traffic
        self._timeout = settings["socket_connection_setup_timeout_ms"] / 1000
        self._tls = TlsCredentials(settings, secrets) if uses_tls(settings) else None
        self._login: Login | None = None
        if settings["sasl_mechanism"]:
            self._login = Login(settings, SaslCredentials(settings, secrets, host), host)
        self._greeting_version = API_VERSIONS.api.max_version

    async def dial(self, address: Address, *, attempt: Attempt, suspect_sasl: bool) -> Connection:
        """Return a ready connection, or raise a `KafkaError` that names the address.

        With `suspect_sasl`, a client without SASL first asks whether the listener requires it.
        """
        if not address.host or "\0" in address.host or not 0 < address.port < 2**16:
            raise KafkaConnectionError(
                f"The cluster advertises {str(address)!r:.300}, which cannot be an address; "
                "check the brokers' advertised.listeners"
            )
        name = str(address)
        try:
            async with asyncio.timeout(self._timeout):
                if (target := await self._target(address)) != address:
                    name = f"{address} (at {target}, by address_map)"
                return await self._open(address, target, attempt, suspect_sasl)
        except TimeoutError:
            raise KafkaConnectionError(
                f"{name} did not answer within socket_connection_setup_timeout_ms "
                f"({self._timeout:g} s)"
            ) from None
        except (socket.gaierror, UnicodeError) as error:
            is_final = getattr(error, "errno", None) != socket.EAI_AGAIN
            kind = UnknownHostError if is_final else KafkaConnectionError
            raise kind(f"Cannot resolve the host name of {name}: {error}") from error
        except OSError as error:
            attempt.reach("tcp")
            # asyncio's own words hide the cause, except on Windows, where the errno does.
            is_telling = error.errno and not getattr(error, "winerror", None)
            cause = os.strerror(error.errno or 0) if is_telling else error
            raise KafkaConnectionError(f"Cannot connect to {name}: {cause}") from error

    async def _target(self, address: Address) -> Address:
        """Return where to dial. TLS, Kerberos and messages keep to `address` itself."""
        mapping = self._settings["address_map"] or {}
        try:
            if callable(mapping):
                found = await call_guarded("address_map", mapping, *address)
            else:
                found = mapping.get(str(address).lower())
        except Exception as error:
            raise SettingError(f"address_map raised {error!r} for {address}") from error
        try:
            return address if found is None else as_address(found)
        except ValueError:
            raise SettingError(
                f"address_map must return (host, port) or None, not {found!r:.200}"
            ) from None

    async def _open(
        self, address: Address, target: Address, attempt: Attempt, suspect_sasl: bool
    ) -> Connection:
        context = None
        if self._tls:
            attempt.step = "tls"  # Its files are read first, and may be at fault.
            context = await self._tls.context()
            attempt.step = "name"
        # The deadline of the whole set-up comes first.
        timeout = 2 * self._timeout
        connection = await AddressRace(
            target,
            connect=partial(self._connect, address, target.port),
            greet=partial(self._begin, context, timeout, attempt),
            stagger=min(_STAGGER, self._timeout / 8),
            on_resolved=partial(attempt.reach, "tcp"),
        ).run()
        attempt.reach("sign-in")
        try:
            if self._login is not None:
                await self._login.authenticate(connection)
            elif suspect_sasl:
                await refuse_if_sasl_is_needed(connection, timeout)
        except BaseException:
            connection.close()
            raise
        connection.has_served = False
        return connection

    async def _connect(self, address: Address, port: int, host: str) -> Connection:
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(address, self._settings, self._traffic), host, port
        )
        return connection

    async def _begin(
        self,
        context: ssl.SSLContext | None,
        timeout: float,
        attempt: Attempt,
        connection: Connection,
    ) -> None:
        transport = connection.socket
        if not transport.is_closing():
            self._tune(transport.get_extra_info("socket"))
        if context is not None:
            attempt.reach("tls")
            await tls.start_tls(connection, transport, context, timeout)
        attempt.reach("kafka")
        await self._greet(connection, timeout, attempt)

    def _tune(self, sock: socket.socket) -> None:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # The second is macOS's name for the first.
        if idle := getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None):
            sock.setsockopt(socket.IPPROTO_TCP, idle, _KEEPALIVE_SECONDS)
        for option, size in (
            (socket.SO_SNDBUF, self._settings["send_buffer_bytes"]),
            (socket.SO_RCVBUF, self._settings["receive_buffer_bytes"]),
        ):
            if size != -1:
                sock.setsockopt(socket.SOL_SOCKET, option, size)

    async def _greet(self, connection: Connection, timeout: float, attempt: Attempt) -> None:
        try:
            await self._learn_versions(connection, timeout)
        except KafkaConnectionError as error:
            # In TLS 1.3, the verdict on the client's certificate comes after the handshake.
            if isinstance(connection.lost_to, ssl.SSLError):
                attempt.step = "tls"
                raise tls.explain(connection.lost_to, connection.address) from connection.lost_to
            self._greeting_version = _MODEST_GREETING
            doubt = "wants a client certificate" if uses_tls(self._settings) else "expects TLS"
            raise KafkaConnectionError(
                f"{connection.address} hung up without a word: it is starting or stopping, is not "
                f"Kafka, or {doubt}"
            ) from error

    async def _learn_versions(self, connection: Connection, timeout: float) -> None:
        key, version = API_VERSIONS.api.key, self._greeting_version
        connection.versions = {key: (0, version)}
        response = await connection.send(API_VERSIONS, timeout=timeout)
        while response.error_code == ErrorCode.UNSUPPORTED_VERSION and version > 0:
            # The refusal should list the versions that would do (KIP-511). Everybody knows 0.
            offered = (api.max_version for api in response.api_keys if api.api_key == key)
            version = next((each for each in offered if 0 <= each < version), 0)
            response = await connection.send(API_VERSIONS, timeout=timeout, max_version=version)
        if response.error_code:
            raise BrokerError.from_code(response.error_code, f"Greeting {connection.address}")
        connection.versions = {
            api.api_key: (api.min_version, api.max_version) for api in response.api_keys
        } | {key: (0, version)}
        connection.features = {
            feature.name: feature.max_version_level for feature in response.finalized_features
        }
