"""A member of a share group: what its next heartbeat says and when it is due, with no I/O.

Partitions are shared, so an assignment takes effect at once and nothing has to be given up.
"""

from collections.abc import Set

from .._codes import ErrorCode
from .._protocol.messages.share_group_heartbeat import (
    ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
)
from .._runtime.waiting import NEVER

_JOINING = 0
_LEAVING = -1
_EVICTIONS = (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH)


class ShareMembership:
    def __init__(self, group_id: str, member_id: str, rack: str | None) -> None:
        self.assignment: frozenset[tuple[bytes, int]] = frozenset()
        """Topic ids with partition numbers."""
        self.rebalances = 0
        self.interval = 1.0
        self._group_id = group_id
        self._member_id = member_id
        self._rack = rack
        self._epoch = _JOINING
        self._may_be_known = False
        """Whether the coordinator may have us, as it does after a join whose reply was lost."""
        self._sent_topics: Set[str] = frozenset()
        self._heard_topics: Set[str] | None = None
        """The subscription that the coordinator is known to have."""
        self._due_at = -NEVER

    def due_at(self, topics: Set[str]) -> float:
        """Return when to send the next heartbeat, as a member that wants `topics`."""
        if not topics:
            return -NEVER if self._may_be_known else NEVER
        return self._due_at if topics == self._heard_topics else -NEVER

    def heartbeat(self, topics: Set[str]) -> ShareGroupHeartbeatRequest:
        """Build the next heartbeat. Without topics, it leaves the group."""
        request = ShareGroupHeartbeatRequest(group_id=self._group_id, member_id=self._member_id)
        if not topics:
            self._start_over()
            request.member_epoch = _LEAVING
        else:
            self._may_be_known = True
            request.member_epoch = self._epoch
            # A heartbeat that names its topics is answered with the whole assignment.
            if topics != self._heard_topics:
                request.subscribed_topic_names, request.rack_id = sorted(topics), self._rack
        self._sent_topics, self._heard_topics = topics, None
        return request

    def on_response(self, response: ShareGroupHeartbeatResponse, sent_at: float) -> bool:
        """Apply a response. Return False if its error is for the caller to deal with."""
        code = response.error_code
        # A group that dropped its last member may have been deleted since.
        is_gone = code == ErrorCode.GROUP_ID_NOT_FOUND
        if not self._sent_topics:
            self._may_be_known = bool(code) and not is_gone and code not in _EVICTIONS
            return not self._may_be_known
        if self._epoch != _JOINING and (is_gone or code in _EVICTIONS):
            self._start_over()
            return True
        if code:
            return False
        self._epoch, self._heard_topics = response.member_epoch, self._sent_topics
        self.interval = max(response.heartbeat_interval_ms, 1) / 1000
        self._due_at = sent_at + self.interval
        if response.assignment is not None:
            topics = response.assignment.topic_partitions
            assigned = frozenset((t.topic_id, index) for t in topics for index in t.partitions)
            if assigned != self.assignment:
                self.assignment = assigned
                self.rebalances += 1
        return True

    def _start_over(self) -> None:
        self._epoch, self.assignment = _JOINING, frozenset()
