"""What a member must know of its group, and no heartbeat or fetch tells it."""

import asyncio
import logging
from collections.abc import Set

from .._cluster.coordinator import Coordinator, CoordinatorType
from .._cluster.routing import Router, is_retriable
from .._protocol.messages.describe_configs import DescribeConfigsRequest, DescribeConfigsResource
from .._protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
)
from .._runtime.waiting import now
from ..errors import BrokerError, KafkaError
from .ledger import Key

logger = logging.getLogger("aiokafkalite")

_BROKER, _GROUP = 4, 32
_LIMIT = "share.delivery.count.limit"
_RENEWAL = "share.renew.acknowledge.enable"
_RESET = "share.auto.offset.reset"
_REFRESH_INTERVAL = 60.0
_TIMEOUT = 5.0


class GroupLimits:
    def __init__(self, router: Router, group_id: str) -> None:
        self.delivery_limit = 5
        """The delivery after which Kafka drops a record. Until it is known, Kafka's default."""
        self.is_known = False
        self.error: KafkaError | None = None
        self.allows_renewal = True
        self._starts_at_end = False
        self._router = router
        self._group_id = group_id

    async def run(self) -> None:
        while True:
            is_passing = self.error is not None and is_retriable(self.error)
            await asyncio.sleep(_TIMEOUT if is_passing else _REFRESH_INTERVAL)
            await self.refresh()

    async def refresh(self) -> None:
        """A member may lack the right to ask, and works without the answer."""
        try:
            await self._router.retry("reading the group's settings", now() + _TIMEOUT, self._ask)
        except KafkaError as error:
            logger.debug("Cannot read the settings of the group %r: %s", self._group_id, error)
            self.error = error
        else:
            self.error = None

    async def is_yet_to_start(self, keys: Set[Key]) -> bool:
        """Tell whether the group will start at the end of all of `keys`, having no position."""
        if not self._starts_at_end:
            return False
        coordinator = Coordinator(self._router, CoordinatorType.GROUP, self._group_id)
        group = DescribeShareGroupOffsetsRequestGroup(group_id=self._group_id, topics=None)
        try:
            response = await coordinator.ask(DescribeShareGroupOffsetsRequest(groups=[group]))
        except KafkaError as error:
            logger.debug("Cannot read the offsets of the group %r: %s", self._group_id, error)
            return False
        found = {
            (topic.topic_id, each.partition_index)
            for answer in response.groups
            for topic in answer.topics
            for each in topic.partitions
            if each.start_offset < 0 and not each.error_code
        }
        return all((key.topic_id, key.partition.partition) in found for key in keys)

    async def _ask(self) -> None:
        node = await self._router.metadata.any_broker.choose()

        async def describe(kind: int, name: str, *keys: str) -> dict[str, str | None]:
            resource = DescribeConfigsResource(
                resource_type=kind, resource_name=name, configuration_keys=list(keys)
            )
            response = await self._router.ask(node, DescribeConfigsRequest(resources=[resource]))
            for result in response.results:
                if result.error_code:
                    raise BrokerError.from_code(result.error_code, name, result.error_message)
            return {each.name: each.value for result in response.results for each in result.configs}

        found = await describe(_GROUP, self._group_id, _LIMIT, _RENEWAL, _RESET)
        self._starts_at_end = found.get(_RESET) == "latest"
        self.allows_renewal = (found.get(_RENEWAL) or "").lower() != "false"
        if (limit := found.get(_LIMIT)) is None:  # Older brokers have one limit for all groups.
            name = f"group.{_LIMIT}"
            limit = (await describe(_BROKER, str(node.id), name)).get(name)
        if limit is not None and limit.isdecimal():
            self.delivery_limit, self.is_known = int(limit), True
