"""What each topic was in the first metadata after subscribing, which tells what in it is new."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..._codes import ErrorCode
from ..._protocol.primitives import NO_UUID
from ...types import TopicPartition
from .partition import Target

if TYPE_CHECKING:
    from ..._cluster.snapshot import Snapshot

_ABSENT = (None, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)


class _Seen(NamedTuple):
    topic_id: bytes
    partitions: int


class _Hidden(NamedTuple):
    """The brokers would not describe the topic, so it may have had any amount of records."""

    since_ms: int


class Baseline:
    """A topic with no entry did not exist."""

    def __init__(self) -> None:
        self._topics: dict[str, _Seen | _Hidden] = {}
        self._covered: Callable[[str], bool] | None = None
        """Tells the topics that have been subscribed to without a break since their entry."""

    def extend(
        self, snapshot: "Snapshot", includes: Callable[[str], bool], *, may_create: bool
    ) -> None:
        """Take note of what a new subscription adds to the one before it."""
        covered, moment = self._covered or (lambda _: False), int(time.time() * 1000)
        entries: dict[str, _Seen | _Hidden] = {
            name: _Seen(topic.id, len(topic.partitions)) for name, topic in snapshot.topics.items()
        }
        for name, code in snapshot.error_codes.items():
            is_being_created = may_create and code == ErrorCode.LEADER_NOT_AVAILABLE
            if code not in _ABSENT and not is_being_created:
                entries[name] = _Hidden(moment)
        added = {name: entry for name, entry in entries.items() if not covered(name)}
        self._topics = {n: entry for n, entry in (self._topics | added).items() if includes(n)}
        self._covered = includes

    def note_deletions(self, snapshot: "Snapshot") -> None:
        """Without topic ids, only its absence shows that a topic will be another one."""
        for name in self._topics.keys() - snapshot.topics.keys():
            entry = self._topics[name]
            has_id = isinstance(entry, _Seen) and entry.topic_id != NO_UUID
            if not has_id and snapshot.error_codes.get(name) in _ABSENT:
                del self._topics[name]

    def start_of_news(self, partition: TopicPartition, topic_id: bytes) -> int:
        """Return what "latest" means for `partition`: a `Target` or a timestamp."""
        if self._covered is None:
            return Target.LATEST
        entry = self._topics.get(partition.topic)
        if isinstance(entry, _Hidden):
            return entry.since_ms
        if entry is None or partition.partition >= entry.partitions:
            return Target.EARLIEST
        is_recreated = topic_id != entry.topic_id and NO_UUID not in (topic_id, entry.topic_id)
        return Target.EARLIEST if is_recreated else Target.LATEST
