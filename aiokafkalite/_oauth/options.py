"""The settings of a token endpoint, under every name that they have. No error quotes a value."""

from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from .._optional import check_installed
from ..errors import ConfigError

PREFIX = "sasl_oauthbearer_"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"

JAVA_NAMES = {
    "sasl.oauthbearer.client.credentials.client.id": "sasl_oauthbearer_client_id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl_oauthbearer_client_secret",
    "sasl.oauthbearer.jwt.retriever.class": "sasl_oauthbearer_grant_type",
}
LIBRDKAFKA_NAMES = {
    "https.ca.location": "sasl_oauthbearer_truststore_location",
    "https.ca.pem": "sasl_oauthbearer_cadata",
    "sasl.oauthbearer.assertion.jwt.template.file": "sasl_oauthbearer_assertion_template_file",
}
_RETRIEVER = "org.apache.kafka.common.security.oauthbearer.{}jwtretriever"
GRANT_TYPES = {
    _RETRIEVER.format("jwtbearer"): JWT_BEARER,
    _RETRIEVER.format("clientcredentials"): "client_credentials",
    _RETRIEVER.format("default"): "client_credentials",
    _RETRIEVER.format("file"): "client_credentials",
}
"""What Java's classes, in lower case, stand for."""


class Options(msgspec.Struct, frozen=True, rename=lambda name: PREFIX + name):
    """`_config/security.py` says what each one means."""

    token_endpoint_url: str
    client_id: str = ""
    client_secret: str = ""
    scope: str = ""
    header_urlencode: bool = False
    grant_type: str = "client_credentials"
    truststore_location: str | None = None
    truststore_password: str | None = None
    cadata: str | None = None
    assertion_file: str = ""
    assertion_private_key_file: str = ""
    assertion_private_key_pem: str = ""
    assertion_private_key_passphrase: str = ""
    assertion_algorithm: Literal["RS256", "ES256"] = "RS256"
    assertion_template_file: str = ""
    assertion_claim_aud: str = ""
    assertion_claim_iss: str = ""
    assertion_claim_sub: str = ""
    assertion_claim_exp_seconds: int = 300
    assertion_claim_nbf_seconds: int = 60
    assertion_claim_jti_include: bool = False

    def __repr__(self) -> str:
        return "Options(...)"

    @property
    def is_file(self) -> bool:
        return self.token_endpoint_url.startswith("file:")

    @property
    def uses_assertion(self) -> bool:
        """As in Java, a key beside a secret is used only if it is given an issuer (KIP-1258)."""
        has_key = self.assertion_private_key_file or self.assertion_private_key_pem
        is_wanted = self.grant_type == JWT_BEARER or self.assertion_claim_iss
        return bool(self.assertion_file or (has_key and (is_wanted or not self.client_secret)))


def read_options(settings: Mapping[str, object]) -> Options:
    """Pick the options out of `settings`, and refuse those with which no token could be had."""
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        options = msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"Invalid setting for the token endpoint: {error}") from None
    if options.is_file and not options.client_secret:
        return options
    _check_url(options.token_endpoint_url)
    if not options.uses_assertion:
        assertion = f"{PREFIX}assertion_private_key_file or {PREFIX}assertion_file"
        if options.grant_type == JWT_BEARER:
            raise ConfigError(f"The grant type jwt-bearer needs {assertion}")
        if not (options.client_id and options.client_secret):
            raise ConfigError(
                f"The token endpoint needs {PREFIX}client_id and {PREFIX}client_secret, or else "
                f"{assertion}"
            )
    check_installed("httpx", "oauth")
    if options.uses_assertion and not options.assertion_file:
        check_installed("joserfc", "oauth")
    return options


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in parts.netloc or not url.isprintable():
        raise ConfigError("The URL of the token endpoint must be like https://host/token")
