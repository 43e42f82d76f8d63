"""The `consume` command."""

import asyncio
import contextlib
import re
import sys
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import dataclass

import click

from aiokafkalite import Consumer, RebalanceListener, TopicPartition
from aiokafkalite.errors import ClientStateError, CommitFailedError, KafkaError, KafkaTimeoutError

from . import _filter, _options
from ._connection import Config
from ._formats import Record
from ._output import Output
from ._registry import RegistryChoice, connected_with_registry
from ._running import race, run
from ._share import ShareDownload
from ._tail import find_tails
from ._terminal import tell
from ._view import View

_COMMIT_INTERVAL = 1
_COMMIT_TIMEOUT = 10


@click.command(short_help="Print a topic's records.")
@click.argument("topic")
@click.option("--from-beginning", is_flag=True, help="Start at the oldest record.")
@click.option("--offset", type=_options.OFFSET, metavar="N", help="Start at this offset.")
@click.option(
    "--since",
    type=_options.moment,
    metavar="TIME",
    help="Start at a time, such as 2025-06-01T12:00Z, or 15m for 15 minutes ago.",
)
@click.option(
    "--tail",
    type=click.IntRange(1),
    metavar="N",
    help="Print the last N records of each partition that pass the filters, and stop.",
)
@click.option("-f", "--follow", is_flag=True, help="After --tail, go on with new records.")
@click.option(
    "--until",
    type=_options.moment,
    metavar="TIME",
    help="Stop at a time, or at the end that the topic has now if that comes first.",
)
@click.option("--until-end", is_flag=True, help="Stop at the end that the topic has now.")
@click.option(
    "-n", "--max-records", type=click.IntRange(1), metavar="N", help="Print at most N records."
)
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="KEY",
    help="Print only records with this key. Repeat it for any of several.",
)
@click.option(
    "-H",
    "--header",
    "headers",
    type=_filter.header,
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Print only records with this header. May be repeated.",
)
@click.option(
    "--grep",
    "patterns",
    type=_filter.pattern,
    multiple=True,
    metavar="REGEX",
    help="Print only records with this in their key or value. May be repeated.",
)
@click.option("-g", "--group", metavar="GROUP", help="Join a group, and commit what is printed.")
@click.option("--share", is_flag=True, help="GROUP is a share group: accept what is printed.")
@_options.partitions_option(help="Read only this partition. May be repeated.")
@click.option(
    "-K",
    "--key-separator",
    type=_options.separator,
    metavar="TEXT",
    help=r"Print the key and this before each value. \t is a tab.",
)
@click.option("--json", "as_json", is_flag=True, help="Print whole records, as JSON Lines.")
@connected_with_registry
def consume(
    config: Config,
    topic: str,
    from_beginning: bool,
    offset: int | None,
    since: int | None,
    tail: int | None,
    follow: bool,
    until: int | None,
    until_end: bool,
    max_records: int | None,
    keys: Sequence[str],
    headers: Sequence[tuple[str, bytes | None]],
    patterns: Sequence[re.Pattern[str]],
    group: str | None,
    share: bool,
    partitions: Sequence[int],
    key_separator: bytes | None,
    as_json: bool,
    registry: RegistryChoice,
) -> None:
    """Print the records of TOPIC, one a line.

    Unless told where to start, it waits for new records, or with --until or --until-end begins at
    the oldest. A group goes on from its committed offsets wherever it has them. With a registry,
    Avro, Protobuf and JSON Schema records are shown as JSON.
    """
    starts = {"--offset": offset, "--since": since, "--tail": tail}
    stops = {"--until": until, "--until-end": until_end}
    has_start = _options.at_most_one({"--from-beginning": from_beginning, **starts})
    _options.at_most_one({"--group": group, "--partition": partitions or None})
    _options.at_most_one({"--group": group, "--tail": tail})
    _options.at_most_one({"--json": as_json, "--key-separator": key_separator})
    for name, value in stops.items():
        _options.at_most_one({"--follow": follow, name: value})
    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since must be earlier than --until")
    if share and group is None:
        raise click.UsageError("--share needs a --group")
    for name, value in (starts | stops).items():
        _options.at_most_one({"--share": share, name: value})
    view = View(registry, _filter.Filter(keys, headers, patterns), as_json, key_separator)
    if share and group is not None:
        download = ShareDownload(config, topic, group, view)
        run(_closing(view, download.run(from_beginning, max_records)))
        return
    until_end = until_end or until is not None or (tail is not None and not follow)
    is_from_past = has_start or until_end
    # The file may be an application's: a look at its topic must not join or move its group.
    consumer = Consumer.from_config(
        config,
        group_id=group,
        group_instance_id=None,
        enable_auto_commit=False,
        allow_auto_create_topics=False,
        key_deserializer=None,
        value_deserializer=None,
        **({"auto_offset_reset": "earliest"} if is_from_past else {}),
        **({"group_remote_assignor": None} if group is None else {}),
    )
    plan = _Plan(topic, partitions, group, offset, since, tail, until, until_end, max_records)
    run(_closing(view, _Download(consumer, plan, view).run()))


