"""Reading and changing the settings of topics, groups and brokers."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from .._codes import ErrorCode
from .._net.pool import Node
from .._protocol.messages.describe_configs import DescribeConfigsRequest, DescribeConfigsResource
from .._protocol.messages.incremental_alter_configs import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
from ..admin import ConfigEntry, ConfigSource
from ..errors import KafkaError
from .call import Call, broker_in, check, only, topic_in

_TOPIC, _BROKER, _GROUP = 2, 4, 32
_SET, _DELETE = 0, 1


class Resource(NamedTuple):
    """What has settings. `source` is what marks a value that was set on it."""

    source: ConfigSource
    name: str

    @property
    def type(self) -> int:
        return {ConfigSource.TOPIC: _TOPIC, ConfigSource.GROUP: _GROUP}.get(self.source, _BROKER)

    def __str__(self) -> str:
        if self.type != _BROKER:
            return f"{self.source.name.lower()} {self.name!r}"
        return f"broker {self.name}" if self.name else "all brokers"


async def describe(call: Call, resource: Resource) -> dict[str, ConfigEntry]:
    async def attempt() -> dict[str, ConfigEntry]:
        node = await _broker(call, resource) if resource.source is ConfigSource.BROKER else None
        return await _read(call, node, resource)

    return await call.retry(f"describing the settings of {resource}", attempt)


async def alter(call: Call, resource: Resource, changes: Mapping[str, str | None]) -> None:
    configs = [
        AlterableConfig(name=name, config_operation=_DELETE if value is None else _SET, value=value)
        for name, value in changes.items()
    ]
    target = AlterConfigsResource(
        resource_type=resource.type, resource_name=resource.name, configs=configs
    )

    async def attempt(node: Node) -> None:
        response = await call.change(node, IncrementalAlterConfigsRequest(resources=[target]))
        result = only(response.responses)
        subject, detail = f"Changing {', '.join(changes)} of {resource}", result.error_message
        if result.error_code and await _may_hold_secret(call, node, resource, changes):
            subject, detail = (
                f"{subject} (see the broker's log: its reply may quote a secret)",
                None,
            )
        # ZooKeeper-era brokers have no code for a missing topic, and call a bad value malformed.
        code = result.error_code
        if code == ErrorCode.UNKNOWN_SERVER_ERROR and resource.source is ConfigSource.TOPIC:
            topic_in(await call.metadata([resource.name], node), resource.name)
        is_bad_value = code == ErrorCode.INVALID_REQUEST
        check(ErrorCode.INVALID_CONFIG if is_bad_value else code, subject, detail)

    async def attempt_at_broker() -> None:
        await attempt(await _broker(call, resource))

    async def shows(node: Node) -> bool:
        if resource.source is ConfigSource.BROKER and resource.name != str(node.id):
            return True
        entries = await _read(call, node, resource)
        return all(_holds(entries.get(name), resource, value) for name, value in changes.items())

    doing = f"changing the settings of {resource}"
    if resource.source is ConfigSource.BROKER:
        await call.retry(doing, attempt_at_broker)
    else:
        await call.at_controller(doing, attempt)
    await call.until_everywhere(shows)


async def _broker(call: Call, resource: Resource) -> Node:
    """Return the broker itself: no other knows or checks its settings."""
    return broker_in(await call.metadata(), int(resource.name))


async def _read(call: Call, node: Node | None, resource: Resource) -> dict[str, ConfigEntry]:
    wanted = DescribeConfigsResource(
        resource_type=resource.type, resource_name=resource.name, configuration_keys=None
    )
    request = DescribeConfigsRequest(resources=[wanted])
    response = await (call.router.ask(node, request) if node else call.router.ask_any(request))
    result = only(response.results)
    check(result.error_code, f"The settings of {resource}", result.error_message)
    return {
        each.name: ConfigEntry(
            each.name,
            None if each.is_sensitive else each.value,
            ConfigSource(each.config_source),
            each.read_only,
            each.is_sensitive,
        )
        for each in sorted(result.configs, key=lambda each: each.name)
    }


async def _may_hold_secret(
    call: Call, node: Node, resource: Resource, changes: Mapping[str, str | None]
) -> bool:
    """Tell whether a refusal must be kept from the user: it may quote a value, whole or in part.

    Only brokers have sensitive settings. Any that this one does not vouch for counts as such.
    """
    if resource.type != _BROKER:
        return False
    entries = {}
    with contextlib.suppress(KafkaError):
        entries = await _read(call, node, Resource(ConfigSource.BROKER, str(node.id)))
    names = (name for name, value in changes.items() if value is not None)
    return any(name not in entries or entries[name].is_sensitive for name in names)


def _holds(entry: ConfigEntry | None, resource: Resource, value: str | None) -> bool:
    if entry is None or entry.source is not resource.source:
        return value is None
    return value is not None and (entry.value is None or _plain(entry.value) == _plain(value))


def _plain(value: str) -> str | float:
    """Brokers report a value as they parsed it: "0.50" as "0.5", "a, b" as "a,b"."""
    with contextlib.suppress(ValueError):
        return float(value)
    return value.replace(" ", "").lower()
