"""A group: its offsets, which last, and its members, under whichever protocol they speak."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from aiokafkalite._codes import ErrorCode
from aiokafkalite.testing._classic_group import ClassicGroup
from aiokafkalite.testing._cluster import Partition
from aiokafkalite.testing._consumer_group import ConsumerGroup
from aiokafkalite.testing._refusal import Refusal, require
from aiokafkalite.testing._share_group import ShareGroup


class Commit(NamedTuple):
    offset: int
    leader_epoch: int
    metadata: str
    order: int  # Of two commits, the one written later wins, whenever its transaction ends.


class Committer(NamedTuple):
    member_id: str
    instance_id: str | None
    generation: int
    is_transactional: bool


Membership: TypeAlias = ClassicGroup | ConsumerGroup | ShareGroup
Offsets: TypeAlias = dict[Partition, Commit]


@dataclass(eq=False)
class Group:
    id: str
    membership: Membership
    offsets: Offsets = field(default_factory=dict)
    pending: dict[int, Offsets] = field(default_factory=dict)  # by producer id

    def check_commit(
        self, who: Committer, partitions: Iterable[Partition], *, knows_epochs: bool
    ) -> None:
        """Refuse a commit from anyone but a current member, or an outsider of an empty group."""
        membership = self.membership
        if isinstance(membership, ClassicGroup):
            membership.check_commit(*who)
            return
        if isinstance(membership, ShareGroup):
            raise Refusal(ErrorCode.GROUP_ID_NOT_FOUND)
        is_anonymous = who.is_transactional and not who.member_id and who.instance_id is None
        if who.generation < 0 and (is_anonymous or not membership.members):
            return
        allowed = membership.may_commit(who.member_id, who.generation, partitions)
        require(knows_epochs or who.is_transactional, ErrorCode.UNSUPPORTED_VERSION)
        code = ErrorCode.STALE_MEMBER_EPOCH if knows_epochs else ErrorCode.ILLEGAL_GENERATION
        require(allowed, code)

    def check_fetch(self, member_id: str | None, epoch: int) -> None:
        if isinstance(self.membership, ConsumerGroup) and (member_id is not None or epoch >= 0):
            member = self.membership.member(member_id or "")
            require(epoch == member.epoch, ErrorCode.STALE_MEMBER_EPOCH)

    def positions(self) -> dict[Partition, int]:
        if not isinstance(self.membership, ShareGroup):
            return {partition: commit.offset for partition, commit in self.offsets.items()}
        starts = {each: state.progress()[0] for each, state in self.membership.partitions.items()}
        return {partition: offset for partition, offset in starts.items() if offset >= 0}

    def is_unstable(self, partition: Partition) -> bool:
        return any(partition in offsets for offsets in self.pending.values())

    def end_transaction(self, producer_id: int, committed: bool) -> None:
        for partition, commit in self.pending.pop(producer_id, {}).items():
            if committed and commit.order >= self.offsets.get(partition, commit).order:
                self.offsets[partition] = commit

    def forget(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            for offsets in (self.offsets, *self.pending.values()):
                offsets.pop(partition, None)
            if isinstance(self.membership, ShareGroup):
                self.membership.forget(partition)
