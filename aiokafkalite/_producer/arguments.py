"""Checks the arguments of the producer's calls, and turns them into plain types."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, SupportsIndex, TypeAlias

from .._records.arrow.batch import ArrowBatch
from .._records.public import ConsumerRecord
from .._serialization import Headers
from ..errors import ArgumentError, ArgumentTypeError, InvalidPartitionError
from ..types import GroupMetadata, OffsetAndMetadata, TopicPartition

Data: TypeAlias = bytes | bytearray | memoryview | str
HeadersLike: TypeAlias = Mapping[str, Data | None] | Iterable[tuple[str, Data | None]]
ToCommit: TypeAlias = (
    "Mapping[TopicPartition, int | OffsetAndMetadata]"
    " | ConsumerRecord[Any, Any] | Iterable[ConsumerRecord[Any, Any]] | ArrowBatch"
)


class _ArrowArray(Protocol):
    def __arrow_c_array__(self) -> object: ...


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


ArrowTable: TypeAlias = _ArrowArray | _ArrowStream


def plain_bytes(item: Any, what: str, advice: str = "") -> bytes | None:
    """Return an immutable copy, so that the caller may reuse a buffer while the record waits."""
    if item is None or type(item) is bytes:
        return item
    if isinstance(item, str):
        try:
            return item.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{what} cannot be encoded as UTF-8: {error.reason}") from None
    try:
        return memoryview(item).tobytes()
    except TypeError:
        raise ArgumentTypeError(
            f"{what} must be bytes, str or None, not {type(item).__name__}{advice}"
        ) from None


def plain_headers(headers: Any) -> Headers:
    if headers is None:
        return ()
    kind = type(headers)
    pairs: tuple[Any, ...] = tuple(headers if kind is tuple or kind is list else _pairs(headers))
    for pair in pairs:
        if type(pair) is tuple and len(pair) == 2:
            name, value = pair
            if type(value) is bytes and type(name) is str and name.isascii():
                continue
        return tuple(map(_plain_header, pairs))
    return pairs


def _pairs(headers: object) -> Iterable[object]:
    if type(headers) is dict or isinstance(headers, Mapping):
        return headers.items()
    if isinstance(headers, Data) or not isinstance(headers, Iterable):
        raise ArgumentTypeError(
            f"headers must be a mapping or (name, value) pairs, not {type(headers).__name__}"
        )
    return headers


def _plain_header(pair: object) -> tuple[str, bytes | None]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ArgumentTypeError("Each header must be a (name, value) pair")
    name, value = pair
    if not isinstance(name, str):
        raise ArgumentTypeError(f"A header's name must be a str, not {type(name).__name__}")
    if type(name) is not str or not name.isascii():
        name = (plain_bytes(name, "A header's name") or b"").decode()
    return name, value if type(value) is bytes else plain_bytes(value, f"Header {name[:100]!r}")


def plain_int(number: object, what: str) -> int:
    if isinstance(number, bool) or not isinstance(number, int | SupportsIndex):
        raise ArgumentTypeError(f"{what} must be an int, not {type(number).__name__}")
    return operator.index(number)


def plain_timestamp(timestamp: object) -> int:
    milliseconds = plain_int(timestamp, "timestamp_ms")
    if not 0 <= milliseconds < 2**63:
        raise ArgumentError(f"timestamp_ms must be from 0 to 2**63 - 1, not {milliseconds}")
    return milliseconds


def invalid_partition(lead: str, topic: str, count: int) -> InvalidPartitionError:
    return InvalidPartitionError(f"{lead}, but topic {topic!r} has partitions 0 to {count - 1}")


def listed(items: Iterable[Any], what: str) -> list[Any]:
    # Each of these can be iterated, but whoever passes one means a single record.
    if isinstance(items, Data | Mapping) or not isinstance(items, Iterable):
        raise ArgumentTypeError(
            f"{what} must be a list or another iterable of {what}, one for each record, not "
            f"{type(items).__name__}"
        )
    return list(items)


def one_for_each(items: Iterable[Any], what: str, count: int) -> list[Any]:
    """List an argument of `send_many` that has an entry for each of `count` values."""
    entries = listed(items, what)
    if len(entries) != count:
        raise ArgumentError(f"There are {len(entries)} {what} for {count} values")
    return entries


def check_group(group: object) -> None:
    if not isinstance(group, GroupMetadata):
        raise ArgumentTypeError(
            f"group_metadata must be what consumer.group_metadata() returns, not {group!r:.100}"
        )
    texts = group.group_id, group.member_id, group.group_instance_id or ""
    are_texts = all(isinstance(text, str) and len(text) < 2**13 for text in texts)
    generation = group.generation_id
    if not (are_texts and texts[0] and type(generation) is int and -1 <= generation < 2**31):
        raise ArgumentError(f"{group!r:.200} describes no consumer group")
