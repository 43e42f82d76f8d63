"""The `copy` command."""

import contextlib
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from functools import partial

import click

from aiokafkalite import Admin, Delivery, Producer
from aiokafkalite.admin import TopicDescription
from aiokafkalite.errors import KafkaError, UnknownTopicOrPartitionError

from ._connection import Config, connected, other_cluster
from ._running import run
from ._terminal import counted, tell
from ._transfer import Record, Transfer, make_reader, make_writer, refuse_others_group


@click.command(short_help="Copy a topic's records, also to another cluster.")
@click.argument("source")
@click.argument("target")
@click.option(
    "-g", "--group", required=True, metavar="GROUP", help="A group of its own, to keep its place."
)
@click.option("--until-end", is_flag=True, help="Stop at the end that SOURCE has now.")
@click.option(
    "--keep-partition/--by-key",
    default=None,
    help="Keep each record's partition number, or let its key choose. By default numbers are "
    "kept if both topics have equally many partitions.",
)
@click.option("--to-bootstrap-servers", metavar="HOST:PORT,...", help="The cluster of TARGET.")
@click.option("--to-config", metavar="FILE", help="Client settings for the cluster of TARGET.")
@click.option("--to-map", metavar="ADVERTISED=LOCAL", multiple=True, help="Its --map.")
@connected
def copy(
    config: Config,
    source: str,
    target: str,
    group: str,
    until_end: bool,
    keep_partition: bool | None,
    to_bootstrap_servers: str | None,
    to_config: str | None,
    to_map: tuple[str, ...],
) -> None:
    """Copy the records of SOURCE to TARGET, with their keys, headers and timestamps.

    GROUP commits only what TARGET has acknowledged, so running it again goes on from there. With
    a --to option, TARGET is in another cluster, which gets none of the source's settings.
    """
    to = config
    if to_bootstrap_servers is not None or to_config is not None or to_map:
        to = other_cluster(to_bootstrap_servers, to_config, to_map)
    run(_Copy(config, source, to, target, group, keep_partition).run(until_end))


@dataclass(frozen=True)
class _Copy:
    config: Config
    source: str
    to: Config
    target: str
    group: str
    keep_partition: bool | None

    async def run(self, until_end: bool) -> None:
        with _blaming("The source"):
            consumer = make_reader(self.config, self.group, "copy")
            async with Admin.from_config(self.config) as admin:
                cluster, source = await _look_up(admin, self.source)
                await refuse_others_group(admin, self.group, "copy")
        with _blaming("The target"):
            producer = make_writer(self.to)
            to_cluster, target = await self._look_up_target(len(source.partitions))
        # Clusters that were set up from one recipe may share an id, but their topics do not.
        is_same = source.id == target.id if source.id and target.id else cluster == to_cluster
        if is_same and self.source == self.target:
            raise click.ClickException(
                f"{self.source!r} would be copied onto itself: name another topic or cluster"
            )
        spread = self._spread(len(source.partitions), len(target.partitions))
        transfer = Transfer(consumer, producer, partial(self._send, producer, spread), "copied")
        async with producer, consumer:
            await transfer.run(self.source, until_end=until_end)
        tell(transfer.tally())

    async def _look_up_target(self, count: int) -> tuple[str | None, TopicDescription]:
        async with Admin.from_config(self.to) as admin:
            try:
                return await _look_up(admin, self.target)
            except UnknownTopicOrPartitionError:
                raise click.ClickException(
                    f"The target {self.target!r} does not exist at {self.to['bootstrap.servers']}: "
                    f"make it with `aiokafkalite topics create` and --partitions {count}"
                ) from None

    def _spread(self, count: int, to_count: int) -> int | None:
        """Return over how many partitions keys are spread, or None if numbers are kept."""
        sizes = f"The source has {counted(count, 'partition')} and the target {to_count}"
        if self.keep_partition and to_count < count:
            raise click.ClickException(f"{sizes}, which is too few for --keep-partition")
        if self.keep_partition is None and to_count != count:
            tell(f"{sizes}, so each record's key chooses its partition")
            return to_count
        return to_count if self.keep_partition is False else None

    def _send(self, producer: Producer, spread: int | None, record: Record) -> Awaitable[Delivery]:
        partition: int | None = record.partition
        if spread is not None:
            # Records without a key stay together, and so in order.
            partition = record.partition % spread if record.key is None else None
        timestamp = record.timestamp if record.timestamp >= 0 else None
        return producer.send(
            self.target, record.value, record.key, partition, timestamp, record.headers
        )


async def _look_up(admin: Admin, topic: str) -> tuple[str | None, TopicDescription]:
    return (await admin.describe_cluster()).cluster_id, await admin.describe_topic(topic)


@contextlib.contextmanager
def _blaming(side: str) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise click.ClickException(f"{side}: {error}") from error
