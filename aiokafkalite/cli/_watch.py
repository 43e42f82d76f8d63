"""Follows a group's lag, and works out its rates and the time that is left."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from aiokafkalite.errors import KafkaTimeoutError

from ._streams import in_thread, write_all
from ._tables import make_table
from ._terminal import duration, escape, json_line, tell

Report: TypeAlias = dict[str, Any]
"""What `groups describe --json` prints."""

_WINDOW = 30
"""Rates are those of about so many seconds: a group's lag falls only in steps, at its commits."""


class _Sample(NamedTuple):
    at: float
    partitions: dict[tuple[str, int], tuple[int, int]]
    """The end and the lag of each partition that could be asked."""


class Trend:
    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()

    def add(self, report: Report, at: float) -> None:
        """Put the rates into `report`. They are None until there is an earlier one to compare."""
        known = [each for each in report["partitions"] if each["lag"] is not None]
        new = {(p["topic"], p["partition"]): (p["end_offset"], p["lag"]) for p in known}
        samples = self._samples
        while len(samples) > 1 and samples[1].at <= at - _WINDOW:
            samples.popleft()
        for each in report["partitions"]:
            each.update(write_rate=None, read_rate=None)
            place = each["topic"], each["partition"]
            # A partition that has only just shown up must not look like a burst of records.
            old = next((sample for sample in samples if place in sample.partitions), None)
            if old is not None and place in new:
                (old_end, old_lag), (end, lag) = old.partitions[place], new[place]
                written, seconds = max(0, end - old_end), at - old.at
                each["write_rate"] = round(written / seconds, 3)
                each["read_rate"] = round(max(0, written + old_lag - lag) / seconds, 3)
        samples.append(_Sample(at, new))
        for name in ("write_rate", "read_rate"):
            rates = [each[name] for each in known if each[name] is not None]
            report[name] = round(sum(rates), 3) if rates else None
        gain = (report["read_rate"] or 0) - (report["write_rate"] or 0)
        report["seconds_left"] = None
        if known and len(known) == len(report["partitions"]) and (gain > 0 or not report["lag"]):
            report["seconds_left"] = round(report["lag"] / gain, 1) if report["lag"] else 0


async def watch(look: Callable[[], Awaitable[Report]], interval: float, as_json: bool) -> None:
    """Redraw a terminal, or write a line for each look, until a signal or the reader leaves."""
    reports = _reports(look, interval)
    if sys.stdout.isatty() and not as_json:
        await _draw(reports)
        return
    async for report in reports:
        line = json_line(report) if as_json else f"{_summary(report)}\n".encode()
        try:
            await in_thread(partial(write_all, sys.stdout.fileno(), line))
        except BrokenPipeError:
            return


async def _reports(look: Callable[[], Awaitable[Report]], interval: float) -> AsyncIterator[Report]:
    trend = Trend()
    while True:
        try:
            report = await look()
        except KafkaTimeoutError as error:
            tell(f"warning: {error}")
        else:
            trend.add(report, time.monotonic())
            yield {"time": datetime.now().astimezone().isoformat(timespec="seconds"), **report}
        await asyncio.sleep(interval)


async def _draw(reports: AsyncIterator[Report]) -> None:
    from rich.console import Group
    from rich.live import Live
    from rich.text import Text

    columns = ["TOPIC", "PARTITION", "LAG", "WRITTEN/S", "READ/S", "CLIENT"]
    with Live(auto_refresh=False, redirect_stderr=sys.stderr.isatty()) as live:
        async for report in reports:
            # The worst come first, and the rest are left out if the screen is too small.
            worst = sorted(report["partitions"], key=lambda each: -(each["lag"] or 0))
            shown = worst[: max(1, live.console.height - 8)]
            rows = [
                [p["topic"], p["partition"], p["lag"], *_rates(p), p["client_id"]] for p in shown
            ]
            title = f"{report['group']}: {report['type']} group, {report['state']}"
            head = Text(f"{escape(title)}\n{_summary(report)}\n")
            hidden = len(worst) - len(shown)
            foot = [Text(f"and {hidden} more, with no greater lag")] if hidden else []
            live.update(Group(head, make_table(columns, rows), *foot), refresh=True)


def _rates(figures: Report) -> list[float | None]:
    rates = figures["write_rate"], figures["read_rate"]
    return [rate and (round(rate, 2) if rate < 10 else round(rate)) for rate in rates]


def _summary(report: Report) -> str:
    parts = [f"{report['time']} lag {report['lag']}"]
    if unknown := sum(each["lag"] is None for each in report["partitions"]):
        parts.append(f"unknown in {unknown} of {len(report['partitions'])} partitions")
    if report["read_rate"] is not None:
        parts.append("written {}/s, read {}/s".format(*_rates(report)))
    if (seconds := report["seconds_left"]) is not None:
        parts.append(f"about {duration(seconds)} left" if report["lag"] else "caught up")
    elif report["read_rate"] is not None and not unknown:
        parts.append("not catching up")
    return ", ".join(parts)
