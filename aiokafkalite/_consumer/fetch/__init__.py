"""Fills the partitions' buffers.

`resolver` finds and validates each position, and `reset` applies `auto_offset_reset` where there
is none. `fetcher` then sends Fetch requests: `plan` holds what is wanted from each broker,
`replicas` chooses that broker, `shares` says how much to ask for, and `session` builds the request.
`responses` puts the answers into the buffers. `ends` keeps the lag of the other partitions current.
"""
