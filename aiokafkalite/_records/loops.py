"""Chooses between the compiled per-record loops and their Python twins."""

import os
from typing import TYPE_CHECKING

__all__ = ["compiled", "handover", "pack", "produce", "unpack"]

compiled: bool = os.environ.get("AIOKAFKALITE_PURE") != "1"

if not TYPE_CHECKING and compiled:
    try:
        from .compiled import handover, pack, produce, unpack
    except ImportError:
        compiled = False

if TYPE_CHECKING or not compiled:
    from .pure import handover, pack, produce, unpack
