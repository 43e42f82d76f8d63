"""DescribeConfigs for topics, groups and brokers, and IncrementalAlterConfigs for the first two."""

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import describe_configs, incremental_alter_configs
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._cluster import check_name
from aiokafkalite.testing._refusal import require
from aiokafkalite.testing._settings import Config, ConfigEntry

_TOPIC, _BROKER, _GROUP = 2, 4, 32
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)


def _describe_configs(
    call: Call, request: describe_configs.DescribeConfigsRequest
) -> describe_configs.DescribeConfigsResponse:
    response = describe_configs.DescribeConfigsResponse()
    for resource in request.resources:
        result = describe_configs.DescribeConfigsResult(
            resource_type=resource.resource_type, resource_name=resource.resource_name
        )
        response.results.append(result)
        with reporting(result):
            call.check()
            result.configs = [
                describe_configs.DescribeConfigsResourceResult(
                    name=name,
                    value=value,
                    read_only=resource.resource_type == _BROKER,
                    config_source=source,
                    documentation=None,
                )
                for name, value, source in _entries(call, resource)
                if not resource.configuration_keys or name in resource.configuration_keys
            ]
    return response


def _entries(call: Call, resource: describe_configs.DescribeConfigsResource) -> list[ConfigEntry]:
    name = resource.resource_name
    if resource.resource_type == _TOPIC:
        check_name(name)
    if resource.resource_type in (_TOPIC, _GROUP):
        return _config(call, resource.resource_type, name).entries()
    require(
        resource.resource_type == _BROKER and name in ("", str(call.node)),
        ErrorCode.INVALID_REQUEST,
        f"Broker {call.node} describes only topics, groups and itself",
    )
    return call.state.settings.entries(call.node) if name else []


def _config(call: Call, resource_type: int, name: str) -> Config:
    if resource_type == _TOPIC:
        return call.cluster.topic(name).config
    message = "The embedded broker alters only topics and groups that have a name"
    require(resource_type == _GROUP and name, ErrorCode.INVALID_REQUEST, message)
    return call.state.group_config(name)


def _incremental_alter_configs(
    call: Call, request: incremental_alter_configs.IncrementalAlterConfigsRequest
) -> incremental_alter_configs.IncrementalAlterConfigsResponse:
    response = incremental_alter_configs.IncrementalAlterConfigsResponse()
    for resource in request.resources:
        result = incremental_alter_configs.AlterConfigsResourceResponse(
            resource_type=resource.resource_type,
            resource_name=resource.resource_name,
            error_message=None,
        )
        response.responses.append(result)
        with reporting(result):
            call.check()
            config = _config(call, resource.resource_type, resource.resource_name)
            altered = config.checked(_altered(config, resource.configs))
            if not request.validate_only:
                config.replace(altered)
    return response


def _altered(
    config: Config, changes: list[incremental_alter_configs.AlterableConfig]
) -> dict[str, str]:
    overrides = dict(config.overrides)
    names = {change.name for change in changes}
    require(len(names) == len(changes), ErrorCode.INVALID_REQUEST, "A setting is named twice")
    for change in changes:
        name, operation, value = change.name, change.config_operation, change.value or ""
        if operation == _DELETE:
            overrides.pop(name, None)
            continue
        require(change.value is not None, ErrorCode.INVALID_REQUEST, f"{name} needs a value")
        if operation != _SET:
            require(operation in (_APPEND, _SUBTRACT), ErrorCode.INVALID_REQUEST)
            require(config.is_list(name), ErrorCode.INVALID_CONFIG, f"{name} is not a list")
            old, given = config.text(name).split(","), value.split(",")
            kept = old + given if operation == _APPEND else [x for x in old if x not in given]
            value = ",".join(filter(None, dict.fromkeys(kept)))
        overrides[name] = value
    return overrides


HANDLERS: Handlers = {
    describe_configs.API: _describe_configs,
    incremental_alter_configs.API: _incremental_alter_configs,
}
