"""A set of offsets, kept as ranges so that its cost does not grow with their number."""

from bisect import bisect_left, bisect_right


class Ranges:
    """It begins as one range and only shrinks. A range excludes its `stop`, as Python's do."""

    __slots__ = ("_edges",)

    def __init__(self, first: int, stop: int) -> None:
        self._edges = [first, stop]

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __contains__(self, offset: int) -> bool:
        return bisect_right(self._edges, offset) % 2 == 1

    def pairs(self) -> list[tuple[int, int]]:
        edges = self._edges.copy()  # Metrics are read from other threads.
        return list(zip(edges[::2], edges[1::2], strict=True))

    def overlaps(self, first: int, stop: int) -> bool:
        index = bisect_right(self._edges, first)
        return index % 2 == 1 or index < bisect_left(self._edges, stop)

    def remove(self, first: int, stop: int) -> list[tuple[int, int]]:
        """Take a range out, and return the parts of it that were in the set."""
        edges = self._edges
        if edges and edges[0] == first < stop < edges[1]:
            edges[0] = stop
            return [(first, stop)]
        if first >= stop:
            return []
        low, high = bisect_left(edges, first), bisect_right(edges, stop)
        before, after = [first] * (low % 2), [stop] * (high % 2)
        taken = before + edges[low:high] + after
        edges[low:high] = before + after
        return [pair for pair in zip(taken[::2], taken[1::2], strict=True) if pair[0] < pair[1]]
