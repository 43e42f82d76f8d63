"""What happened in a run, as append-only files that outlive a killed writer.

Times are `time.monotonic()`, which the processes of one machine share. A record's id is a number
that grows in the order of sending.
"""

import time
from typing import Literal

import msgspec


class Event(msgspec.Struct, tag=True, array_like=True, kw_only=True, gc=False):
    scenario: str = ""
    client: str = ""
    time: float = 0.0


class Sending(Event):
    """Written before the records with the ids `first` to `first + count - 1` are sent."""

    partition: int
    first: int
    count: int
    transaction: int | None = None


class Refused(Event):
    """`send` raised or was cancelled, which promises that nothing was queued."""

    record: int


class Acknowledged(Event):
    partition: int
    offsets: dict[int, int]  # by record id


class Failed(Event):
    record: int
    maybe_written: bool


class Outcome(Event):
    """The last one counts. "unknown" is written before committing; without any, it never began."""

    transaction: int
    outcome: Literal["unknown", "committed", "aborted"]


class Finished(Event):
    """The application is done with these records, the newest of which was sent at `sent`.

    `period` changes whenever the consumer may go back: at an assignment, or a rewind. With
    `failed`, the handler raised for this one record, which goes to a retry or dead-letter topic.
    """

    partition: int
    period: int
    records: list[tuple[int, int]]  # offset and id
    sent: float
    failed: bool = False


class CommitSent(Event):
    """An OffsetCommit has reached the proxy."""

    partition: int
    offset: int


class CommitAccepted(Event):
    """The broker has accepted the OffsetCommit that reached the proxy at `sent`."""

    partition: int
    offset: int
    sent: float
    connection: int
    generation: int


class Acquired(Event):
    """A broker has locked these offsets for the ShareFetch that reached the proxy at `asked`."""

    partition: int
    first: int
    last: int
    asked: float


class Confirmed(Event):
    """A share consumer's `commit()` has vouched for the acceptance of these offsets."""

    partition: int
    offsets: list[int]


class Left(Event):
    """A member's request to leave its group has reached the proxy."""


class Ended(Event):
    """A client that was asked at `asked` to end, in a way that it can notice, has ended.

    `is_calm` says that no broker or connection was broken meanwhile.
    """

    how: str
    asked: float
    is_calm: bool


class ChildCalled(Event):
    """A forked child has called a client that it inherited; `record` is what it sent, if any."""

    call: str
    error: str | None
    record: int | None = None


class Slowed(Event):
    """The link was slow, and nothing was broken, from `since` until now."""

    since: float


class Trial(Event):
    """The ids of the records that were `due` within a bound, and of those that `came`."""

    kind: str
    subject: str
    due: list[int]
    came: list[int]


class Overdue(Event):
    call: str
    deadline: float


class Crashed(Event):
    """A client ended in a way that no fault excuses."""

    reason: str


class Interrupted(Event):
    """A call was cancelled, or raised an error that its contract allows."""

    call: str
    reason: str


class Struck(Event):
    kind: str
    detail: str


class Healed(Event):
    """Every fault so far is over, and every replica is in sync."""


_DECODER = msgspec.json.Decoder(
    Sending
    | Refused
    | Acknowledged
    | Failed
    | Outcome
    | Finished
    | CommitSent
    | CommitAccepted
    | Acquired
    | Confirmed
    | Left
    | Ended
    | ChildCalled
    | Slowed
    | Trial
    | Overdue
    | Crashed
    | Interrupted
    | Struck
    | Healed
)

KEYS = 16


def key_of(record):
    return record % KEYS


def record_id(value):
    return int(value.partition(b" ")[0])


class Writer:
    """Unbuffered, so that what `write` has returned from survives SIGKILL."""

    def __init__(self, folder, scenario="", client="nemesis"):
        self._scenario, self._client = scenario, client
        self._file = (folder / f"{scenario}.{client}.jsonl").open("ab", buffering=0)

    def write(self, event):
        event.scenario = event.scenario or self._scenario
        event.client = event.client or self._client
        event.time = time.monotonic()
        self._file.write(msgspec.json.encode(event) + b"\n")

    def close(self):
        self._file.close()


class Reader:
    """Follows all the files of a folder. A line that a kill cut short is never read."""

    def __init__(self, folder):
        self.events = []
        self._folder = folder
        self._positions = {}

    def read_more(self):
        events = []
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                start = file.seek(self._positions.get(path, 0))
                data = file.read()
            whole = data.rfind(b"\n") + 1
            self._positions[path] = start + whole
            events += _DECODER.decode_lines(data[:whole])
        self.events += events
        return events
