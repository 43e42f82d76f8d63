"""Takes batches from the buffer to the brokers, and settles them by the answers.

The `alarm` wakes the `sender`, which uses `compressor`, `sequences` and `requests` in that order.
`replies` then applies each answer, as `error_codes` says.
"""
