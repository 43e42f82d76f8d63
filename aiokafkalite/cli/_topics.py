"""The `topics` commands."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import click

from aiokafkalite import Admin, TopicPartition
from aiokafkalite.admin import ConfigSource, TopicDescription
from aiokafkalite.errors import TopicAuthorizationFailedError

from . import _options
from ._connection import Config, administer, connected
from ._tables import print_json, print_line, print_table
from ._terminal import counted, tell

_set_option = click.option(
    "--set",
    "settings",
    type=_options.pair,
    multiple=True,
    metavar="NAME=VALUE",
    help="A setting of the topic, such as retention.ms=60000. May be repeated.",
)


@click.group()
def topics() -> None:
    """List, create, describe, alter, grow and delete topics."""


@topics.command("list")
@click.option("--internal", is_flag=True, help="Include Kafka's own topics.")
@_options.json_option
@connected
def list_topics(config: Config, internal: bool, as_json: bool) -> None:
    """List the topics."""
    found = administer(config, lambda admin: admin.describe_topics(include_internal=internal))
    rows = [_summary(topic) for topic in found]
    if as_json:
        print_json(rows)
    else:
        print_table(["TOPIC", "PARTITIONS", "REPLICAS"], [[*row.values()] for row in rows])


@topics.command()
@click.argument("topic")
@click.option("--partitions", type=click.IntRange(1), metavar="N", help="How many partitions.")
@click.option("--replication-factor", type=click.IntRange(1), metavar="N", help="How many copies.")
@_set_option
@click.option("--if-not-exists", is_flag=True, help="Leave an existing topic as it is.")
@_options.json_option
@connected
def create(
    config: Config,
    topic: str,
    partitions: int | None,
    replication_factor: int | None,
    settings: Sequence[tuple[str, str]],
    if_not_exists: bool,
    as_json: bool,
) -> None:
    """Create TOPIC. What is not given is left to the cluster."""
    arguments = topic, partitions, replication_factor, dict(settings), if_not_exists
    is_new = administer(config, lambda admin: admin.create_topic(*arguments))
    if as_json:
        print_json({"topic": topic, "created": is_new})
    else:
        print_line(f"Created {topic}" if is_new else f"{topic} exists already")


@topics.command()
@click.argument("topic")
@_options.json_option
@connected
def describe(config: Config, topic: str, as_json: bool) -> None:
    """Show the partitions and own settings of TOPIC."""
    found = administer(config, lambda admin: _describe(admin, topic))
    if as_json:
        print_json(found)
        return
    columns = ["PARTITION", "LEADER", "REPLICAS", "IN SYNC", "START", "END"]
    print_table(columns, [[*row.values()] for row in found["partitions"]])
    if found["config"]:
        print_line()
        print_table(["SETTING", "VALUE"], found["config"].items())


@topics.command()
@click.argument("topic")
@_set_option
@click.option(
    "--unset", multiple=True, metavar="NAME", help="Go back to the default. May be repeated."
)
@_options.json_option
@connected
def alter(
    config: Config,
    topic: str,
    settings: Sequence[tuple[str, str]],
    unset: Sequence[str],
    as_json: bool,
) -> None:
    """Change some settings of TOPIC, all or none, and show their old and new values."""
    names = Counter([*(name for name, _ in settings), *unset])
    if not names:
        raise click.UsageError("Say what to change, with --set NAME=VALUE or --unset NAME")
    if repeated := [name for name, count in names.items() if count > 1]:
        raise click.UsageError(f"{repeated[0]!r} is named more than once")
    changes = {**dict(settings), **dict.fromkeys(unset)}
    rows = administer(config, lambda admin: _alter(admin, topic, changes))
    if as_json:
        print_json({"topic": topic, "changes": rows})
        return
    table = [
        [r["name"], r["old"], r["new"], "default" if r["is_default"] else "topic"] for r in rows
    ]
    print_table(["SETTING", "OLD", "NEW", "FROM"], table)


@topics.command("add-partitions")
@click.argument("topic")
@click.option(
    "--total", type=click.IntRange(1), required=True, metavar="N", help="How many it is to have."
)
@_options.json_option
@connected
def add_partitions(config: Config, topic: str, total: int, as_json: bool) -> None:
    """Grow TOPIC. Most keys then go to another partition."""
    administer(config, lambda admin: admin.add_partitions(topic, total))
    if as_json:
        print_json({"topic": topic, "partitions": total})
    else:
        print_line(f"{topic} has {counted(total, 'partition')}")


@topics.command()
@click.argument("topic")
@_options.yes_option
@_options.json_option
@connected
def delete(config: Config, topic: str, yes: bool, as_json: bool) -> None:
    """Delete TOPIC and all its records."""
    if not yes:
        question = f"Delete {topic} and all its records from {config['bootstrap.servers']}?"
        look_up = partial(administer, config, lambda admin: admin.describe_topic(topic))
        _options.confirm_deletion("topic", topic, question, look_up)
    administer(config, lambda admin: admin.delete_topic(topic))
    if as_json:
        print_json({"topic": topic, "deleted": True})
    else:
        print_line(f"Deleted {topic}")


def _summary(topic: TopicDescription) -> dict[str, object]:
    return {
        "topic": topic.name,
        "partitions": len(topic.partitions),
        "replication_factor": topic.replication_factor,
    }


async def _alter(
    admin: Admin, topic: str, changes: Mapping[str, str | None]
) -> list[dict[str, object]]:
    old = await admin.describe_configs(topic)
    for name, value in changes.items():
        # A broker accepts the removal of any name, so a slip would pass for success.
        if value is None and name not in old:
            advice = "".join(
                f": did you mean {n!r}?" for n in difflib.get_close_matches(name, old, 1)
            )
            raise click.ClickException(f"{topic!r} has no setting {name!r}{advice}")
    await admin.alter_configs(topic, changes)
    new = await admin.describe_configs(topic)
    return [
        {
            "name": name,
            "old": old[name].value if name in old else None,
            "new": new[name].value if name in new else None,
            "is_default": value is None,
        }
        for name, value in changes.items()
    ]


async def _describe(admin: Admin, topic: str) -> dict[str, Any]:
    found = await admin.describe_topic(topic)
    places = {TopicPartition(topic, each.partition): each for each in found.partitions}
    # Asking for the offsets of a partition without a leader would hold up the news of it.
    led = [place for place, each in places.items() if each.leader is not None]
    starts = await admin.list_offsets(led, "earliest")
    ends = await admin.list_offsets(led, "latest")
    partitions = [
        {
            "partition": each.partition,
            "leader": each.leader,
            "replicas": each.replicas,
            "isr": each.isr,
            "start_offset": starts.get(place),
            "end_offset": ends.get(place),
        }
        for place, each in places.items()
    ]
    settings = await _own_settings(admin, topic)
    return {"topic": topic, "id": found.id, "partitions": partitions, "config": settings}


async def _own_settings(admin: Admin, topic: str) -> dict[str, str | None] | None:
    try:
        entries = await admin.describe_configs(topic)
    except TopicAuthorizationFailedError:
        tell("warning: the topic's settings are left out: they need the DESCRIBE_CONFIGS right")
        return None
    return {name: each.value for name, each in entries.items() if each.source is ConfigSource.TOPIC}
