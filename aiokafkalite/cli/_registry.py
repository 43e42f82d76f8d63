"""The options that say whether to use a schema registry, and which."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from aiokafkalite import serializers

from ._connection import Config, connected, without_registry

_URL = "schema.registry.url"


@dataclass(frozen=True)
class RegistryChoice:
    config: Config | None
    """None if there is no registry, or it is switched off."""
    is_asked_for: bool
    """An option chose it. One that is only in the file is done without where it is of no use."""
    plain: tuple[str, ...]
    """Which of "key" and "value" are left as they are."""

    def connect(self) -> "serializers.SchemaRegistry":
        assert self.config is not None
        return serializers.SchemaRegistry.from_config(self.config)


def connected_with_registry(command: Callable[..., None]) -> Callable[..., None]:
    """Do as `connected` does, and add the registry's options, with their outcome as `registry`."""

    @click.option("--registry", "url", metavar="URL", help="Use this schema registry.")
    @click.option(
        "--use-registry/--no-registry",
        default=None,
        help="Insist on the registry of the --config file, or use none.",
    )
    @click.option(
        "--plain",
        type=click.Choice(["key", "value"]),
        multiple=True,
        help="Use no schema for this part of each record.",
    )
    @functools.wraps(command)
    def with_choice(
        config: Config,
        url: str | None,
        use_registry: bool | None,
        plain: tuple[str, ...],
        **options: Any,
    ) -> None:
        settings = config if url is None else {**config, _URL: url}
        is_asked_for = url is not None or use_registry is True
        has_url = bool(settings.get(_URL, "").strip())
        if is_asked_for and use_registry is False:
            raise click.UsageError("--registry and --no-registry cannot be used together")
        if is_asked_for and not has_url:
            raise click.UsageError(
                f"No registry address: pass --registry URL, or put {_URL} in a --config file"
            )
        is_usable = has_url and use_registry is not False
        choice = RegistryChoice(settings if is_usable else None, is_asked_for, plain)
        command(without_registry(config), registry=choice, **options)

    return connected(with_choice, keeps_registry=True)
