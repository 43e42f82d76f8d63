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
    costs = {step: (Cost(small, 0), Cost(large, 0)) for step, (small, large) in pairs.items()}
    assert report.excesses(costs) == ["quadratic", "steep"]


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
        costs = run(cluster, "topics", (2, 20), "consumer")
    assert list(costs) == [*STEPS, "rolling restart", "stop"]
    assert all(each.cpu > 0 for pair in costs.values() for each in pair)
    assert "| until_end | " in report.table("topics", (2, 20), costs)
