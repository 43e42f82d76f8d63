"""Reads a registry's settings, as Confluent's Java and Python clients spell them.

No error here quotes a value.
"""

import re
import ssl
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from .._jaas import jaas_options, read_jaas
from .._oauth.tokens import TokenCache
from ..errors import ConfigError

T = TypeVar("T")

PREFIX = "schema.registry."
_HEADER = "request.header."
_CLOUD_HEADERS = {
    "bearer.auth.logical.cluster": "target-sr-cluster",
    "bearer.auth.identity.pool.id": "Confluent-Identity-Pool-Id",
}
_ENDPOINT_SETTINGS = {
    "bearer.auth.issuer.endpoint.url": "sasl_oauthbearer_token_endpoint_url",
    "bearer.auth.client.id": "sasl_oauthbearer_client_id",
    "bearer.auth.client.secret": "sasl_oauthbearer_client_secret",
    "bearer.auth.scope": "sasl_oauthbearer_scope",
}
_BEARER_SOURCE, _INHERIT = "bearer.auth.credentials.source", "SASL_OAUTHBEARER_INHERIT"
_TLS_SETTING = re.compile(r"\bssl_(?:key|keystore|truststore)_(?:password|location)\b")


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
        if self._text(_BEARER_SOURCE).upper() == _INHERIT and (pool := self._brokers_pool()):
            headers.setdefault(_CLOUD_HEADERS["bearer.auth.identity.pool.id"], pool)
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
        # Imported here, since few programs need them.
        from .._oauth.endpoint import TokenEndpoint
        from .._oauth.options import read_options

        known = ("STATIC_TOKEN", "OAUTHBEARER", _INHERIT)
        source = self._source(_BEARER_SOURCE, known, "bearer_token")
        if source in ("", "STATIC_TOKEN"):
            return self._text("bearer.auth.token") or None
        settings = self._brokers_endpoint() if source == _INHERIT else {}
        for key, name in _ENDPOINT_SETTINGS.items():
            settings[name] = self._text(key) or settings.get(name)
        needed = list(_ENDPOINT_SETTINGS)[: 1 if source == _INHERIT else 3]
        if missing := [key for key in needed if not settings[_ENDPOINT_SETTINGS[key]]]:
            raise ConfigError(f"{_BEARER_SOURCE}={source} needs {missing[0]}")
        return TokenCache(TokenEndpoint(read_options(settings)).fetch)

    def _brokers_endpoint(self) -> dict[str, object]:
        from .._oauth import options

        jaas = self._text("sasl.jaas.config")
        settings = read_jaas(jaas, has_mechanism=True)[0] if jaas else {}
        names = options.JAVA_NAMES | options.LIBRDKAFKA_NAMES
        for key in self._config:
            name = names.get(key) or key.replace(".", "_")
            if name.startswith(options.PREFIX) and (value := self.value(object, key)) is not None:
                text = str(value)
                settings[name] = options.GRANT_TYPES.get(text.lower(), text)
        return settings

    def _brokers_pool(self) -> str | None:
        """The identity pool is the brokers' too. The logical cluster is the registry's own."""
        listed = re.search(r"\bidentityPoolId=([^,\s]+)", self._text("sasl.oauthbearer.extensions"))
        return listed[1] if listed else self._jaas_options().get("extension_identityPoolId")

    def _jaas_options(self) -> dict[str, str]:
        text = self._text("sasl.jaas.config")
        return jaas_options(text) if text else {}

    def _ssl_context(self) -> ssl.SSLContext | None:
        from .._certificates import CertificateError, add_authorities, add_identity, add_keystore

        def given(*names: str) -> str | None:
            return self._text(*names) or None

        authorities = given("ssl.truststore.location", "ssl.ca.location")
        pem = given("ssl.truststore.certificates", "ssl.ca.pem")
        keystore, password = given("ssl.keystore.location"), given("ssl.key.password")
        chain = (
            given("ssl.certificate.location"),
            given("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        )
        key = given("ssl.key.location"), given("ssl.keystore.key", "ssl.key.pem")
        if any(key) and not any(chain):
            raise ConfigError("The registry's key needs its certificate, as text or in a PEM file")
        if not (authorities or pem or keystore or any(chain)):
            return None
        given("ssl.truststore.type"), given("ssl.keystore.type")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            store_password = given("ssl.truststore.password")
            add_authorities(context, "ssl_truststore_location", authorities, store_password, pem)
            if keystore:
                store_password = given("ssl.keystore.password")
                add_keystore(context, "ssl_keystore_location", keystore, store_password, password)
            elif any(chain):
                add_identity(context, chain, key, password)
        except CertificateError as error:
            cause = _TLS_SETTING.sub(lambda name: name[0].replace("_", "."), str(error))
            raise ConfigError(f"Cannot set up TLS for the registry. {cause}") from None
        return context


def _converted(key: str, value: Any, kind: type[T]) -> T:
    if kind is str and hasattr(value, "__fspath__"):
        value = value.__fspath__()
    try:
        return value if kind is object else msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        expected = {bool: "true or false", str: "text"}.get(kind, "a number")
        raise ConfigError(f"Invalid setting {key}: it must be {expected}") from None
