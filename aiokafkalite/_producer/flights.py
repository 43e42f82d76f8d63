"""The Produce requests that await an answer, and what to do about a broker that gives none."""

import contextlib
from collections import defaultdict
from functools import partial

from .._cluster.routing import Router
from .._net.search import any_of
from .._protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from .._runtime.host import Host
from .._runtime.waiting import NEVER, now
from ..errors import KafkaError
from .settler import Load

_PATIENCE = 1.0
"""The seconds of silence after which a broker is suspected of having lost its partitions."""


class _Broker:
    def __init__(self) -> None:
        self.loads: dict[int, Load] = {}
        self.heard_at = 0.0
        self.is_inquiring = False
        self.inquired_at = 0.0


class Flights:
    """A frozen or cut-off leader never says that it was replaced, so the others are asked."""

    def __init__(self, router: Router, host: Host) -> None:
        self._router = router
        self._host = host
        self._brokers: defaultdict[int, _Broker] = defaultdict(_Broker)

    def count(self, node_id: int) -> int:
        return len(self._brokers[node_id].loads)

    def depart(self, node_id: int, load: Load, time: float) -> None:
        broker = self._brokers[node_id]
        if not broker.loads:
            broker.heard_at = time
        broker.loads[id(load)] = load

    def land(self, node_id: int, load: Load) -> None:
        broker = self._brokers[node_id]
        broker.heard_at = now()
        del broker.loads[id(load)]

    def watch(self, time: float, *, may_recall: bool) -> None:
        """Deal with silent brokers.

        Only numbered batches may be recalled: a new leader can tell whether it has them already.
        """
        for node_id, broker in self._brokers.items():
            if not broker.loads or time < broker.heard_at + _PATIENCE:
                continue
            if may_recall:
                for load in broker.loads.values():
                    _recall_moved(node_id, load)
            if not broker.is_inquiring and time >= broker.inquired_at + _PATIENCE:
                broker.is_inquiring = True
                self._host.spawn(partial(self._inquire, node_id))

    def next_look(self, time: float) -> float:
        """Return when `watch` is due."""
        return time + _PATIENCE / 2 if any(b.loads for b in self._brokers.values()) else NEVER

    async def _inquire(self, silent_id: int) -> None:
        """Not a refresh of the cache, which might put its question to the silent broker."""
        broker, metadata = self._brokers[silent_id], self._router.metadata
        others = [node for node in metadata.snapshot.brokers.values() if node.id != silent_id]
        names = {queue.topic.name for load in broker.loads.values() for queue, _ in load}
        request = MetadataRequest(
            topics=[MetadataRequestTopic(name=name) for name in names],
            allow_auto_topic_creation=False,
        )
        with contextlib.suppress(KafkaError):  # The request's own timeout remains.
            connection = await any_of(self._router.pool, others)
            response = await connection.send(request, timeout=self._router.request_timeout)
            for topic in response.topics:
                for each in topic.partitions:
                    place = topic.name or "", each.partition_index
                    metadata.hint_leader(
                        *place, each.leader_id, each.leader_epoch, response.brokers
                    )
        broker.is_inquiring, broker.inquired_at = False, now()


def _recall_moved(node_id: int, load: Load) -> None:
    """Take out of a request, whose reply then means nothing to them, those led elsewhere now."""
    kept: Load = []
    for queue, shipment in load:
        if shipment.outcome is not None or queue.leader in (node_id, None):
            kept.append((queue, shipment))
        else:
            queue.abandon(shipment)
    load[:] = kept
