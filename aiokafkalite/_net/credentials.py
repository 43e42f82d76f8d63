"""Gets what a new connection identifies itself with. It is asked each time, so it can rotate.

What only some clients need is imported when they need it.
"""

import asyncio
import hashlib
import inspect
import itertools
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from .._config.client import ClientSettings
from .._config.security import Secrets
from .._oauth.tokens import TokenCache, TokenError
from .._protocol.sasl import Mechanism, OAuthBearer, Plain, Scram, check_extensions
from .._runtime.host import Host
from .._runtime.waiting import now
from ..errors import AuthenticationError, ConfigError, KafkaConnectionError, KafkaError

_DIGESTS = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
_PROVIDER = "sasl_oauth_token_provider"
_FILES = (
    "ssl_cafile",
    "ssl_truststore_location",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_keystore_location",
)


class CredentialsError(KafkaConnectionError):
    """There is nothing to present. In a running client that may pass, as during a rotation."""

    at_start: ClassVar[type[KafkaError]] = AuthenticationError
    """What `start()` raises instead, since then it is most likely a mistake."""


class SettingError(CredentialsError):
    """A file or a function that a setting names is at fault."""

    at_start = ConfigError


class TlsCredentials:
    def __init__(self, settings: ClientSettings, secrets: Secrets) -> None:
        self._settings = settings
        self._secrets = secrets
        self._lock = asyncio.Lock()
        self._loaded: tuple[list[bytes], ssl.SSLContext] | None = None

    async def context(self) -> ssl.SSLContext:
        context = self._secrets["ssl_context"]
        async with self._lock:
            if context is None:
                return await asyncio.to_thread(self._context_from_files)
            if callable(context):
                context = await _ask("ssl_context", context)
        if not isinstance(context, ssl.SSLContext) or context.protocol == ssl.PROTOCOL_TLS_SERVER:
            raise SettingError(
                "ssl_context must give an ssl.SSLContext for clients, as "
                "ssl.create_default_context() does"
            )
        return context

    def _context_from_files(self) -> ssl.SSLContext:
        """Reading the files is quick, and building a context slow: do that only on a change."""
        from .._certificates import CertificateError, read

        paths = {name: str(path) for name in _FILES if (path := self._settings.get(name))}
        try:
            digests = [
                hashlib.sha256(read(name, path)).digest()
                for name, path in paths.items()
                if not Path(path).is_dir()
            ]
            if self._loaded is None or self._loaded[0] != digests:
                self._loaded = digests, self._build(paths)
        except CertificateError as error:
            raise SettingError(str(error)) from None
        return self._loaded[1]

    def _build(self, paths: dict[str, str]) -> ssl.SSLContext:
        from .._certificates import add_authorities, add_identity, add_keystore

        settings, secrets = self._settings, self._secrets
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = settings["ssl_check_hostname"]
        trusted = "ssl_cafile" if "ssl_cafile" in paths else "ssl_truststore_location"
        store = paths.get(trusted), secrets["ssl_truststore_password"]
        add_authorities(context, trusted, *store, settings["ssl_cadata"])
        chain = paths.get("ssl_certfile"), secrets["ssl_certdata"]
        key, password = (paths.get("ssl_keyfile"), secrets["ssl_keydata"]), "ssl_key_password"
        if keystore := paths.get(name := "ssl_keystore_location"):
            add_keystore(
                context, name, keystore, secrets["ssl_keystore_password"], secrets[password]
            )
        elif any(chain):
            add_identity(context, chain, key, secrets[password])
        return context


