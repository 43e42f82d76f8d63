"""A bare connection that sends one request at a time, and shorthand for the common requests."""

import asyncio
import contextlib
import itertools

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.framing import decode_response, encode_request
from aiokafkalite._protocol.messages import (
    fetch,
    find_coordinator,
    list_offsets,
    metadata,
    offset_commit,
    offset_fetch,
    produce,
)
from aiokafkalite._records.batch import read_batches
from tests.support import batches
from tests.support.streams import abort
from tests.support.waiting import eventually

# Real Kafka gives these for a moment after a topic, a coordinator or a transaction has changed.
PASSING = (
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.CONCURRENT_TRANSACTIONS,
)
# The sample batches are years old, so real Kafka would start new segments and delete old ones.
TIMELESS = {"retention.ms": -1, "segment.ms": 10**15}


def batch_of(count=1, **options):
    """A batch as a producer sends it."""
    return batches.batch(batches.numbered(range(count)), **options)


def sequenced(producer_id, epoch, sequence, count=1, **options):
    identity = {"producer_id": producer_id, "producer_epoch": epoch}
    return batch_of(count, base_sequence=sequence, **identity, **options)


def spans(result):
    """The first and last offset of each whole batch in a fetched partition."""
    return [(batch.base_offset, batch.last_offset) for batch in read_batches(result.records)]


def fetch_partition(offset, partition=0, partition_max_bytes=1 << 20, **fields):
    return fetch.FetchPartition(
        partition=partition, fetch_offset=offset, partition_max_bytes=partition_max_bytes, **fields
    )


def produce_request(topic, records, partition=0, acks=-1, **fields):
    data = produce.PartitionProduceData(index=partition, records=records)
    topics = [produce.TopicProduceData(name=topic, partition_data=[data])]
    return produce.ProduceRequest(acks=acks, timeout_ms=10_000, topic_data=topics, **fields)


class Wire:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self._correlation_ids = itertools.count(1)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, address):
        reader, writer = await asyncio.open_connection(*address.rsplit(":", 1))
        try:
            yield cls(reader, writer)
        finally:
            await abort(writer)

    def write(self, request, version=None):
        version = request.api.max_version if version is None else version
        self.writer.writelines(
            encode_request(request, version, next(self._correlation_ids), "wire")
        )
        return version

    async def send(self, request, version=None):
        version = self.write(request, version)
        async with asyncio.timeout(30):
            size = int.from_bytes(await self.reader.readexactly(4))
            frame = await self.reader.readexactly(size)
        return decode_response(request.api, version, memoryview(frame))

    async def settled(self, request, version=None, code=lambda response: response.error_code):
        """Send until the answer is not one that asks for a retry."""

        async def attempt():
            response = await self.send(request, version)
            return code(response) not in PASSING and response

        return await eventually(attempt)

    async def is_closed(self):
        with contextlib.suppress(ConnectionResetError):
            return await asyncio.wait_for(self.reader.read(1), 30) == b""
        return True

    async def metadata(self, *topics, version=None, create=False):
        wanted = [metadata.MetadataRequestTopic(name=name) for name in topics]
        request = metadata.MetadataRequest(topics=wanted, allow_auto_topic_creation=create)
        return await self.send(request, version)

    async def topic_id(self, topic):
        return (await self.metadata(topic)).topics[0].topic_id

    async def coordinator(self, key, key_type=0):
        request = find_coordinator.FindCoordinatorRequest(key=key, key_type=key_type)
        return (await self.settled(request, 3)).node_id

    async def produce(self, topic, records, partition=0, *, version=11, **fields):
        response = await self.send(produce_request(topic, records, partition, **fields), version)
        return response.responses[0].partition_responses[0]

    async def fetch_all(self, topic, *partitions, version=12, **fields):
        topic_id = await self.topic_id(topic) if version >= 13 else bytes(16)
        wanted = fetch.FetchTopic(topic=topic, topic_id=topic_id, partitions=list(partitions))
        request = fetch.FetchRequest(topics=[wanted] if partitions else [], **fields)
        return await self.send(request, version)

    async def fetch(self, topic, wanted=0, **fields):
        """Fetch one partition, given as a `FetchPartition` or as an offset in partition 0."""
        wanted = fetch_partition(wanted) if isinstance(wanted, int) else wanted
        return (await self.fetch_all(topic, wanted, **fields)).responses[0].partitions[0]

    async def list_offset(self, topic, timestamp, isolation_level=0, **fields):
        wanted = list_offsets.ListOffsetsPartition(timestamp=timestamp, **fields)
        topics = [list_offsets.ListOffsetsTopic(name=topic, partitions=[wanted])]
        request = list_offsets.ListOffsetsRequest(
            replica_id=-1, isolation_level=isolation_level, topics=topics
        )
        return (await self.send(request)).topics[0].partitions[0]

    async def commit(self, group, topic, offset, member="", epoch=-1, *, version=9, **fields):
        """Commit one offset, and return the error code."""
        wanted = offset_commit.OffsetCommitRequestPartition(committed_offset=offset, **fields)
        request = offset_commit.OffsetCommitRequest(
            group_id=group,
            member_id=member,
            generation_id_or_member_epoch=epoch,
            topics=[offset_commit.OffsetCommitRequestTopic(name=topic, partitions=[wanted])],
        )
        return (await self.send(request, version)).topics[0].partitions[0].error_code

    async def committed(self, group, topic, require_stable=False):
        wanted = [offset_fetch.OffsetFetchRequestTopics(name=topic, partition_indexes=[0])]
        groups = [offset_fetch.OffsetFetchRequestGroup(group_id=group, topics=wanted)]
        request = offset_fetch.OffsetFetchRequest(groups=groups, require_stable=require_stable)
        return (await self.send(request, 9)).groups[0].topics[0].partitions[0]
