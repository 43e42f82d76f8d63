"""Run producers and consumer groups through a seeded schedule of faults, and check the history."""

import argparse
import asyncio
import contextlib
import logging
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
        help=f"these run side by side (default: {' '.join(STANDARD)})",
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
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
    print(f"Seed {seed}. The history is in {folder}, and is kept if the run fails.", flush=True)
    logging.basicConfig(
        filename=folder / "run.log", format="%(asctime)s %(name)s %(message)s", force=True
    )
    make_target = partial(embedded_target, life=ProcessLife) if options.embedded else real_target
    with make_target(options.transaction_version) as target:
        playing = run(
            target,
            folder,
            seed=seed,
            rounds=schedule.plan(seed, options.faults, options.kind),
            records=options.records,
            scenarios=list(dict.fromkeys(options.scenario)),
            on_round=show_round,
        )
        report = asyncio.run(playing)
    print(report, flush=True)
    if report.violations or report.records.total() < options.records:
        return False
    shutil.rmtree(folder)
    return True


if __name__ == "__main__":
    arguments = parse_arguments()
    if failed := [seed for seed in arguments.seed if not passes(arguments, seed)]:
        sys.exit(f"These seeds had violations or too few records: {failed}")
