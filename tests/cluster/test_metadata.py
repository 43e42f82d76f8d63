import asyncio
import copy

import pytest
from msgspec.structs import replace

from aiokafkalite import Client, Producer
from aiokafkalite._cluster.snapshot import Snapshot
from aiokafkalite._config.client import parse_address
from aiokafkalite._protocol.messages.metadata import MetadataResponseBroker
from aiokafkalite._protocol.primitives import NO_UUID
from aiokafkalite._runtime.waiting import now
from aiokafkalite.errors import KafkaTimeoutError
from aiokafkalite.partitioners import murmur2
from tests.net.helpers import snapshot
from tests.support.real import unique_name
from tests.support.waiting import eventually


@pytest.fixture
async def topic(broker):
    return await broker.create_topic(2)


@pytest.fixture
async def metadata(proxy, topic):
    async with Client(bootstrap_servers=proxy.bootstrap_servers, retry_backoff_ms=1) as client:
        cache = client._lifecycle.core.router.metadata
        with cache.watching([topic]):
            await cache.refresh(now() + 30)
            yield cache


async def report(proxy, metadata, *, leader, epoch, topic_id=None):
    """Have the broker say this of partition 0, and return what the cache then believes."""

    def edit(reply):
        (entry,) = reply.topics
        entry.topic_id = topic_id or entry.topic_id
        for partition in entry.partitions:
            partition.leader_id, partition.leader_epoch = leader, epoch

    fault = proxy.edit_reply("Metadata", edit, times=None)
    (known,) = (await metadata.refresh(now() + 30)).topics.values()
    fault.release()
    return known.partitions[0].leader, known.leader_epochs[0]


async def test_callers_share_a_refresh(proxy, metadata):
    before = len(proxy.requests("Metadata"))
    await asyncio.gather(*(metadata.refresh(now() + 30) for _ in range(200)))
    assert len(proxy.requests("Metadata")) == before + 1


async def test_a_refresh_is_not_satisfied_by_an_earlier_request(proxy, metadata):
    held = proxy.hold_reply("Metadata")
    metadata.request_update()
    await held.reached()
    before = len(proxy.requests("Metadata"))
    refreshing = asyncio.create_task(metadata.refresh(now() + 30))
    held.release()
    await refreshing
    assert len(proxy.requests("Metadata")) == before + 1


@pytest.mark.min_kafka("2.8")
async def test_a_stale_epoch_is_passed_over_unless_the_topic_is_new(proxy, metadata):
    assert await report(proxy, metadata, leader=7, epoch=5) == (7, 5)
    assert await report(proxy, metadata, leader=8, epoch=4) == (7, 5)
    assert await report(proxy, metadata, leader=9, epoch=0, topic_id=b"n" * 16) == (9, 0)


async def test_a_hint_counts_only_with_a_newer_epoch_and_adds_its_broker(metadata, topic):
    old = metadata.snapshot.leader(topic, 0)
    endpoints = [MetadataResponseBroker(node_id=9, host=old.node.address.host, port=1)]
    assert not metadata.hint_leader(topic, 0, 9, old.epoch, endpoints)
    assert not metadata.hint_leader(topic, 0, 8, old.epoch + 1, endpoints)
    assert metadata.hint_leader(topic, 0, 9, old.epoch + 1, endpoints)
    assert metadata.snapshot.leader(topic, 0).node.id == 9
    assert metadata.snapshot.leader(topic, 1).node == old.node


async def test_many_hints_make_one_snapshot_and_one_notification(
    proxy, metadata, topic, monkeypatch
):
    def grow(reply):
        first = reply.topics[0].partitions[0]
        reply.topics[0].partitions = [replace(first, partition_index=i) for i in range(9000)]

    proxy.edit_reply("Metadata", grow)
    before = await metadata.refresh(now() + 30)
    old, heard, copies = before.leader(topic, 0), [], []
    endpoints = [MetadataResponseBroker(node_id=9, host=old.node.address.host, port=1)]
    with_leaders = Snapshot.with_leaders
    monkeypatch.setattr(Snapshot, "with_leaders", lambda *a: copies.append(1) or with_leaders(*a))
    metadata.changed.listen(lambda: heard.append(metadata.changed_topics))
    for index in range(0, 9000, 3):
        assert metadata.hint_leader(topic, index, 9, old.epoch + 1, endpoints)
    await eventually(lambda: heard)
    leaders = [each.leader for each in metadata.snapshot.topics[topic].partitions]
    assert leaders == [9, old.node.id, old.node.id] * 3000
    assert (heard, copies, before.leader(topic, 0)) == ([{topic}], [1], old)


async def test_only_the_first_of_a_run_of_hints_spares_the_back_off(metadata, topic):
    node, epoch = metadata.snapshot.leader(topic, 0)
    spared = [metadata.hint_leader(topic, 0, node.id, epoch + step, []) for step in (1, 2, 3)]
    assert spared == [True, False, False]
    assert metadata.snapshot.leader(topic, 0).epoch == epoch + 3


