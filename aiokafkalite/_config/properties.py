"""Turns Java's and librdkafka's configuration, with dotted names, into keyword settings."""

import contextlib
import difflib
import inspect
import logging
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from .._jaas import read_jaas
from ..errors import ConfigError
from ..serializers._routing import uses_registry
from . import classes, confluent, security, sign_in, vocabulary
from .client import ConnectionSettings
from .consumer import ConsumerSettings
from .producer import ProducerSettings
from .schema import Field, checked, choices, fields, unknown_setting
from .spellings import AIOKAFKA_NAMES, AIOKAFKA_NEEDLESS

logger = logging.getLogger("aiokafkalite")

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,99}")


def from_properties(
    role: type,
    schema: type,
    config: Mapping[str, object],
    overrides: Mapping[str, object],
    shared: Mapping[str, object] | None,
) -> dict[str, Any]:
    """Return the keyword arguments for `role`. `shared` are the settings of its `Client`."""
    if not isinstance(config, Mapping) or not all(isinstance(key, str) for key in config):
        raise ConfigError(
            "from_config takes a mapping of names to values; read a file with load_properties()"
        )
    translation = _Translation(role, schema, config, overrides)
    settings = translation.run()
    if shared is not None:
        # One file can then serve a Client and its users. What differs is still refused.
        for name in settings.keys() & fields(ConnectionSettings):
            if settings[name] == shared[name]:
                del settings[name]
    if translation.unused:
        logger.warning(
            "These settings have no effect in aiokafkalite: %s", sorted(translation.unused)
        )
    return {**settings, **overrides}


