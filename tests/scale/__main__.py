"""Measure a client's CPU and its loop's longest stall at two sizes, of partitions and of topics."""

import argparse
import sys

from tests.scale import report
from tests.scale.clusters import embedded_cluster, real_cluster
from tests.scale.run import SHAPES, run


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.scale", description=__doc__)
    add = parser.add_argument
    add("--size", type=int, default=10_000, help="compared with a tenth of it (default: 10,000)")
    add("--shape", nargs="+", choices=SHAPES, default=SHAPES, help="what grows (default: both)")
    add("--rounds", type=int, default=7, help="over which CPU time is averaged (default: 7)")
    add("--protocol", choices=("classic", "consumer"), default="classic", help="of the group")
    add("--embedded", action="store_true", help="use the embedded broker, not three real nodes")
    add("--profile", metavar="FOLDER", help="write a cProfile file there for each step and size")
    options = parser.parse_args()
    if options.size < 20 or options.size % report.GROWTH:
        parser.error(f"--size must be a multiple of {report.GROWTH}, and at least 20")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main(options):
    excesses = []
    for shape in options.shape:
        sizes = options.size // report.GROWTH, options.size
        with embedded_cluster() if options.embedded else real_cluster() as cluster:
            costs = run(cluster, shape, sizes, options.rounds, options.protocol, options.profile)
        print(report.table(shape, sizes, costs), flush=True)
        excesses += [f"{step} ({shape})" for step in report.excesses(costs)]
    if excesses:
        sys.exit(f"These cost more than {report.LIMIT} times the CPU: {', '.join(excesses)}")


if __name__ == "__main__":
    main(parse_arguments())
