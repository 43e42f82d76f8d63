"""The settings of TLS and SASL, and the rules between them."""

import os
import re
import ssl
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypedDict, cast

from .._optional import check_installed
from .._protocol.sasl import check_extensions
from ..errors import ConfigError
from .schema import Setting, callable_or_method, fields

Token: TypeAlias = str | tuple[str, Mapping[str, str]]
Path: TypeAlias = str | os.PathLike[str]

FAMILIES = {
    "sasl_oauthbearer_": "OAUTHBEARER",
    "sasl_aws_": "AWS_MSK_IAM",
    "sasl_kerberos_": "GSSAPI",
}
"""How the names of one mechanism's own settings begin."""
_ALTERNATIVES = (
    ("ssl_cafile", "ssl_truststore_location"),
    ("ssl_certfile", "ssl_certdata", "ssl_keystore_location"),
    ("ssl_keyfile", "ssl_keydata", "ssl_keystore_location"),
    ("sasl_oauthbearer_assertion_private_key_file", "sasl_oauthbearer_assertion_private_key_pem"),
)
_COMPANIONS = {
    "ssl_keyfile": ("ssl_certfile", "ssl_certdata"),
    "ssl_keydata": ("ssl_certfile", "ssl_certdata"),
    "ssl_key_password": ("ssl_certfile", "ssl_certdata", "ssl_keystore_location"),
    "ssl_keystore_password": ("ssl_keystore_location",),
    "ssl_truststore_password": ("ssl_truststore_location",),
    "sasl_aws_role_session_name": ("sasl_aws_role_arn",),
}
"""Each is of no use without one of these."""


class TokenSource(Protocol):
    """The shape of aiokafka's token providers, which may also have `extensions()`."""

    def token(self) -> str | Awaitable[str]: ...


