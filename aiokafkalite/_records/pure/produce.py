"""The producer's steps for each batch on the wire, in Python. `compiled/produce.pyx` is its twin.

Requests and replies are those of Produce's flexible versions, from 9 on. A topic's key is its name
as a str, or its id as bytes.
"""

import struct
from collections.abc import Callable
from typing import Any

# A batch's layout, as in `batch.py`. That module imports the loops, so this one cannot import it.
HEADER = struct.Struct(">qiibIhiqqqhii")
MAGIC = 2
LOG_OVERHEAD = 12
CRC_OFFSET = 17
ATTRIBUTES_OFFSET = 21
TRANSACTIONAL_FLAG = 0x10

_CRC = struct.Struct(">I")
_INDEX = struct.Struct(">i")
_PRODUCER = struct.Struct(">qhi")
_PRODUCER_OFFSET = 43
# The index, error code, base offset, append time and log start offset, and then what follows them
# in the answer for a batch that was written: no record errors, no message and no tags.
_WRITTEN = struct.Struct(">ihqq8x3s")
_NO_DETAILS = b"\x01\x00\x00"
_ENDING = struct.Struct(">iB")


def write_header(data: bytearray, size: int, count: int, first_time: int, last_time: int) -> None:
    """Cut a batch to `size`, and give it a header that lacks only its `seal`."""
    del data[size:]
    prefix = 0, size - LOG_OVERHEAD, -1, MAGIC, 0
    HEADER.pack_into(data, 0, *prefix, 0, count - 1, first_time, last_time, -1, -1, -1, count)


def seal(
    data: bytearray,
    stamp: tuple[int, int, int],
    is_transactional: bool,
    crc32c: Callable[[memoryview], int],
) -> None:
    """Give a batch its producer id, epoch and sequence, and then its checksum."""
    if is_transactional:
        data[ATTRIBUTES_OFFSET + 1] |= TRANSACTIONAL_FLAG
    _PRODUCER.pack_into(data, _PRODUCER_OFFSET, *stamp)
    _CRC.pack_into(data, CRC_OFFSET, crc32c(memoryview(data)[ATTRIBUTES_OFFSET:]))


def encode_topics(head: bytes, topics: dict[Any, list[tuple[int, Any]]]) -> list[Any]:
    """Return the pieces of a request's body, given what comes before its topics.

    `topics` has the partitions and batches for each key. The batches are not copied.
    """
    pieces: list[Any] = []
    between = head + _length(len(topics))
    for key, batches in topics.items():
        if isinstance(key, str):
            key = key.encode()
            between += _length(len(key))
        between += key + _length(len(batches))
        for index, data in batches:
            pieces += between + _INDEX.pack(index) + _length(len(data)), data
            between = b"\x00"  # Every struct ends in the number of its tags.
        between += b"\x00"
    pieces.append(between + b"\x00")
    return pieces


def _length(length: int) -> bytes:
    rest, encoded = length + 1, b""
    while rest > 0x7F:
        encoded += (rest & 0x7F | 0x80).to_bytes()
        rest >>= 7
    return encoded + rest.to_bytes()


def decode_success(
    frame: memoryview, has_ids: bool
) -> tuple[dict[Any, dict[int, tuple[int, int]]], int] | None:
    """Read a reply, from its correlation id on, in which every batch was written.

    Return each base offset and append time, by key and partition, and the throttle time. Any other
    reply gives None, as does one that is damaged, is tagged or has a length of three bytes.
    """
    written: dict[Any, dict[int, tuple[int, int]]] = {}
    try:
        topics, at = _read_length(frame, 5)
        if frame[4] or topics < 0:
            return None
        for _ in range(topics):
            size, at = (16, at) if has_ids else _read_length(frame, at)
            if size < 0:
                return None
            raw = frame[at : at + size].tobytes()
            key = raw if has_ids else raw.decode()
            count, at = _read_length(frame, at + size)
            end = at + count * _WRITTEN.size
            if count < 0 or frame[end] or key in written:
                return None
            answers = written[key] = {}
            for index, code, offset, time, details in _WRITTEN.iter_unpack(frame[at:end]):
                if code or details != _NO_DETAILS:
                    return None
                answers[index] = offset, time
            at = end + 1
        throttle_time_ms, tags = _ENDING.unpack_from(frame, at)
    except (IndexError, struct.error, UnicodeDecodeError):
        return None
    return None if tags else (written, throttle_time_ms)


def _read_length(frame: memoryview, at: int) -> tuple[int, int]:
    if (low := frame[at]) < 0x80:
        return low - 1, at + 1
    high = frame[at + 1]
    return (low & 0x7F | high << 7) - 1 if high < 0x80 else -1, at + 2
