"""The text of an Avro or JSON schema, as people write it and as Java's parsers take it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import ConfigError

SCHEMA_SUFFIXES = (".avsc", ".json")

# An unfinished string or comment matches too, so that no part of the text is scanned twice.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def parse_schema_text(text: str) -> Any:
    """Parse JSON that may have comments and a byte order mark, or raise ValueError."""
    return json.loads(without_comments(text))


def without_comments(text: str) -> str:
    """Return plain JSON. Comments become spaces, so that an error's line and column are right."""
    return _STRING_OR_COMMENT.sub(_blank_comment, text.removeprefix("\ufeff"))


def _blank_comment(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else re.sub(r"[^\r\n]", " ", match[0])


def load_schema(given: object, what: str) -> tuple[Any, str | None]:
    """Return the content of a schema that a user gave, and its text if it came as text."""
    if isinstance(given, os.PathLike):
        what = f"{what} in {os.fspath(given)}"
        try:
            given = Path(given).read_text(encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"Cannot read the {what}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise ConfigError(f"The {what} is not UTF-8. Save it in that encoding") from error
    if not isinstance(given, str):
        return dict(given) if isinstance(given, Mapping) else given, None
    try:
        return parse_schema_text(given), given.removeprefix("\ufeff")
    except ValueError as error:
        advice = ". To name a file, give a pathlib.Path" if given.endswith(SCHEMA_SUFFIXES) else ""
        raise ConfigError(f"The {what} is not JSON: {error}{advice}") from None
