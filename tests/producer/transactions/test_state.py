"""The transitions of a transactional producer, with no broker and no clock."""

import pytest

from aiokafkalite import errors
from aiokafkalite._codes import ErrorCode
from aiokafkalite._producer.buffer.failures import Failure
from aiokafkalite._producer.buffer.numbering import ProducerIdAndEpoch
from aiokafkalite._producer.transactions.offsets import GroupOffsets
from aiokafkalite._producer.transactions.state import Phase, Step, TransactionState
from aiokafkalite.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from tests.support import batches

PARTITION = TopicPartition("orders", 0)
GROUP = GroupMetadata("billing")


def opened(*, is_version_2=False):
    state = TransactionState("writer", 60_000)
    assert state.next_step(0) is Step.INIT_PRODUCER_ID
    state.initialized(ProducerIdAndEpoch(7, 0), is_version_2=is_version_2)
    return state, state.begin()


def committing():
    state, transaction = opened(is_version_2=True)
    assert state.admits(PARTITION, 0)
    state.commit()
    state.flushed()
    assert state.next_step(0) is Step.COMMIT
    return state, transaction


def refuse(state, step, code):
    error = errors.BrokerError.from_code(code, "writer")
    return state.failed(step, error, is_retriable=error.retriable, was_sent=True)


def disconnect(state, step, *, was_sent=True):
    error = errors.KafkaConnectionError("The connection was cut")
    assert state.failed(step, error, is_retriable=True, was_sent=was_sent) is None


def add_offset(state, offset):
    state.add_offsets(GroupOffsets(GROUP, {PARTITION: OffsetAndMetadata(offset)}), 0)


def test_the_older_protocol_adds_partitions_and_groups_before_it_writes_to_them():
    state, _ = opened()
    add_offset(state, 5)
    assert not state.admits(PARTITION, 0)
    assert state.next_step(0) is Step.ADD_PARTITIONS
    state.partitions_added({PARTITION})
    assert state.admits(PARTITION, 0)
    assert state.next_step(0) is Step.ADD_GROUP
    state.group_added(GROUP.group_id)
    assert state.next_step(0) is Step.COMMIT_OFFSETS
    state.offsets_committed()
    assert state.next_step(0) is None


def test_the_newer_protocol_adds_nothing_and_takes_its_next_epoch_from_the_end():
    state, transaction = committing()
    state.ended(ProducerIdAndEpoch(7, 1))
    assert (transaction.is_final, transaction.error) == (True, None)
    assert (state.phase, state.sequences.identity) == (Phase.READY, (7, 1))


def test_no_commit_is_sent_until_all_is_flushed():
    state, _ = opened(is_version_2=True)
    state.admits(PARTITION, 0)
    state.commit()
    assert state.next_step(0) is None
    assert state.admits(PARTITION, 0)
    state.flushed()
    assert not state.admits(PARTITION, 0)


def test_an_empty_transaction_ends_without_a_request():
    state, transaction = opened()
    state.commit()
    state.flushed()
    assert (state.next_step(0), transaction.is_final, transaction.error) == (None, True, None)


@pytest.mark.parametrize("was_numbered", [False, True])
def test_a_failed_record_aborts_and_a_numbered_one_costs_the_epoch(was_numbered):
    state, transaction = opened(is_version_2=True)
    state.admits(PARTITION, 0)
    state.commit()
    data = bytearray(batches.batch([batches.Record(0, b"value")]))
    state.records_failed(Failure(PARTITION, data, range(1), OSError(), False), was_numbered)
    state.flushed()
    assert state.next_step(0) is Step.DISCARD
    state.discarded()
    assert state.next_step(0) is Step.ABORT
    state.ended(None)
    assert isinstance(transaction.error.__cause__, errors.DeliveryError)
    assert state.next_step(0) is (Step.INIT_PRODUCER_ID if was_numbered else None)
    assert transaction.is_settled is not was_numbered


