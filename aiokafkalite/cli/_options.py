"""Options and kinds of value that several commands share."""

import os
import re
import sys
import time
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import partial

import click

from aiokafkalite import TopicPartition

from ._terminal import counted, escape

OFFSET = click.IntRange(0)
PARTITION = click.IntRange(0)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Do not ask. Needed without a terminal."
)
partitions_option = partial(
    click.option, "-p", "--partition", "partitions", type=PARTITION, multiple=True, metavar="N"
)


def moment(text: str) -> int:
    """Read a time as milliseconds since the epoch."""
    if ago := re.fullmatch(r"([0-9]{1,9})([smhd])", text):
        return max(0, int((time.time() - int(ago[1]) * _SECONDS[ago[2]]) * 1000))
    # Of any other length, a number is more likely seconds or an offset.
    if re.fullmatch(r"[0-9]{13}", text):
        return int(text)
    try:
        if not text.isdigit():
            return max(0, round(datetime.fromisoformat(text).timestamp() * 1000))
    except (ValueError, OverflowError):
        pass
    raise click.BadParameter(
        f"{text!r} is not a time such as 2025-06-01T12:00Z, 15m (ago) or 1748779200000 (ms)"
    )


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise click.BadParameter(f"{text!r} is not NAME=VALUE")
    return name, value


def separator(text: str) -> bytes:
    if not text or "\n" in text or "\r" in text:
        raise click.BadParameter("it must be one or more characters, and no line break")
    return b"\t" if text == r"\t" else os.fsencode(text)


def at_most_one(options: Mapping[str, object]) -> int:
    """Refuse options that exclude each other, and return how many of them were given."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if len(given) > 1:
        raise click.UsageError(f"{' and '.join(given)} cannot be used together")
    return len(given)


def confirm_deletion(kind: str, name: str, question: str, look_up: Callable[[], object]) -> None:
    """Ask on the terminal, once `look_up` has shown that there is something to delete."""
    if not sys.stdin.isatty():
        raise click.UsageError(f"There is no terminal to ask on: pass --yes to delete the {kind}")
    look_up()
    if not click.confirm(escape(question), err=True):
        raise click.ClickException(f"{name} was not deleted")


def choose_partitions(topic: str, count: int, chosen: Collection[int]) -> list[TopicPartition]:
    """Return the chosen ones of a topic's `count` partitions, or all if none is chosen."""
    if chosen and max(chosen) >= count:
        raise click.ClickException(
            f"There is no partition {max(chosen)}: {topic!r} has "
            f"{counted(count, 'partition')}, numbered from 0"
        )
    return [TopicPartition(topic, index) for index in sorted(set(chosen or range(count)))]
