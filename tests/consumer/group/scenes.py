"""A group on a topic, members that read in the background, and a log of who owned what."""

import asyncio
import contextlib

from confluent_kafka import ConsumerGroupTopicPartitions

from aiokafkalite import Client, Consumer, Producer, TopicPartition
from aiokafkalite._cluster.coordinator import Coordinator, CoordinatorType
from aiokafkalite._protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from aiokafkalite._protocol.messages.leave_group import LeaveGroupRequest, MemberIdentity
from tests.support.real import unique_name
from tests.support.waiting import eventually


def offsets(records):
    return [record.offset for record in records]


def numbers(partitions):
    return sorted(partition.partition for partition in partitions)


def sent_offsets(proxy):
    """The offsets of each OffsetCommit that the proxy saw, by partition number."""
    return [
        {
            partition.partition_index: partition.committed_offset
            for topic in each.message.topics
            for partition in topic.partitions
        }
        for each in proxy.requests("OffsetCommit")
    ]


async def take(consumer, count):
    """Poll until exactly `count` records have come."""
    records = []
    async with asyncio.timeout(30):
        while len(records) < count:
            records += await consumer.poll(max_records=count - len(records))
    return records


class Listener:
    """Keeps `events`, as (kind, partition numbers), leaving out empty assignments."""

    def __init__(self, scene):
        self.events = []
        self._scene = scene

    def kinds(self):
        return [kind for kind, _ in self.events]

    def on_partitions_assigned(self, partitions):
        self._scene.overlaps += sorted(partitions & self._scene.owners.keys())
        self._scene.owners.update(dict.fromkeys(partitions, self))
        if partitions:
            self.events.append(("assigned", numbers(partitions)))

    def on_partitions_revoked(self, partitions):
        self._release("revoked", partitions)

    def on_partitions_lost(self, partitions):
        self._release("lost", partitions)

    def _release(self, kind, partitions):
        self.events.append((kind, numbers(partitions)))
        for partition in partitions:
            if self._scene.owners.get(partition) is self:
                del self._scene.owners[partition]


class Member:
    """Polls in the background into `records`; with `commits`, it commits after each poll."""

    def __init__(self, consumer, listener, commits=False, pause=0):
        self.consumer, self.listener, self.records = consumer, listener, []
        self._is_leaving = False
        self.task = asyncio.create_task(self._read(commits, pause))

    async def _read(self, commits, pause):
        while not self._is_leaving:
            if records := await self.consumer.poll(0.05):
                self.records += records
                await asyncio.sleep(pause)
                if commits:
                    await self.consumer.commit()

    def assignment(self):
        if self.task.done():
            self.task.result()
        return self.consumer.assignment()

    async def leave(self, commit=True):
        self._is_leaving = True
        await self.task
        if commit:
            await self.consumer.commit()
        await self.consumer.stop()


class Scene:
    """On exit it stops its consumers, and checks that no partition ever had two owners."""

    def __init__(self, broker, protocol, servers=None):
        self.broker, self.protocol = broker, protocol
        self.servers = servers or broker.bootstrap_servers
        self.group = unique_name("group")
        self.topic = None
        self.owners, self.overlaps = {}, []
        self._stack = contextlib.AsyncExitStack()
        self._producer = None

    @property
    def heartbeat(self):
        return "Heartbeat" if self.protocol == "classic" else "ConsumerGroupHeartbeat"

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exc_info):
        await self._stack.aclose()
        assert not self.overlaps

    async def create(self, partitions=1, records=0):
        """Create the scene's topic with `records` in each partition, and return the partitions."""
        self.topic = await self.broker.create_topic(partitions)
        created = [TopicPartition(self.topic, number) for number in range(partitions)]
        await self.fill(created, records)
        return created

    async def fill(self, partitions, count):
        if not count:
            return
        if self._producer is None:
            producer = Producer(
                bootstrap_servers=self.broker.bootstrap_servers, metadata_max_age_ms=100
            )
            self._producer = await self._stack.enter_async_context(producer)
        for topic, number in partitions:
            for _ in range(count):
                await self._producer.send(topic, b"value", partition=number)
        await self._producer.flush()

    def settings(self, **settings):
        defaults = {
            "group_id": self.group,
            "group_protocol": self.protocol,
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 20,
            "retry_backoff_ms": 10,
            "retry_backoff_max_ms": 100,
        }
        if "client" not in settings:
            defaults["bootstrap_servers"] = self.servers
        if self.protocol == "classic":
            defaults["heartbeat_interval_ms"] = 50
        return defaults | settings

    async def idle(self, **settings):
        """Start a consumer that has nothing to read yet."""
        consumer = Consumer(**self.settings(**settings))
        self._stack.push_async_callback(consumer.stop)
        await consumer.start()
        return consumer

    async def assigned(self, partitions, **settings):
        consumer = await self.idle(**settings)
        consumer.assign(partitions)
        return consumer

    async def subscribed(self, listener=None, topics=None, pattern=None, **settings):
        consumer = await self.idle(**settings)
        consumer.subscribe(() if pattern else topics or self.topic, pattern, listener)
        return consumer

    async def member(self, listener=None, commits=False, pause=0, **settings):
        listener = listener or Listener(self)
        member = Member(await self.subscribed(listener, **settings), listener, commits, pause)
        self._stack.push_async_callback(_cancel, member.task)
        return member

    async def balanced(self, members, *sizes):
        """Wait until `members` own so many partitions, in any order, and none in common."""

        def is_balanced():
            owned = [member.assignment() for member in members]
            is_disjoint = len(set().union(*owned)) == sum(sizes)
            return is_disjoint and sorted(map(len, owned)) == sorted(sizes)

        await eventually(is_balanced)

    async def committed(self):
        """The group's offsets by partition number, as another client sees them."""
        asked = self.broker.admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(self.group)]
        )
        found = await asyncio.wrap_future(asked[self.group])
        return {each.partition: each.offset for each in found.topic_partitions}

    async def reaches(self, expected):
        async def has_reached():
            return await self.committed() == expected

        await eventually(has_reached)

    async def description(self):
        asked = self.broker.admin.describe_consumer_groups([self.group])
        return await asyncio.wrap_future(asked[self.group])

    async def evict(self):
        """End the only member's session behind its back, by leaving in its name."""
        (member,) = (await self.description()).members
        who = {"group_id": self.group, "member_id": member.member_id}
        if self.protocol == "classic":
            request = LeaveGroupRequest(**who, members=[MemberIdentity(member_id=member.member_id)])
        else:
            request = ConsumerGroupHeartbeatRequest(**who, member_epoch=-1)
        async with Client(bootstrap_servers=self.broker.bootstrap_servers) as client:
            coordinator = Coordinator(
                client._lifecycle.running().router, CoordinatorType.GROUP, self.group
            )
            assert not (await coordinator.ask(request)).error_code

    async def heartbeats(self, proxy, count=3):
        """Wait for so many more heartbeats: time enough for a rebalance to show."""
        goal = len(proxy.requests(self.heartbeat)) + count
        await eventually(lambda: len(proxy.requests(self.heartbeat)) >= goal)


async def _cancel(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        if not task.done():
            await task
