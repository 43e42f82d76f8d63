"""Moves a group's records to a producer, and commits only what has been acknowledged."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import click

from aiokafkalite import (
    Admin,
    Consumer,
    ConsumerRecord,
    Delivery,
    Producer,
    RebalanceListener,
    TopicPartition,
)
from aiokafkalite.errors import (
    CommitFailedError,
    DeliveryError,
    GroupIdNotFoundError,
    KafkaError,
    KafkaTimeoutError,
    MessageTooLargeError,
)

from ._connection import Config, with_defaults
from ._progress import show_progress
from ._running import race
from ._terminal import counted, tell

Record: TypeAlias = "ConsumerRecord[bytes, bytes]"
Send: TypeAlias = Callable[[Record], Awaitable[Delivery | None]]
"""Queues a record, or returns None to pass over it. It may raise `Unsendable`."""

_SWEEP_INTERVAL = 0.1
_COMMIT_INTERVAL = 1
_COMMIT_TIMEOUT = 10
_LAST_FLUSH = 5
"""Seconds for the records under way, after a signal or a failure."""
_WINDOW = 32 * 2**20
"""Reading waits once the records under way take this much memory."""
_OVERHEAD = 300
_LARGE = 1_000_000
"""A topic may well refuse a record of this size, so none is sent after it until it has not."""


class Unsendable(Exception):
    """A record has nowhere to go."""


def make_reader(config: Config, group: str, command: str) -> Consumer:
    """The file may be an application's, so whatever could lose or invent a record is overridden."""
    return Consumer.from_config(
        # A run that was killed holds its partitions until its session ends.
        with_defaults(config, {"session.timeout.ms": "10000"}),
        client_id=_client_id(command),
        group_id=group,
        group_instance_id=None,
        group_protocol="classic",
        group_remote_assignor=None,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        allow_auto_create_topics=False,
        key_deserializer=None,
        value_deserializer=None,
    )


def make_writer(config: Config) -> Producer:
    """The topic's limit decides what is too large, and it counts bytes after compression."""
    defaults = {
        "max.request.size message.max.bytes": str(64 * 2**20),
        "buffer.memory queue.buffering.max.kbytes": str(128 * 2**20),
        "compression.type compression.codec": "lz4",
    }
    return Producer.from_config(
        with_defaults(config, defaults),
        acks="all",
        transactional_id=None,
        key_serializer=None,
        value_serializer=None,
    )


async def refuse_others_group(admin: Admin, group: str, command: str) -> None:
    """Joining an application's group would take records away from that application."""
    with contextlib.suppress(GroupIdNotFoundError):
        found = await admin.describe_group(group)
        if found.type == "share":
            raise click.ClickException(f"{group!r} is a share group: give {command} its own group")
        if others := {each.client_id for each in found.members} - {_client_id(command)}:
            raise click.ClickException(
                f"{group!r} is in use by the client {min(others)!r}: give {command} its own group"
            )


def _client_id(command: str) -> str:
    return f"aiokafkalite-{command}"


def place_of(record: Record) -> str:
    return f"The record at offset {record.offset} of {record.topic}-{record.partition}"


