"""Keeps a link to each leader of the assigned partitions, and shares the demand out among them.

Brokers that had records last time split the demand, and answer at once. Those that had none each
hold a long poll for a part of it. So a backlog is never acquired faster than it is asked for.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from operator import attrgetter

from .._cluster.routing import Router, is_retriable
from .._config.share import ShareConsumerSettings
from .._net.pool import Lane, Node
from .._runtime.waiting import NEVER, Signal, now
from ..types import TopicPartition
from .buffer import ShareBuffer
from .demand import SHORT_WAIT_MS, Demand, ReadAhead, share_out
from .ledger import Key, Ledger
from .link import FetchTotals, Link, LinkParts
from .membership import ShareMembership
from .outcomes import Outcomes
from .subscription import ShareSubscription

logger = logging.getLogger("aiokafkalite")

_TIMER_RESOLUTION = 0.001
_LONGEST_CLAIM = 0.5
"""A broker that is slower than this to answer no longer keeps its part from the others."""


class ShareFetcher:
    def __init__(
        self,
        router: Router,
        membership: ShareMembership,
        subscription: ShareSubscription,
        buffer: ShareBuffer,
        demand: Demand,
        read_ahead: ReadAhead,
        settings: ShareConsumerSettings,
        member_id: str,
        fail: Callable[[Exception], None],
    ) -> None:
        self.advanced = Signal()
        """A response was applied, or something else may have changed."""
        self.outcomes = Outcomes()
        self.totals = FetchTotals()
        self.assigned: frozenset[Key] = frozenset()
        self._router = router
        self._membership = membership
        self._subscription = subscription
        self._demand = demand
        self._wait_ms = settings["fetch_max_wait_ms"]
        self._fail = fail
        self._lane = Lane("share sessions", holds_state=True)
        self._parts = LinkParts(
            router,
            self._lane,
            buffer,
            demand,
            read_ahead,
            subscription,
            self.outcomes,
            self.totals,
            settings,
            member_id,
            self._wake,
            self._run,
        )
        self._links: dict[int, Link] = {}
        self._interest = router.metadata.register(auto_create=settings["allow_auto_create_topics"])
        self._missing: dict[str, int] = {}
        self._listening = contextlib.ExitStack()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = NEVER
        self._is_fetching = True
        self._is_closing = False
        self._is_released = False

    @property
    def is_modern(self) -> bool:
        return all(link.is_modern for link in self._links.values())

    @property
    def is_asking(self) -> bool:
        return any(link.asking for link in self._links.values())

    def ledgers(self) -> list[Ledger]:
        """Any thread may call it."""
        return [link.ledger for link in self._links.copy().values()]

    def has_begun(self) -> bool:
        """Tell whether partitions are assigned, and their leaders have all heard from us."""
        known = {key for link in self._links.values() for key in link.session.partitions}
        return bool(self.assigned) and self.assigned <= known

    def open(self, assigned: Signal) -> None:
        for signal in (assigned, self._subscription.changed, self._router.metadata.changed):
            self._listening.callback(signal.listen(lambda: self._run(self._route)))
        self._listening.callback(self._demand.grew.listen(self._run))
        self._listening.callback(self._router.pool.changed.listen(lambda: self._wake(0)))
        self._run(self._route)

    def stop_fetching(self) -> None:
        self._is_fetching = False

    async def flush(self, deadline: float) -> bool:
        """Send what is settled, and tell whether all of it was answered in time."""
        marks = [(ledger, ledger.mark()) for ledger in self.ledgers()]
        for link in self._links.values():
            link.hurry()
        self._run()
        return await self.advanced.until(
            lambda: all(ledger.has_answers_for(mark) for ledger, mark in marks), deadline
        )

    async def close_sessions(self, deadline: float) -> None:
        self._is_closing = True
        for link in self._links.values():
            link.lead(link.node, frozenset())
        self._run()
        await self.advanced.until(
            lambda: all(
                each.is_spent and not each.session.is_open for each in self._links.values()
            ),
            deadline,
        )

    def release(self, cause: Exception) -> None:
        self._is_released = True
        self._listening.close()
        if self._timer is not None:
            self._timer.cancel()
        self._router.metadata.unregister(self._interest)
        self._router.pool.release(self._lane)
        for link in self._links.values():
            link.drop(cause)
        self.assigned = frozenset()
        self.outcomes.log_failures()
        self.advanced.notify()

    def leave_to_parent(self) -> None:
        self._is_released = True

    def _wake(self, time: float) -> None:
        if time < self._timer_at and not self._is_released:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = time
            self._timer = asyncio.get_running_loop().call_later(time - now(), self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, NEVER
        self._run()

    def _run(self, step: Callable[[], None] | None = None) -> None:
        if self._is_released:
            return
        try:
            if step is not None:
                step()
            self._advance()
        except Exception as error:
            self._fail(error)
        self.outcomes.log_failures()
        self.advanced.notify()

    def _advance(self) -> None:
        time, links = now(), self._links.values()
        ready = [link for link in links if link.is_ready(time)]
        wait_ms = int(min(self._wait_ms, (self._demand.deadline - time) * 1000))
        is_due = self._is_fetching and self._demand.deadline - time >= _TIMER_RESOLUTION
        demand = self._demand.records if is_due else 0
        parts: dict[Link, tuple[int, int]] = {}
        leaders = [link for link in links if link.wanted] if demand else []
        if len(leaders) == 1:
            parts[leaders[0]] = demand, wait_ms
        elif leaders:
            unclaimed = demand
            for link in leaders:
                if link.is_dry:
                    parts[link] = -(-demand // len(leaders)), wait_ms
                elif link.asking and time < link.asked_at + _LONGEST_CLAIM:
                    unclaimed -= link.asking
                    self._wake(link.asked_at + _LONGEST_CLAIM)
            takers = [link for link in ready if link.wanted and not link.is_dry]
            takers.sort(key=attrgetter("asked_at"))
            for link, count in zip(takers, share_out(unclaimed, len(takers)), strict=True):
                parts[link] = count, min(wait_ms, SHORT_WAIT_MS)
        for link in ready:
            link.advance(time, *parts.get(link, (0, 0)), is_closing=self._is_closing)

    def _route(self) -> None:
        """Give each assigned partition to the link of its leader."""
        if self._is_closing:
            return
        metadata, topics = self._router.metadata, self._subscription.topics
        self._interest.keep_only(topics)
        metadata.want(self._interest, topics)
        snapshot = metadata.snapshot
        names = {snapshot.topics[name].id: name for name in topics if name in snapshot.topics}
        self.assigned = frozenset(
            Key(topic_id, TopicPartition(names[topic_id], number))
            for topic_id, number in self._membership.assignment
            if topic_id in names
        )
        led: dict[int, tuple[Node, set[Key]]] = {}
        for key in self.assigned:
            if (leader := snapshot.leader(*key.partition)) is not None:
                led.setdefault(leader.node.id, (leader.node, set()))[1].add(key)
        if sum(len(keys) for _, keys in led.values()) < len(self._membership.assignment):
            metadata.request_update()
        for node_id, (node, _) in led.items():
            if node_id not in self._links:
                self._links[node_id] = Link(node, self._parts)
        for node_id, link in self._links.items():
            link.lead(*led.get(node_id, (link.node, frozenset())))
        for name in topics - snapshot.topics.keys():
            self._note_missing(name)

    def _note_missing(self, topic: str) -> None:
        self._router.metadata.request_update()
        if (error := self._router.metadata.topic_error(topic)) is None:
            return
        if not is_retriable(error):
            self._subscription.report(error)
        elif self._missing.get(topic) != error.code:
            self._missing[topic] = error.code
            logger.warning("%s Waiting for it", error)
