"""Fills the partitions' buffers.

`resolver` finds and validates each position, and `reset` applies `auto_offset_reset` where there
is none. `fetcher` then sends Fetch requests, which `session` builds, to the broker that `replicas`
chooses. `responses` puts the answers into the buffers.
"""
