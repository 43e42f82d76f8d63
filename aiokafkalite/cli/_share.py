"""`consume --share`: reads in a share group, and accepts only what it has written out."""

import sys

import click

from aiokafkalite import Admin, ShareConsumer
from aiokafkalite.errors import AcknowledgementError, GroupIdNotFoundError, KafkaTimeoutError

from ._connection import Config
from ._formats import Record
from ._output import Output
from ._running import race
from ._terminal import tell
from ._view import View

_COMMIT_TIMEOUT = 10
_POLL_TIMEOUT = 10
_MAX_RECORDS = 500
_OF_THE_GROUP = (
    "auto.offset.reset",
    "isolation.level",
    "session.timeout.ms",
    "heartbeat.interval.ms",
)
"""An application's file may have these, which a share group's members cannot choose."""


class ShareDownload:
    def __init__(self, config: Config, topic: str, group: str, view: View) -> None:
        self._config = {
            name: value
            for name, value in config.items()
            if name.replace("_", ".") not in _OF_THE_GROUP
        }
        self._consumer = ShareConsumer.from_config(
            self._config, group_id=group, key_deserializer=None, value_deserializer=None
        )
        self._topic = topic
        self._group = group
        self._view = view
        self._output = Output(sys.stdout.fileno())
        self._held: list[Record] = []

    async def run(self, from_beginning: bool, max_records: int | None) -> None:
        async with Admin.from_config(self._config) as admin:
            await admin.describe_topic(self._topic)  # A member would wait for it in silence.
            if from_beginning:
                await self._start_at_beginning(admin)
        self._consumer.subscribe(self._topic)
        async with self._consumer:
            try:
                await race(self._read(max_records), self._output.run())
            finally:
                await self._output.close()
                self._accept_written()
                await self._consumer.commit(_COMMIT_TIMEOUT)

    async def _start_at_beginning(self, admin: Admin) -> None:
        """The start is a setting of the group. One that exists may be in use, and keeps its own."""
        reset = "share.auto.offset.reset"
        try:
            await admin.describe_group(self._group)
        except GroupIdNotFoundError:
            await admin.alter_configs(group=self._group, config={reset: "earliest"})
        else:
            tell(
                f"warning: {self._group!r} exists, and goes on from where it is; "
                "`aiokafkalite groups reset` moves it"
            )

    async def _read(self, limit: int | None) -> None:
        left = sys.maxsize if limit is None else limit
        while left:
            # A poll accepts what the last one returned, so all of that must be written by then.
            self._held = await self._consumer.poll(_POLL_TIMEOUT, min(left, _MAX_RECORDS))
            try:
                for record in self._held:
                    line = await self._view.line(record)
                    left -= bool(line)
                    if not self._output.put(record, line):
                        await self._output.drain()
            except click.ClickException:
                await self._output.drain()
                raise
            await self._output.drain()
            self._accept_written()
            try:
                if left:
                    await self._consumer.commit(_COMMIT_TIMEOUT)
            except (AcknowledgementError, KafkaTimeoutError) as error:
                tell(f"warning: some records may be printed again: {error}")

    def _accept_written(self) -> None:
        """Lines leave in order, so all that come before a written one are written too."""
        held, self._held = self._held, []
        last_written = {id(record) for record in self._output.written.values()}
        ends = (end for end, record in enumerate(held, 1) if id(record) in last_written)
        self._consumer.accept(held[: max(ends, default=0)])
