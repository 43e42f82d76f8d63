import pytest

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import (
    add_offsets_to_txn,
    add_partitions_to_txn,
    end_txn,
    init_producer_id,
    txn_offset_commit,
)
from aiokafkalite._records.writer import read_back
from tests.support.real import unique_name
from tests.support.waiting import eventually
from tests.testing.wire import batch_of, produce_request, sequenced, spans

pytestmark = pytest.mark.min_kafka("4.4.0")


def first_result(response):
    results = response.results_by_topic_v3_and_below[0].results_by_partition
    return min(results, key=lambda each: each.partition_index).partition_error_code


class Producer:
    """Speaks KIP-890's versions if `is_new`, else the older protocol's. Calls return codes."""

    def __init__(self, wire, topic, is_new, name=None):
        self.wire, self.topic, self.is_new, self.name = wire, topic, is_new, name or unique_name()
        self.id = self.epoch = -1
        self.sequence = 0

    @property
    def identity(self):
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def _adopt(self, response):
        if not response.error_code and response.producer_id >= 0:
            self.id, self.epoch, self.sequence = response.producer_id, response.producer_epoch, 0
        return response.error_code

    async def start(self, timeout_ms=20_000):
        await self.wire.coordinator(self.name, key_type=1)
        request = init_producer_id.InitProducerIdRequest(
            transaction_timeout_ms=timeout_ms, **self.identity
        )
        return self._adopt(await self.wire.settled(request))

    async def add(self, *partitions):
        topic = add_partitions_to_txn.AddPartitionsToTxnTopic(
            name=self.topic, partitions=list(partitions)
        )
        fields = {f"v3_and_below_{name}": value for name, value in self.identity.items()}
        request = add_partitions_to_txn.AddPartitionsToTxnRequest(
            v3_and_below_topics=[topic], **fields
        )
        return first_result(await self.wire.settled(request, code=first_result))

    async def produce(self, version):
        def code(response):
            return response.responses[0].partition_responses[0].error_code

        batch = sequenced(self.id, self.epoch, self.sequence, transactional=True)
        request = produce_request(self.topic, batch, transactional_id=self.name)
        result = code(await self.wire.settled(request, version, code))
        self.sequence += not result
        return result

    async def write(self):
        return (
            await self.produce(12) if self.is_new else await self.add(0) or await self.produce(11)
        )

    async def send_offset(self, group, offset, topic_id=None, **member):
        def code(response):
            return response.topics[0].partitions[0].error_code

        if not self.is_new:
            await self.wire.settled(
                add_offsets_to_txn.AddOffsetsToTxnRequest(group_id=group, **self.identity)
            )
        wanted = txn_offset_commit.TxnOffsetCommitRequestPartition(committed_offset=offset)
        topics = [
            txn_offset_commit.TxnOffsetCommitRequestTopic(
                name=self.topic, topic_id=topic_id or bytes(16), partitions=[wanted]
            )
        ]
        request = txn_offset_commit.TxnOffsetCommitRequest(
            group_id=group, topics=topics, **self.identity, **member
        )
        version = 6 if topic_id else 5 if self.is_new else 4
        return code(await self.wire.settled(request, version, code))

    async def end(self, commit):
        request = end_txn.EndTxnRequest(committed=commit, **self.identity)
        return self._adopt(await self.wire.settled(request, 5 if self.is_new else 4))


@pytest.fixture(params=["older", "kip-890"])
async def producer(request, wire, topic):
    producer = Producer(wire, topic, request.param == "kip-890")
    assert await producer.start() == 0
    return producer


async def stable_at(wire, topic, offset):
    async def is_there():
        return (await wire.list_offset(topic, -1, isolation_level=1)).offset == offset

    await eventually(is_there)


async def test_an_open_transaction_holds_back_committed_readers(producer, wire, topic):
    await wire.produce(topic, batch_of())
    assert await producer.write() == 0
    await wire.produce(topic, batch_of())
    result = await wire.fetch(topic, isolation_level=1)
    assert (spans(result), result.last_stable_offset, result.high_watermark) == ([(0, 0)], 1, 3)
    assert await producer.end(commit=True) == 0
    await stable_at(wire, topic, 4)
    assert (await wire.fetch(topic, isolation_level=1)).aborted_transactions == []
    (marker,) = read_back((await wire.fetch(topic, 3)).records)
    assert (marker.key, len(marker.value)) == (b"\0\0\0\1", 6)
    assert producer.epoch == (1 if producer.is_new else 0)


