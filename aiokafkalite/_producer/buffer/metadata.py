"""Keeps the accumulator's topics in step with the metadata cache."""

import contextlib
from functools import partial

from ..._cluster import snapshot
from ..._cluster.metadata import Metadata
from ..._config.producer import ProducerSettings
from ..._runtime.host import Host
from ..._runtime.waiting import now
from ...errors import KafkaError, KafkaTimeoutError
from .accumulator import RecordAccumulator
from .admission import Admission
from .queues import Topic


class ProducerMetadata:
    def __init__(
        self,
        accumulator: RecordAccumulator,
        admission: Admission,
        metadata: Metadata,
        host: Host,
        settings: ProducerSettings,
    ) -> None:
        self._accumulator, self._admission = accumulator, admission
        self._metadata, self._host = metadata, host
        self._max_block_ms = settings["max_block_ms"]
        self._request_timeout_ms = settings["request_timeout_ms"]
        self._max_idle = settings["metadata_max_idle_ms"] / 1000
        self._next_sweep = now() + self._max_idle
        # As in Java, the broker's auto.create.topics.enable alone decides.
        self._interest = metadata.register(auto_create=True)
        self._described: dict[str, snapshot.Topic] = {}
        self._loading: set[str] = set()
        self._first_asked: set[str] = set()
        """Those of `_loading` that have no task: most topics are there at the first asking."""
        self._stop_listening = metadata.changed.listen(self._on_change)

    def close(self) -> None:
        self._stop_listening()
        self._metadata.unregister(self._interest)

    def get(self, name: str) -> Topic | None:
        """Return the topic if its partitions are known."""
        return self._accumulator.topics[name] if name in self._described else None

    async def admit(self, name: str, need: int) -> Topic:
        """Wait for the topic's metadata, then for `need` bytes; see `Admission.wait`."""
        while True:
            is_known = name in self._described
            if not is_known and name not in self._loading:
                self._loading.add(name)
                known = self._metadata.snapshot
                if self._metadata.error or name in known.topics or name in known.error_codes:
                    self._host.spawn(partial(self._load, name))
                else:
                    self._first_asked.add(name)
                    self._metadata.want(self._interest, [name])
            await self._admission.wait(need, None if is_known else name, self._timed_out)
            if (topic := self.get(name)) is not None:
                return topic

    async def refresh(self) -> None:
        """Give the cluster one request's time to tell of new partitions."""
        timeout = min(self._max_block_ms, self._request_timeout_ms) / 1000
        with contextlib.suppress(KafkaTimeoutError):
            await self._metadata.refresh(now() + timeout)

    async def _load(self, name: str) -> None:
        error = None
        while name not in self._described:
            try:
                deadline = now() + max(self._max_block_ms, 1000) / 1000
                self._describe(await self._metadata.topic(self._interest, name, deadline))
            except KafkaError as raised:
                if not isinstance(raised, KafkaTimeoutError) or not self._admission.is_wanted(name):
                    error = raised
                    self._interest.forget(name)
                    break
        self._loading.discard(name)
        self._admission.release(name, error)

    def _timed_out(self, name: str) -> KafkaTimeoutError:
        cause = self._metadata.error or self._metadata.topic_error(name)
        error = KafkaTimeoutError(
            f"The record was not queued: topic {name!r} was not found within "
            f"max_block_ms={self._max_block_ms}. {cause or 'No broker has answered.'}"
        )
        error.__cause__ = cause
        return error

    def _describe(self, topic: snapshot.Topic) -> None:
        self._described[topic.name] = topic
        self._accumulator.describe(topic.name, topic.id, topic.partitions, now())

    def _on_change(self) -> None:
        # A topic that has vanished keeps its last description, and so its leader's verdict.
        latest, changed = self._metadata.snapshot.topics, self._metadata.changed_topics
        for name in self._described if changed is None else changed:
            topic = latest.get(name)
            if topic is not None and topic is not self._described.get(name, topic):
                self._describe(topic)
        for name in [*self._first_asked] if changed is None else self._first_asked & {*changed}:
            self._first_asked.remove(name)
            if (topic := latest.get(name)) is None:
                self._host.spawn(partial(self._load, name))
            else:
                self._describe(topic)
                self._loading.remove(name)
                self._admission.release(name)
        if now() >= self._next_sweep:
            self._next_sweep = now() + self._max_idle / 2
            self._drop_idle()

    def _drop_idle(self) -> None:
        """Stop refreshing unused topics. Their sequence numbers stay, never to be used again."""
        busy = {queue.topic.name for queue in self._accumulator.pending.values()}
        for name in self._described.keys() - busy:
            topic = self._accumulator.topics[name]
            if topic.used_at + self._max_idle <= now():
                del self._described[name]
                self._interest.forget(name)
                self._accumulator.describe(name, topic.topic_id, (), now())
