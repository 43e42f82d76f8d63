"""Writes a record that has failed to its next retry topic, or to the dead-letter topic."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from ..._arguments import check_topic
from ..._serialization import Headers
from ...errors import (
    ArgumentError,
    ArgumentTypeError,
    KafkaError,
    MessageTooLargeError,
    RecordListTooLargeError,
    RecordTooLargeError,
)
from ..state.partition import Record
from .calls import Counters
from .retry_topics import PREFIX as RETRY_PREFIX
from .retry_topics import RetryTopics

logger = logging.getLogger("aiokafkalite")

_DEAD_PREFIX = "dead_letter."
_MESSAGE_LENGTHS = 2000, 200, 0
"""How much of an error's text is kept, at each try to make a record fit."""
_PLACE = "topic", "partition", "offset"
_TOO_LARGE = RecordTooLargeError, MessageTooLargeError, RecordListTooLargeError


class DeadLetterSink(Protocol):
    """A `Producer`, whatever its serializers."""

    async def _send_serialized(
        self, topic: str, value: bytes | None, key: bytes | None, headers: Headers
    ) -> None: ...


class Failure(NamedTuple):
    error: Exception
    attempts: int
    """How often the handler has had the record since it was last read."""
    is_retriable: bool


class Forwarder:
    def __init__(
        self,
        producer: DeadLetterSink | None,
        dead_letter_topic: str | None,
        retry_topics: RetryTopics,
        group_id: str | None,
        counters: Counters,
    ) -> None:
        if (dead_letter_topic is None and not retry_topics.delays) != (producer is None):
            raise ArgumentError(
                "dead_letter_topic and producer go together, as do retry_topics and producer: "
                "pass both or neither"
            )
        if producer is not None and not hasattr(producer, "_send_serialized"):
            raise ArgumentTypeError("producer must be an aiokafkalite.Producer")
        self.dead_letter_topic = dead_letter_topic
        if dead_letter_topic is not None and check_topic(dead_letter_topic) in retry_topics.delays:
            raise ArgumentError(
                "dead_letter_topic must not be one of retry_topics, or its records never rest"
            )
        self.has_topics = producer is not None
        self._producer = producer
        self._retry_topics = retry_topics
        self._group_id = group_id or ""
        self._counters = counters

    async def forward(self, raw: Record, failure: Failure) -> None:
        """Return once a broker has the record. Raise its error if it has nowhere to go."""
        retried = self._retry_topics.restore(raw)
        assert retried is not None
        original, attempts = retried.original, retried.attempts + failure.attempts
        topic = self._retry_topics.after(raw.topic) if failure.is_retriable else None
        if topic is not None:
            try:
                await self._send_to_retry(topic, original, attempts, failure.error)
                return
            except KafkaError as error:
                if self.dead_letter_topic is None or not _is_too_large(error):
                    raise
                logger.warning("%s", error)
        if self.dead_letter_topic is None:
            failure.error.add_note(f"While handling {describe(raw)}")
            raise failure.error
        await self._send_dead_letter(self.dead_letter_topic, original, attempts, failure.error)

    async def _send_to_retry(
        self, topic: str, record: Record, attempts: int, error: Exception
    ) -> None:
        notes = self._retry_topics.notes_for(record, attempts)
        await self._send(topic, record, RETRY_PREFIX, [*_with_error(notes, error), notes])
        self._counters.retried += 1
        logger.info("Sent %s to %r after %r", describe(record), topic, error)

    async def _send_dead_letter(
        self, topic: str, record: Record, attempts: int, error: Exception
    ) -> None:
        notes: dict[str, object] = {name: getattr(record, name) for name in (*_PLACE, "timestamp")}
        # An earlier version added a set of headers each time, so the first set has the origin.
        for name, content in reversed(record.headers):
            if content is None or not name.startswith(_DEAD_PREFIX):
                continue
            if (name := name.removeprefix(_DEAD_PREFIX)) in notes:
                notes[name] = content.decode(errors="replace")
            elif name == "attempts" and content.isdigit() and len(content) < 20:
                attempts += int(content)
        notes |= {"group": self._group_id, "attempts": attempts}
        choices = [*_with_error(notes, error), {name: notes[name] for name in _PLACE}]
        await self._send(topic, record, _DEAD_PREFIX, choices)
        self._counters.dead_lettered += 1
        logger.warning("Sent %s to %r after %r", describe(record), topic, error)

    async def _send(
        self, topic: str, record: Record, prefix: str, choices: list[dict[str, object]]
    ) -> None:
        """Send `record` with the first of `choices` that fits, in place of an earlier set."""
        assert self._producer is not None
        own = [header for header in record.headers if not header[0].startswith(prefix)]
        for notes in choices:
            added = [(prefix + name, str(n).encode(errors="replace")) for name, n in notes.items()]
            try:
                await self._producer._send_serialized(topic, record.value, record.key, own + added)
                return
            except KafkaError as error:
                if not _is_too_large(error):
                    raise
                if notes is choices[-1]:
                    error.args = (
                        f"Even with the shortest headers, {describe(record)} is too large for "
                        f"{topic!r}. Raise that topic's max.message.bytes and the producer's "
                        f"max_request_size, or seek past the record. {error}",
                    )
                    raise


def describe(record: Record) -> str:
    return f"the record at offset {record.offset} of {record.topic}-{record.partition}"


def _with_error(notes: Mapping[str, object], error: Exception) -> Iterable[dict[str, object]]:
    try:
        message = str(error)
    except Exception:
        message = "The error's own __str__ failed"
    for text in dict.fromkeys(message[:length] for length in _MESSAGE_LENGTHS):
        yield {**notes, "error.type": type(error).__name__, "error.message": text}


def _is_too_large(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, _TOO_LARGE):
        error = error.__cause__
    return error is not None
