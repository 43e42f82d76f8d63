"""Runs the user's deserializers, and their policy for records that those reject."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..._config.consumer import ReadingSettings
from ..._config.schema import callable_or_method
from ..._records.loops import unpack
from ..._runtime.hooks import is_pending
from ..._serialization import Converter, context_free, converter
from ...errors import ConfigError, DeserializationError, KafkaError, SerializationError
from ..state.partition import Record

logger = logging.getLogger("aiokafkalite")

ADVICE = ". Seek past it, or set on_deserialization_error"


class Deserializers:
    def __init__(self, key_hook: object, value_hook: object, settings: ReadingSettings) -> None:
        self.hooks = key_hook, value_hook
        for name, hook in zip(("key_deserializer", "value_deserializer"), self.hooks, strict=True):
            try:
                if hook is not None:
                    callable_or_method("deserialize")(hook)
            except ValueError as error:
                raise ConfigError(f"Invalid setting {name}: {error}") from None
        self._key = converter(key_hook, "deserialize", is_key=True)
        self._value = converter(value_hook, "deserialize", is_key=False)
        self.is_needed = self._key is not None or self._value is not None
        self.policy = settings["on_deserialization_error"]
        self.skipped = 0
        decoder = unpack.RecordDecoder(
            _conversion(key_hook, self._key),
            _conversion(value_hook, self._value),
            self._finish,
            partial(_error_for, policy=self.policy),
        )
        self.decode = decoder.decode
        """Deserializes a record; the result must be awaited only if a deserializer's must."""
        self.decode_into = decoder.decode_into

    def apply_policy(self, error: DeserializationError) -> Any:
        """Apply a policy other than "raise". The result may be awaitable."""
        if callable(self.policy) and is_pending(outcome := self.policy(error)):
            return self._count_after(outcome)
        self.skipped += 1
        if self.policy == "skip":
            # A topic full of bad records must not flood the log.
            is_power_of_two = self.skipped & (self.skipped - 1) == 0
            level = logging.WARNING if is_power_of_two else logging.DEBUG
            logger.log(level, "Skipping a record (%d so far): %s", self.skipped, error)
        return None

    async def _count_after(self, outcome: Any) -> None:
        await outcome
        self.skipped += 1

    async def _finish(self, raw: Record, key: Any, value: Awaitable[object] | None) -> Record:
        decoded: Any = value
        try:
            if value is None:
                key, decoded = await key, raw.value
                if self._value is not None and decoded is not None:
                    decoded = self._value(decoded, raw.topic, raw.headers)
            if is_pending(decoded):
                decoded = await decoded
        except Exception as error:
            raise _error_for(raw, error, self.policy)  # noqa: B904
        return raw._with(key, decoded)


def _conversion(hook: object, convert: Converter | None) -> tuple[Callable[..., Any] | None, bool]:
    plain = None if hook is None else context_free(hook, "deserialize")
    return (convert, False) if plain is None else (plain, True)


def _error_for(raw: Record, cause: Exception, policy: object) -> Exception:
    if isinstance(cause, KafkaError) and not isinstance(cause, SerializationError):
        return cause  # Such as a registry that is down: no fault of the record, so never skipped.
    advice = ADVICE if policy == "raise" else ""
    notes = "".join(f". {note!s:.200}" for note in getattr(cause, "__notes__", ()))
    error = DeserializationError(
        f"Cannot deserialize the record at offset {raw.offset} of {raw.topic}-{raw.partition}: "
        f"{type(cause).__name__}: {cause!s:.500}{notes}{advice}",
        topic=raw.topic,
        partition=raw.partition,
        offset=raw.offset,
        key=raw.key,
        value=raw.value,
        headers=raw.headers,
    )
    error.__cause__ = cause
    return error