class Transfer(RebalanceListener):
    """Each partition is committed up to its first record that is not acknowledged."""

    def __init__(self, consumer: Consumer, producer: Producer, send: Send, verb: str) -> None:
        self._consumer = consumer
        self._producer = producer
        self._send = send
        self._verb = verb
        self._under_way: defaultdict[int, deque[tuple[Record, Delivery | None, int]]]
        self._under_way = defaultdict(deque)
        self._size = 0
        self._to_commit: dict[int, Record] = {}
        self._problem: str | None = None
        self._is_ending = False

    async def run(self, topic: str, *, until_end: bool) -> None:
        """Both clients must have started. It stops the producer."""
        self._consumer.subscribe([topic], listener=self)
        try:
            try:
                await race(
                    self._read(until_end),
                    self._sweep_until_problem(),
                    self._keep_committing(),
                    show_progress(self._verb, self._acknowledged, self._left),
                )
            finally:
                await self._end()
        except asyncio.CancelledError:
            tell(f"Interrupted: {self.tally()}")
            raise
        except KafkaError as error:
            self._problem = self._problem or str(error)
        if self._problem is not None:
            raise click.ClickException(f"{self._problem.rstrip('.')}. {self.tally()}")

    def tally(self) -> str:
        return f"{counted(self._acknowledged(), 'record')} {self._verb}"

    async def on_partitions_revoked(self, partitions: set[TopicPartition], /) -> None:
        if not self._is_ending:
            await self._settle()
            await self._try_to_commit()

    async def on_partitions_lost(self, partitions: set[TopicPartition], /) -> None:
        """Nothing can be committed for them, and the next commit says so."""

    def _acknowledged(self) -> int:
        return self._producer.metrics().records_sent

    def _left(self) -> int | None:
        lags = self._consumer.metrics().lag
        return sum(lags.values()) + self._producer.metrics().records_pending if lags else None

    async def _read(self, until_end: bool) -> None:
        async for record in self._consumer.until_end() if until_end else self._consumer:
            try:
                delivery = await self._send(record)
            except (KafkaError, Unsendable) as error:
                self._fail(record, error)
                return
            size = _OVERHEAD + len(record.key or b"") + len(record.value or b"")
            for name, value in record.headers:
                size += _OVERHEAD + len(name) + len(value or b"")
            self._under_way[record.partition].append((record, delivery, size))
            self._size += size
            if size > _LARGE or self._size > _WINDOW:
                await self._settle()
            if self._problem is not None:
                return
        await self._settle()
        if self._problem is None:
            await self._try_to_commit()
            # This also passes the markers and aborted records at the end, which would count as lag.
            await self._consumer.commit()

    async def _settle(self) -> None:
        while self._size and self._problem is None and not self._is_ending:
            with contextlib.suppress(DeliveryError):  # The sweep finds its record.
                await self._producer.flush()
            self._sweep()

    def _sweep(self) -> None:
        for partition, queue in self._under_way.items():
            while queue:
                record, delivery, size = queue[0]
                if delivery is not None:
                    if not delivery.done():
                        break
                    if error := delivery.exception():
                        self._fail(record, error)
                        break
                queue.popleft()
                self._size -= size
                self._to_commit[partition] = record

    def _fail(self, record: Record, error: BaseException) -> None:
        # Records that the last flush gives up on are not why the transfer ended.
        if self._problem is not None or self._is_ending:
            return
        cause = error.cause if isinstance(error, DeliveryError) else error
        self._problem = f"{place_of(record)} was not {self._verb}: {str(cause).rstrip('.')}"
        if isinstance(cause, MessageTooLargeError):
            self._problem += ". `aiokafkalite topics alter` can raise the topic's max.message.bytes"

    async def _sweep_until_problem(self) -> None:
        while self._problem is None:
            await asyncio.sleep(_SWEEP_INTERVAL)
            self._sweep()

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL)
            await self._try_to_commit()

    async def _try_to_commit(self) -> None:
        try:
            await self._commit()
        except (CommitFailedError, KafkaTimeoutError) as error:
            tell(f"warning: some records may be {self._verb} again: {error}")

    async def _commit(self) -> None:
        records, self._to_commit = self._to_commit, {}
        try:
            if records:
                await self._consumer.commit(records.values(), _COMMIT_TIMEOUT)
        except (KafkaTimeoutError, asyncio.CancelledError):
            self._to_commit = records | self._to_commit
            raise

    async def _end(self) -> None:
        self._is_ending = True
        with contextlib.suppress(KafkaError):  # Each record that this fails stays uncommitted.
            await self._producer.stop(_LAST_FLUSH)
        self._sweep()
        await self._try_to_commit()
