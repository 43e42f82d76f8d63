"""Carries out the faults of a schedule, on the cluster, the proxy and the clients."""

import asyncio
import contextlib
import random
import time

from tests.chaos import history, schedule
from tests.chaos.scenario import PARTITIONS
from tests.support.proxy import FaultProxy

_COMMITS = ("OffsetCommit", "TxnOffsetCommit")
_HEARTBEATS = ("Heartbeat", "ConsumerGroupHeartbeat", "ShareGroupHeartbeat")
_API_SETS = (
    ("Produce",),
    ("Produce", "Metadata"),
    ("Fetch", "ListOffsets", "OffsetForLeaderEpoch", "ShareFetch"),
    (*_COMMITS, "FindCoordinator", "ShareAcknowledge"),
    ("EndTxn", "InitProducerId", "AddPartitionsToTxn", "AddOffsetsToTxn"),
    (*_HEARTBEATS, "JoinGroup", "SyncGroup", "OffsetFetch"),
)

# What a healthy cluster answers in passing: whether the request was applied, and the codes.
_PASSING_ERRORS = (
    (("Produce",), True, (7, 20)),  # REQUEST_TIMED_OUT, NOT_ENOUGH_REPLICAS_AFTER_APPEND
    (("Produce",), False, (6, 19)),  # NOT_LEADER_OR_FOLLOWER, NOT_ENOUGH_REPLICAS
    (_COMMITS, False, (14, 15, 16)),  # the coordinator is loading, away, or another
    (("EndTxn",), False, (14, 15, 16, 51)),  # and CONCURRENT_TRANSACTIONS
    (_HEARTBEATS, False, (15, 16)),
)


class WatchingProxy(FaultProxy):
    """Puts into the history each commit of a group's own topic, acquisition and leaving member."""

    def __init__(self, bootstrap_servers, writer):
        super().__init__(bootstrap_servers)
        self._writer = writer
        self._topic_names = {}

    def claim_faults(self, exchange):
        self.exchanges.clear()  # or they would keep every record of the run
        if exchange.api == "OffsetCommit":
            for partition, offset in self._offsets(exchange).items():
                self._writer.write(history.CommitSent(partition, offset, **_origin(exchange)))
        elif exchange.api == "LeaveGroup" or (
            exchange.api.endswith("GroupHeartbeat") and exchange.message.member_epoch == -1
        ):
            self._writer.write(history.Left(**_origin(exchange)))
        return super().claim_faults(exchange)

    def rewrite(self, exchange):
        super().rewrite(exchange)
        if exchange.api == "Metadata":
            self._topic_names |= {each.topic_id: each.name for each in exchange.reply.topics}
        if exchange.api == "ShareFetch":
            for each in (each for topic in exchange.reply.responses for each in topic.partitions):
                for span in each.acquired_records:
                    what = each.partition_index, span.first_offset, span.last_offset, exchange.time
                    self._writer.write(history.Acquired(*what, **_origin(exchange)))
        if exchange.api != "OffsetCommit":
            return
        how = exchange.time, exchange.connection, exchange.message.generation_id_or_member_epoch
        for each in self._own_partitions(exchange, exchange.reply):
            if not each.error_code:
                what = each.partition_index, self._offsets(exchange)[each.partition_index]
                self._writer.write(history.CommitAccepted(*what, *how, **_origin(exchange)))

    def cut_swallowed(self):
        """Reset the connections that a black hole has left dead."""
        for task, link in self._links.items():
            if link.swallowing:
                task.cancel()

    def _own_partitions(self, exchange, message):
        return [
            each
            for topic in message.topics
            if (topic.name or self._topic_names[topic.topic_id]) == exchange.message.group_id
            for each in topic.partitions
        ]

    def _offsets(self, exchange):
        partitions = self._own_partitions(exchange, exchange.message)
        return {each.partition_index: each.committed_offset for each in partitions}


def _origin(exchange):
    return dict(zip(("scenario", "client"), exchange.client_id.split(), strict=True))


