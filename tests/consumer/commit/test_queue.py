"""The ordered-commit guard against a model of a coordinator behind a bad network.

Each call's entries carry its serial number as metadata, so the model can tell the order of calls
from that of offsets, which seeks make arbitrary.
"""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from aiokafkalite import OffsetAndMetadata, TopicPartition
from aiokafkalite._consumer.commit.queue import CommitQueue, Entry, Outcome, Result
from aiokafkalite._consumer.state.partition import Tenure
from aiokafkalite.errors import CommitFailedError, KafkaError, KafkaTimeoutError

PARTITIONS = [TopicPartition("orders", number) for number in range(2)]
partitions = st.sampled_from(PARTITIONS)
OUTCOMES = [Outcome.UNKNOWN, Outcome.COMMITTED, Outcome.RETRY, Outcome.REFUSED]
REFUSAL = KafkaError("refused")


def serial(offset):
    return int(offset.metadata)


class Guard(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.queue, self.now = CommitQueue(), 0
        self.positions = dict.fromkeys(PARTITIONS, 0)
        self.tenures = {partition: Tenure() for partition in PARTITIONS}
        self.former = {partition: Tenure(has_ended=True) for partition in PARTITIONS}
        self.calls, self.unsettled = [], set()
        self.in_flight = {}
        self.newest_sent = dict.fromkeys(PARTITIONS, -1)
        self.acknowledged = {partition: [] for partition in PARTITIONS}
        self.stored = dict.fromkeys(PARTITIONS, -1)
        self.strays = []
        self.doubted = set()

    def tenure_of(self, partition, offset):
        return self.calls[serial(offset)].entries[partition].tenure

    @rule(
        chosen=st.sampled_from([PARTITIONS, PARTITIONS[:1], PARTITIONS[1:], []]),
        timeout=st.sampled_from([100, 1, 3]),
        seek_to=st.sampled_from([None, 0, 2000]),
        is_stale=st.sampled_from([False, False, False, True]),
    )
    def commit(self, chosen, timeout, seek_to, is_stale):
        entries = {}
        for partition in chosen:
            position = self.positions[partition] + 1000 if seek_to is None else seek_to
            self.positions[partition] = position
            tenures = self.former if is_stale and partition == PARTITIONS[0] else self.tenures
            offset = OffsetAndMetadata(position, str(len(self.calls)))
            entries[partition] = Entry(offset, tenures[partition])
        self.calls.append(self.queue.add(entries, self.now + timeout))
        self.unsettled.add(self.calls[-1])

    def send(self):
        request = {tp: entry.offset for tp, entry in self.queue.begin_request().items()}
        assert not self.queue.begin_request(), "one request at a time"
        self.in_flight = request
        assert not request or self.doubted <= request.keys(), "what is in doubt goes again"
        for partition, offset in request.items():
            assert self.tenure_of(partition, offset) is self.tenures[partition]
            assert serial(offset) >= self.newest_sent[partition], "older after newer"
            assert offset == self.calls[serial(offset)].entries[partition].offset
            self.newest_sent[partition] = serial(offset)

    # The sender's next step is one rule, so that most runs get through several requests.
    @rule(outcomes=st.tuples(*[st.sampled_from(OUTCOMES)] * len(PARTITIONS)), at_once=st.booleans())
    def exchange(self, outcomes, at_once):
        was_waiting = bool(self.in_flight)
        if was_waiting:
            self.answer(outcomes)
        if at_once or not was_waiting:
            self.send()

    def answer(self, outcomes):
        request, self.in_flight, results = self.in_flight, {}, {}
        for partition, offset in request.items():
            outcome = outcomes[partition.partition]
            results[partition] = Result(outcome, None if outcome is Outcome.COMMITTED else REFUSAL)
            if outcome is Outcome.COMMITTED:
                self.stored[partition] = serial(offset)
                self.acknowledged[partition].append(offset)
            elif outcome is Outcome.UNKNOWN and not self.tenure_of(partition, offset).has_ended:
                self.strays.append((partition, offset))
                self.doubted.add(partition)
        self.queue.end_request(results)

    @precondition(lambda self: self.strays)
    @rule(data=st.data())
    def apply_late(self, data):
        partition, offset = self.strays.pop(data.draw(st.integers(0, len(self.strays) - 1)))
        if not self.tenure_of(partition, offset).has_ended:  # Or the generation fences it.
            self.stored[partition] = serial(offset)

    @rule()
    def pass_time(self):
        self.now += 1
        self.queue.expire(self.now)

    @rule(partition=partitions)
    def rebalance(self, partition):
        self.former[partition], self.tenures[partition] = self.tenures[partition], Tenure()
        self.former[partition].has_ended = True
        self.doubted.discard(partition)
        self.queue.drop_unowned()

    @invariant()
    def each_call_settles_once_in_time_and_truthfully(self):
        for call in self.queue.take_settled():
            self.unsettled.remove(call)
            error = call.error()
            for partition in call.committed:
                entry = call.entries[partition]
                assert any(
                    serial(offset) >= serial(entry.offset)
                    and self.tenure_of(partition, offset) is entry.tenure
                    for offset in self.acknowledged[partition]
                )
            assert (error is None) == (len(call.committed) == len(call.entries))
            if isinstance(error, KafkaTimeoutError):
                assert call.deadline <= self.now
            if isinstance(error, CommitFailedError):
                assert all(call.entries[each].tenure.has_ended for each in error.partitions)
        assert all(call.deadline > self.now for call in self.unsettled)
        assert not self.unsettled or self.in_flight or self.queue.has_work, "a call is forgotten"

    def teardown(self):
        """Stop on a network that has healed: no acknowledged commit is left overwritten."""
        self.flush()
        self.unsettled.add(self.queue.add(dict(self.queue.in_doubt()), self.now + 1))
        self.flush()
        assert not self.unsettled
        for partition, offsets in self.acknowledged.items():
            for offset in offsets:
                if not self.tenure_of(partition, offset).has_ended:
                    assert self.stored[partition] >= serial(offset)

    def flush(self):
        for _ in range(2):  # The request in flight, and one for all that waits.
            if not self.in_flight:
                self.send()
            self.answer([Outcome.COMMITTED] * len(PARTITIONS))
            self.each_call_settles_once_in_time_and_truthfully()


TestGuard = Guard.TestCase
TestGuard.settings = settings(max_examples=4 * settings().max_examples, stateful_step_count=40)
