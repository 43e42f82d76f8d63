"""The options that say which cluster to use, and how."""

import functools
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

import aiokafkalite

from ._running import run

_T = TypeVar("_T")
_VARIABLE = "KAFKA_BOOTSTRAP_SERVERS"
_ADDRESS_KEYS = ("bootstrap.servers", "bootstrap_servers", "metadata.broker.list")

Config = dict[str, str]


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` `-b`, `--config` and `--map`, and their outcome as its first argument."""

    @click.option(
        "-b",
        "--bootstrap-servers",
        metavar="HOST:PORT,...",
        help=f"The cluster. Otherwise it is taken from --config, or from {_VARIABLE}.",
    )
    @click.option("--config", metavar="FILE", help="Client settings, as a .properties file.")
    @click.option(
        "--map",
        "mapped",
        metavar="ADVERTISED=LOCAL",
        multiple=True,
        help="Dial a broker's HOST:PORT at another, as through a tunnel. May be repeated.",
    )
    @functools.wraps(command)
    def with_config(
        bootstrap_servers: str | None, config: str | None, mapped: tuple[str, ...], **options: Any
    ) -> None:
        command(_with_map(_config(bootstrap_servers, config), mapped), **options)

    return with_config


def _config(servers: str | None, path: str | None) -> Config:
    config = {} if path is None else aiokafkalite.load_properties(path)
    in_file = [value for key in _ADDRESS_KEYS if (value := config.pop(key, None))]
    if servers is None:
        # The file beats the environment, or its password could go to some other cluster.
        servers = in_file[0] if in_file else os.environ.get(_VARIABLE, "")
    if not servers.strip():
        raise click.UsageError(
            f"No broker address: pass -b HOST:PORT, set {_VARIABLE}, "
            "or put bootstrap.servers in a --config file"
        )
    return {**config, "bootstrap.servers": servers}


def _with_map(config: Config, pairs: tuple[str, ...]) -> Config:
    """Add to the file's own map. Of two entries for one address, the later wins."""
    if not all("=" in pair for pair in pairs):
        raise click.UsageError("--map takes ADVERTISED=LOCAL, as in kafka-1:9092=127.0.0.1:19092")
    in_file = [value for key in ("address.map", "address_map") if (value := config.pop(key, None))]
    entries = [*in_file, *pairs]
    return {**config, "address.map": ",".join(entries)} if entries else config


def administer(config: Config, work: "Callable[[aiokafkalite.Admin], Awaitable[_T]]") -> _T:
    """Return what `work` makes of a started admin client."""

    async def session() -> _T:
        async with aiokafkalite.Admin.from_config(config) as admin:
            return await work(admin)

    return run(session())
