"""The `replay` command."""

from collections import Counter
from typing import NamedTuple

import click

from aiokafkalite import Admin, Consumer, Delivery, Producer, TopicPartition
from aiokafkalite.errors import InvalidTopicError, UnknownTopicOrPartitionError

from . import _options
from ._connection import Config, connected
from ._progress import show_progress
from ._running import race, run
from ._tables import print_json, print_line, print_table
from ._terminal import counted
from ._transfer import Record, Transfer, Unsendable, make_reader, make_writer, refuse_others_group

_MAX_ROWS = 1000
_MAX_TEXT = 249
"""The length of the longest topic name."""


@click.command(short_help="Send dead letters back to their topics.")
@click.argument("topic")
@click.option(
    "-g", "--group", required=True, metavar="GROUP", help="A group of its own, to keep its place."
)
@click.option("--dry-run", is_flag=True, help="Only count. Nothing is sent or committed.")
@click.option(
    "--default-origin", metavar="TOPIC", help="Where to send a record that names no origin."
)
@click.option(
    "--skip-unknown", is_flag=True, help="Pass over a record whose origin is unknown or gone."
)
@_options.json_option
@connected
def replay(
    config: Config,
    topic: str,
    group: str,
    dry_run: bool,
    default_origin: str | None,
    skip_unknown: bool,
    as_json: bool,
) -> None:
    """Send the dead letters that are in TOPIC now back to the topics that they came from.

    GROUP commits only what those have acknowledged, so running it again sends only the rest.
    """
    job = _Replay(config, topic, default_origin, skip_unknown, dry_run)
    run(job.run(group))
    rows = [{**kind._asdict(), "records": count} for kind, count in job.counts.most_common()]
    unknown = sum(count for kind, count in job.counts.items() if not kind.origin_exists)
    known = job.counts.total() - unknown
    if as_json:
        totals = {"records": known, "unknown": unknown, "errors": rows}
        print_json({"topic": topic, "group": group, "dry_run": dry_run, **totals})
        return
    if rows:
        print_table(
            ["ORIGIN", "ERROR", "RECORDS"],
            [[kind.label, kind.error, count] for kind, count in job.counts.most_common()],
        )
        print_line()
    summary = f"{counted(known, 'record')} {'would be ' if dry_run else ''}replayed."
    if unknown:
        fate = "skipped" if skip_unknown else "stop the replay, without --skip-unknown"
        fate = f"would {'be ' if skip_unknown else ''}{fate}" if dry_run else fate
        summary += f" {unknown} with no known origin {fate}."
    print_line(f"{summary} Nothing was sent or committed." if dry_run else summary)


class _Kind(NamedTuple):
    origin: str | None
    origin_exists: bool
    error: str | None

    @property
    def label(self) -> str | None:
        return self.origin if self.origin_exists or not self.origin else f"{self.origin} (unknown)"


class _Replay:
    def __init__(
        self,
        config: Config,
        topic: str,
        default_origin: str | None,
        skip_unknown: bool,
        dry_run: bool,
    ) -> None:
        self.counts: Counter[_Kind] = Counter()
        self._config = config
        self._topic = topic
        self._default_origin = default_origin
        self._skip_unknown = skip_unknown
        self._dry_run = dry_run
        self._admin = Admin.from_config(config)
        self._producer: Producer = make_writer(config)
        self._partition_counts: dict[str, int] = {}

    async def run(self, group: str) -> None:
        consumer = make_reader(self._config, group, "replay")
        async with self._admin as admin:
            partitions = (await admin.describe_topic(self._topic)).partitions
            await refuse_others_group(admin, group, "replay")
            default = self._default_origin
            if default is not None and not await self._partition_count(default):
                raise click.ClickException(
                    f"--default-origin must be another topic that exists, and {default!r} is not"
                )
            async with consumer:
                if self._dry_run:
                    # Not joining leaves the group as it is, and does not create it.
                    consumer.assign(TopicPartition(*each[:2]) for each in partitions)
                    await self._count(consumer)
                    return
                async with self._producer:
                    transfer = Transfer(consumer, self._producer, self._send, "replayed")
                    await transfer.run(self._topic, until_end=True)

    async def _count(self, consumer: Consumer) -> None:
        async def read() -> None:
            async for record in consumer.until_end():
                await self._route(record)

        def left() -> int:
            return sum(consumer.metrics().lag.values())

        await race(read(), show_progress("counted", self.counts.total, left))

    async def _send(self, record: Record) -> Delivery | None:
        kind, partition = await self._route(record)
        if kind.origin is not None and kind.origin_exists:
            # With its headers, a record that fails again keeps its first origin and its attempts.
            return await self._producer.send(
                kind.origin, record.value, record.key, partition, headers=record.headers
            )
        if self._skip_unknown:
            return None
        if kind.origin is None:
            raise Unsendable(
                "it has no dead_letter.topic header. Pass --default-origin or --skip-unknown"
            )
        fault = "is the dead-letter topic" if kind.origin == self._topic else "does not exist"
        raise Unsendable(f"its origin {kind.origin!r} {fault}. --skip-unknown passes over it")

    async def _route(self, record: Record) -> tuple[_Kind, int | None]:
        """Count a record, and return its origin. The partition is None if its key must choose."""
        # A record may have a set of headers for each failure. The first has the true origin.
        first, last = dict(reversed(record.headers)), dict(record.headers)
        origin = _text(first.get("dead_letter.topic")) or self._default_origin
        count = await self._partition_count(origin)
        kind = _Kind(origin, count > 0, _text(last.get("dead_letter.error.type")))
        is_listed = kind in self.counts or len(self.counts) < _MAX_ROWS
        self.counts[kind if is_listed else _Kind("(others)", count > 0, "(others)")] += 1
        number = first.get("dead_letter.partition") or b""
        is_valid = number.isdigit() and len(number) < 11 and int(number) < count
        return kind, int(number) if is_valid else None

    async def _partition_count(self, topic: str | None) -> int:
        """Return 0 for a topic that nothing may be sent to. Sending would create a missing one."""
        if topic is None or topic == self._topic:
            return 0
        if topic not in self._partition_counts:
            if len(self._partition_counts) >= _MAX_ROWS:
                self._partition_counts.clear()
            try:
                count = len((await self._admin.describe_topic(topic)).partitions)
            except (UnknownTopicOrPartitionError, InvalidTopicError):
                count = 0
            self._partition_counts[topic] = count
        return self._partition_counts[topic]


def _text(value: bytes | None) -> str | None:
    """What is cut is still too long for a topic's name, so it cannot become another's."""
    return value[: _MAX_TEXT + 1].decode(errors="replace") if value else None