async def test_aborted_transactions_are_listed_while_they_overlap_the_fetch(producer, wire, topic):
    for commit in False, True, False:
        assert [await producer.write(), await producer.end(commit)] == [0, 0]
    await stable_at(wire, topic, 6)

    async def aborted(offset):
        result = await wire.fetch(topic, offset, isolation_level=1)
        return [(each.producer_id, each.first_offset) for each in result.aborted_transactions]

    assert await aborted(0) == await aborted(1) == [(producer.id, 0), (producer.id, 4)]
    assert await aborted(2) == [(producer.id, 4)]
    assert (await wire.fetch(topic)).aborted_transactions is None


async def test_ending_again_is_a_retry_only_with_the_same_outcome(producer):
    assert await producer.end(commit=True) == ErrorCode.INVALID_TXN_STATE
    await producer.write()
    for commit, code in (True, 0), (True, 0), (False, ErrorCode.INVALID_TXN_STATE):
        producer.epoch = 0
        assert await producer.end(commit) == code


async def test_only_kip_890_aborts_a_transaction_that_never_began(producer):
    expected = (0, 1) if producer.is_new else (ErrorCode.INVALID_TXN_STATE, 0)
    assert (await producer.end(commit=False), producer.epoch) == expected


async def test_a_successor_aborts_and_fences(producer, wire, topic):
    await producer.write()
    successor = Producer(wire, topic, producer.is_new, producer.name)
    assert await successor.start() == 0
    assert (successor.id, successor.epoch) == (producer.id, 2)
    await stable_at(wire, topic, 2)
    assert await producer.produce(12 if producer.is_new else 11) == ErrorCode.INVALID_PRODUCER_EPOCH
    codes = await producer.add(0), await producer.end(commit=True), await producer.start()
    assert set(codes) == {ErrorCode.PRODUCER_FENCED}


async def test_a_transaction_times_out(producer, wire, topic):
    await producer.start(timeout_ms=1000)
    assert await producer.write() == 0
    await stable_at(wire, topic, 2)
    assert await producer.produce(12 if producer.is_new else 11) == ErrorCode.INVALID_PRODUCER_EPOCH
    expected = ErrorCode.INVALID_TXN_STATE if producer.is_new else ErrorCode.PRODUCER_FENCED
    assert await producer.end(commit=True) == expected
    assert (await producer.start(), producer.epoch) == (0, 2)


async def test_an_epoch_bump_may_be_retried(producer):
    for _ in range(2):
        producer.epoch = 0
        assert (await producer.start(), producer.epoch) == (0, 1)
    assert await producer.start(timeout_ms=10**9) == ErrorCode.INVALID_TRANSACTION_TIMEOUT
    producer.id += 1
    assert await producer.start() == ErrorCode.PRODUCER_FENCED
    assert await producer.end(commit=False) == ErrorCode.INVALID_PRODUCER_ID_MAPPING


async def test_a_write_must_belong_to_the_transaction(wire, topic):
    producer = Producer(wire, topic, is_new=False)
    await producer.start()
    assert await producer.add(0, 9) == ErrorCode.OPERATION_NOT_ATTEMPTED
    assert await producer.produce(10) == ErrorCode.INVALID_TXN_STATE
    assert await producer.produce(11) == ErrorCode.TRANSACTION_ABORTABLE
    producer.sequence = 3
    assert await producer.produce(12) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


@pytest.mark.parametrize(("commit", "outcome"), [(True, 9), (False, 5)])
async def test_offsets_are_unstable_until_the_end(producer, wire, group, topic, commit, outcome):
    await wire.commit(group, topic, 5)
    stranger = {"member_id": "stranger", "generation_id_or_member_epoch": 1}
    assert await producer.send_offset(group, 7, **stranger) == ErrorCode.UNKNOWN_MEMBER_ID
    assert await producer.send_offset(group, 9) == 0
    assert (await wire.committed(group, topic)).committed_offset == 5
    unstable = await wire.committed(group, topic, require_stable=True)
    assert unstable.error_code == ErrorCode.UNSTABLE_OFFSET_COMMIT
    await producer.end(commit)

    async def stable():
        result = await wire.committed(group, topic, require_stable=True)
        return not result.error_code and result

    assert (await eventually(stable)).committed_offset == outcome


async def test_offsets_by_topic_id_have_errors_of_their_own(wire, group, topic):
    producer, topic_id = Producer(wire, topic, is_new=True), await wire.topic_id(topic)
    assert await producer.start() == 0
    assert await producer.send_offset(group, 1, b"1" * 16) == ErrorCode.UNKNOWN_TOPIC_ID
    member = {"member_id": "stranger", "generation_id_or_member_epoch": 1}
    assert await producer.send_offset(group, 1, topic_id, **member) == ErrorCode.GROUP_ID_NOT_FOUND
    assert await producer.send_offset(group, 1, topic_id) == 0
