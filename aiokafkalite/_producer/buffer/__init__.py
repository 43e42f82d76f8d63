"""Holds each record from `send` until its outcome is known. Nothing here writes to a socket.

A record waits in `admission` for `metadata` and `memory`. The `accumulator` adds it to a batch of
`delivery`, in one of the `queues`. It ends in `callbacks` and, if it failed, in `failures`.
Each queue has its sequence `numbering`, and `ready` lists the queues that the sender must look at.
"""
