"""Running clients meet replies that are well formed and make no sense.

Each call must end in time, with a result or a `KafkaError`. NONSENSE_SEEDS=0:500 runs more seeds.
"""

import asyncio
import contextlib
import os
import random
import time

import pytest

from aiokafkalite import Admin, Client, Consumer, GroupMetadata, Producer, TopicPartition
from aiokafkalite.errors import KafkaError
from tests.fuzz.nonsense import spoil
from tests.protocol.samples import BODIES
from tests.support import batches

SEEDS = range(*map(int, os.environ.get("NONSENSE_SEEDS", "0:8").split(":")))
RESPONSES = {body.api.name: body for body in BODIES if body.side == "response"}
TOPIC, GROUP = "orders", "billing"
PARTITIONS = [TopicPartition(TOPIC, number) for number in range(2)]
PATIENCE = 0.3
HANG = 20
MOST_REQUESTS_A_SECOND = 500
QUICK = {
    "bootstrap_timeout_ms": 1000,
    "default_api_timeout_ms": 300,
    "request_timeout_ms": 300,
    "retry_backoff_ms": 10,
    "retry_backoff_max_ms": 20,
    "reconnect_backoff_ms": 10,
    "reconnect_backoff_max_ms": 20,
}
PRODUCING = {"max_block_ms": 300, "delivery_timeout_ms": 400}
CONSUMING = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50}


async def attempt(*calls):
    for call in calls:
        with contextlib.suppress(KafkaError):
            async with asyncio.timeout(HANG):
                await call()


async def use(client, *calls):
    try:
        await attempt(client.start, *calls)
    finally:
        await attempt(lambda: client.stop(PATIENCE))


async def produce(settings):
    producer = Producer(**settings, **PRODUCING)

    async def send():
        await producer.send_many(TOPIC, [b"a", b"b", b"c"], [b"a", b"d", None])
        await producer.flush()

    await use(producer, send, lambda: producer.send_and_wait(TOPIC, b"e"), send)


async def transact(settings):
    producer = Producer(transactional_id="payments", **settings, **PRODUCING)

    async def send():
        async with producer.transaction():
            await producer.send(TOPIC, b"a")
            group = GroupMetadata("other", -1, "", None)
            await producer.send_offsets_to_transaction({PARTITIONS[0]: 1}, group)

    await use(producer, send, send)


async def consume(settings, **more):
    consumer = Consumer(TOPIC, **settings, **CONSUMING, **more)

    def poll():
        return consumer.poll(PATIENCE, 2)

    commits = [consumer.commit, consumer.seek_to_committed, poll] if more else []
    await use(
        consumer,
        poll,
        poll,
        consumer.lag,
        lambda: consumer.offsets_for_times(dict.fromkeys(PARTITIONS, 0)),
        consumer.seek_to_beginning,
        poll,
        *commits,
    )


async def classic_group(settings):
    timing = {"heartbeat_interval_ms": 20, "session_timeout_ms": 600}
    await consume(settings, group_id=GROUP, **timing)


async def consumer_group(settings):
    await consume(settings, group_id=GROUP, group_protocol="consumer")


async def administer(settings):
    admin = Admin(**settings)
    await use(
        admin,
        lambda: admin.create_topic("new", 1),
        lambda: admin.add_partitions("new", 2),
        lambda: admin.alter_configs("new", {"retention.ms": "1000"}),
        lambda: admin.describe_configs("new"),
        admin.describe_topics,
        admin.describe_cluster,
        lambda: admin.alter_group_offsets(GROUP, dict.fromkeys(PARTITIONS, 1)),
        admin.list_groups,
        lambda: admin.describe_group(GROUP),
        lambda: admin.group_lag(GROUP),
        lambda: admin.delete_records({PARTITIONS[0]: 1}),
        lambda: admin.delete_group(GROUP),
        lambda: admin.delete_topic("new"),
    )


async def operate(settings):
    await use(Producer(transactional_id="payments", **settings, **PRODUCING))
    admin = Admin(**settings)
    await use(
        admin,
        lambda: admin.alter_partition_reassignments({PARTITIONS[0]: [1], PARTITIONS[1]: None}),
        admin.list_partition_reassignments,
        admin.elect_leaders,
        lambda: admin.elect_leaders("unclean", TOPIC),
        lambda: admin.describe_log_dirs(partitions=TOPIC),
        lambda: admin.alter_group_offsets(GROUP, dict.fromkeys(PARTITIONS, 1)),
        lambda: admin.delete_group_offsets(GROUP, TOPIC),
        admin.list_transactions,
        lambda: admin.describe_transactions("payments"),
    )