def test_a_transaction_aborts_itself_a_second_before_the_coordinator_would():
    state, transaction = opened(is_version_2=True)
    assert state.next_step(1000) is None
    state.admits(PARTITION, 1000)
    assert state.next_step(1058.9) is None
    assert state.next_step(1059) is Step.DISCARD
    assert isinstance(transaction.error.__cause__, errors.KafkaTimeoutError)


def test_a_commit_that_has_begun_cannot_be_aborted():
    state, transaction = committing()
    state.abort("It is too late.")
    assert (state.next_step(10**6), transaction.error) == (Step.COMMIT, None)


@pytest.mark.parametrize(("was_sent", "phase"), [(False, Phase.READY), (True, Phase.INITIALIZING)])
def test_a_request_that_may_still_arrive_costs_the_epoch(was_sent, phase):
    state, transaction = committing()
    disconnect(state, Step.COMMIT, was_sent=was_sent)
    assert state.next_step(0) is Step.COMMIT
    state.ended(None)
    assert (state.phase, transaction.is_final, transaction.error) == (phase, True, None)


@pytest.mark.parametrize("lost_for", ["no epoch", "the last epoch", "this epoch"])
def test_a_lost_answer_is_blamed_for_fencing_only_while_its_epoch_is_awaited(lost_for):
    state, _ = committing()
    disconnect(state, Step.COMMIT)
    state.ended(None)
    disconnect(state, Step.INIT_PRODUCER_ID, was_sent=lost_for != "no epoch")
    if lost_for == "the last epoch":
        state.initialized(state.sequences.identity, is_version_2=False)
    fatal = refuse(state, Step.INIT_PRODUCER_ID, ErrorCode.PRODUCER_FENCED)
    assert isinstance(fatal, errors.ProducerFencedError)
    assert ("whose answer was lost" in str(fatal)) == (lost_for == "this epoch")


@pytest.mark.parametrize("had_committed", [False, True])
def test_the_answer_to_an_abort_resolves_a_commit_in_doubt(had_committed):
    state, transaction = committing()
    disconnect(state, Step.COMMIT)
    assert refuse(state, Step.COMMIT, ErrorCode.UNKNOWN_SERVER_ERROR) is None
    assert isinstance(transaction.error, errors.CommitOutcomeUnknownError)
    assert (transaction.is_settled, transaction.is_final) == (True, False)
    if had_committed:
        refuse(state, Step.ABORT, ErrorCode.INVALID_TXN_STATE)
        assert transaction.error is None
    else:
        state.abort_accepted()
        state.ended(None)
        assert isinstance(transaction.error, errors.TransactionAbortedError)
    assert transaction.is_final


@pytest.mark.parametrize("code", [ErrorCode.PRODUCER_FENCED, ErrorCode.INVALID_PRODUCER_EPOCH])
@pytest.mark.parametrize("was_cut", [False, True])
def test_fencing_is_fatal_and_leaves_only_an_unanswered_commit_unknown(code, was_cut):
    state, transaction = committing()
    if was_cut:
        disconnect(state, Step.COMMIT)
    fatal = refuse(state, Step.COMMIT, code)
    assert isinstance(fatal, errors.ProducerFencedError)
    state.close(fatal)
    expected = errors.CommitOutcomeUnknownError if was_cut else errors.ProducerFencedError
    assert isinstance(transaction.error, expected)


@pytest.mark.parametrize(("later", "step"), [(5, Step.COMMIT_OFFSETS), (6, Step.DISCARD)])
def test_an_offset_that_a_stray_request_could_replace_aborts(later, step):
    state, _ = opened(is_version_2=True)
    add_offset(state, 5)
    disconnect(state, Step.COMMIT_OFFSETS)
    state.offsets_committed()
    add_offset(state, later)
    assert state.next_step(0) is step


def test_a_late_answer_does_not_reopen_a_closed_producer():
    state, _ = opened()
    state.close(errors.ClientStateError("It was stopped"))
    state.initialized(ProducerIdAndEpoch(7, 1), is_version_2=False)
    assert (state.phase, state.next_step(0)) == (Phase.CLOSED, None)
