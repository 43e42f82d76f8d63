"""`EmbeddedKafka`, with the faults that a test can order."""

from collections.abc import Callable
from typing import Any, TypeAlias

from aiokafkalite._arguments import seconds
from aiokafkalite._codes import ErrorCode
from aiokafkalite.errors import ArgumentError, BrokerError
from aiokafkalite.testing._apis import api_named
from aiokafkalite.testing._batches import split_batches
from aiokafkalite.testing._cluster import NO_NODE
from aiokafkalite.testing._faults import Effect, Fault, Rule
from aiokafkalite.testing._harness import Harness
from aiokafkalite.testing._journal import ReceivedRequest
from aiokafkalite.types import Timeout

_Where: TypeAlias = Callable[[ReceivedRequest], object] | None


class EmbeddedKafka(Harness):
    """Kafka brokers for tests and demos: in memory, on loopback sockets, on their own thread.

    Use it with `with` or `async with`. Its methods work from any thread, and have taken effect
    when they return.

    A fault on requests names an API as Kafka does (`"Produce"`). It strikes the next `times`
    requests for which `where(request)` is true, or all of them until it is released if `times` is
    None. Faults of one kind take turns, oldest first; faults of different kinds add up. Functions
    given to a fault run on the brokers' thread and must not block.
    """

    def fail(
        self,
        api: str,
        error: type[BrokerError] | str | int,
        times: int | None = 1,
        *,
        applied: bool = False,
        where: _Where = None,
    ) -> Fault:
        """Answer with an error, given as its class, its name in Kafka or its code.

        The request has no effect unless `applied` is true.
        """
        return self._order(Effect.FAIL, api, times, where, _error_code(error), applied)

    def delay(
        self, api: str, duration: Timeout, times: int | None = 1, *, where: _Where = None
    ) -> Fault:
        """Apply the request, and wait `duration` seconds before replying."""
        return self._order(Effect.DELAY, api, times, where, seconds(duration))

    def hold(
        self, api: str, times: int | None = 1, *, applied: bool = True, where: _Where = None
    ) -> Fault:
        """Apply the request, and keep back the reply until the fault is released.

        If `applied` is false the request itself waits, and takes effect on release even if its
        client has given up. Either way, later requests on the same connection wait behind it.
        """
        return self._order(Effect.HOLD_REPLY if applied else Effect.HOLD_REQUEST, api, times, where)

    def drop_reply(self, api: str, times: int | None = 1, *, where: _Where = None) -> Fault:
        """Apply the request, and close the connection instead of replying."""
        return self._order(Effect.DROP_REPLY, api, times, where)

    def throttle(
        self, api: str, duration: Timeout, times: int | None = 1, *, where: _Where = None
    ) -> Fault:
        """Act as on an exceeded quota: say so in the reply, then ignore the connection that long.

        A throttled fetch has no records.
        """
        return self._order(Effect.THROTTLE, api, times, where, seconds(duration))

    def rewrite(
        self,
        api: str,
        edit: Callable[[Any], object],
        times: int | None = 1,
        *,
        where: _Where = None,
    ) -> Fault:
        """Apply the request, and let `edit(response)` change the reply in place."""
        return self._order(Effect.REWRITE, api, times, where, edit)

    def black_hole(self, node: int | None = None) -> Fault:
        """Silently discard what is sent to a broker, or to all, until the fault is released.

        The cluster does not notice, so leaders stay. Release resets the connections it has struck.
        """
        nodes = list(self._cluster.nodes) if node is None else [self._node(node)]
        return self._order(Effect.SWALLOW, None, None, lambda request: request.node in nodes)

    def drop_connections(self, node: int | None = None) -> None:
        """Close the connections to a broker, or to all. New ones are accepted."""
        self._do_running(
            lambda: self._server.disconnect(node if node is None else self._node(node))
        )

    def stop_broker(self, node: int) -> None:
        """Crash a broker. Other replicas take over its partitions, groups and transactions."""
        self._do_running(lambda: self._server.stop_node(self._node(node)))

    def pause_broker(self, node: int) -> None:
        """Freeze a broker: it is replaced as if stopped, but still accepts connections."""
        self._do_running(lambda: self._server.pause_node(self._node(node)))

    def start_broker(self, node: int, *, new_port: bool = False) -> None:
        """Bring back a stopped or paused broker with its data. It leads only what has no leader.

        With `new_port` it is stopped first if need be, and returns on another port.
        """

        def start() -> None:
            if new_port:
                self._server.stop_node(self._node(node))
            self._server.start_node(self._node(node), new_port)

        self._do_running(start)

    def advertise(self, node: int, host: str, port: int) -> None:
        """Make the cluster give out this address for a broker, which listens where it did."""

        def change() -> None:
            advertised = self._cluster.nodes[self._node(node)]
            advertised.host, advertised.port = host, port

        self._do_running(change)

    def move_leader(self, topic: str, partition: int, node: int | None) -> None:
        """Elect a running broker in a new epoch. None leaves the partition without a leader."""

        def elect() -> None:
            leader = NO_NODE if node is None else self._live_node(node)
            self._cluster.elect(self._partition(topic, partition), leader)

        self._do(elect)

    def move_coordinator(self, key: str, node: int) -> None:
        """Hand a group id or a transactional id to a running broker, with all of its state."""
        self._do_running(lambda: self._state.move_coordinator(key, self._live_node(node)))

    def truncate(
        self, topic: str, partition: int, offset: int, *, leader: int | None = None
    ) -> int:
        """Lose the records from `offset` on, as when a replica that lags is elected.

        A new epoch begins, under `leader` or the same broker. Only whole batches are lost, so the
        log may end before `offset`: the offset at which it now ends is returned.
        """

        def elect_uncleanly() -> int:
            found = self._partition(topic, partition)
            node = found.leader if leader is None else self._live_node(leader)
            found.log.truncate(offset)
            self._cluster.elect(found, node)
            return found.log.end_offset

        return self._do(elect_uncleanly)

    def append_raw(self, topic: str, partition: int, data: bytes) -> None:
        """Append whole batches of any format, to be served byte for byte.

        They keep their own offsets, which may leave gaps but must lie past the end of the log.
        Checksums and records are not checked. Transactional batches and markers take effect.
        """
        batches = split_batches(data)
        if not batches or sum(len(batch.data) for batch in batches) != len(data):
            raise ArgumentError("append_raw takes whole batches. To cut a reply, use rewrite.")

        def append() -> None:
            found = self._partition(topic, partition)
            ends = [found.log.end_offset, *(batch.last_offset + 1 for batch in batches)]
            for end, batch in zip(ends, batches, strict=False):
                if batch.base_offset < end:
                    raise ArgumentError(f"A batch starts at {batch.base_offset}, before {end}")
            for batch in batches:
                self._cluster.append(found, batch)

        self._do(append)

    def forget_producers(self) -> None:
        """Expire the sequences and epochs of all producers that have no open transaction."""

        def forget() -> None:
            for partition in self._cluster.partitions():
                partition.log.producers.forget()

        self._do(forget)

    def evict_member(self, group_id: str, member_id: str) -> None:
        """Remove one of `members(group_id)` as if its session had timed out."""

        def evict() -> None:
            members = self.members(group_id)
            if member_id not in members:
                raise ArgumentError(f"{member_id!r} is not among {group_id!r}'s members {members}")
            self._state.groups[group_id].membership.evict(member_id)

        self._do_running(evict)

    def _live_node(self, node: int) -> int:
        if not self._cluster.nodes[self._node(node)].is_live:
            raise ArgumentError(f"Broker {node} is down. Call start_broker({node}) first.")
        return node

    def _order(
        self,
        effect: Effect,
        api: str | None,
        times: int | None,
        where: _Where,
        argument: object = None,
        applies_first: bool = False,
    ) -> Fault:
        name = None if api is None else api_named(api).name
        rule = Rule(effect, name, times, where, argument, applies_first)
        self._do(lambda: self._exchanges.rules.append(rule))
        return Fault(rule, self._thread)


def _error_code(error: type[BrokerError] | str | int) -> int:
    code = (
        ErrorCode.__members__.get(error)
        if isinstance(error, str)
        else getattr(error, "code", error)
    )
    if not isinstance(code, int) or code == 0 or not -(2**15) <= code < 2**15:
        raise ArgumentError(
            f"{error!r} is no broker error. Give a class such as NotCoordinatorError, "
            "a name such as 'NOT_COORDINATOR', or a code other than 0."
        )
    return int(code)
