"""The share group's promises: planted violations, and a short run."""

from collections import defaultdict

import pytest

from tests.chaos import history, share_checker
from tests.chaos.checker import FinalState
from tests.chaos.run import run
from tests.chaos.schedule import Fault
from tests.chaos.targets import RealTarget
from tests.chaos.test_runs import SLACK, assert_sound

LOG = {0: {0: 10, 1: 11}}
SOUND = [
    history.Acquired(0, 0, 1, asked=1, time=2),
    history.Finished(0, 0, [(0, 10), (1, 11)], 0, time=3),
    history.Confirmed(0, [0], time=5),
    # A reply may be held up past a confirmation, and an unconfirmed record may come again.
    history.Acquired(0, 0, 0, asked=4, time=6),
    history.Acquired(0, 1, 1, asked=7, time=8),
]


@pytest.mark.parametrize(
    ("events", "kinds"),
    [
        (SOUND, []),
        ([*SOUND, history.Acquired(0, 0, 1, asked=6, time=9)], ["came again"]),
        ([*SOUND, history.Confirmed(0, [0, 1], time=9)], ["accepted twice"]),
        ([history.Finished(0, 0, [(1, 11)], 0)], ["skipped"]),
    ],
)
def test_each_planted_violation_is_found(events, kinds):
    of = defaultdict(list)
    for event in events:
        of[type(event)].append(event)
    assert [kind for kind, _ in share_checker.check(of, FinalState(LOG, LOG))] == kinds


@pytest.mark.min_kafka("4.3")
async def test_nothing_is_lost_in_a_short_run_on_three_real_nodes(real_cluster, tmp_path):
    rounds = [
        [Fault("move leader", 0, 0, 1), Fault("cut", 0, 1, 7), Fault("kill consumer", 0, 0, 2)]
    ]
    work = {"rounds": rounds, "records": 1000, "scenarios": ["idempotent-share-jobs"]}
    report = await run(RealTarget(real_cluster), tmp_path, seed=1, slack=SLACK, **work)
    assert_sound(report, 1000)
    assert report.seen["confirmed acceptances"]
