"""Starts clients, forks, lets the children do their worst, and goes on in the parent."""

import asyncio
import gc
import json
import os
import sys
import warnings

from aiokafkalite import Admin, Client, Consumer, Producer, TopicPartition
from aiokafkalite.errors import ClientStateError

from .common import KAFKA, new_loop, play, run

warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
# uvloop says this when a child closes the inherited loop.
warnings.filterwarnings("ignore", "unclosed resource <TCPTransport", ResourceWarning)


async def refused(*calls):
    for call in calls:
        try:
            result = call()
            if hasattr(result, "__await__"):
                await result
        except ClientStateError as error:
            result = error
        assert "before a fork" in str(result), (call.__code__.co_firstlineno, result)


def sockets_and_registrations():
    """On Linux: which sockets this process's epoll instances watch."""
    folder = "/proc/self/fdinfo"
    found = set()
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if os.path.exists(path := f"{folder}/{name}"):
            with open(path) as lines:
                found |= {line.split()[1] for line in lines if line.startswith("tfd:")}
    return found


def wait_for(pid):
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0


class Clients:
    async def start(self, topic):
        self.topic = topic
        self.client = await Client(**KAFKA).__aenter__()
        self.admin = await Admin(client=self.client).__aenter__()
        self.producer = await Producer(client=self.client, linger_ms=150).__aenter__()
        self.transactional = await Producer(**KAFKA, transactional_id=topic).__aenter__()
        self.consumer = await Consumer(
            topic,
            group_id=topic,
            auto_offset_reset="earliest",
            heartbeat_interval_ms=50,
            auto_commit_interval_ms=50,
            **KAFKA,
        ).__aenter__()
        self.unstarted = Producer(**KAFKA)
        await self.producer.send_many(topic, [b"before"] * 3)
        await self.producer.flush()
        self.records = aiter(self.consumer)
        await anext(self.records)
        await self.transactional.begin_transaction()
        await self.transactional.send_and_wait(topic, b"in the transaction")

    async def get_busy(self):
        """Leave both fast paths open, a batch lingering and a commit under way."""
        await anext(self.records)
        self.commit = self.consumer.commit_async()
        self.delivery = await self.producer.send(self.topic, b"queued", callback=self._tell)

    def _tell(self, metadata, error):
        print("called back:", error)

    async def abuse(self):
        topic, consumer = self.topic, self.consumer
        await refused(
            lambda: self.producer.send(topic, b"child's"),
            lambda: anext(self.records),
            lambda: self.producer.send_and_wait(topic, b"child's"),
            lambda: self.producer.send_many(topic, [b"child's"]),
            lambda: self.producer.flush(),
            lambda: self.producer.start(),
            lambda: self.delivery,
            lambda: self.commit,
            lambda: self.transactional.send(topic, b"child's"),
            lambda: self.transactional.commit_transaction(),
            lambda: self.transactional.abort_transaction(),
            lambda: consumer.poll(0),
            lambda: anext(consumer),
            lambda: consumer.commit(),
            lambda: consumer.unsubscribe(),
            lambda: consumer.seek(TopicPartition(topic, 0), 0),
            lambda: self.admin.list_topics(),
            lambda: self.client.ping(),
            lambda: Producer(client=self.client).start(),
        )
        await self.stop()

    async def stop(self):
        for each in (self.consumer, self.transactional, self.producer, self.admin, self.client):
            await each.stop()

    async def live_as_a_child(self):
        await self.abuse()
        async with self.unstarted:
            await self.unstarted.send_and_wait(self.topic, b"child's own")
        await asyncio.sleep(0.3)  # The inherited timers fall due.

    async def finish(self):
        await self.delivery
        await self.commit
        await self.transactional.commit_transaction()
        await self.producer.send_and_wait(self.topic, b"after")
        async for record in self.records:
            if record.value == b"after":
                break
        await asyncio.wait_for(asyncio.to_thread(int), 10)  # The loop can still be woken.
        assert self.consumer.metrics().rebalances == 1
        await self.stop()
        print("finished")


def between_runs(topic):
    """As under gunicorn's --preload."""
    loop, clients = new_loop(), Clients()
    loop.run_until_complete(clients.start(topic))
    loop.run_until_complete(clients.get_busy())
    registered = sockets_and_registrations()
    for way in ("new loop", "inherited loop", "collect"):
        if pid := os.fork():
            wait_for(pid)
            assert sockets_and_registrations() >= registered, way
            continue
        if way == "new loop":
            run(clients.live_as_a_child())
        elif way == "inherited loop":
            loop.run_until_complete(clients.live_as_a_child())
            loop.close()
        else:
            del clients, loop
            gc.collect()
        sys.exit()
    loop.run_until_complete(clients.finish())
    loop.close()


def in_a_coroutine(topic):
    """One child goes on where it is, in the open time slices, and one starts a loop."""

    async def main():
        clients = Clients()
        await clients.start(topic)
        async with clients.producer:
            await clients.get_busy()
            registered = sockets_and_registrations()
            if not (pid := os.fork()):
                await clients.abuse()
                # A newer asyncio forgets the running loop in a child, so no task can end there.
                (sys.exit if sys.version_info < (3, 12) else os._exit)(0)
            wait_for(pid)
            if not (pid := os.fork()):
                run(clients.live_as_a_child())
                os._exit(0)
            wait_for(pid)
            assert sockets_and_registrations() >= registered
            await clients.finish()

    run(main())


def with_a_registry(url):
    """The parent has an idle connection, and a request under way."""
    from aiokafkalite.serializers import Schema, SchemaRegistry

    async def register(name):
        schema = {"type": "fixed", "name": name, "size": 1}
        id = await registry.register(name, Schema(json.dumps(schema)))
        assert json.loads((await registry.get_schema(id)).text) == schema

    async def begin():
        await asyncio.gather(register("first"), register("second"))
        task = asyncio.create_task(register("underway"))
        for _ in range(12):
            await asyncio.sleep(0)
        return task

    async def use_and_close(name):
        await register(name)
        await registry.close()

    loop, registry = new_loop(), SchemaRegistry(url, retries=0, timeout=10)
    task = loop.run_until_complete(begin())
    for name, runs in (("new", run), ("inherited", loop.run_until_complete)):
        if not (pid := os.fork()):
            task.cancel()
            runs(use_and_close(name))
            os._exit(0)
        wait_for(pid)
    run(use_and_close("another_loop"))
    loop.run_until_complete(task)
    loop.run_until_complete(use_and_close("last"))
    loop.close()


if __name__ == "__main__":
    play(globals())
