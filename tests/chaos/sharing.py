"""The application that is a member of a share group, with handlers or with a plain loop."""

import asyncio
import contextlib
from collections import defaultdict

from aiokafkalite import ShareConsumer
from aiokafkalite.errors import AcknowledgementError, ClientStateError, KafkaTimeoutError
from tests.chaos import history
from tests.chaos.application import CallCancelled
from tests.chaos.consuming import Consuming, HandlerError


class Sharing(Consuming):
    def __init__(self, orders):
        super().__init__(orders)
        self._accepted = []  # and not yet covered by a commit
        self._refused = set()

    def _make_consumer(self):
        topic = self.orders.topic
        return ShareConsumer(topic, group_id=topic, **self.connection, **self._settings)

    def _accept(self, records):
        self._consumer.accept(records)
        self._accepted += [(record.partition, record.offset) for record in records]

    async def _confirm(self):
        """Put into the history each acceptance that a commit vouches for."""
        covered = len(self._accepted)
        try:
            await self.call("commit", self._api_timeout, self._consumer.commit())
        except (CallCancelled, KafkaTimeoutError) as error:
            self.note("commit", error)
            return
        except AcknowledgementError as error:
            self.note("commit", error)
            for place, ranges in error.offsets.items():
                self._refused.update((place.partition, o) for each in ranges for o in each)
        confirmed = defaultdict(list)
        for partition, offset in set(self._accepted[:covered]) - self._refused:
            confirmed[partition].append(offset)
        del self._accepted[:covered]
        for partition, offsets in confirmed.items():
            self.history.write(history.Confirmed(partition, offsets))

    async def _settle(self):
        """Half of the records are accepted by asking for more."""
        async with contextlib.aclosing(self._polls()) as batches:
            async for records in batches:
                await self._work(0.5)
                self._finish(sorted(records, key=lambda each: each.offset), self._periods)
                self._accept(records[::2])
                if self.random.random() < 0.5:
                    await self._confirm()

    async def _jobs(self):
        """Half of the records are accepted by returning. Some fail once, and some for good."""

        async def handle(record):
            await self._work(0.05)
            number = history.record_id(record.value)
            failed = number % 500 == 7 or (number % 50 == 3 and record.delivery_count == 1)
            self._finish([record], self._periods, failed)
            if failed:
                raise HandlerError
            if record.offset % 2:
                self._accept([record])

        async def keep_confirming():
            with contextlib.suppress(ClientStateError):  # The consumer has been stopped.
                while True:
                    await asyncio.sleep(0.2)
                    await self._confirm()

        confirming = asyncio.create_task(keep_confirming())
        try:
            await self._keep_forwarding(self._consumer.process, handle, retries=2)
        finally:
            confirming.cancel()
            await asyncio.wait([confirming])
        if not confirming.cancelled():
            confirming.result()
