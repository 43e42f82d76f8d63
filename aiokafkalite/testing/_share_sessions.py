"""Share sessions: the partitions that a member fetches from a broker, and its count of requests."""

from dataclasses import dataclass, field
from typing import NamedTuple

from aiokafkalite._codes import ErrorCode
from aiokafkalite.testing._refusal import require

OPEN_EPOCH, CLOSE_EPOCH = 0, -1


class SessionKey(NamedTuple):
    node: int
    group_id: str
    member_id: str


class ShareKey(NamedTuple):
    topic_id: bytes
    partition: int


@dataclass(eq=False)
class ShareSession:
    key: SessionKey
    connection: int
    epoch: int = 1  # of the next request
    partitions: list[ShareKey] = field(default_factory=list)

    def update(self, added: list[ShareKey], forgotten: list[ShareKey]) -> None:
        """Each fetch also begins with another partition, so that none starves."""
        turned = dict.fromkeys(self.partitions[1:] + self.partitions[:1] + added)
        self.partitions = [each for each in turned if each not in forgotten]


class ShareSessions:
    def __init__(self) -> None:
        self._sessions: dict[SessionKey, ShareSession] = {}

    def open(self, key: SessionKey, connection: int) -> ShareSession:
        """Replace any earlier session of the member, whose locks stay."""
        self._sessions[key] = ShareSession(key, connection)
        return self._sessions[key]

    def resume(self, key: SessionKey, epoch: int) -> ShareSession:
        require(epoch != OPEN_EPOCH, ErrorCode.INVALID_SHARE_SESSION_EPOCH)
        require(key in self._sessions, ErrorCode.SHARE_SESSION_NOT_FOUND)
        session = self._sessions[key]
        if epoch == CLOSE_EPOCH:
            return self._sessions.pop(key)
        require(epoch == session.epoch, ErrorCode.INVALID_SHARE_SESSION_EPOCH)
        session.epoch += 1
        return session

    def is_open(self, session: ShareSession) -> bool:
        return self._sessions.get(session.key) is session

    def disconnect(self, connection: int) -> list[ShareSession]:
        """End and return the sessions that a connection opened."""
        ended = [key for key, each in self._sessions.items() if each.connection == connection]
        return [self._sessions.pop(key) for key in ended]
