"""Gets what a new connection identifies itself with. It is asked each time, so it can rotate."""

import asyncio
import base64
import hashlib
import inspect
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from .._config.security import Secrets, SecuritySettings
from .._protocol.sasl import Mechanism, OAuthBearer, Plain, Scram, check_extensions
from ..errors import AuthenticationError, ConfigError, KafkaConnectionError, KafkaError

_DIGESTS = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
_FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile")
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


class CredentialsError(KafkaConnectionError):
    """There is nothing to present. In a running client that may pass, as during a rotation."""

    at_start: ClassVar[type[KafkaError]] = AuthenticationError
    """What `start()` raises instead, since then it is most likely a mistake."""


class TlsFilesError(CredentialsError):
    at_start = ConfigError


class Credentials:
    def __init__(self, settings: SecuritySettings, secrets: Secrets) -> None:
        self._settings = settings
        self._secrets = secrets
        # One call at a time, so that a provider can cache its answer without a lock of its own.
        self._lock = asyncio.Lock()
        self._loaded: tuple[list[bytes], ssl.SSLContext] | None = None
        self._with_password: Mechanism | None = None
        if (username := settings["sasl_username"]) is not None:
            digest = _DIGESTS.get(settings["sasl_mechanism"] or "")
            password = secrets["sasl_password"]
            self._with_password = (
                Scram(digest, username, password) if digest else Plain(username, password)
            )

    async def tls_context(self) -> ssl.SSLContext:
        context = self._secrets["ssl_context"]
        if context is None:
            async with self._lock:
                return await asyncio.to_thread(self._context_from_files)
        if callable(context):
            context = await self._ask("ssl_context", context)
        if not isinstance(context, ssl.SSLContext) or context.protocol == ssl.PROTOCOL_TLS_SERVER:
            raise TlsFilesError(
                "ssl_context must give an ssl.SSLContext for clients, as "
                "ssl.create_default_context() does"
            )
        return context

    async def mechanism(self) -> Mechanism:
        if self._with_password is not None:
            return self._with_password
        name = "sasl_oauth_token_provider"
        provider = self._secrets[name]
        token = await self._ask(name, getattr(provider, "token", provider))
        extensions: object = {}
        if isinstance(token, tuple) and len(token) == 2:
            token, extensions = token
        elif hasattr(provider, "extensions"):
            extensions = await self._ask(name, provider.extensions) or {}
        try:
            constant = self._secrets["sasl_oauth_extensions"] or {}
            return OAuthBearer(token, constant | check_extensions(extensions))
        except ValueError as error:
            raise CredentialsError(
                f"{name} must return a token or (token, extensions): {error}"
            ) from None

    async def _ask(self, setting: str, source: Callable[[], Any]) -> Any:
        """A plain function runs in a thread: it may read files or call an identity provider."""
        try:
            async with self._lock:
                is_async = inspect.iscoroutinefunction(source)
                result = source() if is_async else await asyncio.to_thread(source)
                return await result if inspect.isawaitable(result) else result
        except Exception as error:
            # Its own words may hold a secret, so they stay out of the message, which is logged.
            raise CredentialsError(f"{setting} raised {type(error).__name__}") from error

    def _context_from_files(self) -> ssl.SSLContext:
        """Reading the files is quick, and building a context slow: do that only on a change."""
        digests = [_digest(name, self._settings.get(name)) for name in _FILES]
        if self._loaded is None or self._loaded[0] != digests:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = self._settings["ssl_check_hostname"]
            self._load_authorities(context)
            self._load_identity(context)
            self._loaded = digests, context
        return self._loaded[1]

    def _load_authorities(self, context: ssl.SSLContext) -> None:
        path, text = self._settings["ssl_cafile"], self._settings["ssl_cadata"]
        if path is None and text is None:
            context.load_default_certs()
            return
        try:
            # Text from a properties file has lost its line breaks, which OpenSSL insists on.
            data = None if text is None else b"".join(map(base64.b64decode, _PEM.findall(text)))
            if path is not None and Path(path).is_dir():
                context.load_verify_locations(capath=path, cadata=data)
            else:
                context.load_verify_locations(cafile=path, cadata=data)
        except (OSError, ValueError) as error:
            source = f"ssl_cafile {path!r}" if path else "ssl_cadata"
            raise TlsFilesError(f"{source} holds no certificate in PEM form: {error}") from None

    def _load_identity(self, context: ssl.SSLContext) -> None:
        chain, key = self._settings["ssl_certfile"], self._settings["ssl_keyfile"]
        if chain is None:
            return
        try:
            context.load_cert_chain(chain, key, self._secrets["ssl_key_password"] or _no_password)
        except (OSError, ValueError) as error:
            raise TlsFilesError(
                f"Cannot load ssl_certfile {chain!r} with the key in {key or chain!r}: both must "
                f"be PEM and belong together, and any ssl_key_password be right ({error})"
            ) from None


def _digest(setting: str, path: Any) -> bytes:
    try:
        if path is None or (setting == "ssl_cafile" and Path(path).is_dir()):
            return b""
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError as error:
        raise TlsFilesError(f"Cannot read {setting} {path!r}: {error.strerror}") from None


def _no_password() -> NoReturn:
    """Without this, OpenSSL would ask at the terminal."""
    raise TlsFilesError("The client's private key is encrypted; set ssl_key_password")
