"""Finds a connection to any one of several brokers, without dialling them all at once."""

import random
from collections.abc import Callable, Collection

from .._runtime.waiting import NEVER, now
from ..errors import AuthenticationError, KafkaConnectionError
from .connection import Connection
from .pool import CONTROL, Node, Pool

_STAGGER = 0.25
"""How long one broker is given before the next is tried as well."""


class Search:
    def __init__(self, pool: Pool, nodes: Callable[[], Collection[Node]]) -> None:
        self._pool = pool
        self._nodes = nodes
        self._attempts_before: dict[Node, int] = {}
        self._next_at = 0.0

    def connection(self) -> Connection | None:
        """Return the least doubted and least busy control connection, if there is one."""
        ready = filter(None, (self._pool.peek(node, CONTROL) for node in self._nodes()))
        return min(
            ready,
            key=lambda each: (each.throttled, self._pool.doubted_at(each.address), each.in_flight),
            default=None,
        )

    def advance(self) -> float:
        """Start the attempts that are due. Call it again when the pool changes, or as it says."""
        nodes = self._nodes()
        tried = [node for node in nodes if node in self._attempts_before]
        untried = [node for node in nodes if node not in self._attempts_before]
        if untried and (now() >= self._next_at or all(map(self._has_failed, tried))):
            node = random.choice([n for n in untried if not self._pool.error(n)] or untried)
            self._attempts_before[node] = self._pool.attempts(node)
            self._next_at = now() + _STAGGER
            tried.append(node)
        # One that hangs must not keep us from another that refused and has since come up.
        for node in tried:
            self._pool.get(node, CONTROL)
        return self._next_at if len(tried) < len(nodes) else NEVER

    def is_exhausted(self) -> bool:
        return all(map(self._has_failed, self._nodes()))

    def _has_failed(self, node: Node) -> bool:
        before = self._attempts_before.get(node)
        return before is not None and self._pool.attempts(node) != before


async def any_of(pool: Pool, nodes: Collection[Node]) -> Connection:
    """Return a control connection to one of `nodes`, or raise once each has failed an attempt."""
    search = Search(pool, lambda: nodes)
    if at_hand := search.connection():
        await _reach_one_less_doubted(pool, nodes, at_hand)
    while True:
        pool.check_open()
        if connection := search.connection():
            return connection
        if search.is_exhausted():
            break
        await pool.changed.wait(search.advance())
    for node in nodes:
        if isinstance(error := pool.error(node), AuthenticationError):
            raise AuthenticationError(str(error)) from error.__cause__
    raise KafkaConnectionError(f"No broker can be reached. {pool.describe(nodes)}")


async def _reach_one_less_doubted(pool: Pool, nodes: Collection[Node], at_hand: Connection) -> None:
    """Give the broker that is next in line a moment to connect."""
    pool.check_open()
    node = min(nodes, key=lambda node: (pool.doubted_at(node.address), random.random()))
    if pool.doubted_at(node.address) >= pool.doubted_at(at_hand.address) or pool.get(node, CONTROL):
        return
    attempts = pool.attempts(node)
    if not pool.error(node):
        await pool.changed.until(lambda: pool.attempts(node) != attempts, now() + _STAGGER)
    if not pool.peek(node, CONTROL):
        pool.doubt(node.address)
