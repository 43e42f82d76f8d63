"""The wire types that the generated codecs are built from.

In a flexible version (KIP-482) a length is an unsigned varint of the length plus one, and every
struct ends in tagged fields. `Reader` and `Writer` hide that difference from the codecs.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeAlias, TypeVar

from aiokafkalite.errors import ProtocolError

NO_UUID: Final = bytes(16)
MAX_STRING_BYTES: Final = 32767
MAX_ELEMENTS: Final = 5_000_000
"""Metadata spends seven on a partition with three replicas, so this is 700,000 partitions."""
_KNOWN_TAGS: Final = 32
"""Kafka numbers tags from zero, and no message that we read comes near this."""

INT16: Final = struct.Struct(">h")
INT32: Final = struct.Struct(">i")

_T = TypeVar("_T")


def required(value: _T | None, field: str, version: int) -> _T:
    """Refuse a null in a field that only other versions allow to be null."""
    if value is None:
        raise ValueError(f"{field} cannot be None in version {version}")
    return value


class Reader:
    """A cursor over received bytes. Whatever they hold, it raises only `ProtocolError`.

    A byte or two on the wire can become an object of a hundred, so all the arrays and tagged
    fields of a message together may hold only `max_elements`.
    """

    __slots__ = ("_allowance", "_data", "_max_elements", "_position", "flexible")

    def __init__(
        self, data: bytes | bytearray | memoryview, flexible: bool, max_elements: int = MAX_ELEMENTS
    ) -> None:
        self._max_elements = max_elements
        self._allowance = [max_elements]  # In a list, to share it with the readers of tags.
        self._data = memoryview(data)
        self._position = 0
        self.flexible = flexible

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        """Read a run of fixed-size fields."""
        try:
            values = layout.unpack_from(self._data, self._position)
        except struct.error:
            raise self._short(layout.size) from None
        self._position += layout.size
        return values

    def string(self) -> str:
        text = self.nullable_string()
        if text is None:
            raise self._null("string")
        return text

    def nullable_string(self) -> str | None:
        size = self._varint() - 1 if self.flexible else self.unpack(INT16)[0]
        if size > MAX_STRING_BYTES:
            raise ProtocolError(f"Malformed message: a string claims {size} bytes")
        # Java substitutes for invalid UTF-8 too, so one odd name cannot spoil a whole response.
        return None if size < 0 else str(self._take(size), "utf-8", "replace")

    def blob(self) -> bytes:
        data = self.nullable_blob()
        if data is None:
            raise self._null("byte string")
        return data

    def nullable_blob(self) -> bytes | None:
        view = self.records()
        return None if view is None else bytes(view)

    def records(self) -> memoryview | None:
        """Read nullable bytes as a view that keeps the whole frame alive."""
        size = self._varint() - 1 if self.flexible else self.unpack(INT32)[0]
        return None if size < 0 else self._take(size)

    def count(self) -> int:
        """Read the length of an array."""
        count = self.nullable_count()
        if count < 0:
            raise self._null("array")
        return count

    def nullable_count(self) -> int:
        """Read the length of an array, negative for null."""
        count: int = self._varint() - 1 if self.flexible else self.unpack(INT32)[0]
        if count > 0:
            self._admit(count)
        return count

    def int8_array(self) -> list[int]:
        return self._take(self.count()).cast("b").tolist()

    def int32_array(self) -> list[int]:
        count = self.count()
        return list(struct.unpack(f">{count}i", self._take(4 * count)))

    def present(self) -> bool:
        """Read the marker in front of a nullable struct."""
        return self._take(1)[0] < 0x80

    def tags(self) -> Sequence[tuple[int, "Reader"]]:
        """Read the tagged fields that end a struct, each as its tag and a reader of its value."""
        if not self.flexible or not (count := self._varint()):
            return ()
        self._admit(count)
        fields = {}
        for _ in range(count):
            tag, value = self._varint(), self._take(self._varint())
            if tag < _KNOWN_TAGS:
                field = fields[tag] = Reader(value, True, self._max_elements)
                field._allowance = self._allowance
        return list(fields.items())

    def _admit(self, count: int) -> None:
        if count > len(self._data) - self._position:
            raise self._short(count)
        self._allowance[0] -= count
        if self._allowance[0] < 0:
            raise ProtocolError(
                f"The message holds more than {self._max_elements} array elements; if the cluster "
                "is really that large, raise max_response_elements"
            )

    def _varint(self) -> int:
        try:
            byte = self._data[self._position]
        except IndexError:
            raise self._short(1) from None
        self._position += 1
        if byte < 0x80:
            return byte
        value = byte & 0x7F
        for shift in (7, 14, 21, 28):
            byte = self._take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ProtocolError(f"Malformed message: overlong varint before byte {self._position}")

    def _take(self, size: int) -> memoryview:
        view = self._data[self._position : self._position + size]
        if len(view) < size:
            raise self._short(size)
        self._position += size
        return view

    def _short(self, wanted: int) -> ProtocolError:
        return ProtocolError(
            f"Malformed message: at least {wanted} more bytes are needed at byte "
            f"{self._position} of {len(self._data)}"
        )

    def _null(self, kind: str) -> ProtocolError:
        return ProtocolError(
            f"Malformed message: the {kind} before byte {self._position} must not be null"
        )


Piece: TypeAlias = bytes | bytearray | memoryview
_WORTH_A_WRITE = 96 * 1024
"""Below this, copying costs less than a system call of its own."""


class Writer:
    """A growing buffer. A value that its field cannot hold raises `ValueError`.

    Given `pieces`, it copies no large blob: that goes there, after what was written before it.
    """

    __slots__ = ("buffer", "flexible", "pieces")

    def __init__(self, flexible: bool, pieces: list[Piece] | None = None) -> None:
        self.buffer = bytearray()
        self.pieces = pieces
        self.flexible = flexible

    def pack(self, layout: struct.Struct, *values: object) -> None:
        """Write a run of fixed-size fields."""
        try:
            self.buffer += layout.pack(*values)
        except struct.error as error:
            raise ValueError(f"{values} does not fit Kafka's wire types: {error}") from None

    def string(self, text: str | None) -> None:
        if text is None:
            self._length(INT16, -1)
            return
        data = text.encode()
        if len(data) > MAX_STRING_BYTES:
            raise ValueError(
                f"Kafka allows strings of up to {MAX_STRING_BYTES} bytes, and this has {len(data)}"
            )
        self._length(INT16, len(data))
        self.buffer += data

    def blob(self, data: Piece | None) -> None:
        if data is None:
            self._length(INT32, -1)
            return
        size = data.nbytes if isinstance(data, memoryview) else len(data)
        self._length(INT32, size)
        if self.pieces is None or size < _WORTH_A_WRITE:
            self.buffer += data
        else:
            self.pieces += self.buffer, data
            self.buffer = bytearray()

    def array(self, items: Sequence[_T] | None) -> Sequence[_T]:
        """Write an array's length, and return the items that the caller must write next."""
        self._length(INT32, -1 if items is None else len(items))
        return items or ()

    def int8_array(self, items: Sequence[int]) -> None:
        self.pack(struct.Struct(f">{len(self.array(items))}b"), *items)

    def int32_array(self, items: Sequence[int]) -> None:
        for item in self.array(items):
            self.pack(INT32, item)

    def present(self, is_present: bool) -> None:
        """Write the marker in front of a nullable struct."""
        self.buffer.append(1 if is_present else 0xFF)

    def tags(self, fields: Mapping[int, "Writer"] | None = None) -> None:
        """End a struct with its tagged fields, which must be in rising order."""
        if not self.flexible:
            return
        if not fields:
            self.buffer.append(0)
            return
        self._varint(len(fields))
        for tag, field in fields.items():
            self._varint(tag)
            self._varint(len(field.buffer))
            self.buffer += field.buffer

    def _length(self, classic: struct.Struct, length: int) -> None:
        if not self.flexible:
            self.buffer += classic.pack(length)
        elif length < 0x7F:
            self.buffer.append(length + 1)
        else:
            self._varint(length + 1)

    def _varint(self, value: int) -> None:
        while value >= 0x80:
            self.buffer.append(value & 0x7F | 0x80)
            value >>= 7
        self.buffer.append(value)
