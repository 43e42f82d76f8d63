"""Which broker to ask for what, on top of the connections in `_net`.

Read `snapshot` (what is known of the cluster), then `metadata` (the cache that refreshes it, with
`any_broker` for whom to ask and `leaders` for what else it hears) and `cluster` (a pool and a cache
together). `routing` sends a request and tries it again, `coordinator` does so for a group or a
transaction, and `offsets` looks offsets up.
"""
