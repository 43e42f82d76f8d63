"""The invariants of a fault run. Pure: a history and the final logs in, violations out."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos import history, share_checker
from tests.chaos.scenario import RETRY_DELAY

RECOVERY_BOUND = 10.0
ENDING_BOUND = 12.0  # that of `stop()`, and time for a process to exit
_WAY_BACK = 0.1  # from a handler's last line in a thread to the client's noticing
_TRIAL_VIOLATIONS = {"recreated topic": "skipped", "skewed key": "held up", "slow link": "stuck"}


class Violation(NamedTuple):
    kind: str
    detail: str


@dataclass
class FinalState:
    """A scenario's end, as another client reads it. A log is `{partition: {offset: id}}`."""

    written: dict  # with read_uncommitted
    visible: dict  # with read_committed
    committed: dict = field(default_factory=dict)  # the group's offset, by partition
    copied: dict | None = None  # the visible output of a "copy" loop
    dead: dict = field(default_factory=dict)  # the dead-letter topic


def check(scenario, events, final):
    """Every violation in one scenario. `events` are its own and the `Healed` ones, in any order."""
    of = defaultdict(list)
    for event in sorted(events, key=lambda event: event.time):
        of[type(event)].append(event)
    found = itertools.chain(
        _check_acknowledged(of, final),
        _check_log(of, final),
        _check_transactions(of, final),
        _check_reads(of, final),
        _check_consumption(scenario, of, final),
        _check_failures(scenario, of, final),
        _check_commit_order(of, final),
        _check_liveness(of, final),
        _check_slow_links(of, final),
        _check_children(of, final),
        _check_endings(scenario, of, final),
    )
    return [Violation(*each) for each in found]


def check_trials(events):
    """In a trial, each record that was due comes in time, and once."""
    found = []
    for trial in (each for each in events if isinstance(each, history.Trial)):
        counts, what = Counter(trial.came), f"{trial.kind}, {trial.subject}"
        if missing := sum(record not in counts for record in trial.due):
            detail = f"{what}: {missing} of {len(trial.due)} records did not come"
            found.append(Violation(_TRIAL_VIOLATIONS[trial.kind], detail))
        if again := sum(counts[record] > 1 for record in trial.due):
            found.append(Violation("repeated", f"{what}: {again} records came more than once"))
    return found


def recovery_times(events, partitions):
    """For each healing, how long until every partition had a record, sent since, finished."""
    waiting = defaultdict(list)
    delays = {}
    relevant = (each for each in events if isinstance(each, history.Healed | history.Finished))
    for event in sorted(relevant, key=lambda event: event.time):
        if isinstance(event, history.Healed):
            delays[event.time] = dict.fromkeys(partitions, math.inf)
            for partition in partitions:
                waiting[partition].append(event.time)
            continue
        while waiting[event.partition] and waiting[event.partition][0] <= event.sent:
            healed = waiting[event.partition].pop(0)
            delays[healed][event.partition] = event.time - healed
    return {healed: max(each.values()) for healed, each in delays.items()}


def ids(log):
    return [record for partition in log.values() for record in partition.values()]


def _ids_sent(event):
    return range(event.first, event.first + event.count)


def _check_acknowledged(of, final):
    written, places = set(ids(final.written)), defaultdict(list)
    for event in of[history.Acknowledged]:
        for record, offset in event.offsets.items():
            places[event.partition].append((record, offset))
            if record not in written:
                yield "lost", f"{record}, acknowledged at {event.partition}@{offset}"
            elif final.written[event.partition].get(offset) != record:
                yield "misplaced", f"{record} is not at {event.partition}@{offset}"
    for partition, pairs in places.items():
        for (first, offset), (second, later) in itertools.pairwise(sorted(pairs)):
            if later <= offset:
                yield "reordered", f"{second} lies before {first} in partition {partition}"


def _check_log(of, final):
    counts = Counter(ids(final.written))
    sent = {record for event in of[history.Sending] for record in _ids_sent(event)}
    for record, count in counts.items():
        if count > 1:
            yield "duplicated", f"{record} is in the log {count} times"
        if record not in sent:
            yield "never sent", f"{record} is in the log"
    unwritten = of[history.Refused] + [e for e in of[history.Failed] if not e.maybe_written]
    for event in unwritten:
        if event.record in counts:
            yield "written after all", str(event)


def _check_transactions(of, final):
    visible = set(ids(final.visible))
    refused = {event.record for event in of[history.Refused]}
    outcomes = {event.transaction: event.outcome for event in of[history.Outcome]}
    members = defaultdict(set)
    for event in of[history.Sending]:
        if event.transaction is not None:
            members[event.transaction] |= set(_ids_sent(event)) - refused
    for transaction, records in members.items():
        outcome, seen = outcomes.get(transaction, "aborted"), len(records & visible)
        detail = f"{seen} of {len(records)} records of {outcome} transaction {transaction} show"
        if outcome == "committed" and seen < len(records):
            yield "lost", detail
        elif outcome == "aborted" and seen:
            yield "abort ignored", detail
        elif 0 < seen < len(records):
            yield "torn transaction", detail


