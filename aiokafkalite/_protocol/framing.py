"""The client's side of a frame: the size prefix and the headers around a message."""

import struct
from functools import lru_cache
from typing import Any, Final

from aiokafkalite._protocol.api import Api, Request
from aiokafkalite._protocol.primitives import INT16, INT32, MAX_ELEMENTS, Piece, Reader, Writer
from aiokafkalite.errors import ProtocolError

API_VERSIONS_KEY: Final = 18
_UNSUPPORTED_VERSION: Final = INT16.pack(35)
_SIZE_AND_HEADER: Final = struct.Struct(">ihhi")


def encode_request(
    request: Request[Any], version: int, correlation_id: int, client_id: str | None
) -> list[Piece]:
    """Return the bytes to send, size prefix included. Large batches in them are not copies.

    Raises `ValueError` if a field holds what its wire type cannot.
    """
    api = request.api
    pieces: list[Piece] = []
    writer = Writer(flexible=api.is_flexible(version), pieces=pieces)
    head = writer.buffer
    writer.pack(_SIZE_AND_HEADER, 0, api.key, version, correlation_id)
    head += _rest_of_header(api, version, client_id)
    api.encode_request(writer, request, version)
    pieces.append(writer.buffer)
    INT32.pack_into(head, 0, sum(map(len, pieces)) - INT32.size)
    return pieces


def request_header(
    api: Api, version: int, correlation_id: int, client_id: str | None, body_size: int
) -> bytes:
    """Return what goes before a body that is encoded already, size prefix included."""
    rest = _rest_of_header(api, version, client_id)
    size = _SIZE_AND_HEADER.size - INT32.size + len(rest) + body_size
    return _SIZE_AND_HEADER.pack(size, api.key, version, correlation_id) + rest


@lru_cache(64)
def _rest_of_header(api: Api, version: int, client_id: str | None) -> bytes:
    # The client id keeps its int16 length even in a flexible header.
    writer = Writer(flexible=False)
    writer.string(client_id)
    writer.flexible = api.is_flexible(version)
    writer.tags()
    return bytes(writer.buffer)


def decode_response(
    api: Api, version: int, frame: memoryview, max_elements: int = MAX_ELEMENTS
) -> Any:
    """Decode a frame that starts at its correlation id, or raise `ProtocolError`.

    Records in the result are views of `frame`, so its memory must not be reused.
    """
    # A broker that does not know our ApiVersions version says so in a version 0 body (KIP-511).
    if api.key == API_VERSIONS_KEY and frame[4:6] == _UNSUPPORTED_VERSION:
        try:
            return _decode_response(api, 0, frame, max_elements)
        except ProtocolError:
            # librdkafka's mock cluster writes a body of no version. The code is all that we need.
            return _decode_response(api, 0, memoryview(bytes(frame[:6]) + bytes(4)), max_elements)
    return _decode_response(api, version, frame, max_elements)


def _decode_response(api: Api, version: int, frame: memoryview, max_elements: int) -> Any:
    reader = Reader(frame, api.is_flexible(version), max_elements)
    reader.unpack(INT32)
    # The header of an ApiVersions response never has tags, so that any client can read it.
    if api.key != API_VERSIONS_KEY:
        reader.tags()
    return api.decode_response(reader, version)
