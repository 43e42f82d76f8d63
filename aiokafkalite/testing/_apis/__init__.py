"""The handler of each API. One takes a `Call` and a request, and returns or awaits a response."""

from collections.abc import Mapping

from aiokafkalite._protocol.api import Api
from aiokafkalite.errors import ArgumentError, ConfigError
from aiokafkalite.testing._apis import (
    commits,
    configs,
    discovery,
    fetch,
    group_admin,
    membership,
    offsets,
    produce,
    replicas,
    security,
    share_fetch,
    share_groups,
    topics,
    transactions,
)
from aiokafkalite.testing._call import Handlers

HANDLERS: Handlers = {
    **commits.HANDLERS,
    **configs.HANDLERS,
    **discovery.HANDLERS,
    **fetch.HANDLERS,
    **group_admin.HANDLERS,
    **membership.HANDLERS,
    **offsets.HANDLERS,
    **produce.HANDLERS,
    **replicas.HANDLERS,
    **security.HANDLERS,
    **share_fetch.HANDLERS,
    **share_groups.HANDLERS,
    **topics.HANDLERS,
    **transactions.HANDLERS,
}
APIS_BY_KEY = {api.key: api for api in HANDLERS}
_APIS_BY_NAME = {api.name: api for api in HANDLERS}


def api_named(name: str) -> Api:
    if name not in _APIS_BY_NAME:
        raise ArgumentError(f"Unknown API {name!r}. Use one of {', '.join(sorted(_APIS_BY_NAME))}.")
    return _APIS_BY_NAME[name]


def offered_versions(caps: Mapping[str, int | None]) -> dict[int, tuple[int, int]]:
    """Return the range of each API by key. A cap of None withdraws the API."""
    versions = {key: (api.min_version, api.max_version) for key, api in sorted(APIS_BY_KEY.items())}
    for name, cap in caps.items():
        api = api_named(name)
        if cap is None:
            del versions[api.key]
        elif cap < api.min_version:
            raise ConfigError(f"max_versions: the oldest version of {name} is {api.min_version}")
        else:
            versions[api.key] = api.min_version, min(cap, api.max_version)
    return versions
