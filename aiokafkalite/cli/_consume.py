"""The `consume` command."""

import asyncio
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import click

from aiokafkalite import Consumer, RebalanceListener, TopicPartition
from aiokafkalite.errors import CommitFailedError, KafkaError, KafkaTimeoutError

from . import _options
from ._connection import Config, connected
from ._formats import Record, render_escaped, render_json, render_raw
from ._output import Output
from ._running import race, run
from ._share import ShareDownload
from ._terminal import tell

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
@click.option("--until-end", is_flag=True, help="Stop at the end that the topic has now.")
@click.option(
    "-n", "--max-records", type=click.IntRange(1), metavar="N", help="Stop after N records."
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
@connected
def consume(
    config: Config,
    topic: str,
    from_beginning: bool,
    offset: int | None,
    since: int | None,
    until_end: bool,
    max_records: int | None,
    group: str | None,
    share: bool,
    partitions: Sequence[int],
    key_separator: bytes | None,
    as_json: bool,
) -> None:
    """Print the records of TOPIC, one a line.

    Unless told where to start, it waits for new records, or with --until-end prints all that
    there are. A group goes on from its committed offsets wherever it has them.
    """
    _options.at_most_one({"--from-beginning": from_beginning, "--offset": offset, "--since": since})
    _options.at_most_one({"--group": group, "--partition": partitions or None})
    _options.at_most_one({"--json": as_json, "--key-separator": key_separator})
    if share:
        if group is None:
            raise click.UsageError("--share needs a --group")
        _options.at_most_one(
            {"--share": share, "--offset": offset, "--since": since, "--until-end": until_end}
        )
        download = ShareDownload(config, topic, group, _renderer(as_json, key_separator))
        run(download.run(from_beginning, max_records))
        return
    is_from_past = from_beginning or until_end or offset is not None or since is not None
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
    plan = _Plan(topic, partitions, group, offset, since, until_end, max_records)
    run(_Download(consumer, plan, _renderer(as_json, key_separator)).run())


def _renderer(as_json: bool, separator: bytes | None) -> Callable[[Record], bytes]:
    if as_json:
        return render_json
    if sys.stdout.isatty():
        return partial(render_escaped, separator, sys.stdout.encoding)
    return partial(render_raw, separator)


@dataclass(frozen=True)
class _Plan:
    topic: str
    partitions: Sequence[int]
    group: str | None
    offset: int | None
    since: int | None
    until_end: bool
    max_records: int | None


class _Download(RebalanceListener):
    def __init__(self, consumer: Consumer, plan: _Plan, render: Callable[[Record], bytes]) -> None:
        self._consumer = consumer
        self._plan = plan
        self._render = render
        self._output = Output(sys.stdout.fileno())
        self._committed: dict[int, Record] = {}
        self._is_ending = False

    async def run(self) -> None:
        consumer, plan = self._consumer, self._plan
        async with consumer:
            count = len(await consumer.partitions_for(plan.topic))
            if plan.partitions:
                chosen = _options.choose_partitions(plan.topic, count, plan.partitions)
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

    async def _read(self) -> None:
        output, render, limit, count = self._output, self._render, self._plan.max_records, 0
        try:
            async for record in (
                self._consumer.until_end() if self._plan.until_end else self._consumer
            ):
                if not output.put(record, render(record)):
                    await output.drain()
                if (count := count + 1) == limit:
                    break
        except KafkaError:
            await output.drain()
            raise
        await output.drain()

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
