"""The per-record loops in Cython. Each has a twin in `pure`, which holds the contracts.

Where a loop relies on something that CPython does not promise, it checks that as it is imported.
If a check fails, `loops` uses the Python twins, and `aiokafkalite.compiled` is False.

They are declared safe without the GIL. A module keeps no state that changes, records are immutable,
and each other object belongs to one client, which only one thread at a time works on.
"""


def require(holds: bool, assumption: str) -> None:
    """Refuse the import of a compiled loop unless its `assumption` holds."""
    if not holds:
        raise ImportError(f"The compiled loops assume that {assumption}, which is not so here")
