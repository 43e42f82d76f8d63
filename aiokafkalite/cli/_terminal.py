"""Makes others' text harmless to a terminal, and writes messages to standard error."""

import contextlib
import re
import sys

import click
import msgspec

# DEL and C1, the marks that reorder or break a line, and bytes that were not UTF-8.
_BEYOND_C0 = r"\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE = re.compile(rf"[\x00-\x1f{_BEYOND_C0}]")
_UNSAFE_BUT_TAB = re.compile(rf"[\x00-\x08\x0a-\x1f{_BEYOND_C0}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_C0}]")


def escape(text: str, *, keep_tabs: bool = False) -> str:
    """Spell out, as Python does, every character that a terminal would obey."""
    unsafe = _UNSAFE_BUT_TAB if keep_tabs else _UNSAFE
    return unsafe.sub(lambda found: ascii(found[0])[1:-1], text)


def json_line(value: object) -> bytes:
    """JSON escapes C0 by itself. Escaping the rest too changes nothing for a parser."""
    line = msgspec.json.encode(value)
    if not line.isascii() or b"\x7f" in line:
        line = _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()
    return line + b"\n"


def tell(message: str) -> None:
    """Write one line to standard error, if anybody is still there to read it."""
    with contextlib.suppress(OSError):
        print(escape(message), file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Write a time in its two largest units, as in "3 min 20 s"."""
    whole = max(1, round(seconds))
    for size, unit, part, smaller in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "min"),
        (60, "min", 1, "s"),
    ):
        if whole >= size:
            return f"{whole // size} {unit} {whole % size // part} {smaller}"
    return f"{whole} s"
