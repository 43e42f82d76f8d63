"""Results as Markdown. `results[workload name, client]` holds one `Result` for each round."""

import os
import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

import aiokafkalite
from benchmarks.workloads import FLOOR, JAVA, OURS, WORKLOADS


def median(rounds, figure):
    return statistics.median(getattr(result, figure) for result in rounds)


def _cell(rounds, figure, style):
    values = [getattr(result, figure) for result in rounds]
    return f"{median(rounds, figure):{style}} ({min(values):{style}} to {max(values):{style}})"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _figures(results):
    columns = {"records_per_second": ",.0f", "cpu_microseconds": ".2f", "peak_megabytes": ".0f"}
    rows = [
        [WORKLOADS[name].title, client, *(_cell(rounds, *column) for column in columns.items())]
        for (name, client), rounds in results.items()
    ]
    return table(["Workload", "Client", "Records a second", "CPU µs a record", "Peak MB"], rows)


def _latencies(results):
    figures = "median_microseconds", "p99_microseconds"
    rows = [
        [WORKLOADS[name].title, client, *(_cell(rounds, figure, ",.0f") for figure in figures)]
        for (name, client), rounds in results.items()
        if rounds[0].median_microseconds
    ]
    return table(["Workload", "Client", "Median latency, µs", "p99 latency, µs"], rows)


def _rivals(results, name):
    if baseline := WORKLOADS[name].baseline:
        return {f"our {WORKLOADS[baseline].title}": results[baseline, OURS]}
    return {
        client: rounds
        for (workload, client), rounds in results.items()
        if workload == name and client != OURS
    }


def _ratios(results):
    def ratio(above, below, figure):
        if getattr(above[0], figure) is None:
            return ""
        return f"{median(above, figure) / median(below, figure):.2f}x"

    lower_is_better = "cpu_microseconds", "median_microseconds", "p99_microseconds"
    rows = [
        [
            WORKLOADS[name].title,
            rival,
            ratio(ours, theirs, "records_per_second"),
            *(ratio(theirs, ours, figure) for figure in lower_is_better),
        ]
        for (name, client), ours in results.items()
        if client == OURS
        for rival, theirs in _rivals(results, name).items()
    ]
    headings = ["Workload", "Against", "Records a second", "Less CPU", "Lower median", "Lower p99"]
    return rows and f"Ratios of medians; above 1, {OURS} is ahead.\n\n{table(headings, rows)}"


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return model[1] if model else platform.machine()


def render(results, broker, rounds, scale):
    clients = dict.fromkeys(client for _, client in results if client not in (JAVA, FLOOR))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    setting = (
        f"Median (least to most) of {rounds} interleaved rounds at scale {scale:g}, on {broker}. "
        f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; "
        f"{', '.join(f'{client} {version(client)}' for client in clients)}; "
        f"compiled loops {'on' if aiokafkalite.compiled else 'OFF'}."
    )
    opening = "<details><summary>Each client's figures, with their spread</summary>"
    parts = [
        _ratios(results),
        setting,
        opening,
        _figures(results),
        _latencies(results),
        "</details>",
    ]
    return "\n\n".join(filter(None, parts))
