"""Copies ten records, which linger in the producer, and then ends in one of many ways."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
import threading

from aiokafkalite import Admin, Client, Consumer, Producer
from aiokafkalite.integrations import KafkaService

from .common import KAFKA, LINGERING, new_loop, play, run


def consumer_of(source, **settings):
    """Its group has the topic's name. Nothing but `stop()` commits for it."""
    quiet = {"auto_commit_interval_ms": 600_000, "auto_offset_reset": "earliest"}
    return Consumer(source, group_id=source, **quiet, **settings)


class Copier:
    def __init__(self, source, target):
        self.source, self._target = source, target
        self.done = asyncio.Event()

    async def copy(self, producer, record):
        await producer.send(self._target, record.value)
        if record.offset == 9:
            asyncio.get_running_loop().call_later(0.05, self.done.set)

    async def iterating(self):
        async with (
            Producer(**KAFKA, **LINGERING) as producer,
            consumer_of(self.source, **KAFKA) as consumer,
            Admin(**KAFKA) as admin,
        ):
            try:
                async for record in consumer:
                    await self.copy(producer, record)
            finally:
                await admin.ping()  # The clients still serve the application's own clean-up.
                print("cleaned up")

    async def processing(self):
        async def handle(record):
            if record.offset > 9:
                await asyncio.Future()
            await self.copy(producer, record)

        async with (
            Client(**KAFKA) as client,
            Producer(client=client, **LINGERING) as producer,
            consumer_of(self.source, client=client) as consumer,
        ):
            await consumer.process(handle)

    async def serving(self):
        service = KafkaService(
            lambda: Client(**KAFKA), lambda client: Producer(client=client, **LINGERING)
        )

        @service.handler(lambda client: consumer_of(self.source, client=client))
        async def handle(record):
            await self.copy(service.producer, record)

        async with service.running():
            await asyncio.Future()


async def cancel_the_others():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


async def be_sent(number):
    threading.Timer(0.05, os.kill, (os.getpid(), number)).start()
    await asyncio.Future()


def end(style, way, source, target):
    async def main():
        copier = Copier(source, target)
        task = asyncio.create_task(getattr(copier, style)())
        await copier.done.wait()
        if way == "exit":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            await be_sent(signal.SIGTERM)
        elif way == "exit-on-the-loop":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit, 0)
            await be_sent(signal.SIGTERM)
        elif way == "ctrl-c":
            await be_sent(signal.SIGINT)
        elif way == "cancel-all":
            await cancel_the_others()
        return task

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        run(main())


def cancel_from_inside(target):
    async def main():
        producer = Producer(**KAFKA, **LINGERING)
        await producer.start()
        await producer.send_many(target, [b"%d" % number for number in range(10)])
        await cancel_the_others()
        await producer.stop()

    run(main())


def exit_in_a_callback(target):
    async def report(metadata, error):
        print(metadata.offset)

    async def main():
        async with Producer(**KAFKA) as producer:
            await producer.send(target, b"first", callback=lambda *_: sys.exit())
            await producer.send(target, b"second", callback=report)
            await asyncio.Future()

    run(main())


def leave_a_transaction_open(target):
    async def write(sent):
        async with Producer(**KAFKA, transactional_id=target) as producer:
            async with producer.transaction():
                await producer.send(target, b"committed")
            async with producer.transaction():
                await producer.send_and_wait(target, b"aborted")
                sent.set()
                await asyncio.Future()

    async def main():
        task = asyncio.create_task(write(sent := asyncio.Event()))
        await sent.wait()
        return task

    run(main())


def forget_to_stop(way, target):
    async def main():
        producer = Producer(**KAFKA, **LINGERING)
        await producer.start()
        for number in range(137):
            await producer.send(target, b"forgotten", partition=number % 3)
        consumer = consumer_of(target, **KAFKA)
        await consumer.start()
        await consumer.wait_for_assignment()
        return producer, consumer

    global kept
    if way == "run":
        kept = run(main())
        return
    loop = new_loop()
    kept = loop.run_until_complete(main())
    if way == "closed":
        loop.close()
        kept = None
        gc.collect()
        print("went on")


if __name__ == "__main__":
    play(globals())
