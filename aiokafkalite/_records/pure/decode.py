"""Calls deserializers on records. Must behave exactly as compiled/decode.pxi does."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ..._clock import monotonic

if TYPE_CHECKING:
    from .unpack import ConsumerRecord

Record: TypeAlias = "ConsumerRecord[Any, Any]"
Conversion: TypeAlias = tuple[Callable[..., Any] | None, bool]
"""A function or None, and whether it takes only the key or value, without topic and headers."""


def _is_awaitable(item: object) -> bool:
    # Only the type counts, but a miss there is the slower of the two.
    return hasattr(item, "__await__") and hasattr(type(item), "__await__")


class RecordDecoder:
    """`finish(raw, key, value)` takes over once the key or, if not None, the value is awaitable.

    `error_for(raw, error)` gives what to raise in place of a function's error.
    """

    def __init__(
        self,
        key: Conversion,
        value: Conversion,
        finish: Callable[[Record, Any, Any], Awaitable[Record]],
        error_for: Callable[[Record, Exception], Exception],
    ) -> None:
        self._key, self._is_key_plain = key
        self._value, self._is_value_plain = value
        self._finish, self._error_for = finish, error_for

    def decode(self, raw: Record) -> "Record | Awaitable[Record]":
        """Return a deserialized copy, or what `finish` returns. None is never deserialized."""
        key, value = raw._key, raw._value
        try:
            if (convert := self._key) is not None and key is not None:
                key = convert(key) if self._is_key_plain else convert(key, raw.topic, raw.headers)
                if _is_awaitable(key):
                    return self._finish(raw, key, None)
            if (convert := self._value) is not None and value is not None:
                is_plain = self._is_value_plain
                value = convert(value) if is_plain else convert(value, raw.topic, raw.headers)
                if _is_awaitable(value):
                    return self._finish(raw, key, value)
        except Exception as error:
            raise self._error_for(raw, error)  # noqa: B904
        return raw._with(key, value)

    def decode_into(
        self, raw: list[Record], ready: list[Record], seconds: float
    ) -> Awaitable[Record] | None:
        """Move records from the front of `raw` to `ready`, for about `seconds` at most.

        One that fails stays first in `raw`. So does one that must be awaited, and its awaitable
        is returned.
        """
        done, stop_at = 0, monotonic() + seconds
        try:
            for each in raw:
                record: Any = self.decode(each)
                if type(record) is not type(each):
                    return record  # type: ignore[no-any-return]
                ready.append(record)
                done += 1
                if monotonic() > stop_at:
                    break
        finally:
            del raw[:done]
        return None
