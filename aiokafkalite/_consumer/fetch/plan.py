"""What is to be fetched from one broker, and which of its two connections asks for it.

All partitions are fetched in one session, whose requests are long polls. A partition that becomes
fetchable while such a poll waits is *late*. It is fetched on a second connection, outside the
session, until the poll returns.
"""

from collections.abc import Iterable

import msgspec

from ..._runtime.waiting import now
from ...types import TopicPartition
from ..state.buffer import FetchBuffer
from ..state.partition import PartitionState
from .session import FetchPosition, FetchSession


class PartitionFetch(msgspec.Struct, frozen=True):
    """One partition of a fetch, as things stood when it was planned."""

    state: PartitionState
    buffer: FetchBuffer
    position: FetchPosition
    is_follower: bool
    is_behind: bool
    """The broker is known to have records for it, and will not wait."""

    @property
    def is_current(self) -> bool:
        """False after a seek or a revocation, or once another fetch has brought its records."""
        return self.buffer is self.state.buffer and self.buffer.next_offset == self.position.offset

    def is_same_place(self, other: "PartitionFetch | None") -> bool:
        return (
            other is not None
            and self.buffer is other.buffer
            and self.position.offset == other.position.offset
            and self.position.leader_epoch == other.position.leader_epoch
        )


class Channel:
    """The fetches on one connection. Its partitions change only while none is in flight."""

    def __init__(self) -> None:
        self.session = FetchSession()
        self.asked: dict[TopicPartition, PartitionFetch] = {}
        self.topic_names: dict[bytes, str] = {}
        self.behind: set[TopicPartition] = set()
        self.is_busy = False
        self.sent_at = 0.0
        self.max_bytes = 0
        self.due_at = 0.0
        self._was_early = False

    def update(self, partition: TopicPartition, entry: PartitionFetch | None) -> None:
        self.session.update(partition, None if entry is None else entry.position)
        self.behind.discard(partition)
        if entry is None:
            self.asked.pop(partition, None)
            return
        self.asked[partition] = entry
        self.topic_names[entry.position.topic_id] = partition.topic
        if entry.is_behind:
            self.behind.add(partition)

    def clear(self) -> None:
        self.session, self.asked, self.topic_names, self.behind = FetchSession(), {}, {}, set()

    def begin(self, max_bytes: int) -> None:
        self.is_busy, self.sent_at, self.max_bytes = True, now(), max_bytes

    def end(self, pause: float) -> None:
        """Keep fetches `pause` apart, from the second in a row that took less than that."""
        is_early = now() < self.sent_at + pause
        self.due_at = self.sent_at + pause if is_early and self._was_early else 0.0
        self.is_busy, self._was_early = False, is_early


class BrokerPlan:
    def __init__(self) -> None:
        self.main = Channel()
        self.side = Channel()
        self.wanted: dict[TopicPartition, PartitionFetch] = {}
        self.late: dict[TopicPartition, None] = {}
        """Those that no fetch has asked for at their present place."""
        self.quiet: dict[TopicPartition, None] = {}
        """Those that were late, and for which the broker had nothing."""
        self._changed: dict[TopicPartition, None] = {}
        self._apart: dict[TopicPartition, PartitionFetch] = {}
        """Late ones in flight. The session leaves them out, or their records would come twice."""

    def offer(self, entry: PartitionFetch) -> None:
        tp = entry.state.partition
        if not entry.is_same_place(self.wanted.get(tp)):
            self.quiet.pop(tp, None)
            self.late.pop(tp, None)
            if not entry.is_same_place(self.main.asked.get(tp)):
                self.late[tp] = None
        self.wanted[tp] = entry
        self._changed[tp] = None

    def withdraw(self, state: PartitionState) -> None:
        tp = state.partition
        if tp in self.wanted and self.wanted[tp].state is state:
            del self.wanted[tp]
            self.late.pop(tp, None)
            self.quiet.pop(tp, None)
            self._changed[tp] = None

    def next_channel(self) -> Channel | None:
        """Return the channel that has something to ask for, if it is free."""
        if not self.main.is_busy:
            apart = self._apart
            has_work = len(self.wanted) > len(apart) or any(tp not in apart for tp in self.wanted)
            return self.main if has_work else None
        if self.side.is_busy or self.main.behind:
            return None
        return self.side if self.late or self.quiet else None

    def load_main(self) -> list[PartitionFetch]:
        """Bring the session up to date, and return the entries that are new in it."""
        changed, self._changed = self._changed, dict.fromkeys(self._apart)
        self.late = {tp: None for tp in self.late if tp in self._apart}
        self.quiet = {}
        entries = [(tp, None if tp in self._apart else self.wanted.get(tp)) for tp in changed]
        for tp, entry in entries:
            self.main.update(tp, entry)
        return [entry for _, entry in entries if entry is not None]

    def load_side(self) -> list[PartitionFetch]:
        """Take the late partitions or, if there are none, the quiet ones."""
        self._apart = {tp: self.wanted[tp] for tp in self.late}
        entries = [self.wanted[tp] for tp in self.late or self.quiet]
        self.late = {}
        self.side.clear()
        for entry in entries:
            self.side.update(entry.state.partition, entry)
        return entries

    def unload_side(self) -> None:
        apart, self._apart = self._apart, {}
        for tp, entry in apart.items():
            if entry.is_current and entry.is_same_place(self.wanted.get(tp)):
                self.quiet[tp] = None
        self.side.clear()

    def states(self) -> Iterable[PartitionState]:
        return (entry.state for entry in self.wanted.values())
