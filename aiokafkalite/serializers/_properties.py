"""Reads a registry's settings, as Confluent's Java and Python clients spell them.

No error here quotes a value.
"""

import base64
import re
import ssl
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from .._jaas import jaas_options
from .._oauth import ClientCredentials
from ..errors import ConfigError

T = TypeVar("T")

PREFIX = "schema.registry."
_HEADER = "request.header."
_CLOUD_HEADERS = {
    "bearer.auth.logical.cluster": "target-sr-cluster",
    "bearer.auth.identity.pool.id": "Confluent-Identity-Pool-Id",
}
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")


class RegistryProperties:
    """The registry's lines among those of a client. `used` gathers the names that had an effect.

    A line may have the prefix `schema.registry.`. Those of TLS must, or they are the brokers',
    except in a mapping with a plain `url`, which is all the registry's.
    """

    def __init__(self, config: Mapping[str, object]) -> None:
        if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
            raise ConfigError(
                "from_config takes a mapping of names to values; read a file with load_properties()"
            )
        self.used: set[str] = set()
        self._config = config

    def arguments(self, overrides: Mapping[str, object]) -> dict[str, Any]:
        """Return the arguments of `SchemaRegistry`. What is overridden is not examined."""
        url = overrides.get("url") or self._urls()
        if self._text("proxy.host") or self._text("proxy"):
            raise ConfigError(
                "The registry's proxy settings are not supported: remove them, and set the "
                "environment variable HTTPS_PROXY"
            )
        found: dict[str, object] = {"url": url, "headers": self._headers()}
        if not overrides.keys() & {"basic_auth", "bearer_token"}:
            found |= {"basic_auth": self._basic_auth(), "bearer_token": self._bearer_token()}
        if "ssl_context" not in overrides and "http://" not in str(url).lower():
            found["ssl_context"] = self._ssl_context()
        if "timeout" not in overrides:
            milliseconds = self.value(float, "http.read.timeout.ms")
            found["timeout"] = milliseconds / 1000 if milliseconds else self.value(float, "timeout")
        if "retries" not in overrides:
            found["retries"] = self.value(int, "max.retries")
        if "cache_size" not in overrides:
            found["cache_size"] = self.value(int, "max.schemas.per.subject", "cache.capacity")
        return {**{name: each for name, each in found.items() if each is not None}, **overrides}

    def value(self, kind: type[T], *names: str) -> T | None:
        """Return the first of `names` that is set. As in Java, an empty one is not."""
        for name in names:
            is_brokers = name.startswith("ssl.") and "url" not in self._config
            for key in [PREFIX + name] if is_brokers else [PREFIX + name, name]:
                if key not in self._config:
                    continue
                self.used.add(key)
                value = self._config[key]
                value = value.strip() if isinstance(value, str) else value
                if value is not None and value != "":
                    return _converted(key, value, kind)
        return None

    def _text(self, *names: str) -> str:
        return self.value(str, *names) or ""

    def _urls(self) -> list[str]:
        given: Any = self.value(object, "url")
        if given is None:
            raise ConfigError(f"The configuration has no {PREFIX}url: add the registry's address")
        if isinstance(given, str):
            return [url for url in given.split(",") if url.strip()]
        return list(given) if isinstance(given, list | tuple) else [given]

    def _headers(self) -> dict[str, object]:
        headers: dict[str, object] = {
            header: value for name, header in _CLOUD_HEADERS.items() if (value := self._text(name))
        }
        for key in self._config:
            if (name := key.removeprefix(PREFIX)).startswith(_HEADER):
                headers[name.removeprefix(_HEADER)] = self._text(name)
        return headers

    def _source(self, name: str, known: Collection[str], argument: str) -> str:
        source = self._text(name).upper()
        if source and source not in known:
            raise ConfigError(f"{name} must be one of {', '.join(known)}; or pass {argument}=")
        return source

    def _basic_auth(self) -> tuple[str, str] | None:
        name = "basic.auth.credentials.source"
        source = self._source(name, ("USER_INFO", "URL", "SASL_INHERIT"), "basic_auth")
        if source == "SASL_INHERIT":
            options = self._jaas_options()
            user = self._text("sasl.username") or options.get("username")
            password = self._text("sasl.password") or options.get("password")
            if not (user and password):
                raise ConfigError(f"{name}=SASL_INHERIT needs the brokers' user name and password")
            return user, password
        if source == "URL" or not (source or self._text("basic.auth.user.info")):
            return None
        user, colon, password = self._text("basic.auth.user.info").partition(":")
        if not colon:
            raise ConfigError("basic.auth.user.info must be like KEY:SECRET")
        return user, password

    def _bearer_token(self) -> object:
        name = "bearer.auth.credentials.source"
        known = ("STATIC_TOKEN", "OAUTHBEARER", "SASL_OAUTHBEARER_INHERIT")
        source = self._source(name, known, "bearer_token")
        if source in ("", "STATIC_TOKEN"):
            return self._text("bearer.auth.token") or None
        parts = {
            part: self._text(f"bearer.auth.{part}")
            for part in ("issuer.endpoint.url", "client.id", "client.secret", "scope")
        }
        if source == "SASL_OAUTHBEARER_INHERIT":
            parts = {part: own or self._inherited(part) for part, own in parts.items()}
        if missing := [part for part, value in parts.items() if not value and part != "scope"]:
            raise ConfigError(f"{name}={source} needs bearer.auth.{missing[0]}")
        return ClientCredentials(*parts.values())

    def _inherited(self, part: str) -> str:
        if part == "issuer.endpoint.url":
            return self._text("sasl.oauthbearer.token.endpoint.url")
        names = f"sasl.oauthbearer.{part}", f"sasl.oauthbearer.client.credentials.{part}"
        option = {"client.id": "clientId", "client.secret": "clientSecret"}.get(part, part)
        return self._text(*names) or self._jaas_options().get(option, "")

    def _jaas_options(self) -> dict[str, str]:
        text = self._text("sasl.jaas.config")
        return jaas_options(text) if text else {}

    def _ssl_context(self) -> ssl.SSLContext | None:
        authorities = self._text("ssl.truststore.location", "ssl.ca.location")
        pem = self._text("ssl.truststore.certificates", "ssl.ca.pem")
        chain = self._text("ssl.keystore.location", "ssl.certificate.location")
        if self._text("ssl.keystore.key", "ssl.key.pem"):
            raise ConfigError(
                f"Put the client's key in a PEM file, named in {PREFIX}ssl.keystore.location"
            )
        if not (authorities or pem or chain):
            return None
        self._text("ssl.truststore.type"), self._text("ssl.keystore.type")
        setting = "ssl.truststore.location or ssl.ca.location"
        try:
            # Text from a properties file has lost its line breaks, which OpenSSL insists on.
            data = b"".join(map(base64.b64decode, _CERTIFICATE.findall(pem))) or pem or None
            context = ssl.create_default_context(cafile=authorities or None, cadata=data)
            if chain:
                setting = "ssl.keystore.location or ssl.certificate.location"
                key, password = self._text("ssl.key.location"), self._text("ssl.key.password")
                # With no password at all, OpenSSL would ask at the terminal.
                context.load_cert_chain(chain, key or None, lambda: password)
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(
                f"Cannot load the registry's {setting} ({error}). It must be PEM, so convert a JKS "
                "or PKCS12 store, and give an encrypted key its ssl.key.password"
            ) from None
        return context


def _converted(key: str, value: Any, kind: type[T]) -> T:
    if kind is str and hasattr(value, "__fspath__"):
        value = value.__fspath__()
    try:
        return value if kind is object else msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        expected = {bool: "true or false", str: "text"}.get(kind, "a number")
        raise ConfigError(f"Invalid setting {key}: it must be {expected}") from None