async def test_a_topic_that_is_awaited_is_asked_for_without_the_others(broker, proxy, metadata):
    name, before = unique_name(), len(proxy.requests("Metadata"))
    with metadata.watching([]) as interest:
        waiting = asyncio.create_task(metadata.topic(interest, name, now() + 30))
        await eventually(lambda: len(proxy.requests("Metadata")) > before + 2)
        await broker.create_topic(name=name)
        await waiting
    asked = {t.name for each in proxy.requests("Metadata")[before:] for t in each.message.topics}
    assert asked == {name}


async def test_a_producer_follows_a_hint_without_any_metadata(embedded_cluster):
    kafka, topic = embedded_cluster.kafka, await embedded_cluster.create_topic()
    async with Producer(bootstrap_servers=kafka.bootstrap_servers) as producer:
        await producer.send_and_wait(topic, b"first")
        kafka.hold("Metadata", times=None)
        kafka.move_leader(topic, 0, kafka.leader(topic, 0) % 3 + 1)
        assert (await asyncio.wait_for(producer.send_and_wait(topic, b"second"), 20)).offset == 1


@pytest.mark.min_kafka("2.8")
async def test_a_topic_that_is_made_again_gets_its_new_id(broker, topic):
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        await producer.send_and_wait(topic, b"old", partition=0)
        old_id = snapshot(producer).topics[topic].id
        await broker.delete_topic(topic)
        await broker.create_topic(2, name=topic)
        assert (await producer.send_and_wait(topic, b"new", partition=0)).offset == 0
        await producer.partitions_for(topic)
        assert snapshot(producer).topics[topic].id not in (old_id, NO_UUID)


async def test_without_topic_ids_requests_use_names(proxy, topic):
    proxy.limit_version("Metadata", 9)
    async with Producer(bootstrap_servers=proxy.bootstrap_servers) as producer:
        await producer.send_and_wait(topic, b"x")
    assert proxy.requests("Produce")[0].message.topic_data[0].name == topic


async def test_metadata_is_refreshed_when_it_is_old(broker, topic):
    servers = broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, metadata_max_age_ms=50) as producer:
        await producer.send_and_wait(topic, b"x")
        await broker.add_partitions(topic, 3)
        await eventually(lambda: len(snapshot(producer).topics[topic].partitions) == 3)


async def test_brokers_that_return_on_new_ports_are_found_through_the_seed(embedded_cluster):
    kafka, topic = embedded_cluster.kafka, await embedded_cluster.create_topic()
    async with Producer(bootstrap_servers=kafka.load_balancer()) as producer:
        await producer.send_and_wait(topic, b"before")
        for node in (1, 2, 3):
            kafka.stop_broker(node)
        empty = kafka.rewrite("Metadata", lambda reply: reply.brokers.clear())
        for node in (1, 2, 3):
            kafka.start_broker(node, new_port=True)
        assert (await producer.send_and_wait(topic, b"after")).offset == 1
        assert empty.hits == 1


@pytest.mark.parametrize("cause", ["ordered", "failing for too long"])
async def test_brokers_that_answer_but_do_not_help_give_way_to_the_seed(embedded_cluster, cause):
    kafka = embedded_cluster.kafka
    seed = kafka.bootstrap_servers.split(",")[0]

    def hide_seed(reply):
        reply.brokers = [each for each in reply.brokers if each.port != parse_address(seed).port]

    kafka.rewrite("Metadata", hide_seed, times=None, where=lambda each: each.node == 1)
    trigger = {"metadata_recovery_rebootstrap_trigger_ms": 600_000 if cause == "ordered" else 200}
    async with Client(bootstrap_servers=seed, **trigger) as client:

        def refuse(reply):
            hide_seed(reply)
            reply.error_code = 129 if cause == "ordered" else -1

        fault = kafka.rewrite("Metadata", refuse, times=None, where=lambda each: each.node != 1)
        await client._lifecycle.core.router.metadata.refresh(now() + 20)
        assert fault.hits
        assert kafka.requests("Metadata")[-1].node == 1


async def test_keys_keep_their_partitions_while_nothing_has_a_leader(embedded_cluster):
    kafka, topic = embedded_cluster.kafka, await embedded_cluster.create_topic(5)
    keys = [b"key-%d" % number for number in range(30)]
    for partition in range(5):
        kafka.move_leader(topic, partition, None)
    async with Producer(bootstrap_servers=kafka.bootstrap_servers) as producer:
        deliveries = await producer.send_many(topic, keys, keys)
        before = kafka.request_count("Metadata")
        done, _ = await asyncio.wait([flush := asyncio.create_task(producer.flush())], timeout=3)
        assert not done
        assert 2 <= kafka.request_count("Metadata") - before <= 15
        for partition in range(5):
            kafka.move_leader(topic, partition, 1)
        await flush
    expected = [(murmur2(key) & 0x7FFFFFFF) % 5 for key in keys]
    assert [delivery.result().partition for delivery in deliveries] == expected


async def test_a_partition_list_with_gaps_is_refused_and_the_old_one_kept(proxy, metadata, topic):
    def duplicate(reply):
        reply.topics[0].partitions.append(copy.copy(reply.topics[0].partitions[0]))

    proxy.edit_reply("Metadata", duplicate, times=None)
    with pytest.raises(KafkaTimeoutError, match="has gaps"):
        await metadata.refresh(now() + 1)
    assert len(metadata.snapshot.topics[topic].partitions) == 2
