"""Leads a small and a large client through the same steps, on one cluster."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

from aiokafkalite import Admin
from tests.scale.report import Cost
from tests.scale.workload import STEP_TIMEOUT, STEPS

SHAPES = ("partitions", "topics")


def run(cluster, shape, sizes, rounds, protocol, profile=None):
    """Return `{step: [(small, large), ...]}`, with a pair for each round that had the step.

    Each round has new processes, new groups and empty logs, so none profits from an earlier one.
    """
    layouts = [_layout(shape, size) for size in sizes]
    with _timed(f"Creating the {shape}"):
        cluster.create(layouts[0] | layouts[1])
    costs = {step: [] for step in (*STEPS, "rolling restart", "stop")}
    for number in range(1, rounds + 1):
        with contextlib.ExitStack() as stack:
            stack.enter_context(_timed(f"Round {number}"))
            orders = cluster.bootstrap_servers, protocol, profile
            clients = [stack.enter_context(_Client(layout, *orders)) for layout in layouts]
            for step in STEPS:
                costs[step].append(tuple(each.measure(step) for each in clients))
            if number == rounds:  # It takes minutes, which evens out the machine's speed.
                costs["rolling restart"].append(_roll(cluster, clients))
            costs["stop"].append(tuple(each.measure("stop") for each in clients))
        if number < rounds:
            asyncio.run(_delete_records(cluster, layouts[0] | layouts[1], number))
    return costs


def _layout(shape, size):
    """The number of partitions by topic."""
    if shape == "partitions":
        return {f"p{size}": size}
    return {f"t{size}-{each}": 1 for each in range(size)}


async def _delete_records(cluster, layout, end):
    ends = {(name, each): end for name, count in layout.items() for each in range(count)}
    async with Admin(bootstrap_servers=cluster.bootstrap_servers) as admin:
        await admin.delete_records(ends, timeout=STEP_TIMEOUT)


def _roll(cluster, clients):
    """Both clients live through the same restart, so it lasts as long for each."""

    def all_do(*commands):
        for command, client in itertools.product(commands, clients):
            client.do(command)

    all_do("begin")
    for node in (1, 2, 3):
        cluster.stop(node)
        all_do("queue")
        cluster.start(node)
        all_do("flush", "read")
    cluster.elect_preferred_leaders()
    all_do("send", "read")
    return tuple(each.end("rolling restart") for each in clients)


@contextlib.contextmanager
def _timed(what):
    began = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)


class _Client(subprocess.Popen):
    def __init__(self, *orders):
        super().__init__(
            [sys.executable, "-m", "tests.scale.workload"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
        )
        self._ask(orders)

    def __exit__(self, *exc_info):
        self.kill()
        super().__exit__(*exc_info)

    def measure(self, step):
        self.do("begin")
        self.do(step)
        return self.end(step)

    def end(self, step):
        return Cost(*self.do("end", step))

    def do(self, *command):
        return self._ask(command)

    def _ask(self, message):
        print(json.dumps(message), file=self.stdin, flush=True)
        if not (answer := self.stdout.readline()):
            raise RuntimeError("A client has failed, with the error above")
        return json.loads(answer)
