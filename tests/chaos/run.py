"""One fault run, from empty topics to a verdict."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from tests.chaos import checker, history, logs
from tests.chaos.application import Orders
from tests.chaos.clients import Client
from tests.chaos.nemesis import Nemesis, WatchingProxy
from tests.chaos.scenario import (
    PARTITIONS,
    RETRY_DELAY,
    SCENARIOS,
    share_group_settings,
    side_topic,
)
from tests.chaos.trials import Trials
from tests.share.queues import configure

ROLES = ("producer", "consumer-a", "consumer-b")
PATIENCE = 4 * checker.RECOVERY_BOUND
SECONDS_PER_ROUND = 6  # a low guess, which sets the producers' rate


@dataclass
class Report:
    violations: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)  # those that hit something
    records: Counter = field(default_factory=Counter)  # visible at the end, by scenario
    seen: Counter = field(default_factory=Counter)  # what the faults did to the applications
    recoveries: list = field(default_factory=list)  # of the slowest scenario, for each round

    def __str__(self):
        shown = Counter()
        lines = [
            f"{self.faults.total()} faults: {dict(sorted(self.faults.items()))}",
            f"{self.records.total()} records: {dict(self.records)}",
            f"Seen: {dict(sorted(self.seen.items()))}",
            f"Worst of {len(self.recoveries)} recoveries: {max(self.recoveries, default=0):.1f} s",
            f"{len(self.violations)} violations",
        ]
        for scenario, (kind, detail) in self.violations:
            shown[scenario, kind] += 1
            if shown[scenario, kind] <= 3:
                lines.append(f"  {scenario}: {kind}: {detail}")
        return "\n".join(lines)


class _Progress:
    """Follows the history while it is written. It only paces the run; the checker judges."""

    def __init__(self, folder, scenarios):
        self.reader = history.Reader(folder)
        self._places = [(name, each) for name in scenarios for each in range(PARTITIONS)]
        self._sent = dict.fromkeys(self._places, 0.0)
        self._offsets = dict.fromkeys(self._places, -1)
        self._counts = Counter()
        self._handled = defaultdict(set)
        self._has_crashed = False

    async def until(self, condition, timeout=PATIENCE):
        deadline = time.monotonic() + timeout
        while True:
            for event in self.reader.read_more():
                self._take(event)
            if condition() or self._has_crashed or time.monotonic() > deadline:
                return condition() and not self._has_crashed
            await asyncio.sleep(0.1)

    async def traffic(self):
        """Wait until each partition has had a record, sent from now on, finished."""
        now = time.monotonic()
        return await self.until(lambda: min(self._sent.values()) >= now)

    async def records(self, count, timeout):
        await self.until(lambda: self._counts.total() >= count, timeout)

    async def end_of(self, name, log):
        ends = {partition: max(offsets, default=-1) for partition, offsets in log.items()}
        await self.until(lambda: all(self._offsets[name, each] >= ends[each] for each in ends))

    async def settling(self, name, log, read_dead):
        """Wait until each record has been handled or is a dead letter."""
        deadline = time.monotonic() + PATIENCE
        left = set(checker.ids(log))
        while left and time.monotonic() < deadline and not self._has_crashed:
            await self.until(lambda: left <= self._handled[name], 2 * RETRY_DELAY)
            left.difference_update(self._handled[name], checker.ids(await read_dead()))

    def _take(self, event):
        self._has_crashed |= isinstance(event, history.Crashed)
        if isinstance(event, history.Finished):
            if not event.failed:
                self._handled[event.scenario].update(record for _, record in event.records)
            place = event.scenario, event.partition
            self._counts[place] += sum(offset > self._offsets[place] for offset, _ in event.records)
            self._sent[place] = max(self._sent[place], event.sent)
            self._offsets[place] = max(self._offsets[place], event.records[-1][0])


async def run(target, folder, *, seed, rounds, records, scenarios, slack=2.0, on_round=None):
    """Play `rounds` against `scenarios` side by side, until `records` have gone through."""
    topics = {name: await _create_topics(target.cluster, name) for name in scenarios}
    for name, topic in topics.items():
        if SCENARIOS[name].protocol == "share":
            settings = share_group_settings(target.pace, target.delivery_limit)
            await configure(target.cluster, topic, settings)
    servers = target.cluster.bootstrap_servers
    duration = max(len(rounds), 1) * SECONDS_PER_ROUND * target.pace
    progress = _Progress(folder, scenarios)
    async with contextlib.AsyncExitStack() as stack:
        writer = stack.enter_context(contextlib.closing(history.Writer(folder)))
        proxy = await stack.enter_async_context(WatchingProxy(servers, writer))
        clients = []
        for name, topic in topics.items():
            tuning = seed, target.pace, records / len(topics) / duration, slack
            orders = Orders(str(folder), proxy.bootstrap_servers, name, topic, *tuning)
            for role in ROLES:
                clients.append(
                    Client(msgspec.structs.replace(orders, role=role), target.life, writer)
                )
                stack.push_async_callback(clients[-1].kill)
                await clients[-1].start()
        await asyncio.gather(*(each.ready() for each in clients))
        trials = Trials(target, writer, slack)
        nemesis = Nemesis(target, proxy, clients, writer, trials, progress.traffic)
        if not await progress.traffic():
            writer.write(history.Healed())  # No recovery follows, which the checker reports.
        elif await _play(nemesis, progress, rounds, on_round):
            await progress.records(records, PATIENCE + 2 * duration)
        finals = await _finish(servers, topics, clients, progress)
    progress.reader.read_more()
    return _report(progress.reader.events, finals)


async def _create_topics(cluster, name):
    shape = PARTITIONS, {"min.insync.replicas": 2}, 3
    topic = await cluster.create_topic(*shape)
    for purpose in SCENARIOS[name].side_topics:
        await cluster.create_topic(*shape, name=side_topic(topic, purpose))
    return topic


async def _play(nemesis, progress, rounds, on_round):
    for number, faults in enumerate(rounds, 1):
        await nemesis.play(faults)
        healed = time.monotonic()
        if not await progress.traffic():
            return False
        if on_round:
            on_round(number, faults, time.monotonic() - healed)
    return True


async def _finish(servers, topics, clients, progress):
    async def read_side(topic, purpose):
        return (await asyncio.to_thread(logs.read_logs, servers, side_topic(topic, purpose)))[1]

    async def finish(name, topic):
        side_topics = SCENARIOS[name].side_topics
        producer, *consumers = (each for each in clients if each.orders.scenario == name)
        await producer.stop()
        final = checker.FinalState(*await asyncio.to_thread(logs.read_logs, servers, topic))
        await progress.end_of(name, final.visible)
        if "dead" in side_topics:
            await progress.settling(name, final.visible, lambda: read_side(topic, "dead"))
        await asyncio.gather(*(each.stop() for each in consumers))
        if SCENARIOS[name].protocol != "share":
            final.committed = await asyncio.to_thread(
                logs.read_committed_offsets, servers, topic, topic
            )
        if "copy" in side_topics:
            final.copied = await read_side(topic, "copy")
        if "dead" in side_topics:
            final.dead = await read_side(topic, "dead")
        return name, final

    return dict(await asyncio.gather(*(finish(*each) for each in topics.items())))


def _report(events, finals):
    report, by_scenario, recoveries = Report(), defaultdict(list), []
    for event in events:
        by_scenario[event.scenario].append(event)
        match event:
            case history.Struck():
                report.faults[event.kind] += 1
            case history.Interrupted():
                report.seen[f"{event.call}: {event.reason}"] += 1
            case history.Finished(failed=True):
                report.seen["failed handlers"] += 1
            case history.Confirmed():
                report.seen["confirmed acceptances"] += len(event.offsets)
            case history.ChildCalled():
                report.seen["calls in forked children"] += 1
            case history.Failed():
                report.seen["maybe written" if event.maybe_written else "not written"] += 1
    report.violations += [("trials", each) for each in checker.check_trials(by_scenario[""])]
    for name, final in finals.items():
        own = by_scenario[name] + by_scenario[""]
        report.violations += [(name, each) for each in checker.check(SCENARIOS[name], own, final)]
        is_seen = any(isinstance(each, history.CommitAccepted) for each in own)
        if final.committed and SCENARIOS[name].loop != "copy" and not is_seen:
            report.violations.append((name, ("unchecked", "the proxy saw none of the commits")))
        report.records[name] = sum(map(len, final.visible.values()))
        report.seen["aborted records"] += (
            sum(map(len, final.written.values())) - report.records[name]
        )
        recoveries.append(checker.recovery_times(own, final.visible).values())
    report.recoveries = [max(each) for each in zip(*recoveries, strict=True)]
    return report
