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
        Setting(None, "A PEM file of the authorities to trust. Unset, the system's.", parse=_path),
    ]
    ssl_cadata: Annotated[str | None, Setting(None, "Authorities to trust, as PEM text.")]
    ssl_certfile: Annotated[
        Path | None,
        Setting(None, "A PEM file of the client's certificate chain, for mutual TLS.", parse=_path),
    ]
    ssl_keyfile: Annotated[
        Path | None,
        Setting(None, "A PEM file of its key, unless `ssl_certfile` holds that too.", parse=_path),
    ]
    ssl_key_password: Annotated[
        str | None,
        Setting(None, "The password of an encrypted key.", parse=_credential, secret=True),
    ]
    ssl_certdata: Annotated[
        str | None,
        Setting(
            None,
            "In place of `ssl_certfile`, the chain as PEM text.",
            parse=_credential,
            secret=True,
        ),
    ]
    ssl_keydata: Annotated[
        str | None,
        Setting(
            None, "In place of `ssl_keyfile`, the key as PEM text.", parse=_credential, secret=True
        ),
    ]
    ssl_keystore_location: Annotated[
        Path | None,
        Setting(None, "In place of those, a PKCS12 store of the key and its chain.", parse=_path),
    ]
    ssl_keystore_password: Annotated[
        str | None, Setting(None, "That store's password.", parse=_credential, secret=True)
    ]
    ssl_truststore_location: Annotated[
        Path | None, Setting(None, "In place of `ssl_cafile`, a PKCS12 store.", parse=_path)
    ]
    ssl_truststore_password: Annotated[
        str | None, Setting(None, "That store's password.", parse=_credential, secret=True)
    ]
    ssl_check_hostname: Annotated[
        bool, Setting(True, "Whether a broker's certificate must name its host.")
    ]
    ssl_context: Annotated[
        ssl.SSLContext | Callable[[], ssl.SSLContext | Awaitable[ssl.SSLContext]] | None,
        Setting(
            None,
            "In place of the other `ssl_` settings: a context, or a callable that is asked for "
            "one for each connection.",
            parse=_context,
            secret=True,
        ),
    ]
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI"]
        | None,
        Setting(
            None, "Unset, it is the one that the other `sasl_` settings belong to, or 'PLAIN'."
        ),
    ]
    sasl_username: Annotated[
        str | None, Setting(None, "The name for PLAIN and SCRAM.", parse=_credential)
    ]
    sasl_password: Annotated[
        str | None,
        Setting(None, "The password for PLAIN and SCRAM.", parse=_credential, secret=True),
    ]
    sasl_oauth_token_provider: Annotated[
        Callable[[], Token | Awaitable[Token]] | TokenSource | None,
        Setting(
            None,
            "Returns the token for OAUTHBEARER, or `(token, extensions)`. It is asked at each "
            "authentication.",
            parse=callable_or_method("token"),
            secret=True,
        ),
    ]
    sasl_oauth_extensions: Annotated[
        Mapping[str, str] | None,
        Setting(None, "Extensions sent with every token.", parse=check_extensions, secret=True),
    ]
    sasl_oauthbearer_token_endpoint_url: Annotated[
        str | None,
        Setting(
            None,
            "In place of a provider: where to fetch tokens, or the `file:` URL of one.",
            parse=_credential,
            secret=True,
        ),
    ]
    sasl_oauthbearer_client_id: Annotated[
        str | None, Setting(None, "The client's name at that endpoint.", parse=_credential)
    ]
    sasl_oauthbearer_client_secret: Annotated[
        str | None, Setting(None, "Its secret there.", parse=_credential, secret=True)
    ]
    sasl_oauthbearer_scope: Annotated[
        str | None, Setting(None, "The scopes to ask for, with spaces between.", parse=_credential)
    ]
    sasl_oauthbearer_header_urlencode: Annotated[
        bool, Setting(False, "Whether to URL-encode the id, the secret and the scope.")
    ]
    sasl_oauthbearer_grant_type: Annotated[
        Literal["client_credentials", "urn:ietf:params:oauth:grant-type:jwt-bearer"],
        Setting("client_credentials", "What to ask the endpoint for."),
    ]
    sasl_oauthbearer_truststore_location: Annotated[
        Path | None,
        Setting(
            None, "The endpoint's authorities, as PEM or PKCS12. Unset, the system's.", parse=_path
        ),
    ]
    sasl_oauthbearer_truststore_password: Annotated[
        str | None, Setting(None, "That store's password.", parse=_credential, secret=True)
    ]
    sasl_oauthbearer_cadata: Annotated[
        str | None, Setting(None, "The endpoint's authorities, as PEM text.")
    ]
    sasl_oauthbearer_assertion_file: Annotated[
        Path | None, Setting(None, "In place of the secret, a file with a signed JWT.", parse=_path)
    ]
    sasl_oauthbearer_assertion_private_key_file: Annotated[
        Path | None,
        Setting(None, "In place of that, a PEM file of the key to sign one with.", parse=_path),
    ]
    sasl_oauthbearer_assertion_private_key_pem: Annotated[
        str | None, Setting(None, "That key as PEM text.", parse=_credential, secret=True)
    ]
    sasl_oauthbearer_assertion_private_key_passphrase: Annotated[
        str | None, Setting(None, "The password of that key.", parse=_credential, secret=True)
    ]
    sasl_oauthbearer_assertion_algorithm: Annotated[
        Literal["RS256", "ES256"], Setting("RS256", "How to sign.")
    ]
    sasl_oauthbearer_assertion_template_file: Annotated[
        Path | None,
        Setting(
            None,
            "A JSON file with a `header` and a `payload` for the JWT. Its `aud`, `iss` and `sub` "
            "win.",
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
        int, Setting(60, "How long before its signing it was valid.")
    ]
    sasl_oauthbearer_assertion_claim_jti_include: Annotated[
        bool, Setting(False, "Whether it gets a random id.")
    ]
    sasl_aws_region: Annotated[
        str | None,
        Setting(
            None,
            "The MSK cluster's region. Unset, from the brokers' names or AWS's settings.",
            parse=_region,
        ),
    ]
    sasl_aws_profile: Annotated[
        str | None, Setting(None, "The AWS profile to take credentials from.", parse=_credential)
    ]
    sasl_aws_role_arn: Annotated[
        str | None,
        Setting(None, "An IAM role to assume with those credentials.", parse=_credential),
    ]
    sasl_aws_role_session_name: Annotated[
        str | None, Setting(None, "The name of that role's session.", parse=_credential)
    ]
    sasl_kerberos_service_name: Annotated[
        str, Setting("kafka", "The first part of the brokers' principals.", parse=_credential)
    ]
    sasl_kerberos_domain_name: Annotated[
        str | None,
        Setting(None, "Their second part. Unset, each broker's host name.", parse=_credential),
    ]
    sasl_kerberos_principal: Annotated[
        str | None,
        Setting(
            None,
            "Who signs in. Unset, the first in the keytab or the ticket cache.",
            parse=_credential,
        ),
    ]
    sasl_kerberos_keytab: Annotated[
        Path | None,
        Setting(
            None, "The keytab to get tickets with. Unset, the ticket cache is used.", parse=_path
        ),
    ]
    sasl_kerberos_ticket_cache: Annotated[
        Path | None, Setting(None, "That cache. Unset, the one that `kinit` fills.", parse=_path)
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
