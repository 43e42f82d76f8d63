"""The `cluster` command."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from aiokafkalite import Admin, PartitionInfo
from aiokafkalite.admin import BrokerInfo
from aiokafkalite.errors import KafkaError
from aiokafkalite.types import ConnectionFailure

from . import _options
from ._connection import Config, administer, connected
from ._tables import print_json, print_line, print_table
from ._terminal import counted

_STEPS = {
    "name": "looking up the name",
    "tcp": "opening the TCP connection",
    "tls": "the TLS handshake",
    "kafka": "waiting for Kafka's answer",
    "sign-in": "signing in",
}
_MAX_ROWS = 50


@click.command(short_help="Show the brokers and their health, or why they cannot be reached.")
@_options.json_option
@connected
def cluster(config: Config, as_json: bool) -> None:
    """Show the brokers, their versions, and the partitions that lack a leader or replicas.

    It connects to every broker. If that fails, it shows the step that failed for each address,
    and its status is 1.
    """
    try:
        found, failures = administer(config, _inspect)
        problem = " ".join(f"{each.reason}." for each in failures)
    except KafkaError as error:
        if not error.connection_failures:
            raise
        found, failures, problem = {}, list(error.connection_failures), str(error)
    if as_json:
        print_json({**found, "connection_failures": [each._asdict() for each in failures]})
    else:
        if found:
            _print_cluster(found)
        if found and failures:
            print_line()
        if failures:
            _print_failures(failures)
    if failures:
        raise click.ClickException(problem)


async def _inspect(admin: Admin) -> tuple[dict[str, Any], list[ConnectionFailure]]:
    described = await admin.describe_cluster()
    topics = await admin.describe_topics(include_internal=True)
    partitions = [each for topic in topics for each in topic.partitions]
    leaders = Counter(each.leader for each in partitions)
    replicas = Counter(broker for each in partitions for broker in each.replicas)
    failures: list[ConnectionFailure] = []

    async def visit(broker: BrokerInfo) -> dict[str, Any]:
        about = None
        try:
            about = await admin.describe_broker(broker.id)
        except KafkaError as error:
            if not error.connection_failures:
                raise
            failures.extend(error.connection_failures)
        return {
            "id": broker.id,
            "host": broker.host,
            "port": broker.port,
            "rack": broker.rack,
            "version": about and about.version,
            "features": about and about.features,
            "leaders": leaders[broker.id],
            "replicas": replicas[broker.id],
        }

    found = {
        "cluster_id": described.cluster_id,
        "brokers": await asyncio.gather(*map(visit, described.brokers)),
        "missing_brokers": sorted(replicas.keys() - {each.id for each in described.brokers}),
        "topics": len(topics),
        "partitions": len(partitions),
        "offline": [each._asdict() for each in partitions if each.leader is None],
        "under_replicated": [each._asdict() for each in partitions if _lacks_replicas(each)],
    }
    return found, sorted(failures)


def _lacks_replicas(partition: PartitionInfo) -> bool:
    return partition.leader is not None and len(partition.isr) < len(partition.replicas)


def _print_cluster(found: dict[str, Any]) -> None:
    offline, lacking = found["offline"], found["under_replicated"]
    print_line(
        f"Cluster {found['cluster_id']} has {counted(found['topics'], 'topic')} with "
        f"{counted(found['partitions'], 'partition')}: {len(offline)} offline, "
        f"{len(lacking)} under-replicated."
    )
    print_line()
    names = "id", "host", "port", "rack", "version", "leaders", "replicas"
    rows = [[broker[name] for name in names] for broker in found["brokers"]]
    print_table(["BROKER", "HOST", "PORT", "RACK", "VERSION", "LEADERS", "REPLICAS"], rows)
    for broker in found["missing_brokers"]:
        print_line(f"Broker {broker} holds replicas, but is not in the cluster now.")
    rows = [[*each.values(), "offline"] for each in offline]
    rows += [[*each.values(), "under-replicated"] for each in lacking]
    if rows:
        print_line()
        columns = ["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN SYNC", "PROBLEM"]
        print_table(columns, rows[:_MAX_ROWS])
    if len(rows) > _MAX_ROWS:
        print_line(f"There are {len(rows) - _MAX_ROWS} more, which --json lists.")


def _print_failures(failures: Sequence[ConnectionFailure]) -> None:
    rows = [
        [
            each.address,
            "bootstrap.servers" if each.broker is None else f"advertised by broker {each.broker}",
            _STEPS[each.step],
        ]
        for each in failures
    ]
    print_table(["ADDRESS", "FROM", "FAILED AT"], rows)
