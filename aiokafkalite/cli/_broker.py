"""The `broker` command."""

import asyncio
import contextlib
import re
import sys
from collections.abc import Iterator, Sequence

import click

from aiokafkalite.testing import EmbeddedKafka, EmbeddedRegistry

from ._running import Interrupted, run
from ._tables import print_line
from ._terminal import describe, tell


def _topic(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"([^:]+)(?::([1-9][0-9]{0,3}))?", text)):
        raise click.BadParameter(f"{text!r} is not NAME, or NAME:PARTITIONS with 1 to 9999")
    return found[1], int(found[2] or 1)


@click.command(short_help="Run a broker in memory, for tests and demos.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Listen on this port instead of any free one.",
)
@click.option(
    "--topic",
    "topics",
    type=_topic,
    multiple=True,
    metavar="NAME[:PARTITIONS]",
    help="Create a topic. May be repeated.",
)
@click.option(
    "--registry",
    is_flag=True,
    help="Run a schema registry too, and print its URL on a second line.",
)
@click.option(
    "--registry-port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Run the registry on this port instead of any free one. Implies --registry.",
)
def broker(
    port: int, topics: Sequence[tuple[str, int]], registry: bool, registry_port: int | None
) -> None:
    """Run the embedded broker on 127.0.0.1 until Ctrl-C, and print its address.

    It is for tests and demos: it keeps everything in memory, and nothing once it ends.
    """
    if registry and registry_port is None:
        registry_port = 0
    with contextlib.suppress(Interrupted):
        run(_serve(EmbeddedKafka(topics=dict(topics), port=port), port, registry_port))


async def _serve(kafka: EmbeddedKafka, port: int, registry_port: int | None) -> None:
    with contextlib.ExitStack() as running:
        with _listening(port, "--port"):
            addresses = [running.enter_context(kafka).bootstrap_servers]
        if registry_port is not None:
            with _listening(registry_port, "--registry-port"):
                addresses.append(running.enter_context(EmbeddedRegistry(port=registry_port)).url)
        for address in addresses:
            print_line(address)
        if sys.stderr.isatty():
            tell(f"In another shell: export KAFKA_BOOTSTRAP_SERVERS={kafka.bootstrap_servers}")
            tell("Ctrl-C stops the broker and discards its records.")
        await asyncio.Event().wait()


@contextlib.contextmanager
def _listening(port: int, option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on port {port}: {describe(error)}. Choose another {option}"
        ) from error
