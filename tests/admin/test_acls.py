import asyncio
import contextlib

import pytest
from confluent_kafka import admin as confluent

from aiokafkalite import Admin, errors
from aiokafkalite.admin import (
    Acl,
    AclFilter,
    AclOperation,
    AclPermission,
    PatternType,
    ResourceType,
)
from tests.support.jars import KAFKA_VERSION, parse_version
from tests.support.nodes import KafkaNodes
from tests.support.proxy import FaultProxy
from tests.support.real import RealKafka, unique_name

TOPIC, READ = ResourceType.TOPIC, AclOperation.READ


@pytest.fixture(scope="module")
def node(java):
    """The plaintext listener's user may do anything; alice, on the other, only what ACLs allow."""
    is_kraft = parse_version(KAFKA_VERSION) >= (3,)
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        if is_kraft
        else "kafka.security.authorizer.AclAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain"
        '.PlainLoginModule required user_alice="alice-secret";',
    }
    with KafkaNodes(properties=properties, listeners={"SASL": "SASL_PLAINTEXT"}) as node:
        yield node


@pytest.fixture
async def root(node):
    async with Admin(bootstrap_servers=node.bootstrap_servers) as admin:
        yield admin
        await admin.delete_acls(await admin.describe_acls())


@pytest.fixture
async def alice(node):
    async with Admin(
        bootstrap_servers=node.address("SASL"),
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism="PLAIN",
        sasl_username="alice",
        sasl_password="alice-secret",
    ) as admin:
        yield admin


async def test_acls_are_created_found_and_deleted(node, root):
    exact = Acl("User:bob", READ, TOPIC, "orders")
    prefix = Acl("User:bob", AclOperation.WRITE, TOPIC, "ord", PatternType.PREFIXED)
    denial = Acl(
        "User:eve", READ, ResourceType.GROUP, "*", permission=AclPermission.DENY, host="10.0.0.1"
    )
    await root.create_acls([denial, prefix, exact])
    await root.create_acls(exact)

    assert await root.describe_acls() == [exact, prefix, denial]
    assert await root.describe_acls(AclFilter(resource_name="orders")) == [exact]
    applying = AclFilter(
        resource_type=TOPIC, resource_name="orders", pattern_type=PatternType.MATCH
    )
    assert await root.describe_acls(applying) == [exact, prefix]
    everything = confluent.AclBindingFilter("any", None, "any", None, None, "any", "any")
    with contextlib.closing(RealKafka(node.bootstrap_servers)) as kafka:
        seen = await asyncio.to_thread(kafka.admin.describe_acls(everything).result)
    assert {
        (
            a.principal,
            a.operation.name,
            a.name,
            a.resource_pattern_type.name,
            a.permission_type.name,
        )
        for a in seen
    } == {
        ("User:bob", "READ", "orders", "LITERAL", "ALLOW"),
        ("User:bob", "WRITE", "ord", "PREFIXED", "ALLOW"),
        ("User:eve", "READ", "*", "LITERAL", "DENY"),
    }

    assert await root.delete_acls(AclFilter(principal="User:bob")) == [exact, prefix]
    assert await root.delete_acls([exact, denial]) == [denial]
    assert await root.describe_acls() == []


async def test_deleted_acls_are_reported_through_a_lost_reply(node, root):
    acls = [Acl("User:bob", READ, TOPIC, f"orders-{index:03}") for index in range(60)]
    async with (
        FaultProxy(node.bootstrap_servers) as proxy,
        Admin(bootstrap_servers=proxy.bootstrap_servers) as admin,
    ):
        proxy.drop_reply("CreateAcls")
        proxy.drop_reply("DeleteAcls")
        await admin.create_acls(acls)
        assert await admin.delete_acls(acls[1:]) == acls[1:]
        assert await admin.describe_acls() == acls[:1]
        assert len(proxy.requests("DeleteAcls")) == 2
        assert len(proxy.requests("DescribeAcls")) < 50


async def test_refusals_name_their_subject(root, alice, group):
    topic, acl = unique_name(), Acl("User:alice", READ, TOPIC, "orders")
    await root.create_topic(topic)
    for call in (alice.create_topic, alice.describe_topic, alice.delete_topic):
        with pytest.raises(errors.TopicAuthorizationFailedError, match=topic):
            await call(topic)
    for call in (alice.describe_group, alice.delete_group, alice.group_offsets, alice.group_lag):
        with pytest.raises(errors.GroupAuthorizationFailedError, match=group):
            await call(group)
    with pytest.raises(errors.ClusterAuthorizationFailedError, match="'User:alice' on the topic"):
        await alice.create_acls(acl)
    with pytest.raises(errors.ClusterAuthorizationFailedError, match="ACLs"):
        await alice.delete_acls(acl)
    with pytest.raises(errors.InvalidRequestError, match="the cluster 'mine'"):
        await root.create_acls(Acl("User:alice", READ, ResourceType.CLUSTER, "mine"))
    assert await alice.list_topics() == []


async def test_the_right_to_create_is_enough_to_create(root, alice):
    topic = unique_name()
    await root.create_acls(Acl("User:alice", AclOperation.CREATE, TOPIC, topic))
    assert await alice.create_topic(topic) is True
    assert await alice.create_topic(topic, exist_ok=True) is False
    assert await root.create_topic(topic, exist_ok=True) is False


async def test_moves_and_elections_need_only_the_right_to_alter_the_cluster(root, alice):
    topic = unique_name()
    await root.create_topic(topic)
    tp, replicas = (topic, 0), (await root.describe_topic(topic)).partitions[0].replicas
    changes = (
        lambda: alice.alter_partition_reassignments({tp: replicas}),
        lambda: alice.elect_leaders("preferred", tp),
    )
    for call in (*changes, alice.list_partition_reassignments, alice.describe_log_dirs):
        with pytest.raises(errors.ClusterAuthorizationFailedError):
            await call()
    cluster = ResourceType.CLUSTER, "kafka-cluster"
    await root.create_acls(Acl("User:alice", AclOperation.ALTER, *cluster))
    assert [await call() for call in changes] == [None, {}]


async def test_a_cluster_without_an_authorizer_says_so(real_broker):
    async with Admin(bootstrap_servers=real_broker.bootstrap_servers) as admin:
        for call in (admin.create_acls, admin.describe_acls, admin.delete_acls):
            with pytest.raises(errors.SecurityDisabledError):
                await call(Acl("User:bob", READ, TOPIC, "orders"))


def test_what_a_newer_broker_adds_reads_as_unknown():
    assert AclOperation(99) is AclOperation.UNKNOWN
