"""Draws client CPU for each record as an SVG bar chart, with a scale for each workload."""

from html import escape

from benchmarks.report import median
from benchmarks.workloads import OURS, WORKLOADS

WIDTH, BAR_START, LONGEST_BAR, ROW = 720, 130, 500, 18
DRAWN = "produce-struct", "iterate-struct", "produce-avro", "iterate-avro", "produce", "poll"


def draw(results):
    shapes, y = [_text(12, 24, "Client CPU for each record (shorter is better)", "bold")], 32
    for name in DRAWN:
        costs = {
            c: median(rounds, "cpu_microseconds") for (n, c), rounds in results.items() if n == name
        }
        y += ROW + 8
        shapes.append(_text(12, y, WORKLOADS[name].title.replace("`", ""), "bold"))
        for client, cost in costs.items():
            y += ROW
            length = LONGEST_BAR * cost / max(costs.values())
            colour = "#0b6bcb" if client == OURS else "#a5adb7"
            shapes += [
                _text(24, y, client),
                f'<rect x="{BAR_START}" y="{y - 11}" width="{length:.0f}" height="13" '
                f'fill="{colour}"/>',
                _text(BAR_START + length + 6, y, f"{cost:.3g} µs"),
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + ROW}" '
            'font-family="sans-serif" font-size="13" fill="#1c2128">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x, y, content, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{escape(content)}</text>'
