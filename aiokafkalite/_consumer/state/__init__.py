"""What the consumer's other parts share. They change it through its methods, and hear its signals.

Read `subscription` (what the application asked for, which `metadata` resolves and `baseline`
dates), then `assignment` (the partitions), `partition` (the position in one) and `buffer` (its
fetched bytes, with `isolation`). `poll_state` tells whether the application is reading, and
`member` who the coordinator takes this consumer for. An `agenda` lists the partitions that have
changed, for a task that would otherwise walk them all.
"""
