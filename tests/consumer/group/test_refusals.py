"""A coordinator's refusal is raised while it lasts, and no answer makes a member flood it."""

import asyncio
import contextlib

import pytest

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatResponse
from aiokafkalite.errors import GroupAuthorizationFailedError
from tests.consumer.group.scenes import Scene, offsets, take
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

DENIED = GroupAuthorizationFailedError.code


@pytest.mark.parametrize("step", ["FindCoordinator", "join", "heartbeat"])
async def test_a_denied_consumer_goes_on_once_it_is_allowed(proxied, proxy, step):
    partitions = await proxied.create(1, records=2)
    join = "JoinGroup" if proxied.protocol == "classic" else proxied.heartbeat
    api = {"join": join, "heartbeat": proxied.heartbeat}.get(step, step)
    consumer = await proxied.idle()
    if step == "heartbeat":
        consumer.subscribe(proxied.topic)
        await consumer.wait_for_assignment()
        consumer.pause(*partitions)
    deny = proxy.set_error if step == "FindCoordinator" else proxy.reject
    denial = deny(api, DENIED, times=None)
    consumer.subscribe(proxied.topic)
    for _ in range(2):
        with pytest.raises(GroupAuthorizationFailedError, match=proxied.group):
            await consumer.poll(30)
    denial.release()

    records = []

    async def has_read():
        with contextlib.suppress(GroupAuthorizationFailedError):
            records.extend(await consumer.poll(0.1))
        return offsets(records) == [0, 1]

    await eventually(has_read)
    await proxied.fill(partitions, 1)
    assert offsets(await take(consumer, 1)) == [2]


def _no_interval(reply):
    reply.heartbeat_interval_ms = 0


@pytest.mark.parametrize(
    ("protocol", "api", "code"),
    [
        ("classic", "JoinGroup", ErrorCode.MEMBER_ID_REQUIRED),
        ("classic", "JoinGroup", ErrorCode.UNKNOWN_MEMBER_ID),
        ("classic", "JoinGroup", ErrorCode.GROUP_AUTHORIZATION_FAILED),
        ("classic", "SyncGroup", ErrorCode.REBALANCE_IN_PROGRESS),
        ("consumer", "ConsumerGroupHeartbeat", ErrorCode.UNRELEASED_INSTANCE_ID),
        ("consumer", "ConsumerGroupHeartbeat", None),
    ],
)
async def test_no_answer_makes_requests_outrun_the_back_off(embedded_broker, protocol, api, code):
    def is_no_leave(exchange):
        return getattr(exchange.message, "member_epoch", 0) >= 0

    async with (
        FaultProxy(embedded_broker.bootstrap_servers) as proxy,
        Scene(embedded_broker, protocol, proxy.bootstrap_servers) as scene,
    ):
        await scene.create()
        if code is None:
            proxy.edit_reply(api, _no_interval, times=None)
        elif code == ErrorCode.UNRELEASED_INSTANCE_ID:  # Leaving succeeds, and so frees the id.
            proxy.reject(api, code, times=None, when=is_no_leave)
            proxy.answer(api, lambda _: ConsumerGroupHeartbeatResponse(), times=None)
        else:
            proxy.reject(api, code, times=None, when=is_no_leave)
        began_at = asyncio.get_running_loop().time()
        await scene.subscribed(retry_backoff_ms=50, retry_backoff_max_ms=50)
        await eventually(lambda: sum(map(is_no_leave, proxy.requests(api))) >= 15)
        # Five may go at once. A slow machine can only make this longer.
        assert asyncio.get_running_loop().time() - began_at >= 10 * 0.04
