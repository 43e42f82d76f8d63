"""The options that say which cluster to use, and how."""

import functools
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import click

import aiokafkalite

from ._running import run

_T = TypeVar("_T")
_VARIABLE = "KAFKA_BOOTSTRAP_SERVERS"
_ADDRESS_KEYS = ("bootstrap.servers", "bootstrap_servers", "metadata.broker.list")
_REGISTRY_PREFIXES = ("schema.registry.", "basic.auth.", "bearer.auth.")

Config = dict[str, str]


def connected(command: Callable[..., None], *, keeps_registry: bool = False) -> Callable[..., None]:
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
        settings = _config(bootstrap_servers, config, os.environ.get(_VARIABLE, ""))
        if not settings["bootstrap.servers"].strip():
            raise click.UsageError(
                f"No broker address: pass -b HOST:PORT, set {_VARIABLE}, "
                "or put bootstrap.servers in a --config file"
            )
        settings = _with_map(settings, mapped, "--map")
        command(settings if keeps_registry else without_registry(settings), **options)

    return with_config


def other_cluster(servers: str | None, path: str | None, mapped: tuple[str, ...]) -> Config:
    """Read the `--to` options. Nothing comes from the first cluster's, or from the environment."""
    config = _config(servers, path, "")
    if not config["bootstrap.servers"].strip():
        raise click.UsageError(
            "No address for the target: pass --to-bootstrap-servers HOST:PORT, "
            "or put bootstrap.servers in a --to-config file"
        )
    return _with_map(without_registry(config), mapped, "--to-map")


def with_defaults(config: Config, defaults: Mapping[str, str]) -> Config:
    """Add the settings that `config` lacks. A key lists one's names, with Java's first."""
    given = {key.replace("_", ".") for key in config}
    lacking = (names for names in defaults if given.isdisjoint(names.split()))
    return {**config, **{names.split()[0]: defaults[names] for names in lacking}}


def without_registry(config: Config) -> Config:
    """A client that reads raw bytes would warn that the schema registry's lines have no effect."""
    return {key: value for key, value in config.items() if not key.startswith(_REGISTRY_PREFIXES)}


def _config(servers: str | None, path: str | None, otherwise: str) -> Config:
    config = {} if path is None else aiokafkalite.load_properties(path)
    in_file = [value for key in _ADDRESS_KEYS if (value := config.pop(key, None))]
    if servers is None:
        # The file beats the environment, or its password could go to some other cluster.
        servers = in_file[0] if in_file else otherwise
    return {**config, "bootstrap.servers": servers}


def _with_map(config: Config, pairs: tuple[str, ...], option: str) -> Config:
    """Add to the file's own map. Of two entries for one address, the later wins."""
    if not all("=" in pair for pair in pairs):
        raise click.UsageError(
            f"{option} takes ADVERTISED=LOCAL, as in kafka-1:9092=127.0.0.1:19092"
        )
    in_file = [value for key in ("address.map", "address_map") if (value := config.pop(key, None))]
    entries = [*in_file, *pairs]
    return {**config, "address.map": ",".join(entries)} if entries else config


def administer(config: Config, work: "Callable[[aiokafkalite.Admin], Awaitable[_T]]") -> _T:
    """Return what `work` makes of a started admin client."""

    async def session() -> _T:
        async with aiokafkalite.Admin.from_config(config) as admin:
            return await work(admin)

    return run(session())
