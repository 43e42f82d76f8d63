"""The measured process: a producer and a group's members, which obey lines of JSON."""

import asyncio
import cProfile
import gc
import json
import selectors
import sys
import time
import uuid
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from aiokafkalite import Consumer, Producer

STEPS = ("start", "send", "read", "commit", "until_end", "rebalance")
STEP_TIMEOUT = 300


class Meter(selectors.DefaultSelector):
    """A stall is the CPU time of one turn of the loop, so busy brokers do not add to it."""

    def __init__(self):
        super().__init__()
        self.begin()

    def begin(self):
        self._began, self._turn_began, self._stall = time.process_time(), time.thread_time(), 0.0

    def read(self):
        return time.process_time() - self._began, self._stall

    def select(self, timeout=None):
        self._stall = max(self._stall, time.thread_time() - self._turn_began)
        events = super().select(timeout)
        self._turn_began = time.thread_time()
        return events


class Workload:
    """Has a method for each command. Each checks that its work was really done."""

    def __init__(self, meter, layout, servers, protocol, profile):
        self._meter, self._topics = meter, list(layout)
        self._places = [(topic, each) for topic, count in layout.items() for each in range(count)]
        self._folder, self._profile = profile, None
        self._producer = Producer(
            bootstrap_servers=servers, delivery_timeout_ms=STEP_TIMEOUT * 1000
        )
        self._settings = {
            "bootstrap_servers": servers,
            "group_id": str(uuid.uuid4()),
            "group_protocol": protocol,
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
            **({"heartbeat_interval_ms": 500} if protocol == "classic" else {}),
        }
        self._owned = Counter()
        self._consumer = self._make_member()
        self._sweeps = 0

    async def begin(self):
        gc.collect()  # Or this step might pay for the objects that the last one made.
        if self._folder:
            self._profile = cProfile.Profile(time.thread_time)
            self._profile.enable()
        self._meter.begin()

    async def end(self, step):
        cost = self._meter.read()
        if self._profile:
            self._profile.dump_stats(Path(self._folder, f"{step}-{len(self._places)}.prof"))
        return cost

    async def start(self):
        await self._producer.start()
        await self._consumer.start()
        await self._until_shared_by(self._consumer)
        for place in self._places:  # Or looking them up would fall into a later step, or into none.
            await self._consumer.position(place)

    async def send(self):
        await self.queue()
        await self.flush()

    async def queue(self):
        """Send a record to each partition. Fetching them is left for `read` to pay for."""
        self._consumer.pause(*self._consumer.assignment())
        self._sweeps += 1
        value = b"%d" % self._sweeps
        for topic, partition in self._places:
            await self._producer.send(topic, value, partition=partition)

    async def flush(self):
        await self._producer.flush()

    async def read(self):
        self._consumer.resume(*self._consumer.assignment())
        unread, value = set(self._places), b"%d" % self._sweeps
        async for record in self._consumer:
            if record.value == value:
                unread.discard((record.topic, record.partition))
                if not unread:
                    return

    async def commit(self):
        await self._consumer.commit()

    async def until_end(self):
        await self._consumer.seek_to_beginning()
        records = [each async for each in self._consumer.until_end()]
        assert len(records) == self._sweeps * len(self._places), f"{len(records)} records came"

    async def rebalance(self):
        """A second member takes its share, and gives it back."""
        async with self._make_member() as second:
            await self._until_shared_by(self._consumer, second)
        await self._until_shared_by(self._consumer)

    async def stop(self):
        await self._consumer.stop()
        await self._producer.stop()

    def _make_member(self):
        """Its listener counts, since each look at `assignment()` would cost as much as the size."""
        member = Consumer(**self._settings)
        listener = SimpleNamespace(
            on_partitions_assigned=lambda some: self._owned.update({member: len(some)}),
            on_partitions_revoked=lambda some: self._owned.subtract({member: len(some)}),
        )
        member.subscribe(self._topics, listener=listener)
        return member

    async def _until_shared_by(self, *members):
        while True:
            counts = [self._owned[each] for each in members]
            if all(counts) and sum(counts) == len(self._places):
                return
            await asyncio.sleep(0.1)


async def _obey(meter):
    workload = Workload(meter, *json.loads(sys.stdin.readline()))
    print("null", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, *arguments = json.loads(line)
        async with asyncio.timeout(STEP_TIMEOUT):
            print(json.dumps(await getattr(workload, command)(*arguments)), flush=True)


if __name__ == "__main__":
    selector = Meter()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
        runner.run(_obey(selector))