class Nemesis:
    """Has a method for each kind of fault, which returns what it hit, or None if it hit nothing.

    `traffic()` waits until new records have gone through every partition.
    """

    def __init__(self, target, proxy, clients, writer, trials, traffic):
        self._target, self._proxy, self._clients, self._writer = target, proxy, clients, writer
        self._trials, self._traffic = trials, traffic
        self._outages = 0
        self._is_calm, self._hit = False, set()

    async def play(self, faults):
        """Return once all of these overlapping faults are over, and the cluster has healed."""
        self._is_calm, self._hit = schedule.is_calm(faults), set()
        if self._is_calm:
            self._proxy.cut_swallowed()
        async with asyncio.TaskGroup() as group:
            for fault in faults:
                group.create_task(self._strike(fault))
        await self._target.heal()
        self._writer.write(history.Healed())

    async def _strike(self, fault):
        await asyncio.sleep(fault.start * self._target.pace)
        strike = getattr(self, "_" + fault.kind.replace(" ", "_"))
        seconds = fault.duration * self._target.pace
        if hit := await strike(random.Random(fault.seed), seconds):
            self._writer.write(history.Struck(fault.kind, f"{hit}, {seconds:.1f} s"))

    async def _kill_broker(self, rng, seconds):
        node = rng.randint(1, 3)
        await self._target.cluster.kill(node)
        await asyncio.sleep(seconds)
        await self._target.cluster.restart(node)
        return f"node {node}"

    async def _pause_broker(self, rng, seconds):
        node = rng.randint(1, 3)
        await self._target.cluster.pause(node)
        await asyncio.sleep(seconds + 2 * self._target.pace)  # often past the node's session
        await self._target.cluster.resume(node)
        return f"node {node}"

    async def _move_leader(self, rng, _seconds):
        topic, partition = rng.choice(self._clients).orders.topic, rng.randrange(PARTITIONS)
        await self._target.move_leader(topic, partition, rng.randint(1, 2))
        return f"{topic} {partition}"

    async def _move_group_coordinator(self, rng, _seconds):
        group = rng.choice(self._clients).orders.topic
        await self._target.move_coordinator("__consumer_offsets", group, rng.randint(1, 2))
        return group

    async def _move_transaction_coordinator(self, rng, _seconds):
        if not (ids := sorted({each.orders.transactional_id for each in self._clients} - {None})):
            return None
        chosen = rng.choice(ids)
        await self._target.move_coordinator("__transaction_state", chosen, rng.randint(1, 2))
        return chosen

    async def _cut(self, rng, seconds):
        node = rng.choice((1, 2, 3, None))
        for _ in range(3):
            self._proxy.cut(node)
            await asyncio.sleep(seconds / 3)
        return f"node {node or 'all'}"

    async def _refuse(self, rng, seconds):
        return await self._outage(rng, seconds, self._proxy.refuse, self._proxy.cut)

    async def _black_hole(self, rng, seconds):
        return await self._outage(rng, seconds, self._proxy.black_hole)

    async def _outage(self, rng, seconds, *actions):
        node = rng.choice((1, 2, 3, None))
        for action in actions:
            action(node)
        self._outages += 1
        await asyncio.sleep(seconds)
        self._outages -= 1
        if not self._outages:
            self._proxy.restore()
        return f"node {node or 'all'}"

    async def _stall_requests(self, rng, seconds):
        return await self._on_requests(rng, seconds, self._proxy.hold_request)

    async def _stall_replies(self, rng, seconds):
        return await self._on_requests(rng, seconds, self._proxy.hold_reply)

    async def _lose_replies(self, rng, seconds):
        return await self._on_requests(rng, seconds, self._proxy.drop_reply)

    async def _on_requests(self, rng, seconds, order):
        times = rng.choice((3, None))
        return await _for(seconds, [order(api, times=times) for api in rng.choice(_API_SETS)])

    async def _passing_errors(self, rng, seconds):
        apis, is_applied, codes = rng.choice(_PASSING_ERRORS)
        order = self._proxy.set_error if is_applied else self._proxy.reject
        code, times = rng.choice(codes), rng.choice((3, None))
        return await _for(seconds, [order(api, code, times=times) for api in apis])

    async def _late_commit(self, _rng, _seconds):
        """Hold commits past the request timeout, so that later ones overtake them."""
        held = self._proxy.hold_request("OffsetCommit", times=2)
        return await _for(4 * self._target.pace, [held])

    async def _distant_link(self, rng, seconds):
        with self._slowing(rng) as speed:
            await asyncio.sleep(seconds)
        return str(speed)

    async def _slow_link(self, rng, _seconds):
        """The link stays slow until everybody has shown progress, or had the time for it."""
        since = time.monotonic()
        with self._slowing(rng) as speed:
            servers, bandwidth = self._proxy.bootstrap_servers, speed["bytes_per_second"]
            await asyncio.gather(self._trials.carry_backlog(servers, bandwidth), self._traffic())
            self._writer.write(history.Slowed(since))
        return str(speed)

    @contextlib.contextmanager
    def _slowing(self, rng):
        speed = {
            "round_trip": rng.randint(40, 200) / 1000,
            "bytes_per_second": rng.choice((125_000, 250_000)),
        }
        self._proxy.slow_down(**speed)
        yield speed
        self._proxy.slow_down()

    async def _recreate_topic(self, rng, _seconds):
        gap = rng.choice((0, 1)) * self._target.pace
        await self._trials.recreate_topic(gap)
        return f"absent for {gap} s"

    async def _skewed_key(self, _rng, _seconds):
        await self._trials.skew_key()
        return "one partition of two"

    async def _kill_producer(self, rng, seconds):
        return await self._replace(self._choose(rng, "producer"), "kill", seconds)

    async def _kill_consumer(self, rng, seconds):
        return await self._replace(self._choose(rng, "consumer"), "kill", seconds)

    async def _restart_consumer(self, rng, seconds):
        return await self._replace(self._choose(rng, "consumer"), "stop", seconds)

    async def _terminate(self, rng, seconds):
        return await self._end_pair(rng, "terminate", seconds)

    async def _interrupt(self, rng, seconds):
        return await self._end_pair(rng, "interrupt", seconds)

    async def _cancel_all_tasks(self, rng, seconds):
        return await self._end_pair(rng, "cancel all tasks", seconds)

    async def _end_pair(self, rng, how, seconds):
        ends = [self._replace(each, how, seconds) for each in self._choose_pair(rng)]
        return " and ".join(await asyncio.gather(*ends))

    def _choose(self, rng, role):
        """A calm round prefers a client that it has not yet hit, since that one is at work."""
        fitting = [each for each in self._clients if each.orders.role.startswith(role)]
        spared = [each for each in fitting if each not in self._hit]
        chosen = rng.choice(spared if spared and self._is_calm else fitting)
        self._hit.add(chosen)
        return chosen

    def _choose_pair(self, rng):
        return self._choose(rng, "producer"), self._choose(rng, "consumer")

    async def _replace(self, client, how, seconds):
        async with client.lock:
            victim = client.orders.client_id
            if how == "kill":
                await client.kill()
            else:
                await self._stop(client, how)
            await asyncio.sleep(seconds / 4)
            await client.start()
            await client.ready()  # An interpreter's start is no part of the recovery.
        return victim

    async def _stop(self, client, how):
        if client.orders.role == "producer" and self._is_calm:
            # Its requests are held back for a moment, so that it has something to flush.
            victim, delay = client.orders.client_id, 0.6 * self._target.pace
            held = self._proxy.hold_request(
                "Produce", times=None, when=lambda exchange: exchange.client_id == victim
            )
            asyncio.get_running_loop().call_later(1.5 * delay, held.release)
            await asyncio.sleep(delay)
        await client.stop(how, self._is_calm)

    async def _fork(self, rng, _seconds):
        pair = self._choose_pair(rng)
        for client in pair:
            client.tell("fork")
        return " and ".join(each.orders.client_id for each in pair)

    async def _freeze(self, rng, seconds):
        async def freeze(client):
            async with client.lock:
                await client.ready()
                client.tell(f"dawdle {self._target.pace}")  # so that it has unfinished records
                await asyncio.sleep(0.6 * self._target.pace)
                client.tell("freeze")
                await asyncio.sleep(seconds + 2 * self._target.pace)  # often past its session
                client.tell("thaw")
                return client.orders.client_id

        return " and ".join(await asyncio.gather(*map(freeze, self._choose_pair(rng))))

    async def _cancel_calls(self, _rng, seconds):
        for client in self._clients:
            client.tell(f"cancel {seconds}")
        await asyncio.sleep(seconds)
        return "all clients"


async def _for(seconds, orders):
    await asyncio.sleep(seconds)
    for order in orders:
        order.release()
    return " ".join(
        f"{len(each.exchanges)} {each.exchanges[0].api}" for each in orders if each.exchanges
    )
