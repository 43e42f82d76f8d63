"""An incremental fetch session with one broker (KIP-227): requests list only what changed."""

from collections.abc import Mapping
from typing import NamedTuple

from ..._protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic, ForgottenTopic
from ...types import TopicPartition

_OPEN = 0
_CLOSE = -1
"""With no session id, it asks for a fetch outside any session."""
_FIRST_VERSION_WITH_SESSIONS = 12
"""Kafka 2.4 has sessions but ignores the leader epoch in them, which would hide truncation."""


class FetchPosition(NamedTuple):
    topic_id: bytes
    offset: int
    leader_epoch: int


class FetchSession:
    def __init__(self, partition_max_bytes: int) -> None:
        self._partition_max_bytes = partition_max_bytes
        self._id = 0
        self._epoch = _OPEN
        self._known: Mapping[TopicPartition, FetchPosition] = {}
        self._version = -1

    def request(self, wants: Mapping[TopicPartition, FetchPosition], version: int) -> FetchRequest:
        """Build the request after which the broker fetches exactly `wants`."""
        known = self._known
        is_recreated = any(
            tp in known and known[tp].topic_id != w.topic_id for tp, w in wants.items()
        )
        if is_recreated or version != self._version:
            self.restart()
            known = self._known
        self._known, self._version = wants, version

        topics: dict[str, FetchTopic] = {}
        for tp, want in wants.items():
            if known.get(tp) != want:
                if tp.topic not in topics:
                    topics[tp.topic] = FetchTopic(topic=tp.topic, topic_id=want.topic_id)
                topics[tp.topic].partitions.append(
                    FetchPartition(
                        partition=tp.partition,
                        current_leader_epoch=want.leader_epoch,
                        fetch_offset=want.offset,
                        partition_max_bytes=self._partition_max_bytes,
                    )
                )
        # A partition that is merely left out would go on being fetched.
        forgotten: dict[str, ForgottenTopic] = {}
        for tp, want in known.items():
            if tp not in wants:
                if tp.topic not in forgotten:
                    forgotten[tp.topic] = ForgottenTopic(topic=tp.topic, topic_id=want.topic_id)
                forgotten[tp.topic].partitions.append(tp.partition)
        return FetchRequest(
            session_id=self._id,
            session_epoch=self._epoch if version >= _FIRST_VERSION_WITH_SESSIONS else _CLOSE,
            topics=list(topics.values()),
            forgotten_topics_data=list(forgotten.values()),
        )

    def on_response(self, session_id: int) -> None:
        self._id = session_id
        if session_id == 0:  # The broker had no room for a session, or has closed it.
            self.restart()
        else:
            self._epoch = self._epoch % (2**31 - 1) + 1

    def restart(self) -> None:
        """Make the next request a full one, which also closes the old session if it lives."""
        self._epoch, self._known = _OPEN, {}

    def closing_request(self) -> FetchRequest | None:
        return FetchRequest(session_id=self._id, session_epoch=_CLOSE) if self._id else None
