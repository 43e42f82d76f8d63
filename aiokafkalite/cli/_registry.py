"""The options that say whether to use a schema registry, and which."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from aiokafkalite import serializers

from ._connection import Config
from ._terminal import tell

_URL = "schema.registry.url"
_PREFIXES = ("schema.registry.", "basic.auth.", "bearer.auth.")


@dataclass(frozen=True)
class RegistryChoice:
    config: Config | None
    """None if there is no registry, or it is switched off."""
    is_asked_for: bool
    """An option chose it. A file's lines alone never change the bytes that go through a pipe."""
    plain: tuple[str, ...]
    """Which of "key" and "value" are left as they are."""

    def connect(self) -> "serializers.SchemaRegistry":
        assert self.config is not None
        return serializers.SchemaRegistry.from_config(self.config)

    def mention(self, effect: str) -> None:
        """Tell a person, but not a script's log, of a registry that the file has in vain."""
        if self.config is not None and not self.is_asked_for and sys.stderr.isatty():
            tell(f"note: {effect}. Add --use-registry for the file's registry, or --no-registry")


def with_registry(command: Callable[..., None]) -> Callable[..., None]:
    """Give a `connected` command the registry's options, and their outcome as `registry`."""

    @click.option("--registry", "url", metavar="URL", help="Use this schema registry.")
    @click.option(
        "--use-registry/--no-registry",
        default=None,
        help="Use the registry of the --config file, or use none.",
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
        # A client would warn that the registry's lines have no effect.
        rest = {name: value for name, value in config.items() if not name.startswith(_PREFIXES)}
        command(rest, registry=choice, **options)

    return with_choice
