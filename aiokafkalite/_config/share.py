"""The share consumer's settings."""

from collections.abc import Mapping
from typing import Annotated

from ..errors import ConfigError
from .consumer import ReadingSettings
from .schema import Setting, short_text

_OF_THE_GROUP = {
    "auto_offset_reset": ("share.auto.offset.reset", "earliest"),
    "isolation_level": ("share.isolation.level", "read_committed"),
    "session_timeout_ms": ("share.session.timeout.ms", 45_000),
    "heartbeat_interval_ms": ("share.heartbeat.interval.ms", 5000),
}


class ShareConsumerSettings(ReadingSettings, total=False):
    group_id: Annotated[
        str, Setting(None, "The share group to join. This setting is required.", parse=short_text)
    ]
    max_poll_interval_ms: Annotated[
        int,
        Setting(
            300_000,
            "How long the application may go without reading before the member leaves its group. "
            "It is also the default `handler_timeout`.",
            minimum=1,
        ),
    ]


def refuse_group_settings(given: Mapping[str, object]) -> None:
    """Refuse what a consumer of another kind sets for itself, by its name here or in Java."""
    for key, value in given.items():
        if (found := _OF_THE_GROUP.get(str(key).replace(".", "_"))) is not None:
            name, example = found
            change = {name: value if isinstance(value, str | int) else example}
            raise ConfigError(
                f"{key} belongs to a share group, not to its members. Set it once, before the "
                f"group's first read: await admin.alter_configs(group=group_id, config={change!r})"
            )
