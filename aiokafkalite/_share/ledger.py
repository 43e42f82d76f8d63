"""The records that are locked at one broker, and their acknowledgements, with no I/O.

An offset is *held* from its acquisition until it is settled. Its acknowledgement is then queued,
sent, and at last confirmed or reported as failed. Everything is kept as ranges of offsets.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from .._codes import ErrorCode
from ..errors import BrokerError
from ..types import TopicPartition
from .outcomes import Kind, Outcomes
from .ranges import Ranges

_RENEW_AT = 0.4
"""A lock is renewed once this much of its time has passed."""
_MOVED = frozenset(
    {
        ErrorCode.NOT_LEADER_OR_FOLLOWER,
        ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode.UNKNOWN_TOPIC_ID,
        ErrorCode.FENCED_LEADER_EPOCH,
        ErrorCode.FENCED_STATE_EPOCH,
    }
)


class Key(NamedTuple):
    """A partition. A topic that is deleted and created again has other keys."""

    topic_id: bytes
    partition: TopicPartition


Batches: TypeAlias = dict[Key, list[tuple[int, int, int]]]
"""For each partition, the first offset, the last offset and the type of ascending ranges."""


def has_moved(error: BrokerError) -> bool:
    """Tell whether the broker has lost the partition, and with it all of its locks."""
    return error.code in _MOVED


@dataclass(eq=False, slots=True)
class Acquisition:
    """One delivery of a range of offsets. Its records refer to it, and its ledger changes it."""

    ledger: "Ledger"
    key: Key
    delivery_count: int
    held: Ranges
    acquired_at: float
    lock_time: float
    expires_at: float
    lost_to: Exception | None = None
    """Why its locks are known to be gone."""
    may_renew: bool = True

    def settle(self, first: int, stop: int, kind: Kind) -> bool:
        """Settle whichever of these offsets are held, and tell whether any was."""
        return self.ledger.settle(self, first, stop, kind)

    def is_locked(self, time: float) -> bool:
        return self.lost_to is None and time < self.expires_at


@dataclass(eq=False, slots=True)
class _Acknowledgement:
    acquisition: Acquisition
    first: int
    stop: int
    kind: Kind
    mark: int


_Group: TypeAlias = list[_Acknowledgement]


class Ledger:
    def __init__(self, outcomes: Outcomes, on_work: Callable[[], None]) -> None:
        """`on_work` is called when there comes to be something to send."""
        self.outcomes = outcomes
        self._on_work = on_work
        self._held: dict[Key, dict[Acquisition, None]] = {}
        self._queued: dict[Key, _Group] = {}
        self._retries: dict[Key, deque[_Group]] = {}
        """Each group goes in a request of its own, before what is queued."""
        self._renewals: dict[Acquisition, None] = {}
        self._sent: dict[Key, _Group] = {}
        self._sent_at = 0.0
        self._mark = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def has_acknowledgements(self) -> bool:
        return bool(self._queued or self._retries)

    @property
    def has_retries(self) -> bool:
        return bool(self._retries)

    @property
    def has_renewals(self) -> bool:
        return bool(self._renewals)

    def waiting_keys(self) -> set[Key]:
        """Return the partitions that have something to send."""
        return {*self._queued, *self._retries, *(each.key for each in self._renewals)}

    def acquisitions(self) -> list[Acquisition]:
        """Return those that have held offsets. Any thread may call it."""
        return [each for found in self._held.copy().values() for each in found.copy()]

    def acquire(
        self, key: Key, first: int, stop: int, delivery_count: int, time: float, lock_time: float
    ) -> Acquisition:
        # Acknowledgements name offsets, so one for an earlier delivery would settle this one.
        earlier = {each for each in self._held.get(key, ()) if each.held.overlaps(first, stop)}
        for each in self._waiting(key):
            if each.first < stop and first < each.stop:
                earlier.add(each.acquisition)
        if earlier:
            self._lose(key, earlier, BrokerError.from_code(ErrorCode.INVALID_RECORD_STATE))
        held = Ranges(first, stop)
        new = Acquisition(self, key, delivery_count, held, time, lock_time, time + lock_time)
        self._held.setdefault(key, {})[new] = None
        return new

    def settle(self, acquisition: Acquisition, first: int, stop: int, kind: Kind) -> bool:
        if not (taken := acquisition.held.remove(first, stop)):
            return False
        key = acquisition.key
        if acquisition.lost_to is not None:
            for pair in taken:
                self.outcomes.fail(key.partition, range(*pair), kind, acquisition.lost_to)
            self._on_work()
            return True
        if not acquisition.held:
            self._forget(acquisition)
        was_idle = not self._queued
        if (queue := self._queued.get(key)) is None:
            queue = self._queued[key] = []
        for start, end in taken:
            last = queue[-1] if queue else None
            if (
                last
                and last.stop == start
                and last.kind is kind
                and last.acquisition is acquisition
            ):
                last.stop = end
            else:
                queue.append(_Acknowledgement(acquisition, start, end, kind, self._mark))
        if was_idle:
            self._on_work()
        return True

    def renew(self, acquisition: Acquisition) -> None:
        """Have the locks of all its held offsets renewed."""
        if acquisition.lost_to is not None:
            for pair in acquisition.held.pairs():
                partition = acquisition.key.partition
                self.outcomes.fail(partition, range(*pair), Kind.RENEW, acquisition.lost_to)
        elif acquisition.held:
            self._renewals[acquisition] = None
        self._on_work()

    def renew_due(self, time: float) -> None:
        under_way = {each.acquisition for each in self._all_sent() if each.kind is Kind.RENEW}
        for each in self.acquisitions():
            is_due = time >= each.expires_at - (1 - _RENEW_AT) * each.lock_time
            if is_due and each.may_renew and each not in under_way:
                self.renew(each)

    def mark(self) -> int:
        """Return a mark that stands for all that has been settled so far."""
        self._mark += 1
        return self._mark

    def has_answers_for(self, mark: int) -> bool:
        waiting = (each for key in self.waiting_keys() for each in self._waiting(key))
        is_open = any(each.mark < mark for each in (*waiting, *self._all_sent()))
        return not is_open and not self._renewals

    # One request at a time takes acknowledgements, and each partition then gets its answer.

    def take(self, time: float, keys: Container[Key] | None = None) -> Batches:
        """Return the acknowledgements for the next request, of `keys` alone if given."""
        for key in [*{**self._retries, **self._queued}]:
            if keys is not None and key not in keys:
                continue
            if retries := self._retries.get(key):
                self._sent[key] = retries.popleft()
                if not retries:
                    del self._retries[key]
            else:
                self._sent[key] = self._queued.pop(key)
        return self._batches(time)

    def take_renewals(self, time: float) -> Batches:
        """Renewals travel alone, so that their refusal takes no acceptance with it."""
        for each in self._renewals:
            for first, stop in each.held.pairs():
                renewal = _Acknowledgement(each, first, stop, Kind.RENEW, self._mark - 1)
                self._sent.setdefault(each.key, []).append(renewal)
        self._renewals = {}
        return self._batches(time)

    def note_lock_time(self, lock_time: float) -> None:
        """A group's lock time may have changed, and the renewals that were sent get the new one."""
        for each in self._all_sent():
            if each.kind is Kind.RENEW:
                each.acquisition.lock_time = lock_time

    def answer(self, key: Key, error: BrokerError | None, time: float) -> None:
        """Take the broker's answer to what was sent for one partition."""
        if (group := self._sent.pop(key, None)) is None:
            return
        if error is None:
            for each in group:
                self.outcomes.confirm(each.kind, each.stop - each.first)
                if each.kind is Kind.RENEW:
                    each.acquisition.expires_at = self._sent_at + each.acquisition.lock_time
        elif has_moved(error):
            self._fail(group, error)
            self.lose(error, key)
        elif error.retriable:
            self._send_again(key, group, error, time)
        elif error.code == ErrorCode.INVALID_RECORD_STATE:
            self._find_the_expired(key, group, error, time)
        else:
            self._fail(group, error)

    def answer_all(self, error: BrokerError, time: float) -> None:
        """Take the refusal of a whole request, of which the broker has applied nothing."""
        while self._sent:
            key, group = self._sent.popitem()
            if error.retriable:
                self._send_again(key, group, error, time)
            else:
                self._fail(group, error)

    def fail_unanswered(self, cause: Exception) -> None:
        while self._sent:
            self._fail(self._sent.popitem()[1], cause)

    def fail_expired(self, cause: Exception, time: float) -> None:
        """Give up on what cannot be sent, once its locks have run out."""
        for key in self.waiting_keys():
            waiting = {each.acquisition for each in self._waiting(key)}
            waiting.update(each for each in self._renewals if each.key == key)
            self._lose(key, {each for each in waiting if not each.is_locked(time)}, cause)

    def lose(self, cause: Exception, key: Key | None = None) -> None:
        """The broker has dropped our locks in one partition, or in all."""
        for each in {*self._held, *self.waiting_keys()} if key is None else [key]:
            waiting = {acknowledgement.acquisition for acknowledgement in self._waiting(each)}
            self._lose(each, {*self._held.get(each, ()), *waiting}, cause)

    def _batches(self, time: float) -> Batches:
        self._sent_at = time
        batches: Batches = {}
        for key, group in self._sent.items():
            ranges = batches[key] = []
            for each in sorted(group, key=attrgetter("first")):
                first, kind = each.first, Kind.RELEASE if each.kind is Kind.GIVE_BACK else each.kind
                if ranges and ranges[-1][1:] == (first - 1, kind):
                    first = ranges.pop()[0]
                ranges.append((first, each.stop - 1, kind))
        return batches

    def _all_sent(self) -> Iterator[_Acknowledgement]:
        return (each for group in self._sent.values() for each in group)

    def _waiting(self, key: Key) -> Iterator[_Acknowledgement]:
        for group in self._retries.get(key, ()):
            yield from group
        yield from self._queued.get(key, ())

    def _send_again(self, key: Key, group: _Group, error: Exception, time: float) -> None:
        self._fail([each for each in group if not each.acquisition.is_locked(time)], error)
        group = [each for each in group if each.acquisition.is_locked(time)]
        if group and group[0].kind is Kind.RENEW:
            for each in group:
                self.renew(each.acquisition)
        elif group:
            self._retries.setdefault(key, deque()).appendleft(group)

    def _find_the_expired(self, key: Key, group: _Group, error: Exception, time: float) -> None:
        """One expired lock fails a partition's whole list, so its halves are sent again."""
        acquisitions = sorted({each.acquisition for each in group}, key=attrgetter("expires_at"))
        if len(acquisitions) == 1:
            self._fail(group, error)
        elif group[0].kind is Kind.RENEW:
            expired = {each for each in acquisitions if not each.is_locked(time)}
            refused = expired or {acquisitions[0]}
            self._fail([each for each in group if each.acquisition in refused], error)
            self._renewals.update({each: None for each in acquisitions if each not in refused})
        else:
            older = set(acquisitions[: len(acquisitions) // 2])
            retries = self._retries.setdefault(key, deque())
            retries.appendleft([each for each in group if each.acquisition in older])
            retries.appendleft([each for each in group if each.acquisition not in older])

    def _lose(self, key: Key, lost: set[Acquisition], cause: Exception) -> None:
        self._fail([each for each in self._waiting(key) if each.acquisition in lost], cause)
        groups = [*self._retries.pop(key, ()), self._queued.pop(key, [])]
        *retries, queued = ([e for e in group if e.acquisition not in lost] for group in groups)
        if any(retries):
            self._retries[key] = deque(filter(None, retries))
        if queued:
            self._queued[key] = queued
        for each in lost:
            each.lost_to = cause
            if each in self._renewals:
                self.renew(each)  # That now reports the loss.
            self._forget(each)

    def _forget(self, acquisition: Acquisition) -> None:
        self._renewals.pop(acquisition, None)
        if found := self._held.get(acquisition.key):
            found.pop(acquisition, None)
            if not found:
                del self._held[acquisition.key]

    def _fail(self, group: Iterable[_Acknowledgement], cause: Exception) -> None:
        for each in group:
            each.acquisition.may_renew &= each.kind is not Kind.RENEW
            offsets = range(each.first, each.stop)
            self.outcomes.fail(each.acquisition.key.partition, offsets, each.kind, cause)
