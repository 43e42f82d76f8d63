"""Chooses between the compiled loops over columns and their Python twins, as `..loops` does."""

from typing import TYPE_CHECKING

from ..loops import compiled, warn_if_slow

__all__ = ["from_columns", "to_columns"]

is_compiled = compiled

if not TYPE_CHECKING and is_compiled:
    try:
        from ..compiled import from_columns, to_columns
    except ImportError as error:
        is_compiled = False
        warn_if_slow(error)  # This module is imported when Arrow is first used.

if TYPE_CHECKING or not is_compiled:
    from ..pure import from_columns, to_columns
