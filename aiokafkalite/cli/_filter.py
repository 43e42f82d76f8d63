"""Chooses the records that `consume` prints."""

import contextlib
import os
import re
from collections.abc import Sequence

import click
import msgspec

from ._formats import Decoded, Record


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise click.BadParameter(f"{text!r} is not a regular expression: {error}") from None


def header(text: str) -> tuple[str, bytes | None]:
    name, equals, value = text.partition("=")
    if not name:
        raise click.BadParameter(f"{text!r} is neither NAME nor NAME=VALUE")
    return name, os.fsencode(value) if equals else None


class Filter:
    """Passes a record that has one of `keys`, all of `headers` and all of `patterns`."""

    def __init__(
        self,
        keys: Sequence[str],
        headers: Sequence[tuple[str, bytes | None]],
        patterns: Sequence[re.Pattern[str]],
    ) -> None:
        self.is_empty = not (keys or headers or patterns)
        self._raw_keys = set(map(os.fsencode, keys))
        self._decoded_keys: list[object] = list(keys)
        for key in self._raw_keys:
            with contextlib.suppress(ValueError, RecursionError):
                self._decoded_keys.append(msgspec.json.decode(key))
        self._headers = headers
        self._patterns = patterns

    def passes_headers(self, record: Record) -> bool:
        return all(
            any(name == has and value in (None, holds) for has, holds in record.headers)
            for name, value in self._headers
        )

    def passes_key(self, record: Record, key: Decoded) -> bool:
        if not self._raw_keys:
            return True
        if key is None:
            return record.key in self._raw_keys
        try:
            return msgspec.json.decode(key.json) in self._decoded_keys
        except ValueError:  # It has a number that is too large to compare.
            return key.json in self._raw_keys

    def passes_text(self, record: Record, key: Decoded, value: Decoded) -> bool:
        if not self._patterns:
            return True
        parts = value.json if value else record.value, key.json if key else record.key
        texts = [part.decode(errors="surrogateescape") for part in parts if part is not None]
        return all(any(map(each.search, texts)) for each in self._patterns)
