"""All that the brokers know, and the changes that touch more than one part of it."""

import itertools
from collections.abc import Mapping

from aiokafkalite._codes import ErrorCode
from aiokafkalite.testing._classic_group import ClassicGroup
from aiokafkalite.testing._cluster import Cluster, Topic
from aiokafkalite.testing._fetch_sessions import FetchSessions
from aiokafkalite.testing._groups import Group
from aiokafkalite.testing._refusal import Refusal
from aiokafkalite.testing._settings import BrokerSettings, GroupConfig
from aiokafkalite.testing._share_group import ShareGroup
from aiokafkalite.testing._share_sessions import ShareSession, ShareSessions
from aiokafkalite.testing._transactions import Transactions


class State:
    def __init__(
        self, size: int, settings: BrokerSettings, versions: Mapping[int, tuple[int, int]]
    ) -> None:
        self.settings = settings
        self.versions = versions  # the lowest and highest of each API on offer, by key
        self.cluster = Cluster(size, settings)
        self.groups: dict[str, Group] = {}
        self.transactions = Transactions(self.cluster, self.groups)
        self.commit_order = itertools.count()
        slots = settings.max_incremental_fetch_session_cache_slots
        self.fetch_sessions = {node: FetchSessions(slots) for node in self.cluster.nodes}
        self.share_sessions = ShareSessions()
        self._group_configs: dict[str, GroupConfig] = {}

    def group(self, group_id: str) -> Group:
        """Return a group, which starts out as an empty classic one."""
        if group_id not in self.groups:
            self.groups[group_id] = Group(group_id, ClassicGroup(self.settings.group_max_size))
        return self.groups[group_id]

    def group_config(self, group_id: str) -> GroupConfig:
        """Return a group's settings, which are there before the group is, and outlast it."""
        if group_id not in self._group_configs:
            self._group_configs[group_id] = GroupConfig(self.settings)
        return self._group_configs[group_id]

    def share_group(self, group_id: str, may_create: bool = False) -> ShareGroup:
        if may_create and group_id not in self.groups:
            membership = ShareGroup(self.cluster, self.group_config(group_id))
            self.groups[group_id] = Group(group_id, membership)
        group = self.groups.get(group_id)
        if group is None or not isinstance(group.membership, ShareGroup):
            raise Refusal(ErrorCode.GROUP_ID_NOT_FOUND, f"There is no share group {group_id!r}")
        return group.membership

    def release_records(self, session: ShareSession) -> None:
        """Free what a member holds in the partitions of a share session that has ended."""
        group = self.groups.get(session.key.group_id)
        if group and isinstance(group.membership, ShareGroup):
            for partition, state in group.membership.partitions.items():
                is_fetched = (partition.topic.id, partition.index) in session.partitions
                if is_fetched and partition.leader == session.key.node:
                    state.release_all(session.key.member_id)
            self.cluster.changed.notify()

    def disconnect(self, connection: int) -> None:
        for session in self.share_sessions.disconnect(connection):
            self.release_records(session)

    def delete_topic(self, topic: Topic) -> None:
        self.cluster.remove_topic(topic)
        for group in self.groups.values():
            group.forget(topic.partitions)

    def move_coordinator(self, key: str, node: int) -> None:
        if key in self.groups and self.cluster.coordinators.get(key) != node:
            self.groups[key].membership.hand_over()
        self.cluster.coordinators[key] = node

    def set_live(self, node: int, is_live: bool) -> None:
        if self.cluster.nodes[node].is_live == is_live:
            return
        was_all_down = not self.cluster.live_nodes
        self.cluster.set_live(node, is_live)
        for group in self.groups.values():
            if was_all_down or self.cluster.coordinators.get(group.id) == node:
                group.membership.hand_over()
            if not self.cluster.live_nodes:
                group.membership.suspend()  # With no coordinator, nobody expires a session.