class _Translation:
    def __init__(
        self,
        role: type,
        schema: type,
        config: Mapping[str, object],
        overrides: Mapping[str, object],
    ) -> None:
        self.unused: list[str] = []
        self._config = dict(config)
        self._overrides = overrides
        self._fields = fields(schema)
        # Serializers are arguments of their own, which a user's subclass may pass on unnamed.
        arguments = (name for base in role.__mro__[:-1] for name in _arguments(base))
        self._own = self._fields.keys() | (classes.READERS.keys() & arguments)
        self._any = {*self._own, *fields(ProducerSettings), *fields(ConsumerSettings)}
        self._any.update(classes.READERS)
        self._confluent = confluent.ConfluentSerializers(config)
        self._settings: dict[str, object] = {}
        self._origins: dict[str, str] = {}
        self._conditional: list[tuple[str, str, object]] = []
        """The key, setting and value of each entry that must wait until the rest is known."""

    def run(self) -> dict[str, object]:
        for store in sign_in.PEM_SETTINGS:
            self._take_store(store)
        self._check_verification()
        jaas = self._config.pop("sasl.jaas.config", None)
        ignores_keys = self._config.pop("partitioner.ignore.keys", "false")
        for key, value in self._config.items():
            self._take(key, value)
        if jaas is not None:
            self._take_jaas(jaas)
        self._take_conditional()
        # As in Java, a partitioner that is named has the last word on keys.
        if _flag("partitioner.ignore.keys", ignores_keys) and "partitioner" in self._own:
            self._settings.setdefault("partitioner", classes.ignoring_keys())
        self._pass_over_registry_lines()
        return self._settings

    def _pass_over_registry_lines(self) -> None:
        """Warn of none that made a serializer, or may serve another role's or the user's."""
        used = self._confluent.used
        hooks = [*self._config.values(), *self._overrides.values()]
        if not used and any(confluent.is_class_name(each) or uses_registry(each) for each in hooks):
            used = {key for key in self.unused if _matches(key, vocabulary.REGISTRY)}
        self.unused = [key for key in self.unused if key not in used]

    def _take(self, key: str, value: object) -> None:
        name = vocabulary.NAMES.get(key) or key.replace(".", "_")
        if vocabulary.GIVES_WAY_TO.get(key) in self._config:
            self.unused.append(key)
        elif name in self._own:
            if self._is_overridden(name) or (key, value) in vocabulary.UNSET:
                return
            if sign_in.is_conditional(name):
                self._conditional.append((key, name, value))
            elif value or name not in ("ssl_certdata", "ssl_keydata"):
                self._keep(key, name, self._read(key, name, value))
        elif name in self._any:
            pass  # Another role's.
        elif key in vocabulary.REFUSED:
            if value and not (key.startswith("ssl.") and self._is_overridden("ssl_certfile")):
                raise ConfigError(f"{key} is not supported: {vocabulary.REFUSED[key]}")
        elif _matches(key, vocabulary.MEANINGLESS) or _matches(key, vocabulary.REGISTRY):
            self.unused.append(key)
        else:
            raise self._unknown(key, value)

    def _is_overridden(self, name: str) -> bool:
        if name.startswith("ssl_") and "ssl_context" in self._overrides:
            return True
        if name in ("ssl_certdata", "ssl_keydata") and "ssl_certfile" in self._overrides:
            return True
        return name in self._overrides or security.replaces(self._overrides, name)

    def _read(self, key: str, name: str, value: object) -> object:
        field = self._fields.get(name)
        if isinstance(value, str) and not (field and field.setting.secret):
            value = value.strip()
        if name.endswith("serializer") and confluent.is_class_name(value):
            value = self._confluent.make(name, str(value))
        elif name in classes.READERS:
            try:
                value = classes.READERS[name](value)
            except ValueError as error:
                raise ConfigError(f"Invalid setting {key}: {error}") from error.__cause__
        elif isinstance(value, str) and field is not None:
            value = _from_text(name, field, value)
        if key in vocabulary.UNITS:
            value = vocabulary.UNITS[key](value)
        return value if field is None else checked(key, field, value)

    def _keep(self, key: str, name: str, value: object) -> None:
        if self._settings.setdefault(name, value) != value:
            raise ConfigError(f"{self._origins[name]} and {key} give {name} different values")
        self._origins[name] = key

    def _take_jaas(self, text: object) -> None:
        has_mechanism = "sasl_mechanism" in (*self._settings, *self._overrides)
        settings, unused = read_jaas(text, has_mechanism=has_mechanism)
        for name, value in settings.items():
            if self._is_overridden(name):
                continue
            if not sign_in.is_conditional(name):
                self._keep("sasl.jaas.config", name, value)
            elif all(name != taken for _, taken, _ in self._conditional):  # In Java, lines win.
                self._conditional.append((f"{name} in sasl.jaas.config", name, value))
        self.unused += [f"{option} in sasl.jaas.config" for option in unused]

    def _take_conditional(self) -> None:
        known = {**self._settings, **self._overrides}
        handlers = sign_in.msk_handlers(self._config)
        if handlers and not known.get("sasl_oauth_token_provider"):
            if self._settings.get("sasl_mechanism") == "OAUTHBEARER":
                self._settings["sasl_mechanism"] = "AWS_MSK_IAM"
                known = {**self._settings, **self._overrides}
            self.unused = [key for key in self.unused if key not in handlers]
        for key, name, value in self._conditional:
            if not sign_in.applies(name, known):
                self.unused.append(key)
            elif value not in ("", None):
                self._keep(key, name, self._read(key, name, value))
        if "sasl_oauthbearer_token_endpoint_url" in self._settings:
            # These only tell librdkafka and Java to use the endpoint.
            if str(self._config.get(handler := "sasl.login.callback.handler.class")).endswith(
                ".OAuthBearerLoginCallbackHandler"
            ):
                self.unused.remove(handler)
            self.unused = [key for key in self.unused if key != "sasl.oauthbearer.method"]

    def _take_store(self, store: str) -> None:
        kind = self._config.pop(f"ssl.{store}.type", None)
        location = self._config.pop(key := f"ssl.{store}.location", None)
        if location is not None and not self._is_overridden(sign_in.PEM_SETTINGS[store]):
            name = sign_in.store_setting(store, location, kind)
            self._keep(key, name, self._read(key, name, location))

    def _check_verification(self) -> None:
        key = "enable.ssl.certificate.verification"
        if not _flag(key, self._config.pop(key, True)) and "ssl_context" not in self._overrides:
            raise ConfigError(
                f"{key}=false is not supported: name the broker's authority in ssl.ca.location, "
                "or pass an ssl_context= that does not verify"
            )

    def _unknown(self, key: str, value: object) -> ConfigError:
        if key in AIOKAFKA_NAMES or key in AIOKAFKA_NEEDLESS:
            return unknown_setting(key, self._fields)
        if key in ("username", "password"):
            return ConfigError(
                f"Unknown setting {key!r}: write sasl.{key}, or if it belongs to sasl.jaas.config, "
                "the line before it must end with a backslash, with no space after that"
            )
        names = [*(name.replace("_", ".") for name in sorted(self._any)), *vocabulary.NAMES]
        if close := difflib.get_close_matches(key.lower(), [*names, "sasl.jaas.config"], 1, 0.75):
            return ConfigError(f"Unknown setting {key!r}: did you mean {close[0]!r}?")
        if _NAME.fullmatch(key) and (value not in ("", "=") or "." in key):
            return ConfigError(f"Unknown setting {key!r}: correct or remove it")
        # What a file has on a line of its own may be the rest of a secret.
        keys = list(self._config)
        place = f"after {keys[keys.index(key) - 1]!r}" if key != keys[0] else "at the start"
        return ConfigError(
            f"The entry {place} is not name=value: join a wrapped line to the one before it, and "
            "start a comment with #"
        )


def _matches(key: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _arguments(kind: type) -> Collection[str]:
    constructor = vars(kind).get("__init__")
    return inspect.signature(constructor).parameters if constructor else ()


def _from_text(name: str, field: Field, text: str) -> object:
    """Read `text` as the first member of the type that fits. `checked` refuses what none does."""
    if name == "sasl_oauth_extensions":
        return dict(pair.strip().partition("=")[::2] for pair in text.split(",") if pair.strip())
    text = vocabulary.SYNONYMS.get(name, {}).get(text.lower(), text)
    for member in choices(field.type):
        if isinstance(member, str) and member.lower() == text.lower():
            return member
        if member in (bool, int):
            with contextlib.suppress(msgspec.ValidationError):
                return msgspec.convert(text, member, strict=False)
    return text


def _flag(key: str, value: object) -> bool:
    try:
        return msgspec.convert(
            value.strip() if isinstance(value, str) else value, bool, strict=False
        )
    except msgspec.ValidationError:
        raise ConfigError(f"Invalid setting {key}: it must be true or false") from None
