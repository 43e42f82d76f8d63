import time

import pytest

from aiokafkalite import Admin, TopicPartition, errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite.admin import TransactionListing
from aiokafkalite.testing import EmbeddedKafka
from tests.admin.conftest import QUICK
from tests.producer.helpers import transactional
from tests.support.real import unique_name
from tests.support.waiting import eventually


@pytest.mark.min_kafka("3.0")
async def test_a_transaction_is_followed_through_its_life(broker, proxy, proxied):
    topic, name = await broker.create_topic(3), unique_name("producer")

    async def described():
        return (await proxied.describe_transactions(name))[name]

    async def has_ended():
        return (await described()).state == "CompleteCommit"

    async with transactional(broker, transactional_id=name, transaction_timeout_ms=45_000) as one:
        proxy.set_error("DescribeTransactions", ErrorCode.NOT_COORDINATOR)
        proxy.set_error("ListTransactions", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        idle = await described()
        assert (idle.state, idle.start_time_ms, idle.partitions) == ("Empty", None, ())
        assert (idle.timeout_ms, idle.coordinator) == (45_000, proxy.bootstrap_servers)
        listing = TransactionListing(name, idle.producer_id, "Ongoing")
        ongoing = await proxied.list_transactions("Ongoing")
        assert name not in [each.transactional_id for each in ongoing]
        before = time.time_ns() // 1_000_000
        async with one.transaction():
            for partition in 2, 0:
                await one.send_and_wait(topic, "value", partition=partition)
            found = await described()
            assert found.partitions == (TopicPartition(topic, 0), TopicPartition(topic, 2))
            assert before <= found.start_time_ms <= time.time() * 1000
            assert listing in await proxied.list_transactions("Ongoing")
            assert listing in await proxied.list_transactions()
            assert listing not in await proxied.list_transactions(["Empty", "PrepareEpochFence"])
            assert await proxied.list_transactions([]) == []
        await eventually(has_ended)
        assert (await described()).partitions == ()
    with pytest.raises(errors.ArgumentError, match=r"state 'open'.*'Ongoing'"):
        await proxied.list_transactions("open")
    with pytest.raises(errors.TransactionalIdNotFoundError, match=f"{name}-typo"):
        await proxied.describe_transactions([name, f"{name}-typo"])


@pytest.mark.min_kafka("3.0")
async def test_every_coordinator_is_asked(cluster, monkeypatch):
    monkeypatch.setattr("aiokafkalite._admin.transactions._AT_ONCE", 4)
    prefix = unique_name("producer")
    names = [f"{prefix}-{index:02}" for index in range(10)]
    for name in names:
        async with transactional(cluster, transactional_id=name):
            pass
    async with Admin(bootstrap_servers=cluster.bootstrap_servers, **QUICK) as admin:
        listed = [each.transactional_id for each in await admin.list_transactions()]
        assert [name for name in listed if name.startswith(prefix)] == names
        found = await admin.describe_transactions(reversed(names))
    assert list(found) == names
    assert len({each.producer_id for each in found.values()}) == len(names)
    assert len({each.coordinator for each in found.values()}) > 1


async def test_an_old_broker_is_named_as_the_cause():
    withdrawn = {"ListTransactions": None, "DescribeTransactions": None}
    async with (
        EmbeddedKafka(max_versions=withdrawn) as kafka,
        Admin(bootstrap_servers=kafka.bootstrap_servers) as admin,
    ):
        with pytest.raises(errors.IncompatibleBrokerError, match=r"needs Kafka 3\.0"):
            await admin.list_transactions()
        with pytest.raises(errors.IncompatibleBrokerError, match=r"needs Kafka 3\.0"):
            await admin.describe_transactions("payer")
