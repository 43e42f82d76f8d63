"""What `poll_arrow` returns."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, final

from ..._optional import require
from ...types import OffsetAndMetadata, TopicPartition


def nanoarrow() -> Any:
    return require("nanoarrow", "arrow")


@cache
def schema() -> Any:
    """Large types have no limit of 2 GiB. Headers have the shape that Spark gives them."""
    arrow = nanoarrow()
    text, binary = arrow.large_string(nullable=False), arrow.large_binary()
    header = arrow.struct({"key": arrow.large_string(), "value": binary})
    columns = {
        "topic": text,
        "partition": arrow.int32(nullable=False),
        "offset": arrow.int64(nullable=False),
        "timestamp": arrow.timestamp("ms", "UTC"),
        "key": binary,
        "value": binary,
        "headers": arrow.large_list(header, nullable=False),
    }
    return arrow.c_schema(arrow.struct(columns, nullable=False))


def assemble(buffers: Sequence[bytearray], rows: int, headers: int) -> Any:
    """Give what `Columns.finish` returned to nanoarrow, which copies nothing."""
    build, unused = nanoarrow().c_array_from_buffers, iter(buffers)

    def array(kind: Any, length: int, count: int, *, has_nulls: bool, children: Any = ()) -> Any:
        own = [next(unused) or None for _ in range(has_nulls + count)]
        return build(kind, length, own if has_nulls else [None, *own], children=children)

    topic, partition, offset, timestamp, key, value, lists = schema().children
    columns = [
        array(topic, rows, 2, has_nulls=False),
        array(partition, rows, 1, has_nulls=False),
        array(offset, rows, 1, has_nulls=False),
        array(timestamp, rows, 1, has_nulls=True),
        array(key, rows, 2, has_nulls=True),
        array(value, rows, 2, has_nulls=True),
    ]
    ends, entry = next(unused), lists.child(0)
    names = array(entry.child(0), headers, 2, has_nulls=False)
    contents = array(entry.child(1), headers, 2, has_nulls=True)
    entries = build(entry, headers, [None], children=[names, contents])
    columns.append(build(lists, rows, [None, ends], children=[entries]))
    return build(schema(), rows, [None], children=columns)


class LastRow(NamedTuple):
    """A batch's last row of one partition. It has what a commit needs of a `ConsumerRecord`."""

    topic: str
    partition: int
    offset: int
    leader_epoch: int | None
    tenure: object

    @property
    def _tenure(self) -> object:
        return self.tenure


@final
class ArrowBatch:
    """Records as Arrow columns, for any library that speaks Arrow's PyCapsule interface.

    The columns are `topic`, `partition`, `offset`, `timestamp`, `key`, `value` and `headers`. A
    batch can be read any number of times, and given to `commit` or `send_offsets_to_transaction`.
    """

    __module__ = "aiokafkalite"
    __slots__ = ("_array", "_last_rows")

    def __init__(self, array: Any, last_rows: Iterable[LastRow]) -> None:
        self._array = array
        self._last_rows = tuple(last_rows)

    def __len__(self) -> int:
        return len(self._array)

    def next_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the offset after the last row of each partition: where to resume."""
        return {
            TopicPartition(topic, partition): OffsetAndMetadata(offset + 1, "", epoch)
            for topic, partition, offset, epoch, _ in self._last_rows
        }

    # The interface lets an exporter ignore the requested schema; the importer then casts.

    def __arrow_c_schema__(self) -> object:
        return schema().__arrow_c_schema__()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        capsules: tuple[object, object] = self._array.__arrow_c_array__()
        return capsules

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return nanoarrow().c_array_stream(self._array).__arrow_c_stream__()

    def _first_headers(self, count: int) -> list[list[tuple[str, bytes | None]]]:
        """Give telemetry the headers of up to `count` rows."""
        lists = self._array.child(schema().n_children - 1)
        if not len(lists.child(0)):
            return []
        rows = nanoarrow().Array(lists[: min(count, len(self))]).iter_py()
        return [[(header["key"], header["value"]) for header in row] for row in rows]

    def __repr__(self) -> str:
        return f"<ArrowBatch of {len(self)} records>"
