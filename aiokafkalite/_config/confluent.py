"""Makes the serializers that Confluent's class names stand for, from the lines beside them."""

import pkgutil
from collections.abc import Mapping
from functools import partial
from typing import Any

from .. import serializers
from ..errors import ConfigError
from ..serializers._properties import PREFIX, RegistryProperties
from ..serializers._registered import Registered
from ..serializers._registry import SchemaRegistry
from ..serializers._routing import ByValue

_JAVA = "io.confluent.kafka.serializers"
_PYTHON = "confluent_kafka.schema_registry"
_FORMATS = {
    f"{stem}{direction}": (kind, direction.lower())
    for stem, kind in {
        f"{_JAVA}.KafkaAvro": "Avro",
        f"{_JAVA}.json.KafkaJsonSchema": "Json",
        f"{_JAVA}.protobuf.KafkaProtobuf": "Protobuf",
        f"{_PYTHON}.avro.Avro": "Avro",
        f"{_PYTHON}.json_schema.JSON": "Json",
        f"{_PYTHON}.protobuf.Protobuf": "Protobuf",
    }.items()
    for direction in ("Serializer", "Deserializer")
}
_TYPE_SETTINGS = {
    "Avro": "specific.avro.{}.type",
    "Json": "json.{}.type",
    "Protobuf": "specific.protobuf.{}.type",
}
_STRATEGIES = {
    "topic": "topic",
    "record": "record",
    "topic_record": "topic_record",
    f"{_JAVA}.subject.TopicNameStrategy": "topic",
    f"{_JAVA}.subject.RecordNameStrategy": "record",
    f"{_JAVA}.subject.TopicRecordNameStrategy": "topic_record",
}
_AVRO_PRIMITIVES = {str: "string", bytes: "bytes", bool: "boolean", int: "long", float: "double"}
_REFUSED = {
    "context.name.strategy": (
        f"{_JAVA}.context.NullContextNameStrategy",
        "name a subject strategy that returns ':.context:subject'",
    ),
    "{}.schema.id.serializer": (
        f"{_JAVA}.schema.id.PrefixSchemaIdSerializer",
        "the schema's id is always written before the payload",
    ),
    "reference.subject.name.strategy": (
        f"{_JAVA}.subject.DefaultReferenceSubjectNameStrategy",
        "an imported file is always registered under its path",
    ),
    "rule.executors": ("", "rules such as field encryption are not applied"),
    "use.latest.with.metadata": ("", "set use.latest.version, or pass a serializer with a schema"),
    "use.schema.guid": ("", "set use.latest.version, or pass a serializer with that schema"),
    "use.schema.id": ("-1", "set use.latest.version, or pass a serializer with that schema"),
}
"""Passing over these would change what is written. Each has Confluent's default, and the reason."""


def is_class_name(value: object) -> bool:
    """Tell whether `value` names one of Confluent's classes that use a registry."""
    return isinstance(value, str) and value.strip() in _FORMATS


class ConfluentSerializers:
    """The key's and the value's share one registry. `used` names the lines that had an effect."""

    def __init__(self, config: Mapping[str, object]) -> None:
        self._config = config
        self._properties = RegistryProperties(config)
        self._registry: SchemaRegistry | None = None
        self.used = self._properties.used

    def make(self, setting: str, class_name: str) -> object:
        """Return the object for `setting`, such as `value_serializer`."""
        part, _, direction = setting.partition("_")
        kind, named_direction = _FORMATS[class_name]
        key = f"{part}.{direction}"
        if direction != named_direction:
            raise ConfigError(f"Invalid setting {key}: {class_name} is a {named_direction}")
        if not self._config.get(f"{PREFIX}url"):
            raise ConfigError(
                f"Invalid setting {key}: the Java class {class_name!r} needs {PREFIX}url. Add "
                f"that, or pass {setting}={kind}(..., registry=SchemaRegistry(url))"
            )
        registry = self._registry = self._registry or SchemaRegistry(
            **self._properties.arguments({})
        )
        options = {"registry": registry, **self._options(part, direction)}
        cls = self._type(_TYPE_SETTINGS[kind].format(part))
        may_use_latest = self._properties.value(bool, "use.latest.version") is not False
        make = partial(_for_class, kind, setting, options, may_use_latest)
        if cls is not None:
            return make(cls)
        if direction == "serializer":
            return ByValue(make, registry.close)
        return getattr(serializers, kind)(**options)

    def _options(self, part: str, direction: str) -> dict[str, Any]:
        value = self._properties.value
        for name, (default, reason) in _REFUSED.items():
            given = value(object, name := name.format(part))
            is_relevant = direction == "serializer" or name.startswith(("context.", "rule."))
            if is_relevant and given is not None and str(given) != default:
                raise ConfigError(f"{name} is not supported: {reason}")
        auto_register = value(bool, "auto.register.schemas")
        use_latest_version = value(bool, "use.latest.version")
        return {
            "subject_strategy": self._strategy(part),
            "auto_register": auto_register is not False,
            # As in Java, a serializer that is told to register does not use the latest version.
            "use_latest_version": bool(
                use_latest_version and not (auto_register and direction == "serializer")
            ),
            "normalize": bool(value(bool, "normalize.schemas")),
        }

    def _strategy(self, part: str) -> object:
        name = f"{part}.subject.name.strategy"
        given = self._properties.value(object, name, "subject.name.strategy.type") or "topic"
        if not isinstance(given, str):
            return given
        if known := _STRATEGIES.get(given) or _STRATEGIES.get(given.lower()):
            return known
        try:
            return pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError):
            raise ConfigError(
                f"Invalid setting {name}: {given!r} is neither one of {list(_STRATEGIES)} nor the "
                "import path of a function of the context and the record's name"
            ) from None

    def _type(self, name: str) -> Any:
        given = self._properties.value(object, name)
        if not isinstance(given, str):
            return given
        try:
            return pkgutil.resolve_name(given)
        except (ImportError, AttributeError, ValueError) as error:
            if ":" in given:
                raise ConfigError(f"Invalid setting {name}: cannot import {given!r}") from error
        # It names a Java class, for a program that shares the file.
        self.used.difference_update({name, PREFIX + name})
        return None


def _for_class(
    kind: str, setting: str, options: Mapping[str, Any], may_use_latest: bool, cls: Any
) -> Registered[Any]:
    """A dict says nothing of its schema, so it is written as its subject's latest."""
    if kind == "Protobuf":
        return serializers.Protobuf(cls, **options)
    if kind == "Avro" and cls in _AVRO_PRIMITIVES:
        return serializers.Avro(_AVRO_PRIMITIVES[cls], **options)
    if isinstance(cls, type) and issubclass(cls, dict | list | tuple | bytes):
        if not may_use_latest or options["subject_strategy"] in ("record", "topic_record"):
            raise ConfigError(
                f"A {cls.__name__} has no schema or record name of its own. Send a dataclass, "
                "Struct or model; or set use.latest.version=true, with subjects named for topics; "
                f"or pass {setting}={kind}(..., registry=SchemaRegistry.from_config(config))"
            )
        latest: Registered[Any] = getattr(serializers, kind)(
            **{**options, "use_latest_version": True}
        )
        return latest
    if kind == "Json":
        return serializers.Json(cls, **options)
    return serializers.Avro(type=cls, **options)
