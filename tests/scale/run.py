"""Leads a small and a large client through the same steps, on one cluster."""

import contextlib
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

from tests.scale.report import Cost
from tests.scale.workload import STEPS

SHAPES = ("partitions", "topics")


def run(cluster, shape, sizes, protocol, profile=None):
    """Return `{step: (small, large)}`."""
    layouts = [_layout(shape, size) for size in sizes]
    with _timed(f"Creating the {shape}"):
        cluster.create(layouts[0] | layouts[1])
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(_Client(cluster.bootstrap_servers, layout, protocol, profile))
            for layout in layouts
        ]
        costs = {}
        for step in STEPS:
            with _timed(step):
                costs[step] = tuple(each.measure(step) for each in clients)
        with _timed("rolling restart"):
            costs["rolling restart"] = _roll(cluster, clients)
        costs["stop"] = tuple(each.measure("stop") for each in clients)
    return costs


def _layout(shape, size):
    """The number of partitions by topic. The few topics are among the many, to spare the nodes."""
    return {f"p{size}": size} if shape == "partitions" else {f"t{each}": 1 for each in range(size)}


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
