"""Takes the credentials out of Java's `sasl.jaas.config`. No error here quotes a value."""

import re

from .errors import ConfigError

_GAP = r"(?:\s|//[^\n]*+|/\*.*?\*/)*+"
_VALUE = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[\w$.-]++"""
_HEAD = re.compile(rf"{_GAP}([\w$.]+)\s+(?i:required|requisite|sufficient|optional)\b", re.DOTALL)
_OPTION = re.compile(rf"{_GAP}([\w$.-]+)\s*=\s*({_VALUE})", re.DOTALL)
_END = re.compile(rf"{_GAP};?{_GAP}", re.DOTALL)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.DOTALL)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_EXTENSION = re.compile(r"(?:extension|unsecuredLoginExtension)_(.+)")

_AWS_OPTIONS = {
    "awsProfileName": "sasl_aws_profile",
    "awsRoleArn": "sasl_aws_role_arn",
    "awsRoleSessionName": "sasl_aws_role_session_name",
}
_OAUTH_OPTIONS = {
    "clientId": "sasl_oauthbearer_client_id",
    "clientSecret": "sasl_oauthbearer_client_secret",
    "scope": "sasl_oauthbearer_scope",
    "ssl.truststore.certificates": "sasl_oauthbearer_cadata",
    "ssl.truststore.location": "sasl_oauthbearer_truststore_location",
    "ssl.truststore.password": "sasl_oauthbearer_truststore_password",
}
_KERBEROS_OPTIONS = {
    "keyTab": "sasl_kerberos_keytab",
    "principal": "sasl_kerberos_principal",
    "serviceName": "sasl_kerberos_service_name",
    "ticketCache": "sasl_kerberos_ticket_cache",
}
_PASSWORD_OPTIONS = {"username": "sasl_username", "password": "sasl_password"}
_MODULES = {
    "PlainLoginModule": (None, _PASSWORD_OPTIONS),
    "ScramLoginModule": (None, _PASSWORD_OPTIONS),
    "OAuthBearerLoginModule": ("OAUTHBEARER", _OAUTH_OPTIONS | _AWS_OPTIONS),
    "IAMLoginModule": ("AWS_MSK_IAM", _AWS_OPTIONS),
    "Krb5LoginModule": ("GSSAPI", _KERBEROS_OPTIONS),
}
"""The mechanism that each implies, and the settings that its options stand for."""
_OTHER_IDENTITY = ("awsRoleAccessKeyId", "awsRoleExternalId")
"""Passing over these would change who signs in."""


def read_jaas(text: object, *, has_mechanism: bool) -> tuple[dict[str, object], list[str]]:
    """Return the settings that `text` stands for, and the names of its options that are unused."""
    module, options = _parse(text)
    if module not in _MODULES:
        raise ConfigError(
            f"sasl.jaas.config names {module}, which is not supported; use one of "
            f"{', '.join(_MODULES)}"
        )
    if module == "ScramLoginModule" and not has_mechanism:
        # Falling back on PLAIN would send the password itself.
        raise ConfigError("ScramLoginModule needs sasl.mechanism: SCRAM-SHA-256 or SCRAM-SHA-512")
    if options.pop("tokenauth", "").lower() == "true":
        raise ConfigError("sasl.jaas.config sets tokenauth: delegation tokens are not supported")
    if refused := [name for name in _OTHER_IDENTITY if name in options]:
        raise ConfigError(
            f"sasl.jaas.config sets {refused[0]}, which is not supported: describe the role in an "
            "AWS profile, and name that in awsProfileName"
        )
    if module == "Krb5LoginModule":
        _settle_kerberos(options)
    mechanism, names = _MODULES[module]
    settings: dict[str, object] = {
        setting: options.pop(name) for name, setting in names.items() if name in options
    }
    found = [match for name in options if (match := _EXTENSION.fullmatch(name))]
    if found and mechanism == "OAUTHBEARER":
        settings["sasl_oauth_extensions"] = {name[1]: options.pop(name[0]) for name in found}
    if mechanism and not has_mechanism:
        settings["sasl_mechanism"] = mechanism
    return settings, list(options)


def _settle_kerberos(options: dict[str, str]) -> None:
    """Apply the flags, and drop those that ask for what happens anyway."""
    if options.pop("useKeyTab", "").lower() != "true":
        options.pop("keyTab", None)
    elif "keyTab" in options:
        options["keyTab"] = re.sub(r"(?i)^file:(//)?", "", options["keyTab"])
    for name in ("useTicketCache", "storeKey", "doNotPrompt", "client"):
        options.pop(name, None)


def jaas_options(text: object) -> dict[str, str]:
    return _parse(text)[1]


def _parse(text: object) -> tuple[str, dict[str, str]]:
    if isinstance(text, str) and (head := _HEAD.match(text)):
        options, position = {}, head.end()
        while option := _OPTION.match(text, position):
            options[option[1]], position = _unquoted(option[2]), option.end()
        if _END.fullmatch(text, position):
            return head[1].rpartition(".")[2], options
    raise ConfigError(
        'sasl.jaas.config must be one entry like: ...PlainLoginModule required username="name" '
        'password="secret"; with straight quotes, and a backslash at the very end of each line '
        "that continues"
    )


def _unquoted(value: str) -> str:
    """Java reads these strings with its StreamTokenizer, whose escapes are C's."""

    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        return chr(int(escape, 8)) if escape[0] in "01234567" else _CONTROLS.get(escape, escape)

    return _ESCAPE.sub(unescape, value[1:-1]) if value[0] in "\"'" else value
