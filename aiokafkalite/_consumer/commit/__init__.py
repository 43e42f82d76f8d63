"""Commits offsets, in the order of the calls.

`selection` works out which offsets a call means. `committer` takes them, makes the automatic
commits, and reports each result through a `handle`. `queue` keeps the order, with no I/O, and
`sender` takes its requests to the coordinator.
"""
