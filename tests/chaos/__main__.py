"""Run producers and consumer groups through a seeded schedule of faults, and check the history."""

import argparse
import asyncio
import contextlib
import logging
import math
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.chaos import schedule
from tests.chaos.clients import ProcessLife
from tests.chaos.run import run
from tests.chaos.scenario import SCENARIOS, STANDARD
from tests.chaos.targets import RealTarget, embedded_target
from tests.support.nodes import KafkaNodes
from tests.support.real import RealCluster


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, nargs="+", default=[1], help="one run for each (default: 1)")
    add("--faults", type=int, default=240, help="faults to schedule in a run (default: 240)")
    add("--records", type=int, default=1_000_000, help="the least in a run (default: a million)")
    add(
        "--scenario",
        nargs="+",
        choices=SCENARIOS,
        default=STANDARD,
        metavar="PRODUCER-PROTOCOL-LOOP",
        help=f"the applications (default: {' '.join(STANDARD)})",
    )
    add(
        "--at-once",
        type=int,
        default=5,
        metavar="N",
        help="how many scenarios run side by side; more need more than two cores. The groups "
        "take turns, and share a run's faults and records (default: 5)",
    )
    add(
        "--kind",
        nargs="+",
        choices=schedule.KINDS,
        default=schedule.KINDS,
        metavar="KIND",
        help=f"only these kinds of fault (default: {', '.join(map(repr, schedule.KINDS))})",
    )
    add("--embedded", action="store_true", help="use the embedded broker, not three real nodes")
    add("--transaction-version", type=int, choices=(1, 2), default=2, help="2 is KIP-890's")
    return parser.parse_args()


@contextlib.contextmanager
def real_target(transaction_version):
    older = ["--feature=transaction.version=1"] if transaction_version == 1 else []
    with KafkaNodes(3, format_arguments=older) as nodes:
        yield RealTarget(RealCluster(nodes))


def show_round(number, faults, recovery):
    kinds = ", ".join(fault.kind for fault in faults)
    print(f"Round {number}: {kinds}; traffic after {recovery:.1f} s", flush=True)


def passes(options, seed):
    names, size = list(dict.fromkeys(options.scenario)), options.at_once
    groups = [names[start : start + size] for start in range(0, len(names), size)]
    rounds = schedule.plan(seed, options.faults, options.kind)
    length, records = math.ceil(len(rounds) / len(groups)), math.ceil(options.records / len(groups))
    make_target = partial(embedded_target, life=ProcessLife) if options.embedded else real_target
    verdicts = []
    for turn, scenarios in enumerate(groups):
        with make_target(options.transaction_version) as target:
            own = rounds[turn * length : (turn + 1) * length]
            verdicts.append(group_passes(target, seed, own, records, scenarios))
    return all(verdicts)


def group_passes(target, seed, rounds, records, scenarios):
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
    print(f"Seed {seed}. The history is in {folder}, and is kept if the run fails.", flush=True)
    logging.basicConfig(
        filename=folder / "run.log", format="%(asctime)s %(name)s %(message)s", force=True
    )
    plan = {"seed": seed, "rounds": rounds, "records": records, "scenarios": scenarios}
    report = asyncio.run(run(target, folder, **plan, on_round=show_round))
    print(report, flush=True)
    if report.violations or report.records.total() < records:
        return False
    shutil.rmtree(folder)
    return True


if __name__ == "__main__":
    arguments = parse_arguments()
    if failed := [seed for seed in arguments.seed if not passes(arguments, seed)]:
        sys.exit(f"These seeds had violations or too few records: {failed}")
