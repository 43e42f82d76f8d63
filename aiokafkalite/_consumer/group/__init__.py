"""Decides which partitions a subscribed consumer owns.

`group` runs one `membership` after another: `classic` (with `leader`), `broker_assigned`, or a
stand-in when there is no group. All of them gain and give up partitions through `rebalancer`,
which calls the application's `listener` and makes the last commit.
"""
