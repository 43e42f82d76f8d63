"""The `produce` command."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import click

from aiokafkalite import Producer, RecordMetadata
from aiokafkalite.errors import DeliveryError, KafkaError, UnknownTopicOrPartitionError

from . import _options
from ._connection import Config
from ._encoding import Encoder, SchemaChoice, with_schemas
from ._formats import BadLine, Outgoing, parse_raw
from ._input import Lines, progress
from ._registry import RegistryChoice, connected_with_registry
from ._running import race, run
from ._terminal import counted, describe, tell

_AUTO_CREATION = 3
"""Seconds for a missing topic to appear. A cluster does not say whether it will create one."""
_LAST_FLUSH = 5
"""Seconds for the records already read, after a signal."""

_Parse = Callable[[bytes], Outgoing | Awaitable[Outgoing]]


@click.command(short_help="Send lines as records.")
@click.argument("topic")
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "-K",
    "--key-separator",
    type=_options.separator,
    metavar="TEXT",
    help=r"What comes before this in a line is the key. \t is a tab.",
)
@click.option(
    "-H",
    "--header",
    "headers",
    type=_options.pair,
    multiple=True,
    metavar="NAME=VALUE",
    help="Add a header to every record. May be repeated.",
)
@click.option("-p", "--partition", type=_options.PARTITION, metavar="N", help="Send all to this.")
@click.option("--json", "as_json", is_flag=True, help="Read what `consume --json` prints.")
@click.option("--keep-partition", is_flag=True, help="With --json, use each line's partition.")
@click.option("--keep-timestamp", is_flag=True, help="With --json, use each line's timestamp.")
@connected_with_registry
@with_schemas
def produce(
    config: Config,
    topic: str,
    file: BinaryIO,
    key_separator: bytes | None,
    headers: Sequence[tuple[str, str]],
    partition: int | None,
    as_json: bool,
    keep_partition: bool,
    keep_timestamp: bool,
    registry: RegistryChoice,
    schemas: Mapping[str, SchemaChoice],
) -> None:
    """Send each line of FILE, or of standard input, to TOPIC.

    Blank lines are skipped. It stops at the first line that is bad or cannot be delivered. With a
    registry, lines are JSON, and are written in the format of the topic's schema.
    """
    _options.at_most_one({"--json": as_json, "--key-separator": key_separator})
    _options.at_most_one({"--partition": partition, "--keep-partition": keep_partition})
    if (keep_partition or keep_timestamp) and not as_json:
        raise click.UsageError("--keep-partition and --keep-timestamp need --json")
    encoder = Encoder(registry, topic, schemas)
    parse: _Parse = partial(encoder.parse_raw if registry.config else parse_raw, key_separator)
    if as_json:
        parse = partial(
            encoder.parse_json, keep_partition=keep_partition, keep_timestamp=keep_timestamp
        )
    # The file may be an application's, whose producer would be fenced by a second use of its id.
    producer = Producer.from_config(
        config, key_serializer=None, value_serializer=None, transactional_id=None
    )
    added = [(name, os.fsencode(value)) for name, value in headers]
    upload = _Upload(producer, topic, file.fileno(), parse, partition, added)

    async def session() -> None:
        try:
            if not as_json:
                await encoder.check_subject()
            await upload.run()
        finally:
            await encoder.close()

    run(session())


class _Upload:
    def __init__(
        self,
        producer: Producer,
        topic: str,
        descriptor: int,
        parse: _Parse,
        partition: int | None,
        headers: Sequence[tuple[str, bytes]],
    ) -> None:
        self._producer = producer
        self._topic = topic
        self._descriptor = descriptor
        self._parse = parse
        self._partition = partition
        self._headers = headers
        self._missing: UnknownTopicOrPartitionError | None = None
        self._queued = self._sent = self._refused = 0
        self._problem: tuple[int, str] | None = None
        """The first line that went wrong, and why."""
        self._has_failed = asyncio.Event()
        self._failed_before_stop = False

    async def run(self) -> None:
        async with self._producer:
            await self._look_up_topic()
            try:
                await self._transfer()
            except asyncio.CancelledError:
                # Records that the last flush gave up on are no news beyond the tally.
                if self._problem is None or not self._failed_before_stop:
                    tell(f"Interrupted: {self._tally()}")
                    raise
        if self._problem is not None:
            number, cause = self._problem
            raise click.ClickException(f"line {number}: {cause.rstrip('.')}. {self._tally()}")
        if sys.stderr.isatty():
            tell(self._tally())

    async def _look_up_topic(self) -> None:
        try:
            count = len(await self._producer.partitions_for(self._topic))
        except UnknownTopicOrPartitionError as error:
            self._missing = error
            return
        if self._partition is not None:
            _options.choose_partitions(self._topic, count, [self._partition])

    async def _transfer(self) -> None:
        with progress(self._descriptor, lambda: self._sent) as advance:
            try:
                await race(self._send_lines(advance), self._has_failed.wait())
                await self._producer.flush()
            except KafkaError:
                if self._problem is None:
                    raise
            finally:
                await self._stop()

    async def _stop(self) -> None:
        self._failed_before_stop = self._problem is not None
        try:
            await self._producer.stop(_LAST_FLUSH)
        except KafkaError:
            if self._problem is None:  # Otherwise a record has failed of the same cause.
                raise

    async def _send_lines(self, advance: Callable[[int], object]) -> None:
        lines = Lines(self._descriptor)
        try:
            async for batch in lines.batches(advance):
                for line in batch:
                    if self._problem is not None:
                        return
                    send = self._send if self._missing is None else self._send_first
                    record = self._parse(line)
                    await send(record if isinstance(record, tuple) else await record, lines.number)
        except (BadLine, click.ClickException, KafkaError, ModuleNotFoundError) as error:
            self._fail(lines.number, error)
        except OSError as error:
            self._fail(lines.number + 1, error)

    async def _send_first(self, record: Outgoing, number: int) -> None:
        missing, self._missing = self._missing, None
        assert missing is not None
        try:
            async with asyncio.timeout(_AUTO_CREATION):
                await self._send(record, number)
        except TimeoutError:
            raise missing from None

    async def _send(self, record: Outgoing, number: int) -> None:
        await self._producer.send(
            self._topic,
            record.value,
            record.key,
            record.partition if self._partition is None else self._partition,
            record.timestamp,
            [*record.headers, *self._headers] or None,
            callback=partial(self._settle, number),
        )
        self._queued += 1

    def _settle(self, number: int, _: RecordMetadata | None, error: DeliveryError | None) -> None:
        if error is None:
            self._sent += 1
        else:
            self._refused += not error.maybe_written
            self._fail(number, error.cause)

    def _fail(self, number: int, error: BaseException) -> None:
        if self._problem is None or number < self._problem[0]:
            self._problem = number, describe(error)
        self._has_failed.set()

    def _tally(self) -> str:
        parts = [f"{counted(self._sent, 'record')} sent"]
        if self._refused:
            parts.append(f"{self._refused} failed")
        if unknown := self._queued - self._sent - self._refused:
            parts.append(f"{unknown} unconfirmed")
        return ", ".join(parts)
