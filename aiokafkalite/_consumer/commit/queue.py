"""The ordered-commit guard, as a state machine with no I/O and no clock.

One request is in flight at a time, and it carries each partition's newest offset. So an older
commit is never sent after a newer one, whatever fails and is retried.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from ...errors import CommitFailedError, KafkaError, KafkaTimeoutError
from ...types import OffsetAndMetadata, TopicPartition
from ..state.partition import Tenure


class Entry(msgspec.Struct, frozen=True, gc=False):
    offset: OffsetAndMetadata
    tenure: Tenure


class Outcome(Enum):
    COMMITTED = auto()
    REFUSED = auto()
    UNOWNED = auto()
    RETRY = auto()
    UNKNOWN = auto()
    """To be retried too; but the broker may yet apply the request, even after a later one."""


class Result(NamedTuple):
    outcome: Outcome
    error: KafkaError | None = None


@dataclass(eq=False, slots=True)
class Commit:
    """One call. It is settled when none of its partitions is open."""

    entries: Mapping[TopicPartition, Entry]
    deadline: float
    open: set[TopicPartition] = field(default_factory=set)
    committed: list[TopicPartition] = field(default_factory=list)
    unowned: list[TopicPartition] = field(default_factory=list)
    failure: KafkaError | None = None

    def error(self) -> KafkaError | None:
        if self.failure is None and self.unowned:
            names = ", ".join(map(str, sorted(self.unowned)))
            self.failure = CommitFailedError(
                f"Not committed for {names}: this consumer does not own it, or has lost it since "
                "the records were read, or the topic was created again. Its owner reads them "
                "again; if that is a surprise, check max_poll_interval_ms",
                partitions=sorted(self.unowned),
            )
        return self.failure


class _Slot(msgspec.Struct, gc=False):
    """A partition's newest offset, and the calls that its success settles."""

    entry: Entry
    commits: list[Commit]


class CommitQueue:
    def __init__(self) -> None:
        self.next_deadline = math.inf
        self._calls: dict[Commit, None] = {}
        self._has_results = False
        self._waiting: dict[TopicPartition, _Slot] = {}
        self._in_flight: dict[TopicPartition, _Slot] = {}
        self._in_doubt: dict[TopicPartition, Entry] = {}
        """Newest offsets that a stray request could overwrite, at any time in their tenure."""
        self._latest_tenure: dict[TopicPartition, int] = {}
        self._last_error: KafkaError | None = None

    @property
    def has_work(self) -> bool:
        return bool(self._waiting) and not self._in_flight

    def is_pending(self, partition: TopicPartition) -> bool:
        """Tell whether any call is waiting for `partition`. A mere repeat does not count."""
        slots = filter(None, (self._waiting.get(partition), self._in_flight.get(partition)))
        return any(commit.open for slot in slots for commit in slot.commits)

    def in_doubt(self) -> dict[TopicPartition, Entry]:
        self._in_doubt = {tp: e for tp, e in self._in_doubt.items() if not e.tenure.has_ended}
        return self._in_doubt

    def add(self, entries: Mapping[TopicPartition, Entry], deadline: float) -> Commit:
        commit = Commit(entries, deadline, set(entries))
        self._calls[commit] = None
        self._has_results |= not entries
        self.next_deadline = min(self.next_deadline, deadline)
        for partition, entry in entries.items():
            slot = _Slot(entry, [commit])
            tenure = entry.tenure
            if tenure.has_ended or tenure.serial < self._latest_tenure.get(partition, 0):
                self._disown(partition, slot)
                continue
            self._latest_tenure[partition] = tenure.serial
            self._merge(partition, self._waiting.get(partition), slot)
            if partition in self._in_doubt:
                self._in_doubt[partition] = entry
        return commit

    def begin_request(self) -> dict[TopicPartition, Entry]:
        """Return the offsets to send now, if any. `end_request` must follow."""
        if self._in_flight:
            return {}
        self.drop_unowned()
        if self._waiting:
            repeats = {partition: _Slot(entry, []) for partition, entry in self.in_doubt().items()}
            self._in_flight, self._waiting = repeats | self._waiting, {}
        return {partition: slot.entry for partition, slot in self._in_flight.items()}

    def end_request(self, results: Mapping[TopicPartition, Result]) -> None:
        sent, self._in_flight = self._in_flight, {}
        self._last_error = None
        for partition, slot in sent.items():
            outcome, error = results[partition]
            if outcome in (Outcome.COMMITTED, Outcome.REFUSED):
                self._settle(partition, slot, error)
                continue
            if outcome is Outcome.UNOWNED:
                self._disown(partition, slot)
                continue
            self._last_error = error
            newer = self._waiting.get(partition)
            if newer is not None:
                self._merge(partition, slot, newer)
            elif any(commit.open for commit in slot.commits):
                self._waiting[partition] = slot
            if outcome is Outcome.UNKNOWN:
                self._in_doubt[partition] = (newer or slot).entry

    def note_error(self, error: KafkaError) -> None:
        """Record why no request can be sent, for the error of a call that times out."""
        self._last_error = error

    def end_tenures(self) -> None:
        """Let nothing that was added so far be sent, retried or repeated."""
        slots = *self._waiting.values(), *self._in_flight.values()
        for entry in (*self._in_doubt.values(), *(slot.entry for slot in slots)):
            entry.tenure.end()
        self._latest_tenure.clear()
        self.drop_unowned()

    def drop_unowned(self) -> None:
        for partition, slot in list(self._waiting.items()):
            if slot.entry.tenure.has_ended:
                self._disown(partition, self._waiting.pop(partition))

    def expire(self, now: float) -> None:
        if now < self.next_deadline:
            return
        for commit in self._calls:
            if commit.open and commit.deadline <= now:
                reason = self._last_error or "the coordinator has not answered"
                commit.failure = KafkaTimeoutError(f"Timed out committing offsets: {reason}")
                commit.failure.__cause__ = self._last_error
                commit.open.clear()
        self._forget_abandoned()

    def fail_all(self, error: KafkaError) -> None:
        for commit in self._calls:
            if commit.open:
                commit.failure = error
                commit.open.clear()
        self._forget_abandoned()

    def take_settled(self) -> list[Commit]:
        """Remove and return the calls that are settled, oldest first."""
        settled = [c for c in self._calls if not c.open] if self._has_results else []
        self._has_results = False
        for commit in settled:
            del self._calls[commit]
        return settled

    def _forget_abandoned(self) -> None:
        self._has_results = True
        self.next_deadline = min((c.deadline for c in self._calls if c.open), default=math.inf)
        for partition, slot in list(self._waiting.items()):
            slot.commits = [commit for commit in slot.commits if commit.open]
            # One that overtook a request in flight stays, or that request could be retried.
            if not slot.commits and partition not in self._in_flight:
                del self._waiting[partition]

    def _merge(self, partition: TopicPartition, older: _Slot | None, newer: _Slot) -> None:
        if older is not None and older.entry.tenure.has_ended:
            self._disown(partition, older)
        elif older is not None:
            older.commits += newer.commits
            newer.commits = older.commits
        self._waiting[partition] = newer

    def _settle(self, partition: TopicPartition, slot: _Slot, error: KafkaError | None) -> None:
        self._has_results = True
        for commit in slot.commits:
            if partition in commit.open:
                commit.open.remove(partition)
                if error is None:
                    commit.committed.append(partition)
                commit.failure = commit.failure or error

    def _disown(self, partition: TopicPartition, slot: _Slot) -> None:
        self._has_results = True
        for commit in slot.commits:
            if partition in commit.open:
                commit.open.remove(partition)
                commit.unowned.append(partition)