def _check_reads(of, final):
    for event in of[history.Finished]:
        for offset, record in event.records:
            if final.visible[event.partition].get(offset) != record:
                is_aborted = final.written[event.partition].get(offset) == record
                detail = f"{event.client} read {record} at {event.partition}@{offset}"
                yield "aborted read" if is_aborted else "phantom read", detail


class _Frontier:
    """When the group had first finished everything below an offset of one partition."""

    def __init__(self, log, finishes):
        first = {}
        for event in finishes:
            for offset, _ in event.records:
                first.setdefault(offset, event.time)
        self.offsets = sorted(log)
        self.never = [offset for offset in self.offsets if offset not in first]
        times = (first.get(offset, math.inf) for offset in self.offsets)
        self._times = list(itertools.accumulate(times, max, initial=-math.inf))

    def rank(self, offset):
        return bisect.bisect_left(self.offsets, offset)

    def had_reached(self, offset, time):
        return self._times[self.rank(offset)] <= time


def _check_consumption(scenario, of, final):
    if scenario.loop == "copy":
        yield from _check_copy(final)
        return
    if scenario.protocol == "share":
        yield from share_checker.check(of, final)
        return
    for partition, log in final.visible.items():
        finishes = [event for event in of[history.Finished] if event.partition == partition]
        frontier = _Frontier(log, finishes)
        if never := frontier.never:
            yield "skipped", f"nobody finished {len(never)} records, from {partition}@{never[0]}"
        if scenario.is_concurrent:
            yield from _check_key_order(_never_failed(finishes, finishes))
        else:
            yield from _check_steps(finishes, frontier)
        for event in of[history.CommitSent]:
            if event.partition == partition and not frontier.had_reached(event.offset, event.time):
                yield "commit passes unfinished work", str(event)


def _check_steps(finishes, frontier):
    """A plain loop gets each record in turn, and begins no later than the first unfinished one."""
    last = {}
    for event in finishes:
        for offset, _ in event.records:
            before = last.get((event.client, event.period))
            last[event.client, event.period] = offset
            if before is None:
                kind = None if frontier.had_reached(offset, event.time) else "skipped"
            elif offset <= before:
                kind = "went back"
            else:
                kind = "skipped" if frontier.rank(offset) > frontier.rank(before + 1) else None
            if kind:
                yield kind, f"{event.client} went from {before} to {event.partition}@{offset}"


def _check_key_order(finishes):
    last = {}
    for event in finishes:
        for offset, record in event.records:
            lane = event.client, event.period, history.key_of(record)
            if offset <= last.get(lane, -1):
                yield "went back", f"{lane} went from {last[lane]} to {event.partition}@{offset}"
            last[lane] = offset


def _never_failed(some, finishes):
    """Leave out the records that may have come through a retry topic, which has no order."""
    failed = {event.records[0] for event in finishes if event.failed}
    return [event for event in some if event.records[0] not in failed]


def _check_failures(scenario, of, final):
    """A record that fails is handled later, after its delay, or is a dead letter. No other is."""
    first_failures, handled, dead = {}, set(), set(ids(final.dead))
    for event in of[history.Finished]:
        record = event.records[0][1]
        if (failure := first_failures.get(record)) and scenario.loop == "retry":
            # In another period, it may be the original that comes again.
            is_retry = (event.client, event.period) == (failure.client, failure.period)
            if is_retry and event.time - failure.time < RETRY_DELAY:
                yield "retried early", f"{event} follows {failure}"
        if event.failed:
            first_failures.setdefault(record, event)
        else:
            handled.update(record for _, record in event.records)
    for record in first_failures.keys() - handled - dead:
        yield "dropped after failing", str(first_failures[record])
    for record in dead - first_failures.keys():
        yield "needless dead letter", f"{record} never failed by itself"


def _check_copy(final):
    for partition, log in final.visible.items():
        wanted, found = list(log.values()), list(final.copied[partition].values())
        if found != wanted:
            missing, extra = Counter(wanted) - Counter(found), Counter(found) - Counter(wanted)
            detail = f"partition {partition}: {missing.total()} missing, {extra.total()} extra"
            yield "not copied exactly once", f"{detail}, such as {[*missing, *extra][:1]}"


