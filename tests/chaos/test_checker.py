"""The checker passes a sound history, and names each fault that is planted in it."""

import contextlib
import copy

import pytest

from tests.chaos import checker, history, schedule
from tests.chaos.history import (
    Acknowledged,
    ChildCalled,
    CommitAccepted,
    CommitSent,
    Crashed,
    Ended,
    Failed,
    Finished,
    Healed,
    Left,
    Outcome,
    Overdue,
    Refused,
    Sending,
    Slowed,
    Trial,
)
from tests.chaos.scenario import LOOPS, Scenario

FORKED = "ClientStateError: This producer was started before a fork"


def finished(time, *offsets, client="a", period=1, failed=False):
    records = [(each, 100 + each) for each in offsets]
    return Finished(0, period, records, 1, failed, client=client, time=time)


def accepted(time, offset, *, sent=None, connection=1, client="a"):
    return CommitAccepted(0, offset, sent or time, connection, 1, client=client, time=time)


class Sound:
    """Record 100 + n lies at offset n: 0-2 committed, 3-4 aborted, 5-6 of unknown outcome."""

    def __init__(self, loop="poll"):
        self.loop = loop
        written = {offset: 100 + offset for offset in range(7)}
        visible = {offset: written[offset] for offset in (0, 1, 2, 5, 6)}
        self.final = checker.FinalState({0: written}, {0: visible}, {0: 7}, {0: dict(visible)})
        self.reads = [finished(2, 0, 1), finished(4, 2, 5, 6)]
        self.commits = [CommitSent(0, 2, time=3), accepted(3, 2), accepted(5, 7)]
        self.others = [
            Healed(time=0.5),
            Sending(0, 100, 3, 1),
            Acknowledged(0, {100: 0, 101: 1, 102: 2}),
            Outcome(1, "unknown"),
            Outcome(1, "committed", time=1),
            Sending(0, 103, 2, 2),
            Sending(0, 105, 2, 3),
            Outcome(3, "unknown"),
            Sending(0, 107, 3),
            Failed(107, maybe_written=True),
            Failed(108, maybe_written=False),
            Refused(109),
        ]

    def store(self, offset, record):
        """Change the log; None removes the record."""
        for log in self.final.written[0], self.final.visible[0]:
            log.pop(offset, None)
            if record is not None:
                log[offset] = record

    def verdict(self):
        events = self.others + self.commits + self.reads
        found = checker.check(Scenario("transactional", "classic", self.loop), events, self.final)
        return {violation.kind for violation in found}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_sound_history_passes(loop):
    assert Sound(loop).verdict() == set()


@pytest.mark.parametrize(
    ("offset", "record", "kind"),
    [
        (1, None, "lost"),
        (7, 101, "duplicated"),
        (7, 108, "written after all"),
        (7, 109, "written after all"),
        (7, 999, "never sent"),
        (3, 103, "abort ignored"),
        (6, None, "torn transaction"),
    ],
)
def test_a_wrong_log_is_caught(offset, record, kind):
    run = Sound()
    run.store(offset, record)
    assert kind in run.verdict()


def test_a_record_that_may_have_been_written_may_be_in_the_log():
    run = Sound()
    run.store(7, 107)
    run.reads.append(finished(6, 7))
    assert run.verdict() == set()


def test_a_committed_transaction_that_stays_hidden_is_lost():
    run = Sound()
    run.others.append(Outcome(2, "committed"))
    assert run.verdict() == {"lost"}


