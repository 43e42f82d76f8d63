import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite import TopicPartition
from aiokafkalite._share.ledger import Key, Ledger
from aiokafkalite._share.outcomes import Kind, Outcomes
from aiokafkalite._share.ranges import Ranges
from aiokafkalite.errors import AcknowledgementError, BrokerError, KafkaConnectionError

KEY, OTHER = (Key(b"t" * 16, TopicPartition("jobs", number)) for number in range(2))
NOT_LEADER, TIMED_OUT, EXPIRED = map(BrokerError.from_code, (6, 7, 121))
SPANS = st.tuples(st.integers(0, 30), st.integers(0, 30))


@pytest.fixture
def ledger():
    return Ledger(Outcomes(), lambda: None)


def failed(ledger):
    try:
        ledger.outcomes.raise_failures()
    except AcknowledgementError as error:
        return sorted(offset for each in error.offsets[KEY.partition] for offset in each)
    return []


@given(st.lists(SPANS), SPANS)
def test_ranges_agree_with_a_set(removals, question):
    ranges, model = Ranges(5, 25), set(range(5, 25))
    for span in removals:
        taken = [offset for pair in ranges.remove(*span) for offset in range(*pair)]
        assert taken == sorted(model.intersection(range(*span)))
        model -= set(taken)
        assert {offset for offset in range(31) if offset in ranges} == model
        assert bool(ranges) == bool(model)
    if question[0] < question[1]:
        assert ranges.overlaps(*question) == bool(model.intersection(range(*question)))


def test_acknowledgements_ascend_and_each_offset_is_settled_once(ledger):
    held = ledger.acquire(KEY, 0, 10**12, 1, 0, 30)
    assert held.settle(5, 6, Kind.REJECT)
    assert held.settle(3, 4, Kind.GIVE_BACK)
    assert held.settle(2, 3, Kind.RELEASE)
    assert not held.settle(5, 6, Kind.ACCEPT)
    assert held.settle(0, 10**12, Kind.ACCEPT)
    assert not ledger.is_holding
    assert ledger.take(1) == {KEY: [(0, 1, 1), (2, 3, 2), (4, 4, 1), (5, 5, 3), (6, 10**12 - 1, 1)]}


def test_a_mark_waits_only_for_what_was_settled_before_it(ledger):
    held = ledger.acquire(KEY, 0, 2, 1, 0, 30)
    held.settle(0, 1, Kind.ACCEPT)
    mark = ledger.mark()
    assert not ledger.has_answers_for(mark)
    ledger.take(1)
    held.settle(1, 2, Kind.ACCEPT)
    assert not ledger.has_answers_for(mark)
    ledger.answer(KEY, None, 1)
    assert ledger.has_answers_for(mark)
    assert not ledger.has_answers_for(ledger.mark())


@given(st.sets(st.integers(0, 7)))
def test_an_expired_lock_fails_no_other_acknowledgement(expired):
    ledger = Ledger(Outcomes(), lambda: None)
    for offset in range(8):
        ledger.acquire(KEY, offset, offset + 1, 1, offset, 30).settle(0, 8, Kind.ACCEPT)
    while ledger.has_acknowledgements:
        sent = {o for first, last, _ in ledger.take(9)[KEY] for o in range(first, last + 1)}
        ledger.answer(KEY, EXPIRED if sent & expired else None, 9)
    assert failed(ledger) == sorted(expired)
    assert ledger.outcomes.confirmed[Kind.ACCEPT] == 8 - len(expired)


def test_a_late_acknowledgement_never_settles_a_newer_delivery(ledger):
    old = ledger.acquire(KEY, 0, 2, 1, 0, 30)
    old.settle(0, 1, Kind.REJECT)
    new = ledger.acquire(KEY, 0, 2, 2, 31, 30)
    old.settle(1, 2, Kind.REJECT)
    assert ledger.take(32) == {}
    assert failed(ledger) == [0, 1]
    assert ledger.acquisitions() == [new]


def test_a_passing_error_is_retried_until_the_lock_runs_out(ledger):
    ledger.acquire(KEY, 0, 1, 1, 0, 30).settle(0, 1, Kind.ACCEPT)
    for time in 1, 31:
        assert failed(ledger) == []
        assert ledger.take(time) == {KEY: [(0, 0, 1)]}
        ledger.answer(KEY, TIMED_OUT, time)
    assert (failed(ledger), ledger.has_acknowledgements) == ([0], False)


def test_a_moved_partition_loses_its_own_locks_and_a_lost_connection_all(ledger):
    moved, other = (ledger.acquire(key, 0, 3, 1, 0, 30) for key in (KEY, OTHER))
    moved.settle(0, 1, Kind.ACCEPT)
    ledger.take(1)
    moved.settle(1, 2, Kind.RELEASE)
    ledger.answer(KEY, NOT_LEADER, 1)
    moved.settle(2, 3, Kind.GIVE_BACK)
    assert (failed(ledger), moved.is_locked(1), other.is_locked(1)) == ([0, 1], False, True)
    ledger.lose(KafkaConnectionError("lost"))
    assert not other.is_locked(1)


def test_held_offsets_are_renewed_in_time_until_that_is_refused(ledger):
    held = ledger.acquire(KEY, 0, 3, 1, 0, 30)
    held.settle(1, 2, Kind.ACCEPT)
    ledger.renew_due(11)
    assert not ledger.has_renewals
    for time, answer in (13, None), (26, EXPIRED):
        ledger.renew_due(time)
        assert ledger.take_renewals(time) == {KEY: [(0, 0, 4), (2, 2, 4)]}
        ledger.renew_due(time)
        ledger.answer(KEY, answer, time + 1)
        assert (held.expires_at, ledger.has_renewals) == (43, False)
    ledger.renew_due(40)
    assert (failed(ledger), ledger.has_renewals) == ([0, 2], False)
    assert ledger.take(40) == {KEY: [(1, 1, 1)]}


def test_a_renewal_that_is_lost_before_it_is_sent_is_reported(ledger):
    ledger.renew(ledger.acquire(KEY, 0, 2, 1, 0, 30))
    ledger.lose(KafkaConnectionError("The connection was lost"))
    assert (failed(ledger), ledger.has_renewals) == ([0, 1], False)
