"""The `groups` commands."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from aiokafkalite import Admin

from . import _options
from ._connection import Config, administer, connected
from ._reset import Reset
from ._tables import print_json, print_line, print_table
from ._watch import watch

_INTERVAL = 2


@click.group()
def groups() -> None:
    """List groups, show their lag, reset their offsets and delete them."""


@groups.command("list")
@_options.json_option
@connected
def list_groups(config: Config, as_json: bool) -> None:
    """List the groups."""
    found = administer(config, Admin.list_groups)
    rows = [{"group": each.group_id, "type": each.type, "state": each.state} for each in found]
    if as_json:
        print_json(rows)
    else:
        print_table(["GROUP", "TYPE", "STATE"], [[*row.values()] for row in rows])


@groups.command()
@click.argument("group")
@click.option(
    "-w", "--watch", "live", is_flag=True, help="Follow the lag, with its rates and the time left."
)
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    metavar="SECONDS",
    help=f"How often --watch looks. The default is {_INTERVAL}.",
)
@_options.json_option
@connected
def describe(config: Config, group: str, live: bool, interval: float | None, as_json: bool) -> None:
    """Show the state, lag and members of GROUP."""
    if interval is not None and (not live or math.isnan(interval)):
        raise click.UsageError("--interval takes a number, and needs --watch")
    if live:
        pause = interval or _INTERVAL
        administer(config, lambda admin: watch(partial(_describe, admin, group), pause, as_json))
        return
    found = administer(config, lambda admin: _describe(admin, group))
    if as_json:
        print_json(found)
        return
    summary = [found[name] for name in ("group", "type", "state", "lag")]
    print_table(["GROUP", "TYPE", "STATE", "LAG"], [summary])
    if partitions := found["partitions"]:
        print_line()
        names = "topic", "partition", "committed", "end_offset", "lag", "client_id"
        rows = [[partition[name] for name in names] for partition in partitions]
        print_table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "CLIENT"], rows)
    if unknown := [each["error"] for each in partitions if "error" in each]:
        print_line()
        print_line(f"The total lag leaves out {len(unknown)} of the partitions. {unknown[0]}")
    if members := found["members"]:
        print_line()
        rows = [[*member.values()] for member in members]
        print_table(["MEMBER", "CLIENT", "HOST", "PARTITIONS"], rows)


@groups.command()
@click.argument("group")
@click.argument("topic", required=False)
@click.option("--to-earliest", is_flag=True, help="To the oldest record.")
@click.option("--to-latest", is_flag=True, help="Past the newest record.")
@click.option("--to-offset", type=_options.OFFSET, metavar="N", help="To this offset.")
@click.option(
    "--to-datetime",
    type=_options.moment,
    metavar="TIME",
    help="To a time, such as 2025-06-01T12:00Z, or 15m for 15 minutes ago.",
)
@click.option("--shift-by", type=int, metavar="N", help="Forward by N, or back if it is negative.")
@_options.partitions_option(help="Only this partition of TOPIC. May be repeated.")
@click.option("--execute", is_flag=True, help="Apply the change. Without this it is only shown.")
@_options.json_option
@connected
def reset(
    config: Config,
    group: str,
    topic: str | None,
    partitions: Sequence[int],
    execute: bool,
    as_json: bool,
    **target: Any,
) -> None:
    """Preview or change the offsets of GROUP.

    It covers TOPIC, or else every partition in which the group has committed. An offset outside
    a partition's log becomes the nearest one inside.
    """
    flags = {f"--{name.replace('_', '-')}": value for name, value in target.items()}
    if not _options.at_most_one(flags):
        raise click.UsageError(f"Say where to, with one of {', '.join(flags)}")
    if partitions and topic is None:
        raise click.UsageError("--partition needs a TOPIC")
    change = Reset(group, topic, partitions, execute, **target)
    moves = administer(config, change.run)
    if as_json:
        rows = [move._asdict() for move in moves]
        print_json({"group": group, "executed": execute, "partitions": rows})
        return
    print_table(["TOPIC", "PARTITION", "OLD", "NEW", "START", "END"], moves)
    print_line()
    print_line("The offsets are reset." if execute else "Nothing changed. Add --execute to apply.")


@groups.command()
@click.argument("group")
@_options.yes_option
@_options.json_option
@connected
def delete(config: Config, group: str, yes: bool, as_json: bool) -> None:
    """Delete GROUP, which must have no members, and its offsets."""
    if not yes:
        question = f"Delete {group} and its offsets from {config['bootstrap.servers']}?"
        look_up = partial(administer, config, lambda admin: admin.describe_group(group))
        _options.confirm_deletion("group", group, question, look_up)
    administer(config, lambda admin: admin.delete_group(group))
    if as_json:
        print_json({"group": group, "deleted": True})
    else:
        print_line(f"Deleted {group}")


async def _describe(admin: Admin, group: str) -> dict[str, Any]:
    found, lags = await admin.describe_group(group), await admin.group_lag(group)
    partitions = [
        {
            "topic": place.topic,
            "partition": place.partition,
            "committed": each.committed,
            "end_offset": None if each.error else each.end_offset,
            "lag": None if each.error else each.lag,
            "member_id": each.member and each.member.member_id,
            "client_id": each.member and each.member.client_id,
            **({"error": str(each.error)} if each.error else {}),
        }
        for place, each in lags.items()
    ]
    members = [
        {
            "member_id": each.member_id,
            "client_id": each.client_id,
            "host": each.host,
            "partitions": len(each.assignment),
        }
        for each in found.members
    ]
    return {
        "group": group,
        "type": found.type,
        "state": found.state,
        "lag": sum(each.lag for each in lags.values()),
        "partitions": partitions,
        "members": members,
    }
