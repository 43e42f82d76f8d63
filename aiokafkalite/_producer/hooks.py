"""Calls the user's serializers and partitioner."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn

from .._clock import monotonic
from .._config.schema import callable_or_method
from .._runtime.hooks import is_pending
from .._serialization import Headers, converter
from ..errors import ConfigError, SchemaRegistryError, SerializationError
from ..partitioners import DefaultPartitioner, Partitioner
from ..serializers import Raw
from .arguments import invalid_partition, plain_bytes, plain_headers, plain_int
from .buffer.callbacks import SLICE_SECONDS
from .buffer.queues import Topic


class FieldSerializer:
    """Turns keys, or values, into bytes."""

    def __init__(self, hook: object, *, is_key: bool) -> None:
        self._role = "key" if is_key else "value"
        self._wording = f"The {self._role}", f"; encode it, or set {self._role}_serializer"
        if hook is not None:
            try:
                callable_or_method("serialize")(hook)
            except ValueError as error:
                raise ConfigError(f"Invalid setting {self._role}_serializer: {error}") from None
        self._convert = converter(hook, "serialize", is_key=is_key)
        self._headers: Headers = ()
        """The latest. They are plain, and so cannot have changed if they come again."""
        # Not inherited: a subclass may have overridden `serialize`.
        encoders = vars(type(hook)).get("_encoders", lambda _: {})(hook)
        self.encoders: dict[type, Callable[[Any], bytes]] = encoders
        self.for_packer = (
            None if hook is None else (encoders, self._begin_in_packer, self.raise_for)
        )

    def _begin_in_packer(self, item: object, topic: str, headers: object) -> Any:
        if headers is not self._headers:
            self._headers = () if headers is None else plain_headers(headers)
        return self.begin(item, topic, self._headers)

    def begin(self, item: object, topic: str, headers: Headers) -> Any:
        """Return bytes or None, or else something to pass to `finish`."""
        if item is None or self._convert is None or type(item) is Raw:
            return item if type(item) is bytes else plain_bytes(item, *self._wording)
        try:
            result = self._convert(item, topic, headers)
            if type(result) is bytes or is_pending(result):
                return result
            return plain_bytes(result, "Its result")
        except Exception as error:
            self.raise_for(topic, error)

    async def finish(self, pending: Awaitable[object], topic: str) -> bytes | None:
        try:
            return plain_bytes(await pending, "Its result")
        except Exception as error:
            self.raise_for(topic, error)

    async def all(
        self, items: list[object], topic: str, headers: Iterable[Headers]
    ) -> list[bytes | None]:
        results: list[bytes | None] = []
        slice_end = monotonic() + SLICE_SECONDS
        for item, its_headers in zip(items, headers, strict=False):
            result = self.begin(item, topic, its_headers)
            if result is not None and type(result) is not bytes:
                result = await self.finish(result, topic)
            results.append(result)
            if monotonic() > slice_end:
                await asyncio.sleep(0)
                slice_end = monotonic() + SLICE_SECONDS
        return results

    def raise_for(self, topic: str, error: Exception) -> NoReturn:
        if isinstance(error, SchemaRegistryError):
            raise error  # No fault of the record's: the caller may want to send it again.
        raise SerializationError(
            f"{self._role}_serializer failed for topic {topic!r}: {type(error).__name__}: {error}"
        ) from error


class Hooks:
    def __init__(self, keys: object, values: object, partitioner: Partitioner | None) -> None:
        self.given = keys, values, partitioner
        self.keys = FieldSerializer(keys, is_key=True)
        self.values = FieldSerializer(values, is_key=False)
        is_built_in = type(partitioner) is DefaultPartitioner and partitioner.keyless == "sticky"
        self.partitioner = None if is_built_in else partitioner
        """None for one that does what the packer does by itself."""
        self.has_any = any(hook is not None for hook in (keys, values, self.partitioner))


NO_HOOKS = Hooks(None, None, None)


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