def _check_commit_order(of, final):
    """Only a commit that was given up, and overtaken on another connection, may go back."""
    last, to_repair = {}, {}
    for event in of[history.CommitAccepted]:
        before = last.get(event.partition, event)
        last[event.partition] = event
        if event.sent < before.sent and event.connection != before.connection:
            to_repair.setdefault(event.partition, before)
            continue
        overwritten = to_repair.pop(event.partition, event)
        if event.offset < before.offset:
            yield "commit went back", f"{event} follows {before}"
        elif event.offset < overwritten.offset and _member(event) == _member(overwritten):
            yield "late commit not repaired", f"{event} is below {overwritten}"
    for partition, event in last.items():
        if (offset := final.committed.get(partition, -1)) < event.offset:
            yield "commit went back", f"the group ends at {offset}, after {event}"


def _member(event):
    return event.client, event.generation


def _check_liveness(of, final):
    for event in of[history.Overdue]:
        yield "overdue", str(event)
    for event in of[history.Crashed]:
        yield "crashed", f"{event.client}: {event.reason}"
    if not ids(final.visible):
        yield "no traffic", "the log is empty"
    times = recovery_times(of[history.Healed] + of[history.Finished], final.visible)
    for healed, delay in times.items():
        if delay > RECOVERY_BOUND:
            yield "slow recovery", f"{delay:.1f} s after the healing at {healed:.1f}"


def _check_slow_links(of, final):
    for slowed, partition in itertools.product(of[history.Slowed], final.visible):
        if not any(
            each.partition == partition and slowed.since <= each.sent and each.time <= slowed.time
            for each in of[history.Finished]
        ):
            yield "stuck", f"nothing went through partition {partition} during {slowed}"


def _check_children(of, final):
    """A forked child's call works, or is refused in words that name the fork."""
    written = set(ids(final.written)) if of[history.ChildCalled] else set()
    for event in of[history.ChildCalled]:
        if event.error is None:
            if event.record is not None and event.record not in written:
                yield "lost", str(event)
        elif not (event.error.startswith("ClientStateError") and "fork" in event.error):
            yield "fork not named", str(event)
        elif event.record in written:
            yield "written after all", str(event)


def _check_endings(scenario, of, final):
    for ended in of[history.Ended]:
        if ended.is_calm and ended.time - ended.asked > ENDING_BOUND:
            yield "overdue", str(ended)
        own = {
            kind: [each for each in of[kind] if each.client == ended.client]
            for kind in _CLIENT_EVENTS
        }
        yield from _check_flushed(ended, own)
        if ended.is_calm:
            yield from _check_handed_over(scenario, ended, own, of, final)


_CLIENT_EVENTS = (
    history.Sending,
    history.Refused,
    history.Acknowledged,
    history.Failed,
    history.ChildCalled,
    history.Finished,
    history.CommitSent,
    history.Left,
)


def _check_flushed(ended, own):
    """Each queued record is written or reported, and written if nothing stood in its way."""
    unknown = {record for event in own[history.Sending] for record in _ids_sent(event)}
    unknown -= {record for event in own[history.Acknowledged] for record in event.offsets}
    for kind in history.Refused, history.Failed, history.ChildCalled:
        unknown -= {event.record for event in own[kind]}
    if unknown:
        yield "unreported", f"{len(unknown)} records, such as {min(unknown)}, after {ended}"
    # An open transaction is aborted, not flushed.
    last = (e for e in own[history.Sending] if e.time > ended.asked - 1 and e.transaction is None)
    last = {record for event in last for record in _ids_sent(event)}
    if ended.is_calm and (failed := last & {event.record for event in own[history.Failed]}):
        yield "not flushed", f"{len(failed)} records failed at {ended}"


def _check_handed_over(scenario, ended, own, of, final):
    """A member that was at work leaves its group, and first commits what it has finished."""
    recent = [each for each in own[history.Finished] if each.time > ended.asked - 1]
    if recent and not any(each.time >= ended.asked for each in own[history.Left]):
        yield "did not leave", str(ended)
    if scenario.commits_itself:
        return
    if scenario.is_concurrent:
        recent = _never_failed(recent, of[history.Finished])
    if ended.how != "stop":
        recent = [each for each in recent if each.time < ended.asked - _WAY_BACK]
    commits = {each.partition: each.offset for each in own[history.CommitSent]}
    for partition in commits.keys() & {each.partition for each in recent}:
        done = {offset for e in recent if e.partition == partition for offset, _ in e.records}
        # Cancelled handlers leave gaps, and a loop that was cut short may hold its last record.
        if ended.how != "stop" or scenario.loop in ("iterate", "blocking"):
            following = (each for each in final.visible[partition] if each >= commits[partition])
            done &= {min(following, default=-1)} - {max(done)}
        if max(done, default=-1) >= commits[partition]:
            yield "not committed", f"{partition}@{max(done)} was finished before {ended}"
