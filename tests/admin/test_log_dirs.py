import pytest

from aiokafkalite import Admin, Producer, TopicPartition, errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite.admin import ReplicaInfo
from tests.admin.conftest import QUICK
from tests.producer.helpers import wire_batches
from tests.support.jars import KAFKA_VERSION, parse_version


async def test_each_broker_tells_the_size_of_its_logs(cluster, cluster_proxy):
    topic, other = await cluster.create_topic(2, replication_factor=2), await cluster.create_topic()
    full, empty = TopicPartition(topic, 0), TopicPartition(topic, 1)
    async with Producer(bootstrap_servers=cluster_proxy.bootstrap_servers) as producer:
        await producer.send(topic, bytes(1000), partition=0)
    sizes = {full: wire_batches(cluster_proxy)[-1].size, empty: 0}
    async with Admin(bootstrap_servers=cluster.bootstrap_servers, **QUICK) as admin:
        placed = (await admin.describe_topic(topic)).partitions
        found = await admin.describe_log_dirs(partitions=topic)
        assert [(each.broker, each.error) for each in found] == [(1, None), (2, None), (3, None)]
        for each in found:
            held = [tp for tp in sizes if each.broker in placed[tp.partition].replicas]
            assert each.replicas == tuple(ReplicaInfo(tp, sizes[tp], 0, False) for tp in held)
        assert sum(each.size for each in found) == 2 * sizes[full]

        (one,) = await admin.describe_log_dirs(placed[0].leader)
        assert {replica.partition.topic for replica in one.replicas} >= {topic, other}
        if one.path != "/memory" and parse_version(KAFKA_VERSION) >= (3, 3):
            assert 0 < one.usable_bytes <= one.total_bytes
        else:
            assert one.usable_bytes is one.total_bytes is None
        nothing = await admin.describe_log_dirs([3, 1], partitions=[])
        assert [(each.broker, each.replicas) for each in nothing] == [(1, ()), (3, ())]
        with pytest.raises(errors.ArgumentError, match=r"no live broker 9.*\[1, 2, 3\]"):
            await admin.describe_log_dirs([1, 9])
        with pytest.raises(errors.UnknownTopicOrPartitionError):
            await admin.describe_log_dirs(partitions=f"{topic}-typo")


async def test_a_failed_disk_is_reported_in_place(proxy, proxied):
    proxy.set_error("DescribeLogDirs", ErrorCode.KAFKA_STORAGE_ERROR)
    (found,) = await proxied.describe_log_dirs()
    assert isinstance(found.error, errors.KafkaStorageError)
    assert found.path in str(found.error)


async def test_an_old_brokers_empty_reply_is_a_refusal(proxy, proxied):
    proxy.edit_reply("DescribeLogDirs", lambda reply: reply.results.clear())
    with pytest.raises(errors.ClusterAuthorizationFailedError, match="log directories of broker"):
        await proxied.describe_log_dirs()
