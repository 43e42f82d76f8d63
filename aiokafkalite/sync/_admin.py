"""The blocking `Admin`. A call of the asyncio one takes one line here."""

from functools import partial
from typing import Unpack

from .._admin.admin import Admin as AsyncAdmin
from .._config.client import ClientSettings
from ..metrics import NetworkMetrics
from ._client import BaseClient, Client, blocking


class Admin(BaseClient[AsyncAdmin]):
    """Manages topics, settings, replicas, groups and ACLs, as `aiokafkalite.Admin` does.

    It starts on first use, and afresh in a forked child. Any number of threads may call it.
    """

    __module__ = "aiokafkalite.sync"
    _kind = AsyncAdmin

    def __init__(self, *, client: Client | None = None, **settings: Unpack[ClientSettings]) -> None:
        super().__init__(partial(AsyncAdmin, **settings), client)

    def metrics(self) -> NetworkMetrics:
        """Return the figures of the connections, which a shared `Client` has in common."""
        return self._current().metrics()

    describe_cluster = blocking(AsyncAdmin.describe_cluster)
    describe_broker = blocking(AsyncAdmin.describe_broker)
    create_topic = blocking(AsyncAdmin.create_topic)
    add_partitions = blocking(AsyncAdmin.add_partitions)
    delete_topic = blocking(AsyncAdmin.delete_topic)
    list_topics = blocking(AsyncAdmin.list_topics)
    describe_topics = blocking(AsyncAdmin.describe_topics)
    describe_topic = blocking(AsyncAdmin.describe_topic)
    describe_configs = blocking(AsyncAdmin.describe_configs)
    alter_configs = blocking(AsyncAdmin.alter_configs)
    list_offsets = blocking(AsyncAdmin.list_offsets)
    delete_records = blocking(AsyncAdmin.delete_records)
    describe_log_dirs = blocking(AsyncAdmin.describe_log_dirs)
    alter_partition_reassignments = blocking(AsyncAdmin.alter_partition_reassignments)
    list_partition_reassignments = blocking(AsyncAdmin.list_partition_reassignments)
    elect_leaders = blocking(AsyncAdmin.elect_leaders)
    list_groups = blocking(AsyncAdmin.list_groups)
    describe_group = blocking(AsyncAdmin.describe_group)
    delete_group = blocking(AsyncAdmin.delete_group)
    group_offsets = blocking(AsyncAdmin.group_offsets)
    alter_group_offsets = blocking(AsyncAdmin.alter_group_offsets)
    delete_group_offsets = blocking(AsyncAdmin.delete_group_offsets)
    group_lag = blocking(AsyncAdmin.group_lag)
    list_transactions = blocking(AsyncAdmin.list_transactions)
    describe_transactions = blocking(AsyncAdmin.describe_transactions)
    create_acls = blocking(AsyncAdmin.create_acls)
    describe_acls = blocking(AsyncAdmin.describe_acls)
    delete_acls = blocking(AsyncAdmin.delete_acls)
