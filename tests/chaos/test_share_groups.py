"""The share group's promises: planted violations, and a short run."""

from collections import defaultdict

import pytest

from tests.chaos import history, share_checker
from tests.chaos.checker import FinalState
from tests.chaos.run import run
from tests.chaos.schedule import Fault
from tests.chaos.targets import embedded_target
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


async def test_both_loops_survive_a_short_run_on_the_embedded_broker(tmp_path):
    kinds = "move leader", "cut", "kill consumer", "restart consumer", "cancel calls"
    rounds = [[Fault(kind, 0.2 * seed, 1, seed) for seed, kind in enumerate(kinds)]]
    scenarios = ["idempotent-share-jobs", "transactional-share-settle"]
    with embedded_target() as target:
        work = {"rounds": rounds, "records": 600, "scenarios": scenarios}
        report = await run(target, tmp_path, seed=1, slack=SLACK, **work)
    assert_sound(report, 600)
    assert report.seen["confirmed acceptances"]
