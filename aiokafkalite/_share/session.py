"""A share session with one broker: its epoch and its partitions, with no I/O."""

from collections.abc import Iterable, Set

from .._protocol.messages import share_acknowledge, share_fetch
from .._protocol.messages.share_acknowledge import ShareAcknowledgeRequest
from .._protocol.messages.share_fetch import ShareFetchRequest
from .ledger import Batches, Key

_OPENING = 0
_CLOSING = -1
_LAST_EPOCH = 2**31 - 1


class ShareSession:
    """It builds one request at a time, which ends in `advance` or in `reset`."""

    def __init__(self, group_id: str, member_id: str) -> None:
        self.partitions: Set[Key] = frozenset()
        """Those that the broker is known to have in the session."""
        self._group_id = group_id
        self._member_id = member_id
        self._epoch = _OPENING
        self._proposed: Set[Key] | None = frozenset()

    @property
    def is_open(self) -> bool:
        """Only an open session takes acknowledgements, and only a fetch opens one."""
        return self._epoch != _OPENING

    def fetch(self, wanted: Set[Key], batches: Batches) -> ShareFetchRequest:
        """Build a fetch from `wanted`. Naming a partition adds it, so `batches` has no others."""
        self._proposed = wanted
        request = ShareFetchRequest(
            group_id=self._group_id, member_id=self._member_id, share_session_epoch=self._epoch
        )
        added = () if wanted is self.partitions else wanted - self.partitions
        for topic_id, keys in _by_topic({*added, *batches}).items():
            partitions = [
                share_fetch.FetchPartition(
                    partition_index=key.partition.partition,
                    acknowledgement_batches=[
                        share_fetch.AcknowledgementBatch(
                            first_offset=first, last_offset=last, acknowledge_types=[kind]
                        )
                        for first, last, kind in batches.get(key, ())
                    ],
                )
                for key in keys
            ]
            request.topics.append(share_fetch.FetchTopic(topic_id=topic_id, partitions=partitions))
        if wanted is not self.partitions:
            request.forgotten_topics_data = [
                share_fetch.ForgottenTopic(
                    topic_id=topic_id, partitions=[key.partition.partition for key in keys]
                )
                for topic_id, keys in _by_topic(self.partitions - wanted).items()
            ]
        return request

    def acknowledge(
        self, batches: Batches, *, is_renewal: bool = False, is_final: bool = False
    ) -> ShareAcknowledgeRequest:
        self._proposed = None if is_final else self.partitions
        request = ShareAcknowledgeRequest(
            group_id=self._group_id,
            member_id=self._member_id,
            share_session_epoch=_CLOSING if is_final else self._epoch,
            is_renew_ack=is_renewal,
        )
        for topic_id, keys in _by_topic(batches).items():
            partitions = [
                share_acknowledge.AcknowledgePartition(
                    partition_index=key.partition.partition,
                    acknowledgement_batches=[
                        share_acknowledge.AcknowledgementBatch(
                            first_offset=first, last_offset=last, acknowledge_types=[kind]
                        )
                        for first, last, kind in batches[key]
                    ],
                )
                for key in keys
            ]
            request.topics.append(
                share_acknowledge.AcknowledgeTopic(topic_id=topic_id, partitions=partitions)
            )
        return request

    def advance(self) -> None:
        """The broker has taken the request, whatever it says of single partitions."""
        if self._proposed is None:
            self.reset()
        else:
            self.partitions = self._proposed
            self._epoch = self._epoch % _LAST_EPOCH + 1

    def reset(self) -> None:
        """The request was refused or lost, so the broker may or may not have counted it.

        Opening again is right in both cases, and on the same connection it keeps the locks.
        """
        self._epoch, self.partitions = _OPENING, frozenset()


def _by_topic(keys: Iterable[Key]) -> dict[bytes, list[Key]]:
    topics: dict[bytes, list[Key]] = {}
    for key in sorted(keys):
        topics.setdefault(key.topic_id, []).append(key)
    return topics
