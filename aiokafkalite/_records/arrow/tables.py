"""Checks the table that `send_arrow` is given, and describes its chunks for the loops."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import ArgumentError, ArgumentTypeError
from .batch import nanoarrow
from .layout import DAMAGED, Column, ColumnError, Layout
from .loops import from_columns

# Types go by their format strings in Arrow's C data interface.
_NULL, _STRUCT, _FIXED = "n", "+s", "w:"
_TEXT = {"u": (Layout.RANGES, 4), "U": (Layout.RANGES, 8), "vu": (Layout.VIEWS, 16)}
_BINARY = {"z": (Layout.RANGES, 4), "Z": (Layout.RANGES, 8), "vz": (Layout.VIEWS, 16)}
_LISTS = {"+l": (Layout.RANGES, 4), "+L": (Layout.RANGES, 8), "+m": (Layout.RANGES, 4)}
_INTEGERS = {
    code: (Layout.SIGNED if code.islower() else Layout.UNSIGNED, 2 ** (index // 2))
    for index, code in enumerate("cCsSiIlL")
}
_SCALES = {"tss:": (1000, 1), "tsm:": (1, 1), "tsu:": (1, 1000), "tsn:": (1, 1_000_000)}
_LAYOUTS = _TEXT | _BINARY | _LISTS | _INTEGERS | {_STRUCT: (Layout.STRUCT, 0)}
_ABSENT = Column(Layout.NULL, 0)


def _values(kind: Any) -> Any:
    return kind if kind.dictionary is None else kind.dictionary


def _is_text(kind: Any) -> bool:
    return _values(kind).format in _TEXT


def _is_bytes(kind: Any) -> bool:
    code = _values(kind).format
    return code in _TEXT or code in _BINARY or code == _NULL or code.startswith(_FIXED)


def _is_integer(kind: Any) -> bool:
    return kind.format in _INTEGERS and kind.dictionary is None


def _is_time(kind: Any) -> bool:
    return kind.format[:4] in _SCALES or _is_integer(kind)


def _has_no_entries(kind: Any) -> bool:
    """Lists that are all empty get this type when nobody says what they are lists of."""
    return kind.format in _LISTS and kind.child(0).format == _NULL


def _is_headers(kind: Any) -> bool:
    if kind.format not in _LISTS or (entry := kind.child(0)).format != _STRUCT:
        return _has_no_entries(kind)
    fields = _header_fields(entry)
    return len(fields) == 2 and _is_text(fields[0][1]) and _is_bytes(fields[1][1])


def _header_fields(entry: Any) -> list[tuple[int, Any]]:
    """The name comes first, unless the first field is called "value"."""
    return sorted(enumerate(entry.children), key=lambda field: field[1].name == "value")


_COLUMNS = {
    "value": (_is_bytes, "binary or string"),
    "key": (_is_bytes, "binary or string"),
    "partition": (_is_integer, "an integer"),
    "timestamp": (_is_time, "a timestamp, or an integer of milliseconds"),
    "headers": (_is_headers, "a map, or a list of structs, of a string and a binary or string"),
}


class Table:
    """An Arrow array or stream of structs. Making it checks the columns' names and types."""

    def __init__(self, table: object) -> None:
        arrow = nanoarrow()
        if hasattr(table, "__arrow_c_stream__"):
            self._arrays = arrow.c_array_stream(table)
            schema = self._arrays.get_schema()
        elif hasattr(table, "__arrow_c_array__"):
            # nanoarrow 0.9 would make a stream of it too, but crashes on views as it does so.
            self._arrays = [arrow.c_array(table)]
            schema = self._arrays[0].schema
        else:
            raise ArgumentTypeError(
                f"table must be an Arrow table, batch or stream, not {type(table).__name__}. For "
                "Python's own objects, use send_many"
            )
        if schema.format != _STRUCT:
            raise ArgumentTypeError(
                f"table is a single column of {_spelled(schema)}: put it in a table, as 'value'"
            )
        names = [kind.name for kind in schema.children]
        _check_names(names)
        self._kinds: dict[str, tuple[int, Any]] = {}
        for name, (is_right, wanted) in _COLUMNS.items():
            if name in names and (kind := schema.child(names.index(name))).format != _NULL:
                if not is_right(kind):
                    raise ArgumentTypeError(
                        f"Column {name!r} must be {wanted}, not {_spelled(kind)}: cast or encode it"
                    )
                self._kinds[name] = names.index(name), kind

    def is_text(self, name: str) -> bool:
        return name in self._kinds and _is_text(self._kinds[name][1])

    def chunks(
        self, dropped: Sequence[bytes], added: Sequence[tuple[bytes, bytes]]
    ) -> Iterator["Chunk"]:
        """Read the stream, a chunk at a time. For the arguments, see `Rows`."""
        unit = self._kinds["timestamp"][1].format[:4] if "timestamp" in self._kinds else ""
        first = 0
        for array in self._arrays:
            if not array.length:
                continue
            # A count of -1 is unknown, and a view works it out.
            if array.null_count and array.buffers[0] and array.view().null_count:
                raise ArgumentError("table has null rows. For a tombstone, make only 'value' null")
            columns = [self._column(name, array, first) for name in _COLUMNS]
            yield Chunk(array, first, columns, (_SCALES.get(unit, (1, 1)), dropped, added))
            first += array.length

    def _column(self, name: str, array: Any, first: int) -> Column:
        if name not in self._kinds:
            return _ABSENT
        index, kind = self._kinds[name]
        if _has_no_entries(kind) and not array.child(index).child(0).length:
            return _ABSENT
        try:
            # Only the columns that are sent are looked at, so the others may have any type.
            return _within(_describe(kind, array.child(index).view()), array)
        except (RuntimeError, ValueError) as error:
            raise ArgumentError(
                f"Column {name!r} cannot be read from row {first} on: {error}. Cast any part of it "
                "that has the null type"
            ) from error


