"""The public face of the admin client: each call's contract, and its arguments checked."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Literal, TypeAlias, Unpack

from .._arguments import check_topic, offset_to_commit, whole_number
from .._client import BaseClient, Client
from .._cluster.routing import Router
from .._config.client import ClientSettings
from ..admin import (
    Acl,
    AclFilter,
    BrokerDescription,
    ClusterDescription,
    ConfigEntry,
    GroupDescription,
    GroupListing,
    LogDirDescription,
    PartitionLag,
    PartitionReassignment,
    TopicDescription,
    TransactionDescription,
    TransactionListing,
)
from ..errors import KafkaError
from ..metrics import NetworkMetrics
from ..types import OffsetAndMetadata, Timeout, TopicPartition
from . import acls as access
from . import arguments, brokers, configs, groups, log_dirs, logs, replicas, topics, transactions
from .call import Call
from .core import AdminCore

ConfigValue: TypeAlias = str | int | float | bool | Sequence[str] | None
Broker: TypeAlias = int | Literal["default"]
Partitions: TypeAlias = TopicPartition | Iterable[TopicPartition]


class Admin(BaseClient[ClientSettings, AdminCore]):
    """Manages topics, settings, replicas, groups and ACLs, and shows logs and transactions.

    Each call finds its broker, and retries what may pass until its `timeout` (by default
    `default_api_timeout_ms`). A change that times out or is cancelled may still take effect.
    Calls may overlap, and `stop()` lets those under way finish within its own timeout.
    """

    _schema = ClientSettings

    def __init__(self, *, client: Client | None = None, **settings: Unpack[ClientSettings]) -> None:
        super().__init__(client, settings)

    def metrics(self) -> NetworkMetrics:
        """Return the figures of the connections, which a shared `Client` has in common."""
        return self._network_metrics()

    async def describe_cluster(self, *, timeout: Timeout | None = None) -> ClusterDescription:
        """Return the cluster's id and its live brokers."""
        async with self._call(timeout) as call:
            return await topics.describe_cluster(call)

    async def describe_broker(
        self, broker: int, *, timeout: Timeout | None = None
    ) -> BrokerDescription:
        """Connect to the live broker with this id, and return its versions.

        It makes one attempt. If that fails, the error's `connection_failures` has the step.
        """
        async with self._call(timeout) as call:
            return await brokers.describe(call, whole_number(broker, "broker", 0, 31))

    async def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, ConfigValue] | None = None,
        exist_ok: bool = False,
        *,
        timeout: Timeout | None = None,
    ) -> bool:
        """Create a topic, and return once every partition can be written to.

        Whatever is None is left to the cluster's defaults. An existing topic raises
        `TopicAlreadyExistsError`; with `exist_ok` it is left as it is, and the result is False.
        """
        count = copies = topics.BROKERS_CHOICE
        if partitions is not None:
            count = whole_number(partitions, "partitions", 1, 31)
        if replication_factor is not None:
            copies = whole_number(replication_factor, "replication_factor", 1, 15)
        given = {} if config is None else arguments.settings(config)
        settings = {key: value for key, value in given.items() if value is not None}
        async with self._call(timeout) as call:
            return await topics.create(call, check_topic(name), count, copies, settings, exist_ok)

    async def add_partitions(
        self, name: str, total: int, *, timeout: Timeout | None = None
    ) -> None:
        """Grow a topic to `total` partitions, and return once the new ones can be written to.

        Raises `InvalidPartitionsError` if it has that many or more. Most keys then hash to
        another partition than before, so their order across the change is not kept.
        """
        total = whole_number(total, "total", 1, 31)
        async with self._call(timeout) as call:
            await topics.add_partitions(call, check_topic(name), total)

    async def delete_topic(
        self, name: str, *, missing_ok: bool = False, timeout: Timeout | None = None
    ) -> None:
        """Delete a topic and its records.

        Raises `UnknownTopicOrPartitionError` if there is none, unless `missing_ok`.
        """
        async with self._call(timeout) as call:
            await topics.delete(call, check_topic(name), missing_ok=missing_ok)

    async def list_topics(
        self, *, include_internal: bool = False, timeout: Timeout | None = None
    ) -> list[str]:
        """Return the names of the topics that this principal may see, in order."""
        found = await self.describe_topics(include_internal=include_internal, timeout=timeout)
        return [topic.name for topic in found]

    async def describe_topics(
        self, *, include_internal: bool = False, timeout: Timeout | None = None
    ) -> list[TopicDescription]:
        """Describe all the topics of `list_topics`, with one request."""
        async with self._call(timeout) as call:
            return await topics.describe_all(call, include_internal=include_internal)

    async def describe_topic(
        self, name: str, *, timeout: Timeout | None = None
    ) -> TopicDescription:
        """Return each partition's leader, replicas and in-sync replicas.

        Raises `UnknownTopicOrPartitionError` if there is no such topic, and never creates it.
        """
        async with self._call(timeout) as call:
            return await topics.describe(call, check_topic(name))

    async def describe_configs(
        self,
        topic: str | None = None,
        *,
        broker: Broker | None = None,
        group: str | None = None,
        timeout: Timeout | None = None,
    ) -> dict[str, ConfigEntry]:
        """Return every setting of a topic, or of the live broker or the group with this id.

        `broker="default"` gives the settings that were made at run time for all brokers. A group
        has settings from Kafka 4.0 on, whether or not it exists yet.
        """
        async with self._call(timeout) as call:
            return await configs.describe(call, arguments.resource(topic, broker, group))

    async def alter_configs(
        self,
        topic: str | None = None,
        config: Mapping[str, ConfigValue] | None = None,
        *,
        broker: Broker | None = None,
        group: str | None = None,
        timeout: Timeout | None = None,
    ) -> None:
        """Change the settings in `config`, all or none, and leave the others as they are.

        None removes a value, so that its default holds again. The subject is chosen as in
        `describe_configs`. No error quotes a sensitive value.
        """
        resource, changes = arguments.resource(topic, broker, group), arguments.settings(config)
        async with self._call(timeout) as call:
            if changes:
                await configs.alter(call, resource, changes)

    async def list_offsets(
        self,
        partitions: Partitions,
        at: Literal["earliest", "latest"] | datetime | int,
        *,
        timeout: Timeout | None = None,
    ) -> dict[TopicPartition, int]:
        """Return where each log starts, where it ends, or its first offset at or after a time.

        A time is a `datetime` or milliseconds since the epoch; after the last record it gives
        the end. The result suits `alter_group_offsets` and `delete_records`.
        """
        wanted, time = arguments.partitions(partitions), arguments.point_in_log(at)
        async with self._call(timeout) as call:
            await logs.require(call, wanted)
            return await logs.offsets_at(call, wanted, time)

    async def delete_records(
        self, offsets: Mapping[TopicPartition, int], *, timeout: Timeout | None = None
    ) -> dict[TopicPartition, int]:
        """Delete the records before each offset, and return where each log now starts.

        A missing partition, or an offset past a log's end, is refused before anything is deleted.
        """
        wanted = arguments.per_partition(offsets, arguments.offset)
        async with self._call(timeout) as call:
            return await logs.delete_records(call, wanted)

    async def describe_log_dirs(
        self,
        brokers: int | Iterable[int] | None = None,
        *,
        partitions: str | Partitions | None = None,
        timeout: Timeout | None = None,
    ) -> list[LogDirDescription]:
        """Return the log directories of these brokers, or of all live ones, with each log's size.

        They are in order of broker and path. `partitions`, which may be a topic's name, leaves
        out all other logs. A directory that has failed has an `error`.
        """
        ids = None if brokers is None else arguments.brokers(brokers)
        wanted = None if partitions is None else arguments.topic_or_partitions(partitions)
        async with self._call(timeout) as call:
            chosen = None if wanted is None else await logs.resolve(call, wanted)
            return await log_dirs.describe(call, ids, chosen)

    async def alter_partition_reassignments(
        self,
        reassignments: Mapping[TopicPartition, Sequence[int] | None],
        *,
        timeout: Timeout | None = None,
    ) -> None:
        """Start to move each partition to these brokers, of which the first is to be preferred.

        It returns once the moves have begun, and `list_partition_reassignments` shows those that
        have yet to end. None in place of the brokers cancels a partition's move, and raises
        `NoReassignmentInProgressError` if it has none. A missing partition is refused before
        anything changes. After any other refusal the rest go ahead, and the error says so.
        """
        wanted = arguments.reassignments(reassignments)
        async with self._call(timeout) as call:
            if wanted:
                await replicas.reassign(call, wanted)

    async def list_partition_reassignments(
        self, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> dict[TopicPartition, PartitionReassignment]:
        """Return the moves that are under way, of `partitions` or of all, in order."""
        wanted = None if partitions is None else arguments.partitions(partitions)
        async with self._call(timeout) as call:
            return await replicas.list_reassignments(call, wanted)

    async def elect_leaders(
        self,
        election_type: Literal["preferred", "unclean"] = "preferred",
        partitions: str | Partitions | None = None,
        *,
        timeout: Timeout | None = None,
    ) -> dict[TopicPartition, KafkaError | None]:
        """Elect the leaders of these partitions, of the topic with this name, or of all topics.

        A "preferred" election gives each partition to its first replica, if that is in sync. An
        "unclean" one gives a partition without a leader to any live replica, and loses the
        records that this replica lacks, so it needs `partitions`.

        The result has None for each partition that got a new leader, and the error for each that
        could not. A partition that needed no election is left out.
        """
        kind = arguments.election_type(election_type, partitions)
        wanted = None if partitions is None else arguments.topic_or_partitions(partitions)
        async with self._call(timeout) as call:
            return await replicas.elect(call, kind, wanted)

    async def list_groups(self, *, timeout: Timeout | None = None) -> list[GroupListing]:
        """Return the groups that this principal may see, in order, once every broker answers."""
        async with self._call(timeout) as call:
            return await groups.list_all(call)

    async def describe_group(
        self, group_id: str, *, timeout: Timeout | None = None
    ) -> GroupDescription:
        """Return the state, members and assignments of a classic, KIP-848 or share group.

        Raises `GroupIdNotFoundError` if there is none.
        """
        async with self._call(timeout) as call:
            return await _group(call, group_id).describe()

    async def delete_group(self, group_id: str, *, timeout: Timeout | None = None) -> None:
        """Delete a group and its offsets.

        Raises `NonEmptyGroupError` if it has members, `GroupIdNotFoundError` if there is none.
        """
        async with self._call(timeout) as call:
            await _group(call, group_id).delete()

    async def group_offsets(
        self, group_id: str, partitions: Partitions | None = None, *, timeout: Timeout | None = None
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return a group's committed offsets, of `partitions` or of all, in order.

        A partition with no commit is left out, so a group that does not exist gives `{}`. For
        a share group they are its start offsets, before which every record is settled.
        """
        wanted = None if partitions is None else arguments.partitions(partitions)
        async with self._call(timeout) as call:
            return await _group(call, group_id).offsets(wanted)

    async def alter_group_offsets(
        self,
        group_id: str,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata],
        *,
        timeout: Timeout | None = None,
    ) -> None:
        """Set where a group reads next in these partitions, creating the group if need be.

        Raises `NonEmptyGroupError` while it has members. A missing partition is refused before
        anything changes. Offsets are not compared with the logs: `list_offsets` gives the bounds.
        A share group must exist already, and forgets what it has settled from these offsets on.
        """
        wanted = arguments.per_partition(offsets, offset_to_commit)
        async with self._call(timeout) as call:
            group = _group(call, group_id)
            if wanted:
                await group.alter_offsets(wanted)

    async def delete_group_offsets(
        self, group_id: str, partitions: str | Partitions, *, timeout: Timeout | None = None
    ) -> None:
        """Delete a group's offsets in these partitions, or in the topic with this name.

        The group may go on reading other topics. Raises `GroupSubscribedToTopicError` while a
        member subscribes to the topic, and `GroupIdNotFoundError` if there is no such group. If
        one topic is refused, the offsets of others may have been deleted. A share group must
        have no members, and forgets only whole topics.
        """
        wanted = arguments.topic_or_partitions(partitions)
        async with self._call(timeout) as call:
            group = _group(call, group_id)
            if wanted:
                await group.delete_offsets(await logs.resolve(call, wanted))

    async def group_lag(
        self, group_id: str, *, timeout: Timeout | None = None
    ) -> dict[TopicPartition, PartitionLag]:
        """Return how far a group is behind in each partition that it owns or has committed.

        A partition whose leader cannot be asked has an `error`. Raises `GroupIdNotFoundError` if
        there is no such group.
        """
        async with self._call(timeout) as call:
            return await _group(call, group_id).lag()

    async def list_transactions(
        self, states: str | Iterable[str] | None = None, *, timeout: Timeout | None = None
    ) -> list[TransactionListing]:
        """Return the transactional ids that this principal may see, in order (Kafka 3.0).

        `states` keeps only the ids in those states, so "Ongoing" gives the open transactions.
        `TransactionDescription.state` has the other names. Every live broker must answer.
        """
        wanted = None if states is None else arguments.texts(states, "A state")
        async with self._call(timeout) as call:
            return await transactions.list_all(call, wanted)

    async def describe_transactions(
        self, transactional_ids: str | Iterable[str], *, timeout: Timeout | None = None
    ) -> dict[str, TransactionDescription]:
        """Return each id's state, and its transaction's start and partitions (Kafka 3.0).

        Raises `TransactionalIdNotFoundError` if the cluster does not know one of the ids.
        """
        wanted = arguments.texts(transactional_ids, "A transactional id")
        async with self._call(timeout) as call:
            return await transactions.describe(call, wanted)

    async def create_acls(
        self, acls: Acl | Iterable[Acl], *, timeout: Timeout | None = None
    ) -> None:
        """Add ACLs; one that exists is no error. If one is refused, others may have been added.

        Raises `SecurityDisabledError`, as all ACL calls do, if the cluster has no authorizer.
        """
        wanted = arguments.acls(acls)
        async with self._call(timeout) as call:
            if wanted:
                await access.create(call, wanted)

    async def describe_acls(
        self, matching: AclFilter | Acl | None = None, *, timeout: Timeout | None = None
    ) -> list[Acl]:
        """Return the ACLs that a filter selects, or all, in order."""
        wanted = AclFilter() if matching is None else arguments.acl_filter(matching)
        async with self._call(timeout) as call:
            return await access.describe(call, wanted)

    async def delete_acls(
        self,
        matching: AclFilter | Acl | Iterable[AclFilter | Acl],
        *,
        timeout: Timeout | None = None,
    ) -> list[Acl]:
        """Delete these ACLs, or those that these filters select, and return the ones deleted.

        A filter with no field set raises `ArgumentError`, since it would delete every ACL.
        """
        filters = arguments.deletion_filters(matching)
        async with self._call(timeout) as call:
            return await access.delete(call, filters) if filters else []

    def _call(self, timeout: Timeout | None) -> AbstractAsyncContextManager[Call]:
        return self._lifecycle.running().call(self._deadline(timeout))

    def _make_core(self, router: Router) -> AdminCore:
        return AdminCore(self._lifecycle, router)


def _group(call: Call, group_id: object) -> groups.Group:
    return groups.Group(call, arguments.text(group_id, "group_id"))
