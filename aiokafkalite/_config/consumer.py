"""The consumer's settings."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import timedelta
from typing import Annotated, Literal

import msgspec

from ..assignors import Assignor
from ..assignors._leader import BUILT_IN
from ..errors import ConfigError, DeserializationError
from .client import ClientSettings
from .schema import Setting, short_text

logger = logging.getLogger("aiokafkalite")


def reset_duration(policy: str) -> timedelta | None:
    """Return how far a policy of the form `by_duration:PT1H` goes back (KIP-1106)."""
    name, _, text = policy.partition(":")
    if name != "by_duration":
        return None
    with contextlib.suppress(msgspec.ValidationError):
        if (duration := msgspec.convert(text, timedelta)) >= timedelta():
            return duration
    raise ValueError("its duration must be ISO 8601 and not negative, such as PT90M or P2DT12H")


def _reset_policy(value: object) -> object:
    is_named = value in ("earliest", "latest", "none")
    if not is_named and (not isinstance(value, str) or reset_duration(value) is None):
        raise ValueError("it must be 'earliest' or 'latest' or 'none', or like 'by_duration:PT1H'")
    return value


def _assignors(value: object) -> tuple[Assignor, ...]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    chosen = []
    for entry in value if isinstance(value, Iterable) else [value]:
        assignor = BUILT_IN.get(entry) if isinstance(entry, str) else entry
        if not isinstance(assignor, Assignor):
            raise ValueError(f"each entry must be an Assignor object or one of {list(BUILT_IN)}")
        if not isinstance(name := getattr(assignor, "name", None), str) or not name:
            raise ValueError(f"{type(assignor).__name__} must set `name` to a str")
        chosen.append(assignor)
    if not chosen or len({assignor.name for assignor in chosen}) < len(chosen):
        raise ValueError("it must list at least one assignor, and none twice")
    return tuple(chosen)


def _error_policy(value: object) -> object:
    if value not in ("raise", "skip") and not callable(value):
        raise ValueError("it must be 'raise', 'skip' or a callable")
    return value


class ReadingSettings(ClientSettings, total=False):
    """What every kind of consumer has."""

    on_deserialization_error: Annotated[
        Literal["raise", "skip"] | Callable[[DeserializationError], object],
        Setting(
            "raise",
            "What happens to a [record that cannot be deserialized](consuming.md#bad-records). It "
            "may also be a function that takes the error.",
            parse=_error_policy,
        ),
    ]
    max_poll_records: Annotated[
        int,
        Setting(
            500, "The most records that `poll` returns if you pass no `max_records`.", minimum=1
        ),
    ]
    fetch_min_bytes: Annotated[
        int, Setting(1, "How many bytes a broker waits for before it answers a fetch.")
    ]
    fetch_max_wait_ms: Annotated[
        int, Setting(500, "How long a broker may wait for `fetch_min_bytes`.")
    ]
    fetch_max_bytes: Annotated[
        int, Setting(50 * 2**20, "The most bytes to fetch in one request.", minimum=1)
    ]
    max_decompressed_bytes: Annotated[
        int,
        Setting(
            256 * 2**20,
            "The consumer refuses a batch that decompresses to more than this.",
            minimum=1,
        ),
    ]
    max_batch_elements: Annotated[
        int,
        Setting(
            5_000_000,
            "The consumer refuses a batch that has more records and headers than this.",
            minimum=1,
        ),
    ]
    check_crcs: Annotated[bool, Setting(True, "Whether each batch's checksum is verified.")]
    client_rack: Annotated[
        str,
        Setting(
            "",
            "The rack that this consumer runs in, so that it can read from a nearby replica.",
            parse=lambda rack: rack if rack == "" else short_text(rack),
        ),
    ]
    allow_auto_create_topics: Annotated[
        bool, Setting(True, "Whether subscribing may create a topic, if the broker allows it.")
    ]


class ConsumerSettings(ReadingSettings, total=False):
    auto_offset_reset: Annotated[
        Literal["earliest", "latest", "none"] | str,
        Setting(
            "latest",
            "Where to start if there is no valid offset. With 'none', reads raise an error "
            "instead. A value such as 'by_duration:PT1H' goes back by that ISO 8601 duration.",
            parse=_reset_policy,
        ),
    ]
    isolation_level: Annotated[
        Literal["read_committed", "read_uncommitted"],
        Setting("read_committed", "Whether records of open and aborted transactions are hidden."),
    ]
    max_partition_fetch_bytes: Annotated[
        int, Setting(2**20, "The most bytes to fetch from one partition in one request.", minimum=1)
    ]
    fetch_buffer_bytes: Annotated[
        int,
        Setting(
            64 * 2**20,
            "The limit on all data that is fetched or being fetched, and not yet read.",
            minimum=1024,
            maximum=2**62,
        ),
    ]
    exclude_internal_topics: Annotated[
        bool, Setting(True, "Whether a pattern subscription leaves out Kafka's internal topics.")
    ]
    group_id: Annotated[
        str | None,
        Setting(None, "The consumer group to join and to commit offsets for.", parse=short_text),
    ]
    group_instance_id: Annotated[
        str | None,
        Setting(
            None,
            "A fixed id that makes this consumer a static member, so that a restart causes no "
            "rebalance.",
            parse=short_text,
        ),
    ]
    group_protocol: Annotated[
        Literal["classic", "consumer"],
        Setting(
            "classic",
            "The group protocol. With 'consumer', the broker assigns the partitions (KIP-848, "
            "from Kafka 4.0).",
        ),
    ]
    group_remote_assignor: Annotated[
        str | None,
        Setting(
            None,
            "The assignor that the broker uses under the 'consumer' protocol.",
            parse=short_text,
        ),
    ]
    partition_assignment_strategy: Annotated[
        str | Assignor | Sequence[str | Assignor],
        Setting(
            (BUILT_IN["cooperative-sticky"],),
            "The assignors for the classic protocol, in order of preference.",
            parse=_assignors,
        ),
    ]
    session_timeout_ms: Annotated[
        int,
        Setting(
            45_000,
            "How long the coordinator waits for a heartbeat before it removes the member, under "
            "the classic protocol.",
            minimum=1,
        ),
    ]
    heartbeat_interval_ms: Annotated[
        int,
        Setting(
            3000,
            "The time between heartbeats under the classic protocol. The default is lowered to a "
            "third of a short `session_timeout_ms`.",
            minimum=1,
        ),
    ]
    max_poll_interval_ms: Annotated[
        int,
        Setting(
            300_000,
            "How long the application may go without reading before the member leaves its group.",
            minimum=1,
        ),
    ]
    enable_auto_commit: Annotated[
        bool, Setting(True, "Whether a consumer with a `group_id` commits finished records.")
    ]
    auto_commit_interval_ms: Annotated[int, Setting(5000, "How often auto-commit commits.")]


_CLASSIC_ONLY = {"heartbeat_interval_ms", "partition_assignment_strategy", "session_timeout_ms"}
_GROUP_TUNING = _CLASSIC_ONLY | {"max_poll_interval_ms", "group_protocol"}
_NEEDS_GROUP = {"enable_auto_commit", "group_instance_id", "group_remote_assignor"}


def reconcile(settings: ConsumerSettings, given: Collection[str]) -> None:
    """Refuse settings that contradict each other, and fill in defaults that depend on others."""
    unused = set()
    if settings["group_id"] is None:
        if needy := sorted(name for name in _NEEDS_GROUP if name in given and settings.get(name)):
            raise ConfigError(f"{' and '.join(needy)} cannot be set without a group_id")
        settings["enable_auto_commit"] = False
        unused |= _GROUP_TUNING
    if not settings["enable_auto_commit"]:
        unused.add("auto_commit_interval_ms")
    if settings["group_protocol"] == "consumer":
        if classic := sorted(_CLASSIC_ONLY.intersection(given)):
            raise ConfigError(
                f"{' and '.join(classic)} cannot be set with group_protocol='consumer', under "
                "which the broker decides; remove it, or use group_protocol='classic'"
            )
    elif settings["group_remote_assignor"] is not None:
        raise ConfigError("group_remote_assignor needs group_protocol='consumer'")
    if "heartbeat_interval_ms" not in given:
        settings["heartbeat_interval_ms"] = min(3000, max(1, settings["session_timeout_ms"] // 3))
    elif settings["heartbeat_interval_ms"] >= settings["session_timeout_ms"]:
        raise ConfigError("heartbeat_interval_ms must be lower than session_timeout_ms")
    if ignored := sorted(unused.intersection(given)):
        lacking = "a group_id" if settings["group_id"] is None else "enable_auto_commit"
        logger.warning("Without %s, these settings have no effect: %s", lacking, ", ".join(ignored))
