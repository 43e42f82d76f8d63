"""The consumer's calls about positions and offsets."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TypeAlias

from .._cluster.offsets import list_offsets
from ..errors import ArgumentTypeError, ClientStateError
from ..types import OffsetAndTimestamp, Timeout, TopicPartition
from . import arguments
from .assigning import Assigning
from .positions import PartitionState, Target
from .reader import take_error

Partitions: TypeAlias = TopicPartition | Iterable[TopicPartition]


class Seeking(Assigning):
    def seek(self, partition: TopicPartition, offset: int) -> None:
        """Make the record at `offset` the next one from `partition`, which must be assigned."""
        self._check_not_stopped()
        state = self._positions[arguments.one_partition(partition)]
        self._positions.seek(state, arguments.whole_number(offset, "offset"))

    async def seek_to_beginning(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> None:
        """Go to the oldest record of one partition, of several, or with None of all assigned.

        None first waits for an assignment. The new positions are known when this returns; the
        same holds for the other `seek_to` calls.
        """
        await self._seek_to(Target.EARLIEST, partitions, timeout)

    async def seek_to_end(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> None:
        """Go past the last record, so that only those written from now on are read."""
        await self._seek_to(Target.LATEST, partitions, timeout)

    async def seek_to_committed(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> None:
        """Go to the group's committed offsets or, without one, where `auto_offset_reset` says."""
        self._check_has_group("seek_to_committed")
        await self._seek_to(Target.COMMITTED, partitions, timeout)

    async def seek_to_timestamp(
        self,
        when: datetime | int,
        partitions: Partitions | None = None,
        *,
        timeout: Timeout | None = None,
    ) -> None:
        """Go to the first record at or after `when`, or to the end if there is none.

        `when` is a datetime (a naive one is local time), or milliseconds since the epoch.
        """
        await self._seek_to(arguments.milliseconds(when), partitions, timeout)

    async def position(self, partition: TopicPartition, timeout: Timeout | None = None) -> int:
        """Return the offset from which `partition` will be read next."""
        self._check_usable()
        state = self._positions[arguments.one_partition(partition)]
        await self._wait_for_positions([state], self._deadline(timeout))
        if self._positions[state.partition] is not state:
            raise ClientStateError(f"{state.partition} was revoked meanwhile; ask again")
        return state.offset

    def highwater(self, partition: TopicPartition) -> int | None:
        """Return the end of an assigned partition as of the latest fetch; None before the first."""
        return self._positions[arguments.one_partition(partition)].high_watermark

    async def beginning_offsets(
        self, partitions: Partitions, timeout: Timeout | None = None
    ) -> dict[TopicPartition, int]:
        """Return the oldest offset of each partition, assigned or not."""
        return await self._edges(partitions, Target.EARLIEST, self._deadline(timeout))

    async def end_offsets(
        self, partitions: Partitions, timeout: Timeout | None = None
    ) -> dict[TopicPartition, int]:
        """Return the offset after the last record that `isolation_level` lets us read."""
        return await self._edges(partitions, Target.LATEST, self._deadline(timeout))

    async def offsets_for_times(
        self, timestamps: Mapping[TopicPartition, int | datetime], timeout: Timeout | None = None
    ) -> dict[TopicPartition, OffsetAndTimestamp | None]:
        """Return each partition's first record at or after its time, or None if there is none."""
        if not isinstance(timestamps, Mapping):
            raise ArgumentTypeError("timestamps must map each TopicPartition to a time")
        times = {
            arguments.one_partition(tp): arguments.milliseconds(t) for tp, t in timestamps.items()
        }
        found = await self._list_offsets(times, self._deadline(timeout))
        return {tp: result if result.offset >= 0 else None for tp, result in found.items()}

    async def lag(self, timeout: Timeout | None = None) -> dict[TopicPartition, int]:
        """Return how far each assigned partition's position is behind its end, asking brokers."""
        self._check_usable()
        deadline, states = self._deadline(timeout), self._assigned()
        await self._wait_for_positions(states, deadline)
        ends = await self._edges([state.partition for state in states], Target.LATEST, deadline)
        return {
            state.partition: max(0, ends[state.partition] - state.offset)
            for state in states
            if state.target is None and not state.tenure.has_ended
        }

    def _check_has_group(self, method: str) -> None:
        if self._settings["group_id"] is None:
            raise ClientStateError(f"{method}() needs a consumer with a group_id")

    async def _seek_to(self, target: int, partitions: object, timeout: Timeout | None) -> None:
        self._check_usable()
        deadline = self._deadline(timeout)
        if partitions is None:
            if not self._is_in_hook():
                self._check_has_source()
            await self._wait_for_partitions(deadline)
        states = self._assigned() if partitions is None else self._states(partitions)
        for state in states:
            self._positions.look_up(state, target)
        await self._wait_for_positions(states, deadline)

    async def _wait_for_positions(self, states: list[PartitionState], deadline: float) -> None:
        unknown = list(states)

        def are_known() -> bool:
            while unknown:
                state = unknown[-1]
                if (
                    state.target is not None
                    and self._positions.states.get(state.partition) is state
                ):
                    if state.buffer.error is not None:
                        raise take_error(self._positions, state)
                    return False
                unknown.pop()
            return True

        await self._wait_for(are_known, deadline, "finding the position")

    async def _edges(
        self, partitions: Partitions, edge: Target, deadline: float
    ) -> dict[TopicPartition, int]:
        times = dict.fromkeys(arguments.some_partitions(partitions), edge.value)
        return {tp: at.offset for tp, at in (await self._list_offsets(times, deadline)).items()}

    async def _list_offsets(
        self, times: Mapping[TopicPartition, int], deadline: float
    ) -> dict[TopicPartition, OffsetAndTimestamp]:
        self._check_usable()
        read_committed = self._settings["isolation_level"] == "read_committed"
        return await list_offsets(self._router, times, deadline, read_committed=read_committed)
