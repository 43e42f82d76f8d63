"""Prints results: as tables for people, or as JSON for scripts."""

import contextlib
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ._streams import write_all
from ._terminal import escape, json_line

if TYPE_CHECKING:
    from rich.table import Table

_UNWRAPPED = 100_000


def print_json(value: object) -> None:
    _print(json_line(value))


def print_line(text: str = "") -> None:
    _print_text(escape(text) + "\n")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Fit a terminal's width by folding, never by cutting. Elsewhere, keep a row on one line."""
    from rich.console import Console

    is_terminal = sys.stdout.isatty()
    console = Console(force_terminal=is_terminal, width=None if is_terminal else _UNWRAPPED)
    with console.capture() as capture:
        console.print(make_table(columns, rows))
    _print_text("".join(line.rstrip(" ") + "\n" for line in capture.get().splitlines()))


def make_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich import box
    from rich.table import Table
    from rich.text import Text

    rows, is_terminal = list(rows), sys.stdout.isatty()
    table = Table(box=box.SIMPLE_HEAD if is_terminal else None, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        is_number = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(
            name,
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=is_number,
        )
    for row in rows:
        # A `Text` is never read as markup or emoji codes.
        table.add_row(*(Text(escape(_cell(value))) for value in row))
    return table


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return "-" if value in (None, "") else str(value)


def _print_text(text: str) -> None:
    _print(text.encode(sys.stdout.encoding, "backslashreplace"))


def _print(data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        write_all(sys.stdout.fileno(), data)
