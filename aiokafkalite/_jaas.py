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


def read_jaas(text: object, *, has_mechanism: bool) -> tuple[dict[str, object], list[str]]:
    """Return the settings that `text` stands for, and the names of its options that are unused."""
    module, options = _parse(text)
    settings: dict[str, object] = {}
    if module == "OAuthBearerLoginModule":
        found = [match for name in options if (match := _EXTENSION.fullmatch(name))]
        if found:
            settings["sasl_oauth_extensions"] = {name[1]: options.pop(name[0]) for name in found}
        if not has_mechanism:
            settings["sasl_mechanism"] = "OAUTHBEARER"
        return settings, list(options)
    if module not in ("PlainLoginModule", "ScramLoginModule"):
        raise ConfigError(
            f"sasl.jaas.config names {module}, which is not supported; use PlainLoginModule, "
            "ScramLoginModule or OAuthBearerLoginModule"
        )
    if module == "ScramLoginModule" and not has_mechanism:
        # Falling back on PLAIN would send the password itself.
        raise ConfigError("ScramLoginModule needs sasl.mechanism: SCRAM-SHA-256 or SCRAM-SHA-512")
    if options.pop("tokenauth", "").lower() == "true":
        raise ConfigError("sasl.jaas.config sets tokenauth: delegation tokens are not supported")
    for name in ("username", "password"):
        if name in options:
            settings[f"sasl_{name}"] = options.pop(name)
    return settings, list(options)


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
