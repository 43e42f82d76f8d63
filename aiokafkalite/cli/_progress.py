"""Shows on standard error how far a long job has got."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from ._terminal import duration, tell

_REDRAW = 0.25
_LOG_INTERVAL = 5
_WINDOW = 10
"""The rate is that of about so many seconds."""


async def show_progress(
    verb: str, done: Callable[[], int], left: Callable[[], int | None]
) -> NoReturn:
    """Draw a bar on a terminal. Elsewhere, write a line now and then, unless nothing is to do."""
    samples = deque([(time.monotonic(), done())])

    def status() -> str:
        samples.append((now := time.monotonic(), count := done()))
        while len(samples) > 2 and samples[1][0] < now - _WINDOW:
            samples.popleft()
        if (rest := left()) is None:
            return f"{count:,} {verb}, waiting for the group to assign partitions"
        rate = (count - samples[0][1]) / (now - samples[0][0])
        text = f"{count:,} {verb}, {rate:,.0f} a second, {rest:,} to go"
        return f"{text}, about {duration(rest / rate)}" if rest and rate else text

    if not sys.stderr.isatty():
        while True:
            await asyncio.sleep(_LOG_INTERVAL)
            before, text = samples[-1][1], status()
            if done() != before or left() != 0:
                tell(text)

    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = BarColumn(20), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        while True:
            await asyncio.sleep(_REDRAW)
            total = None if (rest := left()) is None else done() + rest
            bar.update(task, description=status(), completed=done(), total=total)
