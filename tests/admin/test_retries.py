"""Lost replies, a controller that moves, quotas and deadlines."""

import asyncio

import pytest

from aiokafkalite import TopicPartition, errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite._config.client import parse_address
from aiokafkalite._protocol.messages.create_topics import CreatableTopicResult, CreateTopicsResponse
from aiokafkalite._protocol.messages.metadata import MetadataResponseBroker
from tests.net.helpers import dead_address


def refusal(code, throttle_time_ms=0):
    return lambda request: CreateTopicsResponse(
        throttle_time_ms=throttle_time_ms,
        topics=[CreatableTopicResult(name=request.topics[0].name, error_code=code)],
    )


@pytest.mark.parametrize("loss", ["drop_reply", "drop_request", "timed_out"])
async def test_changes_succeed_through_a_lost_attempt(proxy, proxied, admin, name, loss):
    apis = "CreateTopics", "CreatePartitions", "DeleteTopics"
    for api in apis:
        if loss == "timed_out":
            proxy.set_error(api, ErrorCode.REQUEST_TIMED_OUT)
        else:
            getattr(proxy, loss)(api)
    assert await proxied.create_topic(name, 1) is True
    await proxied.add_partitions(name, 2)
    assert len((await admin.describe_topic(name)).partitions) == 2
    await proxied.delete_topic(name)
    assert name not in await admin.list_topics()
    assert all(len(proxy.requests(api)) >= 2 for api in apis)


async def test_a_lost_reply_does_not_hide_a_refusal(proxy, proxied, admin, name, group):
    for api in ("CreateTopics", "CreatePartitions", "DeleteTopics", "DeleteGroups"):
        proxy.drop_reply(api)
    with pytest.raises(errors.UnknownTopicOrPartitionError):
        await proxied.delete_topic(name)
    await admin.create_topic(name, 2)
    with pytest.raises(errors.TopicAlreadyExistsError):
        await proxied.create_topic(name, 2)
    with pytest.raises(errors.InvalidPartitionsError):
        await proxied.add_partitions(name, 2)
    with pytest.raises(errors.GroupIdNotFoundError):
        await proxied.delete_group(group)


async def test_a_creation_that_loses_a_race_is_refused(proxy, proxied, admin, name):
    held = proxy.hold_request("CreateTopics")
    creating = asyncio.create_task(proxied.create_topic(name))
    await held.reached()
    await admin.create_topic(name)
    held.release()
    with pytest.raises(errors.TopicAlreadyExistsError):
        await creating


async def test_a_group_is_deleted_through_a_lost_reply(broker, proxy, proxied, group):
    await proxied.alter_group_offsets(group, {TopicPartition(await broker.create_topic(), 0): 0})
    proxy.drop_reply("DeleteGroups")
    await proxied.delete_group(group)
    assert len(proxy.requests("DeleteGroups")) == 2
    assert await proxied.group_offsets(group) == {}


@pytest.mark.min_kafka("2.8")
async def test_a_repeated_deletion_spares_a_new_topic_of_the_name(proxy, proxied, admin, name):
    await admin.create_topic(name, 1)
    held = proxy.hold_reply("DeleteTopics")
    deleting = asyncio.create_task(proxied.delete_topic(name))
    await held.reached()
    await admin.create_topic(name, 2)
    proxy.cut()
    await deleting
    assert len((await admin.describe_topic(name)).partitions) == 2


async def test_a_name_that_is_still_being_freed_is_waited_for(proxy, proxied, name):
    proxy.answer("CreateTopics", refusal(ErrorCode.TOPIC_ALREADY_EXISTS), times=2)
    assert await proxied.create_topic(name, exist_ok=True) is True


async def test_the_controller_is_found_again(proxy, proxied, name):
    proxy.answer("CreateTopics", refusal(ErrorCode.NOT_CONTROLLER))
    proxy.edit_reply("Metadata", lambda reply: setattr(reply, "controller_id", -1), times=3)
    await proxied.create_topic(name)
    apis = [each.api for each in proxy.requests() if each.api in ("Metadata", "CreateTopics")]
    assert apis[apis.index("CreateTopics") :][:3] == ["CreateTopics", "Metadata", "CreateTopics"]


@pytest.mark.min_kafka("4.0")
@pytest.mark.parametrize("fault", ["not listed", "unreachable"])
async def test_a_live_broker_stands_in_for_the_controller(proxy, proxied, name, fault):
    with dead_address() as dead:

        def edit(reply):
            reply.controller_id = 99
            if fault == "unreachable":
                host, port = parse_address(dead)
                reply.brokers.append(MetadataResponseBroker(node_id=99, host=host, port=port))

        proxy.edit_reply("Metadata", edit, times=None)
        assert await proxied.create_topic(name, 1) is True


async def test_a_missing_controller_is_named_if_no_broker_stands_in(proxy, proxied, name):
    proxy.edit_reply("Metadata", lambda reply: setattr(reply, "controller_id", 99), times=None)
    proxy.answer("CreateTopics", refusal(ErrorCode.NOT_CONTROLLER), times=None)
    with pytest.raises(errors.KafkaTimeoutError, match="metadata names broker 99"):
        await proxied.create_topic(name, timeout=1)


async def test_a_quota_is_waited_out(proxy, proxied, name):
    proxy.answer("CreateTopics", refusal(ErrorCode.THROTTLING_QUOTA_EXCEEDED, 300))
    await proxied.create_topic(name)
    first, second = proxy.requests("CreateTopics")
    assert second.time - first.time >= 0.29


async def test_a_timeout_says_whether_the_change_may_have_been_made(proxy, proxied, name):
    quota = proxy.answer("CreateTopics", refusal(ErrorCode.THROTTLING_QUOTA_EXCEEDED), times=None)
    with pytest.raises(errors.KafkaTimeoutError, match=f"{name}.*quota") as caught:
        await proxied.create_topic(name, timeout=0.5)
    assert isinstance(caught.value.__cause__, errors.ThrottlingQuotaExceededError)
    quota.release()

    proxy.hold_reply("CreateTopics")
    with pytest.raises(errors.KafkaTimeoutError, match=f"{name}.*may still take effect"):
        await proxied.create_topic(name, timeout=0.5)


async def test_a_coordinator_that_moves_or_loads_is_waited_for(broker, proxy, proxied, group):
    tp = TopicPartition(await broker.create_topic(), 0)
    for api in ("OffsetCommit", "DescribeGroups"):
        proxy.set_error(api, ErrorCode.NOT_COORDINATOR)
    proxy.reject("ListGroups", ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
    await proxied.alter_group_offsets(group, {tp: 0})
    assert len(proxy.requests("FindCoordinator")) >= 2
    assert (await proxied.describe_group(group)).state == "Empty"
    assert group in [each.group_id for each in await proxied.list_groups()]
