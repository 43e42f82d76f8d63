"""The settings of the brokers and of each topic and group, under Kafka's names."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_origin

import msgspec

from aiokafkalite._codes import ErrorCode
from aiokafkalite.errors import ConfigError
from aiokafkalite.testing._refusal import Refusal, require

_Positive = Annotated[int, msgspec.Meta(ge=1)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Limit = Annotated[int, msgspec.Meta(ge=-1)]
_DeliveryLimit = Annotated[int, msgspec.Meta(ge=2, le=10)]
_LockLimit = Annotated[int, msgspec.Meta(ge=100, le=4000)]
_LockDuration = Annotated[int, msgspec.Meta(ge=1, le=3_600_000)]
_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1

# Where a value comes from, as DescribeConfigs reports it.
_FROM_TOPIC, _FROM_BROKER, _FROM_DEFAULT, _FROM_GROUP = 1, 4, 5, 8


class ConfigEntry(NamedTuple):
    name: str
    value: str
    source: int


def _dotted(name: str) -> str:
    return name.replace("_", ".")


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class BrokerSettings(msgspec.Struct, frozen=True, rename=_dotted):
    """Kafka's defaults, except for those that say otherwise."""

    auto_create_topics_enable: bool = True
    default_replication_factor: _Positive = 1  # but see `parse`
    group_consumer_heartbeat_interval_ms: _Positive = 100  # Kafka: 5000
    group_consumer_max_size: _Positive = _INT32_MAX
    group_consumer_session_timeout_ms: _Positive = 45_000
    group_max_session_timeout_ms: _Positive = 1_800_000
    group_max_size: _Positive = _INT32_MAX
    group_min_session_timeout_ms: _Count = 500  # Kafka: 6000
    group_share_delivery_count_limit: _DeliveryLimit = 5
    group_share_heartbeat_interval_ms: _Positive = 100  # Kafka: 5000
    group_share_max_size: _Positive = 200
    group_share_partition_max_record_locks: _LockLimit = 2000
    group_share_record_lock_duration_ms: _LockDuration = 30_000
    group_share_session_timeout_ms: _Positive = 45_000
    max_incremental_fetch_session_cache_slots: _Count = 1000
    message_max_bytes: _Count = 1_048_588
    min_insync_replicas: _Positive = 1
    num_partitions: _Positive = 1
    offset_metadata_max_bytes: _Count = 4096
    transaction_max_timeout_ms: _Positive = 900_000
    transaction_version: Literal[0, 1, 2] = 2

    @classmethod
    def parse(cls, config: Mapping[str, object], brokers: int) -> "BrokerSettings":
        for name in config:
            if name not in cls.__struct_encode_fields__:
                known = ", ".join(cls.__struct_encode_fields__)
                raise ConfigError(f"The embedded broker has no setting {name!r}. It has {known}.")
        values = {"default.replication.factor": min(brokers, 3), **config}
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"Invalid setting for the embedded broker: {error}") from error

    def entries(self, node: int) -> list[ConfigEntry]:
        values = {"broker.id": node, "node.id": node, **msgspec.to_builtins(self)}
        return [ConfigEntry(name, _text(value), _FROM_BROKER) for name, value in values.items()]


# Each topic setting's type and default. Only those that the handlers ask for have any effect.
_TOPIC_SETTINGS: dict[str, tuple[Any, object]] = {
    "cleanup.policy": (list[Literal["compact", "delete"]], "delete"),
    "compression.gzip.level": (int, -1),
    "compression.lz4.level": (int, 9),
    "compression.type": (
        Literal["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"],
        "producer",
    ),
    "compression.zstd.level": (int, 3),
    "delete.retention.ms": (_Count, 86_400_000),
    "file.delete.delay.ms": (_Count, 60_000),
    "flush.messages": (_Positive, _INT64_MAX),
    "flush.ms": (_Count, _INT64_MAX),
    "follower.replication.throttled.replicas": (list[str], ""),
    "index.interval.bytes": (_Count, 4096),
    "leader.replication.throttled.replicas": (list[str], ""),
    "local.retention.bytes": (int, -2),
    "local.retention.ms": (int, -2),
    "max.compaction.lag.ms": (_Positive, _INT64_MAX),
    "max.message.bytes": (_Count, None),
    "message.timestamp.after.max.ms": (_Count, 3_600_000),
    "message.timestamp.before.max.ms": (_Count, _INT64_MAX),
    "message.timestamp.type": (Literal["CreateTime", "LogAppendTime"], "CreateTime"),
    "min.cleanable.dirty.ratio": (Annotated[float, msgspec.Meta(ge=0, le=1)], 0.5),
    "min.compaction.lag.ms": (_Count, 0),
    "min.insync.replicas": (_Positive, None),
    "preallocate": (bool, False),
    "remote.storage.enable": (bool, False),
    "retention.bytes": (int, -1),
    "retention.ms": (_Limit, 604_800_000),
    "segment.bytes": (Annotated[int, msgspec.Meta(ge=1024 * 1024)], 1024**3),
    "segment.index.bytes": (_Positive, 10_485_760),
    "segment.jitter.ms": (_Count, 0),
    "segment.ms": (_Positive, 604_800_000),
    "unclean.leader.election.enable": (bool, False),
}