GROUP_APIS = "FindCoordinator OffsetFetch OffsetCommit"
USES = {
    produce: "ApiVersions Metadata Metadata InitProducerId Produce Produce",
    transact: "FindCoordinator InitProducerId Produce TxnOffsetCommit EndTxn ApiVersions",
    consume: "Metadata ListOffsets Fetch Fetch Fetch",
    classic_group: f"{GROUP_APIS} Metadata JoinGroup JoinGroup SyncGroup Heartbeat",
    consumer_group: f"{GROUP_APIS} Metadata ConsumerGroupHeartbeat ConsumerGroupHeartbeat",
    administer: f"{GROUP_APIS} Metadata Metadata CreateTopics CreatePartitions DescribeConfigs "
    "IncrementalAlterConfigs ListGroups DescribeGroups ConsumerGroupDescribe ListOffsets "
    "DeleteRecords DeleteGroups DeleteTopics",
    operate: "AlterPartitionReassignments ListPartitionReassignments ElectLeaders DescribeLogDirs "
    "OffsetDelete ListTransactions DescribeTransactions Metadata",
}


@pytest.fixture
def kafka(embedded_broker):
    kafka = embedded_broker.kafka
    kafka.create_topic(TOPIC, len(PARTITIONS))
    for partition in PARTITIONS:
        kafka.append_raw(*partition, batches.batch(batches.numbered(range(20))))
    return kafka


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scene", USES, ids=lambda scene: scene.__name__)
async def test_nonsense_gives_a_kafka_error_or_recovery(kafka, scene, seed, caplog):
    rng = random.Random(f"{scene.__name__} {seed}")
    apis = USES[scene].split()

    def editor(api):
        own, is_stubborn = rng.random(), rng.random() < 0.5
        fresh = random.Random(own)
        # A stubborn broker repeats its mistake, which is what tempts a client into a busy loop.
        return lambda reply: print(
            spoil(reply, RESPONSES[api], random.Random(own) if is_stubborn else fresh)
        )

    chosen = dict.fromkeys(rng.sample(apis, len(apis) // 2))
    faults = [kafka.rewrite(api, editor(api), times=None) for api in chosen]
    began = time.monotonic()
    await scene({"bootstrap_servers": kafka.bootstrap_servers, **QUICK})

    assert any(fault.hits for fault in faults)
    assert len(kafka.requests()) < 100 + MOST_REQUESTS_A_SECOND * (time.monotonic() - began)
    logged = [each.exc_info[1] for each in caplog.get_records("call") if each.exc_info]
    assert [error for error in logged if not isinstance(error, KafkaError)] == []


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("host", lambda host: host + "\0"),
        ("port", lambda port: port + 2**16),
        ("port", lambda port: port - 2**16),
    ],
)
async def test_an_impossible_address_is_refused_by_name(kafka, field, change):
    def edit(reply):
        setattr(reply.brokers[0], field, change(getattr(reply.brokers[0], field)))

    kafka.rewrite("Metadata", edit, times=None)
    with pytest.raises(KafkaError, match="cannot be an address"):
        await Client(bootstrap_servers=kafka.bootstrap_servers, **QUICK).start()


@pytest.mark.parametrize("number", [-1, -3])
async def test_a_negative_partition_in_a_group_s_offsets_is_not_an_index(kafka, number):
    def edit(reply):
        reply.groups[0].topics[0].partitions[0].partition_index = number

    async with Admin(bootstrap_servers=kafka.bootstrap_servers) as admin:
        await admin.alter_group_offsets(GROUP, dict.fromkeys(PARTITIONS, 1))
        kafka.rewrite("OffsetFetch", edit)
        assert list(await admin.group_lag(GROUP, timeout=5)) == PARTITIONS[1:]


async def test_a_throttle_of_weeks_is_not_obeyed(kafka):
    async with Client(bootstrap_servers=kafka.bootstrap_servers) as client:
        endless = kafka.rewrite(
            "Metadata", lambda reply: setattr(reply, "throttle_time_ms", 2**31 - 1), times=None
        )
        for _ in range(3):
            await client.ping()
        assert endless.hits >= 3
