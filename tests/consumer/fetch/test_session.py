"""The fetch session alone (KIP-227): what each request lists, with no broker."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite import TopicPartition
from aiokafkalite._consumer.fetch.session import FetchPosition, FetchSession

VERSION = 17
ID, OTHER_ID = b"a" * 16, b"b" * 16
A, B, C = (TopicPartition("orders", index) for index in range(3))


def at(offsets, topic_id=ID, epoch=0):
    return {tp: FetchPosition(topic_id, offset, epoch, 1000) for tp, offset in offsets.items()}


def ask(session, wants, version):
    for tp in (A, B, C):
        session.update(tp, wants.get(tp))
    return session.request(version)


def listed(request):
    return {
        TopicPartition(topic.topic, entry.partition): entry.fetch_offset
        for topic in request.topics
        for entry in topic.partitions
    }


def forgotten(request):
    topics = request.forgotten_topics_data
    return {TopicPartition(topic.topic, index) for topic in topics for index in topic.partitions}


@pytest.fixture
def session():
    """Session 7, which fetches A from 1 and B from 2."""
    session = FetchSession()
    first = ask(session, at({A: 1, B: 2}), VERSION)
    assert (first.session_id, first.session_epoch, listed(first)) == (0, 0, {A: 1, B: 2})
    session.on_response(7)
    return session


def test_a_request_lists_what_moved_or_is_new_and_forgets_what_is_gone(session):
    request = ask(session, at({A: 1, C: 3}), VERSION)
    assert (request.session_id, request.session_epoch) == (7, 1)
    assert (listed(request), forgotten(request)) == ({C: 3}, {B})
    session.on_response(7)
    request = ask(session, at({A: 5, C: 3}), VERSION)
    assert (request.session_epoch, listed(request), forgotten(request)) == (2, {A: 5}, set())


def test_a_new_leader_epoch_is_listed_although_the_offset_stands(session):
    request = ask(session, at({A: 1}, epoch=4) | at({B: 2}), VERSION)
    assert listed(request) == {A: 1}
    assert request.topics[0].partitions[0].current_leader_epoch == 4


@pytest.mark.parametrize(("topic_id", "version"), [(OTHER_ID, VERSION), (ID, 12)])
def test_a_recreated_topic_or_another_version_replaces_the_session(session, topic_id, version):
    request = ask(session, at({A: 1}, topic_id), version)
    assert (request.session_id, request.session_epoch) == (7, 0)
    assert (listed(request), forgotten(request)) == ({A: 1}, set())


def test_after_a_failure_a_full_request_closes_the_old_session(session):
    session.restart()
    request = ask(session, at({A: 1, B: 2}), VERSION)
    assert (request.session_id, request.session_epoch, listed(request)) == (7, 0, {A: 1, B: 2})


def test_without_a_session_from_the_broker_every_request_is_full(session):
    session.on_response(0)
    request = ask(session, at({A: 1, B: 2}), VERSION)
    assert (request.session_id, request.session_epoch, listed(request)) == (0, 0, {A: 1, B: 2})
    assert session.closing_request() is None


def test_old_brokers_are_asked_for_no_session():
    assert ask(FetchSession(), at({A: 1}), 11).session_epoch == -1


def test_the_closing_request_names_the_session(session):
    request = session.closing_request()
    assert (request.session_id, request.session_epoch) == (7, -1)


def test_the_epoch_wraps_to_one_since_zero_would_open_a_session(session):
    session._epoch = 2**31 - 1
    session.on_response(7)
    assert ask(session, at({A: 1}), VERSION).session_epoch == 1


OFFSETS = st.dictionaries(st.sampled_from([A, B, C]), st.integers(0, 2), min_size=1)


@given(st.lists(st.tuples(OFFSETS, st.sampled_from(["answered", "lost", "no room"]))))
def test_the_broker_always_ends_up_fetching_exactly_what_is_wanted(steps):
    session, cached = FetchSession(), {}
    for offsets, outcome in steps:
        request = ask(session, at(offsets), VERSION)
        kept = cached.keys() - forgotten(request) if request.session_epoch else ()
        cached = {tp: cached[tp] for tp in kept} | listed(request)
        assert cached == offsets
        if outcome == "answered":
            session.on_response(7)
            continue
        cached = {}
        if outcome == "lost":
            session.restart()
        else:
            session.on_response(0)
