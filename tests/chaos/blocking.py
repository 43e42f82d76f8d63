"""The same applications on the blocking clients. They hold their loop up, so need a process."""

import asyncio
import threading
import time

from aiokafkalite import sync
from tests.chaos.consuming import Consuming
from tests.chaos.producing import Producing


class _Awaited:
    """Gives a blocking client's methods the form that the applications call."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        async def call(*args, **options):
            result = getattr(self.client, name)(*args, **options)
            return _Delivery(result) if isinstance(result, sync.Delivery) else result

        return call


class _Delivery:
    def __init__(self, delivery):
        self.done, self.result, self.exception = delivery.done, delivery.result, delivery.exception

    def __await__(self):
        while not self.done():
            yield from asyncio.sleep(0.02).__await__()
        return self.result()


class BlockingProducing(Producing):
    def make_producer(self, **settings):
        return _Awaited(sync.Producer(**settings))

    def calls_for_child(self):
        # Only a transactional one refuses a child. Another must still send nothing at its exit.
        return super().calls_for_child() if self.orders.transactional_id else []


class BlockingConsuming(Consuming):
    def _make_consumer(self):
        consumer = sync.Consumer(group_id=self.orders.topic, **self.connection, **self._settings)
        consumer.subscribe([self.orders.topic], listener=self)
        return _Awaited(consumer)

    async def _blocking(self):
        """A `for` loop in a thread, which the consumer's `stop()` ends."""

        def iterate():
            try:
                for record in self._consumer.client:
                    periods = {record.partition: self._periods[record.partition]}
                    if (left := self.dawdles_until - time.monotonic()) > 0:
                        time.sleep(left)
                    elif self.random.random() < 0.005:
                        time.sleep(self.random.uniform(0, 0.1 * self.orders.pace))
                    self._finish([record], periods)
            except Exception as error:
                failures.append(error)

        failures = []
        threading.Thread(target=iterate).start()
        while not (self.is_stopping or failures):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if failures:
            raise failures[0]
