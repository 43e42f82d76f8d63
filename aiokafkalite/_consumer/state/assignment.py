"""The partitions that the consumer owns, which of them have records, and the latest hand-over."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

from ..._records.loops import handover
from ..._runtime.waiting import Signal
from ...errors import (
    AuthenticationError,
    BrokerError,
    ClientStateError,
    OffsetOutOfRangeError,
    ProtocolError,
)
from ...types import OffsetAndMetadata, TopicPartition
from .agenda import Agenda
from .partition import PartitionState, Phase, Record

Bound: TypeAlias = Callable[[PartitionState], float]
"""Gives the offset before which a read stops in a partition."""


class Chosen:
    """The bound of a read from some partitions only."""

    def __init__(self, states: Iterable[PartitionState]) -> None:
        self.partitions = {state.partition for state in states}

    def __call__(self, state: PartitionState) -> float:
        return math.inf if state.partition in self.partitions else -math.inf


class Assignment:
    """Whatever changes a partition so that it may be resolved, fetched or read calls `notify`.

    Short of that, only `touch` or new metadata makes the resolver or the fetcher look at it again.
    """

    def __init__(self) -> None:
        self.states: dict[TopicPartition, PartitionState] = {}
        self.manual: dict[TopicPartition, PartitionState] = {}
        """Those that came from `assign`, not from a subscription."""
        self.to_resolve = Agenda(self.states)
        self.to_fetch = Agenda(self.states)
        self._buffered: OrderedDict[PartitionState, None] = OrderedDict()
        """Those that may have something to read, in the order in which they will be read."""
        self._aside: dict[PartitionState, None] = {}
        """Those that the reader or the fetcher has passed over, because they were not wanted."""
        self.held: dict[PartitionState, None] = {}
        """Those of the last hand-over, whose records the application may still be working on."""
        self.run = handover.Run()
        """Whatever could make it wrong to hand these records over calls `interrupt`."""
        self.handed_count = 0
        """Records handed over so far, counting those still in `run`."""
        self._handed: Counter[TopicPartition] = Counter()
        """The same, by partition."""
        self._run_partition = TopicPartition("", 0)
        self.bound: Bound | None = None
        """That of the latest read."""
        self.is_read_in_turn: bool | None = None
        """Whether every read has taken whichever partition came next; None before the first."""
        self.resized = Signal()
        """Partitions came or went."""
        self.changed = Signal()
        """The assignment changed, or a partition's position, phase or pause did."""
        self.readable = Signal()
        """A waiting read may be able to go on."""
        self.ran_dry = Signal()
        """A read begins to wait: nothing that is still buffered is of use to it."""
        self._error: Exception | None = None
        self._error_lasts = False

    def __getitem__(self, partition: TopicPartition) -> PartitionState:
        state = self.states.get(partition)
        if state is None:
            raise ClientStateError(
                f"{partition} is not assigned to this consumer. Call assign() first or, in a "
                "group, await wait_for_assignment() and use the partitions that it returns"
            )
        return state

    def has(self, state: PartitionState) -> bool:
        return self.states.get(state.partition) is state

    def visible(self, *, is_in_hook: bool = False) -> list[PartitionState]:
        """Those of an earlier subscription show only to the listener that hears of their end."""
        return [state for state in self.states.values() if is_in_hook or not state.is_unsubscribed]

    def add(self, partitions: Iterable[TopicPartition], phase: Phase) -> list[PartitionState]:
        added = [PartitionState(tp, phase) for tp in sorted(partitions)]
        self.states.update((state.partition, state) for state in added)
        self.resized.notify()
        self.notify(added)
        return added

    def remove(self, states: Collection[PartitionState]) -> None:
        for state in states:
            if self.has(state):
                del self.states[state.partition]
            state.enter(Phase.LEAVING)
            state.discard_buffer()
            self._buffered.pop(state, None)
        self.resized.notify()
        self.notify(states)

    def assign(self, wanted: Collection[TopicPartition]) -> None:
        """Make `wanted` the manual assignment. Those that were in it keep their positions."""
        dropped = [self.manual.pop(tp) for tp in self.manual.keys() - wanted]
        new = [tp for tp in wanted if tp not in self.manual]
        # What a subscription left behind is still committed for, but no longer to be seen.
        self.remove([*dropped, *filter(None, map(self.states.get, new))])
        self.manual.update((state.partition, state) for state in self.add(new, Phase.OPEN))

    def seek(self, state: PartitionState, offset: int, epoch: int | None = None) -> None:
        state.seek(offset, epoch, None)
        self.notify((state,))

    def look_up(self, state: PartitionState, target: int) -> None:
        state.seek(-1, None, target)
        self.notify((state,))

    def refetch(self, state: PartitionState) -> None:
        state.discard_buffer()
        self.notify((state,))

    # Errors, which wait here for the next read.

    def fail(self, state: PartitionState, error: Exception) -> None:
        state.buffer.set_error(error)
        self.touch((state,))

    def raise_error_of(self, state: PartitionState) -> None:
        """Raise a partition's error, if any. One that no seek can cure is cleared, to try again."""
        if (error := state.buffer.error) is None:
            return
        may_pass = isinstance(error, BrokerError | AuthenticationError | ProtocolError)
        if may_pass and not isinstance(error, OffsetOutOfRangeError):
            state.buffer.set_error(None)
            self.touch((state,))
        raise error.with_traceback(None)

    def set_error(self, error: Exception | None, *, lasts: bool = False) -> None:
        """Have the next read raise a problem of the subscription as a whole."""
        self._error, self._error_lasts = error, lasts
        self.notify()

    def withdraw_error(self, kind: type[Exception]) -> None:
        if isinstance(self._error, kind):
            self._error = None

    def raise_error(self) -> None:
        if (error := self._error) is not None:
            self._error = error if self._error_lasts else None
            raise error.with_traceback(None)

    # Reading.

    def mark_buffered(self, state: PartitionState) -> None:
        self._buffered[state] = None
        self.readable.notify()

    def next_buffered(self) -> PartitionState | None:
        """Return the wanted partition whose turn it is to be read."""
        while self._buffered:
            state = next(iter(self._buffered))
            if self.is_wanted(state):
                return state
            del self._buffered[state]
            self.set_aside(state)
        return None

    def has_wanted_bytes(self) -> bool:
        return any(state.buffer.size and self.is_wanted(state) for state in self._buffered)

    def set_aside(self, state: PartitionState) -> None:
        """Have a partition that is not wanted looked at again when the bound changes."""
        if state.is_readable:
            self._aside[state] = None

    def rotate(self, state: PartitionState) -> None:
        """Let the other partitions be read before `state` is read again."""
        self._buffered.pop(state, None)
        if state.buffer.fetches:
            self._buffered[state] = None

    def is_wanted(self, state: PartitionState) -> bool:
        return state.is_readable and (self.bound is None or state.offset < self.bound(state))

    def note_reading(self, *, in_turn: bool) -> None:
        self.is_read_in_turn = in_turn and self.is_read_in_turn is not False

    def set_bound(self, bound: Bound | None) -> None:
        if bound is self.bound:
            return
        self.bound = bound
        if isinstance(bound, Chosen):
            self.touch(
                [s for s in map(self.states.get, bound.partitions) if s and s in self._aside]
            )
        else:
            self.touch(list(self._aside))

    def hand_over(self, state: PartitionState, records: list[Record]) -> None:
        self._count(state.partition, len(records))
        state.advance(records[-1].offset + 1, records[-1].leader_epoch)

    def hand_over_rows(
        self, state: PartitionState, count: int, last_offset: int, epoch: int | None
    ) -> None:
        self._count(state.partition, count)
        state.advance(last_offset + 1, epoch)

    def begin_run(self, state: PartitionState, records: list[Record], ends_at: float) -> Record:
        """Hand over the first of `records`, and leave the others in `run` for `async for`."""
        self._count(state.partition, len(records))
        self._run_partition = state.partition
        records.reverse()
        first = state.last = records.pop()
        self.run.begin(records, state, self.bound, ends_at)
        self.held[state] = None
        return first

    def hold(self, state: PartitionState, first: OffsetAndMetadata) -> None:
        state.hold(first)
        self.held[state] = None

    def put_back(self, state: PartitionState, first: OffsetAndMetadata, seeks: int) -> None:
        """Have the records from `first` on read again, unless there was a seek after `seeks`."""
        if seeks == state.seeks and self.has(state):
            state.advance(first.offset, first.leader_epoch)
            state.discard_buffer()
        else:
            self.hold(state, first)

    def finish_held(self) -> None:
        """Asking for more is what makes the last records finished."""
        self.interrupt()
        for state in self.held:
            state.finish_held()
        self.held.clear()

    def interrupt(self) -> None:
        if records := self.run.records:
            self._count(self._run_partition, -len(records))
            records.clear()

    def consumed(self) -> Counter[TopicPartition]:
        """Return how many records of each partition have been handed over."""
        return self._handed - Counter({self._run_partition: len(self.run.records)})

    def _count(self, partition: TopicPartition, records: int) -> None:
        self.handed_count += records
        self._handed[partition] += records

    def notify(self, states: Iterable[PartitionState] | None = None) -> None:
        """Tell the reader and the background tasks that `states`, by default all, have changed."""
        self.interrupt()
        self.touch(states)

    def touch(self, states: Iterable[PartitionState] | None) -> None:
        """Like `notify`, for a change that leaves the records in `run` good to hand over."""
        for state in self.states.values() if states is None else states:
            self._aside.pop(state, None)
            self.to_resolve.add(state)
            self.to_fetch.add(state)
            if state.buffer.fetches or state.buffer.error is not None:
                self._buffered[state] = None
        self.changed.notify()
        self.readable.notify()
