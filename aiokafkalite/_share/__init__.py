"""`ShareConsumer`: Kafka as a work queue (KIP-932).

`consumer` is the public class, and `core` puts its parts together. `heartbeats` keeps the
`membership`, which says where to fetch from. `fetcher` shares the reader's `demand` out among the
brokers, each behind a `link` with its own `session`. What is acquired waits in `buffer` for
`reader` or `processor`, and stays in its broker's `ledger` until the broker has confirmed how it
was settled. `outcomes` counts and reports that, and `limits` knows the group's own settings.

`membership`, `session`, `ledger` and `demand` do no I/O.
"""
