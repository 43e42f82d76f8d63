"""The Produce requests that await an answer, and what to do about a broker that gives none."""

import contextlib
from asyncio import get_running_loop
from collections import defaultdict
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import msgspec

from ..._cluster.routing import Router
from ..._net.search import any_of
from ..._protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from ..._runtime.host import Host
from ..._runtime.waiting import NEVER, now
from ...errors import KafkaError
from ..buffer.queues import OutgoingBatch, PartitionQueue, Topic
from .codec import ProduceReply, TopicKey

RequestBatches: TypeAlias = list[tuple[PartitionQueue, OutgoingBatch]]
"""A request's batches. One that has an outcome by the time of the reply has expired."""

_SUSPECT_AFTER = 1.0
"""The seconds of silence after which a broker is suspected of having lost its partitions."""
_PARTITIONS_A_SECOND = 1000
"""A question about more partitions waits longer: it costs more, and they slow a sound broker."""


class InFlightRequest(msgspec.Struct, eq=False):
    """The connection's `Recipient`. A reply is applied as it is read, with no future between.

    Any other outcome waits for the loop, since it may come while the request is being written.
    """

    node_id: int
    batches: RequestBatches
    keys: dict[Topic, TopicKey]
    """What the request calls each topic. The id that the metadata gives may since have changed."""
    on_outcome: Callable[["InFlightRequest", ProduceReply | BaseException | None], None]
    context: Context

    def done(self) -> bool:
        return False

    cancelled = done

    def set_result(self, reply: ProduceReply | None) -> None:
        if reply is None:
            get_running_loop().call_soon(self.on_outcome, self, None, context=self.context)
        else:
            self.on_outcome(self, reply)

    def set_exception(self, error: BaseException) -> None:
        get_running_loop().call_soon(self.on_outcome, self, error, context=self.context)

    def exception(self) -> None:
        return None


@dataclass
class _Broker:
    requests: dict[int, RequestBatches] = field(default_factory=dict)
    heard_at: float = 0.0
    is_inquiring: bool = False
    inquired_at: float = 0.0


class InFlightRequests:
    """A frozen or cut-off leader never says that it was replaced, so the others are asked."""

    def __init__(
        self, router: Router, host: Host, on_recall: Callable[[PartitionQueue], None] | None
    ) -> None:
        """Pass `on_recall` only if batches are numbered: a new leader can tell if it has those."""
        self._router, self._host, self._on_recall = router, host, on_recall
        self._brokers: defaultdict[int, _Broker] = defaultdict(_Broker)
        self.next_look = NEVER
        """When `watch` is due."""

    def count(self, node_id: int) -> int:
        return len(self._brokers[node_id].requests)

    def add(self, node_id: int, batches: RequestBatches, time: float) -> None:
        broker = self._brokers[node_id]
        if not broker.requests:
            broker.heard_at = time
            if self.next_look == NEVER:
                self.next_look = time + _SUSPECT_AFTER / 2
        broker.requests[id(batches)] = batches

    def remove(self, node_id: int, batches: RequestBatches, time: float) -> None:
        broker = self._brokers[node_id]
        broker.heard_at = time
        del broker.requests[id(batches)]

    def look_soon(self) -> None:
        self.next_look = 0.0

    def watch(self, time: float) -> None:
        """Deal with silent brokers."""
        is_waiting = any(broker.requests for broker in self._brokers.values())
        self.next_look = time + _SUSPECT_AFTER / 2 if is_waiting else NEVER
        for node_id, broker in self._brokers.items():
            if not broker.requests or time < broker.heard_at + _SUSPECT_AFTER:
                continue
            if self._on_recall is not None:
                for batches in broker.requests.values():
                    _recall_moved(node_id, batches, self._on_recall)
            topics = {queue.topic for batches in broker.requests.values() for queue, _ in batches}
            size = sum(len(topic.partitions) for topic in topics)
            patience = max(_SUSPECT_AFTER, size / _PARTITIONS_A_SECOND)
            due = max(broker.heard_at, broker.inquired_at) + patience
            if not broker.is_inquiring and time >= due:
                broker.is_inquiring = True
                self._host.spawn(partial(self._inquire, node_id, [each.name for each in topics]))

    async def _inquire(self, silent_id: int, names: list[str]) -> None:
        """Not a refresh of the cache, which might put its question to the silent broker."""
        broker, metadata = self._brokers[silent_id], self._router.metadata
        others = [node for node in metadata.snapshot.brokers.values() if node.id != silent_id]
        topics = [MetadataRequestTopic(name=name) for name in names]
        request = MetadataRequest(topics=topics, allow_auto_topic_creation=False)
        with contextlib.suppress(KafkaError):  # The request's own timeout remains.
            connection = await any_of(self._router.pool, others)
            response = await connection.send(request, timeout=self._router.request_timeout)
            for topic in response.topics:
                for each in topic.partitions:
                    place = topic.name or "", each.partition_index
                    leader = each.leader_id, each.leader_epoch
                    metadata.hint_leader(*place, *leader, response.brokers)
        broker.is_inquiring, broker.inquired_at = False, now()


def _recall_moved(
    node_id: int, batches: RequestBatches, on_recall: Callable[[PartitionQueue], None]
) -> None:
    """Take out of a request, whose reply then means nothing to them, those led elsewhere now."""
    kept: RequestBatches = []
    for queue, batch in batches:
        if batch.outcome is not None or queue.leader in (node_id, None):
            kept.append((queue, batch))
        else:
            queue.abandon(batch)
            on_recall(queue)
    batches[:] = kept
