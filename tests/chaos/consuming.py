"""The application that is a member of the group, with each kind of loop."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from aiokafkalite import Consumer, Producer
from aiokafkalite.errors import (
    ClientStateError,
    CommitFailedError,
    CommitOutcomeUnknownError,
    DeliveryError,
    KafkaTimeoutError,
    TransactionAbortedError,
)
from tests.chaos import history
from tests.chaos.application import Application, CallCancelled
from tests.chaos.scenario import RETRY_DELAY, consumer_settings, producer_settings, side_topic

POLL_TIMEOUT = 0.2


class HandlerError(Exception):
    pass


def _is_poison(record):
    return history.record_id(record.value) % 500 == 7


class Consuming(Application):
    def __init__(self, orders):
        super().__init__(orders)
        self._settings = consumer_settings(self.scenario, orders.pace)
        self._api_timeout = self._settings["default_api_timeout_ms"] / 1000
        self._periods = Counter()

    def on_partitions_assigned(self, partitions):
        self._periods.update(each.partition for each in partitions)

    async def run(self):
        async with self.running(self._make_consumer) as self._consumer:
            await getattr(self, f"_{self.scenario.loop}")()

    def _make_consumer(self):
        consumer = Consumer(group_id=self.orders.topic, **self.connection, **self._settings)
        consumer.subscribe([self.orders.topic], listener=self)
        return consumer

    def calls_for_child(self):
        consumer = self._started[0]
        return [("poll", lambda: consumer.poll(0), None), ("commit", consumer.commit, None)]

    def _finish(self, records, periods, failed=False):
        by_partition = defaultdict(list)
        for record in records:
            by_partition[record.partition].append(record)
        for partition, some in by_partition.items():
            pairs = [(record.offset, history.record_id(record.value)) for record in some]
            sent = float(some[-1].value.split()[1])
            self.history.write(history.Finished(partition, periods[partition], pairs, sent, failed))

    async def _work(self, chance):
        """Take a while now and then, so that commits and kills meet unfinished records."""
        if (left := self.dawdles_until - time.monotonic()) > 0:
            await asyncio.sleep(left)
        elif self.random.random() < chance:
            await asyncio.sleep(self.random.uniform(0, 0.1 * self.orders.pace))

    async def _polls(self):
        while not self.is_stopping:
            poll = self._consumer.poll(POLL_TIMEOUT, self.random.choice((50, 500, 5000)))
            try:
                records = await self.call("poll", POLL_TIMEOUT, poll)
            except CallCancelled as error:
                self.note("poll", error)
                continue
            if records:
                yield records

    async def _poll(self):
        async with contextlib.aclosing(self._polls()) as batches:
            async for records in batches:
                periods = self._periods.copy()
                await self._work(0.5)
                self._finish(records, periods)
                offsets = self.random.choice((None, records))
                if self.random.random() < 0.9:
                    self._consumer.commit_async(offsets, callback=self._on_commit)
                else:
                    commit = self._consumer.commit_sync(offsets)
                    await self.attempt("commit", self._api_timeout, commit, CommitFailedError)

    def _on_commit(self, _offsets, error):
        if error is not None:
            self.note("commit_async", error)

    async def _iterate(self):
        records = aiter(self._consumer)
        while not self.is_stopping:
            try:
                async with asyncio.timeout(
                    self.random.random() / 100 if self.is_impatient else 0.2
                ):
                    record = await anext(records)
            except TimeoutError as error:
                self.note("iterate", error)
                continue
            periods = {record.partition: self._periods[record.partition]}
            await self._work(0.005)
            self._finish([record], periods)

    async def _process(self):
        async def handle(record):
            periods = {record.partition: self._periods[record.partition]}
            await self._work(0.05)
            self._finish([record], periods)

        await self._keep_processing(lambda: self._consumer.process(handle))

    async def _threads(self):
        def process():
            # A thread may outlive its call of `process`, and then still belongs to its periods.
            periods = self._periods

            def handle(record):
                period = {record.partition: periods[record.partition]}
                if self.random.random() < 0.02:
                    time.sleep(self.random.uniform(0, 0.1 * self.orders.pace))
                self._finish([record], period)

            return self._consumer.process(handle, executor=executor)

        with ThreadPoolExecutor(16) as executor:
            await self._keep_processing(process)

    async def _batches(self):
        async def store(records):
            periods = self._periods.copy()
            if any(map(_is_poison, records)):
                if len(records) == 1:
                    self._finish(records, periods, failed=True)
                raise HandlerError
            await self._work(0.2)
            self._finish(records, periods)

        size = {"max_records": self.random.choice((100, 1000)), "max_wait": 0.3 * self.orders.pace}
        await self._keep_forwarding(self._consumer.process_batches, store, **size)

    async def _retry(self):
        async def handle(record):
            periods = {record.partition: self._periods[record.partition]}
            await self._work(0.05)
            is_fickle = history.record_id(record.value) % 50 == 3
            failed = _is_poison(record) or (is_fickle and self.random.random() < 0.5)
            self._finish([record], periods, failed)
            if failed:
                raise HandlerError

        topics = {side_topic(self.orders.topic, "retry"): RETRY_DELAY}
        await self._keep_forwarding(self._consumer.process, handle, retry_topics=topics)

    async def _keep_forwarding(self, process, handler, **options):
        settings = producer_settings(self.orders.pace) | self.connection
        options["dead_letter_topic"] = side_topic(self.orders.topic, "dead")
        # A failure that `stop` reports has been raised by `process`, or its record comes again.
        with contextlib.suppress(DeliveryError):
            async with self.running(lambda: Producer(**settings)) as producer:
                await self._keep_processing(
                    lambda: process(handler, producer=producer, **options),
                    DeliveryError,
                    KafkaTimeoutError,
                )

    async def _keep_processing(self, process, *allowed):
        """Call `process` again whenever it is cancelled, or raises one of `allowed`."""
        while not self.is_stopping:
            work = asyncio.create_task(process())
            try:
                while not (work.done() or self.is_stopping or self.is_impatient):
                    await asyncio.wait([work], timeout=0.1)
                if self.is_stopping:
                    await self.call("stop", 10, self._consumer.stop(), may_cancel=False)
                    with contextlib.suppress(*allowed):
                        await work
                await asyncio.wait([work], timeout=self.random.uniform(0, 0.1))
            finally:
                work.cancel()
                await asyncio.wait([work])
            if work.cancelled():
                self.note("process", CallCancelled())
            elif isinstance(work.exception(), allowed):
                self.note("process", work.exception())
            else:
                work.result()
            self._periods = self._periods + Counter(self._periods.keys())

    async def _copy(self):
        settings = producer_settings(self.orders.pace) | self.connection
        settings["transactional_id"] = self.orders.transactional_id
        # Beginning, finding the topic, sending the offsets and committing may each wait.
        deadline = 4 * settings["max_block_ms"] / 1000
        errors = TransactionAbortedError, CommitOutcomeUnknownError
        async with (
            self.running(lambda: Producer(**settings)) as producer,
            contextlib.aclosing(self._polls()) as batches,
        ):
            async for records in batches:
                await self._work(0)
                copy = self._copy_once(producer, records)
                if await self.attempt("transaction", deadline, copy, *errors):
                    self._finish(records, self._periods)
                else:
                    await self._rewind()

    async def _copy_once(self, producer, records):
        output = side_topic(self.orders.topic, "copy")
        async with producer.transaction():
            for record in records:
                await producer.send(output, record.value, record.key, record.partition)
            await producer.send_offsets_to_transaction(records, self._consumer.group_metadata())

    async def _rewind(self):
        while not self.is_stopping:
            seek = self._consumer.seek_to_committed(self._consumer.assignment())
            if await self.attempt("seek_to_committed", self._api_timeout, seek, ClientStateError):
                return
