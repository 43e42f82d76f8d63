"""Puts the consumer's parts together, starts them and stops them."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from .._client import BaseClient, Client
from .._config.consumer import ConsumerSettings, reconcile
from .._config.schema import callable_or_method
from .._lifecycle import STOP_TIMEOUT, State
from .._records import checksum
from .._runtime.waiting import now
from .._serialization import close_hooks, configure_hooks
from ..errors import ConfigError, KafkaError, KafkaTimeoutError
from ..metrics import ConsumerMetrics
from ..types import Timeout, TopicPartition
from .buffer import Budget
from .committer import Committer
from .decoding import Decoder
from .fetcher import Fetcher
from .group import Group
from .intake import Intake
from .membership import Surroundings
from .ownership import Ownership
from .positions import PartitionState, Positions
from .presence import Presence
from .processing import Processor
from .reader import Reader
from .resolver import Resolver
from .subscription import Subscription


class ConsumerBase(BaseClient):
    _schema = ConsumerSettings
    _settings: ConsumerSettings

    def __init__(
        self,
        client: Client | None,
        key_deserializer: object,
        value_deserializer: object,
        given: Mapping[str, object],
    ) -> None:
        super().__init__(client, given)
        settings = self._settings
        reconcile(settings, given)
        self._hooks = key_deserializer, value_deserializer
        for name, hook in zip(("key_deserializer", "value_deserializer"), self._hooks, strict=True):
            try:
                if hook is not None:
                    callable_or_method("deserialize")(hook)
            except ValueError as error:
                raise ConfigError(f"Invalid setting {name}: {error}") from None
        self._positions = Positions()
        self._presence = Presence()
        self._budget = Budget(settings["fetch_buffer_bytes"])
        self._subscription = Subscription(self._positions, settings)
        self._ownership = Ownership(self._positions, self._presence, self._subscription, settings)
        self._decoder = Decoder(key_deserializer, value_deserializer, settings)
        self._reader = Reader(
            self._host, self._positions, self._presence, self._decoder, settings, self._may_read
        )
        self._manual: dict[TopicPartition, PartitionState] = {}
        self._processor: Processor | None = None
        # These need the network, so they come with `_open`.
        self._group: Group | None = None
        self._committer: Committer | None = None
        self._intake: Intake | None = None
        self._fetcher: Fetcher | None = None
        self._resolver: Resolver | None = None

    async def stop(self, timeout: Timeout = STOP_TIMEOUT) -> None:
        """End reading, settle commits, leave the group and close, within `timeout`.

        Auto-commit leaves out the records that were handed over last: call `commit()` first if
        they are done. From a listener, commit callback or handler, which stopping waits for, it
        begins to stop and returns. Calling it again does nothing more.
        """
        if self._is_in_hook() or (self._processor is not None and self._processor.is_caller()):
            self._request_stop(self._deadline(timeout))
        else:
            await super().stop(timeout)

    def metrics(self) -> ConsumerMetrics:
        """Return the totals since `start()`, and the present levels."""
        positions, committer, intake = self._positions, self._committer, self._intake
        is_committed = self._settings["isolation_level"] == "read_committed"
        lag = {}
        for partition, state in positions.states.items():
            end = state.last_stable_offset if is_committed else state.high_watermark
            if end is not None and state.target is None:
                lag[partition] = max(0, end - state.offset)
        return ConsumerMetrics(
            records_consumed=positions.handed_count - len(positions.run.records),
            records_skipped=self._decoder.skipped,
            bytes_fetched=intake.bytes_fetched if intake else 0,
            errors=self._reader.errors,
            retries=intake.retries if intake else 0,
            commits=committer.commits if committer else 0,
            commits_failed=committer.failures if committer else 0,
            rebalances=self._ownership.rebalances,
            assigned_partitions=len(positions.states),
            lag=lag,
            buffer_used_bytes=self._budget.used,
            buffer_total_bytes=self._budget.limit,
            network=self._network_metrics(),
        )

    def _may_read(self) -> bool:
        return self._committer is None or not self._committer.is_backlogged

    def _is_in_hook(self) -> bool:
        """Tell whether the caller is a listener or a commit callback."""
        in_callback = self._committer is not None and self._committer.is_in_callback()
        return in_callback or (self._ownership.in_listener and self._host.is_current())

    def _check_usable(self) -> None:
        """Listeners still seek and commit while the consumer stops."""
        if not (self._state is State.STOPPING and self._is_in_hook()):
            self._check_running(allow_stopping=True)

    def _check_not_stopped(self) -> None:
        if self._state not in (State.NEW, State.STARTING):
            self._check_usable()

    async def _wait_for(self, condition: Callable[[], object], deadline: float, doing: str) -> None:
        """Wait for a condition on the positions, raising whatever rules it out."""
        positions = self._positions
        while not condition():
            self._check_running(allow_stopping=self._is_in_hook())
            if positions.error is not None:
                error, positions.error = positions.error, None
                raise error
            if now() >= deadline:
                cause = self._obstacle()
                raise KafkaTimeoutError(
                    f"Timed out {doing}{f': {cause}' if cause else ''}"
                ) from cause
            await positions.changed.wait(deadline)

    def _obstacle(self) -> KafkaError | None:
        metadata = self._router.metadata
        missing = filter(None, map(metadata.topic_error, self._subscription.topics))
        return metadata.error or next(missing, self._resolver.obstacle if self._resolver else None)

    async def _open(self) -> None:
        checksum.load()
        await configure_hooks(self._hooks, self._settings)
        await super()._open()
        router, host, settings = self._router, self._host, self._settings
        positions, subscription = self._positions, self._subscription
        subscription.attach(router.metadata)
        surroundings = Surroundings(router, self._ownership, subscription, settings)
        group = self._group = Group(surroundings, self._presence, self._fail)
        if settings["group_id"] is not None:
            self._committer = Committer(router, host, group.coordinator, positions, group, settings)
            self._ownership.committer = self._committer
            self._committer.start()
        self._intake = Intake(router, positions, settings)
        self._resolver = Resolver(router, host, positions, subscription, self._committer, settings)
        self._fetcher = Fetcher(router, host, positions, self._intake, self._budget, settings)
        for task in (subscription.run, group.run, self._resolver.run, self._fetcher.run):
            host.spawn(task)

    def _on_stopping(self) -> None:
        self._reader.close()
        if self._fetcher is not None:
            self._fetcher.release()

    async def _drain(self, deadline: float) -> None:
        assert self._group is not None
        assert self._fetcher is not None
        manual = list(self._manual.values())
        if self._ownership.drain is not None:
            await self._ownership.drain(list(self._positions.states.values()), _midway(deadline))
        await self._group.close(deadline)
        if self._committer is not None:
            await self._committer.commit_last(manual, deadline)
            await self._committer.flush(deadline)
        await self._fetcher.close_sessions()

    def _abort(self, error: Exception) -> None:
        # After a failure, `_drain` still commits what is finished and leaves the group.
        if self._state is not State.STARTING:
            self._on_stopping()

    async def _close(self) -> None:
        if self._committer is not None:
            self._committer.close()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await self._committer.report()
        await close_hooks(self._hooks)

    def _release(self) -> None:
        self._subscription.detach()
        if self._state is not State.STARTING:
            states = list(self._positions.states.values())
            for state in states:
                state.tenure.has_ended = True
            self._positions.remove(states)
        if self._committer is not None:
            self._committer.close()
            self._committer.abandon()
        super()._release()


def _midway(deadline: float) -> float:
    """Handlers get most of the time to stop in; the commit and leaving need the rest."""
    return now() + 0.8 * (deadline - now())
