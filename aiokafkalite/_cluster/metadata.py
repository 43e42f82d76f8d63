"""The metadata cache: one background task refreshes it for everybody who uses it."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from .._codes import ErrorCode
from .._config.client import Address, ClientSettings, parse_address
from .._net.pool import Node, Pool
from .._protocol.messages.metadata import MetadataRequest, MetadataRequestTopic, MetadataResponse
from .._runtime.waiting import Backoff, Signal, now
from ..errors import (
    AuthenticationError,
    BrokerError,
    ClientStateError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
)
from ..types import TopicPartition
from .any_broker import Answer, AnyBroker
from .leaders import LeaderHints, SeenEpochs
from .snapshot import Endpoint, Snapshot, Topic

logger = logging.getLogger("aiokafkalite")

_CONFIRMATION_TIMEOUT = 2.0
"""How long a second broker has to contradict the news that a topic is gone."""


@dataclass(eq=False, slots=True)
class Interest:
    """The topics that one user of the cache needs kept fresh. Add to it through `want`."""

    auto_create: bool = False
    topics: set[str] = field(default_factory=set)
    all_topics: bool = False

    def keep_only(self, topics: Iterable[str], *, all_topics: bool = False) -> None:
        self.topics.intersection_update(topics)
        self.all_topics = all_topics

    def forget(self, topic: str) -> None:
        self.topics.discard(topic)


class Metadata:
    def __init__(self, settings: ClientSettings, pool: Pool) -> None:
        self.changed = Signal()
        """A refresh ended, well or badly, or leader hints were applied."""
        self.changed_topics: Collection[str] | None = None
        """For listeners of `changed`: the only topics that can have changed, or None if any can."""
        self.any_broker = AnyBroker(pool, self.candidates)
        self.error: KafkaError | None = None
        """Why the last refresh failed."""
        self.seeds = [Node(-1, parse_address(server)) for server in settings["bootstrap_servers"]]
        self._settings = settings
        self._pool = pool
        self._interests: set[Interest] = set()
        self._snapshot = Snapshot()
        self._source: Address | None = None
        """The broker that gave the last answer."""
        self._hints = LeaderHints(settings["retry_backoff_max_ms"] / 1000)
        self._hinted_topics: set[str] = set()
        self._seen_epochs = SeenEpochs()
        self._backoff = Backoff(settings["retry_backoff_ms"], settings["retry_backoff_max_ms"])
        self._unseen: set[str] = set()
        """Topics to ask for at once."""
        self._missing: set[str] = set()
        """Topics to ask for again, after the back-off."""
        self._wake = Signal()
        self._is_stale = True
        self._full_rounds_begun = 0
        self._last_good_round = 0
        self._awaited_round = 0
        self._rounds_begun = 0
        self._last_answered_round = 0
        self._failing_since: float | None = None
        self._use_seeds = False
        self._closed = False
        pool.failed.listen(self._on_connection_failure)

    @property
    def snapshot(self) -> Snapshot:
        self._snapshot = self._hints.apply(self._snapshot)
        return self._snapshot

    def register(self, *, auto_create: bool) -> Interest:
        interest = Interest(auto_create)
        self._interests.add(interest)
        return interest

    def unregister(self, interest: Interest) -> None:
        self._interests.discard(interest)

    def want(self, interest: Interest, topics: Iterable[str]) -> None:
        """Keep `topics` fresh. Ones never seen are fetched at once, without all the others."""
        for name in topics:
            if name in interest.topics:
                continue
            interest.topics.add(name)
            if name not in self._snapshot.topics and name not in self._snapshot.error_codes:
                self._unseen.add(name)
                self._backoff.reset()
                self._wake.notify()

    def request_update(self) -> None:
        """Ask for a refresh. Requests that come close together share one, after a back-off."""
        if not self._is_stale:
            self._is_stale = True
            self._wake.notify()

    async def refresh(self, deadline: float) -> Snapshot:
        """Wait for a snapshot that was asked for after this call.

        While brokers answer, it skips the back-off: a group's leader has only its session timeout.
        """
        needed = self._awaited_round = self._full_rounds_begun + 1
        self._is_stale = True
        self._wake.notify()
        while self._last_good_round < needed:
            await self._wait(deadline, "fetching the cluster's metadata", None)
        return self.snapshot

    async def look_up(self, name: str, deadline: float) -> Topic:
        """Ask for one topic now, with no back-off, and raise if it does not exist."""
        with self.watching([name]) as interest:
            needed = self._rounds_begun + 1
            self._unseen.add(name)
            self._wake.notify()
            while self._last_answered_round < needed:
                await self._wait(deadline, f"looking up the topic {name!r}", None)
            error = self.topic_error(name)
            if error and (
                error.code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION or not error.retriable
            ):
                raise error
            return await self.topic(interest, name, deadline)

    async def topic(self, interest: Interest, name: str, deadline: float) -> Topic:
        """Return a topic, waiting for it to appear. Errors that time cannot cure raise at once."""
        self.want(interest, [name])
        # An error from before this call may be out of date.
        needed = self._full_rounds_begun + 1 if name in self.snapshot.error_codes else 0
        while (topic := self.snapshot.topics.get(name)) is None:
            error = self.topic_error(name)
            if error is not None and not error.retriable:
                if self._last_good_round >= needed:
                    raise error
                self.request_update()
            elif error is not None:
                self._missing.add(name)
                self._wake.notify()
            await self._wait(deadline, f"waiting for the topic {name!r}", error)
        return topic

    def topic_error(self, name: str) -> BrokerError | None:
        code = self.snapshot.error_codes.get(name)
        return None if code is None else BrokerError.from_code(code, f"Topic {name!r}")

    @contextlib.contextmanager
    def watching(self, topics: Iterable[str]) -> Iterator[Interest]:
        """Keep `topics` fresh for the length of one call."""
        interest = self.register(auto_create=False)
        try:
            self.want(interest, topics)
            yield interest
        finally:
            self.unregister(interest)

    def hint_leader(
        self, topic: str, partition: int, leader_id: int, epoch: int, endpoints: Iterable[Endpoint]
    ) -> bool:
        """Take the new leader named in a Produce or Fetch error, and tell whether to retry at once.

        Only a partition's first hint spares it the back-off: brokers may keep naming each other.
        Listeners hear of it at `publish_hints`, which follows in the loop's next iteration.
        """
        if not self._hints.add(self._snapshot, topic, partition, leader_id, epoch, endpoints):
            return False
        if not self._hinted_topics:
            asyncio.get_running_loop().call_soon(self.publish_hints)
        self._hinted_topics.add(topic)
        return self._hints.is_first_lately(topic, partition)

    def publish_hints(self) -> None:
        """Tell the listeners of all the hints so far, such as those of one reply, in one go."""
        if self._hinted_topics:
            topics, self._hinted_topics = self._hinted_topics, set()
            self._notify(topics)

    def is_behind(self, partition: TopicPartition, seen_epoch: int) -> bool:
        """Tell whether the known leader is older than an epoch from a record or a commit.

        Such a leader may lack records that exist, so it must not be asked about the position.
        """
        leader = self.snapshot.leader(*partition)
        if leader is None or not self._seen_epochs.outranks(partition, seen_epoch, leader.epoch):
            return False
        self.request_update()
        return True

    def candidates(self) -> list[Node]:
        """Return whom to ask: the brokers, or the seeds when those have failed us (KIP-899)."""
        brokers = list(self.snapshot.brokers.values())
        if self._use_seeds or not brokers:
            return self.seeds
        if all(self._pool.error(broker) for broker in brokers):
            addresses = {broker.address for broker in brokers}
            return brokers + [seed for seed in self.seeds if seed.address not in addresses]
        return brokers

    def close(self) -> None:
        self._closed = True
        self.changed.notify()

    async def run(self) -> None:
        settings = self._settings
        expires_at = allowed_at = 0.0
        while True:
            full_at = allowed_at if self._is_stale else max(allowed_at, expires_at)
            due_at = allowed_at if self._missing else full_at
            is_awaited = self._awaited_round > self._full_rounds_begun and self.error is None
            if is_awaited or now() >= due_at:
                # Only a quiet spell ends the back-off, since replies may differ and not help.
                if now() > allowed_at + settings["retry_backoff_max_ms"] / 1000:
                    self._backoff.reset()
                if not is_awaited:
                    # A broker that is behind cannot tell, and would give the same answer for ever.
                    self.any_broker.move_on()
                self._unseen |= self._missing
                self._missing = set()
                is_full = is_awaited or now() >= full_at
                await self._round(full=is_full)
                allowed_at = now() + self._backoff.next()
                if is_full:
                    expires_at = now() + settings["metadata_max_age_ms"] / 1000
            elif self._unseen and self.error is None:
                await self._round(full=False)
            else:
                await self._wake.wait(due_at)

    def _notify(self, topics: Collection[str] | None) -> None:
        outer, self.changed_topics = self.changed_topics, topics
        try:
            self.changed.notify()
        finally:
            self.changed_topics = outer

    async def _wait(self, deadline: float, doing: str, cause: KafkaError | None) -> None:
        if self._closed:
            raise ClientStateError(f"The client was stopped while {doing}")
        if now() >= deadline:
            cause = self.error or cause
            reason = cause or "no broker has answered"
            raise KafkaTimeoutError(f"Timed out {doing}: {reason}") from cause
        before = self.error
        await self.changed.wait(deadline)
        if self.error is not before and isinstance(self.error, AuthenticationError):
            raise AuthenticationError(str(self.error))

    def _on_connection_failure(self) -> None:
        if self._interests:
            self.request_update()

    async def _round(self, *, full: bool) -> None:
        unseen, self._unseen = self._unseen, set()
        self._rounds_begun += 1
        if full:
            self._is_stale = False
            self._full_rounds_begun += 1
        try:
            await (self._fetch_everything() if full else self._fetch_named(unseen))
        except KafkaError as error:
            self._note_failure(error)
        else:
            self.error = self._failing_since = None
            self._use_seeds = False
            self._last_answered_round = self._rounds_begun
            if full:
                self._last_good_round = self._full_rounds_begun
        self._notify(None if full else unseen)

    def _note_failure(self, error: KafkaError) -> None:
        logger.debug("Could not refresh metadata: %s", error)
        self.error, self._is_stale = error, True
        trigger = self._settings["metadata_recovery_rebootstrap_trigger_ms"] / 1000
        if self._failing_since is None:
            self._failing_since = now()
        is_ordered = isinstance(error, BrokerError) and error.code == ErrorCode.REBOOTSTRAP_REQUIRED
        # Seeds and brokers take turns, since either may be the ones that are gone for good.
        is_due = is_ordered or now() - self._failing_since >= trigger
        self._use_seeds = is_due and not self._use_seeds

    def _wanted(self) -> set[str]:
        return set().union(*(interest.topics for interest in self._interests))

    async def _fetch_everything(self) -> None:
        listed: set[str] = set()
        if any(interest.all_topics for interest in self._interests):
            listed = await self._fetch(None, auto_create=False)
        named = self._wanted() - listed
        if named or not listed:
            await self._fetch_named(named)
        self._snapshot = self.snapshot.restricted_to(listed | self._wanted())
        self._hints.forget_old()
        self._seen_epochs.forget_reached(self._snapshot)
        self._pool.retain([*self.seeds, *self.snapshot.brokers.values()])

    async def _fetch_named(self, names: set[str]) -> None:
        # One request cannot allow some topics to be created and not others.
        creatable = set().union(*(names & i.topics for i in self._interests if i.auto_create))
        if creatable:
            await self._fetch(creatable, auto_create=True)
        if not creatable or creatable != names:
            await self._fetch(names - creatable, auto_create=False)

    async def _fetch(self, names: Collection[str] | None, *, auto_create: bool) -> set[str]:
        request = MetadataRequest(
            topics=None if names is None else [MetadataRequestTopic(name=name) for name in names],
            allow_auto_topic_creation=auto_create,
        )
        answers = [await self._ask(request)]
        response, connection = answers[0]
        is_retraction = self._snapshot.is_retracted_by(response, lists_all=names is None)
        if is_retraction and connection.address != self._source:
            # No epoch tells whether the topic is gone, or this broker has yet to hear of it.
            with contextlib.suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(_CONFIRMATION_TIMEOUT):
                    answers.append(await self._ask(request, but=[connection.address]))
                self._pool.doubt(connection.address)
        snapshot = self.snapshot
        for response, connection in answers:
            snapshot = snapshot.updated(response, connection.version(request.api), names or ())
        if snapshot.cluster_id != self._snapshot.cluster_id and self._snapshot.topics:
            self._is_stale = True  # All topics were dropped, and perhaps only some asked for.
        self._snapshot, self._source = snapshot, connection.address
        return {topic.name for topic in response.topics if topic.name is not None}

    async def _ask(
        self, request: MetadataRequest, but: Collection[Address] = ()
    ) -> Answer[MetadataResponse]:
        timeout = self._settings["request_timeout_ms"] / 1000
        response, connection = answer = await self.any_broker.ask(request, timeout, but=but)
        if response.error_code:
            raise BrokerError.from_code(response.error_code, f"Metadata from {connection.address}")
        if not response.brokers:
            # A broker that is still starting. Next time, ask another.
            error = KafkaConnectionError(f"{connection.address} knows of no broker yet")
            connection.close(error)
            raise error
        return answer
