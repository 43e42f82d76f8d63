"""Turns packed records into a v2 batch for the wire, and back again."""

import struct
from typing import Any

from . import checksum
from .batch import ATTRIBUTES_OFFSET, HEADER_SIZE, LOG_OVERHEAD, RecordBatch
from .compression import Codec, compress
from .loops import pack, produce, unpack

_LENGTH = struct.Struct(">8xi")
_LARGEST_BATCH = 2**31


def finish(buffer: pack.BatchBuffer) -> bytearray:
    """Take the bytes out of `buffer`, as a batch that lacks only its `seal`."""
    data, buffer.data = buffer.data, bytearray()
    produce.write_header(
        data, buffer.size, buffer.count, buffer.base_timestamp, buffer.max_timestamp
    )
    return data


def compressed(data: bytearray, codec: Codec) -> bytearray:
    """Return a compressed copy of a finished batch. Safe on any thread."""
    result = data[:HEADER_SIZE] + compress(codec, memoryview(data)[HEADER_SIZE:])
    _LENGTH.pack_into(result, 0, len(result) - LOG_OVERHEAD)
    result[ATTRIBUTES_OFFSET + 1] |= codec
    return result


def seal(
    data: bytearray,
    producer_id: int = -1,
    epoch: int = -1,
    sequence: int = -1,
    *,
    is_transactional: bool = False,
) -> None:
    """Number a finished batch and set its checksum. A batch may be sealed again."""
    produce.seal(data, (producer_id, epoch, sequence), is_transactional, checksum.load())


def read_back(data: bytearray) -> "list[unpack.ConsumerRecord[bytes, bytes]]":
    """Return the records of a finished batch, compressed or not."""
    batch = RecordBatch(memoryview(data))
    payload = batch.payload(False, _LARGEST_BATCH)
    return batch.reader(payload, "", 0, None, 0).take(batch.last_offset + 1)


def halves(data: bytearray) -> list[tuple[bytearray, int]]:
    """Split a finished batch of several records in two; each uncompressed, with its count."""
    records = read_back(data)
    middle = len(records) // 2
    return [(_repack(part), len(part)) for part in (records[:middle], records[middle:])]


def _repack(records: "list[unpack.ConsumerRecord[Any, Any]]") -> bytearray:
    packer = pack.Packer(pack.Handle, {}, 0)
    buffer = pack.BatchBuffer()
    for record in records:
        fields = record.value, record.key, record.timestamp, record.headers
        while packer.put(buffer, *fields, None) is None:
            buffer.grow(2 * len(buffer.data))
    return finish(buffer)
