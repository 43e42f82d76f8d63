"""Retry topics: what a record carries there, when it is due, and how it becomes itself again."""

import asyncio
import time
from collections.abc import Mapping
from typing import NamedTuple

from ..._arguments import check_topic
from ..._records.public import ConsumerRecord
from ..._runtime.waiting import NEVER, now
from ...errors import ArgumentError, ArgumentTypeError
from ...types import Timeout, TimestampType
from ..arguments import duration
from ..state.assignment import Assignment
from ..state.partition import PartitionState, Record

PREFIX = "retry_topic."


class Retried(NamedTuple):
    original: Record
    """The record as it was first read, not yet deserialized."""
    attempts: int


class RetryTopics:
    def __init__(self, delays: Mapping[str, Timeout] | None, group_id: str | None) -> None:
        if delays is not None and not isinstance(delays, Mapping):
            raise ArgumentTypeError(
                "retry_topics must map each topic to its delay, as in {'orders.retry': 60}, "
                f"not be a {type(delays).__name__}"
            )
        self.delays = {
            check_topic(topic): duration(delay, "A delay in retry_topics")
            for topic, delay in (delays or {}).items()
        }
        if self.delays and not group_id:
            raise ArgumentError(
                "retry_topics needs a consumer with a group_id, whose commits let waiting "
                "records survive a restart"
            )
        self._group = (group_id or "").encode()

    def after(self, topic: str) -> str | None:
        """Return where a record goes that was read from `topic` and failed."""
        topics = list(self.delays)
        index = topics.index(topic) + 1 if topic in self.delays else 0
        return topics[index] if index < len(topics) else None

    def notes_for(self, original: Record, attempts: int) -> dict[str, object]:
        """Return the headers, without their prefix, that `restore` and `wait_for` read."""
        notes = {
            "topic": original.topic,
            "partition": original.partition,
            "offset": original.offset,
            "timestamp": original.timestamp,
            "timestamp_type": int(original.timestamp_type),
            "leader_epoch": original.leader_epoch,
            "group": self._group.decode(),
            "attempts": attempts,
            "failed_at": int(time.time() * 1000) + 1,  # Rounded up, so that no wait is too short.
        }
        return {name: note for name, note in notes.items() if note is not None}

    def restore(self, raw: Record) -> Retried | None:
        """Return None for another group's record. One that we did not write stays as it is."""
        if raw.topic not in self.delays:
            return Retried(raw, 0)
        notes = _notes(raw)
        if self._is_for_others(notes):
            return None
        try:
            original = ConsumerRecord(
                notes["topic"].decode(),
                int(notes["partition"]),
                int(notes["offset"]),
                raw.key,
                raw.value,
                timestamp=int(notes["timestamp"]),
                timestamp_type=TimestampType(int(notes["timestamp_type"])),
                headers=[header for header in raw.headers if not header[0].startswith(PREFIX)],
                leader_epoch=int(notes["leader_epoch"]) if "leader_epoch" in notes else None,
            )
            return Retried(original, int(notes["attempts"]))
        except (KeyError, ValueError, OverflowError):
            return Retried(raw, 0)

    def wait_for(self, raw: Record) -> float:
        """Return the seconds until a record of a retry topic is due, by this machine's clock."""
        notes = _notes(raw)
        if self._is_for_others(notes):
            return 0.0
        written = notes.get("failed_at", b"")
        failed_at = int(written) if written.isdigit() and len(written) < 20 else raw.timestamp
        return failed_at / 1000 + self.delays[raw.topic] - time.time()

    def _is_for_others(self, notes: Mapping[str, bytes]) -> bool:
        return notes.get("group", self._group) != self._group


class _Sighting(NamedTuple):
    """The records before `end` were in the log by `seen_at`, whatever their writers' clocks say."""

    end: int
    seen_at: float


class RetryGate:
    """Keeps the reader from a record that is not yet due, so that waiting takes no memory."""

    def __init__(self, topics: RetryTopics, assignment: Assignment) -> None:
        self._topics = topics
        self._assignment = assignment
        self._timers: dict[PartitionState, asyncio.TimerHandle] = {}
        self._sightings: dict[PartitionState, _Sighting] = {}

    def admit(self, state: PartitionState, records: list[Record], size: int) -> list[Record]:
        """Return the first of `records` that are due, and delay the partition at any other."""
        delay = self._topics.delays.get(state.partition.topic)
        if delay is None:
            return records
        for index, record in enumerate(records):
            wait = self._topics.wait_for(record)
            if wait > 0:
                # A writer whose clock is ahead must not hold the partition beyond the delay.
                wait = min(wait, self._first_seen(state, record, records[-1]) + delay - now())
            if wait > 0:
                self._delay(state, wait)
                return records[:index]
        return records

    def close(self) -> None:
        for state in list(self._timers):
            self._resume(state)

    def _first_seen(self, state: PartitionState, record: Record, last: Record) -> float:
        sighting = self._sightings.get(state, _Sighting(-1, NEVER))
        if record.offset >= sighting.end:
            sighting = _Sighting(max(state.high_watermark or 0, last.offset + 1), now())
            self._sightings[state] = sighting
        return sighting.seen_at

    def _delay(self, state: PartitionState, wait: float) -> None:
        for gone in [each for each in self._sightings if not self._assignment.has(each)]:
            del self._sightings[gone]
            self._resume(gone)
        if (timer := self._timers.get(state)) is not None:
            timer.cancel()  # A seek ended the last delay early.
        self._timers[state] = asyncio.get_running_loop().call_later(wait, self._resume, state)
        state.set_delayed(True)
        self._assignment.notify((state,))

    def _resume(self, state: PartitionState) -> None:
        if (timer := self._timers.pop(state, None)) is not None:
            timer.cancel()
            state.set_delayed(False)
            self._assignment.notify((state,))


def _notes(raw: Record) -> dict[str, bytes]:
    return {
        name.removeprefix(PREFIX): content or b""
        for name, content in raw.headers
        if name.startswith(PREFIX)
    }
