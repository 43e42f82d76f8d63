"""No client at all: bare asyncio with requests made beforehand, for a cluster of one broker.

It copies and checksums the bytes of each request or reply, and does nothing else. Its records have
no Python objects and no sequence numbers.
"""

import asyncio
import itertools
from collections import deque

import crc32c
import msgspec

from aiokafkalite._protocol.framing import decode_response, encode_request
from aiokafkalite._protocol.messages import fetch
from aiokafkalite._protocol.messages import produce as messages
from aiokafkalite._records import writer
from aiokafkalite._records.batch import read_batches
from aiokafkalite._records.loops import pack
from benchmarks import workloads
from benchmarks.orders import Order

_VERSION = 8
_FETCH_VERSION = 11
_IN_FLIGHT = 5
_REQUEST_BYTES = 2**20


def _request(job, count):
    """The frame of a request with `count` records, spread over as few batches as hold them."""
    packer, batches = pack.Packer(pack.Handle, {}, 0), []
    for key, value in itertools.islice(workloads.records(job.workload), count):
        while not batches or packer.put(batches[-1], value, key, None, None, None) is None:
            batches.append(pack.BatchBuffer())
            batches[-1].grow(workloads.BATCH_SIZE)
    topic = messages.TopicProduceData(name=job.topic)
    for index, data in enumerate(map(writer.finish, batches)):
        writer.seal(data)
        topic.partition_data.append(messages.PartitionProduceData(index=index, records=data))
    request = messages.ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=[topic])
    return b"".join(encode_request(request, _VERSION, 0, "floor"))


class _Connection(asyncio.Protocol):
    def __init__(self):
        self._on_replies, self._received = deque(), b""
        self._copy = memoryview(bytearray(2 * _REQUEST_BYTES))

    def connection_made(self, transport):
        self.transport = transport

    def send(self, frame, futures):
        self._copy[: len(frame)] = frame
        crc32c.crc32c(frame)
        self.transport.write(frame)
        self._on_replies.append(futures)

    def ask(self, frame):
        future = asyncio.get_running_loop().create_future()
        self.send(frame, [future])
        return future

    def data_received(self, data):
        self._received += data
        while len(self._received) >= (end := 4 + int.from_bytes(self._received[:4])):
            self._received = self._received[end:]
            for future in self._on_replies.popleft():
                future.set_result(None)


async def _connect(job):
    host, _, port = job.servers.rpartition(":")
    _, connection = await asyncio.get_running_loop().create_connection(_Connection, host, int(port))
    await connection.ask(_request(job, 1))
    return connection


async def produce(job, meter):
    connection, replies = await _connect(job), deque()
    each = _REQUEST_BYTES // (job.workload.size + 30)
    full, rest = divmod(job.workload.count, each)
    frames = [_request(job, each)] * full + ([_request(job, rest)] if rest else [])
    meter.start()
    for frame in frames:
        if len(replies) == _IN_FLIGHT:
            await replies.popleft()
        replies.append(connection.ask(frame))
    await replies[-1]
    meter.stop()
    connection.transport.close()


async def acknowledge(job, meter):
    connection, loop, tasks = await _connect(job), asyncio.get_running_loop(), job.workload.tasks
    frames = {count: _request(job, count) for count in {tasks, job.workload.count % tasks} - {0}}
    waiting, left = [], job.workload.count

    def send_and_wait(_key, _value):
        nonlocal waiting, left
        future, left = loop.create_future(), left - 1
        waiting.append(future)
        if len(waiting) == tasks or not left:
            connection.send(frames[len(waiting)], waiting)
            waiting = []
        return future

    await meter.time_acknowledgements(send_and_wait)
    connection.transport.close()


class _Fetches(asyncio.BufferedProtocol):
    """Receives every reply into the same memory."""

    def __init__(self, size):
        self._buffer, self._filled = memoryview(bytearray(size)), 0

    def connection_made(self, transport):
        self.transport = transport

    def ask(self, frame):
        self._filled, self._reply = 0, asyncio.get_running_loop().create_future()
        self.transport.write(frame)
        return self._reply

    def get_buffer(self, _hint):
        return self._buffer[self._filled :]

    def buffer_updated(self, count):
        self._filled += count
        if self._filled == 4 + int.from_bytes(self._buffer[:4]):
            self._reply.set_result(self._buffer[4 : self._filled])


async def _fetch_requests(job, connection):
    """Read the topic once, to learn the frames that read all of it."""
    frames, offsets = [], [0] * job.workload.partitions
    while sum(offsets) < job.workload.count:
        wanted = [
            fetch.FetchPartition(
                partition=index, fetch_offset=offset, partition_max_bytes=_REQUEST_BYTES
            )
            for index, offset in enumerate(offsets)
        ]
        request = fetch.FetchRequest(topics=[fetch.FetchTopic(topic=job.topic, partitions=wanted)])
        frames.append(b"".join(encode_request(request, _FETCH_VERSION, 0, "floor")))
        response = decode_response(request.api, _FETCH_VERSION, await connection.ask(frames[-1]))
        for data in response.responses[0].partitions:
            if data.error_code:
                raise SystemExit(f"A fetch failed with the code {data.error_code}")
            for batch in read_batches(data.records):
                offsets[data.partition_index] = batch.last_offset + 1
    return frames


async def poll(job, meter):
    host, _, port = job.servers.rpartition(":")
    connection = _Fetches((job.workload.partitions + 1) * _REQUEST_BYTES)
    await asyncio.get_running_loop().create_connection(lambda: connection, host, int(port))
    frames, copy = await _fetch_requests(job, connection), memoryview(bytearray(_REQUEST_BYTES))
    meter.start()
    for frame in frames:
        reply = await connection.ask(frame)
        for start in range(0, len(reply), _REQUEST_BYTES):
            piece = reply[start : start + _REQUEST_BYTES]
            crc32c.crc32c(piece)
            copy[: len(piece)] = piece
    meter.stop()
    connection.transport.close()


async def process_typed(job, meter):
    """Bare tasks that decode and suspend, with no broker."""
    values = iter([msgspec.json.encode(order) for _, order in workloads.records(job.workload)])
    count, size, decode = 0, 0, msgspec.json.Decoder(Order).decode

    async def handler(order):
        nonlocal count, size
        await asyncio.sleep(0)
        count, size = count + 1, size + len(order.product)

    async def work():
        for value in values:
            await handler(decode(value))

    meter.start()
    await asyncio.gather(*(work() for _ in range(job.workload.tasks)))
    meter.stop_reading(count, size)
