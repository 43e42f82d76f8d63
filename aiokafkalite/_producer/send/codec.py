"""Produce requests and replies, in few steps for each batch, since a producer handles so many.

The generated codec is the definition. It deals with every version and every reply that has no
short cut in `_records`, and tests compare the two.
"""

import struct
from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from ..._protocol.api import Api
from ..._protocol.framing import decode_response
from ..._protocol.messages import produce
from ..._protocol.primitives import Piece, Writer
from ..._records import loops

TopicKey: TypeAlias = str | bytes
"""What a version knows a topic by: its name, or its id."""

FIRST_VERSION_WITH_IDS = 13
_FIRST_FLEXIBLE_VERSION = 9
_SETTINGS = struct.Struct(">hi")
_Topics: TypeAlias = dict[TopicKey, list[tuple[int, Piece]]]


class RequestEncoder:
    """Writes the bodies of one producer's requests. The batches in them are not copies."""

    def __init__(self, transactional_id: str | None, acks: int, timeout_ms: int) -> None:
        self._transactional_id, self._acks, self._timeout_ms = transactional_id, acks, timeout_ms
        writer = Writer(flexible=True)
        writer.string(transactional_id)
        writer.pack(_SETTINGS, acks, timeout_ms)
        self._head = bytes(writer.buffer)

    def encode(self, version: int, topics: _Topics) -> list[Piece]:
        """`topics` has each topic's partitions, with a batch for each."""
        if version >= _FIRST_FLEXIBLE_VERSION:
            return loops.produce.encode_topics(self._head, topics)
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


class ProduceReply(msgspec.Struct):
    written: dict[TopicKey, dict[int, tuple[int, int]]]
    """The base offset and log append time of each batch, by topic and partition."""
    refused: dict[tuple[TopicKey, int], produce.PartitionProduceResponse]
    node_endpoints: Sequence[produce.NodeEndpoint]
    throttle_time_ms: int


def decode_reply(api: Api, version: int, frame: memoryview, max_elements: int) -> ProduceReply:
    """Decode a frame as `decode_response` does."""
    if version >= _FIRST_FLEXIBLE_VERSION and len(frame) <= max_elements:
        success = loops.produce.decode_success(frame, version >= FIRST_VERSION_WITH_IDS)
        if success is not None:
            return ProduceReply(success[0], {}, (), success[1])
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
