"""Checks keyword settings against a TypedDict whose fields are annotated with `Setting`."""

import functools
import re
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from ..errors import ConfigError
from .spellings import AIOKAFKA_NAMES, AIOKAFKA_NEEDLESS

INT32_MAX = 2**31 - 1
_SECRET_LIKE = re.compile(r"@|-----BEGIN|password|SharedAccessKey", re.IGNORECASE)
"""Marks of a secret in the wrong setting, such as a URL with a password for a broker's address."""


class Setting(NamedTuple):
    """What the annotation of a setting holds besides its type."""

    default: object
    doc: str
    minimum: int = 0
    maximum: int = INT32_MAX
    parse: Callable[[Any], object] | None = None
    """Replaces the check by type. It returns the value to keep, or raises ValueError."""
    secret: bool = False


class Field(NamedTuple):
    type: Any
    setting: Setting


@functools.cache
def fields(schema: type) -> dict[str, Field]:
    hints = get_type_hints(schema, include_extras=True)
    return {name: Field(*get_args(hint)) for name, hint in hints.items()}


def resolve(schema: type, given: Mapping[str, object]) -> Any:
    """Return every setting of `schema`: those in `given`, checked, and defaults for the rest."""
    known = fields(schema)
    settings = {name: field.setting.default for name, field in known.items()}
    for name, value in given.items():
        if name not in known:
            raise unknown_setting(name, known)
        settings[name] = checked(name, known[name], value)
    return settings


def unknown_setting(name: str, known: Mapping[str, Field]) -> ConfigError:
    renamed = AIOKAFKA_NAMES.get(name)
    if renamed in known:
        return ConfigError(f"Unknown setting {name!r}: here it is called {renamed!r}")
    if name in AIOKAFKA_NEEDLESS:
        return ConfigError(f"Unknown setting {name!r}: {AIOKAFKA_NEEDLESS[name]}")
    if "." in name and name.replace(".", "_") in known:
        return ConfigError(
            f"Unknown setting {name!r}: write {name.replace('.', '_')!r}, or use from_config()"
        )
    import difflib

    close = difflib.get_close_matches(name, known, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(known)}"
    return ConfigError(f"Unknown setting {name!r}: {advice}")


def checked(name: str, field: Field, value: object) -> object:
    setting = field.setting
    if value is None and setting.default is None:
        return None
    try:
        parsed = setting.parse(value) if setting.parse else _converted(value, field.type)
        if type(parsed) is int and not setting.minimum <= parsed <= setting.maximum:
            raise ValueError(f"it must be from {setting.minimum} to {setting.maximum}")
    except ValueError as error:
        text = repr(value)
        shown = name if setting.secret or _SECRET_LIKE.search(text) else f"{name}={text:.200}"
        raise ConfigError(f"Invalid setting {shown}: {error}") from None
    return parsed


def _converted(value: object, kind: Any) -> object:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise ValueError(f"it must be {describe(kind)}") from None


def choices(kind: Any) -> list[Any]:
    """Return the types and literal values that `kind` is a union of."""
    if get_origin(kind) not in (Literal, Union, UnionType):
        return [kind]
    return [choice for member in get_args(kind) for choice in choices(member)]


def describe(kind: Any) -> str:
    """Name a setting's type for people: `int or None`, `'earliest' or 'latest'`."""
    return " or ".join(
        "None" if choice is type(None) else getattr(choice, "__name__", repr(choice))
        for choice in choices(kind)
    )


def short_text(value: object) -> str:
    """Accept an identifier that fits the protocol's strings."""
    if not isinstance(value, str) or not 0 < len(value.encode()) < 2**15:
        raise ValueError("it must be a str of 1 to 32767 bytes")
    return value


def callable_or_method(method: str) -> Callable[[object], object]:
    """Build the check for a setting that takes a callable, or an object that has `method`."""

    def parse(value: object) -> object:
        if isinstance(value, type) and hasattr(value, method):
            raise ValueError(f"pass an instance, such as {value.__name__}(), not the class")
        if not callable(value) and not callable(getattr(value, method, None)):
            raise ValueError(f"it must be a callable or have a {method}() method")
        return value

    return parse
