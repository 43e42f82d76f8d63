"""Calls the user's serializers and partitioner."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from .._config.schema import callable_or_method
from .._runtime.waiting import now
from .._serialization import converter
from ..errors import ConfigError, SchemaRegistryError, SerializationError
from ..partitioners import DefaultPartitioner, Partitioner
from .callbacks import TURN_SECONDS
from .queues import Topic
from .record import Headers, invalid_partition, plain_bytes, plain_int


class Serializing:
    """Turns keys, or values, into bytes."""

    def __init__(self, hook: object, *, is_key: bool) -> None:
        self._role = "key" if is_key else "value"
        self._advice = f"; encode it, or set {self._role}_serializer"
        self._subject = f"The {self._role}"
        if hook is not None:
            try:
                callable_or_method("serialize")(hook)
            except ValueError as error:
                raise ConfigError(f"Invalid setting {self._role}_serializer: {error}") from None
        self._convert = converter(hook, "serialize", is_key=is_key)

    def plain(self, item: object) -> bytes | None:
        return plain_bytes(item, self._subject, self._advice)

    def begin(self, item: object, topic: str, headers: Headers) -> Any:
        """Return bytes or None, or else something to pass to `finish`."""
        if item is None or self._convert is None:
            return self.plain(item)
        try:
            result = self._convert(item, topic, headers)
            if type(result) is bytes or hasattr(result, "__await__"):
                return result
            return plain_bytes(result, "Its result")
        except SchemaRegistryError:
            raise  # No fault of the record's: the caller may want to send it again.
        except Exception as error:
            raise self._failed(topic, error) from error

    async def finish(self, pending: Awaitable[object], topic: str) -> bytes | None:
        try:
            return plain_bytes(await pending, "Its result")
        except SchemaRegistryError:
            raise
        except Exception as error:
            raise self._failed(topic, error) from error

    async def all(self, items: list[object], topic: str) -> list[bytes | None]:
        results: list[bytes | None] = []
        turn_end = now() + TURN_SECONDS
        for item in items:
            result = self.begin(item, topic, ())
            if result is not None and type(result) is not bytes:
                result = await self.finish(result, topic)
            results.append(result)
            if now() > turn_end:
                await asyncio.sleep(0)
                turn_end = now() + TURN_SECONDS
        return results

    def _failed(self, topic: str, error: Exception) -> SerializationError:
        return SerializationError(
            f"{self._role}_serializer failed for topic {topic!r}: {type(error).__name__}: {error}"
        )


def custom_partitioner(partitioner: Partitioner | None) -> Partitioner | None:
    """Return None for a partitioner that does what the packer does by itself."""
    is_built_in = type(partitioner) is DefaultPartitioner and partitioner.keyless == "sticky"
    return None if is_built_in else partitioner


def choose_partition(
    partitioner: Partitioner,
    topic: Topic,
    key: object,
    key_bytes: bytes | None,
    value: object,
    value_bytes: bytes | None,
) -> int:
    partitions = topic.partitions
    partition = partitioner(topic.name, key, key_bytes, value, value_bytes, partitions)
    if type(partition) is not int:
        partition = plain_int(partition, "The partitioner's result")
    if not 0 <= partition < len(partitions):
        raise invalid_partition(f"The partitioner chose {partition}", topic.name, len(partitions))
    return partition
