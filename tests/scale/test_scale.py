"""The scale run's verdict, and its steps at a tiny size. The real one is `nox -s scale`."""

import asyncio
import time

from tests.scale import report
from tests.scale.clusters import embedded_cluster
from tests.scale.report import Cost
from tests.scale.run import run
from tests.scale.workload import STEPS, Meter


def test_a_step_fails_if_it_costs_more_than_15_times_as_much():
    pairs = {"linear": (1, 15), "quadratic": (1, 15.1), "noise": (0.001, 0.1), "steep": (0.001, 1)}
    costs = {step: [(Cost(small, 0), Cost(large, 0))] for step, (small, large) in pairs.items()}
    assert report.excesses(costs) == ["quadratic", "steep"]


def test_every_round_counts_towards_the_verdict_and_the_longest_stall():
    usual, costly = (Cost(1, 0.001), Cost(10, 0.01)), (Cost(1, 0.001), Cost(28, 0.5))
    costs = {"read": [costly, usual, usual]}
    assert report.excesses(costs) == ["read"]
    assert "| 16.0 (10.0 to 28.0) | 1 ms | 500 ms |" in report.table("topics", (2, 20), costs)


def test_the_meter_sees_a_turn_that_holds_the_loop():
    async def spin():
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            pass
        await asyncio.sleep(0)

    meter = Meter()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(meter)) as runner:
        runner.run(spin())
    assert min(meter.read()) >= 0.05


def test_every_step_is_measured_on_the_embedded_broker():
    with embedded_cluster() as cluster:
        costs = run(cluster, "topics", (2, 20), 2, "consumer")
    counts = {step: len(rounds) for step, rounds in costs.items()}
    assert counts == dict.fromkeys(STEPS, 2) | {"rolling restart": 1, "stop": 2}
    assert all(each.cpu > 0 for rounds in costs.values() for pair in rounds for each in pair)
    assert "| until_end | " in report.table("topics", (2, 20), costs)
