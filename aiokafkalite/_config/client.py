"""Settings that every client takes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple, TypeVar, cast

from .._protocol.primitives import MAX_ELEMENTS
from ..errors import ConfigError
from .schema import Setting, fields, resolve, short_text
from .security import SecuritySettings, reconcile

_DEFAULT_PORT = 9092
_ADDRESS = re.compile(
    r"(?:\w+://)?(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?"
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < (port := int(match["port"] or _DEFAULT_PORT)) < 2**16:
        raise ValueError("each address must be host:port, with IPv6 as [::1]:9092")
    return Address(match["ipv6"] or match["name"], port)


def as_address(value: object) -> Address:
    """Read "host:port" or (host, port), or raise ValueError."""
    if isinstance(value, tuple | list) and [*map(type, value)] == [str, int]:
        value = Address(*value)
    return parse_address(str(value).strip() if isinstance(value, str | Address) else "")


def _address_map(value: object) -> object:
    if callable(value):
        return value
    if isinstance(value, str) and all("=" in pair for pair in value.split(",")):
        value = dict(pair.split("=", 1) for pair in value.split(","))
    if not isinstance(value, Mapping):
        raise ValueError(
            "it must be a mapping like {'advertised:9092': 'local:19092'}, text like "
            "'advertised:9092=local:19092,...', or a callable"
        )
    return {str(as_address(key)).lower(): str(as_address(each)) for key, each in value.items()}


def _servers(value: object) -> tuple[str, ...]:
    entries = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError("it must be 'host:port,host:port' or a list of such strings")
    servers = ",".join(map(str, entries)).replace(",", " ").split()
    if not servers:
        raise ValueError("it must name at least one broker")
    return tuple(dict.fromkeys(str(parse_address(server)) for server in servers))


class ConnectionSettings(SecuritySettings, total=False):
    """Settings of the pool and the metadata cache, which a shared `Client` fixes for its users."""

    bootstrap_servers: Annotated[
        str | Sequence[str],
        Setting(
            None,
            "The brokers to contact first, as `host:port`. This setting is required.",
            parse=_servers,
        ),
    ]
    bootstrap_timeout_ms: Annotated[
        int, Setting(10_000, "How long `start()` tries to reach the cluster.", minimum=1)
    ]
    address_map: Annotated[
        Mapping[str, str] | Callable[[str, int], tuple[str, int] | None] | None,
        Setting(
            None,
            "Maps a broker's advertised address to the one to connect to, such as a "
            "[tunnel](security.md#tunnels).",
            parse=_address_map,
        ),
    ]
    client_id: Annotated[
        str,
        Setting(
            "aiokafkalite",
            "The name that brokers use for this client in logs and quotas.",
            parse=short_text,
        ),
    ]
    connections_max_idle_ms: Annotated[
        int,
        Setting(
            230_000,
            "How long a connection may be idle before it is closed, or -1 for no limit. The "
            "default is below the four minutes after which some load balancers silently drop one.",
            minimum=-1,
        ),
    ]
    socket_connection_setup_timeout_ms: Annotated[
        int, Setting(10_000, "How long connecting may take, including the handshakes.", minimum=1)
    ]
    reconnect_backoff_ms: Annotated[
        int, Setting(50, "The pause after a failed attempt to connect. It doubles each time.")
    ]
    reconnect_backoff_max_ms: Annotated[
        int, Setting(1000, "The longest pause between attempts to connect.")
    ]
    send_buffer_bytes: Annotated[
        int,
        Setting(
            -1, "The size of the socket's send buffer. With -1, the system tunes it.", minimum=-1
        ),
    ]
    receive_buffer_bytes: Annotated[
        int,
        Setting(
            -1, "The size of the socket's receive buffer. With -1, the system tunes it.", minimum=-1
        ),
    ]
    max_response_bytes: Annotated[
        int,
        Setting(
            256 * 2**20,
            "The client refuses a broker's response that is larger than this.",
            minimum=1024,
        ),
    ]
    max_response_elements: Annotated[
        int,
        Setting(
            MAX_ELEMENTS,
            "The client refuses a response whose arrays have more elements than this in total.",
            minimum=256,
        ),
    ]
    metadata_max_age_ms: Annotated[
        int, Setting(300_000, "How often metadata is refreshed when nothing has gone wrong.")
    ]
    metadata_recovery_rebootstrap_trigger_ms: Annotated[
        int,
        Setting(
            300_000,
            "How long metadata refreshes may fail before the client goes back to "
            "`bootstrap_servers`.",
        ),
    ]


class ClientSettings(ConnectionSettings, total=False):
    """Adds the settings that each user of a shared `Client` inherits, and may override."""

    request_timeout_ms: Annotated[
        int,
        Setting(30_000, "How long a request may go without an answer or any progress.", minimum=1),
    ]
    default_api_timeout_ms: Annotated[
        int, Setting(60_000, "The timeout of a call to which you pass no `timeout`.", minimum=1)
    ]
    retry_backoff_ms: Annotated[
        int, Setting(100, "The pause before a request is retried. It doubles each time.")
    ]
    retry_backoff_max_ms: Annotated[
        int, Setting(1000, "The longest pause before a request is retried.")
    ]


S = TypeVar("S", bound=ClientSettings)


def resolve_client(
    schema: type[S], given: Mapping[str, object], shared: ClientSettings | None
) -> S:
    """Resolve the settings of any role, on top of those of the `Client` that it shares."""
    settings: S = resolve(schema, given)
    if shared is None:
        _check_connection(settings)
        return settings
    if fixed := sorted(given.keys() & fields(ConnectionSettings)):
        raise ConfigError(
            f"{', '.join(fixed)} cannot be set beside client=: set it on the shared Client"
        )
    inherited = {name: value for name, value in shared.items() if name not in given}
    return cast("S", {**settings, **inherited})


def _check_connection(settings: ClientSettings) -> None:
    if settings["bootstrap_servers"] is None:
        raise ConfigError("Set bootstrap_servers, such as 'localhost:9092', or pass client=")
    reconcile(settings)
