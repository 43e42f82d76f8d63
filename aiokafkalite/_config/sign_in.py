"""What a file's lines about stores and SASL mean, where that depends on its other lines."""

from collections.abc import Mapping
from pathlib import Path

from .._certificates import CONVERSIONS, is_jks
from ..errors import ConfigError
from . import security

PEM_SETTINGS = {"truststore": "ssl_cafile", "keystore": "ssl_certfile"}
_PEM_SUFFIXES = (".pem", ".crt", ".cer")
_HANDLERS = ("sasl.client.callback.handler.class", "sasl.login.callback.handler.class")
_MSK_PACKAGE = "software.amazon.msk.auth.iam."
_CONDITIONAL = (*security.FAMILIES, "ssl_keystore_password", "ssl_truststore_password")


def store_setting(store: str, location: object, kind: object) -> str:
    """Return the setting for a keystore's or truststore's file. Refuse one that is JKS."""
    path, kind = str(location).strip(), str(kind or "").strip().upper()
    if kind == "PEM" or (not kind and path.lower().endswith(_PEM_SUFFIXES)):
        return PEM_SETTINGS[store]
    if kind in ("JKS", "JCEKS") or (not kind and path.lower().endswith(".jks")):
        try:
            is_usable = not is_jks(Path(path).read_bytes())
            problem = "is a JKS store, which Python cannot read:"
        except (OSError, ValueError):
            is_usable, problem = False, "cannot be read. Check the path; if it is a JKS store,"
        if not is_usable:
            raise ConfigError(
                f"ssl.{store}.location {path!r:.200} {problem} convert it with: "
                f"{CONVERSIONS[store]} and name the result, without ssl.{store}.type"
            )
    return f"ssl_{store}_location"


def msk_handlers(config: Mapping[str, object]) -> list[str]:
    """Return the keys that name a class of AWS's library for Java."""
    return [key for key in _HANDLERS if str(config.get(key)).strip().startswith(_MSK_PACKAGE)]


def is_conditional(name: str) -> bool:
    """Tell whether files often have this setting though their way to sign in does not use it."""
    return name.startswith(_CONDITIONAL)


def applies(name: str, settings: Mapping[str, object]) -> bool:
    """Tell whether the conditional setting `name` has a use beside the other `settings`."""
    if name.startswith("ssl_"):
        return settings.get(name.replace("_password", "_location")) is not None
    if not str(settings.get("security_protocol")).startswith("SASL"):
        return False
    if settings.get("sasl_oauth_token_provider") or settings.get("sasl_username"):
        return False
    mechanism = settings.get("sasl_mechanism")
    return mechanism is None or mechanism == security.mechanism_of(name)