def _path(value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path or "-----BEGIN" in path:
        raise ValueError("it must be the path of a PEM file or the like, and not the file's text")
    return path


def _context(value: object) -> object:
    if not isinstance(value, ssl.SSLContext) and not callable(value):
        raise ValueError("it must be an ssl.SSLContext, or a callable that returns one")
    return value


def _credential(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("it must be a str that is not empty and has no NUL")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("it must be valid Unicode") from None
    return value


def _region(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[a-z]+(-[a-z0-9]+)+", value):
        raise ValueError("it must be a region like 'eu-west-1'")
    return value


class SecuritySettings(TypedDict, total=False):
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
        Setting("PLAINTEXT", "What the brokers' listener expects: TLS, SASL, both or neither."),
    ]
    ssl_cafile: Annotated[
        Path | None,
        Setting(
            None,
            "A PEM file of the certificate authorities (CAs) to trust. If unset, the system's CAs "
            "are trusted.",
            parse=_path,
        ),
    ]
    ssl_cadata: Annotated[str | None, Setting(None, "The CAs to trust, as PEM text.")]
    ssl_certfile: Annotated[
        Path | None,
        Setting(None, "A PEM file of the client's certificate chain, for mutual TLS.", parse=_path),
    ]
    ssl_keyfile: Annotated[
        Path | None,
        Setting(
            None,
            "A PEM file of the client's private key, unless `ssl_certfile` holds that too.",
            parse=_path,
        ),
    ]
    ssl_key_password: Annotated[
        str | None,
        Setting(
            None,
            "The password of the client's private key, if that is encrypted.",
            parse=_credential,
            secret=True,
        ),
    ]
    ssl_certdata: Annotated[
        str | None,
        Setting(
            None,
            "The client's certificate chain as PEM text, in place of `ssl_certfile`.",
            parse=_credential,
            secret=True,
        ),
    ]
    ssl_keydata: Annotated[
        str | None,
        Setting(
            None,
            "The client's private key as PEM text, in place of `ssl_keyfile`.",
            parse=_credential,
            secret=True,
        ),
    ]
    ssl_keystore_location: Annotated[
        Path | None,
        Setting(
            None,
            "A PKCS12 keystore with the client's key and certificate chain, in place of PEM.",
            parse=_path,
        ),
    ]
    ssl_keystore_password: Annotated[
        str | None, Setting(None, "The password of the keystore.", parse=_credential, secret=True)
    ]
    ssl_truststore_location: Annotated[
        Path | None, Setting(None, "A PKCS12 truststore, in place of `ssl_cafile`.", parse=_path)
    ]
    ssl_truststore_password: Annotated[
        str | None, Setting(None, "The password of the truststore.", parse=_credential, secret=True)
    ]
    ssl_check_hostname: Annotated[
        bool, Setting(True, "Whether a broker's certificate must match its host name.")
    ]
    ssl_context: Annotated[
        ssl.SSLContext | Callable[[], ssl.SSLContext | Awaitable[ssl.SSLContext]] | None,
        Setting(
            None,
            "An `ssl.SSLContext` to use in place of the other `ssl_` settings, or a function that "
            "returns one for each new connection.",
            parse=_context,
            secret=True,
        ),
    ]
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI"]
        | None,
        Setting(
            None,
            "The SASL mechanism. If unset, it is inferred from the other `sasl_` settings, and is "
            "otherwise 'PLAIN'.",
        ),
    ]
    sasl_username: Annotated[
        str | None, Setting(None, "The user name for PLAIN and SCRAM.", parse=_credential)
    ]
    sasl_password: Annotated[
        str | None,
        Setting(None, "The password for PLAIN and SCRAM.", parse=_credential, secret=True),
    ]
    sasl_oauth_token_provider: Annotated[
        Callable[[], Token | Awaitable[Token]] | TokenSource | None,
        Setting(
            None,
            "A function that returns the token for OAUTHBEARER, or `(token, extensions)`. It is "
            "called for each authentication.",
            parse=callable_or_method("token"),
            secret=True,
        ),
    ]
    sasl_oauth_extensions: Annotated[
        Mapping[str, str] | None,
        Setting(
            None,
            "The SASL extensions to send with every token.",
            parse=check_extensions,
            secret=True,
        ),
    ]
    sasl_oauthbearer_token_endpoint_url: Annotated[
        str | None,
        Setting(
            None,
            "The URL to fetch tokens from, in place of a token provider. A `file:` URL names a "
            "file that holds the token.",
            parse=_credential,
            secret=True,
        ),
    ]
    sasl_oauthbearer_client_id: Annotated[
        str | None, Setting(None, "The client id at the token endpoint.", parse=_credential)
    ]
    sasl_oauthbearer_client_secret: Annotated[
        str | None,
        Setting(None, "The client secret at the token endpoint.", parse=_credential, secret=True),
    ]
    sasl_oauthbearer_scope: Annotated[
        str | None, Setting(None, "The scopes to ask for, separated by spaces.", parse=_credential)
    ]
    sasl_oauthbearer_header_urlencode: Annotated[
        bool, Setting(False, "Whether to URL-encode the client id, the secret and the scope.")
    ]
    sasl_oauthbearer_grant_type: Annotated[
        Literal["client_credentials", "urn:ietf:params:oauth:grant-type:jwt-bearer"],
        Setting("client_credentials", "The OAuth grant type to use at the token endpoint."),
    ]
    sasl_oauthbearer_truststore_location: Annotated[
        Path | None,
        Setting(
            None,
            "A PEM or PKCS12 file of the CAs to trust for the token endpoint. If unset, the "
            "system's CAs are trusted.",
            parse=_path,
        ),
    ]
    sasl_oauthbearer_truststore_password: Annotated[
        str | None,
        Setting(
            None, "The password of the token endpoint's truststore.", parse=_credential, secret=True
        ),
    ]
    sasl_oauthbearer_cadata: Annotated[
        str | None, Setting(None, "The CAs to trust for the token endpoint, as PEM text.")
    ]
    sasl_oauthbearer_assertion_file: Annotated[
        Path | None,
        Setting(
            None, "A file with a signed JWT to send in place of the client secret.", parse=_path
        ),
    ]
    sasl_oauthbearer_assertion_private_key_file: Annotated[
        Path | None,
        Setting(
            None,
            "A PEM file of the private key with which the client signs its own JWT, in place of "
            "an assertion file.",
            parse=_path,
        ),
    ]
    sasl_oauthbearer_assertion_private_key_pem: Annotated[
        str | None,
        Setting(None, "The key that signs the JWT, as PEM text.", parse=_credential, secret=True),
    ]
    sasl_oauthbearer_assertion_private_key_passphrase: Annotated[
        str | None,
        Setting(
            None, "The password of the key that signs the JWT.", parse=_credential, secret=True
        ),
    ]
    sasl_oauthbearer_assertion_algorithm: Annotated[
        Literal["RS256", "ES256"], Setting("RS256", "The algorithm that signs the JWT.")
    ]
    sasl_oauthbearer_assertion_template_file: Annotated[
        Path | None,
        Setting(
            None,
            "A JSON file with a `header` and a `payload` for the JWT. Its `aud`, `iss` and `sub` "
            "override the settings for those claims.",
            parse=_path,
        ),
    ]
    sasl_oauthbearer_assertion_claim_aud: Annotated[
        str | None, Setting(None, "The JWT's audience.")
    ]
    sasl_oauthbearer_assertion_claim_iss: Annotated[str | None, Setting(None, "The JWT's issuer.")]
    sasl_oauthbearer_assertion_claim_sub: Annotated[str | None, Setting(None, "The JWT's subject.")]
    sasl_oauthbearer_assertion_claim_exp_seconds: Annotated[
        int, Setting(300, "How long the JWT is valid.")
    ]
    sasl_oauthbearer_assertion_claim_nbf_seconds: Annotated[
        int, Setting(60, "How many seconds before its signing the JWT becomes valid.")
    ]
    sasl_oauthbearer_assertion_claim_jti_include: Annotated[
        bool, Setting(False, "Whether the JWT gets a random id, as its `jti` claim.")
    ]
    sasl_aws_region: Annotated[
        str | None,
        Setting(
            None,
            "The MSK cluster's region. If unset, it is taken from the brokers' host names or your "
            "AWS configuration.",
            parse=_region,
        ),
    ]
    sasl_aws_profile: Annotated[
        str | None, Setting(None, "The AWS profile to take credentials from.", parse=_credential)
    ]
    sasl_aws_role_arn: Annotated[
        str | None,
        Setting(None, "An IAM role to assume with the AWS credentials.", parse=_credential),
    ]
    sasl_aws_role_session_name: Annotated[
        str | None,
        Setting(None, "The session name to use for the assumed role.", parse=_credential),
    ]
    sasl_kerberos_service_name: Annotated[
        str,
        Setting(
            "kafka",
            "The service name in the brokers' principals, which are `SERVICE/HOST`.",
            parse=_credential,
        ),
    ]
    sasl_kerberos_domain_name: Annotated[
        str | None,
        Setting(
            None,
            "The host part of the brokers' principals. If unset, each broker's host name is used.",
            parse=_credential,
        ),
    ]
    sasl_kerberos_principal: Annotated[
        str | None,
        Setting(
            None,
            "The client's principal. If unset, the first one in the keytab or the ticket cache is "
            "used.",
            parse=_credential,
        ),
    ]
    sasl_kerberos_keytab: Annotated[
        Path | None,
        Setting(
            None, "The keytab to get tickets with. If unset, the ticket cache is used.", parse=_path
        ),
    ]
    sasl_kerberos_ticket_cache: Annotated[
        Path | None,
        Setting(
            None,
            "The ticket cache to read. If unset, it is the one that `kinit` fills.",
            parse=_path,
        ),
    ]


class Secrets(dict[str, Any]):
    """The secret settings. Kept apart, they reach neither users' hooks nor a dump of variables."""

    def __repr__(self) -> str:
        return "Secrets(...)"


def take_secrets(settings: SecuritySettings) -> Secrets:
    """Move the secret settings out of `settings`."""
    names = [name for name, field in fields(SecuritySettings).items() if field.setting.secret]
    by_name = cast("dict[str, Any]", settings)
    return Secrets({name: by_name.pop(name) for name in names})


def uses_tls(settings: SecuritySettings) -> bool:
    return settings["security_protocol"].endswith("SSL")


def reconcile(settings: SecuritySettings) -> None:
    """Settle the mechanism, and refuse what would be passed over and so leave the user exposed."""
    chosen = [
        name
        for name, field in fields(SecuritySettings).items()
        if settings.get(name) != field.setting.default
    ]
    tls = [name for name in chosen if name.startswith("ssl_")]
    sasl = [name for name in chosen if name.startswith("sasl_")]
    protocol = settings["security_protocol"]
    if protocol.startswith("SASL"):
        _reconcile_sasl(settings, sasl)
    else:
        _refuse(sasl, f"with security_protocol={protocol!r}; use 'SASL_SSL' or 'SASL_PLAINTEXT'")
    if not uses_tls(settings):
        _refuse(tls, f"with security_protocol={protocol!r}; use 'SSL' or 'SASL_SSL'")
    elif "ssl_context" in tls:
        _refuse({*tls} - {"ssl_context"}, "beside ssl_context; set up the context itself")
    for names in _ALTERNATIVES:
        if len(both := [name for name in names if name in chosen]) > 1:
            _refuse(both, "together; choose one")
    for name in chosen:
        if name in _COMPANIONS and not {*_COMPANIONS[name]} & {*chosen}:
            _refuse([name], f"without {' or '.join(_COMPANIONS[name])}")


def mechanism_of(name: str) -> str | None:
    """Return the only mechanism that uses the setting `name`, if there is one."""
    if name.startswith("sasl_oauth_"):
        return "OAUTHBEARER"
    return next((each for prefix, each in FAMILIES.items() if name.startswith(prefix)), None)


def replaces(given: Collection[str], name: str) -> bool:
    """Tell whether one of the settings `given` stands in the place of `name`."""
    return any(name in names and not {*names}.isdisjoint(given) for names in _ALTERNATIVES)


def _reconcile_sasl(settings: SecuritySettings, chosen: Collection[str]) -> None:
    implied: Any = next(filter(None, map(mechanism_of, chosen)), "PLAIN")
    mechanism = settings["sasl_mechanism"] = settings["sasl_mechanism"] or implied
    own = [name for name in chosen if mechanism_of(name) == mechanism]
    if mechanism not in FAMILIES.values():
        own = ["sasl_username", "sasl_password"]
        if missing := [name for name in own if name not in chosen]:
            raise ConfigError(f"sasl_mechanism={mechanism!r} needs {' and '.join(missing)}")
    elif mechanism == "OAUTHBEARER":
        _check_token_source(settings, own)
    _refuse({*chosen} - {*own, "sasl_mechanism"}, f"with sasl_mechanism={mechanism!r}")
    if mechanism == "AWS_MSK_IAM":
        check_installed("aws_msk_iam_sasl_signer", "aws")
    elif mechanism == "GSSAPI":
        check_installed("gssapi", "kerberos")


def _check_token_source(settings: SecuritySettings, chosen: Collection[str]) -> None:
    if "sasl_oauth_token_provider" in chosen:
        for_endpoint = [name for name in chosen if name.startswith("sasl_oauthbearer_")]
        _refuse(for_endpoint, "beside sasl_oauth_token_provider, which gets the tokens itself")
    elif "sasl_oauthbearer_token_endpoint_url" in chosen:
        from .._oauth.options import read_options  # Few programs need it.

        read_options(settings)
    else:
        raise ConfigError(
            "sasl_mechanism='OAUTHBEARER' needs sasl_oauth_token_provider, or "
            "sasl_oauthbearer_token_endpoint_url"
        )


def _refuse(names: Collection[str], reason: str) -> None:
    if names:
        raise ConfigError(f"{' and '.join(sorted(names))} cannot be set {reason}")
