"""How an Arrow array lies in memory, as the loops need to know it."""

from enum import IntEnum
from typing import NamedTuple, TypeAlias

Bytes: TypeAlias = bytes | memoryview


class Layout(IntEnum):
    """What a column's `slots` hold for each row."""

    NULL = 0
    """Nothing: every row is null."""
    SIGNED = 1
    UNSIGNED = 2
    FIXED = 3
    """The bytes themselves."""
    RANGES = 4
    """Where its bytes begin in `data[0]`, or its entries in the children. One more slot follows."""
    VIEWS = 5
    """A length, and then up to twelve bytes or their place in `data`."""
    STRUCT = 6
    """Nothing: the children have the fields."""


class Column(NamedTuple):
    """Nothing in it is trusted: the loops check every size, offset and index."""

    layout: Layout
    length: int
    offset: int = 0
    """The slot, and the bit of `validity`, that belong to the first row."""
    width: int = 0
    """The bytes in a slot."""
    validity: Bytes = b""
    """A bit for each slot, which is clear for a null. It is empty if there are no nulls."""
    slots: Bytes = b""
    data: tuple[Bytes, ...] = ()
    children: tuple["Column", ...] = ()
    """A list's entries, a struct's fields, or the dictionary that the integers are indexes of."""


class ColumnError(ValueError):
    """Its arguments are a column's name, a row, and what is wrong there."""


DAMAGED = "points outside its buffers"
NULL_HEADER = "has a null header, or a header with a null name"
BAD_TIME = "is before 1970, or too large"
BAD_PARTITION = "is negative, or too large"
