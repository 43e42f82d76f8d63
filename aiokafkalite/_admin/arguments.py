"""Checks of what the admin's calls are given. No message quotes a setting's value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from .._arguments import check_topic, one_partition, whole_number
from .._cluster.offsets import EARLIEST, LATEST
from .._protocol.primitives import MAX_STRING_BYTES
from ..admin import (
    Acl,
    AclFilter,
    AclOperation,
    AclPermission,
    ConfigSource,
    PatternType,
    ResourceType,
)
from ..errors import ArgumentError, ArgumentTypeError
from ..types import TopicPartition
from .configs import Resource
from .replicas import ElectionType

T = TypeVar("T")

_ACL_ENUMS = {
    "operation": AclOperation,
    "resource_type": ResourceType,
    "pattern_type": PatternType,
    "permission": AclPermission,
}


def text(value: object, name: str, *, may_be_empty: bool = False) -> str:
    if not isinstance(value, str):
        raise _wrong_type(name, "a str", value)
    if not value and not may_be_empty:
        raise ArgumentError(f"{name} must not be empty")
    if len(value.encode()) > MAX_STRING_BYTES:
        raise ArgumentError(f"{name} must be at most {MAX_STRING_BYTES} bytes long")
    return value


def texts(value: object, name: str) -> list[str]:
    return sorted({text(each, name) for each in _one_or_many(value)})


def partitions(value: object) -> list[TopicPartition]:
    """Accept one partition, or a collection of them."""
    is_pair = isinstance(value, tuple) and value and isinstance(value[0], str)
    return sorted(set(map(one_partition, [value] if is_pair else _one_or_many(value))))


def topic_or_partitions(value: object) -> str | list[TopicPartition]:
    return check_topic(value) if isinstance(value, str) else partitions(value)


def brokers(value: object) -> list[int]:
    return sorted(set(map(_broker, _one_or_many(value))))


def reassignments(value: object) -> dict[TopicPartition, tuple[int, ...] | None]:
    if not isinstance(value, Mapping):
        raise _wrong_type("reassignments", "a mapping from TopicPartition to broker ids", value)
    given = {one_partition(tp): each for tp, each in value.items()}
    return {tp: None if each is None else _replicas(tp, each) for tp, each in given.items()}


def election_type(value: object, partitions: object) -> ElectionType:
    if value not in ("preferred", "unclean"):
        raise ArgumentError(f"election_type must be 'preferred' or 'unclean', not {value!r:.100}")
    if value == "unclean" and partitions is None:
        raise ArgumentError("An unclean election can lose records, so name its topic or partitions")
    return ElectionType.UNCLEAN if value == "unclean" else ElectionType.PREFERRED


def per_partition(value: object, check: Callable[[object], T]) -> dict[TopicPartition, T]:
    if not isinstance(value, Mapping):
        raise _wrong_type("offsets", "a mapping from TopicPartition to offset", value)
    return {one_partition(tp): check(each) for tp, each in value.items()}


def offset(value: object) -> int:
    return whole_number(value, "An offset", 0, 63)


def point_in_log(at: object) -> int:
    if isinstance(at, datetime):
        at = round(at.timestamp() * 1000)
    if not isinstance(at, str):
        return whole_number(at, "A timestamp, in milliseconds since the epoch,", 0, 63)
    if at not in ("earliest", "latest"):
        raise ArgumentError(f"at must be 'earliest', 'latest' or a time, not {at!r:.100}")
    return EARLIEST if at == "earliest" else LATEST


def resource(topic: object, broker: object, group: object) -> Resource:
    if sum(each is not None for each in (topic, broker, group)) != 1:
        raise ArgumentError(
            "Give either a topic's name, or broker= with an id or 'default', or group= with an id"
        )
    if group is not None:
        return Resource(ConfigSource.GROUP, text(group, "group"))
    if broker is None:
        return Resource(ConfigSource.TOPIC, check_topic(topic))
    if broker == "default":
        return Resource(ConfigSource.CLUSTER, "")
    return Resource(
        ConfigSource.BROKER, str(whole_number(broker, "broker, unless 'default',", 0, 31))
    )


def settings(config: object) -> dict[str, str | None]:
    if not isinstance(config, Mapping):
        raise _wrong_type("config", "a mapping from Kafka's dotted names to values", config)
    return {
        text(name, "A setting's name"): None if value is None else _setting(name, value)
        for name, value in config.items()
    }


def acls(value: object) -> list[Acl]:
    checked = []
    for acl in _one_or_many(value):
        if not isinstance(acl, Acl):
            raise _wrong_type("An ACL", "an aiokafkalite.admin.Acl", acl)
        _check_fields(acl)
        if ":" not in acl.principal:
            raise ArgumentError(f"A principal has a type, as in 'User:{acl.principal:.100}'")
        if acl.pattern_type is PatternType.MATCH:
            raise ArgumentError(
                "An ACL's pattern_type is LITERAL or PREFIXED; MATCH is for filters"
            )
        checked.append(acl)
    return checked


def acl_filter(value: object) -> Acl | AclFilter:
    if not isinstance(value, Acl | AclFilter):
        raise _wrong_type("A filter", "an aiokafkalite.admin.AclFilter or Acl", value)
    _check_fields(value)
    return value


def deletion_filters(value: object) -> list[Acl | AclFilter]:
    filters = [acl_filter(each) for each in _one_or_many(value)]
    if {AclFilter(), AclFilter(pattern_type=PatternType.MATCH)}.intersection(filters):
        raise ArgumentError(
            "An empty AclFilter would delete every ACL; for that, pass describe_acls()'s result"
        )
    return filters


def _broker(value: object) -> int:
    return whole_number(value, "A broker's id", 0, 31)


def _replicas(partition: TopicPartition, value: object) -> tuple[int, ...]:
    name = f"The replicas of {partition}"
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise _wrong_type(name, "a list of broker ids, or None to cancel its move", value)
    ids = tuple(map(_broker, value))
    if not ids or len(set(ids)) < len(ids):
        raise ArgumentError(f"{name} must be one or more different brokers, not {ids!r:.100}")
    return ids


def _check_fields(acl: Acl | AclFilter) -> None:
    for name in ("principal", "resource_name", "host", *_ACL_ENUMS):
        value = getattr(acl, name)
        if value is None and isinstance(acl, AclFilter):
            continue
        if name not in _ACL_ENUMS:
            text(value, f"An ACL's {name}")
        elif not isinstance(value, _ACL_ENUMS[name]):
            raise _wrong_type(f"An ACL's {name}", f"a member of {_ACL_ENUMS[name].__name__}", value)
        elif not value:
            raise ArgumentError(f"An ACL's {name} cannot be UNKNOWN")


def _setting(name: str, value: object) -> str:
    if isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, int | float):
        value = str(value)
    elif isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        value = ",".join(value)
    elif not isinstance(value, str):
        raise _wrong_type(f"The value of {name}", "a str, number, bool or list of str", value)
    return text(value, f"The value of {name}", may_be_empty=True)


def _one_or_many(value: object) -> Iterable[object]:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _wrong_type(name: str, expected: str, value: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} must be {expected}, not {type(value).__name__}")
