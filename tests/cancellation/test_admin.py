"""A cancelled change may or may not have been made. Making it again must settle that."""

import contextlib
from functools import partial

import pytest

from aiokafkalite import Admin, Producer, TopicPartition
from aiokafkalite.admin import Acl, AclOperation, ResourceType
from aiokafkalite.errors import BrokerError, GroupIdNotFoundError
from tests.cancellation.driver import covers, sweep
from tests.consumer.helpers import write

TOPIC, GROUP, PAYER = "orders", "billing", "payer"
PLACE = TopicPartition(TOPIC, 0)
ACL = Acl("User:reader", AclOperation.READ, ResourceType.TOPIC, TOPIC)

# Calls whose outcome is the same however often they are made.
REPEATABLE = {
    "alter_configs": [TOPIC, {"retention.ms": "1000"}],
    "alter_group_offsets": [GROUP, {PLACE: 2}],
    "alter_partition_reassignments": [{PLACE: [1]}],
    "create_acls": [ACL],
    "delete_acls": [ACL],
    "delete_records": [{PLACE: 1}],
    "describe_acls": [],
    "describe_broker": [1],
    "describe_cluster": [],
    "describe_configs": [TOPIC],
    "describe_group": [GROUP],
    "describe_log_dirs": [],
    "describe_topic": [TOPIC],
    "describe_topics": [],
    "describe_transactions": [PAYER],
    "elect_leaders": ["preferred", TOPIC],
    "group_lag": [GROUP],
    "group_offsets": [GROUP],
    "list_groups": [],
    "list_offsets": [[PLACE], "latest"],
    "list_partition_reassignments": [],
    "list_topics": [],
    "list_transactions": [],
}


@pytest.fixture
async def make(embedded_broker):
    """Each `Admin` is new, so that its call has connections and metadata to wait for too."""
    make = partial(Admin, bootstrap_servers=embedded_broker.bootstrap_servers, retry_backoff_ms=5)
    await write(embedded_broker, await embedded_broker.create_topic(name=TOPIC), 3)
    async with make() as admin:
        await admin.alter_group_offsets(GROUP, {PLACE: 1})
    async with Producer(**make.keywords, transactional_id=PAYER):
        pass
    return make


@covers(*(f"Admin.{name}" for name in REPEATABLE))
@pytest.mark.parametrize("name", REPEATABLE)
async def test_a_cancelled_call_may_be_made_again(make, name):
    async def call(admin):
        try:
            return [await getattr(admin, name)(*REPEATABLE[name])]
        except BrokerError as error:
            if "acls" not in name:  # The embedded broker has no authorizer, and says so.
                raise
            return error.code

    async with make() as admin:
        outcome = await call(admin)
    for cut in sweep():
        async with make() as admin:
            assert await cut(partial(call, admin)) in (None, outcome)
            assert await call(admin) == outcome, cut


@covers("Admin.create_topic", "Admin.add_partitions", "Admin.delete_topic")
async def test_a_topic_s_cancelled_life_may_be_taken_up_again(make):
    async def live(admin, name):
        await admin.create_topic(name, 1, exist_ok=True)
        await admin.add_partitions(name, 2)
        await admin.delete_topic(name)

    for cut in sweep():
        async with make() as admin:
            await cut(partial(live, admin, str(cut)))
            await admin.delete_topic(str(cut), missing_ok=True)
            await live(admin, f"after-{cut}")
            assert await admin.list_topics() == [TOPIC], cut


@covers("Admin.delete_group")
async def test_a_cancelled_deletion_of_a_group_may_be_made_again(make):
    for cut in sweep():
        async with make() as admin:
            await admin.alter_group_offsets(str(cut), {PLACE: 1})
            await cut(partial(admin.delete_group, str(cut)))
            with contextlib.suppress(GroupIdNotFoundError):
                await admin.delete_group(str(cut))
            assert [group.group_id for group in await admin.list_groups()] == [GROUP], cut


@covers("Admin.delete_group_offsets")
async def test_a_cancelled_deletion_of_offsets_may_be_made_again(make):
    for cut in sweep():
        async with make() as admin:
            await admin.alter_group_offsets(GROUP, {PLACE: 1})
            await cut(partial(admin.delete_group_offsets, GROUP, TOPIC))
            await admin.delete_group_offsets(GROUP, TOPIC)
            assert await admin.group_offsets(GROUP) == {}, cut
