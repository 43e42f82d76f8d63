"""Strings, numbers and UUIDs, in the bytes that Java's serializers give them."""

import struct
import uuid
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

from ._interface import SerializationContext

Number = TypeVar("Number", int, float)


class String:
    """Text, in UTF-8 unless another `encoding` is given. Invalid bytes are an error."""

    def __init__(self, encoding: str = "utf-8") -> None:
        self._encoding = encoding

    def _encoders(self) -> dict[type, Callable[[str], object]]:
        return {str: str.encode} if self._encoding == "utf-8" else {}

    def serialize(self, value: str, context: SerializationContext | None = None) -> bytes:
        """Encode `value`, raising TypeError unless it is a str."""
        return str.encode(value, self._encoding)

    def deserialize(self, data: bytes, context: SerializationContext | None = None) -> str:
        """Decode `data`, raising UnicodeDecodeError if it is not in the encoding."""
        return str(data, self._encoding)


class _Fixed(Generic[Number]):
    _layout: ClassVar[struct.Struct]

    def serialize(self, value: Number, context: SerializationContext | None = None) -> bytes:
        """Encode `value`, raising ValueError if it does not fit."""
        try:
            return self._layout.pack(value)
        except struct.error as error:
            raise ValueError(f"not a valid {type(self).__name__}: {error}") from None

    def deserialize(self, data: bytes, context: SerializationContext | None = None) -> Number:
        """Decode `data`, raising ValueError if it has the wrong length."""
        if len(data) != self._layout.size:
            raise ValueError(
                f"{type(self).__name__} takes {self._layout.size} bytes, not {len(data)}"
            )
        value: Number = self._layout.unpack(data)[0]
        return value


class Int32(_Fixed[int]):
    """A signed integer in four big-endian bytes, like Java's IntegerSerializer."""

    _layout = struct.Struct(">i")


class Int64(_Fixed[int]):
    """A signed integer in eight big-endian bytes, like Java's LongSerializer."""

    _layout = struct.Struct(">q")


class Float64(_Fixed[float]):
    """An IEEE 754 double in eight big-endian bytes, like Java's DoubleSerializer."""

    _layout = struct.Struct(">d")


class Uuid:
    """A UUID as its 36 characters of text, like Java's UUIDSerializer."""

    def serialize(self, value: uuid.UUID, context: SerializationContext | None = None) -> bytes:
        """Encode `value`, raising TypeError unless it is a `uuid.UUID`."""
        if not isinstance(value, uuid.UUID):
            raise TypeError(f"Uuid takes a uuid.UUID, not {type(value).__name__}")
        return str(value).encode()

    def deserialize(self, data: bytes, context: SerializationContext | None = None) -> uuid.UUID:
        """Decode `data`, raising ValueError unless it is the text of a UUID."""
        return uuid.UUID(str(data, "ascii"))
