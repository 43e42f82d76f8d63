"""Short fault runs. The long one is `nox -s chaos`."""

import asyncio

import pytest

from tests.chaos import schedule
from tests.chaos.run import run
from tests.chaos.scenario import LOOPS, SCENARIOS
from tests.chaos.schedule import Fault
from tests.chaos.targets import RealTarget, embedded_target

# The tests share their cores, which may hold up a call that itself keeps its deadline.
SLACK = 10
SIDE_BY_SIDE = 4
KINDS_FOR_TASKS = schedule.CLUSTER_KINDS + schedule.OTHER_KINDS
PLAIN = [name for name, each in SCENARIOS.items() if each.loop in LOOPS[:4]]
SHORTER = [
    ("transactional-classic-threads", 6),
    ("transactional-consumer-batches", 6),
    ("idempotent-classic-retry", 6),
    ("idempotent-consumer-poll", 3, schedule.TRIALS),
]


def assert_sound(report, records):
    assert not report.violations, str(report)
    assert report.records.total() >= records, str(report)
    assert report.faults, str(report)


@pytest.mark.parametrize("first", range(0, len(PLAIN), SIDE_BY_SIDE))
async def test_every_scenario_survives_a_seed_on_the_embedded_broker(first, tmp_path):
    async def play(seed, scenario, faults=12, kinds=KINDS_FOR_TASKS):
        (folder := tmp_path / str(seed)).mkdir()
        with embedded_target(transaction_version=1 + seed // SIDE_BY_SIDE % 2) as target:
            rounds = schedule.plan(seed, faults, kinds)
            work = {"rounds": rounds, "records": 100, "scenarios": [scenario]}
            return await run(target, folder, seed=seed, slack=SLACK, **work)

    # A run mostly waits, so several go on at once, each with its own cluster. Neighbours
    # differ in their loop, so the costly copy loops do not starve each other of one interpreter.
    seeds = list(enumerate(PLAIN))[first : first + SIDE_BY_SIDE]
    seeds.append((len(PLAIN) + first, *SHORTER[first // SIDE_BY_SIDE]))
    for report in await asyncio.gather(*(play(*each) for each in seeds)):
        assert_sound(report, 100)


async def test_nothing_is_lost_in_a_short_run_on_three_real_nodes(real_cluster, tmp_path):
    # No fault here outlasts a session, so traffic resumes far inside the bound on a busy machine.
    rounds = [
        [
            Fault("move leader", 0, 0, 1),
            Fault("lose replies", 0, 1, 2),
            Fault("cancel calls", 0, 2, 3),
            Fault("kill producer", 0.5, 0, 4),
            Fault("restart consumer", 0, 0, 5),
            Fault("fork", 0, 0, 9),
            Fault("terminate", 0.3, 0, 10),
        ],
        [Fault("kill broker", 0, 0, 6), Fault("cut", 0, 1, 7), Fault("black hole", 0.5, 1, 8)],
    ]
    scenarios = ["idempotent-classic-poll", "transactional-classic-process"]
    work = {"rounds": rounds, "records": 2000, "scenarios": scenarios}
    report = await run(RealTarget(real_cluster), tmp_path, seed=1, slack=SLACK, **work)
    assert_sound(report, 2000)
    assert report.faults.total() == sum(map(len, rounds))
