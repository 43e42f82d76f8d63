"""The per-record loops in Cython. Each has a twin in `pure`, which holds the contracts.

Where a loop relies on something that CPython does not promise, it checks that as it is imported.
If a check fails, `loops` uses the Python twins, and `aiokafkalite.compiled` is False.
"""


def require(holds: bool, assumption: str) -> None:
    """Refuse the import of a compiled loop unless its `assumption` holds."""
    if not holds:
        raise ImportError(f"The compiled loops assume that {assumption}, which is not so here")
