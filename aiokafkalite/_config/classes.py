"""Turns the name of a partitioner, serializer or assignor into the object."""

import pkgutil
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import partitioners, serializers
from ..assignors._leader import BUILT_IN
from ..partitioners import Crc32Partitioner, DefaultPartitioner, Partitioner

_JAVA_PACKAGES = ("org.apache.", "io.confluent.", "org.springframework.", "kafka.serializer.")
_PRIMITIVES: dict[str, Callable[[], object]] = {
    "String": serializers.String,
    "Integer": serializers.Int32,
    "Long": serializers.Int64,
    "Double": serializers.Float64,
    "UUID": serializers.Uuid,
    # Bytes need no serializer.
    "ByteArray": lambda: None,
    "ByteBuffer": lambda: None,
    "Bytes": lambda: None,
}
_JAVA_ASSIGNORS = {
    f"org.apache.kafka.clients.consumer.{type(assignor).__name__}": assignor
    for assignor in BUILT_IN.values()
}


def ignoring_keys() -> Partitioner:
    sticky = DefaultPartitioner()
    return lambda topic, key, key_bytes, *rest: sticky(topic, None, None, *rest)


def _always_hashing(hash_of: Callable[[bytes], int]) -> Partitioner:
    """Hash a null key as an empty one, which librdkafka does unless the name ends in `_random`."""
    return lambda topic, key, key_bytes, value, value_bytes, partitions: (
        hash_of(key_bytes or b"") % len(partitions)
    )


_JAVA = "org.apache.kafka.clients.producer"
_PARTITIONERS: dict[str, Callable[[], Partitioner]] = {
    f"{_JAVA}.internals.DefaultPartitioner": DefaultPartitioner,
    f"{_JAVA}.RoundRobinPartitioner": partitioners.RoundRobinPartitioner,
    f"{_JAVA}.UniformStickyPartitioner": ignoring_keys,
    "kafka.producer.DefaultPartitioner": partitioners.JavaHashPartitioner,
    "kafka.producer.ByteArrayPartitioner": partitioners.JavaHashPartitioner,
}
_LIBRDKAFKA_PARTITIONERS: dict[str, Callable[[], Partitioner]] = {
    "random": ignoring_keys,
    "consistent_random": Crc32Partitioner,
    "murmur2_random": DefaultPartitioner,
    "consistent": lambda: _always_hashing(zlib.crc32),
    "murmur2": lambda: _always_hashing(lambda key: partitioners.murmur2(key) & 0x7FFFFFFF),
}


def partitioner(value: object) -> object:
    if isinstance(value, str):
        make = _PARTITIONERS.get(value) or _LIBRDKAFKA_PARTITIONERS.get(value.lower())
        value = make() if make else _imported(value, [*_LIBRDKAFKA_PARTITIONERS, *_PARTITIONERS])
    return _instance(value, "__call__")


def assignors(value: object) -> object:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    return [_assignor(entry) for entry in (value if isinstance(value, Sequence) else [value])]


def _assignor(value: object) -> object:
    if isinstance(value, str):
        known = BUILT_IN.get(value.lower()) or _JAVA_ASSIGNORS.get(value)
        value = known or _imported(value, list(BUILT_IN))
    return _instance(value, "assign")


def _serializer(method: str, value: object) -> object:
    if isinstance(value, str):
        java = {
            f"org.apache.kafka.common.serialization.{kind}{method.capitalize()}r": make
            for kind, make in _PRIMITIVES.items()
        }
        java[f"io.confluent.kafka.serializers.KafkaJson{method.capitalize()}r"] = lambda: (
            serializers.Json()
        )
        choices = [name.rpartition(".")[2] for name in java]
        value = java[value]() if value in java else _imported(value, choices)
    return _instance(value, method)


READERS: dict[str, Callable[[object], object]] = {
    "partitioner": partitioner,
    "partition_assignment_strategy": assignors,
    "key_serializer": partial(_serializer, "serialize"),
    "value_serializer": partial(_serializer, "serialize"),
    "key_deserializer": partial(_serializer, "deserialize"),
    "value_deserializer": partial(_serializer, "deserialize"),
}
"""By setting. Each takes a name or an object, and raises ValueError."""


def _imported(path: str, choices: Sequence[str]) -> object:
    advice = (
        f"give a Python import path such as 'package.module:name', an object, or one of {choices}"
    )
    if path.startswith(_JAVA_PACKAGES):
        raise ValueError(f"the Java class {path!r} has no counterpart; {advice}")
    if "." not in path and ":" not in path:
        raise ValueError(f"{path!r} is not known; {advice}")
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import {path!r} ({error}); {advice}") from error


def _instance(value: Any, method: str) -> object:
    """A class whose objects have `method` is instantiated; others, like `int`, are callables."""
    if not isinstance(value, type) or not any(method in vars(base) for base in value.__mro__):
        return value
    try:
        return value()
    except TypeError as error:
        raise ValueError(f"cannot make a {value.__name__} ({error}); pass an object") from error
