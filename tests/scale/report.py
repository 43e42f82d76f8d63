"""Compares what each step cost at the two sizes. `costs` is `{step: (small, large)}`."""

from typing import NamedTuple

GROWTH = 10
LIMIT = 15
RESOLUTION = 0.01
"""A step counts as at least this many seconds, which one garbage collection can take."""


class Cost(NamedTuple):
    cpu: float
    stall: float


def _ratio(small, large):
    return large.cpu / max(small.cpu, RESOLUTION)


def excesses(costs):
    return [step for step, pair in costs.items() if _ratio(*pair) > LIMIT]


def table(shape, sizes, costs):
    small, large = (f"{size:,}" for size in sizes)
    rows = [
        f"| Step | CPU, {small} {shape} | CPU, {large} | Ratio | Stall, {small} | Stall, {large} |",
        "|---|---|---|---|---|---|",
    ]
    for step, pair in costs.items():
        cpu = (f"{each.cpu:.3f} s" for each in pair)
        stalls = (f"{each.stall * 1000:.0f} ms" for each in pair)
        rows.append(f"| {' | '.join([step, *cpu, f'{_ratio(*pair):.1f}', *stalls])} |")
    return "\n".join(rows)
