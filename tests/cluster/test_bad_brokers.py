"""One broker that is behind, silent or slow holds up nothing that another could do."""

import asyncio
import copy
import itertools

import pytest

from aiokafkalite import Admin, Client, Consumer, Producer, TopicPartition
from aiokafkalite._codes import ErrorCode
from aiokafkalite._runtime.waiting import now
from aiokafkalite.errors import KafkaTimeoutError
from tests.consumer.helpers import soon, write
from tests.support.real import unique_name

PATIENT = {"request_timeout_ms": 100_000}


async def test_a_broker_that_is_behind_is_not_the_only_one_asked(cluster, cluster_proxy):
    proxy, topic = cluster_proxy, await cluster.create_topic()
    proxy.limit_version("Produce", 9)  # It has no leader hints.
    async with Producer(bootstrap_servers=proxy.bootstrap_servers) as producer:
        await producer.send_and_wait(topic, b"before")
        last = proxy.requests("Metadata")[-1]
        stale = copy.deepcopy(last.reply)
        proxy.answer("Metadata", lambda _: stale, times=None, when=lambda e: e.node == last.node)
        await cluster.move_leader(topic, 0, await cluster.leader(topic, 0) % 3 + 1)
        assert (await soon(producer.send_and_wait(topic, b"after"))).offset == 1


async def test_a_broker_that_names_the_wrong_coordinator_is_not_asked_again(cluster_proxy):
    proxy, asked = cluster_proxy, []

    def is_first_asked(exchange):
        asked.append(exchange.node)
        return exchange.node == asked[0]

    code = ErrorCode.COORDINATOR_NOT_AVAILABLE
    proxy.set_error("FindCoordinator", code, times=None, when=is_first_asked)
    async with Admin(bootstrap_servers=proxy.bootstrap_servers) as admin:
        assert await admin.group_offsets(unique_name(), timeout=30) == {}


async def test_a_silent_broker_does_not_hold_up_a_refresh(cluster, cluster_proxy):
    proxy, topic = cluster_proxy, await cluster.create_topic(2)
    async with Client(bootstrap_servers=proxy.bootstrap_servers, **PATIENT) as client:
        held = proxy.hold_reply("Metadata")
        assert len(await client.partitions_for(topic, timeout=20)) == 2
        await client.ping()
        assert held.exchanges[0].node not in [e.node for e in proxy.requests("Metadata")[-2:]]


@pytest.mark.min_kafka("2.8")
@pytest.mark.parametrize("lie", ["unknown", "older id"])
async def test_one_broker_alone_does_not_take_a_topic_back(cluster, cluster_proxy, lie):
    proxy, topic = cluster_proxy, await cluster.create_topic()

    def edit(reply):
        (entry,) = reply.topics
        if lie == "unknown":
            entry.error_code, entry.partitions = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, []
        else:
            entry.topic_id = b"o" * 16

    async with Client(bootstrap_servers=proxy.bootstrap_servers) as client:
        metadata = client._lifecycle.core.router.metadata
        with metadata.watching([topic]):
            topic_id = (await metadata.refresh(now() + 30)).topics[topic].id
            behind = proxy.requests("Metadata")[-1].node % 3 + 1
            fault = proxy.edit_reply("Metadata", edit, times=None, when=lambda e: e.node == behind)
            async with asyncio.timeout(30):
                while len(fault.exchanges) < 2:
                    metadata.any_broker.move_on()
                    assert (await metadata.refresh(now() + 30)).topics[topic].id == topic_id


async def test_a_slow_look_up_holds_up_no_commit_metadata_or_transaction(broker, proxy):
    topic = await broker.create_topic()
    tp = TopicPartition(topic, 0)
    await write(broker, topic, 1)
    async with (
        Client(bootstrap_servers=proxy.bootstrap_servers, **PATIENT) as client,
        Consumer(topic, client=client, group_id=topic, auto_offset_reset="earliest") as consumer,
    ):
        await consumer.getone()
        held = proxy.hold_reply("ListOffsets")
        ends = asyncio.create_task(consumer.end_offsets([tp]))
        await held.reached()
        async with asyncio.timeout(30):
            await consumer.commit()
            await client.partitions_for(topic)
            producer = Producer(client=client, transactional_id=topic)
            async with producer, producer.transaction():
                await producer.send(topic, b"x")
        held.release()
        assert await ends == {tp: 1}


async def test_a_slow_commit_holds_up_no_metadata(broker, proxy):
    topic, servers = await broker.create_topic(), proxy.bootstrap_servers
    await write(broker, topic, 1)
    settings = {"group_id": topic, "auto_offset_reset": "earliest", **PATIENT}
    async with Consumer(topic, bootstrap_servers=servers, **settings) as consumer:
        await consumer.getone()
        held = proxy.hold_reply("OffsetCommit")
        commit = asyncio.create_task(consumer.commit())
        await held.reached()
        await consumer.partitions_for(topic, timeout=20)
        held.release()
        await commit


async def test_an_unknown_server_error_in_a_look_up_is_retried(broker, proxy):
    tp = TopicPartition(await broker.create_topic(), 0)
    async with Admin(bootstrap_servers=proxy.bootstrap_servers) as admin:
        proxy.set_error("ListOffsets", ErrorCode.UNKNOWN_SERVER_ERROR)
        assert await admin.list_offsets(tp, "latest") == {tp: 0}
        proxy.set_error("ListOffsets", ErrorCode.UNKNOWN_SERVER_ERROR, times=None)
        with pytest.raises(KafkaTimeoutError, match="UNKNOWN_SERVER_ERROR"):
            await admin.list_offsets(tp, "latest", timeout=0.5)


@pytest.mark.parametrize("varying", ["controller", "epoch", "cluster", "omission"])
async def test_replies_that_differ_do_not_outrun_the_back_off(real_broker, real_proxy, varying):
    topic, numbers = await real_broker.create_topic(), itertools.count(1)

    def edit(reply):
        number = next(numbers)
        for partition in (p for each in reply.topics for p in each.partitions):
            partition.leader_id = partition.leader_id if number > 8 else -1
            partition.leader_epoch = number if varying == "epoch" else 0
        if varying == "controller":
            reply.controller_id = number
        elif varying == "cluster":
            reply.cluster_id = str(number)
        elif varying == "omission" and number <= 8:
            reply.topics = []

    settings = {"bootstrap_servers": real_proxy.bootstrap_servers, "retry_backoff_ms": 10}
    async with Producer(retry_backoff_max_ms=200, **settings) as producer:
        fault = real_proxy.edit_reply("Metadata", edit, times=None)
        await soon(producer.send_and_wait(topic, b"x"))
    # The pauses double from 10 ms, which even with their jitter makes over 0.25 s.
    assert fault.exchanges[7].time - fault.exchanges[0].time > 0.25
