"""Produce requests and replies, in few steps for each batch, since a producer handles so many.

The generated codec is the definition. It deals with every version and every reply that has no
short cut here, and tests compare the two.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from aiokafkalite._protocol.api import Api
from aiokafkalite._protocol.framing import decode_response
from aiokafkalite._protocol.messages import produce
from aiokafkalite._protocol.primitives import Piece, Writer

TopicKey: TypeAlias = str | bytes
"""What a version knows a topic by: its name, or its id."""

FIRST_VERSION_WITH_IDS = 13
_FIRST_FLEXIBLE_VERSION = 9
_SETTINGS = struct.Struct(">hi")
_INDEX_AND_SHORT_LENGTH = struct.Struct(">iB")
_INDEX_AND_LENGTH = struct.Struct(">iBB")
_INDEX = struct.Struct(">i")
# The index, error code, base offset, append time and log start offset, and then what follows them
# in the answer for a batch that was written: no record errors, no message and no tags.
_WRITTEN = struct.Struct(">ihqq8x3s")
_NO_DETAILS = b"\x01\x00\x00"
_ENDING = struct.Struct(">iB")


class RequestEncoder:
    """Writes the bodies of one producer's requests. The batches in them are not copies."""

    def __init__(self, transactional_id: str | None, acks: int, timeout_ms: int) -> None:
        self._transactional_id, self._acks, self._timeout_ms = transactional_id, acks, timeout_ms
        writer = Writer(flexible=True)
        writer.string(transactional_id)
        writer.pack(_SETTINGS, acks, timeout_ms)
        self._head = bytes(writer.buffer)

    def encode(
        self, version: int, topics: Mapping[TopicKey, Sequence[tuple[int, Piece]]]
    ) -> list[Piece]:
        """`topics` has each topic's partitions, with a batch for each."""
        if version < _FIRST_FLEXIBLE_VERSION:
            return self._encode_older(version, topics)
        pieces: list[Piece] = []
        between = self._head + _length(len(topics))
        for key, batches in topics.items():
            if isinstance(key, str):
                key = key.encode()
                between += _length(len(key))
            between += key + _length(len(batches))
            for index, data in batches:
                size = len(data) + 1
                if size < 0x80:
                    between += _INDEX_AND_SHORT_LENGTH.pack(index, size)
                elif size < 0x4000:
                    between += _INDEX_AND_LENGTH.pack(index, size & 0x7F | 0x80, size >> 7)
                else:
                    between += _INDEX.pack(index) + _length(size - 1)
                pieces += between, data
                between = b"\x00"  # Every struct ends in the number of its tags.
            between += b"\x00"
        pieces.append(between + b"\x00")
        return pieces

    def _encode_older(
        self, version: int, topics: Mapping[TopicKey, Sequence[tuple[int, Piece]]]
    ) -> list[Piece]:
        request = produce.ProduceRequest(
            transactional_id=self._transactional_id, acks=self._acks, timeout_ms=self._timeout_ms
        )
        for name, batches in topics.items():
            data = [produce.PartitionProduceData(index=i, records=each) for i, each in batches]
            request.topic_data.append(produce.TopicProduceData(name=str(name), partition_data=data))
        pieces: list[Piece] = []
        writer = Writer(flexible=False, pieces=pieces)
        produce.write_produce_request(writer, request, version)
        return [*pieces, writer.buffer]


def _length(length: int) -> bytes:
    rest, encoded = length + 1, b""
    while rest > 0x7F:
        encoded += (rest & 0x7F | 0x80).to_bytes()
        rest >>= 7
    return encoded + rest.to_bytes()


@dataclass(slots=True)
class ProduceReply:
    written: dict[TopicKey, dict[int, tuple[int, int]]]
    """The base offset and log append time of each batch, by topic and partition."""
    refused: dict[tuple[TopicKey, int], produce.PartitionProduceResponse]
    node_endpoints: Sequence[produce.NodeEndpoint]
    throttle_time_ms: int


def decode_reply(api: Api, version: int, frame: memoryview, max_elements: int) -> ProduceReply:
    """Decode a frame as `decode_response` does."""
    if version >= _FIRST_FLEXIBLE_VERSION and len(frame) <= max_elements:
        try:
            if (reply := _decode_success(version, frame)) is not None:
                return reply
        except (IndexError, struct.error, UnicodeDecodeError):
            pass  # The generated codec says what is wrong with it.
    response: produce.ProduceResponse = decode_response(api, version, frame, max_elements)
    reply = ProduceReply({}, {}, response.node_endpoints, response.throttle_time_ms)
    for topic in response.responses:
        key = topic.topic_id if version >= FIRST_VERSION_WITH_IDS else topic.name
        written = reply.written.setdefault(key, {})
        for each in topic.partition_responses:
            if each.error_code:
                reply.refused[key, each.index] = each
            else:
                written[each.index] = each.base_offset, each.log_append_time_ms
    return reply


def _decode_success(version: int, frame: memoryview) -> ProduceReply | None:
    """Read a reply in which every batch was written and nothing is tagged, or return None."""
    written: dict[TopicKey, dict[int, tuple[int, int]]] = {}
    topics, at = _read_length(frame, 5)
    if frame[4] or topics < 0:
        return None
    for _ in range(topics):
        key: TopicKey
        if version >= FIRST_VERSION_WITH_IDS:
            key, at = frame[at : at + 16].tobytes(), at + 16
        else:
            size, at = _read_length(frame, at)
            if size < 0:
                return None
            key, at = str(frame[at : at + size], "utf-8"), at + size
        count, at = _read_length(frame, at)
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
    return None if tags else ProduceReply(written, {}, (), throttle_time_ms)


def _read_length(frame: memoryview, at: int) -> tuple[int, int]:
    """Return a length and where it ends. It is negative if null, or longer than two bytes."""
    if (low := frame[at]) < 0x80:
        return low - 1, at + 1
    high = frame[at + 1]
    return (low & 0x7F | high << 7) - 1 if high < 0x80 else -1, at + 2
