"""The assignors that a coordinator runs, for KIP-848 groups and for share groups."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from aiokafkalite.testing._cluster import Partition, Topic

Subscriptions: TypeAlias = Mapping[str, Sequence[Topic]]
Target: TypeAlias = dict[str, set[Partition]]


def uniform(subscriptions: Subscriptions, previous: Target) -> Target:
    """Even out the members' loads, and move no partition that need not move."""
    target: Target = {member: set() for member in subscriptions}
    previous_owners = {each: member for member, owned in previous.items() for each in owned}
    candidates = {
        partition: members
        for topic, members in _subscribers(subscriptions).items()
        for partition in topic.partitions
    }
    owners = {
        partition: previous_owners[partition]
        for partition, members in candidates.items()
        if previous_owners.get(partition) in members
    }
    for partition, owner in owners.items():
        target[owner].add(partition)

    def load(member: str) -> int:
        return len(target[member])

    for partition, members in candidates.items():
        if partition not in owners:
            owners[partition] = min(members, key=load)
            target[owners[partition]].add(partition)
    while True:
        # Taking from the busiest first means that no partition has to move twice.
        for partition in sorted(candidates, key=lambda each: (-load(owners[each]), -each.index)):
            idlest = min(candidates[partition], key=load)
            if load(owners[partition]) > load(idlest) + 1:
                target[owners[partition]].remove(partition)
                target[idlest].add(partition)
                owners[partition] = idlest
                break
        else:
            return target


def by_range(subscriptions: Subscriptions, previous: Target) -> Target:
    """Give each subscriber a run of each topic, so that equal topics are split alike."""
    target: Target = {member: set() for member in subscriptions}
    for topic, members in _subscribers(subscriptions).items():
        share, extra = divmod(len(topic.partitions), len(members))
        for rank, member in enumerate(sorted(members)):
            start = rank * share + min(rank, extra)
            target[member].update(topic.partitions[start : start + share + (rank < extra)])
    return target


def simple(subscriptions: Subscriptions) -> Target:
    """Give every partition of a topic as many members as it takes to leave no member idle."""
    target: Target = {member: set() for member in subscriptions}
    for topic, members in _subscribers(subscriptions).items():
        sharing = -(-len(members) // len(topic.partitions))
        for turn in range(sharing * len(topic.partitions)):
            target[members[turn % len(members)]].add(topic.partitions[turn // sharing])
    return target


def _subscribers(subscriptions: Subscriptions) -> dict[Topic, list[str]]:
    subscribers: dict[Topic, list[str]] = {}
    for member, topics in subscriptions.items():
        for topic in topics:
            subscribers.setdefault(topic, []).append(member)
    return subscribers


ASSIGNORS: dict[str, Callable[[Subscriptions, Target], Target]] = {
    "uniform": uniform,
    "range": by_range,
}
