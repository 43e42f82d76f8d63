"""Bytes that pass a producer's serializers."""

from typing import Self, cast, final

from ._interface import BytesLike


@final
class Raw(bytes):
    """A key or value that is serialized already. A producer sends it as it is.

    `Raw(None)` is None, so `Raw(record.value)` passes a tombstone on too.
    """

    __slots__ = ()

    def __new__(cls, data: BytesLike | None) -> Self:
        if data is None:
            return cast(Self, None)
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"Raw takes bytes that are serialized, not {type(data).__name__}")
        return super().__new__(cls, data)

    def __repr__(self) -> str:
        return f"Raw({bytes(self)!r})"