@pytest.mark.parametrize(
    ("event", "kinds"),
    [
        (Acknowledged(0, {107: 7}), {"lost"}),
        (Acknowledged(0, {106: 5}), {"misplaced"}),
        (Outcome(3, "aborted", time=1), {"abort ignored"}),
        (finished(6, 3, period=2), {"aborted read"}),
        (finished(6, 9, period=2), {"phantom read"}),
        (finished(6, 5), {"went back"}),
        (finished(6, 1, 2, client="b"), set()),
        (finished(3, 5, client="b"), {"skipped"}),
        (finished(6, 0, 2, client="b"), {"skipped"}),
        (CommitSent(0, 3, time=3), {"commit passes unfinished work"}),
        (CommitSent(0, 7, time=4.1), set()),
        (accepted(4, 1), {"commit went back"}),
        (accepted(4, 1, connection=2, client="b"), {"commit went back"}),
        (accepted(6, 8), {"commit went back"}),
        (ChildCalled("send_and_wait", None, 107), {"lost"}),
        (ChildCalled("send_and_wait", None, 106), set()),
        (ChildCalled("send_and_wait", FORKED, 107), set()),
        (ChildCalled("send_and_wait", FORKED, 106), {"written after all"}),
        (ChildCalled("stop", None), set()),
        (ChildCalled("poll", "TimeoutError: "), {"fork not named"}),
        (ChildCalled("poll", "ClientStateError: It is stopping"), {"fork not named"}),
        (Slowed(0.9, time=2), set()),
        (Slowed(0.9, time=1.9), {"stuck"}),
        (Slowed(1.1, time=9), {"stuck"}),  # only older records are finished during it
        (Overdue("flush", 4), {"overdue"}),
        (Crashed("KeyError"), {"crashed"}),
        (Healed(time=-8.1), {"slow recovery"}),
        (Healed(time=-7.9), set()),
        (Healed(time=1.5), {"slow recovery"}),  # only older records are finished after it
    ],
    ids=str,
)
def test_one_more_event_gives_exactly_its_violation(event, kinds):
    run = Sound()
    run.others.append(event)
    assert run.verdict() == kinds


def test_acknowledged_records_in_the_wrong_order_are_caught():
    run = Sound()
    run.store(7, 111)
    run.store(8, 110)
    run.others += [Sending(0, 110, 2), Acknowledged(0, {110: 8, 111: 7})]
    run.reads.append(Finished(0, 1, [(7, 111), (8, 110)], 1, client="a", time=6))
    assert run.verdict() == {"reordered"}


@pytest.mark.parametrize("loop", ["poll", "process"])
def test_a_record_that_nobody_finishes_is_caught(loop):
    run = Sound(loop)
    run.reads[1] = finished(4, 2, 5)
    assert run.verdict() == {"skipped"}


def test_handlers_may_finish_in_any_order_except_within_a_key():
    run = Sound("process")
    run.reads = [finished(2, 1, 0), finished(4, 6, 2, 5)]
    assert run.verdict() == set()
    run.others.append(Sending(0, 116, 1))
    run.store(16, 100 + history.KEYS)
    run.reads.append(finished(1.5, 16))
    assert run.verdict() == {"went back"}


@pytest.mark.parametrize(
    ("following", "kinds"),
    [
        (accepted(7, 7), set()),
        (accepted(7, 5), {"late commit not repaired"}),
        (accepted(7, 5, client="b"), set()),  # a new owner starts from the late offset
    ],
)
def test_a_late_commit_is_excused_but_must_be_repaired(following, kinds):
    run = Sound()
    run.commits += [accepted(6, 2, sent=4, connection=0), following]
    assert run.verdict() == kinds


@pytest.mark.parametrize(
    "output", [[100, 101, 102, 105], [100, 101, 101, 102, 105, 106], [101, 100, 102, 105, 106]]
)
def test_a_copy_must_equal_its_input(output):
    run = Sound("copy")
    run.final.copied[0] = dict(enumerate(output))
    assert run.verdict() == {"not copied exactly once"}


@pytest.mark.parametrize(
    ("later", "dead", "kinds"),
    [
        ([finished(4.6, 5)], [], set()),
        ([finished(4.6, 5, failed=True)], [105, 105], set()),
        ([finished(4.1, 5, period=2)], [], set()),
        ([finished(4.1, 5)], [], {"retried early"}),
        ([], [], {"dropped after failing"}),
        ([], [105, 106], {"needless dead letter"}),
    ],
)
def test_a_failed_record_is_retried_in_its_time_or_becomes_a_dead_letter(later, dead, kinds):
    run = Sound("retry")
    run.reads[1:] = [finished(4, 2), finished(4, 5, failed=True), finished(4, 6), *later]
    run.final.dead = {0: dict(enumerate(dead))}
    assert run.verdict() == kinds


