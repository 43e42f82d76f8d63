import functools

import pytest

from aiokafkalite import Admin, Client, Consumer, Producer
from tests.cancellation.driver import covers, sweep
from tests.runtime.test_lifecycle import is_alone
from tests.support.waiting import eventually

ROLES = [Admin, Client, Consumer, Producer]
pytestmark = pytest.mark.parametrize("role", ROLES)


def covers_in_every_role(*methods):
    return covers(*(f"{role.__name__}.{method}" for role in ROLES for method in methods))


@covers_in_every_role("start", "stop", "__aenter__", "__aexit__")
async def test_a_cancelled_block_leaves_nothing_running(embedded_broker, role):
    async def block(client):
        async with client:
            pass

    for cut in sweep():
        client = role(bootstrap_servers=embedded_broker.bootstrap_servers)
        await cut(functools.partial(block, client))
        await eventually(lambda client=client: repr(client).endswith(("new>", "stopped>")))
        assert is_alone(), cut
        if repr(client).endswith("new>"):
            await block(client)
        assert repr(client).endswith("stopped>"), cut


@covers_in_every_role("ping", "partitions_for")
async def test_a_cancelled_question_may_be_asked_again(broker, role):
    topic = await broker.create_topic(2)
    for cut in sweep():
        async with role(bootstrap_servers=broker.bootstrap_servers) as client:

            async def ask(client=client):
                await client.ping()
                return [each.partition for each in await client.partitions_for(topic)]

            assert await cut(ask) in (None, [0, 1])
            assert await ask() == [0, 1]