# A group's settings likewise. None stands for the broker's setting of that name after "group.".
_GROUP_SETTINGS: dict[str, tuple[Any, object]] = {
    "share.auto.offset.reset": (Literal["earliest", "latest"], "latest"),
    "share.delivery.count.limit": (_DeliveryLimit, None),
    "share.heartbeat.interval.ms": (_Positive, None),
    "share.isolation.level": (Literal["read_committed", "read_uncommitted"], "read_uncommitted"),
    "share.partition.max.record.locks": (_LockLimit, None),
    "share.record.lock.duration.ms": (_LockDuration, None),
    "share.renew.acknowledge.enable": (bool, True),
    "share.session.timeout.ms": (_Positive, None),
}


class Config:
    """The settings of a topic or a group. Like Kafka, it keeps them as text."""

    _kind: ClassVar[str]
    _source: ClassVar[int]
    _known: ClassVar[dict[str, tuple[Any, object]]]

    def __init__(self, inherited: Mapping[str, object], overrides: Mapping[str, object]) -> None:
        self.overrides = self.checked(overrides)
        self._inherited = inherited

    def checked(self, overrides: Mapping[str, object]) -> dict[str, str]:
        return {name: self._parsed(name, value) for name, value in overrides.items()}

    def replace(self, overrides: Mapping[str, object]) -> None:
        self.overrides = self.checked(overrides)

    def is_list(self, name: str) -> bool:
        """Whether a setting holds several values, separated by commas."""
        return name in self._known and get_origin(self._known[name][0]) is list

    def text(self, name: str) -> str:
        default = self._inherited.get(name, self._known[name][1])
        return self.overrides.get(name, _text(default))

    def number(self, name: str) -> int:
        return int(self.text(name))

    def entries(self) -> list[ConfigEntry]:
        sources = dict.fromkeys(self.overrides, self._source)
        return [
            ConfigEntry(name, self.text(name), sources.get(name, _FROM_DEFAULT))
            for name in self._known
        ]

    def _parsed(self, name: str, value: object) -> str:
        if name not in self._known:
            near = difflib.get_close_matches(name, self._known, 1)
            hint = "".join(f" Did you mean {each}?" for each in near)
            message = f"There is no {self._kind} setting {name}.{hint}"
            raise Refusal(ErrorCode.INVALID_CONFIG, message)
        require(value is not None, ErrorCode.INVALID_CONFIG, f"{name} needs a value")
        text, is_list = _text(value).strip(), self.is_list(name)
        given = [item.strip() for item in text.split(",") if item] if is_list else text
        try:
            parsed = msgspec.convert(given, self._known[name][0], strict=False)
        except msgspec.ValidationError as error:
            message = f"Invalid value {text} for {name}: {error}"
            raise Refusal(ErrorCode.INVALID_CONFIG, message) from None
        return ",".join(parsed) if is_list else _text(parsed)


class TopicConfig(Config):
    _kind, _source, _known = "topic", _FROM_TOPIC, _TOPIC_SETTINGS

    def __init__(self, broker: BrokerSettings, overrides: Mapping[str, object]) -> None:
        inherited = {
            "max.message.bytes": broker.message_max_bytes,
            "min.insync.replicas": broker.min_insync_replicas,
        }
        super().__init__(inherited, overrides)

    @property
    def uses_append_time(self) -> bool:
        return self.text("message.timestamp.type") == "LogAppendTime"


class GroupConfig(Config):
    _kind, _source, _known = "share group", _FROM_GROUP, _GROUP_SETTINGS

    def __init__(self, broker: BrokerSettings) -> None:
        values = msgspec.to_builtins(broker).items()
        super().__init__({name.removeprefix("group."): value for name, value in values}, {})

    @property
    def lock_duration_ms(self) -> int:
        return self.number("share.record.lock.duration.ms")
