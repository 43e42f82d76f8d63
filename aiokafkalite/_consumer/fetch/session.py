"""An incremental fetch session with one broker (KIP-227): requests list only what changed."""

from collections.abc import Iterable

import msgspec

from ..._protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic, ForgottenTopic
from ..._protocol.primitives import NO_UUID
from ...types import TopicPartition

_OPEN = 0
_CLOSE = -1
"""With no session id, it asks for a fetch outside any session."""
_FIRST_VERSION_WITH_SESSIONS = 12
"""Kafka 2.4 has sessions but ignores the leader epoch in them, which would hide truncation."""


class FetchPosition(msgspec.Struct, frozen=True, gc=False):
    topic_id: bytes
    offset: int
    leader_epoch: int
    max_bytes: int


class FetchSession:
    def __init__(self) -> None:
        self._id = 0
        self._epoch = _OPEN
        self._version = -1
        self._wants: dict[TopicPartition, FetchPosition] = {}
        """A broker fills its reply in order, so those served longest ago come first."""
        self._known: dict[TopicPartition, FetchPosition | None] = {}
        """What the broker knows of the partitions that have changed since the last request."""
        self._without_id: set[TopicPartition] = set()

    @property
    def lacks_ids(self) -> bool:
        return bool(self._without_id)

    def update(self, partition: TopicPartition, want: FetchPosition | None) -> None:
        """Fetch `partition` from `want` on or, with None, no longer."""
        before = self._wants.get(partition)
        self._known.setdefault(partition, before)
        self._without_id.discard(partition)
        if before is not None and (want is None or want.offset != before.offset):
            del self._wants[partition]
        if want is None:
            return
        self._wants[partition] = want
        if want.topic_id == NO_UUID:
            self._without_id.add(partition)

    def request(self, version: int) -> FetchRequest:
        """Build the request after which the broker fetches exactly what is wanted."""
        known, self._known = self._known, {}
        listed = []
        forgotten: dict[str, ForgottenTopic] = {}
        for tp, before in known.items():
            want = self._wants.get(tp)
            if want is not None and want != before:
                listed.append((tp, want))
                if before is not None and before.topic_id != want.topic_id:
                    self.restart()
            elif want is None and before is not None:
                # A partition that is merely left out would go on being fetched.
                if tp.topic not in forgotten:
                    forgotten[tp.topic] = ForgottenTopic(topic=tp.topic, topic_id=before.topic_id)
                forgotten[tp.topic].partitions.append(tp.partition)
        if version != self._version:
            self._version = version
            self.restart()
        if version < _FIRST_VERSION_WITH_SESSIONS:
            return self.request_outside_session()
        is_full = self._epoch == _OPEN
        return FetchRequest(
            session_id=self._id,
            session_epoch=self._epoch,
            topics=_topics(self._wants.items() if is_full else listed),
            forgotten_topics_data=[] if is_full else list(forgotten.values()),
        )

    def request_outside_session(self) -> FetchRequest:
        return FetchRequest(session_epoch=_CLOSE, topics=_topics(self._wants.items()))

    def on_response(self, session_id: int) -> None:
        self._id = session_id
        if session_id == 0:  # The broker had no room for a session, or has closed it.
            self.restart()
        else:
            self._epoch = self._epoch % (2**31 - 1) + 1

    def restart(self) -> None:
        """Make the next request a full one, which also closes the old session if it lives."""
        self._epoch = _OPEN

    def closing_request(self) -> FetchRequest | None:
        return FetchRequest(session_id=self._id, session_epoch=_CLOSE) if self._id else None


def _topics(wants: Iterable[tuple[TopicPartition, FetchPosition]]) -> list[FetchTopic]:
    topics: dict[str, FetchTopic] = {}
    for tp, want in wants:
        if tp.topic not in topics:
            topics[tp.topic] = FetchTopic(topic=tp.topic, topic_id=want.topic_id)
        topics[tp.topic].partitions.append(
            FetchPartition(
                partition=tp.partition,
                current_leader_epoch=want.leader_epoch,
                fetch_offset=want.offset,
                partition_max_bytes=want.max_bytes,
            )
        )
    return list(topics.values())
