"""Measure each client in its own process on one real broker, and print Markdown tables.

The broker is the one at KAFKA_BOOTSTRAP_SERVERS, or else one started for the run.
"""

import argparse
import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, footprint, report
from benchmarks.runner import Runner
from benchmarks.workloads import CLIENTS, OURS, PEERS, SCALING, WORKLOADS
from tests.support.real import RealKafka
from tests.support.secure import TlsNode

SUITES = {"peers": PEERS, "scaling": SCALING, "footprint": {}}
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["peers"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="in place of suites")
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm the broker")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every record count")
    parser.add_argument("--write", action="store_true", help=f"update {PAGE.name} and its chart")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be positive")
    if arguments.write and (arguments.workloads or arguments.clients != CLIENTS):
        parser.error("--write takes whole suites")
    names = arguments.workloads
    suites = {"chosen": names} if names else {each: SUITES[each] for each in arguments.suites}
    uses_tls = any(WORKLOADS[name].tls for names in suites.values() for name in names)
    if os.environ.get("KAFKA_BOOTSTRAP_SERVERS") and (uses_tls or "footprint" in suites):
        parser.error(
            "TLS and the footprint need a broker of their own: unset KAFKA_BOOTSTRAP_SERVERS"
        )
    return arguments, suites


def plan(names, clients):
    """The clients to run for each workload, with the baselines that those need."""
    chosen = {name: [each for each in clients if each in WORKLOADS[name].clients] for name in names}
    for name in names:
        if chosen[name] and (baseline := WORKLOADS[name].baseline):
            chosen.setdefault(baseline, [OURS])
    return {name: chosen[name] for name in WORKLOADS if chosen.get(name)}


def run_rounds(runner, chosen, rounds, scale):
    results = {(name, client): [] for name, clients in chosen.items() for client in clients}
    for number in range(rounds + 1):
        for name, clients in chosen.items():
            workload = WORKLOADS[name].but(count=max(round(WORKLOADS[name].count * scale), 2))
            first = number % len(clients)  # so that none always follows the same one
            for client in (clients[first:] + clients[:first]) if number else clients[:1]:
                result = runner.measure(client, workload)
                label = f"round {number}" if number else "warm-up"
                rate = f"{result.records_per_second:,.0f}/s, {result.cpu_microseconds:.2f} µs"
                print(f"{label}: {name}, {client}: {rate}", file=sys.stderr)
                if number:
                    results[name, client].append(result)
    return results


def write(suite, text):
    between = re.compile(f"(<!-- {suite} -->\n).*?(<!-- /{suite} -->)", re.DOTALL)
    page = between.sub(lambda match: f"{match[1]}{text}\n{match[2]}", PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")


def main():
    arguments, suites = parse_arguments()
    with contextlib.ExitStack() as stack:
        folder, node = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if servers := os.environ.get("KAFKA_BOOTSTRAP_SERVERS"):
            broker = "the broker at KAFKA_BOOTSTRAP_SERVERS"
        else:
            node = stack.enter_context(TlsNode(folder, jvm_options=["-Xms1g", "-Xmx1g"]))
            servers, broker = node.bootstrap_servers, f"Kafka {node.version} on the same machine"
        runner = Runner(stack.enter_context(contextlib.closing(RealKafka(servers))), node, folder)
        stack.callback(runner.close)
        if node is None:
            stack.callback(runner.delete_topics)
        for suite, names in suites.items():
            if suite == "footprint":
                text = footprint.measure(runner, node, arguments.scale)
            else:
                chosen = plan(names, arguments.clients)
                results = run_rounds(runner, chosen, arguments.rounds, arguments.scale)
                text = report.render(results, broker, arguments.rounds, arguments.scale)
            print(text, end="\n\n", flush=True)
            if arguments.write:
                write(suite, text)
            if arguments.write and suite == "peers":
                PAGE.with_suffix(".svg").write_text(chart.draw(results), "utf-8")


if __name__ == "__main__":
    main()