async def _closing(view: View, work: Awaitable[None]) -> None:
    try:
        await work
    finally:
        await view.close()


@dataclass(frozen=True)
class _Plan:
    topic: str
    partitions: Sequence[int]
    group: str | None
    offset: int | None
    since: int | None
    tail: int | None
    until: int | None
    until_end: bool
    max_records: int | None


class _Download(RebalanceListener):
    def __init__(self, consumer: Consumer, plan: _Plan, view: View) -> None:
        self._consumer = consumer
        self._plan = plan
        self._view = view
        self._ends: dict[int, int] = {}
        """By partition, the offset before which to stop, where `until_end` may go further."""
        self._far_ends: dict[TopicPartition, int] = {}
        self._output = Output(sys.stdout.fileno())
        self._committed: dict[int, Record] = {}
        self._is_ending = False

    async def run(self) -> None:
        consumer, plan = self._consumer, self._plan
        async with consumer:
            count = len(await consumer.partitions_for(plan.topic))
            chosen = _options.choose_partitions(plan.topic, count, plan.partitions)
            ends = await self._find_ends(chosen)
            if plan.tail is not None:
                starts = await find_tails(consumer, ends, plan.tail, self._view.passes)
                consumer.assign(chosen)
                for partition, start in starts.items():
                    consumer.seek(partition, start)
            elif plan.partitions:
                consumer.assign(chosen)
                await self._seek(chosen)
            else:
                consumer.subscribe([plan.topic], listener=self)
            try:
                await race(self._read(), self._output.run(), self._keep_committing())
            finally:
                self._is_ending = True
                await self._output.close()
                await self._commit()

    async def on_partitions_assigned(self, partitions: set[TopicPartition], /) -> None:
        if self._plan.offset is None and self._plan.since is None:
            return
        if self._plan.group and (known := await self._consumer.committed_offsets(partitions)):
            tell(
                f"warning: {self._plan.group!r} goes on from its committed offsets; "
                "`aiokafkalite groups reset` moves them"
            )
            partitions = partitions - known.keys()
        await self._seek(partitions)

    async def on_partitions_revoked(self, partitions: set[TopicPartition], /) -> None:
        if not self._is_ending:
            await self._output.drain()
            await self._try_to_commit()
            await self.on_partitions_lost(partitions)

    async def on_partitions_lost(self, partitions: set[TopicPartition], /) -> None:
        for partition in partitions:
            self._output.written.pop(partition.partition, None)

    async def _seek(self, partitions: Collection[TopicPartition]) -> None:
        consumer, plan = self._consumer, self._plan
        if plan.since is not None:
            await consumer.seek_to_timestamp(plan.since, partitions)
        elif plan.offset is not None and partitions:
            starts = await consumer.beginning_offsets(partitions)
            for partition, end in (await consumer.end_offsets(partitions)).items():
                consumer.seek(partition, min(max(plan.offset, starts[partition]), end))

    async def _find_ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        consumer, plan = self._consumer, self._plan
        if plan.tail is None and plan.until is None:
            return {}
        ends = await consumer.end_offsets(partitions)
        if plan.until is not None:
            found = await consumer.offsets_for_times(dict.fromkeys(partitions, plan.until))
            ends |= {at: min(ends[at], first.offset) for at, first in found.items() if first}
        if plan.until_end:
            self._ends = {at.partition: end for at, end in ends.items()}
        return ends

    async def _read(self) -> None:
        output, view, ends, plan, count = self._output, self._view, self._ends, self._plan, 0
        try:
            async for record in self._consumer.until_end() if plan.until_end else self._consumer:
                if ends and record.offset >= ends.get(record.partition, 0):
                    await self._skip_rest(TopicPartition(record.topic, record.partition))
                    continue
                # A record that is filtered out takes its turn too, and so a group commits it.
                line = await view.line(record)
                if (line or plan.group) and not output.put(record, line):
                    await output.drain()
                if line and (count := count + 1) == plan.max_records:
                    break
        except (click.ClickException, KafkaError):
            await output.drain()
            raise
        await output.drain()

    async def _skip_rest(self, partition: TopicPartition) -> None:
        """An end that is looked up after `until_end` has begun is at or past the one it awaits."""
        consumer = self._consumer
        if partition not in self._far_ends:
            self._far_ends = await consumer.end_offsets(consumer.assignment() | {partition})
        with contextlib.suppress(ClientStateError):  # A rebalance has taken it meanwhile.
            consumer.seek(partition, self._far_ends[partition])

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            await self._try_to_commit()

    async def _try_to_commit(self) -> None:
        try:
            await self._commit()
        except (CommitFailedError, KafkaTimeoutError) as error:
            tell(f"warning: some records may be printed again: {error}")

    async def _commit(self) -> None:
        if self._plan.group is None:
            return
        written = self._output.written.copy()
        fresh = {at: last for at, last in written.items() if last is not self._committed.get(at)}
        try:
            if fresh:
                await self._consumer.commit(fresh.values(), _COMMIT_TIMEOUT)
        except CommitFailedError:
            self._committed.update(fresh)  # Their partitions are gone, so no retry can succeed.
            raise
        self._committed.update(fresh)
