"""Works out which offsets a call of `commit` means, and which tenure each belongs to."""

from collections.abc import Callable, Iterable, Mapping

from ..._arguments import offset_to_commit, one_partition
from ..._records.arguments import records_to_commit
from ...types import OffsetAndMetadata, TopicPartition
from ..arguments import ToCommit
from ..state.assignment import Assignment
from ..state.member import GroupMember
from ..state.partition import PartitionState, Record, Tenure
from ..state.subscription import Subscription
from .queue import Entry

_ENDED = Tenure(has_ended=True)


class OffsetSelector:
    def __init__(
        self,
        assignment: Assignment,
        subscription: Subscription,
        member: GroupMember,
        floor_of: Callable[[PartitionState], int],
    ) -> None:
        self._assignment = assignment
        self._subscription = subscription
        self._member = member
        self._floor_of = floor_of

    def select(self, offsets: ToCommit, *, is_in_hook: bool) -> dict[TopicPartition, Entry]:
        if offsets is None:
            return self._positions(is_in_hook)
        if isinstance(offsets, Mapping):
            return {
                (tp := one_partition(partition)): Entry(offset_to_commit(offset), self._tenure(tp))
                for partition, offset in offsets.items()
            }
        return self._after(records_to_commit(offsets))

    def _tenure(self, partition: TopicPartition) -> Tenure:
        if (state := self._assignment.states.get(partition)) is not None:
            return state.tenure
        # A consumer that reads nothing may set a group's offsets, if the group has no members.
        is_reading = self._subscription.is_active or self._assignment.manual
        return _ENDED if is_reading or self._member.generation >= 0 else Tenure()

    def _positions(self, is_in_hook: bool) -> dict[TopicPartition, Entry]:
        # A listener or callback may run while the application is in the middle of its records.
        entries = {}
        for state in self._assignment.states.values():
            offset = state.finished() if is_in_hook else state.handed_over()
            if offset is not None and not state.tenure.is_ending:
                entries[state.partition] = Entry(offset, state.tenure)
        if not is_in_hook:
            # The caller must hear that the records in its hands can no longer be committed.
            for state in self._assignment.held:
                is_over = state.tenure.has_ended or state.tenure.is_ending
                if is_over and state.offset > self._floor_of(state):
                    entries[state.partition] = Entry(OffsetAndMetadata(state.offset), _ENDED)
        return entries

    def _after(self, records: Iterable[Record]) -> dict[TopicPartition, Entry]:
        entries: dict[TopicPartition, Entry] = {}
        retry_topics = self._subscription.retry_topics
        for record in records:
            if retry_topics and record._tenure is None:
                # It came through a retry topic, and its offset would move the commit back.
                positions = self._positions(is_in_hook=True).items()
                entries |= {tp: entry for tp, entry in positions if tp.topic in retry_topics}
                continue
            partition = TopicPartition(record.topic, record.partition)
            tenure = self._tenure(partition)
            if record._tenure is not None and record._tenure is not tenure:
                tenure = _ENDED
            entry = Entry(OffsetAndMetadata(record.offset + 1, "", record.leader_epoch), tenure)
            entries[partition] = max(entries.get(partition, entry), entry, key=_rank)
        for partition, entry in entries.items():  # Users can make records of their own.
            one_partition(partition)
            offset_to_commit(entry.offset)
        return entries


def _rank(entry: Entry) -> tuple[bool, int]:
    return not entry.tenure.has_ended, entry.offset.offset
