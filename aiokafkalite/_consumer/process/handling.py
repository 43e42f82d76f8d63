"""What `process` does with one record: deserialize, handle, retry, and last, dead-letter."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from ..._arguments import check_topic, whole_number
from ..._config.consumer import ConsumerSettings
from ..._records.public import ConsumerRecord
from ..._runtime.hooks import is_pending
from ..._runtime.waiting import Backoff
from ..._serialization import Headers
from ...errors import ArgumentError, ArgumentTypeError, DeserializationError
from ..read.deserializers import ADVICE, Deserializers
from ..state.partition import Record

logger = logging.getLogger("aiokafkalite")

_ERROR_TEXT_LIMIT = 2000


class DeadLetterSink(Protocol):
    """A `Producer`, whatever its serializers."""

    async def _send_serialized(
        self, topic: str, value: bytes | None, key: bytes | None, headers: Headers
    ) -> None: ...


class Handling:
    def __init__(
        self,
        handler: Callable[[Any], Awaitable[object]],
        retries: int,
        dead_letter_topic: str | None,
        producer: DeadLetterSink | None,
        deserializers: Deserializers,
        settings: ConsumerSettings,
    ) -> None:
        if (dead_letter_topic is None) != (producer is None):
            raise ArgumentError("dead_letter_topic and producer go together: pass both or neither")
        if producer is not None and not hasattr(producer, "_send_serialized"):
            raise ArgumentTypeError("producer must be an aiokafkalite.Producer")
        self._handler = handler
        self._retries = whole_number(retries, "retries")
        self._topic = None if dead_letter_topic is None else check_topic(dead_letter_topic)
        self._producer = producer
        self._deserializers = deserializers
        self._group_id = settings["group_id"]
        self._backoff = Backoff(settings["retry_backoff_ms"], settings["retry_backoff_max_ms"])

    async def handle(self, raw: Record, is_still_wanted: Callable[[], bool]) -> bool:
        """Return whether the record is finished. It is not if its partition left meanwhile."""
        record = await self._decode(raw) if self._deserializers.is_needed else raw
        attempts = 0
        while record is not None:
            attempts += 1
            try:
                outcome = self._handler(record)
                if is_pending(outcome):
                    await outcome
                break
            except Exception as error:
                if attempts > self._retries:
                    await self._give_up(raw, error, attempts)
                    break
                logger.info("Will try %s again after %r", _place(raw), error)
            await asyncio.sleep(self._backoff.delay(attempts))
            if not is_still_wanted():
                return False
        return True

    async def _decode(self, raw: Record) -> Record | None:
        deserializers = self._deserializers
        try:
            record = deserializers.decode(raw)
            return record if isinstance(record, ConsumerRecord) else await record
        except DeserializationError as error:
            if deserializers.policy == "raise":
                if self._topic is not None:
                    error.args = (str(error).removesuffix(ADVICE),)  # A dead letter needs none.
                await self._give_up(raw, error, 0)
            elif is_pending(outcome := deserializers.apply_policy(error)):
                await outcome
        return None

    async def _give_up(self, raw: Record, error: Exception, attempts: int) -> None:
        if self._topic is None or self._producer is None:
            error.add_note(f"While handling {_place(raw)}")
            raise error
        notes = {
            "topic": raw.topic,
            "partition": raw.partition,
            "offset": raw.offset,
            "timestamp": raw.timestamp,
            "group": self._group_id or "",
            "attempts": attempts,
            "error.type": type(error).__name__,
            "error.message": str(error)[:_ERROR_TEXT_LIMIT],
        }
        headers = [
            (f"dead_letter.{name}", str(note).encode(errors="replace"))
            for name, note in notes.items()
        ]
        await self._producer._send_serialized(
            self._topic, raw.value, raw.key, [*raw.headers, *headers]
        )
        logger.warning("Sent %s to %r after %r", _place(raw), self._topic, error)


def _place(record: Record) -> str:
    return f"the record at offset {record.offset} of {record.topic}-{record.partition}"