def test_batches_keep_their_order_around_a_dead_letter():
    run = Sound("batches")
    run.final.dead = {0: {0: 105}}
    run.reads[1:] = [finished(4, 2), finished(4.1, 5, failed=True), finished(4.2, 6)]
    assert run.verdict() == set()
    run.reads[-1].time = 4.05
    assert run.verdict() == {"skipped", "went back"}


def ended(how="terminate", *, is_calm=True, client="a", time=5):
    return Ended(how, 4.5, is_calm, client=client, time=time)


@pytest.mark.parametrize(
    ("events", "kinds"),
    [
        ([ended(client="p"), Refused(110, client="p")], set()),
        ([ended(client="p", is_calm=False), Failed(110, False, client="p")], set()),
        ([ended(client="p"), Failed(110, False, client="p")], {"not flushed"}),
        ([ended(client="p", is_calm=False)], {"unreported"}),
        ([ended(client="p", time=17), Refused(110, client="p")], {"overdue"}),
    ],
)
def test_an_ending_producer_writes_or_reports_what_it_queued(events, kinds):
    run = Sound()
    run.others += [Sending(0, 110, 1, client="p", time=4), *events]
    assert run.verdict() == kinds


@pytest.mark.parametrize(
    ("ending", "commit", "has_left", "kinds"),
    [
        (ended(), 7, True, set()),
        (ended(), 7, False, {"did not leave"}),
        (ended(), 2, True, {"not committed"}),
        (ended(), 6, True, set()),
        (ended("stop"), 6, True, {"not committed"}),
        (ended(is_calm=False), 2, False, set()),
    ],
)
def test_an_ending_member_commits_and_leaves(ending, commit, has_left, kinds):
    run = Sound("process")
    run.others += [ending, CommitSent(0, commit, client="a", time=4.6)]
    run.others += [Left(client="a", time=4.7)] * has_left
    assert run.verdict() == kinds


@pytest.mark.parametrize(
    ("kind", "came", "kinds"),
    [
        ("recreated topic", [0, 0, 2, 1], []),
        ("recreated topic", [0, 2], ["skipped"]),
        ("recreated topic", [1, 2, 1], ["repeated"]),
        ("skewed key", [1], ["held up"]),
        ("slow link", [], ["stuck"]),
    ],
)
def test_a_trial_needs_each_due_record_once(kind, came, kinds):
    found = checker.check_trials([Healed(), Trial(kind, "consumer", [1, 2], came)])
    assert [violation.kind for violation in found] == kinds


def test_a_run_in_which_nothing_happened_fails():
    final = checker.FinalState({0: {}}, {0: {}})
    found = checker.check(Scenario("idempotent", "classic", "poll"), [], final)
    assert [violation.kind for violation in found] == ["no traffic"]


def test_a_history_is_read_back_without_its_torn_last_line(tmp_path):
    events, reader = copy.deepcopy(Sound().others), history.Reader(tmp_path)
    with contextlib.closing(history.Writer(tmp_path, "scenario", "a")) as writer:
        for event in events:
            writer.write(event)
            assert reader.read_more() == [event]
    with next(tmp_path.iterdir()).open("ab") as file:
        file.write(b'["Refused",1')
    assert history.Reader(tmp_path).read_more() == events


def test_a_seed_fixes_a_schedule_with_every_kind_and_one_node_down_at_a_time():
    rounds = schedule.plan(7, 38)
    assert rounds == schedule.plan(7, 38) != schedule.plan(8, 38)
    assert {fault.kind for faults in rounds for fault in faults} == {*schedule.KINDS}
    for faults in rounds:
        nodes_hit = sum(fault.kind in schedule.CLUSTER_KINDS for fault in faults)
        assert nodes_hit == (0 if schedule.is_calm(faults) else 1)


@pytest.mark.parametrize(
    "kinds", [["fork"], ["kill broker"], ["freeze", "cut"], ["skewed key", "pause broker"]], ids=str
)
def test_a_schedule_keeps_to_the_chosen_kinds(kinds):
    faults = [fault for faults in schedule.plan(1, 13, kinds) for fault in faults]
    assert len(faults) == 13
    assert {fault.kind for fault in faults} == {*kinds}
