import math

import pytest

from aiokafkalite._protocol.messages.share_group_heartbeat import (
    Assignment,
    ShareGroupHeartbeatResponse,
    TopicPartitions,
)
from aiokafkalite._share.membership import ShareMembership

ID, JOBS = b"t" * 16, {"jobs"}


def answer(epoch=3, partitions=None):
    assigned = [TopicPartitions(topic_id=ID, partitions=partitions)]
    return ShareGroupHeartbeatResponse(
        member_epoch=epoch,
        heartbeat_interval_ms=5000,
        assignment=None if partitions is None else Assignment(topic_partitions=assigned),
    )


def beat(membership, topics=JOBS):
    request = membership.heartbeat(topics)
    return request.member_epoch, request.subscribed_topic_names


@pytest.fixture
def member():
    membership = ShareMembership("group", "member", None)
    assert membership.due_at(set()) == math.inf
    assert beat(membership) == (0, ["jobs"])
    assert membership.on_response(answer(partitions=[0]), 100)
    return membership


def test_topics_are_named_only_when_the_coordinator_may_not_have_them(member):
    assert (member.due_at(JOBS), member.due_at({"other"})) == (105, -math.inf)
    assert beat(member) == (3, None)
    assert beat(member) == (3, ["jobs"])  # The reply to the one before was lost.
    member.on_response(answer(4), 110)
    assert (member.assignment, member.rebalances) == ({(ID, 0)}, 1)
    assert beat(member, {"other"}) == (4, ["other"])


@pytest.mark.parametrize("code", [25, 69, 110])
def test_an_evicted_member_joins_again_but_a_refused_join_is_an_error(member, code):
    beat(member)
    assert member.on_response(ShareGroupHeartbeatResponse(error_code=code), 105)
    assert (member.assignment, member.due_at(JOBS)) == (set(), -math.inf)
    assert beat(member) == (0, ["jobs"])
    assert not member.on_response(ShareGroupHeartbeatResponse(error_code=code), 105)


def test_a_member_without_topics_leaves_until_the_coordinator_has_heard(member):
    for code, due_at in (16, -math.inf), (0, math.inf):
        assert (beat(member, set()), member.assignment) == ((-1, None), set())
        member.on_response(ShareGroupHeartbeatResponse(error_code=code), 105)
        assert member.due_at(set()) == due_at
    assert beat(member) == (0, ["jobs"])
