"""The settings of TLS and SASL, and the rules between them."""

import os
import ssl
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypedDict, cast

from .._protocol.sasl import check_extensions
from ..errors import ConfigError
from .schema import Setting, callable_or_method, fields

Token: TypeAlias = str | tuple[str, Mapping[str, str]]
Path: TypeAlias = str | os.PathLike[str]


class TokenSource(Protocol):
    """The shape of aiokafka's token providers, which may also have `extensions()`."""

    def token(self) -> str | Awaitable[str]: ...


def _path(value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path or "-----BEGIN" in path:
        raise ValueError("it must be the path of a PEM file")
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
    ssl_check_hostname: Annotated[
        bool, Setting(True, "Whether a broker's certificate must name the host that was dialled.")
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
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None,
        Setting(None, "Unset, it is 'OAUTHBEARER' with a token provider, and else 'PLAIN'."),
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
    elif "ssl_certfile" not in tls:
        _refuse({*tls} & {"ssl_keyfile", "ssl_key_password"}, "without ssl_certfile")


def _reconcile_sasl(settings: SecuritySettings, chosen: Collection[str]) -> None:
    mechanism = settings["sasl_mechanism"] = settings["sasl_mechanism"] or (
        "OAUTHBEARER" if "sasl_oauth_token_provider" in chosen else "PLAIN"
    )
    needed, optional = ["sasl_username", "sasl_password"], ["sasl_mechanism"]
    if mechanism == "OAUTHBEARER":
        needed, optional = ["sasl_oauth_token_provider"], [*optional, "sasl_oauth_extensions"]
    if missing := [name for name in needed if name not in chosen]:
        raise ConfigError(f"sasl_mechanism={mechanism!r} needs {' and '.join(missing)}")
    _refuse({*chosen} - {*needed, *optional}, f"with sasl_mechanism={mechanism!r}")


def _refuse(names: Collection[str], reason: str) -> None:
    if names:
        raise ConfigError(f"{' and '.join(sorted(names))} cannot be set {reason}")