class SaslCredentials:
    def __init__(self, settings: ClientSettings, secrets: Secrets, host: Host) -> None:
        self._settings = settings
        self._secrets = secrets
        self._host = host
        self._timeout = settings["socket_connection_setup_timeout_ms"] / 1000
        # One call at a time, so that a provider can cache its answer without a lock of its own.
        self._lock = asyncio.Lock()
        self._with_password: Mechanism | None = None
        self._tokens: TokenCache | None = None
        self._is_kept_fresh = False
        self._silence = f"{_PROVIDER} gave no token"
        self.suspects = "the token and its extensions"
        """What to check if a broker refuses."""
        name = settings["sasl_mechanism"] or ""
        if (username := settings["sasl_username"]) is not None:
            digest, password = _DIGESTS.get(name), secrets["sasl_password"]
            self._with_password = (
                Scram(digest, username, password) if digest else Plain(username, password)
            )
            self.suspects = "sasl_username and sasl_password"
        elif name == "GSSAPI":
            self._silence = "Kerberos's KDC gave no ticket"
            self.suspects = "sasl_kerberos_service_name, the principal and the clocks"
        elif name == "AWS_MSK_IAM":
            from .aws import MskSigner

            self._tokens = TokenCache(MskSigner(settings).fetch)
            self._silence = "AWS's signer found no credentials"
            self.suspects = "the region, and that the IAM policy allows kafka-cluster:Connect"
        elif secrets[_PROVIDER] is None:
            from .._oauth.endpoint import TokenEndpoint
            from .._oauth.options import read_options

            options = read_options({**settings, **secrets})
            self._tokens = TokenCache(TokenEndpoint(options, 0.7 * self._timeout).fetch)
            self._silence = "The token endpoint gave no token"
            self.suspects = "the scope, the extensions, and the audience that the broker expects"

    async def mechanism(self, broker: str) -> Mechanism:
        """Return what signs in to the broker with the host name `broker`, once."""
        if self._with_password is not None:
            return self._with_password
        try:
            # Ahead of the deadline of the whole set-up, which would blame the broker.
            async with asyncio.timeout(0.9 * self._timeout):
                if self._tokens is not None:
                    return await self._with_own_token(self._tokens)
                async with self._lock:
                    if self._settings["sasl_mechanism"] == "GSSAPI":
                        return await asyncio.to_thread(self._with_ticket, broker)
                    return await self._with_provider()
        except TimeoutError:
            raise CredentialsError(
                f"{self._silence} within socket_connection_setup_timeout_ms"
            ) from None

    def note_refusal(self) -> None:
        if self._tokens is not None:
            self._tokens.doubt()

    def _with_ticket(self, broker: str) -> Mechanism:
        from . import kerberos

        try:
            return kerberos.begin(self._settings, broker)
        except kerberos.TicketError as error:
            raise CredentialsError(str(error)) from None

    async def _with_own_token(self, tokens: TokenCache) -> Mechanism:
        give_up_at = now() + self._timeout / 2
        for attempt in itertools.count():
            try:
                token = await tokens()
                break
            except TokenError as error:
                pause = min(0.1 * 2**attempt, 1)
                if not error.retriable or now() + pause > give_up_at:
                    raise CredentialsError(str(error)) from None
            await asyncio.sleep(pause)
        if not self._is_kept_fresh:
            self._is_kept_fresh = True
            self._host.spawn(tokens.keep_fresh)
        return self._bearer(token, {}, "The token endpoint gave what no broker takes")

    async def _with_provider(self) -> Mechanism:
        provider = self._secrets[_PROVIDER]
        token = await _ask(_PROVIDER, getattr(provider, "token", provider))
        extensions: object = {}
        if isinstance(token, tuple) and len(token) == 2:
            token, extensions = token
        elif hasattr(provider, "extensions"):
            extensions = await _ask(_PROVIDER, provider.extensions) or {}
        blame = f"{_PROVIDER} must return a token or (token, extensions)"
        return self._bearer(token, extensions, blame)

    def _bearer(self, token: object, extensions: object, blame: str) -> Mechanism:
        try:
            constant = self._secrets["sasl_oauth_extensions"] or {}
            return OAuthBearer(token, constant | check_extensions(extensions))
        except ValueError as error:
            raise CredentialsError(f"{blame}: {error}") from None


async def _ask(setting: str, source: Callable[[], Any]) -> Any:
    """A plain function runs in a thread: it may read files or call an identity provider."""
    try:
        is_async = inspect.iscoroutinefunction(source)
        result = source() if is_async else await asyncio.to_thread(source)
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        # Its own words may hold a secret, so they stay out of the message, which is logged.
        raise CredentialsError(f"{setting} raised {type(error).__name__}") from error
