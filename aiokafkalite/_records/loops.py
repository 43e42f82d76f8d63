"""Chooses between the compiled per-record loops and their Python twins."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["compiled", "handover", "pack", "produce", "unpack"]

logger = logging.getLogger("aiokafkalite")

compiled: bool = os.environ.get("AIOKAFKALITE_PURE") != "1"
"""Whether the compiled loops are in use. Without them everything works, but more slowly."""
_failure: ImportError | None = None
_warned: dict[int, object] = {}
"""By process id, so that each worker of a forking server says it in its own log."""

if not TYPE_CHECKING and compiled:
    try:
        from .compiled import handover, pack, produce, unpack
    except ImportError as error:
        compiled, _failure = False, error.with_traceback(None)

if TYPE_CHECKING or not compiled:
    from .pure import handover, pack, produce, unpack


def warn_if_slow(failure: ImportError | None = _failure) -> None:
    """Log, once in a process, that `failure` has put Python loops in use, which nobody chose."""
    mine = object()
    if failure is None or _warned.setdefault(os.getpid(), mine) is not mine:
        return
    is_missing = failure.name == f"{__package__}.compiled"
    logger.warning(
        "aiokafkalite is running without its compiled loops, so records move several times slower. "
        "Cause: %s. Install a wheel made for this platform, or install a C compiler and Python's "
        "headers and then reinstall with pip's --force-reinstall --no-cache-dir. To keep the "
        "Python loops without this warning, set AIOKAFKALITE_PURE=1",
        f"{Path(__file__).parents[1]} has none built for this Python" if is_missing else failure,
    )