class Chunk:
    """Rows that lie together in memory. `first` is the number of the first in the whole table."""

    def __init__(self, array: Any, first: int, columns: list[Column], options: Any) -> None:
        self._array = array  # It owns the buffers.
        self.first = first
        self.length: int = array.length
        self._arguments: list[Any] = [*columns, *options]

    def rows(self, partitions: memoryview | None = None) -> "from_columns.Rows":
        """Return the loop over the rows. `partitions` are int32s to use in place of the column."""
        arguments = self._arguments.copy()
        if partitions is not None:
            arguments[2] = Column(Layout.SIGNED, self.length, 0, 4, slots=partitions.cast("B"))
        return from_columns.Rows(*arguments)

    def explain(self, error: ColumnError) -> ArgumentError:
        name, row, fault = error.args
        return ArgumentError(f"Column {name!r} {fault} in row {self.first + row}")


def _check_names(names: list[str]) -> None:
    if "value" not in names:
        raise ArgumentError(f"table needs a column named 'value', and has {names!r:.300}")
    for name in _COLUMNS:
        if names.count(name) > 1:
            raise ArgumentError(f"table has more than one column named {name!r}")
    absent = [name for name in _COLUMNS if name not in names]
    for name in names:
        if meant := difflib.get_close_matches((name or "").lower(), absent, 1, 0.8):
            raise ArgumentError(
                f"Column {name!r} would not be sent. Rename it to {meant[0]!r}, or drop it"
            )


def _spelled(kind: Any) -> str:
    return repr(nanoarrow().Schema(kind)).removeprefix("<Schema> ")[:200]


def _within(field: Column, parent: Any) -> Column:
    """A slice of a struct leaves its fields whole, so its offset applies on top of theirs."""
    if field.layout is Layout.NULL:
        return field
    if not 0 <= parent.offset <= field.length - parent.length:
        raise ValueError(f"it {DAMAGED}")
    return field._replace(offset=field.offset + parent.offset, length=parent.length)


def _describe(kind: Any, view: Any) -> Column:
    code = kind.format
    if code == _NULL:
        return Column(Layout.NULL, view.length)
    if code.startswith(_FIXED):
        layout, width = Layout.FIXED, int(code.removeprefix(_FIXED))
    else:
        layout, width = _LAYOUTS.get(code, (Layout.SIGNED, 8))  # The rest are timestamps.
    buffers = [memoryview(each).cast("B") if each.size_bytes else b"" for each in view.buffers]
    if layout is Layout.VIEWS:
        buffers.pop()  # The last holds the sizes of those before it.
    children: tuple[Column, ...] = ()
    if kind.dictionary is not None:
        children = (_describe(kind.dictionary, view.dictionary),)
    elif code in _LISTS:
        children = (_describe(kind.child(0), view.child(0)),)
    elif code == _STRUCT:
        fields = _header_fields(kind)
        children = tuple(_within(_describe(each, view.child(at)), view) for at, each in fields)
    validity, slots, *data = buffers if layout is not Layout.STRUCT else (buffers[0], b"")
    return Column(layout, view.length, view.offset, width, validity, slots, tuple(data), children)
