"""What holds for every call: checked arguments, cancellation and stopping."""

import asyncio
from dataclasses import replace

import pytest

from aiokafkalite import Admin, Client, OffsetAndMetadata, TopicPartition, errors
from aiokafkalite.admin import Acl, AclFilter, AclOperation, PatternType, ResourceType
from aiokafkalite.errors import ArgumentError, ArgumentTypeError

TP = TopicPartition("orders", 0)
ACL = Acl("User:bob", AclOperation.READ, ResourceType.TOPIC, "orders")

BAD_CALLS = [
    (lambda a: a.create_topic("no spaces"), errors.InvalidTopicError, "no spaces"),
    (lambda a: a.create_topic(["orders"]), ArgumentTypeError, "must be a str"),
    (lambda a: a.create_topic("t", 0), ArgumentError, "partitions must be from 1"),
    (lambda a: a.create_topic("t", "3"), ArgumentTypeError, "partitions must be an int"),
    (lambda a: a.create_topic("t", 1, 2**15), ArgumentError, "replication_factor"),
    (lambda a: a.create_topic("t", config=["a=b"]), ArgumentTypeError, "mapping"),
    (lambda a: a.create_topic("t", config={"a": b"x"}), ArgumentTypeError, "value of a"),
    (lambda a: a.create_topic("t", timeout=-1), ArgumentError, "timeout"),
    (lambda a: a.add_partitions("t", True), ArgumentTypeError, "total"),
    (lambda a: a.describe_configs(), ArgumentError, "either"),
    (lambda a: a.describe_configs("t", broker=1), ArgumentError, "either"),
    (lambda a: a.describe_configs(broker="1"), ArgumentTypeError, "broker"),
    (lambda a: a.alter_configs("t"), ArgumentTypeError, "config"),
    (lambda a: a.alter_configs("t", {"a": "x" * 2**15}), ArgumentError, "at most"),
    (lambda a: a.describe_group(""), ArgumentError, "group_id"),
    (lambda a: a.delete_group(None), ArgumentTypeError, "group_id"),
    (lambda a: a.group_offsets("g", "orders"), ArgumentTypeError, "TopicPartition"),
    (lambda a: a.alter_group_offsets("g", {TP: -1}), ArgumentError, "offset"),
    (lambda a: a.alter_group_offsets("g", {TP: OffsetAndMetadata(-1)}), ArgumentError, "offset"),
    (lambda a: a.alter_group_offsets("g", [TP]), ArgumentTypeError, "mapping"),
    (lambda a: a.delete_records({TP: -1}), ArgumentError, "offset"),
    (lambda a: a.list_offsets(TP, "first"), ArgumentError, "earliest"),
    (lambda a: a.list_offsets(TP, 1.5), ArgumentTypeError, "milliseconds"),
    (lambda a: a.alter_partition_reassignments([TP]), ArgumentTypeError, "mapping"),
    (lambda a: a.alter_partition_reassignments({TP: 1}), ArgumentTypeError, "list of broker"),
    (lambda a: a.alter_partition_reassignments({TP: {1}}), ArgumentTypeError, "list of broker"),
    (lambda a: a.alter_partition_reassignments({TP: []}), ArgumentError, "one or more"),
    (lambda a: a.alter_partition_reassignments({TP: [1, 1]}), ArgumentError, "different"),
    (lambda a: a.alter_partition_reassignments({TP: [-1]}), ArgumentError, "broker's id"),
    (lambda a: a.list_partition_reassignments("orders"), ArgumentTypeError, "TopicPartition"),
    (lambda a: a.elect_leaders([TP]), ArgumentError, "'preferred' or 'unclean'"),
    (lambda a: a.elect_leaders("unclean"), ArgumentError, "lose records"),
    (lambda a: a.describe_log_dirs("1"), ArgumentTypeError, "broker's id"),
    (lambda a: a.delete_group_offsets("g", None), ArgumentTypeError, "TopicPartition"),
    (lambda a: a.delete_group_offsets("g", ""), errors.InvalidTopicError, "''"),
    (lambda a: a.list_transactions([1]), ArgumentTypeError, "A state"),
    (lambda a: a.describe_transactions(""), ArgumentError, "transactional id"),
    (lambda a: a.create_acls(AclFilter()), ArgumentTypeError, "Acl"),
    (lambda a: a.create_acls(replace(ACL, principal="bob")), ArgumentError, "User:bob"),
    (lambda a: a.create_acls(replace(ACL, operation="read")), ArgumentTypeError, "AclOperation"),
    (lambda a: a.create_acls(replace(ACL, operation=AclOperation(0))), ArgumentError, "UNKNOWN"),
    (lambda a: a.create_acls(replace(ACL, pattern_type=PatternType.MATCH)), ArgumentError, "MATCH"),
    (lambda a: a.delete_acls(AclFilter()), ArgumentError, "every ACL"),
    (lambda a: a.delete_acls(replace(ACL, principal=None)), ArgumentTypeError, "principal"),
]


async def test_bad_arguments_are_refused_before_any_request(embedded_broker):
    async with Admin(bootstrap_servers=embedded_broker.bootstrap_servers) as admin:
        before = admin.metrics().requests
        for call, kind, words in BAD_CALLS:
            with pytest.raises(kind, match=words):
                await call(admin)
        assert admin.metrics().requests == before > 0


async def test_calls_need_a_running_admin(embedded_broker):
    admin = Admin.from_config({"bootstrap.servers": embedded_broker.bootstrap_servers})
    with pytest.raises(errors.ClientStateError, match="not been started"):
        await admin.list_topics()
    async with admin:
        assert await admin.list_topics() == []
    with pytest.raises(errors.ClientStateError, match="stopped"):
        await admin.list_topics()


async def test_a_cancelled_call_leaves_the_admin_usable(proxy, proxied, name):
    held = proxy.hold_reply("CreateTopics")
    creating = asyncio.create_task(proxied.create_topic(name))
    await held.reached()
    creating.cancel()
    with pytest.raises(asyncio.CancelledError):
        await creating
    held.release()
    assert await proxied.create_topic(name, exist_ok=True) is False


async def test_stop_lets_a_call_finish(proxy, proxied, name):
    held = proxy.hold_reply("CreateTopics")
    creating = asyncio.create_task(proxied.create_topic(name))
    await held.reached()
    asyncio.get_running_loop().call_soon(held.release)
    await proxied.stop()
    assert await creating is True


async def test_a_held_change_neither_blocks_nor_outlives_its_admin(proxy, name):
    async with Client(bootstrap_servers=proxy.bootstrap_servers) as client:
        async with Admin(client=client) as admin:
            held = proxy.hold_reply("CreateTopics")
            creating = asyncio.create_task(admin.create_topic(name))
            await held.reached()
            await client.ping()
            await admin.stop(timeout=0)
            with pytest.raises(errors.ClientStateError, match="stopped"):
                await creating
        assert client.metrics().connections == 1
        await client.ping()
