"""Compares what each step cost at the two sizes. `costs` is `{step: [(small, large), ...]}`."""

from statistics import fmean
from typing import NamedTuple

GROWTH = 10
LIMIT = 15
RESOLUTION = 0.01
"""A step counts as at least this many seconds, which one garbage collection can take."""


class Cost(NamedTuple):
    cpu: float
    stall: float


def _overall(rounds):
    """The mean CPU, since a median would leave out collections that only some rounds pay for."""
    return [
        Cost(fmean(each.cpu for each in costs), max(each.stall for each in costs))
        for costs in zip(*rounds, strict=True)
    ]


def _ratio(small, large):
    return large.cpu / max(small.cpu, RESOLUTION)


def excesses(costs):
    return [step for step, rounds in costs.items() if _ratio(*_overall(rounds)) > LIMIT]


def table(shape, sizes, costs):
    small, large = (f"{size:,}" for size in sizes)
    rows = [
        f"| Step | CPU, {small} {shape} | CPU, {large} | Ratio | Stall, {small} | Stall, {large} |",
        "|---|---|---|---|---|---|",
    ]
    for step, rounds in costs.items():
        pair, ratios = _overall(rounds), [_ratio(*each) for each in rounds]
        cpu = (f"{each.cpu:.3f} s" for each in pair)
        ratio = f"{_ratio(*pair):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        stalls = (f"{each.stall * 1000:.0f} ms" for each in pair)
        rows.append(f"| {' | '.join([step, *cpu, ratio, *stalls])} |")
    return "\n".join(rows)
