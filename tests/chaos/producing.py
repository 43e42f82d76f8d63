"""The application that writes numbered records, with or without transactions."""

import asyncio
import contextlib
import time
from functools import partial

from aiokafkalite import Producer
from aiokafkalite.errors import (
    CommitOutcomeUnknownError,
    DeliveryError,
    KafkaTimeoutError,
    TransactionAbortedError,
)
from tests.chaos import history
from tests.chaos.application import Application, CallCancelled
from tests.chaos.scenario import PARTITIONS, producer_settings

IDS_PER_LIFE = 10**8


class Producing(Application):
    make_producer = Producer

    def __init__(self, orders):
        super().__init__(orders)
        self._next_id = orders.life * IDS_PER_LIFE
        self._next_child_id = self._next_id + IDS_PER_LIFE
        self._settings = producer_settings(orders.pace) | {
            "compression_type": self.random.choice((None, "gzip")),
            "batch_size": self.random.choice((512, 16_384, 262_144)),
            "transactional_id": orders.transactional_id,
        }
        self._max_block = self._settings["max_block_ms"] / 1000
        self._delivery_timeout = self._settings["delivery_timeout_ms"] / 1000
        self._unsettled = {}  # a partition and its deliveries, by the first id
        self._tick = max(0.2 * orders.pace, 0.05)

    async def run(self):
        try:
            await self._produce()
        finally:
            for first in list(self._unsettled):
                self._note_outcomes(first)

    async def _produce(self):
        step = self._transact if self.scenario.producer == "transactional" else self._write
        # A failure that `stop` reports is recorded from the record's delivery.
        with contextlib.suppress(DeliveryError):
            async with (
                self.running(
                    lambda: self.make_producer(**self.connection, **self._settings)
                ) as self._producer,
                asyncio.TaskGroup() as self._watchers,
            ):
                while not self.is_stopping:
                    await step()
                    await asyncio.sleep(self.random.uniform(0, 2 * self._tick))

    def calls_for_child(self):
        # Its ids are apart from the parent's, which may be in the middle of a partition's.
        record = self._next_child_id = self._next_child_id - 1
        self.history.write(history.Sending(0, record, 1))
        value = f"{record} {time.monotonic():.4f}"
        send = partial(self._producer.send_and_wait, self.orders.topic, value, partition=0)
        return [("send_and_wait", send, record), ("flush", self._producer.flush, None)]

    async def _write(self):
        await self._send_to_all(None)
        if self.random.random() < 0.05:
            flush = self._producer.flush()
            await self.attempt("flush", self._delivery_timeout, flush, DeliveryError)

    async def _transact(self):
        producer, transaction = self._producer, self._next_id
        if not await self.attempt("begin", self._max_block, producer.begin_transaction()):
            return
        if not await self._send_to_all(transaction) or self.random.random() < 0.1:
            if self.random.random() < 0.8:  # so that there is something in the log to hide
                errors = DeliveryError, TransactionAbortedError
                await self.attempt("flush", self._delivery_timeout, producer.flush(), *errors)
            await self.attempt("abort", self._max_block, producer.abort_transaction())
            return
        self.history.write(history.Outcome(transaction, "unknown"))
        try:
            await self.call("commit_transaction", self._max_block, producer.commit_transaction())
        except TransactionAbortedError as error:
            self.note("commit_transaction", error)
            self.history.write(history.Outcome(transaction, "aborted"))
        except (CallCancelled, CommitOutcomeUnknownError) as error:
            self.note("commit_transaction", error)
        else:
            self.history.write(history.Outcome(transaction, "committed"))

    async def _send_to_all(self, transaction):
        """Send a few records to each partition; False if the transaction has aborted by itself."""
        mean = self.orders.rate * self._tick / PARTITIONS
        for partition in range(PARTITIONS):
            first, count = self._next_id, self.random.randint(1, max(1, round(2 * mean)))
            self._next_id += count
            self.history.write(history.Sending(partition, first, count, transaction))
            deliveries = {}
            self._unsettled[first] = partition, deliveries
            try:
                await self._send(partition, range(first, first + count), deliveries)
            except TransactionAbortedError as error:
                self.note("send", error)
                return False
            finally:
                for record in range(first, first + count):
                    if record not in deliveries:
                        self.history.write(history.Refused(record))
            self._watchers.create_task(self._watch(first, deliveries))
        return True

    async def _send(self, partition, records, deliveries):
        for record in records:
            value, key = f"{record} {time.monotonic():.4f}", str(history.key_of(record))
            send = self._producer.send(self.orders.topic, value, key, partition)
            try:
                deliveries[record] = await self.call("send", self._max_block, send)
            except (CallCancelled, KafkaTimeoutError) as error:
                self.note("send", error)
                return

    async def _watch(self, first, deliveries):
        async def settle():
            for delivery in deliveries.values():
                with contextlib.suppress(DeliveryError):
                    await delivery

        with contextlib.suppress(CallCancelled):
            await self.call("delivery", self._delivery_timeout, settle(), may_cancel=False)
        self._note_outcomes(first)

    def _note_outcomes(self, first):
        partition, deliveries = self._unsettled.pop(first)
        offsets = {}
        for record, delivery in deliveries.items():
            if not delivery.done():
                continue
            if error := delivery.exception():
                self.history.write(history.Failed(record, error.maybe_written))
            else:
                offsets[record] = delivery.result().offset
        self.history.write(history.Acknowledged(partition, offsets))
