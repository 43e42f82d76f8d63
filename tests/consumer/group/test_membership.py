"""Joining, staying and leaving, under both protocols."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from aiokafkalite import Client, Consumer
from aiokafkalite.errors import CommitFailedError, GroupAuthorizationFailedError
from tests.consumer.group.scenes import Listener, Scene, numbers, offsets, take
from tests.support.waiting import eventually

COORDINATOR_LOAD_IN_PROGRESS, NOT_COORDINATOR, GROUP_AUTHORIZATION_FAILED = 14, 16, 30


async def test_members_share_partitions_and_inherit_from_one_that_leaves(scene):
    partitions = await scene.create(4, records=5)
    first = await scene.member()
    await eventually(lambda: len(first.records) == 20)
    second = await scene.member()
    await scene.balanced([first, second], 2, 2)
    moved = numbers(second.assignment())
    await scene.fill(partitions, 5)
    await eventually(lambda: len(first.records) == 30 and len(second.records) == 10)
    await second.leave()
    await scene.balanced([first], 4)
    await scene.fill(partitions, 1)
    await eventually(lambda: len(first.records) >= 34)
    await first.leave()

    read = sorted((each.partition, each.offset) for each in first.records + second.records)
    assert read == [(number, offset) for number in range(4) for offset in range(11)]
    everything = [0, 1, 2, 3]
    assert first.listener.events == [
        ("assigned", everything),
        ("revoked", moved),
        ("assigned", moved),
        ("revoked", everything),
    ]
    assert (await scene.description()).members == []


async def test_members_on_one_shared_client_do_not_stall_each_other(scene):
    partitions = await scene.create(3)
    async with Client(bootstrap_servers=scene.servers) as client:
        members = [await scene.member(client=client) for _ in range(3)]
        await scene.balanced(members, 1, 1, 1)
        await scene.fill(partitions, 2)
        await eventually(lambda: [len(member.records) for member in members] == [2, 2, 2])
        for member in members:
            await member.leave()
    assert await scene.committed() == {0: 2, 1: 2, 2: 2}


async def test_a_rebalance_waits_for_the_application_to_come_back(proxied, proxy):
    await proxied.create(2, records=5)
    listener = Listener(proxied)
    busy = await proxied.subscribed(listener)
    await busy.seek_to_beginning()
    await take(busy, 10)
    newcomer = await proxied.member()
    await proxied.heartbeats(proxy, 8)
    assert listener.kinds() == ["assigned"]
    assert not newcomer.assignment()

    assert await busy.poll(0) == []
    (moved,) = await eventually(newcomer.assignment)
    assert await newcomer.consumer.position(moved) == 5


async def test_partitions_that_stay_flow_while_a_rebalance_is_held_up(proxied, proxy):
    partitions = await proxied.create(2, records=1)
    first = await proxied.member()
    await eventually(lambda: len(first.records) == 2)
    last_commit = proxy.hold_reply("OffsetCommit")
    second = await proxied.member()
    (topic,) = (await last_commit.reached()).message.topics
    (moving,) = [each.partition_index for each in topic.partitions]
    await proxied.fill(partitions, 3)
    await eventually(lambda: len(first.records) == 5)
    assert {record.partition for record in first.records[2:]} == {1 - moving}
    assert not second.assignment()

    last_commit.release()
    await eventually(lambda: len(second.records) == 3)
    assert offsets(second.records) == [1, 2, 3]


async def test_a_member_that_stops_reading_leaves_and_joins_again_at_its_next_read(scene, caplog):
    await scene.create(1, records=3)
    listener = Listener(scene)
    slow = await scene.subscribed(listener, max_poll_interval_ms=400)
    records = await take(slow, 3)
    await eventually(lambda: "lost" in listener.kinds())
    assert "max_poll_interval_ms" in caplog.text
    assert (await scene.description()).members == []
    for stale in (None, records):
        with pytest.raises(CommitFailedError, match="max_poll_interval_ms"):
            await slow.commit(stale)

    assert offsets(await take(slow, 3)) == [0, 1, 2]
    assert listener.kinds() == ["assigned", "lost", "assigned"]


async def test_a_member_that_stops_reading_in_a_rebalance_keeps_no_partition(scene):
    await scene.create(2, records=1)
    lost = []

    async def on_lost(partitions):
        await asyncio.sleep(0)
        lost.append(numbers(partitions))

    slow = await scene.idle(max_poll_interval_ms=500)
    slow.subscribe(scene.topic, listener=SimpleNamespace(on_partitions_lost=on_lost))
    await take(slow, 2)
    heir = await scene.member()
    await scene.balanced([heir], 2)
    assert slow.assignment() == set()
    await eventually(lambda: lost == [[0, 1]], timeout=5)


async def test_waiting_in_a_read_is_not_absence(scene):
    await scene.create()
    listener = Listener(scene)
    consumer = await scene.subscribed(listener, max_poll_interval_ms=250)
    await consumer.wait_for_assignment()
    assert await consumer.poll(0.6) == []
    assert listener.kinds() == ["assigned"]


async def test_an_evicted_member_loses_its_partitions_uncommitted_and_joins_again(proxied, proxy):
    await proxied.create(1, records=3)
    member = await proxied.member()
    await eventually(lambda: len(member.records) == 3)
    await proxied.evict()
    await eventually(lambda: len(member.records) == 6)
    assert member.listener.kinds() == ["assigned", "lost", "assigned"]
    assert not proxy.requests("OffsetCommit")


async def test_passing_trouble_with_the_coordinator_costs_no_rebalance(proxied, proxy):
    partitions = await proxied.create()
    member = await proxied.member()
    await proxied.balanced([member], 1)
    lookups = len(proxy.requests("FindCoordinator"))
    await proxy.reject(proxied.heartbeat, NOT_COORDINATOR).reached()
    await proxy.reject(proxied.heartbeat, COORDINATOR_LOAD_IN_PROGRESS).reached()
    await proxy.drop_reply(proxied.heartbeat).reached()
    await proxied.heartbeats(proxy, 2)
    await proxied.fill(partitions, 1)
    await eventually(lambda: member.records)
    await member.consumer.commit()
    assert len(proxy.requests("FindCoordinator")) >= lookups + 2
    assert member.listener.kinds() == ["assigned"]


async def test_a_refusal_by_the_coordinator_fails_every_read_while_it_lasts(proxied, proxy):
    await proxied.create()
    consumer = await proxied.subscribed()
    await consumer.wait_for_assignment()
    proxy.reject(proxied.heartbeat, GROUP_AUTHORIZATION_FAILED)
    for _ in range(2):
        with pytest.raises(GroupAuthorizationFailedError, match=proxied.group):
            await consumer.poll(30)


async def test_a_blocked_loop_is_logged(embedded_broker, protocol, caplog):
    async with Scene(embedded_broker, protocol) as scene:
        await scene.create()
        consumer = await scene.subscribed()
        await consumer.wait_for_assignment()
        held = embedded_broker.kafka.hold(scene.heartbeat)
        await held.wait()
        assert "blocked" not in caplog.text
        time.sleep(2.1 if protocol == "consumer" else 1.2)  # noqa: ASYNC251
        held.release()
        await eventually(lambda: "the event loop was blocked" in caplog.text, timeout=5)


async def test_stop_is_bounded_with_the_broker_gone_and_logs_the_lost_commit(
    proxied, proxy, caplog
):
    await proxied.create(1, records=2)
    consumer = await proxied.subscribed()
    await take(consumer, 2)
    await consumer.poll(0)
    proxy.refuse()
    proxy.cut()
    async with asyncio.timeout(3):
        await consumer.stop(timeout=0.3)
    assert "A commit failed; its records may be read again" in caplog.text
    assert await proxied.committed() == {}


async def test_many_quick_starts_and_stops_leave_no_member_behind(scene):
    await scene.create()
    for turn in range(25):
        async with Consumer(scene.topic, **scene.settings()) as consumer:
            await consumer.poll(turn / 1000)  # Each stop meets another step of joining.
    consumer = await scene.subscribed()
    await consumer.wait_for_assignment(timeout=5)
    assert len((await scene.description()).members) == 1


async def test_the_group_outlives_its_coordinator(cluster, protocol):
    async with Scene(cluster, protocol) as scene:
        partitions = await scene.create(4, records=10)
        members = [await scene.member(commits=True) for _ in range(2)]
        await scene.balanced(members, 2, 2)
        await scene.reaches(dict.fromkeys(range(4), 10))
        await cluster.kill((await scene.description()).coordinator.id)
        await scene.fill(partitions, 10)
        await eventually(lambda: sum(len(member.records) for member in members) >= 80)
        await members[0].leave()
        await scene.balanced(members[1:], 4)
        await members[1].leave()
        read = sorted((r.partition, r.offset) for member in members for r in member.records)
        assert read == [(number, offset) for number in range(4) for offset in range(20)]
        assert not any("lost" in member.listener.kinds() for member in members)
        committed = await (await scene.idle()).committed_offsets(partitions)
        assert [committed[partition].offset for partition in partitions] == [20] * 4
